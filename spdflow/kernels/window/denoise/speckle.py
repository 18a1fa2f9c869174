"""The default filter for sample covariances, such as a radar's: averages of the neighbors that pass a Wishart test.

Passes of a 3×3 window whose taps move apart. Each pixel carries the variance of its estimate, which is one over the
looks that it has gathered, so the test sharpens as the estimate does. `detail.py` then gives back what was too faint.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import MISSING, USABLE, Rule, clipped, is_definite
from spdflow.kernels.window.denoise import detail
from spdflow.kernels.window.denoise.correlation import Correlation
from spdflow.kernels.window.denoise.passes import (
    DATA,
    STATUS,
    WEIGHT,
    Around,
    Canvas,
    Verdict,
    admit,
    is_nearly_definite,
    is_wanted,
    relative,
    span,
)
from spdflow.kernels.window.planes import Pixel, Site
from spdflow.kernels.window.status import Status
from spdflow.kernels.window.taps import Taps, make_taps

# Between taps, for so many spatial axes. Each is about the sum of the two before, so the window has no gaps.
_STEPS = {1: (1, 1, 2, 3, 5, 8, 13), 2: (1, 1, 2, 3, 5, 8), 3: (1, 1, 2, 3)}
_UNKNOWN = 1e6  # The variance of a hole.

# Chosen together, on simulated scenes of 1 to 12 looks and on real farmland: see docs/accuracy.md.
_LIMIT, _LIMIT_PER_FREEDOM = 7.3, 2.1  # Where a neighbor's weight reaches 0, for a statistic that is χ² by chance.
_LOAD, _LEAST_LOAD = 0.3, 0.01  # Of the mean eigenvalue: at few looks, and at many.
_GAINS = 1.15, 0.9  # Over what theory gives for equal weights: in the first pass, and in the rest.
_MERCY = 2.5  # For a dark pixel that is still alone, which is speckle far more often than it is a feature.
_CONTRAST = 2.2  # Of a point target over the brightest pixel round it, before speckle is allowed for.


class Speckle(NamedTuple):
    """The noise of a scene."""

    variance: float  # One over the looks. A real matrix's look counts as half. It is 0 if there is no noise.
    correlation: Correlation
    channels: int
    freedom: int  # How many of a matrix's real numbers vary.
    unit: np.ndarray


class _Pass(NamedTuple):
    taps: Taps
    gain: float  # The looks grow as the count of taps taken, to this power: earlier passes shared their samples.
    mercy: float


def _ring(spatial: np.ndarray) -> Taps:
    """Beyond a point target's own spread, and closed, so that a bright line crosses it."""
    radius = 3 if spatial.sum() < 3 else 2
    offsets = make_taps((spatial * radius).tolist()).offsets
    rim = offsets[np.abs(offsets).max(axis=1) == radius]
    return Taps(rim, np.ones(len(rim)))


def _passes(noise: Speckle, nearness: np.ndarray) -> list[_Pass]:
    offsets, correlation, passes = make_taps((nearness > 0).astype(int).tolist()).offsets[1:], noise.correlation, []
    # A corner shares fewer of its samples with the center, so it counts for more.
    weights = (nearness ** np.abs(offsets)).prod(axis=1) * np.where(np.abs(offsets).sum(axis=1) > 1, 1.4, 1.0)
    independent = Correlation.none(len(nearness)).averaged(1, nearness)[1]
    for number, step in enumerate(_STEPS.get(int(np.count_nonzero(nearness)), (1, 1)) if noise.variance else (1,)):
        correlation, left = correlation.averaged(step, nearness)
        gain = np.log(left) / np.log(independent) * _GAINS[min(number, 1)] if independent < 1 else 0.0
        passes.append(_Pass(Taps(offsets * step, weights), float(gain), _MERCY if number > 1 else 0.0))
    return passes


