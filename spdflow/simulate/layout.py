"""What the scenes share: four quadrants, and noise that depends on a pixel's place alone."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy.special
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.blocks.recipes import Recipe, Region, from_recipe
from spdflow.blocks.sampling import uniform
from spdflow.model.arrays import chunks_for
from spdflow.model.dims import default_dims
from spdflow.model.types import Chunks


def lazy_scene(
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


def normal(shape: Sequence[int], region: Region, count: int, seed: int) -> np.ndarray:
    """(pixels, count) standard normal numbers."""
    return scipy.special.ndtri(uniform((*shape, count), (*region, slice(0, count)), seed) - 2.0**-54).reshape(-1, count)


def quadrant_of(shape: Sequence[int], region: Region, parts: int = 2) -> np.ndarray:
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
    return lazy_scene(functools.partial(quadrant_of, shape), shape, {}, np.uint8, chunks) + np.uint8(1)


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
    return lazy_scene(functools.partial(quadrant_of, shape, parts=4), shape, {}, np.uint8, chunks)
