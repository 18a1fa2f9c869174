"""The score that the background exceeds at a given rate, however many targets there are."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from spdflow.analysis.objects.grouping import Marks
from spdflow.analysis.objects.ranking import Ranking, present
from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.window import map_window
from spdflow.model.images import Image

_BULK = (0.27, 0.09, 0.03)  # Shares of the pixels, over which the upper tail is fitted.
_BEYOND_DOUBT = 1e-3  # Of the false-alarm rate.
_FAR = 30.0  # Times the bulk's width. The tail of a log-normal background passes it in 1 pixel of 10,000.
_FEWEST_BEYOND = 30  # A quantile with fewer scores beyond it is too noisy to mirror, and is extrapolated.
_FEWEST_ALARMS = 3  # With fewer expected, the quantile is about the highest score, which is as uncertain as clutter.
_MOST_SKEW = 1.15  # Of the upper quartile's distance from the median, over the lower one's. 5% of targets make it 1.05.
_STANDARD_ERRORS = 2.5
RAISED = 0.16  # The share of a normal background that lies a deviation over its median.

# These were set on the real clutter of benchmarks/plumes.py.
_PLUME_RADIUS = 3  # A plume is raised in nearly all of such a box. Twice as far from it, its skirt has faded.
_PLUME_MAJORITY = 0.8
_CLUTTER_SKEW = 0.3  # By how much clutter's upper tail may be longer than its lower one.
_WHITE = 1.1  # A plume leaves the other pixels more of the low scores, and so of their pairs.


def marks_over(threshold: float, block: np.ndarray, mask: Mask) -> Marks:
    places = np.flatnonzero(present(block, mask) & (block > np.float64(threshold)))
    scores = block.ravel()[places].astype(float)
    return Marks(places, classes=np.ones(len(places), np.int64), scores=scores, figures=scores[:, None])


def threshold_for(scores: Image, ranking: Ranking, false_alarm: float) -> float:
    """Return the background's quantile."""
    quantile = _quantile(ranking, false_alarm)
    is_signed = has_lower_half(ranking) and (scores.array.name == "matched_filter" or _is_symmetric(ranking))
    is_of_a_target = scores.array.name in ("matched_filter", "ace")
    # The large raised areas of real anomaly scores are kinds of ground, and stay in the background.
    if false_alarm >= _BULK[0] or not (is_signed or is_of_a_target or _is_white(scores, ranking)):
        return quantile
    outside = _quantile(_outside_plumes(scores, ranking), false_alarm)
    if not is_signed:
        return min(quantile, outside)

    # Targets that are too small to pass for a plume still show, as an upper tail that is longer than the lower one.
    lower = _LowerHalf.of(ranking, false_alarm)
    quantile = min(quantile, max(outside, float(lower.median + min(lower.depth, lower.normal_depth))))
    error = math.sqrt(2 / max(false_alarm * ranking.total, _FEWEST_BEYOND)) / (ndtri(false_alarm) ** 2 + 1)
    if _is_white(scores, ranking):
        height = lower.depth
        slack = _STANDARD_ERRORS * error if false_alarm * ranking.total >= _FEWEST_ALARMS else _CLUTTER_SKEW
    else:  # Clutter may be skewed, and the more so the heavier its tails.
        height, slack = lower.depth * max(lower.depth / lower.normal_depth, 1), _CLUTTER_SKEW
    return float(lower.median + height) if quantile > lower.median + (1 + slack) * height else quantile


def _quantile(ranking: Ranking, false_alarm: float) -> float:
    targets = _beyond_the_tail(ranking, false_alarm)
    return ranking.at(targets + false_alarm * (ranking.total - targets))


def _outside_plumes(scores: Image, ranking: Ranking) -> Ranking:
    """Rank the scores that are far from any area in which nearly all are raised."""
    if len(scores.axes) < 2:
        return ranking
    radii = scores.spread([_PLUME_RADIUS] * len(scores.axes), 0)
    blanked = functools.partial(_blank_plumes, radii, ranking.at(RAISED * ranking.total))
    depth = [3 * radius for radius in radii]
    return Ranking.of(map_window(blanked, scores.data, scores.mask, depth, 1, float), None, otherwise=ranking)


