"""The passes that give back the anisotropy which filtering took.

Averaging tensors that point in different ways makes them rounder. Let A be the data's deviatoric part and Â the
result's. Under a Wiener filter the mean of ⟨A, Â⟩ is the truth's squared anisotropy, whatever the noise. So its ratio
to the mean of ⟨Â, Â⟩ says how much was lost. The square root of that ratio would restore the mean square. FA is
restored by more, because what differs between neighbors, as a thin tract does, loses the most.
"""

import numpy as np

from spdflow.kernels.backend.flow import Value, when
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT
from spdflow.kernels.window.denoise.tensors.algebra import TINY, deviatoric, second_order
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.denoise.tensors.layout import Layout
from spdflow.kernels.window.planes import Site


def anisotropy_terms(site: Site, layout: Layout) -> tuple[Value, Value]:
    """Return ⟨A, Â⟩ and ⟨Â, Â⟩ over the squared trace, so that fluid counts no more than tissue."""

    def terms() -> tuple[Value, Value]:
        result = second_order(site.matrix(layout.result))
        scale = 1.0 / site[layout.size]
        before = second_order(deviatoric(site.matrix(DATA))) * scale
        after = second_order(deviatoric(result)) * scale
        return before.dot(after), after.dot(after)

    return when(site[WEIGHT] > 0.0, terms, (0.0, 0.0))


def with_anisotropy(
    site: Site, before: Value, after: Value, extent: Value, layout: Layout, constants: Constants
) -> Matrix:
    """Return the result with `extent` of its lost anisotropy, from a region's sums of `anisotropy_terms`."""
    result = site.matrix(layout.result)
    ratio = (before + TINY) / (after + TINY)
    ratio = np.minimum(np.maximum(ratio, constants.least_anisotropy_ratio), constants.most_anisotropy_ratio)
    power = 1.0 - constants.noise_discount * site[layout.share]
    gain = np.exp(power * np.log(ratio))
    shape = second_order(deviatoric(result)) * (1.0 / site[layout.size])
    squared = 3.0 * shape.dot(shape)  # The relative anisotropy's square.
    significance = squared / (squared + constants.faint_anisotropy * constants.faint_anisotropy)
    return result + deviatoric(result) * (extent * significance * (gain - 1.0))
