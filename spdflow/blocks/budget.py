"""How much the active scheduler can hold, and the chunks that follow from it."""

import contextlib
import functools
import math
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import dask
from dask.system import CPU_COUNT

from spdflow.blocks import run
from spdflow.errors import SpdflowError

if TYPE_CHECKING:
    from distributed import Client

Chunks = tuple[tuple[int, ...], ...]

_MOST_PIXELS = 2**18  # Larger chunks are no quicker.
_MOST_BYTES = 2**24
WORKING_COPIES = 24  # Of a chunk, in one task: its halo, float64 planes, and the result on its way to a file.
LEAST_COPIES = 4  # The same, for a chunk so large that the kernels take it a part at a time.
PROCESS_BYTES = 300e6  # Python, the libraries and the compiler.


class Budget(NamedTuple):
    threads: int
    memory: float  # For data, over all workers.
    ceiling: float  # For data, in one process. Without a limit from the user, it is the machine's.
    processes: int = 1  # The driver too.

    @property
    def chunk_bytes(self) -> int:
        """A power of two, so that a small change of limit leaves the chunks as they are."""
        return min(_MOST_BYTES, 2 ** int(math.log2(max(self.memory / self.threads / WORKING_COPIES, 2**16))))

    def batch(self, chunk_bytes: int) -> int:
        """How many chunks to submit at once. At worst Dask holds them all."""
        return int(min(max(0.5 * self.memory / max(chunk_bytes, 1), 2 * self.threads), 128 * self.threads))


class Need(NamedTuple):
    """The memory of one pass, in bytes."""

    each_task: float = 0
    shared: float = 0

    @classmethod
    def of(cls, tile: float, extra: float, resident: float, state: float, tiles: int) -> "Need":
        """A task holds its tile, `extra` and a state. The tree holds a state for each level, and merging takes more."""
        return cls(LEAST_COPIES * tile + extra + state, resident + state * (math.log2(tiles) + 3))

    def threads(self, what: str, remedy: str = "") -> int:
        """How many tasks one process can run at once. If not even one, it is refused."""
        budget = current_budget()
        if (least := self.shared + self.each_task) > budget.ceiling:
            # Half as much again, since tiles grow with the limit, to a third of it.
            needed, limit = (f"{(size + PROCESS_BYTES) / 1e6:,.0f} MB" for size in (1.5 * least, budget.ceiling))
            raise SpdflowError(
                f"{what} needs up to {needed} of memory, but the limit is {limit}. Give it more{remedy}."
            )
        return min(budget.threads, int((budget.ceiling - self.shared) // max(self.each_task, 1)))


@functools.cache
def machine_memory() -> int:
    """A container's or a job's limit counts."""
    from distributed.system import MEMORY_LIMIT

    return min([MEMORY_LIMIT, *_limits_of_control_groups()])


def _limits_of_control_groups(own: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """Return the limits of this process's groups and of those above them. Dask sees only the root's."""
    limits = []
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        folder, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        for level in PurePosixPath(group), *PurePosixPath(group).parents:
            with contextlib.suppress(OSError, ValueError):  # It has no such file, or the limit is "max".
                limits.append(int((folder / level.relative_to("/") / name).read_text()))
    return limits


def active_client() -> "Client | None":
    """The `Client` that Dask would compute on, if any."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if "distributed" in sys.modules and isinstance(owner, sys.modules["distributed"].Client) else None


def current_budget() -> Budget:
    client = active_client()
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
    if workers:
        memory = sum(_for_data(w["memory_limit"] or 4e9) for w in workers)
        ceiling = min(_for_data(w["memory_limit"] or machine_memory()) for w in workers)
        return Budget(sum(w["nthreads"] for w in workers), memory, ceiling, len(workers) + 1)
    limit, threads = run.current().memory_limit, dask.config.get("num_workers", None) or CPU_COUNT
    memory = _for_data(limit or min(machine_memory() / 4, 1e9 * CPU_COUNT))
    return Budget(threads, memory, _for_data(limit or machine_memory()))


def at_most(threads: int) -> contextlib.AbstractContextManager[object]:
    """Local schedulers then use no more threads."""
    return dask.config.set(num_workers=threads) if threads < current_budget().threads else contextlib.nullcontext()


def _for_data(limit: float) -> float:
    return max(limit - PROCESS_BYTES, 5e7)


def halved(sides: Sequence[int], most: float) -> list[int]:
    """Until they hold at most so many pixels."""
    sides = list(sides)
    while math.prod(sides) > max(most, 1):
        sides[sides.index(max(sides))] = -(-max(sides) // 2)
    return sides


def auto_chunks(shape: Sequence[int], pixel_bytes: int, stored: Sequence[int] | None = None) -> Chunks:
    """Near-cubic chunks for a grid of pixels, made of whole `stored` chunks where those fit."""
    budget = current_budget()
    units = [max(1, min(u, n)) for u, n in zip(stored or [1] * len(shape), shape, strict=True)]
    units = halved(units, budget.ceiling / (3 * LEAST_COPIES * pixel_bytes))
    # A few strips of a wide image would be mostly halo to a filter, so they may have more pixels.
    is_in_strips = len(shape) > 1 and max(units) > 4 * math.isqrt(_MOST_PIXELS)
    room = float(min(math.inf if is_in_strips else _MOST_PIXELS, max(1, budget.chunk_bytes // pixel_bytes)))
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
