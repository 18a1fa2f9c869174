"""From the samples round a pixel to how far its own statistic stands out.

The null is a gamma distribution with the samples' mean and dispersion. So it holds for speckle that lasts from date to
date, for powers that are correlated and for looks that vary, with no model of any of them.
"""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added, each, scaled, where
from spdflow.kernels.series.local.constants import Constants
from spdflow.kernels.series.local.layout import Layout, channel_freedom, moment_count, write_or_clear
from spdflow.kernels.series.local.samples import Moments, channel_pairs
from spdflow.kernels.window.denoise.passes import Around, Canvas, read_planes, span, write_planes
from spdflow.kernels.window.denoise.speckle import windows
from spdflow.kernels.window.denoise.speckle.layout import Channels, are_powers, channel_count, read
from spdflow.kernels.window.planes import Site

_WILSON_HILFERTY = 1 / 9  # The variance of a gamma variable's cube root, times its shape.


class Scale(NamedTuple):
    """What the test needs besides the samples."""

    scene_noise: Value  # A channel's mean statistic per degree of freedom, at the scene's looks.
    split_quantile: Value  # Of the normal distribution, for the chance at which a further change counts.


def judge(canvas: Canvas, layout: Layout, window: windows.Window, scale: Scale, constants: Constants) -> int:
    """Write each pixel's result, and return the first of its planes.

    They hold the deviations of a normal distribution with the same tail, the price of one more run of dates, and the
    channels' weights. The price is in the statistic that those weights give.
    """
    count = moment_count(canvas.packing)
    source, target, spare = layout.moments, layout.scratch, layout.scratch + count
    for taps in window:
        around = canvas.around(taps)
        around = around._replace(weights=around.weights / around.weights.max())
        canvas.run(_sum_alike, taps, span(source, count), around, layout, source, target, constants)
        source, target, spare = target, spare, target
    canvas.run(_conclude, None, span(source, count), layout, source, target, scale, constants)
    return target


def _sum_alike(
    site: Site, around: Around, layout: Layout, source: Position, target: Position, constants: Constants
) -> None:
    """Sum along one axis. A river's noise is not its banks', so a pixel of another brightness counts less."""
    count = moment_count(site.pixels.packing)
    brightness = site[layout.brightness]

    def add(sums: Channels, other: Site, weight: Value) -> Channels:
        distance = (other[layout.brightness] - brightness) * (1.0 / constants.unlike)
        square = distance * distance
        likeness = np.maximum(1.0 / (1.0 + square * square), constants.least_likeness)
        return added(sums, scaled(read_planes(other, source, count), weight * likeness))

    write_or_clear(site, target, site[layout.freedom] > 0.0, around.fold(site, add, (0.0,) * count))


def _conclude(
    site: Site, layout: Layout, source: Position, target: Position, scale: Scale, constants: Constants
) -> None:
    packing = site.pixels.packing
    channels = channel_count(packing)
    # Without the pixel's own sample, which would raise the threshold just where it is high.
    with_own, own = (read_planes(site, first, moment_count(packing)) for first in (source, layout.moments))
    sums = Moments.from_flat(each(lambda a, b: np.maximum(a - b, 1e-30), with_own, own), channels)
    products = dict(zip(channel_pairs(channels), sums.products, strict=True))
    lacking = np.maximum(constants.enough_freedom - sums.freedom, 0.0)
    noises = [(products[c, c] + lacking * scale.scene_noise) / (sums.freedom + lacking) for c in range(channels)]
    weights = tuple(1.0 / (channels * np.maximum(noise, constants.least_noise)) for noise in noises)

    # A dispersion is the relative variance of a statistic's cube root. Speckle's falls with the degrees of freedom.
    of_speckle = 2 * _WILSON_HILFERTY / (channel_freedom(packing) * channels)
    expected = of_speckle * sums.weight / sums.freedom
    is_measured = (sums.weight > constants.enough_freedom) & (sum(noises) > channels * constants.least_noise)
    found = _dispersion(sums, channels) - expected
    # Speckle's own stands until the samples clearly differ from it: a non-negative garrote (Breiman, 1995).
    by_chance = constants.dispersion_error * expected * expected / sums.weight
    is_lifted = sum(read(site, layout.offset)) > 0.0 if are_powers(packing) else np.False_
    factor = where(is_lifted, constants.over_clipped, constants.over_trimmed)
    excess = where(is_measured & (found * found > by_chance), factor * (found - by_chance / found), 0.0)

    freedom = site[layout.freedom]
    statistic = sum(weight * part for weight, part in zip(weights, read(site, layout.statistic), strict=True))
    of_looks = constants.scaled_share * np.maximum(excess, 0.0)
    of_gamma = np.maximum(of_speckle / freedom + excess - of_looks, constants.least_dispersion * of_speckle / freedom)
    error_of_noise = of_speckle / (sums.freedom + lacking)
    deviations = _deviations(statistic / freedom, of_gamma, of_looks + error_of_noise)

    usual_root = 1.0 - of_speckle + scale.split_quantile * of_speckle**0.5
    spread = np.sqrt(of_speckle + np.maximum(excess, 0.0) * usual_root * usual_root)
    root = 1.0 - of_speckle + scale.split_quantile * spread
    write_planes(site, target, (deviations, root * root * root, *weights))


def _dispersion(sums: Moments, channels: int) -> Value:
    """Return the dispersion of the channels' weighted sum, from the moments of their square roots."""
    products = dict(zip(channel_pairs(channels), sums.products, strict=True))
    total = 0.0
    for (a, b), product in products.items():
        covariance = product - sums.roots[a] * sums.roots[b] / sums.freedom
        share = covariance / np.sqrt(products[a, a] * products[b, b] + 1e-30)
        # For a gamma variable of shape s, the share is 1/(4s + 1/2 + 0.6 share), within 2% of s from s = 1/2 on.
        inverse_shape = 4.0 * share / np.maximum(1.0 - 0.5 * share - 0.6 * share * share, 0.25)
        total = total + (1.0 if a == b else 2.0) * inverse_shape
    return total * (_WILSON_HILFERTY / channels**2)


def _deviations(ratio: Value, of_gamma: Value, of_scale: Value) -> Value:
    """Return Paulson's (1942) normal deviate of an F ratio, given the dispersions of its two parts."""
    root = np.exp(np.log(np.maximum(ratio, 1e-30)) * (1 / 3))
    of_scale = np.minimum(of_scale, 0.04)  # An F ratio with more has no mean.
    root = root * np.exp(np.log(1.0 - of_scale / _WILSON_HILFERTY) * (-1 / 3))
    return (root * (1.0 - of_scale) - 1.0 + of_gamma) / np.sqrt(of_gamma + of_scale * root * root)
