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
from spdflow.blocks.recipes import Region
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.io.formats import gradient_files, volumes
from spdflow.io.formats.planes import Plane
from spdflow.io.formats.raw import RawFile, check_inflated, write_planes
from spdflow.io.formats.tensor_order import find_order, sampled
from spdflow.io.sources import Request, check_sizes, lazy_array
from spdflow.io.writing import Sink, Writer
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.arrays import as_view_of, lazy
from spdflow.model.conventions import TENSOR_CONVENTIONS, frame_found, frame_named, frame_words, in_frame
from spdflow.model.dims import pixel_dims
from spdflow.model.missing import ON_ZERO
from spdflow.model.placement.volumes import affine_of, length_unit, volume_coords
from spdflow.model.provenance import summary_of
from spdflow.model.schema import DIFFUSION, QUARTIC, element_names, float_type, is_a, kind_of, packing_of, record_of
from spdflow.model.types import Labeled

_SYMMETRIC = 1005  # The intent code of a symmetric matrix: its lower triangle, row by row, on the fifth axis.
_UNITS = {"m": 1, "mm": 2, "µm": 3}
_OURS, _QUARTIC = "spdflow ", "spdflow4 "  # Intent names, followed by the convention.
_ZERO_BACKGROUND = "spdflow map"  # One whose missing voxels are 0.
_FRAME = "frame "  # In `aux_file`, before a frame that is not the convention's.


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
    everything = RawFile(paths[0], image.shape, stored.dtype, stored.offset, spill=request.spill)
    first = replace(everything, shape=(*sizes.values(), count), axes=tuple(range(len(sizes) + 1))[::-1])
    is_packed = paths[0].suffix.lower() == ".gz"
    check_inflated(everything) if is_packed else everything.check()
    if is_scaled := (stored.slope, stored.inter) != (1, 0):
        request.applied.add("the slope and intercept")
    nodata = request.missing(None) if is_scaled else math.nan
    values = Plane(first.read, float(stored.slope), float(stored.inter), nodata)
    tables = gradient_files.beside(path) if count >= gradient_files.FEWEST_VOLUMES else []
    dtype = np.result_type(float_type(stored.dtype), np.complex64 if stored.dtype.kind == "c" else np.float32)
    dtype = dtype if is_scaled else stored.dtype

    def stack(order: Sequence[int], dim: str) -> xr.DataArray:
        reader, resident = functools.partial(_in_order, values, list(order)), everything.end * is_packed
        return lazy_array(reader, {**sizes, dim: len(order)}, dtype, paths + tables, request.chunks, resident=resident)

    intent, n = header["intent_name"].item().decode("latin-1"), math.isqrt(2 * count)
    is_symmetric = header["intent_code"] == _SYMMETRIC and Packing(n).size == count
    named = intent.partition(" ")[2] if intent.startswith((_OURS, _QUARTIC)) else None
    if count == 6 and dtype.kind != "c":
        patches = functools.cache(lambda: sampled(stack(range(6), "band").data))
        order = request.order or find_order(path, patches(), "ants" if is_symmetric else None, named)
        convention = lookup(TENSOR_CONVENTIONS, order, "order")
        axes = convention.axes
        if named == convention.name:  # Our own file, whose frame was settled when it was written.
            axes = header["aux_file"].item().decode("latin-1").partition(_FRAME)[2] or axes
        elif request.frame is None and not is_series:
            axes = frame_found([patch[..., convention.order] for patch in patches()], affine, axes)
            if axes != convention.axes:
                request.warn(
                    f"The tracts show that the tensors of {path.name} are on {frame_words(axes)}, not on "
                    f"{frame_words(convention.axes)}. Give frame to overrule that."
                )
        array = stack(convention.order, "element").assign_coords(element=element_names(Packing(3)))
        layout = {"axes": len(image.shape), "intent": int(header["intent_code"]), "frame": axes}
        array.attrs = {"kind": DIFFUSION.name, "convention": convention.name, "layout": layout}
        array.attrs["frame"] = frame_named(axes, affine)
    elif request.order is not None:
        raise SpdflowError(
            f"order is for 6 tensor components, but {path} has {count}. For a DWI series, use fit-tensors."
        )
    elif count == 15 and intent.startswith(_QUARTIC):
        array = stack(range(15), "element").assign_coords(element=quartic.NAMES)
        array.attrs = {"kind": QUARTIC.name, "convention": named, "frame": TENSOR_CONVENTIONS[str(named)].frame(affine)}
    elif is_symmetric:
        array = stack(_lower_order(n), "element").assign_coords(element=element_names(Packing(n)))
    else:
        array = stack(range(count), "band")
        array = array if count > 1 else xr.DataArray(columns(array.data, 0), dims=list(sizes)).rename(None)
        array = gradient_files.with_tables(array, tables) if tables else array
        array.attrs |= {ON_ZERO: 0} if intent == _ZERO_BACKGROUND else {}
    unit = {code: unit for unit, code in _UNITS.items()}.get(int(header["xyzt_units"]) % 8, "mm")
    array = array.assign_coords(volume_coords(affine, shape, unit)).assign_attrs(affine=affine, nifti=_kept(header))
    array.encoding["stored"] = [*shape[:2], *[1] * (array.ndim - 2)]  # A stack reads whole slices.
    return array


