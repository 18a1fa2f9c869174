"""Find the offset that lifts powers off the noise floor.

Where thermal noise was subtracted, powers dip to zero or below, or to the value that they were clipped at. The
logarithm of such a dip would rule the statistic. One date shows the default filter only the negative ones, but a stack
shows the clipped ones too: they lie far under both their pixel's other dates and their neighbors.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, each, fold, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.series.local.constants import Constants
from spdflow.kernels.series.local.layout import Layout, write_or_clear
from spdflow.kernels.window.denoise.passes import Around, Canvas, write_planes
from spdflow.kernels.window.denoise.speckle import windows
from spdflow.kernels.window.denoise.speckle.layout import Channels
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps


class _Dips(NamedTuple):
    """For each channel."""

    shallow: Channels
    deep: Channels
    levels: (
        Channels  # Their roots, summed over the deep dips. A flood's rim has the land's, and would rule a plain mean.
    )


def find_offsets(canvas: Canvas, layout: Layout, touching: Taps, window: windows.Window, constants: Constants) -> None:
    """Write the planes `offset`."""
    canvas.run(_count_dips, touching, [], canvas.around(touching), layout, constants)
    means = windows.begin_means(canvas, window, first=layout.scratch, count=1 + 3 * canvas.packing.n)
    canvas.run(_conclude, window[-1], means.planes, means, layout.offset, constants)


def with_dark_zeros(dates: np.ndarray, spatial: np.ndarray, constants: Constants) -> np.ndarray:
    """Make a zero a slightly negative power where its neighbors too are far darker than the pixel is as a rule.

    That is a flood whose darkest pixels were clipped. Any other date whose powers are all zero is missing.
    """
    if not (dates[..., 0] == 0).any():
        return dates
    totals = np.nan_to_num(np.abs(dates).sum(axis=-1), posinf=0)
    usual = totals.sum(axis=0) / np.maximum(np.count_nonzero(totals, axis=0), 1)
    dates = dates.copy()
    for date, total in zip(dates, totals, strict=True):
        sums = np.stack([total, total > 0])
        for axis in 1 + np.flatnonzero(spatial):
            sums = ndimage.correlate1d(sums, np.ones(3), axis, mode="constant")
        around = sums[0] / np.maximum(sums[1], 1)
        is_dark = (date == 0).all(axis=-1) & (around > 0) & (around < constants.shallow_dip * usual)
        date[is_dark] = -1e-6 * around[is_dark][:, None]
    return dates


def lifted(matrix: Matrix, offsets: Channels, constants: Constants) -> Matrix:
    def lift(power: Value, offset: Value) -> Value:
        return np.maximum(power + offset, constants.least_lifted * offset)

    return matrix.like(each(lift, tuple(matrix.diagonal()), offsets))


def _count_dips(site: Site, touching: Around, layout: Layout, constants: Constants) -> None:
    zeros = (0.0,) * site.pixels.packing.n

    def add_own(date: Position, sums: tuple[Value, Channels]) -> tuple[Value, Channels]:
        weight, matrix = layout.read(site, date)
        return added(sums, (weight, each(abs, matrix.parts)))

    count, totals = fold(layout.date_count, add_own, (0.0, zeros))

    def add_dips(date: Position, dips: _Dips) -> _Dips:
        def add_neighbor(sums: tuple, other: Site, _: Value) -> tuple:
            weight, matrix = layout.read(other, date)
            positives = tuple(where(power > 0.0, 1.0, 0.0) for power in matrix.parts)
            return added(sums, (weight, each(abs, matrix.parts), positives))

        weight, matrix = layout.read(site, date)
        neighbors, around, positives = touching.fold(site, add_neighbor, (0.0, zeros, zeros))
        shallow, deep, levels = [], [], []
        for power, total, near, positive in zip(matrix.parts, totals, around, positives, strict=True):
            level = np.minimum(total / count, near / (neighbors + 1e-20))
            is_measured = (weight > 0.0) & ((abs(power) > 0.0) | (positive > constants.enclosing))
            is_deep = is_measured & (power < constants.deep_dip * level)
            shallow.append(where(is_measured & (power < constants.shallow_dip * level), 1.0, 0.0))
            deep.append(where(is_deep, 1.0, 0.0))
            levels.append(where(is_deep, np.sqrt(level), 0.0))
        return added(dips, _Dips(tuple(shallow), tuple(deep), tuple(levels)))

    dips = fold(layout.date_count, add_dips, _Dips(zeros, zeros, zeros))
    write_or_clear(site, layout.scratch, count > 0.0, (count, *dips.shallow, *dips.deep, *dips.levels))


def _conclude(site: Site, means: windows.Means, target: Position, constants: Constants) -> None:
    count, *sums = means.at(site)
    n = site.pixels.packing.n

    def offset(shallow: Value, deep: Value, levels: Value) -> Value:
        share = shallow / count
        by_speckle = np.minimum(constants.deep_by_speckle * share * share * share, constants.most_by_speckle)
        excess = deep / count - by_speckle
        root = levels / deep
        return where(
            excess > 0.0, constants.offset_over_level * root * root * excess / (excess + constants.few_dips), 0.0
        )

    write_planes(site, target, each(offset, tuple(sums[:n]), tuple(sums[n : 2 * n]), tuple(sums[2 * n :])))
