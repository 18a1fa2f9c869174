"""ENVI headers, which PolSARpro and SNAP use too. GDAL interprets their projections."""

import io
import math
import re
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from spdflow.errors import OutputExistsError, SpdflowError
from spdflow.io.formats.gdal import with_sidecars
from spdflow.io.formats.raw import RawFile
from spdflow.io.read_errors import reading
from spdflow.io.sources import check_sizes
from spdflow.model.placement.georeference import crs_of
from spdflow.model.placement.maps import gcps_of, transform_of

TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 6: "c8", 9: "c16", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
INTERLEAVES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}
DATA_SUFFIXES = (".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".sli")
_GEO_KEYS = ("map info", "projection info", "coordinate system string")
_ONE_PIXEL = {"samples": 1, "lines": 1, "bands": 1, "data type": 1, "interleave": "bsq", "byte order": 0}
_LARGEST_HEADER = 2**26
_ITEMS_PER_LINE = 20  # GDAL gives up on a very long line.
_SYNONYMS = {"wavelengths": "wavelength"}
_LAYOUT_KEYS = ["samples", "lines", "bands", "header offset", "file type", "data type", "interleave", "byte order"]

# On a rotated grid, ENVI's two pixel sizes lie along the image's axes. GDAL scales east and north by them instead.
# Where that matters, this key says which of the two a header of ours means: "envi" or "gdal".
ROTATION_KEY = "spdflow rotation"

Header = Mapping[str, Any]  # A value is text, or a list of texts if it was in braces.


def header_beside(data: Path) -> Path | None:
    """X.bin.hdr or X.hdr, in any letter case."""
    files = sorted(filter(Path.is_file, data.parent.iterdir()), key=lambda file: file.name.startswith(data.stem))
    names = {path.name.lower(): path for path in files}
    return names.get(f"{data.name}.hdr".lower()) or names.get(f"{data.stem}.hdr".lower())


def data_and_header(path: Path) -> tuple[Path, Path]:
    """The usual names for an output that is given by either."""
    return (path.with_suffix(".img"), path) if path.suffix.lower() == ".hdr" else (path, path.with_suffix(".hdr"))


def header_places(path: Path, draft: str) -> dict[Path, str | None]:
    """An output's header goes to X.hdr, or X.img.hdr if that may be another's. Its old ones get None."""
    data, usual = data_and_header(path)
    stem, files = data.stem.lower(), [file for file in data.parent.glob("*") if file.is_file()]
    short, long = ([f for f in files if f.name.lower() == f"{name}.hdr"] for name in (stem, data.name.lower()))
    is_claimed = short and (long or not data.exists())  # X.hdr is there, and is not this output's.
    rivals = [
        file
        for file in files
        if stem in (file.stem.lower(), file.name.lower()) and file not in short
        and not (data.exists() and file.samefile(data))
        and (file.suffix.lower() in DATA_SUFFIXES or file.name.lower() == stem or is_claimed)
    ]  # fmt: skip
    if rivals and (path == usual or any(file.name.lower() == data.name.lower() for file in rivals)):
        raise OutputExistsError(f"The header of {data} would pass for that of {rivals[0].name}. Choose another name.")
    own = data.with_name(f"{data.name}.hdr") if path != usual and (rivals or (long and not short)) else usual
    stale = [old for old in (long if rivals else long + short) if not (own.exists() and old.samefile(own))]
    return {own: draft} | dict.fromkeys(stale)


def _text(path: Path) -> str:
    if path.stat().st_size > _LARGEST_HEADER:
        raise SpdflowError(f"{path} is too large for a header: the limit is {_LARGEST_HEADER // 2**20} MB.")
    return path.read_text("utf-8-sig", errors="replace")


def describes_tiff(path: Path) -> bool:
    """Tell whether a file is ENVI's header for a TIFF. Other programs' headers end in .hdr too."""
    return bool(re.search(r"(?im)^[ \t]*file[ \t_]+type\s*=[ \t{]*(geo)?tiff", _text(path)))


def header_of_tiff(tiff: Path) -> Path | None:
    """Return ENVI's header for a TIFF, if it has one. A folder may hold thousands of dates, so it is not listed."""
    beside = [tiff.with_name(name + end) for name in (tiff.name, tiff.stem) for end in (".hdr", ".HDR")]
    return next((file for file in beside if file.is_file() and describes_tiff(file)), None)


def read_header(path: Path) -> dict[str, Any]:
    """Return the fields by their keys in lower case. One with an empty value is left out."""
    with reading(path):
        return _parsed(_text(path))


def _parsed(text: str) -> dict[str, Any]:
    """Parse a header in memory. Spectral Python takes only a path, and reads it in the locale's encoding."""
    lines = io.StringIO(text.lstrip())
    if not lines.readline().upper().startswith("ENVI"):
        raise ValueError("it does not start with the word ENVI, as a header must.")
    header: dict[str, Any] = {}
    for line in lines:
        name, equals, value = line.partition("=")
        key = " ".join(name.lower().replace("_", " ").split())
        if not equals or key.startswith(";"):
            continue
        key = _SYNONYMS.get(key, key)
        header[key] = value.strip()
        if header[key].startswith("{"):
            inside = _inside_braces(key, header[key], lines)
            header[key] = inside if key == "description" else [item.strip() for item in inside.split(",")]
    return {key: value for key, value in header.items() if value not in ("", [""])}


def _inside_braces(key: str, start: str, lines: io.StringIO) -> str:
    """Read on until the opening brace is closed, and return what lies between the two."""
    parts = [start]
    depth = start.count("{") - start.count("}")
    while depth > 0:
        line = lines.readline()
        if not line:
            raise ValueError(f"the brace after `{key}` is never closed.")
        if not line.startswith(";"):
            parts.append(line.strip())
            depth += line.count("{") - line.count("}")
    value = "\n".join(parts)
    return value[1 : value.rindex("}")].strip()


def listed(header: Header, key: str) -> list[str]:
    """Return a field's items, whether or not they are in braces."""
    value = header.get(key, [])
    return value if isinstance(value, list) else [item.strip() for item in value.split(",")]


def numbers(path: Path, header: Header, key: str) -> np.ndarray:
    try:
        return np.array([float(item) for item in listed(header, key) if item])
    except ValueError as error:
        raise SpdflowError(f"{path} must give `{key}` as a number or a list of numbers: {error}.") from error


def number(path: Path, header: Header, key: str, default: float | None = None) -> float:
    if key not in header and default is not None:
        return default
    values = numbers(path, header, key)
    if len(np.unique(values)) != 1:  # Some programs repeat it for each band.
        raise SpdflowError(f"{path} must give `{key}` as a number, but has {header.get(key, 'none')!r}.")
    return float(values[0])


def raw_file(path: Path, header: Header, data: Path) -> RawFile:
    """The array (lines, samples, bands) that a header describes."""
    sizes = {key: int(number(path, header, key)) for key in ("lines", "samples")}
    sizes["band"] = int(number(path, header, "bands", 1))
    check_sizes(path, sizes)
    code, interleave = int(number(path, header, "data type")), "".join(listed(header, "interleave")).lower()
    if code not in TYPES:
        raise SpdflowError(f"{path} has data type {code}, which is none of ENVI's numeric types.")
    if interleave not in INTERLEAVES and sizes["band"] > 1:
        raise SpdflowError(f"{path} must give `interleave` as bsq, bil or bip, but has {interleave or 'none'!r}.")
    if number(path, header, "file compression", 0):
        raise SpdflowError(f"{data} is compressed. Unpack it, and remove `file compression` from its header.")
    dtype = np.dtype((">" if number(path, header, "byte order", 0) else "<") + TYPES[code])
    offset = int(number(path, header, "header offset", 0))
    if offset < 0:
        raise SpdflowError(f"{path} has a negative `header offset`.")
    # Bytes before and after each step along the file's slowest axis, and along the next.
    frames = [[int(n) for n in header.get(f"{size} frame offsets", (0, 0))] for size in ("major", "minor")]
    offset, gaps = offset + frames[0][0] + frames[1][0], tuple(map(sum, frames))
    return RawFile(data, tuple(sizes.values()), dtype, offset, INTERLEAVES.get(interleave), gaps)


def write_header(path: Path, header: Header) -> None:
    path.write_text(_formatted(header), "utf-8")


def _formatted(header: Header) -> str:
    lines = ["ENVI\n"]
    for key, value in header.items():
        if isinstance(value, list):
            starts = range(0, len(value), _ITEMS_PER_LINE)
            rows = [", ".join(map(str, value[start : start + _ITEMS_PER_LINE])) for start in starts]
            value = "{" + ",\n ".join(rows) + "}"
        lines.append(f"{key} = {value}\n")
    return "".join(lines)


def is_ours(header: Header) -> bool:
    is_marked = "spdflow type" in header or "spdflow stack" in header
    return is_marked or str(header.get("description")).startswith("spdflow")


def describing(file: RawFile, interleave: str = "bsq") -> dict[str, Any]:
    """The fields that describe a little-endian file."""
    lines, samples, bands = (*(file.shape[axis] for axis in file.axes or () if axis < 2), *file.shape[2:], 1)[:3]
    code = next(code for code, name in TYPES.items() if np.dtype(name) == file.dtype)
    fields = {"samples": samples, "lines": lines, "bands": bands, "header offset": 0, "file type": "ENVI Standard"}
    return fields | {"data type": code, "interleave": interleave, "byte order": 0}


def georeference(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that place the image, or none."""
    info = listed(header, "map info")
    if not info or _is_placeholder(info):
        column, row, lat, lon = np.array(listed(header, "geo points"), float).reshape(-1, 4).T
        points = np.stack([row - 1, column - 1, lon, lat, 0 * lat], axis=1).ravel().tolist()
        return {"gcps": points, "gcp_crs": "EPSG:4326"} if points else {}

    # GDAL knows only `rotation=` and `units=`, in lower case and with no spaces.
    info = [re.sub(r"^(\w+)\s*=\s*", lambda match: f"{match[1].lower()}=", item) for item in info]
    column, row, width, height = _reference_pixel(info)
    # GDAL does not rotate the way from the reference pixel to the corner, so it is told that they are the same.
    fields = {key: [",".join(listed(header, key))] for key in _GEO_KEYS if key in header}
    fields["map info"] = [info[0], "1", "1", *info[3:]]
    place = _read_by_gdal(fields)

    a, b, easting, d, e, northing = place["transform"]
    if not _means_gdals_rotation(header):
        b *= height / width
        d *= width / height
    left = easting - a * (column - 1) - b * (row - 1)
    top = northing - d * (column - 1) - e * (row - 1)
    return place | {"transform": [a, b, left, d, e, top]}


def _reference_pixel(info: list[str]) -> tuple[float, float, float, float]:
    """Return its column and row, counted from 1, and its width and height. GDAL would take a faulty number for 0."""
    rotation = [item.removeprefix("rotation=") for item in info if item.startswith("rotation=")]
    values = [float(item) for item in info[1:7] + rotation]
    if len(info) < 7 or not np.isfinite(values).all() or 0 in values[4:6]:
        raise ValueError("`map info` must give a projection, a pixel, its easting and northing, and its two sizes.")
    return values[0], values[1], values[4], values[5]


def _means_gdals_rotation(header: Header) -> bool:
    """Tell whether the pixel sizes are meant as GDAL reads them, as in all that spdflow 0.2 wrote."""
    if ROTATION_KEY in header:
        return header[ROTATION_KEY].lower() == "gdal"
    # It did not sign a plain map. But other programs do not sort their keys, and put the band's name after the place.
    keys = list(header)
    others = keys[len(_LAYOUT_KEYS) :]
    is_plain_map = keys == _LAYOUT_KEYS + sorted(others) and "band names" in others and header["bands"] == "1"
    return is_ours(header) or (is_plain_map and header["map info"][1:3] == ["1", "1"])


def _read_by_gdal(fields: Header) -> dict[str, Any]:
    from rasterio.io import MemoryFile

    folder = uuid.uuid4().hex
    text = _formatted(_ONE_PIXEL | dict(fields))
    with (
        with_sidecars(),
        MemoryFile(text.encode(), dirname=folder, filename="pixel.hdr"),
        MemoryFile(bytes(16), dirname=folder, filename="pixel.img") as image,
        image.open(driver="ENVI") as pixel,
    ):
        place: dict[str, Any] = {"transform": list(pixel.transform)[:6]}
        if pixel.crs and (pixel.crs.is_geographic or pixel.crs.is_projected):
            place["crs"] = pixel.crs.to_wkt()
        return place


def _written_by_gdal(transform: list[float], crs: str | None) -> dict[str, Any]:
    from rasterio import Affine
    from rasterio.io import MemoryFile

    folder = uuid.uuid4().hex
    with (
        with_sidecars(),
        MemoryFile(dirname=folder, filename="pixel.hdr") as text,
        MemoryFile(dirname=folder, filename="pixel.img") as image,
        warnings.catch_warnings(action="ignore"),
    ):
        image.open(
            driver="ENVI", width=1, height=1, count=1, dtype="uint8", transform=Affine(*transform), crs=crs
        ).close()
        header = _parsed(bytes(text.getbuffer()).decode())
    return {key: header[key] for key in _GEO_KEYS if key in header}


def _is_placeholder(info: list[str]) -> bool:
    """PolSARpro writes UTM, origin 0 and size 1 when there is no georeference."""
    return info[0].upper() == "UTM" and [float(value) for value in info[3:7]] == [0, 0, 1, 1]


def georeference_fields(array: xr.DataArray) -> dict[str, Any]:
    transform, crs = transform_of(array), crs_of(array)
    if transform is None:
        points, crs = gcps_of(array)
        if not points.size or crs is None:
            return {}
        import pyproj

        lat, lon = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*points.T[2:4])[::-1]
        return {"geo points": np.stack([points[:, 1] + 1, points[:, 0] + 1, lat, lon], axis=1).ravel().tolist()}

    fields = _written_by_gdal(transform, crs)
    if not _gives(fields, transform):
        fields[ROTATION_KEY] = "gdal"  # It is right in GDAL at least, as for oblong pixels turned by 90°.
    if not _gives(fields, transform):
        # GDAL has no form for this grid. It finds the angle from square pixels, which then get their height back.
        a, b, c, d, e, f = transform
        height = math.hypot(b, e)
        squeeze = math.hypot(a, d) / height
        fields = _written_by_gdal([a, b * squeeze, c, d, e * squeeze, f], crs)
        if "map info" in fields:
            fields["map info"][6] = repr(height)
        fields[ROTATION_KEY] = "envi"
    if not _gives(fields, transform):
        raise SpdflowError("An ENVI header cannot describe this flipped or sheared grid. Save it as .tif or .zarr.")
    return {key: [",".join(value)] if key in _GEO_KEYS else value for key, value in fields.items()}


def _gives(fields: Header, transform: list[float]) -> bool:
    """Tell whether these fields read back as this transform, to a millionth of a pixel."""
    found = georeference(fields).get("transform", [1, 0, 0, 0, 1, 0])
    return np.allclose(found, transform, rtol=1e-9, atol=1e-6 * np.abs(transform[:2]).max())
