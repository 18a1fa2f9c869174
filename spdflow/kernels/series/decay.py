"""Fit log S = design · x to each voxel's signals, by least squares that is weighted with S² again and again.

A signal that has decayed to the noise floor looks far too strong, and weighting by it confirms the error. So the first
fit takes the low b-values alone, and from then on a signal weighs what the fit predicts for it.
"""

import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, when, where
from spdflow.kernels.backend.launch import Pixels, batch_size, launch
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.small import Small, solved

_REWEIGHTINGS = 2
_LIGHTEST, _HEAVIEST = -25.0, 4.0  # Logarithms of a weight, over that of the voxel's strongest signal.


class _Design(NamedTuple):
    rows: Array  # For each volume: its row, the packed product of that with itself, and 1 if the first fit takes it.
    volumes: Position
    normal: Packing  # Of the normal equations.
    unit: Value


def fitted(signals: np.ndarray, design: np.ndarray, is_low: np.ndarray, unit: float) -> np.ndarray:
    """All but the last coefficient, over `unit`, for float signals (voxels, volumes). Zero with no positive signal."""
    normal, one = Packing(design.shape[1]), Packing(1)
    rows = np.column_stack([design, normal.pack(design[:, :, None] * design[:, None]), is_low])
    out, scratch = np.empty((len(signals), normal.n - 1), signals.dtype), np.empty((len(design), batch_size(one)))
    records = signals, _Design(rows, len(design), normal, float(unit)), scratch, batch_size(one), out
    launch(_fit, one, (1, len(signals)), *records)
    return out


def _fit(pixels: Pixels, signals: Array, design: _Design, logs: Array, lanes: Position, out: Array) -> None:
    n, size, first = design.normal.n, design.normal.size, pixels.at * design.volumes

    def note(k: Position, found: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        logs[pixels.lane + k * lanes] = signal = signals[first + k]
        weakest = where((signal > 0.0) & (signal < found[0]), signal, found[0])
        return weakest, np.maximum(found[1], signal), found[2] + signal * 0.0

    weakest, strongest, nothing = fold(design.volumes, note, (math.inf, 0.0, 0.0))  # `nothing` is NaN if a signal is.

    def take_log(k: Position, _: None) -> None:
        # A reading of zero or less has no logarithm: it counts as the voxel's weakest positive one.
        logs[pixels.lane + k * lanes] = np.log(np.maximum(logs[pixels.lane + k * lanes], weakest) * (1.0 / strongest))

    def solve(before: tuple[Value, ...] | None) -> tuple[Value, ...]:
        def add(k: Position, sums: tuple[Value, ...]) -> tuple[Value, ...]:
            log, row = logs[pixels.lane + k * lanes], [design.rows[k * (n + size + 1) + i] for i in range(n + size + 1)]
            expected = log if before is None else sum(x * term for x, term in zip(before, row, strict=False))
            weight = np.exp(np.minimum(np.maximum(2.0 * expected, _LIGHTEST), _HEAVIEST))
            weight = weight * row[-1] if before is None else weight
            factors = [weight * log] * n + [weight] * size
            return tuple(total + factor * term for total, factor, term in zip(sums, factors, row, strict=False))

        sums = fold(design.volumes, add, (0.0,) * (n + size))
        return tuple(solved(*Small(design.normal, sums[n:]).ldl(), sums[:n]))

    def fit() -> tuple[Value, ...]:
        fold(design.volumes, take_log, None)
        return fold(_REWEIGHTINGS, lambda _, before: solve(before), solve(None))

    found = when(strongest > 0.0, fit, (0.0,) * n)
    out.store_rows(pixels.at * (n - 1), [x / design.unit + nothing for x in found[:-1]])
