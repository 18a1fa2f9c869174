"""`covariance`: a field from a cube, with the covariance of the window round each pixel."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from spdflow.analysis.components import leading
from spdflow.analysis.filters.channels import SingleLooks
from spdflow.analysis.spectra.class_moments import class_moments
from spdflow.blocks.pixels import Mask
from spdflow.blocks.window import BlockFilter, map_window, with_room_for
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.products import times
from spdflow.kernels.matrix.averages import ARITHMETIC, TYLER
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.spectra.local_covariance import centered_covariances
from spdflow.kernels.window.average import Filter, filter_block
from spdflow.kernels.window.taps import make_taps
from spdflow.model.arrays import on_grid
from spdflow.model.cubes import Bands, Cube
from spdflow.model.dims import per_dim
from spdflow.model.placement.grids import coarsened
from spdflow.model.schema import element_names
from spdflow.model.types import CubeLike, Dims, MapLike, PerDim
from spdflow.verbs import verb


@verb
def covariance(
    cube: CubeLike,
    *,
    window: PerDim[int],
    step: PerDim[int] = 1,
    estimator: str = "sample",
    components: int | None = None,
    dims: Dims | None = None,
    mask: MapLike | None = None,
) -> xr.DataArray:
    """A lazy field with the covariance of the vectors k in the window round each pixel.

    Complex radar channels are not centered, and quad-pol gives C3 on (HH, √2 × the mean of HV and VH, VV).
    Real spectra are centered on the window's mean.

    Parameters
    ----------
    cube
        Radar channels or spectra, (..., band).
    window
        An odd side, or one for each dim. At a border it is cut.
    step
        Keep every step-th pixel, from the first. A step equal to the window gives the blocks of `multilook`.
    estimator
        `sample`: Σ k kᴴ / N for radar, and over N − 1 for spectra.
        `tyler`: the C of trace n with C ∝ Σ k kᴴ / (kᴴ C⁻¹ k), which ignores each pixel's power.
        `shrinkage`: as `shrinkage` gives with the target `standardized`, for spectra.
    components
        For spectra: first project them on so many of the scene's leading principal components.
    dims, mask
        As for `smooth`.

    Returns
    -------
    A lazy field (..., element), with one pixel in `step` along each spatial dim.

    References
    ----------
    Tyler, "A distribution-free M-estimator of multivariate scatter", Annals of Statistics 15, 1987.

    Examples
    --------
    >>> covariance(np.full((3, 3, 2), [1, 2j]), window=3).values[1, 1]
    array([ 1.,  0., -2.,  4.])
    """
    scene, name = Cube.of(cube, mask, dims, is_real=False), estimator
    reach, steps = scene.within(scene.radii(window)), per_dim(step, scene.dims, "step", 1)
    is_radar = scene.array.dtype.kind == "c"
    scene, packing, function = (_of_channels if is_radar else _of_spectra)(scene, reach, name, components)
    looks, needed = math.prod(2 * r + 1 for r in reach), (packing.n + 1 if name == "tyler" else 1) + (not is_radar)
    if looks < needed:
        raise SpdflowError(
            f"The {name} estimate of a {packing} matrix needs {needed} pixels, and the window has {looks}."
        )

    # A matrix is far larger than its spectrum.
    data = with_room_for(scene.data, packing.size * scene.dtype.itemsize // math.prod(steps))
    # Windows that neither overlap nor leave gaps are multi-looking.
    sides = zip(scene.dims, steps, scene.radii(window), strict=True)
    tiles = {dim: side for dim, side, radius in sides if 1 < side == 2 * radius + 1 <= scene.array.sizes[dim]}
    tiled = [scene.array.get_axis_num(dim) for dim in tiles]
    result = map_window(
        function, data, scene.mask, reach, packing.size, scene.dtype, scene.spread(steps, 1), None, tiled
    )
    thinned = {
        dim: slice(None, None, s) for dim, s in zip(scene.dims, steps, strict=True) if s > 1 and dim not in tiles
    }
    grid = coarsened(scene.array.isel(thinned), tiles) if tiles else scene.array.isel(thinned)
    attrs = scene.note_attrs | (SingleLooks.of(scene).attrs if is_radar else {})
    return on_grid(grid, result, None, {"element": element_names(packing)}, **attrs)


def _of_channels(scene: Cube, reach: list[int], name: str, components: int | None) -> tuple[Cube, Packing, BlockFilter]:
    if name == "shrinkage" or components is not None:
        raise SpdflowError("shrinkage and components are for real spectra. For radar channels, use sample or tyler.")
    looks = SingleLooks.of(scene)
    rule = Rule.of(looks.packing)
    spec = Filter(TYLER if name == "tyler" else ARITHMETIC, make_taps(reach), rule, keep_singular=True)
    return scene, looks.packing, functools.partial(_channel_block, looks, spec, scene.dtype)


def _channel_block(
    looks: SingleLooks, spec: Filter, dtype: np.dtype, block: np.ndarray, mask: Mask, core: tuple[slice, ...]
) -> np.ndarray:
    return filter_block(looks(block, mask), None, core, spec).astype(dtype)


def _of_spectra(scene: Cube, reach: list[int], name: str, components: int | None) -> tuple[Cube, Packing, BlockFilter]:
    scene, projection = scene.surveyed() if components or name != "sample" else scene, None
    if components is not None:
        scene, mean, _, vectors = leading(scene, components, False)
        projection = vectors, mean
    elif name != "sample":
        scene = class_moments(scene)[0]  # A constant band would leave every matrix singular.
    packing = Packing(len(scene.bands.used) if projection is None else projection[0].shape[1])
    return scene, packing, functools.partial(_spectra_block, scene.bands, projection, reach, name, scene.dtype)


def _spectra_block(
    bands: Bands,
    projection: Sequence[np.ndarray] | None,
    reach: list[int],
    name: str,
    dtype: np.dtype,
    block: np.ndarray,
    mask: Mask,
    core: tuple[slice, ...],
) -> np.ndarray:
    rows, valid = bands.rows(block, mask)
    rows = (
        rows
        if projection is None
        else times(rows if valid.all() else np.where(valid[:, None], rows, 0), projection[0], projection[1])
    )
    return centered_covariances(
        rows.reshape(*block.shape[:-1], -1), valid.reshape(block.shape[:-1]), core, reach, name
    ).astype(dtype)
