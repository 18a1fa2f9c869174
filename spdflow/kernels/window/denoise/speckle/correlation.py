"""How the noise of neighboring pixels is correlated, and what a filter does to that."""

from dataclasses import dataclass

import numpy as np

_LAGS = 256  # As far as any window spans.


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

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """Return it for offsets (..., axes)."""
        return self.table[np.arange(len(self.table)), offsets + _LAGS].prod(axis=-1)

    def lags_below(self, correlation: float) -> np.ndarray:
        """Return the first lag along each axis at which it has fallen so far."""
        return np.argmax(self.table[:, _LAGS:] <= correlation, axis=1)

    def variance_of_sum(self, offsets: np.ndarray) -> float:
        """Return that for the pixels at offsets (pixels, axes), if each has variance 1."""
        return float(self.at(offsets[:, None] - offsets).sum())

    def filtered(self, step: int, profiles: np.ndarray) -> "Correlation":
        """Return it after a symmetric filter of three taps along each axis, `step` apart. `profiles` is (axes, 3)."""
        table = self.table
        for _ in range(2):
            sides = np.roll(table, step, axis=1) + np.roll(table, -step, axis=1)
            table = profiles[:, [1]] * table + profiles[:, [0]] * sides
        # Measured correlations need not be those of any noise, and could give a variance below zero.
        variances = np.maximum(table[:, [_LAGS]], 0.02 * (profiles**2).sum(axis=1, keepdims=True))
        return Correlation(np.clip(table / variances, -1, 1), self.variance * float(variances.prod()))

    def averaged(self, step: int, weights: np.ndarray) -> tuple["Correlation", float]:
        """Return it after a mean with the pixels `step` to each side, and the share of the variance that this leaves."""
        profiles = np.column_stack([weights, np.ones(len(weights)), weights])
        after = self.filtered(step, profiles / profiles.sum(axis=1, keepdims=True))
        return after, after.variance / self.variance
