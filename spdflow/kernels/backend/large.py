"""Batches of Hermitian matrices of any size, on LAPACK. `vector.small.Small` has the same methods."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value
from spdflow.kernels.backend.matrices import Vectors
from spdflow.kernels.backend.packing import Packing


def _per_matrix(value: Value) -> np.ndarray:
    return np.asarray(value)[..., None, None]


def adjoint(array: np.ndarray) -> np.ndarray:
    return array.conj().swapaxes(-1, -2)


def _or_nan(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """NumPy fails a whole batch for one bad matrix. Give NaN for that one alone."""
    try:
        return function(array)
    except np.linalg.LinAlgError:
        result = np.full_like(array, np.nan)
        for index in np.ndindex(array.shape[:-2]):
            with contextlib.suppress(np.linalg.LinAlgError):
                result[index] = function(array[index])
        return result


class Large:
    """An array (pixels, n, n), or (n, n) for every pixel. Adding a number adds that multiple of the identity."""

    def __init__(self, packing: Packing, array: np.ndarray) -> None:
        self.packing, self.n, self.array, self.parts = packing, packing.n, array, (array,)

    def like(self, parts: Sequence[np.ndarray]) -> Large:
        return Large(self.packing, parts[0])

    @classmethod
    def identity(cls, packing: Packing) -> Large:
        return cls(packing, np.eye(packing.n, dtype=complex if packing.complex else float))

    @classmethod
    def unpack(cls, packing: Packing, packed: np.ndarray) -> Large:
        return cls(packing, packing.unpack(packed.astype(np.float64)))

    def pack(self) -> np.ndarray:
        return self.packing.pack(self.array)

    @classmethod
    def load(cls, packing: Packing, array: np.ndarray, at: Position, stride: int = 1) -> Large:
        return cls.unpack(packing, array[np.add.outer(at, stride * np.arange(packing.size))])

    def store(self, array: np.ndarray, at: Position, stride: int = 1) -> None:
        array[np.add.outer(at, stride * np.arange(self.packing.size))] = self.pack()

    def __add__(self, other: Large | Value) -> Large:
        addend = other.array if isinstance(other, Large) else _per_matrix(other) * np.eye(self.n)
        return self.like([self.array + addend])

    def __sub__(self, other: Large) -> Large:
        return self.like([self.array - other.array])

    def __mul__(self, factor: Value) -> Large:
        return self.like([self.array * _per_matrix(factor)])

    def diagonal(self) -> list[Value]:
        return [self.array[..., i, i].real for i in range(self.n)]

    def trace(self) -> Value:
        return sum(self.diagonal())

    def dot(self, other: Large) -> Value:
        """The trace of the product."""
        products = self.array.view(np.float64) * other.array.view(np.float64)
        return products.reshape(*products.shape[:-2], -1).sum(-1)

    def any_element(self, test: Callable[[Value], Value]) -> Value:
        return test(self.pack()).any(-1)

    def square(self) -> Large:
        return self.like([self.array @ self.array])

    def between(self, sides: Large) -> Large:
        """A X A."""
        return self.transformed(sides.array)

    def pivots(self) -> list[Value]:
        return [root**2 for root in self.like([_or_nan(np.linalg.cholesky, self.array)]).diagonal()]

    def logdet(self) -> Value:
        return sum(np.log(pivot) for pivot in self.pivots())

    def inverse(self) -> Large:
        return self._hermitian(_or_nan(np.linalg.inv, self.array))

    def whitener(self) -> LargeWhitener:
        return LargeWhitener(self)

    def eigen(self, vectors: bool = True) -> tuple[list[Value], Vectors]:
        """Eigenvalues, and the eigenvectors as columns."""
        finite = np.isfinite(self.array).all((-1, -2))
        safe = np.where(_per_matrix(finite), self.array, 0)
        values, columns = np.linalg.eigh(safe) if vectors else (np.linalg.eigvalsh(safe), None)
        return [np.where(finite, values[..., i], np.nan) for i in range(self.n)], columns

    def compose(self, values: Sequence[Value], vectors: np.ndarray) -> Large:
        """The matrix of this size with these eigenvalues and eigenvectors."""
        return self._hermitian((vectors * np.stack(values, -1)[..., None, :]) @ adjoint(vectors))

    def transformed(self, by: np.ndarray) -> Large:
        """A X Aᴴ."""
        return self._hermitian(by @ self.array @ adjoint(by))

    def _hermitian(self, array: np.ndarray) -> Large:
        return self.like([np.ascontiguousarray(0.5 * (array + adjoint(array)))])


class LargeWhitener:
    """The Cholesky coordinates in which a matrix is the identity."""

    def __init__(self, x: Large) -> None:
        self.factor = _or_nan(np.linalg.cholesky, x.array)
        # Inverting at a unit diagonal keeps the accuracy when variables are in very different units.
        scale = np.sqrt(np.stack(x.diagonal(), -1))
        unit_inverse = _or_nan(np.linalg.inv, self.factor / scale[..., :, None])
        self.inverse = unit_inverse / scale[..., None, :]
        self.logdet = 2.0 * sum(np.log(root) for root in x.like([self.factor]).diagonal())
        self.condition = x.like([unit_inverse]).dot(x.like([unit_inverse]))

    def whiten(self, matrix: Large) -> Large:
        return matrix.transformed(self.inverse)

    def color(self, matrix: Large) -> Large:
        return matrix.transformed(self.factor)

    def eigen(self, matrix: Large) -> tuple[list[Value], np.ndarray]:
        """Of a positive-definite matrix, once whitened."""
        values, vectors = self.whiten(matrix).eigen()
        spread = values[0] < 1e-5 * values[-1]
        if np.any(spread):  # LAPACK has lost the small eigenvalues. A factor's singular values keep twice the digits.
            factor = (self.inverse @ _or_nan(np.linalg.cholesky, matrix.array))[spread]
            vectors[spread], roots, _ = np.linalg.svd(np.nan_to_num(factor))
            values = [np.array(value) for value in values]
            for value, root in zip(values, roots.T, strict=True):
                value[spread] = root**2
        return values, vectors
