"""Lazy filters: a function of each block and its halo."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from spdflow.blocks.budget import auto_chunks
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import (
    Opaque,
    Recipe,
    Region,
    carrying,
    edges_of,
    from_recipe,
    read_all,
    rechunked,
    recipes_of,
    region_of,
)

BlockFilter = Callable[[np.ndarray, Mask, Region], np.ndarray]


class _Axis(NamedTuple):
    """The result's pixel i is the scene's pixel `first + step * i`."""

    length: int
    depth: int
    step: int
    first: int
    multiple: int  # Of a core's start in the result.
    is_grouped: bool = False  # Then a core ends at such a multiple too, or at the border.

    def widened(self, part: slice) -> slice:
        stop = min(part.stop + -part.stop % self.multiple, self.length) if self.is_grouped else part.stop
        return slice(part.start - part.start % self.multiple, stop)

    def core(self, part: slice, origin: int = 0) -> slice:
        first = self.first - origin
        return slice(first + self.step * part.start, first + self.step * (part.stop - 1) + 1, self.step)

    def box(self, part: slice) -> slice:
        core = self.core(part)
        return slice(max(core.start - max(self.depth, self.first), 0), min(core.stop + self.depth, self.length))


def map_window(
    function: BlockFilter,
    data: da.Array,
    mask: da.Array | None,
    depth: Sequence[int],
    width: int,
    dtype: DTypeLike,
    step: Sequence[int] | None = None,
    align: Mapping[int, int] | None = None,
    tiled: Collection[int] = (),
    groups: Mapping[int, int] | None = None,
    extra: int | None = None,
) -> da.Array:
    """`function(block, mask, core)` gives `width` values for each pixel of `block[core]`.

    A block has a halo of `depth` pixels, except at the border. `core` takes every `step`-th pixel of the scene.
    Along an axis in `align`, each core starts at a multiple of the number given. Along one in `tiled`, whole blocks of
    `step` pixels tile the scene from its corner, and `core` takes the middle of each. Along one in `groups`, a core
    holds whole groups of that size. `extra` is a task's memory besides its tile, if it is not that of a plain filter.

    From a file, each task reads its own halo. Any other array goes through `map_overlap`.
    """
    axes, chunks, kept = [], [], []
    groups = groups or {}
    for i, (length, reach, s) in enumerate(zip(data.shape, depth, step or [1] * len(depth), strict=False)):
        multiple = groups.get(i) or (align or {}).get(i, 1)
        axes.append(
            _Axis(length, (s - 1) // 2, s, s // 2, 1)
            if i in tiled
            else _Axis(length, reach, s, 0, multiple, is_grouped=i in groups)
        )
        chunks.append(_fitted(data.chunks[i], max(reach, s), s if i in tiled else multiple))
        edges = np.cumsum([0, *chunks[-1]])
        kept.append(tuple(np.diff(edges // s if i in tiled else -(-edges // s)).tolist()))
    shape, recipe = (*map(sum, kept), width), None
    if recipes := recipes_of([data, mask]):
        # The box as it is read, and twice more in float64, once with a margin past the scene's border.
        padded = [max(sizes) + 2 * axis.depth for sizes, axis in zip(chunks, axes, strict=True)]
        box = math.prod(map(min, padded, data.shape))
        extra = extra or data.shape[-1] * (box * (data.itemsize + 8) + 8 * min(math.prod(padded), 9 * box))
        recipe = Recipe.after(recipes, functools.partial(_read, function, recipes, axes), shape, 1, extra)
        if not recipe.is_in_memory:
            return from_recipe(recipe, (*kept, (width,)), dtype)
    halo = [depth[i] if len(sizes) > 1 and i not in tiled else 0 for i, sizes in enumerate(chunks)]
    origins = [[max(edge - d, 0) for edge in own] for own, d in zip(edges_of(chunks), halo, strict=True)]
    result = da.map_overlap(
        Opaque(functools.partial(_on_overlap, function, axes, edges_of(kept), origins)),
        *(rechunked(array, (*chunks, -1)) for array in (data, mask) if array is not None),
        depth=(*halo, 0),
        boundary="none",
        trim=False,
        align_arrays=False,
        chunks=(*kept, (width,)),
        meta=np.empty((0,) * data.ndim, dtype),
        token="window",
    )
    return carrying(result, recipe)


def _fitted(sizes: tuple[int, ...], least: int, multiple: int) -> tuple[int, ...]:
    """The same chunks, with any that is too thin joined to its neighbor."""
    length, edges = sum(sizes), [0]
    for edge in itertools.accumulate(sizes):
        edge -= edge % multiple
        if min(edge - edges[-1], length - edge) >= max(least, 1):
            edges.append(edge)
    return tuple(np.diff([*edges, length]).tolist())


def _filtered(
    function: BlockFilter, axes: list[_Axis], region: Region, origin: list[int], block: np.ndarray, mask: Mask = None
) -> np.ndarray:
    core = tuple(axis.core(part, at) for axis, part, at in zip(axes, region, origin, strict=True))
    return function(block, None if mask is None else mask[..., 0], core)


def _on_overlap(
    function: BlockFilter,
    axes: list[_Axis],
    edges: list[list[int]],
    origins: list[list[int]],
    *blocks: np.ndarray,
    block_id: tuple[int, ...],
) -> np.ndarray:
    origin = [own[i] for own, i in zip(origins, block_id, strict=False)]
    return _filtered(function, axes, region_of(edges, block_id), origin, *blocks)


def _read(function: BlockFilter, recipes: list[Recipe | None], axes: list[_Axis], region: Region) -> np.ndarray:
    wider = tuple(axis.widened(part) for axis, part in zip(axes, region, strict=False))
    box = tuple(axis.box(part) for axis, part in zip(axes, wider, strict=True))
    block, mask = read_all(recipes, box)
    assert block is not None
    result = _filtered(function, axes, wider, [part.start for part in box], block, mask)
    return result[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, wider, strict=False))]


def with_room_for(data: da.Array, pixel_bytes: int) -> da.Array:
    """In smaller chunks, if a filter that holds so many bytes for each pixel would far outgrow these."""
    fitting = auto_chunks(data.shape[:-1], max(pixel_bytes, 1))
    return (
        rechunked(data, (*fitting, -1)) if math.prod(data.chunksize[:-1]) > 4 * math.prod(map(max, fitting)) else data
    )
