"""The parts of an input: each whole image, or each band of one that is a radar's polarization."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import xarray as xr

from spdflow.blocks.pixels import columns
from spdflow.catalog.forms import Form
from spdflow.io.entry.facts import Fact, Source
from spdflow.io.entry.names import UNIT_OF_KIND, Unit, channel_in, is_grd, unit_in, without_unit
from spdflow.io.entry.stated import PLAIN_KINDS
from spdflow.io.sources import Request
from spdflow.model.arrays import lazy, on_grid, transposed
from spdflow.model.dims import pixel_dims
from spdflow.model.schema import GRID_ATTRS, form_of, is_a, picked
from spdflow.model.types import Labeled

_MOST_LISTED = 6  # Names in a note.


@dataclass(frozen=True)
class Part:
    image: Labeled
    path: str  # What a message calls its file or its array.
    file_name: str = ""  # Only in a format that radar products come in.
    files_of_bands: Mapping[str, str] = field(default_factory=dict)  # For a dataset whose maps came from several.
    is_ours: bool = False  # We wrote it, so it declares what it is.
    stored: Sequence[int] | None = None  # The shape of its file's own chunks.
    # The rest is for a radar's polarization, whose `image` is a map.
    is_radar: bool = False
    band: str = ""
    channel: str | None = None
    unit: Fact[Unit] | None = None  # Unless only the values can tell.

    @property
    def name(self) -> str:
        return f"{self.band} in {self.path}" if self.band else self.path

    @property
    def array(self) -> xr.DataArray:
        assert isinstance(self.image, xr.DataArray)
        return self.image


def some(names: Sequence[str]) -> str:
    """List names for a note. A note is saved with a result, so it names no folder."""
    shown = ", ".join(map(os.path.basename, names[:_MOST_LISTED]))
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED:,} more"


def is_mostly_radar(image: Labeled) -> bool:
    channels = list(map(channel_in, _band_names(image)))
    return 2 * channels.count(None) <= len(channels)


def parts_in(whole: Part, request: Request) -> list[Part]:
    """Return a part for each band that is named for a polarization, or else the whole.

    If the user gave a unit and no band is so named, every band counts.
    """
    image = whole.image
    given = UNIT_OF_KIND.get(str(request.kind).lower())
    is_settled = whole.is_ours or request.kind or not request.may_be_radar or image.attrs.get("kind") in PLAIN_KINDS
    if (is_settled and not given) or not _may_be_radar(image):
        return [whole]
    names = _band_names(image)
    channels = list(map(channel_in, names))
    if len(names) == 1 and not channels[0]:
        channels = [channel_in(whole.file_name)]
    chosen = [i for i, channel in enumerate(channels) if channel or (given and not any(channels))]
    parts = [
        replace(whole, image=band, is_radar=True, band=names[i], channel=channels[i])
        for i, band in zip(chosen, _bands(image, chosen), strict=True)
    ]
    parts = [replace(part, file_name=whole.files_of_bands.get(part.band, part.file_name)) for part in parts]
    parts = _one_of_each_quantity(_with_units(parts, given))
    if not parts:
        return [whole]
    if all(part.array.dtype.kind in "iu" and not part.unit for part in parts):
        request.notes.append(
            "Whole numbers in no stated unit are not taken as backscatter. If they are, give kind (--kind) as one of "
            f"{', '.join(UNIT_OF_KIND)}."
        )
        return [replace(whole, image=image.assign_attrs(kind="map" if is_a(image, Form.MAP) else "cube"))]
    if others := [name for name in names if name not in {part.band for part in parts}]:
        request.notes.append(f"Left out the bands {some(others)}. To keep all bands, give kind (--kind) cube.")
    return parts


def _may_be_radar(image: Labeled) -> bool:
    """Complex bands are a radar's channels already."""
    if not is_a(image, Form.MAP, Form.MAPS, Form.CUBE) or "affine" in image.attrs or len(pixel_dims(image)) < 2:
        return False
    return isinstance(image, xr.Dataset) or image.dtype.kind in ("iufc" if is_a(image, Form.MAP) else "iuf")


def _band_names(image: Labeled) -> list[str]:
    if isinstance(image, xr.Dataset):
        return [str(name) for name, array in image.items() if array.ndim > 1 and form_of(array) == Form.MAP]
    if "band" in image.dims:
        return list(map(str, image["band"].values))
    picked_band = image["band"].item() if "band" in image.coords and not image["band"].ndim else None
    names = (image.attrs.get("band_name"), picked_band, image.name)
    return [next((name for name in names if isinstance(name, str) and (channel_in(name) or unit_in(name))), "")]


def _bands(image: Labeled, chosen: Sequence[int]) -> list[xr.DataArray]:
    """Return these of `_band_names` as maps, each with what is declared of it."""
    if isinstance(image, xr.Dataset):
        shared = picked(image, (*GRID_ATTRS, "acquired", "units"))
        arrays = [image[_band_names(image)[i]] for i in chosen]
        return [array.assign_attrs(shared | array.attrs) for array in arrays]
    if "band" not in image.dims or not chosen:
        return [image] * len(chosen)
    image = transposed(image, ..., "band")
    data = lazy(image)
    bands = [on_grid(image, columns(data, i)).assign_attrs(image.attrs) for i in chosen]
    if "band_units" in image.coords:
        return [
            band.assign_attrs(units=str(image["band_units"].values[i])) for i, band in zip(chosen, bands, strict=True)
        ]
    return bands


def _with_units(parts: list[Part], given: Unit | None) -> list[Part]:
    """A file's name speaks for its bands only if none of them speaks for itself."""
    if given:
        return [replace(part, unit=Fact(given, Source.USER)) for part in parts]
    parts = [replace(part, unit=_own_unit(part)) for part in parts]
    if any(part.unit for part in parts):
        return parts
    return [replace(part, unit=_unit_of_file(part)) for part in parts]


def _unit_of_file(part: Part) -> Fact[Unit] | None:
    if unit := unit_in(part.file_name):
        return Fact(unit, Source.NAME)
    if is_grd(part.file_name) and part.array.dtype.kind in "iu":
        return Fact(Unit.AMPLITUDE, Source.NAME)
    return None


def _own_unit(part: Part) -> Fact[Unit] | None:
    if unit := unit_in(str(part.image.attrs.get("units", ""))):
        return Fact(unit, Source.DECLARED)
    if unit := unit_in(part.band):
        return Fact(unit, Source.NAME)
    return None


def _one_of_each_quantity(parts: list[Part]) -> list[Part]:
    """Of bands that differ only in their unit, as Sigma0_VV and Sigma0_VV_db do, keep the one nearest to a power."""

    def conversions(part: Part) -> int:
        return list(Unit).index(part.unit.value) if part.unit else 0

    kept: dict[object, Part] = {}
    for number, part in sorted(enumerate(parts), key=lambda pair: conversions(pair[1])):
        quantity = (part.channel, *without_unit(part.band))
        is_twin = part.channel and quantity in kept and kept[quantity].band != part.band
        if not is_twin:
            kept[number if quantity in kept else quantity] = part
    return [part for part in parts if any(part is each for each in kept.values())]
