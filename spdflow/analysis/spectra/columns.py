"""`per`: a background for each position along a dim, as each detector of a pushbroom needs.

A task holds whole columns, and estimates and scores each in turn, so no covariance is kept or sent.
"""

import functools
import math
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np

from spdflow.analysis.spectra.backgrounds import Gaussians
from spdflow.analysis.spectra.estimates import band_order
from spdflow.analysis.spectra.robust import robust_moments, sample_size
from spdflow.analysis.spectra.scores import Detector, loaded
from spdflow.blocks import sampling
from spdflow.blocks.budget import current_budget, regular
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region, rechunked
from spdflow.blocks.window import map_window
from spdflow.catalog.options import fraction
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra import held_out
from spdflow.kernels.spectra.fences import Fences
from spdflow.kernels.spectra.moments import Moments
from spdflow.kernels.spectra.shrinkage import TARGETS, shrink
from spdflow.model.cubes import Bands, Cube
from spdflow.model.dims import pixel_dims

_TRIED = 3  # Columns on which `auto` chooses for all.
_PLUME = 4.0  # Standard deviations.


def against_columns(scene: Cube, detector: Detector, per: str, intensity: str | float) -> tuple[Cube, da.Array]:
    dims = pixel_dims(scene.array)
    if per not in dims or len(dims) < 2:
        raise SpdflowError(f"per must be one of an image's dims, but got {per!r} for {', '.join(map(str, dims))}.")
    given = None if intensity == "auto" else fraction(intensity, "With per, intensity is auto or it")
    scene, moments, (sample,), (fences,), *_ = robust_moments(scene)
    axis, shape, whole = dims.index(per), scene.data.shape[:-1], moments.covariance(0)
    order, choice = band_order(scene), None
    if given is None and detector.signal is not None:
        with one_blas_thread():
            choice = _choice(scene, axis, fences, order, whole, sample)
    columns = _Columns(scene.bands, axis, detector.on(scene.bands.used), fences, whole.diagonal(), order, choice, given)
    width = max(2 * current_budget().chunk_bytes * shape[axis] // scene.data.nbytes, 1)
    data = rechunked(scene.data, [regular(n, width) if i == axis else -1 for i, n in enumerate(scene.data.shape)])
    depth = [0 if i == axis else n for i, n in enumerate(shape)]
    return scene, map_window(columns, data, scene.mask, depth, 1, float)


def _choice(
    scene: Cube, axis: int, fences: Fences, order: np.ndarray, whole: np.ndarray, sample: np.ndarray
) -> held_out.Choice:
    """That of the middle one of some columns. If those are empty, that of as many spectra from all over."""
    shape, found = scene.data.shape[:-1], []
    places = np.unique((np.arange(_TRIED) + 0.5) * shape[axis] // _TRIED).astype(int).tolist()
    spans = [[(at, at + 1) for at in places] if i == axis else [(0, n)] for i, n in enumerate(shape)]
    for rows, valid in (scene.bands.rows(*patch) for patch in sampling.read_patches(scene.data, scene.mask, spans)):
        found.append(rows[valid & fences.hold(rows)])
    length = math.prod(shape) // shape[axis]
    found = [rows for rows in found if len(rows) > length / 4] or [sample[:length]]
    thinned = (held_out.distinct_rows(rows[:: 1 + len(rows) // sample_size(1, len(order))])[:, order] for rows in found)
    choices = [held_out.Choice.of(rows, _covariance(rows, whole.diagonal()[order])[1]) for rows in thinned]
    return sorted(choices, key=lambda choice: choice.to_diagonal * choice.distinct)[len(choices) // 2]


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
    variances: np.ndarray
    order: np.ndarray
    choice: held_out.Choice | None
    intensity: float | None

    def __call__(self, block: np.ndarray, mask: Mask, core: Region) -> np.ndarray:
        out = np.full(block.shape[:-1], np.nan)
        for at in range(block.shape[self.axis])[core[self.axis]]:
            column = (*[slice(None)] * self.axis, slice(at, at + 1))
            rows, valid = self.bands.rows(block[column], None if mask is None else mask[column])
            if np.count_nonzero(counted := valid & self.fences.hold(rows)) > 1:
                with one_blas_thread():
                    out[column] = self._scores(rows, valid, counted).reshape(out[column].shape)
        return out[core][..., None]

    def _scores(self, rows: np.ndarray, valid: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """A plume can fill much of a column and would then hide itself, so what stands out is left out."""
        gaussians = self._of(rows[counted])
        if self.detector.absorption:
            amounts = replace(self.detector, method="matched-filter").against(gaussians, rows, counted)
            low, middle = np.nanquantile(amounts, [0.16, 0.5])
            if (is_plume := amounts > middle + _PLUME * (middle - low)).any():
                gaussians = self._of(rows[counted & ~is_plume])
        return self.detector.against(gaussians, rows, valid)

    def _of(self, rows: np.ndarray) -> Gaussians:
        mean, s = _covariance(rows, self.variances)
        if self.choice is not None:
            there, back = (functools.partial(_reordered, each) for each in (self.order, np.argsort(self.order)))
            s = back(self.choice.estimate(there(s), len(held_out.distinct_rows(rows))))
        elif self.intensity is None:
            s = loaded(s, len(rows))
        else:
            s = shrink(TARGETS["standardized"], s, len(rows), self.intensity).covariance
        return Gaussians.of(mean, s[None])


def _reordered(order: np.ndarray, s: np.ndarray) -> np.ndarray:
    return s[np.ix_(order, order)]
