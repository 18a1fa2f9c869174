"""Choices and loops for kernels: machine branches while tracing, plain Python on NumPy batches.

What they carry is a value, a matrix, None, or tuples of these.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba.core import cgutils

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.vector.lanes import Lanes, any_lane, emit, lift, select
from spdflow.kernels.backend.vector.memory import Index, word

Value = Any  # One number or truth value for each pixel: `Lanes`, a NumPy array or a constant.
Tree = Any  # What a choice or a loop carries.
T = TypeVar("T")


def each(function: Callable[..., Value], *trees: Tree) -> Tree:
    """Apply a function to the matching values of like structures."""
    first = trees[0]
    if first is None:
        return None
    if isinstance(first, tuple):
        items = [each(function, *members) for members in zip(*trees, strict=True)]
        return first._make(items) if hasattr(first, "_make") else tuple(items)
    if hasattr(first, "parts"):
        return first.like(each(function, *(tree.parts for tree in trees)))
    return function(*trees)


def where(condition: Value, a: Tree, b: Tree) -> Tree:
    """For each pixel, `a` if the condition holds and otherwise `b`."""

    def choose(x: Value, y: Value) -> Value:
        if emit():
            return select(condition, x, y)
        is_matrix = max(np.ndim(x), np.ndim(y)) > 1
        return np.where(np.asarray(condition)[..., None, None] if is_matrix else condition, x, y)

    return each(choose, a, b)


def added(a: T, b: T) -> T:
    return each(operator.add, a, b)


def scaled(tree: Tree, factor: Value) -> Tree:
    return tuple(part * factor for part in tree) if isinstance(tree, tuple) else tree * factor


def zeros_like(tree: T) -> T:
    return each(lambda _: 0.0, tree)


class _Carried:
    """Stack slots that carry a structure round a loop or out of a branch. LLVM turns them into registers."""

    def __init__(self, start: Tree) -> None:
        self._slots = each(lambda value: cgutils.alloca_once(emit(), lift(value).type), start)
        self.set(start)

    def get(self) -> Tree:
        return each(lambda slot: Lanes(emit().load(slot)), self._slots)

    def set(self, tree: Tree) -> None:
        each(lambda slot, value: emit().store(lift(value), slot), self._slots, tree)


def fold(count: Position, body: Callable[[Position, T], T], state: T) -> T:
    """`state = body(k, state)` for k from 0 up to `count`."""
    if not emit():
        for k in range(count):
            state = body(k, state)
        return state
    carried = _Carried(state)
    with cgutils.for_range(emit(), word(count)) as loop:
        carried.set(body(Index(loop.index), carried.get()))
    return carried.get()


def repeat(limit: int, unfinished: Callable[[T], Value], body: Callable[[T], T], state: T) -> T:
    """`state = body(state)` while any pixel is unfinished, at most `limit` times.

    The body must leave a finished pixel as it is, or its result would depend on its companions.
    """
    if not emit():
        for _ in range(limit):
            if not np.any(unfinished(state)):
                break
            state = body(state)
        return state
    carried = _Carried(state)
    with cgutils.for_range(emit(), word(limit)) as loop:
        with emit().if_then(emit().not_(any_lane(unfinished(carried.get())))):
            loop.do_break()
        carried.set(body(carried.get()))
    return carried.get()


def when(condition: Value, compute: Callable[[], T], otherwise: T) -> T:
    """As `where`, but `compute` is skipped if no pixel needs it."""
    if not emit():
        return where(condition, compute(), otherwise) if np.any(condition) else otherwise
    carried = _Carried(otherwise)
    with emit().if_then(any_lane(condition)):
        carried.set(where(condition, compute(), otherwise))
    return carried.get()
