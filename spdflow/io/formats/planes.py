"""Images whose values lie apart, a plane for each, and what the planes' names say that they make together."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.blocks.pixels import columns
from spdflow.blocks.recipes import Read, Region
from spdflow.errors import SpdflowError, lookup
from spdflow.io.dates import date_in
from spdflow.io.sources import Request, lazy_array
from spdflow.kernels.backend.packing import Packing
from spdflow.model.arrays import on_grid, stack_chunks
from spdflow.model.channels import CHANNELS
from spdflow.model.schema import BY_LETTER, element_names, float_type
from spdflow.model.types import Location

# The suffix tells a stack's scenes apart.
_ELEMENT = re.compile(r"(?P<letter>[CT])(?P<element>[1-9][1-9](?:_real|_imag)?)(?P<suffix>_.+)?", re.IGNORECASE)
_HALF_CHANNEL = re.compile(rf"(?P<half>[iq])_(?:(?P<swath>\w+?)_)?(?P<channel>{'|'.join(CHANNELS)})(?P<suffix>_.+)?")
# As in C11_slv1_14Dec2018. Coregistration counts the scenes, but CreateStack counts the bands.
STACK_ROLE = re.compile(r"_(?P<role>mst|slv|ref|sec)(?P<count>\d*)(?=_|$)")


def elements_needed(found: Iterable[str]) -> list[str]:
    """All those of the smallest complex matrix that has these."""
    return element_names(Packing(max(2, *(int(digit) for name in found for digit in name[:2])), True))


def is_part(name: str) -> bool:
    """Whether SNAP would name an element of a matrix so, or half of a complex channel."""
    return bool(_ELEMENT.fullmatch(name) or _HALF_CHANNEL.fullmatch(name))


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


def _read_dates(dates: Sequence[Sequence[Plane]], dtype: DTypeLike, region: Region) -> np.ndarray:
    return np.stack([read_planes(planes, dtype, region[1:]) for planes in dates[region[0]]])


@dataclass
class _Acquisition:
    """The planes of one scene: the elements of its matrix, or the halves of its channels, such as `i_VV`."""

    letter: str  # C or T, or empty for channels.
    parts: dict[str, Plane] = field(default_factory=dict)
    suffixes: list[str] = field(default_factory=list)  # Those of its bands, such as slv1_14Dec2018.

    @property
    def name(self) -> str:
        return self.suffixes[0] or self.letter

    def channels(self) -> dict[str, Plane]:
        """Return the complex channels that have both halves."""
        channels = {}
        for part, real in self.parts.items():
            if part.startswith("i_") and (imaginary := self.parts.get(f"q{part[1:]}")):
                channels[part[2:]] = Plane(functools.partial(_complex, real, imaginary))
        return channels

    def elements(self, path: Location) -> dict[str, Plane]:
        """Return the matrix's elements, in our order."""
        names = elements_needed(self.parts)
        if lost := [name for name in names if name not in self.parts]:
            band = f"{self.letter}{lost[0]}_{self.suffixes[0]}".rstrip("_")
            raise SpdflowError(f"{path} lacks the band {band}.")
        return {name: self.parts[name] for name in names}


def _count_in(name: str) -> int:
    match = STACK_ROLE.search(name)
    return int(match["count"] or 0) if match else 0


def _acquisitions(named: Mapping[str, Plane]) -> list[_Acquisition]:
    """Group the planes whose suffixes differ only in their count. A part that comes again starts another scene."""
    groups: dict[tuple[str, str], list[_Acquisition]] = defaultdict(list)
    for name in sorted(named, key=_count_in):
        if match := _ELEMENT.fullmatch(name):
            letter = match["letter"].upper()
            part = match["element"].lower()
            suffix = match["suffix"] or ""
        elif match := _HALF_CHANNEL.fullmatch(name):
            letter = ""
            part = f"{match['half']}_{match['channel']}"
            suffix = (match["swath"] or "") + (match["suffix"] or "")
        else:
            continue
        group = groups[letter, STACK_ROLE.sub(r"_\g<role>", suffix)]
        scene = next((scene for scene in group if part not in scene.parts), None)
        if scene is None:
            scene = _Acquisition(letter)
            group.append(scene)
        scene.parts[part] = named[name]
        scene.suffixes.append(suffix.removeprefix("_"))
    scenes = [scene for group in groups.values() for scene in group]
    matrices = [scene for scene in scenes if scene.letter]
    return matrices or [scene for scene in scenes if scene.channels()]


