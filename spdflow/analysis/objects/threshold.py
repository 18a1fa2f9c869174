"""The score that the background exceeds at a given rate, however many targets there are."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np
from scipy.special import ndtri

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import joined, reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError

_SAMPLE = 2**18
_EXTREMES = 2**18  # Kept at each end.
_BULK = (0.27, 0.09, 0.03)  # Shares of the pixels, over which the upper tail is fitted.
_BEYOND_DOUBT = 1e-3  # Of the false-alarm rate.
_FAR = 30.0  # Times the bulk's width. The tail of a log-normal background passes it in 1 pixel of 10,000.
_FEWEST_BEYOND = 30  # A quantile with fewer scores beyond it is too noisy to mirror, and is extrapolated.
_MOST_SKEW = 1.15  # Of the upper quartile's distance from the median, over the lower one's. 5% of targets make it 1.05.
_STANDARD_ERRORS = 3.0


class Ranking(NamedTuple):
    """A map's scores. Each list falls from its highest."""

    total: int
    highest: np.ndarray
    lowest: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(cls, scores: da.Array, mask: da.Array | None) -> "Ranking":
        chunk = functools.partial(_ranked, scores.shape[:-1])
        (total,), highest, negated, _, sample = reduce("Ranking scores", chunk, [scores, mask], _merged)
        if not total:
            raise SpdflowError("There is no score: every pixel is missing.")
        return cls(int(total), np.sort(highest)[::-1], -np.sort(negated), np.sort(sample)[::-1])

    def at(self, rank: float) -> float:
        """Return the score that so many others exceed."""
        rank = min(int(rank), self.total - 1)
        if rank < len(self.highest):
            return float(self.highest[rank])
        if self.total - rank <= len(self.lowest):
            return float(self.lowest[rank - self.total])
        return float(self.sample[rank * len(self.sample) // self.total])

    def count_over(self, score: float) -> int:
        if self.highest[-1] <= score or len(self.highest) == self.total:
            return int(np.count_nonzero(self.highest > score))
        return round(np.mean(self.sample > score) * self.total)


def present(block: np.ndarray, mask: Mask) -> np.ndarray:
    return ~np.isnan(block) if mask is None else ~np.isnan(block) & mask


def _ranked(shape: Sequence[int], region: Region, block: np.ndarray, mask: Mask) -> State:
    """Return the count of scores, the highest, the highest of their negatives, and a sample with its keys."""
    is_present = present(block, mask).ravel()
    values = block.ravel()[is_present].astype(float)
    keys = sampling.uniform(shape, region, 0)[is_present]
    return np.array([len(values)]), _highest(values), _highest(-values), *_drawn(keys, values)


def _highest(values: np.ndarray) -> np.ndarray:
    return values if len(values) <= _EXTREMES else np.partition(values, -_EXTREMES)[-_EXTREMES:]


def _drawn(keys: np.ndarray, values: np.ndarray) -> State:
    kept = slice(None) if len(keys) <= _SAMPLE else np.argpartition(keys, _SAMPLE)[:_SAMPLE]
    return keys[kept], values[kept]


def _merged(a: State, b: State) -> State:
    highest, negated, keys, values = joined(a[1:], b[1:])
    return a[0] + b[0], _highest(highest), _highest(negated), *_drawn(keys, values)


def threshold_for(ranking: Ranking, false_alarm: float, name: object) -> float:
    """Return the background's quantile. `name` is the map's, which says what `detect` made it with."""
    targets = _beyond_the_tail(ranking, false_alarm)
    quantile = ranking.at(targets + false_alarm * (ranking.total - targets))
    if false_alarm >= _BULK[0]:
        return quantile
    if name == "matched_filter" or _is_symmetric(ranking):
        center, untouched = _mirrored(ranking, false_alarm)
    elif name == "ace" and ranking.at(0.75 * ranking.total) == 0 < ranking.at(0.25 * ranking.total):
        center, untouched = 0.0, _from_half_normal(ranking, false_alarm)
    else:
        return quantile
    # The quantile is exact where there are no targets, so it stands unless it is higher than chance explains.
    deviations = -ndtri(false_alarm)
    error = math.sqrt(2 / max(false_alarm * ranking.total, _FEWEST_BEYOND)) / (deviations**2 + 1)
    return untouched if quantile > untouched + _STANDARD_ERRORS * error * (untouched - center) else quantile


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


def _is_symmetric(ranking: Ranking) -> bool:
    """Say whether the scores have both signs, and a bulk that is no wider above its median than below."""
    upper, median, lower = (ranking.at(share * ranking.total) for share in (0.25, 0.5, 0.75))
    most = _MOST_SKEW + _STANDARD_ERRORS * 3 / math.sqrt(ranking.total)  # That ratio's standard error is 3/√n.
    return ranking.at(0.9 * ranking.total) < 0 < upper and upper - median < most * (median - lower)


def _mirrored(ranking: Ranking, false_alarm: float) -> tuple[float, float]:
    """Return the background's median, and its quantile as the lower tail shows it. No target lies in that."""
    targets = 0.0
    for _ in range(3):
        background = ranking.total - targets
        share = min(max(false_alarm, _FEWEST_BEYOND / background), _BULK[0])
        median = ranking.at(targets + 0.5 * background)
        depth = median - ranking.at(ranking.total - share * background)
        threshold = median + depth * ndtri(false_alarm) / ndtri(share)
        targets = max(ranking.count_over(median + depth) - share * background, 0)
    return median, float(threshold)


def _from_half_normal(ranking: Ranking, false_alarm: float) -> float:
    """Return the quantile of a gas's ACE, which is the square of a normal variable where that is positive."""
    targets = 0.0
    for _ in range(3):
        background = ranking.total - targets
        variance = ranking.at(targets + _BULK[0] / 2 * background) / ndtri(_BULK[0] / 2) ** 2
        threshold = float(variance * ndtri(false_alarm) ** 2)
        targets = max(ranking.count_over(threshold) - false_alarm * background, 0)
    return threshold
