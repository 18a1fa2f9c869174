"""GeoTIFF: cubes, fields, maps and labels. It is written tiled, with its CRS, no-data value and color table."""

import functools
import io
import json
import math
import uuid
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from spdflow.blocks.disk import for_library
from spdflow.blocks.recipes import Read, Region
from spdflow.io.formats import snap
from spdflow.io.formats.layers import from_layers, to_layers
from spdflow.io.formats.planes import Plane, Planes, read_masked, read_scaled
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request, lazy_array
from spdflow.io.writing import FORMAT_VERSION, PLACE_AND_NODATA, Writer, check_version, image_axes, plain
from spdflow.model.colors import class_colors
from spdflow.model.grids import lazy
from spdflow.model.maps import MOST_CLASSES
from spdflow.model.placement.georeference import crs_of
from spdflow.model.placement.maps import gcps_of, on_map, transform_of
from spdflow.model.types import Labeled

_TILE = 256
_TAGS = {  # Not TIFF's own date, which is when the file was written.
    "acquired": ("zero_doppler_start_time", "acquisition_start_time", "acquisition_date", "acquisitiondatetime"),
    "units": ("units", "unit", "processing_information_output_backscatter_expression_convention"),
}
_BAND_COORDS = ("wavelength", "fwhm", "bbl")

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module="rasterio")


def read_box(path: Path, bands: list[int], region: Region) -> np.ndarray:
    with rasterio.open(path, driver="GTiff") as file:
        return np.moveaxis(file.read(bands[region[2]], window=Window.from_slices(*region[:2])), 0, -1)


def _is_valid(path: Path, alpha: int | None, region: Region) -> np.ndarray:
    with rasterio.open(path, driver="GTiff") as file:
        return (file.read if alpha else file.read_masks)(alpha or 1, window=Window.from_slices(*region)) > 0


def placed(file: rasterio.io.DatasetReader) -> dict[str, Any]:
    points, crs = file.gcps
    if file.transform.is_identity and points:
        flat = [float(value) for p in points for value in (p.row, p.col, p.x, p.y, p.z or 0)]
        return {"gcps": flat} | ({"gcp_crs": crs.to_wkt()} if crs else {})
    if file.transform.is_identity and file.rpcs:  # As control points at the scene's mean height, which a crop can move.
        rows, columns = (axis.ravel() for axis in np.meshgrid(*(np.linspace(0, n, 15) for n in file.shape)))
        heights = np.full(len(rows), file.rpcs.height_off)
        with rasterio.transform.RPCTransformer(file.rpcs) as model:
            lon, lat = model.xy(rows, columns, heights, offset="ul")
        return {"gcps": np.stack([rows, columns, lon, lat, heights], axis=1).ravel().tolist(), "gcp_crs": "EPSG:4326"}
    if file.transform.is_identity and not file.crs:
        return {}
    return {"transform": list(file.transform)[:6]} | ({"crs": file.crs.to_wkt()} if file.crs else {})


def values_of(path: Path, file: rasterio.io.DatasetReader, request: Request) -> tuple[Read, list[int], np.dtype, float]:
    """What reads the values with their scaling and mask, the bands that hold values, their type, and no-data."""
    alpha = next((i for i, c in zip(file.indexes, file.colorinterp, strict=True) if c == ColorInterp.alpha), None)
    bands, nodata = [i for i in file.indexes if i != alpha], request.missing(file.nodata)
    dtype = np.dtype(np.complex64 if file.dtypes[0] == "complex_int16" else file.dtypes[0])
    inexact = dtype if dtype.kind == "c" else np.result_type(dtype, np.float32)
    reader: Read = functools.partial(read_box, path, bands)
    scales, shifts = (np.array(values)[np.array(bands) - 1] for values in (file.scales, file.offsets))
    if (scales != 1).any() or shifts.any():
        request.applied.add("the bands' scales and offsets")
        reader, dtype, nodata = functools.partial(read_scaled, reader, scales, shifts, nodata), inexact, math.nan
    if alpha or MaskFlags.per_dataset in file.mask_flag_enums[0]:
        request.applied.add("the alpha band, as a mask" if alpha else "the mask")
        reader, dtype = functools.partial(read_masked, reader, functools.partial(_is_valid, path, alpha)), inexact
    return reader, bands, dtype, nodata


def read_band(reader: Read, band: int, region: Region) -> np.ndarray:
    return reader((*region, slice(band, band + 1)))[..., 0]


def read(path: Path, request: Request) -> Labeled:
    with rasterio.open(path, driver="GTiff") as file:
        record = json.loads(file.tags().get("SPDFLOW", "{}"))
        check_version(path, record)
        reader, bands, dtype, nodata = values_of(path, file, request)
        root = None if record else snap.embedded_in(path)
        if root is not None and len(names := snap.stored_names(root, len(bands))) == len(bands):
            planes = {name: Plane(functools.partial(read_band, reader, i)) for i, name in enumerate(names)}
            return on_map(snap.product(root, Planes(planes, file.shape, dtype, [path]), request), placed(file))
        sizes, stored = {"y": file.height, "x": file.width, "band": len(bands)}, (*file.block_shapes[0], 1)
        array = lazy_array(reader, sizes, dtype, file.files, request.chunks, stored)
        units = {file.units[band - 1] for band in bands}
        array.attrs = ({"units": units.pop()} if len(units) == 1 and all(units) else {}) | record.get("attrs", {})
        array.attrs |= {} if record else _stated(file, bands)
        if not math.isnan(nodata):
            array.attrs["nodata"] = nodata
        array = on_map(array.assign_coords(_band_coords(file, bands)), placed(file))
    image = from_layers(array, record.get("marks", {}))
    image.encoding |= {"stored": stored, "is_ours": bool(record)}
    return image


