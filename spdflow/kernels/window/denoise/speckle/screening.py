"""Decide which pixels take part in the speckle filter."""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.flow import Value, added, each, scaled, when, where
from spdflow.kernels.matrix.validity import MISSING, USABLE, clipped, is_definite
from spdflow.kernels.window.denoise.passes import (
    DATA,
    STATUS,
    WEIGHT,
    Around,
    Canvas,
    Verdict,
    admit,
    is_nearly_definite,
    relative,
    span,
    write_planes,
)
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.layout import (
    Channels,
    Layout,
    are_powers,
    channel_count,
    channel_powers,
    read,
)
from spdflow.kernels.window.planes import VALIDITY, Pixel, Site
from spdflow.kernels.window.status import Status
from spdflow.kernels.window.taps import Taps, make_taps


class Surroundings(NamedTuple):
    sides: list[Taps]  # Of the ring.
    ring: Taps  # Beyond a point target's own spread, and closed, so that a bright line crosses it.

    @classmethod
    def of(cls, spatial: np.ndarray) -> "Surroundings":
        radius = 3 if spatial.sum() < 3 else 2
        box = make_taps((spatial * radius).tolist()).offsets
        ring = box[np.abs(box).max(axis=1) == radius]
        sides = [ring[ring[:, axis] == end] for axis in np.flatnonzero(spatial) for end in (-radius, radius)]
        return cls(sides=[Taps(side, np.ones(len(side))) for side in sides], ring=Taps(ring, np.ones(len(ring))))


def lay_out(site: Site, pixel: Pixel, unit: Array | Value, slack: Value, has_mask: bool, layout: Layout) -> None:
    """Write a pixel's data, relative to the scene's unit. The plane `scratch` marks powers that are all zero."""
    write_planes(site, layout.variance, (0.0,) * (3 * channel_count(site.pixels.packing)))  # And `offset` and `level`.
    matrix = relative(site.pixels, pixel.matrix, unit)
    if are_powers(matrix.packing):  # Less their thermal noise, powers may have any sign.
        size = matrix.like([abs(power) for power in matrix.diagonal()])
        admit(site, pixel, Verdict(size, is_hole=np.False_, is_clipped=np.False_, is_aside=np.False_))
        site.put_matrix(DATA, where(site[WEIGHT] > 0.0, matrix, site.pixels.identity * 0.0))
        is_included = pixel.is_masked_in if has_mask else site.pixels.inside
        site[layout.scratch] = where(is_included & (size.trace() == 0.0), 1.0, 0.0)
        return
    # A singular matrix is data like any other. Only one that is further from definite than `slack` is clipped.
    is_doubtful = (pixel.validity > MISSING) & (pixel.validity < USABLE)
    is_clipped = is_doubtful & ~is_definite(matrix + slack * channel_powers(matrix)[0], 0.0)
    matrix = when(is_clipped, lambda: relative(site.pixels, clipped(pixel.matrix), unit), matrix)
    is_hole = when(is_clipped, lambda: ~is_nearly_definite(pixel.matrix), np.False_)
    admit(site, pixel, Verdict(matrix, is_hole=is_hole, is_clipped=is_clipped, is_aside=np.False_))


def screen(canvas: Canvas, layout: Layout, surroundings: Surroundings, rank: int, constants: Constants) -> None:
    """Write the plane `level`, and set aside the point targets and the zeros that the local speckle cannot make."""
    sides = tuple(map(canvas.around, surroundings.sides))
    ring = canvas.around(surroundings.ring)
    uses = [STATUS, *span(DATA, canvas.packing.size), *range(layout.variance, layout.estimate)]
    canvas.run(_screen, surroundings.ring, uses, sides, ring, float(rank), layout, constants)


def _screen(
    site: Site, sides: tuple[Around, ...], ring: Around, rank: Value, layout: Layout, constants: Constants
) -> None:
    variances = read(site, layout.variance)
    ring_means, ring_most = _mean_and_most(site, ring)
    if are_powers(site.pixels.packing):
        write_planes(site, layout.level, _level(site, sides, ring_means, constants))
    else:
        variances = (variances[0] / rank,)
    offsets = read(site, layout.offset)
    is_target = _is_target(site, variances, added(ring_means, offsets), ring_most, constants)
    site[STATUS] = where(is_target, float(Status.FINE), site[STATUS])
    site[WEIGHT] = where(is_target, 0.0, site[WEIGHT])

    is_zero = (site[WEIGHT] > 0.0) & (site[VALIDITY] == MISSING)
    is_speckle = is_zero & ((sum(variances) > constants.zero_variance * len(variances)) | (sum(offsets) > 0.0))
    site[STATUS] = where(is_speckle, float(Status.FINE), site[STATUS])
    site[WEIGHT] = where(is_zero & ~is_speckle, 0.0, site[WEIGHT])


def _level(site: Site, sides: tuple[Around, ...], ring_means: Channels, constants: Constants) -> Channels:
    """Return the ring's mean, but not much more than its darkest side's: land must not set the level of water."""
    level = ring_means
    for side in sides:
        means, _ = _mean_and_most(site, side)
        level = each(lambda mean, least: np.minimum(constants.over_darkest_side * mean, least), means, level)
    return each(np.maximum, level, scaled(ring_means, constants.least_level))


def _mean_and_most(site: Site, around: Around) -> tuple[Channels, Channels]:
    """Return the mean size and the greatest of each channel's powers round a pixel."""

    def add(found: tuple[Value, Channels, Channels], other: Site, _: Value) -> tuple[Value, Channels, Channels]:
        count, sums, most = found
        sizes = tuple(map(abs, channel_powers(other.matrix(DATA))))
        return count + where(other[VALIDITY] > MISSING, 1.0, 0.0), added(sums, sizes), each(np.maximum, most, sizes)

    zeros = (0.0,) * channel_count(site.pixels.packing)
    count, sums, most = around.fold(site, add, (1e-9, zeros, zeros))
    return scaled(sums, 1.0 / count), most


def _is_target(site: Site, variances: Channels, means: Channels, brightest: Channels, constants: Constants) -> Value:
    """A point target outshines all round it. It is one scatterer and has no speckle, so it keeps its value."""
    found = np.False_
    powers = channel_powers(site.matrix(DATA))
    for power, variance, mean, most in zip(powers, variances, means, brightest, strict=True):
        deviation = np.sqrt(variance)
        by_chance = mean * (1.0 + constants.target_deviations * deviation + constants.target_tail * variance)
        stands_out = power > most * constants.target_contrast * (1.0 + deviation)
        found = (stands_out & (power > by_chance) & (most > 0.0)) | found
    return found
