"""Covariances of the spectra in each pixel's window, centered on the window's own mean."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spdflow.kernels.backend.large import Large, adjoint
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.matrix.averages import TYLER
from spdflow.kernels.matrix.descent import Totals, descend
from spdflow.kernels.spectra.shrinkage import gaussian_noise_over_gap, noise_over_gap

_BATCH_VALUES = 2**17


def _sample(y: np.ndarray, n: np.ndarray) -> np.ndarray:
    """`y` is (windows, pixels, bands), centered, with zeros for the pixels that are missing. `n` counts the others."""
    return adjoint(y) @ y / np.maximum(n - 1, 1)[:, None, None]


def _shrunk(y: np.ndarray, n: np.ndarray) -> np.ndarray:
    """As the target `standardized`. A band that is constant in a window gets a small variance."""
    s, p = _sample(y, n), y.shape[-1]
    variances = np.einsum("kii->ki", s)
    z2 = np.divide(y * y, variances[:, None], out=np.zeros_like(y), where=variances[:, None] > 0)
    filled = np.where(variances > 0, variances, 1e-3 * variances.max(axis=1, keepdims=True))
    gap = np.nansum(s**2 / (filled[:, :, None] * filled[:, None, :]) * (1 - np.eye(p)), axis=(1, 2))
    fourth = (z2.sum(axis=2) ** 2).sum(axis=1) - (z2**2).sum(axis=(1, 2))
    intensity = noise_over_gap(n, fourth - gap * (n - 1) ** 2 / n, gap)
    intensity = np.where(intensity > 1e-10, intensity, gaussian_noise_over_gap(n, gap + p + p * p, gap))
    return np.where(np.eye(p), filled[:, None], (1 - intensity[:, None, None]) * s)


def _tyler(y: np.ndarray, n: np.ndarray) -> np.ndarray:
    packing, p = Packing(y.shape[-1]), y.shape[-1]
    present = y.any(axis=-1)
    weights = present / np.maximum(present.sum(axis=1, keepdims=True), 1)

    def totals_at(_: Large, whitener: Any) -> Totals:
        z = y @ adjoint(whitener.inverse)
        sizes = np.where(present, (z * z).sum(axis=-1), 1.0)
        neg_gradient = Large(packing, p * adjoint(z * (weights / sizes)[..., None]) @ z - np.eye(p))
        return Totals(p * (weights * np.log(sizes)).sum(axis=1) + whitener.logdet, neg_gradient, np.ones(len(y)), None)

    start = Large(packing, _sample(y, n))
    solvable = np.all([pivot > 1e-12 * d for pivot, d in zip(start.pivots(), start.diagonal(), strict=True)], axis=0)
    return TYLER.leave(descend(TYLER, totals_at, start, ~solvable, 1e-5).point).array


ESTIMATORS = {"sample": _sample, "tyler": _tyler, "shrinkage": _shrunk}


def centered_covariances(
    spectra: np.ndarray, valid: np.ndarray, core: tuple[slice, ...], radii: Sequence[int], estimator: str
) -> np.ndarray:
    """Packed, for each pixel in the `core` of a block (..., band). NaN for a pixel that is not valid."""
    packing, pad = Packing(spectra.shape[-1]), [(r, r) for r in radii]
    padded, is_valid = np.pad(np.where(valid[..., None], spectra, 0), [*pad, (0, 0)]), np.pad(valid, pad)
    places = np.arange(is_valid.size).reshape(is_valid.shape)
    corners = places[tuple(slice(n) for n in valid.shape)][core]
    offsets = places[tuple(slice(2 * r + 1) for r in radii)].ravel()
    padded, is_valid = padded.reshape(-1, packing.n), is_valid.ravel()

    out = np.full((corners.size, packing.size), np.nan)
    todo = np.flatnonzero(valid[core])
    batch = max(1, _BATCH_VALUES // (packing.n * max(len(offsets), packing.n)))
    with one_blas_thread(), np.errstate(all="ignore"):
        for part in np.array_split(todo, math.ceil(len(todo) / batch)) if len(todo) else ():
            at = corners.ravel()[part, None] + offsets
            counted = is_valid[at][..., None]
            n = counted.sum(axis=(1, 2))
            # Less the center pixel first, so that a constant band is exactly zero.
            y = (padded[at].astype(float) - padded[at[:, len(offsets) // 2], None]) * counted
            y = (y - y.sum(axis=1, keepdims=True) / n[:, None, None]) * counted
            out[part] = packing.pack(ESTIMATORS[estimator](y, n))
    return out.reshape(*corners.shape, packing.size)
