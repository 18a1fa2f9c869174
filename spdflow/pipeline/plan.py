"""Check a whole pipeline before any work starts, and predict what each step gives."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from spdflow.analysis import options
from spdflow.analysis.detect import DETECTORS
from spdflow.analysis.starts import STARTS
from spdflow.blocks.budget import PROCESS_BYTES, WORKING_COPIES, current_budget
from spdflow.errors import SpdflowError, lookup
from spdflow.io import formats
from spdflow.kernels.averages import AVERAGES
from spdflow.kernels.local import ESTIMATORS
from spdflow.kernels.metrics import METRICS
from spdflow.kernels.targets import TARGETS
from spdflow.model.conventions import RADAR_CONVENTIONS, TENSOR_CONVENTIONS
from spdflow.model.cubes import is_cube
from spdflow.model.fields import is_field
from spdflow.model.grids import float_type, per_dim, pixel_dims, spatial_dims
from spdflow.pipeline.spec import INPUT, Output, Pipeline, Step
from spdflow.verbs import FILE_OPTIONS, VERBS, names_a_file

PICTURES = (".png", ".pdf", ".svg")
_NOUNS = {
    "field": "a field of matrices",
    "cube": "a cube, with a vector in each pixel",
    "map": "a map, with one number in each pixel",
    "result": "a result of several variables",
}


class Sketch(NamedTuple):
    """What is known of a result before it is made."""

    kind: str
    pixels: int
    values: int  # For each pixel.
    itemsize: int
    is_complex: bool = False

    @classmethod
    def of(cls, obj: Any) -> "Sketch":
        if isinstance(obj, xr.Dataset):
            return cls("result", 1, obj.nbytes, 1)
        pixels = math.prod(obj.sizes[dim] for dim in pixel_dims(obj))
        kind = "field" if is_field(obj) else "cube" if is_cube(obj) else "map"
        return cls(kind, pixels, obj.size // max(pixels, 1), obj.dtype.itemsize, obj.dtype.kind == "c")

    @property
    def nbytes(self) -> int:
        return self.pixels * self.values * self.itemsize


class Shape(NamedTuple):
    takes: tuple[str, ...]
    gives: str
    values: Callable[[Sketch, dict[str, Any]], int]  # For each pixel.
    many_passes: bool = False


def _matrix_size(cube: Sketch, given: dict[str, Any]) -> int:
    n = given.get("components") or cube.values
    return min(n, 3) ** 2 if cube.is_complex else n * (n + 1) // 2


SHAPES = {
    "convert": Shape(tuple(_NOUNS), "", lambda before, _: before.values),
    "smooth": Shape(("field",), "field", lambda before, _: before.values),
    "covariance": Shape(("cube",), "field", _matrix_size),
    "fit-tensors": Shape(("cube",), "field", lambda _, given: 15 if given.get("rank") == 4 else 6),
    "features": Shape(("field",), "result", lambda before, _: 10 if before.values in (6, 15) else 7),
    "cluster": Shape(("field", "cube"), "result", lambda *_: 1, True),
    "classify": Shape(("field", "cube"), "result", lambda *_: 1, True),
    "shrinkage": Shape(("cube",), "result", lambda before, _: before.values**2, True),
    "whiten": Shape(("cube",), "cube", lambda before, _: before.values, True),
    "detect": Shape(("cube",), "map", lambda *_: 1, True),
}


def _each(check: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    """For an option that may be given for each dim."""
    return lambda value, key: [
        check(v, key)
        for v in (value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value])
    ]


def _flag(value: Any, key: str) -> None:
    if not isinstance(value, bool) and (key, value) != ("keep_power", "auto"):
        raise SpdflowError(f"{key} must be true or false, not {value!r}.")


def _named(table: Any) -> Callable[[Any, str], Any]:
    return lambda value, key: lookup(dict.fromkeys(table), value, key)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(("window", "guard"), _each(lambda value, key: options.radii(value, "x", key))),
    **dict.fromkeys(("sigma", "fwhm", "shells"), _each(functools.partial(options.positive, or_zero=True))),
    **dict.fromkeys(("k", "components", "rank"), options.whole),
    **dict.fromkeys(("max_iter", "seed"), functools.partial(options.whole, least=0)),
    **dict.fromkeys(("context", "additive", "keep_power"), _flag),
    "step": _each(options.whole),
    "tol": options.positive,
    "metric": _named(METRICS),
    "target": _named(TARGETS),
    "estimator": _named(ESTIMATORS),
    "init": _named(STARTS),
    "convention": _named(TENSOR_CONVENTIONS | RADAR_CONVENTIONS),
    "intensity": lambda value, key: (_named(["analytic", "loo"]) if isinstance(value, str) else options.fraction)(
        value, key
    ),
}


@contextlib.contextmanager
def naming(pipeline: Pipeline, step: Step, key: str = "") -> Iterator[None]:
    """Say which step a refusal is about, if there are several."""
    try:
        yield
    except SpdflowError as error:
        if len(pipeline.steps) == 1 and step.name == "_":
            raise
        number = next(i for i, other in enumerate(pipeline.steps, 1) if other is step)
        raise type(error)(f"Step {number} ({step.name}){', ' + key if key else ''}: {error}") from error


def check_options(pipeline: Pipeline) -> None:
    """All that can be checked without opening the input."""
    known = {INPUT}
    for step in pipeline.steps:
        with naming(pipeline, step, "verb"):
            lookup(SHAPES, step.verb, "verb")
            step.verb = step.verb.lower()
        parameters = dict(list(inspect.signature(VERBS[step.verb]).parameters.items())[1:])
        parameters.pop("return_status", None)
        for key in dict.fromkeys([INPUT, *step.options, *parameters]):
            with naming(pipeline, step, key):
                _check_option(step, key, parameters, known)
        with naming(pipeline, step, "name"):
            if step.name in known:
                raise SpdflowError(f"{step.name!r} is taken. Give this step a name of its own.")
        known.add(step.name)
    places = [str(formats.located(output.path)) for output in pipeline.outputs]
    for number, (output, place) in enumerate(zip(pipeline.outputs, places, strict=True), 1):
        if output.step not in known:
            raise SpdflowError(
                f"Output {number}, step: no step is named {output.step!r}. There are: {', '.join(sorted(known))}."
            )
        if sum(f"{place}/".startswith(f"{other}/") for other in places) > 1:
            raise SpdflowError(f"Output {number}, path: {output.path} is, or lies in, another output.")
        if not is_picture(output):
            formats.to_write(formats.located(output.path))
        if output.convention is not None:
            _CHECKS["convention"](output.convention, "convention")


def _check_option(step: Step, key: str, parameters: dict[str, inspect.Parameter], known: set[str]) -> None:
    value, reference = step.options.get(key), step.input if key == INPUT else step.references.get(key)
    if key != INPUT and key not in parameters:
        raise SpdflowError(f"{step.verb} has no such option. It takes: {', '.join(parameters)}.")
    if reference is not None:
        if reference not in known:
            raise SpdflowError(f"No earlier step is named {reference!r}. There are: {', '.join(sorted(known))}.")
    elif value is None:
        if parameters[key].default is inspect.Parameter.empty:
            raise SpdflowError(f"{step.verb} needs {key}.")
    elif names_a_file(key, value):
        if key not in ("bvals", "bvecs") or not formats.located(value).is_file():
            formats.to_read(formats.located(value))
    elif key in FILE_OPTIONS and isinstance(value, int | float | dict):
        raise SpdflowError(f'{key} must be a file, or an earlier step as "@name", not {value!r}.')
    elif key == "method":
        lookup(DETECTORS if step.verb == "detect" else AVERAGES, value, key)  # type: ignore[misc]
    elif key in _CHECKS and (key not in FILE_OPTIONS or isinstance(value, str)):
        _CHECKS[key](value, key)


def is_picture(output: Output) -> bool:
    return output.path.lower().endswith(PICTURES)


def sketches(pipeline: Pipeline, source: Any) -> dict[str, Sketch]:
    """For each step. One that `only_for` rules out becomes a step that passes its input on."""
    found = {INPUT: Sketch.of(source)}
    for step in pipeline.steps:
        before = found[step.input]
        if step.only_for not in (None, before.kind):
            step.verb = "convert"
            step.options.clear()
        shape, given = SHAPES[step.verb], step.options
        with naming(pipeline, step, INPUT):
            if before.kind not in shape.takes:
                hint = (
                    " Make a field of it first: fit-tensors for a DWI series, or covariance."
                    if before.kind == "cube"
                    else ""
                )
                raise SpdflowError(
                    f"{step.verb} takes {' or '.join(_NOUNS[k] for k in shape.takes)}, "
                    f"but this is {_NOUNS[before.kind]}.{hint}"
                )
        pixels = 1 if step.verb == "shrinkage" else before.pixels
        for key in {"window", "guard", "step", "sigma", "fwhm"} & given.keys():
            with naming(pipeline, step, key):
                sides = per_dim(given[key], spatial_dims(source, given.get("dims")), key, 1)
                pixels = math.ceil(pixels / math.prod(sides)) if key == "step" else pixels
        itemsize = {"cluster": 1, "classify": 1, "shrinkage": 8}.get(step.verb) or float_type(
            getattr(source, "dtype", np.float32)
        ).itemsize
        found[step.name] = Sketch(shape.gives, pixels, shape.values(before, given), itemsize) if shape.gives else before
    return found


def is_kept(pipeline: Pipeline, step: Step) -> bool:
    """Whether a step's result is stored and read back, since it would otherwise be computed more than once."""
    readers = [other for other in pipeline.steps if step.name in (other.input, *other.references.values())]
    if step.verb == "shrinkage" or step.verb == "convert":
        return False
    uses = len(readers) + sum(output.step == step.name for output in pipeline.outputs)
    return uses > 1 or any(SHAPES[other.verb].many_passes for other in readers)


