"""Tree reductions over chunks. Writing a file is one too: its chunks reduce to counts."""

import contextlib
import functools
import math
import pickle
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from tqdm import tqdm

from spdflow.blocks import decoded, progress, run, streams
from spdflow.blocks.budget import Need, active_client, current_budget
from spdflow.blocks.journal import Entry
from spdflow.blocks.recipes import (
    Recipe,
    Region,
    edges_of,
    in_memory,
    read_all,
    recipe_of,
    recipes_of,
    region_of,
    sharing,
)
from spdflow.blocks.tree import Box, Combine, State, Tree, count, fold
from spdflow.blocks.workers import check_this_worker

if TYPE_CHECKING:
    from distributed import Client, Future

_TASK_SECONDS = 4.0  # On a cluster, tiles are grouped into tasks about this long, for the scheduler's sake.
_MOST_LOCAL_TASKS = 4096
_MOST_GROUPED_BYTES = 2**23  # Of a state. A task holds several while it combines them.
_MOST_SENT_BYTES = 2**27
JOURNAL_SECONDS = 1.0

FindLost = Callable[[Sequence[Region]], list[Region]]


def add(a: State, b: State) -> State:
    return tuple(x + y for x, y in zip(a, b, strict=True))


def joined(a: State, b: State) -> State:
    return tuple(map(np.concatenate, zip(a, b, strict=True)))


def need_of(arrays: Sequence[da.Array | None], state_bytes: int = 0) -> Need:
    given = [array for array in arrays if array is not None]
    recipes, tiles = list(filter(None, map(recipe_of, given))), max(array.npartitions for array in given)
    extra = max((max(r.extra, 2 * r.decoded) for r in recipes), default=0)  # A chunk is held packed and decoded.
    resident = max((r.resident for r in recipes), default=0)
    return Need.of(max(map(_chunk_bytes, given)), extra, resident, state_bytes, tiles)


def _chunk_bytes(array: da.Array) -> int:
    return math.prod(array.chunksize) * array.itemsize


