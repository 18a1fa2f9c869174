"""`detect`: anomalies and known targets in a cube."""

import functools
from dataclasses import replace

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.spectra.amounts import amounts_of
from spdflow.analysis.spectra.backgrounds import Gaussians, background_for
from spdflow.analysis.spectra.columns import against_columns, axis_of_columns
from spdflow.analysis.spectra.plumes import without_plumes
from spdflow.analysis.spectra.rings import against_ring
from spdflow.analysis.spectra.robust import robust_moments, with_background_mask
from spdflow.analysis.spectra.scores import Detector, loaded
from spdflow.analysis.spectra.signatures import Signal, check_unit, signature_on
from spdflow.blocks.pixels import Mask, columns, map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.spectra.fences import Fences
from spdflow.model.arrays import on_grid
from spdflow.model.cubes import Bands, Cube
from spdflow.model.maps import as_mask
from spdflow.model.schema import AMOUNT_OF_GAS
from spdflow.model.types import CubeLike, FilePath, MapLike, PerDim
from spdflow.verbs import verb


@verb
def detect(
    cube: CubeLike,
    method: str = "rx",
    *,
    background: xr.Dataset | FilePath | None = None,
    signature: CubeLike | FilePath | None = None,
    signature_name: str | None = None,
    additive: bool = False,
    absorption: bool = False,
    per: str | None = None,
    window: PerDim[int] | None = None,
    guard: PerDim[int] | None = None,
    intensity: str | float = "auto",
    mask: MapLike | None = None,
    background_mask: MapLike | None = None,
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
    additive, absorption
        By default s is the signature less the background's mean. With `additive`, s is the signature. With
        `absorption`, the signature is the k of a gas that multiplies the light by exp(k a), and s is k times the mean.
        The matched filter then gives a, allowing for the ground's brightness. A positive k is taken as −k.
    per
        A dim, such as `x`: each position along it has its own background, as each detector of a pushbroom does.
    window, guard
        Odd sides. The background is then the ring between them, round each pixel. The guard should be wider than a
        target; by default it is about a third of the window.
    intensity
        As for `shrinkage`, for the cube's own background or the ring's. With any but `auto`, the formulas below hold
        as they stand.
    mask
        A map that is 0 at the pixels to leave out.
    background_mask
        A map that is 0 at the pixels that may not be background, such as a known plume. They are still scored.

    Returns
    -------
    A lazy map (...) of scores, NaN where a pixel is missing.

    Notes
    -----
    With y a pixel less the background's mean, Σ the background's covariance and s the signature:

    ==================  ==========================================================
    `rx`, `mixture-rx`  yᵀΣ⁻¹y, plus with classes log det Σ − the least log det
    `matched-filter`    sᵀΣ⁻¹y / sᵀΣ⁻¹s, which is 1 for the target and 0 on average
    `ace`               (sᵀΣ⁻¹y)² / (sᵀΣ⁻¹s yᵀΣ⁻¹y)
    ==================  ==========================================================

    With `auto`, fill values and saturation are kept out of the background, and as a target they score 0. A gas's plumes
    are kept out too, and for `rx` all outliers. `rx` shrinks Σ by at least 0.001. Against a ring, it is then divided by
    its neighbors' median, so that scores compare across the scene.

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
    is_rx = method.endswith("rx")
    if (signature is None) != is_rx:
        raise SpdflowError(
            f"{method} takes no signature. Use matched-filter or ace." if is_rx else f"{method} needs a signature."
        )
    if window is None and guard is not None:
        raise SpdflowError("A guard is the hole in a window, so give the window too.")
    if sum(given is not None for given in (window, per, background)) > 1:
        raise SpdflowError("window, per and background each say what the background is. Give one of them.")
    if absorption and (additive or is_rx):
        raise SpdflowError("absorption is for matched-filter or ace with a gas's signature, and not with additive.")
    if background is not None and background_mask is not None:
        raise SpdflowError(
            "background_mask is for the cube's own background. Give it to shrinkage as its mask instead."
        )
    scene = Cube.of(cube, mask).surveyed()
    signal = None
    if signature is not None:
        scene, signal = _signal_of(scene, signature, signature_name, additive=additive, absorption=absorption)
    detector = Detector(method, signal, absorption, _fences_of(scene) if not is_rx and intensity == "auto" else None)
    own = with_background_mask(scene, as_mask(background_mask, scene.array, scene.data))
    if background_mask is not None and not own.count()[1]:
        raise SpdflowError("background_mask leaves no valid pixel. It must be other than 0 where the background is.")
    finds_plumes = absorption and intensity == "auto" and background is None

    if window is not None:
        scene, scores = against_ring(scene, own, detector, window, guard, intensity)
    elif per is not None:
        axis = axis_of_columns(scene, per)
        whole = robust_moments(own, with_rare=not is_rx)
        if finds_plumes:
            whole = whole._replace(cube=without_plumes(whole, detector, per=axis))
        scene, scores = against_columns(scene, whole, detector, axis, intensity)
    else:
        if finds_plumes:
            own = without_plumes(robust_moments(own, with_rare=True), detector, per=None)
        scene, scores = _against(scene, own, detector, background, intensity)
    if detector.gives_amount and window is None:
        scores = amounts_of(scene, scores, uses_neighbors=intensity == "auto")

    name = method.replace("-", "_")
    attrs = {"long_name": AMOUNT_OF_GAS} if detector.gives_amount else {}
    return on_grid(scene.array, columns(scores, 0, scene.dtype), name, None, **attrs, **scene.note_attrs)


def _fences_of(scene: Cube) -> Fences:
    """Return those that hold all but fill and saturation, with limits for every band of the cube."""
    assert scene.survey is not None
    found = Fences.of(scene.survey[:, scene.bands.used], with_rare=True)
    low, high = np.zeros((2, scene.array.sizes["band"]))
    low[scene.bands.used], high[scene.bands.used] = found.low, found.high
    return found._replace(low=low, high=high)


def _signal_of(
    scene: Cube, signature: object, name: str | None, additive: bool, absorption: bool
) -> tuple[Cube, Signal]:
    scene, values = signature_on(scene, signature, name, absorption)
    used = values[scene.bands.used]
    if not (additive or absorption):
        check_unit(scene, values)
    elif not used.any():
        raise SpdflowError("The signature is zero in every band.")
    if absorption and np.median(used) > 0.5 and abs(used.max() - 1) < 0.02:
        raise SpdflowError("The signature is near 1, as a transmittance is. Give its logarithm, for one unit of gas.")
    if absorption and used.sum() > 0:
        scene = scene.noted("The signature is positive, so it was taken as the k of exp(−k a): a gas only absorbs.")
        values = -values
    return scene, Signal.of(values, additive, absorption)


def _common(scene: Cube, model: xr.Dataset) -> tuple[Cube, xr.Dataset]:
    """Without its rare classes: what we are looking for may have formed a cluster of its own."""
    shares = model["pixels"].values / model["pixels"].values.sum()
    is_rare = shares < min(0.02, 0.2 / len(shares))
    if is_rare.any():
        listed = ", ".join(map(str, model["class"].values[is_rare]))
        scene = scene.noted(f"Classes too rare to be a background, so scored against the others: {listed}.")
    return scene, model.isel({"class": ~is_rare})


def _against(
    scene: Cube, own: Cube, detector: Detector, background: object, intensity: str | float
) -> tuple[Cube, da.Array]:
    """`own` is the scene with the mask of the pixels that may be background."""
    if detector.signal is None and background is None and intensity == "auto":
        own, moments = robust_moments(own)[:2]
        means, covariances = moments.mean, loaded(moments.covariance(0), moments.pixels[0])[None]
    else:
        own, model = _common(*background_for(own, background, intensity))
        means, covariances = model["location"].values, model["covariance"].values
        if detector.signal is None and model.attrs.get("target", "auto") == "auto" and background is not None:
            covariances = np.stack(list(map(loaded, covariances, model["pixels"].values)))
    scene = replace(own, mask=scene.mask)
    block = functools.partial(_block, scene.bands, detector.on(scene.bands.used), Gaussians.of(means, covariances))
    return scene, map_pixels(block, [scene.data, scene.mask], detector.width, float)


def _block(bands: Bands, detector: Detector, gaussians: Gaussians, block: np.ndarray, mask: Mask) -> np.ndarray:
    return detector.against(gaussians, *bands.rows(block, mask)).reshape(*block.shape[:-1], -1)
