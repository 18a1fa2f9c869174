"""Pixels against class centres: the kernels of the classifiers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spdflow.kernels.arguments import Array, Position
from spdflow.kernels.flow import Value, fold, where
from spdflow.kernels.launch import Columns, Pixels, launch, spare
from spdflow.kernels.metrics import Metric
from spdflow.kernels.packing import Packing
from spdflow.kernels.screen import MISSING, UNUSABLE, USABLE, Rule, grade, mend
from spdflow.kernels.sums import logdets, mapped


class Nearest(NamedTuple):
    labels: np.ndarray  # The position of the nearest centre, or −1 for a missing pixel.
    costs: np.ndarray  # To that centre.
    grades: np.ndarray


def prepared(centres: np.ndarray, packing: Packing, metric: Metric) -> np.ndarray:
    """Rows of what the kernels need of each centre."""
    return np.column_stack([mapped(centres, packing, metric.prepare), logdets(centres, packing)])


class _Centres(NamedTuple):
    rows: Array  # From `prepared`.
    total: Position
    metric: Metric


def _costs_of(
    pixels: Pixels, source: Array, centres: _Centres, rule: Rule
) -> tuple[Callable[[Position], Value], Value]:
    """A function that gives the pixels' cost to centre k, and their grades."""
    size, rows = pixels.packing.size, centres.rows
    matrix = pixels.load(source, pixels.at * size)
    grades = grade(matrix, rule)
    treated_as = grades if any(centres.metric.needs_definite) else where(grades == UNUSABLE, float(USABLE), grades)
    cost = centres.metric.cost_from(mend(matrix, treated_as))
    return lambda k: cost(pixels.load(rows, k * (size + 1)), rows[k * (size + 1) + size]), grades


def _nearest(pixels: Pixels, source: Array, centres: _Centres, rule: Rule, out: Nearest) -> None:
    cost_to, own_grade = _costs_of(pixels, source, centres, rule)

    def compare(k: Position, state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        cost, (least, label, position) = cost_to(k), state
        return (*where(cost < least, (cost, position), (least, label)), position + 1.0)

    least, label, _ = fold(centres.total, compare, (math.inf, 0.0, 0.0))
    out.labels[pixels.column], out.costs[pixels.column] = where(own_grade > MISSING, (label, least), (-1.0, 0.0))
    out.grades[pixels.column] = own_grade


def nearest(packed: np.ndarray, centres: np.ndarray, rule: Rule, metric: Metric) -> Nearest:
    """For matrices (pixels, element) and `prepared` centres. Of two that are equally near, the first wins."""
    count = len(packed)
    out = Nearest(*(np.empty(count + spare(rule.packing), dtype) for dtype in (np.int64, np.float64, np.uint8)))
    launch(_nearest, rule.packing, (1, count), packed, _Centres(centres, len(centres), metric), rule, out)
    return Nearest(*(array[:count] for array in out))


def _all_costs(pixels: Pixels, source: Array, centres: _Centres, rule: Rule, out: Columns) -> None:
    cost_to = _costs_of(pixels, source, centres, rule)[0]
    fold(centres.total, lambda k, _: out.put(pixels, k, cost_to(k)), None)


def all_costs(packed: np.ndarray, centres: np.ndarray, rule: Rule, metric: Metric) -> np.ndarray:
    """(centres, pixels), with NaN for a missing pixel."""
    out = Columns.empty(len(centres), len(packed), rule.packing)
    launch(_all_costs, rule.packing, (1, len(packed)), packed, _Centres(centres, len(centres), metric), rule, out)
    return out.array[:, : len(packed)]
