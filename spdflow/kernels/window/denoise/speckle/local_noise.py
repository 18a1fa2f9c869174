"""Measure the speckle's variance near each pixel, for each channel.

Powers a and b of L looks have E[((a − b)/(a + b))²] = 1/(2L + 1). That ratio is bounded, so an edge or a target moves
it little. Texture adds to it, but texture shows in all channels at once, and what they share is taken off.

A full matrix is scaled to a trace of 1, which leaves out its texture. The squared distance of two such shapes, over a
shape's impurity 1 − tr(X²), then falls with the looks in a known way.
"""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, each, scaled, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around, Canvas, span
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
    shared_product,
    write,
)
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps

_WINDOW_TAPS = {1: 96, 2: 12, 3: 3}  # To each side, for so many axes: a few hundred pairs, for an error near 7%.
_MOST_WIDENING = 2  # Of that window, where neighbors share their speckle.
_MOST_ALIKE = 0.55  # Pixels whose speckle is more correlated than this differ too little to measure it by.
_LEAST_VARIANCE = 1e-10  # Float32's rounding.


class NoiseWindow(NamedTuple):
    neighbors: Taps  # To each side along each axis. A weight undoes the pair's correlation.
    further: Taps
    window: windows.Window

    @classmethod
    def of(cls, spatial: np.ndarray, correlation: Correlation) -> "NoiseWindow":
        lags = correlation.lags_below(_MOST_ALIKE)
        ahead = np.diag(lags)[spatial]
        offsets = np.concatenate([ahead, -ahead])
        window = windows.bell(spatial, taps=_WINDOW_TAPS.get(int(spatial.sum()), 2) * np.minimum(lags, _MOST_WIDENING))
        return cls(
            Taps(offsets, 1 / (1 - correlation.at(offsets))),
            Taps(2 * offsets, 1 / (1 - correlation.at(2 * offsets))),
            window,
        )

    def between_twins(self) -> "NoiseWindow":
        """Return it for pairs of a pixel and the next along the first axis."""
        twin = Taps(np.eye(1, self.neighbors.offsets.shape[1], dtype=np.int64), np.ones(1))
        return self._replace(neighbors=twin, further=twin)

    @property
    def reads(self) -> list[Taps]:
        return [self.further, *self.window]


class _Prior(NamedTuple):
    """The scene's figures."""

    variance: Value
    rank: Value
    pairs: Value  # How many pairs they count for.
    unlike: Value  # One less the correlation of a pair.


def measure(
    canvas: Canvas, layout: Layout, where_: NoiseWindow, pairs: Pairs, variance: float, rank: int, constants: Constants
) -> None:
    """Write the planes `variance` and `floor`. The scene's `variance` stands in where a window has few pixels."""
    count = 3 * channel_count(canvas.packing) + 2
    uses = [*span(DATA, canvas.packing.size), *span(layout.scratch, count)]
    canvas.run(
        _compare,
        where_.further,
        uses,
        canvas.around(where_.neighbors),
        canvas.around(where_.further),
        pairs,
        layout.scratch,
    )
    means = windows.begin_means(canvas, where_.window, first=layout.scratch, count=count)
    corrections = where_.neighbors.weights
    prior = _Prior(
        variance, rank=float(rank), pairs=constants.prior_pairs * len(corrections), unlike=1 / corrections.mean()
    )
    uses = [*means.planes, *range(layout.variance, layout.level)]
    canvas.run(_conclude, where_.window[-1], uses, means, prior, layout, constants)


def _compare(site: Site, neighbors: Around, further: Around, pairs: Pairs, target: Position) -> None:
    """Sum over a pixel's pairs: their count, what the channels share, and two figures for each channel."""
    own = site.matrix(DATA)

    def add(sums: Channels, other: Site, correction: Value) -> Channels:
        if are_powers(own.packing):
            figures = _of_powers(own, other.matrix(DATA), pairs, correction)
        else:
            figures = _of_shapes(own, other.matrix(DATA), correction)
        is_pair = site[WEIGHT] * other[WEIGHT] > 0.0
        return where(is_pair, added(sums, (1.0, *figures)), sums)

    channels = channel_count(own.packing)
    near = neighbors.fold(site, add, (0.0,) * (2 * channels + 2))
    far = further.fold(site, add, (0.0,) * (2 * channels + 2))
    write(
        site,
        target,
        (*near, *where(far[0] > 0.0, scaled(far[2 : 2 + channels], near[0] / far[0]), near[2 : 2 + channels])),
    )


def contrast_of(a: Value, b: Value) -> Value:
    """Return (a − b)/(a + b), or its like for powers of any sign. Two zeros are at the noise floor, and give 1."""
    total = abs(a) + abs(b)
    return where(total > 0.0, (a - b) / total, 1.0)


def _of_powers(own: Matrix, other: Matrix, pairs: Pairs, correction: Value) -> Channels:
    contrasts = each(contrast_of, own.parts, other.parts)
    shared = shared_product(contrasts, pairs) if pairs else 0.0
    squares = (contrast * contrast for contrast in contrasts)
    negative_parts = (np.maximum(-power, 0.0) for power in own.diagonal())
    return *scaled((shared, *squares), correction), *negative_parts


def _of_shapes(own: Matrix, other: Matrix, correction: Value) -> Channels:
    shape = own * (1.0 / own.trace())
    gap = shape - other * (1.0 / other.trace())
    return 0.0, np.minimum(0.5 * gap.dot(gap), 1.0) * correction, clamped(1.0 - shape.dot(shape))


def _conclude(site: Site, means: windows.Means, prior: _Prior, layout: Layout, constants: Constants) -> None:
    packing = site.pixels.packing
    count, *sums = means.at(site)
    shared, *figures = scaled(tuple(sums), 1.0 / (count + 1e-20))
    channels = channel_count(packing)
    if are_powers(packing):
        variances = [
            variance_of_power(
                square,
                np.maximum(shared, (far - square) * constants.growth_factor / constants.texture_factor),
                prior.unlike,
                constants,
            )
            for square, far in zip(figures[:channels], figures[2 * channels :])
        ]
        floors = scaled(tuple(figures[channels : 2 * channels]), constants.floor_share)
    else:
        variances = [_variance_of_shape(*figures[:2], rank=prior.rank, is_complex=packing.complex)]
        floors = (0.0,)
    trust = count / (count + prior.pairs)
    variances = [clamped(variance, _LEAST_VARIANCE, constants.most_variance) for variance in variances]
    write(site, layout.variance, tuple(prior.variance + trust * (own - prior.variance) for own in variances))
    write(site, layout.floor, floors)


def variance_of_power(square: Value, shared: Value, unlike: Value, constants: Constants) -> Value:
    """Return the variance for a mean square contrast that was divided by `unlike`, one less its pairs' correlation."""
    texture = constants.texture_factor * np.maximum(shared, 0.0)
    speckle = np.maximum(square - texture, constants.least_speckle * square)
    return 2.0 * speckle / np.maximum(1.0 - speckle * unlike, 0.01)


def _variance_of_shape(distance: Value, impurity: Value, rank: Value, is_complex: bool) -> Value:
    """Exact for a single look, and for any looks if the truth is a multiple of the identity."""
    per_look = 1.0 if is_complex else 2.0
    factor = 1.0 + per_look * (distance + impurity) / np.maximum(rank - 1.0, 1.0)
    return per_look * distance / (distance + factor * impurity)
