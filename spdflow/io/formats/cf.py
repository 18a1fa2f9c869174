"""Other programs' NetCDF, HDF5 and Zarr, read by the CF conventions."""

import functools
import math
import re
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.io.formats.planes import Plane, Planes, is_part
from spdflow.io.formats.unnamed import by_shape, chosen, evident_axes
from spdflow.io.sources import Request, is_store, lazy_array
from spdflow.model.arrays import transposed
from spdflow.model.bands import band_fact, with_band_dim
from spdflow.model.dims import VALUE_DIMS, axes_of, roles_of
from spdflow.model.placement.georeference import GEOREFERENCE_ATTRS, MAPPING, georeference_of
from spdflow.model.placement.maps import on_map, placed
from spdflow.model.schema import float_type, picked
from spdflow.model.types import Labeled, Location

# What the NetCDF library leaves where nothing was written, from its netcdf.h. Bytes have no such value.
_DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i2": -32767, "u2": 65535}
_UNNAMED_DIM = re.compile(r"(phony_)?dim_\d+")


def decoded(dataset: xr.Dataset, request: Request) -> xr.Dataset:
    """Apply packing and fill values, still lazily."""
    for name in dataset.data_vars:
        attrs = dataset.variables[name].attrs
        if {"scale_factor", "add_offset"} & attrs.keys():
            request.applied.add("CF's scale and offset")
            if request.nodata is not None:
                attrs |= {"_FillValue": request.nodata, "missing_value": request.nodata}
        elif np.array_equal(attrs.get("_FillValue", 1), 0):  # One band or element of a good pixel may well be 0.
            attrs["nodata"] = attrs.pop("_FillValue")
    return xr.decode_cf(dataset, decode_timedelta=False)


def declare_default_fills(dataset: xr.Dataset, path: Location) -> None:
    """Give each image that declares no fill value the library's. A map of plain integers may be labels, and stays."""
    for name in dataset.data_vars:
        variable = dataset.variables[name]
        fill = _DEFAULT_FILLS.get(variable.dtype.str[1:])
        is_measure = variable.ndim > 2 or "scale_factor" in variable.attrs
        is_netcdf = not is_store(path) and not any(_UNNAMED_DIM.fullmatch(str(dim)) for dim in variable.dims)
        is_declared = {"_FillValue", "missing_value", "nodata", "_Unsigned"} & variable.attrs.keys()
        if (
            fill
            and variable.ndim > 1
            and not is_declared
            and (variable.dtype.kind == "f" or (is_measure and is_netcdf))
        ):
            variable.attrs["_FillValue"] = variable.dtype.type(fill)


def image_in(groups: Mapping[str, xr.Dataset], path: Location, request: Request) -> Labeled:
    """Return another program's image, from whichever group has it. Several maps on one grid stay together."""
    found = {
        f"{key}/{name}".strip("/"): (key, name)
        for key, group in groups.items()
        for name, variable in group.data_vars.items()
        if variable.dtype.kind in "biufc" and variable.ndim and (request.variable or name not in _attendants(group))
    }
    short = [str(name) for _, name in found.values()]
    if len(set(short)) == len(short) and "/" not in str(request.variable):
        found = dict(zip(short, found.values(), strict=True))
    arrays = {title: with_band_dim(_with_coords(groups, key, name)) for title, (key, name) in found.items()}
    maps = _maps_among(arrays)
    if any(is_part(title) and re.match(r"(?i).12_real|i_", title) for title in maps):
        maps = {title: _upright(array) for title, array in maps.items()}
        planes = {title: Plane(_reader(array, request)) for title, array in maps.items()}
        like = next(array for title, array in maps.items() if is_part(title))
        scene = Planes(planes, like.shape, like.dtype, [path]).assembled(request)
        return on_map(scene, georeference_of(placed(like)).attrs)
    if len(maps) > 1 and request.variable is None:
        images = {title: _image(array, groups, path, request, may_be_cube=False) for title, array in maps.items()}
        return xr.Dataset(images, attrs=groups["/"].attrs)
    request.variable = request.variable and request.variable.strip("/")
    name = chosen({title: array.shape for title, array in arrays.items()}, path, request)
    image = _image(arrays[name], groups, path, request, may_be_cube=True)
    return image.rename(None if name.startswith("__") else found[name][1])


