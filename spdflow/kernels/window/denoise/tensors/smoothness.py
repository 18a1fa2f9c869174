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

_LAGS = (1, 2, 4)
_FEWEST_PAIRS = 1000  # A crop with fewer may hold only one tract, and counts as rough.


def measure_share_gain(blocks: np.ndarray, is_data: np.ndarray, windows: Windows, packing: Packing) -> float:
    """Return the factor on a low share of noise, from blocks (block, ..., element). It is 1 for rough anatomy."""
    constants = windows.constants
    # So strong a correlation has raised the share already, and the noise may then be what looks smooth.
    if windows.correlation[:, 1].max() >= constants.resampled_correlation:
        return 1.0
    traceless = np.where(is_data[..., None], blocks, 0) @ deviatoric_coordinates(packing)
    variogram = np.zeros(len(_LAGS))
    for axis in np.flatnonzero(windows.nearness).tolist():
        variogram += windows.nearness[axis] * _variogram(traceless, is_data, 1 + axis)
    near_rise, far_rise = np.diff(variogram)
    if near_rise <= 0:
        return 1.0
    growth = far_rise / near_rise
    return float(np.interp(growth, [constants.rough_growth, constants.smooth_growth], [1, constants.most_share_gain]))


def _variogram(vectors: np.ndarray, is_data: np.ndarray, axis: int) -> np.ndarray:
    """Return the geometric mean of the squared differences at each lag, or zeros if there are too few pairs."""
    vectors = np.moveaxis(vectors, axis, 0)
    is_data = np.moveaxis(is_data, axis, 0)
    variogram = np.zeros(len(_LAGS))
    for k, lag in enumerate(_LAGS):
        differences = vectors[lag:] - vectors[:-lag]
        squares = np.einsum("...e,...e", differences, differences)
        squares = squares[is_data[lag:] & is_data[:-lag] & (squares > 0)]
        if len(squares) < _FEWEST_PAIRS:
            return np.zeros(len(_LAGS))
        variogram[k] = np.exp(np.log(squares).mean())
    return variogram
