"""Measure a scene's speckle as a whole: whether there is any, its looks, and how far it is correlated.

The measure is a variogram, of the figures that `local_noise` uses: the contrasts of powers, or the shapes of matrices.
Both leave out texture, and their expected size under Wishart noise is known.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.speckle.constants import CONSTANTS
from spdflow.kernels.window.denoise.speckle.correlation import MOST_NATIVE, Correlation, Speckle
from spdflow.kernels.window.denoise.speckle.layout import Pairs, are_powers, shared_product
from spdflow.kernels.window.denoise.speckle.local_noise import contrast_of, variance_of_power
from spdflow.kernels.window.denoise.speckle.tiles import Patch, Tiles

_LEAST_SPREAD = 1e-4  # An element that varies less than this share of the most is constant.
_MOST_DIRECTIONS = 16  # So many elements tell noise from a pattern.
_LEAST_LAGS = 5  # Enough for each channel to level off, though their sum has done so before.
_LONGEST_LAG = 12
_MOST_CORRELATION = 0.98
_ROUNDING = 1e-10  # A variance that float32 alone can make.


def measure_speckle(patches: Sequence[Patch], axes: Sequence[int], packing: Packing, pairs: Pairs) -> Speckle:
    """Measure it along the `axes` that are to be filtered."""
    dims = patches[0][1].ndim
    identity = packing.pack(np.eye(packing.n))
    quiet = Speckle(0.0, Correlation.none(dims), rank=packing.n, freedom=packing.size, unit=identity)
    tiles = Tiles.of(patches, axes, packing)
    if not len(tiles.values):
        return quiet
    quiet = quiet._replace(unit=tiles.unit())
    # Channels with independent speckle show their texture, which is taken off. Without such, it is avoided.
    tiles = tiles.evenest(share=1.0 if pairs else 0.5)
    if not len(tiles.values):
        return quiet
    if are_powers(packing):
        shapes = None
        at_lag = functools.partial(_of_powers, tiles.values, tiles.present, pairs)
    else:
        shapes = tiles.shapes()
        at_lag = functools.partial(_of_shapes, shapes, tiles.present)
    variograms = {axis: _variogram(at_lag, 1 + i, tiles.present.shape[1 + i]) for i, axis in enumerate(axes)}
    variograms = {axis: variogram for axis, variogram in variograms.items() if len(variogram)}
    if not variograms:
        return quiet

    plateaus = {axis: _plateau(variogram.sum(axis=1)) for axis, variogram in variograms.items()}
    level = max(own for own, _ in plateaus.values())
    spread = np.sum([variogram[0] for variogram in variograms.values()], axis=0)
    varies = spread > _LEAST_SPREAD * spread.max()
    if shapes is not None:
        level *= _evenness(shapes[..., varies][..., :_MOST_DIRECTIONS], tiles.present)
    if not level > _ROUNDING:
        return quiet

    rank = max(int(varies[packing.diagonal].sum()), 1)
    freedom = int(varies.sum())
    if shapes is None:
        variance = min(level / rank, CONSTANTS.most_variance)
        # Each channel counts alike, so that neither a noise floor nor one channel's waves rule.
        relative = {axis: (each[:, varies] / spread[varies]).sum(axis=1) for axis, each in variograms.items()}
        plateaus = {axis: _plateau(each) for axis, each in relative.items()}
    else:  # A shape's variance is (freedom − 1)/(n (n looks + 1)).
        looks = ((freedom - 1) / (rank * level) - 1) / rank
        variance = 1 / max(looks, 1.0 if packing.complex else 0.5)
    correlations = _correlations(plateaus)
    correlation = Correlation.of([correlations.get(axis, np.empty(0)) for axis in range(dims)])
    return Speckle(variance, correlation, rank=rank, freedom=freedom, unit=quiet.unit)


def _correlations(plateaus: dict[int, tuple[float, np.ndarray]]) -> dict[int, np.ndarray]:
    """Return the correlations at lags 1, 2 and so on, for each axis."""
    level = max(_ROUNDING, *(own for own, _ in plateaus.values()))
    found = {axis: np.clip(1 - rising / level, 0, _MOST_CORRELATION) for axis, (_, rising) in plateaus.items()}
    return {axis: _without_tail(own) for axis, own in found.items()}


def _without_tail(correlations: np.ndarray) -> np.ndarray:
    """A sensor's own correlation falls at least as ρ, ρ³, 0. What lasts longer is the ground's, such as waves."""
    if len(correlations) < 2 or correlations[0] > MOST_NATIVE:
        return correlations
    rise = max((1 - correlations[1]) / (1 - correlations[0]), 1.0)
    first = min(correlations[0], (math.sqrt(4 * rise - 3) - 1) / 2)  # It solves (1 − ρ³)/(1 − ρ) = rise.
    return np.array([first, min(correlations[1], first**3)])


def _apart(array: np.ndarray, axis: int, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two views whose pixels lie `lag` apart."""
    before = [slice(None)] * axis
    return array[(*before, slice(lag, None))], array[(*before, slice(None, -lag))]


