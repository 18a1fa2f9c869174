"""Sums over a set of matrices (samples, element): one chunk's part of an average over a whole scene."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.launch import Columns, Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.descent import Totals, term
from spdflow.kernels.matrix.geometry import bhattacharyya_square


def _mapped(pixels: Pixels, source: Array, function: Callable[[Matrix], Matrix], out: Array) -> None:
    at = pixels.at * pixels.packing.size
    function(pixels.load(source, at)).store(out, at)


def mapped(packed: np.ndarray, packing: Packing, function: Callable[[Matrix], Matrix]) -> np.ndarray:
    """A function of each matrix, as float64."""
    out = np.empty(packed.shape)
    launch(_mapped, packing, (1, out.size // packing.size), packed, function, out)
    return out


def _logdet(pixels: Pixels, source: Array, out: Array) -> None:
    out[pixels.at] = pixels.load(source, pixels.at * pixels.packing.size).logdet()


def logdets(packed: np.ndarray, packing: Packing) -> np.ndarray:
    out = np.empty(packed.shape[:-1])
    launch(_logdet, packing, (1, out.size), packed, out)
    return out


class _Samples(NamedTuple):
    packed: Array
    weights: Array
    total: Position


def _terms(pixels: Pixels, samples: _Samples, point: Array, average: Average, tol: Value, out: Columns) -> None:
    sample = pixels.load(samples.packed, pixels.at * pixels.packing.size)
    totals = term(average, pixels.load(point, 0).whitener(), sample, samples.weights[pixels.at], tol)
    numbers = (totals.objective, totals.curvature_bound, totals.coincident, totals.gap)
    for plane, value in enumerate(numbers[: 4 if average.median else 2]):
        out.put(pixels, plane, value)
    totals.neg_gradient.store(out.array, pixels.column + out.width * 4, out.width)


def totals_of(
    packed: np.ndarray, weights: np.ndarray, point: np.ndarray, packing: Packing, average: Average, tol: float
) -> np.ndarray:
    """The `Totals` of at least one sample at a point, as one row: see `unpack_totals`."""
    count = len(packed)
    out = Columns.empty(4 + packing.size, count, packing)
    launch(_terms, packing, (1, count), _Samples(packed, weights, count), point, average, float(tol), out)
    planes = out.array[:, :count]
    row, nearest = planes.sum(axis=1), planes[3].argmin()
    row[3] = planes[3, nearest]
    return np.concatenate([row, packed[nearest]])


def no_totals(classes: int, packing: Packing) -> np.ndarray:
    rows = np.zeros((classes, 4 + 2 * packing.size))
    rows[:, 3] = np.inf
    return rows


def merge_totals(a: np.ndarray, b: np.ndarray, packing: Packing) -> np.ndarray:
    merged, nearer = a + b, np.where(b[:, 3:4] < a[:, 3:4], b, a)
    merged[:, 3], merged[:, -packing.size :] = nearer[:, 3], nearer[:, -packing.size :]
    return merged


def unpack_totals(rows: np.ndarray, packing: Packing, average: Average) -> Totals[Large]:
    """Rows of: objective, curvature_bound, coincident, gap, the packed neg_gradient, the packed nearest sample."""
    neg_gradient, nearest = (Large.unpack(packing, part) for part in np.split(rows[:, 4:], 2, axis=1))
    totals = Totals(rows[:, 0], neg_gradient, rows[:, 1], None)
    return totals._replace(coincident=rows[:, 2], gap=rows[:, 3], nearest=nearest) if average.median else totals


def _costs(pixels: Pixels, candidates: Array, samples: _Samples, sample_logdets: Array, out: Array) -> None:
    candidate = pixels.load(candidates, pixels.at * pixels.packing.size)
    logdet = candidate.logdet()

    def add(k: Position, cost: Value) -> Value:
        sample = pixels.load(samples.packed, k * pixels.packing.size)
        return cost + samples.weights[k] * np.sqrt(bhattacharyya_square(candidate, logdet, sample, sample_logdets[k]))

    out[pixels.at] = fold(samples.total, add, 0.0)


def medoid_costs(candidates: np.ndarray, packed: np.ndarray, weights: np.ndarray, packing: Packing) -> np.ndarray:
    """For each candidate, the weighted sum of its Bhattacharyya distances to the samples."""
    out = np.empty(len(candidates))
    samples = _Samples(packed, weights, len(packed))
    launch(_costs, packing, (1, out.size), candidates, samples, logdets(packed, packing), out)
    return out
