"""Group marked pixels into objects, chunk by chunk. What reaches the driver grows with the outlines, not the areas."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np
import scipy.sparse.csgraph

from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import joined, reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError

MOST_OBJECTS = 5_000_000


class Marks(NamedTuple):
    """The pixels of a block that belong to objects. Those that touch and have one class are one object."""

    places: np.ndarray  # In the flattened block, rising.
    classes: np.ndarray
    scores: np.ndarray
    figures: np.ndarray  # (pixels, figures), to be summed over each object.


class Objects(NamedTuple):
    """A place is an index into the flattened scene."""

    classes: np.ndarray
    peaks: np.ndarray
    peak_places: np.ndarray
    pixels: np.ndarray
    sums: np.ndarray

    def take(self, which: np.ndarray) -> "Objects":
        return Objects(*(part[which] for part in self))


class Runs(NamedTuple):
    """Stretches of an object along the last axis."""

    starts: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray


Marker = Callable[[np.ndarray, Mask], Marks]
Filter = Callable[[Objects], np.ndarray]


def find_objects(
    data: da.Array, mask: da.Array | None, is_spatial: Sequence[bool], marks_of: Marker, is_kept: Filter | None = None
) -> tuple[Objects, Runs]:
    """Return the objects from the highest peak down, and their runs, whose owners are their positions in that list."""
    shape = data.shape[:-1]
    chunk = functools.partial(_pieces, shape, is_spatial, marks_of, is_kept)
    state = reduce("Finding objects", chunk, [data, mask], _joined_up_to_the_limit)
    pieces = Objects(*state[:5])
    runs = Runs(*state[5:8])
    border_places, border_owners = state[8:]

    # Until here, a piece goes by the place of its peak.
    pieces = pieces.take(np.argsort(pieces.peak_places))
    order = np.argsort(border_places)
    border_pieces = np.searchsorted(pieces.peak_places, border_owners[order])
    pairs = _touching(border_places[order], pieces.classes[border_pieces], shape, is_spatial)
    numbers = _components(border_pieces[pairs], len(pieces.peaks))
    objects = _merged(pieces, numbers)

    kept = np.lexsort((objects.peak_places, -objects.peaks))
    if is_kept is not None:
        kept = kept[is_kept(objects)[kept]]
    positions = np.full(len(objects.peaks), -1)
    positions[kept] = np.arange(len(kept))
    owners = positions[numbers[np.searchsorted(pieces.peak_places, runs.owners)]]
    is_listed = owners >= 0
    return objects.take(kept), Runs(runs.starts[is_listed], runs.lengths[is_listed], owners[is_listed])


def _joined_up_to_the_limit(a: State, b: State) -> State:
    if len(a[0]) + len(b[0]) > MOST_OBJECTS:
        raise SpdflowError(f"There are more than {MOST_OBJECTS:,} objects, which is the limit. Lower false_alarm.")
    return joined(a, b)


def _pieces(
    shape: Sequence[int],
    is_spatial: Sequence[bool],
    marks_of: Marker,
    is_kept: Filter | None,
    region: Region,
    block: np.ndarray,
    mask: Mask,
) -> State:
    """Return a chunk's part of each object, their runs, and their pixels on the chunk's border."""
    marks = marks_of(block, mask)
    indices = np.unravel_index(marks.places, block.shape[:-1])
    places = np.ravel_multi_index([index + part.start for index, part in zip(indices, region, strict=True)], shape)
    numbers = _components(_touching(marks.places, marks.classes, block.shape[:-1], is_spatial), len(places))
    pixels = Objects(marks.classes, marks.scores, places, np.ones(len(places), np.int64), marks.figures)
    pieces = _merged(pixels, numbers)
    owners = pieces.peak_places[numbers]

    is_on_border = np.zeros(len(places), bool)
    for index, length, is_joined in zip(indices, block.shape, is_spatial, strict=False):
        is_on_border |= is_joined & ((index == 0) | (index == length - 1))
    kept = np.ones(len(pieces.peaks), bool) if is_kept is None else is_kept(pieces)
    kept[numbers[is_on_border]] = True  # It may go on in another chunk.

    is_start = (np.diff(places, prepend=-2) > 1) | (np.diff(numbers, prepend=-1) != 0) | (indices[-1] == 0)
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(places))
    is_listed = kept[numbers[starts]]
    runs = Runs(places[starts[is_listed]], lengths[is_listed], owners[starts[is_listed]])
    return *pieces.take(kept), *runs, places[is_on_border], owners[is_on_border]


def _touching(places: np.ndarray, classes: np.ndarray, shape: Sequence[int], is_spatial: Sequence[bool]) -> np.ndarray:
    """Return the pairs (2, pairs) among rising places that have one class, and touch at a side or a corner."""
    indices = np.array(np.unravel_index(places, shape)).T
    pairs = [np.empty((2, 0), int)]
    for step in itertools.product(*([-1, 0, 1] if each else [0] for each in is_spatial)):
        if step > (0,) * len(shape):
            own = np.flatnonzero(((indices + step >= 0) & (indices + step < shape)).all(axis=1))
            wanted = np.ravel_multi_index(tuple((indices[own] + step).T), shape)
            other = np.minimum(np.searchsorted(places, wanted), len(places) - 1)
            pairs.append(np.stack([own, other])[:, (places[other] == wanted) & (classes[other] == classes[own])])
    return np.concatenate(pairs, axis=1)


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    """Number so many items from 0, with one number for those that the pairs link."""
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _merged(pieces: Objects, numbers: np.ndarray) -> Objects:
    """Join the pieces that have one number. Of equal peaks the first counts, so that chunks do not matter."""
    order = np.lexsort((pieces.peak_places, -pieces.peaks, numbers))
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    pixels = np.add.reduceat(pieces.pixels[order], starts)
    sums = np.add.reduceat(pieces.sums[order], starts)
    return pieces.take(order[starts])._replace(pixels=pixels, sums=sums)
