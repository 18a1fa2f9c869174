"""Each pixel's statistic, and what it would be without the changes that its neighbors share.

The second is a sample of the statistic's null on this ground. The neighbors say between which dates something happened
to the area, and the pixel's dates are then tested only within the runs between those events. The pixel itself has no
say in that, so the sample is as large as chance makes it, whatever the size of the events.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, each, fold, scaled, when, where, zeros_like
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import is_definite
from spdflow.kernels.series.local.constants import Constants
from spdflow.kernels.series.local.floor import lifted
from spdflow.kernels.series.local.layout import Layout, channel_freedom, channel_logs, write_or_clear
from spdflow.kernels.window.denoise.passes import Around, read_planes
from spdflow.kernels.window.denoise.speckle.layout import Channels, are_powers, channel_count, read
from spdflow.kernels.window.planes import Site

_RANGE = 256.0  # Of the usual steps that matter.
_BISECTIONS = 6  # They find it within 9%.


class Neighbors(NamedTuple):
    """The pixels round one, without itself."""

    around: Around
    inflation: Value  # How many times their correlation raises the variance of their mean.
    by_chance: Value  # The statistic between two dates, over its mean, that speckle seldom exceeds.


class Sample(NamedTuple):
    weight: Value
    freedom: Value
    fourth_root: Value  # Of the sum of the means.
    scatter: Value  # Of the neighbors about their own mean: speckle's alone, unless they changed in different ways.
    means: Channels  # Each channel's statistic per degree of freedom.

    @classmethod
    def at(cls, site: Site, layout: Layout) -> "Sample":
        weight, freedom, fourth_root, scatter = read_planes(site, layout.sample, 4)
        return cls(weight, freedom, fourth_root, scatter, means=read(site, layout.sample + 4))


class Moments(NamedTuple):
    """What a sample adds to a window. Its roots are those of each channel's statistic per degree of freedom."""

    weight: Value
    freedom: Value  # The rest are weighted by this.
    roots: Channels
    products: Channels  # Of the roots, in the order of `channel_pairs`.

    @property
    def flat(self) -> Channels:
        return (self.weight, self.freedom, *self.roots, *self.products)

    @classmethod
    def from_flat(cls, values: Channels, channels: int) -> "Moments":
        return cls(values[0], values[1], values[2 : 2 + channels], values[2 + channels :])


def channel_pairs(channels: int) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(channels), 2))


def whiten_dates(site: Site, layout: Layout, constants: Constants) -> None:
    """Scale a pixel's dates so that their mean is the identity, and write the planes from `statistic` on."""
    identity = site.pixels.identity

    def usable(date: Position) -> tuple[Value, Matrix]:
        weight, matrix = layout.read(site, date)
        if not are_powers(matrix.packing):
            return weight > 0.0, matrix
        matrix = lifted(matrix, read(site, layout.offset), constants)
        return (weight > 0.0) & is_definite(matrix, 0.0), matrix

    def add(date: Position, sums: tuple[Value, Matrix]) -> tuple[Value, Matrix]:
        is_usable, matrix = usable(date)
        return where(is_usable, added(sums, (1.0, matrix)), sums)

    count, total = fold(layout.date_count, add, (0.0, identity * 0.0))
    has_pair = count > 1.0
    mean = where(has_pair, total * (1.0 / count), identity)
    whitener = mean.whitener()

    def whiten(date: Position, logs: Channels) -> Channels:
        is_usable, matrix = usable(date)
        white = where(is_usable & has_pair, whitener.whiten(matrix), identity)
        layout.write(site, date, is_usable & has_pair, white)
        return added(logs, channel_logs(white))

    logs = fold(layout.date_count, whiten, (0.0,) * channel_count(identity.packing))
    statistics = tuple(np.maximum(-log, 0.0) for log in logs)
    per_freedom = sum(statistics) / (count - 1.0)
    brightness = (sum(channel_logs(mean)) + sum(logs) / count) * (1 / identity.n)
    values = (*statistics, count - 1.0, per_freedom, _best_step(site, layout, count), brightness)
    write_or_clear(site, layout.statistic, has_pair, values)


def _best_step(site: Site, layout: Layout, count: Value) -> Value:
    """Return the most that one split of the whitened dates takes off the statistic."""
    identity = site.pixels.identity

    def add(date: Position, state: tuple[Value, Matrix, Value]) -> tuple[Value, Matrix, Value]:
        before, total, best = state
        before, total = added((before, total), layout.read(site, date))
        after = count - before
        rest = identity * count - total
        gain = -before * (total * (1.0 / before)).logdet() - after * (rest * (1.0 / after)).logdet()
        return before, total, where((before * after > 0.0) & (gain > best), gain, best)

    return fold(layout.date_count, add, (0.0, identity * 0.0, 0.0))[2]


