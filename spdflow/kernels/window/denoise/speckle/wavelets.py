"""Give back the texture and the gradual changes that the averages took.

They show in the ratio of the data to its estimate. That is split into undecimated wavelet bands, and a Wiener filter
keeps as much of each band as speckle does not explain round the pixel. Texture that the channels share is found in all
of them at once, and so is kept where no channel alone would show it.
"""

import itertools
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, each, scaled, where
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around, Canvas, span, write_planes
from spdflow.kernels.window.denoise.speckle import windows
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.correlation import Correlation
from spdflow.kernels.window.denoise.speckle.layout import (
    Channels,
    Layout,
    Pairs,
    are_powers,
    channel_count,
    clamped,
    read,
    shared_product,
)
from spdflow.kernels.window.denoise.speckle.residuals import ratios_at, scale_estimate
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps, make_taps

_LOW = np.array([0.25, 0.5, 0.25])
_HIGH = np.array([-0.25, 0.5, -0.25])
# For so many axes: the radius of the window that a band's energy is taken in, and the step of its taps at each level.
_WINDOWS = {1: (48, (1, 2, 4)), 2: (12, (1, 2, 3, 4)), 3: (4, (1,))}
_WINDOW_OF_MORE_AXES = 2, (1,)


class Band(NamedTuple):
    taps: Taps
    variance: float  # Of speckle in it, over a pixel's.


class Level(NamedTuple):
    low: Taps
    bands: list[Band]
    window: windows.Window


