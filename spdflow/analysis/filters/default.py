"""Choose the default filter that suits a scene, and run it."""

import functools

import dask.array as da
import numpy as np

from spdflow.analysis.filters import dates
from spdflow.analysis.filters.found import Found
from spdflow.analysis.filters.speckle_noise import speckle_filter
from spdflow.analysis.filters.tensor_noise import is_brain, tensor_filter
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise import passes
from spdflow.kernels.window.denoise.speckle.image import SpeckleDenoiser
from spdflow.model.placement.grids import pixel_sizes
from spdflow.model.scene import Scene

_BRAIN_VARIANCE = 2 / 25  # A brain has less noise than 25 looks would give.
_LEAST_NEARNESS = 0.02  # So that a hole can still be filled across thick slices.


def denoised(scene: Scene, uses_dates: bool, with_status: bool) -> tuple[da.Array, Found]:
    """Return the filtered matrices, with the status as one more element if it is asked for, and what was found."""
    denoiser, found = default_filter(scene)
    dim = dates.dim_of_dates(scene) if uses_dates else None
    if isinstance(denoiser, SpeckleDenoiser) and dim is not None and dates.can_share(denoiser):
        return dates.denoised(scene, dim, denoiser, found, with_status)
    function = functools.partial(passes.denoise_block, denoiser=denoiser, with_status=with_status)
    return scene.filtered(function, passes.depth(denoiser), with_status), found


def default_filter(scene: Scene) -> tuple[passes.Denoiser, Found]:
    """Return the filter that suits a scene's noise, and what was found."""
    nearness = np.array(scene.spread(_nearness(scene), 0.0))
    if scene.kind.family == "diffusion":
        return tensor_filter(scene, nearness)
    for_speckle, found = speckle_filter(scene, nearness)
    if scene.packing == Packing(3) and for_speckle.noise.variance < _BRAIN_VARIANCE:
        for_tensors, found_in_tensors = tensor_filter(scene, nearness)  # It may be a brain whose kind was not given.
        if is_brain(for_tensors):
            return for_tensors, found_in_tensors
    return for_speckle, found


def _nearness(scene: Scene) -> list[float]:
    """Return the weight of a neighbor along each spatial dim: one over its squared distance, and 1 for a usual one."""
    is_long = np.array([scene.array.sizes[dim] > 1 for dim in scene.dims])
    long = [dim for dim in scene.dims if scene.array.sizes[dim] > 1]
    # A radar's coordinates, such as seconds and meters, do not compare. Its pixels' shape shows in their correlation.
    sizes = None if scene.kind.family == "radar" else pixel_sizes(scene.array, long)
    nearness = is_long.astype(float)
    if sizes:
        usual = np.median(sorted(sizes)[:2])
        nearness[is_long] = np.clip((usual / np.array(sizes)) ** 2, _LEAST_NEARNESS, 1)
    return nearness.tolist()
