"""What a scene's sample says about its noise, and the filter that suits it."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.validity import MISSING
from spdflow.kernels.series.looks import measure_looks
from spdflow.kernels.series.null import Wishart
from spdflow.kernels.window.denoise.looks import measure_speckle
from spdflow.kernels.window.denoise.passes import Denoiser
from spdflow.kernels.window.denoise.speckle import SpeckleDenoiser
from spdflow.kernels.window.denoise.tensors import TensorDenoiser
from spdflow.model.placement.grids import pixel_sizes
from spdflow.model.scene import Scene, validities
from spdflow.model.stacks import sampled_series

_MAD_TO_SIGMA = 1.4826
_ROUNDING = 1e-12  # A relative variance that float32 alone can make.
_BRAIN_NOISE, _BRAIN_ANATOMY = 2 / 25, 0.35  # A brain has less noise than 25 looks, and more anatomy than this.
_COPIES = 100  # Dates that differ as little as so many looks share their speckle.
_AIR = 2.2  # Air is at least so many times noisier than the quietest fifth of a scan.
_NO_NOISE = 2.5  # With more anatomy than this, what looks like noise is its own faintest part.


def _pairs(scene: Scene, lag: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sample's matrices that lie `lag` pixels apart along a spatial axis."""
    for block, mask in scene.sample():
        counted = validities(scene.rule, block, mask) > MISSING
        for axis in scene.axes:
            line, ok = np.moveaxis(block, axis, 0), np.moveaxis(counted, axis, 0)
            both = ok[:-lag] & ok[lag:]
            yield line[:-lag][both], line[lag:][both]


def _median(parts: list[np.ndarray]) -> float:
    values = np.concatenate(parts)
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size else math.nan


def power_range(scene: Scene) -> float:
    """The factor by which speckle moves a pixel's power, at four standard deviations. More is a target or an edge."""
    diagonal = scene.packing.diagonal
    with np.errstate(all="ignore"):
        steps = [
            np.abs(np.log(a[:, diagonal].sum(axis=1, dtype=float) / b[:, diagonal].sum(axis=1, dtype=float)))
            for a, b in _pairs(scene, scene.looked_over + 1)
        ]
    spread = _MAD_TO_SIGMA * _median(steps) / math.sqrt(2)
    return math.inf if math.isnan(spread) else math.exp(min(4 * spread, 50)) * 1.01


def default_filter(scene: Scene) -> tuple[Denoiser, str]:
    """The filter that suits a scene's noise. Also what was found, in words."""
    nearness = np.array(scene.spread(_nearness(scene), 0.0))
    denoiser: SpeckleDenoiser | TensorDenoiser
    is_diffusion = scene.kind.family == "diffusion"
    denoiser, note = _for_tensors(scene, nearness) if is_diffusion else _for_speckle(scene, nearness)
    if isinstance(denoiser, SpeckleDenoiser) and scene.packing == Packing(3) and denoiser.noise.variance < _BRAIN_NOISE:
        tensors, its_note = _for_tensors(scene, nearness)  # It may be a brain whose kind was not given.
        if tensors.anatomy > _BRAIN_ANATOMY:
            denoiser, note = tensors, its_note
    return denoiser, note or "Neighboring pixels show no noise, so only bad pixels were changed."


def _nearness(scene: Scene) -> list[float]:
    """The weight of a neighbor along each spatial dim: one over the square of its distance, with 1 for a usual one."""
    is_long = np.array([scene.array.sizes[dim] > 1 for dim in scene.dims])
    long = [dim for dim in scene.dims if scene.array.sizes[dim] > 1]
    # A radar's coordinates, such as seconds and meters, do not compare. Its pixels' shape shows in their correlation.
    sizes = None if scene.kind.family == "radar" else pixel_sizes(scene.array, long)
    nearness = is_long.astype(float)
    if sizes:
        nearness[is_long] = np.clip((np.median(sorted(sizes)[:2]) / np.array(sizes)) ** 2, 0.02, 1)
    return nearness.tolist()


def _for_speckle(scene: Scene, nearness: np.ndarray) -> tuple[SpeckleDenoiser, str | None]:
    patches = [(block, validities(scene.rule, block, mask) > MISSING) for block, mask in scene.sample()]
    noise = measure_speckle(patches, np.flatnonzero(nearness).tolist(), scene.packing)
    if scene.kind.family == "radar" and scene.packing.n == 1 and "time" in set(scene.array.dims) - set(scene.dims):
        noise = noise._replace(variance=min(noise.variance, _between_dates(scene)))
    denoiser = SpeckleDenoiser.of(scene.rule, noise, nearness)
    if not noise.variance:
        return denoiser, None
    looks = (1 if scene.packing.complex or scene.kind.family == "radar" else 2) / noise.variance
    alike = noise.correlation.at(np.eye(len(nearness), dtype=int))
    along = " and ".join(f"{alike[axis]:.2f} along {dim}" for axis, dim in zip(scene.axes, scene.dims, strict=True))
    return denoiser, f"Found the noise of {looks:.1f} looks, with a correlation between neighbors of {along}."


def _between_dates(scene: Scene) -> float:
    """One power cannot tell speckle from texture, unless the texture is there on the next date too."""
    if scene.array.sizes["time"] < 2:
        return math.inf
    found = measure_looks(sampled_series(scene, scene.array.get_axis_num("time")), scene.rule, Wishart(0.0, 1))
    return 1 / found.looks if found and found.looks < _COPIES else math.inf


def _for_tensors(scene: Scene, nearness: np.ndarray) -> tuple[TensorDenoiser, str | None]:
    # A power of two, so that a tensor that the filter leaves alone keeps its bits.
    denoiser = TensorDenoiser(scene.rule, 2.0 ** round(math.log2(scene.diffusivity or 1.0)), nearness)
    log_variance, unevenness, usable = np.concatenate([denoiser.measure(*patch) for patch in scene.sample()], axis=1)
    # Air and the rim of the head have bad voxels among them, and a painted background does not vary.
    varies = log_variance > math.log(_ROUNDING)
    if not varies.any():
        return denoiser, None
    inside = varies & (usable >= np.quantile(usable[varies], 0.95))
    inside &= log_variance <= np.quantile(log_variance[inside], 0.2) + 2 * math.log(_AIR)
    anatomy = max(float(np.median(unevenness[inside])) - denoiser.pure_noise, 0.0)
    if anatomy > _NO_NOISE:
        return denoiser, None
    level, share = math.sqrt(np.exp(np.median(log_variance[inside])) / denoiser.detail_share), math.exp(-anatomy)
    found = f"Found noise of {level:.1%} of the diffusivity, which explains {share:.0%} of how neighboring voxels vary."
    return replace(denoiser, anatomy=anatomy), found