class _Shared(NamedTuple):
    """The neighbors' mean on one date."""

    is_known: Value
    matrix: Matrix
    logdet: Value

    @classmethod
    def of(cls, site: Site, neighbors: Neighbors, layout: Layout, date: Position) -> "_Shared":
        def add(sums: tuple[Value, Matrix], other: Site, _: Value) -> tuple[Value, Matrix]:
            return added(sums, layout.read(other, date))

        count, total = neighbors.around.fold(site, add, (0.0, site.pixels.identity * 0.0))
        matrix = where(count > 0.0, total * (1.0 / count), site.pixels.identity)
        return cls(where(count > 0.0, 1.0, 0.0), matrix, matrix.logdet())

    def step_from(self, other: "_Shared") -> Value:
        """Return the omnibus statistic of the two, or 0 if either is unknown."""
        middle = (self.matrix + other.matrix) * 0.5
        return self.is_known * other.is_known * np.maximum(2.0 * middle.logdet() - self.logdet - other.logdet, 0.0)


class _Steps(NamedTuple):
    """The neighbors' means, up to some date."""

    last: _Shared
    dates: Value
    logdets: Value


def _write_steps(site: Site, neighbors: Neighbors, layout: Layout) -> _Steps:
    """Write the statistic from each of the neighbors' means to the next. It is infinite where there is none."""

    def add(date: Position, steps: _Steps) -> _Steps:
        shared = _Shared.of(site, neighbors, layout, date)
        is_step = shared.is_known * steps.last.is_known > 0.0
        site[layout.step_plane(site, date)] = where(is_step, shared.step_from(steps.last), math.inf)
        last = where(shared.is_known > 0.0, shared, steps.last)
        return _Steps(last, dates=steps.dates + shared.is_known, logdets=steps.logdets + shared.logdet)

    return fold(layout.date_count, add, _Steps(_Shared(0.0, site.pixels.identity, 0.0), dates=0.0, logdets=0.0))


def _usual_step(site: Site, layout: Layout, count: Value, most: Value, constants: Constants) -> Value:
    """Return a low quantile of the steps, which events do not reach. It is sought by bisection, from `most` down."""

    def halve(_: Position, state: tuple[Value, Value]) -> tuple[Value, Value]:
        high, factor = state
        middle = high / factor

        def add(date: Position, below: Value) -> Value:
            return below + where(site[layout.step_plane(site, date)] < middle, 1.0, 0.0)

        is_above = fold(layout.date_count, add, 0.0) > constants.usual_share * count
        return where(is_above, middle, high), np.sqrt(factor)

    return fold(_BISECTIONS, halve, (most, _RANGE**0.5))[0]


class _Run(NamedTuple):
    """The dates since the last event, and the sums over the runs before them."""

    start: _Shared
    count: Value
    total: Matrix
    runs: Value
    logs: Channels  # Each run's dates, times the logarithms of its mean.

    def closed(self) -> "_Run":
        logs = scaled(channel_logs(self.total * (1.0 / self.count)), self.count)
        return _Run(self.start, 0.0, self.total * 0.0, self.runs + 1.0, added(self.logs, logs))


def _within_runs(site: Site, neighbors: Neighbors, layout: Layout, threshold: Value) -> tuple[Channels, Value]:
    """Return the statistics within the runs between events, and their degrees of freedom."""

    def add(date: Position, run: _Run) -> _Run:
        shared = _Shared.of(site, neighbors, layout, date)
        is_event = shared.step_from(run.start) > threshold
        run = when(is_event & (run.count > 0.0), run.closed, run)
        weight, matrix = layout.read(site, date)
        start = where(is_event | (run.start.is_known == 0.0), shared, run.start)
        return run._replace(start=start, count=run.count + weight, total=run.total + matrix)

    identity = site.pixels.identity
    whole = read(site, layout.statistic)
    run = fold(layout.date_count, add, _Run(_Shared(0.0, identity, 0.0), 0.0, identity * 0.0, 0.0, zeros_like(whole)))
    run = when(run.count > 0.0, run.closed, run)
    return added(whole, run.logs), site[layout.freedom] + 1.0 - run.runs


