"""`open` and `save`."""

import warnings
from collections.abc import Sequence

import pandas as pd
import xarray as xr

from spdflow.blocks.recipes import files_read_by
from spdflow.blocks.workers import checked_workers
from spdflow.catalog.forms import Form
from spdflow.catalog.verbs import DECIBELS
from spdflow.errors import SpdflowError, SpdflowWarning
from spdflow.io import entry, formats
from spdflow.io.decibels import as_power_field, converted
from spdflow.io.entry.backscatter import field_in_power
from spdflow.io.entry.objects import with_plain_metadata
from spdflow.io.sources import Request, check_unchanged, is_remote, states_of
from spdflow.io.staging import Stage
from spdflow.io.writing import Writer
from spdflow.model.arrays import each_array
from spdflow.model.conventions import in_convention, in_plain_axes
from spdflow.model.fields import as_field
from spdflow.model.missing import as_stored, nodata_of, with_nans
from spdflow.model.placement.maps import placed
from spdflow.model.provenance import INPUTS, inputs_of
from spdflow.model.schema import form_of, is_a, is_tensors, parts_of
from spdflow.model.types import Chunks, FilePath, Input, Labeled, Location, Result


def open(
    source: Input,
    *,
    order: str | None = None,
    chunks: Chunks = "auto",
    dim: str | None = None,
    kind: str | None = None,
    frame: str | None = None,
    variable: str | None = None,
    axes: str | Sequence[str] | None = None,
    nodata: float | None = None,
    wavelengths: Sequence[float] | None = None,
) -> Labeled:
    """Open a field, a cube, a map or a saved result, lazily. What had to be inferred is in its attribute `notes`.

    Parameters
    ----------
    source
        A file, a Zarr store (also `s3://`), a PolSARpro folder or an xarray object. Or a list, or a pattern such as
        `*.tif`: polarizations are joined, tiles and slices are mosaicked, and dates are stacked along `time`.
    order
        The component order of a NIfTI tensor file: `fsl`, `ants` or `mrtrix`. By default the data decides.
    chunks
        "auto", a side in pixels, one side for each spatial dim, or sides by dim name.
    dim
        Stack the files along it, on one grid and in one frame. Along `time` they are sorted by their dates.
    kind, frame, nodata
        State what the input does not, or overrule it: what its matrices are, the axes of tensors or gradients
        (`voxel`, `fsl` or `world`), and the stored value that marks a missing pixel. For backscatter, `kind` is
        `radar-power`, `radar-amplitude` or `radar-db`. `map` and `cube` say that an image is no radar's.
    variable
        One of several images or named bands, a scene of a SNAP stack, or a NISAR frequency.
    axes
        Names for the axes of an array that has none, such as "band,y,x".
    wavelengths
        Keep only the bands from the least to the most, in nm.

    Returns
    -------
    A DataArray for a field (..., element), a cube (..., band) or a map, and a Dataset for a result of several parts.
    A missing value is NaN.

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/cube.npy", np.ones((40, 60, 5)))
    ...     open(f"{folder}/cube.npy", chunks=20).chunks
    ((20, 20), (20, 20, 20), (5,))
    """
    request = Request(
        order=order,
        chunks=chunks,
        dim=dim,
        kind=kind,
        frame=frame,
        variable=variable,
        axes=axes,
        nodata=nodata,
        wavelengths=wavelengths,
    )
    return entry.opened(source, request).obj


