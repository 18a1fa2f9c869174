"""Small tiles of a scene's sample, each of which is taken to have one mean."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.speckle.layout import are_powers

Patch = tuple[np.ndarray, np.ndarray]  # Matrices (..., element), and which of them are present.

_SIDES = {1: 128, 2: 18, 3: 11}  # About so long, for so many spatial axes.
_MOST_VALUES = 3 * 2**16  # In all tiles. They give the looks to about 1%.
_PAINTED_RUN = 6  # An image is seldom enlarged so far that its pixels are equal for longer.
_PAINTED_SHARE = 0.1  # Of a tile's pixels in such runs.


class Tiles(NamedTuple):
    packing: Packing
    values: np.ndarray  # (tile, a side for each axis, element), with zeros where they do not count.
    present: np.ndarray
    means: np.ndarray  # (tile, element)

    @classmethod
    def of(cls, patches: Sequence[Patch], axes: Sequence[int], packing: Packing) -> "Tiles":
        values, present = _fullest(patches, axes, packing)
        if not are_powers(packing):
            diagonal = values[..., packing.diagonal]
            with np.errstate(invalid="ignore"):
                present &= (diagonal >= 0).all(axis=-1) & diagonal.any(axis=-1)
        kept = present.any(axis=tuple(range(1, present.ndim)))
        tiles = cls(packing, np.where(present[..., None], values, 0)[kept], present[kept], means=np.empty(0))
        if not kept.any():
            return tiles
        return tiles._replace(means=_typical(tiles._sizes(), tiles.present.reshape(len(tiles.values), -1), packing))

    def _sizes(self) -> np.ndarray:
        """Return the matrices as (tile, pixel, element), and powers without their sign."""
        flat = self.values.reshape(len(self.values), -1, self.packing.size)
        return np.abs(flat) if are_powers(self.packing) else flat

    def unit(self) -> np.ndarray:
        """Return a matrix that is typical of them all."""
        return _typical(self.means[None], np.ones((1, len(self.means)), bool), self.packing)[0]

    def evenest(self, share: float) -> "Tiles":
        """Return that share of the tiles whose power varies least, of those that were not painted with one value."""
        powers = _powers(self._sizes(), self.means, self.packing).reshape(self.present.shape)
        inner = tuple(range(1, powers.ndim))
        is_painted = np.zeros(len(powers), bool)
        for axis in inner:
            line = np.moveaxis(np.where(self.present, powers, np.nan), axis, -1)
            if run := min(_PAINTED_RUN, powers.shape[axis] // 2):
                first = line[..., :-run]
                is_in_run = (first == line[..., run:]) & (first == line[..., 1:][..., : first.shape[-1]])
                is_painted |= is_in_run.mean(axis=inner) > _PAINTED_SHARE
        spread = np.log(np.maximum(powers, 1e-30)).var(axis=inner, where=self.present)
        candidates = np.flatnonzero(~is_painted)
        chosen = candidates[np.argsort(spread[candidates], kind="stable")[: math.ceil(len(candidates) * share)]]
        return Tiles(self.packing, self.values[chosen], self.present[chosen], self.means[chosen])

    def shapes(self) -> np.ndarray:
        """Return the matrices whitened by their tile's mean and scaled to a trace of 1, as vectors of their length."""
        out = np.empty(self.values.shape)
        members = self.present[0].size
        launch(_shape, self.packing, (len(out), members), self.values, self.means, members, out)
        out[~self.present] = 0
        return np.nan_to_num(out * np.sqrt(_multiplicity(self.packing))).clip(-1e3, 1e3)


def _fullest(patches: Sequence[Patch], axes: Sequence[int], packing: Packing) -> Patch:
    """Cut the patches into tiles, and draw evenly from those that are over half as full as the fullest."""
    shape = patches[0][1].shape
    every_axis = tuple(range(len(shape)))
    usual = _SIDES.get(len(axes), 5)
    sides = [length // max(round(length / usual), 1) if axis in axes else 1 for axis, length in enumerate(shape)]
    corners = tuple(slice(None, None, side) for side in sides)
    found = []
    for patch in patches:
        blocks, marks = (sliding_window_view(array, sides, every_axis)[corners] for array in patch)
        counts = marks.sum(axis=tuple(range(len(shape), marks.ndim)))
        found += [(counts[at], blocks[at], marks[at]) for at in np.ndindex(counts.shape)]
    fullest = max(count for count, _, _ in found)
    found = [tile for tile in found if tile[0] > fullest / 2]
    most = max(4, _MOST_VALUES // (math.prod(sides) * packing.size))
    drawn = [found[i] for i in np.unique(np.linspace(0, len(found) - 1, min(most, len(found))).astype(int))]
    tile_shape = [sides[axis] for axis in sorted(axes)]
    values = np.array([np.moveaxis(block, 0, -1) for _, block, _ in drawn], float)
    present = np.array([marks for _, _, marks in drawn], bool)
    return values.reshape(-1, *tile_shape, packing.size), present.reshape(-1, *tile_shape)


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


def _shape(pixels: Pixels, tiles: Array, means: Array, members: int, out: Array) -> None:
    size = pixels.packing.size
    at = (pixels.row * members + pixels.at) * size
    whitened = pixels.load(means, pixels.row * size).whitener().whiten(pixels.load(tiles, at))
    (whitened * (1.0 / whitened.trace())).store(out, at)
