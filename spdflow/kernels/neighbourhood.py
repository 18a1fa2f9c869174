"""The samples in a pixel's window: their weights, their average and their power."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spdflow.kernels.averages import Average
from spdflow.kernels.descent import Totals, descend, term
from spdflow.kernels.flow import Value, each, fold, where
from spdflow.kernels.geometry import bhattacharyya_square
from spdflow.kernels.launch import Matrix, Pixels
from spdflow.kernels.planes import ELEMENTS, GRADE, LOGDET, POWER
from spdflow.kernels.screen import MISSING, USABLE, is_definite

# Two samples can tie as medoid. The centre wins, and then the smaller determinant, whatever the order of the axes.
_CENTRE_BONUS = 1e-9
TIE_BREAK = 1e-12


@dataclass
class PlaneReader:
    """Reads sample k of each pixel's window. Sample 0 is the pixel itself."""

    pixels: Pixels
    planes: Any
    here: Any
    width: Any
    offsets: Any

    def plane(self, plane: int, k: Any) -> Value:
        return self.planes[self.here + self.offsets[k] + self.width * plane]

    def matrix(self, k: Any) -> Matrix:
        return self.pixels.load(self.planes, self.here + self.offsets[k] + self.width * ELEMENTS, self.width)

    def square_distance(self, matrix: Matrix, logdet: Value, k: Any) -> Value:
        return bhattacharyya_square(matrix, logdet, self.matrix(k), self.plane(LOGDET, k))


class Neighbourhood:
    """Call `weigh` first. It keeps two weights for each sample in `scratch`: for the average and for the power."""

    def __init__(self, reader: PlaneReader, count: Any, scratch: Any, batch: Any) -> None:
        self._reader, self._count, self._scratch, self._batch = reader, count, scratch, batch
        self._normalise: Value = None

    def _slot(self, k: Any, which: int) -> Any:
        return self._reader.pixels.lane + (k * 2 + which) * self._batch

    def _weight(self, k: Any) -> Value:
        return self._scratch[self._slot(k, 0)] * self._normalise

    def weigh(self, taps: Any, least_grade: int, guide: PlaneReader | None, sharpness: Value, power: bool) -> Value:
        """Work out the weights, and return their sum."""

        def one(k: Any, total: Value) -> Value:
            weight, grade = taps[k], self._reader.plane(GRADE, k)
            if guide is not None:
                comparable = (grade == USABLE) & (guide.plane(GRADE, 0) == USABLE)
                square = guide.square_distance(guide.matrix(0), guide.plane(LOGDET, 0), k)
                weight = weight * where(comparable, np.exp(-sharpness * square), 1.0)
            if power:
                self._scratch[self._slot(k, 1)] = where(grade > MISSING, weight, 0.0)
            weight = where(grade >= least_grade, weight, 0.0)
            self._scratch[self._slot(k, 0)] = weight
            return total + weight

        total = fold(self._count, one, 0.0)
        self._normalise = where(total > 0.0, 1.0 / total, 0.0)
        return total

    def solve(
        self, average: Average, found: Value, candidates: Any, tol: Value, epsilon: Value
    ) -> tuple[Matrix, Value]:
        """The average for each pixel that found samples, and whether it converged."""
        identity = self._reader.pixels.identity
        start = where(
            found,
            self._medoid(candidates) if average.median else self.mean(lambda read, k, w: read.matrix(k) * w),
            identity,
        )
        if average.geometry is None:
            return average.leave(start), np.True_

        def totals_at(_: Matrix, frame: Any) -> Totals:
            def part(k: Any) -> Totals:
                return term(average, frame, self._reader.matrix(k), self._weight(k), tol)

            return fold(self._count, lambda k, totals: totals.merge(part(k)), part(0).emptied())

        solvable = found & is_definite(start, epsilon) if average.takes_unusable else found
        solution = descend(average, totals_at, start, ~solvable, tol)
        return average.leave(solution.point), solution.converged

    def mean(self, term: Callable[[PlaneReader, Any, Value], Any]) -> Any:
        """The weighted mean of matrices or numbers. `term(reader, k, weight)` gives sample k's, times its weight."""

        def add(k: Any, total: Any) -> Any:
            return each(operator.add, total, term(self._reader, k, self._scratch[self._slot(k, 0)]))

        nothing = each(lambda _: 0.0, term(self._reader, 0, 0.0))
        total = fold(self._count, add, nothing)
        return tuple(part * self._normalise for part in total) if isinstance(total, tuple) else total * self._normalise

    def _medoid(self, candidates: Any) -> Matrix:
        """The sample with the least weighted Bhattacharyya distance to the rest."""
        read = self._reader

        def consider(c: Any, best: tuple[Any, ...]) -> tuple[Any, ...]:
            matrix, logdet = read.matrix(c), read.plane(LOGDET, c)

            def add(k: Any, cost: Value) -> Value:
                return cost + self._weight(k) * np.sqrt(read.square_distance(matrix, logdet, k))

            cost = fold(self._count, add, 0.0) * best[2] + TIE_BREAK * logdet
            return (*where((self._weight(c) > 0.0) & (cost < best[0]), (cost, matrix), best[:2]), 1.0)

        return fold(candidates, consider, (math.inf, read.pixels.identity, 1 - _CENTRE_BONUS))[1]

    def power_gain(self, own: Value, factor: Value) -> Value:
        """The samples' mean power over the average's `own`, leaving out samples more than `factor` off that mean."""

        def mean_near(level: Value) -> Value:
            def add(k: Any, sums: tuple[Value, Value]) -> tuple[Value, Value]:
                power = self._reader.plane(POWER, k)
                near = (power <= level * factor) & (power * factor >= level)
                weight = where(near, self._scratch[self._slot(k, 1)], 0.0)
                return sums[0] + weight * power, sums[1] + weight

            power, weight = fold(self._count, add, (0.0, 0.0))
            return where(weight > 0.0, power / weight, level)

        # `own` is too dark to centre the range on, so the first mean only finds the level.
        return where(own > 0.0, mean_near(mean_near(own)) / own, 1.0)
