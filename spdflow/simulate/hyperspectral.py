"""Cubes of spectra, with targets or a gas in them."""

import functools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.kernels.backend.products import times
from spdflow.model.arrays import lazy
from spdflow.model.types import Chunks
from spdflow.simulate.layout import lazy_scene, normal, quadrant_of


def _wavelengths(bands: int) -> np.ndarray:
    return np.linspace(400.0, 2500.0, bands)


def materials(bands: int = 100) -> xr.Dataset:
    """The truth behind `spectra`.

    Parameters
    ----------
    bands
        How many, from 400 to 2,500 nm.

    Returns
    -------
    A Dataset of `location` (class, band), `covariance` (class, i, j) and the targets' `signature` (band).

    Examples
    --------
    >>> materials(10)["location"].shape
    (4, 10)
    """
    t, c = np.linspace(0, 1, bands), np.arange(4)[:, None]
    location = 0.2 + 0.08 * c + 0.08 * np.sin((3 + 2 * c) * t + 2 * c)
    smooth = np.exp(-np.abs(t[:, None] - t) / (0.1 + 0.1 * c[..., None]))
    covariance = (0.06**2 * smooth + 0.015**2 * np.eye(bands)) * location[:, :, None] * location[:, None]
    signature = 0.35 - 0.3 * np.exp(-(((t - 0.3) / 0.015) ** 2)) + 0.3 * np.exp(-(((t - 0.8) / 0.015) ** 2))
    variables = {
        "location": (("class", "band"), location),
        "covariance": (("class", "i", "j"), covariance),
        "signature": ("band", signature),
    }
    return xr.Dataset(
        variables, {"class": np.arange(1, 5), "wavelength": ("band", _wavelengths(bands), {"units": "nm"})}
    )


def targets(shape: Sequence[int] = (96, 96), *, chunks: Chunks = "auto") -> xr.DataArray:
    """Where `spectra` has its targets: on a lattice, 24 pixels apart.

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.

    Returns
    -------
    A lazy boolean map of that shape.

    Examples
    --------
    >>> int(targets((48, 48)).sum())
    4
    """
    return lazy_scene(_is_target, shape, {}, bool, chunks)


def _is_target(region: Region) -> np.ndarray:
    return (np.mgrid[region] % 24 == 11).all(axis=0).ravel()


def spectra(
    shape: Sequence[int] = (96, 96), bands: int = 100, *, share: float = 0.3, seed: int = 0, chunks: Chunks = "auto"
) -> xr.DataArray:
    """A cube with one of the Gaussian `materials` in each quadrant, and `targets` in it.

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.
    bands
        How many, from 400 to 2,500 nm.
    share
        How much of a target's pixel the signature fills.
    seed
        Of the noise.

    Returns
    -------
    A lazy cube (..., band).

    Examples
    --------
    >>> spectra((4, 4), 10).shape
    (4, 4, 10)
    """
    cube = lazy_scene(
        functools.partial(_spectra, shape, bands, share, seed), shape, {"band": bands}, np.float32, chunks
    )
    return cube.assign_coords(wavelength=("band", _wavelengths(bands), {"units": "nm"}))


def _spectra(shape: Sequence[int], bands: int, share: float, seed: int, region: Region) -> np.ndarray:
    truth, values, quadrant = materials(bands), normal(shape, region, bands, seed), quadrant_of(shape, region)
    for c in np.unique(quadrant):
        values[quadrant == c] = (
            times(values[quadrant == c], np.linalg.cholesky(truth["covariance"].values[c]).T)
            + truth["location"].values[c]
        )
    at = _is_target(region)
    values[at] += share * (truth["signature"].values - values[at])
    return values


def plume(
    shape: Sequence[int] = (400, 64), bands: int = 100, *, seed: int = 0, chunks: Chunks | None = None
) -> xr.Dataset:
    """A pushbroom's view of `spectra` through a plume of gas. Each column's bands have gains of their own.

    Parameters
    ----------
    shape, bands, seed
        As for `spectra`.
    chunks
        As for `open`. By default the cube is not lazy.

    Returns
    -------
    A Dataset of the cube `radiance`, the `gas`'s absorption for each ppm·m (band), and its true `amount` (y, x).

    Examples
    --------
    >>> round(float(plume()["amount"].max()))
    6000
    """
    cube, (y, x) = spectra(shape, bands, share=0, seed=seed).compute(), np.indices(shape)
    lines = np.exp(-(((cube["wavelength"] - 2300) / 120) ** 2)) * (1 + np.cos(2.2 * np.arange(bands)))
    downwind, gas = np.maximum(x - shape[1] // 4, 0), -2e-5 * lines
    spread = 2 + downwind / 4
    amount = 12_000 / spread * np.exp(-(((y - shape[0] // 4 - downwind / 2) / spread) ** 2)) * (x >= shape[1] // 4)
    gains = 1 + 0.02 * np.random.default_rng(seed).normal(size=(shape[1], bands))
    radiance = (cube * gains * np.exp(amount[..., None] * gas.values)).astype(np.float32)
    if chunks is not None:
        radiance = radiance.copy(data=lazy(radiance, chunks))
    return xr.Dataset({"radiance": radiance, "gas": gas, "amount": (("y", "x"), amount)})