def save(
    obj: Result, path: FilePath, *, convention: str | None = None, decibels: bool = False, overwrite: bool = False
) -> None:
    """Compute an array or a result chunk by chunk, and write it in the format that the extension names.

    Parameters
    ----------
    obj
        A field, a cube, a map, a result or a table. In GeoTIFF and ENVI, a stack gets a band for each date and channel.
    path
        With no extension, it is a PolSARpro folder. `.geojson` and `.gpkg` keep a table's outlines.
    convention
        `fsl`, `ants`, `mrtrix` or `nrrd` for tensors, and `C3`, `T3`, `C4` or `T4` for radar. By default it is kept,
        or if the format cannot state it, it is the one that `open` assumes.
    decibels
        Write radar powers as 10 log10 of each channel's own power, which `open` converts back. A power that is zero
        or negative is written as missing, with a warning.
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
    stage.inputs = files_read_by(obj)
    stage.fingerprints = inputs_of(obj)
    with stage.claimed(), checked_workers([*stage.inputs, stage.mark_for_workers()]):
        states = states_of(stage.inputs)
        writer = Writer(stage.scratch)
        write(obj, stage, writer, convention=convention, decibels=decibels)
        check_unchanged(states)
        stage.publish()
    for note in writer.notes:
        warnings.warn(note, SpdflowWarning, stacklevel=2)


def stage_for(path: FilePath, overwrite: bool, job: str | None = None, is_picture: bool = False) -> Stage:
    path = formats.located(path)
    found = None if is_picture and not is_remote(path) else formats.to_write(path)
    if is_remote(path):
        from spdflow.io.s3_staging import S3Stage

        return S3Stage(path, found, overwrite, job)
    return Stage(path, found, overwrite, job)


def write(obj: Result, stage: Stage, writer: Writer, *, convention: str | None, decibels: bool) -> Sequence[Location]:
    """Write a stage's draft. Returns the paths that it will be published as."""
    DECIBELS.check(decibels, DECIBELS.name)
    obj = in_convention(obj, convention)
    return _write_in_decibels(obj, stage, writer) if decibels else _write(obj, stage, writer, convention)


def _write_in_decibels(obj: Result, stage: Stage, writer: Writer) -> Sequence[Location]:
    """Write powers in dB. Those that have none are counted in the same pass, and noted."""
    powers = field_in_power(as_power_field(obj), "the field", Request())  # It may declare another unit.
    assert isinstance(powers, xr.DataArray)
    formats.check_holds_decibels(formats.to_write(stage.place))
    field, is_lost = converted(powers)
    writer.tally = [*writer.tally, is_lost]
    paths = _write(field, stage, writer, convention=None)
    if lost := int(writer.sums[is_lost.name].sum()):
        writer.notes.append(
            f"Powers that are zero, negative or infinite have no dB, so {lost:,} of {field.size:,} were written as "
            "missing (NaN)."
        )
    return paths


def _write(obj: Result, stage: Stage, writer: Writer, convention: str | None) -> Sequence[Location]:
    found = formats.to_write(stage.place)
    formats.check_holds(found, form_of(obj))
    if isinstance(obj, pd.DataFrame):
        stage.check([stage.place])
        found.module.write(obj, stage.draft, writer)
        return [stage.place]
    if convention is not None and (found.name, convention.lower() == "nrrd") in (("NIfTI", True), ("NRRD", False)):
        raise SpdflowError(f"A {found.name} file cannot hold the convention {convention}. Change it, or the extension.")
    obj = each_array(_for_a_file(obj), _in_native_order)
    if "nodata" in found.lacks:
        obj = each_array(obj, _with_nans)
    if is_a(obj, Form.FIELD) and ("frame" if is_tensors(obj) else "basis") in found.lacks and convention is None:
        obj = in_plain_axes(as_field(obj))
    paths = found.module.outputs(obj, stage.path) if found.writes == "files" else []
    stage.check(paths or [stage.place])
    found.module.write(obj, stage.draft, writer)
    if not paths:
        return [stage.place]
    return [place for place, name in formats.places(found, stage.path, [p.name for p in paths]).items() if name]


def _for_a_file(obj: Labeled) -> Labeled:
    """Bring its place up to date. Leave out its inputs' fingerprints, so that a file is the same wherever made."""
    obj = each_array(placed(with_plain_metadata(obj)), as_stored).copy(deep=False)
    for part in parts_of(obj):
        part.attrs.pop(INPUTS, None)
    return obj


def _in_native_order(array: xr.DataArray) -> xr.DataArray:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _with_nans(array: xr.DataArray) -> xr.DataArray:
    """A no-data value of 0 stays, since a pixel of zeros is missing anyway, and a label map has it for none."""
    return array if nodata_of(array) == 0 else with_nans(array)
