"""Masks, weights and label maps, brought onto the grid of the image that they go with."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import as_type, map_pixels, map_values
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.model.grids import VALUE_DIMS, as_view_of, pixel_dims, spatial_dims, spread
from spdflow.model.placement import index_to_world
from spdflow.model.schema import nodata_of
from spdflow.model.types import MapLike

MOST_CLASSES = 4096


def aligned(values: Any, image: xr.DataArray, data: da.Array, what: str, fill: float = 0) -> da.Array:
    """One value for each pixel of `image`, chunked as its `data`, on a last axis of 1. No-data becomes `fill`."""
    dims, nodata = pixel_dims(image), np.nan
    if isinstance(values, xr.Dataset) and "labels" in values:
        values = values["labels"]
    if isinstance(values, xr.DataArray):
        # The dim names of a .npy file are only our own defaults.
        is_npy = str(values.encoding.get("source")).lower().endswith(".npy") and not values.coords
        values, nodata = (
            as_view_of(values, values.squeeze([d for d in VALUE_DIMS if values.sizes.get(d) == 1], drop=True)),
            nodata_of(values),
        )
        values = reoriented(values, image, what)
        is_named = set(values.dims) <= set(dims) and not is_npy
        values = values if is_named else values.data
    if not isinstance(values, xr.DataArray):
        values = values if isinstance(values, da.Array) else np.asarray(np.ma.filled(values, 0))
        own = dims if values.ndim == len(dims) else spatial_dims(image)
        if values.ndim != len(own) or values.dtype.kind not in "biuf":
            _refuse_shape(what, values, image)
        values = xr.DataArray(values, dims=own)
    if any(size != image.sizes[dim] for dim, size in values.sizes.items()):
        _refuse_shape(what, values, image)
    for dim in set(values.indexes) & set(image.indexes):
        values = _along(values, dim, image[dim].values, what)

    array = spread(values, dict(zip(dims, data.chunks, strict=False)))
    dtype = np.result_type(array.dtype, fill)
    return map_pixels(functools.partial(_filled, nodata, fill), [array], 1, dtype, array.ndim)


def _filled(nodata: float, fill: float, block: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(block) | (block == nodata), fill, block)[..., None]


def _refuse_shape(what: str, values: xr.DataArray | np.ndarray, image: xr.DataArray) -> None:
    grid = tuple(image.sizes[dim] for dim in pixel_dims(image))
    raise SpdflowError(
        f"The {what} has shape {values.shape} ({values.dtype}), but needs one number for each of {grid} pixels."
    )


def reoriented(values: xr.DataArray, image: xr.DataArray, what: str) -> xr.DataArray:
    """Where both arrays are placed in the world, follow that: a file may store its axes flipped or swapped."""
    own, other = index_to_world(values), index_to_world(image)
    if own is None or other is None or own[0] != other[0] or (own[0] == "xy" and not {"x", "y"} <= set(image.dims)):
        return values
    dims, change = own[0], np.linalg.solve(own[1], other[1])
    values = values.drop_vars(list(dims), errors="ignore")
    values = as_view_of(values, values.expand_dims([dim for dim in dims if dim not in values.dims]))
    # `change` takes the image's indices to the map's. It must be a flip and swap of whole axes.
    turn, sizes = change[:-1, :-1].round(), np.array([image.sizes.get(dim, 1) for dim in dims])
    source = np.abs(turn).argmax(axis=0)
    shift = np.where(turn.sum(axis=1) < 0, np.abs(turn) @ (sizes - 1), 0)
    error = np.abs(change[:-1, :-1] - turn) @ (sizes - 1) + np.abs(change[:-1, -1] - shift)
    if [values.sizes[dims[axis]] for axis in source] != sizes.tolist():
        _refuse_shape(what, values, image)
    if error.max() > 0.05 or not np.array_equal(turn @ turn.T, np.eye(len(dims))):
        name = "affine" if dims == "xyz" else "georeference"
        raise SpdflowError(
            f"The {what} lies on another grid: its {name} differs from the image's by up to {error.max():.2g} pixels. "
            "Resample it to the image's grid."
        )
    values = _flipped(values, [dims[axis] for axis in np.flatnonzero(turn.sum(axis=1) < 0)])
    swap: dict[Hashable, Hashable] = {dims[old]: new for old, new in zip(source, dims, strict=True)}
    values = xr.DataArray(values.data, dims=[swap.get(dim, dim) for dim in values.dims])
    return as_view_of(values, values.squeeze([dim for dim in dims if dim not in image.dims]))


def _flipped(values: xr.DataArray, dims: Sequence[Hashable]) -> xr.DataArray:
    return as_view_of(values, values.isel(dict.fromkeys(dims, slice(None, None, -1))), dims)


def _along(values: xr.DataArray, dim: Hashable, wanted: np.ndarray, what: str) -> xr.DataArray:
    for flips, own in ([], values[dim].values), ([dim], values[dim].values[::-1]):
        if own.dtype.kind in "fiu" and wanted.dtype.kind in "fiu":
            slack = 0.05 * np.abs(np.diff(wanted.astype(float))).min(initial=np.inf)
            if np.allclose(own, wanted, rtol=0, atol=min(slack, 1e300)):
                return _flipped(values, flips)
        elif np.array_equal(own, wanted):
            return _flipped(values, flips)
    raise SpdflowError(f"The {what} lies on another grid: its coordinates along {dim} differ from the image's.")


def as_mask(mask: MapLike | None, image: xr.DataArray, data: da.Array) -> da.Array | None:
    return None if mask is None else as_type(aligned(mask, image, data, "mask"), bool)


def as_labels(labels: MapLike, image: xr.DataArray, data: da.Array, what: str) -> tuple[da.Array, np.ndarray]:
    """A label map as each pixel's position in the list of classes, or −1 for none; and that list."""
    array = aligned(labels, image, data, what)
    (found,) = reduce(
        "Listing the classes", functools.partial(_classes_in, what), [array], functools.partial(_union, what)
    )
    classes = found[found > 0]
    if not classes.size:
        raise SpdflowError(f"The {what} has no class: every pixel is 0.")
    return map_values(functools.partial(_positions, classes), array, np.int64), classes


def _classes_in(what: str, _: Region, block: np.ndarray) -> State:
    found = np.unique(block)
    wrong = found[(found < 0) | (found != np.round(found.astype(float))) | np.isinf(found)]
    if wrong.size:
        raise SpdflowError(f"The {what} holds {wrong[0]}, but labels are whole numbers, with 0 for none.")
    return _union(what, (found.astype(np.int64),), (np.zeros(1, np.int64),))


def _union(what: str, a: State, b: State) -> State:
    found = np.union1d(a[0], b[0])
    if found.size > MOST_CLASSES + 1:
        raise SpdflowError(f"The {what} has more than {MOST_CLASSES} classes, which is the limit. Is it a label map?")
    return (found,)


def _positions(classes: np.ndarray, block: np.ndarray) -> np.ndarray:
    return np.where(block > 0, np.searchsorted(classes, block), -1)


def by_class(groups: np.ndarray) -> Iterator[tuple[int, slice | np.ndarray]]:
    """Each class in a flat array of positions, with an index that picks its members. −1 is no class."""
    if groups.size and groups.min() == groups.max():
        if groups[0] >= 0:
            yield int(groups[0]), slice(None)
        return
    order = np.argsort(groups.astype(np.int16), kind="stable")  # 16 bits get a radix sort.
    ends = np.cumsum(np.bincount(groups + 1))
    for c in np.flatnonzero(np.diff(ends)):
        yield int(c), order[ends[c] : ends[c + 1]]
