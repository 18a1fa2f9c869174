"""How an array declares its place on a map: in attributes, or in a grid mapping as CF, rioxarray and odc-geo do.

We write both. rioxarray and odc-geo edit the mapping alone, and a user the attributes alone. So the attributes count
while the mapping is still the one that we wrote, and the mapping counts once another program has written it.
"""

import functools
import json
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.model.dims import axes_of
from spdflow.model.types import Labeled

if TYPE_CHECKING:
    from odc.geo import CRS

MAPPING = "spatial_ref"
_AS_WRITTEN = "spdflow"  # In a mapping of ours: its GeoTransform as we wrote it. A new mapping lacks this.
_IDENTITY = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]

# Ours first, then GeoZarr's and STAC's, then GDAL's for Zarr.
_CRS_ATTRS = ("crs", "gcp_crs", "proj:code", "proj:wkt2", "proj:projjson", "proj:epsg", "_CRS")
_TRANSFORM_ATTRS = ("transform", "spatial:transform", "proj:transform")
GEOREFERENCE_ATTRS = (*_CRS_ATTRS, *_TRANSFORM_ATTRS, "gcps", "spatial:registration", "grid_mapping")


class Georeference(NamedTuple):
    """It describes the grid from which the array was cut."""

    crs: str | None = None
    transform: list[float] | None = None  # (a, b, c, d, e, f) takes column i and row j to (ai + bj + c, di + ej + f).
    gcps: list[float] | None = None  # The row, column, x, y and z of each control point in turn.

    @property
    def is_rotated(self) -> bool:
        return bool(self.transform and (self.transform[1] or self.transform[3]))

    @property
    def attrs(self) -> dict[str, Any]:
        names = ("gcp_crs" if self.gcps else "crs", "transform", "gcps")
        return {name: value for name, value in zip(names, self, strict=True) if value}


def georeference_of(array: Labeled) -> Georeference:
    """Return what an array declares. Every part may be None."""
    mapping = mapping_of(array)
    first = _in_mapping(mapping)
    second = _in_attrs(array.attrs)
    if is_our_mapping(mapping):
        first, second = second, first
    placing = first if first.transform or first.gcps else second
    return placing._replace(crs=first.crs or second.crs or _implied_crs(array))


def crs_of(array: Labeled) -> str | None:
    return georeference_of(array).crs


def mapping_of(array: Labeled) -> Mapping[Hashable, Any]:
    """Return the attributes of an array's grid mapping, which are empty if it has none."""
    name = _mapping_name(array)
    return {} if name is None else array.coords.variables[name].attrs


def is_our_mapping(mapping: Mapping[Hashable, Any]) -> bool:
    return _AS_WRITTEN in mapping


def has_new_transform(mapping: Mapping[Hashable, Any]) -> bool:
    """Say whether rioxarray has put the transform of the pixels that remain into a mapping of ours."""
    return is_our_mapping(mapping) and mapping[_AS_WRITTEN] != mapping.get("GeoTransform", "")


