"""Where a window's median starts: at the medoid, or further down the slope from it.

The medoid takes the distance between every two samples. Neighboring windows share most of those pairs, so a tile's
distances are worked out once and kept.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, when
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.lanes import DOUBLE, SINGLE
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.geometry import bhattacharyya_square
from spdflow.kernels.matrix.quick_mean import MOST_ELEMENTS
from spdflow.kernels.matrix.validity import USABLE
from spdflow.kernels.window.neighborhood import ELEMENTS, LOGDET, Neighborhood, Window, start_plane
from spdflow.kernels.window.planes import Box, PlaneRows, Planes, Site, lane_axis
from spdflow.kernels.window.taps import Taps

_MOST_KEPT = 2**22  # Distances.
_CANDIDATES = 343  # The first taps, which are tried as the medoid. Each costs a pass over the window.
_ROUGH_TOL, _ROUGH_ROUNDS, _WORST_CONDITION = 1e-2, 8, 300.0  # For float32.


class _Pairs(NamedTuple):
    """The distances that are kept, and where that from each candidate to each sample lies among them."""

    planes: PlaneRows
    offsets: Array


def _gaps(taps: Taps) -> np.ndarray:
    """From a sample to another: zero, and one of each two opposite gaps."""
    reach = 2 * np.array(taps.depth)
    gaps = np.indices(2 * reach + 1).reshape(len(reach), -1).T - reach
    return gaps[len(gaps) // 2 :]


def _most_pixels(taps: Taps) -> int:
    return _MOST_KEPT // (math.prod(4 * r + 1 for r in taps.depth) // 2 + 1)


def keeps_pairs(taps: Taps) -> bool:
    """Whether a tile that holds its distances can be larger than its halo."""
    return bool(taps.profiles) and 4 * math.prod(4 * r + 1 for r in taps.depth) <= _most_pixels(taps)


def tiles(core: tuple[slice, ...], taps: Taps) -> Iterator[tuple[slice, ...]]:
    """Parts of a core that are small enough. Rows of lanes are cut last."""
    size = np.array([part.stop - part.start for part in core])
    along, sides = lane_axis(size), size + 2 * np.array(taps.depth)
    if sides.prod() + sides.prod() // sides[along] * SINGLE.width <= _most_pixels(taps) or size.max() == 1:
        yield core
        return
    axis = int(np.argmax(np.where((np.arange(len(size)) == along) & (size > 1), size / 4 + 1, size)))
    middle = core[axis].start + int(size[axis]) // 2
    for half in slice(core[axis].start, middle), slice(middle, core[axis].stop):
        yield from tiles((*core[:axis], half, *core[axis + 1 :]), taps)


def _pairs_in(planes: Planes, core: Box, taps: Taps, packing: Packing) -> _Pairs:
    gaps, depth = _gaps(taps), np.array(taps.depth)
    box = core._replace(first=core.first - depth, size=core.size + 2 * depth)
    kept = Planes(Box.whole(box.size, box.along), np.zeros((len(depth), 2), int), np.zeros(len(gaps)), packing)
    launch(_distances, packing, box.shape, planes.rows(box), gaps @ planes.strides, len(gaps), kept.rows(kept.box))
    # Each distance lies at the earlier of its two pixels, in the plane of their gap.
    rank = np.ravel_multi_index((taps.offsets + 2 * depth).T, 4 * depth + 1)
    ahead, places = rank - rank[:_CANDIDATES, None], taps.offsets @ kept.strides
    earlier = np.where(ahead >= 0, places[:_CANDIDATES, None], places)
    return _Pairs(kept.rows(core._replace(first=depth)), earlier + np.abs(ahead) * kept.width)


def _distance(a: Site, b: Site) -> Value:
    return np.sqrt(bhattacharyya_square(a.matrix(ELEMENTS), a[LOGDET], b.matrix(ELEMENTS), b[LOGDET]))


def _distances(pixels: Pixels, planes: PlaneRows, gaps: Array, count: Position, out: PlaneRows) -> None:
    site, target = planes.site(pixels), out.site(pixels)

    def keep(k: Position, _: None) -> None:
        target[k] = _distance(site, site.moved(gaps[k]))

    fold(count, keep, None)


def put_starts(planes: Planes, core: Box, taps: Taps, packing: Packing, median: Average, is_single: bool) -> None:
    """Write each pixel's start to the planes. If float32 holds the samples, it takes the first steps too.

    For taps that `keeps_pairs`, the planes must reach three times as far beyond the core as the taps do.
    """
    rows, window = planes.rows(core), Window.of(taps, planes, packing, DOUBLE)
    pairs = _pairs_in(planes, core, taps, packing) if keeps_pairs(taps) else None
    launch(_medoids, packing, core.shape, rows, window, min(len(taps.weights), _CANDIDATES), pairs)
    if is_single and packing.size <= MOST_ELEMENTS:
        launch(_approach, packing, core.shape, rows, Window.of(taps, planes, packing, SINGLE), median, precision=SINGLE)


def _medoids(pixels: Pixels, planes: PlaneRows, window: Window, candidates: Position, pairs: _Pairs | None) -> None:
    site = planes.site(pixels)

    def distance(c: Position, k: Position) -> Value:
        if pairs is None:
            return _distance(site.moved(window.offsets[c]), site.moved(window.offsets[k]))
        return pairs.planes.site(pixels).moved(pairs.offsets[c * window.samples + k])[0]

    around = Neighborhood(site, window, USABLE, False)
    medoid = when(around.weight > 0.0, lambda: around.medoid(distance, candidates), pixels.identity)
    site.put_matrix(start_plane(pixels.packing), medoid)


def _approach(pixels: Pixels, planes: PlaneRows, window: Window, median: Average) -> None:
    site, plane = planes.site(pixels), start_plane(pixels.packing)
    around, start = Neighborhood(site, window, USABLE, False), site.matrix(plane)
    is_sound = pixels.inside & (around.weight > 0.0) & (start.whitener().condition < _WORST_CONDITION)
    site.put_matrix(plane, around.descend(median, start, ~is_sound, _ROUGH_TOL, _ROUGH_ROUNDS).point)
