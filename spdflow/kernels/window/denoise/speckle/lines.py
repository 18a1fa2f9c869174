"""Give back thin lines, such as roads and slicks, which are too faint in any one pixel.

The ratio of the data to its estimate is averaged along short segments in each direction. Where a segment's mean is
too far from 1 for speckle, the estimate follows it. Less evidence is needed where the wavelets found the same.
"""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, added, fold, where
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Canvas, span, write_planes
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.correlation import Correlation
from spdflow.kernels.window.denoise.speckle.layout import Channels, Layout, are_powers, channel_count, clamped, read
from spdflow.kernels.window.denoise.speckle.residuals import ratios_at, scale_estimate
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps

_HALF_LENGTH = 8  # A segment then strays by a pixel from a curve with a radius of 32.
_DIRECTIONS = 16  # The ends of two neighboring segments are then about a pixel apart.


class Segment(NamedTuple):
    taps: Taps
    variance: float  # Of its mean, over a pixel's.


def segments_for(spatial: np.ndarray, correlation: Correlation) -> list[Segment]:
    """Return a segment for each direction. Only an image has them."""
    segments = []
    for angle in np.arange(_DIRECTIONS if spatial.sum() == 2 else 0) * np.pi / _DIRECTIONS:
        direction = np.array([np.sin(angle), np.cos(angle)]) @ np.eye(len(spatial))[spatial]
        longer = np.abs(direction).max()
        half = round(_HALF_LENGTH * longer)
        offsets = np.outer(np.arange(-half, half + 1), direction / longer).round().astype(np.int64)
        variance = correlation.variance_of_sum(offsets) / len(offsets) ** 2
        segments.append(Segment(Taps(offsets, np.ones(len(offsets))), variance))
    return segments


class _Segments(NamedTuple):
    """The segments in the planes."""

    offsets: Array
    starts: Array
    lengths: Array
    shares: Array  # One over the length.
    precisions: Array  # Of each one's mean, over the plane `variance`'s.
    total: Position


def restore(
    canvas: Canvas, layout: Layout, segments: list[Segment], reach: Taps, rank: int, constants: Constants
) -> None:
    """Change the planes `estimate`."""
    if not are_powers(canvas.packing):
        constants = constants._replace(bright_threshold=constants.line_threshold)
    dtype = canvas.planes.array.dtype
    lengths = np.array([len(segment.taps.offsets) for segment in segments], np.int64)
    variances = np.array([segment.variance for segment in segments]) / (1 if are_powers(canvas.packing) else rank)
    in_planes = _Segments(
        offsets=np.concatenate([segment.taps.offsets for segment in segments]) @ canvas.planes.strides,
        starts=lengths.cumsum() - lengths,
        lengths=lengths,
        shares=(1 / lengths).astype(dtype),
        precisions=(1 / variances).astype(dtype),
        total=len(segments),
    )
    uses = [*span(layout.estimate, canvas.packing.size), *span(layout.scratch, channel_count(canvas.packing))]
    canvas.run(_compare, None, [*span(DATA, canvas.packing.size), *uses], layout, constants)
    canvas.run(_restore, reach, [*uses, *range(layout.variance, layout.estimate)], in_planes, layout, constants)


def _compare(site: Site, layout: Layout, constants: Constants) -> None:
    """Write the ratio less 1, or 0 where there is none."""
    ratios = ratios_at(site, layout)
    gaps = (clamped(ratio, -constants.brightest, constants.brightest) - 1.0 for ratio in ratios)
    write_planes(site, layout.scratch, tuple(where(site[WEIGHT] > 0.0, gap, 0.0) for gap in gaps))


def _restore(site: Site, segments: _Segments, layout: Layout, constants: Constants) -> None:
    precisions = [1.0 / variance for variance in read(site, layout.variance)]
    hints = read(site, layout.level)
    zeros = (0.0,) * len(hints)

    def try_segment(number: Position, sums: tuple[Channels, ...]) -> tuple[Channels, ...]:
        def add(k: Position, totals: Channels) -> Channels:
            return added(totals, read(site.moved(segments.offsets[segments.starts[number] + k]), layout.scratch))

        totals = fold(segments.lengths[number], add, zeros)
        votes = [
            _vote(total * segments.shares[number], hint, np.sqrt(precision * segments.precisions[number]), constants)
            for total, hint, precision in zip(totals, hints, precisions, strict=True)
        ]
        return added(sums, tuple(votes))

    sums = fold(segments.total, try_segment, ((1e-9, 0.0),) * len(hints))
    factors = tuple(where(site[WEIGHT] > 0.0, 1.0 + change / weight, 1.0) for weight, change in sums)
    scale_estimate(site, layout, factors, constants)


def _vote(gap: Value, hint: Value, per_error: Value, constants: Constants) -> tuple[Value, Value]:
    """Return a segment's weight, and that times the change that it asks for."""
    gap = np.maximum(gap, constants.darkest - 1.0)
    # The cube root of a gamma variable is nearly normal (Wilson and Hilferty, 1931). This is its Padé approximant.
    distance = abs(gap) / (1.0 + gap * (1 / 3))
    support = clamped(where(gap > 0.0, hint, -hint) * per_error, 0.0, constants.most_hint)
    threshold = where(gap < 0.0, constants.line_threshold, constants.bright_threshold)
    excess = np.maximum(distance * per_error + support - threshold, 0.0)
    weight = excess * excess
    return weight, weight * gap * np.minimum(excess * (1.0 / constants.line_ramp), 1.0)
