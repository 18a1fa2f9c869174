"""Limits for each band, beyond which a spectrum is a rare material, a glint, a saturated pixel or a fill value."""

import math
from typing import NamedTuple

import numpy as np

FLAT_BANDS = 8  # No material gives one value in so many bands.
_FEWEST, _TRIMMED = 20, 0.02
_SPANS = 3.0  # Of the bulk's range, beyond it. For Gaussian data that is 14 deviations from the mean.
_FEW = 300  # A small sample has missed the rarer materials, so its fences stand further out.
_TILE = 256
_CLIPPED_SHARE = 0.05  # Of the bands. A smooth spectrum of integers has its highest value in fewer.
_SPIKE = 1.5  # Over a spectrum's next highest value. Neighboring bands of a material are far more alike.
_BRIGHTEST = 1000.0  # Times the bulk. A cloud is about a hundred times as bright as dark water.


def is_flat(rows: np.ndarray) -> np.ndarray:
    return (rows == rows[:, :1]).all(axis=1) & (rows.shape[1] >= FLAT_BANDS)


def _is_clipped(rows: np.ndarray) -> np.ndarray:
    """Say which spectra have their highest value in many bands."""
    at_highest = np.count_nonzero(rows == rows.max(axis=1, keepdims=True), axis=1)
    return at_highest >= max(FLAT_BANDS, _CLIPPED_SHARE * rows.shape[1])


class Fences(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    # If rare materials are let in: the least and the most that a value of theirs can be.
    possible: tuple[float, float] | None = None
    bright: float = math.inf  # From this value on, a spectrum may have reached the sensor's ceiling.

    @classmethod
    def of(cls, sample: np.ndarray, with_rare: bool = False) -> "Fences":
        """With too few spectra, or in a band that hardly ever varies, nothing is out of bounds."""
        rows, everywhere = sample[~is_flat(sample)], np.full(sample.shape[1], np.inf)
        if len(rows) < _FEWEST:
            return cls(-everywhere, everywhere)
        trimmed = max(int(_TRIMMED * len(rows)), 2)
        low, high = np.sort(np.ascontiguousarray(rows.T), axis=1)[:, [trimmed, -1 - trimmed]].T.astype(float)
        margin = np.where(high > low, (_SPANS + (_FEW / len(rows)) ** 2) * (high - low), everywhere)
        if not with_rare:
            return cls(low - margin, high + margin)
        size = float(np.maximum(-low, high).max())
        is_light = np.median(low + high) > 0.5 * np.median(high - low)  # And not centered, so never far below zero.
        possible = (-size if is_light else -_BRIGHTEST * size, _BRIGHTEST * size)
        is_coarse = _is_clipped(rows).mean() > 0.5  # So few levels that a plateau is no sign of a ceiling.
        return cls(low - margin, high + margin, possible, bright=math.inf if is_coarse else size)

    def on(self, bands: np.ndarray) -> "Fences":
        return self._replace(low=self.low[bands], high=self.high[bands])

    def hold(self, rows: np.ndarray) -> np.ndarray:
        """Say of each spectrum whether it belongs in a background."""
        inside = self.enclose(rows)
        inside[~inside] = self.let_in(rows[~inside])
        return inside

    def let_in(self, outliers: np.ndarray) -> np.ndarray:
        """Say which are materials. Fill and saturation put one value, unlike all others, in some bands or in all."""
        if self.possible is None or not len(outliers):
            return np.zeros(len(outliers), bool)
        lowest, highest = outliers.min(axis=1), outliers.max(axis=1)
        is_possible = (lowest >= self.possible[0]) & (highest <= self.possible[1]) & (lowest < highest)
        is_possible &= ~_is_clipped(outliers)
        if outliers.shape[1] < FLAT_BANDS:
            return is_possible
        next_highest = np.where(outliers < highest[:, None], outliers, lowest[:, None]).max(axis=1)
        return is_possible & (highest.astype(float) - next_highest < (_SPIKE - 1) * np.abs(next_highest.astype(float)))

    def enclose(self, rows: np.ndarray) -> np.ndarray:
        """Say which spectra are within the limits. Nearly all are, so a tile's extremes are tested first."""
        inside = np.ones(len(rows), bool)
        low, high = self.low.max(), self.high.min()
        for start in range(0, len(rows), _TILE):
            tile = rows[start : start + _TILE]
            if low <= tile.min() and tile.max() <= high:
                continue
            if not ((tile.min(axis=0) >= self.low) & (tile.max(axis=0) <= self.high)).all():
                inside[start : start + _TILE] = ((tile >= self.low) & (tile <= self.high)).all(axis=1)
        if self.bright < math.inf:
            suspects = np.unique(np.flatnonzero(rows >= self.bright) // rows.shape[1])
            inside[suspects] &= ~_is_clipped(rows[suspects])
        return inside
