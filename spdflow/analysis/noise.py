"""What a scene's sample says about its noise, and the filter that suits it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spdflow.kernels.metrics import METRICS, distances
from spdflow.kernels.screen import MISSING, USABLE
from spdflow.model.scene import Scene, grades

_MAD_TO_SIGMA = 1.4826
_NO_NOISE = 1e-10  # A squared distance that float32's rounding can make.
_WIDEST = {1: 12, 2: 6, 3: 2}  # The radius, for so many spatial dims.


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
    """Weights are exp(−r²/2σ² − d²/2h²), out to `radius` pixels."""

    sigma: float
    radius: int
    h: float


def strength(scene: Scene) -> Strength | None:
    """The filter that suits a scene, or None if it shows no noise.

    Noise makes near and far pixels differ alike, and structure makes far ones differ more. So the less the variogram
    rises from one lag to twice that, the wider the window can be. The cube root is the usual law for a bandwidth.
    """
    # Speckle is oversampled, so its next neighbours share their noise.
    lag = scene.looked_over + 1 if scene.packing.complex else 1
    near, far = variogram(scene, lag), variogram(scene, 2 * lag)
    if math.isnan(near) and lag > 1:
        lag, near, far = 1, variogram(scene, 1), math.nan
    if not near > _NO_NOISE:
        return None
    rise = 1.0 if math.isnan(far) else max(far / near - 1, 1 / 27)
    sigma = lag * 0.5 / rise ** (1 / 3)
    radius = min(max(1, round(2 * sigma)), _WIDEST.get(len(scene.axes), 1))
    # A wide window has samples to spare, so it can afford to turn away more that may lie across an edge.
    tolerance = min(max(0.9 * lag / sigma, 0.8), 1.5)
    return Strength(min(sigma, 0.65 * radius), radius, math.sqrt(tolerance * near))
