"""The looks of a stack, from how each pixel differs from itself on the next date. Texture cancels in that."""

from collections.abc import Sequence

import numpy as np
import scipy

from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.series.null import Wishart, tail
from spdflow.kernels.series.omnibus import omnibus

MOST_LOOKS = 1e4
_CELL, _MOST_PAIRS = 128, 2**18  # Pixels that are judged together, and in all.
_TRIMMED = 0.02  # The share of unchanged pairs that is left out, with the changed ones among them.


def measure_looks(patches: Sequence[np.ndarray], rule: Rule, model: Wishart) -> Wishart | None:
    """The model with the looks of patches (dates, pixels, element). None if no pixel has two dates."""
    series = np.concatenate(_thinned(patches), axis=1)
    values, counts = omnibus(both := np.stack([series[:-1], series[1:]]).reshape(2, -1, series.shape[-1]), rule)
    if not (at := np.flatnonzero(counts == 2)).size:
        return None
    at = at[_unchanged(values[at])]
    if rule.packing.is_diagonal:
        model = _with_correlation(model, np.log(both[1, at] / both[0, at], dtype=float))
    kept = np.full(len(values), np.nan)
    kept[at] = values[at]
    model = model._replace(spread=_spread(kept.reshape(len(series) - 1, -1)))
    ordered = np.sort(values[at])
    sums = np.cumsum(ordered)

    def excess(spare: float) -> float:
        found = tail(model._replace(looks=model.side - 1 + np.exp(spare)), [1, 1])
        count = max(int(np.searchsorted(ordered, limit := found.exceeded_with(_TRIMMED))), len(ordered) // 2, 1)
        return sums[count - 1] / count / found.mean_below(limit) - 1

    ends = np.log([0.1, MOST_LOOKS])
    spare = ends[1] if excess(ends[1]) <= 0 else ends[0] if excess(ends[0]) >= 0 else None
    spare = scipy.optimize.brentq(excess, *ends, xtol=1e-4) if spare is None else spare
    return model._replace(looks=model.side - 1 + float(np.exp(spare)))


def _thinned(patches: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The same share of each patch's pixels that have data."""
    held = [np.flatnonzero((patch[..., 0] > 0).any(axis=0)) for patch in patches]
    share = _MOST_PAIRS / max((len(patches[0]) - 1) * sum(map(len, held)), 1)
    return [patch[:, at[: max(int(share * len(at)), _CELL)]] for patch, at in zip(patches, held, strict=True)]


def _unchanged(values: np.ndarray) -> np.ndarray:
    """Change comes in areas and on dates, so cells of neighbors that stand above the quiet ones are left out.

    So are those that do not vary at all, if they are few: a date that is there twice, or a painted area.
    """
    cells = np.arange(len(values)) * max(len(values) // _CELL, 1) // len(values)
    means = np.bincount(cells, values) / np.bincount(cells)
    varies = means > 1e-6 if np.mean(means > 1e-6) >= 0.5 else np.ones(len(means), bool)
    level = np.quantile(means[varies], 0.25)
    for _ in range(3):
        level = np.median(means[varies & (means <= 1.5 * level)])
    return (varies & (means <= 1.5 * level))[cells]


def _spread(values: np.ndarray) -> float:
    """A pixel of few looks differs much in every pair of dates. `values` is (pairs, pixels), with NaN for none.

    Cube roots are near normal. Pairs that share a date are alike anyway, and the brightest may be changes.
    """
    roots = np.cbrt(np.minimum(values, np.nanquantile(values, 1 - _TRIMMED)))
    if len(values) < 3 or not np.nanmean(roots) > 0:
        return 0.0
    roots = roots / np.nanmean(roots) - 1
    products = np.concatenate([(roots[lag:] * roots[:-lag]).ravel() for lag in range(2, min(len(values), 6))])
    if (products := products[np.isfinite(products)]).size < 8 * _CELL:
        return 0.0
    is_clear = products.mean() > 6 * products.std() / np.sqrt(products.size)
    return min(3 * float(np.sqrt(products.mean())), 1.0) if is_clear else 0.0


def _with_correlation(model: Wishart, steps: np.ndarray) -> Wishart:
    """HH and VV rise and fall together. The statistic keeps its mean and variance with so many fewer blocks."""
    if len(steps) < _CELL or not (spread := np.median(np.abs(steps), axis=0)).all():
        return model
    kept = steps[(np.abs(steps) < 6 * spread).all(axis=1)]
    weight = float((np.corrcoef(kept.T) ** 2).sum() / steps.shape[1])
    return model._replace(blocks=model.blocks / weight, weight=weight)
