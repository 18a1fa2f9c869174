"""The average of each pixel's series. To the kernel of `smooth`, a series is a window along one axis."""

from dataclasses import dataclass

import numpy as np

from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.average import Filter, filter_block
from spdflow.kernels.window.status import Status
from spdflow.kernels.window.taps import Taps

_AT_ONCE = 2**19  # Numbers, which stay in the cache through the solver's rounds.


@dataclass(frozen=True, eq=False)
class SeriesAverage:
    average: Average
    rule: Rule
    tol: float
    weights: np.ndarray  # One for each member.
    blank: float  # For a pixel that every member misses.

    def __call__(self, series: np.ndarray) -> np.ndarray:
        """(pixels, element) for (members, pixels, element)."""
        members, pixels, size = series.shape
        middle, counted = members // 2, np.flatnonzero(self.weights)
        taps = Taps(np.column_stack([counted - middle, 0 * counted]), self.weights[counted] / self.weights.max())
        spec = Filter(self.average, taps, self.rule, self.tol, keep_singular=True, fill_missing=True, with_status=True)
        out, step = np.empty((pixels, size), series.dtype), max(_AT_ONCE // (members * size), 256)
        for start in range(0, pixels, step):
            part = series[:, start : start + step]
            found = filter_block(part, np.ones(part.shape[:2], bool), (slice(middle, middle + 1), slice(None)), spec)[0]
            out[start : start + step] = np.where(found[:, -1:] == Status.MISSING, self.blank, found[:, :-1])
        return out
