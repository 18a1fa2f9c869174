"""MATLAB's .mat. Version 7.3 is HDF5, with the axes reversed, and is read lazily. Older ones are read whole."""

import functools
import math
import re
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.io.formats.hdf5 import read_box
from spdflow.io.formats.raw import whole
from spdflow.io.formats.unnamed import by_shape, chosen
from spdflow.io.sources import Request, check_fits

_NUMBERS = re.compile(r"double|single|logical|u?int\d+")
_WAVELENGTHS = re.compile(r"wave.*|wl|wvl|lambda", re.IGNORECASE)


def read(path: Path, request: Request) -> xr.DataArray:
    is_hdf5 = h5py.is_hdf5(path)
    shapes, box = _shapes(path, is_hdf5), functools.partial(_reversed if is_hdf5 else _loaded, path)
    name = chosen(shapes, path, request)
    if sum(n > 1 for n in shapes[name]) == 1:
        array = xr.DataArray(box(name, ()).ravel(), dims="band")
    else:
        dtype = box(name, (slice(1),) * len(shapes[name])).dtype
        array = by_shape(functools.partial(box, name), shapes[name], dtype, path, request)
    for other, shape in shapes.items():
        if _WAVELENGTHS.fullmatch(other) and math.prod(shape) == array.sizes.get("band"):
            array.coords["wavelength"] = ("band", box(other, ()).ravel().astype(float))
    return array


def _shapes(path: Path, is_hdf5: bool) -> dict[str, tuple[int, ...]]:
    if not is_hdf5:
        shapes = {name: shape for name, shape, kind in scipy.io.whosmat(path) if _NUMBERS.fullmatch(kind)}
        check_fits(path, 4 * sum(map(math.prod, shapes.values())))
        return shapes
    with h5py.File(path) as file:
        arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
        kinds = {name: np.array(item.attrs.get("MATLAB_class", "double"), str).item() for name, item in arrays.items()}
        return {name: item.shape[::-1] for name, item in arrays.items() if _NUMBERS.fullmatch(kinds[name])}


def _reversed(path: Path, name: str, region: Region) -> np.ndarray:
    return read_box(path, name, region[::-1]).T


def _loaded(path: Path, name: str, region: Region) -> np.ndarray:
    return whole(scipy.io.loadmat, path)[name][region].copy()
