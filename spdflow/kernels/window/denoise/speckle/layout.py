"""The planes of the speckle filter, and the channels that have a noise of their own."""

import itertools
from typing import NamedTuple

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.passes import DATA, read_planes
from spdflow.kernels.window.planes import Site

Channels = tuple[Value, ...]  # One value for each channel. A full matrix has one speckle, and counts as one channel.
Pairs = tuple[str, ...]  # Channels with independent speckle, such as "01". As text, they are compiled in.


def are_powers(packing: Packing) -> bool:
    return packing.is_diagonal or packing.n == 1


def channel_count(packing: Packing) -> int:
    return packing.n if are_powers(packing) else 1


def channel_powers(matrix: Matrix) -> Channels:
    """Return the powers, or a full matrix's mean eigenvalue."""
    if are_powers(matrix.packing):
        return tuple(matrix.diagonal())
    return (matrix.trace() * (1 / matrix.n),)


def shared_product(values: Channels, pairs: Pairs) -> Value:
    """Return the mean product of channels with independent speckle. Only their texture makes it positive."""
    return sum(values[int(pair[0])] * values[int(pair[1])] for pair in pairs) * (1 / len(pairs))


def clamped(value: Value, least: Value = 0.0, most: Value = 1.0) -> Value:
    """Hold a value between two bounds. NaN becomes the lower."""
    return where(value > least, where(value < most, value, most), least)


def read(site: Site, plane: Position) -> Channels:
    """Read one plane for each channel."""
    return read_planes(site, plane, channel_count(site.pixels.packing))


class Layout(NamedTuple):
    """The first plane of each quantity that follows the data."""

    variance: Position  # Of each channel's speckle.
    offset: Position  # The thermal noise that was taken from each power.
    level: Position  # Each channel's local mean. The wavelets then gather their changes here.
    estimate: Position
    scratch: Position  # Each step lays this out for itself.
    end: Position

    @classmethod
    def of(cls, packing: Packing) -> "Layout":
        channels = channel_count(packing)
        state = packing.size + (1 if are_powers(packing) else 3)  # As the averages hold an estimate.
        # The wavelets hold two figures, two images and a band for each channel, and two planes for each mean.
        means = max(channels + 1, 3)  # Of a band's energies, or of the three figures that they first survey.
        scratch = max(state, 2 + 3 * channels + 2 * means)
        sizes = [channels, channels, channels, state, scratch]
        return cls(*itertools.accumulate(sizes, initial=DATA + packing.size))
