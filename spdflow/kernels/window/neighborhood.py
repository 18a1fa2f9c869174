"""The samples in a pixel's window: their weights, their average and their power."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, added, fold, scaled, where, zeros_like
from spdflow.kernels.backend.launch import batch_size, spare
from spdflow.kernels.backend.matrices import Matrix, Whitener
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.lanes import SINGLE, Precision
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.descent import MAX_ROUNDS, Solution, Totals, descend, term
from spdflow.kernels.matrix.quick_mean import ROUGH_TOL, Mean, quick_mean
from spdflow.kernels.matrix.validity import MISSING, USABLE, is_definite
from spdflow.kernels.window.planes import VALIDITY, Pixel, Planes, Site
from spdflow.kernels.window.taps import Taps

T = TypeVar("T")

LOGDET, POWER, ELEMENTS = range(VALIDITY + 1, VALIDITY + 4)  # The planes.

# Two samples can tie as medoid. The center wins, and then the smaller determinant, whatever the order of the axes.
_CENTER_BONUS = 1e-9
TIE_BREAK = 1e-12


def start_plane(packing: Packing) -> int:
    """The first of the planes that a median has besides, for the point that it starts from."""
    return ELEMENTS + packing.size


class Window(NamedTuple):
    """`Taps` in the planes, with `scratch` for two weights of each sample of each of `batch` pixels."""

    offsets: Array
    weights: Array
    samples: Position
    heaviest: tuple[Position, ...]
    scratch: Array
    batch: Position

    @classmethod
    def of(cls, taps: Taps, planes: Planes, packing: Packing, precision: Precision) -> "Window":
        count, dtype = len(taps.weights), precision.info.dtype
        batch = min(batch_size(packing), max(math.prod(planes.box.shape), spare(packing)))
        # Each rough step is compiled apart, which is worth it only for float32's small matrices.
        heaviest, scratch = taps.heaviest if precision is SINGLE else (), np.empty(2 * count * batch, dtype)
        return cls(taps.offsets @ planes.strides, taps.weights.astype(dtype), count, heaviest, scratch, batch)


class Neighborhood:
    """It keeps two weights for each sample: for the average, whose sum is `weight`, and for the power."""

    def __init__(self, site: Site, window: Window, least_validity: int, with_power: bool) -> None:
        self._site, self._window, self._count, self._scratch = site, window, window.samples, window.scratch

        def weigh(k: Position, total: Value) -> Value:
            weight, validity = window.weights[k], self._sample(k)[VALIDITY]
            if with_power:
                self._scratch[self._slot(k, 1)] = where(validity > MISSING, weight, 0.0)
            self._scratch[self._slot(k, 0)] = weight = where(validity >= least_validity, weight, 0.0)
            return total + weight

        self.weight = fold(self._count, weigh, 0.0)
        self._normalize = where(self.weight > 0.0, 1.0 / self.weight, 0.0)

    @staticmethod
    def blank(packing: Packing, average: Average) -> np.ndarray:
        """The planes of a missing pixel. They hold the identity, since a weight of zero does not cancel a NaN."""
        return np.concatenate([np.zeros(ELEMENTS), *[packing.pack(np.eye(packing.n))] * (1 + average.median)])

    @staticmethod
    def fill(site: Site, pixel: Pixel, enter: Callable[[Matrix], Matrix], least_validity: Value) -> None:
        matrix, validity, _ = pixel
        kept = where(validity >= least_validity, matrix, site.pixels.identity)
        site[LOGDET] = where(validity == USABLE, kept.logdet(), 0.0)
        site[POWER] = where(validity > MISSING, matrix.trace(), 0.0)
        site.put_matrix(ELEMENTS, enter(kept))

    def _sample(self, k: Position) -> Site:
        """Sample 0 is the pixel itself."""
        return self._site.moved(self._window.offsets[k])

    def _slot(self, k: Position, which: int) -> Position:
        return self._site.pixels.lane + (k * 2 + which) * self._window.batch

    def _weight(self, k: Position) -> Value:
        return self._scratch[self._slot(k, 0)] * self._normalize

    def _mean(self, term: Callable[[Site], T], count: Position) -> T:
        """Of matrices or numbers. Only the first `count` samples add to it."""

        def add(k: Position, total: T) -> T:
            weight = self._scratch[self._slot(k, 0)]
            return added(total, scaled(term(self._sample(k)), weight))

        return scaled(fold(count, add, zeros_like(term(self._sample(0)))), self._normalize)

    def quick_mean(self, found: Value, tol: Value) -> tuple[Matrix, Value]:
        def mean_of(count: Position) -> Mean:
            return lambda function: self._mean(lambda sample: function(sample.matrix(ELEMENTS)), count)

        arithmetic, logdet = self._mean(lambda sample: (sample.matrix(ELEMENTS), sample[LOGDET]), self._count)
        rough = list(map(mean_of, self._window.heaviest))
        return quick_mean(mean_of(self._count), arithmetic, logdet, found, tol, rough)[:2]

    def solve(self, average: Average, found: Value, tol: Value, epsilon: Value) -> tuple[Matrix, Value]:
        """The average for each pixel that found samples, and whether it converged. A median goes on from its start."""
        if average.median:
            start = self._site.matrix(start_plane(self._site.pixels.packing))
        else:
            start = self._mean(lambda sample: sample.matrix(ELEMENTS), self._count)
        start = where(found, start, self._site.pixels.identity)
        if average.geometry is None:
            return average.leave(start), np.True_
        if average.starts_from_quick_mean:
            rough, is_near = self.quick_mean(found, ROUGH_TOL)
            start = where(is_near, rough, start)
        solvable = found & is_definite(start, epsilon) if average.takes_unusable else found
        solution = self.descend(average, start, ~solvable, tol)
        return average.leave(solution.point), solution.converged

    def descend(self, average: Average, start: Matrix, idle: Value, tol: Value, most: int = MAX_ROUNDS) -> Solution:
        def totals_at(_: Matrix, whitener: Whitener) -> Totals:
            def part(k: Position) -> Totals:
                return term(average, whitener, self._sample(k).matrix(ELEMENTS), self._weight(k), tol)

            return fold(self._count, lambda k, totals: totals.merge(part(k)), part(0).emptied())

        return descend(average, totals_at, start, idle, tol, most)

    def medoid(self, distance: Callable[[Position, Position], Value], candidates: Position) -> Matrix:
        """Of the first samples, that with the least weighted `distance` to all. It takes the numbers of two."""

        def consider(c: Position, best: tuple[Value, Matrix, Value]) -> tuple[Value, Matrix, Value]:
            cost = fold(self._count, lambda k, cost: cost + self._scratch[self._slot(k, 0)] * distance(c, k), 0.0)
            cost = cost * self._normalize * best[2] + TIE_BREAK * self._sample(c)[LOGDET]
            is_better = (self._weight(c) > 0.0) & (cost < best[0])
            least, medoid = where(is_better, (cost, self._sample(c).matrix(ELEMENTS)), best[:2])
            return least, medoid, 1.0

        return fold(candidates, consider, (math.inf, self._site.pixels.identity, 1 - _CENTER_BONUS))[1]

    def power_gain(self, own: Value, factor: Value) -> Value:
        """The samples' mean power over the average's `own`, leaving out samples more than `factor` off that mean."""

        def mean_near(level: Value) -> Value:
            def add(k: Position, sums: tuple[Value, Value]) -> tuple[Value, Value]:
                power = self._sample(k)[POWER]
                near = (power <= level * factor) & (power * factor >= level)
                weight = where(near, self._scratch[self._slot(k, 1)], 0.0)
                return sums[0] + weight * power, sums[1] + weight

            power, weight = fold(self._count, add, (0.0, 0.0))
            return where(weight > 0.0, power / weight, level)

        # `own` is too dark to center the range on, so the first mean only finds the level.
        return where(own > 0.0, mean_near(mean_near(own)) / own, 1.0)
