"""Pixels against class centres: the kernels of the classifiers."""

import math
from typing import Any, NamedTuple

import numpy as np

from spdflow.kernels.flow import Value, fold, where
from spdflow.kernels.launch import Pixels, launch, spare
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


def _costs_of(pixels: Pixels, source: Any, centres: Any, rule: Any, metric: Metric, strict: bool) -> tuple[Any, Value]:
    """A function that gives the pixels' cost to centre k, and their grades."""
    size = pixels.packing.size
    matrix = pixels.load(source, pixels.at * size)
    grades = grade(matrix, *rule, strict)  # type: ignore[call-arg]
    treated_as = grades if any(metric.needs_definite) else where(grades == UNUSABLE, float(USABLE), grades)
    cost = metric.cost_from(mend(matrix, treated_as))
    return lambda k: cost(pixels.load(centres, k * (size + 1)), centres[k * (size + 1) + size]), grades


def _nearest(
    pixels: Pixels, source: Any, centres: Any, count: Any, labels: Any, costs: Any, grades: Any, *rule: Value,
    metric: Metric, strict: bool,
) -> None:  # fmt: skip
    cost_to, own_grade = _costs_of(pixels, source, centres, rule, metric, strict)

    def compare(k: Any, state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        cost, (least, label, position) = cost_to(k), state
        return (*where(cost < least, (cost, position), (least, label)), position + 1.0)

    least, label, _ = fold(count, compare, (math.inf, 0.0, 0.0))
    labels[pixels.column], costs[pixels.column] = where(own_grade > MISSING, (label, least), (-1.0, 0.0))
    grades[pixels.column] = own_grade


def nearest(packed: np.ndarray, centres: np.ndarray, rule: Rule, metric: Metric) -> Nearest:
    """For matrices (pixels, element) and `prepared` centres. Of two that are equally near, the first wins."""
    count = len(packed)
    out = [np.empty(count + spare(rule.packing), dtype) for dtype in (np.int64, np.float64, np.uint8)]
    launch(
        _nearest,
        rule.packing,
        (1, count),
        packed,
        centres,
        len(centres),
        *out,
        *rule.arguments(),
        metric=metric,
        strict=rule.strict,
    )
    return Nearest(*(array[:count] for array in out))


def _all_costs(
    pixels: Pixels,
    source: Any,
    centres: Any,
    count: Any,
    out: Any,
    width: Any,
    *rule: Value,
    metric: Metric,
    strict: bool,
) -> None:
    cost_to = _costs_of(pixels, source, centres, rule, metric, strict)[0]

    def store(k: Any, nothing: None) -> None:
        out[pixels.column + k * width] = cost_to(k)

    fold(count, store, None)


def all_costs(packed: np.ndarray, centres: np.ndarray, rule: Rule, metric: Metric) -> np.ndarray:
    """(centres, pixels), with NaN for a missing pixel."""
    out = np.empty((len(centres), len(packed) + spare(rule.packing)))
    arguments = (packed, centres, len(centres), out, out.shape[1], *rule.arguments())
    launch(_all_costs, rule.packing, (1, len(packed)), *arguments, metric=metric, strict=rule.strict)
    return out[:, : len(packed)]
