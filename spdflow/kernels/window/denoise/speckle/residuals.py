"""Compare the data with its estimate, and correct that."""

import numpy as np

from spdflow.kernels.backend.flow import Value, added, each, where
from spdflow.kernels.window.denoise.passes import DATA, is_wanted
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.layout import Channels, Layout, are_powers, read
from spdflow.kernels.window.planes import Site


def ratios_at(site: Site, layout: Layout) -> Channels:
    """Return the data over its estimate, for each channel."""
    data = site.matrix(DATA)
    estimate = site.matrix(layout.estimate)
    if are_powers(data.packing):
        offsets = read(site, layout.offset)
        powers = added(data.parts, offsets)
        means = added(estimate.parts, offsets)
        return each(lambda power, mean: where(mean > 0.0, power / mean, 1.0), powers, means)
    # Whitened, a matrix has the power that speckle disturbs the least.
    whitener = (estimate + estimate.trace() * (0.01 / estimate.n)).inverse()
    return (data.dot(whitener) / estimate.dot(whitener),)


def scale_estimate(site: Site, layout: Layout, factors: Channels, constants: Constants) -> None:
    """Multiply each channel of the estimate, as `ratios_at` sees it. No power ends far below its noise floor."""
    estimate = site.matrix(layout.estimate)
    if are_powers(estimate.packing):

        def scaled_power(power: Value, offset: Value, factor: Value) -> Value:
            return np.maximum((power + offset) * factor - offset, constants.least_power * offset)

        result = estimate.like(each(scaled_power, estimate.parts, read(site, layout.offset), factors))
    else:
        result = estimate * factors[0]
    site.put_matrix(layout.estimate, where(is_wanted(site), result, estimate))
