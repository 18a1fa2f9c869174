"""The distribution of the omnibus statistic where nothing changes.

Its moments are known exactly, so it comes from their saddle point. The paper's χ² series fails at few looks and many
dates, where its correction term passes 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

_POINTS, _TABLE = 400, 2048
_LEAST_LOG = -110.0  # Of a probability that float32 can hold.


class Wishart(NamedTuple):
    """Complex matrices of `side`, in `blocks` that do not depend on each other. Powers alone have a side of 1.

    Powers that are correlated count as fewer blocks, each of which weighs more.
    """

    looks: float
    side: int
    blocks: float = 1.0
    weight: float = 1.0
    spread: float = 0.0  # The deviation of the looks' logarithm from pixel to pixel, as slopes make it.


class Tail(NamedTuple):
    """The logarithm of the chance that the statistic exceeds each of `values`, which rise from 0."""

    values: np.ndarray
    logs: np.ndarray

    def exceeded_with(self, chance: float) -> float:
        return float(np.interp(-np.log(chance), -self.logs, np.sqrt(self.values)) ** 2)

    def mean_below(self, limit: float) -> float:
        roots = np.linspace(0, np.sqrt(limit), 200)
        chances = np.exp(np.interp(roots, np.sqrt(self.values), self.logs))
        return float(np.trapezoid(chances - chances[-1], roots**2) / (1 - chances[-1]))


def tail(model: Wishart, groups: Sequence[int]) -> Tail:
    """For the test that groups of so many dates each have one covariance."""
    sizes, repeats = np.unique(groups, return_counts=True)
    looks, signs = np.append(sizes, sum(groups))[:, None] * model.looks, np.append(repeats, -1)[:, None] * model.blocks
    freedom, pole = model.blocks * model.side**2 * (len(groups) - 1), (model.side - 1) / looks.min()
    # The moment Q^(u − 1) exists for u over the pole. The statistic is about freedom/2u at the saddle point.
    reach = np.sqrt(-4 * _LEAST_LOG / freedom)
    near = np.linspace(-np.log1p(reach + reach**2), min(10 / np.sqrt(freedom) + 30 / freedom, 11), _POINTS)
    u = pole + (1 - pole) * np.exp(near)

    def cumulant(u: np.ndarray | float) -> np.ndarray:
        terms = sum(gammaln(looks * u - i) for i in range(model.side)) - model.side * u * looks * np.log(looks)
        return (signs * terms).sum(axis=0)

    slopes = sum(digamma(looks * u - i) for i in range(model.side)) - model.side * np.log(looks)
    values = np.maximum(-(signs * looks * slopes).sum(axis=0), 1e-300)
    logs = np.log(values)
    bends = values * np.maximum(-np.gradient(logs, near), 1e-3) / (u - pole)
    # The density over the log of the statistic. Between two points it is integrated as an exponential.
    density = cumulant(u) - cumulant(1.0) + (u - 1) * values - 0.5 * np.log(bends) + logs
    steps = np.maximum(np.abs(np.diff(density)), 1e-9)
    masses = np.maximum(density[1:], density[:-1]) + np.log(-np.expm1(-steps) / steps * np.abs(np.diff(logs)) + 1e-300)
    masses = np.concatenate([[density[0] - np.log(1 - _LEAST_LOG)], masses, [density[-1] - np.log(freedom / 2)]])
    beyond = np.logaddexp.accumulate(masses)
    found = Tail(np.append(values, 0)[::-1] * model.weight / model.looks, (beyond - beyond[-1])[::-1])
    return _blurred(found, model.spread) if model.spread else found


def _blurred(found: Tail, spread: float) -> Tail:
    """For a statistic that is multiplied by a log-normal factor."""
    z, roots = np.linspace(-5, 7, 97)[:, None], np.sqrt(found.values)
    wanted = np.append(0, np.geomspace(roots[1] * np.exp(-2.5 * spread), roots[-1] * np.exp(3.5 * spread), _POINTS))
    logs = np.logaddexp.reduce(np.interp(wanted * np.exp(-spread * z / 2), roots, found.logs) - z * z / 2)
    return Tail(wanted**2, logs - logs[0])


@dataclass(frozen=True, eq=False)
class PValues:
    """A table for each number of dates, evenly spaced in the root of the statistic."""

    logs: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, model: Wishart, dates: int) -> "PValues":
        logs, scales = np.full((dates + 1, _TABLE + 1), np.nan, np.float32), np.zeros(dates + 1)
        for k in range(2, dates + 1):
            found = tail(model, [1] * k)
            scales[k] = (_TABLE - 1) / np.sqrt(found.exceeded_with(np.exp(_LEAST_LOG)))
            logs[k] = np.interp(np.arange(_TABLE + 1) / scales[k], np.sqrt(found.values), found.logs)
        return cls(logs, scales)

    def __call__(self, statistic: np.ndarray, dates: np.ndarray) -> np.ndarray:
        """NaN with fewer than two dates."""
        place = np.minimum(np.sqrt(statistic) * self.scales[dates], _TABLE - 1)
        whole = place.astype(np.int64)
        at = whole + dates * (_TABLE + 1)
        low = self.logs.take(at)
        return np.exp(low + (self.logs.take(at + 1) - low) * (place - whole))
