"""How smooth a scan's anatomy is at the size of its voxels.

Anatomy as fine as the voxels passes for noise in the finest band, so the filter holds back where noise seems to explain
little. That caution is wasted if the voxels are small, or were interpolated. The variogram γ tells the two apart. Noise
adds nearly the same to it at every lag, so its *growth*, (γ(4) − γ(2)) / (γ(2) − γ(1)), is the anatomy's alone. It is
4 for a ramp, and 0 for structures of two voxels.
"""

import math

import numpy as np

from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.denoise.tensors.correlation import FEWEST_LINES, MOST_LINES, deviatoric_coordinates, full_boxes
from spdflow.kernels.window.denoise.tensors.windows import Windows

_LAGS = np.array([1, 2, 4])  # In the windows' steps.


def share_gain(growth: float, noise_share: float, constants: Constants) -> float:
    """Return the factor on the noise's share: 1 if the anatomy is rough or there is next to no noise, and else more."""
    smoothness = np.interp(growth, [constants.rough_growth, constants.smooth_growth], [0, 1])
    noisiness = np.interp(noise_share, [constants.least_share, constants.clear_share], [0, 1])
    return float(1 + (constants.most_share_gain - 1) * smoothness * noisiness)


def measure_growth(blocks: np.ndarray, is_data: np.ndarray, windows: Windows, packing: Packing) -> float:
    """Return the variogram's growth in blocks (block, ..., element), or 0 if it does not rise or data are too few."""
    variogram = np.zeros(len(_LAGS))
    for axis in np.flatnonzero(windows.nearness):
        lags = _LAGS * windows.steps[axis]
        variogram += windows.nearness[axis] * _variogram(blocks, is_data, 1 + axis, lags, packing)
    near_rise, far_rise = np.diff(variogram)
    return float(far_rise / near_rise) if near_rise > 0 else 0.0


def _variogram(blocks: np.ndarray, is_data: np.ndarray, axis: int, lags: np.ndarray, packing: Packing) -> np.ndarray:
    """Return the median squared difference of the traceless parts at each lag, or zeros if there are too few lines."""
    sides = [1] * is_data.ndim
    sides[axis] = lags[-1] + 1
    starts = np.argwhere(full_boxes(is_data, sides))
    if len(starts) < FEWEST_LINES:
        return np.zeros(len(lags))
    starts = starts[:: math.ceil(len(starts) / MOST_LINES)]
    along = np.eye(is_data.ndim, dtype=int)[axis]
    first = blocks[tuple(starts.T)]
    differences = np.stack([blocks[tuple((starts + lag * along).T)] - first for lag in lags])
    traceless = differences @ deviatoric_coordinates(packing)
    return np.median(np.einsum("lve,lve->lv", traceless, traceless), axis=1)