def _stated(file: rasterio.io.DatasetReader, bands: list[int]) -> dict[str, str]:
    """What a radar product's tags say of its time and its unit, and the name of a lone band."""
    tags = {key.lower(): value for key, value in (file.tags() | file.tags(bands[0])).items()}
    found = {name: tags[key] for name, keys in _TAGS.items() for key in keys[::-1] if key in tags}
    found |= {"units": file.units[0]} if "units" in found and file.units[0] else {}
    return found | ({"band_name": file.descriptions[0]} if file.count == 1 and file.descriptions[0] else {})


def _band_coords(file: rasterio.io.DatasetReader, bands: list[int]) -> dict[str, object]:
    tags = [{key.lower(): value for key, value in file.tags(band).items()} for band in bands]
    names = [file.descriptions[band - 1] for band in bands]
    coords: dict[str, Any] = {"band": names} if all(names) else {}
    for key, name in ("wavelength", "CENTRAL_WAVELENGTH_UM"), ("fwhm", "FWHM_UM"):
        if all(imagery := [file.tags(band, "IMAGERY").get(name) for band in bands]) and "wavelength" not in tags[0]:
            coords[key] = ("band", np.array(imagery, float), {"units": "Micrometers"})
    for key in _BAND_COORDS:
        if all(key in tag for tag in tags):
            values, unit = np.array([tag[key] for tag in tags], float), tags[0].get("wavelength_units", "Unknown")
            coords[key] = ("band", values != 0) if key == "bbl" else ("band", values, {"units": unit})
    return coords


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    """A TIFF takes one writer, so the workers fill a raw file, which is then copied a tile at a time."""
    array, marks = to_layers(obj, "GeoTIFF")
    rows, columns = image_axes(array, "GeoTIFF")
    transform = transform_of(array)
    data = lazy(array)
    dtype = np.dtype(np.uint8 if data.dtype == bool else data.dtype)
    raw = RawFile(writer.scratch / "image.raw", data.shape, dtype, 0, (rows, columns, 2))
    raw.create()
    writer.store([(data, raw.write)])

    upright = RawFile(raw.path, (data.shape[rows], data.shape[columns], data.shape[2]), dtype)
    is_labels = not marks and dtype.name in ("uint8", "uint16") and "flag_values" not in array.attrs
    attrs = {key: value for key, value in plain(array.attrs).items() if key not in PLACE_AND_NODATA}
    profile = {
        "driver": "GTiff", "height": upright.shape[0], "width": upright.shape[1], "count": upright.shape[2],
        "dtype": dtype, "crs": crs_of(array), "transform": transform and rasterio.Affine(*transform),
        "nodata": array.attrs.get("nodata", math.nan if dtype.kind == "f" else 0 if is_labels else None),
        "tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "interleave": "band", "bigtiff": "if_safer",
        "compress": "deflate", "zlevel": 1, "photometric": "palette" if is_labels else "minisblack",
    }  # fmt: skip
    points, crs = gcps_of(array)
    if points.size and transform is None:
        gcps = [GroundControlPoint(*point, id=str(i)) for i, point in enumerate(points.tolist(), 1)]
        profile |= {"gcps": gcps, "crs": crs or rasterio.CRS()}
    with (
        for_library(path) as target,
        rasterio.Env(GDAL_CACHEMAX=2**26),
        rasterio.open(f"{uuid.uuid4().hex}.tif", "w", opener=functools.partial(_only, target), **profile) as file,
    ):
        file.update_tags(SPDFLOW=json.dumps({"format_version": FORMAT_VERSION, "marks": marks, "attrs": attrs}))
        _describe_bands(file, array)
        if is_labels:
            colors = class_colors(255 if dtype == np.uint8 else MOST_CLASSES)
            file.write_colormap(1, dict(enumerate(map(tuple, colors.tolist()))))
        for _, window in file.block_windows(1):
            file.write(np.moveaxis(upright.read((*window.toslices(), slice(None))), -1, 0), window=window)


def _only(file: io.FileIO, name: str, mode: str = "r") -> io.FileIO:
    """All that GDAL gets to see. So there is nothing for it to delete, and no sidecar to write."""
    if "w" not in mode or not name.endswith(".tif"):
        raise FileNotFoundError(name)
    return file


def _describe_bands(file: rasterio.io.DatasetReader, array: xr.DataArray) -> None:
    for i, band in enumerate(file.indexes):
        if "band" in array.coords:
            file.set_band_description(band, str(array["band"].values[i]))
        file.update_tags(band, **{key: float(array[key].values[i]) for key in _BAND_COORDS if key in array.coords})
        if "wavelength" in array.coords:
            file.update_tags(band, wavelength_units=array["wavelength"].attrs.get("units", "Unknown"))
