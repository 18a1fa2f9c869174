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
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around, Canvas, is_wanted, span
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
    write,
)
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps, make_taps

_LOW = np.array([0.25, 0.5, 0.25])
_HIGH = np.array([-0.25, 0.5, -0.25])
# For so many axes and for each level: the taps to each side in the window of a band's energy, and the step between.
_WINDOWS = {1: ((48, 1), (32, 2), (20, 4)), 2: ((9, 1), (6, 2), (4, 3), (3, 4)), 3: ((3, 1),)}


class Band(NamedTuple):
    taps: Taps
    variance: float  # Of speckle in it, over a pixel's.


class Level(NamedTuple):
    low: Taps
    bands: list[Band]
    window: windows.Window


def levels_for(spatial: np.ndarray, correlation: Correlation, most: int) -> list[Level]:
    """Return the levels. A band is high along some of the axes, and low along the rest."""
    axes = np.flatnonzero(spatial)
    offsets = make_taps(spatial.astype(int).tolist()).offsets
    levels = []
    for number, (taps, step) in enumerate(_WINDOWS.get(len(axes), ())[:most]):
        spacing = 2**number
        window = windows.bell(spatial, taps=taps, step=step)
        bands = []
        for choice in itertools.product([_LOW, _HIGH], repeat=len(axes)):
            profiles = np.tile([0.0, 1.0, 0.0], (len(spatial), 1))
            profiles[axes] = choice
            weights = profiles[np.arange(len(spatial)), offsets + 1].prod(axis=1)
            filtered = correlation.filtered(spacing, profiles)
            bands.append((Band(Taps(offsets * spacing, weights), filtered.variance), filtered))
        (low, correlation), *high = bands
        levels.append(Level(low.taps, [band for band, _ in high], window))
    return levels


def reads(levels: list[Level]) -> list[Taps]:
    return [level.low for level in levels] + [windows.extent(level.window) for level in levels[-1:]]


def ratios_at(site: Site, layout: Layout) -> Channels:
    """Return the data over its estimate, for each channel."""
    data = site.matrix(DATA)
    estimate = site.matrix(layout.estimate)
    if are_powers(data.packing):
        offsets = read(site, layout.offset)
        powers = added(data.parts, offsets)
        means = added(estimate.parts, offsets)
        return each(lambda power, mean: where(mean > 0.0, power / mean, 1.0), powers, means)
    # Whitened, a matrix has the power that speckle disturbs the least.
    whitener = (estimate + estimate.trace() * (0.01 / estimate.n)).inverse()
    return (data.dot(whitener) / estimate.dot(whitener),)


def scale_estimate(site: Site, layout: Layout, factors: Channels, constants: Constants) -> None:
    """Multiply each channel of the estimate, as `ratios_at` sees it. No power ends far below its noise floor."""
    estimate = site.matrix(layout.estimate)
    if are_powers(estimate.packing):

        def scaled_power(power: Value, offset: Value, factor: Value) -> Value:
            return np.maximum((power + offset) * factor - offset, constants.least_power * offset)

        result = estimate.like(each(scaled_power, estimate.parts, read(site, layout.offset), factors))
    else:
        result = estimate * factors[0]
    site.put_matrix(layout.estimate, where(is_wanted(site), result, estimate))


class _Noise(NamedTuple):
    """Of one band."""

    variance: Value  # Over that of the plane `variance`.
    left: Value  # The share of the speckle that the averages leave on even ground.


def restore(
    canvas: Canvas, layout: Layout, levels: list[Level], pairs: Pairs, rank: int, left: float, constants: Constants
) -> None:
    """Change the planes `estimate`, and leave the logarithm of that change in `level`."""
    channels = channel_count(canvas.packing)
    image, smoother, band, energies = (layout.scratch + i * channels for i in range(4))
    count = channels + 3
    matrices = [*span(DATA, canvas.packing.size), *span(layout.estimate, canvas.packing.size)]
    last_halo = canvas.halo - np.sum([taps.depth for taps in reads(levels)], axis=0, dtype=int)
    canvas.planes.clear_spare(slice(layout.scratch, layout.end))
    canvas.run(_begin, None, [*matrices, *span(image, channels)], layout, image, constants)
    for level in levels:
        halo = canvas.halo
        for taps, variance in level.bands:
            canvas.halo = last_halo + taps.depth + windows.extent(level.window).depth
            uses = [*span(image, channels), *span(band, channels + count)]
            canvas.run(_split, taps, uses, canvas.around(taps), pairs, layout, image, band, energies)
            means = windows.begin_means(canvas, level.window, first=energies, count=count)
            noise = _Noise(variance / (1 if are_powers(canvas.packing) else rank), left)
            uses = [*means.planes, *span(band, channels), *range(layout.variance, layout.estimate)]
            canvas.run(_keep, level.window[-1], uses, means, noise, band, layout, constants)
        canvas.halo = halo
        if level is not levels[-1]:
            canvas.run(
                _smooth, level.low, span(layout.scratch, 2 * channels), canvas.around(level.low), image, smoother
            )
            image, smoother = smoother, image
    canvas.halo = last_halo
    canvas.run(_apply, None, [*matrices, *span(layout.level, channels)], layout, constants)


