"""The windowed average of one block: the kernel behind `smooth` and `covariance`."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.launch import Columns, Pixels, launch, spare
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.vector.lanes import DOUBLE, SINGLE, Precision
from spdflow.kernels.matrix.averages import Average, as_it_is
from spdflow.kernels.matrix.quick_mean import LEAST_TOL, MOST_ELEMENTS, MOST_SAMPLES
from spdflow.kernels.matrix.validity import MISSING, UNUSABLE, USABLE, Rule, clip_eigenvalues, is_definite
from spdflow.kernels.window import median_start
from spdflow.kernels.window.neighborhood import Neighborhood, Window
from spdflow.kernels.window.planes import VALIDITY, Box, PlaneRows, Planes, Rows, lane_axis
from spdflow.kernels.window.separable import Sums, sum_windows
from spdflow.kernels.window.taps import Taps


class Status(enum.IntEnum):
    """What became of a pixel."""

    FINE = 0
    MISSING = 1
    FILLED = 2
    NOT_CONVERGED = 3


# Statuses that only the kernels see: to be raised and so FILLED, and not yet worked out (a hole is to be filled).
_TO_CLIP, _PENDING, _PENDING_HOLE = 4, 5, 6
_TAPS_A_PASS = 12  # What one more pass over the planes costs.


@dataclass(frozen=True)
class Filter:
    """All that decides a pixel's result, besides the pixels round it."""

    average: Average
    taps: Taps
    rule: Rule
    tol: float = 1e-5
    power_range: float = 0.0  # If set, the result takes the mean power of the samples within this factor of its own.
    keep_singular: bool = False  # Leave a result that is not positive definite as it is.
    fill_missing: bool = False
    with_status: bool = False  # The result has the status as one more element.


class _Job(NamedTuple):
    """What the kernel needs of a `Filter`. A `quick` pass leaves pending the pixels that it cannot vouch for."""

    average: Average
    tol: Value
    epsilon: Value
    power_range: Value | None
    quick: bool


def filter_block(block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...], spec: Filter) -> np.ndarray:
    """Filter the `core` of a block (..., element) that includes its halo."""
    core = tuple(slice(*part.indices(n)) for part, n in zip(core, block.shape, strict=False))
    size = [len(range(part.start, part.stop, part.step)) for part in core]
    out = np.empty((*size, spec.rule.packing.size + spec.with_status), block.dtype)
    if not out.size:
        return out
    if not (spec.average.median and median_start.keeps_pairs(spec.taps)):
        return _filter_core(block, mask, core, spec, False)
    for tile in median_start.tiles(core, spec.taps):
        box = tuple(slice(max(p.start - d, 0), p.stop + d) for p, d in zip(tile, spec.taps.depth, strict=True))
        out[_within(tile, core)] = _filter_core(
            block[box], None if mask is None else mask[box], _within(tile, box), spec, True
        )
    return out


def _within(inner: tuple[slice, ...], outer: tuple[slice, ...]) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start, 1) for a, b in zip(inner, outer, strict=True))


