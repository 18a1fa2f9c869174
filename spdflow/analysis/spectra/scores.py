"""The detectors, each a function of three products, and those products against Gaussian backgrounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.analysis.spectra.backgrounds import Gaussians
from spdflow.analysis.spectra.signatures import Signal
from spdflow.kernels.backend.products import times
from spdflow.kernels.spectra.shrinkage import correlation, gaussian_intensity
from spdflow.model.maps import by_class

_LEAST_LOADING = 1e-3
_DARKEST = 0.3  # Of the background's brightness. In a darker pixel, a gas's amount would be mostly noise.


class Products(NamedTuple):
    """For a pixel less the background's mean y, a signal s and the background's covariance Σ."""

    yy: np.ndarray  # yᵀΣ⁻¹y
    sy: np.ndarray
    ss: np.ndarray


def _rx(found: Products) -> np.ndarray:
    return found.yy


def _matched_filter(found: Products) -> np.ndarray:
    return found.sy / np.maximum(found.ss, 1e-300)


def _ace(found: Products) -> np.ndarray:
    return np.minimum(found.sy**2 / np.maximum(found.ss * found.yy, 1e-300), 1)


Score = Callable[[Products], np.ndarray]
DETECTORS: dict[str, Score] = {"rx": _rx, "mixture-rx": _rx, "matched-filter": _matched_filter, "ace": _ace}


def loaded(covariance: np.ndarray, pixels: int) -> np.ndarray:
    """For RX, which would otherwise weigh the many directions that hold only noise as much as any other."""
    intensity = max(gaussian_intensity(correlation(covariance), pixels), _LEAST_LOADING)
    return (1 - intensity) * covariance + intensity * np.diag(covariance.diagonal())


@dataclass(frozen=True, eq=False)
class Detector:
    method: str
    signal: Signal | None
    absorption: bool

    def on(self, bands: np.ndarray) -> "Detector":
        return Detector(self.method, self.signal and self.signal.on(bands), self.absorption)

    def score(self, found: Products) -> np.ndarray:
        """A gas only absorbs, so the opposite of a plume is none."""
        is_one_sided = self.absorption and self.method == "ace"
        return DETECTORS[self.method](found._replace(sy=np.maximum(found.sy, 0)) if is_one_sided else found)

    def against(self, gaussians: Gaussians, rows: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Each valid spectrum's score against the likeliest class."""
        out = np.full(len(rows), np.nan)
        if self.signal is None:
            out[valid] = gaussians.costs(rows if valid.all() else rows[valid]).min(axis=0) - gaussians.logdets.min()
            return out
        for c, at in by_class(gaussians.likeliest(rows, valid)):
            own, mean, whitener = rows[at], gaussians.means[c], gaussians.whiteners[c]
            s = self.signal.over(mean) @ whitener
            sy, brighter = times(own, np.column_stack([whitener @ s, mean / max(mean @ mean, 1e-300)]), mean).T
            out[at] = self.score(Products(gaussians.squares(own, c) if self.method == "ace" else sy, sy, s @ s))
            if self.absorption and self.method == "matched-filter":  # A gas takes a share of the light that is there.
                out[at] /= np.maximum(1 + brighter, _DARKEST)
        return out
