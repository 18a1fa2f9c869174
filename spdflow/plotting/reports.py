"""Pictures for a report: changes and objects in color, over the scene in gray."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PatchCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.patches import Patch

from spdflow.analysis.objects.patches import dated_maps
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.model.arrays import picking
from spdflow.model.dims import pixel_dims
from spdflow.model.placement.maps import map_dims
from spdflow.model.placement.positions import Positions
from spdflow.model.schema import is_a, packing_of
from spdflow.model.types import Labeled
from spdflow.plotting import images

# Warm against cool, which color-blind readers tell apart too. Each runs from the earliest date to the latest,
# and has a pale tone for the dates on which little changed.
_RISES = LinearSegmentedColormap.from_list("rises", ["#ffe11a", "#ff7f00", "#d7002a"]).with_extremes(bad="#f4c2b0")
_DROPS = LinearSegmentedColormap.from_list("drops", ["#3df5e6", "#1e90ff", "#3a1fd1"]).with_extremes(bad="#bcc8f5")
_MOST_SHADES = 6  # More could not be told apart.
_BY_CHANCE = 0.02  # A date with a smaller share of the flagged pixels may have false alarms alone.
_MOST_NUMBERED = 10
_MOST_RINGED = 50
_MOST_DRAWN = 20_000
_SMALL = 0.012  # Of the picture's width. An object smaller than this gets a ring.
_GRAY_BANDS = 8
_GRAY_PIXELS = 700


class _Palette:
    """The colors of changes, by their direction and the index of their first date."""

    def __init__(self, first: np.ndarray, pixels: np.ndarray, least_share: float) -> None:
        """The dates with the most pixels get shades of their own, if they have that share of all."""
        totals = np.bincount(first.astype(int), pixels)
        leading = np.argsort(-totals, kind="stable")[:_MOST_SHADES]
        self._shaded = np.sort(leading[totals[leading] > least_share * totals.sum()])

    def colors(self, first: np.ndarray, is_drop: np.ndarray) -> np.ndarray:
        count = len(self._shaded)
        shade = np.searchsorted(self._shaded, first) / (count - 1) if count > 1 else np.full(len(first), 0.6)
        shade = np.where(np.isin(first, self._shaded), shade, np.nan)
        return np.where(is_drop[:, None], _DROPS(shade), _RISES(shade))

    def add_legend(self, ax: Axes, first: np.ndarray, is_drop: np.ndarray, labels: list[str], rise: str) -> None:
        """`labels` names each date."""
        keys = []
        shaded = np.where(np.isin(first, self._shaded), first, np.inf)
        for drop, date in np.unique(np.column_stack([is_drop, shaded]), axis=0):
            label = f"{'Drop' if drop else rise}, {'other dates' if date == np.inf else labels[int(date)]}"
            keys.append(Patch(color=tuple(self.colors(np.array([date]), np.array([drop]))[0]), label=label))
        if keys:
            legend = ax.legend(
                handles=keys, title="First seen", loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9
            )
            for text in legend.get_texts():
                text.set_parse_math(False)


def draw_changes(ax: Axes, maps: xr.Dataset, index: int | None, over: Labeled | None) -> None:
    """Draw a result of `change`, of which only `first` must be there."""
    shown = xr.Dataset(dated_maps(maps) | ({"power": maps["power"]} if "power" in maps else {}))
    names = list(map(str, shown))
    plane = images.plane_of(shown.to_dataarray("band").assign_attrs(maps["first"].attrs), index)
    layers = dict(zip(names, np.moveaxis(plane.values, -1, 0), strict=True))
    placement = images.frame(ax, plane, "Changes")
    if over is not None:
        layers["power"] = images.plane_of(_brightness(over), index).values
    if layers.get("power", layers["first"]).shape != layers["first"].shape:
        raise SpdflowError("The scene to draw the changes over must have their grid.")
    ax.imshow(_grays(layers.get("power", np.zeros(plane.shape[:2]))), **placement)

    is_changed = layers["first"] > 0
    first = layers["first"][is_changed]
    is_drop = layers.get("size", layers["first"])[is_changed] < 0
    palette = _Palette(first, np.ones(len(first)), least_share=_BY_CHANCE)
    colors = np.zeros((*is_changed.shape, 4))
    colors[is_changed] = palette.colors(first, is_drop)
    ax.imshow(colors, **placement)
    labels = maps.attrs.get("dates") or [f"date {i}" for i in range(int(first.max(initial=0)) + 1)]
    palette.add_legend(ax, first, is_drop, labels, rise="Rise" if "size" in layers else "Change")


def draw_objects(ax: Axes, table: pd.DataFrame, index: int | None, over: Labeled | None) -> None:
    """Draw a table of `detections` on its map. The first rows are numbered from 1."""
    import geopandas as gpd
    import shapely.plotting

    if "geometry" not in table:
        raise SpdflowError("A table with no outlines has no picture. Save it as .csv.")
    objects = gpd.GeoDataFrame(table.head(_MOST_DRAWN))
    crs = objects.crs
    if over is not None:
        crs = _draw_scene(ax, _brightness(over), index).crs or crs
        objects = objects if objects.crs is None else objects.to_crs(crs)
    numbers = np.flatnonzero(objects.geometry.notna()) + 1
    objects = objects[objects.geometry.notna()]
    colors = _colors_of_patches(ax, objects) if "peak" not in objects else _colors_of_peaks(ax, objects)

    parts, owners = shapely.get_parts(objects.geometry.values, return_index=True)
    shapes = PatchCollection([shapely.plotting.patch_from_polygon(part) for part in parts], linewidth=1)
    shapes.set(facecolor=colors[owners] * [1, 1, 1, 0.4 if "peak" in objects else 0.7], edgecolor=colors[owners])
    ax.add_collection(shapes, autolim=over is None)
    if over is None:
        ax.set_facecolor("0.55")
        ax.autoscale_view()
        ax.yaxis.set_inverted(crs is None)
    _mark(ax, objects.geometry.values, numbers, colors)
    _label_map(ax, crs)
    count = f"{len(table):,}" if len(table) <= _MOST_DRAWN else f"The first {_MOST_DRAWN:,} of {len(table):,}"
    what = "objects" if "peak" in table else "changed patches"
    ax.set_title(f"{count} {what}" if len(table) != 1 else f"1 {what.removesuffix('s').removesuffix('e')}", fontsize=10)


def _colors_of_patches(ax: Axes, patches: pd.DataFrame) -> np.ndarray:
    first = patches["first"].to_numpy() if "first" in patches else np.ones(len(patches), int)
    is_drop = patches["size"].to_numpy() < 0 if "size" in patches else np.zeros(len(patches), bool)
    palette = _Palette(first, patches["pixels"].to_numpy() if "pixels" in patches else np.ones(len(first)), 0)
    if "first" in patches:
        labels = np.array([f"date {i}" for i in range(first.max(initial=0) + 1)], object)
        labels[first] = patches["date"].astype(str) if "date" in patches else labels[first]
        palette.add_legend(ax, first, is_drop, labels.tolist(), rise="Rise" if "size" in patches else "Change")
    return palette.colors(first, is_drop)


def _colors_of_peaks(ax: Axes, objects: pd.DataFrame) -> np.ndarray:
    peaks = objects["peak"].to_numpy()
    finite = peaks[np.isfinite(peaks)]
    scale = ScalarMappable(Normalize(*np.quantile(finite, [0, 1])) if finite.size else Normalize(0, 1), _RISES)
    if finite.size:
        ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label="peak")
    return scale.to_rgba(peaks).reshape(-1, 4)


def _mark(ax: Axes, outlines: np.ndarray, numbers: np.ndarray, colors: np.ndarray) -> None:
    """Ring the leading objects that are too small to see, and number the very first."""
    import shapely

    left, bottom, right, top = shapely.bounds(outlines[:_MOST_RINGED]).T
    x, y = shapely.get_coordinates(shapely.point_on_surface(outlines[:_MOST_RINGED])).T
    is_small = np.maximum(right - left, top - bottom) < _SMALL * max(np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim()))
    ax.scatter(x[is_small], y[is_small], s=60, facecolors="none", edgecolors=colors[: len(x)][is_small], linewidths=0.9)
    halo = [patheffects.withStroke(linewidth=2, foreground="black")]
    for number, *point in zip(numbers[:_MOST_NUMBERED], x, y, strict=False):
        ax.annotate(str(number), tuple(point), (5, 4), textcoords="offset points", color="white", path_effects=halo)


def _label_map(ax: Axes, crs: object) -> None:
    is_degrees = getattr(crs, "is_geographic", False)
    unit = f" ({axes[0].unit_name})" if (axes := getattr(crs, "axis_info", None)) else ""
    ax.set_xlabel("longitude" if is_degrees else f"x{unit}", parse_math=False)
    ax.set_ylabel("latitude" if is_degrees else f"y{unit}", parse_math=False)
    ax.set_aspect(1 / math.cos(math.radians(np.mean(ax.get_ylim()))) if is_degrees else "equal")
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=4)


def _draw_scene(ax: Axes, brightness: xr.DataArray, index: int | None) -> Positions:
    """Draw it where its pixels lie, so that a swath or a rotated grid lines up with the outlines."""
    dims = map_dims(brightness)
    if dims is None:
        raise SpdflowError(f"The scene to draw over must be an image, but its dims are {pixel_dims(brightness)}.")
    plane = images.plane_of(brightness, index, _GRAY_PIXELS)
    positions = Positions.of(brightness, dims)
    edges = (np.linspace(-0.5, brightness.sizes[dim] - 0.5, plane.sizes[dim] + 1) for dim in dims)
    rows, columns = np.meshgrid(*edges, indexing="ij")
    x, y = (each.reshape(rows.shape) for each in positions.at(rows.ravel(), columns.ravel()))
    colors = _grays(plane.values)
    is_lost = np.isnan(x + y)
    colors[is_lost[1:, 1:] | is_lost[1:, :-1] | is_lost[:-1, 1:] | is_lost[:-1, :-1]] = 0
    x, y = (np.where(is_lost, np.nanmean(each), each) for each in (x, y))
    ax.pcolormesh(x, y, colors, rasterized=True)
    ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    ax.yaxis.set_inverted(positions.crs is None and y[-1, 0] > y[0, 0])
    return positions


def _brightness(scene: Labeled) -> xr.DataArray:
    """Return a lazy map of how bright a scene is: in dB for a radar, and over a few bands for a cube."""
    if isinstance(scene, xr.Dataset):
        return scene["power"] if "power" in scene else _brightness(next(iter(scene.values())))
    if is_a(scene, Form.FIELD):
        power = abs(scene.isel(element=packing_of(scene).diagonal).sum("element", skipna=False))
        power = power.where(power > 0)
        image = map_dims(power) or power.dims
        return 10 * np.log10(power.mean([dim for dim in power.dims if dim not in image])).assign_attrs(scene.attrs)
    if is_a(scene, Form.CUBE):
        good = np.flatnonzero(scene["bbl"].values) if "bbl" in scene.coords else np.arange(scene.sizes["band"])
        few = picking(scene, "band", good[:: math.ceil(len(good) / _GRAY_BANDS)])
        mean = abs(few).mean("band")
        return mean.where(mean > 0).assign_attrs(scene.attrs)
    return scene


def _grays(values: np.ndarray) -> np.ndarray:
    """Return RGBA that stops short of black and white, so that any color shows on it. A missing pixel is clear."""
    is_present = np.isfinite(values)
    low, high = np.percentile(values[is_present].astype(float), [1, 99]) if is_present.any() else (0, 0)
    shades = np.clip((values - low) / (high - low), 0, 1) if high > low else np.full(values.shape, 0.9)
    return colormaps["gray"](np.where(is_present, 0.1 + 0.8 * shades, np.nan))
