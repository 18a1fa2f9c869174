"""What a scan's sample says about its noise, and the filter that suits it."""

import math
from dataclasses import replace

import numpy as np

from spdflow.analysis.filters.found import NO_NOISE, Found
from spdflow.kernels.window.denoise.tensors import TensorDenoiser
from spdflow.model.scene import Scene

_ROUNDING = 1e-12  # A relative variance that float32 alone can make.
_AIR = 2.2  # Air is at least so many times noisier than the quietest fifth of a scan.
_NO_NOISE = 2.5  # With more anatomy than this, what looks like noise is its own faintest part.


_BRAIN_ANATOMY = 0.35


def tensor_filter(scene: Scene, nearness: np.ndarray) -> tuple[TensorDenoiser, Found]:
    # A power of two, so that a tensor that the filter leaves alone keeps its bits.
    denoiser = TensorDenoiser(scene.rule, 2.0 ** round(math.log2(scene.diffusivity or 1.0)), nearness)
    log_variance, unevenness, usable = np.concatenate([denoiser.measure(*patch) for patch in scene.sample()], axis=1)
    # Air and the rim of the head have bad voxels among them, and a painted background does not vary.
    varies = log_variance > math.log(_ROUNDING)
    if not varies.any():
        return denoiser, NO_NOISE
    inside = varies & (usable >= np.quantile(usable[varies], 0.95))
    inside &= log_variance <= np.quantile(log_variance[inside], 0.2) + 2 * math.log(_AIR)
    anatomy = max(float(np.median(unevenness[inside])) - denoiser.pure_noise, 0.0)
    if anatomy > _NO_NOISE:
        return denoiser, NO_NOISE
    level, share = math.sqrt(np.exp(np.median(log_variance[inside])) / denoiser.detail_share), math.exp(-anatomy)
    found = f"Found noise of {level:.1%} of the diffusivity, which explains {share:.0%} of how neighboring voxels vary."
    return replace(denoiser, anatomy=anatomy), Found({"noise_level": level}, found)


def is_brain(denoiser: TensorDenoiser) -> bool:
    """Say whether matrices of no stated kind vary as anatomy does, and not as speckle does."""
    return denoiser.anatomy > _BRAIN_ANATOMY
