"""How resampling has correlated the noise of neighboring voxels.

Resampling acts on each axis in turn. So differences along the other axes take out most of the anatomy, and leave the
noise's correlation along this one as it was. For two such values a and b of correlation ρ, the median of
2 a·b / (|a|² + |b|²) is ρ, however the noise's level changes over the scan.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.denoise.tensors.windows import difference

LAGS = 4  # Twice the step that upsampling by two calls for.
_ORDER = 4  # Of the differences, added up over the other axes. Higher ones would pass little of zero-filled noise.
_FEWEST_LINES = 100  # With fewer, a correlation is unsure by over 0.04.
_MOST_LINES = 6000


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
        differenced = _differenced_lines(blocks, is_data, 1 + axis, profiles)
        lines = _quieter_half(differenced @ deviatoric_coordinates(packing))
        if lines.shape[1] >= _FEWEST_LINES:
            correlation[axis, 1:] = [_correlation_of(lines[lag:], lines[:-lag]) for lag in range(1, LAGS + 1)]
    return correlation


def steps_for(correlation: np.ndarray, limit: float) -> np.ndarray:
    """Return for each axis the first lag whose correlation is below a limit. Beyond the last lag it counts as 0."""
    padded = np.pad(correlation, ((0, 0), (0, 1)))
    return np.argmax(padded < limit, axis=1)


def without_anatomy(correlation: np.ndarray, steps: np.ndarray, constants: Constants) -> np.ndarray:
    """Return the correlation less what may be the anatomy's, along the axes whose step is 1."""
    if np.count_nonzero(steps > 1) >= 2:  # The scan was plainly resampled.
        return correlation
    ringing = correlation[:, 2].clip(max=0)
    bound = constants.most_doubtful_correlation - constants.ringing_credit * ringing
    believed = no_correlation(len(correlation))
    believed[:, 1] = correlation[:, 1].clip(0, bound)
    believed[:, 2] = ringing
    return np.where(steps[:, None] > 1, correlation, believed)


def rings(correlation: np.ndarray, steps: np.ndarray, constants: Constants) -> bool:
    """Say whether the correlation along the resampled axes dips below zero, as that of zero-filled noise does."""
    resampled = correlation[steps > 1]
    dip = -resampled.mean(axis=0).min()
    return bool(constants.least_ringing < dip < constants.most_ringing)


def is_isotropic(blocks: np.ndarray, packing: Packing) -> np.ndarray:
    """Say which matrices have a constant diagonal. No fit gives those, so they are a painted background."""
    first, *others = packing.diagonal
    return np.logical_and.reduce([blocks[..., other] == blocks[..., first] for other in others])


def full_boxes(is_data: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """Say for each place of a box's first corner whether the box holds only data."""
    is_full = is_data
    for axis, side in enumerate(sides):
        moved = np.moveaxis(is_full, axis, 0)
        for _ in range(side - 1):
            moved = moved[1:] & moved[:-1]
        is_full = np.moveaxis(moved, 0, axis)
    return is_full


def _quieter_half(lines: np.ndarray) -> np.ndarray:
    """Return the half of the lines that vary least, but do vary. The others hold edges, fluid and failed fits."""
    energies = np.einsum("ple,ple->l", lines, lines)
    varies = energies > 0
    most = np.median(energies[varies]) if varies.any() else 0.0
    return lines[:, varies & (energies <= most)]


def _differenced_lines(blocks: np.ndarray, is_data: np.ndarray, axis: int, profiles: list[np.ndarray]) -> np.ndarray:
    """Return short lines along an axis, weighted across it by `profiles`, as (place, line, element)."""
    sides = [len(profile) for profile in profiles]
    strides = np.array([math.prod(is_data.shape[k + 1 :]) for k in range(is_data.ndim)])
    across = strides @ np.indices(sides).reshape(len(sides), -1)
    weights = functools.reduce(np.multiply.outer, profiles).ravel()
    sides[axis] = LAGS + 1
    places = _corners(is_data, sides) @ strides + strides[axis] * np.arange(LAGS + 1)[:, None]
    voxels = blocks.reshape(-1, blocks.shape[-1])
    first = voxels.take(places, axis=0)
    lines = np.zeros_like(first)
    for offset, weight in zip(across, weights.tolist(), strict=True):
        # Less the line's own voxels, so that a constant background gives exactly 0.
        lines += weight * (voxels.take(places + offset, axis=0) - first)
    return lines


def _corners(is_data: np.ndarray, sides: list[int]) -> np.ndarray:
    """Return the first corners (corner, axis) of boxes that hold only data. Of too many, those on a lattice."""
    is_full = full_boxes(is_data, sides)
    is_long = np.array(sides) > 1
    spacing = math.ceil((np.count_nonzero(is_full) / _MOST_LINES) ** (1 / np.count_nonzero(is_long)))
    spacings = np.where(is_long, max(spacing, 1), 1)
    return np.argwhere(is_full[tuple(slice(None, None, each) for each in spacings)]) * spacings


def deviatoric_coordinates(packing: Packing) -> np.ndarray:
    """Return the map from packed matrices to vectors whose length is the norm of their traceless part."""
    is_diagonal = packing.pack(np.eye(packing.n))
    traceless = np.eye(packing.size) - np.outer(is_diagonal, is_diagonal) / packing.n
    return traceless * np.where(is_diagonal, 1, math.sqrt(2))


def _correlation_of(a: np.ndarray, b: np.ndarray) -> float:
    """Return the correlation of vectors (..., element), as the median of 2 a·b / (|a|² + |b|²)."""
    products = np.einsum("...e,...e", a, b)
    energies = np.einsum("...e,...e", a, a) + np.einsum("...e,...e", b, b)
    varies = energies > 0
    return float(np.median(2 * products[varies] / energies[varies])) if varies.any() else 0.0
