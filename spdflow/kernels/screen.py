"""The test that sorts pixels into missing, unusable and usable, and the last resort for the unusable."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from spdflow.kernels.flow import Value, where
from spdflow.kernels.large import adjoint
from spdflow.kernels.launch import Matrix, Pixels, launch
from spdflow.kernels.packing import Packing
from spdflow.kernels.threads import one_blas_thread

MISSING, UNUSABLE, USABLE = 0, 1, 2
EIGENVALUE_FLOOR = 1e-3
_RANGE = 1e60  # Past this, products of entries would overflow float64.


@dataclass(frozen=True)
class Rule:
    """The bad-pixel rule for one field."""

    packing: Packing
    epsilon: float
    nodata: float = math.nan
    diffusivity: float | None = None  # The scan's median. It turns on the stricter test for diffusion tensors.

    def arguments(self) -> tuple[float, float, float]:
        """The numbers that `grade` takes."""
        return float(self.epsilon), float(self.nodata), float(self.diffusivity or 0.0)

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


def grade(matrix: Matrix, epsilon: Value, nodata: Value, diffusivity: Value, strict: bool) -> Value:
    """MISSING, UNUSABLE or USABLE."""
    spoilt = matrix.any_element(lambda value: ~(abs(value) < math.inf) | (value == nodata))
    present = ~spoilt & matrix.any_element(lambda value: abs(value) > 0.0)
    usable = is_definite(matrix, epsilon)
    if strict:  # A barely positive tensor would drag a geometric mean down.
        values = matrix.eigen(vectors=False)[0]
        floor = EIGENVALUE_FLOOR * functools.reduce(np.maximum, values, diffusivity)
        usable = usable & (functools.reduce(np.minimum, values) >= floor)
    return where(present, where(usable, float(USABLE), float(UNUSABLE)), float(MISSING))


def _grade(pixels: Pixels, source: Any, grades: Any, *rule: Value, strict: bool) -> None:
    grades[pixels.at] = grade(pixels.load(source, pixels.at * pixels.packing.size), *rule, strict)  # type: ignore[call-arg]


def grades_of(packed: np.ndarray, rule: Rule) -> np.ndarray:
    """The grade of each matrix in (..., element)."""
    grades = np.empty(packed.shape[:-1], np.uint8)
    launch(_grade, rule.packing, (1, grades.size), packed, grades, *rule.arguments(), strict=rule.strict)
    return grades


def raise_eigenvalues(packed: np.ndarray, packing: Packing) -> np.ndarray:
    """Finite matrices (..., element), with every eigenvalue at least 1e-3 of the largest in size."""
    with one_blas_thread():
        values, vectors = np.linalg.eigh(packing.unpack(packed.astype(np.float64)))
        values = np.maximum(values, EIGENVALUE_FLOOR * np.abs(values).max(-1, keepdims=True))
        return packing.pack((vectors * values[..., None, :]) @ adjoint(vectors)).astype(packed.dtype)


def mended(packed: np.ndarray, rule: Rule) -> np.ndarray:
    """Matrices (..., element) for use one by one: NaN where missing, and with raised eigenvalues where unusable."""
    grades = grades_of(packed, rule)
    if (grades == USABLE).all():
        return packed
    result = np.where((grades == MISSING)[..., None], np.nan, packed)
    result[grades == UNUSABLE] = raise_eigenvalues(packed[grades == UNUSABLE], rule.packing)
    return result
