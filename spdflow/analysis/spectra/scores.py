"""The detectors, each a function of three products, and those products against Gaussian backgrounds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spdflow.analysis.spectra.backgrounds import Gaussians
from spdflow.analysis.spectra.signatures import Signal
from spdflow.kernels.backend.products import times
from spdflow.kernels.spectra.fences import Fences
from spdflow.kernels.spectra.shrinkage import correlation, gaussian_intensity
from spdflow.model.maps import by_class

_LEAST_LOADING = 1e-3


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
    fences: Fences | None = None  # A spectrum that they do not hold is no measurement, and scores 0.

    def on(self, bands: np.ndarray) -> "Detector":
        return replace(self, signal=self.signal and self.signal.on(bands), fences=self.fences and self.fences.on(bands))

    def score(self, found: Products) -> np.ndarray:
        """A gas only absorbs, so the opposite of a plume is none."""
        is_one_sided = self.absorption and self.method == "ace"
        return DETECTORS[self.method](found._replace(sy=np.maximum(found.sy, 0)) if is_one_sided else found)

    @property
    def gives_amount(self) -> bool:
        return self.absorption and self.method == "matched-filter"

    @property
    def width(self) -> int:
        """How many values `against` gives for each pixel."""
        return 1 + self.gives_amount

    def sensitivity(self, gaussians: Gaussians) -> float:
        """Return one over the deviation of a matched filter against the first class."""
        assert self.signal is not None
        return max(float(np.linalg.norm(self.signal.over(gaussians.means[0]) @ gaussians.whiteners[0])), 1e-300)

    def products(
        self, gaussians: Gaussians, c: int, rows: np.ndarray, with_distance: bool
    ) -> tuple[Products, np.ndarray]:
        """Return them against class c, and each spectrum's brightness over that class's. yᵀΣ⁻¹y is the costly one."""
        assert self.signal is not None
        mean, whitener = gaussians.means[c], gaussians.whiteners[c]
        s = self.signal.over(mean) @ whitener
        weights = whitener @ s
        ss = s @ s
        # The filter's response to a gas, which takes its share of the pixel's own light. Half of the light that the
        # gas took is put back, which undoes the curve of exp(k a).
        response = weights * self.signal.scaled / max(ss, 1e-300)
        response -= 0.5 * (response @ self.signal.over(mean)) * weights / max(ss, 1e-300)
        sy, brighter = times(rows, np.column_stack([weights, response]), mean).T
        return Products(gaussians.squares(rows, c) if with_distance else sy, sy, ss), 1 + brighter

    def against(self, gaussians: Gaussians, rows: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Return each valid spectrum's score against the likeliest class, and for an amount also its brightness."""
        out = np.full((len(rows), self.width), np.nan)
        if self.signal is None:
            costs = gaussians.costs(rows if valid.all() else rows[valid])
            out[valid, 0] = costs.min(axis=0) - gaussians.logdets.min()
            return out
        for c, at in by_class(gaussians.likeliest(rows, valid)):
            found, brightness = self.products(gaussians, c, rows[at], with_distance=self.method == "ace")
            out[at] = np.column_stack([self.score(found), brightness][: self.width])
        if self.fences is not None:
            out[valid & ~self.fences.hold(rows)] = 0
        return out
