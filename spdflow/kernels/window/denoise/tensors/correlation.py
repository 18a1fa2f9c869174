"""How resampling has correlated the noise of neighboring voxels.

Resampling acts on each axis in turn. So differences along the other axes take out most of the anatomy, and leave the
noise's correlation along this one as it was. For two such values a and b of correlation ρ, the log of |a + b|² over
|a − b|² is centered on 2 artanh ρ, however the noise's level changes over the scan.
"""

import functools
import math

import numpy as np

from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.tensors.windows import difference

LAGS = 4  # Twice the step that upsampling by two calls for.
_ORDER = 4  # Of the differences, added up over the other axes. Higher ones would pass little of zero-filled noise.
_FEWEST_LINES = 100  # With fewer, a correlation is unsure by over 0.04.
_MOST_LINES = 4000


def no_correlation(axes: int) -> np.ndarray:
    """Return the correlation of white noise, as (axes, lags from 0)."""
    return np.tile(np.eye(1, LAGS + 1), (axes, 1))


def measure_correlation(blocks: np.ndarray, is_data: np.ndarray, axes: list[int], packing: Packing) -> np.ndarray:
    """Return the noise's correlation as (axes, lags from 0), from blocks (block, ..., element).

    It is measured along `axes`, which count from a block's first. A lone axis cannot tell noise from anatomy, and
    neither can too few data: there the noise is taken to be white.
    """
    correlation = no_correlation(is_data.ndim - 1)
    for axis in axes if len(axes) > 1 else []:
        others = [other for other in axes if other != axis]
        profiles = [np.ones(1)] * is_data.ndim
        for other in others:
            profiles[1 + other] = difference(max(_ORDER // len(others), 1))
        lines = _differenced_lines(blocks, is_data, 1 + axis, profiles)
        if lines.shape[1] >= _FEWEST_LINES:
            shapes = lines @ _deviatoric_coordinates(packing)
            correlation[axis, 1:] = [_correlation_of(shapes[lag:], shapes[:-lag]) for lag in range(1, LAGS + 1)]
    return correlation


def _differenced_lines(blocks: np.ndarray, is_data: np.ndarray, axis: int, profiles: list[np.ndarray]) -> np.ndarray:
    """Return short lines along an axis, weighted across it by `profiles`, as (place, line, element)."""
    sides = [len(profile) for profile in profiles]
    strides = np.array([math.prod(is_data.shape[k + 1 :]) for k in range(is_data.ndim)])
    across = strides @ np.indices(sides).reshape(len(sides), -1)
    weights = functools.reduce(np.multiply.outer, profiles).ravel()
    sides[axis] = LAGS + 1
    places = _corners(is_data, sides) @ strides + strides[axis] * np.arange(LAGS + 1)[:, None]
    voxels = blocks.reshape(-1, blocks.shape[-1])
    lines = np.zeros((*places.shape, blocks.shape[-1]))
    for offset, weight in zip(across, weights, strict=True):
        lines += weight * voxels.take(places + offset, axis=0)
    return lines


def _corners(is_data: np.ndarray, sides: list[int]) -> np.ndarray:
    """Return the first corners (corner, axis) of boxes that hold only data. Of too many, those on a lattice."""
    is_full = is_data
    for axis, side in enumerate(sides):
        moved = np.moveaxis(is_full, axis, 0)
        for _ in range(side - 1):
            moved = moved[1:] & moved[:-1]
        is_full = np.moveaxis(moved, 0, axis)
    is_long = np.array(sides) > 1
    spacing = math.ceil((np.count_nonzero(is_full) / _MOST_LINES) ** (1 / np.count_nonzero(is_long)))
    spacings = np.where(is_long, max(spacing, 1), 1)
    return np.argwhere(is_full[tuple(slice(None, None, each) for each in spacings)]) * spacings


def _deviatoric_coordinates(packing: Packing) -> np.ndarray:
    """Return the map from packed matrices to vectors whose length is the norm of their traceless part."""
    is_diagonal = packing.pack(np.eye(packing.n))
    traceless = np.eye(packing.size) - np.outer(is_diagonal, is_diagonal) / packing.n
    return traceless * np.where(is_diagonal, 1, math.sqrt(2))


def _correlation_of(a: np.ndarray, b: np.ndarray) -> float:
    """Return the correlation of vectors (..., element). The median of 2 a·b / (|a|² + |b|²) is tanh of half that log."""
    products = np.einsum("...e,...e", a, b)
    energies = np.einsum("...e,...e", a, a) + np.einsum("...e,...e", b, b)
    varies = energies > 0
    return float(np.median(2 * products[varies] / energies[varies])) if varies.any() else 0.0
