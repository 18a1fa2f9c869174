"""Measure the speckle's variance near each pixel, for each channel.

Powers a and b of L looks have E[((a − b)/(a + b))²] = 1/(2L + 1). That contrast is bounded, so targets do no harm.
The ground adds to it in two ways that speckle does not: texture shows in all channels at once, and lines and edges
show more in pixels that lie further apart. The larger of the two is taken off.

A full matrix is scaled to a trace of 1, which leaves out its texture. The squared distance of two such shapes, over a
shape's impurity 1 − tr(X²), then falls with the looks in a known way.
"""

import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, each, scaled, where, zeros_like
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around, Canvas, span, write_planes
from spdflow.kernels.window.denoise.speckle import windows
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.correlation import Correlation, Speckle
from spdflow.kernels.window.denoise.speckle.layout import (
    Channels,
    Layout,
    Pairs,
    are_powers,
    clamped,
    read,
    shared_product,
)
from spdflow.kernels.window.planes import Rows, Site
from spdflow.kernels.window.taps import Taps

_WINDOW_TAPS = {1: 96, 2: 12, 3: 3}  # To each side, for so many axes: a few hundred pairs, for an error near 7%.
_MOST_WIDENING = 2  # Of that window, where neighbors share their speckle.
_MOST_ALIKE = 0.55  # Pixels whose speckle is more correlated than this differ too little to measure it by.
_LEAST_VARIANCE = 1e-10  # Float32's rounding.


class NoiseWindow(NamedTuple):
    """The pixels that each is paired with, and the window of the means. A pair's weight undoes its correlation."""

    near: Taps
    far: Taps
    window: windows.Window

    @classmethod
    def of(cls, spatial: np.ndarray, correlation: Correlation) -> "NoiseWindow":
        lags = correlation.lags_below(_MOST_ALIKE)
        ahead = np.diag(lags)[spatial]
        offsets = np.concatenate([ahead, -ahead])
        near, far = (Taps(apart, 1 / (1 - correlation.at(apart))) for apart in (offsets, 2 * offsets))
        taps = _WINDOW_TAPS.get(int(spatial.sum()), 2) * np.minimum(lags, _MOST_WIDENING)
        return cls(near, far, windows.bell(spatial, taps))

    @property
    def reads(self) -> list[Taps]:
        return [self.far, *self.window]


class _Scene(NamedTuple):
    variance: Value
    rank: Value
    pairs: Value  # How many pairs its variance counts for.
    unlike: Value  # One less the correlation of a near pair.


def measure(
    canvas: Canvas, layout: Layout, reach: NoiseWindow, pairs: Pairs, noise: Speckle, constants: Constants
) -> None:
    """Write the planes `variance`. The scene's variance stands in where a window has few pixels."""
    near = canvas.around(reach.near)
    uses = [*span(DATA, canvas.packing.size), *span(layout.scratch, _sum_count(canvas.packing))]
    if are_powers(canvas.packing):
        canvas.run(_compare_powers, reach.far, uses, near, canvas.around(reach.far), pairs, layout)
    else:
        canvas.run(_compare_shapes, reach.far, uses, near, layout.scratch)
    corrections = reach.near.weights
    pair_count = constants.scene_share * len(corrections)
    scene = _Scene(noise.variance, rank=float(noise.rank), pairs=pair_count, unlike=1 / corrections.mean())
    means = windows.begin_means(canvas, reach.window, first=layout.scratch, count=_sum_count(canvas.packing))
    canvas.run(_conclude, reach.window[-1], [*means.planes, layout.variance], means, scene, layout.variance, constants)


def measure_halves(
    canvas: Canvas,
    layout: Layout,
    reach: NoiseWindow,
    halves: np.ndarray,
    weights: np.ndarray,
    noise: Speckle,
    constants: Constants,
) -> None:
    """Lower the planes `variance` of a mean over dates to what its two halves show, which hold the same texture.

    `weights` says how many dates each pixel counts for. It is held in the first plane of `estimate`, and a half's
    variance in `level`, both of which are free until the averages begin.
    """
    window_halo = canvas.halo + windows.extent(reach.window).depth
    canvas.halo = window_halo
    first, second = (canvas.box.rows(half[None]) for half in halves)
    canvas.planes.view(layout.estimate)[...] = weights
    canvas.run(_compare_halves, None, [], first, second, layout)
    scene = _Scene(noise.variance, rank=float(noise.rank), pairs=1e-6, unlike=1.0)
    means = windows.begin_means(canvas, reach.window, first=layout.scratch, count=_sum_count(canvas.packing))
    canvas.run(_conclude, reach.window[-1], means.planes, means, scene, layout.level, constants)
    canvas.halo = window_halo
    canvas.run(_count_dates, None, [], first, second, layout)
    means = windows.begin_means(canvas, reach.window, first=layout.scratch, count=2)
    canvas.run(_take_lower, reach.window[-1], means.planes, means, layout, constants)


def _sum_count(packing: Packing) -> int:
    return 2 * packing.n + 2 if are_powers(packing) else 3


def _compare_halves(site: Site, first: Rows, second: Rows, layout: Layout) -> None:
    pixels = site.pixels
    a, b = (pixels.load(half.array, half.at(pixels)) for half in (first, second))
    if are_powers(pixels.packing):
        offsets = read(site, layout.offset)
        contrasts = each(contrast_of, added(a.parts, offsets), added(b.parts, offsets))
        squares = [contrast * contrast for contrast in contrasts]
        figures = (1.0, 0.0, *squares, *squares)
    else:
        figures = (1.0, _distance(_shape(a), _shape(b)), _impurity(_shape(a)))
    write_planes(site, layout.scratch, where(_has_halves(site, first, second), figures, zeros_like(figures)))


