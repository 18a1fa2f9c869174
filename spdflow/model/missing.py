"""Missing values. Inside spdflow they are NaN, which stays missing through any arithmetic that a user does."""

import functools
import math

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels, map_values
from spdflow.model.arrays import lazy, transposed
from spdflow.model.dims import VALUE_DIMS

_NODATA_ATTRS = ("nodata", "_FillValue", "missing_value")
_STORED = "stored values"
ON_ZERO = "background"  # The attribute of a volume of ours whose missing voxels are 0, and whose true zeros are −0.


def nodata_of(array: xr.DataArray) -> float:
    """Return the value that an array declares as missing, as its dtype holds it. NaN if there is none that it can."""
    declared = (array.attrs[name] for name in _NODATA_ATTRS if array.attrs.get(name) is not None)
    value = float(np.ravel(next(declared, math.nan))[0])
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        return value if value.is_integer() and limits.min <= value <= limits.max else math.nan
    with np.errstate(over="ignore"):
        return float(array.dtype.type(value).real) if array.dtype.kind in "fc" else math.nan


def with_nans(array: xr.DataArray) -> xr.DataArray:
    """Turn the declared no-data value into NaN, lazily, so that only one tile of integers is floats at a time."""
    nodata = nodata_of(array)
    if math.isnan(nodata):
        return array
    dtype = np.result_type(array.dtype, np.float32)
    stored = lazy(array)
    values = [dim for dim in VALUE_DIMS if dim in array.dims]
    if nodata == 0 and values:  # One band or element of a good pixel may well be 0.
        last = transposed(array.copy(data=stored, deep=False), ..., values[0])
        data = map_pixels(functools.partial(_without_blank_pixels, dtype), [last.data], last.shape[-1], dtype)
        data = transposed(last.copy(data=data, deep=False), *array.dims).data
    else:
        data = map_values(functools.partial(_without, nodata, dtype), stored, dtype)
    vars(data)[_STORED] = data.name, stored, nodata  # An assignment to some of its values changes its name.
    result = array.copy(data=data, deep=False)
    result.attrs = {key: value for key, value in array.attrs.items() if key not in _NODATA_ATTRS} | {"nodata": math.nan}
    return result


def as_stored(array: xr.DataArray) -> xr.DataArray:
    """Undo `with_nans` if the values are untouched since, so that a mere copy of a file keeps its type and its size."""
    name, stored, nodata = vars(array.data).get(_STORED, [None] * 3) if array.chunks else [None] * 3
    if name is None or name != array.data.name:
        return array
    return array.copy(data=stored, deep=False).assign_attrs(nodata=nodata)


def _without(nodata: float, dtype: np.dtype, stored: np.ndarray) -> np.ndarray:
    values = stored.astype(dtype)
    np.copyto(values, np.nan, where=stored == stored.dtype.type(nodata))
    return values


def _without_blank_pixels(dtype: np.dtype, stored: np.ndarray) -> np.ndarray:
    values = stored.astype(dtype)
    values[~stored.any(axis=-1)] = np.nan
    return values


def without_zero_background(array: xr.DataArray) -> xr.DataArray:
    """Turn the background of a volume that we wrote for other tools into NaN again."""
    if not np.array_equal(array.attrs.get(ON_ZERO, 1), 0) or array.dtype.kind != "f":
        return array
    result = array.copy(data=map_values(_without_positive_zero, lazy(array), array.dtype), deep=False)
    result.attrs[ON_ZERO] = "missing"
    return result


def _without_positive_zero(values: np.ndarray) -> np.ndarray:
    return np.where((values == 0) & ~np.signbit(values), np.nan, values + 0)
