"""An array that comes straight from a file can read any box of itself, so it takes other chunks at no cost."""

import functools
import uuid
from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np

from spdflow.blocks.reduction import Region

Read = Callable[[Region], np.ndarray]


def carrying(array: da.Array, read: Read) -> da.Array:
    vars(array)["reader"] = array.name, read  # An assignment to some of its values changes its name.
    return array


def own_reader(array: da.Array) -> Read | None:
    name, read = vars(array).get("reader", (None, None))
    return read if name == array.name else None


def reader_of(array: da.Array) -> Read:
    """For any array: one with no reader of its own computes the box."""
    return own_reader(array) or functools.partial(_computed, array)


def _computed(array: da.Array, region: Region) -> np.ndarray:
    return array[region].compute(scheduler="synchronous")


def from_reader(read: Read, chunks: Sequence[Sequence[int]], dtype: np.dtype, name: str | None = None) -> da.Array:
    block = functools.partial(_block, read, [np.cumsum([0, *sizes]).tolist() for sizes in chunks])
    meta = np.empty((0,) * len(chunks), dtype)
    return carrying(da.map_blocks(block, chunks=tuple(chunks), dtype=dtype, meta=meta, name=name), read)


def _block(read: Read, edges: list[list[int]], block_id: tuple[int, ...] = ()) -> np.ndarray:
    return read(tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, block_id, strict=True)))


def rechunked(array: da.Array, chunks: Sequence[Sequence[int] | int]) -> da.Array:
    """Dask's own `rechunk` would read the old chunks whole, and hold them until every piece has been used."""
    wanted = da.core.normalize_chunks(tuple(chunks), array.shape)
    if wanted == array.chunks or (read := own_reader(array)) is None:
        return array.rechunk(wanted)
    return from_reader(read, wanted, array.dtype, f"{array.name}+{uuid.uuid4().hex}")
