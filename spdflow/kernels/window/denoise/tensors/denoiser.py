"""The order of the tensor filter's passes."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.denoise.passes import DATA, STATUS, Canvas
from spdflow.kernels.window.denoise.tensors import flat, noise, regions, wiener
from spdflow.kernels.window.denoise.tensors.layout import Layout, admit_tensor
from spdflow.kernels.window.denoise.tensors.windows import Windows
from spdflow.kernels.window.taps import Taps


class LocalNoise(NamedTuple):
    """The noise's variance near each voxel, and the share of the details' variance that it explains."""

    variance: np.ndarray
    share: np.ndarray


class _Pass(NamedTuple):
    kernel: Callable[..., None]
    windows: list[Taps]  # Its first arguments, after the site.
    arguments: tuple[object, ...]
    uses: Sequence[int]  # The planes to fetch ahead.

    @property
    def reads(self) -> Taps | None:
        """These taps reach as far as all of the windows do."""
        if not self.windows:
            return None
        return Taps(np.array([taps.depth for taps in self.windows]), np.ones(len(self.windows)))


@dataclass(frozen=True, eq=False)
class TensorDenoiser:
    """The filter for one scan. The planes hold tensors over `unit`.

    `noise_share` is the share of the details that noise explains in the scan's sample. It does not set the strength:
    at 0 only holes are filled, and otherwise each voxel follows the noise near it. `share_gain` multiplies the
    share there: `smoothness` says why.
    """

    rule: Rule
    unit: float
    windows: Windows
    noise_share: float = 1.0
    share_gain: float = 1.0

    @functools.cached_property
    def reads(self) -> list[Taps]:
        return [each.reads for each in self._passes() if each.reads]

    def measure(self, block: np.ndarray, mask: np.ndarray | None) -> LocalNoise:
        """Return the noise near each voxel of a block. It is 0 where there is no data."""
        layout = self._layout
        canvas = self._run(self._measuring(), block, mask, core=(slice(None),) * (block.ndim - 1))
        variance = canvas.planes.view(layout.variance).copy()
        share = canvas.planes.view(layout.share).copy()
        return LocalNoise(variance=variance, share=share)

    def filter(self, block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> tuple[Canvas, int]:
        """Return the canvas after the last pass, and the first plane of the result."""
        canvas = self._run(self._passes(), block, mask, core)
        swaps = len(self.windows.averages) if self.noise_share else 0
        return canvas, self._layout.detail if swaps % 2 else self._layout.result

    @property
    def _layout(self) -> Layout:
        return Layout.of(self.rule.packing)

    def _run(self, passes: list[_Pass], block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> Canvas:
        canvas = Canvas(block, core, self, self._layout.end)
        canvas.planes.lay_out(block, mask, self.rule, admit_tensor, self.unit, self._layout, self.windows.constants)
        for each in passes:
            canvas.run(each.kernel, each.reads, each.uses, *map(canvas.around, each.windows), *each.arguments)
        return canvas

    def _passes(self) -> list[_Pass]:
        if not self.noise_share:
            return [self._measuring()[0], _Pass(wiener.fill_holes, [], (self._layout,), uses=[])]
        return self._measuring() + self._filtering() + self._averaging()

    def _measuring(self) -> list[_Pass]:
        windows, layout = self.windows, self._layout
        gains = noise.Gains(band=windows.band_gain, detail=windows.detail_gain)
        return [
            _Pass(
                noise.split_bands,
                [windows.mean, windows.band],
                (gains, layout, windows.constants),
                uses=range(STATUS, layout.energy_sums),
            ),
            _Pass(noise.sum_energies, [windows.patch], (layout,), uses=range(layout.energies, layout.end)),
            _Pass(
                noise.estimate_noise,
                [windows.region],
                (layout, windows.constants),
                uses=[layout.variance, layout.share, *range(layout.energy_sums, layout.end)],
            ),
        ]

    def _filtering(self) -> list[_Pass]:
        windows, layout, constants = self.windows, self._layout, self.windows.constants
        limit = constants.agreement_limit * math.sqrt(windows.mean_gain)
        everything = range(DATA, layout.end)
        return [
            _Pass(
                wiener.remove_noise,
                [windows.patch],
                (windows.detail_gain, self.share_gain, layout, constants),
                uses=everything,
            ),
            _Pass(regions.write_terms, [windows.agreement], (limit, layout, constants), uses=everything),
            _Pass(regions.sum_terms, [windows.patch], (layout,), uses=range(layout.terms, layout.result)),
            _Pass(regions.restore_anisotropy, [windows.region], (layout, constants), uses=everything),
        ]

    def _averaging(self) -> list[_Pass]:
        layout, passes = self._layout, []
        source, target = layout.result, layout.detail
        for taps in self.windows.averages:
            arguments = (source, target, layout, self.windows.constants)
            passes.append(_Pass(flat.average, [taps], arguments, uses=range(layout.flatness, layout.end)))
            source, target = target, source
        return passes
