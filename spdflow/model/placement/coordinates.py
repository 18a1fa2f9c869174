"""What one coordinate says about the pixels that an array has along its dim."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from spdflow.errors import SpdflowError
from spdflow.model.types import Labeled

_UNEVENNESS = 1e-3  # Of a step. Coordinates that were rounded for a file stay within it.
_ROUNDING = 1e-6  # Of a pixel.


class UnevenGridError(SpdflowError):
    """The pixels are placed, but no transform describes them."""


class Stride(NamedTuple):
    """An array's pixel i is the pixel `first + step * i` of the grid that it was cut from."""

    first: float = 0.0
    step: float = 1.0


def even_step(values: np.ndarray) -> float | None:
    """Return the spacing of at least two coordinates, or None if it is uneven."""
    if values.dtype.kind not in "fiu" or len(values) < 2:
        return None
    first = float(values[0])
    step = (float(values[-1]) - first) / (len(values) - 1)
    slack = _UNEVENNESS * abs(step) + 2 * float(np.spacing(np.abs(values).max()))
    errors = values - (first + step * np.arange(len(values)))
    return step if step and np.abs(errors).max() <= slack else None


def stride_along(array: Labeled, dim: Hashable, origin: float, spacing: float) -> Stride:
    """Find the pixels that an array has of a grid whose coordinate starts at `origin` and grows by `spacing`."""
    if dim not in array.coords:
        return Stride()
    values = np.atleast_1d(array.coords.variables[dim].values)
    step = spacing if len(values) == 1 and values.dtype.kind in "fiu" else even_step(values)
    if step is None:
        raise UnevenGridError(f"The coordinates of {dim} are not evenly spaced, so only Zarr or NetCDF can hold them.")
    first = (float(values[0]) - origin) / spacing
    return Stride(_snapped(first), _snapped(step / spacing))


def _snapped(pixels: float) -> float:
    halves = round(2 * pixels) / 2
    return halves if abs(pixels - halves) < _ROUNDING else pixels
