"""What a scene's sample says about its noise, and the filter that suits it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spdflow.kernels.metrics import METRICS, distances
from spdflow.kernels.screen import MISSING, USABLE
from spdflow.model.scene import Scene, grades

_MAD_TO_SIGMA = 1.4826


def _pairs(scene: Scene, lag: int, least_grade: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sample's matrices that lie `lag` pixels apart along a spatial axis."""
    for block, mask in scene.sample:
        counted = grades(scene.rule, block, mask) >= least_grade
        for axis in scene.axes:
            line, ok = np.moveaxis(block, axis, 0), np.moveaxis(counted, axis, 0)
            both = ok[:-lag] & ok[lag:]
            yield line[:-lag][both], line[lag:][both]


def _median(parts: list[np.ndarray]) -> float:
    values = np.concatenate(parts)
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size else math.nan


def power_range(scene: Scene) -> float:
    """The factor by which speckle moves a pixel's power, at four standard deviations. More is a target or an edge."""
    diagonal = scene.packing.diagonal
    with np.errstate(all="ignore"):
        steps = [
            np.abs(np.log(a[:, diagonal].sum(axis=1, dtype=float) / b[:, diagonal].sum(axis=1, dtype=float)))
            for a, b in _pairs(scene, scene.looked_over + 1, MISSING + 1)
        ]
    spread = _MAD_TO_SIGMA * _median(steps) / math.sqrt(2)
    return math.inf if math.isnan(spread) else math.exp(min(4 * spread, 50)) * 1.01


def variogram(scene: Scene, lag: int) -> float:
    """The median squared Bhattacharyya distance between pixels `lag` apart. NaN if there is no such pair."""
    metric = METRICS["bhattacharyya"]
    return _median([distances(a, b, scene.packing, metric) ** 2 for a, b in _pairs(scene, lag, USABLE)])


class Strength(NamedTuple):
    sigma: float
    sharpness: float
    noise: float


def strength(scene: Scene) -> Strength:
    raise NotImplementedError
