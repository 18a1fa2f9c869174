"""The planes of the local test, which hold all of a pixel's dates."""

import itertools
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, each, where, zeros_like
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.passes import DATA, write_planes
from spdflow.kernels.window.denoise.speckle.layout import Channels, are_powers, channel_count
from spdflow.kernels.window.planes import Site


class Layout(NamedTuple):
    """The first plane of each quantity.

    Each date has a weight, which is 0 where it is missing, its matrix, and its neighbors' step from the date before.
    """

    offset: Position  # What is added to each channel at the noise floor.
    statistic: Position  # The omnibus statistic of each channel.
    freedom: Position  # The pixel's usable dates, less one.
    per_freedom: Position  # The channels' total statistic over that.
    one_step: Position  # How much of that total one step between two dates explains.
    brightness: Position  # The mean logarithm of its powers.
    sample: Position  # The planes of a `samples.Sample`.
    moments: Position  # And those of its `samples.Moments`.
    scratch: Position  # Sums over a window, and as many planes again for their first axis.
    dates: Position
    end: Position
    date_count: Position

    @classmethod
    def of(cls, packing: Packing, date_count: int) -> "Layout":
        channels = channel_count(packing)
        moments = moment_count(packing)
        sums = max(3 * channels + 1, moments)
        sizes = [channels, channels, 1, 1, 1, 1, 4 + channels, moments, 2 * sums, date_count * (2 + packing.size)]
        return cls._make([*itertools.accumulate(sizes, initial=DATA), date_count])

    def read(self, site: Site, date: Position) -> tuple[Value, Matrix]:
        """Return a date's weight and matrix."""
        first = self._plane_of(site, date)
        return site[first], site.matrix(first + 1)

    def write(self, site: Site, date: Position, is_there: Value, matrix: Matrix) -> None:
        first = self._plane_of(site, date)
        write_planes(site, first, where(is_there & site.pixels.inside, (1.0,), (0.0,)))
        site.put_matrix(first + 1, where(is_there & site.pixels.inside, matrix, site.pixels.identity * 0.0))

    def step_plane(self, site: Site, date: Position) -> Position:
        return self._plane_of(site, date) + 1 + site.pixels.packing.size

    def _plane_of(self, site: Site, date: Position) -> Position:
        return self.dates + date * (2 + site.pixels.packing.size)


def moment_count(packing: Packing) -> int:
    """Return how many planes `samples.Moments` has."""
    channels = channel_count(packing)
    return 2 + channels + channels * (channels + 1) // 2


def channel_freedom(packing: Packing) -> int:
    """Return how many real numbers of a channel can change."""
    return 1 if are_powers(packing) else packing.size


def channel_logs(matrix: Matrix) -> Channels:
    """Return the logarithm of each power, or a full matrix's log-determinant."""
    return each(np.log, tuple(matrix.diagonal())) if are_powers(matrix.packing) else (matrix.logdet(),)


def write_or_clear(site: Site, first: Position, is_kept: Value, values: Channels) -> None:
    """Write values, or zeros. Lanes past the end of a row lie in the padding, which must stay zero."""
    write_planes(site, first, where(is_kept & site.pixels.inside, values, zeros_like(values)))
