"""NetCDF, and other HDF5. Attributes that it cannot hold travel as JSON."""

import json
from pathlib import Path
from typing import Any

import dask
import h5py
import numpy as np
import xarray as xr

from spdflow.blocks.disk import for_library
from spdflow.io.formats import cf, zarr_store
from spdflow.io.formats.datasets import PACKED, as_dataset, from_groups, holders
from spdflow.io.sources import Request
from spdflow.io.writing import Writer
from spdflow.model.types import Labeled


def read(path: Path, request: Request) -> Labeled:
    options: dict[str, Any] = {"chunks": None, "cache": False, "decode_cf": False}
    if not h5py.is_hdf5(path):
        return from_groups({"/": xr.open_dataset(path, engine="scipy", **options)}, path, request)
    return from_groups(xr.open_groups(path, engine="h5netcdf", phony_dims="sort", **options), path, request)


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    """HDF5 takes one writer, so the workers fill a Zarr store, which is then copied a chunk at a time."""
    zarr_store.write(obj, writer.scratch / "copy.zarr", writer)
    dataset, record = as_dataset(zarr_store.read(writer.scratch / "copy.zarr", Request()))
    dataset = cf.for_gis(dataset)
    for holder in holders(dataset):
        holder.attrs = _packed(holder.attrs) if "GeoTransform" not in holder.attrs else holder.attrs
    dataset.attrs["spdflow"] = json.dumps(record)
    encoding = {name: {"_FillValue": None} for name, v in dataset.variables.items() if "_FillValue" not in v.attrs}
    with dask.config.set(scheduler="synchronous"), for_library(path) as file:
        dataset.to_netcdf(file, engine="h5netcdf", encoding=encoding)


def _packed(attrs: dict[Any, Any]) -> dict[Any, Any]:
    simple = {
        key: value for key, value in attrs.items() if type(value) in (str, int, float) or isinstance(value, np.number)
    }
    rest = {key: value for key, value in attrs.items() if key not in simple}
    return simple | ({PACKED: json.dumps(rest)} if rest else {})
