"""ENVI images (BSQ, BIL, BIP) and spectral libraries."""

import functools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from spdflow.blocks.pixels import with_last_axis
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.formats import envi_header
from spdflow.io.formats.envi_header import DATA_SUFFIXES, INTERLEAVES, TYPES
from spdflow.io.formats.layers import from_layers, to_layers
from spdflow.io.formats.planes import read_scaled
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request, check_sizes, lazy_array
from spdflow.io.writing import Writer, image_axes
from spdflow.model.grids import lazy
from spdflow.model.placement.maps import on_map
from spdflow.model.provenance import summary_of
from spdflow.model.schema import float_type
from spdflow.model.types import Labeled


def _pair(path: Path) -> tuple[Path, Path]:
    """The header and the data file, from either."""
    if path.suffix.lower() != ".hdr":
        if (header := envi_header.header_beside(path)) is None:
            raise MissingFileError(f"{path} has no ENVI header: expected {path.stem}.hdr or {path.name}.hdr beside it.")
        return header, path
    files = {file.name.lower(): file for file in path.parent.iterdir() if file.is_file()}
    found = [files[name] for suffix in ("", *DATA_SUFFIXES) if (name := path.stem.lower() + suffix) in files]
    found = [file for file in found if len(found) == 1 or envi_header.header_beside(file) == path]
    if len(found) != 1:
        listed = ", ".join(file.name for file in found) or "none"
        raise MissingFileError(
            f"{path} needs one data file beside it, and there is {listed}. Give the data file's path."
        )
    return path, found[0]


def read(path: Path, request: Request) -> Labeled:
    header_path, data = _pair(path)
    header = envi_header.read_header(header_path)
    file = envi_header.raw_file(header_path, header, data)
    file.check(exact=False)
    is_library = "library" in header.get("file type", "").lower()
    if is_library:
        check_sizes(header_path, {"band": file.shape[1]})
        file = RawFile(data, file.shape[:2], file.dtype, file.offset)
    sizes = dict(zip(("spectrum", "band") if is_library else ("y", "x", "band"), file.shape, strict=True))
    nodata = request.missing(envi_header.number(header_path, header, "data ignore value", math.nan))
    scales, shifts = _calibration(header_path, header, sizes["band"], request).astype(float_type(file.dtype))
    is_scaled = (scales != 1).any() or shifts.any()
    reader = functools.partial(read_scaled, file.read, scales, shifts, nodata) if is_scaled else file.read_copy
    dtype = scales.dtype if is_scaled and file.dtype.kind != "c" else file.dtype
    array = lazy_array(reader, sizes, dtype, [data, header_path], request.chunks)
    array = array.assign_coords(_band_coords(header_path, header, sizes["band"], is_library))
    if not is_scaled and not math.isnan(nodata):
        array.attrs["nodata"] = nodata
    if is_library:
        names = header.get("spectra names", [])
        materials = [re.sub(r"[\s_-]*\d+$", "", name) or name for name in names]
        is_named = len(names) == sizes["spectrum"]
        return array.assign_coords(spectrum=names, material=("spectrum", materials)) if is_named else array
    array.attrs |= {"interleave": str(header.get("interleave", "bsq")).lower()}
    marks = {key: header[f"spdflow {key}"] for key in ("kind", "type", "channels") if f"spdflow {key}" in header}
    image = from_layers(on_map(array, envi_header.georeference(header)), marks)
    image.encoding["is_ours"] = bool(marks) or str(header.get("description")).lstrip("['").startswith("spdflow")
    return image


def _calibration(path: Path, header: dict[str, Any], count: int, request: Request) -> np.ndarray:
    """Each band's scale and offset. ENVI's reflectance gains are another calibration of the same stored values."""

    def listed(key: str, default: float) -> np.ndarray:
        values = np.array([v for v in np.atleast_1d(header.get(key, str(default))) if v], float)
        if len(values) not in (1, count):
            raise SpdflowError(f"{path} lists {len(values)} values of `{key}`, but there are {count} bands.")
        request.applied |= {f"the {key}"} if (values != default).any() else set()
        return np.broadcast_to(values, count)

    gains, offsets = listed("data gain values", 1), listed("data offset values", 0)
    if (gains == 1).all() and not offsets.any():
        gains, offsets = listed("data reflectance gain values", 1), listed("data reflectance offset values", 0)
    factor = listed("reflectance scale factor", 1)
    # Some programs state one scale in both ways, and some write 0 for none.
    return np.array([gains, offsets]) / (1 if np.allclose(gains * factor, 1) or not factor.all() else factor)


