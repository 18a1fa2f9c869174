"""Samples of a scene that do not depend on its chunks: patches on a lattice, and pixels drawn by a hash."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from spdflow.blocks.budget import active_client, at_most
from spdflow.blocks.recipes import Recipe, Region, edges_of, read_all, recipes_of, region_of
from spdflow.blocks.reduction import joined, need_of, reduce
from spdflow.blocks.tree import State
from spdflow.kernels.backend.products import cached_parts

Patch = tuple[np.ndarray, np.ndarray | None]  # A block and its mask.
Spans = list[list[tuple[int, int]]]  # For each axis, where the patches start and stop.

_LATTICE = {1: (16, 4096), 2: (5, 56), 3: (3, 22), 4: (2, 10)}  # For so many axes: patches along each, and their side.
_SURVEY = {1: (16, 256), 2: (5, 12), 3: (3, 5)}
_PATCH_BYTES = 2**21
_ENOUGH = 500  # Present pixels.


def patches(
    data: da.Array,
    mask: da.Array | None,
    axes: Sequence[int],
    present: Callable[[np.ndarray], np.ndarray],
    whole: int | None = None,
    depth: int | None = None,
    places: int | None = None,
) -> list[Patch]:
    """Patches that extend along `axes`, spread over the scene, or over its `present` pixels if those are sparse.

    They take all of the axis `whole`, and are smaller the more values, or `depth`, a pixel has. There are
    `places` of them along each axis, or by default a number that suits the count of axes.
    """
    shape = data.shape[:-1]
    depth = (depth or data.shape[-1]) * (1 if whole is None else 8 * shape[whole])
    long = [axis for axis in axes if shape[axis] > 1]
    count, side = _LATTICE[min(max(len(long), 1), 4)]
    count = places or count
    side = min(side, max(8, int((_PATCH_BYTES / depth / 4) ** (1 / max(len(long), 1)))))
    lattice = [(count, side) if axis in long else (1, n) if axis == whole else (2, 1) for axis, n in enumerate(shape)]
    spans = [_spans(n, *rule) for n, rule in zip(shape, lattice, strict=True)]
    return _with_data(data, mask, spans, lattice, present)[0]


def _with_data(
    data: da.Array,
    mask: da.Array | None,
    spans: Spans,
    lattice: list[tuple[int, int]],
    present: Callable[[np.ndarray], np.ndarray],
) -> tuple[list[Patch], Spans]:
    found, shape = read_patches(data, mask, spans), data.shape[:-1]
    is_whole = sum(block.size for block, _ in found) >= data.size
    counts = itertools.accumulate(np.count_nonzero(_present(present, *patch)) for patch in found)
    if is_whole or any(count >= _ENOUGH for count in counts):
        return found, spans
    profiles = reduce("Looking for data", functools.partial(_profiles, present, shape), [data, mask])
    spans = [_spans(len(p), count, side, p) for p, (count, side) in zip(profiles, lattice, strict=True)]
    return read_patches(data, mask, spans), spans


def survey(data: da.Array, mask: da.Array | None, present: Callable[[np.ndarray], np.ndarray]) -> Patch:
    """A few thousand pixels from edge to edge: small patches, joined as they lie."""
    long = [n > 1 for n in data.shape[:-1]]
    count, side = _SURVEY[min(max(sum(long), 1), 3)]
    spans = [
        [(0, n)]
        if n <= count * side
        else [(at, at + side) for at in np.linspace(0, n - side, count, dtype=int).tolist()]
        for n in data.shape[:-1]
    ]
    found, spans = _with_data(data, mask, spans, [(count, side)] * len(long), present)
    blocks, marks = zip(*found, strict=True)
    grid = list(map(len, spans))
    return np.block(_nested(blocks, [*grid, 1])), None if mask is None else np.block(_nested(marks, grid))


def _spans(length: int, count: int, side: int, profile: np.ndarray | None = None) -> list[tuple[int, int]]:
    """`count` stretches of an axis, centered on even shares of its length or of a profile's mass."""
    if length <= count * side:
        return [(0, length)]
    shares = (np.arange(count) + 0.5) / count
    centers = shares * length if profile is None else np.searchsorted(np.cumsum(profile), shares * profile.sum())
    starts = np.unique(np.clip(centers.astype(int) - side // 2, 0, length - side))
    return [(start, start + side) for start in starts.tolist()]


def read_patches(data: da.Array, mask: da.Array | None, spans: Spans) -> list[Patch]:
    recipes = recipes_of([data, mask])
    if recipes is None or any(recipe.decoded for recipe in filter(None, recipes)):
        return _read_by_chunk(data, mask, spans, recipes)
    boxes = list(itertools.product(*([slice(*span) for span in along] for along in spans)))
    read = functools.partial(read_all, recipes)
    is_quick = recipes[0] and (recipes[0].is_in_memory or not recipes[0].inputs)
    is_here = is_quick or any(recipe.is_in_memory for recipe in filter(None, recipes))
    found = map(read, boxes) if is_here else dask.compute(*(dask.delayed(functools.partial(read, b))() for b in boxes))
    return [(np.ascontiguousarray(block), None if marks is None else marks[..., 0]) for block, marks in found]


def _read_by_chunk(
    data: da.Array, mask: da.Array | None, spans: Spans, recipes: list[Recipe | None] | None
) -> list[Patch]:
    """Each chunk is read once, and gives up only what the patches cover of it."""
    covered = [np.unique(np.concatenate([np.arange(*span) for span in along])) for along in spans]
    by_chunk, edges = [], edges_of(data.chunks[:-1])
    for places, edge in zip(covered, edges, strict=True):
        chunks = np.searchsorted(edge, places, "right") - 1
        by_chunk.append([(int(c), places[chunks == c]) for c in np.unique(chunks)])
    is_sent = recipes is not None and not (active_client() and any(r.is_in_memory for r in filter(None, recipes)))
    graphs = [] if is_sent else [None if a is None else a.to_delayed(optimize_graph=False) for a in (data, mask)]
    lazy = []
    for index, wanted in (zip(*chunk, strict=True) for chunk in itertools.product(*by_chunk)):
        if recipes and is_sent:
            box = tuple(slice(int(along[0]), int(along[-1]) + 1) for along in wanted)
            blocks = dask.delayed(functools.partial(read_all, recipes, box))()
        else:
            box, blocks = region_of(edges, index), [None if each is None else each[*index, 0] for each in graphs]
        take = functools.partial(_take, [along - part.start for along, part in zip(wanted, box, strict=True)])
        lazy.append(dask.delayed(take)(blocks))
    with at_most(need_of([data, mask]).threads("Reading", ", or smaller chunks")):
        found = dask.compute(*lazy)
    grid = [len(chunks) for chunks in by_chunk]
    block, marks = (
        None if parts[0] is None else np.block(_nested(parts, [*grid, 1])) for parts in zip(*found, strict=True)
    )
    assert block is not None
    starts = [np.searchsorted(places, [a for a, _ in along]) for places, along in zip(covered, spans, strict=True)]
    slices = [
        [slice(i, i + b - a) for i, (a, b) in zip(*pair, strict=True)] for pair in zip(starts, spans, strict=True)
    ]
    return [(block[at].copy(), None if marks is None else marks[at][..., 0]) for at in itertools.product(*slices)]


def _take(places: list[np.ndarray], blocks: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
    return [None if block is None else block[np.ix_(*places)] for block in blocks]


def _nested(parts: Sequence[np.ndarray], grid: Sequence[int]) -> Any:
    size = len(parts) // grid[0] if grid else 0
    return [_nested(parts[i : i + size], grid[1:]) for i in range(0, len(parts), size)] if grid else parts[0]


def _present(present: Callable[[np.ndarray], np.ndarray], block: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    return present(block) if mask is None else present(block) & mask.reshape(block.shape[:-1])


def _profiles(
    present: Callable[[np.ndarray], np.ndarray],
    shape: Sequence[int],
    region: Region,
    block: np.ndarray,
    mask: np.ndarray,
) -> State:
    """For each axis, the number of present pixels at each position along it."""
    found, profiles = _present(present, block, mask), tuple(np.zeros(n, np.int64) for n in shape)
    for axis, (profile, part) in enumerate(zip(profiles, region, strict=True)):
        profile[part] = np.moveaxis(found, axis, 0).reshape(found.shape[axis], -1).sum(axis=1)
    return profiles


def scramble(words: np.ndarray) -> np.ndarray:
    """SplitMix64's mixing function: distinct integers to distinct ones that look random."""
    z = words.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def uniform(shape: Sequence[int], region: Region, seed: int) -> np.ndarray:
    """For each pixel of a region, flattened, a number in (0, 1] that depends on its place and the seed alone."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    places = np.ravel(sum(np.ix_(*(np.arange(p.start, p.stop) * s for p, s in zip(region, strides, strict=True)))))
    return _unit(scramble(places.astype(np.uint64) + scramble(np.array([seed % 2**63]))))


def fingerprints(rows: np.ndarray) -> np.ndarray:
    """For each row, a number in (0, 1] that depends on its values alone."""
    factors, mixed = scramble(np.arange(rows.shape[1])) | np.uint64(1), np.empty(len(rows), np.uint64)
    for part in cached_parts(rows):
        words = np.add(rows[part], 0.0, dtype=float).view(np.uint64)
        mixed[part] = np.einsum("ki,i->k", words ^ (words >> np.uint64(29)), factors)
    return _unit(scramble(mixed))


def _unit(words: np.ndarray) -> np.ndarray:
    return ((words >> np.uint64(11)).view(np.int64) + 1) * 2.0**-53


def lowest(most: int, keys: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> State:
    """For each group, the rows with the `most` lowest keys, in order. A key that repeats counts once."""
    near = np.arange(len(keys))
    if len(keys) > 4 * most and groups.min() == groups.max():
        few = np.flatnonzero(keys <= np.partition(keys, 2 * most)[2 * most])
        near = few if len(np.unique(keys[few])) >= most else near
    order = near[np.argsort(keys[near])]
    order = order[np.argsort(groups[order].astype(np.int16), kind="stable")]
    order = order[(np.diff(keys[order], prepend=-1) != 0) | (np.diff(groups[order], prepend=-1) != 0)]
    order = order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < most]
    return keys[order], groups[order], rows[order]


def lowest_by_class(most: int, empty: np.ndarray, classes: Iterable[tuple[int, np.ndarray, np.ndarray]]) -> State:
    """`lowest` over each class's number, keys and rows. `empty` has no row, but the rows' shape and type."""
    parts = [lowest(most, keys, np.full(len(keys), c), rows) for c, keys, rows in classes]
    if len(parts) == 1:
        return parts[0]
    return tuple(map(np.concatenate, zip((np.empty(0), np.empty(0, np.int64), empty), *parts, strict=True)))


def merge_lowest(most: int, a: State, b: State) -> State:
    return lowest(most, *joined(a, b))


def draw(data: da.Array, mask: da.Array | None, rows_of: Callable[..., State], most: int, seed: int | None) -> State:
    """At most so many pixels at random or, with no seed, so many distinct ones. As `lowest` returns them.

    `rows_of(block, mask)` gives a block's rows, and which of them may be drawn.
    """
    chunk = functools.partial(_draw, rows_of, data.shape[:-1], most, seed)
    return reduce("Drawing a sample", chunk, [data, mask], functools.partial(merge_lowest, most))


def _draw(
    rows_of: Callable[..., State],
    shape: Sequence[int],
    most: int,
    seed: int | None,
    region: Region,
    *blocks: np.ndarray,
) -> State:
    rows, allowed = rows_of(*blocks)
    at = np.flatnonzero(allowed)
    keys = fingerprints(rows[at]) if seed is None else uniform(shape, region, seed)[at]
    keys, groups, at = lowest(most, keys, np.zeros(len(at), np.int64), at)
    return keys, groups, rows[at]
