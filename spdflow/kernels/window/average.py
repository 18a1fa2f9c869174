"""The windowed average of one block: the kernel behind `smooth` and `covariance`."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.launch import Columns, Pixels, batch_size, launch, spare
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.vector.lanes import DOUBLE, SINGLE, Precision
from spdflow.kernels.matrix.averages import Average, as_it_is
from spdflow.kernels.matrix.geometry import Bhattacharyya
from spdflow.kernels.matrix.validity import MISSING, UNUSABLE, USABLE, Rule, clip_eigenvalues, is_definite
from spdflow.kernels.window.box_sums import box_sums
from spdflow.kernels.window.neighborhood import ELEMENTS, Neighborhood, Window, blank, fill
from spdflow.kernels.window.planes import VALIDITY, Box, PlaneRows, Planes, Rows, lane_axis
from spdflow.kernels.window.quick_mean import LEAST_TOL, MOST_SAMPLES, quick_mean
from spdflow.kernels.window.taps import Taps, make_taps


class Status(enum.IntEnum):
    """What became of a pixel."""

    FINE = 0
    MISSING = 1
    FILLED = 2
    NOT_CONVERGED = 3


# Statuses that only the kernels see: to be raised and so FILLED, and not yet worked out (a hole is to be filled).
_TO_CLIP, _PENDING, _PENDING_HOLE = 4, 5, 6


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
    packing, shape, taps = spec.rule.packing, block.shape[:-1], spec.taps
    first, end, step = np.array([part.indices(n) for part, n in zip(core, shape, strict=True)]).T
    along = lane_axis(end - first)
    # Lanes hold neighboring pixels, so along them a step is taken afterwards.
    thinned, step[along] = (*[slice(None)] * along, slice(None, None, step[along])), 1
    box, depth = Box(first, np.maximum(-((first - end) // step), 0), step, along), np.array(taps.depth)
    out = np.empty((*box.size, packing.size + spec.with_status), block.dtype)
    if not out.size:
        return out[thinned]
    quick = _quick_precision(block, spec)
    is_linear = spec.average.geometry is None and spec.average.enter is as_it_is
    pad = np.maximum(np.stack([depth - first, end + depth - shape], axis=1), 0)
    planes = Planes(Box.whole(shape, along), pad, blank(packing, (quick or DOUBLE).info.dtype), packing)
    planes.lay_out(
        block, mask, spec.rule, fill, spec.average.enter, spec.average.takes_unusable, is_light=bool(quick) or is_linear
    )

    if is_linear and taps.is_wide_box and not (spec.fill_missing or spec.power_range):
        _average_boxes(planes, taps.depth)
        taps = make_taps([0] * len(shape))
    status_rows = np.full((*box.size[box.across], box.shape[1] + spare(packing)), _PENDING, np.uint8)
    status = np.moveaxis(status_rows[..., : box.shape[1]], -1, along)
    if spec.fill_missing and mask is not None:
        status[mask[tuple(map(slice, first, end, step))]] = _PENDING_HOLE
    statuses = Columns(status_rows, status_rows.shape[-1])
    source, target = box.rows(block), Box.whole(box.size, along).rows(out)
    batch, count = min(batch_size(packing), max(int(box.size.prod()), spare(packing))), len(taps.weights)
    for precision, is_quick in [(quick, True), (DOUBLE, False)] if quick else [(DOUBLE, False)]:
        if (pending := status_rows[..., : box.shape[1]] >= _PENDING).any():
            weights, scratch = (
                taps.weights.astype(precision.info.dtype),
                np.empty(2 * count * batch, precision.info.dtype),
            )
            window = Window(taps.offsets @ planes.strides, weights, count, taps.candidates, scratch, batch)
            job = _Job(spec.average, float(spec.tol), spec.rule.epsilon, spec.power_range or None, is_quick)
            records = source, planes.rows(box), window, job, target, statuses
            launch(
                _filter,
                packing,
                box.shape,
                *records,
                precision=precision,
                is_light=is_quick or is_linear,
                wanted=pending,
            )

    out, status = out[thinned], status[thinned]
    if (to_clip := status == _TO_CLIP).any():
        status[to_clip] = Status.FILLED
        if not spec.keep_singular:
            out[to_clip, : packing.size] = clip_eigenvalues(
                out[to_clip, : packing.size], np.full(to_clip.sum(), UNUSABLE), packing
            )
    if spec.with_status:
        out[..., -1] = status
    return out


def _average_boxes(planes: Planes, radii: tuple[int, ...]) -> None:
    """Each pixel's elements become the mean of those present round it. Axes are summed in the scene's order."""
    order = np.argsort([*planes.box.across, planes.box.along])
    views = np.moveaxis(planes.array, -2, 0).transpose(0, *(order + 1))
    present = views[VALIDITY] > MISSING
    counts = np.maximum(box_sums(present.astype(float), radii), 1)
    for plane in views[ELEMENTS:]:
        np.divide(box_sums(plane * present, radii), counts, out=plane, where=present)


def _quick_precision(block: np.ndarray, spec: Filter) -> Precision | None:
    """That in which `quick_mean` is worth a try. Its bound for float32 is for short sums of small matrices."""
    is_mean = spec.average.geometry is Bhattacharyya and not spec.average.median
    is_short = len(spec.taps.weights) <= MOST_SAMPLES and spec.tol >= LEAST_TOL
    if spec.rule.packing.is_small:
        return SINGLE if is_mean and is_short and block.dtype == np.float32 else None
    return DOUBLE if is_mean and spec.rule.packing.fits_lanes else None


def _filter(
    pixels: Pixels, source: Rows, planes: PlaneRows, window: Window, job: _Job, out: Rows, statuses: Columns
) -> None:
    """Work out the pixels that are pending."""
    site, before, average = planes.site(pixels), statuses.get(pixels, pixels.row), job.average
    own_validity, pending = site[VALIDITY], pixels.inside & (before >= _PENDING)
    wanted = pending & ((own_validity > MISSING) | (before == _PENDING_HOLE))

    def compute() -> tuple[Matrix, Value]:
        around = Neighborhood(site, window)
        total = around.weigh(UNUSABLE if average.takes_unusable else USABLE, job.power_range is not None)
        found = wanted & (total > 0.0)
        result, converged = (
            quick_mean(around, found, job.tol) if job.quick else around.solve(average, found, job.tol, job.epsilon)
        )
        if job.power_range is not None:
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
