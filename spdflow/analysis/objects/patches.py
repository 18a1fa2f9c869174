"""From the pixels that `change` flagged to patches: whole areas with one date and direction, beyond chance."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from scipy import ndimage
from scipy.special import ndtri

from spdflow.analysis.objects.grouping import Marks, Objects, Runs, find_objects
from spdflow.analysis.objects.ranking import present
from spdflow.blocks.pixels import Mask, joined_columns, with_last_axis
from spdflow.blocks.recipes import Region
from spdflow.blocks.window import map_window
from spdflow.errors import SpdflowError
from spdflow.model.arrays import lazy, transposed
from spdflow.model.maps import as_mask
from spdflow.model.types import Labeled, MapLike

# These were set by trial on the patches of benchmarks/changes.py.
_LEVEL = 0.01  # The highest p-value of a patch's own pixels. With more of them flagged, chance would join up.
_RADIUS = 2  # Of the window in which flagged pixels support each other, and whose gaps are closed.
_LEAST_SUPPORT = 3  # Pixels of one class in that window, which then claims its neighbors.
_LEAST_CLAIM = 6  # Next to so many, a pixel that was dated otherwise or not flagged belongs to the patch too,
_SURE = 1e-4  # if its p-value is under this,
_LIKELY = 0.02  # or under this in a patch that speckle has left many gaps in.
_DENSE = 0.7  # Where this share of a window is flagged, a gap of three pixels is no miss but a road or a levee.
_OWN_SHARE = 0.6  # A pixel keeps its class if that has this share of the support of its best neighbor's.
_STRONG = 14.0  # Flagged pixels with this mean −log p miss under 2% of their patch, so its gaps are real.
_CLEAR_SIZE = 4.0  # dB. The sign of a larger size is not speckle's.
_LEAST_DROP = 1.5  # dB. A change of the polarization alone, or of the weaker power, leaves the total within this.
_COST = 3.0  # Of each pixel's −log p: the logarithm of the places that a chance neighbor could have.
_SELECTION = 0.85  # The correlation of a pixel's size with its statistic.


def is_change(scores: Labeled) -> bool:
    """Say whether it is a result of `change`, or one of its maps."""
    if isinstance(scores, xr.Dataset):
        return "p_value" in scores or "changed" in scores
    return scores.name in ("p_value", "changed") or (
        scores.name in ("first", "count", "size") and "alpha" in scores.attrs
    )


def main_map(result: Labeled) -> xr.DataArray:
    """Return the map that says which pixels changed."""
    if isinstance(result, xr.DataArray):
        return result
    return result["p_value" if "p_value" in result else "changed"]


def dated_maps(result: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return those of `changed`, `first` and `size` that a result has, for each pixel's main change."""
    names = {"changed": "changed", "first": "first", "size": "size"}
    if "main" in result and "main_size" in result:
        names |= {"first": "main", "size": "main_size"}
    return {role: result[name] for role, name in names.items() if name in result}


