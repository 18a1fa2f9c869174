"""The table of objects, with each one's place, outline and area."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr

from spdflow.analysis.objects import outlines
from spdflow.analysis.objects.grouping import Objects, Runs
from spdflow.model.placement.positions import Positions


def table_of(
    image: xr.DataArray, objects: Objects, runs: Runs, own: dict[str, Any], has_outlines: bool, is_at_peak: bool
) -> pd.DataFrame:
    """Return a row for each object, with the columns `own` after its place.

    An image that `has_outlines` has its rows and columns last. An object lies at its peak, or else well inside it.
    """
    indices = dict(zip(image.dims, np.unravel_index(objects.peak_places, image.shape), strict=True))
    if not has_outlines:
        return pd.DataFrame(_coordinates(image, indices) | {"pixels": objects.pixels} | own)

    dims = image.dims[-2:]
    positions = Positions.of(image, dims)
    in_pixels = outlines.outlines_in_pixels(runs, image.shape, count=len(objects.pixels))
    if not is_at_peak:
        inside = shapely.get_coordinates(shapely.point_on_surface(in_pixels)).round().astype(np.int64)
        indices |= {dims[0]: inside[:, 1], dims[1]: inside[:, 0]}
    rows, columns = (indices[dim] for dim in dims)
    table = {"row": rows, "column": columns} | _coordinates(image, indices)
    if (positions.crs is not None and not positions.is_swath) or "transform" in image.attrs:
        table["x"], table["y"] = positions.at(rows, columns)
    if positions.is_on_earth:
        table["longitude"], table["latitude"] = positions.degrees_at(rows, columns)

    geometry = outlines.on_map(in_pixels, positions)
    table |= {"pixels": objects.pixels} | own | {"area": shapely.area(geometry)}
    if positions.is_on_earth:
        middle_columns, middle_rows = shapely.get_coordinates(shapely.centroid(in_pixels)).T
        table["area_m2"] = objects.pixels * positions.square_meters_at(middle_rows, middle_columns)
    if positions.is_on_earth and positions.is_swath:
        table["area"] = table["area_m2"]
    return gpd.GeoDataFrame(table, geometry=gpd.GeoSeries(geometry, crs=positions.crs))


def _coordinates(image: xr.DataArray, indices: dict[Any, np.ndarray]) -> dict[str, np.ndarray]:
    return {str(dim): image[dim].values[index] for dim, index in indices.items()}
