"""Check every step and option of a pipeline before any work starts."""

import inspect
import os

from spdflow.catalog.verbs import CONVENTION, VERBS
from spdflow.errors import SpdflowError, lookup
from spdflow.io import formats
from spdflow.pipeline.spec import INPUT, SIMULATED_GAS, Pipeline, Step, naming


def check_options(pipeline: Pipeline) -> None:
    """All that can be checked without opening the input."""
    known = {INPUT, SIMULATED_GAS} if pipeline.input.simulate == "plume" else {INPUT}
    for step in pipeline.steps:
        with naming(pipeline, step, "verb"):
            step.verb = lookup(VERBS, step.verb, "verb").name
        for key in dict.fromkeys([INPUT, *step.options, *(option.name for option in step.row.options)]):
            with naming(pipeline, step, key):
                _check_option(step, key, known)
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
        if output.decibels and output.is_picture:
            raise SpdflowError(f"Output {number}, decibels: it is for a file of powers, not a picture. Leave it out.")
        if output.convention is not None:
            CONVENTION.check(output.convention, "convention")


def _check_option(step: Step, key: str, known: set[str]) -> None:
    value, reference = step.options.get(key), step.input if key == INPUT else step.references.get(key)
    option, names = step.row.option(key), [option.name for option in step.row.options]
    if key != INPUT and key not in names:
        raise SpdflowError(f"{step.verb} has no such option. It takes: {', '.join(names)}.")
    if reference is not None:
        if reference == SIMULATED_GAS and reference not in known:
            raise SpdflowError(f"That gas is for the simulated scene. Give your own: --set {step.name}.{key}=FILE.")
        if reference not in known:
            raise SpdflowError(f"No earlier step is named {reference!r}. There are: {', '.join(sorted(known))}.")
    elif value is None:
        if inspect.signature(step.row.function).parameters[key].default is inspect.Parameter.empty:
            raise SpdflowError(f"{step.verb} needs {key}.")
    elif option.names_a_file(value):
        if option.file == "image" or not os.path.isfile(formats.located(value)):
            formats.to_read(formats.located(value))
    elif option.file and isinstance(value, int | float | dict):
        raise SpdflowError(f'{key} must be a file, or an earlier step as "@name", not {value!r}.')
    else:
        option.check(value, key)
