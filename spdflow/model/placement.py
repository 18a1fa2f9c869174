"""Where pixels lie in the world: a volume's `affine`, and a map's `crs` and `transform`.

Those attributes describe the grid as it was read. The coordinates say which of its pixels an array still has, so
a slice, a flip or a step is written out in the right place.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.model.schema import matrix_of, picked
from spdflow.model.types import Labeled


def volume_coords(affine: np.ndarray, shape: Sequence[int], unit: str = "mm") -> dict[str, xr.Variable]:
    """Distances along each voxel axis, from the first voxel."""
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    return {d: xr.Variable(d, np.arange(n) * s, {"units": unit}) for d, n, s in zip("xyz", shape, sizes, strict=False)}


def on_map(array: xr.DataArray, attrs: dict[str, Any]) -> xr.DataArray:
    """With these attributes, and with the pixel centers that their `transform` gives as coordinates.

    A transform (a, b, c, d, e, f) takes the corner at column i and row j to (ai + bj + c, di + ej + f). On a rotated
    grid, the coordinates are distances from the first corner along the grid's own axes.
    """
    axes = zip("xy", _axes(attrs["transform"]), strict=True) if "transform" in attrs else ()
    axes = zip("xy", [(0.5, 1.0)] * 2, strict=True) if "gcps" in attrs else axes
    coords = {dim: first + step * np.arange(array.sizes[dim]) for dim, (first, step) in axes}
    return array.assign_coords(coords).assign_attrs(attrs)


def _axes(transform: Sequence[float]) -> list[tuple[float, float]]:
    """The first coordinate and the step, for x and for y."""
    a, b, c, d, e, f = transform
    if b or d:
        return [(size / 2, size) for size in (float(np.hypot(a, d)), float(np.hypot(b, e)))]
    return [(c + a / 2, a), (f + e / 2, e)]


def even_step(values: np.ndarray) -> float | None:
    """The spacing of at least two coordinates, or None if it is uneven."""
    if values.dtype.kind not in "fiu" or len(values) < 2:
        return None
    step = (float(values[-1]) - float(values[0])) / (len(values) - 1)
    slack = 1e-3 * abs(step) + 2 * float(np.spacing(np.abs(values).max()))
    return step if step and np.abs(values - values[0].item() - step * np.arange(len(values))).max() <= slack else None


def pixel_sizes(array: xr.DataArray, dims: Sequence[Hashable]) -> list[float] | None:
    """A pixel's extent along each dim, from evenly spaced coordinates in one unit, or else from the affine."""
    if all(dim in array.coords for dim in dims):
        steps = [even_step(array[dim].values) for dim in dims]
        is_comparable = len({array[dim].attrs.get("units") for dim in dims}) == 1 and all(steps)
        return [abs(step) for step in steps if step] if is_comparable else None
    if "affine" in array.attrs and set(dims) <= set("xyz"):
        sizes = np.linalg.norm(affine_of(array, ())[:3, :3], axis=0)
        return [float(sizes["xyz".index(str(dim))]) for dim in dims]
    return None


def _kept(array: Labeled, dim: Hashable, origin: float, spacing: float) -> tuple[float, float]:
    """The first index and the step, in the original grid, of the pixels that an array has along a dim."""
    if dim not in array.coords:
        return 0.0, 1.0
    values = np.atleast_1d(array[dim].values)
    step = even_step(values) if len(values) > 1 else spacing
    if step is None:
        raise SpdflowError(f"The coordinates of {dim} are not evenly spaced, so only Zarr or NetCDF can hold them.")
    pair = np.array([(float(values[0]) - origin) / spacing, step / spacing])
    first, stride = np.where(np.abs(pair - pair.round()) < 1e-6, pair.round(), pair)
    return first, stride


def affine_of(array: Labeled, dims: Sequence[Hashable] = "xyz") -> np.ndarray:
    """From the voxel indices that an array now has along `dims` to RAS millimeters."""
    base = matrix_of(array, "affine", np.eye(4))
    crop = np.eye(4)
    for axis, (dim, size) in enumerate(zip(dims, np.linalg.norm(base[:3, :3], axis=0), strict=False)):
        crop[axis, 3], crop[axis, axis] = _kept(array, dim, 0.0, size)
    return base @ crop


