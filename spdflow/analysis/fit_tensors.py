"""`fit_tensors`: diffusion tensors from a diffusion-weighted series."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.products import times
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.model import quartic
from spdflow.model.conventions import TENSOR_CONVENTIONS
from spdflow.model.cubes import Bands, Cube
from spdflow.model.grids import on_grid
from spdflow.model.placement import affine_of
from spdflow.model.schema import DIFFUSION, QUARTIC, element_names
from spdflow.model.types import ArrayLike, CubeLike, FilePath, MapLike
from spdflow.verbs import verb

_UNWEIGHTED = 50.0  # s/mm². Scanners record b = 0 as 5 or 15.
_VOXELS_AT_ONCE = 3072


@verb
def fit_tensors(
    dwi: CubeLike,
    bvals: ArrayLike | FilePath,
    bvecs: ArrayLike | FilePath,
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
        b in s/mm², of which up to 50 counts as 0, and directions (N, 3) or (3, N) in FSL's frame. If their lengths
        are not 1, each b is multiplied by the square of the length, as MRtrix does.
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
    The model is log S = log S₀ − b D(g). It is solved by least squares, weighted with the S² of a first, plain fit.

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
    b, directions = _table(bvals, bvecs, scene.array.sizes["band"])
    used = np.flatnonzero(_in_shells(b, shells))
    if lost := [volume for volume in used if b[volume] and not directions[volume].any()]:
        raise SpdflowError(
            f"Volume {lost[0]} (counted from 0) has b = {b[lost[0]]:g} but no direction. "
            "If it is a trace image, remove it."
        )
    design = _design(b[used], directions[used], rank)
    block = functools.partial(_block, replace(scene.bands, used=used), design, b[used].max(), scene.dtype)
    data = map_pixels(block, [scene.data, scene.mask], design.shape[1] - 1, scene.dtype)
    attrs: dict[str, Any] = {"kind": (DIFFUSION if rank == 2 else QUARTIC).name, "units": "mm2/s", "convention": "fsl"}
    if "affine" in scene.array.attrs:  # bvecs refer to the grid as it was read, whatever was cut or flipped since.
        attrs["frame"] = TENSOR_CONVENTIONS["fsl"].frame(affine_of(scene.array, ()))
    names = element_names(Packing(3)) if rank == 2 else quartic.NAMES
    return on_grid(scene.array, data, None, {"element": names}, **attrs)


def _table(bvals: object, bvecs: object, volumes: int) -> tuple[np.ndarray, np.ndarray]:
    """b-values, and unit directions (N, 3) that are zero where there is none."""
    b, g = np.array(bvals, float).ravel(), np.array(bvecs, float)
    if len(b) != volumes:
        raise SpdflowError(f"bvals has {len(b)} values, but the series has {volumes} volumes.")
    if g.shape not in ((volumes, 3), (3, volumes)):
        raise SpdflowError(
            f"bvecs has shape {g.shape}, but the series has {volumes} volumes, "
            f"so it must be 3×{volumes} or {volumes}×3."
        )
    if not np.all(b >= 0) or not _UNWEIGHTED < b.max() < 1e6:
        raise SpdflowError(
            f"bvals must be in s/mm², with some over {_UNWEIGHTED:g}, but they run from {b.min():g} to {b.max():g}."
        )
    g = g if g.shape[1] == 3 else g.T
    lengths = np.linalg.norm(g, axis=1)
    has_direction = (b > _UNWEIGHTED) & (lengths > 1e-6)
    if (np.abs(np.log(lengths[has_direction] ** 2)) > 0.01).any():  # More than rounding: the lengths give the shells.
        b[has_direction] *= lengths[has_direction] ** 2
    b[b <= _UNWEIGHTED] = 0
    return b, np.divide(g, lengths[:, None], out=np.zeros_like(g), where=(has_direction & (b > 0))[:, None])


def _in_shells(b: np.ndarray, shells: float | Sequence[float] | None) -> np.ndarray:
    if shells is None:
        return np.ones(len(b), bool)
    chosen = b == 0
    for shell in np.atleast_1d(shells).tolist():
        near = np.abs(b - shell) <= max(0.1 * shell, _UNWEIGHTED)
        if not near.any():
            raise SpdflowError(
                f"There is no shell at b = {shell:g}. There are: {', '.join(f'{v:g}' for v in np.unique(b.round(-2)))}."
            )
        chosen |= near
    return chosen


def _design(b: np.ndarray, g: np.ndarray, rank: int) -> np.ndarray:
    """Columns for the coefficients, in units of the largest b, and a last one for log S₀."""
    terms = quartic.monomials(g) if rank == 4 else np.einsum("ki,eij,kj->ke", g, Packing(3).unpack(np.eye(6)), g)
    found = np.linalg.matrix_rank(terms, rtol=1e-4)
    if found < terms.shape[1]:
        raise SpdflowError(
            f"Rank {rank} needs {terms.shape[1]} independent directions, but the gradient table has only {found}."
        )
    if b.min() > 0.8 * b.max():
        raise SpdflowError(
            "The fit needs a volume at b = 0, or a second shell, to tell the signal's size from its decay."
        )
    return np.column_stack([-terms * (b / b.max())[:, None], np.ones(len(b))])


def _block(bands: Bands, design: np.ndarray, unit: float, dtype: np.dtype, block: np.ndarray, mask: Mask) -> np.ndarray:
    rows, valid = bands.rows(block, mask)
    size = design.shape[1]
    out = np.zeros((len(rows), size - 1), dtype)
    out[~np.isfinite(rows).all(axis=1) & (True if mask is None else mask.ravel())] = np.nan
    todo = np.flatnonzero(valid & (rows > 0).any(axis=1))
    with one_blas_thread():
        projector, products = (
            design @ np.linalg.pinv(design),
            np.einsum("ki,kj->kij", design, design).reshape(len(design), -1),
        )
        for start in range(0, len(todo), _VOXELS_AT_ONCE):
            at = todo[start : start + _VOXELS_AT_ONCE]
            signal = rows[at].astype(float)
            # A reading of zero or less has no logarithm: it counts as the voxel's weakest positive one.
            logs = np.log(np.maximum(signal, np.where(signal > 0, signal, np.inf).min(axis=1, keepdims=True)))
            logs -= logs.max(axis=1, keepdims=True)
            first = times(logs, projector)
            weights = np.exp(np.maximum(2 * (first - first.max(axis=1, keepdims=True)), -25))
            normal = times(weights, products).reshape(-1, size, size)
            out[at] = np.linalg.solve(normal, times(weights * logs, design)[..., None])[:, :-1, 0] / unit
    return out.reshape(*block.shape[:-1], -1)
