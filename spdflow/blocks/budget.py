"""How much the active scheduler can hold, and the chunks that follow from it."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import psutil
from dask.system import CPU_COUNT

from spdflow.blocks import run

Chunks = tuple[tuple[int, ...], ...]

_MOST_PIXELS = 2**18  # Larger chunks are no quicker.
_MOST_BYTES = 2**24
WORKING_COPIES = 24  # Of a chunk, in one task: its halo, float64 planes, and the result on its way to a file.
PROCESS_BYTES = 300e6  # Python, the libraries and the compiler.


class Budget(NamedTuple):
    threads: int
    memory: float  # For data, over all workers.
    processes: int = 1  # The driver too.

    @property
    def chunk_bytes(self) -> int:
        """A power of two, so that a small change of limit leaves the chunks as they are."""
        return min(_MOST_BYTES, 2 ** int(math.log2(max(self.memory / self.threads / WORKING_COPIES, 2**16))))

    def batch(self, chunk_bytes: int) -> int:
        """How many chunks to submit at once. At worst Dask holds them all."""
        return int(min(max(0.5 * self.memory / max(chunk_bytes, 1), 2 * self.threads), 128 * self.threads))


def active_client() -> Any:
    """The `Client` that Dask would compute on, if any."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if "distributed" in sys.modules and isinstance(owner, sys.modules["distributed"].Client) else None


def current_budget() -> Budget:
    client = active_client()
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
    if workers:
        memory = sum(max((w["memory_limit"] or 4e9) - PROCESS_BYTES, 5e7) for w in workers)
        return Budget(sum(w["nthreads"] for w in workers), memory, len(workers) + 1)
    limit = run.current().memory_limit or min(psutil.virtual_memory().total / 4, 1e9 * CPU_COUNT)
    return Budget(dask.config.get("num_workers", None) or CPU_COUNT, max(limit - PROCESS_BYTES, 5e7))


def auto_chunks(shape: Sequence[int], pixel_bytes: int, stored: Sequence[int] | None = None) -> Chunks:
    """Near-cubic chunks for a grid of pixels, made of whole `stored` chunks where a file has them."""
    units = [max(1, min(u, n)) for u, n in zip(stored or [1] * len(shape), shape, strict=True)]
    room = float(min(_MOST_PIXELS, max(1, current_budget().chunk_bytes // pixel_bytes)))
    sides = list(units)
    # Axes that cannot take their even share go first, and leave the rest to the others.
    share = room ** (1 / max(len(shape), 1))
    order = sorted(range(len(shape)), key=lambda axis: (units[axis] <= share, shape[axis]))
    for done, axis in enumerate(order):
        wanted = max(1, int(room ** (1 / (len(shape) - done)) + 1e-6) // units[axis])
        count = max(1, math.ceil(shape[axis] / units[axis]))
        sides[axis] = units[axis] * math.ceil(count / math.ceil(count / wanted))
        room /= sides[axis]
    return tuple(regular(n, side) for n, side in zip(shape, sides, strict=True))


def regular(length: int, side: int) -> tuple[int, ...]:
    """Chunks of one side. A sliver at the end joins the chunk before it, so that a window need not rechunk."""
    count, rest = divmod(length, side)
    if count and rest < min(side / 4, 32):
        return (side,) * (count - 1) + (side + rest,)
    return (side,) * count + (rest,)
