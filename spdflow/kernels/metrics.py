"""The table of distances, and the kernel that applies one to pairs of matrices."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spdflow.kernels.flow import Value
from spdflow.kernels.geometry import Bhattacharyya, Riemann, logarithm
from spdflow.kernels.launch import Matrix, Pixels, launch
from spdflow.kernels.packing import Packing


def _bhattacharyya(a: Matrix, b: Matrix) -> Value:
    return np.sqrt(0.5 * Bhattacharyya(b.frame(), a).square)


def _riemann(a: Matrix, b: Matrix) -> Value:
    return np.sqrt(Riemann(b.frame(), a).square)


def _wishart(a: Matrix, b: Matrix) -> Value:
    frame = b.frame()
    return frame.logdet + frame.whiten(a).trace()


def _euclid(a: Matrix, b: Matrix) -> Value:
    difference = a - b
    return np.sqrt(difference.dot(difference))


def _logeuclid(a: Matrix, b: Matrix) -> Value:
    return _euclid(logarithm(a), logarithm(b))


@dataclass(frozen=True)
class Metric:
    name: str
    distance: Callable[[Matrix, Matrix], Value] = field(repr=False)
    centre: str = field(repr=False)  # The average that minimises it.
    needs_definite: tuple[bool, bool] = field(default=(True, True), repr=False)  # For a, and for b.


METRICS = {
    metric.name: metric
    for metric in (
        Metric("bhattacharyya", _bhattacharyya, "bhattacharyya-mean"),
        Metric("riemann", _riemann, "riemann-mean"),
        Metric("wishart", _wishart, "arithmetic-mean", (False, True)),
        Metric("logeuclid", _logeuclid, "logeuclid-mean"),
        Metric("euclid", _euclid, "arithmetic-mean", (False, False)),
    )
}


def _pairs(pixels: Pixels, a: Any, a_rows: Any, b: Any, b_rows: Any, out: Any, *, metric: Metric) -> None:
    size = pixels.packing.size
    out[pixels.at] = metric.distance(pixels.load(a, a_rows[pixels.at] * size), pixels.load(b, b_rows[pixels.at] * size))


def distances(a: np.ndarray, b: np.ndarray, packing: Packing, metric: Metric) -> np.ndarray:
    """float64 distances between packed matrices (..., element). Leading axes broadcast, and nothing is copied."""
    rows = np.broadcast_arrays(*(np.arange(x.size // packing.size).reshape(x.shape[:-1]) for x in (a, b)))
    out = np.empty(rows[0].shape)
    launch(_pairs, packing, (1, out.size), a, rows[0], b, rows[1], out, metric=metric)
    return out
