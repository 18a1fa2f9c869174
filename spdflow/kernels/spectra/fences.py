"""Limits for each band, beyond which a spectrum is a glint, a saturated pixel or a fill value."""

from typing import NamedTuple

import numpy as np

FLAT_BANDS = 8  # No material gives one value in so many bands.
_FEWEST, _TRIMMED = 20, 0.02
_SPANS = 3.0  # Of the bulk's range, beyond it. For Gaussian data that is 14 deviations from the mean.
_FEW = 300  # A small sample has missed the rarer materials, so its fences stand further out.
_TILE = 256


def is_flat(rows: np.ndarray) -> np.ndarray:
    return (rows == rows[:, :1]).all(axis=1) & (rows.shape[1] >= FLAT_BANDS)


class Fences(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray) -> "Fences":
        """With too few spectra, or in a band that hardly ever varies, nothing is out of bounds."""
        rows, everywhere = sample[~is_flat(sample)], np.full(sample.shape[1], np.inf)
        if len(rows) < _FEWEST:
            return cls(-everywhere, everywhere)
        trimmed = max(int(_TRIMMED * len(rows)), 2)
        low, high = np.sort(np.ascontiguousarray(rows.T), axis=1)[:, [trimmed, -1 - trimmed]].T.astype(float)
        margin = np.where(high > low, (_SPANS + (_FEW / len(rows)) ** 2) * (high - low), everywhere)
        return cls(low - margin, high + margin)

    def on(self, bands: np.ndarray) -> "Fences":
        return Fences(self.low[bands], self.high[bands])

    def hold(self, rows: np.ndarray) -> np.ndarray:
        """For each spectrum. Nearly all are inside, so a tile's extremes are tested first."""
        inside = np.ones(len(rows), bool)
        low, high = self.low.max(), self.high.min()
        for start in range(0, len(rows), _TILE):
            tile = rows[start : start + _TILE]
            if low <= tile.min() and tile.max() <= high:
                continue
            if not ((tile.min(axis=0) >= self.low) & (tile.max(axis=0) <= self.high)).all():
                inside[start : start + _TILE] = ((tile >= self.low) & (tile <= self.high)).all(axis=1)
        return inside
