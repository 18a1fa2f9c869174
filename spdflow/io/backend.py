"""`xr.open_dataarray(path, engine="spdflow")`: every reader, as an xarray backend.

xarray imports this file whenever it looks for its engines, so the readers are imported only on use.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

_UNNAMED = "__xarray_dataarray_variable__"  # `open_dataarray` gives the variable of this name no name.


class _Values(xr.backends.BackendArray):
    """Reads only the part that is asked for. Chunking it is then up to xarray, as for any engine."""

    def __init__(self, variable: xr.Variable) -> None:
        self.shape, self.dtype, self._data = variable.shape, variable.dtype, variable.data

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[slice | int, ...]) -> np.ndarray:
        return np.asarray(self._data[key].compute(scheduler="synchronous"))


class SpdflowBackend(xr.backends.BackendEntrypoint):
    description = "Open tensor volumes, radar scenes and spectral cubes as spdflow does"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        order: str | None = None,
        dim: str | None = None,
        kind: str | None = None,
        frame: str | None = None,
        variable: str | None = None,
        axes: str | Sequence[str] | None = None,
        nodata: float | None = None,
        wavelengths: Sequence[float] | None = None,
    ) -> xr.Dataset:
        from spdflow.io.files import open

        obj = open(
            filename_or_obj,
            order=order,
            dim=dim,
            kind=kind,
            frame=frame,
            variable=variable,
            axes=axes,
            nodata=nodata,
            wavelengths=wavelengths,
        )
        dataset = obj if isinstance(obj, xr.Dataset) else obj.to_dataset(name=obj.name or _UNNAMED)
        dataset = dataset.drop_vars(drop_variables or [], errors="ignore")
        for name, each in dataset.variables.items():
            if each.chunks is not None:
                encoding = each.encoding | {"preferred_chunks": dict(each.chunksizes)}
                values = indexing.LazilyIndexedArray(_Values(each))
                dataset = dataset.assign({name: xr.Variable(each.dims, values, each.attrs, encoding)})
        return dataset
