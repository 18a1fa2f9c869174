"""`components`: a cube's leading principal components, or those of its minimum noise fraction."""

import functools

import numpy as np
import scipy.linalg
import xarray as xr

from spdflow.analysis.spectra.robust import robust_moments
from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.products import times
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra.shrinkage import TARGETS, correlation, gaussian_intensity, shrink
from spdflow.model.arrays import on_grid
from spdflow.model.cubes import Bands, Cube
from spdflow.model.types import CubeLike, MapLike
from spdflow.verbs import verb

METHODS = dict.fromkeys(["mnf", "pca"])


@verb
def components(cube: CubeLike, k: int, method: str = "mnf", *, mask: MapLike | None = None) -> xr.DataArray:
    """Project a cube on the k directions that hold the most signal, lazily.

    Parameters
    ----------
    cube
        Spectra (..., band).
    k
        How many components.
    method
        `mnf` orders them by their signal over their noise, and `pca` by their variance.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A lazy cube (..., band) of k components about the scene's mean, NaN where a pixel is missing. The coordinate
    `variance` has each one's. For `mnf`, the noise has a variance of 1.

    Notes
    -----
    The noise's covariance is half that of the differences between each pixel and its lower right neighbor. Outliers are
    kept out of both covariances, as in `shrinkage`.

    References
    ----------
    Green, Berman, Switzer and Craig, IEEE Transactions on Geoscience and Remote Sensing 26, 1988.

    Examples
    --------
    >>> spectra = np.random.default_rng(0).normal(size=(4000, 3)) * [1, 5, 2]
    >>> components(spectra, 2, "pca").std(axis=0).values.round()
    array([5., 2.])
    """
    scene = Cube.of(cube, mask).surveyed()
    if method == "mnf" and len(scene.axes) < 2:
        raise SpdflowError("mnf finds the noise from neighboring pixels, so it needs an image. For a list, use pca.")
    scene, mean, variances, vectors = leading(scene, k, method == "mnf")
    block = functools.partial(_block, scene.bands, vectors, mean, scene.dtype)
    data, last = map_pixels(block, [scene.data, scene.mask], k, scene.dtype), {"band": np.arange(1, k + 1)}
    return on_grid(scene.array, data, method, last | {"variance": ("band", variances)}, **scene.note_attrs)


def leading(scene: Cube, k: int, over_noise: bool) -> tuple[Cube, np.ndarray, np.ndarray, np.ndarray]:
    """The cube with the bands in use, its mean, and its components' variances and directions (bands, k)."""
    found = robust_moments(scene, with_noise=over_noise)
    if k > len(found.cube.bands.used):
        raise SpdflowError(f"There cannot be {k} components, since only {len(found.cube.bands.used)} bands are in use.")
    signal, noise = found.moments.covariance(0), None
    with one_blas_thread():
        if found.steps is not None:
            if (pairs := int(found.steps.pixels[0])) < 2:
                raise SpdflowError("mnf finds the noise from neighboring pixels, and none has a neighbor. Use pca.")
            noise = found.steps.covariance(0) / 2
            noise += np.diag(np.where(noise.diagonal() > 0, 0, 1e-6 * signal.diagonal()))
            intensity = gaussian_intensity(correlation(noise), pairs) if pairs < 2 * len(noise) else 0.0
            noise = shrink(TARGETS["standardized"], noise, pairs, intensity).covariance
        values, vectors = (each[..., ::-1][..., :k] for each in scipy.linalg.eigh(signal, noise))
    # An eigenvector's sign is arbitrary, and must not depend on rounding.
    return (
        found.cube,
        found.moments.mean[0],
        values,
        vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(k)]),
    )


def _block(
    bands: Bands, vectors: np.ndarray, mean: np.ndarray, dtype: np.dtype, block: np.ndarray, mask: Mask
) -> np.ndarray:
    rows, valid = bands.rows(block, mask)
    with np.errstate(invalid="ignore", over="ignore"):
        found = times(rows, vectors, mean, dtype)
    found[~valid] = np.nan
    return found.reshape(*block.shape[:-1], -1)
