"""A target's spectrum, brought onto a cube's bands."""

import difflib
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.model.cubes import Cube, band_names, nanometers, positions_by_name

# A step between a signature's wavelengths is a gap if it is so many times the usual step on both sides of it.
_GAP_AMONG_EVEN_STEPS = 1.75  # One deleted row gives 2.
_GAP_AMONG_UNEVEN_STEPS = 12.0  # Of wavelengths drawn at random, about one step in a thousand is as long.
_STEPS_COMPARED = 6  # On each side. Their median is the usual step, even with another gap among them.
_EVEN_WITHIN = 0.3  # Of the usual step. Rounding to whole nm makes steps of 4 and 5 nm.


def signature_on(cube: Cube, signature: Any, name: str | None, is_narrow: bool) -> tuple[Cube, np.ndarray]:
    """The cube with only the bands that the signature covers, and a value for each band that it has.

    A gas `is_narrow`: it may cover only a few.
    """
    signature = _one(signature, name)
    values, wanted, own = np.array(signature, float).ravel(), nanometers(cube.array), nanometers(signature)
    if "bbl" in getattr(signature, "coords", ()):
        values[~signature["bbl"].values.astype(bool)] = np.nan
    if own is None and (named := positions_by_name(band_names(cube.array), band_names(signature))) is not None:
        values = values[named]
    if own is None and len(values) != cube.array.sizes["band"]:
        raise SpdflowError(
            f"The signature has {len(values)} values and no wavelengths, "
            f"but the cube has {cube.array.sizes['band']} bands."
        )
    if own is not None:
        if wanted is None:
            raise SpdflowError(
                "The signature has wavelengths but the cube has none. "
                "If their bands are the same, give the values alone."
            )
        values = _resampled(own, values, wanted, _widths(cube.array, wanted))
    covered = np.isfinite(values[cube.bands.used])
    if covered.sum() < min(3, covered.size) or (covered.mean() < 0.5 and not is_narrow):
        spans = "" if own is None or wanted is None else f" It spans {_span(own)}, and the cube {_span(wanted)}."
        hint = " If it is a gas, give absorption." * bool(covered.any() and not is_narrow)
        raise SpdflowError(
            f"The signature covers only {covered.sum()} of the cube's {covered.size} bands.{spans}{hint}"
        )
    if not covered.all():
        cube = cube.noted(f"Left out {np.count_nonzero(~covered)} bands that the signature does not cover.")
        cube = replace(cube.keeping(covered), uncovered=tuple(cube.bands.used[~covered]))
    return cube, values


class Signal(NamedTuple):
    """What a target adds to a background: `fixed + scaled * mean`."""

    fixed: np.ndarray
    scaled: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, additive: bool, absorption: bool) -> "Signal":
        if absorption:
            return cls(0 * values, values)
        return cls(values, np.full(len(values), 0.0 if additive else -1.0))

    def on(self, bands: np.ndarray) -> "Signal":
        return Signal(self.fixed[bands], self.scaled[bands])

    def over(self, mean: np.ndarray) -> np.ndarray:
        return self.fixed + self.scaled * mean


def check_unit(cube: Cube, values: np.ndarray) -> None:
    """Refuse a material's spectrum that is far brighter or darker than any in the scene could be."""
    assert cube.survey is not None
    rows, own = cube.survey[:, cube.bands.used].astype(float), values[cube.bands.used]
    if not len(rows) or not own.any() or np.mean(rows < 0) > 0.25:  # A cube that was centered has no brightness.
        return
    sizes, size = np.sqrt(np.mean(rows**2, axis=1)), math.sqrt(np.mean(own**2))
    dark, usual, bright = np.quantile(sizes, [0.02, 0.5, 0.98])
    are_fractions = max(size, bright) < 1.5 and size > usual  # A white boat on dark water.
    if (size > max(15 * usual, 5 * bright) and not are_fractions) or size < min(usual / 25, dark / 2):
        raise SpdflowError(
            f"The signature's values are about {size:.3g}, and the cube's {usual:.3g}, so their units differ. "
            "Scale the signature to the cube's. For a gas, give absorption or additive."
        )


def _span(wavelengths: np.ndarray) -> str:
    return f"{wavelengths.min():.6g} to {wavelengths.max():.6g} nm"


