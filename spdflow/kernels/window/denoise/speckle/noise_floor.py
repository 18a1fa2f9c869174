"""Powers whose thermal noise was subtracted, which may be zero or negative.

Their speckle is that of the power before the subtraction. So the filter compares them with an offset added, which it
finds from how far the negative ones fall. Its averages are of the powers as they are, and keep their mean.
"""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, when, where
from spdflow.kernels.matrix.validity import MISSING
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Canvas, span, write_planes
from spdflow.kernels.window.denoise.speckle import windows
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.layout import Layout, read
from spdflow.kernels.window.planes import VALIDITY, Site
from spdflow.kernels.window.taps import Taps

_RADIUS = 6  # Where a third of the pixels are zero, and correlated, a ray this long misses all data once in a hundred.


class Reach(NamedTuple):
    rays: Taps  # Along each axis and back, one after the other.
    window: windows.Window

    @classmethod
    def of(cls, spatial: np.ndarray) -> "Reach":
        axes = np.eye(len(spatial), dtype=np.int64)[spatial]
        rays = np.concatenate([np.outer(np.arange(1, _RADIUS + 1), axis) for axis in (*axes, *-axes)])
        return cls(Taps(rays, np.ones(len(rays))), windows.bell(spatial, taps=_RADIUS))


def prepare(canvas: Canvas, layout: Layout, reach: Reach, block: np.ndarray, constants: Constants) -> None:
    """Admit the zeros that the plane `scratch` marks, and write the planes `offset`."""
    halo = canvas.halo
    rays = canvas.around(reach.rays).offsets
    canvas.run(_admit_zero, reach.rays, [layout.scratch], rays, len(rays) // _RADIUS, layout.scratch)
    if not np.any(block < 0):
        return
    canvas.halo = halo
    count = 2 * canvas.packing.n
    canvas.run(_take_negatives, None, [*span(DATA, canvas.packing.n), *span(layout.scratch, count)], layout.scratch)
    means = windows.begin_means(canvas, reach.window, first=layout.scratch, count=count)
    canvas.run(_conclude, reach.window[-1], means.planes, means, layout.offset, constants)
    canvas.planes.clear_spare(slice(layout.offset, layout.end))


def _admit_zero(site: Site, offsets: Array, rays: Position, is_zero: Position) -> None:
    """Count a zero as data if data encloses it. A swath's border and a seam have no data to two sides."""

    def add_ray(ray: Position, open_rays: Value) -> Value:
        def add(k: Position, total: Value) -> Value:
            return total + site.moved(offsets[ray * _RADIUS + k])[VALIDITY]

        return open_rays + where(fold(_RADIUS, add, 0.0) > MISSING, 0.0, 1.0)

    open_rays = when(site[is_zero] > 0.0, lambda: fold(rays, add_ray, 0.0), 2.0)
    site[WEIGHT] = where(open_rays < 2.0, 1.0, site[WEIGHT])


def _take_negatives(site: Site, target: Position) -> None:
    powers = read(site, DATA)
    depths = (np.maximum(-power, 0.0) for power in powers)
    counts = (where(power < 0.0, 1.0, 0.0) for power in powers)
    write_planes(site, target, (*depths, *counts))


def _conclude(site: Site, means: windows.Means, target: Position, constants: Constants) -> None:
    found = means.at(site)
    depths = found[: len(found) // 2]
    shares = found[len(found) // 2 :]
    usual_depths = (depth / (share + constants.few_negatives) for depth, share in zip(depths, shares, strict=True))
    write_planes(site, target, tuple(constants.floor_over_depth * depth for depth in usual_depths))
