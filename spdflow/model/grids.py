"""The grid of pixels under a field or a cube: its dims, its chunks, and new arrays on it."""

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
from spdflow.model.schema import GRID_ATTRS, picked
from spdflow.model.types import Chunks, Dims

Array = TypeVar("Array", xr.DataArray, xr.Variable)

VALUE_DIMS = ("element", "band")

_SPATIAL = {
    *"xyzw", "row", "rows", "col", "cols", "column", "columns", "line", "lines", "sample", "samples", "slice",
    "lat", "lon", "latitude", "longitude", "easting", "northing", "azimuth", "range", "height", "width", "depth",
}  # fmt: skip
_NOT_SPATIAL = {
    "t", "time", "date", "year", "month", "day", "epoch", "frame", "subject", "session", "visit", "scan", "run",
    "trial", "echo", "volume", "acquisition", "scene", "class", "member", "batch", "frequency",
}  # fmt: skip


def default_dims(count: int) -> tuple[str, ...]:
    return (*(f"axis{i}" for i in range(count - 4)), *"wzyx"[max(4 - count, 0) :])


def is_known_dim(dim: Hashable) -> bool:
    """As a direction in space, or as a time, a subject or the like."""
    return str(dim).lower() in _SPATIAL or str(dim).lower().removesuffix("s") in _NOT_SPATIAL


def pixel_dims(array: xr.DataArray) -> tuple[Hashable, ...]:
    return tuple(dim for dim in array.dims if dim not in VALUE_DIMS)


def spatial_dims(array: xr.DataArray, named: Dims | None = None) -> tuple[Hashable, ...]:
    """The dims that a window spans: those named, or else all that are not a time, a subject or the like."""
    dims = pixel_dims(array)
    if named is not None:
        named = (named,) if isinstance(named, str) else tuple(named)
        if not named or not set(named) <= set(dims) or len(set(named)) < len(named):
            raise SpdflowError(f"dims must be among {', '.join(map(str, dims))}, each once, but got {named}.")
        return named
    has_known = sum(str(dim).lower() in _SPATIAL for dim in dims) >= 2

    def is_spatial(dim: Hashable) -> bool:
        name = str(dim).lower()
        if name in _SPATIAL:
            return True
        is_labeled = dim in array.coords and array[dim].dtype.kind not in "fiu"
        return not (is_labeled or name.removesuffix("s") in _NOT_SPATIAL or (has_known and len(name) > 1))

    return tuple(filter(is_spatial, dims))


def labels_along(array: xr.DataArray, dim: Hashable) -> list[str]:
    """Dates are given to the day, unless two share one."""
    if (values := array[dim].values).dtype.kind != "M":
        return list(map(str, values))
    days = np.datetime_as_string(values, "D")
    return (days if len(set(days)) == len(days) else np.datetime_as_string(values, "s")).tolist()


def per_dim(value: Any, dims: Sequence[Hashable], name: str, default: Any) -> list[Any]:
    """An option given once, once for each dim, or by dim name."""
    listed = ", ".join(map(str, dims))
    if isinstance(value, Mapping):
        if not set(value) <= set(dims):
            raise SpdflowError(f"{name} names the dims {', '.join(map(str, value))}, but the window spans {listed}.")
        return [value.get(dim, default) for dim in dims]
    if np.ndim(value) and len(value) != len(dims):
        raise SpdflowError(f"{name} has {len(value)} values. Give one, or one for each of the dims {listed}.")
    return list(value) if np.ndim(value) else [value] * len(dims)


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