def _in_order(values: Plane, order: list[int], region: Region) -> np.ndarray:
    picks = np.array(order[region[-1]])
    block = values((*region[:-1], slice(picks.min(), picks.max() + 1)))
    return np.array(block if (np.diff(picks) == 1).all() else block[..., picks - picks.min()], order="C")


def _volumes(first: RawFile, count: int) -> list[RawFile]:
    return [replace(first, offset=first.offset + k * (first.end - first.offset)) for k in range(count)]


def _kept(header: nib.Nifti1Header) -> dict[str, Any]:
    """What other programs look for in a header, besides the affine."""
    kept: dict[str, object] = {name: int(header[name]) for name in ("sform_code", "qform_code", "xyzt_units")}
    kept |= {"timing": [float(header["pixdim"][4]), float(header["toffset"])]} if header["dim"][0] > 3 else {}
    return kept | ({"qform": header.get_qform().tolist()} if kept["qform_code"] else {})


outputs = volumes.paths_for


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    arrays = volumes.arrays_in(obj, "NIfTI")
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
    fourth = "time" if len(others := set(dims) - set("xyz")) != 1 or len(dims) < 4 else others.pop()
    space = [dim for dim in dims if dim != fourth]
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

    shape = [*(array.sizes[dim] for dim in space), array.sizes.get(fourth, 1), len(order)]
    if axes < 5 and (shape[3] == 1 or len(order) == 1):
        shape = shape[:3] + [n for n in shape[3:] if n > 1]
    header = _header(shape, dtype, affine, array)
    header["intent_code"], header["intent_p1"], header["intent_name"] = intent
    if is_a(array, Form.FIELD) and (own := record_of(array, "layout").get("frame")):
        header["aux_file"] = _FRAME + own if own != TENSOR_CONVENTIONS[intent[2].split()[1]].axes else ""
    in_file = tuple(dims.index(dim) for dim in [*space, fourth][: len(dims)])[::-1]
    files = _volumes(RawFile(path, data.shape[:-1], dtype, int(header["vox_offset"]), in_file), len(order))
    files[-1].create(header.binaryblock)
    return data, functools.partial(write_planes, [files[k] for k in order])


def _arranged(array: xr.DataArray, affine: np.ndarray) -> tuple[xr.DataArray, Sequence[int], int, tuple[int, int, str]]:
    """The array in the file's frame, where each value goes, the file's number of axes, and its intent."""
    if not is_a(array, Form.FIELD):
        return array, range(array.sizes.get("band", 1)), 4, (0, 0, _ZERO_BACKGROUND * (ON_ZERO in array.attrs))
    n = packing_of(array).n
    if n != 3 and kind_of(array) != QUARTIC:
        return array, _lower_order(n), 5, (_SYMMETRIC, n, "")
    name = array.attrs.get("convention")
    convention = TENSOR_CONVENTIONS[name if name in ("fsl", "mrtrix") else "ants"]
    array = in_frame(array, frame_named(record_of(array, "layout").get("frame", convention.axes), affine))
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
