"""PolSARpro folders, with a file for each plane of C or T or each channel of S2, and SNAP's DIMAP, which is alike."""

import functools
import itertools
import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.formats import envi_header
from spdflow.io.formats.raw import Plane, RawFile, read_planes, write_planes
from spdflow.io.sources import Request, check_sizes, lazy_array
from spdflow.io.writing import FORMAT_VERSION, Writer, check_version, image_axes, plain
from spdflow.kernels.backend.packing import Packing
from spdflow.model.fields import as_field
from spdflow.model.grids import lazy
from spdflow.model.placement import crs_of, on_map, transform_of
from spdflow.model.schema import BY_LETTER, element_names, is_a, kind_of, packing_of
from spdflow.model.types import Labeled

RECORD = "spdflow.json"
_PLANE = re.compile(r"([cts])(\d\d(?:_real|_imag)?)\.(bin|img|tiff?)", re.IGNORECASE)
_CHANNELS = {"11": "HH", "12": "HV", "21": "VH", "22": "VV"}


def _planes_in(folder: Path) -> dict[str, dict[str, Path]]:
    """By letter, then by element. A .bin goes before a picture of the same name."""
    found: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir(), key=lambda path: path.name.lower()):
        if match := _PLANE.fullmatch(path.name):
            found.setdefault(match[1].upper(), {}).setdefault(match[2].lower(), path)
    return found


def _folder_with_planes(path: Path) -> Path:
    if _planes_in(path):
        return path
    below = [
        f
        for f in sorted([*path.glob("*/"), *path.glob("*/*/")])
        if not re.search(r"(^|/)\.", f.relative_to(path).as_posix())
    ]
    candidates = [folder for folder in below if _planes_in(folder)]
    if not candidates:
        raise SpdflowError(
            f"{path} is neither a Zarr store nor a PolSARpro folder: it has no C11.bin, T11.bin or s11.bin."
        )
    if len(candidates) > 1:
        raise SpdflowError(
            f"{path} holds several scenes: {', '.join(str(c.relative_to(path)) for c in candidates)}. Name one."
        )
    return candidates[0]


def _config(folder: Path) -> dict[str, str]:
    """config.txt, which gives a name and its value on lines of their own."""
    path = next((path for path in folder.iterdir() if path.name.lower() == "config.txt"), None)
    words = [
        word for word in (path.read_text("utf-8-sig", errors="replace") if path else "").split() if word.strip("-")
    ]
    return {key.lower(): value for key, value in itertools.pairwise(words)}


def read(path: Path, request: Request) -> xr.DataArray:
    bands: dict[str, Any] = {}
    if path.suffix.lower() == ".data" and path.with_suffix(".dim").is_file():
        path = path.with_suffix(".dim")
    if path.suffix.lower() == ".dim":
        bands = {
            band.findtext("BAND_NAME", "").lower(): band for band in ElementTree.parse(path).iter("Spectral_Band_Info")
        }
    folder = _folder_with_planes(path.with_suffix(".data") if path.is_file() else path)
    (letter, files), *others = _planes_in(folder).items()
    if others:
        raise SpdflowError(
            f"{folder} holds both {letter} and {others[0][0]} planes. Put each set in a folder of its own."
        )
    n = max(2, *(int(digit) for name in files for digit in name[:2]))
    names = list(_CHANNELS) if letter == "S" else element_names(Packing(n, True))
    config, found = _config(folder), [files[name] for name in names if name in files]
    planes, shape, dtype, place = (_tiff_planes if found[0].suffix.lower().startswith(".tif") else _raw_planes)(
        found, config, letter
    )
    if lost := [name for name in names if name not in files]:
        size = math.prod(shape) * dtype.itemsize
        raise MissingFileError(
            f"{folder / (letter + lost[0] + found[0].suffix)} is missing. It should hold {size} bytes."
        )
    planes = [_scaled(plane, bands.get(file.stem.lower())) for plane, file in zip(planes, found, strict=True)]

    dim, dtype = "band" if letter == "S" else "element", np.result_type(dtype.newbyteorder("="), np.float32)
    sizes = {"y": shape[0], "x": shape[1], dim: len(names)}
    array = lazy_array(functools.partial(read_planes, planes, dtype), sizes, dtype, [folder, *found], request.chunks)
    if letter == "S":
        return on_map(array.assign_coords(band=list(_CHANNELS.values())), place)
    record = json.loads((folder / RECORD).read_text()) if (folder / RECORD).is_file() else {}
    check_version(folder, record)
    array.attrs = record.get("attrs", {}) | {key: config[key] for key in ("polarcase", "polartype") if key in config}
    return on_map(array.assign_coords(element=names).assign_attrs(kind=BY_LETTER[letter].name), place)


