"""The steps of the speckle filter for a stack, in their order."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.denoise import passes
from spdflow.kernels.window.denoise.speckle import constants
from spdflow.kernels.window.denoise.speckle.averages import Edges
from spdflow.kernels.window.denoise.speckle.image import SpeckleDenoiser
from spdflow.kernels.window.denoise.speckle.stack import lasting, likeness
from spdflow.kernels.window.denoise.speckle.stack.ratios import Divisor

Region = tuple[slice, ...]

_EDGE_LEVEL_RADIUS = 2
_EDGE_PLANES = 12  # The weights of six passes, as bytes.
_PERIODS = 4  # The edges are found in the ratios' means over so many runs of dates. More gain about 0.01 dB.


@dataclass(frozen=True, eq=False)
class StackDenoiser:
    """It filters the dates in groups of `group`, from the first. Inside it, the axis of dates comes first."""

    alone: SpeckleDenoiser  # The filter for one date, with the axis of dates first.
    axis: int  # Of the dates, in a block.
    group: int

    @functools.cached_property
    def _for_ratios(self) -> SpeckleDenoiser:
        packing = self.alone.rule.packing
        noise = self.alone.noise._replace(unit=packing.pack(np.eye(packing.n)))
        return replace(self.alone, noise=noise, constants=constants.FOR_RATIOS)

    @functools.cached_property
    def _for_lasting(self) -> SpeckleDenoiser:
        return replace(self._for_ratios, constants=constants.FOR_LASTING)

    @functools.cached_property
    def _for_edges(self) -> SpeckleDenoiser:
        noise = self.alone.noise._replace(rank=_PERIODS, freedom=_PERIODS, unit=np.ones(_PERIODS))
        rule = Rule(Packing.of_diagonal(_PERIODS), self.alone.rule.epsilon)
        return replace(self.alone, rule=rule, noise=noise, pairs=(), constants=constants.FOR_EDGES)

    @functools.cached_property
    def _likeness(self) -> likeness.Likeness:
        noise = self.alone.noise
        return likeness.Likeness(self.alone.nearness > 0, noise.variance / noise.rank, self.alone.constants)

    @property
    def depth(self) -> list[int]:
        """Return the halo along each axis of a block."""
        levels = (lasting.REACH + likeness.RADIUS) * (self.alone.nearness > 0)
        _, *others = (levels + passes.depth(self._for_lasting) + passes.depth(self._for_ratios)).tolist()
        others.insert(self.axis, 0)
        return others

    @property
    def pixel_bytes(self) -> int:
        """Return the most that it holds for a pixel in float32, besides the dates and their results."""
        size = self.alone.rule.packing.size
        planes = max(self.alone.layout.end, self._for_edges.layout.end) + _EDGE_PLANES
        return 4 * (planes + 14 * size + 2 * self.group)

    def __call__(self, block: np.ndarray, mask: np.ndarray | None, core: Region, with_status: bool) -> np.ndarray:
        """Filter the `core` of a block of whole groups, as `passes.denoise_block` does."""
        block = np.moveaxis(block, self.axis, 0)
        mask = None if mask is None else np.moveaxis(mask, self.axis, 0)
        core = (slice(0, 1), *core[: self.axis], *core[self.axis + 1 :])
        out = np.empty((len(block), *block[core].shape[1:-1], block.shape[-1] + with_status), block.dtype)
        for first in range(0, len(block), self.group):
            group = slice(first, first + self.group)
            self._filter(block[group], None if mask is None else mask[group], core, out[group])
        return np.moveaxis(out, 0, self.axis)

    def _filter(self, dates: np.ndarray, mask: np.ndarray | None, core: Region, out: np.ndarray) -> None:
        """Filter one group. Each step covers what the next one reads, so the regions lie within each other."""
        spatial = self.alone.nearness > 0
        shape = (1, *dates.shape[1:-1])
        of_ratios, core_in_ratios = passes.with_halo(core, passes.depth(self._for_ratios), shape)
        of_lasting, ratios_in_lasting = passes.with_halo(of_ratios, (likeness.RADIUS * spatial).tolist(), shape)
        included = np.ascontiguousarray(dates if mask is None else np.where(mask[..., None], dates, np.nan))
        wide = Divisor.of(self._lasting(included, of_lasting), spatial, self.alone.rule, self.alone.noise.unit)
        for_ratios = wide.cut(ratios_in_lasting)
        for_core = for_ratios.cut(core_in_ratios)
        mean_ratios = [wide.mean_ratio(date[None][of_lasting]) for date in included]
        edges = self._edges(mean_ratios, ratios_in_lasting, core_in_ratios)
        power = wide.powers.mean(axis=0)
        texture = wide.textures.mean(axis=0)
        size = dates.shape[-1]
        for number, mean_ratio in enumerate(mean_ratios):
            lost_share = self._likeness.lost_share(mean_ratio, power, texture, ratios_in_lasting)
            ratio = for_ratios.divided(included[number, None][of_ratios], lost_share)
            own_mask = None if mask is None else mask[number, None][of_ratios]
            filtered = self._filtered_ratio(ratio, own_mask, core_in_ratios, edges)
            out[number, ..., :size] = for_core.multiplied(
                filtered, lost_share[core_in_ratios], dates[number, None][core]
            )
            out[number, ..., size:] = filtered[..., size : out.shape[-1]]

    def _filtered_ratio(self, ratio: np.ndarray, mask: np.ndarray | None, core: Region, edges: Edges) -> np.ndarray:
        canvas = self._for_ratios.measured(ratio, mask, core)
        result = self._for_ratios.filtered(canvas, edges)
        return passes.finished(canvas, result, ratio, self._for_ratios, with_status=True)

    def _lasting(self, dates: np.ndarray, core: Region) -> np.ndarray:
        """Return the dates' mean for the `core`, filtered as far as its own speckle calls for."""
        denoiser = self._for_lasting
        means = lasting.means_of(dates, denoiser.nearness > 0, denoiser.rule, self.alone.noise, denoiser.constants)
        canvas = denoiser.measured(means.whole, None, core)
        denoiser.measure_halves(canvas, means.halves, means.weights)
        return passes.finished(canvas, denoiser.filtered(canvas), means.whole, denoiser, with_status=False)

    def _edges(self, mean_ratios: list[np.ndarray], region: Region, core: Region) -> Edges:
        """Return the weights between neighbors that the dates' ratios agree on, for a `core` within a `region`."""
        sums = np.zeros((_PERIODS, *mean_ratios[0][region].shape), mean_ratios[0].dtype)
        counts = np.zeros_like(sums)
        for number, power in enumerate(mean_ratios):
            period = number * _PERIODS // len(mean_ratios)
            root = np.sqrt(np.where(power > 0, power, 0))
            # It is bounded, so that a boat sets no pixel apart on the other dates.
            level = lasting.local_mean(root, self.alone.nearness > 0, radius=_EDGE_LEVEL_RADIUS)
            sums[period] += np.minimum(root, self.alone.constants.most_over_level * level)[region]
            counts[period] += np.isfinite(power[region])
        means = np.divide(sums, counts, out=np.ones_like(sums), where=counts > 0)
        return self._for_edges.edges(np.stack(list(means * means + 1e-6), axis=-1), core)
