"""A map's grid, which is odc-geo's GeoBox, and the control points that place an image with no grid.

Coordinates are as odc-geo has them. On a north-up grid they are the pixels' centers on the map. On a rotated one, and
with control points, they are the centers in pixels of the grid that the array was cut from: 0.5, 1.5 and so on.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.model.dims import axes_of, roles_of
from spdflow.model.placement.coordinates import Stride, UnevenGridError, even_step, stride_along
from spdflow.model.placement.georeference import (
    GEOREFERENCE_ATTRS,
    MAPPING,
    Georeference,
    declaring,
    georeference_of,
    has_new_transform,
    is_our_mapping,
    mapping_of,
    parsed_crs,
)
from spdflow.model.schema import form_of, picked
from spdflow.model.types import Labeled

if TYPE_CHECKING:
    from odc.geo.geobox import GeoBox

_SWATH_POINTS = 15  # Control points along each side of a swath.
_SAME_CENTER = 0.05  # Pixels.


@dataclass(frozen=True)
class MapGrid:
    dims: tuple[Hashable, ...]  # Of the rows and of the columns.
    geobox: "GeoBox"
    crs: str | None  # As it was spelled.

    @classmethod
    def of(cls, array: xr.DataArray) -> "MapGrid | None":
        """Return the grid of the pixels that an array now has, or None if nothing puts them on a map."""
        place = georeference_of(array)
        dims = map_dims(array) if place.transform or place.crs else None
        if dims is None or place.gcps or not (place.transform or set(dims) <= set(array.coords)):
            return None
        from affine import Affine
        from odc.geo.geobox import GeoBox

        place = place._replace(transform=place.transform or _lattice_of(array, dims))
        rows, columns = _strides(array, dims, place)
        crop = [[columns.step, 0, _corner(columns)], [0, rows.step, _corner(rows)], [0, 0, 1]]
        transform = np.reshape(place.transform or (), (2, 3)) @ crop
        shape = (array.sizes[dims[0]], array.sizes[dims[1]])
        crs = parsed_crs(place.crs) if place.crs else None
        return cls(dims, GeoBox(shape, Affine(*transform.ravel().tolist()), crs), place.crs)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.geobox.shape.yx

    @property
    def transform(self) -> list[float]:
        return list(self.geobox.affine)[:6]

    @property
    def to_world(self) -> np.ndarray:
        """The matrix from (row, column, 1) to the pixel's center, (x, y, 1)."""
        return np.reshape([*self.transform, 0, 0, 1], (3, 3)) @ [[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]]

    def window(self, corner: Sequence[int], shape: Sequence[int]) -> "MapGrid":
        """Return the grid of these pixels, which may reach beyond this one."""
        moved = self.geobox.translate_pix(tx=corner[1], ty=corner[0])
        return replace(self, geobox=moved.crop((shape[0], shape[1])))

    def has_crs_of(self, other: "MapGrid") -> bool:
        """A grid that states no CRS is taken to have the other's."""
        own, theirs = self.geobox.crs, other.geobox.crs
        if own is None or theirs is None or own.proj.equals(theirs.proj, ignore_axis_order=True):
            return True
        return own.epsg is not None and own.epsg == theirs.epsg  # As ESRI and EPSG each spell it.

    def place(self, array: xr.DataArray) -> xr.DataArray:
        """Give an array of this shape the grid's coordinates and georeference."""
        place = Georeference(crs=self.crs, transform=self.transform)
        if place.is_rotated:
            return declaring(_in_pixels(array, self.dims), place)
        for dim, axis, coordinate in zip(self.dims, "YX", self.geobox.coordinates.values(), strict=True):
            centers = coordinate.values
            own = array.coords.variables.get(dim)
            slack = _SAME_CENTER * abs(coordinate.resolution)
            # Coordinates that are right keep their bits, since xarray aligns arrays by them.
            if own is None or not np.allclose(own.values, centers, rtol=0, atol=slack):
                array = array.assign_coords({dim: (dim, centers, {"axis": axis})})
        return declaring(array, place)


def map_dims(array: xr.DataArray) -> tuple[Hashable, Hashable] | None:
    """Return the dims of an image's rows and columns. If nothing marks them, they are its two spatial dims."""
    axes = axes_of(array)
    if "Y" in axes and "X" in axes:
        return axes["Y"], axes["X"]
    spatial = roles_of(array).spatial
    if len(spatial) != 2 or form_of(array) == Form.MATRICES:
        return None
    return (spatial[1], spatial[0]) if spatial[0] == axes.get("X") else (spatial[0], spatial[1])


