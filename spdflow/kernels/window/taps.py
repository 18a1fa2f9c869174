"""Where a window's samples lie, and their weights."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_REACH = 4.0  # Standard deviations, as in scipy.ndimage.
_LIGHTEST = 1e-7  # Of the center's weight. Lighter taps would not show in float32.
_LEFT_OUT = (0.03, 0.003, 2e-4)  # The weight that each of a solver's first steps can do without.


@dataclass(frozen=True, eq=False)
class Taps:
    """Offsets (taps, axes) and weights, the center first and then by falling weight and rising distance."""

    offsets: np.ndarray
    weights: np.ndarray
    profiles: tuple[np.ndarray, ...] = ()  # The weights along each axis, if those of the taps are their product.

    @functools.cached_property
    def depth(self) -> tuple[int, ...]:
        return tuple(np.abs(self.offsets).max(axis=0, initial=0).tolist())

    @functools.cached_property
    def heaviest(self) -> tuple[int, ...]:
        """How many of the first taps hold more and more of the weight. Empty, unless many taps are light."""
        counts = np.searchsorted(np.cumsum(self.weights), (1 - np.array(_LEFT_OUT)) * self.weights.sum()) + 1
        return tuple(counts.tolist()) if self.profiles and 2 * counts[0] < self.weights.size else ()


def gaussian_radius(sigma: float) -> int:
    return max(1, int(_REACH * sigma + 0.5)) if sigma else 0


def make_taps(radii: Sequence[int], sigmas: Sequence[float] | None = None) -> Taps:
    """A box, with equal weights or with Gaussian ones."""
    offsets = np.indices([2 * r + 1 for r in radii]).reshape(len(radii), -1).T - np.array(radii)
    scale = np.array([sigma or math.inf for sigma in sigmas or [0.0] * len(radii)])
    weights = _gaussian(((offsets / scale) ** 2).sum(axis=1))
    # The nearest neighbors always stay, so that even a narrow Gaussian can fill a bad pixel.
    kept = np.flatnonzero((weights >= _LIGHTEST) | (np.abs(offsets).max(axis=1) <= 1))
    order = kept[np.lexsort(((offsets[kept] ** 2).sum(axis=1), -weights[kept]))]
    depth = np.abs(offsets[kept]).max(axis=0)
    profiles = tuple(_gaussian((np.arange(-r, r + 1) / s) ** 2) for r, s in zip(depth, scale, strict=True))
    return Taps(offsets[order].astype(np.int64), weights[order], profiles)


def _gaussian(squares: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(0.5 * squares, 200))
