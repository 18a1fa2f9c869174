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
from spdflow.kernels.window.denoise.speckle.correlation import Correlation
from spdflow.kernels.window.denoise.speckle.layout import (
    Channels,
    Layout,
    are_powers,
    channel_powers,
    clamped,
    read,
    write,
)
from spdflow.kernels.window.denoise.speckle.looks import Speckle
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
    passes: list[Pass] = []
    for step in steps[: constants.most_passes]:
        correlation, left = correlation.averaged(step, nearness)
        gain = math.log(left) / math.log(left_if_independent) if left_if_independent < 1 else 0.0
        gain *= constants.later_gain if passes else constants.first_gain
        passes.append(
            Pass(
                Taps(offsets * step, weights),
                left=correlation.variance,
                leniency=constants.limit_growth ** len(passes),
                gain=gain,
            )
        )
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
        return cls(Planes(box, no_padding, np.zeros(count, np.uint8), canvas.packing), is_written=False)


class _PassEdges(NamedTuple):
    rows: PlaneRows
    first: Position
    is_written: bool


class _Test(NamedTuple):
    """A `Pass` in the planes."""

    around: Around
    leniency: Value
    gain: Value
    edges: _PassEdges | None


class _Model(NamedTuple):
    layout: Layout
    constants: Constants
    rank: Value
    freedom: Value
    hiding: Value  # How fast the load of a full matrix hides its degrees of freedom as the looks fall.


def _hiding(rank: int) -> float:
    """From ten channels on, so many stay in view that no neighbor would pass. The power is fitted to up to 24."""
    return 2.0 * rank * (1.0 if rank < 10 else (4 / rank) ** 1.3)


def average(
    canvas: Canvas, layout: Layout, passes: list[Pass], noise: Speckle, constants: Constants, edges: Edges | None
) -> None:
    """Write the planes `estimate`."""
    model = _Model(layout, constants, rank=float(noise.rank), freedom=float(noise.freedom), hiding=_hiding(noise.rank))
    source, target = layout.estimate, layout.scratch
    if len(passes) % 2:
        source, target = target, source
    uses = [STATUS, *range(layout.variance, layout.scratch), *span(layout.scratch, layout.scratch - layout.estimate)]
    canvas.run(_begin, None, [*span(DATA, canvas.packing.size), *uses], model, source)
    for number, (taps, _, leniency, gain) in enumerate(passes):
        own_edges = None
        if edges:
            rows = edges.planes.rows(canvas.box_with(canvas.halo - taps.depth))
            own_edges = _PassEdges(rows, first=number * len(taps.weights), is_written=edges.is_written)
        canvas.run(_average, taps, uses, _Test(canvas.around(taps), leniency, gain, own_edges), model, source, target)
        source, target = target, source


class _Estimate(NamedTuple):
    """A pixel's state between passes. The test sees it with `loads` added to its diagonal, and `logs` are of that."""

    matrix: Matrix
    share: Value  # Of the speckle's variance.
    loads: Channels
    logs: Channels

    @classmethod
    def of(cls, site: Site, matrix: Matrix, share: Value, model: _Model) -> "_Estimate":
        constants = model.constants
        variances = read(site, model.layout.variance)
        levels = read(site, model.layout.level)
        loads = []
        for power, speckle, level in zip(channel_powers(matrix), variances, levels, strict=True):
            variance = np.minimum(speckle * share, 1.0)
            if are_powers(matrix.packing):
                load = constants.local_load * variance * level + np.maximum(-power, 0.0) * 1.001
            else:  # A matrix of few looks is singular, or nearly. Loaded, it is compared more by power than by shape.
                few = constants.few_looks * variance * model.rank
                load = power * (constants.rank_load * few * few / (1.0 + few * few) + constants.least_load)
                load = load + constants.local_load * variance * level / (model.rank * model.rank * model.rank)
            loads.append(where(power + load > 0.0, load, 1.0))
        return cls(matrix, share, tuple(loads), _loaded_logs(matrix, tuple(loads)))

    @classmethod
    def at(cls, site: Site, plane: Position) -> "_Estimate":
        share = plane + site.pixels.packing.size
        loads = read(site, share + 1)
        return cls(site.matrix(plane), site[share], loads, read(site, share + (1 + len(loads))))

    def put(self, site: Site, plane: Position) -> None:
        site.put_matrix(plane, self.matrix)
        write(site, plane + site.pixels.packing.size, (self.share, *self.loads, *self.logs))


