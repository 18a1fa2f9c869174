"""Keep a file's decoded blocks for a while, since each lies in the halos of eight other tiles.

Tiles are worked on in the tree's order, which keeps neighbors close in time. So a few dozen blocks are enough for each
to be decoded little more than once.
"""

import functools
import itertools
import math
import threading
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import attrgetter

import cachetools
import numpy as np

from spdflow.blocks.budget import current_budget
from spdflow.blocks.pixels import overlap
from spdflow.blocks.recipes import Read, Region

_MOST_BYTES = 2**27  # 64 blocks of 512×512 in two powers.
_SHARE = 1 / 6  # Of a process's memory for data.
_BOXES_HELD = 4  # A box whose blocks take more than this share would push out the other threads' and files'.
_LEAST_BYTES = 2**20  # Smaller blocks, such as strips of one row, are taken several at a time.
_LARGE_BYTES = 2**22  # Larger ones are read one at a time in any case, since a library may decode all at once.

_PASS: ContextVar[str | None] = ContextVar("pass", default=None)


@contextmanager
def during(name: str) -> Iterator[None]:
    """Mark the reads of one pass over the data."""
    token = _PASS.set(name)
    try:
        yield
    finally:
        _PASS.reset(token)


def room() -> int:
    """Return the bytes that each process may keep."""
    return int(min(_MOST_BYTES, _SHARE * current_budget().ceiling))


@dataclass(frozen=True, eq=False)
class BlockReader:
    """Reads boxes through a file's whole blocks, which have `sides` along its first axes."""

    read: Read
    shape: tuple[int, ...]
    dtype: np.dtype
    sides: Sequence[int]
    room: int
    is_watched: bool  # Whether any change to the file is noticed. If not, a block is kept for one pass only.
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, box: Region) -> np.ndarray:
        pixels, values = box[: len(self.sides)], box[len(self.sides) :]
        pixel_bytes = self.dtype.itemsize * math.prod(part.stop - part.start for part in values)
        if all(map(_is_aligned, pixels, self.sides, self.shape)):
            return self.read(box)
        sides = _grown(self.sides, self.shape, _LEAST_BYTES / pixel_bytes)
        blocks = list(itertools.product(*map(_blocks_along, pixels, sides, self.shape)))
        block_bytes = pixel_bytes * math.prod(sides)
        is_kept = len(blocks) * block_bytes * _BOXES_HELD <= self.room and (self.is_watched or _PASS.get() is not None)
        if not is_kept and (block_bytes < _LARGE_BYTES or len(blocks) == 1):
            return self.read(box)

        out = np.empty([part.stop - part.start for part in box], self.dtype)
        for block in blocks:
            in_block, in_box = overlap(
                pixels, [part.start for part in block], [part.stop - part.start for part in block]
            )
            if is_kept:
                out[in_box] = self._kept((*block, *values))[in_block]
            else:
                shared = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(block, in_block, strict=True))
                out[in_box] = self.read((*shared, *values))
        return out

    def _kept(self, block: Region) -> np.ndarray:
        key = self.name, None if self.is_watched else _PASS.get(), *((part.start, part.stop) for part in block)
        return _keeper(self.room)(key, functools.partial(self.read, block))


@functools.lru_cache(maxsize=1)
def _keeper(room: int) -> Callable[[Hashable, Callable[[], np.ndarray]], np.ndarray]:
    """Return this process's cache. A thread waits for a block that another is decoding."""
    cache: cachetools.LRUCache = cachetools.LRUCache(room, getsizeof=attrgetter("nbytes"))
    return cachetools.cached(cache, key=lambda key, _: key, condition=threading.Condition())(lambda _, read: read())


def _is_aligned(part: slice, side: int, length: int) -> bool:
    return part.start % side == 0 and (part.stop % side == 0 or part.stop == length)


def _blocks_along(part: slice, side: int, length: int) -> list[slice]:
    return [slice(start, min(start + side, length)) for start in range(part.start - part.start % side, part.stop, side)]


def _grown(sides: Sequence[int], shape: Sequence[int], least: float) -> list[int]:
    """Double the shortest side that can grow, until a block has so many pixels."""
    sides = [min(side, length) for side, length in zip(sides, shape, strict=False)]
    while math.prod(sides) < least and (short := [axis for axis, side in enumerate(sides) if side < shape[axis]]):
        sides[min(short, key=sides.__getitem__)] *= 2
    return sides
