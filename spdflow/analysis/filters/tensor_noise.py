"""What a scan's sample says about its noise, and the filter that suits it."""

import math
from dataclasses import replace

import numpy as np

from spdflow.analysis.filters.found import NO_NOISE, Found
from spdflow.kernels.matrix.validity import USABLE
from spdflow.kernels.window.denoise.tensors import TensorDenoiser
from spdflow.kernels.window.denoise.tensors.constants import CONSTANTS
from spdflow.kernels.window.denoise.tensors.correlation import measure_correlation
from spdflow.kernels.window.denoise.tensors.windows import Windows
from spdflow.model.scene import Scene, validities


def tensor_filter(scene: Scene, nearness: np.ndarray) -> tuple[TensorDenoiser, Found]:
    """Return the filter for a scan, and what its sample says about the noise.

    `nearness` is a neighbor's weight along each axis. Of the sample, the filter uses only the noise's correlation.
    """
    correlation = _correlation(scene, nearness)
    # A power of two, so that a tensor that the filter leaves alone keeps its bits.
    unit = 2.0 ** round(math.log2(scene.diffusivity or 1.0))
    # The first lag at which the noise is nearly independent. Beyond the last that was measured, it is taken to be.
    steps = np.argmax(np.pad(correlation, ((0, 0), (0, 1))) < CONSTANTS.resampled_correlation, axis=1)
    windows = Windows(nearness=nearness, correlation=correlation, steps=steps, constants=CONSTANTS)
    denoiser = TensorDenoiser(rule=scene.rule, unit=unit, windows=windows)
    level, share = _typical_noise(scene, denoiser)
    if steps.max() > 1 and share < CONSTANTS.least_resampled_share:  # What is so smooth is anatomy.
        denoiser = replace(denoiser, windows=replace(windows, steps=np.ones_like(steps)))
        level, share = _typical_noise(scene, denoiser)
    along = [float(correlation[axis, 1]) for axis in scene.axes]
    if share < CONSTANTS.least_share:
        attrs = NO_NOISE.attrs | {"noise_correlation": [0.0] * len(along)}
        return replace(denoiser, noise_share=0.0), Found(attrs=attrs, note=NO_NOISE.note)
    note = f"Found noise of {level:.1%} of the diffusivity, which explains {share:.0%} of how neighboring voxels vary."
    found = Found(attrs={"noise_level": level, "noise_correlation": along}, note=note)
    return replace(denoiser, noise_share=share), found


def is_brain(denoiser: TensorDenoiser) -> bool:
    """Say whether matrices of no stated kind vary as anatomy does, and not as speckle does."""
    return denoiser.noise_share < CONSTANTS.most_brain_share


def _correlation(scene: Scene, nearness: np.ndarray) -> np.ndarray:
    """Return the noise's correlation as (axes, lags from 0). Air has bad voxels all through it, and so has no say."""
    blocks = np.stack([block for block, _ in scene.sample()])
    is_data = np.stack([validities(scene.rule, block, mask) == USABLE for block, mask in scene.sample()])
    return measure_correlation(blocks, is_data, axes=np.flatnonzero(nearness).tolist(), packing=scene.packing)


def _typical_noise(scene: Scene, denoiser: TensorDenoiser) -> tuple[float, float]:
    """Return the medians of the noise's deviation and of its share, over the voxels that vary. 0 if none does."""
    variance, share = np.concatenate([denoiser.measure(block, mask) for block, mask in scene.sample()], axis=1)
    varies = variance > CONSTANTS.least_variance
    if not varies.any():
        return 0.0, 0.0
    return math.sqrt(np.median(variance[varies])), float(np.median(share[varies]))
