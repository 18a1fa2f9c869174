"""GeoJSON and GeoPackage: tables of objects with their outlines, written by GDAL."""

import io
import warnings
from pathlib import Path
from typing import NoReturn

import geopandas as gpd
import pandas as pd
import shapely.affinity

from spdflow.errors import SpdflowError
from spdflow.io.sources import Request
from spdflow.io.writing import Writer


def read(path: Path, request: Request) -> NoReturn:
    raise SpdflowError(f"{path} holds outlines, not an image. Read it with geopandas.read_file.")


def _cut_at_180(outline: shapely.Geometry) -> shapely.Geometry:
    """GDAL's own cut leaves stray lines."""
    before = shapely.intersection(outline, shapely.box(-180, -90, 180, 90))
    beyond = shapely.affinity.translate(shapely.intersection(outline, shapely.box(180, -90, 540, 90)), -360)
    return shapely.MultiPolygon([part for part in shapely.get_parts([before, beyond]) if part.area])


def write(table: pd.DataFrame, path: Path, writer: Writer) -> None:
    """GeoJSON is in degrees, as RFC 7946 asks. A GeoPackage keeps the scene's own CRS."""
    if "geometry" not in table:
        raise SpdflowError(f"This table has no outlines, so it cannot be a {path.suffix} file. Save it as .csv.")
    objects = gpd.GeoDataFrame(table)
    if path.suffix.lower() == ".gpkg":
        # Most readers want one type of geometry in a layer, and older ones warn of a later version.
        options = {"driver": "GPKG", "promote_to_multi": True, "VERSION": "1.2"}
    else:
        options = {"driver": "GeoJSON", "RFC7946": "NO" if objects.crs is None else "YES"}
        if objects.crs is not None and objects.crs.is_geographic and objects.total_bounds[2] > 180:
            objects = objects.set_geometry(objects.geometry.map(_cut_at_180, na_action="ignore"), crs=objects.crs)
    # In memory, so that Python's own errors report a full disk, and SQLite leaves no journal.
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        objects.to_file(content, layer="objects", index=False, **options)
    path.write_bytes(content.getbuffer())
