"""Measure a scene's speckle as a whole: whether there is any, its looks, and how far it is correlated.

The measure is a variogram, of the figures that `local_noise` uses: the contrasts of powers, or the shapes of matrices.
Both leave out texture, and their expected size under Wishart noise is known.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.window.denoise.speckle.constants import CONSTANTS
from spdflow.kernels.window.denoise.speckle.correlation import Correlation, Speckle
from spdflow.kernels.window.denoise.speckle.layout import Pairs, are_powers, shared_product
from spdflow.kernels.window.denoise.speckle.local_noise import contrast_of, variance_of_power

_SIDES = {1: 128, 2: 18, 3: 11}  # Of a tile, for so many spatial axes.
_MOST_VALUES = 3 * 2**16
_LEAST_LAGS = 5  # Enough for each channel to level off, though their sum has done so before.
_NATIVE = 0.6  # Speckle that is more correlated than this was resampled.
_LONGEST_LAG = 12
_MOST_CORRELATION = 0.98
_ROUNDING = 1e-10  # A variance that float32 alone can make.

Patch = tuple[np.ndarray, np.ndarray]  # Matrices (..., element), and which of them are present.


def measure_speckle(patches: Sequence[Patch], axes: Sequence[int], packing: Packing, pairs: Pairs) -> Speckle:
    """Measure it along the `axes` that are to be filtered."""
    tiles, present = _tiles(patches, axes, packing)
    dims = patches[0][1].ndim
    quiet = Speckle(0.0, Correlation.none(dims), packing.n, packing.size, packing.pack(np.eye(packing.n)))
    if not len(tiles):
        return quiet
    flat = tiles.reshape(len(tiles), -1, packing.size)
    sizes = np.abs(flat) if are_powers(packing) else flat
    with one_blas_thread():
        means = _typical(sizes, present.reshape(len(tiles), -1), packing)
        quiet = quiet._replace(unit=_typical(means[None], np.ones((1, len(means)), bool), packing)[0])
        chosen = _evenest(_powers(sizes, means, packing), present, share=1.0 if pairs else 0.5)
        if not chosen.size:
            return quiet
        present = present[chosen]
        if are_powers(packing):
            values = tiles[chosen]
            at_lag = functools.partial(_of_powers, values, present, pairs)
        else:
            values = _shapes(flat[chosen], means[chosen], packing).reshape(tiles[chosen].shape)
            values[~present] = 0
            at_lag = functools.partial(_of_shapes, values, present)
        variograms = {axis: _variogram(at_lag, 1 + i, present.shape[1 + i]) for i, axis in enumerate(axes)}
        variograms = {axis: variogram for axis, variogram in variograms.items() if len(variogram)}
        if not variograms:
            return quiet
        plateaus = {axis: _plateau(variogram.sum(axis=1)) for axis, variogram in variograms.items()}
        level = max(own for own, _ in plateaus.values())
        spread = np.sum([variogram[0] for variogram in variograms.values()], axis=0)
        varies = spread > 1e-4 * spread.max()
        evenness = 1.0 if are_powers(packing) else _evenness(values[..., varies][..., :16], present)
    if not level * evenness > _ROUNDING:
        return quiet
    by_axis = [np.empty(0)] * dims
    if are_powers(packing):  # Each channel counts alike, so that neither a noise floor nor one channel's waves rule.
        relative = {axis: (each[:, varies] / spread[varies]).sum(axis=1) for axis, each in variograms.items()}
        plateaus = {axis: _plateau(each) for axis, each in relative.items()}
    for axis, own in _correlations(plateaus).items():
        by_axis[axis] = own
    rank = max(int(varies[packing.diagonal].sum()), 1)
    freedom = int(varies.sum())
    if are_powers(packing):
        variance = min(level / rank, CONSTANTS.most_variance)
    else:  # A shape's variance is (freedom − 1)/(n (n looks + 1)).
        looks = ((freedom - 1) / (rank * level * evenness) - 1) / rank
        variance = 1 / max(looks, 1.0 if packing.complex else 0.5)
    return Speckle(variance, Correlation.of(by_axis), rank, freedom, quiet.unit)


def _correlations(plateaus: dict[int, tuple[float, np.ndarray]]) -> dict[int, np.ndarray]:
    """Return the correlations at lags 1, 2 and so on, for each axis."""
    level = max(_ROUNDING, *(own for own, _ in plateaus.values()))
    found = {axis: np.clip(1 - rising / level, 0, _MOST_CORRELATION) for axis, (_, rising) in plateaus.items()}
    return {axis: _without_tail(own) for axis, own in found.items()}


def _without_tail(correlations: np.ndarray) -> np.ndarray:
    """A sensor's own correlation falls at least as ρ, ρ³, 0. What lasts longer is the ground's, such as waves."""
    if len(correlations) < 2 or correlations[0] > _NATIVE:
        return correlations
    rise = max((1 - correlations[1]) / (1 - correlations[0]), 1.0)
    first = min(correlations[0], (math.sqrt(4 * rise - 3) - 1) / 2)  # It solves (1 − ρ³)/(1 − ρ) = rise.
    return np.array([first, min(correlations[1], first**3)])


def _tiles(patches: Sequence[Patch], axes: Sequence[int], packing: Packing) -> Patch:
    """(tiles, a side for each axis, element), and which pixels count. They are among the fullest, evenly drawn."""
    first = patches[0][1]
    usual = _SIDES.get(len(axes), 5)
    sides = [n // max(round(n / usual), 1) if axis in axes else 1 for axis, n in enumerate(first.shape)]
    found = []
    for block, present in patches:
        views = (np.lib.stride_tricks.sliding_window_view(a, sides, tuple(range(first.ndim))) for a in (block, present))
        blocks, marks = (view[tuple(slice(None, None, side) for side in sides)] for view in views)
        counts = marks.sum(axis=tuple(range(first.ndim, marks.ndim)))
        found += [(counts[at], blocks, marks, at) for at in np.ndindex(counts.shape)]
    fullest = max(count for count, *_ in found)
    found = [tile for tile in found if tile[0] > fullest / 2]
    most, shape = max(4, _MOST_VALUES // (math.prod(sides) * packing.size)), [sides[axis] for axis in sorted(axes)]
    found = [found[i] for i in np.unique(np.linspace(0, len(found) - 1, min(most, len(found))).astype(int))]
    tiles = np.array([np.moveaxis(blocks[at], 0, -1) for _, blocks, _, at in found], float).reshape(
        -1, *shape, packing.size
    )
    present = np.array([marks[at] for _, _, marks, at in found], bool).reshape(tiles.shape[:-1])
    if not are_powers(packing):
        with np.errstate(invalid="ignore"):
            present &= (tiles[..., packing.diagonal] >= 0).all(axis=-1) & tiles[..., packing.diagonal].any(axis=-1)
    kept = present.any(axis=tuple(range(1, present.ndim)))
    return np.where(present[..., None], tiles, 0)[kept], present[kept]


def _powers(sets: np.ndarray, means: np.ndarray, packing: Packing) -> np.ndarray:
    """tr(mean⁻¹ X)/n, for matrices (sets, members, element) and one mean for each set."""
    inverses = Large.unpack(packing, means).inverse().pack()
    return np.einsum("smk,sk->sm", sets, inverses * _multiplicity(packing)) / packing.n


def _multiplicity(packing: Packing) -> np.ndarray:
    return np.array([1.0 if i == j else 2.0 for i, j, _ in packing.entries])


def _typical(sets: np.ndarray, counted: np.ndarray, packing: Packing) -> np.ndarray:
    """For each set, a mean in which bright members count as the rest do: steps towards Tyler's estimate."""
    weights = counted / counted.sum(axis=1, keepdims=True)
    means = _definite(np.einsum("sm,smk->sk", weights, sets), packing)
    for _ in range(3):
        powers = np.maximum(_powers(sets, means, packing), 1e-30)
        level = np.exp((weights * np.log(powers)).sum(axis=1, keepdims=True))
        means = _definite(np.einsum("sm,smk->sk", weights / powers * level, sets), packing)
    return means


