"""Whether a pixel's Wishart matrices are equal over its dates.

For k dates the statistic is D = k log det(their mean) − Σ log det, which is −log Q over the looks (Conradsen, Nielsen
and Skriver, 2016). It is the sum of the paper's sequential factors, each of which tests a date against those before.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Columns, Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import USABLE, Rule, validity_in
from spdflow.kernels.series.null import PValues
from spdflow.kernels.window.denoise.speckle.layout import channel_count


class Series(NamedTuple):
    """Matrices (dates, pixels, element)."""

    array: Array
    dates: Position
    stride: Position
    rule: Rule

    @classmethod
    def of(cls, series: np.ndarray, rule: Rule) -> "Series":
        return cls(series, len(series), math.prod(series.shape[1:]), rule)

    def matrix(self, pixels: Pixels, date: Position, pixel: Position) -> Matrix:
        return pixels.load(self.array, pixel * pixels.packing.size + date * self.stride)


class Judged(NamedTuple):
    """Each pixel's p-value, and what it takes to date its changes. The pixels are along the last axis."""

    p_values: np.ndarray
    prices: np.ndarray  # Of one more run of dates.
    weights: np.ndarray  # Of each channel's statistic.
    offsets: np.ndarray  # What was added to each channel at the noise floor.


@dataclass(frozen=True, eq=False)
class UniformTest:
    """The test for pixels that all have the same looks."""

    rule: Rule
    p_values: PValues
    price: float

    def __call__(self, series: np.ndarray) -> Judged:
        statistic, dates = omnibus(series, self.rule)
        ones = np.ones((channel_count(self.rule.packing), len(dates)))
        p_values = self.p_values(statistic, dates.astype(np.int64))
        return Judged(p_values, prices=self.price * ones[0], weights=ones, offsets=np.zeros_like(ones))


def omnibus(series: np.ndarray, rule: Rule) -> np.ndarray:
    """Return D, and how many dates could be used, for each pixel of (dates, pixels, element)."""
    out = Columns.empty(2, series.shape[1], rule.packing)
    launch(_omnibus, rule.packing, (1, series.shape[1]), Series.of(series, rule), out)
    return out.array[:, : series.shape[1]]


def _omnibus(pixels: Pixels, series: Series, out: Columns) -> None:
    def add(date: Position, sums: tuple[Matrix, Value, Value]) -> tuple[Matrix, Value, Value]:
        total, count, logdets = sums
        matrix = series.matrix(pixels, date, pixels.at)
        is_usable = validity_in(matrix, series.rule) == USABLE
        return where(is_usable, (total + matrix, count + 1.0, logdets + matrix.logdet()), sums)

    total, count, logdets = fold(series.dates, add, (pixels.identity * 0.0, 0.0, 0.0))
    of_mean = where(count > 0.0, count * (total * (1.0 / count)).logdet(), 0.0)
    out.put(pixels, 0, np.maximum(of_mean - logdets, 0.0))
    out.put(pixels, 1, count)


def mean_power(series: np.ndarray, rule: Rule) -> np.ndarray:
    """Return each pixel's total power in dB, averaged over the dates that it has. A power counts by its size."""
    out = Columns.empty(1, series.shape[1], rule.packing)
    launch(_mean_power, rule.packing, (1, series.shape[1]), Series.of(series, rule), out)
    return out.array[0, : series.shape[1]]


def _mean_power(pixels: Pixels, series: Series, out: Columns) -> None:
    def add(date: Position, sums: tuple[Value, Value]) -> tuple[Value, Value]:
        power = abs(series.matrix(pixels, date, pixels.at).trace())
        return where((power > 0.0) & (power < math.inf), (sums[0] + power, sums[1] + 1.0), sums)

    total, count = fold(series.dates, add, (0.0, 0.0))
    out.put(pixels, 0, where(count > 0.0, 10 / math.log(10) * np.log(total / count), math.nan))
