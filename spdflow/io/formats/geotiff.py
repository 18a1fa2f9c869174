"""GeoTIFF: cubes, fields, maps, labels and stacks, with their CRS, no-data value and color table."""

import contextlib
import functools
import json
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote_to_bytes

import numpy as np
import rasterio
import xarray as xr
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.windows import Window

from spdflow.blocks.recipes import Read, Region
from spdflow.errors import SpdflowError
from spdflow.io.formats import cog, envi_bands, envi_header, snap
from spdflow.io.formats.band_stacks import Layout, as_stack, is_edited_stack, layout_of
from spdflow.io.formats.gdal import with_sidecars
from spdflow.io.formats.layers import from_layers, one_line, to_layers, with_band_units
from spdflow.io.formats.planes import Plane, Planes, read_masked, read_scaled
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request, lazy_array
from spdflow.io.writing import FORMAT_VERSION, PLACE_AND_NODATA, Writer, check_version, plain
from spdflow.model.arrays import lazy
from spdflow.model.colors import class_colors
from spdflow.model.maps import MOST_CLASSES
from spdflow.model.missing import nodata_of
from spdflow.model.placement.georeference import crs_of
from spdflow.model.placement.maps import gcps_of, on_map, transform_of
from spdflow.model.types import Labeled

# Tags in lower case, the most trusted first. TIFF's own date is not among them: it is when the file was written.
_TIME_TAGS = ("zero_doppler_start_time", "acquisition_start_time", "acquisition_date", "acquisitiondatetime")
_UNIT_TAGS = ("units", "unit", "processing_information_output_backscatter_expression_convention")
_DECODING = 2  # GDAL holds a block once more in its cache, and again as each band's own.
_BAND_COORDS = ("wavelength", "fwhm", "bbl")

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module="rasterio")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[rasterio.io.DatasetReader]:
    """Open a TIFF to read. rasterio takes only names in UTF-8, so Python opens any other for it."""
    name, opener = (path, None) if _is_utf8(path) else (quote(os.fsencode(path)), _open_quoted)
    with with_sidecars(), rasterio.open(name, driver="GTiff", opener=opener) as file:
        yield file


def _is_utf8(path: Path) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in str(path))


def _open_quoted(name: str, mode: str = "rb") -> IO[bytes]:
    return open(unquote_to_bytes(name), "rb")


def read_box(path: Path, bands: list[int], region: Region) -> np.ndarray:
    with opened(path) as file:
        return np.moveaxis(file.read(bands[region[2]], window=Window.from_slices(*region[:2])), 0, -1)


def _is_valid(path: Path, alpha: int | None, region: Region) -> np.ndarray:
    with opened(path) as file:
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
    return read_with_header(path, envi_header.header_of_tiff(path), request)


def read_with_header(path: Path, header_path: Path | None, request: Request) -> Labeled:
    """Read a TIFF. ENVI keeps what it knows of one in a header, whose facts about the bands then come first."""
    header = envi_header.read_header(header_path) if header_path else {}
    with opened(path) as file:
        record = json.loads(file.tags().get("SPDFLOW", "{}"))
        check_version(path, record)
        if is_edited_stack(record.get("marks", {}), file.descriptions, one_line):
            record = {}
        marks = record.get("marks", {})
        reader, bands, dtype, nodata = values_of(path, file, request)
        place = placed(file) or envi_header.georeference(header) or _from_world_file(path)
        root = None if record or header else snap.embedded_in(path)
        if root is not None and len(names := snap.stored_names(root, len(bands))) == len(bands):
            planes = {name: Plane(functools.partial(read_band, reader, i)) for i, name in enumerate(names)}
            return on_map(snap.product(root, Planes(planes, file.shape, dtype, [path]), request), place)

        sizes = {"y": file.height, "x": file.width, "band": len(bands)}
        stored = (*file.block_shapes[0], len(bands) if file.interleaving == Interleaving.pixel else 1)
        paths = file.files if _is_utf8(path) else [path]
        if header_path:
            _check_header(header_path, header, file)
            paths = [*paths, header_path]
        is_scaled = set(file.scales) != {1} or any(file.offsets)
        if header_path and not is_scaled:  # Otherwise the two state one calibration twice.
            nodata = request.missing(envi_header.number(header_path, header, "data ignore value", default=nodata))
            scales, shifts = envi_bands.calibration(header_path, header, len(bands), request)
            if (scales != 1).any() or shifts.any():
                reader = functools.partial(read_scaled, reader, scales, shifts, nodata)
                dtype = np.result_type(dtype, np.float32)
                nodata = math.nan
        array = lazy_array(
            reader, sizes, dtype, paths, "auto" if "stack" in marks else request.chunks, stored, decoding=_DECODING
        )
        array = _described(array, file, bands).assign_attrs(record.get("attrs", {}))
    if header_path:
        array = envi_bands.described(array, header_path, header)
    if not math.isnan(nodata):
        array.attrs["nodata"] = nodata
    array = on_map(array, place)
    if "stack" in marks:
        array = as_stack(array, marks, spelling=one_line, chunks=request.chunks, stored=stored)
        stored = (1, *stored)
    image = from_layers(array, marks, one_line)
    image.encoding |= {"stored": stored, "is_ours": bool(record)}
    return image


def _check_header(path: Path, header: envi_header.Header, file: rasterio.io.DatasetReader) -> None:
    for key, size in ("lines", file.height), ("samples", file.width), ("bands", file.count):
        if envi_header.number(path, header, key, default=size) != size:
            raise SpdflowError(f"{path} gives {header[key]} {key}, but its TIFF has {size}. Mend or remove the header.")


