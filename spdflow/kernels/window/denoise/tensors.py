"""The default filter for diffusion tensors, in which neighbors differ more by anatomy than by noise.

A voxel's detail is its departure from the mean round it. Anatomy moves the details of a neighborhood along a few
directions at a time, and noise along all. So the harmonic mean of their covariance's eigenvalues measures the noise
there, and a Wiener filter removes from each direction only the share that this explains. Where a scan is mostly noise,
two more passes average the neighbors that then differ by no more than noise.

Noise is taken to be even in the affine-invariant metric at the local mean. A fourth-order tensor is filtered with the
weights that its second-order part gives.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.small import Small
from spdflow.kernels.matrix.validity import UNUSABLE, USABLE, Rule, clipped
from spdflow.kernels.window.denoise.passes import (
    DATA,
    STATUS,
    WEIGHT,
    Around,
    Canvas,
    Verdict,
    admit,
    is_hole,
    is_nearly_definite,
    is_wanted,
)
from spdflow.kernels.window.planes import VALIDITY, Pixel, Site
from spdflow.kernels.window.taps import Taps, make_taps

_TENSOR, _COVARIANCE = Packing(3), Packing(6)
_ALIEN = 8.0  # Voxels further apart in diffusivity than this ignore each other. Fluid and tissue are 5 apart.

# Chosen together, on halves of two real scans and on simulated ones: see docs/accuracy.md.
_SIGMA = 0.59  # Of the local mean, in voxels.
_OWN_WEIGHT = 0.13  # In the covariance, so that a voxel cannot vouch for its own noise.
_ANISOTROPY_WEIGHT = 0.06
_STRENGTH, _STRENGTH_FALL = 7.2, 2.4  # The noise is counted so many times over, and that falls as exp(−anatomy²).
_LIMIT, _LIMIT_FALL = 0.75, 5.0  # Likewise, the squared distance at which a neighbor's weight is 0, over the noise's.


class _Planes(NamedTuple):
    """Those after the matrices of DATA. `first` and `second` each hold a matrix and then its variance."""

    size: Position
    detail: Position
    noise: Position
    unevenness: Position
    first: Position
    second: Position
    end: Position

    @classmethod
    def of(cls, packing: Packing) -> "_Planes":
        start, size = DATA + packing.size, packing.size
        # The details are done with by the time that `second` is written.
        return cls(start, start + 3, start + 1, start + 2, start + size + 4, start + 3, start + 2 * size + 5)


@dataclass(frozen=True, eq=False)
class TensorDenoiser:
    """`nearness` is as for `SpeckleDenoiser`, and `anatomy` the scene's unevenness beyond that of pure noise."""

    rule: Rule
    unit: float
    nearness: np.ndarray
    anatomy: float = math.inf

    def _taps(self, radius: int = 1) -> Taps:
        return make_taps(((self.nearness > 0) * radius).tolist())

    @functools.cached_property
    def _near(self) -> Taps:
        offsets = self._taps().offsets
        squares = offsets**2 @ np.divide(1, self.nearness, out=np.zeros(len(self.nearness)), where=self.nearness > 0)
        return Taps(offsets, np.exp(-squares / (2 * _SIGMA**2)))

    @functools.cached_property
    def _patch(self) -> Taps:
        """About 26 neighbors, for a covariance of six numbers."""
        offsets = self._taps({1: 13, 2: 2}.get(self._axes, 1)).offsets
        return Taps(offsets, np.where(offsets.any(axis=1), 1.0, _OWN_WEIGHT))

    @property
    def pure_noise(self) -> float:
        """The unevenness that noise alone gives: the log of the eigenvalues' mean over their harmonic mean."""
        return {1: 0.55, 2: 0.48}.get(self._axes, 0.37)

    @property
    def _axes(self) -> int:
        return int(np.count_nonzero(self.nearness))

    @property
    def detail_share(self) -> float:
        """The share of the noise's variance that is in the details, where it is measured."""
        weights = self._near.weights / self._near.weights.sum()
        return max(float(1 - 2 * weights[0] + weights @ weights), 0.1)

    @property
    def _limit(self) -> float:
        return _LIMIT / self.detail_share * math.exp(-_LIMIT_FALL * self.anatomy**2)

    @functools.cached_property
    def _averages(self) -> list[Taps]:
        offsets = self._taps().offsets
        weights = (self.nearness ** np.abs(offsets)).prod(axis=1)
        steps = {1: (1, 2, 4, 8), 2: (1, 2, 3)}.get(self._axes, (1, 2))
        return [Taps(offsets[1:] * step, weights[1:]) for step in steps if self._limit > 0.04 * step]

    @property
    def reads(self) -> list[Taps]:
        return [self._near, self._patch, self._patch, *self._averages]

    def _measured(self, block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> tuple[Canvas, _Planes]:
        planes = _Planes.of(self.rule.packing)
        canvas = Canvas(block, core, self, planes.end)
        canvas.planes.lay_out(block, mask, self.rule, _start, self.unit, planes)
        canvas.run(_subtract_mean, self._near, range(STATUS, planes.first), canvas.around(self._near), planes)
        canvas.run(_measure, self._patch, range(DATA, planes.first), canvas.around(self._patch), planes)
        return canvas, planes

    def measure(self, block: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """(3, voxels): the log of the noise's variance, the unevenness, and the share of usable voxels round each."""
        canvas, planes = self._measured(block, mask, (slice(None),) * (block.ndim - 1))
        canvas.run(_count_usable, None, [], canvas.around(self._patch), planes.first)
        found = canvas.planes.values([planes.noise, planes.unevenness, planes.first, WEIGHT])
        return found[:3, found[3] > 0]

    def filter(self, block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> tuple[Canvas, int]:
        canvas, planes = self._measured(block, mask, core)
        strength = _STRENGTH * math.exp(-_STRENGTH_FALL * self.anatomy**2)
        canvas.run(_wiener, self._patch, range(DATA, planes.end), canvas.around(self._patch), planes, strength)
        source, target = planes.first, planes.second
        for taps in self._averages:
            canvas.run(
                _average, taps, range(planes.second, planes.end), canvas.around(taps), self._limit, source, target
            )
            source, target = target, source
        return canvas, source


def _second_order(matrix: Matrix) -> Small:
    """A tensor as it is. Of a fourth-order one's 6×6 matrix, its product with the identity."""
    assert isinstance(matrix, Small)
    if matrix.n == 3:
        return matrix
    sums = [sum(row[e].re for e in _TENSOR.diagonal) for row in matrix.rows()]
    return Small(_TENSOR, [x if e in _TENSOR.diagonal else x * math.sqrt(0.5) for e, x in enumerate(sums)])


def _start(site: Site, pixel: Pixel, unit: Value, planes: _Planes) -> None:
    """Noise takes the least eigenvalue of a thin tensor below zero. Raised again, that tensor is data."""
    matrix, is_unusable = pixel.matrix * (1.0 / unit), pixel.validity == UNUSABLE
    tensor = _second_order(matrix)
    is_lost = is_unusable & ~(is_nearly_definite(tensor) & (tensor.trace() > 0.3))
    # No fit gives an exactly round tensor. It is a background that a tool painted, as ANTs does.
    uneven = tensor + -tensor.parts[0]
    is_round = ~uneven.any_element(lambda value: abs(value) > 0.0)
    matrix = when(is_unusable & ~is_lost, lambda: clipped(matrix), matrix)
    site[planes.size] = _second_order(admit(site, pixel, Verdict(matrix, is_lost, is_unusable, is_round))).trace()


def _kinship(site: Site, other: Site, planes: _Planes) -> Value:
    """1 if another voxel is data that may be compared with this one, and otherwise 0."""
    own, theirs = site[planes.size], other[planes.size]
    return where((own < _ALIEN * theirs) & (theirs < _ALIEN * own), 1.0, 0.0)


def _subtract_mean(site: Site, near: Around, planes: _Planes) -> None:
    own = site.matrix(DATA)

    def detail() -> Matrix:
        hole = is_hole(site)

        def add(sums: tuple[Value, Matrix], other: Site, weight: Value) -> tuple[Value, Matrix]:
            weight = weight * where(hole, other[WEIGHT], _kinship(site, other, planes))
            return sums[0] + weight, sums[1] + (own - other.matrix(DATA)) * weight

        total, gaps = near.fold(site, add, (1e-30, own * 0.0))
        return gaps * (1.0 / total)

    site.put_matrix(planes.detail, when(is_wanted(site), detail, own * 0.0))


def _outer(tensor: Small, weight: Value) -> Small:
    weighted = [part * weight for part in tensor.parts]
    return Small(_COVARIANCE, [weighted[i] * tensor.parts[j] for i, j, _ in _COVARIANCE.entries])


def _applied(covariance: Small, vector: list[Value] | tuple[Value, ...]) -> list[Value]:
    return [sum(entry.re * x for entry, x in zip(row, vector, strict=True)) for row in covariance.rows()]


def _rounded(tensor: Small, share: Value) -> Small:
    """Nearer to a sphere: a fit mixes the noise of its directions."""
    return (tensor + share * np.sqrt(tensor.dot(tensor) * (1 / 3))) * (1.0 / (1.0 + share))


def _even_noise(mean: Small) -> Small:
    """The covariance of a tensor's six numbers under noise of variance 1 in the affine-invariant metric at `mean`."""
    m, pairs = [[entry.re for entry in row] for row in mean.rows()], [entry[:2] for entry in _TENSOR.entries]
    indices = ((*pairs[a], *pairs[b]) for a, b, _ in _COVARIANCE.entries)
    return Small(_COVARIANCE, [0.5 * (m[i][k] * m[j][h] + m[i][h] * m[j][k]) for i, j, k, h in indices])


def _covariances(site: Site, patch: Around, planes: _Planes) -> tuple[Small, Small, Value]:
    """Of the details round a voxel, and of even noise there. Also the sum of the weights."""

    def add(sums: tuple[Value, Small], other: Site, weight: Value) -> tuple[Value, Small]:
        weight = weight * _kinship(site, other, planes)
        return sums[0] + weight, sums[1] + _outer(_second_order(other.matrix(planes.detail)), weight)

    total, products = patch.fold(site, add, (1e-30, Small(_COVARIANCE, [0.0] * _COVARIANCE.size)))
    mean = _second_order(site.matrix(DATA) - site.matrix(planes.detail))
    noise = _even_noise(_rounded(mean, 0.045))
    details = products * (1.0 / total)
    # So that single precision can invert it.
    return details + noise * (1e-5 * details.trace() / noise.trace() + 1e-14), noise, total


def _measure(site: Site, patch: Around, planes: _Planes) -> None:
    def measured() -> tuple[Value, Value]:
        details, noise, count = _covariances(site, patch, planes)
        # The fewer the samples, as at a border, the lower their harmonic mean. This is 1 for 26.
        harmonic = 6.0 / details.inverse().dot(noise) * (0.73 / np.maximum(1.0 - 7.0 / count, 0.15))
        found = np.log(harmonic), np.log(details.dot(noise.inverse()) / (6.0 * harmonic))
        return where(abs(found[0]) < math.inf, found, (-32.0, 10.0))

    site[planes.noise], site[planes.unevenness] = when(site[WEIGHT] > 0.0, measured, (0.0, 0.0))


def _count_usable(site: Site, patch: Around, plane: Position) -> None:
    def add(sums: tuple[Value, Value], other: Site, _: Value) -> tuple[Value, Value]:
        return sums[0] + 1.0, sums[1] + where(other[VALIDITY] == USABLE, other[WEIGHT], 0.0)

    count, usable = patch.fold(site, add, (0.0, 0.0))
    site[plane] = usable / count


def _wiener(site: Site, patch: Around, planes: _Planes, strength: Value) -> None:
    own, detail = site.matrix(DATA), site.matrix(planes.detail)

    def filtered() -> tuple[Matrix, Value]:
        def add(sums: tuple[Value, Value], other: Site, _: Value) -> tuple[Value, Value]:
            weight = _kinship(site, other, planes)
            return sums[0] + weight, sums[1] + weight * other[planes.noise]

        count, logs = patch.fold(site, add, (0.0, 0.0))
        variance = np.exp(logs / count)
        details, noise, total = _covariances(site, patch, planes)
        noise = noise * (variance * strength)
        # Averaging makes tensors rounder. Counting anisotropy itself as anatomy keeps the FA.
        midway = own - detail * 0.5
        anisotropy = midway + -(_second_order(midway).trace() * (1 / 3))
        whole = details + noise + _outer(_second_order(anisotropy), _ANISOTROPY_WEIGHT)
        solved = _applied(whole.inverse(), _second_order(detail).parts)
        if own.n == 3:
            removed = own.like(_applied(noise, solved))
        else:  # The same, as the detail less what is kept of it: a sum of matrices, which may be of any order.

            def kept(matrix: Matrix, weight: Value) -> Matrix:
                return matrix * (weight * sum(x * y for x, y in zip(_second_order(matrix).parts, solved, strict=True)))

            def keep(sum_: Matrix, other: Site, weight: Value) -> Matrix:
                return sum_ + kept(other.matrix(planes.detail), weight * _kinship(site, other, planes) / total)

            removed = where(
                strength > 0.0, detail - patch.fold(site, keep, kept(anisotropy, _ANISOTROPY_WEIGHT)), own * 0.0
            )
        return where(abs(removed.dot(removed)) < math.inf, own - removed, own), variance

    # A hole holds zeros, so this is the mean round it.
    result, variance = when(site[WEIGHT] > 0.0, filtered, (own - detail, 0.0))
    site.put_matrix(planes.first, result)
    site[planes.first + own.packing.size] = variance


def _average(site: Site, around: Around, limit: Value, source: Position, target: Position) -> None:
    own, size = site.matrix(source), site.pixels.packing.size
    variance = site[source + size]

    def averaged() -> tuple[Matrix, Value]:
        whitener, power = _rounded(_second_order(own), 0.7).whitener(), _second_order(own).trace()

        def add(sums: tuple[Value, Value, Matrix], other: Site, weight: Value) -> tuple[Value, Value, Matrix]:
            gap = other.matrix(source) - own
            seen = whitener.whiten(_second_order(gap))
            # At the pair's mean size, or a large tensor would take in small ones that do not take it in.
            between = power + 0.5 * _second_order(gap).trace()
            allowed = 6.0 * limit * (variance + other[source + size]) * between * between
            share = 1.0 - seen.dot(seen) * (power * power) / allowed
            weight = where(share > 0.0, share * weight, 0.0) * other[WEIGHT]
            return sums[0] + weight, sums[1] + weight * weight, sums[2] + gap * weight

        total, squares, gaps = around.fold(site, add, (1.0, 1.0, own * 0.0))
        return own + gaps * (1.0 / total), variance * np.sqrt(squares) / total

    result, variance = when(site[WEIGHT] > 0.0, averaged, (own, variance))
    site.put_matrix(target, result)
    site[target + size] = variance
