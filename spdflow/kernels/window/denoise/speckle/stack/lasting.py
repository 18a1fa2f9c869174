"""The mean of a stack's dates, without what happened on only some of them.

Each date is first brought to the dates' median level, so that a bright season counts no more than a dark one, and a
flood leaves no step. A level is a local mean of the power's fourth root, which a ship hardly moves.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Columns, Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import Rule, is_present
from spdflow.kernels.window.denoise.passes import precision_for, relative
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.correlation import Speckle
from spdflow.kernels.window.denoise.speckle.layout import are_powers, channel_powers

REACH = 8  # The two radii together.
_SURROUNDINGS_RADIUS = 5  # Wider than most ships.
_LEVEL_RADIUS = 3  # A smaller window would take a pixel's own speckle for its level.
_ROOT_PER_DECIBEL = math.log(10) / 40


class Means(NamedTuple):
    """Relative to the scene's unit, and NaN where no date has data."""

    whole: np.ndarray
    weights: np.ndarray  # How many dates each pixel counts for.
    halves: np.ndarray  # Of the even dates and of the odd ones, along the axis of dates. They differ by speckle alone.


def means_of(dates: np.ndarray, spatial: np.ndarray, rule: Rule, noise: Speckle, constants: Constants) -> Means:
    """Average a contiguous array (date, ..., element). `spatial` says of each axis whether it is filtered."""
    count, *shape, size = dates.shape
    pixels = math.prod(shape)
    precision = precision_for(dates.dtype, rule.packing)
    roots = Columns.empty(count, pixels, rule.packing, dates.dtype)
    levels = Columns.empty(count, pixels, rule.packing, dates.dtype)

    def write_levels(radius: int) -> None:
        for root, level in zip(roots.array, levels.array, strict=True):
            level[:pixels] = local_mean(root[:pixels].reshape(shape), spatial[1:], radius).ravel()

    series = _Series(dates, levels, count, stride=pixels * size, unit=noise.unit)
    for number in range(count):
        launch(_write_root, rule.packing, (1, pixels), series, number, rule, roots, precision=precision)
    write_levels(_SURROUNDINGS_RADIUS)
    variance = noise.variance / noise.rank
    by_chance = 1 + constants.passing_deviations * math.sqrt(variance) + constants.passing_tail * variance
    launch(_drop_passing, rule.packing, (1, pixels), series, roots, by_chance**0.25, constants, precision=precision)
    write_levels(_LEVEL_RADIUS)
    means = np.empty((3, *shape, size), dates.dtype)
    weights = np.empty((1, *shape), dates.dtype)
    launch(_average, rule.packing, (1, pixels), series, constants, means, weights, precision=precision)
    return Means(whole=means[:1], weights=weights, halves=means[1:])


def local_mean(values: np.ndarray, spatial: np.ndarray, radius: int) -> np.ndarray:
    """Return the mean of the positive values in a box round each positive value, and 0 for the others."""
    is_positive = values > 0
    sums = np.stack([values, is_positive], dtype=values.dtype)
    for axis in 1 + np.flatnonzero(spatial):
        # SciPy's running sums would round differently for each chunk.
        source = np.moveaxis(sums, axis, 0)
        target = source.copy(order="K")
        for step in range(1, radius + 1):
            target[step:] += source[:-step]
            target[:-step] += source[step:]
        sums = np.moveaxis(target, 0, axis)
    return np.divide(sums[0], sums[1], out=np.zeros_like(values), where=is_positive)


def root_of(matrix: Matrix) -> Value:
    """Return the fourth root of the mean size of a matrix's powers."""
    powers = channel_powers(matrix)
    sizes = map(abs, powers) if are_powers(matrix.packing) else (np.maximum(powers[0], 0.0),)
    return np.sqrt(np.sqrt(sum(sizes) * (1 / len(powers))))


class _Series(NamedTuple):
    dates: Array
    levels: Columns  # 0 where a date has no data.
    count: Position
    stride: Position
    unit: Array

    def matrix(self, pixels: Pixels, date: Position) -> Matrix:
        return relative(
            pixels, pixels.load(self.dates, pixels.at * pixels.packing.size + date * self.stride), self.unit
        )


