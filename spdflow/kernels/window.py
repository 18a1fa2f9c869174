"""The windowed average of one block: the kernel behind `smooth` and `covariance`."""

import enum
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from spdflow.kernels.averages import ARITHMETIC, Average
from spdflow.kernels.flow import Value, when, where
from spdflow.kernels.geometry import Bhattacharyya
from spdflow.kernels.launch import Matrix, Pixels, batch_size, launch, spare
from spdflow.kernels.neighbourhood import Neighbourhood, PlaneReader
from spdflow.kernels.planes import GRADE, Planes, flat_positions, pixel_strides
from spdflow.kernels.quick_mean import LEAST_TOL, MOST_SAMPLES, quick_mean
from spdflow.kernels.screen import MISSING, UNUSABLE, USABLE, Rule, is_definite, mended
from spdflow.kernels.taps import Taps
from spdflow.kernels.vector.lanes import DOUBLE, SINGLE


class Status(enum.IntEnum):
    """What became of a pixel."""

    FINE = 0
    MISSING = 1
    FILLED = 2
    NOT_CONVERGED = 3


# Statuses that only the kernels see: to be raised and so FILLED, and not yet worked out (a hole is to be filled).
_TO_RAISE, _PENDING, _PENDING_HOLE = 4, 5, 6


@dataclass(frozen=True)
class Filter:
    """All that decides a pixel's result, besides the pixels round it."""

    average: Average
    taps: Taps
    rule: Rule
    tol: float = 1e-5
    sharpness: float = 0.0  # Weights fall as exp(−sharpness d²), for d the Bhattacharyya distance to the centre.
    power_range: float = 0.0  # If set, the result takes the mean power of the samples within this factor of its own.
    keep_singular: bool = False  # Leave a result that is not positive definite as it is.
    fill_missing: bool = False
    with_status: bool = False  # The result has the status as one more element.