def _blank_plumes(radii: list[int], raised: float, block: np.ndarray, mask: Mask, core: Region) -> np.ndarray:
    is_present = present(block[..., 0], mask)
    is_plume = share_of(is_present & (block[..., 0] > raised), radii) >= _PLUME_MAJORITY
    is_near = ndimage.maximum_filter(is_plume, [4 * radius + 1 for radius in radii])
    return np.where(is_present & ~is_near, block[..., 0].astype(float), np.nan)[core][..., None]


def share_of(is_set: np.ndarray, radii: list[int]) -> np.ndarray:
    """Return the share of each pixel's box that is set."""
    counts = is_set.astype(np.int16)
    for axis in np.flatnonzero(radii):
        counts = ndimage.correlate1d(counts, np.ones(2 * radii[axis] + 1), axis, mode="constant")
    return counts / math.prod(2 * radius + 1 for radius in radii)


def _is_white(scores: Image, ranking: Ranking) -> bool:
    """Say whether a low score's neighbor is low no more often than any pixel, as with a sensor's noise."""
    low = ranking.at((1 - RAISED) * ranking.total)
    lows = pairs = scored = 0
    for block, mask in sampling.patches(scores.data, scores.mask, scores.axes, _is_scored):
        is_present = present(block[..., 0], mask)
        is_low = is_present & (block[..., 0] <= low)
        for axis in scores.axes:
            along = np.moveaxis(is_low, axis, 0)
            scored += int(np.moveaxis(is_present, axis, 0)[1:].sum())
            lows += int(along[1:].sum())
            pairs += int((along[1:] & along[:-1]).sum())
    expected = lows * lows / max(scored, 1)
    return lows > 0 and pairs <= _WHITE * expected + _STANDARD_ERRORS * math.sqrt(expected)


def _is_scored(block: np.ndarray) -> np.ndarray:
    return ~np.isnan(block[..., 0])


def _beyond_the_tail(ranking: Ranking, false_alarm: float) -> int:
    """Count the scores that lie far beyond the tail of the rest."""
    median = ranking.at(0.5 * ranking.total)
    width = ranking.at(_BULK[0] / 2 * ranking.total) - median
    far = ranking.count_over(median + _FAR * width) if width > 0 else 0
    # So many would reach into the bulk that the tail is fitted to.
    skipped = far if far > _BULK[2] / 3 * ranking.total else 0
    low, middle, high = (ranking.at(skipped + share * (ranking.total - skipped)) for share in _BULK)
    if not low < middle < high < math.inf:
        return 0
    # A generalized Pareto tail, no lighter than an exponential one: each third of the pixels takes a longer step.
    growth = max((high - middle) / (middle - low), 1 + 1e-9)
    steps = max(math.log(_BULK[2] / false_alarm / _BEYOND_DOUBT, 3), 0)
    with np.errstate(over="ignore"):
        beyond = high + (high - middle) * growth * (np.float64(growth) ** steps - 1) / (growth - 1)
    return ranking.count_over(beyond)


def has_lower_half(ranking: Ranking) -> bool:
    """Say whether many scores are negative. A user may have clipped those, or left a border of fill."""
    return ranking.at(0.99 * ranking.total) < ranking.at((1 - RAISED) * ranking.total) < 0


def _is_symmetric(ranking: Ranking) -> bool:
    """Say whether the scores have a bulk that is no wider above its median than below."""
    upper, median, lower = (ranking.at(share * ranking.total) for share in (0.25, 0.5, 0.75))
    most = _MOST_SKEW + _STANDARD_ERRORS * 3 / math.sqrt(ranking.total)  # That ratio's standard error is 3/√n.
    return upper > 0 and upper - median < most * (median - lower)


class _LowerHalf(NamedTuple):
    """What the scores under the background's median show of it. No target lies among them."""

    median: float
    depth: float  # Of the false-alarm rate's quantile under the median,
    normal_depth: float  # and the same for a normal distribution with this bulk.

    @classmethod
    def of(cls, ranking: Ranking, false_alarm: float) -> "_LowerHalf":
        targets = 0.0
        for _ in range(3):
            background = ranking.total - targets
            share = min(max(false_alarm, _FEWEST_BEYOND / background), _BULK[0])
            median = ranking.at(targets + 0.5 * background)
            depth = median - ranking.at(ranking.total - share * background)
            targets = max(ranking.count_over(median + depth) - share * background, 0)
        deviation = (median - ranking.at(ranking.total - RAISED * background)) / -ndtri(RAISED)
        deviations = -ndtri(false_alarm)
        return cls(median, depth * deviations / -ndtri(share), max(deviation * deviations, np.finfo(float).tiny))