def transform_of(array: Labeled, y: Hashable, x: Hashable) -> list[float] | None:
    """The transform of the pixels that an array now has. None if nothing places them on a map."""
    if "transform" not in array.attrs and not (crs_of(array) and {y, x} <= set(array.coords)):
        return None
    base = list(array.attrs.get("transform", [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]))[:6]
    crop = np.eye(3)
    for axis, (dim, (origin, spacing)) in enumerate(zip((x, y), _axes(base), strict=True)):
        first, stride = _kept(array, dim, origin, spacing)
        crop[axis, axis], crop[axis, 2] = stride, first + (1 - stride) / 2
    return (np.reshape(base, (2, 3)) @ crop).ravel().tolist()


def gcps_of(array: Labeled, y: Hashable, x: Hashable) -> tuple[np.ndarray, str | None]:
    """Control points as rows of (row, column, x, y, z), on the pixels that an array now has, and their CRS.

    A swath gets them from its pixels' latitudes and longitudes.
    """
    swath = {str(name).lower()[:3]: c for name, c in array.coords.items() if set(c.dims) == {y, x}}
    if "gcps" not in array.attrs and {"lat", "lon"} <= swath.keys():
        at = {dim: np.unique(np.linspace(0, array.sizes[dim] - 1, 15).astype(int)) for dim in (y, x)}
        lon, lat = (swath[name].isel(at).transpose(y, x).values for name in ("lon", "lat"))
        points = np.stack([*np.meshgrid(at[y] + 0.5, at[x] + 0.5, indexing="ij"), lon, lat, 0 * lat], axis=-1)
        return points[(abs(lat) <= 90) & (abs(lon) <= 360)], "EPSG:4326"
    points = np.array(array.attrs.get("gcps", []), float).reshape(-1, 5)
    for axis, dim in enumerate((y, x) if points.size else ()):
        first, stride = _kept(array, dim, 0.5, 1.0)
        points[:, axis] = (points[:, axis] - first - 0.5) / stride + 0.5
    return points, array.attrs.get("gcp_crs")


def coarsened(array: xr.DataArray, sides: Mapping[Hashable, int]) -> xr.DataArray:
    """The grid of whole blocks that tile an array from its corner. Its values are one pixel's of each block."""
    if (
        {"transform", "gcps"} & array.attrs.keys()
        and not {"y", "x"} & set(array.coords)
        and {"y", "x"} <= set(array.dims)
    ):
        array = on_map(array, picked(array, ("transform", "gcps")))
    transform = transform_of(array, "y", "x") if "transform" in array.attrs else None
    array = array.isel({dim: slice(array.sizes[dim] // side * side) for dim, side in sides.items()})
    grid = array.isel({dim: slice(side // 2, None, side) for dim, side in sides.items()})
    for name, coord in array.coords.items():
        if coord.dtype.kind in "fiu" and (own := {dim: side for dim, side in sides.items() if dim in coord.dims}):
            grid.coords[name] = coord.variable.to_base_variable().coarsen(own, "mean", keep_attrs=True)
    if transform is None:
        return grid
    scales = [sides.get("x", 1), sides.get("y", 1), 1]
    return on_map(grid, {"transform": (np.reshape(transform, (2, 3)) * scales).ravel().tolist()})


def index_to_world(array: xr.DataArray) -> tuple[str, np.ndarray] | None:
    """The dims that are placed, if any are, and the matrix from indices along them to the pixels' centers."""
    if "affine" in array.attrs:
        return "xyz", affine_of(array)
    if "transform" not in array.attrs:
        return None
    corners = np.reshape([*(transform_of(array, "y", "x") or ()), 0, 0, 1], (3, 3))
    return "xy", corners @ np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


def length_unit(array: Labeled) -> str:
    """Of a volume's affine."""
    units = (array[dim].attrs.get("units") for dim in "xyz" if dim in array.coords and "affine" in array.attrs)
    return next((unit for unit in units if unit in ("m", "µm")), "mm")


def is_elsewhere(a: Labeled, b: Labeled) -> bool:
    """Whether two arrays were read from files whose grids differ."""
    names = {"affine", "transform"} & a.attrs.keys() & b.attrs.keys()
    return not all(np.allclose(np.ravel(a.attrs[name]), np.ravel(b.attrs[name]), rtol=1e-12) for name in names)


def crs_of(array: Labeled) -> str | None:
    """From the attribute `crs`, or from the coordinate that rioxarray keeps."""
    marked = array.coords["spatial_ref"].attrs if "spatial_ref" in array.coords else {}
    return array.attrs.get("crs") or marked.get("crs_wkt")
