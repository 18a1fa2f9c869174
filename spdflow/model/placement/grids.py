"""What holds for the grid of a map and of a volume alike: aligning another array to it, and making it coarser."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import shifted
from spdflow.errors import SpdflowError
from spdflow.model.arrays import as_view_of, flipped, lazy
from spdflow.model.placement.coordinates import UnevenGridError, even_step
from spdflow.model.placement.georeference import GEOREFERENCE_ATTRS, MAPPING, georeference_of
from spdflow.model.placement.maps import MapGrid, gcps_of, lats_and_lons, map_dims, on_map
from spdflow.model.placement.volumes import VolumeGrid, affine_of, volume_dims

Grid = MapGrid | VolumeGrid
_SAME_PLACE = 0.05  # Pixels.


def grid_of(array: xr.DataArray) -> Grid | None:
    """Return the grid of the pixels that an array now has, or None if no transform places them."""
    try:
        return VolumeGrid.of(array) if "affine" in array.attrs else MapGrid.of(array)
    except UnevenGridError:
        return None


def oriented(array: xr.DataArray, grid: Grid, what: str, other: str = "the image") -> tuple[xr.DataArray, list[int]]:
    """Flip and swap an array's axes to run as the grid's do. Return it, and its first pixel's indices on the grid.

    The result has all of the grid's dims, and no coordinates along them. `what` and `other` name the two in a refusal.
    """
    own = grid_of(array)
    if own is None or type(own) is not type(grid):
        raise SpdflowError(f"{what} has another size or place than {other}, and no grid to align it by.")
    if isinstance(own, MapGrid) and isinstance(grid, MapGrid) and not own.has_crs_of(grid):
        raise SpdflowError(f"{what} has another CRS than {other}. Warp it to that grid.")
    change = np.linalg.solve(grid.to_world, own.to_world)[:-1]  # From the array's indices to the grid's.
    turn, shift = change[:, :-1].round(), change[:, -1].round()
    last = np.array(own.shape) - 1
    error = np.abs(change[:, :-1] - turn) @ last + np.abs(change[:, -1] - shift)
    if error.max() > _SAME_PLACE or not np.array_equal(turn @ turn.T, np.eye(len(turn))):
        raise _on_another_grid(what, other, grid, "its pixels differ in size or direction, or by part of a pixel")

    placing = [name for name, coord in array.coords.items() if name in (*own.dims, MAPPING) or _spans(coord, own.dims)]
    array = array.drop_vars(placing)
    array = as_view_of(array, array.expand_dims([dim for dim in own.dims if dim not in array.dims]))
    array = flipped(array, [dim for dim, sign in zip(own.dims, turn.sum(axis=0), strict=True) if sign < 0])
    names = {dim: grid.dims[axis] for dim, axis in zip(own.dims, np.abs(turn).argmax(axis=0), strict=True)}
    dims = [names.get(dim, dim) for dim in array.dims]
    attrs = {key: value for key, value in array.attrs.items() if key not in (*GEOREFERENCE_ATTRS, "affine")}
    corner = shift + np.minimum(turn, 0) @ last
    return xr.DataArray(array.data, array.coords, dims, attrs=attrs), corner.astype(int).tolist()


def _spans(coord: xr.DataArray, dims: Sequence[Hashable]) -> bool:
    return bool(set(coord.dims) & set(dims))


def _on_another_grid(what: str, other: str, grid: Grid, cause: str) -> SpdflowError:
    source, remedy = ("affine", "Register") if isinstance(grid, VolumeGrid) else ("georeference", "Resample")
    return SpdflowError(
        f"{what} lies on another grid than {other}: by its {source}, {cause}. {remedy} it to that grid."
    )


def aligned(array: xr.DataArray, image: xr.DataArray, what: str) -> xr.DataArray:
    """Bring an array onto an image's pixels, where both are placed in the world. Otherwise return it as it is.

    Its axes may be flipped or swapped. A map may have another extent too, and is NaN where it does not reach.
    """
    grid = grid_of(image)
    if grid is None or type(grid_of(array)) is not type(grid):
        return _on_swath(array, image, what)
    array, corner = oriented(array, grid, what)
    shape = tuple(array.sizes[dim] for dim in grid.dims)
    if any(corner) or shape != grid.shape:
        if isinstance(grid, VolumeGrid):  # Two scans that differ so are not registered.
            raise _on_another_grid(what, "the image", grid, f"its shape is {shape} from voxel {tuple(corner)}")
        if any(start >= n or start + own <= 0 for start, own, n in zip(corner, shape, grid.shape, strict=True)):
            raise SpdflowError(f"{what} does not overlap the image. Is it of another place?")
        starts = dict(zip(grid.dims, corner, strict=True))
        sizes = dict(array.sizes) | dict(zip(grid.dims, grid.shape, strict=True))
        data = shifted(lazy(array), [starts.get(dim, 0) for dim in array.dims], list(sizes.values()))
        array = xr.DataArray(data, array.coords, array.dims, attrs=array.attrs)
    return as_view_of(array, array.squeeze([dim for dim in grid.dims if dim not in image.dims]))


def _on_swath(array: xr.DataArray, image: xr.DataArray, what: str) -> xr.DataArray:
    """Flip an array so that its corners have the image's latitudes and longitudes, if both have those."""
    own, wanted = lats_and_lons(array), lats_and_lons(image)
    if own is None or wanted is None or own[0].sizes != wanted[0].sizes:
        return array
    dims = wanted[0].dims
    ends = {dim: [0, -1] for dim in dims}
    corners, theirs = (np.array([each.transpose(*dims).isel(ends).values for each in pair]) for pair in (own, wanted))
    pixel = np.ptp(np.nan_to_num(theirs), axis=(1, 2)).max() / max(wanted[0].shape)
    for axes in (), (0,), (1,), (0, 1):
        turned = np.flip(corners, tuple(1 + axis for axis in axes))
        if np.allclose(turned, theirs, rtol=0, atol=pixel / 2, equal_nan=True):
            return flipped(array, [dims[axis] for axis in axes])
    raise SpdflowError(f"{what} lies on another swath: its latitudes and longitudes differ from the image's.")


