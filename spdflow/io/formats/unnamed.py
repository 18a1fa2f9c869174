"""Arrays that name no axes. The shape decides: (y, x) is a map, (..., n, n) a field, and anything else a cube."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read
from spdflow.errors import SpdflowError, lookup
from spdflow.io.sources import Request, lazy_array
from spdflow.model.fields import from_matrices
from spdflow.model.grids import default_dims
from spdflow.model.schema import COVARIANCE
from spdflow.model.types import Location


def by_shape(
    read: Read,
    shape: Sequence[int],
    dtype: np.dtype,
    path: Location,
    request: Request,
    stored: Sequence[int] | None = None,
) -> xr.DataArray:
    if dtype.kind not in "biufc" or not shape:
        raise SpdflowError(f"{path} holds {dtype} of shape {shape}, not an image of numbers.")
    is_map = len(shape) <= 2 or dtype.kind == "b"
    is_matrices = len(shape) >= 4 and shape[-1] == shape[-2] and dtype.kind in "fc"
    # As value dims, the matrices' axes stay in one chunk.
    last = () if is_map else ("band", "element") if is_matrices else ("band",)
    sizes = dict(zip((*default_dims(len(shape) - len(last)), *last), shape, strict=True))
    array = lazy_array(read, sizes, dtype, [path], request.chunks, stored)
    kind = COVARIANCE.name if dtype.kind == "c" else None
    return from_matrices(array.data, kind=kind).rename(None) if is_matrices else array


def chosen(shapes: Mapping[str, Sequence[int]], path: Location, request: Request) -> str:
    """The variable asked for, or else the only one that has the most axes."""
    if request.variable is not None:
        return lookup({name: name for name in shapes}, request.take_variable(), "variable")
    ranks = {name: min(sum(n > 1 for n in shape), 3) for name, shape in shapes.items()}
    best = [name for name, rank in ranks.items() if rank and rank == max(ranks.values())]
    if not best:
        raise SpdflowError(f"{path} holds no array of numbers.")
    if len(best) > 1:
        listed = ", ".join(f"{name} ({'×'.join(map(str, shapes[name]))})" for name in best)
        raise SpdflowError(f"{path} holds several images: {listed}. Choose one with variable.")
    return best[0]
