"""Lazy filters: a function of each block and its halo, or of each pixel alone."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from spdflow.blocks.budget import auto_chunks
from spdflow.blocks.readers import Read, carrying, own_reader, rechunked
from spdflow.blocks.reduction import Region

Mask = np.ndarray | None  # A block's, or its labels or weights.
BlockFilter = Callable[[np.ndarray, Mask, tuple[slice, ...]], np.ndarray]


def map_window(
    function: BlockFilter,
    data: da.Array,
    mask: da.Array | None,
    depth: Sequence[int],
    width: int,
    dtype: Any,
    step: Sequence[int] | None = None,
    align: Mapping[int, int] | None = None,
    tiled: Collection[int] = (),
) -> da.Array:
    """`function(block, mask, core)` gives `width` values for each pixel of `block[core]`.

    A block has a halo of `depth` pixels, except at the border. `core` takes every `step`-th pixel of the scene.
    Along an axis in `align`, each core starts at a multiple of the number given. Along one in `tiled`, whole blocks of
    `step` pixels tile the scene from its corner, and `core` takes the middle of each.
    """
    step = step or [1] * len(depth)
    align = {**(align or {}), **{axis: step[axis] for axis in tiled}}
    chunks = [_fitted(data.chunks[axis], max(depth[axis], s), align.get(axis, 1)) for axis, s in enumerate(step)]
    halo = [depth[axis] if len(sizes) > 1 and axis not in tiled else 0 for axis, sizes in enumerate(chunks)]
    edges = [np.cumsum([0, *sizes]) for sizes in chunks]
    for axis in tiled:
        edges[axis] = edges[axis] // step[axis] * step[axis]
    kept = [tuple(np.diff(-(-edge // s)).tolist()) for edge, s in zip(edges, step, strict=True)]
    firsts = [s // 2 * (axis in tiled) for axis, s in enumerate(step)]
    return da.map_overlap(
        functools.partial(_on_core, function, edges, halo, step, firsts),
        *(rechunked(array, (*chunks, -1)) for array in (data, mask) if array is not None),
        depth=(*halo, 0),
        boundary="none",
        trim=False,
        align_arrays=False,
        chunks=(*kept, (width,)),
        meta=np.empty((0,) * data.ndim, dtype),
        token="window",
    )


def with_room_for(data: da.Array, pixel_bytes: int) -> da.Array:
    """In smaller chunks, if a filter that holds so many bytes for each pixel would far outgrow these."""
    fitting = auto_chunks(data.shape[:-1], max(pixel_bytes, 1))
    return (
        rechunked(data, (*fitting, -1)) if math.prod(data.chunksize[:-1]) > 4 * math.prod(map(max, fitting)) else data
    )


def _fitted(sizes: tuple[int, ...], least: int, multiple: int) -> tuple[int, ...]:
    """The same chunks, with any that is too thin joined to its neighbor."""
    length, edges = sum(sizes), [0]
    for edge in itertools.accumulate(sizes):
        edge -= edge % multiple
        if min(edge - edges[-1], length - edge) >= max(least, 1):
            edges.append(edge)
    return tuple(np.diff([*edges, length]).tolist())


def _on_core(
    function: BlockFilter,
    edges: list[np.ndarray],
    halo: list[int],
    step: Sequence[int],
    firsts: Sequence[int],
    block: np.ndarray,
    mask: np.ndarray | None = None,
    block_id: tuple[int, ...] = (),
) -> np.ndarray:
    core = []
    for edge, depth, stride, first, i in zip(edges, halo, step, firsts, block_id, strict=False):
        before = depth if i else 0
        core.append(slice(before + int((first - edge[i]) % stride), before + int(edge[i + 1] - edge[i]), stride))
    return function(block, None if mask is None else mask[..., 0], tuple(core))


def map_pixels(
    function: Callable[..., np.ndarray],
    arrays: Sequence[da.Array | None],
    width: int,
    dtype: Any,
    across: int | None = None,
) -> da.Array:
    """`function(*blocks)` gives `width` values for each pixel. Arrays share their chunks, and None stays None.

    The function drops the axis `across`, which is in one chunk.
    """
    given = [array for array in arrays if array is not None]
    axes = [f"axis{i}" for i in range(given[0].ndim - 1)]
    pairs = [(array, [*axes, f"last{i}"] if array is not None else None) for i, array in enumerate(arrays)]
    return da.blockwise(
        function,
        [*(axis for i, axis in enumerate(axes) if i != across), "out"],
        *itertools.chain(*pairs),
        new_axes={"out": width},
        concatenate=True,
        meta=np.empty((0,) * (given[0].ndim - (across is not None)), dtype),
    )


def columns(array: da.Array, which: int | slice, dtype: Any = None) -> da.Array:
    """`array[..., which]`, without the task for every chunk that Dask's own indexing builds at once."""
    dtype = dtype or array.dtype
    take = functools.partial(_take, which, dtype)
    if isinstance(which, slice):
        chunks = (*array.chunks[:-1], (len(range(array.shape[-1])[which]),))
        return array.map_blocks(take, chunks=chunks, meta=np.empty((0,) * array.ndim, dtype))
    column = array.map_blocks(take, drop_axis=array.ndim - 1, meta=np.empty((0,) * (array.ndim - 1), dtype))
    read = own_reader(array)
    return carrying(column, functools.partial(_read_column, read, which % array.shape[-1], dtype)) if read else column


def _read_column(read: Read, which: int, dtype: DTypeLike, region: Region) -> np.ndarray:
    return _take(0, dtype, read((*region, slice(which, which + 1))))


def _take(which: int | slice, dtype: Any, block: np.ndarray) -> np.ndarray:
    return block[..., which].astype(dtype, copy=False)


def with_last_axis(array: da.Array) -> da.Array:
    """`array[..., None]`, likewise."""
    meta = np.empty((0,) * (array.ndim + 1), array.dtype)
    return array.map_blocks(functools.partial(np.expand_dims, axis=-1), new_axis=array.ndim, meta=meta)
