"""What the readers of imaging spectrometers share: calibration, the bands' facts, and the joining of detectors."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from spdflow.blocks.recipes import Read, Region
from spdflow.errors import SpdflowError
from spdflow.io.sources import Request, lazy_array

CUBE_DIMS = ("y", "x", "band")


@dataclass(frozen=True, eq=False)
class Calibration:
    """A stored value means `value * gain + offset`. The gain and the offset are numbers, or have one for each band."""

    gain: float | np.ndarray = 1.0
    offset: float | np.ndarray = 0.0
    fill: float = math.nan  # The stored value that marks a missing one.

    def applied_to(self, read: Read) -> Read:
        """Return a function that reads the same boxes as float32, with NaN for the fill value."""
        return functools.partial(self._read, read)

    def _read(self, read: Read, region: Region) -> np.ndarray:
        stored = read(region)
        values = stored.astype(np.float32, order="C")
        values *= _for_bands(self.gain, region[-1])
        values += _for_bands(self.offset, region[-1])
        values[stored == self.fill] = np.nan
        return values


def _for_bands(numbers: float | np.ndarray, bands: slice) -> np.ndarray:
    array = np.asarray(numbers, np.float32)
    return array[bands] if array.ndim else array


@dataclass(frozen=True, eq=False, kw_only=True)
class BandFacts:
    """The center and the width of each band in nm, and whether the band is good. None where the file does not say."""

    wavelength: ArrayLike | None = None
    fwhm: ArrayLike | None = None
    good: ArrayLike | None = None

    def coords(self, count: int, path: Path) -> dict[str, xr.Variable]:
        """Return them as the coordinates of a cube of `count` bands, and refuse a list of another length."""
        coords = {}
        if self.wavelength is not None:
            coords["wavelength"] = xr.Variable("band", np.ravel(self.wavelength).astype(float), {"units": "nm"})
        if self.fwhm is not None:
            coords["fwhm"] = xr.Variable("band", np.ravel(self.fwhm).astype(float), {"units": "nm"})
        if self.good is not None:
            coords["bbl"] = xr.Variable("band", np.ravel(self.good) != 0)
        for name, coord in coords.items():
            if coord.size != count:
                raise SpdflowError(f"{path} lists {coord.size} values of {name}, but there are {count} bands.")
        return coords


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredCube:
    """A cube in a file, seen as (rows, columns, bands) whatever the order of its axes there."""

    read: Read
    shape: tuple[int, ...]
    stored: tuple[int, ...] | None  # The shape of the file's own chunks.

    @classmethod
    def of(cls, read: Read, shape: Sequence[int], stored: Sequence[int] | None, dims: Sequence[str]) -> "StoredCube":
        """Describe a cube whose axes lie in the order of `dims`. The other arguments are in that order too."""
        axes = [dims.index(dim) for dim in CUBE_DIMS]
        return cls(
            read=functools.partial(_read_transposed, read, axes),
            shape=tuple(shape[axis] for axis in axes),
            stored=tuple(stored[axis] for axis in axes) if stored else None,
        )

    def calibrated(self, calibration: Calibration) -> "StoredCube":
        """Return the same cube, with its values read through a calibration."""
        return replace(self, read=calibration.applied_to(self.read))

    def opened(self, path: Path, request: Request, dims: Sequence[str] = CUBE_DIMS) -> xr.DataArray:
        """Return it as a lazy array of float32."""
        sizes = dict(zip(dims, self.shape, strict=True))
        return lazy_array(self.read, sizes, np.float32, paths=[path], chunks=request.chunks, stored=self.stored)


def _read_transposed(read: Read, axes: list[int], region: Region) -> np.ndarray:
    region_in_file = tuple(region[axis] for axis in np.argsort(axes))
    return read(region_in_file).transpose(axes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Detector:
    """One of a sensor's focal planes, whose bands a product keeps in a cube of their own."""

    name: str
    cube: StoredCube
    bands: BandFacts


def joined(detectors: Sequence[Detector], path: Path, request: Request) -> xr.DataArray:
    """Return one lazy cube with the bands of all detectors, by rising wavelength.

    A band with no positive wavelength is not in use, and is left out. Where detectors overlap, both keep their bands.
    """
    first = detectors[0]
    pixels = first.cube.shape[:2]
    facts = []
    for detector in detectors:
        if detector.cube.shape[:2] != pixels:
            raise SpdflowError(
                f"{path} has {pixels} pixels in {first.name}, but {detector.cube.shape[:2]} in {detector.name}."
            )
        facts.append(detector.bands.coords(detector.cube.shape[2], path))

    # A fact that some detector lacks is left out for all.
    names = [name for name in facts[0] if all(name in own for own in facts)]
    coords = {name: xr.Variable.concat([own[name] for own in facts], dim="band") for name in names}
    wavelengths = coords["wavelength"].values
    in_use = np.flatnonzero(wavelengths > 0)
    if not in_use.size:
        raise SpdflowError(f"{path} gives no band a wavelength.")
    order = in_use[np.argsort(wavelengths[in_use], kind="stable")]

    cube = StoredCube(
        read=functools.partial(_read_joined, [detector.cube for detector in detectors], order),
        shape=(*pixels, len(order)),
        stored=first.cube.stored,
    )
    return cube.opened(path, request).assign_coords({name: coord[order] for name, coord in coords.items()})


def _read_joined(cubes: Sequence[StoredCube], order: np.ndarray, region: Region) -> np.ndarray:
    """Read a box of the joined cube. `order` gives each band's place among those of `cubes`, laid end to end."""
    rows, columns, bands = region
    blocks = [cube.read((rows, columns, slice(0, cube.shape[2]))) for cube in cubes]
    return np.concatenate(blocks, axis=-1).take(order[bands], axis=-1)


def with_stated(array: xr.DataArray, *, units: str | None = None, acquired: str | None = None) -> xr.DataArray:
    """Return the array with those of these attributes that the product gives."""
    attrs = {"units": units, "acquired": acquired}
    return array.assign_attrs({name: value for name, value in attrs.items() if value})