def reduce(
    title: str,
    chunk: Callable[..., State],
    arrays: Sequence[da.Array | None],
    combine: Combine = add,
    axes: int | None = None,
    state_bytes: int = 0,
    lost_among: FindLost | None = None,
) -> State:
    """Combine `chunk(region, *blocks)` over all chunks, always in the same order.

    The arrays share their chunks along the first `axes` axes (by default all but the last), and are whole along the
    rest. `region` says where on those axes a block lies. An array that is None gives blocks that are None.
    Fewer threads work if the memory holds no more, for which a large state must be announced.
    If `chunk` writes, `lost_among` picks the regions in which what an earlier run wrote is no longer there.
    """
    given = [array for array in arrays if array is not None]
    chunks = given[0].chunks[: given[0].ndim - 1 if axes is None else axes]
    assert all(array.chunks[: len(chunks)] == chunks for array in given)
    counts, client, recipes = [len(sizes) for sizes in chunks], active_client(), recipes_of(arrays)
    is_in_memory = any(recipe.is_in_memory for recipe in filter(None, recipes or ()))
    threads = need_of(arrays, state_bytes).threads(title, ", or use a smaller window, fewer classes or smaller chunks")
    entry = journal.entry(title, counts) if (journal := run.current().journal) else None
    tree = Tree(tuple(map(range, counts)), combine, entry.read() if entry else {})
    if entry and tree.done and lost_among:
        _forget_lost(tree, entry, edges_of(chunks), lost_among)
    if client and (requirements := run.current().requirements):
        chunk = functools.partial(_on_checked_worker, requirements, chunk)
    job = _Job(chunk, combine, edges_of(chunks), recipes or [])
    with progress.bar(title, tree.left) as bar, _Results(tree, entry, bar) as results:
        if recipes and is_in_memory and math.prod(counts) == 1:
            for node in tree.pending(lambda: 1):
                results.take(job(*node))
        elif recipes is None or (client and is_in_memory):
            _by_graph(job, arrays, client, results)
        elif client:
            _on_cluster(job, client, results)
        else:
            nodes = tree.pending(lambda: -(-results.left // _MOST_LOCAL_TASKS))
            streams.on_threads([functools.partial(job, *node) for node in nodes], results.take, threads)
    return tree.done[1]


def _forget_lost(tree: Tree, entry: Entry, edges: list[list[int]], lost_among: FindLost) -> None:
    """Take the nodes whose chunks are no longer all there out of the tree and the journal."""
    regions = {}
    for node in tree.done:
        spans = zip(edges, tree.box_of(node), strict=True)
        regions[node] = tuple(slice(edge[span.start], edge[span.stop]) for edge, span in spans)
    lost = lost_among(list(regions.values()))
    if lost:
        tree.done = {node: state for node, state in tree.done.items() if regions[node] not in lost}
        entry.write(tree.done)


def _on_checked_worker(requirements: run.Requirements, chunk: Callable[..., State], *arguments: object) -> State:
    check_this_worker(requirements)
    return chunk(*arguments)


def computed(title: str, array: da.Array) -> da.Array:
    """The same array, held in memory."""
    corners, values = reduce(title, _flattened, [array], joined)
    whole, start = np.empty(array.shape, array.dtype), 0
    for corner in corners:
        part = whole[tuple(map(slice, *corner))]
        part[...], start = values[start : start + part.size].reshape(part.shape), start + part.size
    return in_memory(whole, array.chunks)


def _flattened(region: Region, block: np.ndarray) -> State:
    return np.array([[[part.start for part in region], [part.stop for part in region]]], int), block.ravel()


class _Part(NamedTuple):
    node: int
    chunks: int
    seconds: float
    state: State


@dataclass(frozen=True)
class _Job:
    """All that a task needs, besides its box of tiles."""

    chunk: Callable[..., State]
    combine: Combine
    edges: list[list[int]]
    recipes: list[Recipe | None]
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, node: int, box: Box) -> _Part:
        start = time.perf_counter()
        with decoded.during(self.name):
            state = fold(box, self._tile, self.combine)
        return _Part(node, count(box), time.perf_counter() - start, state)

    def _tile(self, index: tuple[int, ...]) -> State:
        with sharing(self.recipes):
            blocks = read_all(self.recipes, region := region_of(self.edges, index))
        return self.chunk(region, *blocks)


class _Results:
    """Puts each task's state into the tree, and the tree into the journal."""

    def __init__(self, tree: Tree, entry: Entry | None, bar: tqdm) -> None:
        self.tree, self.left, self._entry, self._bar = tree, tree.left, entry, bar
        self.tiles_per_task, self._due, self._is_saved = 1, 0.0, True

    def take(self, part: _Part) -> None:
        self.tree.add(part.node, part.state)
        self._bar.update(part.chunks)
        self.left, self._is_saved = self.left - part.chunks, False
        if sum(each.nbytes for each in part.state) <= _MOST_GROUPED_BYTES:
            self.tiles_per_task = int(_TASK_SECONDS * part.chunks / max(part.seconds, 1e-6))
        if time.monotonic() >= self._due:
            self._save()

    def _save(self) -> None:
        if self._entry and not self._is_saved:
            start = time.monotonic()
            self._entry.write(self.tree.done)
            self._due, self._is_saved = start + JOURNAL_SECONDS * max(1, 200 * (time.monotonic() - start)), True

    def __enter__(self) -> "_Results":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.suppress(*[OSError] * bool(kind)):  # If the disk is full, that is being said.
            self._save()


def _on_cluster(job: _Job, client: "Client", results: _Results) -> None:
    """The job travels with each task, since what is scattered dies with its worker."""
    stream, sent, unsent = streams.Stream[_Part](client), cloudpickle.dumps(job), results.left

    def tiles_per_task() -> int:
        """Tasks shrink towards the end, so that all workers finish together."""
        return min(results.tiles_per_task, unsent // (2 * stream.threads + 1))

    def submitted() -> Iterator["Future"]:
        nonlocal unsent
        for node, box in results.tree.pending(tiles_per_task):
            unsent -= count(box)
            yield client.submit(_tiles, sent, node, box, pure=False, priority=unsent)

    def most() -> int:
        """Enough that an adaptive cluster sees a reason to grow."""
        return max(stream.threads + 2, min(3 * stream.threads + 6, _MOST_SENT_BYTES // len(sent)))

    stream.run(submitted(), most, results.take)


def _tiles(job: bytes, node: int, box: Box) -> _Part:
    return pickle.loads(job)(node, box)


def _by_graph(job: _Job, arrays: Sequence[da.Array | None], client: "Client | None", results: _Results) -> None:
    """For arrays with no recipe. Dask may hold all the chunks of one graph at once, so each has a bounded number."""
    blocks = [None if array is None else array.to_delayed(optimize_graph=False) for array in arrays]
    size = sum(_chunk_bytes(array) for array in arrays if array is not None)

    def leaf(index: tuple[int, ...]) -> Delayed:
        own = (None if each is None else each[index + (0,) * (each.ndim - len(index))] for each in blocks)
        return dask.delayed(functools.partial(job.chunk, region_of(job.edges, index)), pure=False)(*own)

    def graph(node: int, box: Box) -> Delayed:
        state = fold(box, leaf, dask.delayed(job.combine, pure=False))
        return dask.delayed(_Part, pure=False)(node, count(box), 0.0, state)

    most = current_budget().batch(size) // (2 if client else 1)
    graphs = (graph(*node) for node in results.tree.pending(lambda: most))
    if client:
        streams.Stream[_Part](client).run(map(client.compute, graphs), lambda: 2, results.take)
    else:
        for each in graphs:
            results.take(streams.locally(each.compute))
