"""The windowed average of one block: the kernel behind `smooth` and `covariance`."""

import enum
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from spdflow.kernels.averages import ARITHMETIC, Average
from spdflow.kernels.flow import Value, when, where
from spdflow.kernels.launch import Matrix, Pixels, batch_size, launch
from spdflow.kernels.neighbourhood import Neighbourhood, PlaneReader
from spdflow.kernels.planes import GRADE, Planes, flat_positions, mask_arguments, pixel_strides
from spdflow.kernels.screen import MISSING, UNUSABLE, USABLE, Rule, is_definite, mended
from spdflow.kernels.taps import Taps


class Status(enum.IntEnum):
    """What became of a pixel."""

    FINE = 0
    MISSING = 1
    FILLED = 2
    NOT_CONVERGED = 3


_TO_RAISE = 4  # Leaves the kernel as it is, and becomes FILLED once its eigenvalues are raised.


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


def filter_block(block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...], spec: Filter) -> np.ndarray:
    """Filter the `core` of a block (..., element) that includes its halo. The status is one more element."""
    packing, shape = spec.rule.packing, block.shape[:-1]
    first, end, step = np.array([part.indices(n) for part, n in zip(core, shape, strict=True)]).T
    along = _lane_axis(end - first)
    # Lanes hold neighbouring pixels, so along them a step is taken afterwards.
    thinned, step[along] = (*[slice(None)] * along, slice(None, None, step[along])), 1
    depth, size = np.array(spec.taps.depth), np.maximum(-((first - end) // step), 0)
    out = np.empty((*size, packing.size + 1), block.dtype)
    if not out.size:
        return out[thinned]
    across = [axis for axis in range(len(shape)) if axis != along]
    pad = np.maximum(np.stack([depth - first, end + depth - shape], axis=1), 0)
    planes = guide = Planes(block, mask, spec.rule, spec.average, pad, along)
    if spec.sharpness and spec.average.enter is not ARITHMETIC.enter:
        guide = Planes(block, mask, spec.rule, ARITHMETIC, pad, along)

    rows, source, target = tuple(size[across]), pixel_strides(shape), pixel_strides(tuple(size))
    start = planes.origin + first @ planes.strides
    batch = min(batch_size(packing), max(int(size.prod()), 8))
    launch(
        _filter, packing, (math.prod(rows), int(size[along])),
        block, flat_positions(rows, (source * step)[across], first @ source), int(source[along]), *mask_arguments(mask),
        out, flat_positions(rows, target[across]), int(target[along]),
        planes.array, guide.array, flat_positions(rows, (planes.strides * step)[across], start),
        planes.width, spec.taps.offsets @ planes.strides, spec.taps.weights, spec.taps.weights.size, spec.taps.candidates,
        np.empty(2 * spec.taps.weights.size * batch), batch,
        float(spec.tol), float(spec.rule.epsilon), float(spec.sharpness), float(spec.power_range), float(spec.fill_missing),
        average=spec.average, edges=bool(spec.sharpness), power=bool(spec.power_range),
    )  # fmt: skip

    out = out[thinned]
    to_raise = out[..., -1] == _TO_RAISE
    if to_raise.any():
        if not spec.keep_singular:
            out[to_raise, :-1] = mended(out[to_raise, :-1], np.full(to_raise.sum(), UNUSABLE), packing)
        out[to_raise, -1] = Status.FILLED
    return out


def _lane_axis(size: np.ndarray) -> int:
    """The last axis is the quickest to read, unless it is so short that lanes would stand empty."""
    long_enough = np.flatnonzero(size >= 32)
    return int(long_enough[-1] if long_enough.size else size.argmax())


def _filter(
    pixels: Pixels, block: Any, source_rows: Any, source_stride: Any, mask: Any, mask_stride: Any,
    out: Any, out_rows: Any, out_stride: Any,
    planes: Any, guide: Any, rows: Any, width: Any, offsets: Any, tap_weights: Any, count: Any, candidates: Any,
    scratch: Any, batch: Any, tol: Value, epsilon: Value, sharpness: Value, power_range: Value, fill_missing: Value,
    *, average: Average, edges: bool, power: bool,
) -> None:  # fmt: skip
    source, here = source_rows[pixels.row] + pixels.at * source_stride, rows[pixels.row] + pixels.column
    reader = PlaneReader(pixels, planes, here, width, offsets)
    own_grade = reader.plane(GRADE, 0)
    wanted = pixels.inside & ((own_grade > MISSING) | (mask[source * mask_stride] * fill_missing > 0.0))

    def compute() -> tuple[Matrix, Value]:
        around = Neighbourhood(reader, count, scratch, batch)
        edge_guide = PlaneReader(pixels, guide, here, width, offsets) if edges else None
        total = around.weigh(tap_weights, UNUSABLE if average.takes_unusable else USABLE, edge_guide, sharpness, power)
        found = wanted & (total > 0.0)
        result, converged = around.solve(average, found, candidates, tol, epsilon)
        if power:
            result = result * around.power_gain(result.trace(), power_range)
        status = where(own_grade == USABLE, float(Status.FINE), float(Status.FILLED))
        status = where(converged, status, float(Status.NOT_CONVERGED))
        if average.takes_unusable:
            status = where(is_definite(result, epsilon), status, float(_TO_RAISE))
        # Adding zero turns −0 into +0: a finished lane can change that sign while it waits for the others.
        return result.like([part + 0.0 for part in result.parts]), where(found, status, -1.0)

    result, status = when(wanted, compute, (pixels.identity, -1.0))
    found = status >= 0.0
    result = when(~found, lambda: pixels.load(block, source * pixels.packing.size), result)
    target = (out_rows[pixels.row] + pixels.at * out_stride) * (pixels.packing.size + 1)
    result.store(out, target)
    unfilled = where(own_grade > MISSING, float(_TO_RAISE), float(Status.MISSING))
    out[target + pixels.packing.size] = where(found, status, unfilled)
