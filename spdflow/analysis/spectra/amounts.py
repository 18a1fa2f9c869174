"""From a matched filter to the amount of a gas, which takes a share of the light that is there."""

import functools

import dask.array as da
import numpy as np
from scipy import ndimage

from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.blocks.recipes import Region
from spdflow.blocks.window import map_window
from spdflow.model.cubes import Cube

_DARKEST = 0.3  # Of the background's brightness. In darker ground, a gas's amount would be mostly noise.


def amounts_of(scene: Cube, found: da.Array, uses_neighbors: bool) -> da.Array:
    """`found` has each pixel's matched filter, and its brightness over the background's."""
    dims = scene.array.dims[:-1]
    depth = [int(dim in scene.roles.spatial and scene.array.sizes[dim] > 1) for dim in dims]
    if not uses_neighbors or sum(depth) < 2:
        return map_pixels(_each_alone, [found], 1, float)
    return map_window(functools.partial(_with_neighbors, depth), found, None, depth, 1, float)


def _each_alone(block: np.ndarray) -> np.ndarray:
    return block[..., :1] / np.maximum(block[..., 1:], _DARKEST)


def _with_neighbors(depth: list[int], block: np.ndarray, _: Mask, core: Region) -> np.ndarray:
    """Dividing by a dark pixel's brightness would magnify its noise, and shadows would top the map.

    So it tells only the share of the amount that its light shows. The rest is the least-squares amount of the pixels
    round it, which is the same in a plume that is wider than they are.
    """
    filtered, brightness = np.moveaxis(block, -1, 0)
    light = np.maximum(brightness, 0)
    sums = np.where(np.isnan(filtered), 0, [light * filtered, light * light, np.ones(light.shape)])
    for axis in np.flatnonzero(depth):
        sums = ndimage.correlate1d(sums, np.ones(3), 1 + axis, mode="constant")
    products, squares, count = sums
    around = products / np.maximum(squares, _DARKEST**2 * np.maximum(count, 1))
    amounts = filtered / np.maximum(light, 1) + np.maximum(1 - light, 0) * around
    return amounts[core][..., None]
