"""A scene's speckle: how that of neighboring pixels is correlated, and what a filter does to it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.window.taps import Taps

_LAGS = 64  # As far as any filter looks.
# Of what a filter leaves of white noise. Measured correlations need not be those of any noise, and could leave none.
_LEAST_SHARE = 0.02
MOST_NATIVE = 0.6  # Speckle whose neighbors are more correlated than this was resampled.


@dataclass(frozen=True, eq=False)
class Correlation:
    """The product of one function for each axis. `table` is (axes, lags from −`_LAGS` to `_LAGS`)."""

    table: np.ndarray
    variance: float = 1.0  # What the filters so far have left of the noise's.

    @classmethod
    def of(cls, by_axis: list[np.ndarray]) -> "Correlation":
        """Make it from each axis' correlations at lags 1, 2 and so on."""
        return cls(np.array([np.pad([*some[::-1], 1.0, *some], _LAGS - len(some)) for some in by_axis]))

    @classmethod
    def none(cls, axes: int) -> "Correlation":
        return cls.of([np.empty(0)] * axes)

    @property
    def is_resampled(self) -> bool:
        return bool(self.table[:, _LAGS + 1].max(initial=0) > MOST_NATIVE)

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """Return it for offsets (..., axes)."""
        return self.table[np.arange(len(self.table)), offsets + _LAGS].prod(axis=-1)

    def lags_below(self, correlation: float) -> np.ndarray:
        """Return the first lag along each axis at which it has fallen so far."""
        return np.argmax(self.table[:, _LAGS:] <= correlation, axis=1)

    def variance_of_sum(self, offsets: np.ndarray) -> float:
        """Return that for the pixels at offsets (pixels, axes), if each has variance 1."""
        return float(self.at(offsets[:, None] - offsets).sum())

    def left_by(self, taps: Taps) -> float:
        """Return the share of the first variance that one more filter leaves."""
        share = taps.weights @ self.at(taps.offsets[:, None] - taps.offsets) @ taps.weights
        return self.variance * float(max(share, _LEAST_SHARE * taps.weights @ taps.weights))

    def filtered(self, step: int, profiles: np.ndarray) -> "Correlation":
        """Return it after a symmetric filter of three taps along each axis, `step` apart. `profiles` is (axes, 3)."""
        table = self.table
        for _ in range(2):
            sides = np.roll(table, step, axis=1) + np.roll(table, -step, axis=1)
            table = profiles[:, [1]] * table + profiles[:, [0]] * sides
        variances = np.maximum(table[:, [_LAGS]], _LEAST_SHARE * (profiles**2).sum(axis=1, keepdims=True))
        return Correlation(np.clip(table / variances, -1, 1), self.variance * float(variances.prod()))

    def averaged(self, step: int, weights: np.ndarray) -> tuple["Correlation", float]:
        """Return it after a mean with the pixels `step` to each side, and the share of the variance that is left."""
        profiles = np.column_stack([weights, np.ones(len(weights)), weights])
        after = self.filtered(step, profiles / profiles.sum(axis=1, keepdims=True))
        return after, after.variance / self.variance


class Speckle(NamedTuple):
    """The speckle of a scene as a whole. The filter measures the variance again, near each pixel."""

    variance: float  # One over the looks. A real matrix's look counts as half. It is 0 if there is no noise.
    correlation: Correlation
    rank: int  # How many channels vary.
    freedom: int  # How many of a matrix's real numbers vary.
    unit: np.ndarray  # A typical matrix, packed.
