"""`open` and `save`."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from spdflow.blocks.workers import checked_workers
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, SpdflowWarning
from spdflow.io import formats, stacks, stated
from spdflow.io.dates import date_in
from spdflow.io.formats import tables
from spdflow.io.formats.packed import Spill
from spdflow.io.powers import SCALES, powers_in
from spdflow.io.read_errors import reading
from spdflow.io.sources import Request, check_unchanged, is_remote, sources_of, states_of
from spdflow.io.staging import Stage
from spdflow.io.writing import Writer
from spdflow.model.conventions import in_convention, in_plain_axes
from spdflow.model.fields import as_field
from spdflow.model.grids import with_values
from spdflow.model.provenance import sign
from spdflow.model.schema import form_of, is_a, is_tensors, nodata_of
from spdflow.model.types import Chunks, FilePath, Labeled, Location, Result


def open(
    path: FilePath | Sequence[FilePath],
    *,
    order: str | None = None,
    chunks: Chunks = "auto",
    dim: str | None = None,
    kind: str | None = None,
    frame: str | None = None,
    variable: str | None = None,
    nodata: float | None = None,
    wavelengths: Sequence[float] | None = None,
) -> Labeled:
    """Open a field, a cube, a map or a saved result, lazily.

    Parameters
    ----------
    path
        A file, a Zarr store (also `s3://`), or a PolSARpro folder. Or a list or a pattern of them, such as `*.tif`.
    order
        The component order of a NIfTI tensor file: `fsl`, `ants` or `mrtrix`. By default the data decides.
    chunks
        "auto", a side in pixels, one side for each spatial dim, or sides by dim name.
    dim
        Stack the files along it, on one grid and in one frame. Along `time` they are sorted by their dates. Files that
        are named for a polarization, such as `a_VV.tif` and `a_VH.tif`, join as one scene, with or without `dim`.
    kind, frame, nodata
        State what the file does not, or overrule it: what its matrices are, the axes of tensors or gradients
        (`voxel`, `fsl` or `world`), and the stored value that marks a missing pixel. For backscatter, `kind` is
        `radar-power`, `radar-amplitude` or `radar-db`.
    variable
        One of several in a NetCDF, HDF5, Zarr or MATLAB file, a scene of a SNAP stack, or a NISAR frequency.
    wavelengths
        Keep only the bands from the least to the most, in nm.

    Returns
    -------
    A DataArray for a field (..., element), a cube (..., band) or a map, and a Dataset for a result of several parts.

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/cube.npy", np.ones((40, 60, 5)))
    ...     open(f"{folder}/cube.npy", chunks=20).chunks
    ((20, 20), (20, 20, 20), (5,))
    """
    if not isinstance(nodata, Real | None):
        raise SpdflowError(f"nodata must be a number, not {nodata!r}.")
    request, paths = Request(chunks, order, variable, nodata, frame), stacks.listed(path)
    source = paths[0] if paths else formats.located(cast(FilePath, path))
    each = replace(request, chunks="auto", spill=Spill()) if paths else request
    read = [_read(file, replace(each), kind, wavelengths) for file in paths or [source]]
    layers = [layer for _, own in read for layer in own]
    if paths or any(layer.band for layer in layers) or (dim is not None and dim not in layers[0].image.dims):
        if odd := next((layer for layer in layers if isinstance(layer.image, xr.Dataset)), None):
            raise SpdflowError(f"{odd.path} holds several maps, which do not stack. Choose one with variable.")
        is_dated = dim is None and not paths and len({date_in([layer.band]) for layer in layers}) > 1
        obj = stacks.assembled(layers, "time" if is_dated else dim, chunks, read[0][0])
    else:
        obj = layers[0].image
    for note in request.warnings:
        warnings.warn(note, SpdflowWarning, stacklevel=2)
    obj = obj.assign_attrs(notes=request.warnings) if request.warnings else obj
    obj.encoding = {"inputs": [*map(str, paths or [source]), *sources_of(obj)]}
    sign(obj, [obj], None)
    obj.encoding |= {"source": str(source), "applied": sorted(request.applied), "warnings": request.warnings}
    for name in obj.coords:  # xarray's arithmetic keeps their encoding, and drops the array's.
        obj.coords[name].encoding["inputs"] = obj.encoding["inputs"]
    return obj


def _read(
    path: Location, request: Request, kind: str | None, wavelengths: Sequence[float] | None
) -> tuple[Sequence[int] | None, list[stacks.Layer]]:
    """The shape of a file's own chunks, and its image or each of its radar powers."""
    found = formats.to_read(path)
    if request.order is not None and found.name != "NIfTI":
        raise SpdflowError(f"order is for NIfTI tensor files. {found.name} states its own, so leave it out.")
    with reading(path):
        obj = found.module.read(path, request)
    if request.variable is not None:
        raise SpdflowError(f"variable chooses among several images, but {path} has one. Leave it out.")
    stored, scale = obj.encoding.get("stored"), SCALES.get(str(kind).lower())
    is_raw = found.holds_backscatter and not obj.encoding.get("is_ours") and kind is None
    if is_a(obj, Form.MAP, Form.CUBE) and (scale or is_raw) and (powers := powers_in(obj, Path(path), request, scale)):
        return stored, [stacks.Layer(one, str(path), name * is_a(obj, Form.CUBE)) for name, one in powers.items()]
    obj = obj if kind is None else stated.with_kind(obj, kind)
    obj = obj if request.frame is None else stated.with_frame(obj, request.frame)
    obj = obj if request.nodata is None else stated.with_nodata(obj, float(request.nodata))
    obj = obj if wavelengths is None else stated.within(obj, wavelengths)
    return stored, [stacks.Layer(obj, str(path))]  # type: ignore[arg-type]


