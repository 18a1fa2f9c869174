"""Masks, weights and label maps, brought onto the grid of the image that they go with."""

import functools
from collections.abc import Hashable, Iterator
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import as_type, map_pixels, map_values
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.model.arrays import as_view_of, flipped, spread
from spdflow.model.dims import UNNAMED_AXES, VALUE_DIMS, pixel_dims, spatial_dims
from spdflow.model.placement.grids import aligned
from spdflow.model.types import MapLike

MOST_CLASSES = 4096


def per_pixel(values: Any, image: xr.DataArray, data: da.Array, what: str, fill: float = 0) -> da.Array:
    """Return one value for each pixel of `image`, chunked as its `data`, on a last axis of 1. NaN becomes `fill`."""
    dims = pixel_dims(image)
    if isinstance(values, xr.Dataset) and "labels" in values:
        values = values["labels"]
    if isinstance(values, xr.DataArray):
        lone = [dim for dim in VALUE_DIMS if values.sizes.get(dim) == 1]
        values = aligned(as_view_of(values, values.squeeze(lone, drop=True)), image, f"The {what}")
        has_own_names = values.coords or UNNAMED_AXES not in values.attrs
        if not (has_own_names and set(values.dims) <= set(dims)):
            values = values.data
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
    return map_pixels(functools.partial(_filled, fill), [array], 1, dtype, array.ndim)


def _filled(fill: float, block: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(block), fill, block)[..., None]


def _refuse_shape(what: str, values: xr.DataArray | np.ndarray, image: xr.DataArray) -> None:
    grid = tuple(image.sizes[dim] for dim in pixel_dims(image))
    raise SpdflowError(
        f"The {what} has shape {values.shape} ({values.dtype}), but needs one number for each of {grid} pixels."
    )


def _along(values: xr.DataArray, dim: Hashable, wanted: np.ndarray, what: str) -> xr.DataArray:
    for flips, own in ([], values[dim].values), ([dim], values[dim].values[::-1]):
        if own.dtype.kind in "fiu" and wanted.dtype.kind in "fiu":
            slack = 0.05 * np.abs(np.diff(wanted.astype(float))).min(initial=np.inf)
            if np.allclose(own, wanted, rtol=0, atol=min(slack, 1e300)):
                return flipped(values, flips)
        elif np.array_equal(own, wanted):
            return flipped(values, flips)
    raise SpdflowError(f"The {what} lies on another grid: its coordinates along {dim} differ from the image's.")


def as_mask(mask: MapLike | None, image: xr.DataArray, data: da.Array) -> da.Array | None:
    return None if mask is None else as_type(per_pixel(mask, image, data, "mask"), bool)


def as_labels(labels: MapLike, image: xr.DataArray, data: da.Array, what: str) -> tuple[da.Array, np.ndarray]:
    """A label map as each pixel's position in the list of classes, or −1 for none; and that list."""
    array = per_pixel(labels, image, data, what)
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
