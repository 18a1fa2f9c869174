"""Average the neighbors that pass a Wishart test of equality.

The passes use a 3×3 window whose taps move apart. Each pixel carries the share of the speckle's variance that is left
in its estimate, so the test sharpens as the estimate does.
"""

import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, fold, when, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.window.denoise.passes import DATA, STATUS, WEIGHT, Around, Canvas, is_wanted, span
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.correlation import Correlation, Speckle
from spdflow.kernels.window.denoise.speckle.layout import Layout, clamped
from spdflow.kernels.window.denoise.speckle.wishart import Estimate, Model, Test
from spdflow.kernels.window.planes import PlaneRows, Planes, Site
from spdflow.kernels.window.taps import Taps, make_taps

# Between taps, for so many spatial axes. Each is about the sum of the two before, so the window has no gaps.
_STEPS = {1: (1, 1, 2, 3, 5, 8, 13), 2: (1, 1, 2, 3, 5, 8), 3: (1, 1, 2, 3)}
_FULL_WEIGHT = 127.0  # As a byte.
_UNKNOWN = 1e6  # The share of the variance that a hole has.


class Pass(NamedTuple):
    taps: Taps
    left: float  # The share of the speckle's variance that is left after it, on even ground.
    leniency: float  # Its test's limit, over the first pass's.
    gain: float  # The looks grow as the count of taps taken, to this power: earlier passes shared their samples.


def passes_for(noise: Speckle, nearness: np.ndarray, constants: Constants) -> list[Pass]:
    """Return the passes. With no noise there is one, which fills holes."""
    offsets = make_taps((nearness > 0).astype(int).tolist()).offsets[1:]
    is_corner = np.abs(offsets).sum(axis=1) > 1
    weights = (nearness ** np.abs(offsets)).prod(axis=1) * np.where(is_corner, constants.corner_weight, 1.0)
    _, left_if_independent = Correlation.none(len(nearness)).averaged(1, nearness)
    steps = _STEPS.get(int(np.count_nonzero(nearness)), (1, 1)) if noise.variance else (1,)
    correlation = noise.correlation
    leniency = constants.resampled_leniency if correlation.is_resampled else 1.0
    passes: list[Pass] = []
    for step in steps[: constants.most_passes]:
        correlation, left = correlation.averaged(step, nearness)
        gain = math.log(left) / math.log(left_if_independent) if left_if_independent < 1 else 0.0
        gain *= constants.later_gain if passes else constants.first_gain
        passes.append(
            Pass(
                Taps(offsets * step, weights),
                left=correlation.variance,
                leniency=leniency,
                gain=gain,
            )
        )
        leniency *= constants.limit_growth
    return passes


class Edges(NamedTuple):
    """The weight of each neighbor in each pass, as bytes. One filter writes them, and others of its block obey them."""

    planes: Planes
    is_written: bool

    @classmethod
    def blank(cls, canvas: Canvas, passes: list[Pass]) -> "Edges":
        box = canvas.planes.box
        count = sum(len(each.taps.weights) for each in passes)
        no_padding = np.zeros((len(box.size), 2), int)
        return cls(Planes(box, no_padding, np.zeros(count, np.uint8), canvas.packing, is_brief=False), is_written=False)


class _PassEdges(NamedTuple):
    rows: PlaneRows
    first: Position
    next_row: Position
    is_written: bool


class _Step(NamedTuple):
    """A `Pass` in the planes."""

    around: Around
    leniency: Value
    gain: Value
    edges: _PassEdges | None


def average(
    canvas: Canvas, layout: Layout, passes: list[Pass], noise: Speckle, constants: Constants, edges: Edges | None
) -> None:
    """Write the planes `estimate`."""
    model = Model.of(layout, constants, noise)
    source, target = layout.estimate, layout.scratch
    if len(passes) % 2:
        source, target = target, source
    uses = [STATUS, *range(layout.variance, layout.scratch), *span(layout.scratch, layout.scratch - layout.estimate)]
    canvas.run(_begin, None, [*span(DATA, canvas.packing.size), *uses], model, source)
    for number, (taps, _, leniency, gain) in enumerate(passes):
        own_edges = None
        if edges:
            rows = edges.planes.rows(canvas.box_with(canvas.halo - taps.depth))
            own_edges = _PassEdges(
                rows, first=number * len(taps.weights), next_row=edges.planes.row, is_written=edges.is_written
            )
        canvas.run(_average, taps, uses, _Step(canvas.around(taps), leniency, gain, own_edges), model, source, target)
        source, target = target, source


def _begin(site: Site, model: Model, target: Position) -> None:
    share = where(site[WEIGHT] > 0.0, 1.0, _UNKNOWN)
    Estimate.of(site, site.matrix(DATA), share, model).put(site, target)


def _with_edges(site: Site, edges: _PassEdges | None, tap: Position, agreement: Value) -> Value:
    if edges is None:
        return agreement
    weights = edges.rows.site(site.pixels)
    if site.pixels.packing.is_small:
        weights.moved(edges.next_row).prefetch(edges.first + tap)
    if edges.is_written:
        return agreement * weights[edges.first + tap] * (1 / _FULL_WEIGHT)
    weights[edges.first + tap] = agreement * _FULL_WEIGHT + 0.5
    return agreement


class _Sums(NamedTuple):
    matrix: Matrix
    weight: Value
    squares: Value  # Of the weights,
    share: Value  # and each times its share of the variance.


def _average(site: Site, step: _Step, model: Model, source: Position, target: Position) -> None:
    own = Estimate.at(site, source)

    def averaged() -> Estimate:
        wishart = Test(site, own, step.leniency, model)
        is_known = own.share < _UNKNOWN

        def add(tap: Position, sums: _Sums) -> _Sums:
            neighbor = site.moved(step.around.offsets[tap])
            other = Estimate.at(neighbor, source)
            agreement = clamped(wishart.agreement(other))
            agreement = _with_edges(site, step.edges, tap, agreement)
            weight = where(is_known, agreement, 1.0) * step.around.weights[tap] * neighbor[WEIGHT]
            square = weight * weight
            return added(sums, _Sums(other.matrix * weight, weight, square, square * other.share))

        first = where(is_known, 1.0, 1e-9)
        sums = fold(
            step.around.samples, add, _Sums(own.matrix * first, first, first * first, first * first * own.share)
        )
        concentration = sums.squares / (sums.weight * sums.weight)
        share = sums.share / sums.squares * np.exp(step.gain * np.log(concentration))
        share = where(sums.weight > 1e-6, share, _UNKNOWN)
        return Estimate.of(site, sums.matrix * (1.0 / sums.weight), share, model)

    when(is_wanted(site), averaged, own).put(site, target)
