"""Run a kernel over rows of pixels: as vector code for small matrices, on NumPy batches for large ones."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba.core import cgutils
from numpy.typing import DTypeLike

from spdflow.kernels.backend import arguments
from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.backend.vector import jit
from spdflow.kernels.backend.vector.lanes import DOUBLE, PRECISION, SINGLE, Lanes, Precision, broadcast, emit
from spdflow.kernels.backend.vector.memory import WORD, Index, Picks, Run
from spdflow.kernels.backend.vector.small import Small

_BATCH_ENTRIES = 2**15


@dataclass
class Pixels:
    """The pixels that a kernel works on at once. Add or multiply the indices to reach an array's entries."""

    packing: Packing
    matrix: type[Small] | type[Large]  # The class of their matrices.
    row: Position
    column: Position  # For arrays with `batch_size` entries to spare after a row. It cannot be multiplied.
    at: Position  # The column for any other array: it stops at the end of the row.
    inside: Value  # False where `column` is past the end of the row.
    lane: Position  # 0, 1, 2, ...: for scratch space.

    def load(self, array: Array, at: Position, stride: Position = 1) -> Matrix:
        return self.matrix.load(self.packing, array, at, stride)

    @property
    def identity(self) -> Matrix:
        return self.matrix.identity(self.packing)


class Columns(NamedTuple):
    """An array (planes, pixels and `spare`), with one number in each plane for each column of a launch."""

    array: Array
    width: Position

    @classmethod
    def empty(cls, planes: int, pixels: int, packing: Packing, dtype: DTypeLike = float) -> "Columns":
        return cls(np.zeros((planes, pixels + spare(packing)), dtype), pixels + spare(packing))

    def get(self, pixels: Pixels, plane: Position) -> Value:
        return self.array[pixels.column + self.width * plane]

    def put(self, pixels: Pixels, plane: Position, value: Value) -> None:
        self.array[pixels.column + self.width * plane] = value


def batch_size(packing: Packing) -> int:
    """The most pixels that a kernel is given at once."""
    return SINGLE.width if packing.is_small else max(1, _BATCH_ENTRIES // packing.n**2)


def spare(packing: Packing) -> int:
    """How far past the end of a row `Pixels.column` can reach."""
    return SINGLE.width if packing.fits_lanes else 0


def launch(
    kernel: Callable[..., None],
    packing: Packing,
    shape: tuple[int, int],
    *records: object,
    precision: Precision = DOUBLE,
    is_light: bool = False,
    wanted: np.ndarray | None = None,
) -> None:
    """Call `kernel(pixels, *records)` until it has seen `shape` = (rows, columns) pixels.

    A record is an array, a number, something to compile in, or a named tuple of records: see `arguments.py`.
    Arrays arrive flattened, and one that the kernel writes must be contiguous.
    A kernel that `is_light` needs no eigenvalues and no `descend`. Pixels that are not `wanted` may be passed over.
    """
    given: list[arguments.Given] = []
    outline = arguments.split(records, given)
    if packing.is_small or (is_light and packing.fits_lanes):
        jit.call(_code(kernel, packing, outline, precision), [*map(int, shape), *given])
        return
    records = arguments.joined(outline, iter(given))
    places, size = np.arange(shape[0] * shape[1]) if wanted is None else np.flatnonzero(wanted), batch_size(packing)
    with one_blas_thread(), np.errstate(all="ignore"):
        for start in range(0, len(places), size):
            row, column = np.divmod(places[start : start + size], shape[1])
            kernel(Pixels(packing, Large, row, column, column, np.True_, np.arange(row.size)), *records)


@functools.lru_cache(1024)
def _code(kernel: Callable[..., None], packing: Packing, outline: tuple, precision: Precision) -> jit.Code:
    variant, can_keep = arguments.variant((kernel, packing, outline))
    program = functools.partial(_vector_loop, kernel, packing, outline)
    return jit.Code(program, kernel.__name__.strip("_"), variant, precision, can_keep)


def _vector_loop(
    kernel: Callable[..., None], packing: Packing, outline: tuple, rows: Index, columns: Index, *given: object
) -> None:
    records = arguments.joined(outline, iter(given))
    b, lanes = emit(), PRECISION.get()
    last = b.sub(columns.scalar, WORD(1))
    with (
        cgutils.for_range(b, rows.scalar) as outer,
        cgutils.for_range_slice(b, WORD(0), columns.scalar, WORD(lanes.width)) as (start, _),
    ):
        each = [b.add(start, WORD(lane)) for lane in range(lanes.width)]
        at = Picks([Index(b.select(b.icmp_signed("<", column, last), column, last)) for column in each])
        left = broadcast(b.trunc(b.sub(last, start), lanes.words.element))
        inside = Lanes(b.icmp_signed("<=", lanes.words(list(range(lanes.width))), left))
        kernel(Pixels(packing, Small, Index(outer.index), Run(Index(start)), at, inside, Run(Index(WORD(0)))), *records)
