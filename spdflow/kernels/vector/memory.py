"""Flat arrays and their indices while tracing. They mirror NumPy's indexing by an integer or an integer array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from spdflow.kernels.vector.lanes import PRECISION, Lanes, broadcast, converted, emit, lift

WORD = ir.IntType(64)
_STORED = {"float64": ir.DoubleType(), "float32": ir.FloatType(), "int64": WORD, "uint8": ir.IntType(8)}


def word(value: Index | int) -> Any:
    return value.scalar if isinstance(value, Index) else WORD(int(value))


@dataclass
class Index:
    """One integer, the same for every lane."""

    scalar: Any

    def __add__(self, other: Any) -> Any:
        return Index(emit().add(self.scalar, word(other))) if isinstance(other, Index | int) else NotImplemented

    def __mul__(self, other: Any) -> Any:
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

    def __init__(self, address: Any, dtype: np.dtype) -> None:
        self.dtype = dtype
        self._stored = _STORED[dtype.name]
        self._vector = ir.VectorType(self._stored, PRECISION.get().width)
        self._pointer = emit().inttoptr(address, self._stored.as_pointer())

    def _at(self, index: Index | int) -> Any:
        return emit().gep(self._pointer, [word(index)])

    def _run(self, run: Run) -> Any:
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

    def __setitem__(self, index: Run | Picks, value: Any) -> None:
        b = emit()
        vector = (b.fptrunc if self.dtype.kind == "f" else b.fptosi)(lift(value), self._vector)
        if isinstance(index, Run):
            b.store(vector, self._run(index), align=1)
            return
        # Lanes past the end of a row pick its last pixel. Going backwards lets the true one write last.
        for lane in reversed(range(len(index.each))):
            b.store(b.extract_element(vector, WORD(lane)), self._at(index.each[lane]))
