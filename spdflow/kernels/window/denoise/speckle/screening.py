"""Decide which pixels take part in the speckle filter."""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, added, each, fold, scaled, when, where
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
)
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.layout import (
    Channels,
    Layout,
    are_powers,
    channel_count,
    channel_powers,
    read,
    write,
)
from spdflow.kernels.window.planes import VALIDITY, Pixel, Site
from spdflow.kernels.window.status import Status
from spdflow.kernels.window.taps import Taps, make_taps

_RAY_LENGTH = 4  # Where two pixels in five are zero, a ray this long misses all data once in forty times.


class Surroundings(NamedTuple):
    near: Taps
    ring: Taps  # Beyond a point target's own spread, and closed, so that a bright line crosses it.
    rays: Taps  # Along each axis and back, one after the other.

    @classmethod
    def of(cls, spatial: np.ndarray) -> "Surroundings":
        radius = 3 if spatial.sum() < 3 else 2
        box = make_taps((spatial * radius).tolist()).offsets
        ring = box[np.abs(box).max(axis=1) == radius]
        axes = np.eye(len(spatial), dtype=np.int64)[spatial]
        rays = np.concatenate([np.outer(np.arange(1, _RAY_LENGTH + 1), axis) for axis in (*axes, *-axes)])
        return cls(
            make_taps(spatial.astype(int).tolist()), Taps(ring, np.ones(len(ring))), Taps(rays, np.ones(len(rays)))
        )


def lay_out(site: Site, pixel: Pixel, unit: Array | Value, slack: Value, has_mask: bool, is_zero: Position) -> None:
    """Write a pixel's data, relative to the scene's unit. `is_zero` marks powers that are all zero."""
    matrix = relative(site.pixels, pixel.matrix, unit)
    if are_powers(matrix.packing):  # Less their thermal noise, powers may have any sign.
        size = matrix.like([abs(power) for power in matrix.diagonal()])
        admit(site, pixel, Verdict(size, is_hole=np.False_, is_clipped=np.False_, is_aside=np.False_))
        site.put_matrix(DATA, where(site[WEIGHT] > 0.0, matrix, site.pixels.identity * 0.0))
        is_included = pixel.is_masked_in if has_mask else site.pixels.inside
        site[is_zero] = where(is_included & (size.trace() == 0.0), 1.0, 0.0)
        return
    # A singular matrix is data like any other. Only one that is further from definite than `slack` is clipped.
    is_doubtful = (pixel.validity > MISSING) & (pixel.validity < USABLE)
    is_clipped = is_doubtful & ~is_definite(matrix + slack * channel_powers(matrix)[0], 0.0)
    matrix = when(is_clipped, lambda: relative(site.pixels, clipped(pixel.matrix), unit), matrix)
    is_hole = when(is_clipped, lambda: ~is_nearly_definite(pixel.matrix), np.False_)
    admit(site, pixel, Verdict(matrix, is_hole=is_hole, is_clipped=is_clipped, is_aside=np.False_))


def admit_zeros(canvas: Canvas, surroundings: Surroundings, is_zero: int) -> None:
    """Count a zero as data if data encloses it. A swath's border and a seam have zeros along some axis."""
    rays = surroundings.rays
    canvas.run(_admit_zero, rays, [is_zero], canvas.around(rays).offsets, len(rays.offsets) // _RAY_LENGTH, is_zero)


def _admit_zero(site: Site, offsets: Array, rays: Position, is_zero: Position) -> None:
    def add_ray(ray: Position, open_rays: Value) -> Value:
        def add(k: Position, total: Value) -> Value:
            return total + site.moved(offsets[ray * _RAY_LENGTH + k])[VALIDITY]

        return open_rays + where(fold(_RAY_LENGTH, add, 0.0) > MISSING, 0.0, 1.0)

    is_enclosed = when(site[is_zero] > 0.0, lambda: fold(rays, add_ray, 0.0) < 2.0, np.False_)
    site[WEIGHT] = where(is_enclosed, 1.0, site[WEIGHT])


def screen(canvas: Canvas, layout: Layout, surroundings: Surroundings, rank: int, constants: Constants) -> None:
    """Write the plane `level`, and set aside the point targets and the zeros that the local speckle cannot make."""
    near = canvas.around(surroundings.near)
    ring = canvas.around(surroundings.ring)
    uses = [STATUS, *span(DATA, canvas.packing.size), *range(layout.variance, layout.estimate)]
    canvas.run(_screen, surroundings.ring, uses, near, ring, float(rank), layout, constants)


def _screen(site: Site, near: Around, ring: Around, rank: Value, layout: Layout, constants: Constants) -> None:
    variances = read(site, layout.variance)
    level, _ = _mean_and_most(site, near)
    write(site, layout.level, level)
    if not are_powers(site.pixels.packing):
        variances = (variances[0] / rank,)
    is_target = _is_target(site, ring, variances, constants)
    site[STATUS] = where(is_target, float(Status.FINE), site[STATUS])
    site[WEIGHT] = where(is_target, 0.0, site[WEIGHT])

    is_zero = (site[WEIGHT] > 0.0) & (site[VALIDITY] == MISSING)
    is_speckle = is_zero & (sum(variances) > constants.zero_variance * len(variances))
    site[STATUS] = where(is_speckle, float(Status.FINE), site[STATUS])
    site[WEIGHT] = where(is_zero & ~is_speckle, 0.0, site[WEIGHT])


def _mean_and_most(site: Site, around: Around) -> tuple[Channels, Channels]:
    """Return the mean size and the greatest of each channel's powers round a pixel."""

    def add(found: tuple[Value, Channels, Channels], other: Site, _: Value) -> tuple[Value, Channels, Channels]:
        count, sums, most = found
        sizes = tuple(map(abs, channel_powers(other.matrix(DATA))))
        return count + where(other[VALIDITY] > MISSING, 1.0, 0.0), added(sums, sizes), each(np.maximum, most, sizes)

    zeros = (0.0,) * channel_count(site.pixels.packing)
    count, sums, most = around.fold(site, add, (1e-9, zeros, zeros))
    return scaled(sums, 1.0 / count), most


def _is_target(site: Site, ring: Around, variances: Channels, constants: Constants) -> Value:
    """A point target outshines all round it. It is one scatterer and has no speckle, so it keeps its value."""
    found = np.False_
    powers = channel_powers(site.matrix(DATA))
    for power, variance, mean, most in zip(powers, variances, *_mean_and_most(site, ring), strict=True):
        deviation = np.sqrt(variance)
        by_chance = mean * (1.0 + constants.target_deviations * deviation + constants.target_tail * variance)
        stands_out = power > most * constants.target_contrast * (1.0 + deviation)
        found = (stands_out & (power > by_chance) & (most > 0.0)) | found
    return found
