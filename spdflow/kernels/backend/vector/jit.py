"""Compile a traced function with numba: no GIL, once for each machine, cached on disk."""

import contextlib
import contextvars
import functools
import hashlib
import struct
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.extending import intrinsic

from spdflow.kernels.backend.arguments import Given
from spdflow.kernels.backend.vector.cache import TolerantCache
from spdflow.kernels.backend.vector.lanes import (
    BUILDER,
    CPU_FEATURES,
    DOUBLE,
    PRECISION,
    Lanes,
    Precision,
    broadcast,
    converted,
)
from spdflow.kernels.backend.vector.memory import WORD, Buffer, Index


class Code(NamedTuple):
    """`name` and `variant` must together say all that the program's code depends on, its arguments' types too."""

    program: Callable[..., None]
    name: str
    variant: str
    precision: Precision
    can_keep: bool  # Whether it may be cached on disk.


_PROGRAMS: dict[str, tuple[Code, tuple[np.dtype | type, ...]]] = {}
COMPILED: dict[str, Dispatcher] = {}
_LOCK = threading.Lock()


def call(code: Code, arguments: Sequence[Given]) -> None:
    """Run `code.program(*arguments)` as machine code. Arguments are flat contiguous arrays, integers and floats."""
    key = _key(code.name, code.variant, code.precision)
    with _LOCK:
        if key not in COMPILED:
            _PROGRAMS[key] = code, tuple(a.dtype if isinstance(a, np.ndarray) else type(a) for a in arguments)
            COMPILED[key] = _compile(key, code.can_keep)
    words = [argument.ctypes.data if isinstance(argument, np.ndarray) else argument for argument in arguments]
    COMPILED[key](np.frombuffer(bytearray(_word_format(key).pack(*words)), np.int64))


@functools.cache
def _word_format(key: str) -> struct.Struct:
    """Eight bytes for each argument: a float's bits, an integer, or an array's address."""
    return struct.Struct("".join("d" if kind is float else "q" for kind in _PROGRAMS[key][1]))


@functools.cache
def _key(name: str, variant: str, precision: Precision) -> str:
    digest = hashlib.sha256(f"{variant} {CPU_FEATURES} {_source_digest()}".encode()).hexdigest()
    return f"{name}{precision.info.bits}_{digest[:20]}"


@functools.cache
def _source_digest() -> str:
    """numba watches only the file that holds a function, but any file of the kernels can change the code."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _compile(key: str, can_keep: bool) -> Dispatcher:
    def entry(words: np.ndarray) -> None:
        _trace(key, words)

    # A name of its own gives each variant its own cache files, so processes that compile at once cannot mix them.
    entry.__name__ = entry.__qualname__ = key
    return compiled(entry, can_keep)


def compiled(function: Callable[..., object], can_keep: bool = True, **options: object) -> Dispatcher:
    """`numba.njit`, without the GIL, and cached on disk under a name that changes with any of the kernels' files."""
    function.__qualname__ += f"_{_source_digest()[:8]}"
    result = numba.njit(nogil=True, **options)(function)
    if can_keep:
        with contextlib.suppress(RuntimeError):  # No folder can be written: compile in each process instead.
            result._cache = TolerantCache(function)  # As `enable_caching` sets numba's own.
    return result


@intrinsic(prefer_literal=True)
def _trace(_: object, key: types.StringLiteral, words: types.Array) -> tuple[object, Callable[..., ir.Value]]:
    code, kinds = _PROGRAMS[key.literal_value]

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        first = context.make_array(words)(context, builder, values[1]).data

        def argument(position: int, kind: np.dtype | type) -> Lanes | Index | Buffer:
            value = builder.load(builder.gep(first, [WORD(position)]))
            if kind is float:
                return Lanes(converted(broadcast(builder.bitcast(value, DOUBLE.floats.element))))
            return Index(value) if kind is int else Buffer(value, np.dtype(kind))

        def trace() -> None:
            BUILDER.set(builder)
            PRECISION.set(code.precision)
            code.program(*(argument(position, kind) for position, kind in enumerate(kinds)))

        contextvars.copy_context().run(trace)
        return context.get_dummy_value()

    return numba.void(key, words), generate
