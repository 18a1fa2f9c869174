"""Cubes: a vector in each pixel, along the dim `band`. Every verb on a cube starts with `Cube`."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.kernels.spectra.fences import FLAT_BANDS, is_flat
from spdflow.model.arrays import lazy, transposed
from spdflow.model.dims import default_dims, roles_of
from spdflow.model.fields import LARGEST_MATRIX
from spdflow.model.images import Image
from spdflow.model.maps import as_mask
from spdflow.model.schema import float_type, form_of, is_a
from spdflow.model.types import CubeLike, Dims, MapLike

# How a unit is written, and its length in nm. A frequency's is the wavelength at one of it.
LENGTHS = {
    r"nm|nanomet.*": 1.0, r"[uµμ]m|micro.*": 1e3, r"mm|millimet.*": 1e6, r"cm|centimet.*": 1e7, r"m|met(er|re)s?": 1e9,
    r"å|[aå]ngstr.*": 0.1,
}  # fmt: skip
_FREQUENCIES = {r"wavenumbers?|cm\^?-1|1/cm": 1e7, "thz": 299792.458, "ghz": 299792458.0, "mhz": 299792458e3}


def as_cube(obj: Any) -> xr.DataArray:
    """A cube with its bands last. A plain array has them last already."""
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        array = obj if isinstance(obj, da.Array) else np.asarray(obj)
        if np.ma.is_masked(obj):
            array = np.where(obj.mask, np.nan, array)
        if array.ndim < 2 or array.dtype.kind not in "iufc":
            raise SpdflowError(
                f"Expected a cube, or numbers (pixels, bands), but got {array.dtype} of shape {array.shape}."
            )
        obj = xr.DataArray(array, dims=(*default_dims(array.ndim - 1), "band")).rename(None)
    if not is_a(obj, Form.CUBE) or obj.ndim < 2:
        found = f"{form_of(obj).value}, on {', '.join(map(str, obj.dims))}"
        raise SpdflowError(
            f"Expected a cube, with a vector in each pixel along a dim named `band`, but this is {found}."
        )
    if not obj.size:
        raise SpdflowError(f"The cube is empty: its shape is {obj.shape}.")
    return transposed(obj, ..., "band")


def nanometers(obj: Any) -> np.ndarray | None:
    """The coordinate `wavelength`, if there is one. With no unit, values under 100 are micrometers."""
    if "wavelength" not in getattr(obj, "coords", ()):
        return None
    values, unit = obj["wavelength"].values.astype(float), str(obj["wavelength"].attrs.get("units", "")).lower().strip()
    if unit == "index":
        return None
    if light := next((factor for name, factor in _FREQUENCIES.items() if re.fullmatch(name, unit)), None):
        return light / values
    stated = next((factor for name, factor in LENGTHS.items() if re.fullmatch(name, unit)), None)
    return values * (stated or (1e3 if np.nanmax(values) < 100 else 1.0))


def band_names(obj: Any) -> list[str]:
    """Return the bands' names if each has its own, and else none. A result has them in `band_name`."""
    coords = getattr(obj, "coords", {})
    labels = next((coords[key].values for key in ("band_name", "band") if key in coords), np.empty(0))
    is_named = labels.ndim == 1 and labels.dtype.kind in "UOT" and len(set(labels)) == len(labels)
    return list(map(str, labels)) if is_named else []


def positions_by_name(wanted: list[str], names: list[str]) -> np.ndarray | None:
    """Return where each wanted band lies among the named ones, or None if they are not all there."""
    positions = {name: position for position, name in enumerate(names)}
    return np.array([positions[name] for name in wanted]) if wanted and set(wanted) <= set(positions) else None


