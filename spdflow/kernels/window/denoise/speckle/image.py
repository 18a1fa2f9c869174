"""The steps of the speckle filter for one image, in their order."""

import functools
from dataclasses import dataclass

import numpy as np

from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.denoise.passes import Canvas
from spdflow.kernels.window.denoise.speckle import (
    averages,
    lines,
    local_noise,
    noise_floor,
    screening,
    wavelets,
    windows,
)
from spdflow.kernels.window.denoise.speckle.constants import CONSTANTS, Constants
from spdflow.kernels.window.denoise.speckle.correlation import Speckle
from spdflow.kernels.window.denoise.speckle.layout import Layout, Pairs, are_powers
from spdflow.kernels.window.taps import Taps


@dataclass(frozen=True, eq=False)
class SpeckleDenoiser:
    """A `Denoiser` that measures the speckle, averages what is alike, and gives back what speckle does not explain."""

    rule: Rule
    noise: Speckle
    nearness: np.ndarray  # The weight of a neighbor along each axis: 1 at most, and 0 if the axis is not filtered.
    pairs: Pairs
    constants: Constants = CONSTANTS

    @property
    def unit(self) -> np.ndarray | float:
        # With no noise it is a power of two, so that the pixels keep their bits.
        return self.noise.unit if self.noise.variance else 2.0 ** round(np.log2(self.noise.unit[0]))

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout.of(self.rule.packing)

    @functools.cached_property
    def _surroundings(self) -> screening.Surroundings:
        return screening.Surroundings.of(self.nearness > 0)

    @functools.cached_property
    def _floor_reach(self) -> noise_floor.Reach:
        return noise_floor.Reach.of(self.nearness > 0)

    @functools.cached_property
    def _noise_window(self) -> local_noise.NoiseWindow:
        return local_noise.NoiseWindow.of(self.nearness > 0, self.noise.correlation)

    @functools.cached_property
    def _passes(self) -> list[averages.Pass]:
        return averages.passes_for(self.noise, self.nearness, self.constants)

    @functools.cached_property
    def _levels(self) -> list[wavelets.Level]:
        return wavelets.levels_for(self.nearness > 0, self.noise.correlation, most=self.constants.most_levels)

    @functools.cached_property
    def _segments(self) -> list[lines.Segment]:
        return lines.segments_for(self.nearness > 0, self.noise.correlation) if self.constants.has_lines else []

    @functools.cached_property
    def reads(self) -> list[Taps]:
        passes = [each.taps for each in self._passes]
        if not self.noise.variance:
            return passes
        zeros = [self._floor_reach.rays] if are_powers(self.rule.packing) else []
        found = [*zeros, *self._noise_window.reads, self._surroundings.ring, *passes, *wavelets.reads(self._levels)]
        if self._segments:
            found.append(windows.extent([segment.taps for segment in self._segments]))
        return found

    def filter(self, block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> tuple[Canvas, int]:
        canvas = self.measured(block, mask, core)
        return canvas, self.filtered(canvas)

    def measured(self, block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> Canvas:
        """Lay a block out, and measure its speckle."""
        canvas = Canvas(block, core, self, self.layout.end)
        slack = 0.5 * self.constants.least_load
        has_mask = mask is not None
        canvas.planes.lay_out(block, mask, self.rule, screening.lay_out, self.unit, slack, has_mask, self.layout)
        if not self.noise.variance:
            return canvas
        if are_powers(self.rule.packing):
            noise_floor.prepare(canvas, self.layout, self._floor_reach, block, self.constants)
        local_noise.measure(canvas, self.layout, self._noise_window, self.pairs, self.noise, self.constants)
        return canvas

    def filtered(self, canvas: Canvas, edges: averages.Edges | None = None) -> int:
        """Filter what `measured` gave, and return the first plane of the result."""
        layout = self.layout
        rank = self.noise.rank
        if self.noise.variance:
            screening.screen(canvas, layout, self._surroundings, rank, self.constants)
        averages.average(canvas, layout, self._passes, self.noise, self.constants, edges)
        if self.noise.variance:
            noise = wavelets.Noise(self.pairs, rank, left=self._passes[-1].left)
            wavelets.restore(canvas, layout, self._levels, noise, self.constants)
        if self.noise.variance and self._segments:
            lines.restore(canvas, layout, self._segments, self.reads[-1], rank, self.constants)
        return layout.estimate

    def edges(self, block: np.ndarray, core: tuple[slice, ...]) -> averages.Edges:
        """Return the weights that the averages give each neighbor."""
        canvas = self.measured(block, None, core)
        edges = averages.Edges.blank(canvas, self._passes)
        screening.screen(canvas, self.layout, self._surroundings, self.noise.rank, self.constants)
        averages.average(canvas, self.layout, self._passes, self.noise, self.constants, edges)
        return edges._replace(is_written=True)

    def measure_halves(self, canvas: Canvas, halves: np.ndarray, weights: np.ndarray) -> None:
        """Correct what `measured` found in a mean over dates, whose lasting texture it took for speckle."""
        local_noise.measure_halves(canvas, self.layout, self._noise_window, halves, weights, self.noise, self.constants)
