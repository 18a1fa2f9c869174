"""Divide a date by the lasting image, and multiply it back.

Matrices are divided from both sides by the lasting one's symmetric root, so the channels' basis does not matter.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.validity import Rule, clipped, is_definite, is_present
from spdflow.kernels.window.denoise.passes import precision_for, relative
from spdflow.kernels.window.denoise.speckle.layout import are_powers, channel_count, channel_powers
from spdflow.kernels.window.denoise.speckle.stack import likeness
from spdflow.kernels.window.denoise.speckle.stack.lasting import local_mean
from spdflow.kernels.window.status import Status

Region = tuple[slice, ...]


class Divisor(NamedTuple):
    """The lasting image, relative to the scene's `unit`. It is the identity where no date has data."""

    rule: Rule
    unit: np.ndarray
    root: np.ndarray
    inverse_root: np.ndarray
    powers: np.ndarray  # (channel, ...)
    textures: np.ndarray  # The powers over their smooth part.

    @classmethod
    def of(cls, lasting: np.ndarray, spatial: np.ndarray, rule: Rule, unit: np.ndarray) -> "Divisor":
        powers = np.empty((channel_count(rule.packing), *lasting.shape[:-1]), lasting.dtype)
        divisor = cls(rule, unit, np.empty_like(lasting), np.empty_like(lasting), powers, np.ones_like(powers))
        launch(_take_roots, rule.packing, (1, powers[0].size), lasting, divisor, powers[0].size)
        for power, texture in zip(powers, divisor.textures, strict=True):
            smooth = np.square(np.square(local_mean(np.sqrt(np.sqrt(power)), spatial, likeness.RADIUS)))
            np.divide(power, smooth, out=texture, where=power > 0)
        return divisor

    def cut(self, region: Region) -> "Divisor":
        roots = (self.root[region].copy(), self.inverse_root[region].copy())
        return Divisor(self.rule, self.unit, *roots, self.powers[:, *region].copy(), self.textures[:, *region].copy())

    def mean_ratio(self, date: np.ndarray) -> np.ndarray:
        """Return the mean power of a date's ratio. It is NaN where the date has no data."""
        power = np.empty(date.shape[:-1], date.dtype)
        self._launch(_write_mean_ratio, date, power)
        return power

    def divided(self, date: np.ndarray, lost_share: np.ndarray) -> np.ndarray:
        """Return a date's ratio to the lasting image without the share of its texture that the date lacks."""
        ratio = np.empty(date.shape, date.dtype)
        self._launch(_divide, date, lost_share, lost_share.size, ratio)
        return ratio

    def multiplied(self, filtered: np.ndarray, lost_share: np.ndarray, date: np.ndarray) -> np.ndarray:
        """Undo `divided` for a filtered ratio with its status. A missing pixel stays as `date` has it."""
        result = date.copy()
        self._launch(_multiply, filtered, lost_share, lost_share.size, result)
        return result

    def _launch(self, kernel: Callable[..., None], source: np.ndarray, *records: object) -> None:
        precision = precision_for(source.dtype, self.rule.packing)
        launch(
            kernel, self.rule.packing, (1, math.prod(source.shape[:-1])), self, source, *records, precision=precision
        )


def _take_roots(pixels: Pixels, lasting: Array, divisor: Divisor, total: Position) -> None:
    at = pixels.at * pixels.packing.size
    matrix = pixels.load(lasting, at)
    is_known = is_definite(matrix, 0.0)
    for channel, power in enumerate(channel_powers(matrix)):
        divisor.powers[pixels.at + total * channel] = where(is_known, power, 0.0)
    values, vectors = where(is_known, matrix, pixels.identity).eigen()
    roots = [np.sqrt(abs(value)) for value in values]
    matrix.compose(roots, vectors).store(divisor.root, at)
    matrix.compose([1.0 / root for root in roots], vectors).store(divisor.inverse_root, at)


def _ratio(pixels: Pixels, divisor: Divisor, matrix: Matrix) -> Matrix:
    inverse_root = pixels.load(divisor.inverse_root, pixels.at * pixels.packing.size)
    return relative(pixels, matrix, divisor.unit).between(inverse_root)


def _times_texture(pixels: Pixels, divisor: Divisor, matrix: Matrix, exponent: Value, total: Position) -> Matrix:
    def multiplied() -> Matrix:
        channels = range(channel_count(pixels.packing))
        factors = [np.exp(exponent * np.log(divisor.textures[pixels.at + total * channel])) for channel in channels]
        if are_powers(pixels.packing):
            return matrix.like([power * factor for power, factor in zip(matrix.parts, factors, strict=True)])
        return matrix * factors[0]

    return when(abs(exponent) > 0.0, multiplied, matrix)


def _write_mean_ratio(pixels: Pixels, divisor: Divisor, date: Array, powers: Array) -> None:
    matrix = pixels.load(date, pixels.at * pixels.packing.size)
    channels = channel_powers(_ratio(pixels, divisor, matrix))
    powers[pixels.at] = where(is_present(matrix, divisor.rule), sum(channels) * (1 / len(channels)), math.nan)


def _divide(pixels: Pixels, divisor: Divisor, date: Array, lost_shares: Array, total: Position, ratios: Array) -> None:
    at = pixels.at * pixels.packing.size
    ratio = _ratio(pixels, divisor, pixels.load(date, at))
    _times_texture(pixels, divisor, ratio, lost_shares[pixels.at], total).store(ratios, at)


def _multiply(
    pixels: Pixels, divisor: Divisor, filtered: Array, lost_shares: Array, total: Position, out: Array
) -> None:
    size = pixels.packing.size
    at = pixels.at * size
    is_found = ~(filtered[pixels.at * (size + 1) + size] == float(Status.MISSING))
    ratio = _times_texture(
        pixels, divisor, pixels.load(filtered, pixels.at * (size + 1)), -lost_shares[pixels.at], total
    )
    result = pixels.load(divisor.unit, 0).whitener().color(ratio.between(pixels.load(divisor.root, at)))
    result = when(is_found & ~is_definite(result, divisor.rule.epsilon), lambda: clipped(result), result)
    # Adding zero turns −0 into +0: a finished lane can change that sign while it waits for the others.
    where(is_found, result.like([part + 0.0 for part in result.parts]), pixels.load(out, at)).store(out, at)