def save(obj: Result, path: FilePath, *, convention: str | None = None, overwrite: bool = False) -> None:
    """Compute an array or a result chunk by chunk, and write it in the format that the extension names.

    Parameters
    ----------
    obj
        A field, a cube, a map, a result or a table.
    path
        With no extension, it is a PolSARpro folder.
    convention
        `fsl`, `ants`, `mrtrix` or `nrrd` for tensors, and `C3`, `T3`, `C4` or `T4` for radar. By default it is kept,
        or if the format cannot state it, it is the one that `open` assumes.
    overwrite
        Replace an earlier output. The input, and a folder that is not a result, are never replaced.

    Returns
    -------
    Nothing. The output appears only once it is whole.

    Examples
    --------
    >>> import tempfile, spdflow as spd
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(spd.from_matrices([[[2.0, 1.0], [1.0, 3.0]]]), f"{folder}/field.zarr")
    ...     open(f"{folder}/field.zarr").values
    array([[2., 1., 3.]])
    """
    if not isinstance(obj, Result):
        raise SpdflowError(
            f"save takes an xarray object or a table, not {type(obj).__name__}. For matrices, use from_matrices."
        )
    stage = stage_for(path, overwrite)
    stage.inputs = sources_of(obj)
    with stage.claimed(), checked_workers([*stage.inputs, stage.mark_for_workers()]):
        states = states_of(stage.inputs)
        write(obj, stage, convention, Writer(stage.scratch))
        check_unchanged(states)
        stage.publish()


def stage_for(path: FilePath, overwrite: bool, job: str | None = None, is_picture: bool = False) -> Stage:
    path = formats.located(path)
    found = None if is_picture and not is_remote(path) else formats.to_write(path)
    if is_remote(path):
        from spdflow.io.s3_staging import S3Stage

        return S3Stage(path, found, overwrite, job)
    return Stage(path, found, overwrite, job)


def write(obj: Result, stage: Stage, convention: str | None, writer: Writer) -> Sequence[Location]:
    """Write a stage's draft. Returns the paths that it will be published as."""
    found, obj = formats.to_write(stage.place), in_convention(obj, convention)
    formats.check_holds(found, form_of(obj))
    if isinstance(obj, pd.DataFrame):
        stage.check([stage.place])
        tables.write(obj, Path(stage.draft))
        return [stage.place]
    if convention is not None and (found.name, convention.lower() == "nrrd") in (("NIfTI", True), ("NRRD", False)):
        raise SpdflowError(f"A {found.name} file cannot hold the convention {convention}. Change it, or the extension.")
    obj = _each(obj, _in_native_order)
    if "nodata" in found.lacks:
        obj = _each(obj, _with_nans)
    if is_a(obj, Form.FIELD) and ("frame" if is_tensors(obj) else "basis") in found.lacks and convention is None:
        obj = in_plain_axes(as_field(obj))
    paths = found.module.outputs(obj, stage.path) if found.writes == "files" else []
    stage.check(paths or [stage.place])
    found.module.write(obj, stage.draft, writer)
    if not paths:
        return [stage.place]
    return [place for place, name in formats.places(found, stage.path, [p.name for p in paths]).items() if name]


def _each(obj: Labeled, change: Callable[[xr.DataArray], xr.DataArray]) -> Labeled:
    if isinstance(obj, xr.DataArray):
        return change(obj)
    return obj.assign({name: change(array).variable for name, array in obj.items()})


def _in_native_order(array: xr.DataArray) -> xr.DataArray:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _with_nans(array: xr.DataArray) -> xr.DataArray:
    blank = functools.partial(_without, nodata := nodata_of(array))
    return array if math.isnan(nodata) else with_values(array, blank, blank(np.zeros(0, array.dtype)).dtype)


def _without(nodata: float, values: np.ndarray) -> np.ndarray:
    return np.where(values == nodata, np.float32(np.nan), values)
