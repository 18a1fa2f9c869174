"""The Bhattacharyya mean of a window by gradient steps, for the pixels where those are good enough.

It neither whitens the samples nor forms a Hessian, so it can work in float32 on small matrices, and on lanes for larger
ones. It vouches for a pixel only by a bound on its error, and the rest go to `descent.py`.

The bound: at the mean X, the Hessian's eigenvalues lie between 1/κ and 1, where κ is the largest eigenvalue of X⁻¹A
and A is the arithmetic mean. So the exact step is from 1 to κ times the gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, repeat, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.vector.lanes import PRECISION
from spdflow.kernels.matrix.descent import move
from spdflow.kernels.window.neighborhood import ELEMENTS, LOGDET, Neighborhood

MOST_SAMPLES, LEAST_TOL = 1000, 3e-6
_MOST_ROUNDS = 14
_WIDEST = 4.0  # Past this κ, Newton's method is the quicker.
_FLAT = 1.0001  # Below it the window is all but constant, and a constant should keep its bits.


class _State(NamedTuple):
    point: Matrix
    neg_gradient: Matrix  # At the point before,
    stretch: Value  # and the multiple of it that was stepped.
    done: Value
    converged: Value


def _rounding(whitener: Any, widest: Value) -> Value:
    """What rounding can add to the error. The worst of two million random windows reached 0.8 of it."""
    return float(PRECISION.get().info.eps) * widest * (4.5 + 3.5 * whitener.condition)


def quick_mean(around: Neighborhood, found: Value, tol: Value) -> tuple[Matrix, Value]:
    """The mean for each pixel that found samples, and whether it is sure to be within `tol`."""
    arithmetic, logdet = around.mean(lambda sample, w: (sample.matrix(ELEMENTS) * w, sample[LOGDET] * w))
    # In units of the trace, products of entries stay within float32's range.
    n, trace = arithmetic.n, arithmetic.trace()
    unit = 1.0 / trace
    arithmetic = arithmetic * unit
    # The start is the arithmetic mean, darkened to the samples' mean log det. That factor is its κ.
    brighter = np.exp((arithmetic.logdet() - logdet) * (1 / n) + np.log(trace))
    start = arithmetic * (1.0 / brighter)

    def advance(state: _State) -> _State:
        whitener, expected = state.point.whitener(), state.point.inverse() * 0.5
        # Summing differences from the expected value keeps a long sum's rounding small.
        gap = around.mean(lambda sample, w: ((sample.matrix(ELEMENTS) * unit + state.point).inverse() - expected) * w)
        neg_gradient, relative = whitener.whiten((expected + gap).inverse()) + -2.0, whitener.whiten(arithmetic)
        level = relative.trace() * (1 / n)
        uneven = relative + -level
        widest = level + np.sqrt(uneven.dot(uneven) * ((n - 1) / n))  # No eigenvalue is further from their mean.
        slope, last = np.sqrt(neg_gradient.dot(neg_gradient)), state.neg_gradient.dot(state.neg_gradient)
        # The curvature along the last step (Barzilai and Borwein, 1988), or at first a typical one.
        stretch = where(
            last > 0.0, state.stretch * last / (last - state.neg_gradient.dot(neg_gradient)), 0.7 + 0.3 * level
        )
        stretch, rounding = np.minimum(np.maximum(stretch, 1.0), widest), _rounding(whitener, widest)
        error = slope * (np.maximum(widest - stretch, stretch - 1.0) + slope * widest * widest) + rounding
        after = _State(
            move(whitener, neg_gradient * stretch),
            neg_gradient,
            stretch,
            (error <= tol) | ~(rounding < tol),
            error <= tol,
        )
        return where(state.done, state, after)

    is_worth_it = (
        found & (brighter > _FLAT) & (_rounding(start.whitener(), brighter) < 0.8 * tol) & (brighter < _WIDEST)
    )
    first = _State(start, start * 0.0, 1.0, ~is_worth_it, np.False_)
    end = repeat(_MOST_ROUNDS, lambda state: ~state.done, advance, first)
    return end.point * trace, end.converged
