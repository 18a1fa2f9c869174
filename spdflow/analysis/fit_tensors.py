"""`fit_tensors`: diffusion tensors from a diffusion-weighted series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.series.decay import fitted
from spdflow.model import quartic
from spdflow.model.arrays import on_grid
from spdflow.model.conventions import frame_found, frame_named, frame_words
from spdflow.model.cubes import Bands, Cube
from spdflow.model.gradients import COORDS, Gradients, as_table
from spdflow.model.placement.volumes import affine_of, volume_dims
from spdflow.model.schema import DIFFUSION, QUARTIC, element_names, matrix_of, notes_of
from spdflow.model.types import ArrayLike, CubeLike, FilePath, MapLike
from spdflow.verbs import verb

_LOW = 1100.0  # s/mm². Up to here, free water is still above the noise floor of a usual scan.


@verb
def fit_tensors(
    dwi: CubeLike,
    bvals: ArrayLike | FilePath | None = None,
    bvecs: ArrayLike | FilePath | None = None,
    *,
    rank: int = 2,
    shells: float | Sequence[float] | None = None,
    mask: MapLike | None = None,
) -> xr.DataArray:
    """Fit a diffusion tensor in each voxel of a diffusion-weighted series, lazily.

    Parameters
    ----------
    dwi
        A cube with one band for each volume.
    bvals, bvecs
        By default, those that `open` found with the file. b is in s/mm², and up to 50 counts as 0. Directions are
        (N, 3) or (3, N) in FSL's frame, unless the series states a frame or its tracts clearly show another. If their
        lengths are not 1, each b is multiplied by the square of the length. Either may be MRtrix's table (N, 4).
    rank
        2 for D(g) = Σ D_ij g_i g_j, or 4 for Σ D_ijkl g_i g_j g_k g_l, which can follow crossing fibres.
    shells
        The b-values to use besides 0, each to within 10%. By default, all.
    mask
        Voxels outside it are zero, as are those with no signal.

    Returns
    -------
    A lazy field (..., element) in mm²/s and in FSL's frame, with 6 elements for rank 2 and 15 for rank 4. A tensor is
    not forced to be positive definite.

    Notes
    -----
    The model is log S = log S₀ − b D(g). It is solved by least squares three times: for the low b-values, weighted with
    their own S², and then twice for all, weighted with the S² that the last fit predicts. So a signal at the noise
    floor has no weight. For one shell, this is MRtrix's fit.

    Examples
    --------
    >>> bvecs = np.vstack([np.zeros(3), np.random.default_rng(0).normal(size=(9, 3))])
    >>> bvecs[1:] /= np.linalg.norm(bvecs[1:], axis=1, keepdims=True)
    >>> bvals = np.array([0] + [1000] * 9)
    >>> tensors = fit_tensors(np.exp(-bvals * 7e-4)[None], bvals, bvecs)
    >>> tensors.sel(element=["11", "22", "33"]).values.round(8)
    array([[0.0007, 0.0007, 0.0007]])
    """
    scene = Cube.of(dwi, mask)
    table, axes = _table(scene.array, bvals, bvecs)
    gradients = Gradients.of(table)
    used = np.flatnonzero(gradients.in_shells(shells))
    if lost := [volume for volume in used if gradients.b[volume] and not gradients.directions[volume].any()]:
        raise SpdflowError(
            f"Volume {lost[0]} (counted from 0) has b = {gradients.b[lost[0]]:g} but no direction. "
            "If it is a trace image, remove it."
        )
    bands, b, directions = replace(scene.bands, used=used), gradients.b[used], gradients.directions[used]
    attrs: dict[str, object] = {
        "kind": (DIFFUSION if rank == 2 else QUARTIC).name,
        "units": "mm2/s",
        "convention": "fsl",
    }
    if "affine" in scene.array.attrs:  # The directions refer to the grid as it was read, whatever was cut or flipped.
        scene, frame = _frame(scene, axes, _Fit.of(bands, b, directions, 2, scene.dtype))
        attrs["frame"] = fsl = frame_named("fsl", affine_of(scene.array, ()))
        directions = directions @ frame.T @ fsl
    fit = _Fit.of(bands, b, directions, rank, scene.dtype)
    data = map_pixels(fit, [scene.data, scene.mask], fit.design.shape[1] - 1, scene.dtype)
    names = element_names(Packing(3)) if rank == 2 else quartic.NAMES
    return on_grid(scene.array, data, None, {"element": names}, **attrs, **scene.note_attrs)


def _table(series: xr.DataArray, bvals: object, bvecs: object) -> tuple[np.ndarray, str]:
    """What is not given comes from the series."""
    own = np.column_stack([series[name].values for name in COORDS]) if COORDS[0] in series.coords else None
    if own is None and bvals is None and bvecs is None:
        found = notes_of(series) or ["They are not in the series' header, nor beside it under a usual name."]
        raise SpdflowError(f"fit-tensors needs bvals and bvecs. {found[0]}")
    if own is None or (4,) in (np.array(bvals).shape[1:], np.array(bvecs).shape[1:]):
        return as_table(bvals, bvecs, series.sizes["band"])
    table, axes = as_table(own[:, 0] if bvals is None else bvals, own[:, 1:] if bvecs is None else bvecs, len(own))
    return table, series[COORDS[0]].attrs.get("axes", axes) if bvecs is None else axes


def _frame(scene: Cube, usual: str, fit: "_Fit") -> tuple[Cube, np.ndarray]:
    """Of the directions: as the series states it, or as a first fit shows it."""
    if "frame" in scene.array.attrs:
        return scene, matrix_of(scene.array, "frame", np.eye(3))
    as_read, found = affine_of(scene.array, ()), usual
    dims = volume_dims(scene.array)
    if scene.array.dims[:-1] == dims and np.allclose(affine_of(scene.array, dims)[:3, :3], as_read[:3, :3]):
        patches = sampling.patches(scene.data, scene.mask, range(3), _has_signal, depth=6)
        found = frame_found([fit(*patch) for patch in patches], as_read, usual)
    if found != usual:
        note = f"The tracts show that the gradients are on {frame_words(found)}, not on {frame_words(usual)}."
        scene = scene.noted(f"{note} Open the series with frame to overrule that.", warn=True)
    return scene, frame_named(found, as_read)


def _has_signal(block: np.ndarray) -> np.ndarray:
    return block.max(axis=-1) > 0


@dataclass(frozen=True, eq=False)
class _Fit:
    bands: Bands
    design: np.ndarray  # Columns for the coefficients, in units of the largest b, and a last one for log S₀.
    is_low: np.ndarray
    unit: float
    dtype: np.dtype

    @classmethod
    def of(cls, bands: Bands, b: np.ndarray, g: np.ndarray, rank: int, dtype: np.dtype) -> "_Fit":
        terms = quartic.monomials(g) if rank == 4 else np.einsum("ki,eij,kj->ke", g, Packing(3).unpack(np.eye(6)), g)
        if (found := np.linalg.matrix_rank(terms, rtol=1e-4)) < terms.shape[1]:
            raise SpdflowError(
                f"Rank {rank} needs {terms.shape[1]} independent directions, but the gradient table has only {found}."
            )
        if b.min() > 0.8 * b.max():
            raise SpdflowError(
                "The fit needs a volume at b = 0, or a second shell, to tell the signal's size from its decay."
            )

        def is_enough(low: np.ndarray) -> bool:
            return b[low].min() <= 0.8 * b[low].max() and np.linalg.matrix_rank(terms[low], rtol=0.02) == terms.shape[1]

        lows = (b <= max(1.15 * top, _LOW) for top in np.unique(b))
        design = np.column_stack([-terms * (b / b.max())[:, None], np.ones(len(b))])
        return cls(bands, design, next(filter(is_enough, lows), b >= 0), b.max(), dtype)

    def __call__(self, block: np.ndarray, mask: Mask) -> np.ndarray:
        rows = block.reshape(-1, block.shape[-1])
        rows = rows if len(self.bands.used) == rows.shape[1] else rows.take(self.bands.used, axis=1)
        counted = np.True_ if mask is None else mask.ravel()
        at = slice(None) if counted.all() else np.flatnonzero(counted)
        out = np.zeros((len(rows), self.design.shape[1] - 1), self.dtype)
        out[at] = fitted(rows[at].astype(self.dtype, copy=False), self.design, self.is_low, self.unit)
        return out.reshape(*block.shape[:-1], -1)
