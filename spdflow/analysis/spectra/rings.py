"""Scores against the ring round each pixel."""

import functools
from dataclasses import replace

import dask.array as da
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spdflow.analysis.spectra.class_moments import class_moments
from spdflow.analysis.spectra.robust import robust_moments, roles_of_pixels, split_roles
from spdflow.analysis.spectra.scores import Detector, Products
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.window import map_window
from spdflow.catalog.options import fraction
from spdflow.errors import SpdflowError
from spdflow.kernels.spectra.fences import Fences
from spdflow.kernels.spectra.local_rx import RUN, Ring, ring_products
from spdflow.model.cubes import Bands, Cube
from spdflow.model.types import PerDim

_LEAST_RADIUS, _MOST_STEPS = 7, 10  # Of the neighbors that a score is compared with.


def against_ring(
    scene: Cube,
    background: Cube,
    detector: Detector,
    window: PerDim[int],
    guard: PerDim[int] | None,
    intensity: str | float,
) -> tuple[Cube, da.Array]:
    """`background` is the scene with the mask of the pixels that may be in a ring."""
    radii = scene.radii(window)
    reach = scene.within(radii)
    hole = scene.spread([r // 3 for r in radii] if guard is None else scene.radii(guard, "guard"), 0)
    if all(h >= r for h, r in zip(hole, reach, strict=True)):
        raise SpdflowError("The guard must be smaller than the window and the image, or the ring is empty.")
    is_analytic = intensity in ("auto", "analytic")
    given = None if is_analytic else fraction(intensity, "With a window, intensity is auto, analytic or it")
    if intensity == "auto":
        background, moments, _, (fences,), *_ = robust_moments(background, with_rare=detector.signal is not None)
    else:
        (background, moments), fences = class_moments(background), None
    scene = replace(background, mask=scene.mask)
    detector, spare = detector.on(scene.bands.used), 1e-3 * moments.covariance(0).diagonal()
    signal = np.array(detector.signal or np.zeros((2, len(spare))))
    ring = Ring(reach, hole, along=scene.axes[-1], spare_variances=spare, signal=signal, intensity=given)
    block = functools.partial(_scores, scene.bands, fences, ring, detector)
    scores = map_window(block, scene.data, roles_of_pixels(scene, background), reach, 1, float, align={ring.along: RUN})
    if detector.signal is not None or intensity != "auto":
        return scene, scores
    around = [min(max(_LEAST_RADIUS, h), n - 1) * bool(r) for h, r, n in zip(hole, reach, scores.shape, strict=False)]
    return scene, map_window(functools.partial(_relative, around, len(spare)), scores, None, around, 1, float)


def _scores(
    bands: Bands, fences: Fences | None, ring: Ring, detector: Detector, block: np.ndarray, roles: Mask, core: Region
) -> np.ndarray:
    rows, valid, counted = split_roles(bands, block, roles)
    if fences is not None:
        counted = counted & fences.hold(rows)
    shape = block.shape[:-1]
    found = ring_products(rows.reshape(*shape, -1), valid.reshape(shape), counted.reshape(shape), core, ring)
    scores = detector.score(Products(*np.moveaxis(found, -1, 0)))
    if detector.fences is not None:
        scores[(valid & ~detector.fences.hold(rows)).reshape(shape)[core]] = 0
    return scores[..., None]


def _relative(radii: list[int], bands: int, block: np.ndarray, _: Mask, core: Region) -> np.ndarray:
    """Each score over the median of those round it, times the bands, as a plain pixel would score against the scene.

    How far a ring is shrunk depends on what it holds, so open water scores far above land whatever lies in it.
    """
    padded = np.pad(block[..., 0], [(r, r) for r in radii], constant_values=np.nan)
    thinned = (slice(None, None, 1 + r // _MOST_STEPS) for r in radii)
    windows = sliding_window_view(padded, [2 * r + 1 for r in radii])[(*core, *thinned)]
    medians: np.ndarray = np.empty(windows.shape[: len(radii)])
    for row in np.ndindex(medians.shape[:-1]):
        ordered = np.sort(windows[row].reshape(medians.shape[-1], -1), axis=1)  # NaN goes last.
        medians[row] = ordered[range(len(ordered)), np.count_nonzero(ordered == ordered, axis=1) // 2]
    return block[core] * (bands / np.maximum(medians, 1e-3 * bands))[..., None]