def _has_halves(site: Site, first: Rows, second: Rows) -> Value:
    total = first.array[first.at(site.pixels)] + second.array[second.at(site.pixels)]
    return (site[WEIGHT] > 0.0) & (abs(total) < math.inf)


def _count_dates(site: Site, first: Rows, second: Rows, layout: Layout) -> None:
    write_planes(
        site, layout.scratch, where(_has_halves(site, first, second), (1.0, 1.0 / site[layout.estimate]), (0.0, 0.0))
    )


def _take_lower(site: Site, means: windows.Means, layout: Layout, constants: Constants) -> None:
    count, reciprocals = means.at(site)

    def lower(by_neighbors: Value, of_half: Value) -> Value:
        of_one_date = where(count > 0.0, 0.5 * of_half * count / reciprocals, math.inf)
        of_whole = of_one_date / site[layout.estimate]
        are_copies = of_one_date < constants.least_new_speckle * by_neighbors
        return where(are_copies, by_neighbors, np.minimum(by_neighbors, of_whole))

    write_planes(site, layout.variance, each(lower, read(site, layout.variance), read(site, layout.level)))


def contrast_of(a: Value, b: Value) -> Value:
    """Return (a − b)/(a + b), or its like for powers of any sign. Two zeros are at the noise floor, and give 1."""
    total = abs(a) + abs(b)
    return where(total > 0.0, (a - b) / total, 1.0)


def _compare_powers(site: Site, near: Around, far: Around, pairs: Pairs, layout: Layout) -> None:
    """Sum over a pixel's pairs: their count, what the channels share, and each channel's near and far squares."""
    offsets = read(site, layout.offset)
    own = added(read(site, DATA), offsets)

    def add(sums: Channels, other: Site, correction: Value) -> Channels:
        contrasts = each(contrast_of, own, added(read(other, DATA), offsets))
        shared = shared_product(contrasts, pairs) if pairs else 0.0
        figures = scaled((shared, *(contrast * contrast for contrast in contrasts)), correction)
        return where(site[WEIGHT] * other[WEIGHT] > 0.0, added(sums, (1.0, *figures)), sums)

    zeros = (0.0,) * (2 + len(own))
    count, shared, *squares = near.fold(site, add, zeros)
    far_count, _, *far_squares = far.fold(site, add, zeros)
    as_many = where(far_count > 0.0, scaled(tuple(far_squares), count / far_count), tuple(squares))
    write_planes(site, layout.scratch, (count, shared, *squares, *as_many))


def _compare_shapes(site: Site, near: Around, target: Position) -> None:
    """Sum over a pixel's pairs: their count, half their squared distance, and the pixel's impurity."""
    shape = _shape(site.matrix(DATA))
    impurity = _impurity(shape)

    def add(sums: Channels, other: Site, correction: Value) -> Channels:
        distance = _distance(shape, _shape(other.matrix(DATA))) * correction
        return where(site[WEIGHT] * other[WEIGHT] > 0.0, added(sums, (1.0, distance, impurity)), sums)

    write_planes(site, target, near.fold(site, add, (0.0, 0.0, 0.0)))


def _shape(matrix: Matrix) -> Matrix:
    return matrix * (1.0 / matrix.trace())


def _distance(shape: Matrix, other: Matrix) -> Value:
    gap = shape - other
    return np.minimum(0.5 * gap.dot(gap), 1.0)


def _impurity(shape: Matrix) -> Value:
    return clamped(1.0 - shape.dot(shape))


def _conclude(site: Site, means: windows.Means, scene: _Scene, target: Position, constants: Constants) -> None:
    packing = site.pixels.packing
    count, *sums = means.at(site)
    figures = scaled(tuple(sums), 1.0 / (count + 1e-20))
    variances = []
    if are_powers(packing):
        shared, *squares = figures
        for near, far in zip(squares[: packing.n], squares[packing.n :], strict=True):
            ground = np.maximum(constants.texture_factor * shared, constants.growth_factor * (far - near))
            variances.append(variance_of_power(near, ground, scene.unlike, constants))
    else:
        distance, impurity = figures
        variances.append(_variance_of_shape(distance, impurity, rank=scene.rank, is_complex=packing.complex))
    trust = count / (count + scene.pairs)
    variances = [clamped(variance, _LEAST_VARIANCE, constants.most_variance) for variance in variances]
    write_planes(site, target, tuple(scene.variance + trust * (variance - scene.variance) for variance in variances))


def variance_of_power(square: Value, ground: Value, unlike: Value, constants: Constants) -> Value:
    """Return the variance for a mean square contrast, less the ground's part. Both were divided by `unlike`."""
    speckle = np.maximum(square - np.maximum(ground, 0.0), constants.least_speckle * square)
    return 2.0 * speckle / np.maximum(1.0 - speckle * unlike, 0.01)


def _variance_of_shape(distance: Value, impurity: Value, rank: Value, is_complex: bool) -> Value:
    """Return it exactly for a single look, and for any looks if the truth is a multiple of the identity."""
    per_look = 1.0 if is_complex else 2.0
    factor = 1.0 + per_look * (distance + impurity) / np.maximum(rank - 1.0, 1.0)
    return per_look * distance / (distance + factor * impurity)
