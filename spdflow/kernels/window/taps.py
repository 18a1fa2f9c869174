"""Where a window's samples lie, and their weights."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_REACH = 4.0  # Standard deviations, as in scipy.ndimage.
_LIGHTEST = 1e-7  # Of the center's weight. Lighter taps would not show in float32.
_WIDE = 100
_MEDOID_CANDIDATES = 343  # Each costs a pass over the window.


@dataclass(frozen=True, eq=False)
class Taps:
    """Offsets (taps, axes) and weights, the center first and then by falling weight and rising distance."""

    offsets: np.ndarray
    weights: np.ndarray

    @functools.cached_property
    def depth(self) -> tuple[int, ...]:
        return tuple(np.abs(self.offsets).max(axis=0, initial=0).tolist())

    @property
    def is_wide_box(self) -> bool:
        """Whether the weights are equal, and so many that sums along each axis in turn are the quicker."""
        return self.weights.size >= _WIDE and self.weights.min() == self.weights.max()

    @property
    def candidates(self) -> int:
        """How many of the first taps a median tries as its start."""
        return min(self.weights.size, _MEDOID_CANDIDATES)


def gaussian_radius(sigma: float) -> int:
    return max(1, int(_REACH * sigma + 0.5)) if sigma else 0


def make_taps(radii: Sequence[int], sigmas: Sequence[float] | None = None) -> Taps:
    """A box, with equal weights or with Gaussian ones."""
    offsets = np.indices([2 * r + 1 for r in radii]).reshape(len(radii), -1).T - np.array(radii)
    scale = np.array([sigma or math.inf for sigma in sigmas or [0.0] * len(radii)])
    weights = np.exp(-np.minimum(0.5 * ((offsets / scale) ** 2).sum(axis=1), 200))
    # The nearest neighbors always stay, so that even a narrow Gaussian can fill a bad pixel.
    kept = np.flatnonzero((weights >= _LIGHTEST) | (np.abs(offsets).max(axis=1) <= 1))
    order = kept[np.lexsort(((offsets[kept] ** 2).sum(axis=1), -weights[kept]))]
    return Taps(offsets[order].astype(np.int64), weights[order])
