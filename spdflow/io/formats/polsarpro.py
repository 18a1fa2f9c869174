"""PolSARpro folders, with a file for each plane of C or T or each channel of S2."""

import functools
import itertools
import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read, Region
from spdflow.catalog.forms import Form
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.formats import envi_header
from spdflow.io.formats.planes import Plane, elements_needed, read_masked, read_planes
from spdflow.io.formats.raw import RawFile, write_planes
from spdflow.io.sources import Request, check_sizes, lazy_array
from spdflow.io.writing import FORMAT_VERSION, PLACE_AND_NODATA, Writer, check_version, image_axes, plain
from spdflow.model.arrays import lazy
from spdflow.model.fields import as_field
from spdflow.model.missing import nodata_of
from spdflow.model.placement.maps import on_map
from spdflow.model.schema import BY_LETTER, is_a, kind_of, packing_of
from spdflow.model.types import Labeled

RECORD, _MASK = "spdflow.json", "mask_valid_pixels.bin"
_PLANE = re.compile(r"([cts])(\d\d(?:_real|_imag)?)\.(bin|img|tiff?)", re.IGNORECASE)
_CHANNELS = {"11": "HH", "12": "HV", "21": "VH", "22": "VV"}
_Stored = tuple[list[Plane], tuple[int, ...], np.dtype, dict[str, Any]]  # With their shape, type and attributes.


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
    folder = _folder_with_planes(path)
    (letter, files), *others = _planes_in(folder).items()
    if others:
        raise SpdflowError(
            f"{folder} holds both {letter} and {others[0][0]} planes. Put each set in a folder of its own."
        )
    names = list(_CHANNELS) if letter == "S" else elements_needed(files)
    config, found = _config(folder), [files[name] for name in names if name in files]
    if letter == "S" and len(files) == 2 and config.get("polartype", "").lower() != "full":
        names = [name for name in names if name in files]
    is_tiff = found[0].suffix.lower().startswith(".tif")
    planes, shape, dtype, place = _tiff_planes(found, request) if is_tiff else _raw_planes(found, config, letter)
    if lost := [name for name in names if name not in files]:
        size = math.prod(shape) * dtype.itemsize
        raise MissingFileError(
            f"{folder / (letter + lost[0] + found[0].suffix)} is missing. It should hold {size} bytes."
        )

    dim, dtype = "band" if letter == "S" else "element", np.result_type(dtype.newbyteorder("="), np.float32)
    sizes = {"y": shape[0], "x": shape[1], dim: len(names)}
    described = [f for f in sorted(folder.iterdir()) if f.name.lower().endswith((".hdr", "config.txt", RECORD, _MASK))]
    reader: Read = functools.partial(read_planes, planes, dtype)
    for mask in (RawFile(f, shape, np.dtype("<f4")) for f in folder.iterdir() if f.name.lower() == _MASK):
        if mask.path.stat().st_size != mask.end:
            request.applied.add(f"not {mask.path.name}, which is for another size")
            continue
        reader = functools.partial(read_masked, reader, functools.partial(_is_valid, mask))
        request.applied.add(mask.path.name)
    array = lazy_array(reader, sizes, dtype, [folder, *found, *described], request.chunks)
    if letter == "S":
        return on_map(array.assign_coords(band=[_CHANNELS[name] for name in names]), place)
    record = json.loads((folder / RECORD).read_text()) if (folder / RECORD).is_file() else {}
    check_version(folder, record)
    array.attrs = record.get("attrs", {}) | {key: config[key] for key in ("polarcase", "polartype") if key in config}
    return on_map(array.assign_coords(element=names).assign_attrs(kind=BY_LETTER[letter].name), place)


def _raw_planes(files: list[Path], config: dict[str, str], letter: str) -> _Stored:
    """A plane with no header is like the first that has one."""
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
    # In a folder of ours, a header that does not say how it rotates is from spdflow 0.2.
    default = {envi_header.ROTATION_KEY: "gdal"} if (files[0].parent / RECORD).is_file() else {}
    places = (envi_header.georeference(default | header) for header in headers.values())
    attrs = next(filter(None, places), {})
    for file, header in headers.items():
        attrs |= (
            {"nodata": envi_header.number(file, header, "data ignore value")} if "data ignore value" in header else {}
        )
    return [Plane(raw.read) for raw in stored], shape, like.dtype, attrs


def _tiff_planes(files: list[Path], request: Request) -> _Stored:
    from spdflow.io.formats import geotiff

    planes, maps = [], [geotiff.read(file, Request()) for file in files]
    for path, image in zip(files, maps, strict=True):
        if image.shape != maps[0].shape or image.ndim != 2:
            raise SpdflowError(f"{path} should be one band of {maps[0].shape[0]}×{maps[0].shape[1]} pixels.")
        with geotiff.opened(path) as file:
            planes.append(Plane(functools.partial(geotiff.read_band, geotiff.values_of(path, file, request)[0], 0)))
    attrs = {key: value for key, value in maps[0].attrs.items() if key != "band_name"}
    return planes, maps[0].shape, maps[0].dtype, attrs


def _is_valid(mask: RawFile, region: Region) -> np.ndarray:
    return mask.read(region) != 0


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
    fields = envi_header.georeference_fields(field)
    fields |= {} if math.isnan(nodata_of(field)) else {"data ignore value": nodata_of(field)}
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
    attrs = {key: value for key, value in plain(field.attrs).items() if key not in PLACE_AND_NODATA}
    listed = sorted({path.name for path in folder.iterdir()} - {RECORD})
    (folder / RECORD).write_text(
        json.dumps({"format_version": FORMAT_VERSION, "files": listed, "attrs": attrs}, indent=1)
    )
