"""Draw one plane of a field, a cube or a map."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch
from nibabel.orientations import io_orientation
from scipy.linalg import block_diag

from spdflow.analysis.features import features
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.kernels.matrix.features import FEATURES
from spdflow.model.arrays import lazy
from spdflow.model.colors import class_colors
from spdflow.model.conventions import in_convention, in_frame
from spdflow.model.cubes import nanometers
from spdflow.model.dims import labels_along, pixel_dims, roles_of
from spdflow.model.fields import as_field
from spdflow.model.placement.maps import map_dims
from spdflow.model.schema import KINDS, PLAIN, POWER, channels_of, is_tensors, packing_of
from spdflow.plotting import anatomy

MOST_PIXELS = 1000  # Along a side.
_OTHER_MAPS: dict[
    str, tuple[str, str | float | tuple[float, float] | None]
] = {  # Besides the features: a title and a scale.
    "rx": ("RX score", "log"),
    "mixture_rx": ("Mixture RX score", "log"),
    "ace": ("ACE score", None),
    "matched_filter": ("Matched filter", None),
    "trace": ("Trace", "log"),
}


def plane_of(
    array: xr.DataArray, index: int | None, most: int = MOST_PIXELS, keeps_peaks: bool = False
) -> xr.DataArray:
    """The middle slice, or slice `index`, with rows first.

    Of a large one, only every so many pixels are loaded, or if it `keeps_peaks`, the highest of each block.
    """
    if anatomy.is_volume(array):
        array, index = anatomy.planes(array, index)[0], None
    dims = pixel_dims(array)
    shown: list[Hashable] = list(map_dims(array) or (roles_of(array).spatial or dims)[-2:])
    others = [dim for dim in dims if dim not in shown]
    picks: dict[Hashable, Any] = {dim: array.sizes[dim] // 2 for dim in others}
    if index is not None:
        if not others or not 0 <= index < array.sizes[others[0]]:
            raise SpdflowError(f"There is no slice {index}: the sizes are {dict(array.sizes)}.")
        picks[others[0]] = index
    array = array.assign_coords({dim: np.arange(array.sizes[dim]) for dim in dims if dim not in array.coords})
    step = math.ceil(max((array.sizes[dim] for dim in shown), default=1) / most)
    plane = array.isel(picks | {dim: slice(None, None, step) for dim in shown})
    if keeps_peaks and step > 1 and len(shown) == 2:
        whole = array.isel(picks) if picks else array
        chunk = functools.partial(_peaks, plane.shape, step)
        plane = plane.copy(data=reduce("Drawing", chunk, [lazy(whole)], _higher, whole.ndim)[0], deep=False)
    plane = plane.compute()
    plane = plane.expand_dims({dim: [0] for dim in ("row", "column")[: 2 - len(shown)]})
    names = [_slice_name(array, *pick) for pick in picks.items()]
    plane.attrs = plane.attrs | {"slice": ", ".join(filter(None, [array.attrs.get("slice"), *names]))}
    return plane.transpose(*[dim for dim in ("row", "column") if dim in plane.dims and dim not in shown], *shown, ...)


def _peaks(shape: tuple[int, ...], step: int, region: Region, block: np.ndarray) -> State:
    for axis, part in enumerate(region):
        block = np.fmax.reduceat(
            block, np.flatnonzero(np.diff(np.arange(part.start, part.stop) // step, prepend=-1)), axis
        )
    peaks = np.full(shape, np.nan, block.dtype)
    peaks[tuple(slice(part.start // step, (part.stop - 1) // step + 1) for part in region)] = block
    return (peaks,)


def _higher(a: State, b: State) -> State:
    return (np.fmax(a[0], b[0]),)


def _slice_name(array: xr.DataArray, dim: Hashable, at: int) -> str:
    return labels_along(array, dim)[at] if array[dim].dtype.kind in "MUO" else f"{dim} slice {at}"


def frame(ax: Axes, plane: xr.DataArray, title: str) -> dict[str, Any]:
    """Label the axes. Returns `imshow`'s placement: a volume's y runs upwards, an image's rows downwards."""
    edges = []
    for dim, axis in zip(plane.dims[1::-1], (ax.xaxis, ax.yaxis), strict=True):
        values = plane[dim].values if plane[dim].dtype.kind in "fiu" else np.arange(plane.sizes[dim])
        half = (float(values[-1]) - float(values[0])) / (2 * len(values) - 2) if len(values) > 1 else 0.5
        edges.append((values[0] - half, values[-1] + half))
        unit = plane[dim].attrs.get("units", "pixels" if plane[dim].dtype.kind in "iu" else None)
        axis.set_label_text(plane[dim].attrs.get("long_name", dim) + (f" ({unit})" if unit else ""), parse_math=False)
    gap = "\n" if len(title) > 24 else ", "
    ax.set_title(gap.join(filter(None, [title, plane.attrs.get("slice")])), fontsize=10, parse_math=False)
    for side, at in zip(plane.attrs.get("sides", ""), (0.04, 0.96), strict=False):
        box = {"facecolor": "black", "edgecolor": "none", "pad": 2}
        ax.text(at, 0.5, side, transform=ax.transAxes, color="white", bbox=box, ha="center", va="center")
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=4)
    is_volume = "affine" in plane.attrs or KINDS.get(plane.attrs.get("kind", ""), PLAIN).family == "diffusion"
    ratio = abs(np.diff(edges[0])[0] * plane.shape[0] / (np.diff(edges[1])[0] * plane.shape[1]))
    extent = (*edges[0], *(edges[1] if is_volume else edges[1][::-1]))
    aspect = "equal" if 0.1 < ratio < 10 else ratio  # Seconds against meters, say.
    return {"extent": extent, "origin": "lower" if is_volume else "upper", "aspect": aspect, "interpolation": "nearest"}


