"""NumPy's .npy."""

import io
from pathlib import Path

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.io.formats.raw import RawFile
from spdflow.io.formats.unnamed import by_shape
from spdflow.io.sources import Request
from spdflow.io.writing import Writer, one_array
from spdflow.model.arrays import lazy
from spdflow.model.dims import UNNAMED_AXES
from spdflow.model.fields import to_matrices
from spdflow.model.schema import is_a
from spdflow.model.types import Labeled


def read(path: Path, request: Request) -> xr.DataArray:
    stored = np.lib.format.open_memmap(path, "r")
    axes = None if stored.flags.c_contiguous else tuple(range(stored.ndim))[::-1]
    file = RawFile(path, stored.shape, stored.dtype, stored.offset, axes)
    is_named = request.axes is not None
    array = by_shape(file.read_copy, stored.shape, stored.dtype, path, request)
    return array.assign_attrs({UNNAMED_AXES: 1}) if is_a(array, Form.MAP) and not is_named else array


def write(obj: Labeled, path: Path, writer: Writer) -> None:
    array = one_array(obj, ".npy")
    data = lazy(to_matrices(array) if is_a(array, Form.FIELD) else array)
    header = io.BytesIO()
    description = {"descr": np.lib.format.dtype_to_descr(data.dtype), "fortran_order": False, "shape": data.shape}
    np.lib.format.write_array_header_1_0(header, description)
    file = RawFile(path, data.shape, data.dtype, header.tell())
    file.create(header.getvalue())
    writer.store([(data, file.write)])
