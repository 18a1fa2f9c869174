"""ENVI images (BSQ, BIL, BIP) and spectral libraries."""

import functools
import json
import math
import re
import textwrap
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import with_last_axis
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io import decibels
from spdflow.io.formats import envi_bands, envi_header
from spdflow.io.formats.band_stacks import as_stack, is_edited_stack, layout_of
from spdflow.io.formats.envi_header import DATA_SUFFIXES, INTERLEAVES, TYPES, Header, listed
from spdflow.io.formats.layers import Marks, from_layers, one_line, to_layers, true_names
from spdflow.io.formats.planes import read_scaled
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request, check_sizes, lazy_array
from spdflow.io.writing import Writer, plain
from spdflow.model.arrays import lazy
from spdflow.model.missing import nodata_of
from spdflow.model.placement.maps import on_map
from spdflow.model.provenance import summary_of
from spdflow.model.schema import ORTHORECTIFIED, float_type, picked
from spdflow.model.types import Labeled

_TEXT_MARKS = ("kind", "type", "channels", decibels.MARK)
# These are percent-encoded, since a header has no way to quote.
_LIST_MARKS = ("names", "maps", "spectra", "stack", "labels", "prefixes", "suffixes")
# What later verbs need to know of a result. A header holds them as percent-encoded JSON, in pieces that fit its lines.
_KEPT_ATTRS = ("provenance", "long_name", "dates", "alpha", "noise_correlation", ORTHORECTIFIED)
_PIECE = 100


def _pair(path: Path) -> tuple[Path, Path]:
    """The header and the data file, from either."""
    if path.suffix.lower() != ".hdr":
        if (header := envi_header.header_beside(path)) is None:
            raise MissingFileError(f"{path} has no ENVI header: expected {path.stem}.hdr or {path.name}.hdr beside it.")
        return header, path
    files = {file.name.lower(): file for file in path.parent.iterdir() if file.is_file()}
    suffixes = ["", *DATA_SUFFIXES]
    if envi_header.describes_tiff(path):
        suffixes += [".tif", ".tiff"]
    found = [files[name] for suffix in suffixes if (name := path.stem.lower() + suffix) in files]
    found = [file for file in found if len(found) == 1 or envi_header.header_beside(file) == path]
    if len(found) != 1:
        names = ", ".join(file.name for file in found) or "none"
        raise MissingFileError(
            f"{path} needs one data file beside it, and there is {names}. Give the data file's path."
        )
    return path, found[0]


def read(path: Path, request: Request) -> Labeled:
    header_path, data = _pair(path)
    if envi_header.describes_tiff(header_path):
        from spdflow.io.formats import geotiff

        return geotiff.read_with_header(data, header_path, request)
    header = envi_header.read_header(header_path)
    file = envi_header.raw_file(header_path, header, data)
    file.check(exact=False)
    is_library = "library" in str(header.get("file type")).lower()
    if is_library:
        check_sizes(header_path, {"band": file.shape[1]})
        file = RawFile(data, file.shape[:2], file.dtype, file.offset)
    sizes = dict(zip(("spectrum", "band") if is_library else ("y", "x", "band"), file.shape, strict=True))
    nodata = request.missing(envi_header.number(header_path, header, "data ignore value", math.nan))
    scales, shifts = envi_bands.calibration(header_path, header, sizes["band"], request).astype(float_type(file.dtype))
    is_scaled = (scales != 1).any() or shifts.any()
    reader = functools.partial(read_scaled, file.read, scales, shifts, nodata) if is_scaled else file.read_copy
    dtype = scales.dtype if is_scaled and file.dtype.kind != "c" else file.dtype
    marks = _marks(header)
    is_edited = is_edited_stack(marks, listed(header, "band names"), _spelled)
    if is_edited:
        marks = {}
    array = lazy_array(reader, sizes, dtype, [data, header_path], "auto" if "stack" in marks else request.chunks)
    array = envi_bands.described(array, header_path, header)
    if not is_scaled and not math.isnan(nodata):
        array.attrs["nodata"] = nodata
    if is_library:
        return _with_spectra_names(
            array, true_names(listed(header, "spectra names"), marks.get("spectra", []), _spelled)
        )
    interleave = "".join(listed(header, "interleave")).lower()
    array.attrs["interleave"] = interleave if interleave in INTERLEAVES else "bsq"
    array = on_map(array, envi_header.georeference(header))
    if pieces := listed(header, "spdflow attributes"):
        array.attrs |= json.loads(unquote("".join(pieces)))
    if "stack" in marks:
        array = as_stack(array, marks, spelling=_spelled, chunks=request.chunks)
    image = from_layers(array, marks, _spelled)
    image.encoding["is_ours"] = envi_header.is_ours(header) and not is_edited
    return image


