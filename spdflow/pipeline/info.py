"""What `spdflow info` says about a file."""

import warnings
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowWarning
from spdflow.io import entry
from spdflow.io.sources import Request
from spdflow.model.cubes import Cube, nanometers
from spdflow.model.dims import labels_along, pixel_dims
from spdflow.model.placement.georeference import crs_of
from spdflow.model.placement.volumes import affine_of, length_unit
from spdflow.model.provenance import summary_of
from spdflow.model.scene import Scene
from spdflow.model.schema import channels_of, is_a
from spdflow.model.types import Labeled
from spdflow.pipeline.summary import VALIDITY_NAMES, counted, facts


def info(path: str | list[str], **options: Any) -> list[str]:
    with warnings.catch_warnings(action="ignore", category=SpdflowWarning):  # They are among the lines.
        opened = entry.opened(path, Request(**options))
    obj = opened.obj
    sizes = ", ".join(f"{dim} {size:,}" for dim, size in obj.sizes.items())
    lines = [
        f"Format: {opened.format}",
        f"Sizes: {sizes} ({format_bytes(obj.nbytes)})",
    ]
    if isinstance(obj, xr.Dataset):
        lines.append(f"Holds: a result with {', '.join(map(str, obj))}")
    elif is_a(obj, Form.FIELD):
        scene = Scene.of(obj)
        kind = f", of kind {scene.kind.name}" if scene.kind.name else ""
        lines.append(f"Holds: a field of {scene.packing} matrices, {obj.dtype}{kind}")
        lines += [f"Channels: {', '.join(channels)}"] if (channels := channels_of(obj)) else []
        lines += [f"Convention: {obj.attrs['convention']}"] if "convention" in obj.attrs else []
        names = [*VALIDITY_NAMES]
        names[1] += " or barely so" * scene.rule.strict
        lines.append(counted(names[::-1], scene.count()[::-1]))
    elif is_a(obj, Form.CUBE) and set(obj.dims) <= {"spectrum", "band"}:
        lines.append(f"Holds: spectra of {obj.sizes['band']} bands, {obj.dtype}{_span(obj)}")
    elif is_a(obj, Form.CUBE):
        cube, span = Cube.of(obj, is_real=False), _span(obj)
        listed = f" ({', '.join(map(str, obj['band'].values))})" if obj.dtype.kind == "c" else ""
        lines.append(f"Holds: a cube of {obj.sizes['band']} bands{listed}, {obj.dtype}{span}")
        is_spectral = obj.dtype.kind != "c" and "affine" not in obj.attrs
        counts = (cube := cube.surveyed() if is_spectral else cube).count()
        lines += cube.notes
        if "bval" in obj.coords:
            shells, volumes = np.unique(obj["bval"].values.round(-2), return_counts=True)
            lines.append("Gradients: " + ", ".join(f"{n} at b = {b:g}" for b, n in zip(shells, volumes, strict=True)))
        lines += [f"Bad or empty bands: {cube.left_out.size}"] if cube.left_out.size else []
        lines.append(counted(["valid", "missing"], counts[::-1]))
    else:
        lines.append(f"Holds: a map, {obj.dtype}")
    lines += _stacked(obj) if isinstance(obj, xr.DataArray) and obj.ndim > 2 else []
    lines += [f"Applied: {'; '.join(opened.applied)}"] if opened.applied else []
    made = [f"Made by: {summary}"] if (summary := summary_of(obj)) else []
    return lines + _placement(obj) + made + facts(obj)


def _stacked(array: xr.DataArray) -> list[str]:
    labels = {dim: labels_along(array, dim) for dim in pixel_dims(array) if array[dim].dtype.kind in "MUO"}
    return [f"Along {dim}: {own[0]} to {own[-1]}" for dim, own in labels.items()]


def _span(obj: Labeled) -> str:
    return "" if (own := nanometers(obj)) is None else f", from {own.min():.0f} to {own.max():.0f} nm"


def _placement(obj: Labeled) -> list[str]:
    if "affine" in obj.attrs:
        sizes = np.linalg.norm(affine_of(obj, ())[:3, :3], axis=0)
        return ["Voxel size: " + " × ".join(f"{size:.4g}" for size in sizes) + f" {length_unit(obj)}"]
    if "gcps" in obj.attrs:
        return [f"Grid: {len(obj.attrs['gcps']) // 5} control points"]
    if "transform" not in obj.attrs:
        return []
    from rasterio.crs import CRS

    a, b, c, d, e, f = obj.attrs["transform"][:6]
    crs = crs_of(obj) and CRS.from_user_input(crs_of(obj))
    name = (crs.to_epsg() and f"EPSG:{crs.to_epsg()}") or crs.to_wkt().split('"')[1] if crs else "no CRS"
    return [f"Grid: {name}, first corner ({c:.10g}, {f:.10g}), pixels of {np.hypot(a, d):.6g} × {np.hypot(b, e):.6g}"]