def _begin(site: Site, layout: Layout, image: Position, constants: Constants) -> None:
    def compressed(ratio: Value) -> Value:
        slope = 1.0 - constants.offset
        value = np.log(constants.offset + slope * clamped(ratio, 0.0, 1e6)) / slope
        return where(site[WEIGHT] > 0.0, value, 0.0)

    values = each(compressed, ratios_at(site, layout))
    write(site, image, values)
    write(site, layout.level, (0.0,) * len(values))


def _filtered_steps(site: Site, around: Around, image: Position) -> Channels:
    """Filter the neighbors' differences from a pixel. So a missing neighbor counts as equal to it."""
    own = read(site, image)

    def add(sums: Channels, other: Site, weight: Value) -> Channels:
        steps = each(lambda theirs, ours: theirs - ours, read(other, image), own)
        return added(sums, scaled(steps, weight * other[WEIGHT]))

    return scaled(around.fold(site, add, (0.0,) * len(own)), site[WEIGHT])


def _smooth(site: Site, around: Around, image: Position, target: Position) -> None:
    write(site, target, added(read(site, image), _filtered_steps(site, around, image)))


def _split(
    site: Site, around: Around, pairs: Pairs, layout: Layout, image: Position, band: Position, energies: Position
) -> None:
    values = _filtered_steps(site, around, image)
    shared = shared_product(values, pairs) if pairs else 0.0
    kept = where(site[WEIGHT] > 0.0, site[layout.estimate + site.pixels.packing.size], 0.0)
    write(site, band, values)
    write(site, energies, (site[WEIGHT], kept, shared, *(value * value for value in values)))


def _keep(
    site: Site, means: windows.Means, noise: _Noise, band: Position, layout: Layout, constants: Constants
) -> None:
    """Add a band's signal to the changes. It is a texture that all channels share, and one of each channel's own."""
    count, *sums = means.at(site)
    kept, shared_energy, *energies = scaled(tuple(sums), 1.0 / (count + 1e-20))
    # Where the averages took in few neighbors, some of the speckle is in the estimate, and so not in the ratio.
    variance = noise.variance / (1.0 + constants.absorbed * np.maximum(kept - noise.left, 0.0))
    speckles = [variance * own / (1.0 + constants.variance_bend * own) for own in read(site, layout.variance)]
    shared = np.maximum(shared_energy - constants.shared_noise * sum(speckles) * (1 / len(speckles)), 0.0)
    owns = [
        np.maximum(energy - shared - constants.noise_factor * speckle, 0.0)
        for energy, speckle in zip(energies, speckles, strict=True)
    ]
    values = read(site, band)
    precisions = [1.0 / (own + speckle) for own, speckle in zip(owns, speckles, strict=True)]
    weighted = sum(value * precision for value, precision in zip(values, precisions, strict=True))
    common = shared * weighted / (1.0 + shared * sum(precisions))
    changes = []
    for value, own, precision, speckle in zip(values, owns, precisions, speckles, strict=True):
        signal = shared + own
        given_back = signal * signal / (signal + speckle)
        found = common + own * precision * (value - common)
        changes.append(found - constants.level_shift * given_back)
    write(site, layout.level, added(read(site, layout.level), tuple(changes)))


def _apply(site: Site, layout: Layout, constants: Constants) -> None:
    def expanded(change: Value) -> Value:
        slope = 1.0 - constants.offset
        factor = (np.exp(slope * change) - constants.offset) / slope
        return where(site[WEIGHT] > 0.0, clamped(factor, constants.darkest, 1e6), 1.0)

    factors = each(expanded, read(site, layout.level))
    scale_estimate(site, layout, factors, constants)
    write(site, layout.level, each(np.log, factors))