def _from_world_file(path: Path) -> dict[str, Any]:
    """Return the place that a .tfw gives. GDAL reads it too, but not if Python opens the files for it."""
    world = path.with_suffix(".tfw")
    if _is_utf8(path) or not world.is_file():
        return {}
    a, d, b, e, x, y = map(float, world.read_bytes().split())  # x and y are the first pixel's center.
    return {"transform": [a, b, x - (a + b) / 2, d, e, y - (d + e) / 2]}


def _tags(file: rasterio.io.DatasetReader, band: int = 0, domain: str | None = None) -> dict[str, str]:
    """Return the tags of a band, or of the whole file, by their keys in lower case."""
    return {key.lower(): value for key, value in file.tags(band, domain).items()}


def _first_of(keys: tuple[str, ...], tags: dict[str, str]) -> str:
    return next((tags[key] for key in keys if tags.get(key)), "")


def _described(array: xr.DataArray, file: rasterio.io.DatasetReader, bands: list[int]) -> xr.DataArray:
    """Give an array the file's band names, wavelengths, bad bands, units and time of acquisition."""
    file_tags = _tags(file)
    band_tags = [_tags(file, band) for band in bands]
    names = [file.descriptions[band - 1] for band in bands]
    coords: dict[str, Any] = {"band": names} if all(names) else {}
    for key, imagery_key in ("wavelength", "central_wavelength_um"), ("fwhm", "fwhm_um"):
        own = [_first_of((key, f"{key}s"), tags) for tags in band_tags]
        imagery = [_tags(file, band, "IMAGERY").get(imagery_key) for band in bands]
        if all(own):
            unit = (file_tags | band_tags[0]).get("wavelength_units", "Unknown")
            coords[key] = ("band", np.array(own, float), {"units": unit})
        elif all(imagery) and "wavelength" not in band_tags[0]:
            coords[key] = ("band", np.array(imagery, float), {"units": "Micrometers"})
    if any("bbl" in tags for tags in band_tags):  # A file may mark only its bad bands.
        coords["bbl"] = ("band", [float(tags.get("bbl", 1)) != 0 for tags in band_tags])
    array = array.assign_coords(coords)

    if acquired := _first_of(_TIME_TAGS, _tags(file, domain="IMAGERY") | file_tags | band_tags[0]):
        array.attrs["acquired"] = acquired
    units = [
        file.units[band - 1] or _first_of(_UNIT_TAGS, tags) or _first_of(_UNIT_TAGS, file_tags)
        for band, tags in zip(bands, band_tags, strict=True)
    ]
    return with_band_units(array, units)


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    """A TIFF takes one writer, so the workers fill a raw file, which is then compressed a tile at a time."""
    array, marks = to_layers(obj, "GeoTIFF", one_line)
    layout = layout_of(array, marks, "GeoTIFF", one_line)
    transform = transform_of(layout.image)
    data = lazy(array)
    dtype = np.dtype(np.uint8 if data.dtype == bool else data.dtype)
    axes = (*layout.stack_axes, layout.rows, layout.columns, data.ndim - 1)
    raw = RawFile(writer.scratch / "image.raw", data.shape, dtype, axes=axes)
    raw.create()
    writer.store([(data, raw.write)])

    height, width, count = layout.shape
    is_labels = "type" not in marks and dtype.name in ("uint8", "uint16") and "flag_values" not in array.attrs
    has_palette = is_labels and count == 1
    attrs = {key: value for key, value in plain(array.attrs).items() if key not in PLACE_AND_NODATA}
    nodata = nodata_of(array)
    nodata_tag: float | None = nodata
    if dtype.kind != "f" and math.isnan(nodata):
        nodata_tag = 0 if is_labels else None
    profile = {
        "dtype": dtype,
        "crs": crs_of(layout.image),
        "transform": transform and rasterio.Affine(*transform),
        "nodata": nodata_tag,
        "photometric": "palette" if has_palette else "minisblack",
    }
    points, crs = gcps_of(layout.image)
    if points.size and transform is None:
        gcps = [GroundControlPoint(*point, id=str(i)) for i, point in enumerate(points.tolist(), 1)]
        profile |= {"gcps": gcps, "crs": crs or rasterio.CRS()}

    def describe(file: rasterio.io.DatasetWriter) -> None:
        file.update_tags(SPDFLOW=json.dumps({"format_version": FORMAT_VERSION, "marks": layout.marks, "attrs": attrs}))
        _describe_bands(file, layout)
        if has_palette:
            colors = class_colors(255 if dtype == np.uint8 else MOST_CLASSES)
            file.write_colormap(1, dict(enumerate(map(tuple, colors.tolist()))))

    shape = (height, width, data.shape[-1])
    members = cog.members_in(raw.path, shape, dtype, count=count // data.shape[-1])
    # A set of maps may hold counts and dates, which have no mean.
    is_averaged = dtype.kind == "f" and math.isnan(nodata) and marks.get("type") != "Dataset"
    cog.write(members, path, profile, describe, is_averaged)


def _describe_bands(file: rasterio.io.DatasetWriter, layout: Layout) -> None:
    bands = layout.bands
    if "band" in bands.coords:
        file.descriptions = list(map(str, bands["band"].values))
    if "band_units" in bands.coords:
        file.units = list(map(str, bands["band_units"].values))
    elif unit := layout.image.attrs.get("units"):
        file.units = [one_line(str(unit))] * file.count
    for i, band in enumerate(file.indexes):
        file.update_tags(band, **{key: float(bands[key].values[i]) for key in _BAND_COORDS if key in bands.coords})
        if "wavelength" in bands.coords:
            file.update_tags(band, wavelength_units=bands["wavelength"].attrs.get("units", "Unknown"))
