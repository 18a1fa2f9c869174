"""`whiten`: remove a background's mean and correlations."""

import functools

import numpy as np
import xarray as xr

from spdflow.analysis.spectra.backgrounds import Gaussians, background_for
from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.kernels.backend.products import times
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra.shrinkage import correlation
from spdflow.model.arrays import on_grid, transposed
from spdflow.model.cubes import Bands, Cube
from spdflow.model.maps import by_class
from spdflow.model.schema import picked
from spdflow.model.types import CubeLike, FilePath, MapLike
from spdflow.verbs import verb


@verb
def whiten(
    cube: CubeLike,
    background: xr.Dataset | FilePath | None = None,
    *,
    intensity: str | float = "auto",
    mask: MapLike | None = None,
) -> xr.DataArray:
    """Remove a background's mean and correlations from each spectrum, lazily.

    Parameters
    ----------
    cube
        Spectra (..., band).
    background
        A result of `shrinkage`. If it has classes, each pixel takes its likeliest. By default, the cube's own.
    intensity
        As for `shrinkage`, for the cube's own background.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A lazy cube (..., band) on the bands in use, NaN where a pixel is missing.

    Notes
    -----
    A spectrum x becomes R^(−1/2) (x − μ)/σ, where the background has mean μ, deviations σ and correlations R.

    Examples
    --------
    >>> spectra = np.random.default_rng(0).normal(size=(500, 3)) @ [[3, 1, 0], [0, 1, 2], [0, 0, 5]]
    >>> np.allclose(np.cov(whiten(spectra, intensity=0).T), np.eye(3))
    True
    """
    scene, model = background_for(Cube.of(cube, mask).surveyed(), background, intensity)
    gaussians = Gaussians.of(model["location"].values, model["covariance"].values)
    block = functools.partial(
        _block, scene.bands, gaussians, list(map(_symmetric, model["covariance"].values)), scene.dtype
    )
    data = map_pixels(block, [scene.data, scene.mask], len(scene.bands.used), scene.dtype)
    own = {key: c.variable[scene.bands.used] for key, c in scene.array.coords.items() if c.dims == ("band",)}
    layout = picked(scene.array, ("interleave",))
    last = {"band": scene.bands.used if scene.left_out.size else None} | own
    result = on_grid(scene.array, data, scene.array.name, last, **layout, **scene.note_attrs)  # type: ignore[arg-type]
    return transposed(result, *cube.dims) if isinstance(cube, xr.DataArray) else result


def _symmetric(covariance: np.ndarray) -> np.ndarray:
    """Each band is scaled to unit variance and then decorrelated symmetrically, so it stays nearest to itself."""
    with one_blas_thread():
        values, vectors = np.linalg.eigh(correlation(covariance))
        return (vectors * np.maximum(values, 1e-15) ** -0.5) @ vectors.T / np.sqrt(covariance.diagonal())[:, None]


def _block(
    bands: Bands, gaussians: Gaussians, whiteners: list[np.ndarray], dtype: np.dtype, block: np.ndarray, mask: Mask
) -> np.ndarray:
    rows, valid = bands.rows(block, mask)
    if len(whiteners) == 1 and valid.all():
        return times(rows, whiteners[0], gaussians.means[0], dtype).reshape(*block.shape[:-1], -1)
    out = np.full(rows.shape, np.nan, dtype)
    for c, at in by_class(gaussians.likeliest(rows, valid)):
        out[at] = times(rows[at], whiteners[c], gaussians.means[c], dtype)
    return out.reshape(*block.shape[:-1], -1)
