"""Whether a pixel's Wishart matrices are equal over its dates, and between which dates they change.

For k dates the statistic is D = k log det(their mean) − Σ log det, which is −log Q over the looks (Conradsen, Nielsen
and Skriver, 2016). It is the sum of the paper's sequential factors, each of which tests a date against those before.
"""

import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Columns, Pixels, batch_size, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import USABLE, Rule, validity_in


class _Series(NamedTuple):
    """Matrices (dates, pixels, element)."""

    array: Array
    dates: Position
    stride: Position
    rule: Rule

    @classmethod
    def of(cls, series: np.ndarray, rule: Rule) -> "_Series":
        return cls(series, len(series), math.prod(series.shape[1:]), rule)

    def at(self, pixels: Pixels, date: Position, pixel: Position) -> tuple[Matrix, Value]:
        """The matrix, and 1. Or where it cannot be used, the identity and 0."""
        matrix = pixels.load(self.array, pixel * pixels.packing.size + date * self.stride)
        return where(validity_in(matrix, self.rule) == USABLE, (matrix, 1.0), (pixels.identity, 0.0))


def _logdet_of_mean(total: Matrix, count: Value) -> Value:
    """Times the count, so 0 for none."""
    return where(count > 0.0, count * (total * (1.0 / count)).logdet(), 0.0)


def _omnibus(pixels: Pixels, series: _Series, out: Columns) -> None:
    def add(date: Position, sums: tuple[Matrix, Value, Value]) -> tuple[Matrix, Value, Value]:
        matrix, weight = series.at(pixels, date, pixels.at)
        return sums[0] + matrix * weight, sums[1] + weight, sums[2] + matrix.logdet()

    total, count, logdets = fold(series.dates, add, (pixels.identity * 0.0, 0.0, 0.0))
    out.put(pixels, 0, np.maximum(_logdet_of_mean(total, count) - logdets, 0.0))
    out.put(pixels, 1, count)


def omnibus(series: np.ndarray, rule: Rule) -> np.ndarray:
    """D, and how many dates could be used, for each pixel of (dates, pixels, element)."""
    out = Columns.empty(2, series.shape[1], rule.packing)
    launch(_omnibus, rule.packing, (1, series.shape[1]), _Series.of(series, rule), out)
    return out.array[:, : series.shape[1]]


class _Split(NamedTuple):
    """The best split of the dates before some date into runs."""

    cost: Value
    runs: Value
    first: Value  # The date that starts the second run.


def _split(pixels: Pixels, series: _Series, chosen: Array, price: Value, scratch: Columns, out: Columns) -> None:
    size, pixel = pixels.packing.size, chosen[pixels.at]

    def slot(date: Position, plane: int) -> Position:
        return pixels.lane + (date * (size + 4) + plane) * scratch.width

    def best_before(end: Position, end_date: Value, least_runs: float) -> _Split:
        def extend(back: Position, state: tuple[Matrix, Value, Value, _Split]) -> tuple[Matrix, Value, Value, _Split]:
            start, (total, count, date, best) = end + back * -1 + -1, state
            weight, before = scratch.array[slot(start, 3)], _Split(*(scratch.array[slot(start, i)] for i in range(3)))
            total, count = total + pixels.load(scratch.array, slot(start, 4), scratch.width), count + weight
            first = where(before.runs == 1.0, date, before.first)
            tried = _Split(before.cost + _logdet_of_mean(total, count) + price, before.runs + 1.0, first)
            is_better = (weight > 0.0) & (tried.runs >= least_runs) & (tried.cost < best.cost)
            return total, count, date - 1.0, where(is_better, tried, best)

        best = fold(end, extend, (pixels.identity * 0.0, 0.0, end_date - 1.0, _Split(math.inf, 0.0, 0.0)))[3]
        return best._replace(cost=where(best.runs > 0.0, best.cost, 0.0))

    def add(date: Position, number: Value) -> Value:
        matrix, weight = series.at(pixels, date, pixel)
        for plane, value in enumerate([*best_before(date, number, 1.0), weight]):
            scratch.array[slot(date, plane)] = value
        (matrix * weight).store(scratch.array, slot(date, 4), scratch.width)
        return number + 1.0

    best = best_before(series.dates, fold(series.dates, add, 0.0), 2.0)
    out.put(pixels, 0, best.first)
    out.put(pixels, 1, best.runs - 1.0)


def changes(series: np.ndarray, chosen: np.ndarray, price: float, rule: Rule) -> np.ndarray:
    """The date of the first change and the number of them, for the `chosen` pixels, which have at least one.

    The dates are split into the runs that leave the least of D, at a `price` for each run. Stopping at the first
    factor that is large would date a change too early by each false alarm before it, and too late by a miss.
    """
    lanes, out = batch_size(rule.packing), Columns.empty(2, len(chosen), rule.packing)
    scratch = Columns(np.empty((len(series) * (rule.packing.size + 4), lanes)), lanes)
    launch(_split, rule.packing, (1, len(chosen)), _Series.of(series, rule), chosen, float(price), scratch, out)
    return out.array[:, : len(chosen)]
