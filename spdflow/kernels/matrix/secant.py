"""Second derivatives learned from past gradients (limited-memory BFGS), where the exact ones would be too large.

Steps and gradients are compared in each point's whitened coordinates, which agree ever better as the steps shrink.
"""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.matrices import Matrix, Whitener
from spdflow.kernels.backend.vector.lanes import emit

_MEMORY, _MEMORY_ON_LANES = 40, 5


class Secant(NamedTuple):
    """What a descent has seen so far."""

    history: tuple[tuple[Matrix, Matrix, Value], ...]  # A step, the gradient's change, and 1 over their product.
    point: Matrix
    neg_gradient: Matrix
    scale: Value  # The inverse curvature, in the directions that the history misses.
    least: Value  # The least curvature met.

    @classmethod
    def at(cls, start: Matrix) -> "Secant":
        zero = start * 0.0
        return cls(((zero, zero, 0.0),) * (_MEMORY_ON_LANES if emit() else 0), start, zero, 0.0, np.inf)

    def after(self, point: Matrix, whitener: Whitener, neg_gradient: Matrix, curvature_bound: Value) -> "Secant":
        # Minus the logarithm of the last point, to second order.
        moved = (whitener.whiten(self.point) + 1.0).inverse() * 4.0 + -2.0
        change = self.neg_gradient - neg_gradient
        bend, length2, change2 = moved.dot(change), moved.dot(moved), change.dot(change)
        curved = (bend > 1e-10 * curvature_bound * length2) & (length2 > 1e-28) & (self.scale > 0.0)
        learned = where(curved, (moved, change, 1.0 / bend), (point * 0.0, point * 0.0, 0.0))
        # Where no curvature shows, longer and longer steps find some.
        scale = np.maximum(where(curved, bend / change2, np.minimum(4.0 * self.scale, 1e10)), 1.0 / curvature_bound)
        least = np.minimum(self.least, where(curved, bend / length2, curvature_bound))
        history = (*self.history, learned)[-(_MEMORY_ON_LANES if emit() else _MEMORY) :]
        return Secant(history, point, neg_gradient, scale, least)

    def step(self) -> Matrix:
        rest, shares = self.neg_gradient, []
        for moved, change, inverse_bend in reversed(self.history):
            shares.append(inverse_bend * moved.dot(rest))
            rest = rest - change * shares[-1]
        step = rest * self.scale
        for moved, change, inverse_bend in self.history:
            step = step + moved * (shares.pop() - inverse_bend * change.dot(step))
        return step