def _raw_planes(
    files: list[Path], config: dict[str, str], letter: str
) -> tuple[list[Plane], Any, np.dtype, dict[str, Any]]:
    """The planes, their shape and type, and attributes. A plane with no header is like the first that has one."""
    paths = {file: path for file in files if (path := envi_header.header_beside(file))}
    headers = {file: envi_header.read_header(path) for file, path in paths.items()}
    raws = {file: envi_header.raw_file(paths[file], header, file) for file, header in headers.items()}
    shapes = {raw.shape for raw in raws.values()}
    if {"nrow", "ncol"} <= config.keys():
        shapes.add((int(config["nrow"]), int(config["ncol"]), 1))
    if len(shapes) != 1:
        found = " and ".join("×".join(map(str, shape[:2])) for shape in sorted(shapes))
        cause = f"disagree on the size: {found}" if shapes else "are missing, so the size is unknown"
        raise SpdflowError(f"The headers and config.txt in {files[0].parent} {cause}.")
    shape = shapes.pop()[:2]
    check_sizes(files[0].parent, dict(zip("yx", shape, strict=True)))
    like = next(iter(raws.values()), RawFile(files[0], shape, np.dtype("<c8" if letter == "S" else "<f4")))
    stored = [replace(raws.get(file, like), path=file, shape=shape, axes=None) for file in files]
    for raw in stored:
        raw.check(exact=True)
    attrs = next(filter(None, map(envi_header.georeference, headers.values())), {})
    for file, header in headers.items():
        attrs |= (
            {"nodata": envi_header.number(file, header, "data ignore value")} if "data ignore value" in header else {}
        )
    return [Plane(raw.read) for raw in stored], shape, like.dtype, attrs


def _tiff_planes(files: list[Path], *_: Any) -> tuple[list[Plane], Any, np.dtype, dict[str, Any]]:
    from spdflow.io.formats import geotiff

    maps = [geotiff.read(file, Request()) for file in files]
    if odd := [
        file for file, plane in zip(files, maps, strict=True) if plane.shape != maps[0].shape or plane.ndim != 2
    ]:
        raise SpdflowError(f"{odd[0]} should be one band of {maps[0].shape[0]}×{maps[0].shape[1]} pixels.")
    return (
        [Plane(functools.partial(_tiff_plane, geotiff.read_box, f)) for f in files],
        maps[0].shape,
        maps[0].dtype,
        maps[0].attrs,
    )


def _tiff_plane(read_box: Any, path: Path, region: Any) -> np.ndarray:
    return read_box(path, None, (*region, slice(0, 1)))[..., 0]


def _scaled(plane: Plane, band: Any) -> Plane:
    """With the scale, offset and no-data value that a .dim file gives a band."""
    if band is None:
        return plane
    if band.findtext("LOG10_SCALED", "false").strip() == "true":
        raise SpdflowError(
            f"The band {band.findtext('BAND_NAME')} is stored as a logarithm. Export it from SNAP unscaled."
        )
    nodata = float(band.findtext("NO_DATA_VALUE", "nan")) if band.findtext("NO_DATA_VALUE_USED") == "true" else math.nan
    scale, shift = float(band.findtext("SCALING_FACTOR", "1")), float(band.findtext("SCALING_OFFSET", "0"))
    # SNAP's usual no-data value is 0, which an off-diagonal element may well be.
    return Plane(plane.read, scale, shift, math.nan if nodata == shift == 0 else nodata)


def foreign_files(folder: Path) -> list[str] | None:
    """What a folder holds besides what we wrote. None if it is not ours."""
    if not (folder / RECORD).is_file():
        return None
    return sorted(
        {path.name for path in folder.iterdir()} - {RECORD, *json.loads((folder / RECORD).read_text())["files"]}
    )


def write(obj: Labeled, folder: Path, writer: Writer) -> None:
    field = as_field(obj) if is_a(obj, Form.FIELD) else None
    if field is None or not packing_of(field).complex or packing_of(field).n > 9:
        raise SpdflowError(
            "A path with no extension is a PolSARpro folder, which holds complex matrices. Add one, such as .zarr."
        )
    axes, n, data = image_axes(field, "A PolSARpro folder"), packing_of(field).n, lazy(field)
    fields = envi_header.georeference_fields(transform_of(field, *(field.dims[axis] for axis in axes)), crs_of(field))
    fields |= {"data ignore value": field.attrs["nodata"]} if "nodata" in field.attrs else {}
    letter = kind_of(field).letter
    files = [
        RawFile(folder / f"{letter}{name}.bin", data.shape[:2], np.dtype("<f4"), 0, axes)
        for name in field["element"].values
    ]
    folder.mkdir(exist_ok=True)
    for file in files:
        file.create()
    writer.store([(data, functools.partial(write_planes, files))])

    # The size is written last, so that an unfinished folder cannot be opened.
    for file in files:
        header = envi_header.describing(file) | fields | {"band names": [file.path.name]}
        envi_header.write_header(folder / f"{file.path.name}.hdr", header)
    config = {
        "Nrow": data.shape[axes[0]],
        "Ncol": data.shape[axes[1]],
        "PolarCase": field.attrs.get("polarcase", "bistatic" if n == 4 else "monostatic"),
        "PolarType": field.attrs.get("polartype", "pp1" if n == 2 else "full"),
    }
    (folder / "config.txt").write_text(
        "---------\n".join(f"{key}\n{value}\n" for key, value in config.items()), "utf-8"
    )
    attrs = {key: value for key, value in plain(field.attrs).items() if key not in ("transform", "crs", "nodata")}
    listed = sorted({path.name for path in folder.iterdir()} - {RECORD})
    (folder / RECORD).write_text(
        json.dumps({"format_version": FORMAT_VERSION, "files": listed, "attrs": attrs}, indent=1)
    )
