"""Other programs' NetCDF, HDF5 and Zarr, read by the CF conventions."""

import functools
import math
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.io.formats.cf_grid import FILL
from spdflow.io.formats.planes import Plane, Planes, is_part
from spdflow.io.formats.unnamed import by_shape, chosen
from spdflow.io.sources import Request, lazy_array
from spdflow.model.grids import is_known_dim, transposed
from spdflow.model.placement import even_step, on_map
from spdflow.model.schema import float_type, picked
from spdflow.model.types import Labeled, Location

_SPECTRAL = re.compile(r"(\w*_)?(n?bands?|wavelengths?|wavenumbers?|wl|wvl|lambda|channels?|spectral)", re.IGNORECASE)
_WAVELENGTH = re.compile(r"(\w*_)?(wavelengths?|wavenumbers?|wl|wvl|lambda)(_\w+)?", re.IGNORECASE)
_AXES = {
    "x": re.compile(r"x|lon|longitude|easting|degrees?_?e(ast)?|projection_x_coordinate|grid_longitude"),
    "y": re.compile(r"y|lat|latitude|northing|degrees?_?n(orth)?|projection_y_coordinate|grid_latitude"),
}


def decoded(dataset: xr.Dataset, request: Request) -> xr.Dataset:
    """With packing and fill values applied, still lazily."""
    for name, variable in dataset.variables.items():
        attrs, fill = variable.attrs, variable.attrs.get("_FillValue")
        is_packed = {"scale_factor", "add_offset"} & attrs.keys()
        # We keep our own integers as they are. SNAP's fill value is 0, which an off-diagonal element may well be.
        if (attrs.pop(FILL, math.nan) == fill or (is_part(str(name)) and fill == 0)) and not is_packed:
            del attrs["_FillValue"]
        if is_packed and name in dataset.data_vars:
            request.applied.add("CF's scale and offset")
            if request.nodata is not None:
                attrs |= {"_FillValue": request.nodata, "missing_value": request.nodata}
    return xr.decode_cf(dataset, decode_timedelta=False)


def image_in(groups: Mapping[str, xr.Dataset], path: Location, request: Request) -> Labeled:
    """Another program's image, from whichever group has it. Several maps on one grid stay together."""
    found = {
        f"{key}/{name}".strip("/"): (key, name)
        for key, group in groups.items()
        for name, variable in group.data_vars.items()
        if variable.dtype.kind in "biufc" and variable.ndim and (request.variable or name not in _attendants(group))
    }
    short = [str(name) for _, name in found.values()]
    if len(set(short)) == len(short) and "/" not in str(request.variable):
        found = dict(zip(short, found.values(), strict=True))
    arrays = {title: _with_coords(groups, key, name) for title, (key, name) in found.items()}
    maps = {title: _upright(array) for title, array in arrays.items() if array.ndim == 2}
    is_one_grid = len({array.shape for array in maps.values()}) == 1 and all(a.ndim < 3 for a in arrays.values())
    if is_one_grid and any(is_part(title) and re.match(r"(?i).12_real|i_", title) for title in maps):
        planes = {title: Plane(_reader(array, request)) for title, array in maps.items()}
        like = next(array for title, array in maps.items() if is_part(title))
        return on_map(Planes(planes, like.shape, like.dtype, [path]).assembled(request), _place(like)[1])
    if is_one_grid and len(maps) > 1 and request.variable is None:
        images = {title: _image(array, path, request) for title, array in maps.items()}
        return xr.Dataset(images, attrs=groups["/"].attrs | _place(next(iter(maps.values())))[1])
    request.variable = request.variable and request.variable.strip("/")
    name = chosen({title: array.shape for title, array in arrays.items()}, path, request)
    return _image(arrays[name], path, request).rename(None if name.startswith("__") else found[name][1])


def _attendants(group: xr.Dataset) -> set[str]:
    """Variables that only describe another."""
    listed = (v.attrs.get(key, "") for v in group.variables.values() for key in ("bounds", "ancillary_variables"))
    return {
        *" ".join(listed).split(),
        *(name for name in map(str, group) if name.lower() in ("lat", "lon", "latitude", "longitude")),
    }


def _with_coords(groups: Mapping[str, xr.Dataset], key: str, name: Hashable) -> xr.DataArray:
    """With its axes, its bands' facts and its grid mapping, which may lie in other groups."""
    array = groups[key][name]
    mapping = str(array.attrs.get("grid_mapping", "spatial_ref")).partition(":")[0].rpartition("/")[2]
    for group in groups[key], *groups.values():
        for other, v in group.variables.items():
            is_fact = other in v.dims or _WAVELENGTH.fullmatch(str(other)) or str(other).lower() in ("fwhm", "bbl")
            fits = v.ndim == 1 and v.size == array.sizes.get(v.dims[0])
            if other not in array.coords and other != name and is_fact and fits:
                array = array.assign_coords({other: v})
            elif other == mapping and "spatial_ref" not in array.coords:
                array = array.drop_vars(other, errors="ignore").assign_coords(spatial_ref=((), 0, v.attrs))
    return array


def _axis(array: xr.DataArray, axis: str) -> Hashable | None:
    for dim in array.dims:
        words = [dim, *(array[dim].attrs.get(key) for key in ("axis", "standard_name", "units"))]
        if any(_AXES[axis].fullmatch(str(word).lower()) for word in words):
            return dim
    return None


def _upright(array: xr.DataArray) -> xr.DataArray:
    """With the rows before the columns, if it lies on a map."""
    y, x = _axis(array, "y"), _axis(array, "x")
    if y is None or x is None or array.dims.index(y) < array.dims.index(x) or not _place(array)[1]:
        return array
    return transposed(array, *({x: y, y: x}.get(dim, dim) for dim in array.dims))


