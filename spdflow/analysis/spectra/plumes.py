"""Find the plumes in a cube, so that they can be kept out of its background.

A first matched filter gives a map, of cells if the scene is large. A plume is where that map stands out over many
pixels, and reaches as far as it still stands out a little.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from spdflow.analysis.spectra.backgrounds import Gaussians, gaussians_of
from spdflow.analysis.spectra.robust import Background, robust_moments, with_background_mask
from spdflow.analysis.spectra.scores import Detector
from spdflow.blocks.budget import halved
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Recipe, Region, from_recipe
from spdflow.blocks.reduction import joined, reduce
from spdflow.blocks.tree import State
from spdflow.model.cubes import Bands, Cube

_MOST_CELLS = 2**21  # An EMIT scene has fewer pixels.

# These were set by trial on the plumes of benchmarks/plumes.py. Deviations are those of the map's lower half.
_SIDE = 7  # Of the mean that a plume stands out in.
_CORE_DEVIATIONS = 4.0
_SKIRT_DEVIATIONS = 1.5
_MARGIN = 2  # Cells round the skirt.
_LONE_DEVIATIONS = 5.0  # For one cell alone.
_LEAST_FREE = 0.15  # Of a column or a scene. A stripe fills its whole column too, and must not pass for a plume.
_RULING = 0.4  # Plumes with this share of the map's variance have spoiled the filter, which is then made again,
_MOST_REFITS = 2
_SETTLED = 0.1  # until they grow by less than this.
_ROUNDS = 3  # Of finding stripes and plumes in turn.
_FILLING = 0.5  # A plume that stands out in this share of a column may have its skirt in the rest.
_NARROWEST = 3  # Columns, for a plume that fills them. Fewer are bad detectors.
_SHARED = 0.4  # All of them have at least this share of the height.
_FEWEST_STRIPES = 8  # To tell how high they usually are.


def without_plumes(whole: Background, detector: Detector, per: int | None) -> Cube:
    """Return a background's cube with its plumes masked out. Each position along the axis `per` may have a stripe."""
    scene = whole.cube
    window = [_SIDE if dim in scene.roles.spatial else 1 for dim in scene.array.dims[:-1]]
    found = _Map.of(scene, detector, gaussians_of(whole), per)
    is_plume = _plumes_in(found.scores, window)
    # A filter that learned from much gas takes the ground or the stripe under it for the cause, and hides the skirt.
    for _ in range(_MOST_REFITS):
        fills_a_column = per is not None and np.mean(is_plume, _others(per, is_plume.ndim)).max() > _FILLING
        if not fills_a_column and np.sum(found.scores[is_plume] ** 2) <= _RULING * np.nansum(found.scores**2):
            break
        cleaner = robust_moments(found.masking(scene, is_plume), with_rare=True)
        found = _Map.of(replace(cleaner.cube, mask=scene.mask), detector, gaussians_of(cleaner), per)
        before, is_plume = is_plume, _plumes_in(found.scores, window)
        if np.count_nonzero(is_plume & ~before) <= _SETTLED * np.count_nonzero(is_plume):
            break
    if per is not None:
        is_plume = _plumes_among_stripes(found.scores, window, per)
    if not is_plume.any():
        return scene
    note = f"Kept {int(found.pixels[is_plume].sum()):,} pixels that may hold the gas out of the background."
    return found.masking(scene, is_plume).noted(note)


class _Map(NamedTuple):
    """A matched filter's mean in each cell, and the pixels that each has."""

    scores: np.ndarray
    pixels: np.ndarray
    sides: list[int]

    @classmethod
    def of(cls, scene: Cube, detector: Detector, gaussians: Gaussians, per: int | None) -> "_Map":
        shape = scene.data.shape[:-1]
        sides = _cell_sides(shape, per)
        grid = [math.ceil(length / side) for length, side in zip(shape, sides, strict=True)]
        chunk = functools.partial(_cell_sums, scene.bands, detector.on(scene.bands.used), gaussians, sides, grid)
        cells, *totals = reduce("Looking for plumes", chunk, [scene.data, scene.mask], joined)
        sums, pixels = (np.bincount(cells, each, math.prod(grid)).reshape(grid) for each in totals)
        scores = np.divide(sums, pixels, out=np.full(grid, np.nan), where=pixels > 0)
        return cls(scores.astype(np.float32), pixels, sides)

    def masking(self, scene: Cube, is_plume: np.ndarray) -> Cube:
        read = functools.partial(_looked_up, np.packbits(~is_plume), is_plume.shape, self.sides)
        recipe = Recipe(read, (*scene.data.shape[:-1], 1))
        return with_background_mask(scene, from_recipe(recipe, (*scene.data.chunks[:-1], (1,)), bool))


def _cell_sides(shape: Sequence[int], per: int | None) -> list[int]:
    lengths = [1 if axis == per else length for axis, length in enumerate(shape)]
    cells = halved(lengths, _MOST_CELLS / (1 if per is None else shape[per]))
    return [math.ceil(length / count) for length, count in zip(lengths, cells, strict=True)]


