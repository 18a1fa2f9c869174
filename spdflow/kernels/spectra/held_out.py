"""The banded estimate, and `auto`, which chooses how far to shrink by the likelihood of spectra that are held out.

Bands are in the order of their wavelengths. A matched filter lives on the smallest eigenvalues, which the analytic
intensity does not see. The mean of two inverses serves it better than either, since their errors differ.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from spdflow.kernels.spectra.shrinkage import correlation, gaussian_intensity, is_invertible

MANY = 50  # Distinct spectra for each band. From there on, the sample covariance costs a filter under 0.1 dB.
_FOLDS, _FEWEST, _WIDEST, _RIDGE = 5, 6, 36, 1e-6
_ODDS = np.exp(np.arange(-16, 6, 0.5))  # Of the intensities that are tried.


def width_for(distinct: float, bands: int) -> int:
    """Wider than is likeliest: a filter loses more by a correlation that is left out than by a noisy one."""
    return int(min(round(math.sqrt(distinct)), _WIDEST, max(bands // 4, 1), bands - 1, max(distinct - 3, 0)))


def banded_whitener(r: np.ndarray, width: int, n: float) -> np.ndarray:
    """The lower triangle L whose rows regress each band on the `width` before it, so the inverse is LᵀL.

    After Levina, Rothman and Zhu (2008). `r` is the covariance of n spectra, in bands of about unit variance.
    """
    p = len(r)
    padded, at = np.eye(p + width), np.arange(p)[:, None] + np.arange(width + 1)
    padded[width:, width:] = r + _RIDGE * np.eye(p)
    last = np.linalg.solve(padded[at[:, :, None], at[:, None]], np.eye(width + 1)[None, :, -1:])[..., 0]
    unbiased = np.maximum(n - 1 - np.minimum(np.arange(p), width), 1) / max(n - 1, 1)
    whitener = np.zeros((p, p + width))
    np.put_along_axis(whitener, at, last * np.sqrt(unbiased / last[:, -1])[:, None], axis=1)
    return whitener[:, width:]


def banded(s: np.ndarray, distinct: float) -> np.ndarray:
    factor = np.linalg.inv(banded_whitener(correlation(s), width_for(distinct, len(s)), distinct))
    return _in_units_of(s, factor @ factor.T)


def _in_units_of(s: np.ndarray, r: np.ndarray) -> np.ndarray:
    return 0.5 * (r + r.T) * np.sqrt(np.outer(s.diagonal(), s.diagonal()))


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    whole = np.ascontiguousarray(rows + 0).view(np.dtype((np.void, rows.shape[1] * rows.itemsize)))
    return rows[np.unique(whole, return_index=True)[1]]


def distinct_among(total: int, drawn: int, distinct: int) -> float:
    """How many of `total` spectra differ, if so many of those drawn at random do, and all repeat alike."""
    if drawn in (total, distinct):
        return total if drawn == distinct else distinct

    def excess(count: float) -> float:
        return -count * math.expm1(total / count * math.log1p(-drawn / total)) - distinct

    return scipy.optimize.brentq(excess, distinct / 2, total)


class Choice(NamedTuple):
    """How far to shrink, as odds λ/(1 − λ) for so many `distinct` spectra. With more, the odds fall in proportion."""

    distinct: float
    to_diagonal: float
    to_banded: float | None  # None if neighboring bands are no more alike than any others.

    @classmethod
    def of(cls, rows: np.ndarray, s: np.ndarray) -> "Choice":
        """From distinct spectra, whose class has the covariance `s`."""
        n, p = rows.shape
        if n < _FEWEST:
            intensity = min(max(gaussian_intensity(correlation(s), n), 1e-6), 1 - 1e-9)
            return cls(n, intensity / (1 - intensity), None)
        z = (rows - rows.mean(axis=0, dtype=float)) / np.sqrt(s.diagonal())
        # By rank, so that the folds are alike, and depend neither on the units nor on the order of the spectra.
        order = np.argsort(z @ (1 + np.arange(p) / p / math.pi), kind="stable")
        scatter, folds = z.T @ z, []
        for held in (z[order[fold::_FOLDS]] for fold in range(_FOLDS)):
            mean = -held.sum(axis=0) / (rest := n - len(held))
            folds.append(((scatter - held.T @ held - rest * np.outer(mean, mean)) / (rest - 1), held - mean))
        width = min(width_for(n, p), max(rest - 3, 0))
        plain, local = _losses(folds, None), _losses(folds, lambda r: banded_whitener(r, width, rest))
        is_useful = _ODDS[plain.argmin()] < 1 or local.min() < plain.min()  # Not for bands that are nearly independent.
        return cls(n, float(_ODDS[plain.argmin()]), float(_ODDS[local.argmin()]) if is_useful else None)

    def intensity(self, odds: float, distinct: float) -> float:
        return odds * self.distinct / (odds * self.distinct + distinct)

    def estimate(self, s: np.ndarray, distinct: float) -> np.ndarray:
        r, intensity = correlation(s), max(self.intensity(self.to_diagonal, distinct), 1e-9)
        found = (1 - intensity) * r + intensity * np.eye(len(r))
        if self.to_banded is not None:
            intensity = self.intensity(self.to_banded, distinct)
            other = (1 - intensity) * r + intensity * banded(r, distinct)
            mixed = 2 * found @ np.linalg.solve(found + other, other)  # The inverse of the inverses' mean.
            found = mixed if is_invertible(0.5 * (mixed + mixed.T)) else found
        return _in_units_of(s, found)


def _losses(
    folds: Sequence[tuple[np.ndarray, np.ndarray]], whitener_of: Callable[[np.ndarray], np.ndarray] | None
) -> np.ndarray:
    """Twice the negative log-likelihood of the held-out spectra, for each intensity towards a target."""
    total, intensities = np.zeros(len(_ODDS)), (_ODDS / (1 + _ODDS))[:, None]
    for r, held in folds:
        if whitener_of is not None:
            whitener = whitener_of(r)
            r, held = whitener @ r @ whitener.T, held @ whitener.T
            total -= 2 * len(held) * np.log(whitener.diagonal()).sum()
        values, vectors = np.linalg.eigh(r)
        shrunk = (1 - intensities) * np.maximum(values, 0) + intensities
        total += (((held @ vectors) ** 2).sum(axis=0) / shrunk + len(held) * np.log(shrunk)).sum(axis=1)
    return total
