"""Choose the default filter that suits a scene."""

import itertools

import numpy as np

from spdflow.analysis.filters.found import NO_NOISE, Found
from spdflow.analysis.filters.tensor_noise import is_brain, tensor_filter
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.validity import MISSING
from spdflow.kernels.window.denoise.passes import Denoiser
from spdflow.kernels.window.denoise.speckle.image import SpeckleDenoiser
from spdflow.kernels.window.denoise.speckle.layout import Pairs
from spdflow.kernels.window.denoise.speckle.looks import measure_speckle
from spdflow.kernels.window.denoise.tensors import TensorDenoiser
from spdflow.model.placement.grids import pixel_sizes
from spdflow.model.scene import Scene, validities
from spdflow.model.schema import channels_of

_BRAIN_NOISE = 2 / 25
_COPIES = 100  # Dates that differ as little as so many looks share their speckle.


def default_filter(scene: Scene) -> tuple[Denoiser, Found]:
    """The filter that suits a scene's noise. Also what was found, in words."""
    nearness = np.array(scene.spread(_nearness(scene), 0.0))
    denoiser: SpeckleDenoiser | TensorDenoiser
    is_diffusion = scene.kind.family == "diffusion"
    denoiser, note = tensor_filter(scene, nearness) if is_diffusion else _for_speckle(scene, nearness)
    if isinstance(denoiser, SpeckleDenoiser) and scene.packing == Packing(3) and denoiser.noise.variance < _BRAIN_NOISE:
        tensors, its_note = tensor_filter(scene, nearness)  # It may be a brain whose kind was not given.
        if is_brain(tensors):
            denoiser, note = tensors, its_note
    return denoiser, note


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


def _for_speckle(scene: Scene, nearness: np.ndarray) -> tuple[SpeckleDenoiser, Found]:
    patches = [(block, validities(scene.rule, block, mask) > MISSING) for block, mask in scene.sample()]
    noise = measure_speckle(patches, np.flatnonzero(nearness).tolist(), scene.packing, _independent_pairs(scene))
    denoiser = SpeckleDenoiser(scene.rule, noise, nearness, pairs=_independent_pairs(scene))
    if not noise.variance:
        return denoiser, NO_NOISE
    looks = (1 if scene.packing.complex or scene.kind.family == "radar" else 2) / noise.variance
    alike = noise.correlation.at(np.eye(len(nearness), dtype=int))
    along = " and ".join(f"{alike[axis]:.2f} along {dim}" for axis, dim in zip(scene.axes, scene.dims, strict=True))
    return denoiser, Found(
        {}, f"Found the noise of {looks:.1f} looks, with a correlation between neighbors of {along}."
    )


def _independent_pairs(scene: Scene) -> Pairs:
    """Return the pairs of powers whose speckle is independent: a co-polarized one and a cross-polarized one."""
    if not scene.packing.is_diagonal:
        return ()
    names = channels_of(scene.array)
    if not names:  # Then they alternate, as HH, HV and VV do.
        return tuple(f"{first}{first + 1}" for first in range(scene.packing.n - 1))
    is_copolarized = [name[0] == name[-1] for name in names]
    pairs = itertools.combinations(range(len(names)), 2)
    return tuple(f"{a}{b}" for a, b in pairs if is_copolarized[a] != is_copolarized[b])
