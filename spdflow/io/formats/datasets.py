"""Between our objects and the datasets that Zarr and NetCDF hold."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.io.formats import cf
from spdflow.io.formats.cf_grid import without_gis, without_our_fills
from spdflow.io.sources import Request, lazy_array
from spdflow.io.writing import FORMAT_VERSION, check_version, plain
from spdflow.model.arrays import lazy
from spdflow.model.dims import VALUE_DIMS
from spdflow.model.schema import GRID_ATTRS, form_of, parts_of, picked, record_of
from spdflow.model.types import Labeled, Location

_UNNAMED = "data"
PACKED = "spdflow_attributes"  # Those that NetCDF cannot hold, as JSON.
# How xarray is to open a file for `from_groups`. Its `decode_cf=False` does not reach into groups.
UNDECODED: dict[str, Any] = {
    "chunks": None,
    "cache": False,
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
}


def as_dataset(obj: Labeled) -> tuple[xr.Dataset, dict[str, Any]]:
    """A dataset that is safe to write, and the record from which `from_groups` restores the object."""
    record: dict[str, object] = {"format_version": FORMAT_VERSION, "type": type(obj).__name__}
    if isinstance(obj, xr.DataArray):
        # xarray names an array after its Dask graph if it is given no name.
        name = None if obj.name == getattr(obj.data, "name", None) else obj.name
        key = (
            name if isinstance(name, str) and name.isidentifier() and name not in {*obj.coords, *obj.dims} else _UNNAMED
        )
        record |= {"variable": key, "name": None if name is None else str(name)}
        obj = obj.to_dataset(name=key)

    if stacked := [name for name, index in obj.indexes.items() if index.nlevels > 1]:
        raise SpdflowError(f"The dim {stacked[0]} is stacked, which no file can hold. Unstack it, or use reset_index.")

    def storable(name: Any, variable: xr.Variable) -> xr.Variable:
        """No encoding is inherited: an input's packing into integers would round the result."""
        if not isinstance(name, str) or "/" in name or name.startswith("."):
            raise SpdflowError(f"A variable named {name!r} cannot be stored. Rename it.")
        if variable.dtype.kind not in "biufc":
            data = variable.values.astype(object) if variable.dtype.kind in "UST" else variable.values
        elif (
            variable.size and variable.ndim and (variable.chunks or (variable.nbytes > 2**22 and name not in obj.dims))
        ):
            data = lazy(xr.DataArray(variable))
        else:
            data = variable.values
        return xr.Variable(variable.dims, data, plain(variable.attrs))

    variables = {name: storable(name, variable) for name, variable in obj.variables.items()}
    dataset = xr.Dataset(
        {n: variables[n] for n in obj.data_vars}, {n: variables[n] for n in obj.coords}, plain(obj.attrs)
    )
    return dataset, record | {"variables": list(variables)}


def from_groups(groups: Mapping[str, xr.Dataset], path: Location, request: Request) -> Labeled:
    """Open groups, not yet decoded, made lazy. Another program may have written them, or saved ours with changes."""
    root = groups["/"]
    is_ours = record_of(root, "spdflow") or form_of(root) != Form.MAPS
    if not is_ours and not any(record_of(part, "provenance") for part in parts_of(root)):
        for group in groups.values():
            cf.declare_default_fills(group, path)
        return cf.image_in({key: cf.decoded(group, request) for key, group in groups.items()}, path, request)
    dataset = without_gis(cf.decoded(without_our_fills(root), request))
    record = record_of(dataset, "spdflow")
    check_version(path, record)
    dataset.attrs.pop("spdflow", None)
    for holder in holders(dataset):
        holder.attrs.update(json.loads(holder.attrs.pop(PACKED, "{}")))
    if request.variable is not None or (list(dataset) != [record.get("variable")] and record.get("type") != "Dataset"):
        only = next(iter(dataset)) if len(dataset) == 1 and not record_of(dataset, "provenance") else None
        name = request.take_variable() or only
        name = name and lookup({str(key): key for key in dataset}, name, "variable")
        record = {"variable": name, "name": None if str(name).startswith("__") else name} if name else {}
        if name:
            dataset[name].attrs = picked(dataset, (*GRID_ATTRS, "provenance")) | dataset[name].attrs
    # All variables of an image share the chunks of the widest one.
    widest = max(dataset.data_vars.values(), key=lambda v: ("class" not in v.dims, v.nbytes), default=None)
    chunks = {} if widest is None else _lazy(widest.variable, path, request.chunks).chunksizes
    for name, variable in dataset.variables.items():
        if variable.dtype.kind in "OT" and all(isinstance(text, str) for text in variable.values.flat):
            dataset = dataset.assign({name: (variable.dims, np.array(variable.values.tolist(), str), variable.attrs)})
        elif (
            name not in dataset.dims and variable.dtype.kind in "biufc" and _is_image(variable, name in dataset.coords)
        ):
            own = {dim: sizes for dim, sizes in chunks.items() if dim in variable.dims}
            variable.data = _lazy(variable, path, own).data
    for variable in dataset.variables.values():
        if not isinstance(variable._data, da.Array):
            variable.load()
        variable.encoding = {}
    obj = dataset[record["variable"]].rename(record["name"]) if "variable" in record else dataset
    obj.encoding = {"is_ours": True}
    return obj


def holders(dataset: xr.Dataset) -> list[xr.Dataset | xr.Variable]:
    """All that has attributes."""
    return [dataset, *dataset.variables.values()]


def _is_image(variable: xr.Variable, is_coordinate: bool) -> bool:
    small = {*VALUE_DIMS, "class", "i", "j", "iteration", "truth"}
    return bool(variable.size) and len(set(variable.dims) - small) > is_coordinate


def _lazy(variable: xr.Variable, path: Location, chunks: Any) -> xr.DataArray:
    stored = variable.encoding.get("chunks") or variable.encoding.get("chunksizes")
    if not variable.size or not _is_image(variable, False):
        return xr.DataArray()
    read = functools.partial(cf.read_variable, variable.copy(deep=False), None)
    return lazy_array(read, variable.sizes, variable.dtype, [path], chunks, stored)