def _corner(stride: Stride) -> float:
    """Return the outer edge of the first pixel, whose center is `first` and whose size is `step`."""
    return stride.first + (1 - stride.step) / 2


def _lattice_of(array: xr.DataArray, dims: Sequence[Hashable]) -> list[float]:
    """Return a transform for coordinates that came without one. stackstac puts corners on multiples of a pixel."""
    height, width = (even_step(array[dim].values) if "epsg" in array.coords else None for dim in dims)
    return [width or 1.0, 0.0, 0.0, 0.0, height or 1.0, 0.0]


def _strides(array: xr.DataArray, dims: Sequence[Hashable], place: Georeference) -> list[Stride]:
    """Return which rows and which columns of the declared grid an array has."""
    mapping = mapping_of(array)
    a, b, c, d, e, f = place.transform or (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    if place.is_rotated and has_new_transform(mapping):
        return [Stride(), Stride()]
    if place.gcps or (place.is_rotated and _is_in_pixels(array, dims)):
        return [stride_along(array, dim, origin=0.5, spacing=1.0) for dim in dims]
    if place.is_rotated:  # Stores of formats 1 and 2 have the distance along each of the grid's axes.
        sizes = float(np.hypot(b, e)), float(np.hypot(a, d))
        return [stride_along(array, dim, size / 2, size) for dim, size in zip(dims, sizes, strict=True)]
    if not mapping and "transform" in array.attrs and all(_counts_pixels(array, dim) for dim in dims):
        return [Stride(), Stride()]
    strides = [stride_along(array, dims[0], f + e / 2, e), stride_along(array, dims[1], c + a / 2, a)]
    if not _has_corners(array, strides):
        return strides
    return [Stride(stride.first + 0.5, stride.step) for stride in strides]


def _is_in_pixels(array: xr.DataArray, dims: Sequence[Hashable]) -> bool:
    has_coords = set(dims) <= set(array.coords)
    return has_coords and (bool(mapping_of(array)) or array[dims[0]].attrs.get("units") == "pixel")


def _counts_pixels(array: xr.DataArray, dim: Hashable) -> bool:
    values = array[dim].values
    return values.dtype.kind in "iu" and np.array_equal(values, np.arange(len(values)))


def _has_corners(array: xr.DataArray, strides: Sequence[Stride]) -> bool:
    """Say whether the coordinates are the pixels' first corners, as stackstac gives them by default."""
    mapping = mapping_of(array)
    is_stackstac = "epsg" in array.coords
    if is_our_mapping(mapping) or not (is_stackstac or ("transform" in array.attrs and not mapping)):
        return False
    if any(stride.step % 2 == 0 for stride in strides):  # Then the middle of a block lies on a corner too.
        return is_stackstac and "transform" in array.attrs and all(stride.first % 0.5 == 0 for stride in strides)
    return all(stride.first % 1 == 0.5 for stride in strides)


def _in_pixels(array: xr.DataArray, dims: Sequence[Hashable]) -> xr.DataArray:
    coords = {
        dim: (dim, np.arange(array.sizes[dim]) + 0.5, {"units": "pixel", "axis": axis})
        for dim, axis in zip(dims, "YX", strict=True)
    }
    return array.assign_coords(coords)


@overload
def placed(obj: xr.DataArray) -> xr.DataArray: ...
@overload
def placed(obj: xr.Dataset) -> xr.Dataset: ...
def placed(obj: Labeled) -> Labeled:
    """Bring all that an object declares of its map up to date, in the forms that we, rioxarray and odc-geo read."""
    if isinstance(obj, xr.Dataset):
        return _placed_dataset(obj)
    place = georeference_of(obj)
    dims = map_dims(obj) if any(place) and obj.size else None
    if dims is None:
        return obj
    if place.gcps:
        return declaring(obj if set(dims) <= set(obj.coords) else _in_pixels(obj, dims), place)
    if place.is_rotated and _is_in_pixels(obj, dims) and not has_new_transform(mapping_of(obj)):
        return declaring(obj, place)
    try:
        grid = MapGrid.of(obj)
    except UnevenGridError:
        grid = None
    if grid is not None:
        return grid.place(obj)
    return declaring(obj, place) if mapping_of(obj) else obj


def _placed_dataset(dataset: xr.Dataset) -> xr.Dataset:
    """Its images share one place, which the dataset's own attributes may declare."""
    mappings = {str(array.attrs.get("grid_mapping")) for array in dataset.values()}
    dataset = dataset.set_coords(sorted(mappings & set(dataset)))
    arrays = (array.assign_attrs(picked(dataset, GEOREFERENCE_ATTRS)) for array in dataset.values())
    before = next((array for array in arrays if any(georeference_of(array)) and map_dims(array)), None)
    if before is None or not before.size:
        return dataset
    after = placed(before)
    dims = map_dims(after) or ()
    dataset = dataset.drop_vars(set(before.coords) - set(after.coords))
    dataset = dataset.assign_coords({name: after[name].variable for name in (*dims, MAPPING) if name in after.coords})
    holders: list[Any] = [dataset, *(dataset.variables[n] for n, v in dataset.items() if set(dims) <= set(v.dims))]
    for holder in holders:
        kept = {key: value for key, value in holder.attrs.items() if key not in GEOREFERENCE_ATTRS}
        holder.attrs = kept | picked(after, GEOREFERENCE_ATTRS)
    return dataset


def on_map(array: xr.DataArray, attrs: Mapping[str, Any]) -> xr.DataArray:
    """Give an array these attributes. A `transform` or `gcps` among them places its pixels as they now are."""
    if "transform" in attrs or "gcps" in attrs:
        array = array.drop_vars([*(map_dims(array) or ()), MAPPING], errors="ignore")
    return placed(array.assign_attrs(attrs))


def transform_of(array: xr.DataArray) -> list[float] | None:
    """Return the transform of the pixels that an array now has, or None if it is on no map grid."""
    if not any(georeference_of(array)) and _has_map_coordinates(array):
        array = array.assign_attrs(transform=[1.0, 0.0, 0.0, 0.0, 1.0, 0.0])
    grid = MapGrid.of(array)
    return None if grid is None else grid.transform


def _has_map_coordinates(array: xr.DataArray) -> bool:
    """Say whether evenly spaced x and y place an image, though it names no CRS. Pixel counts and volumes do not."""
    dims = [axes_of(array).get(axis) for axis in "YX"]
    if "affine" in array.attrs or not all(dim in array.indexes and array[dim].dtype.kind in "fiu" for dim in dims):
        return False
    steps = [even_step(array[dim].values) for dim in dims]
    return all(steps) and steps != [1, 1]


def gcps_of(array: xr.DataArray) -> tuple[np.ndarray, str | None]:
    """Return control points on the pixels that an array now has, as rows of (row, column, x, y, z), and their CRS.

    A swath gets them from its pixels' latitudes and longitudes.
    """
    place = georeference_of(array)
    dims = map_dims(array)
    points = np.array(place.gcps or [], float).reshape(-1, 5)
    if dims is None or not place.gcps:
        return _swath_points(array, dims or ()), "EPSG:4326"
    for axis, stride in enumerate(_strides(array, dims, place)):
        points[:, axis] = (points[:, axis] - _corner(stride)) / stride.step
    return points, place.crs


def lats_and_lons(array: xr.DataArray) -> tuple[xr.Variable, xr.Variable] | None:
    """Return the latitude and the longitude of each pixel of a swath."""
    found = {str(name).lower()[:3]: coord for name, coord in array.coords.variables.items() if coord.ndim == 2}
    return (found["lat"], found["lon"]) if {"lat", "lon"} <= found.keys() else None


def _swath_points(array: xr.DataArray, dims: Sequence[Hashable]) -> np.ndarray:
    swath = lats_and_lons(array)
    if swath is None or set(swath[0].dims) != set(dims):
        return np.empty((0, 5))
    picks = {dim: np.unique(np.linspace(0, array.sizes[dim] - 1, _SWATH_POINTS).astype(int)) for dim in dims}
    lat, lon = (coord.isel(picks).transpose(*dims).values for coord in swath)
    rows, columns = np.meshgrid(*(pick + 0.5 for pick in picks.values()), indexing="ij")
    points = np.stack([rows, columns, lon, lat, 0 * lat], axis=-1)
    return points[(abs(lat) <= 90) & (abs(lon) <= 360)]