def _write_root(pixels: Pixels, series: _Series, date: Position, rule: Rule, roots: Columns) -> None:
    matrix = series.matrix(pixels, date)
    root = root_of(matrix)
    roots.put(pixels, date, where(is_present(matrix, rule) & (root < math.inf), root, 0.0))


def _drop_passing(pixels: Pixels, series: _Series, roots: Columns, by_chance: Value, constants: Constants) -> None:
    """Leave a pixel out where it outshines its surroundings, by more than it does on the other dates."""

    def contrast(date: Position) -> Value:
        return roots.get(pixels, date) / series.levels.get(pixels, date)

    def add(date: Position, found: tuple[Value, ...]) -> tuple[Value, ...]:
        count, total, least, most = found
        own = contrast(date)
        return where(own > 0.0, (count + 1.0, total + own, np.minimum(least, own), np.maximum(most, own)), found)

    count, total, least, most = fold(series.count, add, (0.0, 0.0, math.inf, 0.0))
    # The second is for a point that is bright on several dates.
    usual = np.minimum((total - most) / (count - 1.0), constants.over_darkest * least)
    brightest = where(count > 1.0, by_chance * np.maximum(usual, 1.0), math.inf)

    def drop(date: Position, _: None) -> None:
        roots.put(pixels, date, where(contrast(date) > brightest, 0.0, roots.get(pixels, date)))

    fold(series.count, drop, None)


def _median(count: Position, value_of: Callable[[Position], Value], is_upper: bool) -> Value:
    """Return the median of the values that are not NaN. Of two in the middle it takes one, never their mean."""
    present = fold(count, lambda k, total: total + where(value_of(k) < math.inf, 1.0, 0.0), 0.0)
    most_below = 0.5 * (present if is_upper else present - 1.0)

    def larger(candidate: Position, found: Value) -> Value:
        value = value_of(candidate)
        below = fold(count, lambda k, total: total + where(value_of(k) < value, 1.0, 0.0), 0.0)
        return where((below <= most_below) & (value > found), value, found)

    return fold(count, larger, 0.0)


class _Halves(NamedTuple):
    """Weighted sums. The two swap places at each date."""

    next_sum: Matrix
    next_weight: Value
    last_sum: Matrix
    last_weight: Value


def _average(pixels: Pixels, series: _Series, constants: Constants, means: Array, weights: Array) -> None:
    def level_of(date: Position) -> Value:
        level = series.levels.get(pixels, date)
        return where(level > 0.0, level, math.nan)

    # If half of the dates are flooded, the dry half holds the ground's texture.
    median = _median(series.count, level_of, is_upper=True)
    spread = _median(series.count, lambda date: abs(level_of(date) - median), is_upper=False)
    tolerance = np.maximum(constants.event_spreads * spread, constants.least_event * _ROOT_PER_DECIBEL * median)

    def add(date: Position, sums: _Halves) -> _Halves:
        level = series.levels.get(pixels, date)
        matrix = series.matrix(pixels, date)
        distance = (level - median) / tolerance
        weight = 1.0 / (1.0 + _fourth_power(distance * distance))
        leveled = matrix * (weight * _fourth_power(median / level))
        swapped = _Halves(sums.last_sum, sums.last_weight, sums.next_sum + leveled, sums.next_weight + weight)
        return where(level > 0.0, swapped, sums)

    zeros = pixels.identity * 0.0
    sums = fold(series.count, add, _Halves(zeros, 0.0, zeros, 0.0))
    whole = (sums.next_sum + sums.last_sum, sums.next_weight + sums.last_weight)
    weights[pixels.at] = whole[1]
    for number, (total, weight) in enumerate([whole, sums[:2], sums[2:]]):
        scale = where(weight > constants.least_half * whole[1], 1.0 / weight, math.nan)
        (total * scale).store(means, pixels.at * pixels.packing.size + number * series.stride)


def _fourth_power(value: Value) -> Value:
    square = value * value
    return square * square
