"""SNAP's products. Its DIMAP text names and scales the bands of a .dim, and of a GeoTIFF, which embeds that text."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyproj
import xarray as xr

from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.formats import envi_header
from spdflow.io.formats.layers import with_band_units
from spdflow.io.formats.planes import STACK_ROLE, Plane, Planes
from spdflow.io.sources import Request
from spdflow.model.channels import CHANNELS, channel_attrs
from spdflow.model.placement.maps import on_map

_NO_TIME = pd.Timestamp("2000-01-01")  # SNAP counts days from this one, and writes it for a time that it lacks.


def read(path: Path, request: Request) -> xr.DataArray:
    path = path.with_suffix(".dim") if path.is_dir() else path
    root, folder = ElementTree.parse(path).getroot(), path.with_suffix(".data")
    files = {file.stem.lower(): file for file in folder.iterdir() if file.suffix.lower() == ".img"}
    planes, raws, place = {}, [], dict[str, Any]()
    for name in (name for name, band in _bands(root).items() if not _is(band, "VIRTUAL_BAND")):
        if name.lower() not in files or not (header_path := envi_header.header_beside(files[name.lower()])):
            raise MissingFileError(f"{folder / name}.img or its header is missing.")
        header = envi_header.read_header(header_path)
        raw = envi_header.raw_file(header_path, header, files[name.lower()])
        raws.append(raw := replace(raw, shape=raw.shape[:2], axes=None))
        raw.check(exact=True)
        planes[name], place = Plane(raw.read), place or _place(root) or envi_header.georeference(header)
    if len({raw.shape for raw in raws}) != 1:
        raise SpdflowError(f"{path} has no stored bands of one size. Resample it in SNAP.")
    dtype, paths = (
        np.result_type(*(raw.dtype for raw in raws)),
        [path, folder, *(raw.path for raw in raws), *folder.glob("*.hdr")],
    )
    return on_map(
        product(root, Planes(planes, raws[0].shape, dtype, paths), request), place or _tie_points(root, folder)
    )


def embedded_in(tiff: Path) -> ElementTree.Element | None:
    import tifffile

    with tifffile.TiffFile(tiff) as file:
        text = file.pages.first.tags.valueof(65000)
    return ElementTree.fromstring(text.strip()) if isinstance(text, str) and "<Dimap_Document" in text else None


def stored_names(root: ElementTree.Element, count: int) -> list[str]:
    """SNAP writes virtual bands to a GeoTIFF or not, as its version has it."""
    bands = _bands(root)
    return [name for name, band in bands.items() if len(bands) == count or not _is(band, "VIRTUAL_BAND")]


def product(root: ElementTree.Element, planes: Planes, request: Request) -> xr.DataArray:
    bands = _bands(root)
    scaled = {name: _scaled(plane, bands[name], request) for name, plane in planes.named.items()}
    nanometers = {name: float(bands[name].findtext("BAND_WAVELEN") or 0) for name in scaled}
    if any(nanometers.values()) and request.variable is None:  # The others are flags and angles.
        scaled = {name: plane for name, plane in scaled.items() if nanometers[name]}
    array = replace(planes, named=scaled).assembled(request)
    if "band" in array.dims and all(found := [nanometers.get(name) for name in array["band"].values]):
        array.coords["wavelength"] = ("band", found, {"units": "nm"})
    units = {name: band.findtext("PHYSICAL_UNIT", "").strip() for name, band in bands.items()}
    if "band_name" in array.attrs:
        array = with_band_units(array, [units[array.attrs["band_name"]]])
    elif "band" in array.dims:  # A channel that was joined from i and q is no band of the file, and has none.
        array = with_band_units(array, [units.get(name, "") for name in array["band"].values])
    # A stack's metadata gives the time of its reference scene alone.
    if not any(map(STACK_ROLE.search, bands)) and (acquired := _start_time(root)):
        array.attrs["acquired"] = acquired
    stated = (a.text for a in root.iter("MDATTR") if re.fullmatch(r"mds\d_tx_rx_polar", a.get("name", "")))
    channels = list(dict.fromkeys(name for name in stated if name in CHANNELS))
    return array.assign_attrs(channel_attrs(channels)) if array.sizes.get("element") == 4 else array


def _start_time(root: ElementTree.Element) -> str | None:
    """Return it as ISO text. SNAP writes it as 02-DEC-2018 06:54:06.200153."""
    for place in ".//PRODUCT_SCENE_RASTER_START_TIME", ".//MDATTR[@name='first_line_time']":
        time = pd.to_datetime(root.findtext(place, "").strip(), errors="coerce")
        if not pd.isna(time) and time != _NO_TIME:
            return time.isoformat()
    return None


def _bands(root: ElementTree.Element) -> dict[str, ElementTree.Element]:
    return {band.findtext("BAND_NAME", ""): band for band in root.iter("Spectral_Band_Info")}


def _is(band: ElementTree.Element, flag: str) -> bool:
    return band.findtext(flag, "").strip() == "true"


def _scaled(plane: Plane, band: ElementTree.Element, request: Request) -> Plane:
    name = band.findtext("BAND_NAME")
    if _is(band, "LOG10_SCALED"):
        raise SpdflowError(f"The band {name} is stored as a logarithm. Export it from SNAP unscaled.")
    nodata = request.missing(float(band.findtext("NO_DATA_VALUE", "nan")) if _is(band, "NO_DATA_VALUE_USED") else None)
    scale, shift = float(band.findtext("SCALING_FACTOR", "1")), float(band.findtext("SCALING_OFFSET", "0"))
    if (scale, shift) != (1, 0):
        request.applied.add("the bands' scaling")
    # SNAP's usual no-data value is 0, which an off-diagonal element may well be.
    return Plane(plane.read, scale, shift, math.nan if nodata == shift == 0 else nodata)


def _tie_points(root: ElementTree.Element, folder: Path) -> dict[str, Any]:
    """A product that is not yet on a map has a coarse grid of latitudes and longitudes."""
    grids = {grid.findtext("TIE_POINT_GRID_NAME"): grid for grid in root.iter("Tie_Point_Grid_Info")}
    if not {"latitude", "longitude"} <= grids.keys():
        return {}
    keys = ("NROWS", "OFFSET_Y", "STEP_Y"), ("NCOLS", "OFFSET_X", "STEP_X")
    axes = ([float(grids["latitude"].findtext(key, "")) for key in axis] for axis in keys)
    rows, columns = np.meshgrid(*(first + step * np.arange(count) for count, first, step in axes), indexing="ij")
    lon, lat = (np.fromfile(folder / f"tie_point_grids/{name}.img", ">f4") for name in ("longitude", "latitude"))
    points = np.stack([rows.ravel(), columns.ravel(), lon, lat, 0 * lat], axis=1)
    return {"gcps": points.ravel().tolist(), "gcp_crs": "EPSG:4326"}


def _place(root: ElementTree.Element) -> dict[str, Any]:
    """The bands' own headers give square pixels, whatever the true ones are."""
    numbers = root.findtext(".//Geoposition/IMAGE_TO_MODEL_TRANSFORM", "")
    wkt = root.findtext(".//Coordinate_Reference_System/WKT", "").strip()
    if not numbers or not wkt:
        return {}
    a, d, b, e, c, f = map(float, numbers.split(","))
    crs = pyproj.CRS.from_wkt(wkt)
    is_wgs84 = crs.is_geographic and crs.name.startswith("WGS84")  # SNAP's spelling has no EPSG code.
    return {"transform": [a, b, c, d, e, f], "crs": "EPSG:4326" if is_wgs84 else crs.to_wkt()}
