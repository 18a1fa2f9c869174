"""NetCDF-4. Attributes that it cannot hold travel as JSON."""

import json
from pathlib import Path
from typing import Any

import dask
import xarray as xr

from spdflow.blocks.disk import for_library
from spdflow.io.formats import zarr_store
from spdflow.io.formats.datasets import PACKED, as_dataset, from_dataset, holders
from spdflow.io.sources import Request
from spdflow.io.writing import Writer
from spdflow.model.types import Labeled


def read(path: Path, request: Request) -> Labeled:
    return from_dataset(xr.open_dataset(path, chunks=None, cache=False, decode_timedelta=False), path, request)


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    """HDF5 takes one writer, so the workers fill a Zarr store, which is then copied a chunk at a time."""
    zarr_store.write(obj, writer.scratch / "copy.zarr", writer)
    dataset, record = as_dataset(zarr_store.read(writer.scratch / "copy.zarr", Request()))
    for holder in holders(dataset):
        holder.attrs = _packed(holder.attrs)
    dataset.attrs["spdflow"] = json.dumps(record)
    encoding = {name: {"_FillValue": None} for name in dataset.variables}
    with dask.config.set(scheduler="synchronous"), for_library(path) as file:
        dataset.to_netcdf(file, engine="h5netcdf", encoding=encoding)


def _packed(attrs: dict[Any, Any]) -> dict[Any, Any]:
    simple = {key: value for key, value in attrs.items() if type(value) in (str, int, float)}
    rest = {key: value for key, value in attrs.items() if key not in simple}
    return simple | ({PACKED: json.dumps(rest)} if rest else {})
