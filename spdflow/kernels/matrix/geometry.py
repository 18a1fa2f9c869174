"""One sample's gradient and curvature in an iterative average, where the current estimate is the identity."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.matrices import M, Matrix, Whitener
from spdflow.kernels.backend.vector.entries import Entry, dot


class Geometry:
    """A squared distance from the identity to a whitened sample, with its derivatives along geodesics.

    The second derivative of half the square, applied to a step V, is
    V + Σ c S V S over `sandwiches()` + Σ c S tr(S V) over `outers()`. Only vector code asks for it.
    """

    square: Value
    neg_gradient: Matrix  # Minus the gradient of half the square. Near the identity it equals the sample's logarithm.
    curvature_bound: Value = 1.0  # At least the largest second derivative.
    is_convex = False  # Whether no second derivative is below 1.
    needs_guard = False  # Whether a Newton step of bounded length can raise the objective of a mean.

    def __init__(self, whitener: Whitener, sample: Matrix) -> None:
        self.sample = whitener.whiten(sample)

    def sandwiches(self) -> Iterator[tuple[Value, Matrix]]:
        return iter(())

    def outers(self) -> Iterator[tuple[Value, Matrix]]:
        return iter(())


class Bhattacharyya(Geometry):
    """Twice the squared Bhattacharyya distance: 8 Σ log cosh(l/2) over the sample's log-eigenvalues l."""

    def __init__(self, whitener: Whitener, sample: Matrix) -> None:
        super().__init__(whitener, sample)
        self.neg_gradient = (self.sample + 1.0).inverse() * -4.0 + 2.0  # 2 tanh(l/2)
        self._whitener, self._unwhitened = whitener, sample

    @functools.cached_property
    def square(self) -> Value:
        # Whitening can square the condition number, so the sample's own determinant is taken before it.
        far = 8.0 * ((self.sample + 1.0) * 0.5).logdet() - 4.0 * (self._unwhitened.logdet() - self._whitener.logdet)
        # Close by, those two cancel, so the series of −4 log(1 − gradient²/4) takes over.
        second = self.neg_gradient.square()
        near = second.trace() + 0.125 * second.dot(second)
        return where(near < 4e-5, near, far)

    def sandwiches(self) -> Iterator[tuple[Value, Matrix]]:
        yield -0.25, self.neg_gradient


class Riemann(Geometry):
    """The squared affine-invariant distance: Σ l² over the sample's log-eigenvalues l."""

    is_convex = True

    def __init__(self, whitener: Whitener, sample: Matrix) -> None:
        self.sample = sample
        self._values, self._vectors = whitener.eigen(sample)
        self._logs = [np.log(value) for value in self._values]
        self.square = sum(log * log for log in self._logs)
        self.neg_gradient = sample.compose(self._logs, self._vectors)
        half_range = 0.5 * (functools.reduce(np.maximum, self._logs) - functools.reduce(np.minimum, self._logs))
        self.curvature_bound = np.sqrt(1.0 + half_range * half_range)

    def outers(self) -> Iterator[tuple[Value, Matrix]]:
        """The direction that mixes two eigenvectors has curvature h coth h, for h half their log ratio."""
        v, values = self._vectors, self._values
        for p, q in itertools.combinations(range(self.sample.n), 2):
            half = 0.5 * (self._logs[p] - self._logs[q])
            extra = where(abs(half) < 1e-5, 0.0, half * (values[p] + values[q]) / (values[p] - values[q]) - 1.0)
            for phase in [Entry(1), Entry(0, 1)][: 1 + self.sample.packing.complex]:
                u, w = [dot([(row[p], phase)]) for row in v], [row[q] for row in v]
                yield (
                    0.5 * extra,
                    self.sample.build(lambda i, j, u=u, w=w: dot([(u[i], w[j].conj()), (w[i], u[j].conj())])),
                )


class Tyler(Geometry):
    """Twice the negative log-likelihood of a sample's direction, whatever its power. It leaves the scale free."""

    needs_guard = True

    def __init__(self, whitener: Whitener, sample: Matrix) -> None:
        super().__init__(whitener, sample)
        n, power = sample.n, self.sample.trace()
        self.square = 2.0 * (n * np.log(power / sample.trace()) + whitener.logdet)
        self.neg_gradient = self.sample * (n / power) + -1.0

    def outers(self) -> Iterator[tuple[Value, Matrix]]:
        yield -1.0 / self.sample.n, self.neg_gradient


def logarithm(matrix: M) -> M:
    """Of a positive-definite matrix. An eigenvalue that rounding took below zero becomes tiny instead."""
    (values, vectors), tiny = matrix.eigen(), math.ulp(1.0) * matrix.trace()
    return matrix.compose([np.log(where(value <= 0.0, tiny, value)) for value in values], vectors)


def exponential(matrix: M) -> M:
    values, vectors = matrix.eigen()
    return matrix.compose([np.exp(value) for value in values], vectors)


def bhattacharyya_square(a: Matrix, logdet_a: Value, b: Matrix, logdet_b: Value) -> Value:
    """The squared Bhattacharyya distance from known log-determinants: quick, but only good to 1e-12 or so."""
    square = 4.0 * (a + b).logdet() - 2.0 * (logdet_a + logdet_b) - 4 * a.n * math.log(2)
    return where(square < 1e-12, 0.0, square)
