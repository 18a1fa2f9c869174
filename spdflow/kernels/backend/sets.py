"""Run a kernel on each of several sets of matrices. Here the lanes, or a NumPy batch, hold members of one set."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, added, each, fold, where, zeros_like
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.launch import Pixels, batch_size, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.backend.vector.lanes import DOUBLE, permuted

T = TypeVar("T")
Least = tuple[Value, Matrix] | None  # A key and what goes with it.


class Sets(NamedTuple):
    packed: Array  # (matrices, element).
    order: Array  # The members of each set in turn. A set is filled to whole vectors with its first, at no weight.
    weights: Array
    starts: Array
    vectors: Array
    sizes: Array  # How many members each set has.

    @classmethod
    def of(
        cls, packed: np.ndarray, groups: np.ndarray, weights: np.ndarray | None, count: int, packing: Packing
    ) -> "Sets":
        """`groups` gives each matrix's set, or −1 for none."""
        width, sizes = DOUBLE.width if packing.is_small else 1, np.bincount(groups + 1, minlength=count + 1)
        members, vectors = np.argsort(groups.astype(np.int16), kind="stable"), -(-sizes[1:] // width)  # A radix sort.
        starts, ends = width * (np.cumsum(vectors) - vectors), np.cumsum(sizes).tolist()
        length = width * (vectors.sum() + 1)  # With a vector to spare, so that even an empty set has a first.
        order, shares = np.zeros(length, np.int64), np.zeros(length)
        for c in np.flatnonzero(vectors).tolist():
            own, start = members[ends[c] : ends[c + 1]], starts[c]
            order[start : start + len(own)], order[start + len(own) : start + width * vectors[c]] = own, own[0]
            shares[start : start + len(own)] = 1.0 if weights is None else weights[own]
        return cls(packed, order, shares, starts, vectors, sizes[1:])


class Members(Protocol):
    """Of one set. Whatever else the kernel computes is the same in every lane."""

    pixels: Pixels

    def sum(self, term: Callable[[Matrix, Value], tuple[T, Least]]) -> tuple[T, Least]:
        """`term(member, weight)` gives values to sum, and maybe a key and a matrix, of which the least is kept."""


def row_of(members: Members, width: int) -> Position:
    """Where the set's row starts in an array (sets, width)."""
    return members.pixels.at * 0 + members.pixels.row * width


def _merged(a: tuple[T, Least], b: tuple[T, Least]) -> tuple[T, Least]:
    return added(a[0], b[0]), a[1] and b[1] and where(b[1][0] < a[1][0], b[1], a[1])


class _InLanes:
    def __init__(self, pixels: Pixels, sets: Sets) -> None:
        self.pixels, self._sets = pixels, sets

    def sum(self, term: Callable[[Matrix, Value], tuple[T, Least]]) -> tuple[T, Least]:
        pixels, sets, lanes = self.pixels, self._sets, range(DOUBLE.width)

        def part(k: Position) -> tuple[T, Least]:
            start = sets.starts[pixels.row] + k * DOUBLE.width
            member = pixels.load(sets.packed, sets.order[pixels.at + start] * pixels.packing.size)
            return term(member, sets.weights[pixels.lane + start])

        def moved(tree: tuple[T, Least], order: list[int]) -> tuple[T, Least]:
            return each(lambda value: permuted(value, order), tree)

        sums, least = zeros_like(part(0))  # Only its shape is used.
        total = fold(
            sets.vectors[pixels.row], lambda k, total: _merged(total, part(k)), (sums, least and (np.inf, least[1]))
        )
        for bit in range(DOUBLE.width.bit_length() - 1):
            total = _merged(total, moved(total, [lane ^ 1 << bit for lane in lanes]))
        return moved(total, [0 for _ in lanes])


class _InBatches:
    def __init__(self, packing: Packing, sets: Sets, c: int) -> None:
        one, step, end = np.zeros(1, int), batch_size(packing), sets.starts[c] + sets.vectors[c]
        self.pixels = Pixels(packing, Large, c, one, one, np.True_, one)
        parts = [slice(start, min(start + step, end)) for start in range(sets.starts[c], end, step)]
        self._batches = [(Large.unpack(packing, sets.packed[sets.order[part]]), sets.weights[part]) for part in parts]

    def sum(self, term: Callable[[Matrix, Value], tuple[T, Least]]) -> tuple[T, Least]:
        def part(batch: tuple[Large, np.ndarray]) -> tuple[T, Least]:
            sums, least = term(*batch)
            at = least and [least[0].argmin()]
            return each(lambda values: values.sum(axis=0, keepdims=True), sums), each(lambda values: values[at], least)

        return functools.reduce(_merged, map(part, self._batches))


def on_sets(kernel: Callable[..., None], packing: Packing, sets: Sets, *records: object) -> None:
    """Call `kernel(members, *records)` for each set. It may pass over one that is empty. Arrays must be flat."""
    if packing.is_small:
        launch(_on_set, packing, (len(sets.starts), DOUBLE.width), sets, kernel, records)
        return
    with one_blas_thread(), np.errstate(all="ignore"):
        for c in np.flatnonzero(sets.vectors).tolist():
            kernel(_InBatches(packing, sets, c), *records)


def _on_set(pixels: Pixels, sets: Sets, kernel: Callable[..., None], records: tuple) -> None:
    kernel(_InLanes(pixels, sets), *records)
