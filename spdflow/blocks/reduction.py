"""Tree reductions over chunks, in bounded batches. Writing a file is one too: its chunks reduce to counts."""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from spdflow.blocks import progress, run
from spdflow.blocks.batches import Box, boxes, cut
from spdflow.blocks.budget import current_budget
from spdflow.blocks.journal import State

Region = tuple[slice, ...]
_FAN_IN = 4


def add(a: State, b: State) -> State:
    return tuple(x + y for x, y in zip(a, b, strict=True))


def reduce(
    title: str,
    chunk: Callable[..., State],
    arrays: Sequence[da.Array | None],
    combine: Callable[[State, State], State] = add,
    axes: int | None = None,
) -> State:
    """Combine `chunk(region, *blocks)` over all chunks, always in the same order.

    The arrays share their chunks along the first `axes` axes (by default all but the last), and are whole along the
    rest. `region` says where on those axes a block lies. An array that is None gives blocks that are None.
    """
    given = [array for array in arrays if array is not None]
    chunks = given[0].chunks[: given[0].ndim - 1 if axes is None else axes]
    assert all(array.chunks[: len(chunks)] == chunks for array in given)
    counts, edges = [len(sizes) for sizes in chunks], [np.cumsum([0, *sizes]).tolist() for sizes in chunks]
    entry = (journal := run.current().journal) and journal.entry(title, counts)
    chunk_bytes = sum(math.prod(array.chunksize) * array.itemsize for array in given)
    size, done, state = (entry and entry.read()) or (current_budget().batch(chunk_bytes), 0, None)
    with progress.bar(title, math.prod(counts)) as bar:
        for number, box in enumerate(boxes(counts, size)):
            if number < done:
                bar.total -= math.prod(map(len, box))
                continue
            part = progress.compute(*_tree(chunk, combine, arrays, box, edges), bar)
            state = part if state is None else combine(state, part)
            if entry:
                entry.write(size, number + 1, state)
    assert state is not None
    return state


def _tree(
    chunk: Any, combine: Any, arrays: Sequence[Any], box: Box, edges: list[list[int]]
) -> tuple[Any, Any, dict[Any, int]]:
    """One batch's graph, the key of its result, and keys that mark so many chunks as done."""
    token, parts = uuid.uuid4().hex, cut(box, *arrays)
    tasks: dict[Any, Task] = {}

    def task(kind: str, function: Any, *arguments: Any) -> TaskRef:
        key = (f"{kind}-{token}", len(tasks))
        tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    level = []
    for local, index in zip(np.ndindex(*map(len, box)), itertools.product(*box), strict=True):
        region = tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, index, strict=True))
        blocks = [None if a is None else TaskRef((a.name, *local, *[0] * (a.ndim - len(box)))) for a in parts]
        level.append(task("chunk", functools.partial(chunk, region), *blocks))
    every = 1 + len(level) // 32  # Each task costs the scheduler time.
    ticks = {task("tick", _tick, level[i]).key: len(level[i : i + every]) for i in range(0, len(level), every)}
    merge = functools.partial(_merge, combine)
    while len(level) > 1:
        level = [task("combine", merge, *level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
    graph = HighLevelGraph.from_collections(token, tasks, dependencies=[part for part in parts if part is not None])
    return graph.cull({level[0].key, *ticks}), level[0].key, ticks


def _tick(_: State) -> None:
    pass


def _merge(combine: Callable[[State, State], State], *states: State) -> State:
    return functools.reduce(combine, states)
