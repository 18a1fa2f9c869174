"""Exact second derivatives for small matrices: Newton's step on lanes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.lanes import emit
from spdflow.kernels.backend.vector.small import Small, solved

_FLATTEST = 1e-10  # Of the curvature bound. A median can be flat along a line.


class Curvature(NamedTuple):
    """A summed second derivative (see `Geometry`). The two lists are kept as moments Σ c s sᵀ of packed matrices."""

    scalar: Value
    sandwich: tuple[Value, ...]
    outer: tuple[Value, ...]


def has_hessian(packing: Packing) -> bool:
    """Past real 6×6 and complex 4×4, one costs more than the rounds that it saves."""
    return bool(emit()) and packing.size <= 21


def moments(packing: Packing, terms: Iterable[tuple[Value, Matrix]]) -> tuple[Value, ...]:
    """Σ c s sᵀ, or nothing where there is no term."""
    pairs = list(itertools.combinations_with_replacement(range(packing.size), 2))
    products = []
    for coefficient, matrix in terms:
        scaled = (matrix * coefficient).parts
        products.append([scaled[p] * matrix.parts[q] for p, q in pairs])
    return tuple(sum(column) for column in zip(*products, strict=True))


@functools.cache
def _tables(packing: Packing) -> tuple[np.ndarray, np.ndarray]:
    """Each element's squared norm, and what each moment adds to each entry of the Hessian through S V S."""
    basis = packing.unpack(np.eye(packing.size))
    norms = np.einsum("aij,aji->a", basis, basis).real
    traces = np.einsum("aij,pjk,bkl,qli->abpq", basis, basis, basis, basis, optimize=True).real
    p, q = np.triu_indices(packing.size)
    return norms, (traces[..., p, q] + traces[..., q, p] * (p != q))[p, q]


def newton_step(neg_gradient: Matrix, curvature_bound: Value, curvature: Curvature) -> tuple[Matrix, Value, Value]:
    """The step, the least curvature, and that along the gradient. The error after a short step is about its square."""
    size = neg_gradient.packing.size
    norms, sandwich_table = _tables(neg_gradient.packing)
    entries = []
    for e, (a, b) in enumerate(itertools.combinations_with_replacement(range(size), 2)):
        entry = curvature.scalar * float(norms[a]) if a == b else 0
        if curvature.outer:
            entry = entry + curvature.outer[e] * float(norms[a] * norms[b])
        for m in np.flatnonzero(sandwich_table[e]) if curvature.sandwich else ():
            entry = entry + curvature.sandwich[m] * float(sandwich_table[e, m])
        entries.append(entry)
    hessian = Small(Packing(size), entries)

    # Where the objective curves down, the pivot's size still gives a step that descends.
    lower, pivots = hessian.ldl(lambda pivot: np.maximum(abs(pivot), _FLATTEST * curvature_bound))
    x = solved(lower, pivots, [part * float(norm) for part, norm in zip(neg_gradient.parts, norms, strict=True)])

    least = functools.reduce(np.minimum, [pivot * float(1 / n) for pivot, n in zip(pivots, norms, strict=True)])
    along = hessian.dot(hessian.like(moments(neg_gradient.packing, [(1, neg_gradient)]))) / neg_gradient.dot(
        neg_gradient
    )
    return neg_gradient.like(x), least, np.maximum(along, _FLATTEST * curvature_bound)