def levels_for(spatial: np.ndarray, correlation: Correlation, most: int) -> list[Level]:
    """Return the levels. An oriented band is high along some of the axes, and low along the rest."""
    axes = np.flatnonzero(spatial)
    offsets = make_taps(spatial.astype(int).tolist()).offsets
    radius, steps = _WINDOWS.get(len(axes), _WINDOW_OF_MORE_AXES)
    levels = []
    for number, step in enumerate(steps[:most]):
        spacing = 2**number
        filters = []
        for choice in itertools.product([_LOW, _HIGH], repeat=len(axes)):
            profiles = np.tile([0.0, 1.0, 0.0], (len(spatial), 1))
            profiles[axes] = choice
            filters.append(profiles[np.arange(len(spatial)), offsets + 1].prod(axis=1))
        low, *highs = filters
        if number:  # Orientation gains little at the coarser levels.
            highs = [np.sum(highs, axis=0)]
        bands = [Taps(offsets * spacing, weights) for weights in highs]
        window = windows.bell(spatial, taps=radius // step - 1, step=step)
        levels.append(Level(Taps(offsets * spacing, low), [Band(b, correlation.left_by(b)) for b in bands], window))
        correlation = correlation.filtered(spacing, np.where(spatial[:, None], _LOW, [0, 1, 0]))
    return levels


def reads(levels: list[Level]) -> list[Taps]:
    return [level.low for level in levels] + [windows.extent(level.window) for level in levels[-1:]]


class _Planes(NamedTuple):
    """How the wavelets lay out the planes `scratch`."""

    coverage: Position  # The share of the window that is data.
    damping: Position  # The speckle that the ratio is taken to have, over the data's.
    image: Position
    next_image: Position
    band: Position
    energies: Position  # Each channel's own, and then the shared one. As many planes follow for the means.

    @classmethod
    def of(cls, layout: Layout, channels: int) -> "_Planes":
        return cls(*itertools.accumulate([1, 1, channels, channels, channels], initial=layout.scratch))


class Noise(NamedTuple):
    """What the wavelets need to know of the speckle, besides the planes `variance`."""

    pairs: Pairs
    rank: int
    left: float  # The share of it that the averages leave on even ground.


def restore(canvas: Canvas, layout: Layout, levels: list[Level], noise: Noise, constants: Constants) -> None:
    """Change the planes `estimate`, and leave the logarithm of that change in `level`."""
    channels = channel_count(canvas.packing)
    planes = _Planes.of(layout, channels)
    matrices = [*span(DATA, canvas.packing.size), *span(layout.estimate, canvas.packing.size)]
    if canvas.packing.n == 1:
        constants = constants._replace(noise_factor=constants.noise_factor * constants.lone_share)
    last_halo = canvas.halo - np.sum([taps.depth for taps in reads(levels)], axis=0, dtype=int)
    canvas.planes.clear_spare(slice(layout.scratch, layout.end))
    canvas.run(
        _begin,
        None,
        [*matrices, *span(planes.image, channels)],
        canvas.around(levels[0].low),
        layout,
        planes,
        constants,
    )
    for level in levels:
        halo = canvas.halo
        window_halo = last_halo + windows.extent(level.window).depth
        if level is levels[0]:
            canvas.halo = window_halo
            means = windows.begin_means(canvas, level.window, first=planes.energies, count=3)
            canvas.run(_survey, level.window[-1], means.planes, means, planes, noise.left, constants)
        for taps, variance in level.bands:
            canvas.halo = window_halo + taps.depth
            uses = [*span(planes.image, channels), *span(planes.band, 2 * channels + 1)]
            canvas.run(_split, taps, uses, canvas.around(taps), noise.pairs, planes)
            count = channels + bool(noise.pairs)
            means = windows.begin_means(canvas, level.window, first=planes.energies, count=count)
            variance /= 1 if are_powers(canvas.packing) else noise.rank
            uses = [*means.planes, *span(planes.band, channels), *span(layout.level, channels)]
            canvas.run(_keep, level.window[-1], uses, means, variance, layout, planes, constants)
        canvas.halo = halo
        if level is not levels[-1]:
            uses = [*span(planes.image, channels), *span(planes.next_image, channels)]
            canvas.run(_smooth, level.low, uses, canvas.around(level.low), planes)
            planes = planes._replace(image=planes.next_image, next_image=planes.image)
    canvas.halo = last_halo
    canvas.run(_apply, None, [*matrices, *span(layout.level, channels)], layout, constants)


def _begin(site: Site, near: Around, layout: Layout, planes: _Planes, constants: Constants) -> None:
    is_data = site[WEIGHT] > 0.0

    def compressed(ratio: Value) -> Value:
        slope = 1.0 - constants.compression
        return where(is_data, np.log(constants.compression + slope * clamped(ratio, 0.0, 1e6)) / slope, 0.0)

    values = each(compressed, ratios_at(site, layout))
    write_planes(site, planes.image, values)
    write_planes(site, layout.level, (0.0,) * len(values))
    filled = near.fold(site, lambda total, other, weight: total + weight * other[WEIGHT], 0.0)
    share = site[layout.estimate + site.pixels.packing.size]
    dilution = np.exp(-constants.sparse_power * np.log(filled))
    write_planes(site, planes.energies, where(is_data, (1.0, share, dilution), (0.0, 0.0, 0.0)))


def _survey(site: Site, means: windows.Means, planes: _Planes, left: Value, constants: Constants) -> None:
    """Where the averages took in few neighbors, some of the speckle is in the estimate, and so not in the ratio."""
    coverage, shares, dilutions = means.at(site)
    coverage = coverage + 1e-20
    site[planes.coverage] = coverage
    # Among missing pixels the averages have few neighbors for that reason alone, and the bands keep more speckle.
    excess = np.maximum(shares / coverage - left, 0.0) * np.minimum(2.0 * coverage, 1.0)
    site[planes.damping] = (dilutions + 1e-20) / coverage / (1.0 + constants.absorbed * excess)


def _filtered_steps(site: Site, around: Around, image: Position) -> Channels:
    """Filter the neighbors' differences from a pixel. So a missing neighbor counts as equal to it."""
    own = read(site, image)

    def add(sums: Channels, other: Site, weight: Value) -> Channels:
        steps = each(lambda theirs, ours: theirs - ours, read(other, image), own)
        return added(sums, scaled(steps, weight * other[WEIGHT]))

    return scaled(around.fold(site, add, (0.0,) * len(own)), site[WEIGHT])


def _smooth(site: Site, around: Around, planes: _Planes) -> None:
    write_planes(site, planes.next_image, added(read(site, planes.image), _filtered_steps(site, around, planes.image)))


def _split(site: Site, around: Around, pairs: Pairs, planes: _Planes) -> None:
    values = _filtered_steps(site, around, planes.image)
    energies = [value * value for value in values]
    if pairs:
        energies.append(shared_product(values, pairs))
    write_planes(site, planes.band, values)
    write_planes(site, planes.energies, tuple(energies))


def _keep(
    site: Site, means: windows.Means, band_variance: Value, layout: Layout, planes: _Planes, constants: Constants
) -> None:
    """Add a band's signal to the changes. It is a texture that all channels share, and one of each channel's own."""
    values = read(site, planes.band)
    energies = scaled(means.at(site), 1.0 / site[planes.coverage])
    speckles = [band_variance * site[planes.damping] * variance for variance in read(site, layout.variance)]
    shared = 0
    if len(energies) > len(values):
        shared = np.maximum(energies[-1] - constants.shared_noise * sum(speckles) * (1 / len(speckles)), 0.0)
    owns = [
        np.maximum(energy - shared - constants.noise_factor * speckle, 0.0)
        for energy, speckle in zip(energies, speckles, strict=False)
    ]
    precisions = [1.0 / (own + speckle) for own, speckle in zip(owns, speckles, strict=True)]
    common: Value = 0
    if len(energies) > len(values):
        weighted = sum(value * precision for value, precision in zip(values, precisions, strict=True))
        common = shared * weighted / (1.0 + shared * sum(precisions))
    changes = (
        common + own * precision * (value - common)
        for value, own, precision in zip(values, owns, precisions, strict=True)
    )
    write_planes(site, layout.level, added(read(site, layout.level), tuple(changes)))


def _apply(site: Site, layout: Layout, constants: Constants) -> None:
    def expanded(change: Value) -> Value:
        slope = 1.0 - constants.compression
        factor = (np.exp(slope * change) - constants.compression) / slope
        return where(site[WEIGHT] > 0.0, clamped(factor, constants.darkest, 1e6), 1.0)

    factors = each(expanded, read(site, layout.level))
    scale_estimate(site, layout, factors, constants)
    write_planes(site, layout.level, each(np.log, factors))