@dataclass(frozen=True, eq=False)
class Bands:
    """The bands in use, and the bad-pixel rule for a cube: a pixel is missing if any of them is, or if all are zero."""

    used: np.ndarray
    fill: float = 0.0  # A value that the file does not declare, and that marks a missing pixel as 0 does.

    def rows(self, block: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The spectra (pixels, bands in use), and which of them are valid."""
        rows = block.reshape(-1, block.shape[-1])
        rows = rows if np.array_equal(self.used, np.arange(rows.shape[1])) else rows.take(self.used, axis=1)
        valid = np.ones(len(rows), bool) if mask is None else mask.ravel().copy()
        # Few pixels are missing, so whole-block tests come before those of each pixel.
        if (absent := self.absent(rows)).any():
            valid &= ~absent.any(axis=1)
        whole = rows if rows.shape[1] >= FLAT_BANDS else block.reshape(len(rows), -1)  # A few may be 0 by chance.
        for blank in {0.0, self.fill}:
            suspect = np.flatnonzero(rows[:, 0] == blank)
            valid[suspect] &= ((whole[suspect] != blank) & ~self.absent(whole[suspect])).any(axis=1)
        return rows, valid

    def absent(self, values: np.ndarray) -> np.ndarray:
        finite = np.isfinite(values) if values.dtype.kind in "fc" else np.True_
        return np.asarray(np.False_ if finite.all() else ~finite)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cube(Image):
    """`data` is in the cube's own dtype. `bands` starts as those that `bbl` does not mark as bad."""

    bands: Bands
    uncovered: tuple[int, ...] = ()  # Sound bands that a signature lacks.
    survey: np.ndarray | None = None  # Some valid spectra from all over it, with all their bands.

    @classmethod
    def of(cls, cube: CubeLike, mask: MapLike | None = None, dims: Dims | None = None, is_real: bool = True) -> "Cube":
        array = as_cube(cube)
        if array.dtype.kind == "c" and is_real:
            raise SpdflowError("This cube is complex, as radar channels are. Make a field of it with covariance.")
        if (count := array.sizes["band"]) > LARGEST_MATRIX:
            raise SpdflowError(f"There are {count:,} bands, and the limit is {LARGEST_MATRIX:,}. Is `band` that dim?")
        used, data = np.flatnonzero(array["bbl"].values) if "bbl" in array.coords else np.arange(count), lazy(array)
        if not used.size:
            raise SpdflowError("The list of bad bands, `bbl`, marks every band as bad.")
        return cls(array, data, as_mask(mask, array, data), roles_of(array, dims), bands=Bands(used))

    @property
    def dtype(self) -> np.dtype:
        """Of results."""
        return float_type(self.array.dtype)

    def keeping(self, which: np.ndarray) -> "Cube":
        """With only these of the bands now in use."""
        return replace(self, bands=replace(self.bands, used=self.bands.used[which]))

    def surveyed(self) -> "Cube":
        """Without a border of fill that is not declared, or the bands that would make many pixels missing."""
        survey, inside = sampling.survey(self.data, self.mask, functools.partial(_has_data, self.bands))
        rows = survey.reshape(-1, survey.shape[-1])
        inside = np.ones(len(rows), bool) if inside is None else inside.ravel()
        present = _has_data(self.bands, rows) & inside
        cube = self.keeping(
            _worth_keeping(np.broadcast_to(self.bands.absent(own := rows[present][:, self.bands.used]), own.shape))
        )
        if fill := _border_fill(cube.bands, survey):
            cube = replace(cube, bands=replace(cube.bands, fill=fill))
            cube = cube.noted(f"Pixels that are {fill:g} in every band lie along the border, so they count as missing.")
        return replace(cube, survey=rows[cube.bands.rows(rows, inside)[1]])

    def count(self) -> np.ndarray:
        """How many pixels are missing and valid."""
        return reduce("Counting bad pixels", functools.partial(_count_valid, self.bands), [self.data, self.mask])[0]

    def band_coords(self) -> dict[str, Any]:
        """For a result on the bands in use. `band` gives their positions in the cube, from 0."""
        own = {
            key: self.array[key].variable[self.bands.used] for key in ("wavelength", "fwhm") if key in self.array.coords
        }
        coords: dict[str, Any] = {"band": self.bands.used}
        coords |= {key: variable.to_base_variable() for key, variable in own.items()}
        if not own and (names := band_names(self.array)):
            coords["band_name"] = ("band", np.array(names)[self.bands.used])
        return coords

    @property
    def left_out(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.array.sizes["band"]), self.bands.used)


def _has_data(bands: Bands, block: np.ndarray) -> np.ndarray:
    used = block if len(bands.used) == block.shape[-1] else block[..., bands.used]
    return np.asarray(((used != 0) & ~bands.absent(used)).any(axis=-1))


def _worth_keeping(absent: np.ndarray) -> np.ndarray:
    """The bands that leave the most values, as bands times whole pixels. None is given up for a small gain."""
    counts = absent.sum(axis=0)
    limits = np.unique(counts)[::-1]
    values = np.array(
        [np.count_nonzero(counts <= most) * np.sum(~absent[:, counts <= most].any(axis=1)) for most in limits]
    )
    return counts <= limits[np.argmax(values >= 0.95 * values.max())]


def _border_fill(bands: Bands, survey: np.ndarray) -> float:
    """A value that fills every band of many pixels at an image's edge. A few such pixels are only outliers."""
    if survey.ndim != 3 or min(survey.shape[:2]) < 2:
        return 0.0
    edge = np.concatenate([survey[0], survey[-1], survey[:, 0], survey[:, -1]])[:, bands.used]
    values, counts = np.unique(
        edge[is_flat(edge) & _has_data(Bands(np.arange(edge.shape[1])), edge), 0], return_counts=True
    )
    if (
        counts.max(initial=0) < max(5, 0.04 * len(edge))
        or is_flat(survey[..., bands.used].reshape(-1, edge.shape[1])).all()
    ):
        return 0.0
    return float(values[counts.argmax()])


def _count_valid(bands: Bands, _: Region, block: np.ndarray, mask: np.ndarray | None) -> State:
    return (np.bincount(bands.rows(block, mask)[1], minlength=2),)
