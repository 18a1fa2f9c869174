"""Lazy steps that take each pixel alone, and changes of layout. All keep an array's recipe."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from spdflow.blocks.recipes import Opaque, Recipe, Region, carrying, from_recipe, read_all, recipe_of, recipes_of

Mask = np.ndarray | None  # A block's, or its labels or weights.
Step = Callable[..., np.ndarray]


def map_pixels(
    function: Step,
    arrays: Sequence[da.Array | None],
    width: int | tuple[int, ...],
    dtype: DTypeLike,
    axes: int | None = None,
    across: int | None = None,
) -> da.Array:
    """`function(*blocks)` gives values of the shape `width` for each pixel. An array that is None gives None.

    The arrays share their chunks along the first `axes` axes, by default all but the last, and are whole along the
    rest. The function drops the axis `across`, which is in one chunk too.
    """
    first = next(array for array in arrays if array is not None)
    pixel = [f"axis{i}" for i in range(first.ndim - 1 if axes is None else axes)]
    new = {f"out{i}": n for i, n in enumerate([width] if isinstance(width, int) else width)}
    pairs = [
        (array, None if array is None else [*pixel, *(f"own{i}.{j}" for j in range(array.ndim - len(pixel)))])
        for i, array in enumerate(arrays)
    ]
    out = [*(axis for i, axis in enumerate(pixel) if i != across), *new]
    options = {"new_axes": new, "align_arrays": False, "meta": np.empty((0,) * len(out), dtype)}
    result = da.blockwise(Opaque(functools.partial(_on_blocks, function)), out, *itertools.chain(*pairs), **options)
    if (recipes := recipes_of(arrays)) is None:
        return result
    read = functools.partial(_read, function, recipes, len(out) - len(new), across, first.shape)
    return carrying(result, Recipe.after(recipes, read, result.shape, len(new)))


def _on_blocks(function: Step, *blocks: object) -> np.ndarray:
    """Dask wraps a block in a list for each axis that the result lacks. Its own unwrapping would copy the block."""
    while any(isinstance(block, list) for block in blocks):
        blocks = tuple(block[0] if isinstance(block, list) else block for block in blocks)
    return function(*blocks)


def _read(
    function: Step, recipes: list[Recipe | None], axes: int, across: int | None, shape: Sequence[int], region: Region
) -> np.ndarray:
    region = region[:axes] if across is None else (*region[:across], slice(0, shape[across]), *region[across:axes])
    return function(*read_all(recipes, region))


def map_values(function: Step, array: da.Array, dtype: DTypeLike) -> da.Array:
    """A function of each value alone."""
    return map_pixels(function, [array], (), dtype, array.ndim)


def as_type(array: da.Array, dtype: DTypeLike) -> da.Array:
    return array if array.dtype == dtype else map_values(functools.partial(np.asarray, dtype=dtype), array, dtype)


def with_last_axis(array: da.Array) -> da.Array:
    return map_pixels(functools.partial(np.expand_dims, axis=-1), [array], 1, array.dtype, array.ndim)


def joined_columns(arrays: Sequence[da.Array]) -> da.Array:
    """Side by side along their last axis."""
    width, dtype = sum(array.shape[-1] for array in arrays), np.result_type(*(array.dtype for array in arrays))
    return map_pixels(_joined, arrays, width, dtype)


def _joined(*blocks: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.concatenate([np.moveaxis(block, -1, 0) for block in blocks]), 0, -1)


def columns(array: da.Array, which: int | slice | np.ndarray, dtype: DTypeLike | None = None) -> da.Array:
    """`array[..., which]`. From a file, only the span of those columns is read."""
    picks, dtype = np.arange(array.shape[-1])[which], dtype or array.dtype
    result = map_pixels(functools.partial(_take, which, dtype), [array], np.shape(picks), dtype)
    if (recipe := recipe_of(array)) is None:
        return result
    span = slice(int(picks.min()), int(picks.max()) + 1)
    inner = picks - span.start if isinstance(which, np.ndarray) else slice(None) if isinstance(which, slice) else 0
    read = functools.partial(_read_columns, recipe, span, inner, dtype)
    return carrying(result, Recipe.after([recipe], read, result.shape, np.ndim(picks)))


def _take(which: int | slice | np.ndarray, dtype: DTypeLike, block: np.ndarray) -> np.ndarray:
    return block[..., which].astype(dtype, copy=False)


def _read_columns(
    recipe: Recipe, span: slice, which: int | slice | np.ndarray, dtype: DTypeLike, region: Region
) -> np.ndarray:
    return _take(which, dtype, recipe((*region[: len(recipe.shape) - 1], span)))


def shifted(array: da.Array, corner: Sequence[int], shape: Sequence[int]) -> da.Array:
    """Put an array's first value at `corner` of a new one of this shape, which is NaN wherever it does not reach."""
    dtype = np.result_type(array.dtype, np.float32)
    recipe = recipe_of(array)
    if recipe is not None and not recipe.is_in_memory:
        read = functools.partial(_read_shifted, recipe, corner, dtype)
        chunks = da.core.normalize_chunks(array.chunksize, tuple(shape))
        return from_recipe(Recipe.after([recipe], read, shape), chunks, dtype)
    own, inside = overlap(tuple(slice(0, n) for n in shape), corner, array.shape)
    margins = [(part.start, n - part.stop) for part, n in zip(inside, shape, strict=True)]
    return da.pad(array[own].astype(dtype), margins, constant_values=np.nan)


def overlap(region: Region, corner: Sequence[int], shape: Sequence[int]) -> tuple[Region, Region]:
    """Return what a region shares with a box of `shape` at `corner`: in the box's indices, and in the region's own."""
    in_box, in_region = [], []
    for part, first, length in zip(region, corner, shape, strict=False):
        start = max(part.start, first)
        stop = max(min(part.stop, first + length), start)
        in_box.append(slice(start - first, stop - first))
        in_region.append(slice(start - part.start, stop - part.start))
    return tuple(in_box), tuple(in_region)


def _read_shifted(recipe: Recipe, corner: Sequence[int], dtype: np.dtype, region: Region) -> np.ndarray:
    block = np.full([part.stop - part.start for part in region], np.nan, dtype)
    own, inside = overlap(region, corner, recipe.shape)
    if block[inside].size:
        block[inside] = recipe(own)
    return block


def as_view(result: da.Array, of: da.Array, axes: Sequence[int | None], flipped: Collection[int] = ()) -> da.Array:
    """Give `result` the recipe of an array that it transposes, flips, squeezes or repeats.

    `axes` has, for each of its axes, that array's own, or None for a new one. `flipped` are among that array's.
    """
    if result is of or (recipe := recipe_of(of)) is None:
        return result
    return carrying(result, Recipe.after([recipe], functools.partial(_view, recipe, axes, flipped), result.shape))


def _view(recipe: Recipe, axes: Sequence[int | None], flipped: Collection[int], region: Region) -> np.ndarray:
    own = [slice(0, 1)] * len(recipe.shape)
    for axis, part in zip(axes, region, strict=True):
        if axis is not None:
            n = recipe.shape[axis]
            own[axis] = slice(n - part.stop, n - part.start) if axis in flipped else part
    kept = [axis for axis in axes if axis is not None]
    block = np.flip(recipe(tuple(own)), tuple(flipped)).transpose(*kept, *(set(range(len(own))) - set(kept)))
    block = block.reshape([1 if axis is None else block.shape[kept.index(axis)] for axis in axes])
    return np.broadcast_to(block, [part.stop - part.start for part in region])
