"""How smooth a scan's anatomy is at the size of its voxels.

Anatomy as fine as the voxels passes for noise in the finest band, so the filter holds back where noise seems to explain
little. That caution is wasted if the voxels are small, or were interpolated. The variogram γ tells the two apart. Noise
adds nearly the same to it at every lag, so its *growth*, (γ(4) − γ(2)) / (γ(2) − γ(1)), is the anatomy's alone. It is
4 for a ramp, and 0 for structures of two voxels.
"""

import numpy as np

from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.tensors.correlation import deviatoric_coordinates
from spdflow.kernels.window.denoise.tensors.windows import Windows

_LAGS = np.array([1, 2, 4])  # In the windows' steps.
_FEWEST_PAIRS = 1000  # A crop with fewer may hold only one tract, and counts as rough.


def share_gain_for(growth: float, noise_share: float, windows: Windows) -> float:
    """Return the factor on the noise's share near a voxel, from the scan's growth and its typical share."""
    constants = windows.constants
    if np.count_nonzero(windows.steps > 1) >= 2:
        # The scan was resampled. A step may be longer than the acquired voxels, so more anatomy passes for noise.
        gains = [constants.least_share_gain, 1]
        by_anatomy = np.interp(growth, [constants.coarse_growth, constants.rough_growth], gains)
        by_noise = np.interp(noise_share, [constants.most_gained_share, constants.least_noisy_share], gains)
        return float(max(by_anatomy, by_noise))
    if windows.correlation[:, 1].max() >= constants.resampled_correlation:
        return 1.0  # So strong a correlation has raised the share already, and the noise may be what looks smooth.
    return float(np.interp(growth, [constants.rough_growth, constants.smooth_growth], [1, constants.most_share_gain]))


def measure_growth(blocks: np.ndarray, is_data: np.ndarray, windows: Windows, packing: Packing) -> float:
    """Return the variogram's growth in blocks (block, ..., element), or 0 if it does not rise or data are too few."""
    traceless = np.where(is_data[..., None], blocks, 0) @ deviatoric_coordinates(packing)
    variogram = np.zeros(len(_LAGS))
    for axis in np.flatnonzero(windows.nearness).tolist():
        variogram += windows.nearness[axis] * _variogram(traceless, is_data, 1 + axis, windows.steps[axis])
    near_rise, far_rise = np.diff(variogram)
    return float(far_rise / near_rise) if near_rise > 0 else 0.0


def _variogram(vectors: np.ndarray, is_data: np.ndarray, axis: int, step: int) -> np.ndarray:
    """Return the geometric mean of the squared differences at each lag, or zeros if there are too few pairs."""
    vectors = np.moveaxis(vectors, axis, 0)
    is_data = np.moveaxis(is_data, axis, 0)
    variogram = np.zeros(len(_LAGS))
    for k, lag in enumerate(step * _LAGS):
        differences = vectors[lag:] - vectors[:-lag]
        squares = np.einsum("...e,...e", differences, differences)
        squares = squares[is_data[lag:] & is_data[:-lag] & (squares > 0)]
        if len(squares) < _FEWEST_PAIRS:
            return np.zeros(len(_LAGS))
        variogram[k] = np.exp(np.log(squares).mean())
    return variogram
