"""How far speckle moves a pixel's power, which a median needs to keep the mean power."""

import math
from collections.abc import Iterator

import numpy as np

from spdflow.kernels.matrix.validity import MISSING
from spdflow.model.scene import Scene, validities

_MAD_TO_SIGMA = 1.4826


def _pairs(scene: Scene, lag: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sample's matrices that lie `lag` pixels apart along a spatial axis."""
    for block, mask in scene.sample():
        counted = validities(scene.rule, block, mask) > MISSING
        for axis in scene.axes:
            line, ok = np.moveaxis(block, axis, 0), np.moveaxis(counted, axis, 0)
            both = ok[:-lag] & ok[lag:]
            yield line[:-lag][both], line[lag:][both]


def _median(parts: list[np.ndarray]) -> float:
    values = np.concatenate(parts)
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size else math.nan


def power_range_of(scene: Scene) -> float:
    """The factor by which speckle moves a pixel's power, at four standard deviations. More is a target or an edge."""
    diagonal = scene.packing.diagonal
    with np.errstate(all="ignore"):
        steps = [
            np.abs(np.log(a[:, diagonal].sum(axis=1, dtype=float) / b[:, diagonal].sum(axis=1, dtype=float)))
            for a, b in _pairs(scene, scene.looked_over + 1)
        ]
    spread = _MAD_TO_SIGMA * _median(steps) / math.sqrt(2)
    return math.inf if math.isnan(spread) else math.exp(min(4 * spread, 50)) * 1.01
