"""The passes that judge the Wiener filter's result over a region: what anisotropy it lost, and whether it is flat."""

from spdflow.kernels.backend.flow import Value, when
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.window.denoise.passes import WEIGHT, Around, write_planes
from spdflow.kernels.window.denoise.tensors.anisotropy import anisotropy_terms, with_anisotropy
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.denoise.tensors.flat import agreement_terms, flatness_of
from spdflow.kernels.window.denoise.tensors.layout import Layout
from spdflow.kernels.window.denoise.tensors.windows import window_sums
from spdflow.kernels.window.planes import Site


def write_terms(site: Site, neighbors: Around, limit: Value, layout: Layout, constants: Constants) -> None:
    """Write a voxel's two terms of anisotropy, and then its two of agreement."""
    terms = (*anisotropy_terms(site, layout), *agreement_terms(site, neighbors, limit, layout, constants))
    write_planes(site, layout.terms, terms)


def sum_terms(site: Site, patch: Around, layout: Layout) -> None:
    """Write the sums of those terms over a patch."""
    sums = when(site[WEIGHT] > 0.0, lambda: window_sums(site, patch, layout.terms, count=4), (0.0,) * 4)
    write_planes(site, layout.term_sums, sums)


def restore_anisotropy(site: Site, region: Around, layout: Layout, constants: Constants) -> None:
    """Write the region's flatness, and give anisotropy back as far as it is not flat: a flat one lost none."""

    def restored() -> tuple[Value, Matrix]:
        before, after, agreeing, present = window_sums(site, region, layout.term_sums, count=4)
        flatness = flatness_of(agreeing, present, constants)
        return flatness, with_anisotropy(site, before, after, 1.0 - flatness, layout, constants)

    flatness, result = when(site[WEIGHT] > 0.0, restored, (0.0, site.matrix(layout.result)))
    site[layout.flatness] = flatness
    site.put_matrix(layout.result, result)
