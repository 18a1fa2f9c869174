"""What the tensor filter keeps for each voxel, and which voxels it takes for data."""

from typing import NamedTuple

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.validity import UNUSABLE, clipped
from spdflow.kernels.window.denoise.passes import DATA, Verdict, admit, is_nearly_definite
from spdflow.kernels.window.denoise.tensors.algebra import second_order
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.planes import Pixel, Site


class Layout(NamedTuple):
    """The planes that follow the matrices of DATA. Each holds zeros where there is no data.

    Memory sets the filter's speed, so numbers that are summed over windows share the planes of a matrix that is idle.
    """

    size: Position  # The trace.
    variance: Position  # Of the noise, in the affine-invariant metric.
    share: Position  # Of the details' variance, which that noise explains.
    detail: Position  # The first of a matrix's. The last passes take turns to write here and into `result`.
    result: Position
    energies: Position  # The first of three, until `result` is written.
    energy_sums: Position
    terms: Position  # The first of four, once `detail` has been used.
    term_sums: Position
    flatness: Position  # From 0 to 1, once the terms have been summed.
    end: Position

    @classmethod
    def of(cls, packing: Packing) -> "Layout":
        size = DATA + packing.size
        terms = size + 3
        detail = terms + 2
        result = detail + packing.size
        return cls(
            size=size,
            variance=size + 1,
            share=size + 2,
            detail=detail,
            result=result,
            energies=result,
            energy_sums=result + 3,
            terms=terms,
            term_sums=terms + 4,
            flatness=terms,
            end=result + packing.size,
        )


def admit_tensor(site: Site, pixel: Pixel, unit: Value, layout: Layout, constants: Constants) -> None:
    """Write a voxel's first planes. A thin tensor that noise made indefinite is raised again, and is data."""
    matrix = pixel.matrix * (1.0 / unit)
    tensor = second_order(matrix)
    is_unusable = pixel.validity == UNUSABLE
    is_failed = is_unusable & ~(is_nearly_definite(tensor) & (tensor.trace() > constants.least_trace))
    # No fit gives an exactly round tensor. It is a background that a tool painted, as ANTs does.
    is_round = ~(tensor + -tensor.parts[0]).any_element(lambda value: abs(value) > 0.0)
    raised = when(is_unusable & ~is_failed, lambda: clipped(matrix), matrix)
    verdict = Verdict(matrix=raised, is_hole=is_failed, is_clipped=is_unusable, is_aside=is_round)
    site[layout.size] = second_order(admit(site, pixel, verdict)).trace()


def comparable(site: Site, other: Site, layout: Layout, constants: Constants) -> Value:
    """Return 1 if both voxels are data of a like diffusivity, and otherwise 0."""
    own = site[layout.size]
    theirs = other[layout.size]
    return where((own < constants.size_ratio * theirs) & (theirs < constants.size_ratio * own), 1.0, 0.0)