@dataclass(frozen=True)
class Planes:
    """Named planes on one grid, as SNAP writes them to any format."""

    named: Mapping[str, Plane]
    shape: Sequence[int]
    dtype: np.dtype
    paths: Sequence[Location]

    def assembled(self, request: Request) -> xr.DataArray:
        """A field if they are a matrix's elements, a cube of channels if they are i and q, and else one of bands."""
        scenes = _acquisitions(self.named)
        if request.variable is not None or (not scenes and len(self.named) == 1):
            choices: dict[str, _Acquisition | str] = {}
            for scene in scenes:
                choices |= {suffix or scene.letter: scene for suffix in scene.suffixes}
            choices |= {name: name for name in self.named}
            chosen = lookup(choices, request.take_variable() or next(iter(self.named)), "variable")
            if isinstance(chosen, _Acquisition):
                return self._of_scenes([chosen], request)
            band = self._image({chosen: self.named[chosen]}, "band", float_type(self.dtype), request)
            return on_grid(band, columns(band.data, 0), band_name=chosen)
        if scenes:
            return self._of_scenes(scenes, request)
        return self._image(self.named, "band", float_type(self.dtype), request)

    def _of_scenes(self, scenes: list[_Acquisition], request: Request) -> xr.DataArray:
        """Return one scene, or several along `time`."""
        letter = scenes[0].letter
        planes = [scene.elements(self.paths[0]) if letter else scene.channels() for scene in scenes]
        names = [scene.name for scene in scenes]
        if any(scene.letter != letter for scene in scenes) or any(own.keys() != planes[0].keys() for own in planes):
            raise SpdflowError(f"{self.paths[0]} holds {', '.join(names)}, which differ. Choose one with variable.")
        dim = "element" if letter else "band"
        dtype = float_type(self.dtype) if letter else np.result_type(float_type(self.dtype), np.complex64)
        if len(scenes) == 1:
            array = self._image(planes[0], dim, dtype, request)
        else:
            array = self._stack(planes, names, dim, dtype, request)
        return array.assign_attrs(kind=BY_LETTER[letter].name) if letter else array

    def _image(self, planes: Mapping[str, Plane], dim: str, dtype: np.dtype, request: Request) -> xr.DataArray:
        sizes = {"y": self.shape[0], "x": self.shape[1], dim: len(planes)}
        read = functools.partial(read_planes, list(planes.values()), dtype)
        return lazy_array(read, sizes, dtype, self.paths, request.chunks).assign_coords({dim: list(planes)})

    def _stack(
        self, scenes: list[dict[str, Plane]], names: list[str], dim: str, dtype: np.dtype, request: Request
    ) -> xr.DataArray:
        """Stack scenes by the dates in their names. Unless each has a date of its own, the names label them."""
        parts = list(scenes[0])
        labels = np.array(names)
        dates = [date_in([name]) for name in names]
        if None not in dates and len(set(dates)) == len(dates):
            order = np.argsort(np.array(dates))
            labels = np.array(dates)[order]
            scenes = [scenes[position] for position in order]

        sizes = {"time": len(scenes), "y": self.shape[0], "x": self.shape[1], dim: len(parts)}
        chunks = stack_chunks(sizes, dtype.itemsize, request.chunks)
        read = functools.partial(_read_dates, [[scene[part] for part in parts] for scene in scenes], dtype)
        return lazy_array(read, sizes, dtype, self.paths, chunks).assign_coords({"time": labels, dim: parts})
