"""The mean of each block of pixels: the kernel behind `multilook`."""

import math
from collections.abc import Sequence

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import Rule, is_present
from spdflow.kernels.window.planes import Box, Rows, lane_axis


def block_means(block: np.ndarray, sides: Sequence[int], rule: Rule) -> np.ndarray:
    """Over the whole blocks that tile (..., element) from its corner. NaN where every pixel of one is missing."""
    step = np.array(sides)
    size = block.shape[:-1] // step
    box = Box(0 * size, size, step, lane_axis(size))
    out, source = np.empty((*size, block.shape[-1]), block.dtype), box.rows(block)
    offsets = np.cumprod(block.shape[:0:-1])[::-1] @ np.indices(sides).reshape(len(sides), -1)
    source, target = source._replace(stride=source.stride * sides[box.along]), Box.whole(size, box.along).rows(out)
    launch(_mean, rule.packing, box.shape, source, offsets, len(offsets), rule, target)
    return out


def _mean(pixels: Pixels, source: Rows, offsets: Array, members: Position, rule: Rule, out: Rows) -> None:
    corner = source.at(pixels)

    def add(k: Position, sums: tuple[Matrix, Value]) -> tuple[Matrix, Value]:
        matrix = pixels.load(source.array, corner + offsets[k])
        return where(is_present(matrix, rule), (sums[0] + matrix, sums[1] + 1.0), sums)

    total, count = fold(members, add, (pixels.identity * 0.0, 0.0))
    (total * where(count > 0.0, 1.0 / count, math.nan)).store(out.array, out.at(pixels))
