"""What a pipeline file may say. It is data alone: it names verbs from a table, and runs no code of its own."""

import contextlib
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator, model_validator

from spdflow.catalog.options import PICTURES
from spdflow.catalog.verbs import VERBS, Verb
from spdflow.errors import SpdflowError
from spdflow.io.read_errors import reading
from spdflow.io.sources import is_remote
from spdflow.model.types import FilePath

INPUT = "input"
SIMULATED_GAS = "simulated-gas"  # What steps call the signature that comes with the input `plume`.


def _texts(paths: FilePath | Sequence[FilePath]) -> str | list[str]:
    return os.fspath(paths) if isinstance(paths, str | os.PathLike) else list(map(str, paths))


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Input(_Strict):
    path: str | list[str] | None = None
    simulate: Literal["tensors", "cohort", "radar", "dates", "spectra", "plume"] | None = None
    shape: list[PositiveInt] | None = Field(None, min_length=2, max_length=3)
    order: str | None = None
    chunks: Any = "auto"
    dim: str | None = None
    kind: str | None = None
    frame: str | None = None
    variable: str | None = None
    axes: str | list[str] | None = None
    nodata: float | None = None
    wavelengths: list[float] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """Those of `open`."""
        return {key: value for key, value in self if key not in ("path", "simulate", "shape")}

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: object) -> object:
        return {"path": _texts(value)} if isinstance(value, str | os.PathLike | list) else value


class Output(_Strict):
    step: str
    path: str
    convention: str | None = None
    decibels: bool = False
    index: int | None = None  # These two are for pictures.
    glyphs: bool = False

    @property
    def is_picture(self) -> bool:
        return self.path.lower().endswith(PICTURES)


class Step(_Strict):
    """Any other key is an option of the verb."""

    model_config = ConfigDict(extra="allow")
    verb: str
    name: str = ""
    input: str = ""
    only_for: Literal["cube", "field"] | None = None

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not name.replace("-", "_").isidentifier():
            raise ValueError("a name is made of letters, digits, - and _")
        return name

    @property
    def options(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra

    @property
    def row(self) -> Verb:
        """An unknown verb, which the checks refuse, has no options until then."""
        return VERBS.get(self.verb.lower(), VERBS["convert"])

    @property
    def references(self) -> dict[str, str]:
        """The options that stand for an earlier step's result, and that step's name."""
        texts = {key: value for key, value in self.options.items() if isinstance(value, str)}
        return {key: text[1:] for key, text in texts.items() if self.row.option(key).file and text.startswith("@")}

    @property
    def files(self) -> dict[str, str]:
        """The options that name a file."""
        paths = {key: value for key, value in self.options.items() if self.row.option(key).names_a_file(value)}
        return {key: os.fspath(path) for key, path in paths.items() if key not in self.references}


class Pipeline(_Strict):
    input: Input
    steps: list[Step] = Field(min_length=1)
    outputs: list[Output] = Field(min_length=1)


@contextlib.contextmanager
def naming(pipeline: Pipeline, step: Step, key: str = "") -> Iterator[None]:
    """Say which step a refusal is about."""
    try:
        yield
    except SpdflowError as error:
        if step.name == "_":  # The one step of a command.
            raise
        number = next(i for i, other in enumerate(pipeline.steps, 1) if other is step)
        raise type(error)(f"Step {number} ({step.name}){', ' + key if key else ''}: {error}") from error


def load(source: str | os.PathLike[str] | Mapping[str, Any]) -> Pipeline:
    """From a TOML file, whose paths are relative to it, or from a mapping of the same form."""
    folder, content = Path(), source
    if not isinstance(source, Mapping):
        with reading(source):
            folder, content = Path(source).parent, tomllib.loads(Path(source).read_text("utf-8-sig"))
    try:
        pipeline = Pipeline.model_validate(content)
    except ValidationError as error:
        first = max(error.errors(), key=lambda found: found["type"] == "extra_forbidden")
        place = ", ".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"])
        cause = {"extra_forbidden": "there is no such key", "missing": "it is missing"}.get(first["type"], first["msg"])
        raise SpdflowError(f"{place.replace('steps,', 'Step').replace('outputs,', 'Output')}: {cause}.") from error
    if (pipeline.input.path is None) == (pipeline.input.simulate is None):
        raise SpdflowError("input: give either path or simulate.")

    def resolved(path: str) -> str:
        return path if is_remote(path) else str(folder.absolute() / Path(path).expanduser())

    before = INPUT
    for step in pipeline.steps:
        step.name, step.input = step.name or step.verb, step.input.removeprefix("@") or before
        before = step.name
        step.options.update({key: resolved(path) for key, path in step.files.items()})
    paths = pipeline.input.path
    pipeline.input.path = list(map(resolved, paths)) if isinstance(paths, list) else paths and resolved(paths)
    for output in pipeline.outputs:
        output.step, output.path = output.step.removeprefix("@"), resolved(output.path)
    return pipeline


def override(
    pipeline: Pipeline,
    input: FilePath | Sequence[FilePath] | None,
    output_dir: FilePath | None,
    settings: Mapping[str, Any],
) -> None:
    """Change a pipeline from outside its file, so these paths are relative to the working directory."""
    if input is not None:
        pipeline.input.path, pipeline.input.simulate, pipeline.input.shape = _texts(input), None, None
    for output in pipeline.outputs if output_dir is not None else ():
        output.path = f"{str(output_dir).rstrip('/')}/{Path(output.path).name}"
    steps = {step.name: step for step in pipeline.steps}
    for address, value in settings.items():
        name, _, key = address.partition(".")
        written = [output for output in pipeline.outputs if output.step == name]
        if key == "output" and written:
            written[0].path = os.fspath(value)
        elif name == INPUT and key in ("shape", *pipeline.input.options):
            try:
                pipeline.input = Input.model_validate(pipeline.input.model_dump() | {key: value})
            except ValidationError as error:
                raise SpdflowError(f"{address}: {error.errors()[0]['msg']}.") from error
        elif name in steps and key:
            steps[name].options[key] = value
        else:
            raise SpdflowError(
                f"Cannot set {address}. Name a step and an option, such as {pipeline.steps[0].name}.mask. "
                f"The steps are {', '.join(steps)}."
            )
