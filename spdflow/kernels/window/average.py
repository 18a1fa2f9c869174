"""The windowed average of one block, behind `smooth` and `covariance`: lay it out in planes, then solve each pixel."""

from dataclasses import dataclass

import numpy as np

from spdflow.kernels.backend.launch import Columns, launch, spare
from spdflow.kernels.backend.vector.lanes import DOUBLE, SINGLE, Precision
from spdflow.kernels.matrix.averages import Average, as_it_is
from spdflow.kernels.matrix.quick_mean import LEAST_TOL, MOST_ELEMENTS, MOST_SAMPLES
from spdflow.kernels.matrix.validity import UNUSABLE, Rule, clip_eigenvalues
from spdflow.kernels.window import median_start
from spdflow.kernels.window.neighborhood import Neighborhood, Window
from spdflow.kernels.window.pixel_average import PENDING, PENDING_HOLE, TO_CLIP, Job, filter_pixels
from spdflow.kernels.window.planes import Box, Planes, lane_axis
from spdflow.kernels.window.separable import Sums, sum_windows
from spdflow.kernels.window.status import Status
from spdflow.kernels.window.taps import Taps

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

    @property
    def is_summed_by_axis(self) -> bool:
        passes = sum(len(profile) > 1 for profile in self.taps.profiles)
        return self.average.geometry is None and passes > 1 and len(self.taps.weights) > _TAPS_A_PASS * passes

    @property
    def keeps_pairs(self) -> bool:
        return self.average.median and median_start.keeps_pairs(self.taps)

    @property
    def is_linear(self) -> bool:
        return self.average.geometry is None and self.average.enter is as_it_is

    def quick_precision(self, dtype: np.dtype) -> Precision | None:
        """That in which `quick_mean` is worth a try. In float64, Newton's method is about as quick and ends nearer."""
        packing = self.rule.packing
        if not (self.average.has_quick_mean and packing.fits_lanes):
            return None
        if packing.size > MOST_ELEMENTS:
            return DOUBLE
        is_short = len(self.taps.weights) <= MOST_SAMPLES and self.tol >= LEAST_TOL
        return SINGLE if is_short and dtype == np.float32 else None


def filter_block(block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...], spec: Filter) -> np.ndarray:
    """Filter the `core` of a block (..., element) that includes its halo."""
    core = tuple(slice(*part.indices(n)) for part, n in zip(core, block.shape, strict=False))
    size = [len(range(part.start, part.stop, part.step)) for part in core]
    if all(size) and not spec.keeps_pairs:
        return _filter_tile(block, mask, core, spec)
    out = np.empty((*size, spec.rule.packing.size + spec.with_status), block.dtype)
    for tile in median_start.tiles(core, spec.taps) if all(size) else ():
        box = tuple(slice(max(p.start - d, 0), p.stop + d) for p, d in zip(tile, spec.taps.depth, strict=True))
        marks = None if mask is None else mask[box]
        out[_within(tile, core)] = _filter_tile(block[box], marks, _within(tile, box), spec)
    return out


def _within(inner: tuple[slice, ...], outer: tuple[slice, ...]) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start, 1) for a, b in zip(inner, outer, strict=True))


def _filter_tile(block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...], spec: Filter) -> np.ndarray:
    packing, quick = spec.rule.packing, spec.quick_precision(block.dtype)
    first, end, step = np.array([(part.start, part.stop, part.step) for part in core]).T
    whole = Box(first, end - first, np.ones_like(step), along := lane_axis(end - first))
    planes = _laid_out(block, mask, whole, spec, quick)
    # Lanes hold neighboring pixels, so along them a step is taken afterwards.
    thinned, step[along] = (*[slice(None)] * along, slice(None, None, step[along])), 1
    box = Box(first, -(-whole.size // step), step, along)

    out = np.empty((*box.size, packing.size + spec.with_status), block.dtype)
    status_rows = np.full((*box.size[box.across], box.shape[1] + spare(packing)), PENDING, np.uint8)
    status = np.moveaxis(status_rows[..., : box.shape[1]], -1, along)
    if spec.fill_missing and mask is not None:
        status[mask[tuple(map(slice, first, end, step))]] = PENDING_HOLE
    places = box.rows(block), planes.rows(box), Box.whole(box.size, along).rows(out)
    for precision, is_quick in [(quick, True), (DOUBLE, False)] if quick else [(DOUBLE, False)]:
        if (pending := status_rows[..., : box.shape[1]] >= PENDING).any():
            window = None if spec.is_summed_by_axis else Window.of(spec.taps, planes, packing, precision)
            job = Job(spec.average, float(spec.tol), spec.rule.epsilon, spec.power_range or None, is_quick)
            records, is_light = (
                (*places, window, job, Columns(status_rows, status_rows.shape[-1])),
                is_quick or spec.is_linear,
            )
            launch(filter_pixels, packing, box.shape, *records, precision=precision, is_light=is_light, wanted=pending)
    return _finished(out[thinned], status[thinned], spec)


def _laid_out(block: np.ndarray, mask: np.ndarray | None, core: Box, spec: Filter, quick: Precision | None) -> Planes:
    """With all that the core's pixels share: a closed form's sums, or a median's starts."""
    packing, taps, average, shape = spec.rule.packing, spec.taps, spec.average, block.shape[:-1]
    reach, around = (
        np.array(taps.depth) * (3 if spec.keeps_pairs else 1),
        Sums if spec.is_summed_by_axis else Neighborhood,
    )
    pad = np.maximum(np.stack([reach - core.first, core.first + core.size + reach - shape], axis=1), 0)
    blank, is_light = around.blank(packing, average).astype((quick or DOUBLE).info.dtype), bool(quick) or spec.is_linear
    planes = Planes(Box.whole(shape, core.along), pad, blank, packing)
    planes.lay_out(block, mask, spec.rule, around.fill, average.enter, float(average.least_validity), is_light=is_light)
    if spec.is_summed_by_axis:
        sum_windows(planes, core, Sums.planes(packing, bool(spec.power_range)), taps.profiles)
    if average.median:
        median_start.put_starts(planes, core, taps, packing, average, block.dtype == np.float32)
    return planes


def _finished(out: np.ndarray, status: np.ndarray, spec: Filter) -> np.ndarray:
    packing = spec.rule.packing
    if (to_clip := status == TO_CLIP).any():
        status[to_clip] = Status.FILLED
        if not spec.keep_singular:
            spoilt = out[to_clip, : packing.size]
            out[to_clip, : packing.size] = clip_eigenvalues(spoilt, np.full(len(spoilt), UNUSABLE), packing)
    if spec.with_status:
        out[..., -1] = status
    return out
