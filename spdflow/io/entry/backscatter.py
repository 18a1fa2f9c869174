"""The unit of a radar's backscatter, settled for a whole stack at once, and its conversion to power."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.pixels import map_values, with_last_axis
from spdflow.blocks.recipes import recipe_of
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io import decibels
from spdflow.io.entry.facts import Fact, Source
from spdflow.io.entry.names import UNIT_OF_KIND, Unit, is_grd, unit_in
from spdflow.io.entry.parts import Part, some
from spdflow.io.sources import Request
from spdflow.model.arrays import lazy
from spdflow.model.dims import roles_of
from spdflow.model.missing import with_nans
from spdflow.model.schema import POWER, float_type, is_a
from spdflow.model.types import Labeled
from spdflow.model.units import LEAST_POWER, is_fill

_GIVE_KIND = f"Give kind (--kind) as one of {', '.join(UNIT_OF_KIND)}."
_UNSCALE = "If they are dB times a factor such as 100, divide them by it, or state that scale in the file."

_MOST_DECIBELS = 100.0  # In either direction. The square of the largest 16-bit amplitude is 96 dB.
_NEAR_ZERO = 0.5  # Powers reach down to about 0 and stop there, which values in dB have no reason to do.
_STRAYS = 0.01  # The share of a sample that may be anything.
_NOISE_FLOOR = 0.75  # Where the noise was subtracted from water, half of the powers are negative, but not this share.
_UNCALIBRATED = 3.0  # No calibrated scene's median power is above this.
_SKEW = 0.85  # Speckle in dB reaches less than this as far above its median as below. As power it reaches farther.
_ENOUGH_FOR_SKEW = 500
_FEW_FILES = 8  # More are sampled at 3×3 places each, not at 5×5.
_EVERY_DATE_BYTES = 2**28  # Of a larger array with several dates, two are sampled.


class Evidence(NamedTuple):
    """What one date's values say."""

    possible: frozenset[Unit]
    likely: Unit | None  # None if the evidence is thin.
    median: float = math.nan
    are_whole: bool = False

    @classmethod
    def of(cls, values: np.ndarray) -> "Evidence":
        values = values[_is_data(values)].astype(float)
        if not values.size:
            return cls(frozenset(Unit), likely=None)
        inner = values[(values > values.min()) & (values < values.max())]  # A fill value is one of the extremes.
        values = inner if inner.size else values[~is_fill(values)] if not is_fill(values).all() else values
        least, low, median, high = np.percentile(values, [1, 5, 50, 95])
        far_below_zero = np.mean(values < LEAST_POWER)

        possible = set()
        if far_below_zero < 0.5 and np.mean(values < 0) < _NOISE_FLOOR:
            possible |= {Unit.POWER, Unit.AMPLITUDE}
        if max(-low, high) < _MOST_DECIBELS and abs(least) > _NEAR_ZERO:
            possible.add(Unit.DECIBELS)
        leans_down = values.size >= _ENOUGH_FOR_SKEW and high - median < _SKEW * (median - low)
        if Unit.POWER not in possible:
            likely = Unit.DECIBELS if possible else None
        elif far_below_zero > _STRAYS or (Unit.DECIBELS in possible and median > _UNCALIBRATED and leans_down):
            likely = None
        else:
            likely = Unit.POWER
        return cls(frozenset(possible), likely, median, are_whole=np.array_equal(values, values.round()))


def _is_data(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values != 0)


def _has_data(block: np.ndarray) -> np.ndarray:
    return _is_data(block[..., 0]) & ~is_fill(block[..., 0])


def evidence_in(image: xr.DataArray, places: int = 5) -> list[Evidence]:
    """Sample a map at so many places along each side, from all over it. Return the evidence of each of its dates."""
    data = with_last_axis(lazy(image))
    axes = list(map(image.dims.index, roles_of(image).spatial))
    others = [axis for axis in range(image.ndim) if axis not in axes]
    dates = others[0] if others and data.nbytes <= _EVERY_DATE_BYTES else None
    # A few boxes of a file are read sooner than a cluster could be asked for them.
    here = dask.config.set(scheduler="synchronous") if recipe_of(data) else contextlib.nullcontext()
    with here:
        patches = sampling.patches(data, None, axes, _has_data, whole=dates, places=places)
    blocks = [block[None] if dates is None else np.moveaxis(block, dates, 0) for block, _ in patches]
    series = np.concatenate([block.reshape(len(block), -1) for block in blocks], axis=1)
    return list(map(Evidence.of, series))


