"""ENVI headers, which PolSARpro and SNAP use too. Spectral Python parses them, and GDAL their georeference."""

import tempfile
import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from spectral.io import envi

from spdflow.errors import OutputExistsError, SpdflowError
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


def read_header(path: Path) -> dict[str, Any]:
    """Keys in lower case. A value in braces is a list of strings, and an empty value is left out."""
    if path.stat().st_size > _LARGEST_HEADER:
        raise SpdflowError(f"{path} is too large for a header: the limit is {_LARGEST_HEADER // 2**20} MB.")
    with reading(path), tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        copy = Path(folder, "copy.hdr")  # The parser takes only a path, and reads it in the locale's encoding.
        copy.write_text(path.read_text("utf-8-sig", errors="replace").lstrip(), errors="replace")
        header = envi.read_envi_header(str(copy))
    return {" ".join(key.lower().split()): value for key, value in header.items() if value not in ("", [""])}


def number(path: Path, header: Mapping[str, Any], key: str, default: float | None = None) -> float:
    try:
        return float(np.ravel(header[key] if default is None else header.get(key, default))[0])
    except (KeyError, ValueError) as error:
        raise SpdflowError(f"{path} must give `{key}` as a number, but has {header.get(key, 'none')!r}.") from error


def raw_file(path: Path, header: Mapping[str, Any], data: Path) -> RawFile:
    """The array (lines, samples, bands) that a header describes."""
    sizes = {key: int(number(path, header, key)) for key in ("lines", "samples")}
    sizes["band"] = int(number(path, header, "bands", 1))
    check_sizes(path, sizes)
    code, interleave = int(number(path, header, "data type")), str(header.get("interleave", "")).lower()
    if code not in TYPES:
        raise SpdflowError(f"{path} has data type {code}, which is none of ENVI's numeric types.")
    if interleave not in INTERLEAVES and sizes["band"] > 1:
        raise SpdflowError(f"{path} must give `interleave` as bsq, bil or bip, but has {interleave or 'none'!r}.")
    if number(path, header, "file compression", 0):
        raise SpdflowError(f"{data} is compressed. Unpack it, and remove `file compression` from its header.")
    dtype = np.dtype((">" if number(path, header, "byte order", 0) else "<") + TYPES[code])
    offset = int(number(path, header, "header offset", 0))
    # Bytes before and after each step along the file's slowest axis, and along the next.
    frames = [[int(n) for n in header.get(f"{size} frame offsets", (0, 0))] for size in ("major", "minor")]
    offset, gaps = offset + frames[0][0] + frames[1][0], tuple(map(sum, frames))
    return RawFile(data, tuple(sizes.values()), dtype, offset, INTERLEAVES.get(interleave), gaps)


def write_header(path: Path, header: Mapping[str, Any]) -> None:
    def text(value: object) -> str:
        if not isinstance(value, list):
            return str(value)
        # Short lines, since GDAL gives up on a very long one.
        return "{" + ",\n ".join(", ".join(map(str, value[i : i + 100])) for i in range(0, len(value), 100)) + "}"

    path.write_text("".join(["ENVI\n", *(f"{key} = {text(value)}\n" for key, value in header.items())]), "utf-8")


def describing(file: RawFile, interleave: str = "bsq") -> dict[str, Any]:
    """The fields that describe a little-endian file."""
    lines, samples, bands = (*(file.shape[axis] for axis in file.axes or () if axis < 2), *file.shape[2:], 1)[:3]
    code = next(code for code, name in TYPES.items() if np.dtype(name) == file.dtype)
    fields = {"samples": samples, "lines": lines, "bands": bands, "header offset": 0, "file type": "ENVI Standard"}
    return fields | {"data type": code, "interleave": interleave, "byte order": 0}


def georeference(header: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that place the image, or none."""
    fields = {key: [",".join(header[key])] for key in _GEO_KEYS if isinstance(header.get(key), list)}
    if "map info" not in fields or _is_placeholder(header["map info"]):
        column, row, lat, lon = np.array(header.get("geo points", []), float).reshape(-1, 4).T
        points = np.stack([row - 1, column - 1, lon, lat, 0 * lat], axis=1).ravel().tolist()
        return {"gcps": points, "gcp_crs": "EPSG:4326"} if points else {}
    import rasterio

    with tempfile.TemporaryDirectory() as folder:
        write_header(Path(folder, "pixel.hdr"), _ONE_PIXEL | fields)
        Path(folder, "pixel.img").write_bytes(bytes(16))
        with rasterio.open(Path(folder, "pixel.img"), driver="ENVI") as pixel:
            has_crs = pixel.crs and (pixel.crs.is_geographic or pixel.crs.is_projected)
            return {"transform": list(pixel.transform)[:6]} | ({"crs": pixel.crs.to_wkt()} if has_crs else {})


def _is_placeholder(info: list[str]) -> bool:
    """PolSARpro writes UTM, origin 0 and size 1 when there is no georeference."""
    return info[0].upper() == "UTM" and [float(value) for value in info[3:7]] == [0, 0, 1, 1]


def georeference_fields(array: xr.DataArray, y: Hashable, x: Hashable) -> dict[str, Any]:
    transform, crs = transform_of(array), crs_of(array)
    if transform is None:
        points, crs = gcps_of(array)
        if not points.size or crs is None:
            return {}
        import pyproj

        lat, lon = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*points.T[2:4])[::-1]
        return {"geo points": np.stack([points[:, 1] + 1, points[:, 0] + 1, lat, lon], axis=1).ravel().tolist()}
    import rasterio

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        place = {"transform": rasterio.Affine(*transform), "crs": crs}
        rasterio.open(Path(folder, "pixel.img"), "w", "ENVI", 1, 1, 1, dtype="uint8", **place).close()
        header = read_header(Path(folder, "pixel.hdr"))
        written = georeference(header).get("transform", [1, 0, 0, 0, 1, 0])
    if not np.allclose(written, transform, rtol=1e-9, atol=1e-6 * np.abs(transform[:2]).max()):
        raise SpdflowError("An ENVI header cannot describe this flipped or sheared grid. Save it as .tif or .zarr.")
    return {key: [",".join(header[key])] for key in _GEO_KEYS if key in header}