def _stretched(channels: np.ndarray) -> np.ndarray:
    """RGBA, with each channel from its 2nd to its 98th percentile. A missing pixel is clear."""
    present = np.isfinite(channels).all(axis=-1)
    low, high = np.percentile(channels[present], [2, 98], axis=0) if present.any() else (0, 1)
    colors = np.clip((np.nan_to_num(channels) - low) / np.where(high > low, high - low, 1), 0, 1)
    return np.dstack([colors, present])


def _decibels(power: np.ndarray) -> np.ndarray:
    floor = 1e-6 * np.nanmax(power, axis=-1, keepdims=True, initial=0)
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.maximum(power, floor))


def in_world(tensors: xr.DataArray) -> xr.DataArray:
    return in_frame(tensors.assign_attrs(frame=anatomy.frame_of(tensors)), np.eye(3))


def draw_field(ax: Axes, plane: xr.DataArray) -> None:
    plane, packing = as_field(plane), packing_of(plane)
    if is_tensors(plane):
        plane = in_world(plane)
        draw_colors(ax, features(plane, "color")["color"].compute().assign_attrs(plane.attrs))
        return
    if packing.complex and packing.n in (3, 4):
        plane = in_convention(plane, f"T{packing.n}")
    power = plane.values[..., packing.diagonal]
    if not (packing.complex or packing.is_diagonal) or packing.n > 4:
        total = plane.isel(element=0, drop=True).copy(data=power.sum(axis=-1))
        draw_map(ax, total.rename("trace")) if plane.attrs.get("kind") != POWER.name else _draw_power(ax, total)
    elif packing.n == 2 or packing.is_diagonal:
        names, last = channels_of(plane) or [f"C{i}{i}" for i in range(1, packing.n + 1)], packing.n - 1
        title = (
            f"{names[0]} red, {names[1]} green, {names[-1]} blue" if last > 1 else "{} magenta, {} green".format(*names)
        )
        ax.imshow(_stretched(_decibels(power[..., [0, 1, last * (last > 1)]])), **frame(ax, plane, f"{title} (dB)"))
    else:
        draw_colors(ax, plane.isel(element=[0, 1, 2]).copy(data=power[..., [1, 2, 0]]).rename("pauli"))


def _draw_power(ax: Axes, plane: xr.DataArray) -> None:
    values = _decibels(plane.values[..., None])[..., 0]
    low, high = np.percentile(values[np.isfinite(values)], [2, 98]) if np.isfinite(values).any() else (0, 1)
    image = ax.imshow(
        values, "gray", vmin=low, vmax=high, **frame(ax, plane, " ".join([*channels_of(plane), "power (dB)"]))
    )
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))


