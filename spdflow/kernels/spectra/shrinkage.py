"""The table of shrinkage targets, and the intensity λ of the estimate (1 − λ) S + λ T (Walsh and Tardiff, 2007)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from numba.extending import register_jitable

from spdflow.kernels.backend.flow import Value

LEAST_PIVOT = 1e-10  # At a unit diagonal. Below it, an estimate counts as singular.


def _diagonal(s: np.ndarray) -> np.ndarray:
    return np.diag(s.diagonal())


def _common_variance(s: np.ndarray) -> np.ndarray:
    return np.median(s.diagonal()) * np.eye(len(s))


def _mean_off_diagonal(s: np.ndarray) -> float:
    return (s.sum() - s.trace()) / max(s.size - len(s), 1)


def _common_covariance(s: np.ndarray) -> np.ndarray:
    return np.where(np.eye(len(s)), s.diagonal().mean(), _mean_off_diagonal(s))


def _constant_correlation(s: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.outer(s.diagonal(), s.diagonal()))
    return np.where(np.eye(len(s)), s, _mean_off_diagonal(s / scale) * scale)


class Target(NamedTuple):
    name: str
    matrix: Callable[[np.ndarray], np.ndarray]
    moves_variances: bool = False  # Then their noise counts towards λ too.
    standardized: bool = False  # λ comes from bands scaled to unit variance.
    follows_variances: bool = False  # Its off-diagonal entries intensity noise with S's, which lowers λ.

    def weights(self, variances: np.ndarray) -> np.ndarray:
        return 1 / variances if self.standardized else np.ones(len(variances))


TARGETS = {
    target.name: target
    for target in (
        Target("standardized", _diagonal, standardized=True),
        Target("common-variance", _common_variance, moves_variances=True),
        Target("diagonal", _diagonal),
        Target("common-covariance", _common_covariance, moves_variances=True),
        Target("constant-correlation", _constant_correlation, follows_variances=True),
    )
}


@register_jitable
def noise_over_gap(n: Value, noise: Value, gap: Value) -> Value:
    """The analytic λ for n spectra, where `noise` is Σ over i, j and the spectra of (y_i y_j − its mean)²."""
    variance = n / np.maximum(n - 1, 1) ** 3 * np.maximum(noise, 0.0)
    return np.minimum(variance, gap) / np.maximum(gap, 1e-300) + (gap <= 0)


@register_jitable
def gaussian_noise_over_gap(n: Value, noise: Value, gap: Value) -> Value:
    """λ for Gaussian data (after Chen et al., 2010), where `noise` is tr S² + (tr S)²."""
    return np.minimum(noise / np.maximum(gap * (n + 1), noise), 1.0)


def analytic_intensity(target: Target, s: np.ndarray, variances: np.ndarray, n: int, fourth: np.ndarray) -> float:
    """Σ Var(s_ij) / Σ (s_ij − t_ij)², from `moments.fourth_sums`. `variances` is S's diagonal with no zero."""
    roots = np.sqrt(target.weights(variances))
    scale = np.outer(roots, roots)
    w = s * scale * (n - 1) / n  # The mean of y_i y_j.
    on_diagonal = fourth[1] - n * np.sum(w.diagonal() ** 2)
    noise = fourth[0] - n * np.sum(w**2) - (0 if target.moves_variances else on_diagonal)
    filled = s + np.diag(variances - s.diagonal())
    if target.follows_variances:
        deviations = np.sqrt(variances)
        shared = fourth[2] - n * (w.diagonal() / deviations) @ w @ deviations - on_diagonal
        noise -= _mean_off_diagonal(filled / np.outer(deviations, deviations)) * shared
    gap = np.sum(((filled - target.matrix(filled)) * scale) ** 2)
    return float(noise_over_gap(n, noise, gap))


def gaussian_intensity(relative: np.ndarray, n: float) -> float:
    """For S whitened by its target. It is never 0."""
    noise, gap = np.sum(relative**2) + relative.trace() ** 2, np.sum((relative - np.eye(len(relative))) ** 2)
    return float(gaussian_noise_over_gap(n, noise, gap)) if noise > 0 else 1.0


def correlation(s: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(s.diagonal())
    return s / np.outer(deviations, deviations)


def is_invertible(s: np.ndarray) -> bool:
    if not np.all(s.diagonal() > 0):
        return False
    factor, failed = scipy.linalg.lapack.dpotrf(correlation(s))
    return not failed and factor.diagonal().min() ** 2 > LEAST_PIVOT


class Estimate(NamedTuple):
    covariance: np.ndarray
    intensity: float
    adjusted: bool  # The intensity or the target that was asked for would have left it singular.


def shrink(target: Target, s: np.ndarray, n: int, intensity: float) -> Estimate:
    """For an S with no zero variance. The result is always positive definite."""
    sound = max(gaussian_intensity(correlation(s), n), intensity, 1e-6)
    for attempt, (t, tried) in enumerate(
        [(target.matrix(s), intensity), (target.matrix(s), sound), (_diagonal(s), sound)]
    ):
        estimate = Estimate((1 - tried) * s + tried * t, tried, attempt > 0)
        if is_invertible(estimate.covariance):
            break
    return estimate


def loo_intensity(t: np.ndarray, s: np.ndarray, n: int, centered: np.ndarray, copies: np.ndarray) -> float | None:
    """The λ under which spectra are likeliest when left out of S (after Hoffbeck and Landgrebe, 1996).

    A spectrum is left out with all its `copies`, or they would vouch for it. None if too few remain.
    """
    rest = n - copies
    if not (rest >= 2).any() or not is_invertible(t):
        return None
    values, vectors = scipy.linalg.eigh(s, t)
    squares, copies, rest = (centered[rest >= 2] @ vectors) ** 2, copies[rest >= 2], rest[rest >= 2]
    sizes, which = np.unique(rest, return_inverse=True)
    spread = np.maximum(values, 0) * ((n - 1) / (sizes - 1))[:, None]

    def loss(logit: float) -> float:
        intensity = 1 / (1 + np.exp(-logit))
        variances = (1 - intensity) * spread + intensity
        size = np.sum(squares / variances[which], axis=1)
        # Leaving a spectrum out is a change of rank one.
        left = np.maximum(1 - (1 - intensity) * copies * n / (rest * (rest - 1)) * size, 1e-300)
        return float(np.mean(np.log(variances).sum(axis=1)[which] + np.log(left) + (n / rest) ** 2 * size / left))

    grid = np.arange(-18.0, 10.0)
    best = grid[np.argmin([loss(logit) for logit in grid])]
    found = scipy.optimize.minimize_scalar(loss, bounds=(best - 1, best + 1), options={"xatol": 1e-3})
    return float(1 / (1 + np.exp(-found.x)))
