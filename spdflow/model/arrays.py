"""Lazy arrays: their chunks, views of them that keep their recipe, and new arrays on the same pixels."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.blocks.budget import auto_chunks, current_budget, halved, regular
from spdflow.blocks.pixels import as_view, columns, map_values
from spdflow.blocks.recipes import in_memory, rechunked
from spdflow.errors import SpdflowError
from spdflow.model.dims import VALUE_DIMS, per_dim, pixel_dims
from spdflow.model.schema import GRID_ATTRS, picked
from spdflow.model.types import Chunks, Labeled

Array = TypeVar("Array", xr.DataArray, xr.Variable)


def chunks_for(sizes: Mapping[Any, int], itemsize: int, chunks: Any, stored: Sequence[int] | None = None) -> Any:
    """Dask chunks from "auto", a side, a side for each pixel dim, or sides by dim name. Values are never split."""
    dims = [dim for dim in sizes if dim not in VALUE_DIMS]
    values = int(np.prod([size for dim, size in sizes.items() if dim in VALUE_DIMS]))
    units = stored and [unit for dim, unit in zip(sizes, stored, strict=True) if dim in dims]
    auto = auto_chunks([sizes[dim] for dim in dims], max(values, 1) * max(itemsize, 4), units)
    if isinstance(chunks, Mapping):
        chunks = {dim: side for dim, side in chunks.items() if dim not in VALUE_DIMS}
    elif isinstance(chunks, tuple | list):  # Sides for the values' own axes are allowed, and ignored.
        chunks = (
            dict(zip(dims, chunks, strict=False)) if len(dims) <= len(chunks) <= len(dims) + 2 else [0] * len(chunks)
        )
    result = {}
    for dim, side, own in zip(dims, per_dim(chunks, dims, "chunks", "auto"), auto, strict=True):
        if side is None or (isinstance(side, str | Integral) and side in ("auto", -1)):
            result[dim] = own if side == "auto" else (sizes[dim],)
        elif isinstance(side, Integral) and int(side) > 0:
            result[dim] = regular(sizes[dim], int(side))
        elif isinstance(side, tuple | list) and sum(side) == sizes[dim]:
            result[dim] = tuple(side)
        else:
            raise SpdflowError(f'chunks must be "auto" or positive whole numbers of pixels, not {side!r}.')
    return tuple(result.get(dim, (size,)) for dim, size in sizes.items())


def whole_along(sizes: Mapping[Any, int], itemsize: int, dim: Hashable, stored: Sequence[int] | None = None) -> Any:
    """Dask chunks that hold all of a stack for their pixels. A file's own chunks are halved until they fit."""
    rest = {name: size for name, size in sizes.items() if name != dim}
    depth = max(itemsize, 4) * sizes[dim] * math.prod(sizes.get(name, 1) for name in VALUE_DIMS)
    units = [
        min(unit, n) if name not in VALUE_DIMS else 1
        for unit, (name, n) in zip(stored or (), rest.items(), strict=False)
    ]
    units = halved(units, 4 * current_budget().chunk_bytes / depth)
    chunks = dict(zip(rest, chunks_for(rest, max(itemsize, 4) * sizes[dim], "auto", units), strict=True))
    return tuple(chunks.get(name, (size,)) for name, size in sizes.items())


def stack_chunks(sizes: Mapping[Any, int], itemsize: int, chunks: Chunks, stored: Sequence[int] | None = None) -> Any:
    """Return the chunks of a stack along the first dim. Each holds all of it, unless `chunks` says otherwise."""
    dim, *others = sizes
    if isinstance(chunks, str):
        return whole_along(sizes, itemsize, dim, stored)
    if isinstance(chunks, Mapping) or np.size(chunks) not in (1, len(set(others) - set(VALUE_DIMS))):
        return chunks
    return (-1, *chunks_for({other: sizes[other] for other in others}, itemsize, chunks))


