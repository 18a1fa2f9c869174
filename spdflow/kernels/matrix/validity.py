"""The test that sorts pixels into missing, unusable and usable, and the last resort for the unusable."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing

MISSING, UNUSABLE, USABLE = 0, 1, 2
EIGENVALUE_FLOOR = 1e-3
_RANGE = 1e60  # Past this, products of entries would overflow float64.


class Rule(NamedTuple):
    """The bad-pixel rule for one field."""

    packing: Packing
    epsilon: float
    diffusivity: float | None = None  # The scan's median. It turns on the stricter test for diffusion tensors.

    @classmethod
    def of(cls, packing: Packing, dtype: DTypeLike = float) -> "Rule":
        return cls(packing, float(np.finfo(dtype).eps))  # type: ignore[arg-type]

    @property
    def strict(self) -> bool:
        return self.diffusivity is not None


def is_definite(matrix: Matrix, epsilon: Value) -> Value:
    """Whether, scaled to a unit diagonal, every Cholesky pivot exceeds 100 epsilon."""
    tests = [
        (pivot > 100.0 * epsilon * entry) & (entry > 1 / _RANGE) & (entry < _RANGE)
        for pivot, entry in zip(matrix.pivots(), matrix.diagonal(), strict=True)
    ]
    return functools.reduce(lambda a, b: a & b, tests)


def is_present(matrix: Matrix, rule: Rule) -> Value:
    spoilt = matrix.any_element(lambda value: ~(abs(value) < math.inf))
    return ~spoilt & matrix.any_element(lambda value: abs(value) > 0.0)


def validity_in(matrix: Matrix, rule: Rule) -> Value:
    """MISSING, UNUSABLE or USABLE."""
    present, usable = is_present(matrix, rule), is_definite(matrix, rule.epsilon)
    if (diffusivity := rule.diffusivity) is not None:  # A barely positive tensor would drag a geometric mean down.

        def is_thick() -> Value:
            values = matrix.eigen(vectors=False)[0]
            floor = EIGENVALUE_FLOOR * functools.reduce(np.maximum, values, diffusivity)
            return functools.reduce(np.minimum, values) >= floor

        # No eigenvalue exceeds the trace, so most tensors need not be diagonalized.
        is_clear = is_definite(matrix + -1.01 * EIGENVALUE_FLOOR * np.maximum(matrix.trace(), diffusivity), 0.0)
        usable = when(usable & ~is_clear, is_thick, usable)
    return where(present, where(usable, float(USABLE), float(UNUSABLE)), float(MISSING))


def _validity(pixels: Pixels, source: Array, validity: Array, rule: Rule) -> None:
    validity[pixels.at] = validity_in(pixels.load(source, pixels.at * pixels.packing.size), rule)


def validity_of(packed: np.ndarray, rule: Rule) -> np.ndarray:
    """The validity of each matrix in (..., element)."""
    validity = np.empty(packed.shape[:-1], np.uint8)
    launch(_validity, rule.packing, (1, validity.size), packed, validity, rule)
    return validity


def clipped(matrix: Matrix) -> Matrix:
    """With every eigenvalue at least 1e-3 of the largest in size."""
    values, vectors = matrix.eigen()
    floor = EIGENVALUE_FLOOR * functools.reduce(np.maximum, map(abs, values))
    return matrix.compose([np.maximum(value, floor) for value in values], vectors)


def for_use(matrix: Matrix, validity: Value) -> Matrix:
    """For use on its own: raised if it is unusable, and NaN if it is missing."""
    return when(validity == UNUSABLE, lambda: clipped(matrix), matrix) * where(validity == MISSING, math.nan, 1.0)


def _clip(pixels: Pixels, source: Array, validity: Array, out: Array) -> None:
    at = pixels.at * pixels.packing.size
    for_use(pixels.load(source, at), validity[pixels.at]).store(out, at)


def clip_eigenvalues(packed: np.ndarray, validity: np.ndarray, packing: Packing) -> np.ndarray:
    """`for_use` for matrices (..., element)."""
    if (validity == USABLE).all():
        return packed
    out = np.empty(packed.shape, packed.dtype)
    launch(_clip, packing, (1, validity.size), packed, validity.astype(np.uint8), out)
    return out