def _band_coords(path: Path, header: dict[str, Any], count: int, is_library: bool) -> dict[str, object]:
    lists = {
        key: [v for v in np.atleast_1d(header[key]).tolist() if v]
        for key in ("wavelength", "fwhm", "bbl")
        if key in header
    }
    unit, names = header.get("wavelength units", "Unknown"), [] if is_library else header.get("band names", [])
    stated = [re.search(r"([\d.]+)\s*(nanometers|micrometers|nm|um)\b", name, re.IGNORECASE) for name in names]
    coords: dict[str, object] = {"band": names} if len(names) == count else {}
    if "wavelength" not in lists and len(names) == count and (found := list(filter(None, stated))) == stated:
        lists["wavelength"], unit, coords = [match[1] for match in found], found[0][2], {}
    for key, values in lists.items():
        if len(values) != count:
            raise SpdflowError(f"{path} lists {len(values)} values of `{key}`, but there are {count} bands.")
        numbers = np.array(values, float)
        coords[key] = ("band", numbers != 0) if key == "bbl" else ("band", numbers, {"units": unit})
    return coords


def outputs(_: Labeled, path: Path) -> list[Path]:
    return list(envi_header.data_and_header(path))


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    array, marks = to_layers(obj, "ENVI")
    data_path, header_path = outputs(obj, path)
    data, fields = lazy(array), {}
    dtype = next(
        np.dtype(name)
        for name in ["u1", "i2", "u2", "i4", "u4", "i8", "u8", *TYPES.values()]
        if np.can_cast(data.dtype, name)
    )
    if path.suffix.lower() == ".sli":
        if array.ndim != 2:
            raise SpdflowError("A spectral library holds a list of spectra, not an image. Save this as .img or .zarr.")
        data, interleave, axes = with_last_axis(data), "bsq", INTERLEAVES["bsq"]
        fields = {"file type": "ENVI Spectral Library", "spectra names": _names(array[array.dims[0]])}
    else:
        rows, columns = image_axes(array, "ENVI")
        interleave = (
            path.suffix.lower()[1:] if path.suffix.lower()[1:] in INTERLEAVES else array.attrs.get("interleave", "bsq")
        )
        axes = tuple((rows, columns, 2)[axis] for axis in INTERLEAVES[interleave])  # type: ignore[assignment]
        fields = envi_header.georeference_fields(array, array.dims[rows], array.dims[columns])
        fields |= {"band names": _names(array["band"])} if "band" in array.coords else {}
    file = RawFile(data_path, data.shape, dtype, 0, axes)
    for key in {"wavelength", "fwhm", "bbl"} & set(array.coords):
        fields[key] = array[key].values.astype(int if key == "bbl" else float).tolist()
    if "wavelength" in fields:
        fields["wavelength units"] = array["wavelength"].attrs.get("units", "Unknown")
    # A store of format 1 may hold unscaled values with their factor.
    for key, name in ("data ignore value", "nodata"), ("reflectance scale factor", "reflectance_scale"):
        fields |= {key: array.attrs[name]} if name in array.attrs else {}
    fields |= {f"spdflow {key}": value for key, value in marks.items()}
    fields |= {"description": _names([summary])} if (summary := summary_of(array)) else {}
    envi_header.write_header(header_path, envi_header.describing(file, interleave) | dict(sorted(fields.items())))
    file.create()
    writer.store([(data, file.write)])


def _names(values: Any) -> list[str]:
    """A header has no way to quote a comma, a brace or a line break."""
    return [
        " ".join(str(value).translate(str.maketrans(",{}", ";()")).split()) for value in np.asarray(values).tolist()
    ]