def _maps_among(arrays: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """Return the arrays that have the most dims, if those are maps or stacks of maps on one grid."""
    most = max((array.ndim for array in arrays.values()), default=0)
    maps = {title: array for title, array in arrays.items() if array.ndim == most > 1}
    is_one_grid = len({tuple(sorted(array.shape)) for array in maps.values()}) == 1
    for array in maps.values():
        roles = roles_of(array)
        if array.ndim > 2 and (len(roles.spatial) != 2 or roles.unknown or set(VALUE_DIMS) & set(array.dims)):
            return {}
    return maps if is_one_grid else {}


def _attendants(group: xr.Dataset) -> set[str]:
    """Return the variables that only describe another."""
    listed = (v.attrs.get(key, "") for v in group.variables.values() for key in ("bounds", "ancillary_variables"))
    return {
        *" ".join(listed).split(),
        *(name for name in map(str, group) if name.lower() in ("lat", "lon", "latitude", "longitude")),
    }


def _with_coords(groups: Mapping[str, xr.Dataset], key: str, name: Hashable) -> xr.DataArray:
    """Return a variable with its axes, its bands' facts and its place, which may lie in other groups."""
    array = groups[key][name]
    inherited = picked(groups["/"], GEOREFERENCE_ATTRS) | picked(groups[key], GEOREFERENCE_ATTRS)
    array = array.assign_attrs(inherited | array.attrs)
    if _is_unnamed(array):
        return array.drop_vars(list(array.coords))
    mapping = str(array.attrs.get("grid_mapping", MAPPING)).partition(":")[0].rpartition("/")[2]
    for group in groups[key], *groups.values():
        for other, variable in group.variables.items():
            fits = variable.ndim == 1 and variable.size == array.sizes.get(variable.dims[0])
            is_fact = other in variable.dims or band_fact(other, variable)
            if other not in array.coords and other != name and fits and is_fact:
                array = array.assign_coords({other: variable})
            elif other == mapping and MAPPING not in array.coords:
                array = array.drop_vars(other, errors="ignore").assign_coords({MAPPING: ((), 0, variable.attrs)})
    return array


def _is_unnamed(array: xr.DataArray) -> bool:
    return all(_UNNAMED_DIM.fullmatch(str(dim)) and dim not in array.coords for dim in array.dims)


def _upright(array: xr.DataArray) -> xr.DataArray:
    """Put the rows before the columns, if it lies on a map."""
    axes = axes_of(array)
    y, x = axes.get("Y"), axes.get("X")
    if y is None or x is None or array.dims.index(y) < array.dims.index(x) or not any(georeference_of(array)):
        return array
    return transposed(array, *({x: y, y: x}.get(dim, dim) for dim in array.dims))


def _image(
    array: xr.DataArray, groups: Mapping[str, xr.Dataset], path: Location, request: Request, may_be_cube: bool
) -> xr.DataArray:
    stored = array.encoding.get("chunks") or array.encoding.get("chunksizes")
    attrs = {key: value for key, value in array.attrs.items() if not str(key).startswith("valid_")}
    if _is_unnamed(array) or request.axes is not None:
        others = {name: each for group in groups.values() for name, each in group.variables.items()}
        axes, coords = evident_axes(array, others, path, request)
        image = by_shape(_reader(array, request), array.shape, _dtype(array), path, request, stored, axes)
        return image.assign_coords(coords if "band" in image.dims else {}).assign_attrs(attrs | image.attrs)
    array = _with_evident_bands(array, request) if may_be_cube else array
    upright = _upright(array)
    stored = stored and [stored[array.dims.index(dim)] for dim in upright.dims]
    image = lazy_array(_reader(upright, request), upright.sizes, _dtype(upright), [path], request.chunks, stored)
    coords = {}
    for name, coord in upright.coords.items():
        values = coord.variable
        if coord.ndim > 1 and coord.dtype.kind in "iuf":  # Such as a swath's latitudes.
            chunks = {dim: image.chunksizes[dim] for dim in coord.dims}
            values = lazy_array(_reader(coord, request), coord.sizes, _dtype(coord), [path], chunks).variable
        coords[name] = xr.Variable(coord.dims, values.data, coord.attrs)
    return image.assign_coords(coords).assign_attrs(attrs)


def _with_evident_bands(array: xr.DataArray, request: Request) -> xr.DataArray:
    """Take the one dim of an image that is neither a direction nor a stack as its bands."""
    unknown = [dim for dim in roles_of(array).unknown if dim != request.dim]
    if len(unknown) != 1 or set(VALUE_DIMS) & set(array.dims):
        return array
    request.notes.append(f"Took the dim {unknown[0]} as the bands. If it is a stack, give it as dim (--dim).")
    return with_band_dim(array.rename({unknown[0]: "band"}))


def _valid_range(array: xr.DataArray) -> tuple[float, float] | None:
    """Return it unpacked. CF gives it in the stored type, and some writers in the unpacked one."""
    attrs, encoding = array.attrs, array.encoding
    if not {"valid_min", "valid_max", "valid_range"} & attrs.keys():
        return None
    given = list(attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")]))
    stored = np.dtype(encoding.get("dtype", array.dtype))
    is_integer = stored.kind in "iu"
    is_stored = not is_integer or all(np.asarray(v).dtype.kind in "iu" for v in given if v is not None)
    ends = np.array([end if v is None else v for v, end in zip(given, (-math.inf, math.inf), strict=True)], float)
    if is_stored:
        if str(encoding.get("_Unsigned")).lower() == "true":  # Then the ends are signed spellings of unsigned numbers.
            ends += (ends < 0) * 2.0 ** (8 * stored.itemsize)
        ends += np.array([-0.5, 0.5]) * is_integer  # Half a step keeps rounding from losing the ends.
        ends = ends * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)
    return float(ends.min()), float(ends.max())


def _dtype(array: xr.DataArray) -> np.dtype:
    return float_type(array.dtype) if _valid_range(array) else array.dtype


def _reader(array: xr.DataArray, request: Request) -> functools.partial[np.ndarray]:
    if limits := _valid_range(array):
        request.applied.add("CF's valid range")
    return functools.partial(read_variable, array.variable.copy(deep=False), limits)


def read_variable(variable: xr.Variable, limits: tuple[float, float] | None, region: Region) -> np.ndarray:
    values = variable[region].compute(scheduler="synchronous").values
    return values if limits is None else np.where((values < limits[0]) | (values > limits[1]), np.nan, values)
