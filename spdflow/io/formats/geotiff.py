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
from rasterio.windows import Window

from spdflow.blocks.disk import for_library
from spdflow.blocks.reduction import Region
from spdflow.io.formats.layers import from_layers, to_layers
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request, lazy_array
from spdflow.io.writing import FORMAT_VERSION, Writer, check_version, image_axes, plain
from spdflow.model.colors import class_colors
from spdflow.model.grids import lazy
from spdflow.model.maps import MOST_CLASSES
from spdflow.model.placement import crs_of, on_map, transform_of
from spdflow.model.types import Labeled

_TILE = 256
_BAND_COORDS = ("wavelength", "fwhm", "bbl")

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module="rasterio")


def read_box(path: Path, scaling: Any, region: Region) -> np.ndarray:
    with rasterio.open(path, driver="GTiff") as file:
        block = np.moveaxis(file.read(file.indexes[region[2]], window=Window.from_slices(*region[:2])), 0, -1)
        if scaling is None:
            return block
        return np.where(block == file.nodata, np.nan, block * scaling[0][region[2]] + scaling[1][region[2]])


def placed(file: rasterio.io.DatasetReader) -> dict[str, Any]:
    if file.transform.is_identity and not file.crs:
        return {}
    return {"transform": list(file.transform)[:6]} | ({"crs": file.crs.to_wkt()} if file.crs else {})


def read(path: Path, request: Request) -> Labeled:
    with rasterio.open(path, driver="GTiff") as file:
        record = json.loads(file.tags().get("SPDFLOW", "{}"))
        check_version(path, record)
        is_scaled = set(file.scales) != {1} or set(file.offsets) != {0}
        dtype = np.complex64 if file.dtypes[0] == "complex_int16" else np.dtype(file.dtypes[0])
        reader = functools.partial(
            read_box, path, (np.array(file.scales), np.array(file.offsets)) if is_scaled else None
        )
        sizes, stored = {"y": file.height, "x": file.width, "band": file.count}, (*file.block_shapes[0], 1)
        array = lazy_array(
            reader, sizes, np.result_type(dtype, np.float32) if is_scaled else dtype, [path], request.chunks, stored
        )
        array.attrs = record.get("attrs", {})
        if file.nodata is not None and not is_scaled and not math.isnan(file.nodata):
            array.attrs["nodata"] = file.nodata
        array = on_map(array.assign_coords(_band_coords(file)), placed(file))
    return from_layers(array, record.get("marks", {}))


def _band_coords(file: rasterio.io.DatasetReader) -> dict[str, Any]:
    tags = [{key.lower(): value for key, value in file.tags(band).items()} for band in file.indexes]
    coords: dict[str, Any] = {"band": list(file.descriptions)} if all(file.descriptions) else {}
    imagery = [file.tags(band, "IMAGERY").get("CENTRAL_WAVELENGTH_UM") for band in file.indexes]
    if all(imagery):
        coords["wavelength"] = ("band", np.array(imagery, float), {"units": "Micrometers"})
    for key in _BAND_COORDS:
        if all(key in tag for tag in tags):
            values, unit = np.array([tag[key] for tag in tags], float), tags[0].get("wavelength_units", "Unknown")
            coords[key] = ("band", values != 0) if key == "bbl" else ("band", values, {"units": unit})
    return coords


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    """A TIFF takes one writer, so the workers fill a raw file, which is then copied a tile at a time."""
    array, marks = to_layers(obj, "GeoTIFF")
    rows, columns = image_axes(array, "GeoTIFF")
    transform = transform_of(array, array.dims[rows], array.dims[columns])
    data = lazy(array)
    dtype = np.dtype(np.uint8 if data.dtype == bool else data.dtype)
    raw = RawFile(writer.scratch / "image.raw", data.shape, dtype, 0, (rows, columns, 2))
    raw.create()
    writer.store([(data, raw.write)])

    upright = RawFile(raw.path, (data.shape[rows], data.shape[columns], data.shape[2]), dtype)
    is_labels = not marks and dtype.name in ("uint8", "uint16") and "flag_values" not in array.attrs
    attrs = {key: value for key, value in plain(array.attrs).items() if key not in ("transform", "crs", "nodata")}
    profile = {
        "driver": "GTiff", "height": upright.shape[0], "width": upright.shape[1], "count": upright.shape[2],
        "dtype": dtype, "crs": crs_of(array), "transform": transform and rasterio.Affine(*transform),
        "nodata": array.attrs.get("nodata", math.nan if dtype.kind == "f" else 0 if is_labels else None),
        "tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "interleave": "band", "bigtiff": "if_safer",
        "compress": "deflate", "zlevel": 1, "photometric": "palette" if is_labels else "minisblack",
    }  # fmt: skip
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
