"""A field of powers in dB, as `save` writes it on request, and the way back."""

import functools
import math

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels, map_values
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.model.arrays import lazy
from spdflow.model.channels import power_gains
from spdflow.model.fields import as_field
from spdflow.model.missing import with_nans
from spdflow.model.schema import COVARIANCE, POWER, channels_of, float_type, form_of, is_a, kind_of, picked
from spdflow.model.types import Labeled, Result

# This attribute tells our dB from those of other programs, in which 0 is a fill value, and from a user's own
# logarithm of a field, in which HV is still doubled.
MARK = "decibels"
_ATTRS = {"units": "dB", MARK: "of each channel's own power"}


def check_form(form: Form) -> None:
    if form != Form.FIELD:
        raise SpdflowError(f"decibels is for a field of radar powers, but this is {form.value}. Leave it out.")


def as_power_field(obj: Result) -> xr.DataArray:
    """Return a field of powers with NaN for what is missing. Refuse anything else, since it has no dB."""
    check_form(form_of(obj))
    field = as_field(obj)
    kind = kind_of(field)
    if kind != POWER:
        remedy = "Leave it out."
        if kind == COVARIANCE:
            remedy = f"To keep only their powers, open them with kind (--kind) {POWER.name}."
        raise SpdflowError(
            f"decibels is for a field of radar powers, but these are whole matrices of kind {kind.name or 'none'}. "
            + remedy
        )
    return with_nans(field)


def converted(powers: xr.DataArray) -> tuple[xr.DataArray, da.Array]:
    """Return 10 log10 of each channel's own power, lazily, and flags on the powers that have none and become NaN."""
    data = lazy(powers)
    gains = _gains(powers)
    values = map_pixels(functools.partial(_decibels, gains), [data], width=len(gains), dtype=gains.dtype)
    field = powers.copy(data=values, deep=False).assign_attrs(_ATTRS)
    field.attrs.pop("nodata", None)
    return field, map_values(_has_no_decibels, data, dtype=bool)


def are_ours(obj: Labeled) -> bool:
    """Say whether this is a field in dB as `converted` gives it."""
    return is_a(obj, Form.FIELD) and picked(obj, tuple(_ATTRS)) == _ATTRS


def restored(field: xr.DataArray) -> xr.DataArray:
    """Return the powers of a field that `converted` gave, lazily."""
    field = as_field(field)
    gains = _gains(field)
    values = map_pixels(functools.partial(_held_powers, gains), [lazy(field)], width=len(gains), dtype=gains.dtype)
    powers = field.copy(data=values, deep=False)
    powers.attrs = {key: value for key, value in field.attrs.items() if key not in _ATTRS}
    return powers


def power_of(decibels: np.ndarray) -> np.ndarray:
    return np.exp(decibels * (math.log(10) / 10))


def _gains(field: xr.DataArray) -> np.ndarray:
    """Return what each element is, as a multiple of its channel's own power."""
    channels = channels_of(field)
    count = field.sizes["element"]
    gains = power_gains(channels) if len(channels) == count else [1] * count
    return np.array(gains, float_type(field.dtype))


def _has_no_decibels(powers: np.ndarray) -> np.ndarray:
    return (powers <= 0) | np.isinf(powers)


def _decibels(gains: np.ndarray, powers: np.ndarray) -> np.ndarray:
    own = powers.astype(gains.dtype, copy=False) / gains
    own[_has_no_decibels(own)] = np.nan
    return 10 * np.log10(own)


def _held_powers(gains: np.ndarray, decibels: np.ndarray) -> np.ndarray:
    return gains * power_of(decibels.astype(gains.dtype, copy=False))
