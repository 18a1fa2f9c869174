"""Second derivatives learnt from past gradients (limited-memory BFGS), where the exact ones would be too large."""

from collections import deque
from typing import Any

import numpy as np

from spdflow.kernels.flow import Value, where
from spdflow.kernels.geometry import positive_eigen
from spdflow.kernels.large import Large, LargeFrame, adjoint

_MEMORY = 40


class Secant:
    """Holds the history of one batch of descents. Its vectors are in axes carried along the path without turning."""

    exact = False

    def __init__(self) -> None:
        self._history: deque[tuple[Large, Large, Value]] = deque(maxlen=_MEMORY)
        self._last: Any = None

    def step(self, frame: LargeFrame, pull: Large, stiffness: Value, curvature: None) -> tuple[Large, Value, Value]:
        """The step, the least curvature met so far, and a bound on the curvature along the pull."""
        if self._last is None:
            turn, carried, scale, least = np.eye(pull.n), pull, 1.0 / stiffness, stiffness
        else:
            axes, before, scale, least = self._last
            back = frame.inverse @ axes
            values, vectors = positive_eigen(pull.like([adjoint(back) @ back]))
            moved = pull.compose([-np.log(value) for value in values], vectors)
            turn = back @ pull.compose([value**-0.5 for value in values], vectors).array
            carried = pull.transformed(adjoint(turn))
            change = before - carried
            bend, length2, change2 = moved.dot(change), moved.dot(moved), change.dot(change)
            curved = (bend > 1e-10 * stiffness * length2) & (length2 > 1e-28)
            moved, change = where(curved, (moved, change), (pull.identity(pull.packing) * 0.0,) * 2)
            self._history.append((moved, change, np.where(curved, 1.0 / bend, 0.0)))
            # Where no curvature shows, longer and longer steps find some.
            scale = np.where(curved, np.maximum(bend / change2, 1.0 / stiffness), np.minimum(4.0 * scale, 1e10))
            least = np.where(curved, np.minimum(least, bend / length2), least)
        self._last = frame.factor @ turn, carried, scale, least

        shares = []
        for moved, change, inverse_bend in reversed(self._history):
            shares.append(inverse_bend * moved.dot(carried))
            carried = carried - change * shares[-1]
        step = carried * scale
        for moved, change, inverse_bend in self._history:
            step = step + moved * (shares.pop() - inverse_bend * change.dot(step))
        return step.transformed(turn), least, stiffness
