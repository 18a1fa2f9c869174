"""NIfTI: tensors in any component order, diffusion-weighted series, masks and maps."""

import functools
import gzip
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import nibabel as nib
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import columns, with_last_axis
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.io.formats.planes import Plane, read_planes
from spdflow.io.formats.raw import RawFile, check_inflated, write_planes
from spdflow.io.formats.tensor_order import find_order
from spdflow.io.sources import Request, check_sizes, lazy_array
from spdflow.io.writing import Sink, Writer, one_array
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.conventions import TENSOR_CONVENTIONS, in_frame
from spdflow.model.grids import as_view_of, lazy, pixel_dims
from spdflow.model.placement import affine_of, length_unit, volume_coords
from spdflow.model.provenance import summary_of
from spdflow.model.schema import DIFFUSION, QUARTIC, element_names, float_type, is_a, kind_of, packing_of, record_of
from spdflow.model.types import Labeled

_SYMMETRIC = 1005  # The intent code of a symmetric matrix: its lower triangle, row by row, on the fifth axis.
_UNITS = {"m": 1, "mm": 2, "µm": 3}
_OURS, _QUARTIC = "spdflow ", "spdflow4 "  # Intent names, followed by the convention.


def _lower_order(n: int) -> list[int]:
    return [j * (j + 1) // 2 + i for i, j, _ in Packing(n).entries]


def read(path: Path, request: Request) -> xr.DataArray:
    image = nib.load(path)
    if not isinstance(image, nib.Nifti1Pair):
        raise SpdflowError(f"{path} is ANALYZE, which does not say left from right. Convert it to NIfTI.")
    paths = list(
        dict.fromkeys(Path(image.file_map[key].filename) for key in ("image", "header") if key in image.file_map)
    )
    header, stored, affine = image.header, image.dataobj, image.affine
    if len(image.shape) > 5 or stored.dtype.kind not in "iufc" or not abs(np.linalg.det(affine)) > 0:
        raise SpdflowError(
            f"{path} is not a volume of numbers with a valid affine: it is {image.shape}, {stored.dtype}."
        )
    shape = (*image.shape, 1, 1, 1, 1)[:5]
    is_series = shape[3] > 1 and shape[4] > 1
    sizes = dict(zip(("x", "y", "z", "time")[: 3 + is_series], shape, strict=False))
    count = shape[4] if is_series else shape[3] * shape[4]
    check_sizes(path, {**sizes, "band": count})
    first = RawFile(paths[0], tuple(sizes.values()), stored.dtype, stored.offset, tuple(range(len(sizes)))[::-1])
    everything = RawFile(paths[0], image.shape, stored.dtype, stored.offset)
    check_inflated(everything) if paths[0].suffix.lower() == ".gz" else everything.check()
    if is_scaled := (stored.slope, stored.inter) != (1, 0):
        request.applied.add("the slope and intercept")
    nodata = request.missing(None) if is_scaled else math.nan
    planes = [Plane(file.read, float(stored.slope), float(stored.inter), nodata) for file in _volumes(first, count)]
    dtype = np.result_type(float_type(stored.dtype), np.complex64 if stored.dtype.kind == "c" else np.float32)
    dtype = dtype if is_scaled else stored.dtype

    def stack(order: Sequence[int], dim: str) -> xr.DataArray:
        reader = functools.partial(read_planes, [planes[k] for k in order], dtype)
        return lazy_array(reader, {**sizes, dim: len(order)}, dtype, paths, request.chunks)

    intent, n = header["intent_name"].item().decode("latin-1"), math.isqrt(2 * count)
    is_symmetric = header["intent_code"] == _SYMMETRIC and Packing(n).size == count
    named = intent.partition(" ")[2] if intent.startswith((_OURS, _QUARTIC)) else None
    if count == 6 and dtype.kind != "c":
        order = request.order or find_order(path, stack(range(6), "band").data, "ants" if is_symmetric else None, named)
        convention = lookup(TENSOR_CONVENTIONS, order, "order")
        array = stack(convention.order, "element").assign_coords(element=element_names(Packing(3)))
        layout = {"axes": len(image.shape), "intent": int(header["intent_code"])}
        array.attrs = {"kind": DIFFUSION.name, "convention": convention.name, "layout": layout}
    elif request.order is not None:
        raise SpdflowError(
            f"order is for 6 tensor components, but {path} has {count}. For a DWI series, use fit-tensors."
        )
    elif count == 15 and intent.startswith(_QUARTIC):
        array = stack(range(15), "element").assign_coords(element=quartic.NAMES)
        array.attrs = {"kind": QUARTIC.name, "convention": named}
    elif is_symmetric:
        array = stack(_lower_order(n), "element").assign_coords(element=element_names(Packing(n)))
    else:
        array = stack(range(count), "band")
        array = array if count > 1 else xr.DataArray(columns(array.data, 0), dims=list(sizes)).rename(None)
    if "convention" in array.attrs:
        array.attrs["frame"] = TENSOR_CONVENTIONS[array.attrs["convention"]].frame(affine)
    unit = {code: unit for unit, code in _UNITS.items()}.get(int(header["xyzt_units"]) % 8, "mm")
    return array.assign_coords(volume_coords(affine, shape, unit)).assign_attrs(
        affine=affine.tolist(), nifti=_kept(header)
    )


def _volumes(first: RawFile, count: int) -> list[RawFile]:
    return [replace(first, offset=first.offset + k * (first.end - first.offset)) for k in range(count)]


def _kept(header: nib.Nifti1Header) -> dict[str, Any]:
    """What other programs look for in a header, besides the affine."""
    kept: dict[str, Any] = {name: int(header[name]) for name in ("sform_code", "qform_code", "xyzt_units")}
    kept |= {"timing": [float(header["pixdim"][4]), float(header["toffset"])]} if header["dim"][0] > 3 else {}
    return kept | ({"qform": header.get_qform().tolist()} if kept["qform_code"] else {})


def outputs(obj: Labeled, path: Path) -> list[Path]:
    """A dataset of maps goes into one file each, as FSL writes them: maps_fa.nii.gz, maps_md.nii.gz."""
    at = path.name.lower().rindex(".nii")
    return (
        [path.with_name(f"{path.name[:at]}_{name}{path.name[at:]}") for name in obj] if is_a(obj, Form.MAPS) else [path]
    )


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    arrays = [
        one_array(array, "NIfTI")
        for array in ([obj[name].assign_attrs(obj.attrs) for name in obj] if is_a(obj, Form.MAPS) else [obj])
    ]
    paths, is_packed = outputs(obj, path), path.suffix.lower() == ".gz"
    raws = [writer.scratch / f"{i}.nii" for i in range(len(paths))] if is_packed else paths
    writer.store([_begin(array, raw) for array, raw in zip(arrays, raws, strict=True)])
    for raw, packed in zip(raws, paths if is_packed else [], strict=False):
        with raw.open("rb") as source, gzip.GzipFile(packed, "wb", compresslevel=1, mtime=0) as target:
            shutil.copyfileobj(source, target)


def _begin(array: xr.DataArray, path: Path) -> tuple[da.Array, Sink]:
    """Write the header. Return the data, and the function that writes a block of it."""
    lost = [d for d in "xyz" if d in array.coords and d not in array.dims and "affine" in array.attrs]
    array = as_view_of(array, array.expand_dims(lost))
    dims = pixel_dims(array)
    space = [dim for dim in dims if dim != "time"]
    if len(space) > 3 or (is_a(array, Form.FIELD) and (packing_of(array).complex or packing_of(array).is_diagonal)):
        raise SpdflowError(
            "NIfTI holds real values in up to three spatial dims, and no radar field. Save this as .zarr."
        )
    # Without an affine, the array's axes are the file's, whatever their names.
    space = sorted(space, key=str) if "affine" in array.attrs and set(space) <= set("xyz") else space
    array = as_view_of(array, array.expand_dims(padding := [f"padding{i}" for i in range(3 - len(space))]))
    space, dims = [*space, *padding], pixel_dims(array)
    affine = affine_of(array, space)
    array, order, axes, intent = _arranged(array, affine)
    data = lazy(array) if array.ndim > len(dims) else with_last_axis(lazy(array))
    dtype = (
        float_type(data.dtype) if is_a(array, Form.FIELD) else np.dtype(np.uint8 if data.dtype == bool else data.dtype)
    )

    shape = [*(array.sizes[dim] for dim in space), array.sizes.get("time", 1), len(order)]
    if axes < 5 and (shape[3] == 1 or len(order) == 1):
        shape = shape[:3] + [n for n in shape[3:] if n > 1]
    header = _header(shape, dtype, affine, array)
    header["intent_code"], header["intent_p1"], header["intent_name"] = intent
    in_file = tuple(dims.index(dim) for dim in [*space, "time"][: len(dims)])[::-1]
    files = _volumes(RawFile(path, data.shape[:-1], dtype, int(header["vox_offset"]), in_file), len(order))
    files[-1].create(header.binaryblock)
    return data, functools.partial(write_planes, [files[k] for k in order])


def _arranged(array: xr.DataArray, affine: np.ndarray) -> tuple[xr.DataArray, Sequence[int], int, tuple[int, int, str]]:
    """The array in the file's frame, where each value goes, the file's number of axes, and its intent."""
    if not is_a(array, Form.FIELD):
        return array, range(array.sizes.get("band", 1)), 4, (0, 0, "")
    n = packing_of(array).n
    if n != 3 and kind_of(array) != QUARTIC:
        return array, _lower_order(n), 5, (_SYMMETRIC, n, "")
    name = array.attrs.get("convention")
    convention = TENSOR_CONVENTIONS[name if name in ("fsl", "mrtrix") else "ants"]
    array = in_frame(array, convention.frame(affine))
    if kind_of(array) == QUARTIC:
        return array, range(15), 4, (0, 0, _QUARTIC + convention.name)
    standard = {"axes": 5, "intent": _SYMMETRIC} if convention.name == "ants" else {"axes": 4, "intent": 0}
    layout = record_of(array, "layout") or standard
    if layout["intent"] == _SYMMETRIC and convention.name != "ants":  # That header was wrong: do not pass it on.
        layout = standard
    intent = layout["intent"], 3 * (layout["intent"] == _SYMMETRIC), _OURS + convention.name
    return array, convention.order, layout["axes"], intent


def _header(shape: list[int], dtype: np.dtype, affine: np.ndarray, array: xr.DataArray) -> nib.Nifti1Header:
    header = nib.Nifti1Header() if max(shape) < 2**15 else nib.Nifti2Header()
    kept = record_of(array, "nifti") or {"sform_code": 1, "qform_code": 1, "xyzt_units": _UNITS[length_unit(array)]}
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    has_moved = not np.allclose(affine, before := affine_of(array, ()))
    qform = np.array(kept["qform"]) @ np.linalg.solve(before, affine) if "qform" in kept else affine
    header.set_qform(qform, kept["qform_code"])
    header.set_sform(affine, kept["sform_code"] or 2 * (has_moved and not kept["qform_code"]))
    header["xyzt_units"], header["vox_offset"] = kept["xyzt_units"], header.sizeof_hdr + 4
    header["pixdim"][4], header["toffset"] = kept.get("timing", (1, 0))
    header["descrip"] = summary_of(array).encode()[:79]
    return header
