"""What each step of a pipeline takes and gives, predicted before it runs."""

import math
from typing import cast

import dask.array as da
import numpy as np
import xarray as xr
from dask.utils import format_bytes

from spdflow.analysis.spectra.class_moments import room_for
from spdflow.blocks.budget import LEAST_COPIES, PROCESS_BYTES, WORKING_COPIES, current_budget
from spdflow.blocks.reduction import need_of
from spdflow.catalog.forms import Form, Sketch
from spdflow.errors import SpdflowError
from spdflow.io import decibels, files, formats
from spdflow.model.dims import per_dim, pixel_dims, spatial_dims
from spdflow.model.schema import float_type, form_of
from spdflow.model.types import Labeled
from spdflow.pipeline.spec import INPUT, Output, Pipeline, Step, naming

_HINTS = {
    Form.CUBE: " Make a field of it first, with fit-tensors or covariance.",
    Form.MAP: " If it is a radar's backscatter, give --kind as radar-power, radar-amplitude or radar-db.",
}


def _sketch(obj: Labeled) -> Sketch:
    if isinstance(obj, xr.Dataset):
        return Sketch(form_of(obj), 1, obj.nbytes, 1)
    pixels = math.prod(obj.sizes[dim] for dim in pixel_dims(obj))
    return Sketch(form_of(obj), pixels, obj.size // max(pixels, 1), obj.dtype.itemsize, obj.dtype.kind == "c")


def sketches(pipeline: Pipeline, source: Labeled) -> dict[str, Sketch]:
    """For each step. One that `only_for` rules out becomes a step that passes its input on."""
    found, floats = {INPUT: _sketch(source)}, float_type(getattr(source, "dtype", np.float32)).itemsize
    for step in pipeline.steps:
        before = found[step.input]
        if step.only_for not in (None, before.form.name.lower()):
            step.verb = "convert"
            step.options.clear()
        row, given = step.row, step.options
        if before.form not in row.takes:
            hint = _HINTS.get(before.form, "") * (Form.FIELD in row.takes)
            wanted = " or ".join(form.value for form in row.takes)
            with naming(pipeline, step, INPUT):
                raise SpdflowError(f"{step.verb} takes {wanted}, but this is {before.form.value}.{hint}")
        if row.option("dim").help and row.stacks_along in source.dims and "by" not in given:
            given.setdefault("dim", row.stacks_along)
        gives = row.gives if "dim" in given else row.without_dim or row.gives
        pixels = 1 if gives in (Form.BACKGROUND, Form.MATRICES, Form.TABLE) else before.pixels
        for key in (option.name for option in row.options if option.is_per_dim and option.name in given):
            with naming(pipeline, step, key):
                sides = per_dim(given[key], spatial_dims(cast(xr.DataArray, source), given.get("dims")), key, 1)
                pixels = math.ceil(pixels / math.prod(sides)) if key in ("step", "looks") else pixels
        pixels //= source.sizes.get(given.get("dim"), 1)
        made = Sketch(gives or before.form, pixels, row.values(before, given), row.itemsize or floats)
        found[step.name] = made if row.gives else before
    for output in pipeline.outputs:
        if not output.is_picture:
            _check_output(output, found[output.step].form)
    return found


def _check_output(output: Output, form: Form) -> None:
    written_as = formats.to_write(formats.located(output.path))
    formats.check_holds(written_as, form)
    if output.decibels:
        decibels.check_form(form)
        formats.check_holds_decibels(written_as)


def is_kept(pipeline: Pipeline, step: Step) -> bool:
    """Whether a step's result is stored and read back, since it would otherwise be computed more than once."""
    readers = [other for other in pipeline.steps if step.name in (other.input, *other.references.values())]
    uses = len(readers) + sum(output.step == step.name for output in pipeline.outputs)
    return step.row.work != "none" and (uses > 1 or any(other.row.many_passes for other in readers))


def describe(pipeline: Pipeline, source: Labeled, found: dict[str, Sketch]) -> list[str]:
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
            + ("" if output.is_picture else f", {format_bytes(found[output.step].nbytes)} before compression")
        )
    need = need_of([data], max((_state_bytes(step, found[step.input]) for step in pipeline.steps), default=0))
    busy, is_here = min(need.threads("This run"), data.npartitions), budget.processes == 1
    task = need.each_task + (WORKING_COPIES - LEAST_COPIES) * min(data.nbytes / data.npartitions, budget.chunk_bytes)
    held = need.shared + busy * task
    peak = budget.processes * PROCESS_BYTES + (min(held, budget.ceiling) if is_here else held)
    return [*lines, f"Peak memory: about {format_bytes(int(peak))}, on {busy} threads"]


def _state_bytes(step: Step, before: Sketch) -> int:
    """Of the covariances that a step on a cube sums. A label map is read to count its classes."""
    if before.form != Form.CUBE or not step.row.many_passes:
        return 0
    classes = step.options.get("k", 1) if step.row.gives == Form.CLASSES else 1
    for name in {"by", "training"} & set(step.options) - set(step.references):
        if step.row.option(name).names_a_file(step.options[name]):
            labels = files.open(step.options[name])
            is_map = isinstance(labels, xr.DataArray)
            classes = len(da.unique(labels.chunk().data).compute()) if is_map else labels.sizes.get("class", 1)
    return room_for(classes, before.values)