def _cells_of(region: Region, sides: Sequence[int]) -> tuple[np.ndarray, ...]:
    return np.ix_(*(np.arange(part.start, part.stop) // side for part, side in zip(region, sides, strict=False)))


def _looked_up(bits: np.ndarray, grid: Sequence[int], sides: Sequence[int], region: Region) -> np.ndarray:
    cells = np.ravel_multi_index(_cells_of(region, sides), grid)
    return (bits[cells // 8] >> (7 - cells % 8) & 1).astype(bool)[..., None]


def _cell_sums(
    bands: Bands,
    detector: Detector,
    gaussians: Gaussians,
    sides: Sequence[int],
    grid: Sequence[int],
    region: Region,
    block: np.ndarray,
    mask: Mask,
) -> State:
    """Sum the matched filter, in its own deviations. It counts for less in a pixel that is odd in other ways too."""
    rows, valid = bands.rows(block, mask)
    found, _ = detector.products(gaussians, 0, rows if valid.all() else rows[valid], with_distance=True)
    deviations = found.sy / np.sqrt(np.maximum(found.ss, 1e-300))
    oddness = (found.yy - deviations**2) / max(len(bands.used) - 1, 1)
    cells, at = np.unique(np.ravel_multi_index(_cells_of(region, sides), grid).ravel()[valid], return_inverse=True)
    return cells, np.bincount(at, deviations / np.sqrt(np.maximum(oddness, 1))), np.bincount(at)


def _smoothed(scores: np.ndarray, window: list[int]) -> np.ndarray:
    is_there = ~np.isnan(scores)
    sums = ndimage.uniform_filter(np.where(is_there, scores, 0), window, mode="constant")
    shares = ndimage.uniform_filter(is_there.astype(np.float32), window, mode="constant")
    return np.divide(sums, shares, out=np.full_like(scores, np.nan), where=is_there)


def _in_deviations(scores: np.ndarray) -> np.ndarray:
    low, median = np.nanquantile(scores, [0.16, 0.5])
    return (scores - median) / (median - low) if median > low else np.zeros_like(scores)


def _plumes_in(scores: np.ndarray, window: list[int], along: tuple[int, ...] | None = None) -> np.ndarray:
    """The lowest scores stay free: those of the scene, or those of each line `along` these axes."""
    smoothed = _smoothed(scores, window)
    deviations = _in_deviations(smoothed)
    skirts = ndimage.label(deviations > _SKIRT_DEVIATIONS)[0]
    is_plume = np.isin(skirts, np.unique(skirts[deviations > _CORE_DEVIATIONS]))
    is_plume = ndimage.maximum_filter(is_plume, [2 * _MARGIN + 1 if side > 1 else 1 for side in window])
    is_plume |= _in_deviations(scores) > _LONE_DEVIATIONS
    return is_plume & (smoothed > _nanquantile(smoothed, _LEAST_FREE, along))


def _nanquantile(values: np.ndarray, share: float, axes: tuple[int, ...] | None) -> np.ndarray:
    """As NumPy's, which takes each line in turn, and warns of an empty one."""
    axes = tuple(range(values.ndim)) if axes is None else axes
    lines = np.moveaxis(values, axes, range(len(axes)))
    ordered = np.sort(lines.reshape(-1, *lines.shape[len(axes) :]), axis=0)  # NaN goes last.
    ranks = (share * np.count_nonzero(~np.isnan(ordered), axis=0, keepdims=True)).astype(int)
    return np.expand_dims(np.take_along_axis(ordered, ranks, axis=0)[0], axes)


def _plumes_among_stripes(scores: np.ndarray, window: list[int], per: int) -> np.ndarray:
    """Take each column's stripe from its part outside the plumes found so far, and look again."""
    along = _others(per, scores.ndim)
    narrow = [1 if axis == per else 2 * side - 1 for axis, side in enumerate(window)]  # For a plume in one column.
    is_plume = _plumes_in(scores, window, along)
    for _ in range(_ROUNDS - 1):
        stripes = _stripes(scores, is_plume, along)
        even = scores - stripes
        is_plume = _plumes_in(even, window, along) | _plumes_in(even, narrow, along)

    # A plume that fills a column shows as a stripe far above the others', which still has a plume on top.
    stripes = _stripes(scores, is_plume, along)
    has_plume = np.mean(is_plume, along, keepdims=True) > _FILLING
    if np.count_nonzero(is_plain := ~has_plume & ~np.isnan(stripes)) < _FEWEST_STRIPES:
        return is_plume
    low, median = np.quantile(stripes[is_plain], [0.16, 0.5])
    heights = np.where(has_plume, stripes - median, 0)
    shared_heights = ndimage.grey_opening(heights.ravel(), _NARROWEST).reshape(heights.shape)
    is_filled = shared_heights > np.maximum(_SKIRT_DEVIATIONS * (median - low), _SHARED * heights)
    on_top = _stripes(scores, ~is_plume, along) - stripes
    is_bad_detector = heights > np.fmax(_CORE_DEVIATIONS * (median - low), on_top)
    return is_filled | (is_plume & ~is_bad_detector)


def _others(axis: int, count: int) -> tuple[int, ...]:
    return tuple(other for other in range(count) if other != axis)


def _stripes(scores: np.ndarray, is_plume: np.ndarray, along: tuple[int, ...]) -> np.ndarray:
    is_free = ~is_plume & ~np.isnan(scores)
    with np.errstate(invalid="ignore"):
        return np.sum(scores, along, where=is_free, keepdims=True) / np.sum(is_free, along, np.float32, keepdims=True)