def _loaded_logs(matrix: Matrix, loads: Channels) -> Channels:
    if are_powers(matrix.packing):
        return tuple(np.log(power + load) for power, load in zip(matrix.diagonal(), loads, strict=True))
    return ((matrix + loads[0]).logdet(),)


def _begin(site: Site, model: _Model, target: Position) -> None:
    share = where(site[WEIGHT] > 0.0, 1.0, _UNKNOWN)
    _Estimate.of(site, site.matrix(DATA), share, model).put(site, target)


def _agreement(
    own: _Estimate, other: _Estimate, precisions: Channels, variance: Value, darker: Value, model: _Model
) -> Value:
    """Return 1 for equal estimates, falling to 0 where speckle no longer explains their difference."""
    side = 1 if are_powers(own.matrix.packing) else own.matrix.n
    joint_logs = _loaded_logs(own.matrix + other.matrix, added(own.loads, other.loads))
    statistic = 0.0
    for joint, ours, theirs, precision in zip(joint_logs, own.logs, other.logs, precisions, strict=True):
        # Eight times the Bhattacharyya divergence. Over the variance, it is χ² if the two are equal.
        divergence = abs(8.0 * (joint - side * math.log(2)) - 4.0 * (ours + theirs))
        statistic = statistic + divergence * precision * where(ours < theirs, darker, 1.0)
    share = own.share + other.share
    limit = model.constants.limit + model.constants.limit_per_freedom
    further = model.constants.limit_per_freedom * (model.freedom - 1.0)
    if side == 1:
        return 1.0 - statistic / ((limit + further) * share)
    # The load hides degrees of freedom, and 1 + (freedom − 1)/few are left.
    hidden = model.hiding * share * variance
    few = 1.0 + hidden * hidden
    return 1.0 - statistic * few / ((limit * few + further) * share)


def _with_edges(site: Site, edges: _PassEdges | None, tap: Position, agreement: Value) -> Value:
    if edges is None:
        return agreement
    weights = edges.rows.site(site.pixels)
    if edges.is_written:
        return agreement * weights[edges.first + tap] * (1 / _FULL_WEIGHT)
    weights[edges.first + tap] = agreement * _FULL_WEIGHT + 0.5
    return agreement


class _Sums(NamedTuple):
    matrix: Matrix
    weight: Value
    squares: Value  # Of the weights,
    share: Value  # and each times its share of the variance.


def _average(site: Site, test: _Test, model: _Model, source: Position, target: Position) -> None:
    own = _Estimate.at(site, source)

    def averaged() -> _Estimate:
        variances = read(site, model.layout.variance)
        precisions = tuple(1.0 / (variance * test.leniency) for variance in variances)
        darker = 1.0 / (1.0 + model.constants.dark_allowance * (test.leniency - 1.0) * own.share * own.share)
        is_known = own.share < _UNKNOWN

        def add(tap: Position, sums: _Sums) -> _Sums:
            neighbor = site.moved(test.around.offsets[tap])
            other = _Estimate.at(neighbor, source)
            agreement = clamped(_agreement(own, other, precisions, variances[0], darker, model))
            agreement = _with_edges(site, test.edges, tap, agreement)
            weight = where(is_known, agreement, 1.0) * test.around.weights[tap] * neighbor[WEIGHT]
            square = weight * weight
            return added(sums, _Sums(other.matrix * weight, weight, square, square * other.share))

        first = where(is_known, 1.0, 1e-9)
        sums = fold(
            test.around.samples, add, _Sums(own.matrix * first, first, first * first, first * first * own.share)
        )
        concentration = sums.squares / (sums.weight * sums.weight)
        share = sums.share / sums.squares * np.exp(test.gain * np.log(concentration))
        share = where(sums.weight > 1e-6, share, _UNKNOWN)
        return _Estimate.of(site, sums.matrix * (1.0 / sums.weight), share, model)

    when(is_wanted(site), averaged, own).put(site, target)
