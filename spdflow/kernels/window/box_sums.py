"""Sums over a box, at a cost that hardly grows with its side."""

from collections.abc import Sequence

import numpy as np


def box_sums(values: np.ndarray, radii: Sequence[int]) -> np.ndarray:
    """With zeros beyond the border. Running sums would make the bits depend on where a block starts, so runs double."""
    for axis, radius in enumerate(radii):
        if radius:
            margins = [(radius * (each == axis),) * 2 for each in range(values.ndim)]
            values = _sliding(np.pad(values, margins).swapaxes(0, axis), 2 * radius + 1).swapaxes(0, axis)
    return values


def _sliding(runs: np.ndarray, side: int) -> np.ndarray:
    count, start, length = len(runs) - side + 1, 1, 1
    total = runs[:count]
    while 2 * length <= side:
        runs, length = runs[:-length] + runs[length:], 2 * length
        if side & length:
            total, start = total + runs[start : start + count], start + length
    return total
