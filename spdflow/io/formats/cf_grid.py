"""What a GIS needs in our NetCDF files, by CF's conventions. It is added on saving, and taken away on opening."""

import json
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.model.arrays import transposed
from spdflow.model.dims import pixel_dims
from spdflow.model.missing import nodata_of
from spdflow.model.placement.georeference import MAPPING, Georeference, mapping_for
from spdflow.model.placement.grids import grid_of
from spdflow.model.placement.maps import MapGrid

_FILL = "spdflow_fill"  # A copy of the fill value that we gave, which is not to be decoded.
_MAPPING = "spdflow_grid"


def for_gis(dataset: xr.Dataset) -> xr.Dataset:
    """With fill values, a grid mapping, and the rows and columns last, where GDAL looks for them."""
    small = {"class", "i", "j", "truth"}
    images = [name for name, array in dataset.items() if len(pixel_dims(array)) > 1 and not small & set(array.dims)]
    for name in images:
        dtype, fill = dataset[name].dtype, 0 if name == "labels" else nodata_of(dataset[name])
        if dtype.kind == "f" or (dtype.kind in "iu" and np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max):
            dataset.variables[name].attrs |= dict.fromkeys(["_FillValue", _FILL], dtype.type(fill))
    grid = grid_of(dataset[images[0]].assign_attrs(dataset.attrs | dataset[images[0]].attrs)) if images else None
    if not isinstance(grid, MapGrid):
        return dataset
    place = Georeference(crs=grid.crs, transform=grid.transform)
    dataset = dataset.drop_vars(MAPPING, errors="ignore")
    undo: dict[str, dict[Hashable, Any]] = {"dims": {name: dataset[name].dims for name in images}, "coords": {}}
    for dim, axis in zip(grid.dims, "yx", strict=True):
        undo["coords"][dim] = [dataset[dim].values.tolist() if place.is_rotated else None, dict(dataset[dim].attrs)]
        dataset[dim].attrs |= _axis_attrs(axis, grid)
    if place.is_rotated:  # Then the coordinates are no place on the map, and GDAL would believe them.
        dataset = dataset.drop_vars(grid.dims)
    for name in (name for name in images if set(grid.dims) <= set(dataset[name].dims)):
        upright = transposed(dataset[name], ..., *grid.dims).assign_attrs(grid_mapping=_MAPPING)
        dataset = dataset.assign({name: upright.variable})
    mapping = mapping_for(place)
    mapping.attrs["undo"] = json.dumps(undo)
    return dataset.assign_coords({_MAPPING: mapping}).assign_attrs(Conventions="CF-1.8")


def _axis_attrs(axis: str, grid: MapGrid) -> dict[str, str]:
    crs = grid.geobox.crs
    if crs and crs.geographic:
        name, unit = ("longitude", "degrees_east") if axis == "x" else ("latitude", "degrees_north")
    else:
        name, unit = f"projection_{axis}_coordinate", crs.units[0].replace("metre", "m") if crs else "1"
    return {"axis": axis.upper(), "standard_name": name, "units": unit}


def without_our_fills(dataset: xr.Dataset) -> xr.Dataset:
    """Take away the fill values that `for_gis` gave, unless another program has packed the values since."""
    for variable in dataset.variables.values():
        attrs = variable.attrs
        if attrs.pop(_FILL, np.nan) == attrs.get("_FillValue") and not {"scale_factor", "add_offset"} & attrs.keys():
            del attrs["_FillValue"]
    return dataset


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
