"""Sums over spectra: one chunk's part of a covariance, and of the noise in that covariance."""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.products import cached_parts
from spdflow.kernels.backend.threads import one_blas_thread


class Moments(NamedTuple):
    """For each class, on a first axis. Each part is centered on its own mean, so an offset costs no digits."""

    pixels: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray  # Σ y yᵀ
    low: np.ndarray  # With `high`, bounds that meet if and only if a band is constant.
    high: np.ndarray

    @classmethod
    def empty(cls, classes: int, bands: int) -> "Moments":
        bound = np.full((classes, bands), np.inf)
        return cls(
            np.zeros(classes, np.int64), np.zeros((classes, bands)), np.zeros((classes, bands, bands)), bound, -bound
        )

    def put(self, c: int, rows: np.ndarray) -> None:
        """Set a class from its spectra (pixels, bands)."""
        tiles, total = [rows[part] for part in cached_parts(rows)], np.zeros(rows.shape[1])
        # Near the mean, and for a constant band exactly its value.
        origin = rows[0] + (tiles[0] - rows[0].astype(float)).mean(axis=0)
        with one_blas_thread():
            for part in tiles:
                centered = part - origin
                self.scatter[c] += centered.T @ centered
                total += np.ones(len(part)) @ centered
        varies = self.scatter[c].diagonal() > 0
        self.low[c], self.high[c] = np.where(varies, -np.inf, origin), np.where(varies, np.inf, origin)
        self.pixels[c], self.mean[c] = len(rows), origin + total / len(rows)
        self.scatter[c] -= np.outer(total, total) / len(rows)

    def of_bands(self, kept: np.ndarray) -> "Moments":
        return Moments(
            self.pixels, self.mean[:, kept], self.scatter[:, kept][:, :, kept], self.low[:, kept], self.high[:, kept]
        )

    def covariance(self, c: int) -> np.ndarray:
        """With divisor n − 1, and exactly 0 for a band that is constant."""
        varies = self.low[c] < self.high[c]
        return self.scatter[c] * np.outer(varies, varies) / max(self.pixels[c] - 1, 1)


def merge_moments(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> Moments:
    """As in Chan, Golub and LeVeque (1979)."""
    a, b = Moments(*first), Moments(*second)
    count, gap = a.pixels + b.pixels, b.mean - a.mean
    share = (b.pixels / np.maximum(count, 1))[:, None]
    scatter = a.scatter + b.scatter
    for c in np.flatnonzero(a.pixels * b.pixels):
        scatter[c] += a.pixels[c] * share[c] * np.outer(gap[c], gap[c])
    return Moments(count, a.mean + gap * share, scatter, np.minimum(a.low, b.low), np.maximum(a.high, b.high))


def fourth_sums(rows: np.ndarray, mean: np.ndarray, weights: np.ndarray, deviations: np.ndarray | None) -> np.ndarray:
    """With y = x − mean and z = y² × weights: Σ (Σᵢ zᵢ)², Σ Σᵢ zᵢ², and given σ, Σ (Σᵢ yᵢ³/σᵢ)(Σⱼ σⱼ yⱼ).

    These are all that a target needs of the p × p fourth moments, and they cost p operations a pixel, not p².
    """
    sums = np.zeros(3)
    with one_blas_thread():
        for part in cached_parts(rows):
            y = rows[part] - mean
            if deviations is not None:
                sums[2] += ((y * y * y) @ (1 / deviations)) @ (y @ deviations)
            sizes = np.square(y, out=y) @ weights
            sums[:2] += sizes @ sizes, np.sum(np.square(y, out=y) @ weights**2)
    return sums
