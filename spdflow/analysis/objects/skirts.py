"""Plumes with their skirts. Half of a plume's gas may lie under the threshold, where it stands out only as an area."""

import functools
import math

import dask.array as da
import numpy as np
from scipy import ndimage

from spdflow.analysis.objects.grouping import Objects, Runs, find_objects
from spdflow.analysis.objects.ranking import Ranking, present
from spdflow.analysis.objects.threshold import RAISED, has_lower_half, marks_over, share_of
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.window import map_window

_RADIUS = 2
_MAJORITY = 0.6  # Of a window. Noise raises so many once in a million, and two rows of a sharp edge are too few.


def find_plumes(
    amounts: da.Array, mask: da.Array | None, is_spatial: list[bool], ranking: Ranking, threshold: float
) -> tuple[Objects, Runs]:
    """Return the areas in which most pixels are raised, and the pixels over the threshold, if they have such a peak."""
    raised = ranking.at(RAISED * ranking.total)
    if has_lower_half(ranking):  # That holds no gas.
        raised = 2 * ranking.at(0.5 * ranking.total) - ranking.at((1 - RAISED) * ranking.total)
    depth = [_RADIUS * each for each in is_spatial]
    only_plumes = functools.partial(_only_plumes, depth, raised, threshold)
    kept = map_window(
        only_plumes,
        amounts,
        mask,
        [reach + each for reach, each in zip(depth, is_spatial, strict=True)],
        width=1,
        dtype=amounts.dtype,
    )
    has_peak = functools.partial(_has_peak_over, threshold)
    return find_objects(kept, None, is_spatial, functools.partial(marks_over, -math.inf), is_kept=has_peak)


def _only_plumes(
    depth: list[int], raised: float, threshold: float, block: np.ndarray, mask: Mask, core: Region
) -> np.ndarray:
    amounts = block[..., 0].astype(float)
    is_present = present(amounts, mask)
    known = np.where(is_present, amounts, np.nan)
    is_raised = is_present & (amounts > raised)
    # A dropped line or a dead detector counts as its two neighbors, so that it does not cut a plume in two.
    for axis in np.flatnonzero(depth):
        before, after = (ndimage.shift(known, np.eye(known.ndim)[axis] * way, order=0, cval=np.nan) for way in (1, -1))
        sides = (before + after) / 2
        is_bridged = np.isnan(amounts) & (sides > raised) & (True if mask is None else mask)
        amounts[is_bridged] = sides[is_bridged]
        is_raised |= is_bridged
    is_kept = (is_present | is_raised) & ((share_of(is_raised, depth) >= _MAJORITY) | (amounts > threshold))
    return np.where(is_kept, amounts, np.nan).astype(block.dtype)[core][..., None]


def _has_peak_over(threshold: float, objects: Objects) -> np.ndarray:
    return objects.peaks > threshold
