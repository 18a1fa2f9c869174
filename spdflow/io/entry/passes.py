"""When each part was acquired, and which parts are slices or bursts of one pass."""

import functools
import os
from collections.abc import Hashable, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels
from spdflow.io.dates import date_in, dates_in
from spdflow.io.entry.facts import Fact, Source
from spdflow.io.entry.mosaic import fill_gaps
from spdflow.io.entry.parts import Part
from spdflow.io.sources import Request
from spdflow.model.stacks import in_date_order

# Sentinel-1's slices start 25 or 60 s apart, and NISAR's frames 40 s. The next orbit is over an hour later.
_SAME_PASS = np.timedelta64(90, "s")


def dates_of(parts: Sequence[Part]) -> list[Fact[np.datetime64] | None]:
    """Return what each part declares, or else the date in its file's name, or in the folders that tell it apart."""
    dates = list(map(_declared_date, parts))
    folders = [os.path.dirname(os.path.abspath(part.path)) for part in parts]
    shared = len(os.path.commonpath(folders))
    for names in [os.path.basename(part.path) for part in parts], [folder[shared:] for folder in folders]:
        undated = [i for i, date in enumerate(dates) if date is None]
        for i, date in zip(undated, dates_in([names[i] for i in undated]), strict=True):
            dates[i] = None if date is None else Fact(date, Source.NAME)
    return dates


def _declared_date(part: Part) -> Fact[np.datetime64] | None:
    """A band of a stack is named for its own date, while its file declares that of the first."""
    if (date := date_in([part.band])) is not None:
        return Fact(date, Source.NAME)
    time = part.image.coords.get("time")
    if time is not None and not time.ndim and time.dtype.kind == "M":
        return Fact(time.values.astype("M8[ns]")[()], Source.DECLARED)
    date = date_in([part.image.attrs.get("acquired", "")])
    return None if date is None else Fact(date, Source.DECLARED)


def passes_of(times: Sequence[np.datetime64] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start of each pass, in order, and the number of each time's pass."""
    distinct = np.unique(times)
    starts = distinct[np.concatenate([[True], np.diff(distinct) > _SAME_PASS])]
    return starts, np.searchsorted(starts, times, side="right") - 1


def by_pass(stack: xr.DataArray, request: Request) -> xr.DataArray:
    """Sort an array's own dates, and join those of one pass, which odc-stac and stackstac give apart."""
    dim = next((dim for dim in stack.indexes if stack[dim].dtype.kind == "M" and dim in stack.dims), None)
    if dim is None:
        return stack
    stack = in_date_order(stack, dim)
    starts, numbers = passes_of(stack[dim].values)
    if len(starts) == len(numbers):
        return stack
    request.notes.append(f"Joined the slices of each pass, so that {len(numbers):,} times became {len(starts):,}.")
    mosaics = [_mosaic(stack, dim, np.flatnonzero(numbers == number)) for number in range(len(starts))]
    firsts = stack.isel({dim: np.searchsorted(numbers, range(len(starts)))})
    return firsts.copy(data=da.stack(mosaics, axis=stack.get_axis_num(dim)), deep=False)


def _mosaic(stack: xr.DataArray, dim: Hashable, members: np.ndarray) -> da.Array:
    slices = [stack.isel({dim: member}).data for member in members]
    return map_pixels(functools.partial(_first_present, stack.dtype), slices, stack.shape[-1], stack.dtype)


def _first_present(dtype: np.dtype, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    out = first.astype(dtype)
    for block in others:
        fill_gaps(out, block, axis=None)
    return out
