"""Pixels against class centers: the kernels of the classifiers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Columns, Pixels, launch, spare
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.elementwise import logdets, mapped
from spdflow.kernels.matrix.metrics import Metric
from spdflow.kernels.matrix.validity import MISSING, UNUSABLE, USABLE, Rule, for_use, validity_in


class Nearest(NamedTuple):
    labels: np.ndarray  # The position of the nearest center, or −1 for a missing pixel.
    costs: np.ndarray  # To that center.
    validity: np.ndarray


def prepared(centers: np.ndarray, packing: Packing, metric: Metric) -> np.ndarray:
    """Rows of what the kernels need of each center."""
    return np.column_stack([mapped(centers, packing, metric.prepare), logdets(centers, packing)])


class _Centers(NamedTuple):
    rows: Array  # From `prepared`.
    total: Position
    metric: Metric


def _costs_of(
    pixels: Pixels, source: Array, centers: _Centers, rule: Rule
) -> tuple[Callable[[Position], Value], Value]:
    """A function that gives the pixels' cost to center k, and their validity."""
    size, rows = pixels.packing.size, centers.rows
    matrix = pixels.load(source, pixels.at * size)
    validity = validity_in(matrix, rule)
    treated_as = (
        validity if any(centers.metric.needs_definite) else where(validity == UNUSABLE, float(USABLE), validity)
    )
    cost = centers.metric.cost_from(for_use(matrix, treated_as))
    return lambda k: cost(pixels.load(rows, k * (size + 1)), rows[k * (size + 1) + size]), validity


def _nearest(pixels: Pixels, source: Array, centers: _Centers, rule: Rule, out: Nearest) -> None:
    cost_to, own_validity = _costs_of(pixels, source, centers, rule)

    def compare(k: Position, state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        cost, (least, label, position) = cost_to(k), state
        return (*where(cost < least, (cost, position), (least, label)), position + 1.0)

    least, label, _ = fold(centers.total, compare, (math.inf, 0.0, 0.0))
    out.labels[pixels.column], out.costs[pixels.column] = where(own_validity > MISSING, (label, least), (-1.0, 0.0))
    out.validity[pixels.column] = own_validity


def nearest(packed: np.ndarray, centers: np.ndarray, rule: Rule, metric: Metric) -> Nearest:
    """For matrices (pixels, element) and `prepared` centers. Of two that are equally near, the first wins."""
    count = len(packed)
    out = Nearest(*(np.empty(count + spare(rule.packing), dtype) for dtype in (np.int64, np.float64, np.uint8)))
    launch(_nearest, rule.packing, (1, count), packed, _Centers(centers, len(centers), metric), rule, out)
    return Nearest(*(array[:count] for array in out))


def _all_costs(pixels: Pixels, source: Array, centers: _Centers, rule: Rule, out: Columns) -> None:
    cost_to = _costs_of(pixels, source, centers, rule)[0]
    fold(centers.total, lambda k, _: out.put(pixels, k, cost_to(k)), None)


def all_costs(packed: np.ndarray, centers: np.ndarray, rule: Rule, metric: Metric) -> np.ndarray:
    """(centers, pixels), with NaN for a missing pixel."""
    out = Columns.empty(len(centers), len(packed), rule.packing)
    launch(_all_costs, rule.packing, (1, len(packed)), packed, _Centers(centers, len(centers), metric), rule, out)
    return out.array[:, : len(packed)]
