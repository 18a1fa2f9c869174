"""The local files behind a lazy array that another library opened, such as xarray or rioxarray.

Arithmetic drops the `source` that they declare. But Dask must be able to send their reader to a worker, so the path is
among the things that pickling the reader comes across.
"""

import contextlib
import io
import os
import pickle

import numpy as np
from dask.base import is_dask_collection

STORE_ROOTS = ("zarr.json", ".zgroup", ".zarray")


class _PathFinder(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.paths: set[str] = set()

    def persistent_id(self, obj: object) -> int | None:
        """Note a path. Stand in for values, so that they are not pickled."""
        if isinstance(obj, str | os.PathLike):
            self.paths.add(os.fspath(obj))
        return 0 if isinstance(obj, np.ndarray) else None


def files_behind(collection: object) -> set[str]:
    """Return the files and Zarr stores that the readers in a Dask or xarray object's graph name."""
    graph = collection.__dask_graph__() if is_dask_collection(collection) else None  # type: ignore[attr-defined]
    finder = _PathFinder()
    for layer in getattr(graph, "layers", {}).values():
        if layer.is_materialized() and len(layer) == 1:  # So `from_array` holds what it slices.
            (source,) = layer.values()
            if hasattr(source, "shape"):
                with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                    finder.dump(source)
    return set(filter(_is_file_or_store, finder.paths))


def _is_file_or_store(path: str) -> bool:
    return os.path.isfile(path) or (bool(path) and any(os.path.isfile(f"{path}/{root}") for root in STORE_ROOTS))
