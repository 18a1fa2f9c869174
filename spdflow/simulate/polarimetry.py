"""Radar scenes."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import scipy.linalg
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.blocks.sampling import uniform
from spdflow.model.arrays import chunks_for
from spdflow.model.types import Chunks
from spdflow.simulate.layout import lazy_scene, normal, quadrant_of

_CORRELATIONS = (0.8 + 0.1j, 0.4 - 0.5j, -0.3 + 0.5j, 0.1 + 0j)
RADAR_COVARIANCES = np.array([scipy.linalg.toeplitz(np.conj(rho ** np.arange(3))) for rho in _CORRELATIONS])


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
    return lazy_scene(functools.partial(_radar, shape, seed), shape, {"band": 3}, np.complex64, chunks).assign_coords(
        band=["HH", "HV", "VV"]
    )


def _radar(shape: Sequence[int], seed: int, region: Region) -> np.ndarray:
    white = normal(shape, region, 6, 2 * seed).view(complex) / math.sqrt(2)
    power = 3.0 ** quadrant_of(shape, region, 4) * -np.log(uniform(shape, region, 2 * seed + 1))
    vectors = np.einsum("kij,kj->ki", np.linalg.cholesky(RADAR_COVARIANCES)[quadrant_of(shape, region)], white)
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
    field = lazy_scene(make, (count, *shape), {"element": 2}, np.float32, chunks)
    days = np.datetime64("2026-04-01", "ns") + np.timedelta64(12, "D") * steps
    field = field.rename({field.dims[0]: "time"}).assign_coords(time=days, element=["11", "22"])
    return field.assign_attrs(kind="radar-power", channels="VV VH")


def _dates(shape: Sequence[int], gains: np.ndarray, looks: int, seed: int, region: Region) -> np.ndarray:
    draws = uniform((*shape, 2, looks), (*region, slice(0, 2), slice(0, looks)), seed).reshape(-1, 2, looks)
    power = gains[quadrant_of(shape[1:], region[1:]), region[0]].T.reshape(-1, 1) * [0.1, 0.02]
    return power * -np.log(draws).mean(axis=-1)