def _corrected(site: Site, neighbors: Neighbors, layout: Layout) -> Channels:
    """Return the statistics of a pixel's dates over its neighbors' means."""

    def add(date: Position, sums: tuple[Matrix, Channels]) -> tuple[Matrix, Channels]:
        weight, matrix = layout.read(site, date)
        ratio = _Shared.of(site, neighbors, layout, date).matrix.whitener().whiten(matrix)
        return where(weight > 0.0, added(sums, (ratio, channel_logs(ratio))), sums)

    total, logs = fold(layout.date_count, add, (site.pixels.identity * 0.0, zeros_like(read(site, layout.statistic))))
    count = site[layout.freedom] + 1.0
    return each(lambda of_mean, own: count * of_mean - own, channel_logs(total * (1.0 / count)), logs)


def take_sample(site: Site, neighbors: Neighbors, layout: Layout, constants: Constants) -> None:
    """Write a pixel's `Sample`."""

    def add(sums: Channels, other: Site, _: Value) -> Channels:
        return added(sums, (where(other[layout.freedom] > 0.0, 1.0, 0.0), other[layout.per_freedom]))

    count, per_freedom = neighbors.around.fold(site, add, (0.0, 0.0))
    steps = _write_steps(site, neighbors, layout)
    scatter = np.maximum(per_freedom / count + steps.logdets / (steps.dates - 1.0), constants.least_noise)

    # An event is beyond chance, and beyond what this ground does from date to date as a rule.
    by_speckle = scatter * neighbors.inflation / count
    most = constants.most_usual * site.pixels.identity.n
    usual = _usual_step(site, layout, steps.dates - 1.0, most / constants.over_usual + by_speckle, constants)
    allowed = where(steps.dates >= constants.fewest_dates, constants.over_usual * (usual - by_speckle), 0.0)
    statistics, freedom = _within_runs(site, neighbors, layout, np.maximum(neighbors.by_chance * by_speckle, allowed))

    def instead() -> tuple[Channels, Value, Value]:
        with_error_of_mean = _corrected(site, neighbors, layout)
        statistics = scaled(with_error_of_mean, count / (count + neighbors.inflation))
        return statistics, site[layout.freedom], constants.corrected_weight

    has_dates = (site[layout.freedom] > 0.0) & (count > 0.0)
    statistics, freedom, weight = when(has_dates & (freedom < 0.5), instead, (statistics, freedom, 1.0))
    means = tuple(np.maximum(statistic, 0.0) / freedom for statistic in statistics)
    write_or_clear(site, layout.sample, has_dates, (weight, freedom, np.sqrt(np.sqrt(sum(means))), scatter, *means))


def weigh_sample(site: Site, around: Around, layout: Layout, constants: Constants) -> None:
    """Write a pixel's `Moments`."""

    def add(sums: Channels, other: Site, _: Value) -> Channels:
        sample = Sample.at(other, layout)
        return added(sums, (where(sample.weight > 0.0, 1.0, 0.0), sample.fourth_root, sum(sample.means)))

    count, fourth_roots, means = around.fold(site, add, (0.0, 0.0, 0.0))
    own = Sample.at(site, layout)

    # A ship or a new house is too small to be an event, and must not pass for the ground's noise.
    shape = 0.5 * own.freedom * channel_freedom(site.pixels.packing) * len(own.means)
    most = (constants.outlier_root + constants.outlier_deviations * 0.25 / np.sqrt(shape)) * fourth_roots / count
    # Nor must a new road, which is high by one step between its dates, where a noisy pixel differs on all.
    step = site[layout.one_step]
    rest = (site[layout.per_freedom] * own.freedom - step) / (own.freedom - 1.0)
    least_ratio = constants.step_over_rest * (1 + 2 / site.pixels.packing.size)
    is_step = (own.freedom == site[layout.freedom]) & (own.freedom > 2.0) & (step > least_ratio * rest)
    most = where(is_step, np.minimum(most, constants.step_root * fourth_roots / count), most)
    is_usual = (own.weight > 0.0) & (own.fourth_root <= most)
    # On the border of an event, the neighbors' mean may have missed it. A corrected sample has missed none.
    is_on_border = (own.scatter > constants.border_scatter * means / count) & (own.weight == 1.0)
    weight = own.weight * where(is_on_border, constants.border_weight, 1.0)

    roots = each(np.sqrt, own.means)
    products = tuple(roots[a] * roots[b] for a, b in channel_pairs(len(roots)))
    freedom = weight * own.freedom
    moments = Moments(weight, freedom, scaled(roots, freedom), scaled(products, freedom))
    write_or_clear(site, layout.moments, is_usual, moments.flat)
