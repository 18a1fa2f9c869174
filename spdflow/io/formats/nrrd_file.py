"""NRRD: tensors of 6, 7 or 9 values with their measurement frame,
series with their gradients, and maps. A file is read whole."""

import codecs
import functools
import math
import os
import re
from pathlib import Path
from typing import Any

import dask.array as da
import nrrd
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import as_type, columns, joined_columns, map_pixels, with_last_axis
from spdflow.blocks.recipes import Region, rechunked
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io.formats import gradient_files, volumes
from spdflow.io.formats.packed import Spill, whole
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request, check_fits, lazy_array
from spdflow.io.writing import Writer
from spdflow.kernels.backend.packing import Packing
from spdflow.model.arrays import lazy, transposed
from spdflow.model.conventions import nearest_rotation
from spdflow.model.cubes import LENGTHS
from spdflow.model.dims import pixel_dims
from spdflow.model.fields import from_matrices, mixed
from spdflow.model.missing import ON_ZERO
from spdflow.model.placement.volumes import affine_of, length_unit, volume_coords
from spdflow.model.provenance import summary_of
from spdflow.model.schema import DIFFUSION, element_names, float_type, is_a, matrix_of, packing_of, record_of
from spdflow.model.types import Labeled

# For each kind, where xx, xy, xz, yy, yz and zz lie. The masked kinds start with a confidence.
_KINDS = {
    "3D-symmetric-matrix": (6, [0, 1, 2, 3, 4, 5]),
    "3D-masked-symmetric-matrix": (7, [1, 2, 3, 4, 5, 6]),
    "3D-matrix": (9, [0, 1, 2, 4, 5, 8]),
    "3D-masked-matrix": (10, [1, 2, 3, 5, 6, 9]),
}
_TO_RAS = {
    "left-posterior-superior": (-1, -1, 1),
    "lps": (-1, -1, 1),
    "left-anterior-superior": (-1, 1, 1),
    "las": (-1, 1, 1),
}


def _lines(path: Path) -> tuple[list[str], int]:
    """Return the header's lines, decoded as a file's name is since one may hold that, and where the data starts."""
    with path.open("rb") as file:
        lines = []
        while line := file.readline(2**16).strip():
            lines.append(os.fsdecode(line.removeprefix(codecs.BOM_UTF8)))
        return lines, file.tell()


def _header(path: Path) -> tuple[dict[str, Any], int]:
    """Return the fields, and where the data starts. NRRD ignores letter case, and pynrrd does not."""
    (magic, *lines), start = _lines(path)
    fields = [magic.upper()]
    for line in lines:
        name, _, value = line.partition(":")
        name = name.strip().lower()
        if not value.startswith("="):  # pynrrd would take the key `space:=` for a second field `space:`.
            fields.append(f"{name}: {value if name in ('data file', 'datafile', 'space') else value.lower()}")
    return nrrd.read_header(fields), start


def _load(path: Path) -> np.ndarray:
    """With the values of a voxel last."""
    header, start = _header(path)
    check_fits(path, math.prod(header["sizes"].tolist()) * 4)
    with path.open("rb") as file:
        file.seek(start)
        data = nrrd.read_data(header, file, str(path))
    return np.moveaxis(data, _value_axis(header), -1) if data.ndim == 4 else data[..., None]


def _value_axis(header: dict[str, Any]) -> int:
    """Find the axis that is not in space: the one with no direction, another kind or no spacing, or the first."""
    clues = (
        [np.isnan(direction).all() for direction in header.get("space directions", ())],
        [kind not in ("space", "domain") for kind in header.get("kinds", ())],
        [np.isnan(spacing) for spacing in header.get("spacings", ())],
    )
    return next((clue.index(True) for clue in clues if clue.count(True) == 1), 0)


def _keys(path: Path) -> dict[str, str]:
    pairs = [line.split(":=", maxsplit=1) for line in _lines(path)[0] if ":=" in line]
    return {key.strip().lower(): value.strip() for key, value in pairs}


