"""The passes that measure the noise near each voxel, and the share of the details that it explains.

Anatomy is weakest in the finest wavelet band, so that band gives the noise (Donoho and Johnstone, 1994). Its energies
are averaged as logarithms, which an edge or a lesion hardly moves.
"""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.vector.small import Small
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around, is_hole, is_wanted, write_planes
from spdflow.kernels.window.denoise.tensors.algebra import TENSOR, TINY, deviatoric, rounded, second_order
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.denoise.tensors.layout import Layout, comparable
from spdflow.kernels.window.denoise.tensors.windows import window_sums
from spdflow.kernels.window.planes import Site

_LOG_BIAS = 0.213134091  # log(5/2) − ψ(5/2): how far the log of a mean of five squared normals falls short.
_LEAST_ENERGY = 1e-14  # What rounding to single precision makes.


class Gains(NamedTuple):
    """The shares of the noise's variance that are in the finest band and in the details."""

    band: Value
    detail: Value


def split_bands(site: Site, mean: Around, band: Around, gains: Gains, layout: Layout, constants: Constants) -> None:
    """Write the detail, a weight, and the weighted energies of the finest band and of the detail."""
    own = site.matrix(DATA)
    detail = when(is_wanted(site), lambda: _detail(site, mean, layout, constants), own * 0.0)
    site.put_matrix(layout.detail, detail)

    def energies() -> tuple[Value, Value, Value]:
        local_mean = second_order(own - detail)
        finest, completeness = _finest_band(site, band, local_mean, layout, constants)
        whitener = rounded(local_mean, constants.rounding).whitener()
        # Diffusivity changes more from voxel to voxel than shape does, so only the five numbers of shape count.
        shape = second_order(deviatoric(whitener.whiten(finest)))
        band_energy = shape.dot(shape) / (5.0 * gains.band)
        whitened = whitener.whiten(second_order(detail))
        detail_energy = whitened.dot(whitened) / (6.0 * gains.detail)
        weight = np.exp(constants.completeness_power * np.log(completeness))
        return weight, weight * (np.log(band_energy + _LEAST_ENERGY) + _LOG_BIAS), weight * detail_energy

    write_planes(site, layout.energies, when(site[WEIGHT] > 0.0, energies, (0.0, 0.0, 0.0)))


def _detail(site: Site, mean: Around, layout: Layout, constants: Constants) -> Matrix:
    """Return a voxel less the local mean. A hole holds zeros, and its mean takes in all data."""
    own = site.matrix(DATA)
    takes_all = is_hole(site)

    def add(sums: tuple[Value, Matrix], other: Site, weight: Value) -> tuple[Value, Matrix]:
        weight = weight * where(takes_all, other[WEIGHT], comparable(site, other, layout, constants))
        return sums[0] + weight, sums[1] + (own - other.matrix(DATA)) * weight

    total, differences = mean.fold(site, add, (TINY, own * 0.0))
    return differences * (1.0 / total)


def _finest_band(
    site: Site, band: Around, local_mean: Small, layout: Layout, constants: Constants
) -> tuple[Small, Value]:
    """Return the band's coefficient, with the local mean in place of what is missing, and the share that is not."""
    Sums = tuple[Value, Value, Value, Small]

    def add(sums: Sums, other: Site, weight: Value) -> Sums:
        whole, present, squares, coefficient = sums
        used = weight * comparable(site, other, layout, constants)
        departure = second_order(other.matrix(DATA)) - local_mean
        return whole + abs(weight), present + abs(used), squares + used * used, coefficient + departure * used

    whole, present, squares, coefficient = band.fold(site, add, (0.0, 0.0, 0.0, Small(TENSOR, [0.0] * TENSOR.size)))
    return coefficient * (1.0 / np.sqrt(squares)), present / whole


def sum_energies(site: Site, patch: Around, layout: Layout) -> None:
    """Write a patch's weight, and the weighted logs of its two energies."""

    def summed() -> tuple[Value, Value, Value]:
        weight, log_band, detail = window_sums(site, patch, layout.energies, count=3)
        return weight, log_band, weight * np.log(detail / (weight + TINY) + _LEAST_ENERGY)

    write_planes(site, layout.energy_sums, when(site[WEIGHT] > 0.0, summed, (0.0, 0.0, 0.0)))


def estimate_noise(site: Site, region: Around, layout: Layout, constants: Constants) -> None:
    """Write the noise's variance in the region round a voxel, and its share of the details' variance."""

    def estimated() -> tuple[Value, Value]:
        weight, log_band, log_detail = window_sums(site, region, layout.energy_sums, count=3)
        log_noise = np.minimum(log_band, log_detail)
        variance = np.exp(log_noise / (weight + TINY))
        share = np.exp((log_noise - log_detail) / (weight + TINY))
        return variance, share * weight / (weight + constants.least_evidence)

    site[layout.variance], site[layout.share] = when(site[WEIGHT] > 0.0, estimated, (0.0, 0.0))
