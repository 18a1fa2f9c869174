"""What a scan's sample says about its noise, and the filter that suits it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spdflow.analysis.filters.found import NO_NOISE, Found
from spdflow.blocks.sampling import Patch
from spdflow.kernels.matrix.validity import USABLE
from spdflow.kernels.window.denoise.tensors import TensorDenoiser
from spdflow.kernels.window.denoise.tensors.constants import CONSTANTS
from spdflow.kernels.window.denoise.tensors.correlation import (
    full_boxes,
    is_isotropic,
    measure_correlation,
    rings,
    steps_for,
    without_anatomy,
)
from spdflow.kernels.window.denoise.tensors.smoothness import measure_growth, share_gain_for
from spdflow.kernels.window.denoise.tensors.windows import Windows
from spdflow.model.scene import Scene, validities


class _Reading(NamedTuple):
    correlation: np.ndarray  # The noise's, as (axes, lags from 0).
    steps: np.ndarray
    least_share: float  # Of the details, which noise must explain for this reading to hold.


class _TypicalNoise(NamedTuple):
    level: float  # Its deviation over the diffusivity.
    share: float  # Of the details' variance.


def tensor_filter(scene: Scene, nearness: np.ndarray) -> tuple[TensorDenoiser, Found]:
    """Return the filter for a scan, and what its sample says about the noise.

    `nearness` is a neighbor's weight along each axis. The sample gives the filter its unit, the noise's
    correlation and the anatomy's smoothness, and says whether there is any noise. The noise's level is only reported.
    """
    blocks = np.stack([block for block, _ in scene.sample()])
    is_usable = np.stack([validities(scene.rule, block, mask) == USABLE for block, mask in scene.sample()])
    is_usable &= ~is_isotropic(blocks, scene.packing)
    is_inside = _inside_head(is_usable, nearness)
    measured = measure_correlation(blocks, is_usable, axes=np.flatnonzero(nearness).tolist(), packing=scene.packing)
    # A power of two, so that a tensor that the filter leaves alone keeps its bits.
    unit = 2.0 ** round(math.log2(scene.diffusivity or 1.0))
    for correlation, steps, least_share in _readings(measured):
        windows = Windows(
            shape=scene.data.shape[:-1], nearness=nearness, correlation=correlation, steps=steps, constants=CONSTANTS
        )
        denoiser = TensorDenoiser(rule=scene.rule, unit=unit, windows=windows)
        noise = _typical_noise(scene, denoiser, is_inside)
        if noise.share >= least_share:
            break

    if noise.share < CONSTANTS.least_share:
        attrs = NO_NOISE.attrs | {"noise_correlation": [0.0] * len(scene.axes)}
        return replace(denoiser, noise_share=0.0), Found(attrs=attrs, note=NO_NOISE.note)
    attrs = {"noise_level": noise.level, "noise_correlation": windows.correlation[list(scene.axes), 1].tolist()}
    note = (
        f"Found noise of {noise.level:.1%} of the diffusivity, "
        f"which explains {noise.share:.0%} of how neighboring voxels vary."
    )
    growth = measure_growth(blocks, is_inside, windows, scene.packing)
    share_gain = share_gain_for(growth, noise.share, windows)
    return replace(denoiser, noise_share=noise.share, share_gain=share_gain), Found(attrs=attrs, note=note)


def is_brain(denoiser: TensorDenoiser) -> bool:
    """Say whether matrices of no stated kind vary as anatomy does, and not as speckle does."""
    return denoiser.noise_share < CONSTANTS.most_brain_share


def _readings(measured: np.ndarray) -> Iterator[_Reading]:
    """Yield the ways to read a measured correlation, from the widest steps to none.

    Anatomy is correlated too. So windows step over neighbors only if what they then find is mostly noise.
    """
    steps = steps_for(measured, CONSTANTS.resampled_correlation)
    wider = np.maximum(steps, steps_for(measured, CONSTANTS.faint_correlation).clip(max=2))
    if np.count_nonzero(wider > 1) >= 2 and (wider > steps).any():
        yield _Reading(without_anatomy(measured, wider, CONSTANTS), wider, least_share=CONSTANTS.least_noisy_share)
    correlation = without_anatomy(measured, steps, CONSTANTS)
    if (steps > 1).any():
        is_proven = rings(measured, steps, CONSTANTS)
        yield _Reading(correlation, steps, least_share=0.0 if is_proven else CONSTANTS.least_resampled_share)
    yield _Reading(correlation, np.ones_like(steps), least_share=0.0)


def _inside_head(is_usable: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    """Say which of the sample's voxels have only usable neighbors, which air has not. If none has, all usable count."""
    radii = [0, *(nearness > 0).astype(int).tolist()]
    padded = np.pad(is_usable, [(radius, radius) for radius in radii], mode="edge")
    is_inside = full_boxes(padded, sides=[2 * radius + 1 for radius in radii])
    return is_inside if is_inside.any() else is_usable


def _typical_noise(scene: Scene, denoiser: TensorDenoiser, is_inside: np.ndarray) -> _TypicalNoise:
    """Return the medians over the voxels that are inside and vary, or zeros if there are none.

    The fullest third of the sample's patches is enough for that. All are measured only if those show no noise.
    """
    order = np.argsort(-is_inside.reshape(len(is_inside), -1).sum(axis=1), kind="stable")
    fullest = order[: math.ceil(len(order) / 3)]
    noise = _median_noise(denoiser, [scene.sample()[k] for k in fullest], is_inside[fullest])
    if noise.share < CONSTANTS.least_share and len(order) > 1:
        return _median_noise(denoiser, scene.sample(), is_inside)
    return noise


def _median_noise(denoiser: TensorDenoiser, patches: list[Patch], is_inside: np.ndarray) -> _TypicalNoise:
    found = [denoiser.measure(block, mask) for block, mask in patches]
    variance = np.stack([each.variance for each in found])
    share = np.stack([each.share for each in found])
    counts = is_inside & (variance > CONSTANTS.least_variance)
    if not counts.any():
        return _TypicalNoise(level=0.0, share=0.0)
    return _TypicalNoise(level=math.sqrt(np.median(variance[counts])), share=float(np.median(share[counts])))