def _with_spectra_names(library: xr.DataArray, names: list[str]) -> xr.DataArray:
    """Name the spectra, and their materials, which is what is left without a sample's number."""
    if len(names) != library.sizes["spectrum"]:
        return library
    materials = [re.sub(r"[\s_-]*\d+$", "", name) or name for name in names]
    return library.assign_coords(spectrum=names, material=("spectrum", materials))


def _marks(header: Header) -> Marks:
    marks: Marks = {key: header[f"spdflow {key}"] for key in _TEXT_MARKS if f"spdflow {key}" in header}
    for key in _LIST_MARKS:
        if items := listed(header, f"spdflow {key}"):
            marks[key] = [unquote(item, errors="surrogatepass") for item in items]
    return marks


def outputs(_: Labeled, path: Path) -> list[Path]:
    return list(envi_header.data_and_header(path))


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    array, marks = to_layers(obj, "ENVI", _spelled)
    data_path, header_path = outputs(obj, path)
    data = lazy(array)
    fields: dict[str, object]
    dtype = next(
        np.dtype(name)
        for name in ["u1", "i2", "u2", "i4", "u4", "i8", "u8", *TYPES.values()]
        if np.can_cast(data.dtype, name)
    )
    bands: Labeled
    if path.suffix.lower() == ".sli":
        if array.ndim != 2:
            raise SpdflowError("A spectral library holds a list of spectra, not an image. Save this as .img or .zarr.")
        data, interleave, bands = with_last_axis(data), "bsq", array
        shape = data.shape
        axes: tuple[int, ...] = INTERLEAVES[interleave]
        names = [str(name) for name in array[array.dims[0]].values]
        shown = [_spelled(name) for name in names]
        fields = {"file type": "ENVI Spectral Library", "spectra names": shown}
        if shown != names:
            marks["spectra"] = names
    else:
        layout = layout_of(array, marks, "ENVI", _spelled)
        bands = layout.bands
        shape = layout.shape
        marks = layout.marks
        interleave = (
            path.suffix.lower()[1:] if path.suffix.lower()[1:] in INTERLEAVES else array.attrs.get("interleave", "bsq")
        )
        rows_columns_bands = [(layout.rows,), (layout.columns,), (*layout.stack_axes, data.ndim - 1)]
        axes = tuple(axis for position in INTERLEAVES[interleave] for axis in rows_columns_bands[position])
        fields = envi_header.georeference_fields(layout.image)
        fields |= {"band names": bands["band"].values.tolist()} if "band" in bands.coords else {}
    file = RawFile(data_path, data.shape, dtype, 0, axes)
    for key in {"wavelength", "fwhm", "bbl"} & set(bands.coords):
        fields[key] = bands[key].values.astype(int if key == "bbl" else float).tolist()
    if "wavelength" in fields:
        fields["wavelength units"] = bands["wavelength"].attrs.get("units", "Unknown")
    if unit := array.attrs.get("units"):
        fields["data units"] = _spelled(str(unit))
    if not math.isnan(nodata_of(array)) or ("nodata" in array.attrs and dtype.kind == "f"):
        fields["data ignore value"] = nodata_of(array)
    if "reflectance_scale" in array.attrs:  # A store of format 1 may hold unscaled values with their factor.
        fields["reflectance scale factor"] = array.attrs["reflectance_scale"]
    for key, mark in marks.items():
        fields[f"spdflow {key}"] = (
            [quote(name, errors="surrogatepass") for name in mark] if key in _LIST_MARKS else mark
        )
    if kept := plain(picked(array, _KEPT_ATTRS)):
        fields["spdflow attributes"] = textwrap.wrap(quote(json.dumps(kept)), _PIECE)
    fields |= {"description": [_spelled(summary)]} if (summary := summary_of(array)) else {}
    as_read = RawFile(data_path, shape, dtype, axes=INTERLEAVES[interleave])
    envi_header.write_header(header_path, envi_header.describing(as_read, interleave) | dict(sorted(fields.items())))
    file.create()
    writer.store([(data, file.write)])


def _spelled(name: str) -> str:
    """Spell a name without the commas, braces and line breaks that would break a header."""
    return one_line(name).translate(str.maketrans(",{}", ";()"))
