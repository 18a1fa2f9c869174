"""The pass over a cube that gives each class's mean and scatter, and finds the bands that are of no use."""

import functools
from collections.abc import Iterator

import dask.array as da
import numpy as np

from spdflow.blocks.budget import Need
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.kernels.spectra.moments import Moments, merge_moments
from spdflow.model.cubes import Bands, Cube
from spdflow.model.maps import by_class

_MOST_ENTRIES = 2**27  # Over all classes' covariances: 1 GiB.


def members(bands: Bands, block: np.ndarray, mask: Mask, labels: Mask) -> Iterator[tuple[int, np.ndarray]]:
    """Each class in a block, with its valid spectra."""
    rows, valid = bands.rows(block, mask)
    for c, at in by_class(np.where(valid, 0 if labels is None else labels.ravel(), -1)):
        yield c, rows[at]


def block_moments(bands: Bands, classes: int, _: Region, block: np.ndarray, mask: Mask, labels: Mask) -> State:
    moments = Moments.empty(classes, len(bands.used))
    for c, rows in members(bands, block, mask, labels):
        moments.put(c, rows)
    return moments


def room_for(classes: int, bands: int) -> int:
    """The bytes of so many covariances, if they fit, with the copies that estimating and inverting them takes."""
    if classes * bands**2 > _MOST_ENTRIES:
        raise SpdflowError(
            f"{classes} covariances of {bands} bands are too many. The limit is {_MOST_ENTRIES // bands**2} classes."
        )
    size = 8 * classes * bands**2
    Need(shared=6 * size).threads(f"Estimating {classes} covariances of {bands} bands", ", or use fewer of either")
    return size


def class_moments(
    cube: Cube, labels: da.Array | None = None, classes: np.ndarray | None = None
) -> tuple[Cube, Moments]:
    """The cube with only the bands that vary and a note of the others, and the moments on those bands."""
    count = 1 if classes is None else len(classes)
    size = room_for(count, len(cube.bands.used))
    chunk = functools.partial(block_moments, cube.bands, count)
    return varying(
        cube,
        Moments(*reduce("Summing spectra", chunk, [cube.data, cube.mask, labels], merge_moments, state_bytes=size)),
        classes,
    )


def varying(cube: Cube, moments: Moments, classes: np.ndarray | None) -> tuple[Cube, Moments]:
    if not moments.pixels.all():
        which = "The cube" if classes is None else f"Class {classes[moments.pixels == 0][0]}"
        raise SpdflowError(f"{which} has no valid pixel: each has a NaN or a no-data value, is all zero, or is masked.")
    varies = moments.low.min(axis=0) < moments.high.max(axis=0)
    if not varies.any():
        raise SpdflowError(
            f"The data has no variation: its {moments.pixels.sum():,} valid pixels all have one spectrum."
        )
    cube = cube.keeping(varies)
    if (left := np.setdiff1d(cube.left_out, cube.uncovered)).size:
        runs = np.split(left, np.flatnonzero(np.diff(left) > 1) + 1)
        listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        cube = cube.noted(f"Left out {left.size} constant, empty or bad bands (counted from 0): {listed}.")
    return cube, moments if varies.all() else moments.of_bands(varies)


def pooled(moments: Moments) -> np.ndarray:
    """The covariance within classes. A band that varies only between them gets a thousandth of that variance."""
    within = sum(moments.covariance(c) * (n - 1) for c, n in enumerate(moments.pixels) if n)
    within = within / max(np.maximum(moments.pixels - 1, 0).sum(), 1)
    between = moments.mean[moments.pixels > 0].var(axis=0)
    return within + np.diag(np.where(np.diagonal(within) > 0, 0, 1e-3 * between))