@dataclass(frozen=True, eq=False)
class SpeckleDenoiser:
    rule: Rule
    noise: Speckle
    ring: Taps
    passes: list[_Pass]
    shapes: detail.Shapes | None

    @classmethod
    def of(cls, rule: Rule, noise: Speckle, nearness: np.ndarray) -> "SpeckleDenoiser":
        """`nearness` is the weight of a neighbor along each axis: 1 at most, and 0 if the axis is not filtered."""
        shapes = detail.shapes(nearness > 0, noise.correlation) if noise.variance else None
        return cls(rule, noise, _ring(nearness > 0), _passes(noise, nearness), shapes)

    @property
    def unit(self) -> np.ndarray | float:
        return self.noise.unit if self.noise.variance else 2.0 ** round(np.log2(self.noise.unit[0]))

    @property
    def reads(self) -> list[Taps]:
        return [self.ring, *(each.taps for each in self.passes), *([self.shapes.reach] if self.shapes else [])]

    def filter(self, block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> tuple[Canvas, int]:
        size, noise = self.rule.packing.size, self.noise
        source, target, free = DATA + size, DATA + 2 * size + 3, DATA + 3 * size + 6
        canvas = Canvas(block, core, self, free + 2)
        model = _Model(noise.variance, float(noise.channels), float(noise.freedom), _hiding(noise.channels))
        canvas.planes.lay_out(block, mask, self.rule, _start, self.unit, model, source, target)
        contrast = _CONTRAST * (1 + float(np.sqrt(noise.variance / noise.channels)))
        canvas.run(_spare_targets, self.ring, [STATUS, target], canvas.around(self.ring), contrast, target)
        for taps, gain, mercy in self.passes:
            canvas.run(
                _average,
                taps,
                [STATUS, *span(DATA + size, 2 * size + 6)],
                _Test(canvas.around(taps), gain, mercy),
                model,
                source,
                target,
            )
            source, target = target, source
        if self.shapes is None:
            return canvas, source
        detail.give_back(canvas, self.shapes, noise.variance / noise.channels, source, target, free)
        return canvas, target


def _hiding(channels: int) -> float:
    """How fast the load hides degrees of freedom as the looks fall.

    From ten channels on, so many stay in view that no neighbor would pass. The power is fitted to scenes of up to 24.
    """
    return 2.0 * channels * (1.0 if channels < 10 else (4 / channels) ** 1.3)


class _Model(NamedTuple):
    variance: Value
    channels: Value
    freedom: Value
    hiding: Value


class _Estimate(NamedTuple):
    """A pixel's state between passes. The test sees it with `load` added to its diagonal, and `logdet` is of that."""

    matrix: Matrix
    variance: Value
    load: Value
    logdet: Value

    @classmethod
    def of(cls, matrix: Matrix, variance: Value, model: _Model) -> "_Estimate":
        # A matrix of few looks is singular, or nearly. Loaded, it is compared more by its power than by its shape.
        few = 2.5 * variance * model.channels
        load = matrix.trace() * (1 / matrix.n) * (_LOAD * few * few / (1.0 + few * few) + _LEAST_LOAD)
        load = where(load > 0.0, load, 1.0)
        return cls(matrix, variance, load, (matrix + load).logdet())

    @classmethod
    def at(cls, site: Site, plane: Position) -> "_Estimate":
        return cls(site.matrix(plane), *(site[plane + (site.pixels.packing.size + i)] for i in range(3)))

    def put(self, site: Site, plane: Position) -> None:
        site.put_matrix(plane, self.matrix)
        for i, value in enumerate(self[1:]):
            site[plane + (site.pixels.packing.size + i)] = value


def _start(site: Site, pixel: Pixel, unit: Array | Value, model: _Model, plane: Position, power: Position) -> None:
    """A singular matrix is data like any other. Only one that its load cannot make definite is clipped."""
    matrix = relative(site.pixels, pixel.matrix, unit)
    is_doubtful = (pixel.validity > MISSING) & (pixel.validity < USABLE)
    is_clipped = is_doubtful & ~is_definite(matrix + 0.5 * _Estimate.of(matrix, model.variance, model).load, 0.0)
    matrix = when(is_clipped, lambda: relative(site.pixels, clipped(pixel.matrix), unit), matrix)
    is_hole = when(is_clipped, lambda: ~is_nearly_definite(pixel.matrix), np.False_)
    matrix = admit(site, pixel, Verdict(matrix, is_hole, is_clipped, np.False_))
    _Estimate.of(matrix, where(site[WEIGHT] > 0.0, model.variance, _UNKNOWN), model).put(site, plane)
    site[power] = matrix.trace()


def _spare_targets(site: Site, ring: Around, contrast: Value, power: Position) -> None:
    """A point target outshines all round it. It is one scatterer and has no speckle, so it takes no part."""
    brightest = ring.fold(site, lambda most, other, _: np.maximum(most, other[power]), 0.0)
    is_target = (site[power] > contrast * brightest) & (brightest > 0.0)
    site[WEIGHT], site[STATUS] = where(is_target, (0.0, float(Status.FINE)), (site[WEIGHT], site[STATUS]))


class _Test(NamedTuple):
    around: Around
    gain: Value
    mercy: Value


class _Sums(NamedTuple):
    matrix: Matrix
    weight: Value
    squares: Value  # Of the weights,
    variance: Value  # and each times its variance.


def _average(site: Site, test: _Test, model: _Model, source: Position, target: Position) -> None:
    own = _Estimate.at(site, source)

    def averaged() -> _Estimate:
        alone = own.variance / (model.variance + 1e-12)
        mercy = 1.0 + test.mercy * alone * alone

        def add(sums: _Sums, neighbor: Site, tap: Value) -> _Sums:
            other = _Estimate.at(neighbor, source)
            variance, both = own.variance + other.variance, own.matrix + other.matrix + (own.load + other.load)
            # Eight times the Bhattacharyya divergence. Over the variance, it is χ² if the two are equal.
            statistic = 8.0 * (both.logdet() - both.n * math.log(2)) - 4.0 * (own.logdet + other.logdet)
            # The load hides degrees of freedom, and 1 + (freedom − 1)/few are left.
            few = 1.0 + (model.hiding * variance) * (model.hiding * variance)
            limit = ((_LIMIT + _LIMIT_PER_FREEDOM) * few + _LIMIT_PER_FREEDOM * (model.freedom - 1.0)) * variance
            share = 1.0 - abs(statistic) * few / (limit * where(own.logdet < other.logdet, mercy, 1.0))
            weight = where(share > 0.0, share * tap, 0.0) * neighbor[WEIGHT]
            square = weight * weight
            return _Sums(
                sums.matrix + other.matrix * weight,
                sums.weight + weight,
                sums.squares + square,
                sums.variance + square * other.variance,
            )

        first = where(own.variance < _UNKNOWN, 1.0, 1e-9)
        sums = test.around.fold(
            site, add, _Sums(own.matrix * first, first, first * first, first * first * own.variance)
        )
        variance = sums.variance / sums.squares * np.exp(test.gain * np.log(sums.squares / (sums.weight * sums.weight)))
        return _Estimate.of(sums.matrix * (1.0 / sums.weight), where(sums.weight > 1e-6, variance, _UNKNOWN), model)

    when(is_wanted(site), averaged, own).put(site, target)