def lazy(array: xr.DataArray, chunks: Chunks | None = None) -> da.Array:
    """An array's data as a Dask array with each pixel's values in one chunk. It keeps its own chunks by default."""
    if array.chunks is None:  # It may still be in a file that xarray opened.
        sizes = chunks_for(array.sizes, array.dtype.itemsize, "auto" if chunks is None else chunks)
        if isinstance(array.variable._data, np.ndarray):
            return in_memory(array.values.copy(), sizes)  # Its owner may change it before a lazy result is computed.
        return array.variable.chunk(dict(zip(array.dims, sizes, strict=True)), from_array_kwargs={"name": False}).data
    if chunks is not None:
        return rechunked(array.data, chunks_for(array.sizes, array.dtype.itemsize, chunks))
    own = zip(array.dims, array.data.chunks, strict=True)
    return rechunked(array.data, tuple(-1 if dim in VALUE_DIMS else tuple(filter(None, c)) or c for dim, c in own))


def as_view_of(before: Array, after: Array, flipped: Collection[Hashable] = ()) -> Array:
    """`after`, which transposes, squeezes, expands or flips `before`, with the recipe that xarray dropped."""
    if before.chunks is not None:
        axes = [before.dims.index(dim) if dim in before.dims else None for dim in after.dims]
        as_view(after.data, before.data, axes, [before.dims.index(dim) for dim in flipped])
    return after


def transposed(array: Array, *dims: Hashable) -> Array:
    return as_view_of(array, array.transpose(*dims))


def flipped(array: xr.DataArray, dims: Sequence[Hashable]) -> xr.DataArray:
    return as_view_of(array, array.isel(dict.fromkeys(dims, slice(None, None, -1))), dims) if dims else array


def spread(array: xr.DataArray, chunks: Mapping[Hashable, tuple[int, ...]]) -> da.Array:
    """On the dims of `chunks`, repeated along those that it lacks. Its other dims follow, each in one chunk."""
    dims = [*chunks, *(dim for dim in array.dims if dim not in chunks)]
    array = transposed(array, *(dim for dim in dims if dim in array.dims))
    data = lazy(array, {dim: chunks.get(dim, -1) for dim in array.dims})  # type: ignore[misc]
    if data.ndim == len(dims):
        return data
    wanted = [chunks.get(dim) or (array.sizes[dim],) for dim in dims]
    padded = data[tuple(slice(None) if dim in array.dims else None for dim in dims)]
    repeated = da.broadcast_to(padded, tuple(map(sum, wanted)), chunks=tuple(wanted))
    return as_view(repeated, data, [array.dims.index(dim) if dim in array.dims else None for dim in dims])


def with_values(array: xr.DataArray, function: Callable[[np.ndarray], np.ndarray], dtype: DTypeLike) -> xr.DataArray:
    """A function of each value, as lazy as the array is."""
    return array.copy(
        data=function(array.values) if array.chunks is None else map_values(function, array.data, dtype), deep=False
    )


def each_array(obj: Labeled, change: Callable[[xr.DataArray], xr.DataArray]) -> Labeled:
    """Apply a change that keeps the coordinates to an array, or to each variable of a dataset."""
    if isinstance(obj, xr.DataArray):
        return change(obj)
    return obj.assign({name: change(array).variable for name, array in obj.items()})


def only_value(array: xr.DataArray, dim: str) -> xr.DataArray:
    """Drop a dim of length 1."""
    return as_view_of(array, array.squeeze(dim, drop=True))


def picking(array: xr.DataArray, dim: str, at: np.ndarray) -> xr.DataArray:
    """Only these of each pixel's values."""
    if array.chunks is None:
        return array.isel({dim: at})
    last = transposed(array, ..., dim)
    return transposed(last.isel({dim: at}).copy(data=columns(lazy(last), at), deep=False), *array.dims)


def on_grid(
    like: xr.DataArray, data: da.Array, name: Hashable = None, last: Mapping[str, Any] | None = None, **attrs: Any
) -> xr.DataArray:
    """New values on the pixels of `like`. `last` gives the coordinates of one more dim, its own first."""
    dims = pixel_dims(like)
    coords = {key: coord.variable for key, coord in like.coords.items() if set(coord.dims) <= set(dims)}
    coords |= {key: values for key, values in (last or {}).items() if values is not None}
    result = xr.DataArray(data, coords, (*dims, *list(last or ())[:1]), attrs=picked(like, GRID_ATTRS) | attrs)
    result.name = name  # Otherwise it takes the Dask array's.
    return result
