"""Eigenvalues on lanes by Jacobi's rotations, which need no branch and keep small eigenvalues accurate."""

import itertools
from collections.abc import Sequence

import numpy as np

from spdflow.kernels.backend.flow import Value, repeat, where
from spdflow.kernels.backend.vector.entries import Entry, dot, minus
from spdflow.kernels.backend.vector.lanes import PRECISION

Parts = tuple[Value, ...]
_State = tuple[Parts, tuple[Parts, ...], tuple[tuple[Parts, ...], ...]]  # The diagonal, the rest and the eigenvectors.

_MAX_SWEEPS = 30
_NEGLIGIBLE = 4.5  # Of the rounding unit.


def diagonalize(rows: list[list[Entry]], is_complex: bool, vectors: bool) -> tuple[list[Value], list[list[Entry]]]:
    """The eigenvalues of a Hermitian matrix and, if asked for, its eigenvectors as columns."""
    n = len(rows)
    pairs = list(itertools.combinations(range(n), 2))
    kept = 2 if is_complex else 1  # A real matrix carries no imaginary parts round the loop.

    negligible = (_NEGLIGIBLE * float(PRECISION.get().info.eps)) ** 2

    def matters(diagonal: Sequence[Value], p: int, q: int, entry: Entry) -> Value:
        return entry.abs2() > negligible * abs(diagonal[p] * diagonal[q])

    def unfinished(state: _State) -> Value:
        result: Value = False
        for (p, q), entry in zip(pairs, state[1], strict=True):
            result = matters(state[0], p, q, Entry(*entry)) | result
        return result

    def carried(diagonal: list[Value], a: dict[tuple[int, int], Entry], v: list[list[Entry]]) -> _State:
        upper = tuple(a[p, q][:kept] for p, q in pairs)
        return tuple(diagonal), upper, tuple(tuple(entry[:kept] for entry in row) for row in v)

    def sweep(state: _State) -> _State:
        diagonal = list(state[0])
        a = {pair: Entry(*entry) for pair, entry in zip(pairs, state[1], strict=True)}
        a |= {(q, p): entry.conj() for (p, q), entry in a.items()}
        v = [[Entry(*entry) for entry in row] for row in state[2]]
        # Rotations that share no index come together, so the processor overlaps their divisions.
        for p, q in sorted(pairs, key=lambda pair: sum(pair) % n):
            size, gap = a[p, q].abs2(), diagonal[q] - diagonal[p]
            root = np.sqrt(gap * gap + 4.0 * size)
            # A finished lane turns by exactly zero.
            ratio = where(matters(diagonal, p, q, a[p, q]), 2.0 / (gap + where(gap < 0.0, -root, root)), 0.0)
            cosine = 1.0 / np.sqrt(1.0 + ratio * ratio * size)
            sine = a[p, q].times(ratio * cosine)
            diagonal[p], diagonal[q] = diagonal[p] - ratio * size, diagonal[q] + ratio * size
            a[p, q] = a[p, q].times(where(ratio == 0.0, 1.0, 0.0))
            a[q, p] = a[p, q].conj()
            for k in sorted(set(range(n)) - {p, q}):
                a[k, p], a[k, q] = _turn(a[k, p], a[k, q], cosine, sine)
                a[p, k], a[q, k] = a[k, p].conj(), a[k, q].conj()
            for row in v:
                row[p], row[q] = _turn(row[p], row[q], cosine, sine)
        return carried(diagonal, a, v)

    identity = [[Entry(int(i == j)) for j in range(n)] for i in range(n if vectors else 0)]
    start = carried([rows[i][i].re for i in range(n)], {(p, q): rows[p][q] for p, q in pairs}, identity)
    values, _, columns = repeat(_MAX_SWEEPS, unfinished, sweep, start)
    return list(values), [[Entry(*entry) for entry in row] for row in columns]


def _turn(x: Entry, y: Entry, cosine: Value, sine: Entry) -> tuple[Entry, Entry]:
    return dot([(minus(y), sine.conj())], x.times(cosine)), dot([(x, sine)], y.times(cosine))