def _read(path: Path, spill: Spill | None, picks: list[int], region: Region) -> np.ndarray:
    return whole(_load, path, spill)[region[:-1]][..., picks[region[-1]]]


def _millimeters(path: Path, header: dict[str, Any]) -> np.ndarray:
    """The unit of each axis of space."""
    units = header.get("space units") or [unit for unit in header.get("units", ()) if unit][-3:] or ["mm"] * 3
    found = (next((nm for name, nm in LENGTHS.items() if re.fullmatch(name, (u or "mm").lower())), None) for u in units)
    if None in (sizes := list(found)):
        raise SpdflowError(f"{path} gives its space in {' '.join(units)}, which is no unit of length.")
    return np.array(sizes) / 1e6


def read(path: Path, request: Request) -> xr.DataArray:
    header = _header(path)[0]
    if header["dimension"] not in (3, 4):
        raise SpdflowError(f"{path} has {header['dimension']} axes, but a volume has 3, or 4 with its components.")
    data, space = whole(_load, path, request.spill), header.get("space", "right-anterior-superior")
    signs, affine = np.array(_TO_RAS.get(space.lower(), (1, 1, 1))), np.eye(4)
    spacings = np.array(header.get("spacings", [1.0] * 3))
    directions = np.array(header.get("space directions", np.diag(spacings[np.isfinite(spacings)])), float)
    affine[:3, :3] = directions[np.isfinite(directions).all(axis=1)].T * signs[:, None]
    affine[:3, 3] = header.get("space origin", 0) * signs
    affine[:3] *= _millimeters(path, header)[:, None]
    detached = header.get("data file") or header.get("datafile")

    def stack(picks: list[int], dim: str) -> xr.DataArray:
        sizes = dict(zip(("x", "y", "z", dim), (*data.shape[:3], len(picks)), strict=True))
        paths = [path, path.parent / detached] if detached else [path]
        reader = functools.partial(_read, path, request.spill, picks)
        return lazy_array(reader, sizes, data.dtype, paths, request.chunks, resident=data.nbytes)

    count = data.shape[-1]
    stated = header["kinds"][_value_axis(header)] if "kinds" in header else "???"
    kind = next((k for k, (size, _) in _KINDS.items() if size == count and stated in (k.lower(), "???", "none")), None)
    keys = _keys(path)
    frame = nearest_rotation(np.array(header.get("measurement frame", np.eye(3))).T) * signs[:, None]
    if "dwmri_b-value" in keys:
        array = gradient_files.with_keys(stack(list(range(count)), "band"), keys).assign_attrs(frame=frame)
    elif kind is None:
        array = stack(list(range(count)), "band")
        array = array if count > 1 else xr.DataArray(columns(array.data, 0), dims=list("xyz")).rename(None)
        array.attrs |= {ON_ZERO: 0} if "spdflow background" in keys else {}
    else:
        if count >= 9:
            from_matrices(data[..., -9:].reshape(-1, 3, 3))  # Refuses matrices that are not symmetric.
        array = stack(_KINDS[kind][1], "element").assign_coords(element=element_names(Packing(3)))
        if "masked" in kind:
            array.coords["confidence"] = (
                list("xyz"),
                rechunked(columns(stack([0], "band").data, 0), array.data.chunks[:3]),
            )
        array.attrs = {
            "kind": DIFFUSION.name,
            "convention": "nrrd",
            "frame": frame,
            "nrrd": {"kind": kind, "space": space},
        }
    return array.assign_coords(volume_coords(affine, data.shape)).assign_attrs(affine=affine.tolist())


