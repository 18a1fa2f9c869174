"""Between our objects and the datasets that Zarr and NetCDF hold."""

import functools
import json
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.reduction import Region
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io.sources import Request, lazy_array
from spdflow.io.writing import FORMAT_VERSION, check_version, plain
from spdflow.model.grids import VALUE_DIMS, lazy
from spdflow.model.placement import crs_of
from spdflow.model.schema import form_of, record_of
from spdflow.model.types import Labeled

_UNNAMED = "data"
PACKED = "spdflow_attributes"  # Those that NetCDF cannot hold, as JSON.
_SPECTRAL_DIMS = ("band", "bands", "wavelength", "wavelengths", "wl", "wvl", "channel", "channels")


def as_dataset(obj: Labeled) -> tuple[xr.Dataset, dict[str, Any]]:
    """A dataset that is safe to write, and the record from which `from_dataset` restores the object."""
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "type": type(obj).__name__}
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


def from_dataset(dataset: xr.Dataset, path: Any, request: Request) -> Labeled:
    """An open dataset, made lazy. Another program may have written it, or saved ours again with changes."""
    record = record_of(dataset, "spdflow")
    check_version(path, record)
    dataset.attrs.pop("spdflow", None)
    for holder in holders(dataset):
        holder.attrs.update(json.loads(holder.attrs.pop(PACKED, "{}")))
    if "variable" in record and list(dataset) != [record["variable"]]:
        record = {}
    if not record and not record_of(dataset, "provenance") and form_of(dataset) == Form.MAPS:
        dataset, record = _foreign(dataset)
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
    dataset.encoding = {}
    return dataset[record["variable"]].rename(record["name"]) if "variable" in record else dataset


def holders(dataset: xr.Dataset) -> list[xr.Dataset | xr.Variable]:
    """All that has attributes."""
    return [dataset, *dataset.variables.values()]


def _is_image(variable: xr.Variable, is_coordinate: bool) -> bool:
    small = {*VALUE_DIMS, "class", "i", "j", "iteration", "truth"}
    return bool(variable.size) and len(set(variable.dims) - small) > is_coordinate


def _lazy(variable: xr.Variable, path: Any, chunks: Any) -> xr.DataArray:
    stored = variable.encoding.get("chunks") or variable.encoding.get("chunksizes")
    if not variable.size or not _is_image(variable, False):
        return xr.DataArray()
    read = functools.partial(_read, variable.copy(deep=False))
    return lazy_array(read, variable.sizes, variable.dtype, [path], chunks, stored)


def _read(variable: xr.Variable, region: Region) -> np.ndarray:
    return variable[region].values


def _foreign(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """Call the spectral dim `band`, and pick out the image if there is only one."""
    dataset = dataset.set_coords(
        [name for name in ("spatial_ref", "wavelength", "wavelengths", "fwhm") if name in dataset]
    )
    spectral = next((dim for known in _SPECTRAL_DIMS for dim in dataset.dims if str(dim).lower() == known), None)
    if spectral is not None:
        named = [c for c in dataset.coords if str(c).lower() in _SPECTRAL_DIMS[2:6] and dataset[c].dims == (spectral,)]
        wavelengths = {"wavelength": dataset[named[0]].variable.to_base_variable()} if named else {}
        dataset = dataset.drop_vars(named[:1]).assign_coords(wavelengths if spectral not in named else {})
        dataset = dataset.rename({spectral: "band"}) if spectral != "band" else dataset
        dataset = dataset.assign_coords({key: ("band", v.values, v.attrs) for key, v in wavelengths.items()})
    images = [name for name, v in dataset.data_vars.items() if v.ndim > 1 and set(v.dims) & set(VALUE_DIMS)]
    images = images or [name for name, v in dataset.data_vars.items() if v.ndim]
    if len(images) != 1:
        return dataset, {}
    image = dataset[images[0]]
    mapping = dataset.get(image.attrs.get("grid_mapping", ""), xr.DataArray()).attrs
    if crs := crs_of(image) or mapping.get("crs_wkt") or mapping.get("spatial_ref"):
        dataset[images[0]].attrs["crs"] = crs
    return dataset[images], {"variable": images[0], "name": None if str(images[0]).startswith("__") else images[0]}
