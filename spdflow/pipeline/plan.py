"""What each step of a pipeline takes and gives, predicted before it runs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from spdflow.blocks.budget import PROCESS_BYTES, WORKING_COPIES, current_budget
from spdflow.errors import SpdflowError
from spdflow.model.cubes import is_cube
from spdflow.model.fields import is_field
from spdflow.model.grids import float_type, per_dim, pixel_dims, spatial_dims
from spdflow.pipeline.spec import INPUT, Pipeline, Step, naming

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
            + ("" if output.is_picture else f", {format_bytes(found[output.step].nbytes)} before compression")
        )
    chunk = max(math.prod(data.chunksize) * max(data.itemsize, 4), 1)
    busy = min(budget.threads, data.npartitions)
    waiting = min(budget.batch(chunk), data.npartitions)
    peak = budget.processes * PROCESS_BYTES + chunk * (busy * WORKING_COPIES + waiting / 2)
    return [*lines, f"Peak memory: at most about {format_bytes(int(peak))}, on {budget.threads} threads"]
