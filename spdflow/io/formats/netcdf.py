"""NetCDF, and other HDF5. Attributes that it cannot hold travel as JSON."""

import io
import json
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from spdflow.blocks import disk, run
from spdflow.io.formats.cf_grid import for_gis
from spdflow.io.formats.datasets import PACKED, UNDECODED, as_dataset, from_groups, holders
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request
from spdflow.io.writing import Writer
from spdflow.model.types import Labeled


def read(path: Path, request: Request) -> Labeled:
    if not h5py.is_hdf5(path):
        return from_groups({"/": xr.open_dataset(path, engine="scipy", **UNDECODED)}, path, request)
    return from_groups(xr.open_groups(path, engine="h5netcdf", phony_dims="sort", **UNDECODED), path, request)


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    """HDF5 takes one writer. So it only sets room aside for each array, which the workers then fill as raw bytes."""
    dataset, record = as_dataset(obj)
    for variable in dataset.variables.values():
        if variable.dtype == np.float16:
            variable.data = variable.data.astype(np.float32)
    arrays = {name: v.copy(deep=False) for name, v in dataset.variables.items() if v.chunks}
    dataset = for_gis(dataset)
    layout = writer.scratch / "offsets.json"
    if not (layout.exists() and path.exists()):
        if journal := run.current().journal:  # What it lists as written went with the draft.
            journal.forget_ahead()
        for holder in holders(dataset):
            holder.attrs = _packed(holder.attrs) if "GeoTransform" not in holder.attrs else holder.attrs
        offsets = _lay_out(dataset.assign_attrs(spdflow=json.dumps(record)), path, list(map(str, arrays)))
        disk.flush_staged([path])
        disk.record(layout, json.dumps(offsets))
    offsets, writes = json.loads(layout.read_text()), []
    for name, array in arrays.items():
        axes = tuple(array.dims.index(dim) for dim in dataset[name].dims)
        writes.append((array.data, RawFile(path, array.shape, array.dtype, offsets[name], axes).write))
    writer.store(writes)


def _lay_out(dataset: xr.Dataset, path: Path, lazy: list[str]) -> dict[str, int]:
    """Write all but the values of the lazy variables, and say where each of those starts."""
    encoding = {name: {"_FillValue": None} for name, v in dataset.variables.items() if "_FillValue" not in v.attrs}
    # In memory, since HDF5 reads back the text that it writes, and crashes if a full disk has lost it.
    with h5netcdf.File(outline := io.BytesIO(), "w") as file:
        dataset.dump_to_store(xr.backends.H5NetCDFStore(file, mode="w"), encoding=encoding)
    path.write_bytes(outline.getbuffer())
    with disk.for_library(path, "r+") as target, h5py.File(target, "r+") as file:
        for name in lazy:
            file[name][(-1,) * file[name].ndim] = np.zeros((), file[name].dtype)
        return {name: file[name].id.get_offset() for name in lazy}


def _packed(attrs: dict[Any, object]) -> dict[Any, Any]:
    simple = {
        key: value for key, value in attrs.items() if type(value) in (str, int, float) or isinstance(value, np.number)
    }
    rest = {key: value for key, value in attrs.items() if key not in simple}
    return simple | ({PACKED: json.dumps(rest)} if rest else {})
