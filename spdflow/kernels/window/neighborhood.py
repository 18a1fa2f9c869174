"""The samples in a pixel's window: their weights, their average and their power."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, each, fold, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.descent import Totals, descend, term
from spdflow.kernels.matrix.geometry import bhattacharyya_square
from spdflow.kernels.matrix.validity import MISSING, UNUSABLE, USABLE, is_definite
from spdflow.kernels.window.planes import VALIDITY, Pixel, Site

LOGDET, POWER, ELEMENTS = range(VALIDITY + 1, VALIDITY + 4)  # The planes.

# Two samples can tie as medoid. The center wins, and then the smaller determinant, whatever the order of the axes.
_CENTER_BONUS = 1e-9
TIE_BREAK = 1e-12


def blank(packing: Packing, dtype: DTypeLike) -> np.ndarray:
    """The planes of a missing pixel. They hold the identity, since a weight of zero does not cancel a NaN."""
    return np.concatenate([np.zeros(ELEMENTS), packing.pack(np.eye(packing.n))]).astype(dtype)


def fill(site: Site, pixel: Pixel, enter: Callable[[Matrix], Matrix], takes_unusable: bool) -> None:
    matrix, validity, _ = pixel
    kept = where(validity >= (UNUSABLE if takes_unusable else USABLE), matrix, site.pixels.identity)
    site[LOGDET] = where(validity == USABLE, kept.logdet(), 0.0)
    site[POWER] = where(validity > MISSING, matrix.trace(), 0.0)
    site.put_matrix(ELEMENTS, enter(kept))


class Window(NamedTuple):
    """`Taps` in the planes, with `scratch` for two weights of each sample of each of `batch` pixels."""

    offsets: Array
    weights: Array
    samples: Position
    candidates: Position
    scratch: Array
    batch: Position


class Neighborhood:
    """Call `weigh` first. It keeps two weights for each sample: for the average and for the power."""

    def __init__(self, site: Site, window: Window) -> None:
        self._site, self._window, self._count, self._scratch = site, window, window.samples, window.scratch
        self._normalize: Value = None

    def _sample(self, k: Position) -> Site:
        """Sample 0 is the pixel itself."""
        return self._site.moved(self._window.offsets[k])

    def _slot(self, k: Position, which: int) -> Position:
        return self._site.pixels.lane + (k * 2 + which) * self._window.batch

    def _weight(self, k: Position) -> Value:
        return self._scratch[self._slot(k, 0)] * self._normalize

    def weigh(self, least_validity: int, power: bool) -> Value:
        """Work out the weights, and return their sum."""

        def one(k: Position, total: Value) -> Value:
            weight, validity = self._window.weights[k], self._sample(k)[VALIDITY]
            if power:
                self._scratch[self._slot(k, 1)] = where(validity > MISSING, weight, 0.0)
            weight = where(validity >= least_validity, weight, 0.0)
            self._scratch[self._slot(k, 0)] = weight
            return total + weight

        total = fold(self._count, one, 0.0)
        self._normalize = where(total > 0.0, 1.0 / total, 0.0)
        return total

    def solve(self, average: Average, found: Value, tol: Value, epsilon: Value) -> tuple[Matrix, Value]:
        """The average for each pixel that found samples, and whether it converged."""
        identity = self._site.pixels.identity
        start = where(
            found,
            self._medoid() if average.median else self.mean(lambda sample, w: sample.matrix(ELEMENTS) * w),
            identity,
        )
        if average.geometry is None:
            return average.leave(start), np.True_

        def totals_at(_: Matrix, whitener: Any) -> Totals:
            def part(k: Position) -> Totals:
                return term(average, whitener, self._sample(k).matrix(ELEMENTS), self._weight(k), tol)

            return fold(self._count, lambda k, totals: totals.merge(part(k)), part(0).emptied())

        solvable = found & is_definite(start, epsilon) if average.takes_unusable else found
        solution = descend(average, totals_at, start, ~solvable, tol)
        return average.leave(solution.point), solution.converged

    def mean(self, term: Callable[[Site, Value], Any]) -> Any:
        """The weighted mean of matrices or numbers. `term(sample, weight)` gives a sample's, times its weight."""

        def add(k: Position, total: Any) -> Any:
            return each(operator.add, total, term(self._sample(k), self._scratch[self._slot(k, 0)]))

        nothing = each(lambda _: 0.0, term(self._sample(0), 0.0))
        total = fold(self._count, add, nothing)
        return tuple(part * self._normalize for part in total) if isinstance(total, tuple) else total * self._normalize

    def _medoid(self) -> Matrix:
        """The sample with the least weighted Bhattacharyya distance to the rest."""

        def consider(c: Position, best: tuple[Any, ...]) -> tuple[Any, ...]:
            matrix, logdet = self._sample(c).matrix(ELEMENTS), self._sample(c)[LOGDET]

            def add(k: Position, cost: Value) -> Value:
                other = self._sample(k)
                square = bhattacharyya_square(matrix, logdet, other.matrix(ELEMENTS), other[LOGDET])
                return cost + self._weight(k) * np.sqrt(square)

            cost = fold(self._count, add, 0.0) * best[2] + TIE_BREAK * logdet
            return (*where((self._weight(c) > 0.0) & (cost < best[0]), (cost, matrix), best[:2]), 1.0)

        return fold(self._window.candidates, consider, (math.inf, self._site.pixels.identity, 1 - _CENTER_BONUS))[1]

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
