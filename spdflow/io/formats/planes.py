"""Images whose values lie apart, a plane for each, and what the planes' names say that they make together."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.blocks.pixels import columns
from spdflow.blocks.recipes import Read, Region
from spdflow.errors import SpdflowError, lookup
from spdflow.io.dates import date_in
from spdflow.io.sources import Request, lazy_array
from spdflow.kernels.backend.packing import Packing
from spdflow.model.channels import CHANNELS
from spdflow.model.grids import on_grid
from spdflow.model.schema import BY_LETTER, element_names, float_type
from spdflow.model.types import Location

_ELEMENT = re.compile(
    r"([CT])([1-9][1-9](?:_real|_imag)?)(_.+)?", re.IGNORECASE
)  # The last part tells a stack's scenes apart.
_IN_PHASE = re.compile(rf"i_(?:\w+?_)?({'|'.join(CHANNELS)})(_.+)?")


def elements_needed(found: Iterable[str]) -> list[str]:
    """All those of the smallest complex matrix that has these."""
    return element_names(Packing(max(2, *(int(digit) for name in found for digit in name[:2])), True))


def is_part(name: str) -> bool:
    """Whether SNAP would name an element of a matrix so, or half of a complex channel."""
    return bool(_ELEMENT.fullmatch(name) or _IN_PHASE.fullmatch(re.sub("^q_", "i_", name)))


@dataclass(frozen=True)
class Plane:
    """One of a pixel's values: a function that reads it, and the scale and offset to apply."""

    read: Read
    scale: float = 1.0
    shift: float = 0.0
    nodata: float = math.nan  # As stored. It becomes NaN.

    def __call__(self, region: Region) -> np.ndarray:
        return _calibrated(self.read(region), self.scale, self.shift, self.nodata)


def _calibrated(values: np.ndarray, scale: np.ndarray | float, shift: np.ndarray | float, nodata: float) -> np.ndarray:
    result = values * scale if np.any(scale != 1) else values
    result = result + shift if np.any(shift) else result
    return result if math.isnan(nodata) else np.where(values == nodata, np.float32(np.nan), result)


def read_planes(planes: Sequence[Plane], dtype: DTypeLike, region: Region) -> np.ndarray:
    """Planes side by side on a last axis."""
    chosen = planes[region[-1]]
    block = np.empty((*(part.stop - part.start for part in region[:-1]), len(chosen)), dtype)
    for e, plane in enumerate(chosen):
        block[..., e] = plane(region[:-1])
    return block


def read_scaled(read: Read, scales: np.ndarray, shifts: np.ndarray, nodata: float, region: Region) -> np.ndarray:
    """With a scale and an offset for each band. A no-data value of 0 that stays 0 is left to mark whole pixels."""
    nodata = nodata if nodata or shifts.any() else math.nan
    return _calibrated(read(region), scales[region[-1]], shifts[region[-1]], nodata)


def read_masked(read: Read, is_valid: Read, region: Region) -> np.ndarray:
    return np.where(is_valid(region[:-1])[..., None], read(region), np.float32(np.nan))


def _complex(real: Plane, imaginary: Plane, region: Region) -> np.ndarray:
    return real(region) + np.complex64(1j) * imaginary(region)


@dataclass(frozen=True)
class Planes:
    """Named planes on one grid, as SNAP writes them to any format."""

    named: Mapping[str, Plane]
    shape: Sequence[int]
    dtype: np.dtype
    paths: Sequence[Location]

    def assembled(self, request: Request) -> xr.DataArray:
        """A field if they are a matrix's elements, a cube of channels if they are i and q, and else one of bands."""
        fields: dict[str, dict[str, Plane]] = defaultdict(dict)
        cubes: dict[str, dict[str, Plane]] = defaultdict(dict)
        for name, plane in self.named.items():
            if match := _ELEMENT.fullmatch(name):
                fields[match[1].upper() + (match[3] or "")][match[2].lower()] = plane
            elif (match := _IN_PHASE.fullmatch(name)) and (q := self.named.get(f"q{name[1:]}")):
                cubes[name.replace(f"_{match[1]}", "", 1)][match[1]] = Plane(functools.partial(_complex, plane, q))
        scenes = {key[2:] or key: self._field(key, planes, request) for key, planes in fields.items()} or {
            key[2:]: self._stack(planes, "band", np.result_type(float_type(self.dtype), np.complex64), request)
            for key, planes in cubes.items()
        }
        if request.variable is not None or (not scenes and len(self.named) == 1):
            choices: dict[str, xr.DataArray | Plane] = {**scenes, **self.named}
            chosen = lookup(choices, name := request.take_variable() or next(iter(self.named)), "variable")
            if isinstance(chosen, xr.DataArray):
                return chosen
            band = self._stack({"": chosen}, "band", float_type(self.dtype), request)
            return on_grid(band, columns(band.data, 0), None, band_name=name)
        if not scenes:
            return self._stack(self.named, "band", float_type(self.dtype), request)
        first, *others = scenes.values()
        if any(other.attrs != first.attrs or not other.coords.equals(first.coords) for other in others):
            raise SpdflowError(f"{self.paths[0]} holds {', '.join(scenes)}, which differ. Choose one with variable.")
        return (
            xr.concat(scenes.values(), xr.DataArray(_dates(list(scenes)), dims="time", name="time"))
            if others
            else first
        )

    def _field(self, key: str, planes: Mapping[str, Plane], request: Request) -> xr.DataArray:
        names = elements_needed(planes)
        if lost := [name for name in names if name not in planes]:
            raise SpdflowError(f"{self.paths[0]} lacks the band {key[0]}{lost[0]}{key[1:]}.")
        array = self._stack({name: planes[name] for name in names}, "element", float_type(self.dtype), request)
        return array.assign_attrs(kind=BY_LETTER[key[0]].name)

    def _stack(self, planes: Mapping[str, Plane], dim: str, dtype: np.dtype, request: Request) -> xr.DataArray:
        sizes = {"y": self.shape[0], "x": self.shape[1], dim: len(planes)}
        read = functools.partial(read_planes, list(planes.values()), dtype)
        return lazy_array(read, sizes, dtype, self.paths, request.chunks).assign_coords({dim: list(planes)})


def _dates(suffixes: list[str]) -> np.ndarray:
    """From mst_02Dec2018 and the like, or else the suffixes themselves."""
    dates = [date_in([suffix]) for suffix in suffixes]
    return np.array(dates if len(set(dates) - {None}) == len(dates) else suffixes)
