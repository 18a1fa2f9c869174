"""`per`: a background for each position along a dim, as each detector of a pushbroom needs.

A task holds whole columns, and estimates and scores each in turn, so no covariance is kept or sent.
"""

import math
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np

from spdflow.analysis.spectra.backgrounds import Gaussians
from spdflow.analysis.spectra.estimates import auto_estimate, band_order
from spdflow.analysis.spectra.robust import Background, roles_of_pixels, sample_size, split_roles
from spdflow.analysis.spectra.scores import Detector, loaded
from spdflow.blocks import sampling
from spdflow.blocks.budget import current_budget, regular
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region, rechunked
from spdflow.blocks.window import map_window
from spdflow.catalog.options import fraction
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra.fences import Fences
from spdflow.kernels.spectra.moments import Moments
from spdflow.kernels.spectra.shrinkage import TARGETS, shrink
from spdflow.model.cubes import Bands, Cube
from spdflow.model.dims import pixel_dims
from spdflow.model.placement.grids import grid_of
from spdflow.model.schema import ORTHORECTIFIED

_MOST_DRIFT = 2  # Columns. Ragged ends of lines move one edge, and a swath at an angle moves both.
_NOISIER = 1.25  # A column with so many times the scene's noise still counts in full.
_POOLED_PIXELS = 2**15  # Of the columns whose covariances are pooled.
_POOLED_WEIGHT = 10  # The pooled covariance counts for so many spectra a band. Set on benchmarks/plumes.py.


def axis_of_columns(scene: Cube, per: str) -> int:
    dims = pixel_dims(scene.array)
    if per not in dims or len(dims) < 2:
        raise SpdflowError(f"per must be one of an image's dims, but got {per!r} for {', '.join(map(str, dims))}.")
    if scene.array.attrs.get(ORTHORECTIFIED) or _is_turned_swath(scene):
        raise SpdflowError(
            f"This cube was resampled onto a map, so a position along {per} is no longer one detector. Leave per out, "
            'or use the sensor\'s own grid: for EMIT, open it with variable="swath" and give per="crosstrack".'
        )
    return dims.index(per)


