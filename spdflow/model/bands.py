"""The dim that holds each pixel's spectrum, under whatever name another program gave it."""

import re
from collections.abc import Hashable

import xarray as xr

from spdflow.model.dims import axes_of

_SPECTRAL = re.compile(r"(\w*_)?(n?bands?|wavelengths?|wavenumbers?|wl|wvl|lambda|channels?|spectral)", re.IGNORECASE)
WAVELENGTH = re.compile(r"(?!good)(\w*_)?(wavelengths?|wavenumbers?|wl|wvl|lambda)(_\w+)?", re.IGNORECASE)
_OTHER_FACTS = {"fwhm": "fwhm", "bbl": "bbl", "good_wavelengths": "bbl"}


def band_fact(name: Hashable, variable: xr.Variable) -> str | None:
    """Return our name for a list of numbers that describes the bands, or None if it is no such list."""
    if variable.ndim != 1 or variable.dtype.kind not in "biuf":
        return None
    if any(WAVELENGTH.fullmatch(str(word)) for word in (name, variable.attrs.get("standard_name"))):
        return "wavelength"
    return _OTHER_FACTS.get(str(name).lower())


def with_band_dim(array: xr.DataArray) -> xr.DataArray:
    """Rename the dim that has wavelengths, or that is named as bands are, to `band`, and give its lists our names."""
    if "element" in array.dims or ("band" in array.dims and "wavelength" in array.coords):
        return array
    coords = array.coords.variables
    facts = {name: fact for name, coord in coords.items() if (fact := band_fact(name, coord))}
    declared = [coords[name].dims[0] for name, fact in facts.items() if fact == "wavelength"]
    named = [dim for dim in array.dims if _SPECTRAL.fullmatch(str(dim))]
    candidates = ["band"] if "band" in array.dims else declared + named
    dim = next((dim for dim in candidates if dim not in axes_of(array).values()), None)
    if dim is None:
        return array
    ours = {}
    for name, fact in facts.items():
        if coords[name].dims == (dim,) and fact not in ours:
            values = coords[name].values
            ours[fact] = ("band", values != 0 if fact == "bbl" else values, coords[name].attrs)
            array = array.drop_vars([name])
    return (array if dim == "band" else array.rename({dim: "band"})).assign_coords(ours)
