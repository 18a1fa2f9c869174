"""The table of distances, and the kernel that applies one to pairs of matrices."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.flow import Value
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.averages import as_it_is
from spdflow.kernels.matrix.geometry import Bhattacharyya, Riemann, bhattacharyya_square, logarithm


def _bhattacharyya(a: Matrix, b: Matrix) -> Value:
    return np.sqrt(0.5 * Bhattacharyya(b.whitener(), a).square)


def _riemann(a: Matrix, b: Matrix) -> Value:
    return np.sqrt(Riemann(b.whitener(), a).square)


def _wishart(a: Matrix, b: Matrix) -> Value:
    whitener = b.whitener()
    return whitener.logdet + whitener.whiten(a).trace()


def _euclid(a: Matrix, b: Matrix) -> Value:
    difference = a - b
    return np.sqrt(difference.dot(difference))


def _logeuclid(a: Matrix, b: Matrix) -> Value:
    return _euclid(logarithm(a), logarithm(b))


Cost = Callable[[Matrix, Value], Value]


def _inverse(center: Matrix) -> Matrix:
    return center.inverse()


def _bhattacharyya_from(pixel: Matrix) -> Cost:
    own = pixel.logdet()
    return lambda center, logdet: bhattacharyya_square(pixel, own, center, logdet)


def _riemann_from(pixel: Matrix) -> Cost:
    whitener = pixel.whitener()
    return lambda center, _: Riemann(whitener, center).square


def _wishart_from(pixel: Matrix) -> Cost:
    least = pixel.logdet() + pixel.n  # Its distance to itself.
    return lambda inverse, logdet: logdet + pixel.dot(inverse) - least


def _euclid_from(pixel: Matrix) -> Cost:
    return lambda center, _: (pixel - center).dot(pixel - center)


def _logeuclid_from(pixel: Matrix) -> Cost:
    return _euclid_from(logarithm(pixel))


@dataclass(frozen=True)
class Metric:
    """A classifier compares one pixel with many centers, so it prepares each side once.

    `cost_from(pixel)(prepare(center), log det center)` ranks centers as `distance` does, and is 0 for a pixel's equal.
    """

    name: str
    distance: Callable[[Matrix, Matrix], Value] = field(repr=False)
    center: str = field(repr=False)  # The average that minimizes the cost.
    cost_from: Callable[[Matrix], Cost] = field(repr=False)
    prepare: Callable[[Matrix], Matrix] = field(default=as_it_is, repr=False)
    needs_definite: tuple[bool, bool] = field(default=(True, True), repr=False)  # For a, and for b.


METRICS = {
    metric.name: metric
    for metric in (
        Metric("bhattacharyya", _bhattacharyya, "bhattacharyya-mean", _bhattacharyya_from),
        Metric("riemann", _riemann, "riemann-mean", _riemann_from),
        Metric("wishart", _wishart, "arithmetic-mean", _wishart_from, _inverse, (False, True)),
        Metric("logeuclid", _logeuclid, "logeuclid-mean", _logeuclid_from, logarithm),
        Metric("euclid", _euclid, "arithmetic-mean", _euclid_from, needs_definite=(False, False)),
    )
}


class _Picked(NamedTuple):
    """Packed matrices, and which of them each pixel takes."""

    packed: Array
    rows: Array

    def load(self, pixels: Pixels) -> Matrix:
        return pixels.load(self.packed, self.rows[pixels.at] * pixels.packing.size)


def _pairs(pixels: Pixels, a: _Picked, b: _Picked, metric: Metric, out: Array) -> None:
    out[pixels.at] = metric.distance(a.load(pixels), b.load(pixels))


def distances(a: np.ndarray, b: np.ndarray, packing: Packing, metric: Metric) -> np.ndarray:
    """float64 distances between packed matrices (..., element). Leading axes broadcast, and nothing is copied."""
    rows = np.broadcast_arrays(*(np.arange(x.size // packing.size).reshape(x.shape[:-1]) for x in (a, b)))
    out = np.empty(rows[0].shape)
    launch(_pairs, packing, (1, out.size), _Picked(a, rows[0]), _Picked(b, rows[1]), metric, out)
    return out
