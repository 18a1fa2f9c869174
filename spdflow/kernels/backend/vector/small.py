"""Small Hermitian matrices on lanes, with every loop over entries unrolled. `large.Large` has the same methods."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.entries import ONE, ZERO, Entry, dot, minus
from spdflow.kernels.backend.vector.jacobi import diagonalize
from spdflow.kernels.backend.vector.memory import Picks

Rows = list[list[Entry]]


class Small:
    """One matrix for each lane. Adding a number adds that multiple of the identity."""

    def __init__(self, packing: Packing, parts: Sequence[Value]) -> None:
        self.packing, self.n, self.parts = packing, packing.n, tuple(parts)

    def like(self, parts: Sequence[Value]) -> Small:
        return Small(self.packing, parts)

    @classmethod
    def identity(cls, packing: Packing) -> Small:
        return cls(packing, [int(i == j) for i, j, _ in packing.entries])

    @classmethod
    def load(cls, packing: Packing, array: Array, at: Position, stride: Position = 1) -> Small:
        if isinstance(at, Picks):
            return cls(packing, array.load_rows(at, packing.size))
        return cls(packing, [array[at + stride * e] for e in range(packing.size)])

    def store(self, array: Array, at: Position, stride: Position = 1) -> None:
        if isinstance(at, Picks):
            array.store_rows(at, self.parts)
            return
        for e, part in enumerate(self.parts):
            array[at + stride * e] = part

    def build(self, entry: Callable[[int, int], Entry]) -> Small:
        """A matrix of this size, from a function that gives its upper triangle."""
        once = functools.cache(entry)
        return self.like([once(i, j)[imaginary] for i, j, imaginary in self.packing.entries])

    def rows(self) -> Rows:
        part = dict(zip(self.packing.entries, self.parts, strict=True))
        rows = [[ZERO] * self.n for _ in range(self.n)]
        for i in range(self.n):
            for j in range(i, self.n):
                rows[i][j] = Entry(part.get((i, j, False), 0), part.get((i, j, True), 0))
                rows[j][i] = rows[i][j].conj()
        return rows

    def __add__(self, other: Small | Value) -> Small:
        other = other if isinstance(other, Small) else self.identity(self.packing) * other
        return self.like([a + b for a, b in zip(self.parts, other.parts, strict=True)])

    def __sub__(self, other: Small) -> Small:
        return self.like([a - b for a, b in zip(self.parts, other.parts, strict=True)])

    def __mul__(self, factor: Value) -> Small:
        return self.like([part * factor for part in self.parts])

    def diagonal(self) -> list[Value]:
        return [self.parts[e] for e in self.packing.diagonal]

    def trace(self) -> Value:
        return sum(self.diagonal())

    def dot(self, other: Small) -> Value:
        """The trace of the product."""
        products = [a * b for a, b in zip(self.parts, other.parts, strict=True)]
        on = self.packing.diagonal
        return sum(products[e] for e in on) + 2.0 * sum(p for e, p in enumerate(products) if e not in on)

    def any_element(self, test: Callable[[Value], Value]) -> Value:
        return functools.reduce(lambda a, b: a | b, map(test, self.parts))

    def square(self) -> Small:
        a = self.rows()
        return self.build(lambda i, j: dot((a[i][k], a[k][j]) for k in range(self.n)))

    def between(self, sides: Small) -> Small:
        """A X A."""
        a, x = sides.rows(), self.rows()
        left = functools.cache(lambda i, j: dot((a[i][k], x[k][j]) for k in range(self.n)))
        return self.build(lambda i, j: dot((left(i, k), a[k][j]) for k in range(self.n)))

    def ldl(self, adjust: Callable[[Value], Value] = lambda pivot: pivot) -> tuple[Rows, list[Value]]:
        """The unit lower triangle L and the pivots D of L D Lᴴ. `adjust` may alter a pivot before it is used."""
        a, n = self.rows(), self.n
        lower = [[ONE if i == j else ZERO for j in range(n)] for i in range(n)]
        pivots = []
        for k in range(n):
            pivots.append(adjust(a[k][k].re))
            reciprocal = 1.0 / pivots[k]
            for i in range(k + 1, n):
                lower[i][k] = a[i][k].times(reciprocal)
                for j in range(k + 1, i + 1):
                    a[i][j] = dot([(minus(lower[i][k]), a[j][k].conj())], a[i][j])
        return lower, pivots

    def pivots(self) -> list[Value]:
        return self.ldl()[1]

    def _eliminated(self) -> tuple[Value, Value, Entry, Value]:
        """For 3×3: one step of elimination, times the first entry so that nothing waits for a division.

        Returns the remaining 2×2 block's diagonal, its other entry and its determinant. Expanding a determinant
        along a row would be as quick, and lose twice the digits.
        """
        (first, u, v), (_, p, r), (_, _, q) = self.rows()
        pp, qq = p.re * first.re - u.abs2(), q.re * first.re - v.abs2()
        pq = dot([(minus(u).conj(), v)], r.times(first.re))
        return pp, qq, pq, pp * qq - pq.abs2()

    def logdet(self) -> Value:
        if self.n == 3 and not self.packing.is_diagonal:
            return np.log(self._eliminated()[3] / self.parts[0])
        pivots = self.pivots()
        # Logarithms are slow, and a product of more than four pivots could overflow.
        return sum(np.log(math.prod(pivots[k : k + 4])) for k in range(0, self.n, 4))

    def inverse(self) -> Small:
        if self.packing.is_diagonal:
            return self.like([1.0 / part for part in self.parts])
        if self.n == 3:  # The commonest size: two divisions side by side, where there would be three in a row.
            (first, *rest), (pp, qq, pq, determinant) = self.rows()[0], self._eliminated()
            scale, reciprocal = first.re / determinant, 1.0 / first.re
            block = [[Entry(qq * scale), pq.times(-scale)], [pq.times(-scale).conj(), Entry(pp * scale)]]
            ratios = [entry.times(-reciprocal) for entry in rest]
            top = [dot((ratios[k], block[k][j]) for k in range(2)) for j in range(2)]
            corner = dot(((top[k], ratios[k].conj()) for k in range(2)), Entry(reciprocal))
            return self.build(lambda i, j: block[i - 1][j - 1] if i else [corner, *top][j])
        lower, pivots = self.ldl()
        undo = _invert_unit_lower(lower)
        scaled = [[entry.times(1.0 / pivot) for entry in row] for row, pivot in zip(undo, pivots, strict=True)]
        return self.build(lambda i, j: dot((undo[k][i].conj(), scaled[k][j]) for k in range(j, self.n)))

    def whitener(self) -> SmallWhitener:
        return SmallWhitener(self)

    def eigen(self, vectors: bool = True) -> tuple[list[Value], Rows]:
        """Eigenvalues in no order, and the eigenvectors as columns."""
        if self.packing.is_diagonal:
            return self.diagonal(), self.identity(self.packing).rows()
        return diagonalize(self.rows(), self.packing.complex, vectors)

    def compose(self, values: Sequence[Value], vectors: Rows) -> Small:
        """The matrix of this size with these eigenvalues and eigenvectors."""
        scaled = [[entry.times(value) for entry, value in zip(row, values, strict=True)] for row in vectors]
        return self.build(lambda i, j: dot((scaled[i][k], vectors[j][k].conj()) for k in range(self.n)))

    def transformed(self, lower: Rows) -> Small:
        """L X Lᴴ, for a lower triangle L."""
        x = self.rows()
        left = functools.cache(lambda i, j: dot((lower[i][k], x[k][j]) for k in range(i + 1)))
        # Row j of L X is needed only up to column i <= j.
        return self.build(lambda i, j: dot((lower[i][k], left(j, k).conj()) for k in range(i + 1)))


def solved(lower: Rows, pivots: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    """The x for which L D Lᵀ x is `right`, for a real matrix."""
    x, n = list(right), len(right)
    for i in range(n):
        for k in range(i):
            x[i] = x[i] - lower[i][k].re * x[k]
    x = [value * (1.0 / pivot) for value, pivot in zip(x, pivots, strict=True)]
    for i in reversed(range(n)):
        for k in range(i + 1, n):
            x[i] = x[i] - lower[k][i].re * x[k]
    return x


def _invert_unit_lower(lower: Rows) -> Rows:
    inverse = [list(row) for row in lower]
    for i in range(len(lower)):
        for j in range(i):
            inverse[i][j] = minus(dot((lower[i][k], inverse[k][j]) for k in range(j, i)))
    return inverse


class SmallWhitener:
    """The Cholesky coordinates in which a matrix is the identity."""

    def __init__(self, x: Small) -> None:
        lower, pivots = x.ldl()
        roots = [np.sqrt(pivot) for pivot in pivots]
        self._factor = [[entry.times(root) for entry, root in zip(row, roots, strict=True)] for row in lower]
        self._inverse = [
            [entry.times(root * (1.0 / pivot)) for entry in row]
            for row, root, pivot in zip(_invert_unit_lower(lower), roots, pivots, strict=True)
        ]
        self.logdet = x.logdet()
        # Σ x_jj (x⁻¹)_jj: by how much whitening magnifies rounding errors.
        self.condition = sum(d * sum(row[j].abs2() for row in self._inverse) for j, d in enumerate(x.diagonal()))

    def whiten(self, matrix: Small) -> Small:
        return matrix.transformed(self._inverse)

    def color(self, matrix: Small) -> Small:
        return matrix.transformed(self._factor)

    def eigen(self, matrix: Small) -> tuple[list[Value], Rows]:
        """Of a positive-definite matrix, once whitened. An eigenvalue that rounding took below zero keeps its size."""
        values, vectors = self.whiten(matrix).eigen()
        return [abs(value) for value in values], vectors