def as_powers(parts: Sequence[Part], request: Request) -> list[Part]:
    """Settle each part's unit, and convert it to power."""
    parts = [replace(part, image=with_nans(part.array)) for part in parts]
    evidence = [evidence_in(part.array, places=5 if len(parts) <= _FEW_FILES else 3) for part in parts]
    parts = list(map(_with_grd_unit, parts, evidence))
    for part, dates in zip(parts, evidence, strict=True):
        if part.unit:
            check_unit(part.name, part.unit, dates)
    by_values = _unit_by_values(parts, evidence)
    units = [part.unit or Fact(by_values, Source.VALUES) for part in parts]
    for unit in dict.fromkeys(units):
        if unit.value != Unit.POWER:
            request.applied.add(f"{unit.value.value} to power")
        if unit.source.is_inferred or (unit.source == Source.DECLARED and unit.value != Unit.POWER):
            whose = [part.name for part, own in zip(parts, units, strict=True) if own == unit]
            of = "" if len(whose) == len(parts) else f" of {some(whose)}"
            request.notes.append(
                f"Took the backscatter{of} as {unit.value.value}, {unit.source.value}. "
                "Give kind (--kind) to overrule that."
            )
    return [replace(part, image=in_power(part.array, unit.value)) for part, unit in zip(parts, units, strict=True)]


def _with_grd_unit(part: Part, dates: list[Evidence]) -> Part:
    """Floats that keep a GRD's name are its amplitudes only if they are still whole. Small ones were calibrated."""
    if part.unit or not is_grd(part.file_name) or not dates[0].median > _UNCALIBRATED:
        return part
    if not dates[0].are_whole:
        raise SpdflowError(f"{part.name} is named as a GRD, but its values are not whole numbers. {_GIVE_KIND}")
    return replace(part, unit=Fact(Unit.AMPLITUDE, Source.NAME))


def check_unit(name: str, unit: Fact[Unit], dates: Sequence[Evidence]) -> None:
    """Refuse a unit that the values contradict. The user's stands unless it would give meaningless numbers."""
    for date in dates:
        is_bearable = unit == Fact(Unit.DECIBELS, Source.USER) and abs(date.median) < _MOST_DECIBELS and date.possible
        if unit.value in date.possible or is_bearable:
            continue
        raise SpdflowError(
            f"{name} is {unit.value.value}, {unit.source.value}, but its values are about {date.median:.3g}. "
            + (_GIVE_KIND if date.possible and abs(date.median) < _MOST_DECIBELS else _UNSCALE)
        )


def _unit_by_values(parts: Sequence[Part], evidence: Sequence[list[Evidence]]) -> Unit:
    """Return the one unit of all the parts that state none. It must be that of the others too."""
    unstated = [(part, date) for part, dates in zip(parts, evidence, strict=True) if not part.unit for date in dates]
    if not unstated:
        return Unit.POWER
    witnesses = {part.unit.value: part.name for part in parts if part.unit}
    witnesses = {date.likely: part.name for part, date in unstated if date.likely} | witnesses
    if len(witnesses) > 1:
        listed = ", and ".join(f"{name} as {unit.value}" for unit, name in witnesses.items())
        raise SpdflowError(f"The units differ: some of the input reads {listed}. Bring it into one unit. {_GIVE_KIND}")
    unit = next(iter(witnesses), None)
    for part, date in unstated:
        if unit not in date.possible and not math.isnan(date.median):
            remedy = _GIVE_KIND if date.possible else _UNSCALE
            raise SpdflowError(
                f"Cannot tell the unit of {part.name}, whose values are about {date.median:.3g}. {remedy}"
            )
    return unit or Unit.POWER


def field_in_power(image: Labeled, name: str, request: Request) -> Labeled:
    """Convert a field of powers that the user or its `units` say are amplitudes or dB. Leave anything else."""
    if not isinstance(image, xr.DataArray) or not is_a(image, Form.FIELD):
        return image
    if given := UNIT_OF_KIND.get(str(request.kind).lower()):
        unit = Fact(given, Source.USER)
    elif image.attrs.get("kind") == POWER.name and (declared := unit_in(str(image.attrs.get("units", "")))):
        unit = Fact(declared, Source.DECLARED)
    else:
        return image
    if unit.value == Unit.POWER:
        return image
    if unit.value == Unit.DECIBELS and decibels.are_ours(image):
        request.applied.add("dB to power")
        return decibels.restored(image)
    check_unit(name, unit, evidence_in(image.isel(element=0)))
    request.notes.append(f"Took the backscatter as {unit.value.value}, {unit.source.value}.")
    return in_power(image, unit.value)


def in_power(image: xr.DataArray, unit: Unit) -> xr.DataArray:
    dtype = float_type(image.dtype)
    image = image.copy(data=map_values(functools.partial(_power, unit, dtype), lazy(image), dtype), deep=False)
    image.attrs.pop("units", None)
    return image


def _power(unit: Unit, dtype: np.dtype, stored: np.ndarray) -> np.ndarray:
    values = stored.astype(dtype, copy=False)
    missing = is_fill(values)
    with np.errstate(over="ignore"):
        if unit == Unit.DECIBELS:
            missing |= values == 0  # Exactly 0 dB is a border that was filled with zeros.
            values = decibels.power_of(values)
        elif unit == Unit.AMPLITUDE:
            values = values * values
    return np.where(missing, np.nan, values) if missing.any() else values