def _definite(packed: np.ndarray, packing: Packing) -> np.ndarray:
    """Invertible, even if a channel is empty or a copy. The channels may be in any units."""
    matrices = packing.unpack(packed)
    scales = np.sqrt(packed[:, packing.diagonal])
    scales = np.where(scales > 0, scales, 1e-3 * scales.max(axis=1, keepdims=True))
    outer = scales[:, :, None] * scales[:, None]
    values, vectors = np.linalg.eigh(matrices / outer)
    return packing.pack((vectors * np.maximum(np.abs(values), 1e-4)[:, None]) @ vectors.conj().swapaxes(1, 2) * outer)


def _evenest(powers: np.ndarray, present: np.ndarray, share: float) -> np.ndarray:
    """The half of the tiles whose power varies least, which says nothing of their shapes' noise.

    A tile is left out if it was painted: if pixels are equal for longer runs than an enlarged image's are.
    """
    powers, inner = powers.reshape(present.shape), tuple(range(1, present.ndim))
    is_painted = np.zeros(len(powers), bool)
    for axis in inner:
        line, run = np.moveaxis(np.where(present, powers, np.nan), axis, -1), min(6, powers.shape[axis] // 2)
        if run:
            is_painted |= (
                (line[..., run:] == line[..., :-run]) & (line[..., 1:][..., : line.shape[-1] - run] == line[..., :-run])
            ).mean(axis=inner) > 0.1
    spread = np.log(np.maximum(powers, 1e-30)).var(axis=inner, where=present)
    candidates = np.flatnonzero(~is_painted)
    return candidates[np.argsort(spread[candidates], kind="stable")[: math.ceil(len(candidates) * share)]]


def _shape(pixels: Pixels, tiles: Array, means: Array, members: int, out: Array) -> None:
    size = pixels.packing.size
    at = (pixels.row * members + pixels.at) * size
    whitened = pixels.load(means, pixels.row * size).whitener().whiten(pixels.load(tiles, at))
    (whitened * (1.0 / whitened.trace())).store(out, at)


def _shapes(tiles: np.ndarray, means: np.ndarray, packing: Packing) -> np.ndarray:
    """As vectors whose length is the matrices' own."""
    out = np.empty(tiles.shape)
    launch(_shape, packing, tiles.shape[:2], tiles, means, tiles.shape[1], out)
    return np.nan_to_num(out * np.sqrt(_multiplicity(packing))).clip(-1e3, 1e3)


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
    return variance_of_power(
        squares, CONSTANTS.texture_factor * shared, unlike=1.0, constants=CONSTANTS
    ) * channels.any(axis=tuple(range(1, powers.ndim))), count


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