def _filter_core(
    block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...], spec: Filter, keeps_pairs: bool
) -> np.ndarray:
    packing, shape, taps, average = spec.rule.packing, block.shape[:-1], spec.taps, spec.average
    first, end, step = np.array([(part.start, part.stop, part.step) for part in core]).T
    along, is_summed = lane_axis(end - first), _is_quicker_by_axis(spec)
    # Lanes hold neighboring pixels, so along them a step is taken afterwards.
    thinned, step[along] = (*[slice(None)] * along, slice(None, None, step[along])), 1
    box, reach = Box(first, -((first - end) // step), step, along), np.array(taps.depth) * (3 if keeps_pairs else 1)
    quick, is_linear = _quick_precision(block, spec), average.geometry is None and average.enter is as_it_is
    around = Sums if is_summed else Neighborhood
    pad = (
        np.stack([reach, reach], axis=1)
        if is_summed
        else np.maximum(np.stack([reach - first, end + reach - shape], axis=1), 0)
    )
    planes = Planes(
        Box.whole(shape, along), pad, around.blank(packing, average).astype((quick or DOUBLE).info.dtype), packing
    )
    is_light = bool(quick) or is_linear
    planes.lay_out(block, mask, spec.rule, around.fill, average.enter, float(average.least_validity), is_light=is_light)
    if is_summed:
        sum_windows(planes, Sums.planes(packing, bool(spec.power_range)), taps.profiles)
    if average.median:
        pairs = median_start.pairs_in(planes, box, taps, packing) if keeps_pairs else None
        median_start.put_starts(planes, box, taps, packing, average, pairs, block.dtype == np.float32)

    out = np.empty((*box.size, packing.size + spec.with_status), block.dtype)
    status_rows = np.full((*box.size[box.across], box.shape[1] + spare(packing)), _PENDING, np.uint8)
    status = np.moveaxis(status_rows[..., : box.shape[1]], -1, along)
    if spec.fill_missing and mask is not None:
        status[mask[tuple(map(slice, first, end, step))]] = _PENDING_HOLE
    places = box.rows(block), planes.rows(box), Box.whole(box.size, along).rows(out)
    statuses = Columns(status_rows, status_rows.shape[-1])
    for precision, is_quick in [(quick, True), (DOUBLE, False)] if quick else [(DOUBLE, False)]:
        if (pending := status_rows[..., : box.shape[1]] >= _PENDING).any():
            window = None if is_summed else Window.of(taps, planes, packing, precision)
            job = _Job(average, float(spec.tol), spec.rule.epsilon, spec.power_range or None, is_quick)
            records = *places, window, job, statuses
            launch(
                _filter,
                packing,
                box.shape,
                *records,
                precision=precision,
                is_light=is_quick or is_linear,
                wanted=pending,
            )
    return _finished(out[thinned], status[thinned], spec)


def _finished(out: np.ndarray, status: np.ndarray, spec: Filter) -> np.ndarray:
    packing = spec.rule.packing
    if (to_clip := status == _TO_CLIP).any():
        status[to_clip] = Status.FILLED
        if not spec.keep_singular:
            spoilt = out[to_clip, : packing.size]
            out[to_clip, : packing.size] = clip_eigenvalues(spoilt, np.full(len(spoilt), UNUSABLE), packing)
    if spec.with_status:
        out[..., -1] = status
    return out


def _is_quicker_by_axis(spec: Filter) -> bool:
    passes = sum(len(profile) > 1 for profile in spec.taps.profiles)
    return spec.average.geometry is None and passes > 1 and len(spec.taps.weights) > _TAPS_A_PASS * passes


def _quick_precision(block: np.ndarray, spec: Filter) -> Precision | None:
    """That in which `quick_mean` is worth a try. Its bound for float32 is for short sums of small matrices."""
    if not (spec.average.has_quick_mean and spec.rule.packing.fits_lanes):
        return None
    is_short = len(spec.taps.weights) <= MOST_SAMPLES and spec.tol >= LEAST_TOL
    return SINGLE if is_short and spec.rule.packing.size <= MOST_ELEMENTS and block.dtype == np.float32 else DOUBLE


def _filter(
    pixels: Pixels, source: Rows, planes: PlaneRows, out: Rows, window: Window | None, job: _Job, statuses: Columns
) -> None:
    """Work out the pixels that are pending. With no window, the planes hold its sums."""
    site, before, average = planes.site(pixels), statuses.get(pixels, pixels.row), job.average
    own_validity, pending = site[VALIDITY], pixels.inside & (before >= _PENDING)
    wanted = pending & ((own_validity > MISSING) | (before == _PENDING_HOLE))

    def compute() -> tuple[Matrix, Value]:
        with_power = job.power_range is not None
        around = Sums(site) if window is None else Neighborhood(site, window, average.least_validity, with_power)
        found = wanted & (around.weight > 0.0)
        if job.quick and isinstance(around, Neighborhood):
            result, converged = around.quick_mean(found, job.tol)
        else:
            result, converged = around.solve(average, found, job.tol, job.epsilon)
        if with_power:
            result = result * around.power_gain(result.trace(), job.power_range)
        status = where(own_validity == USABLE, float(Status.FINE), float(Status.FILLED))
        status = where(converged, status, before if job.quick else float(Status.NOT_CONVERGED))
        if average.takes_unusable:
            status = where(is_definite(result, job.epsilon), status, float(_TO_CLIP))
        # Adding zero turns −0 into +0: a finished lane can change that sign while it waits for the others.
        return result.like([part + 0.0 for part in result.parts]), where(found, status, -1.0)

    def store() -> None:
        result, status = when(wanted, compute, (pixels.identity, -1.0))
        found, target = status >= 0.0, out.at(pixels)
        result = when(pending & ~found, lambda: pixels.load(source.array, source.at(pixels)), result)
        when(pixels.inside & ~pending, lambda: pixels.load(out.array, target), result).store(out.array, target)
        # A quick pass may have lost a Gaussian's faintest weights.
        unfilled = where(
            wanted & job.quick, before, where(own_validity > MISSING, float(_TO_CLIP), float(Status.MISSING))
        )
        statuses.put(pixels, pixels.row, where(pending, where(found, status, unfilled), before))

    when(pending, store, None)
