"""What the products in HDF5 share. Their extensions say little, so their content tells them apart."""

from pathlib import Path

import h5py
import numpy as np

from spdflow.blocks.recipes import Region


def product_in(path: Path) -> str | None:
    """The name of its format, if it has one of its own."""
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path) as file:
        if "science/LSAR" in file or "science/SSAR" in file:
            return "NISAR"
        if "location/glt_x" in file and "geotransform" in file.attrs:
            return "EMIT"
        return "NEON" if any(f"{site}/Reflectance/Reflectance_Data" in file for site in file) else None


def read_box(path: Path, name: str, region: Region) -> np.ndarray:
    with h5py.File(path) as file:
        values = file[name][region]
    if values.dtype.names:  # Complex numbers as pairs. The squares of float16 would overflow.
        real, imaginary = (values[part].astype(np.result_type(values[part], np.float32)) for part in values.dtype.names)
        return real + 1j * imaginary
    return values


def text(value: object) -> str:
    """Writers differ in whether it is bytes, and whether in a list."""
    first = np.ravel(np.asarray(value))[0]
    return first.decode() if isinstance(first, bytes) else str(first)
