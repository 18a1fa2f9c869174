"""Run the default filter on a stack, in tiles that each hold a group of its dates."""

import functools
import math
from collections.abc import Hashable
from dataclasses import replace

import dask.array as da
import numpy as np

from spdflow.analysis.filters.found import Found
from spdflow.blocks.budget import Chunks, current_budget, regular
from spdflow.blocks.recipes import rechunked
from spdflow.blocks.window import map_window
from spdflow.kernels.window.denoise.speckle.image import SpeckleDenoiser
from spdflow.kernels.window.denoise.speckle.stack.dates import StackDenoiser
from spdflow.model.dims import is_date_dim, pixel_dims
from spdflow.model.scene import Scene

# More dates than these take under 0.1 dB more off the error, and a tile must hold them all.
_MOST_DATES = 40
_MOST_DATES_OF_MATRICES = 20  # Of more than four numbers.
_SIDES = 768, 640, 512, 384, 256, 128  # Of a tile. The halo costs a larger one less.
_RESULT_COPIES = 4  # A tile's result, on its way to a file.


def dim_of_dates(scene: Scene) -> Hashable | None:
    others = (dim for dim in pixel_dims(scene.array) if dim not in scene.dims and scene.array.sizes[dim] > 1)
    return next((dim for dim in others if is_date_dim(scene.array, dim)), None)


def can_share(denoiser: SpeckleDenoiser) -> bool:
    """Say whether dates can help each other: they must be images, and have speckle."""
    return bool(denoiser.noise.variance) and np.count_nonzero(denoiser.nearness) == 2


def denoised(
    scene: Scene, dim: Hashable, alone: SpeckleDenoiser, found: Found, with_status: bool
) -> tuple[da.Array, Found]:
    axis = scene.array.get_axis_num(dim)
    count = scene.array.sizes[dim]
    most = _MOST_DATES if scene.packing.size <= 4 else _MOST_DATES_OF_MATRICES
    group = math.ceil(count / math.ceil(count / most))
    order = [axis, *(other for other in range(len(alone.nearness)) if other != axis)]
    noise = alone.noise._replace(
        correlation=replace(alone.noise.correlation, table=alone.noise.correlation.table[order])
    )
    denoiser = StackDenoiser(replace(alone, noise=noise, nearness=alone.nearness[order]), axis, group)
    chunks = _tiles(scene.data, denoiser)
    result = map_window(
        functools.partial(denoiser, with_status=with_status),
        rechunked(scene.data, (*chunks, -1)),
        None if scene.mask is None else rechunked(scene.mask, (*chunks, -1)),
        denoiser.depth,
        width=scene.packing.size + with_status,
        dtype=scene.data.dtype,
        groups={axis: group},
        extra=_bytes_of(tuple(map(max, chunks)), scene.data, denoiser, result_copies=0),
    )
    used = "the other dates" if group == count else f"the others in its group of {group}"
    note = f"{found.note} Each date was filtered with {used}. To filter each alone, give dims."
    return result, Found(found.attrs | {"dates_used": group}, note)


def _tiles(data: da.Array, denoiser: StackDenoiser) -> Chunks:
    """Return the largest chunks that fit each thread's memory and keep all threads busy."""
    budget = current_budget()
    for side in _SIDES:
        chunks = [
            _even(length, side if reach else 1) for length, reach in zip(data.shape, denoiser.depth, strict=False)
        ]
        groups, rest = divmod(data.shape[denoiser.axis], denoiser.group)
        chunks[denoiser.axis] = (denoiser.group,) * groups + (rest,) * (rest > 0)
        size = _bytes_of(tuple(map(max, chunks)), data, denoiser, _RESULT_COPIES)
        is_shared_out = math.prod(map(len, chunks)) >= budget.threads or side <= 384
        if size <= budget.memory / budget.threads and is_shared_out:
            break
    return tuple(chunks)


def _even(length: int, most: int) -> tuple[int, ...]:
    return regular(length, math.ceil(length / math.ceil(length / most)))


def _bytes_of(sides: tuple[int, ...], data: da.Array, denoiser: StackDenoiser, result_copies: int) -> int:
    """Return a task's memory: the dates with their halo, as read and as copied, the planes, and the result."""
    box = math.prod(min(side + 2 * reach, n) for side, reach, n in zip(sides, denoiser.depth, data.shape, strict=False))
    date_bytes = data.shape[-1] * data.itemsize
    planes = box // denoiser.group * denoiser.pixel_bytes * data.itemsize // 4
    return planes + date_bytes * (2 * box + result_copies * math.prod(sides))
