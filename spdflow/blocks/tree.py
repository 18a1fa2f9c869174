"""The one order in which a reduction combines its chunks, however they are grouped into tasks and whenever those end.

A box of chunks is halved along its longest axis until one is left. The whole is node 1, and the halves of node n are
2n and 2n + 1.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

State = tuple[np.ndarray, ...]
Combine = Callable[[State, State], State]
Box = tuple[range, ...]  # Chunk numbers along each axis.
T = TypeVar("T")


def count(box: Box) -> int:
    return math.prod(map(len, box))


def _halves(box: Box) -> tuple[Box, Box]:
    axis = max(range(len(box)), key=lambda axis: len(box[axis]))
    before, own, after, middle = box[:axis], box[axis], box[axis + 1 :], (len(box[axis]) + 1) // 2
    return (*before, own[:middle], *after), (*before, own[middle:], *after)


def fold(box: Box, leaf: Callable[[tuple[int, ...]], T], combine: Callable[[T, T], T]) -> T:
    if count(box) == 1:
        return leaf(tuple(span.start for span in box))
    first, second = _halves(box)
    return combine(fold(first, leaf, combine), fold(second, leaf, combine))


@dataclass
class Tree:
    """The nodes that are done. Two halves become their parent as soon as both are."""

    whole: Box
    combine: Combine
    done: dict[int, State] = field(default_factory=dict)

    def add(self, node: int, state: State) -> None:
        while node ^ 1 in self.done:
            other = self.done.pop(node ^ 1)
            node, state = node // 2, self.combine(other, state) if node % 2 else self.combine(state, other)
        self.done[node] = state

    def box_of(self, node: int) -> Box:
        """Return a node's chunks. After the first, each bit of its number chooses a half."""
        box = self.whole
        for bit in f"{node:b}"[1:]:
            box = _halves(box)[int(bit)]
        return box

    def pending(self, most: Callable[[], int]) -> Iterator[tuple[int, Box]]:
        """The rest in order, as nodes of at most `most()` chunks."""
        done, todo = set(self.done), [(1, self.whole)]
        begun = {node >> shift for node in done for shift in range(1, node.bit_length())}
        while todo:
            node, box = todo.pop()
            if node in done:
                continue
            if node not in begun and count(box) <= max(most(), 1):
                yield node, box
            else:
                todo += zip((2 * node + 1, 2 * node), _halves(box)[::-1], strict=True)

    @property
    def left(self) -> int:
        return sum(count(box) for _, box in self.pending(lambda: count(self.whole)))
