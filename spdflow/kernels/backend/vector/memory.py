"""Flat arrays and their indices while tracing. They mirror NumPy's indexing by an integer or an integer array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from spdflow.kernels.backend.vector.lanes import PRECISION, Lanes, Operand, broadcast, converted, emit, lift

WORD = ir.IntType(64)
_STORED = {"float64": ir.DoubleType(), "float32": ir.FloatType(), "int64": WORD, "uint8": ir.IntType(8)}


def word(value: Index | int) -> ir.Value:
    return value.scalar if isinstance(value, Index) else WORD(int(value))


@dataclass
class Index:
    """One integer, the same for every lane."""

    scalar: ir.Value

    def __add__(self, other: object) -> Index:
        return Index(emit().add(self.scalar, word(other))) if isinstance(other, Index | int) else NotImplemented

    def __mul__(self, other: object) -> Index:
        return Index(emit().mul(self.scalar, word(other))) if isinstance(other, Index | int) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__


@dataclass
class Run:
    """Consecutive positions, one for each lane: a single vector load or store."""

    start: Index

    def __add__(self, other: Index | int) -> Run:
        return Run(self.start + other)

    __radd__ = __add__


@dataclass
class Picks:
    """Any position for each lane: a gather or a scatter."""

    each: list[Index]

    def __add__(self, other: Index | int) -> Picks:
        return Picks([index + other for index in self.each])

    def __mul__(self, other: Index | int) -> Picks:
        return Picks([index * other for index in self.each])

    __radd__, __rmul__ = __add__, __mul__


class Buffer:
    """A flat array. int64 entries are read as indices, and all others as lanes."""

    def __init__(self, address: ir.Value, dtype: np.dtype) -> None:
        self.dtype = dtype
        self._stored = _STORED[dtype.name]
        self._vector = ir.VectorType(self._stored, PRECISION.get().width)
        self._pointer = emit().inttoptr(address, self._stored.as_pointer())

    def _at(self, index: Index | int) -> ir.Value:
        return emit().gep(self._pointer, [word(index)])

    def _run(self, run: Run) -> ir.Value:
        return emit().bitcast(self._at(run.start), self._vector.as_pointer())

    def __getitem__(self, index: Index | int | Run | Picks) -> Any:
        b = emit()
        if self.dtype == np.int64:
            assert not isinstance(index, Run)
            return Picks([self[i] for i in index.each]) if isinstance(index, Picks) else Index(b.load(self._at(index)))
        if isinstance(index, Run):
            vector = b.load(self._run(index), align=1)
        elif isinstance(index, Picks):
            vector = self._vector(ir.Undefined)
            for lane, i in enumerate(index.each):
                vector = b.insert_element(vector, b.load(self._at(i)), WORD(lane))
        else:
            vector = broadcast(b.load(self._at(index)))
        return Lanes(b.uitofp(vector, PRECISION.get().floats) if self.dtype == np.uint8 else converted(vector))

    def __setitem__(self, index: Run | Picks, value: Operand) -> None:
        b = emit()
        vector = (converted if self.dtype.kind == "f" else b.fptosi)(lift(value), self._vector)
        if isinstance(index, Run):
            b.store(vector, self._run(index), align=1)
            return
        # Lanes past the end of a row pick its last pixel. Going backwards lets the true one write last.
        for lane in reversed(range(len(index.each))):
            b.store(b.extract_element(vector, WORD(lane)), self._at(index.each[lane]))

    def prefetch(self, run: Run) -> None:
        """Start to bring entries into the cache. They need not lie within the array."""
        b, flag = emit(), ir.IntType(32)
        address = b.bitcast(self._at(run.start), ir.IntType(8).as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(b.module, signature, "llvm.prefetch.p0")
        b.call(function, [address, flag(0), flag(2), flag(1)])

    def _are_adjacent(self, starts: Picks, count: int) -> ir.Value:
        """Starts rise by one stride, or stop at the end of a row, so the first gap and the whole span decide."""
        b, first = emit(), starts.each[0].scalar
        gaps = (
            b.icmp_signed("==", b.sub(starts.each[i].scalar, first), WORD(i * count)) for i in (1, len(starts.each) - 1)
        )
        return b.and_(*gaps)

    def _whole(self, starts: Picks, count: int) -> ir.Value:
        return emit().bitcast(
            self._at(starts.each[0]), ir.VectorType(self._stored, len(starts.each) * count).as_pointer()
        )

    def load_rows(self, starts: Picks, count: int) -> list[Lanes]:
        """`count` floats from each start. Rows that lie end to end, as is usual, are shuffled and not gathered."""
        b, width = emit(), len(starts.each)
        slots = [cgutils.alloca_once(b, PRECISION.get().floats) for _ in range(count)]
        with b.if_else(self._are_adjacent(starts, count), likely=True) as (adjacent, apart):
            with adjacent:
                whole = b.load(self._whole(starts, count), align=1)
                for e, slot in enumerate(slots):
                    b.store(converted(_shuffled(whole, whole, range(e, width * count, count))), slot)
            with apart:
                for e, slot in enumerate(slots):
                    b.store(self[starts + e].vector, slot)
        return [Lanes(b.load(slot)) for slot in slots]

    def store_rows(self, starts: Picks, values: Sequence[Operand]) -> None:
        b, width, count = emit(), len(starts.each), len(values)
        with b.if_else(self._are_adjacent(starts, count), likely=True) as (adjacent, apart):
            with adjacent:
                parts = [converted(lift(value), self._vector) for value in values]
                while len(parts) > 1:
                    pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
                    parts = [_shuffled(x, y, range(2 * x.type.count)) for x, y in pairs]
                order = [e * width + lane for lane in range(width) for e in range(count)]
                b.store(_shuffled(parts[0], parts[0], order), self._whole(starts, count), align=1)
            with apart:
                for e, value in enumerate(values):
                    self[starts + e] = value


def _shuffled(a: ir.Value, b: ir.Value, order: Sequence[int]) -> ir.Value:
    return emit().shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(order))(list(order)))
