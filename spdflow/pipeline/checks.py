"""Check every step and option of a pipeline before any work starts."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from spdflow.analysis.classes.starts import STARTS
from spdflow.analysis.detect import DETECTORS
from spdflow.catalog import options
from spdflow.errors import SpdflowError, lookup
from spdflow.io import formats
from spdflow.kernels.matrix.averages import AVERAGES
from spdflow.kernels.matrix.metrics import METRICS
from spdflow.kernels.spectra.local_covariance import ESTIMATORS
from spdflow.kernels.spectra.shrinkage import TARGETS
from spdflow.model.conventions import RADAR_CONVENTIONS, TENSOR_CONVENTIONS
from spdflow.pipeline.plan import SHAPES
from spdflow.pipeline.spec import INPUT, Pipeline, Step, naming
from spdflow.verbs import FILE_OPTIONS, VERBS, names_a_file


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
        if not output.is_picture:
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
