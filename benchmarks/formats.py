"""Each format beside its own library, on one core, and what it costs to force data to the disk."""

import os
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import dask
import nibabel as nib
import nrrd
import numpy as np
import rasterio
import xarray as xr
from common import describe_machine, report, timed
from spectral.io import envi

import spdflow as spd
from spdflow.blocks.disk import flush, flush_tree
from spdflow.io.formats import raw


def write_tiff(path, values):
    layout = {"tiled": True, "interleave": "band", "compress": "deflate", "zlevel": 1, "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", *values.shape[1::-1], values.shape[2], **layout) as file:
        file.write(np.moveaxis(values, -1, 0))


def read_tiff(path):
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(), 0, -1)


def labeled(values):
    return xr.DataArray(values, dims=("y", "x", "band"))


# How each library writes an array and reads it.
LIBRARIES = {
    ".zarr": (lambda p, v: labeled(v).to_zarr(p, mode="w"), lambda p: xr.load_dataarray(p, engine="zarr").values),
    ".nc": (lambda p, v: labeled(v).to_netcdf(p), lambda p: xr.load_dataarray(p).values),
    ".tif": (write_tiff, read_tiff),
    ".img": (
        lambda p, v: envi.save_image(str(p.with_suffix(".hdr")), v, interleave="bsq", force=True),
        lambda p: np.asarray(envi.open(p.with_suffix(".hdr")).load()),
    ),
    ".npy": (np.save, np.load),
    ".nii": (lambda p, v: nib.save(nib.Nifti1Image(v, np.eye(4)), p), lambda p: nib.load(p, mmap=False).dataobj[...]),
    ".nii.gz": (lambda p, v: nib.save(nib.Nifti1Image(v, np.eye(4)), p), lambda p: nib.load(p).dataobj[...]),
    ".nrrd": (lambda p, v: nrrd.write(str(p), v, compression_level=1), lambda p: nrrd.read(str(p))[0]),
}


def beside_library(folder, suffix, values):
    """Both sides end on the disk, and with a pixel's values side by side in memory, as any verb needs them."""
    (write, read), ours, theirs = LIBRARIES[suffix], folder / f"ours{suffix}", folder / f"theirs{suffix}"
    array = xr.DataArray(values, dims=list("xyz")) if suffix == ".nrrd" else labeled(values)
    stored = values[:, :, None] if ".nii" in suffix else values

    def write_theirs():
        write(theirs, stored)
        flush_tree(theirs) if theirs.is_dir() else flush(theirs)

    def read_ours():
        raw._loaded.cache_clear()
        return spd.open(ours).values

    writes = timed(lambda: spd.save(array, ours, overwrite=True), write_theirs, rounds=2)
    assert np.array_equal(read_ours().squeeze(), read(ours).squeeze())
    reads = timed(read_ours, lambda: np.ascontiguousarray(read(ours)), rounds=2)
    found = f"reads {reads[0] / reads[1]:.2f}×, writes {writes[0] / writes[1]:.2f}× its library's time"
    report(f"{suffix}, {values.nbytes / 1e6:.0f} MB", found, "at most 1.5×")


def forcing(folder):
    """By the clock, since waiting for a disk takes no CPU time."""
    spd.save(spd.simulate.tensors((256, 256, 128)), folder / "in.zarr")
    steps, outputs = [{"verb": "smooth", "window": 3}], [{"step": "smooth", "path": str(folder / "out.zarr")}]

    def seconds(fsync):
        os.sync()
        with mock.patch("os.fsync", fsync):
            start = time.perf_counter()
            spd.run({"input": str(folder / "in.zarr"), "steps": steps, "outputs": outputs}, overwrite=True)
            return time.perf_counter() - start

    forced, cached = np.min([(seconds(os.fsync), seconds(lambda _: None)) for _ in range(4)], axis=0)
    report("forcing a Zarr-to-Zarr filter to the disk", f"adds {forced / cached - 1:.0%}", "at most 15%")


if __name__ == "__main__":
    describe_machine()
    warnings.simplefilter("ignore")
    cube = np.random.default_rng(0).integers(0, 4000, (700, 600, 60)).astype(np.float32)
    with tempfile.TemporaryDirectory() as name, dask.config.set(scheduler="synchronous"):
        for extension in LIBRARIES:
            beside_library(Path(name), extension, cube)
        forcing(Path(name))
