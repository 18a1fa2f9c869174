"""Missing values. Inside spdflow they are NaN, which stays missing through any arithmetic that a user does."""

import functools
import math

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels, map_values
from spdflow.model.dims import VALUE_DIMS
from spdflow.model.grids import lazy, transposed

_NODATA_ATTRS = ("nodata", "_FillValue", "missing_value")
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
    if not any(name in array.attrs for name in _NODATA_ATTRS):
        return array
    nodata = nodata_of(array)
    dtype = np.result_type(array.dtype, np.float32)
    values = [dim for dim in VALUE_DIMS if dim in array.dims]
    if math.isnan(nodata):
        result = array.copy(deep=False)
    elif nodata == 0 and values:  # One band or element of a good pixel may well be 0.
        last = transposed(array, ..., values[0])
        data = map_pixels(functools.partial(_without_blank_pixels, dtype), [lazy(last)], last.shape[-1], dtype)
        result = transposed(last.copy(data=data, deep=False), *array.dims)
    else:
        data = map_values(functools.partial(_without, nodata, dtype), lazy(array), dtype)
        result = array.copy(data=data, deep=False)
    result.attrs = {key: value for key, value in array.attrs.items() if key not in _NODATA_ATTRS}
    return result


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
