"""NumPy's .npy. It names no axes, so the shape decides: (y, x) is a map, (..., n, n) a field, anything else a cube."""

import io
from pathlib import Path

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io.formats.raw import RawFile
from spdflow.io.sources import Request, lazy_array
from spdflow.io.writing import Writer, one_array
from spdflow.model.fields import from_matrices, to_matrices
from spdflow.model.grids import default_dims, lazy
from spdflow.model.schema import COVARIANCE, is_a
from spdflow.model.types import Labeled


def read(path: Path, request: Request) -> xr.DataArray:
    stored = np.lib.format.open_memmap(path, "r")
    if stored.dtype.kind not in "biufc" or not stored.ndim:
        raise SpdflowError(f"{path} holds {stored.dtype} of shape {stored.shape}, not an image of numbers.")
    is_map = stored.ndim <= 2 or stored.dtype == bool
    is_matrices = stored.ndim >= 4 and stored.shape[-1] == stored.shape[-2] and stored.dtype.kind in "fc"
    # As value dims, the matrices' axes stay in one chunk.
    last = () if is_map else ("band", "element") if is_matrices else ("band",)
    sizes = dict(zip((*default_dims(stored.ndim - len(last)), *last), stored.shape, strict=True))
    axes = None if stored.flags.c_contiguous else tuple(range(stored.ndim))[::-1]
    file = RawFile(path, stored.shape, stored.dtype, stored.offset, axes)
    array = lazy_array(file.read_copy, sizes, stored.dtype, [path], request.chunks)
    kind = COVARIANCE.name if stored.dtype.kind == "c" else None
    return from_matrices(array.data, kind=kind).rename(None) if is_matrices else array


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    array = one_array(obj, ".npy")
    data = lazy(to_matrices(array) if is_a(array, Form.FIELD) else array)
    header = io.BytesIO()
    description = {"descr": np.lib.format.dtype_to_descr(data.dtype), "fortran_order": False, "shape": data.shape}
    np.lib.format.write_array_header_1_0(header, description)
    file = RawFile(path, data.shape, data.dtype, header.tell())
    file.create(header.getvalue())
    writer.store([(data, file.write)])
