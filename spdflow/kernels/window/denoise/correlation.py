"""How the noise of neighboring pixels is correlated, and what averaging them does to that."""

from dataclasses import dataclass

import numpy as np

_LAGS = 48  # As far as any pass looks, and its averages reach.


@dataclass(frozen=True, eq=False)
class Correlation:
    """The product of one function for each axis. `table` is (axes, lags from −`_LAGS` to `_LAGS`)."""

    table: np.ndarray

    @classmethod
    def of(cls, by_axis: list[np.ndarray]) -> "Correlation":
        """From each axis' correlations at lags 1, 2 and so on."""
        return cls(np.array([np.pad([*some[::-1], 1.0, *some], _LAGS - len(some)) for some in by_axis]))

    @classmethod
    def none(cls, axes: int) -> "Correlation":
        return cls.of([np.empty(0)] * axes)

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """For offsets (..., axes)."""
        return self.table[np.arange(len(self.table)), offsets + _LAGS].prod(axis=-1)

    def variance_of_sum(self, offsets: np.ndarray) -> float:
        """For the pixels at offsets (pixels, axes), if each has variance 1."""
        return float(self.at(offsets[:, None] - offsets).sum())

    def averaged(self, step: int, weights: np.ndarray) -> tuple["Correlation", float]:
        """After a mean with the pixels `step` to each side, of one weight for each axis. Also the variance left."""
        table = self.table
        for _ in range(2):
            sides = np.roll(table, step, axis=1) + np.roll(table, -step, axis=1)
            table = (table + weights[:, None] * sides) / (1 + 2 * weights[:, None])
        return Correlation(table / table[:, [_LAGS]]), float(table[:, _LAGS].prod())