def _is_turned_swath(scene: Cube) -> bool:
    """Say whether it is on a map, and its data begin in other columns at its top than at its bottom."""
    shape = scene.data.shape[:-1]
    if len(shape) != 2 or grid_of(scene.array) is None:
        return False
    lines = [(row, row + 1) for row in (shape[0] // 4, 3 * shape[0] // 4)]
    patches = sampling.read_patches(scene.data, None, [lines, [(0, shape[1])]])
    upper, lower = (np.flatnonzero(scene.bands.rows(*patch)[1]) for patch in patches)
    if not upper.size or not lower.size:
        return False
    return bool((np.abs(upper[[0, -1]] - lower[[0, -1]]) > _MOST_DRIFT).all())


def against_columns(
    scene: Cube, whole: Background, detector: Detector, axis: int, intensity: str | float
) -> tuple[Cube, da.Array]:
    """`whole` is the scene's background, whose cube's mask holds the pixels that may be in it."""
    given = None if intensity == "auto" else fraction(intensity, "With per, intensity is auto or it")
    scene = replace(whole.cube, mask=scene.mask)
    if grid_of(scene.array) is not None:
        scene = scene.noted("The cube is on a map. per removes stripes only if each of its columns is one detector.")
    pooled, fallback = _pooled(whole, axis) if given is None and detector.signal is not None else (None, None)
    columns = _Columns(
        bands=scene.bands,
        axis=axis,
        detector=detector.on(scene.bands.used),
        fences=whole.fences[0],
        fallback=fallback,
        variances=whole.moments.covariance(0).diagonal(),
        pooled=pooled,
        intensity=given,
    )
    shape = scene.data.shape[:-1]
    width = max(2 * current_budget().chunk_bytes * shape[axis] // scene.data.nbytes, 1)
    data = rechunked(scene.data, [regular(n, width) if i == axis else -1 for i, n in enumerate(scene.data.shape)])
    depth = [0 if i == axis else n for i, n in enumerate(shape)]
    return scene, map_window(columns, data, roles_of_pixels(scene, whole.cube), depth, detector.width, float)


def _pooled(whole: Background, axis: int) -> tuple[np.ndarray, Gaussians]:
    """Return the covariance within some columns, which has no stripes in it, and their background as a whole."""
    scene = whole.cube
    shape = scene.data.shape[:-1]
    count = math.ceil(_POOLED_PIXELS * shape[axis] / math.prod(shape))
    places = np.unique((np.arange(count) + 0.5) * shape[axis] // count).astype(int).tolist()
    own = [(0, shape[axis])] if len(places) == shape[axis] else [(at, at + 1) for at in places]
    spans = [own if i == axis else [(0, n)] for i, n in enumerate(shape)]
    columns = []
    for block, mask in sampling.read_patches(scene.data, scene.mask, spans):
        rows, valid = scene.bands.rows(
            np.moveaxis(block, axis, 0), None if mask is None else np.moveaxis(mask, axis, 0)
        )
        counted = (valid & whole.fences[0].hold(rows)).reshape(block.shape[axis], -1)
        columns += [column[own] for column, own in zip(rows.reshape(*counted.shape, -1), counted, strict=True)]
    columns = [column for column in columns if len(column) > 1]
    if sum(map(len, columns)) <= len(scene.bands.used):
        columns = [whole.samples[0]]
    residuals = [(own - own.mean(axis=0, dtype=float)) * math.sqrt(len(own) / max(len(own) - 1, 1)) for own in columns]
    mean, covariance = _estimated(np.concatenate(columns), whole)
    return _estimated(np.concatenate(residuals), whole)[1], Gaussians.of(mean, covariance[None])


def _estimated(rows: np.ndarray, whole: Background) -> tuple[np.ndarray, np.ndarray]:
    mean, covariance = _covariance(rows, whole.moments.covariance(0).diagonal())
    sample = rows[:: math.ceil(len(rows) / sample_size(1, rows.shape[1]))]
    with one_blas_thread():
        return mean, auto_estimate(covariance, len(rows), sample, band_order(whole.cube), intensity=None)[0].covariance


def _covariance(rows: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the mean. A band that is dead in this column has the scene's variance."""
    moments = Moments.empty(1, rows.shape[1])
    moments.put(0, rows)
    s = moments.covariance(0)
    return moments.mean, s + np.diag(np.where(s.diagonal() > 0, 0, variances))


@dataclass(frozen=True, eq=False)
class _Columns:
    bands: Bands
    axis: int
    detector: Detector
    fences: Fences
    fallback: Gaussians | None  # The scene's, for a column that has no background of its own.
    variances: np.ndarray
    pooled: np.ndarray | None
    intensity: float | None

    def __call__(self, block: np.ndarray, roles: Mask, core: Region) -> np.ndarray:
        by_column = np.moveaxis(block[core], self.axis, 0)
        own_roles = None if roles is None else np.moveaxis(roles[core], self.axis, 0)
        rows, valid, counted = split_roles(self.bands, by_column, own_roles)
        counted = counted & self.fences.hold(rows)
        unfenced = replace(self.detector, fences=None)
        out = np.full((len(rows), self.detector.width), np.nan)
        length = len(rows) // len(by_column)
        with one_blas_thread():
            for column in (slice(start, start + length) for start in range(0, len(rows), length)):
                if gaussians := self._of(rows[column][counted[column]]):
                    out[column] = unfenced.against(gaussians, rows[column], valid[column]) * self._trust(gaussians)
        if self.detector.fences is not None:
            out[valid & ~self.detector.fences.hold(rows)] *= 0
        return np.moveaxis(out.reshape(*by_column.shape[:-1], -1), 0, self.axis)

    def _trust(self, gaussians: Gaussians) -> float:
        """A column of water, or a noisy detector, tells as little of a gas as a dark pixel does, and counts as one."""
        if self.fallback is None or not self.detector.gives_amount:
            return 1.0
        return min(_NOISIER * self.detector.sensitivity(gaussians) / self.detector.sensitivity(self.fallback), 1.0)

    def _of(self, rows: np.ndarray) -> Gaussians | None:
        if len(rows) < 2:
            return self.fallback
        mean, s = _covariance(rows, self.variances)
        if self.pooled is not None:
            # A short column cannot show its own covariance, and would lose most of a weak signal to the attempt.
            varies = (rows != rows[0]).any(axis=0)
            is_kept = True if varies.all() else np.outer(varies, varies) | np.eye(len(s), dtype=bool)
            pooled = self.pooled * is_kept
            share = len(rows) / (len(rows) + _POOLED_WEIGHT * len(s))
            s = share * s + (1 - share) * pooled
        elif self.intensity is None:
            s = loaded(s, len(rows))
        else:
            s = shrink(TARGETS["standardized"], s, len(rows), self.intensity).covariance
        return Gaussians.of(mean, s[None])
