"""`open` and `save`."""

from typing import Any

import xarray as xr

from spdflow.blocks.workers import check_workers
from spdflow.errors import SpdflowError
from spdflow.io import formats
from spdflow.io.sources import Request, is_remote, reading, sources_of
from spdflow.io.staging import Stage
from spdflow.io.writing import Writer
from spdflow.model.conventions import convert


def open(path: Any, *, order: str | None = None, chunks: Any = "auto") -> Any:
    """Open a field, a cube, a map or a saved result, lazily.

    Parameters
    ----------
    path
        A file, a Zarr store (also `s3://`), or a PolSARpro folder.
    order
        The component order of a NIfTI tensor file: `fsl`, `ants` or `mrtrix`. By default the data decides.
    chunks
        "auto", a side in pixels, one side for each spatial dim, or sides by dim name.

    Examples
    --------
    >>> import tempfile, numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/cube.npy", np.ones((40, 60, 5)))
    ...     open(f"{folder}/cube.npy", chunks=20).chunks
    ((20, 20), (20, 20, 20), (5,))
    """
    path = formats.located(path)
    found = formats.to_read(path)
    if order is not None and found.name != "NIfTI":
        raise SpdflowError(f"order is for NIfTI tensor files. {found.name} states its own, so leave it out.")
    with reading(path):
        obj = found.module.read(path, Request(chunks, order))
    for part in [obj, *obj.values()] if isinstance(obj, xr.Dataset) else [obj]:
        part.encoding["source"] = str(path)
    return obj


def save(obj: Any, path: Any, *, convention: str | None = None, overwrite: bool = False) -> None:
    """Compute an array or a result chunk by chunk, and write it in the format that the extension names.

    A path with no extension is a PolSARpro folder. The output appears only once it is whole.

    Parameters
    ----------
    convention
        `fsl`, `ants`, `mrtrix` or `nrrd` for tensors, and `C3`, `T3`, `C4` or `T4` for radar. By default it is kept.
    overwrite
        Replace an earlier output. The input, and a folder that is not a result, are never replaced.

    Examples
    --------
    >>> import tempfile, spdflow as spd
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(spd.from_matrices([[[2.0, 1.0], [1.0, 3.0]]]), f"{folder}/field.zarr")
    ...     open(f"{folder}/field.zarr").values
    array([[2., 1., 3.]])
    """
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        raise SpdflowError(
            f"save takes a DataArray or a Dataset, not {type(obj).__name__}. For matrices, use from_matrices."
        )
    stage = stage_for(path, overwrite)
    stage.inputs = sources_of(obj)
    with stage.claimed():
        check_workers([*stage.inputs, *stage.for_workers])
        write(obj, stage, convention, Writer(stage.scratch))
        stage.publish()


def stage_for(path: Any, overwrite: bool, job: str | None = None, is_picture: bool = False) -> Stage:
    path = formats.located(path)
    module = None if is_picture and not is_remote(path) else formats.to_write(path).module
    if is_remote(path):
        from spdflow.io.s3_staging import S3Stage

        return S3Stage(path, module, overwrite, job)
    return Stage(path, module, overwrite, job)


def write(obj: Any, stage: Stage, convention: str | None, writer: Writer) -> list[Any]:
    """Write a stage's draft. Returns the paths that it will be published as."""
    found, obj = formats.to_write(stage.path), convert(obj, convention)
    if convention is not None and (found.name, convention.lower() == "nrrd") in (("NIfTI", True), ("NRRD", False)):
        raise SpdflowError(f"A {found.name} file cannot hold the convention {convention}. Change it, or the extension.")
    paths = found.outputs(obj, stage.path)
    stage.check(paths)
    found.module.write(obj, stage.draft, writer)
    return paths
