"""The passes that find regions which are constant up to their noise, and average further there.

A phantom has such regions, and so has fluid. Tissue has none, even at an SNR of 5: distant voxels disagree.
"""

from collections.abc import Callable

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.window.denoise.passes import WEIGHT, Around
from spdflow.kernels.window.denoise.tensors.algebra import TINY, rounded, second_order
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.denoise.tensors.layout import Layout
from spdflow.kernels.window.planes import Site


def agreement_terms(
    site: Site, neighbors: Around, limit: Value, layout: Layout, constants: Constants
) -> tuple[Value, Value]:
    """Return the weight of the neighbors whose results agree with this voxel's, and that of all which are data."""

    def terms() -> tuple[Value, Value]:
        similarity = _similarity_to(site, layout.result, limit, layout, constants)

        def add(sums: tuple[Value, Value], other: Site, weight: Value) -> tuple[Value, Value]:
            return sums[0] + weight * similarity(other), sums[1] + weight * other[WEIGHT]

        return neighbors.fold(site, add, (0.0, 0.0))

    return when(site[WEIGHT] > 0.0, terms, (0.0, 0.0))


def flatness_of(agreeing: Value, present: Value, constants: Constants) -> Value:
    """Return how flat a region is, from 0 to 1, given its sums of `agreement_terms`."""
    agreement = agreeing / (present + TINY)
    flatness = (agreement - constants.least_agreement) / (constants.full_agreement - constants.least_agreement)
    return np.minimum(np.maximum(flatness, 0.0), 1.0)


def average(
    site: Site, neighbors: Around, source: Position, target: Position, layout: Layout, constants: Constants
) -> None:
    """Move a voxel towards the mean of its similar neighbors, as far as its region is flat."""
    own = site.matrix(source)
    flatness = site[layout.flatness]

    def averaged() -> Matrix:
        similarity = _similarity_to(site, source, constants.averaging_limit, layout, constants)

        def add(sums: tuple[Value, Matrix], other: Site, weight: Value) -> tuple[Value, Matrix]:
            weight = weight * similarity(other)
            return sums[0] + weight, sums[1] + (other.matrix(source) - own) * weight

        total, differences = neighbors.fold(site, add, (1.0, own * 0.0))
        return own + differences * (flatness / total)

    site.put_matrix(target, when(flatness > 0.0, averaged, own))


def _similarity_to(
    site: Site, source: Position, limit: Value, layout: Layout, constants: Constants
) -> Callable[[Site], Value]:
    """Return a function of a neighbor that falls from 1 to 0 as its squared distance nears `limit` times noise's."""
    own = second_order(site.matrix(source))
    own_trace = own.trace()
    whitener = rounded(own, constants.distance_rounding).whitener()

    def similarity(other: Site) -> Value:
        difference = second_order(other.matrix(source)) - own
        whitened = whitener.whiten(difference)
        # At the pair's mean size, or a large tensor would take in small ones that do not take it in.
        pair_trace = own_trace + 0.5 * difference.trace()
        noise = 6.0 * (site[layout.variance] + other[layout.variance]) * pair_trace * pair_trace
        left = 1.0 - whitened.dot(whitened) * (own_trace * own_trace) / (limit * noise)
        return where(left > 0.0, left, 0.0) * other[WEIGHT]

    return similarity
