"""Scenes with a known truth, for the demo, the notebooks and the tests.

Those that take `chunks` are lazy and may be of any size. Their values depend on the seed, and not on the chunks.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg
import scipy.special
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.blocks.recipes import Recipe, Region, from_recipe
from spdflow.blocks.sampling import uniform
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.products import times
from spdflow.model import quartic
from spdflow.model.grids import chunks_for, default_dims
from spdflow.model.placement import volume_coords
from spdflow.model.schema import element_names
from spdflow.model.types import Chunks

_CORRELATIONS = (0.8 + 0.1j, 0.4 - 0.5j, -0.3 + 0.5j, 0.1 + 0j)
RADAR_COVARIANCES = np.array([scipy.linalg.toeplitz(np.conj(rho ** np.arange(3))) for rho in _CORRELATIONS])


def _lazy(
    make: Callable[[Region], np.ndarray], shape: Sequence[int], last: dict[str, int], dtype: DTypeLike, chunks: Chunks
) -> xr.DataArray:
    sizes = dict(zip(default_dims(len(shape)), shape, strict=True)) | last
    grid = chunks_for(sizes, np.dtype(dtype).itemsize, chunks)
    data = from_recipe(
        Recipe(functools.partial(_block, make, dtype, len(shape)), tuple(sizes.values()), (), len(last)), grid, dtype
    )
    return xr.DataArray(data, dims=list(sizes)).rename(None)


def _block(make: Callable[[Region], np.ndarray], dtype: DTypeLike, axes: int, region: Region) -> np.ndarray:
    values = make(region[:axes])
    return values.reshape([part.stop - part.start for part in region]).astype(dtype)


def _normal(shape: Sequence[int], region: Region, count: int, seed: int) -> np.ndarray:
    """(pixels, count) standard normal numbers."""
    return scipy.special.ndtri(uniform((*shape, count), (*region, slice(0, count)), seed) - 2.0**-54).reshape(-1, count)


def _quadrant(shape: Sequence[int], region: Region, parts: int = 2) -> np.ndarray:
    """0 to 3 for each pixel, by the first two axes. With 4 parts a side, its quarter within the quadrant."""
    places = np.mgrid[region]
    return (2 * (places[0] * parts // shape[0] % 2) + places[1] * parts // shape[1] % 2).ravel()


def quadrants(shape: Sequence[int] = (64, 64), *, chunks: Chunks = "auto") -> xr.DataArray:
    """The true label map of `radar`, `tensors` and `spectra`.

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.

    Returns
    -------
    A lazy map of that shape, from 1 to 4.

    Examples
    --------
    >>> quadrants((2, 2)).values.tolist()
    [[1, 2], [3, 4]]
    """
    return _lazy(functools.partial(_quadrant, shape), shape, {}, np.uint8, chunks) + np.uint8(1)


def quarters(shape: Sequence[int] = (64, 64), *, chunks: Chunks = "auto") -> xr.DataArray:
    """Each pixel's quarter within its quadrant. In `radar`, the power is 3 to that number.

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.

    Returns
    -------
    A lazy map of that shape, from 0 to 3.

    Examples
    --------
    >>> quarters((4, 4)).values[0].tolist()
    [0, 1, 0, 1]
    """
    return _lazy(functools.partial(_quadrant, shape, parts=4), shape, {}, np.uint8, chunks)


def radar(shape: Sequence[int] = (64, 64), *, seed: int = 0, chunks: Chunks = "auto") -> xr.DataArray:
    """Single-look channels of a K-distributed scene, in the style of Charfi et al. (2013).

    Each quadrant has one of `RADAR_COVARIANCES`, and its quarters the powers 1, 3, 9 and 27. The texture is Gamma(1).

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.
    seed
        Of the noise.

    Returns
    -------
    A lazy complex cube (..., band) of HH, HV and VV.

    Examples
    --------
    >>> dict(radar((100_000, 100_000)).sizes)
    {'y': 100000, 'x': 100000, 'band': 3}
    """
    return _lazy(functools.partial(_radar, shape, seed), shape, {"band": 3}, np.complex64, chunks).assign_coords(
        band=["HH", "HV", "VV"]
    )


def _radar(shape: Sequence[int], seed: int, region: Region) -> np.ndarray:
    white = _normal(shape, region, 6, 2 * seed).view(complex) / math.sqrt(2)
    power = 3.0 ** _quadrant(shape, region, 4) * -np.log(uniform(shape, region, 2 * seed + 1))
    vectors = np.einsum("kij,kj->ki", np.linalg.cholesky(RADAR_COVARIANCES)[_quadrant(shape, region)], white)
    return vectors * np.sqrt(power)[:, None] / [1, math.sqrt(2), 1]


def dates(
    shape: Sequence[int] = (96, 96), count: int = 6, *, looks: int = 7, seed: int = 0, chunks: Chunks = "auto"
) -> xr.DataArray:
    """VV and VH powers every 12 days. Of the four `quadrants`, the first does not change.

    The second gets 6 dB brighter after a third of the dates, and the third 6 dB darker after two thirds. The fourth is
    flooded, 10 dB darker, on the middle date alone.

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.
    count, looks, seed
        How many dates, the looks of their speckle, and its seed.

    Returns
    -------
    A lazy field (time, y, x, element).

    Examples
    --------
    >>> dates((8, 8), 3).shape
    (3, 8, 8, 2)
    """
    steps = np.arange(count)
    decibels = [0 * steps, 6 * (steps >= count / 3), -6 * (steps >= 2 * count / 3), -10 * (steps == count // 2)]
    make = functools.partial(_dates, (count, *shape), 10 ** (np.array(decibels) / 10), looks, seed)
    chunks = (-1, *chunks_for(dict(enumerate(shape)), 8 * count, chunks))
    field = _lazy(make, (count, *shape), {"element": 2}, np.float32, chunks)
    days = np.datetime64("2026-04-01", "ns") + np.timedelta64(12, "D") * steps
    field = field.rename({field.dims[0]: "time"}).assign_coords(time=days, element=["11", "22"])
    return field.assign_attrs(kind="radar-power", channels="VV VH")


def _dates(shape: Sequence[int], gains: np.ndarray, looks: int, seed: int, region: Region) -> np.ndarray:
    draws = uniform((*shape, 2, looks), (*region, slice(0, 2), slice(0, looks)), seed).reshape(-1, 2, looks)
    power = gains[_quadrant(shape[1:], region[1:]), region[0]].T.reshape(-1, 1) * [0.1, 0.02]
    return power * -np.log(draws).mean(axis=-1)


def _fibre(direction: Sequence[float]) -> np.ndarray:
    axis = np.array(direction) / np.linalg.norm(direction)
    return 3e-4 * np.eye(3) + 1.4e-3 * np.outer(axis, axis)


TENSORS = np.array([_fibre([1, 0, 0]), _fibre([0, 1, 0]), 8e-4 * np.eye(3), _fibre([0.3, 0, 1])])


def tensors(
    shape: Sequence[int] = (48, 48, 16), *, looks: int | None = 30, seed: int = 0, chunks: Chunks = "auto"
) -> xr.DataArray:
    """A phantom of 2 mm voxels, with one of `TENSORS` in each quadrant.

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.
    looks
        Of its Wishart noise, whose relative deviation is about 1/√looks. None for no noise.
    seed
        Of the noise.

    Returns
    -------
    A lazy field (x, y, z, element) in mm²/s.

    Examples
    --------
    >>> tensors((8, 8, 4)).shape
    (8, 8, 4, 6)
    """
    field = _lazy(functools.partial(_tensors, shape, looks, seed), shape, {"element": 6}, np.float32, chunks)
    field = field.rename(dict(zip(field.dims, "xyz"[: len(shape)], strict=False))).assign_coords(
        element=element_names(Packing(3))
    )
    affine = np.diag([-2.0, 2, 2, 1])
    return field.assign_coords(volume_coords(affine, shape)).assign_attrs(
        kind="diffusion", units="mm2/s", affine=affine.ravel().tolist(), frame=(affine[:3, :3] / 2).ravel().tolist()
    )


def _tensors(shape: Sequence[int], looks: int | None, seed: int, region: Region) -> np.ndarray:
    factors = np.linalg.cholesky(TENSORS)[_quadrant(shape, region)]
    if looks is not None:
        # Bartlett's factor of a Wishart matrix takes six numbers. Wilson and Hilferty's cube gives each χ².
        z, freedom, bartlett = _normal(shape, region, 6, seed), looks - np.arange(3.0), np.zeros(factors.shape)
        bartlett[:, [1, 2, 2], [0, 0, 1]] = z[:, 3:]
        bartlett[:, range(3), range(3)] = np.sqrt(
            freedom * np.abs(1 - 2 / (9 * freedom) + z[:, :3] * np.sqrt(2 / (9 * freedom))) ** 3
        )
        factors = factors @ bartlett / math.sqrt(looks)
    return Packing(3).pack(factors @ factors.swapaxes(1, 2))


def cohort(
    shape: Sequence[int] = (48, 48, 16), count: int = 12, *, seed: int = 0, chunks: Chunks = "auto"
) -> xr.DataArray:
    """Registered subjects, each with the anatomy of `tensors` and noise of its own.

    The last has a lesion: in a ball within the first quadrant, its diffusivity is raised by 8e-4 in every direction.

    Parameters
    ----------
    shape, chunks
        In voxels. Chunks are as for `open`.
    count, seed
        How many subjects, and the seed of their noise.

    Returns
    -------
    A lazy field (subject, x, y, z, element).

    Examples
    --------
    >>> cohort((8, 8, 4), 3).shape
    (3, 8, 8, 4, 6)
    """
    like, make = tensors(shape), functools.partial(_cohort, shape, count, seed)
    chunks = (-1, *chunks_for(dict(enumerate(shape)), 24 * count, chunks))
    data, names = _lazy(make, (count, *shape), {"element": 6}, np.float32, chunks).data, range(1, count + 1)
    coords = {**like.coords, "subject": [f"sub-{number:02}" for number in names]}
    return xr.DataArray(data, coords, ("subject", *like.dims), attrs=like.attrs).rename(None)


def _cohort(shape: Sequence[int], count: int, seed: int, region: Region) -> np.ndarray:
    subjects = range(count)[region[0]]
    values = np.stack([_tensors(shape, 30, seed * count + subject, region[1:]) for subject in subjects])
    offsets = np.mgrid[region[1:]].reshape(len(shape), -1).T - np.multiply(shape, [0.25, 0.25, 0.5][: len(shape)])
    if count - 1 in subjects:
        values[-1, np.linalg.norm(offsets, axis=1) < shape[0] / 7] += 8e-4 * Packing(3).pack(np.eye(3))
    return values


def gradients(count: int = 81, b: float = 1250.0) -> tuple[np.ndarray, np.ndarray]:
    """One volume at b = 0, and directions on a Fibonacci spiral over a hemisphere.

    Parameters
    ----------
    count, b
        How many directions, and their b-value in s/mm².

    Returns
    -------
    bvals (count + 1) and bvecs (count + 1, 3).

    Examples
    --------
    >>> gradients(2, 1000)[0].tolist()
    [0, 1000, 1000]
    """
    z, angle = (np.arange(count) + 0.5) / count, np.arange(count) * math.pi * (3 - math.sqrt(5))
    directions = np.column_stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z])
    return np.array([0, *[b] * count]), np.vstack([np.zeros(3), directions])


def crossing(size: int = 32, *, sigma: float = 0.1, seed: int = 0) -> xr.Dataset:
    """A straight and a curved bundle that cross, in the style of Charfi et al. (2013).

    Parameters
    ----------
    size
        The side, in voxels.
    sigma, seed
        The deviation of the Rician noise on a signal of 1, and its seed.

    Returns
    -------
    A Dataset of the series `dwi` (x, y, band), its `bvals` and `bvecs`, and the fourth-order field `truth` behind it.

    Examples
    --------
    >>> crossing(8)["dwi"].shape
    (8, 8, 82)
    """
    x, y = (np.indices((size, size)) + 0.5) / size
    radius = np.hypot(x, y)
    axes = np.stack(
        [np.broadcast_to([1.0, 0.0, 0.0], (size, size, 3)), np.stack([-y, x, 0 * x], -1) / radius[..., None]]
    )
    inside = np.stack([np.abs(y - 0.4) < 0.2, np.abs(radius - 0.7) < 0.17])
    bvals, bvecs = gradients()
    fibres = 3e-4 + 1.4e-3 * (axes @ bvecs[1:].T) ** 4
    diffusivity = np.where(
        inside.sum(0)[..., None] > 0,
        (fibres * inside[..., None]).sum(0) / np.maximum(inside.sum(0), 1)[..., None],
        7e-4,
    )
    truth = diffusivity @ np.linalg.pinv(quartic.monomials(bvecs[1:])).T
    noise = sigma * np.random.default_rng(seed).normal(size=(2, size, size, len(bvals)))
    dwi = np.hypot(np.exp(-bvals * (truth @ quartic.monomials(bvecs).T)) + noise[0], noise[1])
    variables = {"dwi": (("x", "y", "band"), dwi), "bvals": ("band", bvals), "bvecs": (("band", "axis"), bvecs)}
    return xr.Dataset(
        {**variables, "truth": (("x", "y", "element"), truth, {"kind": "diffusion4"})}, {"element": quartic.NAMES}
    )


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
    return _lazy(_is_target, shape, {}, bool, chunks)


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
    cube = _lazy(functools.partial(_spectra, shape, bands, share, seed), shape, {"band": bands}, np.float32, chunks)
    return cube.assign_coords(wavelength=("band", _wavelengths(bands), {"units": "nm"}))


def _spectra(shape: Sequence[int], bands: int, share: float, seed: int, region: Region) -> np.ndarray:
    truth, values, quadrant = materials(bands), _normal(shape, region, bands, seed), _quadrant(shape, region)
    for c in np.unique(quadrant):
        values[quadrant == c] = (
            times(values[quadrant == c], np.linalg.cholesky(truth["covariance"].values[c]).T)
            + truth["location"].values[c]
        )
    at = _is_target(region)
    values[at] += share * (truth["signature"].values - values[at])
    return values


def plume(shape: Sequence[int] = (400, 64), bands: int = 100, *, seed: int = 0) -> xr.Dataset:
    """A pushbroom's view of `spectra` through a plume of gas. Each column's bands have gains of their own.

    Parameters
    ----------
    shape, bands, seed
        As for `spectra`.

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
    return xr.Dataset({"radiance": radiance, "gas": gas, "amount": (("y", "x"), amount)})
