"""NetCDF-4. Attributes that it cannot hold travel as JSON."""

import json
from pathlib import Path
from typing import Any

import dask
import xarray as xr

from spdflow.io.formats import zarr_store
from spdflow.io.formats.datasets import as_dataset, from_dataset
from spdflow.io.sources import Request
from spdflow.io.writing import Writer, check_version

_PACKED = "spdflow_attributes"


def read(path: Path, request: Request) -> xr.DataArray | xr.Dataset:
    with xr.open_dataset(path, chunks=None, decode_cf=False) as peek:
        record = json.loads(peek.attrs.get("spdflow", "null"))
    check_version(path, record or {})
    dataset = xr.open_dataset(path, chunks=None, cache=False, mask_and_scale=record is None, decode_timedelta=False)
    for holder in _holders(dataset):
        holder.attrs.update(json.loads(holder.attrs.pop(_PACKED, "{}")))
    return from_dataset(dataset, record, path, request)


def write(obj: xr.DataArray | xr.Dataset, path: Path, writer: Writer) -> None:
    """HDF5 takes one writer, so the workers fill a Zarr store, which is then copied a chunk at a time."""
    zarr_store.write(obj, writer.scratch / "copy.zarr", writer)
    dataset, record = as_dataset(zarr_store.read(writer.scratch / "copy.zarr", Request()))
    for holder in _holders(dataset):
        holder.attrs = _packed(holder.attrs)
    dataset.attrs["spdflow"] = json.dumps(record)
    encoding = {name: {"_FillValue": None} for name in dataset.variables}
    with dask.config.set(scheduler="synchronous"):
        dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)


def _holders(dataset: xr.Dataset) -> list[Any]:
    return [dataset, *dataset.variables.values()]


def _packed(attrs: dict[Any, Any]) -> dict[Any, Any]:
    simple = {key: value for key, value in attrs.items() if type(value) in (str, int, float)}
    rest = {key: value for key, value in attrs.items() if key not in simple}
    return simple | ({_PACKED: json.dumps(rest)} if rest else {})
