"""`context=True`: labels under a prior that neighboring pixels prefer the same class."""

import functools

import dask.array as da
import numpy as np

from spdflow.analysis.classes.model import Centers, ClassModel
from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask
from spdflow.blocks.window import map_window, with_room_for
from spdflow.errors import SpdflowError
from spdflow.kernels.window import potts
from spdflow.model.images import Image

RADII = {1: 5, 2: 5, 3: 1}  # For so many spatial dims.


def positions(scene: Image, model: ClassModel, centers: Centers) -> da.Array:
    """Each pixel's class, or −1, on a last axis of 1."""
    if not scene.axes:
        raise SpdflowError("context needs a spatial dim, along which pixels have neighbors.")
    _, _, rows = sampling.draw(scene.data, scene.mask, model.samples, 4096, 0)
    costs = np.sort(model.costs(centers, rows, None), axis=0)
    leads = costs[:2][-1] - costs[0]  # The usual lead of the best class over the next is the unit of evidence.
    scale = float(np.median(leads[leads > 0])) if (leads > 0).any() else 1.0
    radii = scene.spread([RADII.get(len(scene.axes), 1)] * len(scene.axes), 0)
    data = with_room_for(scene.data, 4 * len(costs))  # Each pixel holds numbers for each class.
    block = functools.partial(_block, model, centers, scale, radii)
    return map_window(block, data, scene.mask, [potts.ROUNDS * r for r in radii], 1, np.int16)


def _block(
    model: ClassModel,
    centers: Centers,
    scale: float,
    radii: list[int],
    block: np.ndarray,
    mask: Mask,
    core: tuple[slice, ...],
) -> np.ndarray:
    costs = model.costs(centers, block, mask).reshape(-1, *block.shape[:-1])
    return potts.likeliest(costs, scale, radii)[core][..., None]
