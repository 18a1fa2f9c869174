"""Functions of each matrix in an array (..., element)."""

from collections.abc import Callable

import numpy as np

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing


def _mapped(pixels: Pixels, source: Array, function: Callable[[Matrix], Matrix], out: Array) -> None:
    at = pixels.at * pixels.packing.size
    function(pixels.load(source, at)).store(out, at)


def mapped(packed: np.ndarray, packing: Packing, function: Callable[[Matrix], Matrix]) -> np.ndarray:
    """A function of each matrix, as float64."""
    out = np.empty(packed.shape)
    launch(_mapped, packing, (1, out.size // packing.size), packed, function, out)
    return out


def _logdet(pixels: Pixels, source: Array, out: Array) -> None:
    out[pixels.at] = pixels.load(source, pixels.at * pixels.packing.size).logdet()


def logdets(packed: np.ndarray, packing: Packing) -> np.ndarray:
    out = np.empty(packed.shape[:-1])
    launch(_logdet, packing, (1, out.size), packed, out)
    return out
