"""Between which dates a pixel changed, and by how much.

Its dates are split into the runs that leave the least of the omnibus statistic, at a price for each run. Stopping at
the first sequential factor that is large would date a change too early by each false alarm, and too late by a miss.
"""

import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Columns, Pixels, batch_size, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import MISSING, USABLE, Rule, validity_in
from spdflow.kernels.series.local.constants import CONSTANTS
from spdflow.kernels.series.local.floor import lifted
from spdflow.kernels.series.local.layout import channel_logs
from spdflow.kernels.series.omnibus import Judged, Series
from spdflow.kernels.window.denoise.speckle.layout import Channels, are_powers, channel_count

_CLEARLY_LARGER = 2.0  # 3 dB. The end of a flood is as large as its start, and must not pass for the main change.
_LEAST_POWER = 0.05  # Of the offset. A mean power under this is lost in the thermal noise, and may be negative.


class Changes(NamedTuple):
    first: np.ndarray  # The date that starts the second run.
    total: np.ndarray  # How many.
    size: np.ndarray  # dB from the first run's mean power to the second's.
    main: np.ndarray  # The first change, unless a later one is clearly larger.
    main_size: np.ndarray


class _Split(NamedTuple):
    """The best split of the dates before some date into runs."""

    cost: Value
    runs: Value
    power: Value  # The last run's mean.
    first: Value
    first_ratio: Value
    main: Value
    main_ratio: Value

    def with_run(self, start: Value, cost: Value, power: Value) -> "_Split":
        ratio = power / self.power
        is_first = self.runs == 1.0
        is_main = is_first | (_factor(ratio) > _CLEARLY_LARGER * _factor(self.main_ratio))
        first = where(is_first, (start, ratio), (self.first, self.first_ratio))
        main = where(is_main, (start, ratio), (self.main, self.main_ratio))
        return _Split(self.cost + cost, self.runs + 1.0, power, *first, *main)


def _factor(ratio: Value) -> Value:
    return np.maximum(ratio, 1.0 / ratio)


class _Chosen(NamedTuple):
    """Some pixels. Each array has as many values for each pixel of the block as `Judged` has."""

    positions: Array
    prices: Array
    weights: Array
    offsets: Array
    stride: Position

    def channels(self, pixels: Pixels, array: Array) -> Channels:
        return tuple(array[self.positions[pixels.at] + self.stride * c] for c in range(channel_count(pixels.packing)))


def changes(series: np.ndarray, chosen: np.ndarray, judged: Judged, rule: Rule) -> Changes:
    """Split the `chosen` pixels of (dates, pixels, element), each of which has at least one change."""
    lanes = batch_size(rule.packing)
    planes_per_date = len(_Split._fields) + 1 + rule.packing.size
    scratch = Columns(np.empty((len(series) * planes_per_date, lanes)), lanes)
    out = Columns.empty(len(Changes._fields), len(chosen), rule.packing)
    pixels = _Chosen(chosen, judged.prices, judged.weights, judged.offsets, stride=series.shape[1])
    launch(_split, rule.packing, (1, len(chosen)), Series.of(series, rule), pixels, scratch, out)
    return Changes(*out.array[:, : len(chosen)])


def _usable(pixels: Pixels, series: Series, date: Position, pixel: Position, offsets: Channels) -> tuple[Matrix, Value]:
    """Return a date's lifted matrix and 1, or zeros if it cannot be used."""
    matrix = series.matrix(pixels, date, pixel)
    is_present = validity_in(matrix, series.rule) > MISSING
    if are_powers(pixels.packing):
        matrix = lifted(matrix, offsets, CONSTANTS)
    is_usable = is_present & (validity_in(matrix, series.rule) == USABLE)
    return where(is_usable, (matrix, 1.0), (pixels.identity * 0.0, 0.0))


def _split(pixels: Pixels, series: Series, chosen: _Chosen, scratch: Columns, out: Columns) -> None:
    pixel = chosen.positions[pixels.at]
    price = chosen.prices[pixel]
    weights = chosen.channels(pixels, chosen.weights)
    offsets = chosen.channels(pixels, chosen.offsets)
    weight_plane = len(_Split._fields)
    matrix_plane = weight_plane + 1

    def slot(date: Position, plane: int) -> Position:
        return pixels.lane + (date * (matrix_plane + pixels.packing.size) + plane) * scratch.width

    def cost_of_run(total: Matrix, count: Value) -> Value:
        logs = channel_logs(total * (1.0 / count))
        return price + count * sum(weight * log for weight, log in zip(weights, logs, strict=True))

    def best_before(end: Position, end_date: Value, least_runs: float) -> _Split:
        def extend(back: Position, state: tuple[Matrix, Value, Value, _Split]) -> tuple[Matrix, Value, Value, _Split]:
            total, count, date, best = state
            start = end + back * -1 + -1
            weight = scratch.array[slot(start, weight_plane)]
            before = _Split(*(scratch.array[slot(start, plane)] for plane in range(weight_plane)))
            total = total + pixels.load(scratch.array, slot(start, matrix_plane), scratch.width)
            count = count + weight
            power = np.maximum(total.trace() / count - sum(offsets), _LEAST_POWER * sum(offsets))
            tried = before.with_run(start=date, cost=cost_of_run(total, count), power=power)
            is_better = (weight > 0.0) & (tried.runs >= least_runs) & (tried.cost < best.cost)
            return total, count, date - 1.0, where(is_better, tried, best)

        none = _Split(cost=math.inf, runs=0.0, power=1.0, first=0.0, first_ratio=1.0, main=0.0, main_ratio=1.0)
        best = fold(end, extend, (pixels.identity * 0.0, 0.0, end_date - 1.0, none))[3]
        return best._replace(cost=where(best.runs > 0.0, best.cost, 0.0))

    def add(date: Position, number: Value) -> Value:
        matrix, weight = _usable(pixels, series, date, pixel, offsets)
        for plane, value in enumerate([*best_before(date, number, least_runs=1.0), weight]):
            scratch.array[slot(date, plane)] = value
        matrix.store(scratch.array, slot(date, matrix_plane), scratch.width)
        return number + 1.0

    best = best_before(series.dates, fold(series.dates, add, 0.0), least_runs=2.0)
    size, main_size = (10 / math.log(10) * np.log(ratio) for ratio in (best.first_ratio, best.main_ratio))
    for plane, value in enumerate([best.first, best.runs - 1.0, size, best.main, main_size]):
        out.put(pixels, plane, value)
