"""What the products in HDF5 share. Their extensions say little, so their content tells them apart."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.errors import SpdflowError
from spdflow.io.formats.spectrometers import CUBE_DIMS, StoredCube
from spdflow.io.formats.unnamed import chosen
from spdflow.io.sources import Request, lazy_array

# The groups by which a product is known.
TANAGER_GRID = "HDFEOS/GRIDS/HYP"
TANAGER_SWATH = "HDFEOS/SWATHS/HYP"
PRISMA_SWATHS = {level: f"HDFEOS/SWATHS/PRS_{level}_HCO" for level in ("L1", "L2B", "L2C", "L2D")}

# Longitudes may run from 0 to 360. Anything beyond these is a fill value, whether or not the file declares it.
_MOST_DEGREES = {"lat": 90.0, "lon": 360.0}
_DEGREE_UNITS = {"lat": "degrees_north", "lon": "degrees_east"}


def product_in(path: Path) -> str | None:
    """Return the name of the file's format, if it has one of its own."""
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path) as file:
        if "science/LSAR" in file or "science/SSAR" in file:
            return "NISAR"
        if "location/glt_x" in file and "geotransform" in file.attrs:
            return "EMIT"
        if any(f"{site}/Reflectance/Reflectance_Data" in file for site in file):
            return "NEON"
        if TANAGER_GRID in file or TANAGER_SWATH in file:
            return "Tanager"
        if any(group in file for group in PRISMA_SWATHS.values()):
            return "PRISMA"
        if _has_oci_cube(file):
            return "PACE OCI"
    return None


def _has_oci_cube(file: h5py.File) -> bool:
    """Return whether it is a swath of spectra. Maps, and other sensors' swaths, are left to the general reader."""
    if "observation_data/rhot_blue" in file or "observation_data/rhot_red" in file:
        return True
    fields = file.get("geophysical_data")
    if not isinstance(fields, h5py.Group) or not cubes_in(fields):
        return False
    instrument = text_attribute(file, "instrument")
    if instrument is None:
        return "sensor_band_parameters" in file and "navigation_data" in file
    return instrument.upper() == "OCI"


def member(group: h5py.Group, name: str) -> h5py.Dataset | h5py.Group:
    """Return a dataset or a group that the product must have."""
    if name not in group:
        raise SpdflowError(f"{group.file.filename} lacks {group.name.rstrip('/')}/{name}.")
    return group[name]


def attribute(item: h5py.HLObject, name: str) -> np.ndarray:
    """Return an attribute that the product must have."""
    if name not in item.attrs:
        owner = "" if item.name == "/" else f" of {item.name}"
        raise SpdflowError(f"{item.file.filename} lacks the attribute {name}{owner}.")
    return np.asarray(item.attrs[name])


def text(value: object) -> str:
    """Return a value as text. Writers differ in whether it is bytes, and whether in a list."""
    first = np.ravel(np.asarray(value))[0]
    return first.decode() if isinstance(first, bytes) else str(first)


def text_attribute(item: h5py.HLObject, name: str) -> str | None:
    """Return an attribute as text, or None if it is absent or empty."""
    value = item.attrs.get(name)
    if value is None or isinstance(value, h5py.Empty):
        return None
    return text(value).strip() or None


def number_attribute(item: h5py.HLObject, name: str, default: float | None = None) -> float:
    """Return an attribute as a number. With no default, the product must have it."""
    if default is not None and name not in item.attrs:
        return default
    return float(np.ravel(attribute(item, name))[0])


def cubes_in(group: h5py.Group) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of a group's datasets that has three axes."""
    return {name: item.shape for name, item in group.items() if isinstance(item, h5py.Dataset) and item.ndim == 3}


def chosen_cube(group: h5py.Group, path: Path, request: Request, *, uncertainty: str) -> str:
    """Return the name of the cube to open. One whose name ends in `uncertainty` is opened only if it is asked for."""
    cubes = cubes_in(group)
    if request.variable is None:
        cubes = {name: shape for name, shape in cubes.items() if not name.endswith(uncertainty)}
    else:
        request.variable = request.variable.strip("/").removeprefix(f"{group.name[1:]}/")  # It may be a whole path.
    if not cubes:
        raise SpdflowError(f"{path} lacks a cube of radiance or reflectance in {group.name}.")
    return chosen(cubes, path, request)


def read_box(path: Path, name: str, region: Region) -> np.ndarray:
    with h5py.File(path) as file:
        values = file[name][region]
    if values.dtype.names:  # Complex numbers as pairs. The squares of float16 would overflow.
        real, imaginary = (values[part].astype(np.result_type(values[part], np.float32)) for part in values.dtype.names)
        return real + 1j * imaginary
    return values


def stored_cube(path: Path, dataset: h5py.Dataset, dims: Sequence[str] = CUBE_DIMS) -> StoredCube:
    """Describe a dataset whose axes lie in the order of `dims`. Its values are read as they are stored."""
    if dataset.ndim != len(dims):
        raise SpdflowError(f"{path} must have a cube in {dataset.name}, but its shape is {dataset.shape}.")
    read = functools.partial(read_box, path, dataset.name)
    return StoredCube.of(read, shape=dataset.shape, stored=dataset.chunks, dims=dims)


def check_covers(dataset: h5py.Dataset, pixels: Sequence[int]) -> None:
    """Refuse a dataset that does not have one value for each of a cube's pixels."""
    if dataset.shape != tuple(pixels):
        raise SpdflowError(
            f"{dataset.file.filename} has a cube of {tuple(pixels)} pixels, but {dataset.name} has {dataset.shape}."
        )


def on_swath(cube: xr.DataArray, path: Path, *, lat: h5py.Dataset, lon: h5py.Dataset) -> xr.DataArray:
    """Return the cube with each pixel's `lat` and `lon`, which are lazy and on the cube's own chunks."""
    dims = cube.dims[:2]
    sizes = {dim: cube.sizes[dim] for dim in dims}
    chunks = [cube.chunksizes[dim] for dim in dims]
    for name, dataset in {"lat": lat, "lon": lon}.items():
        check_covers(dataset, cube.shape[:2])
        read = functools.partial(_read_degrees, path, dataset.name, _MOST_DEGREES[name])
        dtype = np.result_type(dataset.dtype, np.float32)
        degrees = lazy_array(read, sizes, dtype, paths=[path], chunks=chunks)
        cube = cube.assign_coords({name: (dims, degrees.data, {"units": _DEGREE_UNITS[name]})})
    return cube


def _read_degrees(path: Path, name: str, limit: float, region: Region) -> np.ndarray:
    degrees = read_box(path, name, region)
    return np.where(np.abs(degrees) <= limit, degrees, math.nan)


def asks_for_map(file: h5py.File, request: Request) -> bool:
    """Return whether `variable` names a dataset of two axes, such as a cloud mask. The general reader opens those."""
    if request.variable is None:
        return False
    ending = "/" + request.variable.strip("/").lower()

    def match(_: str, item: h5py.HLObject) -> bool | None:
        is_map = isinstance(item, h5py.Dataset) and item.ndim == 2
        return True if is_map and item.name.lower().endswith(ending) else None  # None lets the visit go on.

    return bool(file.visititems(match))
