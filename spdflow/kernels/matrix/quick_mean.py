"""The Bhattacharyya mean by gradient steps, where those are good enough.

It neither whitens the samples nor forms a Hessian, so it can work in float32 on small matrices, and on lanes for larger
ones. It vouches for a result only by a bound on its error, and the rest go to `descent.py`.

The bound: at the mean X, the Hessian's eigenvalues lie between 1/κ and 2 − 1/κ, where κ is the largest eigenvalue of
X⁻¹A and A is the arithmetic mean. The least belongs to a direction near A, and the others lie near 1.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, repeat, where
from spdflow.kernels.backend.matrices import Matrix, Whitener
from spdflow.kernels.backend.vector.lanes import PRECISION
from spdflow.kernels.matrix.descent import Solution, error_of, move

MOST_SAMPLES, MOST_ELEMENTS, LEAST_TOL = 1000, 21, 3e-6  # For float32.
ROUGH_TOL = 0.1  # For a start.
_MOST_ROUNDS = 14
_WIDEST = 4.0  # Past this κ, Newton's method is the quicker.
_FLAT = 1.0001  # Below it the samples are all but constant, and a constant should keep its bits.
_STRETCH = 0.4  # Of κ − 1: the usual share by which the step along A exceeds the gradient.

Mean = Callable[[Callable[[Matrix], Matrix]], Matrix]  # The weighted mean of a function of the samples.


class _State(NamedTuple):
    point: Matrix
    direction: Matrix  # Of the step that led here,
    slope: Value  # the descent along it at the point before,
    stretch: Value  # and the multiple of it that was stepped.
    done: Value
    converged: Value
    rounds: Value


def _rounding(whitener: Whitener, widest: Value) -> Value:
    """What rounding can add to the error. The worst of two million random windows reached 0.8 of it."""
    return float(PRECISION.get().info.eps) * widest * (4.5 + 3.5 * whitener.condition)


def quick_mean(
    mean: Mean, arithmetic: Matrix, logdet: Value, wanted: Value, tol: Value, rough: Sequence[Mean] = ()
) -> Solution:
    """From the samples' arithmetic mean and mean log det. It has converged only if it is sure to be within `tol`.

    The first steps take the `rough` means, which may leave out light samples.
    """
    # In units of the trace, products of entries stay within float32's range.
    n, trace = arithmetic.n, arithmetic.trace()
    unit = 1.0 / trace
    arithmetic = arithmetic * unit
    # The start is the arithmetic mean, darkened to the samples' mean log det. That factor is its κ.
    brighter = np.exp((arithmetic.logdet() - logdet) * (1 / n) + np.log(trace))
    start = arithmetic * (1.0 / brighter)

    def advance(mean: Mean, state: _State) -> _State:
        whitener, expected = state.point.whitener(), state.point.inverse() * 0.5
        # Summing differences from the expected value keeps a long sum's rounding small.
        gap = mean(lambda sample: (sample * unit + state.point).inverse() - expected)
        neg_gradient, relative = whitener.whiten((expected + gap).inverse()) + -2.0, whitener.whiten(arithmetic)
        level = relative.trace() * (1 / n)
        uneven = relative + -level
        widest = level + np.sqrt(uneven.dot(uneven) * ((n - 1) / n))  # No eigenvalue is further from their mean.
        along = _STRETCH * (level - 1.0) * relative.dot(neg_gradient) / relative.dot(relative)
        direction, least = neg_gradient + relative * along, widest / (2.0 * widest - 1.0)
        # The last step shows by how much such directions fall short (Barzilai and Borwein, 1988).
        stretch = state.stretch * state.slope / (state.slope - state.direction.dot(neg_gradient))
        stretch = where(state.slope > 0.0, np.minimum(np.maximum(stretch, least), 1.0 / least), 1.0)
        step, rounding = direction * stretch, _rounding(whitener, widest)
        error = (
            error_of(step, neg_gradient, least, widest) + neg_gradient.dot(neg_gradient) * widest * widest + rounding
        )
        ended = (error <= tol) | ~(rounding < tol), error <= tol, state.rounds + 1.0
        after = _State(move(whitener, step), direction, direction.dot(neg_gradient), stretch, *ended)
        return where(state.done, state, after)

    is_precise = _rounding(start.whitener(), brighter) < 0.8 * tol
    is_worth_it = wanted & is_precise & (brighter > _FLAT) & (brighter < _WIDEST)
    state = _State(start, start * 0.0, 0.0, 1.0, ~is_worth_it, np.False_, 0.0)
    for each in rough:
        state = state._replace(point=advance(each, state).point)
    end = repeat(_MOST_ROUNDS, lambda state: ~state.done, functools.partial(advance, mean), state)
    return Solution(end.point * trace, end.converged, end.rounds)
