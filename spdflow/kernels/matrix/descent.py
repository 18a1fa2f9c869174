"""The one solver behind every iterative average, in a window or over a whole scene.

Each round sums the samples' gradients at the current estimate and moves along a geodesic. Everything is measured in
whitened coordinates, so neither the path nor the stopping rule depends on the data's unit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, added, repeat, where, zeros_like
from spdflow.kernels.backend.matrices import M, Matrix, Whitener
from spdflow.kernels.backend.vector.lanes import PRECISION
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.newton import Curvature, has_hessian, moments, newton_step
from spdflow.kernels.matrix.secant import Secant

MAX_ROUNDS = 500
_LONGEST_STEP = 1.7  # In any one log-eigenvalue. Up to 1.79, Newton's step for the Bhattacharyya mean descends.
_SECANT_MARGIN = 50  # An estimated curvature can be too high, which would make the error look too small.


class Totals(NamedTuple, Generic[M]):
    """Sums over samples whose weights add to 1. The last three fields serve medians alone."""

    objective: Value
    neg_gradient: M
    curvature_bound: Value
    curvature: Curvature | None
    coincident: Value = None  # The weight of samples on which the estimate lies.
    gap: Value = None  # The distance to the nearest other sample,
    nearest: M | None = None  # and that sample.

    def merge(self, other: Totals) -> Totals:
        sums = added(self[:5], other[:5])
        if self.gap is None:
            return Totals(*sums)
        return Totals(*sums, *where(other.gap < self.gap, other[5:], self[5:]))

    def emptied(self) -> Totals:
        """The same structure, for no samples."""
        empty = zeros_like(self)
        return empty if self.gap is None else empty._replace(gap=math.inf)


def _rounding(whitener: Whitener) -> Value:
    """The shortest distance that the arithmetic resolves near the estimate."""
    return 8 * float(PRECISION.get().info.eps) * whitener.condition


def _contact(whitener: Whitener, tol: Value) -> Value:
    """How near a sample must be for the estimate to lie on it."""
    return np.maximum(_rounding(whitener), 1e-3 * tol)


def term(average: Average, whitener: Whitener, sample: Matrix, weight: Value, tol: Value) -> Totals:
    """One sample's part of the totals. Vector code drops whatever its caller does not use."""
    assert average.geometry is not None
    seen = average.geometry(whitener, sample)
    distance = np.sqrt(seen.square) if average.median else None
    share, outers = weight, list(seen.outers()) if has_hessian(sample.packing) else []
    if distance is not None:
        apart = distance > _contact(whitener, tol)
        reciprocal = where(apart, 1.0 / distance, 0.0)
        share = weight * reciprocal
        outers.append((-reciprocal * reciprocal, seen.neg_gradient))
    curvature = None
    if has_hessian(sample.packing):
        sandwiches = moments(sample.packing, [(c * share, s) for c, s in seen.sandwiches()])
        curvature = Curvature(share, sandwiches, moments(sample.packing, [(c * share, s) for c, s in outers]))
    smooth = (seen.neg_gradient * share, seen.curvature_bound * share, curvature)
    if distance is None:
        return Totals(0.5 * weight * seen.square, *smooth)
    gap = where(apart & (weight > 0.0), distance, math.inf)
    return Totals(weight * distance, *smooth, where(apart, 0.0, weight), gap, sample)


def move(whitener: Whitener, step: M) -> M:
    """Follow a geodesic, to second order. As a square, the result is positive definite for any step."""
    return whitener.color((step.square() * 0.125 + step * 0.5 + 1.0).square())


def error_of(step: M, neg_gradient: M, least: Value, most: Value) -> Value:
    """The furthest that a step can be from the exact one, if the inverse Hessian's eigenvalues lie between these."""
    off = step - neg_gradient * (0.5 * (most + least))
    return np.sqrt(off.dot(off)) + 0.5 * (most - least) * np.sqrt(neg_gradient.dot(neg_gradient))


def shorten(step: M, reach: Value = _LONGEST_STEP) -> tuple[M, Value]:
    """The step cut to a reach, and its size then: a bound on its largest eigenvalue."""
    square = step.square()
    size = np.sqrt(np.sqrt(square.dot(square)))
    return step * where(size > reach, reach / size, 1.0), np.minimum(size, reach)


class _Retreat(NamedTuple):
    """The lowest point so far and the step tried from it, to go back to if the objective rises."""

    point: Matrix
    objective: Value
    step: Matrix
    reach: Value
    jumped: Value


class _State(NamedTuple):
    point: Any
    done: Value
    converged: Value
    rounds: Value
    retreat: _Retreat | None


class Solution(NamedTuple, Generic[M]):
    point: M
    converged: Value
    rounds: Value