def _one(signature: Any, name: str | None) -> Any:
    """One spectrum of a library, or the mean of one material's."""
    keys = [key for key in ("spectrum", "material") if key in getattr(signature, "coords", ()) and signature[key].ndim]
    for key in keys if name is not None else ():
        if any(found := [str(own).lower() == str(name).lower() for own in signature[key].values]):
            return signature.isel(spectrum=found).compute().mean("spectrum")
    if name is not None or sum(n > 1 for n in np.shape(signature)) > 1:
        names = list(dict.fromkeys(signature[keys[-1]].values.astype(str))) if keys else ["none"]
        listed = ", ".join((names if name is None else sorted(names, key=lambda own: _unlikeness(own, name)))[:12])
        cause = "The signature holds several spectra" if name is None else f"The signature has no spectrum {name!r}"
        raise SpdflowError(f"{cause}. Choose one with signature_name; the names include: {listed}.")
    return signature


def _unlikeness(own: str, name: str) -> float:
    """A library adds a sample's number and more to a material's name, so each word counts alone too."""
    words = [own.lower(), *own.lower().replace("_", " ").split()]
    return -max(difflib.SequenceMatcher(None, word, str(name).lower()).ratio() for word in words)


def _widths(array: xr.DataArray, centers: np.ndarray) -> np.ndarray:
    """Each band's full width at half maximum, in nm: as stated, or else the usual gap between bands."""
    if "fwhm" in array.coords:
        return array["fwhm"].values * centers / array["wavelength"].values
    return np.full(len(centers), np.median(np.abs(np.diff(centers))) if len(centers) > 1 else 0.0)


def _deleted_wavelengths(wavelengths: np.ndarray, narrowest: float) -> list[float]:
    """Find where rows were deleted, as for the water bands, and return the first and last wavelength of each gap.

    Sampling that is coarse, or that changes its step, has no gaps. One up to `narrowest` hides no band, and is ignored.
    """
    wavelengths = np.unique(wavelengths[np.isfinite(wavelengths)])
    steps = np.diff(wavelengths)
    deleted = []
    for at in np.flatnonzero(steps > narrowest):
        before = steps[max(at - _STEPS_COMPARED, 0) : at]
        after = steps[at + 1 : at + 1 + _STEPS_COMPARED]
        if not before.size or not after.size or before.size + after.size < _STEPS_COMPARED:
            continue
        step_before = np.median(before)
        step_after = np.median(after)
        deviations = np.abs(np.append(before / step_before, after / step_after) - 1)
        is_even = np.mean(deviations <= _EVEN_WITHIN) >= 0.75
        factor = _GAP_AMONG_EVEN_STEPS if is_even else _GAP_AMONG_UNEVEN_STEPS
        if steps[at] > factor * max(step_before, step_after):
            deleted += [wavelengths[at] + step_before, wavelengths[at + 1] - step_after]
    return deleted


def _resampled(own: np.ndarray, values: np.ndarray, centers: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Interpolated or, where the signature is much finer than a band, weighted by the band's Gaussian response."""
    if own.shape == centers.shape and np.allclose(own, centers, rtol=2e-5):
        return values
    deleted = _deleted_wavelengths(own, narrowest=float(np.median(widths)))
    own = np.append(own, deleted)
    values = np.append(values, np.full(len(deleted), np.nan))
    known = np.flatnonzero(np.isfinite(values) & np.isfinite(own))
    if len(known) < 2:
        raise SpdflowError("The signature has fewer than two values with a wavelength.")
    # A band whose nearest sample is missing lies in a gap, which a line across it would not describe.
    is_known = np.isfinite(values[np.nanargmin(np.abs(own - centers[:, None]), axis=1)])
    known = known[np.argsort(own[known], kind="stable")]
    own, values = own[known], values[known]
    result, shares = np.interp(centers, own, values), np.gradient(own)
    for band, (center, width) in enumerate(zip(centers, widths, strict=True)):
        if np.count_nonzero(np.abs(own - center) < width) >= 6:
            response = np.exp(-4 * math.log(2) * ((own - center) / width) ** 2) * np.minimum(shares, width)
            result[band] = response @ values / response.sum()
    return np.where(is_known & (centers >= own[0] - widths / 2) & (centers <= own[-1] + widths / 2), result, np.nan)
