"""Second derivatives learnt from past gradients (limited-memory BFGS), where the exact ones would be too large."""

from collections import deque
from typing import Any

import numpy as np

from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.large import Large, LargeWhitener, adjoint
from spdflow.kernels.matrix.geometry import positive_eigen

_MEMORY = 40


class Secant:
    """Holds the history of one batch of descents. Its vectors are in axes carried along the path without turning."""

    exact = False

    def __init__(self) -> None:
        self._history: deque[tuple[Large, Large, Value]] = deque(maxlen=_MEMORY)
        self._last: Any = None

    def step(
        self, whitener: LargeWhitener, neg_gradient: Large, curvature_bound: Value, curvature: None
    ) -> tuple[Large, Value, Value]:
        """The step, the least curvature met so far, and a bound on the curvature along the gradient."""
        if self._last is None:
            turn, carried, scale, least = np.eye(neg_gradient.n), neg_gradient, 1.0 / curvature_bound, curvature_bound
        else:
            axes, before, scale, least = self._last
            back = whitener.inverse @ axes
            values, vectors = positive_eigen(neg_gradient.like([adjoint(back) @ back]))
            moved = neg_gradient.compose([-np.log(value) for value in values], vectors)
            turn = back @ neg_gradient.compose([value**-0.5 for value in values], vectors).array
            carried = neg_gradient.transformed(adjoint(turn))
            change = before - carried
            bend, length2, change2 = moved.dot(change), moved.dot(moved), change.dot(change)
            curved = (bend > 1e-10 * curvature_bound * length2) & (length2 > 1e-28)
            moved, change = where(curved, (moved, change), (neg_gradient.identity(neg_gradient.packing) * 0.0,) * 2)
            self._history.append((moved, change, np.where(curved, 1.0 / bend, 0.0)))
            # Where no curvature shows, longer and longer steps find some.
            scale = np.where(curved, np.maximum(bend / change2, 1.0 / curvature_bound), np.minimum(4.0 * scale, 1e10))
            least = np.where(curved, np.minimum(least, bend / length2), least)
        self._last = whitener.factor @ turn, carried, scale, least

        shares = []
        for moved, change, inverse_bend in reversed(self._history):
            shares.append(inverse_bend * moved.dot(carried))
            carried = carried - change * shares[-1]
        step = carried * scale
        for moved, change, inverse_bend in self._history:
            step = step + moved * (shares.pop() - inverse_bend * change.dot(step))
        return step.transformed(turn), least, curvature_bound
