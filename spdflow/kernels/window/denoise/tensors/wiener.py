"""The pass that removes noise from the details.

Anatomy moves the details of a patch along a few of a tensor's six directions, and noise along all. With C the details'
covariance and N the noise's, a Wiener filter removes N (C + N)⁻¹ of each detail.
"""

import math
from collections.abc import Sequence

import numpy as np

from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.small import Small, solved
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around
from spdflow.kernels.window.denoise.tensors.algebra import TENSOR, TINY, rounded, second_order
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.denoise.tensors.layout import Layout, comparable
from spdflow.kernels.window.planes import Site

_COVARIANCE = Packing(6)
_RIDGE = 1e-5  # Of the covariance's trace, so that single precision can invert it.


def remove_noise(
    site: Site, patch: Around, detail_gain: Value, share_gain: Value, layout: Layout, constants: Constants
) -> None:
    """Write the filtered tensor as the result, and the variance that it took the noise to have.

    A hole gets the local mean.
    """
    own = site.matrix(DATA)
    detail = site.matrix(layout.detail)
    local_mean = own - detail

    def filtered() -> tuple[Matrix, Value]:
        metric = rounded(second_order(local_mean), constants.rounding)
        unit_noise = _even_noise(metric)
        covariance, count = _covariance_of_details(site, patch, layout, constants)
        covariance = covariance + unit_noise * (_RIDGE * covariance.trace() / unit_noise.trace())
        # Noise fills every direction. What fills only some is anatomy, however much of it is in the finest band.
        harmonic_mean = 6.0 / covariance.inverse().dot(unit_noise)
        bound = where(harmonic_mean > 0.0, constants.harmonic_bound * harmonic_mean / detail_gain, 0.0)
        variance = np.minimum(site[layout.variance], bound)
        strength = _strength(site[layout.share], share_gain, constants)
        noise = unit_noise * (strength * variance * detail_gain)
        lower, pivots = (covariance + noise).ldl()
        solution = solved(lower, pivots, second_order(detail).parts)
        if own.n == 3:
            removed = own.like([_inner([entry.re for entry in row], solution) for row in noise.rows()])
        else:
            kept = _kept_detail(site, patch, solution, layout, constants) * (1.0 / count)
            # That sum drops the fourth-order detail which the second order does not predict, however weak the noise.
            removed = (detail - kept) * (np.minimum(strength, 1.0) * variance / site[layout.variance])
        result = _with_lesion(own - removed, second_order(removed).trace(), variance * metric.dot(metric), constants)
        is_sound = (second_order(result).trace() > 0.0) & (result.dot(result) < math.inf)
        return where(is_sound, result, own), variance

    result, variance = when(site[WEIGHT] > 0.0, filtered, (local_mean, 0.0))
    site.put_matrix(layout.result, result)
    site[layout.variance] = variance


def fill_holes(site: Site, layout: Layout) -> None:
    """Write data as it is, and for a hole the local mean."""
    own = site.matrix(DATA)
    site.put_matrix(layout.result, where(site[WEIGHT] > 0.0, own, own - site.matrix(layout.detail)))


def _strength(share: Value, share_gain: Value, constants: Constants) -> Value:
    """Return how many times over the noise is counted. A low share is doubted less if the anatomy is smooth."""
    gained = np.minimum(share * share_gain, np.maximum(share, constants.most_gained_share))
    return constants.strength * gained * gained


def _kept_detail(site: Site, patch: Around, solution: Sequence[Value], layout: Layout, constants: Constants) -> Matrix:
    """Return C times `solution` and the patch's count, as a weighted sum of details, which may be of any order."""

    def add(kept: Matrix, other: Site, _: Value) -> Matrix:
        theirs = other.matrix(layout.detail)
        weight = comparable(site, other, layout, constants) * _inner(second_order(theirs).parts, solution)
        return kept + theirs * weight

    return patch.fold(site, add, site.matrix(layout.detail) * 0.0)


def _covariance_of_details(site: Site, patch: Around, layout: Layout, constants: Constants) -> tuple[Small, Value]:
    """Return the covariance of the details' six numbers over a patch, and the count of its voxels."""

    def add(sums: tuple[Value, Small], other: Site, _: Value) -> tuple[Value, Small]:
        weight = comparable(site, other, layout, constants)
        parts = second_order(other.matrix(layout.detail)).parts
        weighted = [part * weight for part in parts]
        products = Small(_COVARIANCE, [weighted[i] * parts[j] for i, j, _ in _COVARIANCE.entries])
        return sums[0] + weight, sums[1] + products

    count, products = patch.fold(site, add, (TINY, Small(_COVARIANCE, [0.0] * _COVARIANCE.size)))
    return products * (1.0 / count), count


def _even_noise(mean: Small) -> Small:
    """Return the covariance of a tensor's six numbers under unit noise in the affine-invariant metric at `mean`."""
    m = [[entry.re for entry in row] for row in mean.rows()]
    pairs = [entry[:2] for entry in TENSOR.entries]
    indices = ((*pairs[a], *pairs[b]) for a, b, _ in _COVARIANCE.entries)
    return Small(_COVARIANCE, [0.5 * (m[i][k] * m[j][h] + m[i][h] * m[j][k]) for i, j, k, h in indices])


def _with_lesion(filtered: Matrix, removed_trace: Value, trace_variance: Value, constants: Constants) -> Matrix:
    """Return the tensor scaled back to its own diffusivity, if more of that was removed than noise explains."""
    trace = second_order(filtered).trace()
    threshold = np.minimum(constants.lesion_threshold * np.sqrt(trace_variance), constants.lesion_contrast * trace)
    excess = (removed_trace * removed_trace) / (threshold * threshold)
    # A steeper step than this fourth power would leave the noise's extremes as specks on a smooth ground.
    kept = 1.0 - 1.0 / (1.0 + excess * excess)
    return filtered * (1.0 + kept * removed_trace / trace)


def _inner(a: Sequence[Value], b: Sequence[Value]) -> Value:
    return sum(x * y for x, y in zip(a, b, strict=True))