def filter_block(block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...], spec: Filter) -> np.ndarray:
    """Filter the `core` of a block (..., element) that includes its halo."""
    packing, shape, taps = spec.rule.packing, block.shape[:-1], spec.taps
    first, end, step = np.array([part.indices(n) for part, n in zip(core, shape, strict=True)]).T
    along = _lane_axis(end - first)
    # Lanes hold neighbouring pixels, so along them a step is taken afterwards.
    thinned, step[along] = (*[slice(None)] * along, slice(None, None, step[along])), 1
    depth, size = np.array(taps.depth), np.maximum(-((first - end) // step), 0)
    out = np.empty((*size, packing.size + spec.with_status), block.dtype)
    if not out.size:
        return out[thinned]
    across = [axis for axis in range(len(shape)) if axis != along]
    pad = np.maximum(np.stack([depth - first, end + depth - shape], axis=1), 0)
    is_quick = _suits_single_precision(block, spec)
    planes = guide = Planes(block, mask, spec.rule, spec.average, pad, along, np.float32 if is_quick else float)
    if spec.sharpness and spec.average.enter is not ARITHMETIC.enter:
        guide = Planes(block, mask, spec.rule, ARITHMETIC, pad, along)
    status_rows = np.full((*size[across], size[along] + spare(packing)), _PENDING, np.uint8)
    status = np.moveaxis(status_rows[..., : size[along]], -1, along)
    if spec.fill_missing and mask is not None:
        status[mask[tuple(map(slice, first, end, step))]] = _PENDING_HOLE

    rows, source, target = tuple(size[across]), pixel_strides(shape) * packing.size, pixel_strides(out.shape)[:-1]
    start = planes.origin + first @ planes.strides
    batch = min(batch_size(packing), max(int(size.prod()), spare(packing)))
    for precision in (SINGLE, DOUBLE) if is_quick else (DOUBLE,):
        if status.max() >= _PENDING:
            launch(
                _filter, packing, (math.prod(rows), int(size[along])),
                block, flat_positions(rows, (source * step)[across], first @ source), int(source[along]),
                out, flat_positions(rows, target[across]), int(target[along]), status_rows, status_rows.shape[-1],
                planes.array, guide.array, flat_positions(rows, (planes.strides * step)[across], start), planes.width,
                taps.offsets @ planes.strides, taps.weights.astype(precision.info.dtype), len(taps.weights),
                taps.candidates, np.empty(2 * len(taps.weights) * batch, precision.info.dtype), batch,
                *map(float, (spec.tol, spec.rule.epsilon, spec.sharpness, spec.power_range)),
                average=spec.average, edges=bool(spec.sharpness), power=bool(spec.power_range),
                precision=precision, quick=precision is SINGLE,
            )  # fmt: skip

    out, status = out[thinned], status[thinned]
    if (to_raise := status == _TO_RAISE).any():
        status[to_raise] = Status.FILLED
        if not spec.keep_singular:
            out[to_raise, : packing.size] = mended(
                out[to_raise, : packing.size], np.full(to_raise.sum(), UNUSABLE), packing
            )
    if spec.with_status:
        out[..., -1] = status
    return out


def _suits_single_precision(block: np.ndarray, spec: Filter) -> bool:
    """Whether `quick_mean` is worth a try. Edge weights need double precision, and so do long sums."""
    is_mean = spec.average.geometry is Bhattacharyya and not spec.average.median
    is_short = len(spec.taps.weights) <= MOST_SAMPLES and spec.tol >= LEAST_TOL
    return is_mean and is_short and block.dtype == np.float32 and spec.rule.packing.is_small and not spec.sharpness


def _lane_axis(size: np.ndarray) -> int:
    """The last axis is the quickest to read, unless it is so short that lanes would stand empty."""
    long_enough = np.flatnonzero(size >= 32)
    return int(long_enough[-1] if long_enough.size else size.argmax())


def _filter(
    pixels: Pixels, block: Any, source_rows: Any, source_stride: Any,
    out: Any, out_rows: Any, out_stride: Any, statuses: Any, status_width: Any,
    planes: Any, guide: Any, rows: Any, width: Any, offsets: Any, tap_weights: Any, count: Any, candidates: Any,
    scratch: Any, batch: Any, tol: Value, epsilon: Value, sharpness: Value, power_range: Value,
    *, average: Average, edges: bool, power: bool, quick: bool,
) -> None:  # fmt: skip
    """Work out the pixels that are pending. A `quick` pass leaves pending those that it cannot vouch for."""
    here, status_at = rows[pixels.row] + pixels.column, pixels.row * status_width + pixels.column
    reader, before = PlaneReader(pixels, planes, here, width, offsets), statuses[status_at]
    own_grade, pending = reader.plane(GRADE, 0), pixels.inside & (before >= _PENDING)
    wanted = pending & ((own_grade > MISSING) | (before == _PENDING_HOLE))

    def compute() -> tuple[Matrix, Value]:
        around = Neighbourhood(reader, count, scratch, batch)
        edge_guide = PlaneReader(pixels, guide, here, width, offsets) if edges else None
        total = around.weigh(tap_weights, UNUSABLE if average.takes_unusable else USABLE, edge_guide, sharpness, power)
        found = wanted & (total > 0.0)
        result, converged = (
            quick_mean(around, found, tol) if quick else around.solve(average, found, candidates, tol, epsilon)
        )
        if power:
            result = result * around.power_gain(result.trace(), power_range)
        status = where(own_grade == USABLE, float(Status.FINE), float(Status.FILLED))
        status = where(converged, status, before if quick else float(Status.NOT_CONVERGED))
        if average.takes_unusable:
            status = where(is_definite(result, epsilon), status, float(_TO_RAISE))
        # Adding zero turns −0 into +0: a finished lane can change that sign while it waits for the others.
        return result.like([part + 0.0 for part in result.parts]), where(found, status, -1.0)

    def store() -> None:
        result, status = when(wanted, compute, (pixels.identity, -1.0))
        found, target = status >= 0.0, out_rows[pixels.row] + pixels.at * out_stride
        result = when(
            pending & ~found, lambda: pixels.load(block, source_rows[pixels.row] + pixels.at * source_stride), result
        )
        when(pixels.inside & ~pending, lambda: pixels.load(out, target), result).store(out, target)
        # A quick pass may have lost a Gaussian's faintest weights.
        unfilled = where(wanted & quick, before, where(own_grade > MISSING, float(_TO_RAISE), float(Status.MISSING)))
        statuses[status_at] = where(pending, where(found, status, unfilled), before)

    when(pending, store, None)