def pixel_sizes(array: xr.DataArray, dims: Sequence[Hashable]) -> list[float] | None:
    """Return a pixel's extent along each dim, from evenly spaced coordinates in one unit, or else from the grid."""
    grid = grid_of(array) if georeference_of(array).is_rotated else None
    if grid is not None and set(dims) <= set(grid.dims):
        return [float(np.linalg.norm(grid.to_world[:, grid.dims.index(dim)])) for dim in dims]
    if set(dims) <= set(array.coords):
        steps = [even_step(array[dim].values) for dim in dims]
        is_comparable = len({array[dim].attrs.get("units") for dim in dims}) == 1 and all(steps)
        return [abs(step) for step in steps if step] if is_comparable else None
    if "affine" in array.attrs and set(dims) <= set(axes := volume_dims(array)):
        sizes = np.linalg.norm(affine_of(array, ())[:3, :3], axis=0)
        return [float(sizes[axes.index(dim)]) for dim in dims]
    return None


def coarsened(array: xr.DataArray, sides: Mapping[Hashable, int]) -> xr.DataArray:
    """Return the grid of whole blocks that tile an array from its corner. Its values are one pixel's of each block."""
    fine = grid_of(array)
    array = array.isel({dim: slice(array.sizes[dim] // side * side) for dim, side in sides.items()})
    coarse = array.isel({dim: slice(side // 2, None, side) for dim, side in sides.items()})
    for name, coord in array.coords.items():
        own = {dim: side for dim, side in sides.items() if dim in coord.dims}
        if own and coord.dtype.kind in "fiu":
            coarse.coords[name] = coord.variable.to_base_variable().coarsen(own, "mean", keep_attrs=True)
    rows, columns = (sides.get(dim, 1) for dim in map_dims(array) or (None, None))
    if isinstance(fine, MapGrid):
        transform = np.reshape(fine.transform, (2, 3)) * [columns, rows, 1]
        return on_map(coarse, {"transform": transform.ravel().tolist()})
    if georeference_of(array).gcps:
        points = gcps_of(array)[0] / [rows, columns, 1, 1, 1]
        return on_map(coarse, {"gcps": points.ravel().tolist()})
    return coarse
