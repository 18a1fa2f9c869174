"""What `spdflow info` says about a file."""

from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from spdflow.io import files, formats
from spdflow.model.cubes import Cube, is_cube, nanometers
from spdflow.model.fields import is_field
from spdflow.model.placement import crs_of
from spdflow.model.scene import Scene
from spdflow.pipeline.summary import VALIDITY_NAMES, counted, facts


def info(path: str, order: str | None, chunks: Any) -> list[str]:
    obj = files.open(path, order=order, chunks=chunks)
    sizes = ", ".join(f"{dim} {size:,}" for dim, size in obj.sizes.items())
    lines = [f"Format: {formats.to_read(formats.located(path)).name}", f"Sizes: {sizes} ({format_bytes(obj.nbytes)})"]
    if isinstance(obj, xr.Dataset):
        lines.append(f"Holds: a result with {', '.join(map(str, obj))}")
    elif is_field(obj):
        scene = Scene(obj)
        lines.append(
            f"Holds: a field of {scene.packing} matrices, {obj.dtype}"
            + (f", of kind {scene.kind}" if scene.kind else "")
        )
        lines += [f"Convention: {obj.attrs['convention']}"] if "convention" in obj.attrs else []
        names = [*VALIDITY_NAMES]
        names[1] += " or barely so" * scene.rule.strict
        lines.append(counted(names[::-1], scene.count()[::-1]))
    elif is_cube(obj):
        cube, wavelengths = Cube(obj, is_complex_allowed=True), nanometers(obj)
        span = "" if wavelengths is None else f", from {wavelengths.min():.0f} to {wavelengths.max():.0f} nm"
        channels = f" ({', '.join(map(str, obj['band'].values))})" if obj.dtype.kind == "c" else ""
        lines.append(f"Holds: a cube of {obj.sizes['band']} bands{channels}, {obj.dtype}{span}")
        if not (counts := cube.count())[1] and cube.drop_empty_bands():
            counts = cube.count()
        lines += [f"Bad or empty bands: {cube.left_out.size}"] if cube.left_out.size else []
        lines.append(counted(["valid", "missing"], counts[::-1]))
    else:
        lines.append(f"Holds: a map, {obj.dtype}")
    made = [f"Made by: {obj.attrs['provenance']['summary']}"] if isinstance(obj.attrs.get("provenance"), dict) else []
    return lines + _placement(obj) + made + facts(obj)


def _placement(obj: Any) -> list[str]:
    if "affine" in obj.attrs:
        return [
            "Voxel size: "
            + " × ".join(f"{size:.4g}" for size in np.linalg.norm(np.array(obj.attrs["affine"])[:3, :3], axis=0))
        ]
    if "transform" not in obj.attrs:
        return []
    from rasterio.crs import CRS

    a, b, c, d, e, f = obj.attrs["transform"][:6]
    crs = crs_of(obj) and CRS.from_user_input(crs_of(obj))
    name = (crs.to_epsg() and f"EPSG:{crs.to_epsg()}") or crs.to_wkt().split('"')[1] if crs else "no CRS"
    return [f"Grid: {name}, first corner ({c:.10g}, {f:.10g}), pixels of {np.hypot(a, d):.6g} × {np.hypot(b, e):.6g}"]
