"""Backscatter with no phase: images that are named for a polarization, in power, amplitude or dB."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import columns
from spdflow.blocks.recipes import Read, Region, reader_of
from spdflow.io.sources import Request, lazy_array, sources_of
from spdflow.kernels.backend.packing import Packing
from spdflow.model.grids import lazy, on_grid, transposed
from spdflow.model.schema import GRID_ATTRS, POWER, element_names, float_type, picked

SCALES = {"radar-power": "power", "radar-amplitude": "amplitude", "radar-db": "dB"}  # As `kind` states them.
_CHANNEL = re.compile(r"(?<![a-z])([HV][HV]|(?-i:[RL][HV])(?!\d))\1?(?![a-z])", re.IGNORECASE)
_WORDS = {  # The last of each is the letter in the names of ASF's HyP3.
    "dB": r"(?<![a-z])(db|decibels?)(?![a-z])|_RTC\d\d_[GS]_[gs]d",
    "amplitude": r"(?<![a-z])(amp|amplitude|magnitude)(?![a-z])|^s1[a-d]-\w\w-grd-|_RTC\d\d_[GS]_[gs]a",
    "power": r"(?<![a-z])(power|pwr|intensity|linear)(?![a-z])|_RTC\d\d_[GS]_[gs]p",
}
_NOT_BACKSCATTER = re.compile(r"(?<![a-z])(i|q|mask|phase|coh|coherence|ratio|labels?|class(es)?)(?![a-z])", re.I)


def channel_in(name: str) -> str | None:
    """The one polarization that the name of a file or a band holds, as in `Sigma0_VV_db`."""
    found = {match[1].upper() for match in _CHANNEL.finditer(name)}
    return found.pop() if len(found) == 1 and not _NOT_BACKSCATTER.search(name) else None


def without_channel(name: str) -> str:
    return _CHANNEL.sub("", name)


def powers_in(image: xr.DataArray, path: Path, request: Request, scale: str | None) -> dict[str, xr.DataArray]:
    """A field of one power for each band that is named for a polarization, or for a map whose file is, by that name.

    With a `scale` stated, every band counts if none is so named.
    """
    if image.dtype.kind not in "iuf" or "affine" in image.attrs or not {"y", "x"} <= set(image.dims):
        return {}
    if "band" not in image.dims:
        name = next((str(name) for name in (image.attrs.get("band_name"), image.name) if channel_in(str(name))), "")
        layers = {name or path.name: image}
    else:
        image = transposed(image, ..., "band")
        names, data = [str(name) for name in image["band"].values], lazy(image)
        named = [i for i, name in enumerate(names) if channel_in(name)] or range(len(names) * bool(scale))
        layers = {names[i]: on_grid(image, columns(data, i), None, None, **image.attrs) for i in named}
    scales = {
        name: scale or _stated([str(layer.attrs.get("units", "")), name, path.name]) or _evident(layer, request)
        for name, layer in layers.items()
        if scale or channel_in(name)
    }
    return {name: _as_power(layers[name], name, path, request, found) for name, found in scales.items() if found}


def _as_power(layer: xr.DataArray, name: str, path: Path, request: Request, scale: str) -> xr.DataArray:
    read, nodata = reader_of(lazy(layer)), request.missing(layer.attrs.get("nodata"))
    request.applied |= {f"{scale} to power"} if scale != "power" else set()
    dtype = float_type(layer.dtype)
    read = functools.partial(_read, read, scale, nodata, dtype)
    field = lazy_array(
        read, {**layer.sizes, "element": 1}, dtype, [path, *sources_of(layer)], layer.chunks or "auto", None, False
    )
    attrs = picked(layer, (*GRID_ATTRS, "acquired")) | ({"channels": found} if (found := channel_in(name)) else {})
    coords = {key: coord.variable for key, coord in layer.coords.items()} | {"element": element_names(Packing(1))}
    return field.assign_coords(coords).assign_attrs(attrs, kind=POWER.name)


def _stated(texts: Sequence[str]) -> str | None:
    """A band of amplitudes in dB is in dB."""
    return next((scale for text in texts for scale, word in _WORDS.items() if re.search(word, text, re.I)), None)


def _evident(layer: xr.DataArray, request: Request) -> str | None:
    """No power is negative, and most backscatter in dB is. Whole numbers could be in any unit."""
    if layer.dtype.kind != "f":
        return None
    read, nodata = reader_of(lazy(layer)), request.missing(layer.attrs.get("nodata"))
    values, shape = np.empty(0), layer.shape
    for shares in itertools.product((0.5, 0.25, 0.75, 0.05, 0.95), repeat=len(shape)):
        starts = [max(int(share * n) - 64, 0) for share, n in zip(shares, shape, strict=True)]
        found = read(tuple(slice(start, min(start + 128, n)) for start, n in zip(starts, shape, strict=True)))
        values = np.append(values, found[np.isfinite(found) & (found != nodata) & (found != 0)])
        if values.size > 1000:
            break
    return "dB" if values.size and np.median(values) < 0 else "power"


def _read(read: Read, scale: str, nodata: float, dtype: np.dtype, region: Region) -> np.ndarray:
    stored = read(region[:-1])[..., None]
    values = stored.astype(dtype, copy=False)
    with np.errstate(over="ignore"):
        if scale == "dB":  # Exactly 0 dB is a border that was filled with zeros.
            values = np.where(values == 0, np.nan, np.exp(values * (math.log(10) / 10)))
        values = values * values if scale == "amplitude" else values
    return values if math.isnan(nodata) else np.where(stored == nodata, np.nan, values)
