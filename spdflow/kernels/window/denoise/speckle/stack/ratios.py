"""Divide a date by the lasting image, and multiply it back.

Matrices are divided from both sides by the lasting one's symmetric root, so the channels' basis does not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.flow import when, where
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.matrix.validity import Rule, clipped, is_definite, is_present
from spdflow.kernels.window.denoise.passes import precision_for, relative
from spdflow.kernels.window.denoise.speckle.layout import channel_powers


class Divisor(NamedTuple):
    """The lasting image's root and its inverse, relative to the scene's `unit`. They are 1 where it has no data."""

    rule: Rule
    unit: np.ndarray
    root: np.ndarray
    inverse_root: np.ndarray

    @classmethod
    def of(cls, lasting: np.ndarray, rule: Rule, unit: np.ndarray) -> "Divisor":
        divisor = cls(rule, unit, root=np.empty_like(lasting), inverse_root=np.empty_like(lasting))
        launch(_take_roots, rule.packing, (1, math.prod(lasting.shape[:-1])), lasting, divisor)
        return divisor

    def divided(self, date: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a date's ratio, and that ratio's mean power, which is NaN where the date has no data."""
        ratio = np.empty(date.shape, date.dtype)
        power = np.empty(date.shape[:-1], date.dtype)
        precision = precision_for(date.dtype, self.rule.packing)
        launch(_divide, self.rule.packing, (1, power.size), date, self, ratio, power, precision=precision)
        return ratio, power

    def multiplied(self, ratio: np.ndarray, date: np.ndarray, core: tuple[slice, ...]) -> np.ndarray:
        """Return the date that a filtered ratio of the `core` stands for. A missing pixel stays as `date` has it."""
        result = date[core].copy()
        inner = self._replace(root=self.root[core], inverse_root=self.inverse_root[:0])
        launch(_multiply, self.rule.packing, (1, math.prod(ratio.shape[:-1])), ratio, inner, result)
        return result


def _take_roots(pixels: Pixels, lasting: Array, divisor: Divisor) -> None:
    at = pixels.at * pixels.packing.size
    matrix = pixels.load(lasting, at)
    matrix = where(is_definite(matrix, 0.0), matrix, pixels.identity)
    values, vectors = matrix.eigen()
    roots = [np.sqrt(abs(value)) for value in values]
    matrix.compose(roots, vectors).store(divisor.root, at)
    matrix.compose([1.0 / root for root in roots], vectors).store(divisor.inverse_root, at)


def _divide(pixels: Pixels, date: Array, divisor: Divisor, ratios: Array, powers: Array) -> None:
    at = pixels.at * pixels.packing.size
    matrix = pixels.load(date, at)
    ratio = relative(pixels, matrix, divisor.unit).between(pixels.load(divisor.inverse_root, at))
    ratio.store(ratios, at)
    channels = channel_powers(ratio)
    powers[pixels.at] = where(is_present(matrix, divisor.rule), sum(channels) * (1 / len(channels)), math.nan)


def _multiply(pixels: Pixels, ratios: Array, divisor: Divisor, out: Array) -> None:
    at = pixels.at * pixels.packing.size
    ratio = pixels.load(ratios, at)
    is_found = is_present(ratio, divisor.rule)
    result = pixels.load(divisor.unit, 0).whitener().color(ratio.between(pixels.load(divisor.root, at)))
    result = when(is_found & ~is_definite(result, divisor.rule.epsilon), lambda: clipped(result), result)
    # Adding zero turns −0 into +0: a finished lane can change that sign while it waits for the others.
    where(is_found, result.like([part + 0.0 for part in result.parts]), pixels.load(out, at)).store(out, at)
