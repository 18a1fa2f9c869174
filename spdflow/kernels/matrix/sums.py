"""Sums over sets of matrices: a set's whole average, or one chunk's part of an average over a scene."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix, Whitener
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.sets import Least, Members, Sets, on_sets, row_of
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.descent import Solution, Totals, descend, term
from spdflow.kernels.matrix.elementwise import logdets
from spdflow.kernels.matrix.geometry import bhattacharyya_square
from spdflow.kernels.matrix.quick_mean import ROUGH_TOL, quick_mean

# A row of totals has these numbers, then the packed neg_gradient and the packed nearest sample.
_WEIGHT, _OBJECTIVE, _CURVATURE_BOUND, _COINCIDENT, _GAP, _MATRICES = range(6)


def _sums(members: Members, average: Average) -> tuple[Value, Matrix]:
    return members.sum(lambda member, weight: ((weight, average.enter(member) * weight), None))[0]


def _totals(members: Members, average: Average, whitener: Whitener, share: Value, tol: Value) -> tuple[Value, Totals]:
    def part(member: Matrix, weight: Value) -> tuple[tuple[Value, ...], Least]:
        totals = term(average, whitener, member, weight * share, tol)
        return (weight, *totals[:5]), totals.nearest and (totals.gap, totals.nearest)

    (weight, *sums), least = members.sum(part)
    return weight, Totals(*sums, *least or ())


def _put_totals(members: Members, average: Average, points: Array | None, tol: Value, out: Array) -> None:
    size = members.pixels.packing.size
    if points is None:
        weight, summed = _sums(members, average)
        totals = Totals(None, summed, None, None)
    else:
        point = members.pixels.load(points, row_of(members, size))
        weight, totals = _totals(members, average, point.whitener(), 1, tol)
    row = row_of(members, _MATRICES + 2 * size)
    for column, value in enumerate([weight, totals.objective, totals.curvature_bound, totals.coincident, totals.gap]):
        if value is not None:
            out[row + column] = value
    totals.neg_gradient.store(out, row + _MATRICES)
    if totals.nearest is not None:
        totals.nearest.store(out, row + (_MATRICES + size))


def totals_of(sets: Sets, points: np.ndarray | None, packing: Packing, average: Average, tol: float) -> np.ndarray:
    """A row of `Totals` for each set, at its point. With no points, `neg_gradient` sums the members as they `enter`."""
    rows = np.zeros((len(sets.starts), _MATRICES + 2 * packing.size))
    rows[:, _GAP] = np.inf
    on_sets(_put_totals, packing, sets, average, None if points is None else points.ravel(), float(tol), rows.ravel())
    return rows


def merge_totals(a: np.ndarray, b: np.ndarray, packing: Packing) -> np.ndarray:
    merged, nearer = a + b, np.where(b[:, [_GAP]] < a[:, [_GAP]], b, a)
    merged[:, _GAP], merged[:, -packing.size :] = nearer[:, _GAP], nearer[:, -packing.size :]
    return merged


def unpack_totals(rows: np.ndarray, packing: Packing, average: Average) -> Totals[Large]:
    """For weights that add to 1. NaN for an empty set."""
    means = rows / rows[:, [_WEIGHT]]
    neg_gradient, nearest = means[:, _MATRICES : -packing.size], rows[:, -packing.size :]
    totals = Totals(means[:, _OBJECTIVE], Large.unpack(packing, neg_gradient), means[:, _CURVATURE_BOUND], None)
    if not average.median:
        return totals
    return totals._replace(coincident=means[:, _COINCIDENT], gap=rows[:, _GAP], nearest=Large.unpack(packing, nearest))


def _quick_mean(members: Members, arithmetic: Matrix, share: Value, tol: Value) -> Solution:
    def mean(function: Callable[[Matrix], Value]) -> Value:
        return members.sum(lambda member, weight: (function(member) * weight, None))[0] * share

    return quick_mean(mean, arithmetic, mean(lambda member: member.logdet()), np.True_, tol)


def _put_average(members: Members, average: Average, starts: Array | None, tol: Value, out: Array) -> None:
    pixels, (weight, summed) = members.pixels, _sums(members, average)
    share, size, is_empty = 1.0 / weight, pixels.packing.size, ~(weight > 0.0)
    start = summed * share if starts is None else pixels.load(starts, row_of(members, size))
    found = Solution(start, is_empty | (average.geometry is None), 0.0)
    if (average.has_quick_mean or average.starts_from_quick_mean) and not pixels.packing.is_small:
        quick = _quick_mean(members, start, share, tol if average.has_quick_mean else ROUGH_TOL)
        start = where(quick.converged, quick.point, start)
        found = where(quick.converged & average.has_quick_mean, quick, found)
    if average.geometry:
        slow = descend(average, lambda _, at: _totals(members, average, at, share, tol)[1], start, found.converged, tol)
        found = where(found.converged, found, slow)
    row = row_of(members, size + 2)
    (average.leave(found.point) * where(is_empty, np.nan, 1.0)).store(out, row)
    out[row + size], out[row + (size + 1)] = where(found.converged, 1.0, 0.0), found.rounds


def averages_of(
    sets: Sets, starts: np.ndarray | None, packing: Packing, average: Average, tol: float
) -> Solution[Large]:
    """Each set's average, or NaN if it is empty. A mean needs no `starts`."""
    rows = np.full((len(sets.starts), packing.size + 2), [*[np.nan] * packing.size, 1, 0])
    on_sets(_put_average, packing, sets, average, None if starts is None else starts.ravel(), float(tol), rows.ravel())
    return Solution(Large.unpack(packing, rows[:, :-2]), rows[:, -2] > 0, rows[:, -1])


class _Samples(NamedTuple):
    packed: Array
    weights: Array
    total: Position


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