def outputs(obj: Labeled, path: Path) -> list[Path]:
    paths = volumes.paths_for(obj, path)
    return [*paths, *(each.with_suffix(".raw.gz") for each in paths if path.suffix.lower() == ".nhdr")]


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    """The workers fill a raw file for each output, which pynrrd then packs."""
    arrays = volumes.arrays_in(obj, "NRRD")
    drafts = [_draft(array, writer.scratch / f"{i}.raw") for i, array in enumerate(arrays)]
    writer.store([(data, raw.write) for data, raw, _ in drafts])
    for (_, raw, header), own in zip(drafts, volumes.paths_for(obj, path), strict=True):
        stored = np.memmap(raw.path, raw.dtype, "r", shape=tuple(raw.shape[axis] for axis in raw.axes or ()))
        packed = writer.scratch / f"packed{own.suffix.lower()}"  # pynrrd can put only an ASCII name in a header.
        nrrd.write(str(packed), stored.T, header, compression_level=1)
        with packed.open("r+b") as file:  # pynrrd notes the time, so no two runs would give the same bits.
            start = re.sub(rb"(?<=\n#) on \d.*", lambda found: b" " * len(found[0]), file.read(128))
            file.seek(0)
            file.write(start)
        if packed.suffix == ".nhdr":
            data_file = packed.with_suffix(".raw.gz").replace(own.with_suffix(".raw.gz"))
            packed.write_bytes(packed.read_bytes().replace(b"packed.raw.gz", os.fsencode(data_file.name), 1))
        packed.replace(own)


def _draft(array: xr.DataArray, path: Path) -> tuple[da.Array, RawFile, dict[str, object]]:
    dims = pixel_dims(array)
    if len(dims) != 3 or array.dtype.kind == "c" or (is_a(array, Form.FIELD) and packing_of(array) != Packing(3)):
        raise SpdflowError("NRRD is for a 3-D volume of numbers or of real 3×3 tensors. Save this as .zarr or NIfTI.")
    space = sorted(dims, key=str) if "affine" in array.attrs and set(dims) == set("xyz") else list(dims)
    layout = record_of(array, "nrrd") or {"kind": "3D-masked-symmetric-matrix", "space": "right-anterior-superior"}
    signs, affine = np.array(_TO_RAS.get(layout["space"].lower(), (1, 1, 1))), affine_of(array, space)
    header = {"space": layout["space"], "kinds": ["space"] * 3, "encoding": "gzip"}
    header["space units"] = [length_unit(array).replace("µ", "u")] * 3
    header |= {"space directions": affine[:3, :3].T * signs, "space origin": affine[:3, 3] * signs}
    header |= {"spdflow": summary.encode("ascii", "replace").decode()} if (summary := summary_of(array)) else {}
    header |= {"spdflow background": "0"} if ON_ZERO in array.attrs else {}
    data = lazy(array)
    if data.ndim > 3:
        header["kinds"] = [layout["kind"] if is_a(array, Form.FIELD) else "list", *header["kinds"]]
        header["space directions"] = np.vstack([np.full(3, np.nan), header["space directions"]])
    if is_a(array, Form.FIELD) or "frame" in array.attrs:
        header["measurement frame"] = matrix_of(array, "frame", nearest_rotation(affine[:3, :3])).T * signs
    data = _components(array, data, layout["kind"]) if is_a(array, Form.FIELD) else data
    axes = (*(dims.index(dim) for dim in space[::-1]), *range(3, data.ndim))
    raw = RawFile(path, data.shape, np.dtype(np.uint8 if data.dtype == bool else data.dtype), 0, axes)
    raw.create()
    return data, raw, header


def _components(field: xr.DataArray, data: da.Array, kind: str) -> da.Array:
    data = as_type(data, float_type(data.dtype))
    if "symmetric" not in kind:
        data = mixed(data, Packing(3).unpack(np.eye(6)).reshape(6, 9))
    if "masked" not in kind:
        return data
    confidence = map_pixels(_is_present, [data], (), bool)
    if "confidence" in field.coords:
        confidence = lazy(transposed(field["confidence"], *pixel_dims(field)), data.chunks[:-1])
    return joined_columns([with_last_axis(as_type(confidence, data.dtype)), data])


def _is_present(block: np.ndarray) -> np.ndarray:
    return np.isfinite(block).all(axis=-1) & block.any(axis=-1)