def find_patches(
    result: Labeled, image: xr.DataArray, is_spatial: list[bool], mask: MapLike | None, false_alarm: float
) -> tuple[Objects, Runs, dict[str, Any]]:
    """Return the patches, their runs, and the columns that only they have. `image` is the main map, as laid out."""
    maps = {"flag": image}
    if isinstance(result, xr.Dataset):
        maps |= {name: transposed(each, *image.dims) for name, each in dated_maps(result).items()}
    chunks = lazy(image).chunks
    data = joined_columns([with_last_axis(lazy(each, chunks)) for each in maps.values()])
    level = min(float(result.attrs.get("alpha", _LEVEL)), _LEVEL)
    marker = _Marker(list(maps), has_p_values=image.name == "p_value", level=level, is_spatial=is_spatial)
    depth = [6 * _RADIUS * each for each in is_spatial]
    marked: da.Array = map_window(marker, data, as_mask(mask, image, data), depth, width=3, dtype=np.float32)

    correlations = np.atleast_1d(result.attrs.get("noise_correlation", 0.0))
    inflation = float(np.prod(1 + 2 * correlations**2 + 2 * correlations**6))  # At two pixels it is about the cube.
    is_kept = functools.partial(_is_beyond_chance, math.log(image.size / false_alarm), inflation)
    objects, runs = find_objects(marked, None, is_spatial, _marks, is_kept)

    columns: dict[str, Any] = {}
    if "first" in maps:
        columns |= _dates(objects.classes // 2, result.attrs.get("dates"))
    if "size" in maps:
        columns["size"] = _sizes(objects)
    return objects, runs, columns


@dataclass(frozen=True)
class _Marker:
    """Gives each pixel its class, or 0; the −log p for which it counts; and its size.

    A class is twice the index of the first date, and one more for a drop.
    """

    names: list[str]
    has_p_values: bool
    level: float
    is_spatial: list[bool]

    def __call__(self, block: np.ndarray, mask: Mask, core: Region) -> np.ndarray:
        maps = dict(zip(self.names, np.moveaxis(block, -1, 0).astype(np.float32), strict=True))
        is_present = present(maps["flag"], mask)
        if self.has_p_values:
            is_flagged = (maps["flag"] < self.level) & (maps.get("changed", 1) > 0) & is_present
            evidence = -np.log(np.maximum(maps["flag"], np.finfo(np.float32).tiny))
        else:
            is_flagged = (maps["flag"] != 0) & is_present
            evidence = is_flagged * (1 - math.log(self.level))  # Its mean under the level, by chance.
        sizes = np.where(is_flagged, maps.get("size", 0), 0).astype(np.float32)
        is_drop = self._is_drop(sizes, is_flagged)
        own = np.where(is_flagged, 2 * maps.get("first", 1) + is_drop, 0).astype(np.int16)
        classes = np.where(is_present, self._filled(own, evidence), 0)
        is_counted = is_flagged & (classes == own)
        planes = [classes, np.where(is_counted, evidence, 0), np.where(is_counted, sizes, 0)]
        return np.stack(planes, axis=-1, dtype=np.float32)[core]

    def _sides(self, radius: int) -> list[int]:
        return [2 * radius * each + 1 for each in self.is_spatial]

    def _mean(self, values: np.ndarray, is_counted: np.ndarray, radius: int = _RADIUS) -> np.ndarray:
        sums = np.stack([np.where(is_counted, values, 0), is_counted], dtype=np.float32)
        for axis in 1 + np.flatnonzero(self.is_spatial):
            sums = ndimage.correlate1d(sums, np.ones(2 * radius + 1), axis, mode="constant")
        return sums[0] / np.maximum(sums[1], 1)

    def _is_drop(self, sizes: np.ndarray, is_flagged: np.ndarray) -> np.ndarray:
        """A small size takes its direction from a wide window, or speckle would split the patch in two."""
        is_clear = np.maximum(np.abs(sizes), np.abs(self._mean(sizes, is_flagged))) > _CLEAR_SIZE
        return np.where(is_clear, sizes < 0, self._mean(sizes, is_flagged, 2 * _RADIUS) < -_LEAST_DROP)

    def _filled(self, own: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Give the gaps in a patch its class, and the pixels in it that were dated wrongly."""
        sides = self._sides(_RADIUS)
        padded = np.pad(own, [(side // 2, side // 2) for side in sides])
        support = np.zeros(own.shape, np.int16)
        for corner in np.ndindex(*sides):
            support += padded[tuple(slice(at, at + n) for at, n in zip(corner, own.shape, strict=True))] == own
        support *= own > 0

        is_seed = support >= _LEAST_SUPPORT
        ranked = np.where(is_seed, support.astype(np.int32) << 16 | own, 0)
        best_support, best_class = np.divmod(ndimage.maximum_filter(ranked, sides), 1 << 16)
        is_dense = ndimage.maximum_filter(best_support, sides) >= _DENSE * math.prod(sides)
        is_near = best_support >= _LEAST_CLAIM
        is_sure = is_seed | (is_near & (evidence > -math.log(_SURE)))
        is_likely = is_seed | (is_near & (evidence > -math.log(_LIKELY)))
        is_inside = self._closed(is_sure, 1) | (self._closed(is_likely, _RADIUS) & ~is_dense)
        is_inside &= (self._mean(evidence, is_seed) < _STRONG) | (evidence > -math.log(_LIKELY))
        return np.where(is_inside & (support < _OWN_SHARE * best_support), best_class, own)

    def _closed(self, is_set: np.ndarray, radius: int) -> np.ndarray:
        """Close the gaps. Nothing lies past the scene's border, so no patch grows towards it."""
        margins = [(side // 2, side // 2) for side in self._sides(radius)]
        closed = ndimage.grey_closing(np.pad(is_set, margins), self._sides(radius), mode="constant")
        return closed[tuple(slice(before, before + n) for (before, _), n in zip(margins, is_set.shape, strict=True))]


def _marks(block: np.ndarray, _: Mask) -> Marks:
    places = np.flatnonzero(block[..., 0])
    classes, evidence, sizes = block.reshape(-1, block.shape[-1])[places].T.astype(float)
    return Marks(places, classes.astype(np.int64), evidence, np.column_stack([evidence > 0, evidence, sizes, sizes**2]))


def _is_beyond_chance(least: float, inflation: float, patches: Objects) -> np.ndarray:
    """Neighbors whose speckle is correlated tell less than so many others."""
    flagged, evidence = patches.sums.T[:2]
    others = evidence - patches.peaks - _COST * (flagged - 1)
    return patches.peaks + others / inflation > least


def _dates(first: np.ndarray, dates: list[str] | None) -> dict[str, np.ndarray]:
    if dates is None:
        return {"first": first}
    if first.max(initial=0) >= len(dates):
        raise SpdflowError(f"The map `first` holds {first.max()}, but the attribute `dates` lists only {len(dates)}.")
    return {"first": first, "date": np.array(dates)[first]}


def _sizes(patches: Objects) -> np.ndarray:
    """Return each patch's mean size. Only flagged pixels have one, and speckle pushed those further."""
    flagged, _, sizes, squares = patches.sums.T
    mean = sizes / flagged
    deviation = np.sqrt(np.maximum(squares / flagged - mean**2, 0))
    # The mean and the variance of a normal variable, given that another one is among its highest `share`.
    share = np.clip(flagged / patches.pixels, 0.1, 1 - 1e-9)
    cut = -ndtri(share)
    shift = np.exp(-(cut**2) / 2) / math.sqrt(2 * math.pi) / share
    whole_deviation = deviation / np.sqrt(1 - _SELECTION**2 * shift * (shift - cut))
    return np.sign(mean) * np.maximum(np.abs(mean) - _SELECTION * shift * whole_deviation, np.abs(mean) / 2)
