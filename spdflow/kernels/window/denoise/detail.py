"""Give back what averaging took and speckle cannot explain: texture and faint lines.

Both show in the ratio of a pixel's power to its estimate's, which is 1 but for speckle.
"""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, when, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.window.denoise.correlation import Correlation
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around, Canvas, span
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps, make_taps

_DIRECTIONS, _HALF_LENGTH = 16, 8  # Of the lines.
_SURPRISE = 9.0  # The χ² from which a line counts: three standard deviations.
_BRIGHTEST = 5.0  # The most that one pixel's ratio counts for, so that it cannot pass for a line.
_TEXTURE = 0.85  # The variance of the ratio from which texture is given back, over speckle's. Averaging took some.
_TEXTURE_SHARE, _SHAPE_SHARE = 0.38, 0.55  # The most that is given back: of a pixel's own power, and of a line's shape.


class Shapes(NamedTuple):
    """The sets of pixels in which detail is looked for."""

    patch: Taps
    doubt: float  # The deviation of a variance that is measured in the patch, relative to it.
    lines: list[np.ndarray]  # Offsets. Only an image has them.
    spreads: list[float]  # The variance of each line's mean, over a pixel's.

    @property
    def reach(self) -> Taps:
        offsets = np.concatenate([self.patch.offsets, *self.lines])
        return Taps(offsets, np.ones(len(offsets)))


def shapes(spatial: np.ndarray, correlation: Correlation) -> Shapes:
    """`spatial` says of each axis whether it is filtered."""
    count, lines = int(spatial.sum()), []
    patch = make_taps((spatial * {1: 16, 2: 3}.get(count, 1)).tolist())
    for angle in np.arange(_DIRECTIONS if count == 2 else 0) * np.pi / _DIRECTIONS:
        direction = np.array([np.sin(angle), np.cos(angle)]) @ np.eye(len(spatial))[spatial]
        half = round(_HALF_LENGTH * (longer := np.abs(direction).max()))
        lines.append(np.outer(np.arange(-half, half + 1), direction / longer).round().astype(np.int64))
    spreads = [correlation.variance_of_sum(line) / len(line) ** 2 for line in lines]
    return Shapes(
        patch, float(np.sqrt(correlation.variance_of_sum(patch.offsets))) / len(patch.offsets), lines, spreads
    )


class _Lines(NamedTuple):
    offsets: Array
    starts: Array
    lengths: Array
    shares: Array  # One over the length.
    spreads: Array
    total: Position


class _Planes(NamedTuple):
    estimate: Position
    result: Position
    gap: Position  # The ratio less 1, or 0 where there is none.
    power: Position


def give_back(canvas: Canvas, shapes: Shapes, variance: float, estimate: int, result: int, free: int) -> None:
    """From the matrices at plane `estimate` to those at `result`. Two planes from `free` on must be unused so far.

    `variance` is that of the ratio, by speckle alone.
    """
    size, lengths = canvas.packing.size, np.array([len(line) for line in shapes.lines], np.int64)
    planes = _Planes(estimate, result, free, free + 1)
    offsets = np.concatenate([shapes.patch.offsets[:0], *shapes.lines]) @ canvas.planes.strides
    shares, spreads = np.array([1 / lengths, shapes.spreads], canvas.planes.array.dtype)
    lines = _Lines(offsets, lengths.cumsum() - lengths, lengths, shares, spreads, len(lengths))
    uses = [*span(DATA, size), *span(estimate, size), *span(result, size), *span(free, 2)]
    canvas.run(_compare, None, uses, planes)
    canvas.run(
        _restore,
        shapes.reach,
        uses,
        planes,
        canvas.around(shapes.patch),
        lines,
        variance,
        _TEXTURE + 0.5 * shapes.doubt,
    )


def _whitener(estimate: Matrix) -> Matrix:
    """Its product with a matrix is the power of that matrix that speckle disturbs the least."""
    return (estimate + estimate.trace() * (0.01 / estimate.n)).inverse()


def _compare(site: Site, planes: _Planes) -> None:
    estimate, is_data = site.matrix(planes.estimate), site[WEIGHT] > 0.0
    whitener = _whitener(estimate)
    ratio = site.matrix(DATA).dot(whitener) / estimate.dot(whitener)
    site[planes.gap] = where(is_data, where(ratio > 0.0, np.minimum(ratio, _BRIGHTEST), 0.0) - 1.0, 0.0)
    site[planes.power] = where(is_data, estimate.trace(), 0.0)


def _clipped(share: Value) -> Value:
    return where(share > 0.0, np.minimum(share, 1.0), 0.0)


def _restore(site: Site, planes: _Planes, patch: Around, lines: _Lines, variance: Value, least: Value) -> None:
    estimate = site.matrix(planes.estimate)

    def restored() -> Matrix:
        def add(sums: tuple[Value, Value], other: Site, _: Value) -> tuple[Value, Value]:
            return sums[0] + other[WEIGHT], sums[1] + other[planes.gap] * other[planes.gap]

        count, squares = patch.fold(site, add, (0.0, 0.0))
        excess = squares / (count * variance)
        result = _with_lines(site, planes, lines, variance * np.maximum(0.5 + 0.5 * excess, 1.0))
        # Texture, by Lee's rule: the share of the ratio's variance that speckle does not explain.
        return result + (estimate * (1.0 + site[planes.gap]) - result) * (
            _TEXTURE_SHARE * _clipped(1.0 - least / excess)
        )

    site.put_matrix(planes.result, when(site[WEIGHT] > 0.0, restored, estimate))


def _with_lines(site: Site, planes: _Planes, lines: _Lines, variance: Value) -> Matrix:
    """The estimate, moved towards the mean of each line through the pixel whose ratio is too far from 1."""
    estimate = site.matrix(planes.estimate)

    def try_line(line: Position, sums: tuple[Value, Matrix]) -> tuple[Value, Matrix]:
        def pixel(k: Position) -> Site:
            return site.moved(lines.offsets[lines.starts[line] + k])

        gaps = fold(lines.lengths[line], lambda k, total: total + pixel(k)[planes.gap], 0.0)
        ratio = np.maximum(1.0 + gaps * lines.shares[line], 1e-3)
        # Twice the log-likelihood ratio of a gamma variable, which is χ² with one degree of freedom.
        statistic = 2.0 * (ratio - 1.0 - np.log(ratio)) / (variance * lines.spreads[line])

        def moved() -> tuple[Value, Matrix]:
            def add(k: Position, total: Matrix) -> Matrix:
                level = pixel(k)[planes.power] / site[planes.power]
                return total + pixel(k).matrix(DATA) * where((level < 2.5) & (level > 0.4), 1.0 / level, 0.0)

            share, weight = (
                _clipped(1.2 * (1.0 - _SURPRISE / statistic)),
                (statistic - _SURPRISE) * (statistic - _SURPRISE),
            )
            mean = fold(lines.lengths[line], add, estimate * 6.0)
            # A line's power is far surer than its shape, in which the estimate counts for six pixels.
            shape = estimate + (mean * (estimate.trace() / mean.trace()) - estimate) * (_SHAPE_SHARE * share)
            return sums[0] + weight, sums[1] + shape * (weight * (1.0 + share * (ratio - 1.0)))

        return when(statistic > _SURPRISE, moved, sums)

    total, result = fold(lines.total, try_line, (1e-6, estimate * 1e-6))
    return result * (1.0 / total)
