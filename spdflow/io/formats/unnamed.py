"""Arrays that name no axes. The shape decides: (y, x) is a map, (..., n, n) a field, and anything else a cube."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read
from spdflow.errors import SpdflowError, lookup
from spdflow.io.sources import Request, is_store, lazy_array
from spdflow.model.bands import band_fact
from spdflow.model.dims import default_dims
from spdflow.model.fields import from_matrices
from spdflow.model.schema import COVARIANCE
from spdflow.model.types import Location


def by_shape(
    read: Read,
    shape: Sequence[int],
    dtype: np.dtype,
    path: Location,
    request: Request,
    stored: Sequence[int] | None = None,
    axes: Sequence[str] | None = None,
) -> xr.DataArray:
    if dtype.kind not in "biufc" or not shape:
        raise SpdflowError(f"{path} holds {dtype} of shape {shape}, not an image of numbers.")
    axes = axes if request.axes is None else request.take_axes(len(shape))
    if axes is not None:
        return lazy_array(read, dict(zip(axes, shape, strict=True)), dtype, [path], request.chunks, stored)
    is_map = len(shape) <= 2 or dtype.kind == "b"
    is_matrices = len(shape) >= 4 and shape[-1] == shape[-2] and dtype.kind in "fc"
    # As value dims, the matrices' axes stay in one chunk.
    last = () if is_map else ("band", "element") if is_matrices else ("band",)
    sizes = dict(zip((*default_dims(len(shape) - len(last)), *last), shape, strict=True))
    array = lazy_array(read, sizes, dtype, [path], request.chunks, stored)
    kind = COVARIANCE.name if dtype.kind == "c" else None
    return from_matrices(array.data, kind=kind).rename(None) if is_matrices else array


def evident_axes(
    array: xr.DataArray, others: Mapping[Hashable, xr.Variable], path: Location, request: Request
) -> tuple[Sequence[str] | None, dict[Hashable, object]]:
    """Name the axes of an HDF5 or Zarr array from the `others` in its file. Also give its bands' lists.

    The names are None where its shape decides, as for NumPy. HDF5's products have their bands on any axis.
    """
    lists = {name: xr.Variable("band", value) for name, value in array.attrs.items() if np.ndim(value) == 1}
    facts = {fact: each for name, each in {**others, **lists}.items() if (fact := band_fact(name, each))}
    images = {each.shape for each in others.values() if each.ndim == 2}
    shape = array.shape
    if request.axes is not None:
        bands = [axis for axis, name in enumerate(request.axes) if name == "band"]
    elif array.ndim != 3:
        bands = [array.ndim - 1]
        if array.ndim > 3 and shape[-1] != shape[-2] and not is_store(path):
            raise _unknown_axes(path, shape)
    else:
        rests = [shape[:axis] + shape[axis + 1 :] for axis in range(3)]
        clues = {
            "its wavelengths": [
                axis for axis in range(3) if "wavelength" in facts and facts["wavelength"].size == shape[axis]
            ],
            "the file's maps": [axis for axis in range(3) if rests[axis] in images],
            "the rule for NumPy's arrays": [2] * is_store(path),
            "its square shape": [axis for axis in range(3) if rests[axis][0] == rests[axis][1]],
        }
        possible = clues["its wavelengths"] or range(3)
        telling = ((clue, axes) for clue, axes in clues.items() if len(axes) == 1 and axes[0] in possible)
        clue, bands = next(telling, ("", []))
        if not bands:
            raise _unknown_axes(path, shape)
        request.notes.append(f"Took axis {bands[0] + 1} of 3 as the bands, by {clue}. Give axes to overrule that.")
    count = shape[bands[0]] if bands and bands[0] < array.ndim else 0
    coords: dict[Hashable, object] = {
        fact: ("band", each.values != 0 if fact == "bbl" else each.values, each.attrs)
        for fact, each in facts.items()
        if each.size == count
    }
    is_named = array.ndim == 3 and request.axes is None and array.dtype.kind != "b"
    return [*"yx"[: bands[0]], "band", *"yx"[bands[0] :]] if is_named else None, coords


def _unknown_axes(path: Location, shape: Sequence[int]) -> SpdflowError:
    return SpdflowError(
        f"Nothing in {path} says which axis of its {'×'.join(map(str, shape))} array holds the bands. "
        "Name them with axes (--axes), such as band,y,x."
    )


def chosen(shapes: Mapping[str, Sequence[int]], path: Location, request: Request) -> str:
    """The variable asked for, or else the only one that has the most axes."""
    if request.variable is not None:
        return lookup({name: name for name in shapes}, request.take_variable(), "variable")
    ranks = {name: min(sum(n > 1 for n in shape), 3) for name, shape in shapes.items()}
    best = [name for name, rank in ranks.items() if rank and rank == max(ranks.values())]
    if not best:
        raise SpdflowError(f"{path} holds no array of numbers.")
    if len(best) > 1:
        listed = ", ".join(f"{name} ({'×'.join(map(str, shapes[name]))})" for name in best)
        raise SpdflowError(f"{path} holds several images: {listed}. Choose one with variable.")
    return best[0]
