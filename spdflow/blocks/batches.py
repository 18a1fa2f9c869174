"""Cut a box of chunks out of a Dask array, at a cost that does not grow with the array.

Dask builds `map_overlap`'s tasks for the whole scene before it drops those that are not needed, which takes minutes
and gigabytes for a million chunks. This is the one file that looks inside Dask's graphs.
"""

import itertools
import math
import uuid
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import Alias, Task, TaskRef, convert_legacy_graph
from dask.blockwise import Blockwise, optimize_blockwise
from dask.highlevelgraph import HighLevelGraph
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


def cut(box: Box, *arrays: da.Array | None) -> list[Any]:
    """The chunks in a box, as arrays whose graph holds nothing else. None stays None.

    Arrays that share work must be cut together: apart, each would fuse that work into tasks of its own.
    """
    given = {array.name: array for array in arrays if array is not None}
    if all(tuple(map(len, box)) == array.numblocks[: len(box)] for array in given.values()):
        return list(arrays)
    spans = {name: (*box, *map(range, array.numblocks[len(box) :])) for name, array in given.items()}
    keys = [(name, *index) for name, span in spans.items() for index in itertools.product(*span)]
    graph = HighLevelGraph.merge(*(array.dask for array in given.values()))
    tasks = _tasks_for(optimize_blockwise(graph, keys=keys), set(keys))
    parts: dict[str, da.Array] = {}
    shared = HighLevelGraph({(layer := f"cut-{uuid.uuid4().hex}"): tasks}, {layer: set()})
    for name, span in spans.items():
        own = f"{layer}-{len(parts)}"
        pairs = zip(np.ndindex(*map(len, span)), itertools.product(*span), strict=True)
        aliases = {(own, *local): Alias((own, *local), (name, *index)) for local, index in pairs}
        chunks = tuple(sizes[r.start : r.stop] for sizes, r in zip(given[name].chunks, span, strict=True))
        graph = HighLevelGraph({**shared.layers, own: aliases}, {layer: set(), own: {layer}})
        parts[name] = da.Array(graph, own, chunks, meta=given[name])
    return [None if array is None else parts[array.name] for array in arrays]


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
    """One chunk with its halo, as `map_overlap` lays it out.

    One task copies all of a chunk's edges. Dask would use one for each, and tasks are what limits a large cluster.
    """
    depths = tuple(d if isinstance(d, tuple) else (d, d) for d in (layer.axes.get(a, 0) for a in range(len(key) - 1)))
    sides = [
        [-1] * bool(before and i) + [0] + [1] * bool(after and i + 1 < count)
        for i, count, (before, after) in zip(key[1:], layer.numblocks, depths, strict=True)
    ]
    parts = []
    for offset in itertools.product(*sides):
        source = (layer.name, *(i + step for i, step in zip(key[1:], offset, strict=True)))
        parts.append(TaskRef((f"edges-{layer.token}", *source[1:]) if any(offset) else source))
        if any(offset):
            yield parts[-1].key, Task(parts[-1].key, _edges, TaskRef(source), depths)
    yield key, Task(key, _joined, sides, *parts)


def _edges(block: np.ndarray, depths: Sequence[tuple[int, int]]) -> dict[tuple[int, ...], np.ndarray]:
    """What each neighbor needs of a block, by where the block lies from that neighbor."""
    sides = [
        [(-1, slice(-before, None))] * bool(before) + [(0, slice(None))] + [(1, slice(after))] * bool(after)
        for before, after in depths
    ]
    pieces = (zip(*piece, strict=True) for piece in itertools.product(*sides))
    return {offset: block[part].copy() for offset, part in pieces if any(offset)}


def _joined(sides: Sequence[Sequence[int]], *parts: Any) -> np.ndarray:
    offsets = itertools.product(*sides)
    pieces = [part[offset] if any(offset) else part for offset, part in zip(offsets, parts, strict=True)]
    return da.core.concatenate_shaped(pieces, tuple(map(len, sides)))
