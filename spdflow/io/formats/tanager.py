"""Planet's Tanager, in HDF-EOS5: radiance or surface reflectance, as a swath ("basic") or on a map ("ortho").

The layout is that of section 3.6 of the Tanager Product Specification, November 2025.
"""

import functools
import math
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.errors import SpdflowError
from spdflow.io.dates import date_in
from spdflow.io.formats import hdf5, netcdf
from spdflow.io.formats.planes import read_masked
from spdflow.io.formats.spectrometers import BandFacts, Calibration, with_stated
from spdflow.io.sources import Request
from spdflow.model.placement.maps import on_map
from spdflow.model.types import Labeled

_STORED_DIMS = ("band", "y", "x")
_UNCERTAINTY = "_uncertainty"
_FILL = -9999.0  # What the products declare.
_STRUCTURE = "HDFEOS INFORMATION/StructMetadata.0"
# A UTM zone on WGS 84 has one of these EPSG codes plus its number.
_UTM_NORTH = 32600
_UTM_SOUTH = 32700
# On a map each pixel has a time. This many rows give the scene's start to about a second.
_ROWS_OF_TIMES = 8


def read(path: Path, request: Request) -> Labeled:
    """Open the radiance or the reflectance, or what `variable` names."""
    with h5py.File(path) as file:
        if hdf5.asks_for_map(file, request):
            return netcdf.read(path, request)
        is_ortho = hdf5.TANAGER_GRID in file
        scene = file[hdf5.TANAGER_GRID if is_ortho else hdf5.TANAGER_SWATH]
        fields = hdf5.member(scene, "Data Fields")
        name = hdf5.chosen_cube(fields, path, request, uncertainty=_UNCERTAINTY)
        cube = _values(path, fields, name, request)
        cube = cube.assign_coords(_band_facts(fields, name).coords(cube.sizes["band"], path))
        if is_ortho:
            cube = on_map(cube, _place(path, scene, cube))
        else:
            lat = hdf5.member(scene, "Geolocation Fields/Latitude")
            lon = hdf5.member(scene, "Geolocation Fields/Longitude")
            cube = hdf5.on_swath(cube, path, lat=lat, lon=lon)
        units = hdf5.text_attribute(fields[name], "Unit") or hdf5.text_attribute(fields[name], "units")
        return with_stated(cube, units=units, acquired=_acquired(scene))


def _values(path: Path, fields: h5py.Group, name: str, request: Request) -> xr.DataArray:
    fill = request.missing(hdf5.number_attribute(fields[name], "_FillValue", default=_FILL))
    request.applied.add(f"the fill value {fill:g}")
    cube = hdf5.stored_cube(path, fields[name], dims=_STORED_DIMS).calibrated(Calibration(fill=fill))
    if "nodata_pixels" in fields:
        mask = fields["nodata_pixels"]
        hdf5.check_covers(mask, cube.shape[:2])
        has_data = functools.partial(_has_data, path, mask.name)
        cube = replace(cube, read=functools.partial(read_masked, cube.read, has_data))
        request.applied.add("the mask nodata_pixels")
    return cube.opened(path, request)


def _has_data(path: Path, mask: str, region: Region) -> np.ndarray:
    """Read the mask. It is 1 where there is no data, and has its own fill value outside the scene."""
    return hdf5.read_box(path, mask, region) == 0


def _band_facts(fields: h5py.Group, name: str) -> BandFacts:
    dataset = fields[name]
    if "wavelengths" not in dataset.attrs:  # An uncertainty has the bands of what it describes.
        dataset = fields.get(name.removesuffix(_UNCERTAINTY), dataset)
    return BandFacts(
        wavelength=hdf5.attribute(dataset, "wavelengths"),
        fwhm=dataset.attrs.get("fwhm"),
        good=dataset.attrs.get("good_wavelengths"),
    )


def _place(path: Path, scene: h5py.Group, cube: xr.DataArray) -> dict[str, object]:
    """Return the grid that HDF-EOS describes. Its two points are the outer corners of the corner pixels."""
    structure = hdf5.text(hdf5.member(scene.file, _STRUCTURE)[()])
    entries = dict(re.findall(r"(\w+)[ \t]*=[ \t]*(.*\S)", structure))
    for key, dim in ("XDim", "x"), ("YDim", "y"):
        if key in entries and int(entries[key]) != cube.sizes[dim]:
            raise SpdflowError(f"{path} has {key}={entries[key]} in {_STRUCTURE}, but its cube has {cube.sizes[dim]}.")
    left, top = _point(path, entries, "UpperLeftPointMtrs")
    right, bottom = _point(path, entries, "LowerRightMtrs")
    x_step = (right - left) / cube.sizes["x"]
    y_step = (bottom - top) / cube.sizes["y"]
    return {"transform": [x_step, 0.0, left, 0.0, y_step, top], "crs": f"EPSG:{_epsg_code(scene, entries)}"}


def _point(path: Path, entries: dict[str, str], key: str) -> tuple[float, float]:
    if key not in entries:
        raise SpdflowError(f"{path} lacks {key} in {_STRUCTURE}.")
    x, y = entries[key].strip("()").split(",")
    return float(x), float(y)


def _epsg_code(scene: h5py.Group, entries: dict[str, str]) -> int:
    has_zone = entries.get("Projection") == "HE5_GCTP_UTM" and "ZoneCode" in entries
    if "epsg_code" in scene.attrs or not has_zone:
        return int(hdf5.number_attribute(scene, "epsg_code"))
    zone = int(entries["ZoneCode"])  # HDF-EOS gives a southern zone a negative number.
    return _UTM_NORTH + zone if zone > 0 else _UTM_SOUTH - zone


def _acquired(scene: h5py.Group) -> str | None:
    """Return when the scene began, or else when the strip began from which it was cut."""
    for name in "Geolocation Fields/Time", "Data Fields/time", "Data Fields/Time":
        if name in scene:
            step = math.ceil(len(scene[name]) / _ROWS_OF_TIMES)
            seconds = scene[name][::step]
            seconds = seconds[seconds > 0]  # The fill value is negative.
            if seconds.size:
                return datetime.fromtimestamp(float(seconds.min()), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    start = date_in([hdf5.text_attribute(scene, "strip_id")])
    return None if start is None else f"{np.datetime_as_string(start, unit='s')}Z"
