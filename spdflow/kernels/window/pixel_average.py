"""The kernel that gives one pixel the average of its window, or says why it could not."""

from typing import NamedTuple

from spdflow.kernels.backend.flow import Value, when, where
from spdflow.kernels.backend.launch import Columns, Pixels
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.validity import MISSING, USABLE, is_definite
from spdflow.kernels.window.neighborhood import Neighborhood, Window
from spdflow.kernels.window.planes import VALIDITY, PlaneRows, Rows
from spdflow.kernels.window.separable import Sums
from spdflow.kernels.window.status import Status

# Statuses that only the kernels see: to be raised and so FILLED, and not yet worked out (a hole is to be filled).
TO_CLIP, PENDING, PENDING_HOLE = 4, 5, 6


class Job(NamedTuple):
    """What the kernel needs of a `Filter`. A `quick` pass leaves pending the pixels that it cannot vouch for."""

    average: Average
    tol: Value
    epsilon: Value
    power_range: Value | None
    quick: bool


def filter_pixels(
    pixels: Pixels, source: Rows, planes: PlaneRows, out: Rows, window: Window | None, job: Job, statuses: Columns
) -> None:
    """Work out the pixels that are pending. With no window, the planes hold its sums."""
    site, before, average = planes.site(pixels), statuses.get(pixels, pixels.row), job.average
    own_validity, pending = site[VALIDITY], pixels.inside & (before >= PENDING)
    wanted = pending & ((own_validity > MISSING) | (before == PENDING_HOLE))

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
            status = where(is_definite(result, job.epsilon), status, float(TO_CLIP))
        # Adding zero turns −0 into +0: a finished lane can change that sign while it waits for the others.
        return result.like([part + 0.0 for part in result.parts]), where(found, status, -1.0)

    def store() -> None:
        result, status = when(wanted, compute, (pixels.identity, -1.0))
        found, target = status >= 0.0, out.at(pixels)
        result = when(pending & ~found, lambda: pixels.load(source.array, source.at(pixels)), result)
        when(pixels.inside & ~pending, lambda: pixels.load(out.array, target), result).store(out.array, target)
        # A quick pass may have lost a Gaussian's faintest weights.
        unfilled = where(
            wanted & job.quick, before, where(own_validity > MISSING, float(TO_CLIP), float(Status.MISSING))
        )
        statuses.put(pixels, pixels.row, where(pending, where(found, status, unfilled), before))

    when(pending, store, None)
