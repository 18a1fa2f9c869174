"""Compute a costly array once, for a verb that passes over it many times."""

import functools
import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable

import dask
import dask.array as da
import dask.local
import dask.threaded
import numpy as np

from spdflow.blocks.budget import active_client, current_budget
from spdflow.blocks.disk import using_temporary_folder
from spdflow.blocks.pixels import overlap
from spdflow.blocks.recipes import Read, Recipe, Region, edges_of, from_recipe, in_memory, is_costly, reader_of
from spdflow.blocks.reduction import reduce
from spdflow.blocks.run import running
from spdflow.blocks.tree import State

_MEMORY_SHARE = 0.25
_DISK_SHARE = 0.25  # Of the temporary folder's free space, which others need too.


def kept(array: da.Array) -> da.Array:
    """Return a costly array in memory if it is small, or else in a temporary file. Any other stays as it is."""
    if not is_costly(array):
        return array
    if array.nbytes <= _MEMORY_SHARE * current_budget().memory:
        return array.persist() if active_client() else in_memory(array.compute(), array.chunks)
    is_in_this_process = dask.base.get_scheduler() in (None, dask.threaded.get, dask.local.get_sync)
    if not is_in_this_process or array.nbytes > _DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free:
        return array
    tiles = _TileFile(array)
    with running(journal=None), using_temporary_folder():  # The file ends with the process, so no journal may list it.
        reduce("Keeping the input", tiles.write, [array], axes=array.ndim)
    return from_recipe(Recipe(tiles, array.shape), array.chunks, array.dtype)


class _TileFile:
    """An array's tiles, one after another. The file has no name, so it is gone however the process ends."""

    def __init__(self, array: da.Array) -> None:
        self._dtype = array.dtype
        self._edges = edges_of(array.chunks)
        self._source = reader_of(array)
        self._offsets: dict[tuple[int, ...], int] = {}
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as the array.
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Callable[..., Read], tuple[Read]]:
        """Another process cannot see the file, and computes the array again."""
        return functools.partial, (self._source,)

    def write(self, region: Region, block: np.ndarray) -> State:
        content = np.ascontiguousarray(block, self._dtype).reshape(-1).view(np.uint8).data
        with self._lock:
            self._offsets[tuple(part.start for part in region)] = self._file.seek(0, os.SEEK_END)
            self._file.write(content)
            self._file.flush()
        return ()

    def __call__(self, region: Region) -> np.ndarray:
        out = np.empty([part.stop - part.start for part in region], self._dtype)
        for tile in itertools.product(*map(_tiles_along, region, self._edges)):
            corner, shape = zip(*tile, strict=True)
            values = np.empty(shape, self._dtype)
            with self._lock:
                self._file.seek(self._offsets[corner])
                self._file.readinto(values.reshape(-1).view(np.uint8).data)
            in_tile, in_region = overlap(region, corner, shape)
            out[in_region] = values[in_tile]
        return out


def _tiles_along(part: slice, edges: list[int]) -> list[tuple[int, int]]:
    """Return the start and the length of each tile that a slice touches."""
    first, last = np.searchsorted(edges, [part.start, part.stop - 1], side="right") - 1
    return [(edges[i], edges[i + 1] - edges[i]) for i in range(first, last + 1)]
