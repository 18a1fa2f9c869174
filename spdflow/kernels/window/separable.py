"""Window sums taken along one axis at a time, so that they cost the sum of a window's sides and not their product."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.lanes import DOUBLE, SINGLE
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.validity import MISSING
from spdflow.kernels.window.planes import VALIDITY, Box, Pixel, PlaneRows, Planes, Site

_SCRATCH = VALIDITY + 1, VALIDITY + 2  # The planes that `sum_windows` writes over.
FIRST_FREE = VALIDITY + 3
_WEIGHT, _POWER_WEIGHT, _POWER, _ELEMENTS = range(FIRST_FREE, FIRST_FREE + 4)


def sum_windows(planes: Planes, core: Box, which: Iterable[int], profiles: Sequence[np.ndarray]) -> None:
    """Replace the core of each of these planes by its weighted sums. The padding must be zero.

    Running sums would make the bits depend on where a block starts. For the same reason, axes go in the scene's order.
    """
    dtype, axes = planes.array.dtype, [axis for axis, profile in enumerate(profiles) if len(profile) > 1]
    passes, precision = [], SINGLE if dtype == np.float32 else DOUBLE
    for axis in axes:
        is_summed = np.arange(len(profiles)) <= axis  # Along the others, later passes need the halo.
        box = core._replace(first=core.first * is_summed, size=np.where(is_summed, core.size, planes.box.size))
        weights, stride = profiles[axis].astype(dtype), int(planes.strides[axis])
        passes.append(
            (box.shape, planes.rows(box), _Line(-(len(weights) // 2) * stride, stride, weights, len(weights)))
        )
    if len(passes) == 1:  # A copy, to end in the plane where it began.
        passes.append((*passes[0][:2], _Line(0, 0, np.ones(1, dtype), 1)))
    for plane in which:
        stops = [plane, *(_SCRATCH[i % 2] for i in range(len(passes) - 1)), plane]
        for (shape, rows, line), source, target in zip(passes, stops, stops[1:], strict=False):
            launch(_sum_along, Packing(1), shape, rows, line, source, target, precision=precision)


class _Line(NamedTuple):
    """Taps along one axis of the planes."""

    first: Position
    stride: Position
    weights: Array
    total: Position


def _sum_along(pixels: Pixels, planes: PlaneRows, line: _Line, source: Position, target: Position) -> None:
    site = planes.site(pixels)
    total = fold(
        line.total, lambda k, so_far: so_far + line.weights[k] * site.moved(line.first + k * line.stride)[source], 0.0
    )
    site[target] = where(pixels.inside, total, 0.0)


class Sums:
    """Stands in for a `Neighborhood` where the average has a closed form, and the planes hold the window's sums."""

    def __init__(self, site: Site) -> None:
        self._site, self.weight = site, site[_WEIGHT]

    @staticmethod
    def blank(packing: Packing, _: Average) -> np.ndarray:
        return np.zeros(_ELEMENTS + packing.size)

    @staticmethod
    def planes(packing: Packing, with_power: bool) -> list[int]:
        return [_WEIGHT, *[_POWER_WEIGHT, _POWER] * with_power, *range(_ELEMENTS, _ELEMENTS + packing.size)]

    @staticmethod
    def fill(site: Site, pixel: Pixel, enter: Callable[[Matrix], Matrix], least_validity: Value) -> None:
        counts, power, identity = pixel.validity >= least_validity, pixel.matrix.trace(), site.pixels.identity
        site[_WEIGHT] = where(counts, 1.0, 0.0)
        site[_POWER_WEIGHT], site[_POWER] = where((pixel.validity > MISSING) & (power > 0.0), (1.0, power), (0.0, 0.0))
        site.put_matrix(_ELEMENTS, where(counts, enter(where(counts, pixel.matrix, identity)), identity * 0.0))

    def solve(self, average: Average, found: Value, *_: Value) -> tuple[Matrix, Value]:
        mean = self._site.matrix(_ELEMENTS) * (1.0 / self.weight)
        return average.leave(where(found, mean, self._site.pixels.identity)), np.True_

    def power_gain(self, own: Value, _: Value) -> Value:
        """A mean keeps the power of every sample."""
        weight = self._site[_POWER_WEIGHT]
        return where((own > 0.0) & (weight > 0.0), self._site[_POWER] / (weight * own), 1.0)
