"""The steps of the local test, in their order."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value
from spdflow.kernels.matrix.validity import MISSING, UNUSABLE, Rule
from spdflow.kernels.series.local import floor, samples, significance
from spdflow.kernels.series.local.constants import CONSTANTS, Constants
from spdflow.kernels.series.local.layout import Layout
from spdflow.kernels.series.omnibus import Judged
from spdflow.kernels.window.denoise.passes import Canvas
from spdflow.kernels.window.denoise.speckle import local_noise, windows
from spdflow.kernels.window.denoise.speckle.correlation import Correlation
from spdflow.kernels.window.denoise.speckle.layout import are_powers, channel_count
from spdflow.kernels.window.planes import Pixel, Site
from spdflow.kernels.window.taps import Taps, make_taps

_NEIGHBOR_TAPS = {1: 12, 2: 2}  # To each side, for so many axes: 24 pixels, whose mean has a fifth of the speckle.
_FLOOR_SHARE = 2 / 3  # Of the noise's window, for that of the offsets.
_FALSE_EVENTS = 0.05  # For each pixel. They cost a sample one degree of freedom, and hardly bias it.


class _Reach(NamedTuple):
    touching: Taps
    floor_window: windows.Window
    neighbors: Taps
    window: windows.Window


def _without_center(radii: np.ndarray, steps: np.ndarray | int) -> Taps:
    offsets = make_taps(radii.tolist()).offsets[1:] * steps
    return Taps(offsets, np.ones(len(offsets)))


@dataclass(frozen=True, eq=False)
class LocalTest:
    """All that decides a pixel's p-value, besides the pixels round it."""

    rule: Rule
    spatial: np.ndarray  # Whether the windows extend along each axis of one date.
    correlation: Correlation
    unit: float  # A typical power, so that the planes are in range.
    scale: significance.Scale
    constants: Constants = CONSTANTS

    @functools.cached_property
    def _reach(self) -> _Reach:
        noise = local_noise.NoiseWindow.of(self.spatial, self.correlation)
        lags = np.maximum(noise.near.depth, 1)
        radii = np.array(windows.extent(noise.window).depth)
        floor_window = windows.bell(self.spatial, taps=np.ceil(_FLOOR_SHARE * radii).astype(int))
        neighbors = _without_center(self.spatial * _NEIGHBOR_TAPS.get(int(self.spatial.sum()), 1), lags)
        return _Reach(_without_center(self.spatial * 1, 1), floor_window, neighbors, noise.window)

    @property
    def reads(self) -> list[Taps]:
        reach = self._reach
        for_floor = [reach.touching, reach.touching, *reach.floor_window] if are_powers(self.rule.packing) else []
        return [*for_floor, reach.neighbors, reach.neighbors, *reach.window]

    @property
    def depth(self) -> list[int]:
        return np.sum([taps.depth for taps in self.reads], axis=0).tolist()

    def with_dark_zeros(self, dates: np.ndarray) -> np.ndarray:
        """Return a block (date, ..., element) in which the zeros that are data no longer read as missing."""
        return floor.with_dark_zeros(dates, self.spatial, self.constants) if are_powers(self.rule.packing) else dates

    def __call__(self, dates: np.ndarray, core: tuple[slice, ...]) -> Judged:
        """Test the `core` of a block (date, ..., element) that includes its halo."""
        packing = self.rule.packing
        reach = self._reach
        layout = Layout.of(packing, len(dates))
        canvas = Canvas(dates[0], core, self, layout.end)
        for number, date in enumerate(dates):
            canvas.planes.lay_out(date, None, self.rule, _lay_out, layout, number, 1 / self.unit)
        if are_powers(packing):
            floor.find_offsets(canvas, layout, reach.touching, reach.floor_window, self.constants)
        canvas.run(samples.whiten_dates, None, [], layout, self.constants)

        offsets = reach.neighbors.offsets
        neighbors = samples.Neighbors(
            around=canvas.around(reach.neighbors),
            inflation=self.correlation.variance_of_sum(offsets) / len(offsets),
            by_chance=float(chdtri(packing.size, _FALSE_EVENTS / max(len(dates) - 1, 5))) / packing.size,
        )
        canvas.run(samples.take_sample, reach.neighbors, [], neighbors, layout, self.constants)
        canvas.run(samples.weigh_sample, reach.neighbors, [], neighbors.around, layout, self.constants)
        verdict = significance.judge(canvas, layout, reach.window, self.scale, self.constants)

        def taken(first: int, count: int = 1) -> np.ndarray:
            return np.array([canvas.planes.view(first + i)[core].ravel() for i in range(count)])

        channels = channel_count(packing)
        p_values = np.where(taken(layout.freedom)[0] > 0, ndtr(-taken(verdict)[0]), np.nan)
        lifts = self.unit * taken(layout.offset, channels) if are_powers(packing) else np.zeros((1, len(p_values)))
        return Judged(p_values, prices=taken(verdict + 1)[0], weights=taken(verdict + 2, channels), offsets=lifts)


def _lay_out(site: Site, pixel: Pixel, layout: Layout, date: Position, factor: Value) -> None:
    """A power that is zero or negative may yet be lifted. A singular matrix stays unusable."""
    is_there = pixel.validity > (MISSING if are_powers(site.pixels.packing) else UNUSABLE)
    layout.write(site, date, is_there, pixel.matrix * factor)