def _place(array: xr.DataArray) -> tuple[dict[Hashable, Any], dict[str, Any]]:
    """Coordinates in the unit of the CRS, and the attributes `crs` and `transform`."""
    import pyproj

    if {"crs", "transform"} <= array.attrs.keys():  # As `open` gives them.
        return {}, picked(array, ("crs", "transform"))
    y, x = _axis(array, "y"), _axis(array, "x")
    mapping = array["spatial_ref"].attrs if "spatial_ref" in array.coords else {}
    crs = array.attrs.get("crs") or mapping.get("crs_wkt") or mapping.get("spatial_ref")
    if not crs and "grid_mapping_name" in mapping:
        crs = pyproj.CRS.from_cf(mapping).to_wkt()
    if not crs and y is not None and re.search(r"\blat|degrees?_?n", f"{y} {array[y].attrs.get('units')}".lower()):
        crs = "EPSG:4326"
    if not crs:
        return {}, {}
    if y is None or x is None or not {y, x} <= set(array.coords):
        if "GeoTransform" not in mapping:
            return {}, {"crs": crs}
        c, a, b, f, d, e = map(float, mapping["GeoTransform"].split())
        return {}, {"crs": crs, "transform": [a, b, c, d, e, f]}
    in_km = [dim for dim in (x, y) if re.match("km|kilomet", str(array[dim].attrs.get("units")))]
    unit = pyproj.CRS(crs).axis_info[0].unit_conversion_factor if in_km else 1
    coords = {dim: (dim, array[dim].values * (1000 / unit)) for dim in in_km}
    xs, ys = (array.assign_coords(coords)[dim].values for dim in (x, y))
    if not (dx := even_step(xs)) or not (dy := even_step(ys)):
        return coords, {"crs": crs}
    return coords, {"crs": crs, "transform": [dx, 0.0, float(xs[0]) - dx / 2, 0.0, dy, float(ys[0]) - dy / 2]}


def _with_bands(array: xr.DataArray) -> xr.DataArray:
    """With its spectral dim called `band`, and with the bands' facts under our names."""
    lists = {name: c for name, c in array.coords.items() if c.ndim == 1 and c.dtype.kind in "biuf"}
    waves = [
        name for name, c in lists.items() if not str(name).lower().startswith("good")
        and any(_WAVELENGTH.fullmatch(str(word)) for word in (name, c.attrs.get("standard_name")))
    ]  # fmt: skip
    others = [dim for dim in array.dims if not is_known_dim(dim) and dim not in (_axis(array, "y"), _axis(array, "x"))]
    is_third = array.ndim >= 3 and len(others) == 1 and array[others[0]].dtype.kind != "M"
    dims = [
        *(lists[name].dims[0] for name in waves),
        *(d for d in array.dims if _SPECTRAL.fullmatch(str(d))),
        *others * is_third,
    ]
    if not dims or "element" in array.dims:
        return array
    facts = {"wavelength": waves[:1], "fwhm": [n for n in lists if str(n).lower() == "fwhm"]}
    facts["bbl"] = [name for name in lists if str(name).lower() in ("bbl", "good_wavelengths")]
    coords = {
        key: ("band", lists[n].values != 0 if key == "bbl" else lists[n].values, lists[n].attrs)
        for key, ns in facts.items()
        for n in ns
    }
    array = array.drop_vars([name for names in facts.values() for name in names])
    return (array if dims[0] == "band" else array.rename({dims[0]: "band"})).assign_coords(coords)


def _image(array: xr.DataArray, path: Location, request: Request) -> xr.DataArray:
    stored = array.encoding.get("chunks") or array.encoding.get("chunksizes")
    order = list(array.dims)
    if all(re.fullmatch(r"(phony_)?dim_\d+", str(dim)) for dim in order) and not array.coords:
        return by_shape(_reader(array, request), array.shape, _dtype(array), path, request, stored)
    array = _upright(_with_bands(array))
    rest = iter([dim for dim in order if dim not in array.dims])
    stored = stored and [stored[order.index(dim if dim in order else next(rest))] for dim in array.dims]
    image = lazy_array(_reader(array, request), array.sizes, _dtype(array), [path], request.chunks, stored)
    coords, place = _place(array)
    attrs = {k: v for k, v in array.attrs.items() if not str(k).startswith("valid_") and k != "grid_mapping"}
    kept, own = {}, dict(image.chunksizes)
    for name, c in array.drop_vars("spatial_ref", errors="ignore").coords.items():
        if is_image := c.ndim > 1 and c.dtype.kind in "iuf":  # Such as a swath's latitudes.
            large = lazy_array(_reader(c, request), c.sizes, _dtype(c), [path], {dim: own[dim] for dim in c.dims})
        kept[name] = xr.Variable(c.dims, large.data if is_image else c.values, c.attrs)
    return image.assign_coords(kept | coords).assign_attrs(attrs | place)


def _valid_range(array: xr.DataArray) -> tuple[float, float] | None:
    """Unpacked. CF gives it in the stored type, and some writers in the unpacked one."""
    attrs, encoding = array.attrs, array.encoding
    if not {"valid_min", "valid_max", "valid_range"} & attrs.keys():
        return None
    given = list(attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")]))
    is_integer = np.dtype(encoding.get("dtype", array.dtype)).kind in "iu"
    is_stored = not is_integer or all(np.asarray(v).dtype.kind in "iu" for v in given if v is not None)
    ends = np.array([end if v is None else v for v, end in zip(given, (-math.inf, math.inf), strict=True)], float)
    if is_stored:  # Half a step keeps rounding from losing the ends.
        ends += np.array([-0.5, 0.5]) * is_integer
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
