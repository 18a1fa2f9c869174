"""The table of averages. A row here works in `average`, `smooth`, `cluster` and on the command line."""

from dataclasses import dataclass, field

from spdflow.kernels.backend.matrices import M, MatrixFunction
from spdflow.kernels.matrix.geometry import Bhattacharyya, Geometry, Riemann, Tyler, exponential, logarithm
from spdflow.kernels.matrix.validity import UNUSABLE, USABLE


def as_it_is(matrix: M) -> M:
    return matrix


def _with_trace_n(matrix: M) -> M:
    return matrix * (matrix.n / matrix.trace())


@dataclass(frozen=True)
class Average:
    """`leave(Σ w enter(P))`, or with a geometry the minimum of Σ w d², or of Σ w d for a median."""

    name: str
    geometry: type[Geometry] | None = field(default=None, repr=False)
    median: bool = field(default=False, repr=False)
    enter: MatrixFunction = field(default=as_it_is, repr=False)
    leave: MatrixFunction = field(default=as_it_is, repr=False)
    takes_unusable: bool = field(default=False, repr=False)  # Whether it has a meaning for a singular matrix.

    @property
    def least_validity(self) -> int:
        return UNUSABLE if self.takes_unusable else USABLE

    @property
    def has_quick_mean(self) -> bool:
        return self.geometry is Bhattacharyya and not self.median

    @property
    def starts_from_quick_mean(self) -> bool:
        """The Riemannian mean lies near it, and a round of that costs many times more."""
        return self.geometry is Riemann and not self.median


AVERAGES = {
    average.name: average
    for average in (
        Average("bhattacharyya-mean", Bhattacharyya),
        Average("bhattacharyya-median", Bhattacharyya, median=True),
        Average("riemann-median", Riemann, median=True),
        Average("riemann-mean", Riemann),
        Average("logeuclid-mean", enter=logarithm, leave=exponential),
        Average("arithmetic-mean", takes_unusable=True),
    )
}
ARITHMETIC = AVERAGES["arithmetic-mean"]

# Not a `method`: it is an estimate from single looks, which `covariance` offers.
TYLER = Average("tyler", Tyler, enter=_with_trace_n, leave=_with_trace_n, takes_unusable=True)