def _steps(shapes: np.ndarray, present: np.ndarray, axis: int, lag: int) -> tuple[np.ndarray, int]:
    """Return the differences across a lag (tiles, pairs, element), with zeros for missing pairs, and how many count."""
    both = np.logical_and(*_apart(present, axis, lag))
    steps = np.subtract(*_apart(shapes, axis, lag))
    steps[~both] = 0
    return steps.reshape(len(shapes), -1, shapes.shape[-1]), int(np.count_nonzero(both))


def _of_shapes(shapes: np.ndarray, present: np.ndarray, axis: int, lag: int) -> tuple[np.ndarray, int]:
    """Return half of each element's mean square difference across a lag, and the count of pairs."""
    steps, count = _steps(shapes, present, axis, lag)
    return np.einsum("tpk,tpk->k", steps, steps) / (2 * max(count, 1)), count


def _of_powers(powers: np.ndarray, present: np.ndarray, pairs: Pairs, axis: int, lag: int) -> tuple[np.ndarray, int]:
    """Return the variance that each channel's contrasts across a lag stand for, and the count of pairs."""
    both = np.logical_and(*_apart(present, axis, lag))
    count = int(np.count_nonzero(both))
    channels = np.moveaxis(powers, -1, 0)
    with np.errstate(invalid="ignore"):
        contrasts = tuple(contrast_of(*(view[both] for view in _apart(each, axis, lag))) for each in channels)
    shared = np.sum(shared_product(contrasts, pairs)) / max(count, 1) if pairs else 0.0
    squares = np.array([each @ each for each in contrasts]) / max(count, 1)
    variances = variance_of_power(squares, ground=CONSTANTS.texture_factor * shared, unlike=1.0, constants=CONSTANTS)
    is_empty = ~channels.any(axis=tuple(range(1, powers.ndim)))
    return np.where(is_empty, 0.0, variances), count


def _variogram(at_lag: Callable[[int, int], tuple[np.ndarray, int]], axis: int, length: int) -> np.ndarray:
    """Return it as (lags, element) for lags 1, 2 and so on, until it is flat or the pairs are too few."""
    found: list[np.ndarray] = []
    for lag in range(1, min(_LONGEST_LAG, 2 * length // 3) + 1):
        values, count = at_lag(axis, lag)
        if count < (30 if found else 4):
            break
        found.append(values)
        if len(found) >= _LEAST_LAGS and _bend(np.sum(found, axis=1)):
            break
    return np.array(found)


def _bend(variogram: np.ndarray) -> int:
    """The first lag after which it rises at under a quarter of its rate so far, with two more to follow. Or 0."""
    lags = np.arange(1, len(variogram) - 1)
    is_flat = np.diff(variogram)[:-1] < 0.25 * variogram[:-2] / lags
    return int(lags[is_flat][0]) if is_flat.any() else 0


def _plateau(variogram: np.ndarray) -> tuple[float, np.ndarray]:
    """The noise's variance, and its own variogram until it gets there.

    Noise makes a variogram rise and then stay. Edges and gradients make it go on rising, so that slope is taken off.
    """
    if len(variogram) < 3:
        return float(variogram[0]), np.empty(0)
    if not (bend := _bend(variogram)):
        return max(2 * float(variogram[0]) - float(variogram[1]), 0.0), np.empty(0)
    level = variogram - max(variogram[bend + 1] - variogram[bend], 0) * np.arange(1, len(variogram) + 1)
    return float(level[bend]), level[:bend]


def _evenness(shapes: np.ndarray, present: np.ndarray) -> float:
    """1 if shapes vary in all directions, as noise makes them, and near 0 if in a few, as a pattern does."""
    if shapes.shape[-1] < 3:
        return float(shapes.shape[-1] > 0)
    steps = np.concatenate([_steps(shapes, present, axis, 1)[0] for axis in range(1, shapes.ndim - 1)], axis=1)
    values = np.linalg.eigvalsh(steps.swapaxes(1, 2) @ steps)[:, ::-1].sum(axis=0)
    return float(np.clip(3 * values[len(values) // 2] / values.mean(), 0, 1))
