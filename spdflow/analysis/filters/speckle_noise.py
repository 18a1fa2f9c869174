"""What a scene's sample says about its speckle, and the filter that suits it."""

import itertools

import numpy as np

from spdflow.analysis.filters.found import NO_NOISE, Found
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.matrix.validity import MISSING
from spdflow.kernels.window.denoise.speckle.image import SpeckleDenoiser
from spdflow.kernels.window.denoise.speckle.layout import Pairs
from spdflow.kernels.window.denoise.speckle.looks import measure_speckle
from spdflow.model.scene import Scene, validities
from spdflow.model.schema import channels_of


def speckle_filter(scene: Scene, nearness: np.ndarray) -> tuple[SpeckleDenoiser, Found]:
    patches = [(block, validities(scene.rule, block, mask) > MISSING) for block, mask in scene.sample()]
    pairs = _independent_pairs(scene)
    with one_blas_thread():
        noise = measure_speckle(patches, np.flatnonzero(nearness).tolist(), scene.packing, pairs)
    denoiser = SpeckleDenoiser(scene.rule, noise, nearness, pairs)
    if not noise.variance:
        return denoiser, NO_NOISE
    per_look = 1 if scene.packing.complex or scene.kind.family == "radar" else 2
    looks = per_look / noise.variance
    correlations = noise.correlation.at(np.eye(len(nearness), dtype=int))[scene.axes].tolist()
    along = " and ".join(f"{value:.2f} along {dim}" for value, dim in zip(correlations, scene.dims, strict=True))
    attrs = {"noise_level": noise.variance**0.5, "noise_looks": looks, "noise_correlation": correlations}
    return denoiser, Found(
        attrs, f"Found the noise of {looks:.1f} looks, with a correlation between neighbors of {along}."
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
