"""`detect`: anomalies and known targets in a cube."""

import functools
from collections.abc import Callable

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.spectra.backgrounds import Gaussians, background_for
from spdflow.analysis.spectra.class_moments import class_moments
from spdflow.analysis.spectra.signatures import signature_on
from spdflow.blocks.pixels import Mask, columns, map_pixels
from spdflow.blocks.window import map_window
from spdflow.catalog.options import fraction
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.products import row_dots
from spdflow.kernels.spectra.local_rx import RUN, Ring, ring_products
from spdflow.model.cubes import Bands, Cube
from spdflow.model.grids import on_grid
from spdflow.model.maps import by_class
from spdflow.model.types import CubeLike, FilePath, MapLike, PerDim
from spdflow.verbs import verb


def _rx(yy: np.ndarray, sy: np.ndarray, ss: np.ndarray) -> np.ndarray:
    return yy


def _matched_filter(yy: np.ndarray, sy: np.ndarray, ss: np.ndarray) -> np.ndarray:
    return sy / np.maximum(ss, 1e-300)


def _ace(yy: np.ndarray, sy: np.ndarray, ss: np.ndarray) -> np.ndarray:
    return np.minimum(sy**2 / np.maximum(ss * yy, 1e-300), 1)


DETECTORS = {"rx": _rx, "mixture-rx": _rx, "matched-filter": _matched_filter, "ace": _ace}


@verb
def detect(
    cube: CubeLike,
    method: str = "rx",
    *,
    background: xr.Dataset | FilePath | None = None,
    signature: CubeLike | FilePath | None = None,
    signature_name: str | None = None,
    additive: bool = False,
    window: PerDim[int] | None = None,
    guard: PerDim[int] | None = None,
    intensity: str | float = "analytic",
    mask: MapLike | None = None,
) -> xr.DataArray:
    """Score each pixel of a cube as an anomaly, or as a known target.

    Parameters
    ----------
    cube
        Spectra (..., band).
    method
        One of those in the Notes.
    background
        A result of `shrinkage`. If it has classes, each pixel takes the likeliest that is not rare.
        By default, the cube's own.
    signature, signature_name
        The target: one value for each band, or a spectrum with wavelengths, which is resampled. The name picks a
        spectrum or a material from a library.
    additive
        False: s is the signature less the background's mean. True: s is the signature, which adds as a gas does.
    window, guard
        Odd sides. The background is then the ring between them, round each pixel. The guard should be wider than a
        target; by default it is about a third of the window.
    intensity
        As for `shrinkage`, for the cube's own background or the ring's.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A lazy map (...) of scores, NaN where a pixel is missing.

    Notes
    -----
    With y a pixel less the background's mean, Σ the background's covariance and s the signature:

    ==================  ==========================================================
    `rx`                yᵀΣ⁻¹y
    `mixture-rx`        yᵀΣ⁻¹y + log det Σ − the least log det of any class
    `matched-filter`    sᵀΣ⁻¹y / sᵀΣ⁻¹s, which is 1 for the target and 0 on average
    `ace`               (sᵀΣ⁻¹y)² / (sᵀΣ⁻¹s yᵀΣ⁻¹y)
    ==================  ==========================================================

    With classes of background, a broad one makes all its pixels look ordinary to `rx`. `mixture-rx` corrects for that,
    which helps with the clusters of a real scene. With one background they are the same.

    References
    ----------
    Reed and Yu, IEEE Transactions on Acoustics, Speech, and Signal Processing 38, 1990, for `rx`.

    Examples
    --------
    >>> cube = np.random.default_rng(0).normal(size=(20, 20, 8))
    >>> cube[3, 4] += 5
    >>> divmod(int(detect(cube).values.argmax()), 20)
    (3, 4)
    """
    score = DETECTORS[method]
    if (signature is None) != (score is _rx):
        raise SpdflowError(
            f"{method} needs a signature."
            if signature is None
            else f"{method} takes no signature. Use matched-filter or ace."
        )
    if window is None and guard is not None:
        raise SpdflowError("A guard is the hole in a window, so give the window too.")
    if window is not None and (background is not None or method == "mixture-rx"):
        raise SpdflowError("A window makes its own background, so it goes with neither a background nor mixture-rx.")
    scene = Cube.of(cube, mask)
    target = np.zeros(scene.array.sizes["band"])
    if signature is not None:
        scene, target = signature_on(scene, signature, signature_name)
    if signature is not None and additive and not target[scene.bands.used].any():
        raise SpdflowError("The signature is zero in every band.")
    if window is None:
        scene, model = _common(*background_for(scene, background, intensity))
        products = _against(scene, model, target, additive, method == "mixture-rx")
    else:
        scene, products = _against_ring(scene, window, guard, target, additive, intensity)
    scores = map_pixels(functools.partial(_scored, score, scene.dtype), [products], 1, scene.dtype)
    return on_grid(scene.array, columns(scores, 0), method.replace("-", "_"), None, **scene.note_attrs)