def _mapping_name(array: Labeled) -> Hashable | None:
    marks = {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform", _AS_WRITTEN}
    names = [name for name, coord in array.coords.variables.items() if not coord.ndim and marks & coord.attrs.keys()]
    return MAPPING if MAPPING in names else next(iter(names), None)


def _in_attrs(attrs: Mapping[Hashable, Any]) -> Georeference:
    crs = next((attrs[name] for name in _CRS_ATTRS if attrs.get(name) is not None), None)
    if isinstance(crs, Mapping):
        crs = crs.get("wkt") or crs.get("url") or json.dumps(crs)
    elif isinstance(crs, int | np.integer):
        crs = f"EPSG:{crs}"
    transform = next(filter(None, (_six_numbers(attrs.get(name)) for name in _TRANSFORM_ATTRS)), None)
    if transform and attrs.get("spatial:registration") == "node":  # It places the first pixel's center.
        a, b, c, d, e, f = transform
        transform = [a, b, c - (a + b) / 2, d, e, f - (d + e) / 2]
    gcps = None if transform else np.ravel(attrs.get("gcps", [])).tolist()
    return Georeference(crs=str(crs) if crs else None, transform=transform, gcps=gcps or None)


def _six_numbers(value: object) -> list[float] | None:
    """Other programs use the name `transform` for other things too."""
    numbers = np.ravel(np.asarray(value))
    return numbers[:6].astype(float).tolist() if numbers.dtype.kind in "fiu" and len(numbers) in (6, 9) else None


def _in_mapping(mapping: Mapping[Hashable, Any]) -> Georeference:
    crs = mapping.get("crs_wkt") or mapping.get("spatial_ref")
    if not crs and "grid_mapping_name" in mapping:
        import pyproj

        crs = pyproj.CRS.from_cf({str(key): value for key, value in mapping.items()}).to_wkt()
    if points := mapping.get("gcps"):
        gcps = []
        for point in (json.loads(points) if isinstance(points, str) else points)["features"]:
            x, y, *z = point["geometry"]["coordinates"]
            gcps += [point["properties"]["row"], point["properties"]["col"], x, y, *(z or [0.0])]
        return Georeference(crs=crs, gcps=gcps)
    if "GeoTransform" not in mapping:
        return Georeference(crs=crs)
    c, a, b, f, d, e = map(float, mapping["GeoTransform"].split())
    transform = [a, b, c, d, e, f]
    is_placeholder = transform == _IDENTITY and not crs  # GDAL gives that for an image with no place.
    return Georeference(crs=crs, transform=None if is_placeholder else transform)


def _implied_crs(array: Labeled) -> str | None:
    """stackstac has a coordinate `epsg`. Latitudes and longitudes with no mapping are WGS 84."""
    if "epsg" in array.coords and not array["epsg"].ndim and array["epsg"].dtype.kind in "iu":
        return f"EPSG:{array['epsg'].item()}"
    rows = axes_of(array).get("Y")
    if rows not in array.coords:
        return None
    unit = str(array.coords.variables[rows].attrs.get("units")).lower().replace("s_", "_")
    is_latitude = str(rows).lower() in ("lat", "latitude") or unit.startswith(("degree_n", "degreen", "degreesn"))
    return "EPSG:4326" if is_latitude else None


def parsed_crs(text: str) -> "CRS":
    from odc.geo import CRS, CRSError

    try:
        return CRS(text)
    except CRSError as error:
        raise SpdflowError(f"{text[:80]!r} is not a CRS. Give the attribute crs as EPSG:32633, or as WKT.") from error


def declaring(array: xr.DataArray, place: Georeference) -> xr.DataArray:
    """Replace all that an array declares of its place, in both forms. Its other coordinates stay."""
    attrs = {key: value for key, value in array.attrs.items() if key not in GEOREFERENCE_ATTRS}
    mapping = mapping_for(place)
    if (old := _mapping_name(array)) is not None:
        if array[old].dtype.kind in "iu":  # xarray drops a coordinate that differs between two operands.
            mapping.values = array[old].values
        array = array.drop_vars([old])
    array = array.drop_vars("epsg", errors="ignore").assign_coords({MAPPING: mapping})
    array.attrs = attrs | place.attrs
    array.encoding.pop("grid_mapping", None)
    return array


def mapping_for(place: Georeference) -> xr.Variable:
    """Return the grid mapping that rioxarray, odc-geo and GDAL read."""
    mapping = _crs_mapping(place.crs, tuple(place.gcps or ())).copy() if place.crs else xr.Variable((), np.int32(0))
    if place.transform:
        a, b, c, d, e, f = place.transform
        mapping.attrs["GeoTransform"] = " ".join(map(str, (c, a, b, f, d, e)))
    mapping.attrs[_AS_WRITTEN] = mapping.attrs.get("GeoTransform", "")
    return mapping


@functools.lru_cache(maxsize=16)
def _crs_mapping(crs: str, gcps: Sequence[float]) -> xr.Variable:
    """Cached, since PROJ searches its database for each CRS, and every file of a stack has the same."""
    from odc.geo.xr import xr_crs_coord
    from rasterio.control import GroundControlPoint

    rows = np.reshape(gcps, (-1, 5)).tolist()
    points = [GroundControlPoint(*row, id=str(number)) for number, row in enumerate(rows, 1)]
    return xr_crs_coord(parsed_crs(crs), gcps=points or None).variable
