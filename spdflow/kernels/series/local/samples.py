"""Each pixel's statistic, and what it would be without the changes that its neighbors share.

The second is a sample of the statistic's null on this ground. The neighbors say between which dates something happened
to the area, and the pixel's dates are then tested only within the runs between those events. The pixel itself has no
say in that, so the sample is as large as chance makes it, whatever the size of the events.
"""

import itertools
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, each, fold, scaled, when, where, zeros_like
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import is_definite
from spdflow.kernels.series.local.constants import Constants
from spdflow.kernels.series.local.floor import lifted
from spdflow.kernels.series.local.layout import Layout, channel_freedom, channel_logs, write_or_clear
from spdflow.kernels.window.denoise.passes import Around
from spdflow.kernels.window.denoise.speckle.layout import Channels, are_powers, channel_count, read
from spdflow.kernels.window.planes import Site


class Neighbors(NamedTuple):
    """The pixels round one, without itself."""

    around: Around
    inflation: Value  # How many times their correlation raises the variance of their mean.
    by_chance: Value  # The statistic between two dates, over its mean, that speckle exceeds once in a hundred.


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
    """Scale a pixel's dates so that their mean is the identity, and write its statistic, freedom and brightness."""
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
    values = (*statistics, count - 1.0, per_freedom, np.sqrt(np.sqrt(per_freedom)), brightness)
    write_or_clear(site, layout.statistic, has_pair, values)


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
    """The neighbors' steps from each date to the next, so far."""

    last: _Shared
    dates: Value
    logdets: Value
    total: Value
    largest: Value
    second_largest: Value


def _event_threshold(
    site: Site, neighbors: Neighbors, layout: Layout, count: Value, per_freedom: Value, constants: Constants
) -> Value:
    """Return the step of the neighbors' mean that is beyond both chance and what this ground does as a rule."""

    def add(date: Position, steps: _Steps) -> _Steps:
        shared = _Shared.of(site, neighbors, layout, date)
        step = shared.step_from(steps.last)
        return _Steps(
            last=where(shared.is_known > 0.0, shared, steps.last),
            dates=steps.dates + shared.is_known,
            logdets=steps.logdets + shared.logdet,
            total=steps.total + step,
            largest=np.maximum(steps.largest, step),
            second_largest=np.maximum(steps.second_largest, np.minimum(steps.largest, step)),
        )

    identity = site.pixels.identity
    steps = fold(layout.date_count, add, _Steps(_Shared(0.0, identity, 0.0), 0.0, 0.0, 0.0, 0.0, 0.0))
    speckle = np.maximum(per_freedom + steps.logdets / (steps.dates - 1.0), constants.least_noise)
    of_mean = speckle * neighbors.inflation / count
    # A flood that comes and goes makes the two largest.
    rest = (steps.total - steps.largest - steps.second_largest) / (steps.dates - 3.0)
    usual = where(steps.dates > 3.0, constants.over_usual * (rest - of_mean), 0.0)
    return np.maximum(neighbors.by_chance * of_mean, np.minimum(usual, constants.most_usual * identity.n))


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
    """Write a pixel's `Moments` to the planes `scratch`."""

    def add(sums: Channels, other: Site, _: Value) -> Channels:
        is_there = where(other[layout.freedom] > 0.0, 1.0, 0.0)
        return added(sums, (is_there, other[layout.per_freedom], other[layout.per_freedom + 1]))

    count, per_freedom, fourth_roots = neighbors.around.fold(site, add, (0.0, 0.0, 0.0))
    threshold = _event_threshold(site, neighbors, layout, count, per_freedom / count, constants)
    statistics, freedom = _within_runs(site, neighbors, layout, threshold)

    def instead() -> tuple[Channels, Value, Value]:
        with_own_error = _corrected(site, neighbors, layout)
        statistics = scaled(with_own_error, count / (count + neighbors.inflation))
        return statistics, site[layout.freedom], constants.corrected_weight

    has_dates = site[layout.freedom] > 0.0
    statistics, freedom, weight = when(has_dates & (freedom < 0.5), instead, (statistics, freedom, 1.0))
    means = tuple(np.maximum(statistic, 0.0) / freedom for statistic in statistics)

    # A ship or a new house is too small to be an event, and must not pass for the ground's noise.
    packing = site.pixels.packing
    shape = 0.5 * freedom * channel_freedom(packing) * len(means)
    most = (constants.outlier_root + constants.outlier_deviations * 0.25 / np.sqrt(shape)) * fourth_roots / count
    is_usual = np.sqrt(np.sqrt(sum(means))) <= most

    roots = each(np.sqrt, means)
    products = tuple(roots[a] * roots[b] for a, b in channel_pairs(len(roots)))
    moments = Moments(weight, weight * freedom, scaled(roots, weight * freedom), scaled(products, weight * freedom))
    write_or_clear(site, layout.scratch, has_dates & is_usual, moments.flat)
