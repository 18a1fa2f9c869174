"""Weighted means over a wide window, taken one axis at a time."""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, scaled, where
from spdflow.kernels.window.denoise.passes import Around, Canvas, read_planes, span, write_planes
from spdflow.kernels.window.denoise.speckle.layout import Channels
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps

Window = list[Taps]  # For each axis that is filtered.


def bell(spatial: np.ndarray, taps: np.ndarray | int, step: int = 1) -> Window:
    """Return a parabolic window with so many taps to each side, `step` pixels apart. Its weights add up to 1."""
    window = []
    for axis in np.flatnonzero(spatial):
        count = np.broadcast_to(taps, spatial.shape)[axis]
        places = np.arange(-count, count + 1)
        weights = 1 - (places / (count + 1)) ** 2
        direction = np.eye(len(spatial), dtype=np.int64)[axis]
        window.append(Taps(np.outer(places * step, direction), weights / weights.sum()))
    return window


def extent(parts: list[Taps]) -> Taps:
    """Return one tap that reaches as far along each axis as any of these."""
    return Taps(np.max([part.depth for part in parts], axis=0, keepdims=True), np.ones(1))


class Means(NamedTuple):
    """Planes that await their mean along the last axis, which the kernel that needs it takes."""

    around: Around
    planes: tuple[Position, ...]

    def at(self, site: Site) -> Channels:
        def add(sums: Channels, other: Site, weight: Value) -> Channels:
            return added(sums, scaled(read_planes(other, self.planes[0], len(self.planes)), weight))

        return self.around.fold(site, add, (0.0,) * len(self.planes))


def begin_means(canvas: Canvas, window: Window, first: int, count: int) -> Means:
    """Average `count` planes along all axes but the last. As many planes after them are overwritten."""
    source = first
    target = first + count
    for taps in window[:-1]:
        means = Means(canvas.around(taps), tuple(span(source, count)))
        canvas.run(_store_means, taps, span(first, 2 * count), means, target)
        source, target = target, source
    return Means(canvas.around(window[-1]), tuple(span(source, count)))


def _store_means(site: Site, means: Means, target: Position) -> None:
    # Lanes past the end of a row lie in the padding, which must stay zero.
    write_planes(site, target, tuple(where(site.pixels.inside, mean, 0.0) for mean in means.at(site)))
