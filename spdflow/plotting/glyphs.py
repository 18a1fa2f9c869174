"""Glyphs for tensors of either rank: the diffusivity in each direction of the plane that is shown."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from spdflow.analysis.features import features
from spdflow.model import quartic
from spdflow.model.conventions import in_plain_axes
from spdflow.model.fields import as_field, to_matrices
from spdflow.model.schema import QUARTIC, kind_of
from spdflow.plotting.images import frame, in_world

MOST_GLYPHS = 40  # Along a side.


def draw_glyphs(ax: Axes, plane: xr.DataArray) -> None:
    """An ellipse for rank 2, and the profile D(g) for rank 4. The color is the principal direction's."""
    plane = as_field(plane)
    maps = features(in_world(plane), ["fa", "direction"]).compute()
    colors = np.abs(maps["direction"].values) * maps["fa"].values[..., None] ** 0.5 + 0.55 * (
        1 - maps["fa"].values[..., None] ** 0.5
    )
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    axes = ["xyz".index(str(dim)) for dim in plane.dims[1::-1]] if "sides" in plane.attrs else [0, 1]
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    # Shapes are drawn along the voxel axes, whatever the frame of the components.
    upright = in_plain_axes(plane).compute()
    if kind_of(plane) == QUARTIC:
        outlines = np.maximum(upright.values @ quartic.monomials(circle @ np.eye(3)[axes]).T, 0)[..., None] * circle
    else:
        outlines = circle @ to_matrices(upright).values[..., axes, :][..., axes]
    sizes = np.linalg.norm(outlines, axis=-1).max(axis=-1)
    shown = np.isfinite(colors).all(axis=-1) & (sizes > 0)
    left, right, *rows = frame(ax, plane, "Glyphs")["extent"]
    (bottom, top), (height, width) = sorted(rows), plane.shape[:2]
    cell = np.array([(right - left) / width, (top - bottom) / height])
    centers = np.stack(np.meshgrid(plane[plane.dims[1]], plane[plane.dims[0]]), axis=-1)
    if shown.any():
        scales = 0.48 * np.abs(cell).min() / np.maximum(sizes[shown], np.percentile(sizes[shown], 80))
        shapes = centers[shown][:, None] + outlines[shown] * scales[:, None, None]
        ax.add_collection(PolyCollection(list(shapes), facecolors=np.clip(colors[shown], 0, 1), linewidths=0))
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
