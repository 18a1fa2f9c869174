"""What a GIS needs in our NetCDF files, by CF's conventions. It is added on saving, and taken away on opening."""

import json
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.model.grids import pixel_dims, transposed
from spdflow.model.placement import crs_of, even_step, transform_of
from spdflow.model.schema import nodata_of

if TYPE_CHECKING:
    import pyproj

FILL = "spdflow_fill"  # A copy of the fill value that we gave, which is not to be decoded.
_MAPPING = "spdflow_grid"


def for_gis(dataset: xr.Dataset) -> xr.Dataset:
    """With fill values, a grid mapping, and the rows and columns last, where GDAL looks for them."""
    small = {"class", "i", "j", "truth"}
    images = [name for name, array in dataset.items() if len(pixel_dims(array)) > 1 and not small & set(array.dims)]
    for name in images:
        dtype, fill = dataset[name].dtype, 0 if name == "labels" else nodata_of(dataset[name])
        if dtype.kind == "f" or (dtype.kind in "iu" and np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max):
            dataset.variables[name].attrs |= dict.fromkeys(["_FillValue", FILL], dtype.type(fill))
    if not images:
        return dataset
    like = dataset[images[0]].assign_attrs(dataset.attrs | dataset[images[0]].attrs)
    y, x = ("y", "x") if {"y", "x"} <= set(like.dims) else pixel_dims(like)[-2:]
    is_even = like.size and all(like.sizes[dim] == 1 or even_step(like[dim].values) for dim in (y, x))
    if not is_even or not (transform := transform_of(like, y, x)):
        return dataset
    import pyproj

    crs = pyproj.CRS(crs_of(like)) if crs_of(like) else None
    a, b, c, d, e, f = transform
    undo: dict[str, dict[Hashable, Any]] = {"dims": {name: dataset[name].dims for name in images}, "coords": {}}
    for dim, axis in (x, "x"), (y, "y"):
        if dim in dataset.coords:
            undo["coords"][dim] = [dataset[dim].values.tolist() if b or d else None, dict(dataset[dim].attrs)]
            dataset[dim].attrs |= _axis_attrs(axis, crs)
    if b or d:  # On a rotated grid the coordinates are no place on the map, and GDAL would believe them.
        dataset = dataset.drop_vars([y, x], errors="ignore")
    for name in (name for name in images if {y, x} <= set(dataset[name].dims)):
        dataset = dataset.assign(
            {name: transposed(dataset[name], ..., y, x).assign_attrs(grid_mapping=_MAPPING).variable}
        )
    mapping = crs.to_cf() | {"spatial_ref": crs.to_wkt()} if crs else {}
    mapping |= {"GeoTransform": " ".join(map(str, (c, a, b, f, d, e))), "undo": json.dumps(undo)}
    return dataset.assign_coords({_MAPPING: ((), 0, mapping)}).assign_attrs(Conventions="CF-1.8")


def _axis_attrs(axis: str, crs: "pyproj.CRS | None") -> dict[str, str]:
    if crs and crs.is_geographic:
        name, unit = ("longitude", "degrees_east") if axis == "x" else ("latitude", "degrees_north")
    else:
        name, unit = f"projection_{axis}_coordinate", crs.axis_info[0].unit_name.replace("metre", "m") if crs else "1"
    return {"axis": axis.upper(), "standard_name": name, "units": unit}


def without_gis(dataset: xr.Dataset) -> xr.Dataset:
    if _MAPPING not in dataset.variables:
        return dataset
    undo, dataset = json.loads(dataset[_MAPPING].attrs["undo"]), dataset.drop_vars(_MAPPING)
    dataset.attrs.pop("Conventions", None)
    for dim, (values, attrs) in undo["coords"].items():
        if dim in dataset.dims and values and len(values) != dataset.sizes[dim]:
            raise SpdflowError("This rotated grid was cut by a program that did not move it, so its place is unknown.")
        if dim in dataset.dims:
            dataset = dataset.assign_coords({dim: (dim, values or dataset[dim].values, attrs)})
    for name, array in dataset.data_vars.items():
        dataset.variables[name].attrs.pop("grid_mapping", None)
        if set(dims := undo["dims"].get(name, ())) == set(array.dims):
            dataset = dataset.assign({name: transposed(array.variable, *dims)})
    return dataset