def describe(pipeline: Pipeline, source: Any, found: dict[str, Sketch]) -> list[str]:
    """What `--dry-run` prints."""
    widest = max(source.values(), key=lambda array: array.nbytes) if isinstance(source, xr.Dataset) else source
    data, budget = widest.chunk().data, current_budget()
    lines = [
        f"Input: {pipeline.input.path or 'simulated ' + str(pipeline.input.simulate)}, {format_bytes(source.nbytes)}",
        f"Chunks: {data.npartitions:,} of {'×'.join(map(str, data.chunksize))}",
    ]
    for number, step in enumerate(pipeline.steps, 1):
        given = " ".join(f"{key}={value}" for key, value in step.options.items())
        kept = f", kept on disk meanwhile ({format_bytes(found[step.name].nbytes)})" if is_kept(pipeline, step) else ""
        lines.append(f"Step {number}: {step.verb} {given}".rstrip() + kept)
    for output in pipeline.outputs:
        lines.append(
            f"Output: {output.path}"
            + ("" if is_picture(output) else f", {format_bytes(found[output.step].nbytes)} before compression")
        )
    chunk = max(math.prod(data.chunksize) * max(data.itemsize, 4), 1)
    busy = min(budget.threads, data.npartitions)
    waiting = min(budget.batch(chunk), data.npartitions)
    peak = budget.processes * PROCESS_BYTES + chunk * (busy * WORKING_COPIES + waiting / 2)
    return [*lines, f"Peak memory: at most about {format_bytes(int(peak))}, on {budget.threads} threads"]
