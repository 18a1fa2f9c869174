"""Where any point of an image lies: on its map, and on the Earth. That holds for swaths and control points too."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from spdflow.model.placement.georeference import crs_of, georeference_of, parsed_crs
from spdflow.model.placement.grids import grid_of
from spdflow.model.placement.maps import MapGrid, gcps_of, lats_and_lons

if TYPE_CHECKING:
    import pyproj

Points = tuple[np.ndarray, np.ndarray]
DEGREES = "EPSG:4326"
_GEOCENTRIC = "EPSG:4978"


@dataclass(frozen=True)
class Positions:
    at: Callable[[np.ndarray, np.ndarray], Points]  # From rows and columns, whole at the pixels' centers, to x and y.
    crs: "pyproj.CRS | None"
    is_affine: bool
    is_swath: bool = False  # Then it has no map of its own, and x and y are a longitude and a latitude as a rule.

    @classmethod
    def of(cls, array: xr.DataArray, dims: Sequence[Hashable]) -> "Positions":
        """`dims` are the rows and the columns. An image that nothing places has its coordinates, or its indices."""
        crs = crs_of(array)
        if isinstance(grid := grid_of(array), MapGrid):
            return cls(functools.partial(_on_grid, grid.to_world), _proj(crs), is_affine=True)
        if georeference_of(array).gcps:
            points, crs = gcps_of(array)
            if crs is not None and parsed_crs(crs).geographic:
                points[:, 2] = _unwrapped(points[:, 2])
            return cls(functools.partial(_by_control_points, points), _proj(crs), is_affine=False, is_swath=True)
        swath = lats_and_lons(array)
        if swath is not None and set(swath[0].dims) == set(dims) and min(swath[0].shape) > 1:
            lat, lon = (coord.transpose(*dims).values.astype(float) for coord in swath)
            is_placed = (abs(lat) <= 90) & (abs(lon) <= 360)
            lon, lat = _unwrapped(np.where(is_placed, lon, np.nan)), np.where(is_placed, lat, np.nan)
            degrees = np.stack([_without_gaps(lon), _without_gaps(lat)], axis=-1)
            return cls(functools.partial(_on_swath, degrees), _proj(DEGREES), is_affine=False, is_swath=True)
        along = [array[dim].values if array[dim].dtype.kind in "fiu" else np.arange(array.sizes[dim]) for dim in dims]
        return cls(functools.partial(_by_coordinates, *along), _proj(crs), is_affine=True)

    @property
    def is_on_earth(self) -> bool:
        return (
            self.crs is not None and self.crs.ellipsoid is not None and self.crs.ellipsoid.semi_major_metre // 1e5 == 63
        )

    def degrees_at(self, rows: np.ndarray, columns: np.ndarray) -> Points:
        """Return longitudes and latitudes."""
        lon, lat = self._transformed(rows, columns, DEGREES)[:2]
        return np.where(abs(lon) > 180, (lon + 180) % 360 - 180, lon), lat

    def square_meters_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the ground that a pixel covers there."""
        down, across = (
            self._transformed(rows + i, columns + j, _GEOCENTRIC)
            - self._transformed(rows - i, columns - j, _GEOCENTRIC)
            for i, j in ((0.5, 0.0), (0.0, 0.5))
        )
        return np.linalg.norm(np.cross(down, across, axis=0), axis=0)

    def _transformed(self, rows: np.ndarray, columns: np.ndarray, target: str) -> np.ndarray:
        import pyproj

        x, y = self.at(rows, columns)
        transformer = pyproj.Transformer.from_crs(self.crs, target, always_xy=True)
        return np.array(transformer.transform(x.tolist(), y.tolist(), [0.0] * len(x)))


def _proj(crs: str | None) -> "pyproj.CRS | None":
    return parsed_crs(crs).proj if crs else None


def _unwrapped(lon: np.ndarray) -> np.ndarray:
    """Return longitudes from −180°, but that go on past 180° rather than jump."""
    lon = np.where(lon > 180, lon - 360, lon)
    is_across = np.any(lon > 90) and np.any(lon < -90)
    return np.where(is_across & (lon < 0), lon + 360, lon)


def _without_gaps(degrees: np.ndarray) -> np.ndarray:
    """Carry a swath's coordinates across their fill values: along its rows, and then down its columns."""
    from scipy.interpolate import make_interp_spline

    for lines in degrees, degrees.T:
        for number in np.flatnonzero(np.isnan(lines).any(axis=1)):
            line = lines[number]
            known = np.flatnonzero(~np.isnan(line))
            lost = np.flatnonzero(np.isnan(line))
            if len(known) > 1:
                line[lost] = make_interp_spline(known, line[known], k=1)(lost)
    return degrees


def _on_grid(to_world: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Points:
    x, y = (by_row * rows + by_column * columns + shift for by_row, by_column, shift in to_world[:2])
    return x, y


def _by_control_points(points: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Points:
    """A thin-plate spline passes through every point, where a polynomial would miss them in hills."""
    from rasterio.control import GroundControlPoint
    from rasterio.transform import GCPTransformer

    if not len(rows):
        return rows, columns
    with GCPTransformer([GroundControlPoint(*point) for point in points.tolist()], tps=True) as spline:
        x, y = spline.xy(rows, columns)
    return np.asarray(x), np.asarray(y)


def _on_swath(degrees: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Points:
    from scipy.interpolate import interpn

    centers = [np.arange(n) for n in degrees.shape[:2]]
    lon, lat = interpn(centers, degrees, np.column_stack([rows, columns]), bounds_error=False, fill_value=None).T
    return lon, lat


def _by_coordinates(y: np.ndarray, x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Points:
    def between(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if len(values) == 1:
            return values[0] + indices
        longer = np.pad(values.astype(float), 1, "reflect", reflect_type="odd")
        return np.interp(indices, np.arange(-1, len(values) + 1), longer)

    return between(x, columns), between(y, rows)
