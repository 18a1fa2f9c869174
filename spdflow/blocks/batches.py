"""Cut a box of chunks out of a Dask array, at a cost that does not grow with the array.

Dask builds `map_overlap`'s tasks for the whole scene before it drops those that are not needed, which takes minutes
and gigabytes for a million chunks. This is the one file that looks inside Dask's graphs.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import Alias, List, Task, TaskRef, convert_legacy_graph
from dask.blockwise import Blockwise, optimize_blockwise
from dask.layers import ArrayOverlapLayer

Box = tuple[range, ...]  # Chunk numbers along each leading axis.


def boxes(counts: Sequence[int], most: int) -> Iterator[Box]:
    """Cover a grid with compact boxes of at most `most` chunks. Compact ones share the fewest halos."""
    sides, room = list(counts), float(most)
    for done, axis in enumerate(np.argsort(counts, kind="stable")):
        wanted = max(1, int(room ** (1 / (len(counts) - done)) + 1e-6))
        sides[axis] = math.ceil(counts[axis] / math.ceil(counts[axis] / wanted))
        room /= sides[axis]
    return itertools.product(
        *([range(i, min(i + side, n)) for i in range(0, n, side)] for n, side in zip(counts, sides, strict=True))
    )


def cut(array: da.Array, box: Box) -> da.Array:
    """The chunks in a box, as an array whose graph holds nothing else."""
    box = (*box, *map(range, array.numblocks[len(box) :]))
    if tuple(map(len, box)) == array.numblocks:
        return array
    keys = [(array.name, *index) for index in itertools.product(*box)]
    name = f"cut-{array.name}-{'-'.join(f'{r.start}.{r.stop}' for r in box)}"
    tasks = _tasks_for(optimize_blockwise(array.dask, keys=keys), set(keys))
    for index, key in zip(np.ndindex(*map(len, box)), keys, strict=True):
        tasks[name, *index] = Alias((name, *index), key)
    chunks = tuple(sizes[r.start : r.stop] for sizes, r in zip(array.chunks, box, strict=True))
    return da.Array(tasks, name, chunks, meta=array)


def _tasks_for(graph: Any, wanted: set[Any]) -> dict[Any, Any]:
    tasks: dict[Any, Any] = {}
    for name in reversed(list(TopologicalSorter(graph.dependencies).static_order())):
        layer = graph.layers[name]
        if isinstance(layer, ArrayOverlapLayer):
            part = dict(itertools.chain(*(_halo_tasks(layer, key) for key in wanted if key[0] == name)))
        elif isinstance(layer, Blockwise):
            part = dict(layer.cull(wanted, ())[0]) if any(key[0] == layer.output for key in wanted) else {}
        else:
            part = _needed(layer, wanted, _Keys(graph))
        tasks |= part
        wanted = (wanted | {key for task in part.values() for key in task.dependencies}) - tasks.keys()
    return tasks


class _Keys:
    """Says whether something is a key of a graph, without listing the keys of its lazy layers."""

    def __init__(self, graph: Any) -> None:
        self._layers = graph.layers

    def __contains__(self, item: Any) -> bool:
        if isinstance(item, tuple) and item and isinstance(item[0], str) and item[0] in self._layers:
            return True
        return any(item in layer for layer in self._layers.values() if layer.is_materialized())


def _needed(layer: Any, wanted: set[Any], keys: _Keys) -> dict[Any, Any]:
    part: dict[Any, Any] = {}
    while todo := {key: layer[key] for key in wanted if key not in part and key in layer}:
        converted = convert_legacy_graph(todo, all_keys=keys)
        # A persisted chunk is its own key, and conversion drops it.
        part |= {key: converted.get(key) or Alias(key, todo[key]) for key in todo}
        wanted = {key for task in converted.values() for key in task.dependencies}
    return part


def _halo_tasks(layer: Any, key: tuple[Any, ...]) -> Iterator[tuple[Any, Task]]:
    """One chunk with its halo, as `map_overlap` lays it out. Edges are copied, so that their chunks can be freed."""
    sides = []
    for axis, (i, count) in enumerate(zip(key[1:], layer.numblocks, strict=True)):
        depth = layer.axes.get(axis, 0)
        before, after = depth if isinstance(depth, tuple) else (depth, depth)
        pieces = [(i - 1, (-before, None))] * bool(before and i) + [(i, (None, None))]
        sides.append(pieces + [(i + 1, (0, after))] * bool(after and i + 1 < count))
    parts = []
    for piece in itertools.product(*sides):
        index, bounds = zip(*piece, strict=True)
        part = (layer.name, *index)
        if index != key[1:]:
            source, part = part, (f"edge-{layer.token}", *key[1:], *index)
            yield part, Task(part, _edge, TaskRef(source), bounds)
        parts.append(TaskRef(part))
    yield key, Task(key, da.core.concatenate_shaped, List(*parts), tuple(map(len, sides)))


def _edge(block: np.ndarray, bounds: Sequence[tuple[int | None, int | None]]) -> np.ndarray:
    return block[tuple(slice(*bound) for bound in bounds)].copy()
