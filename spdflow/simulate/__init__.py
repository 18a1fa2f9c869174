"""Scenes with a known truth, for the demo, the notebooks and the tests.

Those that take `chunks` are lazy and may be of any size. Their values depend on the seed, and not on the chunks.
"""

from spdflow.simulate.diffusion import TENSORS, cohort, crossing, gradients, tensors
from spdflow.simulate.hyperspectral import materials, plume, spectra, targets
from spdflow.simulate.layout import quadrants, quarters
from spdflow.simulate.polarimetry import RADAR_COVARIANCES, dates, radar

__all__ = [
    "RADAR_COVARIANCES", "TENSORS", "cohort", "crossing", "dates", "gradients", "materials", "plume", "quadrants",
    "quarters", "radar", "spectra", "targets", "tensors",
]  # fmt: skip