def descend(
    average: Average, totals_at: Callable[[M, Any], Totals], start: M, idle: Value, tol: Value, most: int = MAX_ROUNDS
) -> Solution[M]:
    """Minimize to within `tol`, for each pixel that is not idle. `totals_at` takes a point and its whitener."""
    assert average.geometry is not None
    learned = None if has_hessian(start.packing) else Secant.at(start)
    guarded = average.median or average.geometry.needs_guard or learned is not None
    is_convex = average.geometry.is_convex and not average.median

    def advance(both: tuple[_State, Secant | None]) -> tuple[_State, Secant | None]:
        state, secant = both
        whitener = state.point.whitener()
        totals = totals_at(state.point, whitener)
        secant = secant and secant.after(state.point, whitener, subgradient(totals)[0], totals.curvature_bound)
        step, converged = _propose(secant, whitener, totals, tol, is_convex)
        if state.retreat is None:
            point, retreat = move(whitener, shorten(step)[0]), None
        else:
            point, retreat, converged = _guard(state.point, state.retreat, whitener, totals, step, converged, tol)
        broken = ~(point.trace() < math.inf)
        after = _State(
            where(broken, state.point, point), converged | broken, converged & ~broken, state.rounds + 1.0, retreat
        )
        return where(state.done, state, after), secant

    retreat = _Retreat(start, math.inf, start * 0.0, _LONGEST_STEP, np.False_) if guarded else None
    end, _ = repeat(most, lambda both: ~both[0].done, advance, (_State(start, idle, idle, 0.0, retreat), learned))
    point = end.point if end.retreat is None else where(end.converged, end.point, end.retreat.point)
    return Solution(point, end.converged, end.rounds)


def subgradient(totals: Totals[M]) -> tuple[M, Value]:
    """The net gradient and its size. On a sample, that sample's weight resists any gradient (Vardi and Zhang, 2000)."""
    slope = np.sqrt(totals.neg_gradient.dot(totals.neg_gradient))
    if totals.coincident is None:
        return totals.neg_gradient, slope
    excess = np.maximum(slope - totals.coincident, 0.0)
    return totals.neg_gradient * where(excess > 0.0, excess / slope, 0.0), excess


def _propose(
    secant: Secant | None, whitener: Whitener, totals: Totals, tol: Value, is_convex: bool
) -> tuple[Matrix, Value]:
    """The next step, and whether it ends within `tol` of the minimum."""
    (neg_gradient, slope), rounding = subgradient(totals), _rounding(whitener)
    if secant:
        step, least, along = secant.step(), secant.least, totals.curvature_bound
    else:
        assert totals.curvature is not None
        step, least, along = newton_step(neg_gradient, totals.curvature_bound, totals.curvature)
    length2 = step.dot(step)
    if secant and is_convex:
        converged = error_of(step, neg_gradient, 1.0 / totals.curvature_bound, 1.0) + length2 <= tol
    elif secant:
        converged = np.maximum(np.sqrt(length2), slope / least) * _SECANT_MARGIN <= tol
    elif totals.gap is None:
        converged = length2 * totals.curvature_bound <= tol * least
    else:  # A median's curvature changes over the distance to the nearest sample.
        converged = (
            4.0 * length2 * totals.curvature_bound
            <= np.minimum(tol, totals.gap * 0.05) * np.minimum(totals.gap, 1.0) * least
        )
    settled = slope <= rounding * totals.curvature_bound
    if totals.coincident is not None:
        on_sample = totals.coincident > 0.0
        step = where(on_sample, neg_gradient * (1.0 / along), step)
        settled = settled | (on_sample & (slope <= 4.0 * _contact(whitener, tol) * along))
        # The median is no further off than twice the mean distance to the samples.
        settled = settled | (4.0 * totals.objective <= tol)
        converged = converged & ~on_sample
    return where(settled, neg_gradient * 0.0, step), converged | settled


def _guard(
    point: Matrix, before: _Retreat, whitener: Whitener, totals: Totals, step: Matrix, converged: Value, tol: Value
) -> tuple[Matrix, _Retreat, Value]:
    """Take the step if the last one descended. Otherwise go back and try a shorter one."""
    tried = shorten(before.step)[1]
    # Ill-conditioned samples blur the objective. Short steps are the better guide: a median's, while they shrink.
    is_closing = (tried < 1e-3) & ((shorten(step)[1] < 0.5 * tried) | (totals.gap is None)) & ~before.jumped
    blur = where(is_closing, np.maximum(_rounding(whitener), 1e-8), _rounding(whitener))
    rose = ~(totals.objective <= before.objective + blur * (1.0 + abs(totals.objective)) + 1e-12)
    reach = np.minimum(3.0 * before.reach, _LONGEST_STEP)
    if totals.gap is not None:
        reach = np.minimum(reach, totals.objective)  # A median is no further off than the samples are.
    reach = where(rose, where(before.jumped, tried, 0.3 * tried), reach)
    base, objective, step = where(rose, (before.point, before.objective, before.step), (point, totals.objective, step))
    step, size = shorten(step, reach)
    stuck = rose & (reach <= _contact(whitener, tol))
    # Staying put keeps a sample's own bits.
    point = where(stuck | (size == 0.0), base, move(base.whitener(), step))
    jump = np.False_
    if totals.gap is not None:
        # Steps overshoot a minimum that lies on a sample, so try the sample itself.
        jump = rose & ~stuck & ~before.jumped & (totals.gap <= 2.0 * tried * point.n**0.25)
        point = where(jump, totals.nearest, point)
    return point, _Retreat(base, objective, step, reach, jump), where(rose, stuck, converged)