def draw_powers(ax: Axes, plane: xr.DataArray, model: str) -> None:
    """Double bounce, volume and surface, as amplitudes on one scale, so that the hue is the mixture's."""
    values = np.sqrt(plane.values)
    present = np.isfinite(values).all(axis=-1)
    top = np.percentile(values[present].max(axis=-1), 95) if present.any() else 1
    colors = np.nan_to_num(values) / np.maximum(np.nan_to_num(values).max(axis=-1, keepdims=True), top or 1)
    title = f"{model.capitalize()}: double bounce red, volume green, surface blue"
    ax.imshow(np.dstack([colors, present]), **frame(ax, plane, title))


def draw_colors(ax: Axes, plane: xr.DataArray) -> None:
    """A feature of several values."""
    feature, values = FEATURES[str(plane.name)], plane.values[..., [0, 1, -1]]
    title = str(feature.colors)
    if feature.name in ("color", "direction") and "affine" in plane.attrs:
        values = values[..., np.argsort(io_orientation(block_diag(anatomy.frame_of(plane), 1))[:, 0])]
        title = "Red L-R, green A-P, blue S-I"
    if isinstance(feature.scale, str):
        colors = _stretched(_decibels(values) if feature.scale == "log" else values)
    else:
        colors = np.clip(np.nan_to_num(np.abs(values)) / np.max(feature.scale), 0, 1)
    ax.imshow(colors, **frame(ax, plane, title))


def draw_cube(ax: Axes, cube: xr.DataArray, index: int | None) -> None:
    good = np.flatnonzero(cube["bbl"].values) if "bbl" in cube.coords else np.arange(cube.sizes["band"])
    bands, wavelengths = good[[len(good) * 5 // 6, len(good) // 2, len(good) // 6]], nanometers(cube)
    if wavelengths is not None and wavelengths[good].min() < 500 < 630 < wavelengths[good].max():
        bands = good[np.abs(wavelengths[good] - np.array([[650], [550], [460]])).argmin(axis=1)]
    plane = plane_of(cube.isel(band=bands), index)
    names = plane["band"].values if "band" in cube.coords else bands
    title = (
        f"Bands {', '.join(map(str, names))}"
        if wavelengths is None
        else ", ".join(f"{w:.0f}" for w in wavelengths[bands]) + " nm"
    )
    values = _decibels(np.abs(plane.values) ** 2) if plane.dtype.kind == "c" else plane.values
    ax.imshow(_stretched(values), **frame(ax, plane, f"{title} as RGB"))


def draw_map(ax: Axes, plane: xr.DataArray) -> None:
    values, name = np.abs(plane.values) if plane.dtype.kind == "c" else plane.values, str(plane.name or "")
    long_name, finite = plane.attrs.get("long_name", name), values[np.isfinite(values)]
    title, top = _OTHER_MAPS.get(name, (long_name[:1].upper() + long_name[1:], None))
    title = long_name.capitalize() if "long_name" in plane.attrs and name in _OTHER_MAPS else title
    top = FEATURES[name].scale if name in FEATURES else top
    scale: dict[str, Any] = {}
    if top == "log":
        scale = {"norm": LogNorm(np.percentile(finite[finite > 0], 1), finite.max())} if (finite > 0).any() else {}
    elif isinstance(top, tuple):
        scale = {"vmin": top[0], "vmax": top[1]}
    elif top and finite.size:
        scale = {"vmin": 0, "vmax": np.percentile(finite, 99) if top == "percentile" else top}
    image = ax.imshow(values, cmap="viridis", **scale, **frame(ax, plane, title))
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))


def draw_labels(ax: Axes, plane: xr.DataArray) -> None:
    labels = np.maximum(plane.values.astype(np.int64), 0)
    colors = class_colors(min(int(labels.max()), 4200))
    labels_shown = np.where(labels > 0, (labels - 1) % 4200 + 1, 0)  # The colors repeat every 42.
    is_status = "flag_meanings" in plane.attrs
    ax.imshow(colors[labels_shown], **frame(ax, plane, "Status" if is_status else "Classes"))
    found = np.setdiff1d(labels, [0])[:42]
    names = plane.attrs["flag_meanings"].split() if is_status else None
    keys = [Patch(color=colors[(c - 1) % 4200 + 1] / 255, label=names[c] if names else str(c)) for c in found]
    if keys:
        ax.legend(
            handles=keys,
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            ncols=-(-len(keys) // 11),
            frameon=False,
            fontsize=9,
        )