def _scored(score: Callable[..., np.ndarray], dtype: np.dtype, products: np.ndarray) -> np.ndarray:
    return score(*np.moveaxis(products, -1, 0))[..., None].astype(dtype)


def _common(scene: Cube, model: xr.Dataset) -> tuple[Cube, xr.Dataset]:
    """Without its rare classes: what we are looking for may have formed a cluster of its own."""
    shares = model["pixels"].values / model["pixels"].values.sum()
    is_rare = shares < min(0.02, 0.2 / len(shares))
    if is_rare.any():
        listed = ", ".join(map(str, model["class"].values[is_rare]))
        scene = scene.noted(f"Classes too rare to be a background, so scored against the others: {listed}.")
    return scene, model.isel({"class": ~is_rare})


def _against(scene: Cube, model: xr.Dataset, target: np.ndarray, additive: bool, is_mixture: bool) -> da.Array:
    gaussians = Gaussians.of(model["location"].values, model["covariance"].values)
    targets = np.einsum("ci,cij->cj", target[scene.bands.used] - gaussians.means * (not additive), gaussians.whiteners)
    offsets = (gaussians.logdets - gaussians.logdets.min()) * is_mixture
    return map_pixels(
        functools.partial(_products, scene.bands, gaussians, targets, offsets), [scene.data, scene.mask], 3, float
    )


def _products(
    bands: Bands, gaussians: Gaussians, targets: np.ndarray, offsets: np.ndarray, block: np.ndarray, mask: Mask
) -> np.ndarray:
    rows, valid = bands.rows(block, mask)
    out = np.full((len(rows), 3), np.nan)
    for c, at in by_class(gaussians.likeliest(rows, valid)):
        z, s = gaussians.whitened(rows[at], c), targets[c]
        out[at, 0], out[at, 1], out[at, 2] = row_dots(z, z) + offsets[c], row_dots(z, s), row_dots(s, s)
    return out.reshape(*block.shape[:-1], 3)


def _against_ring(
    scene: Cube, window: PerDim[int], guard: PerDim[int] | None, target: np.ndarray, additive: bool, intensity: object
) -> tuple[Cube, da.Array]:
    radii = scene.radii(window)
    reach = scene.within(radii)
    hole = scene.spread([r // 3 for r in radii] if guard is None else scene.radii(guard, "guard"), 0)
    if all(h >= r for h, r in zip(hole, reach, strict=True)):
        raise SpdflowError("The guard must be smaller than the window and the image, or the ring is empty.")
    given = None if intensity == "analytic" else fraction(intensity, "With a window, intensity is analytic or it")
    scene, moments = class_moments(scene)
    spare = 1e-3 * moments.covariance(0).diagonal()
    ring = Ring(reach, hole, scene.axes[-1], spare, target[scene.bands.used], bool(additive), given)
    block = functools.partial(_ring_products, scene.bands, ring)
    return scene, map_window(block, scene.data, scene.mask, reach, 3, float, align={scene.axes[-1]: RUN})


def _ring_products(bands: Bands, ring: Ring, block: np.ndarray, mask: Mask, core: tuple[slice, ...]) -> np.ndarray:
    rows, valid = bands.rows(block, mask)
    return ring_products(rows.reshape(*block.shape[:-1], -1), valid.reshape(block.shape[:-1]), core, ring)
