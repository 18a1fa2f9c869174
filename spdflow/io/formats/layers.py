"""Fields, maps and datasets of maps as a stack of named bands, for the formats that hold only that."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import xarray as xr

from spdflow.blocks.pixels import columns, joined_columns, with_last_axis
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io import decibels
from spdflow.io.writing import one_array
from spdflow.kernels.backend.packing import Packing
from spdflow.model.arrays import lazy, on_grid, transposed
from spdflow.model.channels import gains
from spdflow.model.dims import is_stack_dim, pixel_dims
from spdflow.model.schema import (
    BY_LETTER,
    PLAIN,
    POWER,
    channels_of,
    element_names,
    is_a,
    kind_of,
    packing_named,
    picked,
)
from spdflow.model.types import Labeled

# What a file of ours records besides its bands. `type`, `kind`, `channels` and `decibels` are text. `names` lists the
# bands' true names where the format cannot show them, and `maps` the map of each band where its name does not tell.
# `band_stacks` adds those of a stack.
Marks = dict[str, Any]
Spelling = Callable[[str], str]  # It gives the nearest to a name that a format can show.

_UNNAMED = "map"
_FIELD_ATTRS = ("channels", decibels.MARK)  # These are marks too, since ENVI keeps no attributes.


def one_line(name: str) -> str:
    """Spell a name with printable characters and single spaces alone."""
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return " ".join(printable.split()) or "unnamed"


def true_names(shown: list[str], recorded: list[str], spelling: Spelling) -> list[str]:
    """Return the recorded names, unless those that the file shows were edited since."""
    return recorded if [spelling(name) for name in recorded] == shown else shown


def with_band_units(array: xr.DataArray, units: Sequence[str]) -> xr.DataArray:
    """Record the bands' units: as the attribute `units` if they share one, and else as the coordinate `band_units`."""
    if not any(units):
        return array
    array = array.drop_vars("band_units", errors="ignore")
    if len(set(units)) == 1:
        return array.assign_attrs(units=units[0])
    array.attrs = {key: value for key, value in array.attrs.items() if key != "units"}
    return array.assign_coords(band_units=("band", list(units)))


def to_layers(obj: Labeled, format_name: str, spelling: Spelling) -> tuple[xr.DataArray, Marks]:
    """Return an array with `band` last, named as the format can show, and the marks that `from_layers` needs."""
    array, marks = _maps_as_layers(obj, format_name) if is_a(obj, Form.MAPS) else _as_layers(obj, format_name)
    if "band" not in array.coords:
        return array, marks
    names = [str(name) for name in array["band"].values]
    shown = [spelling(name) for name in names]
    is_named_map = not marks and names != [_UNNAMED]
    if shown != names or is_named_map:
        marks["names"] = names
    return array.assign_coords(band=shown), marks


def lone_dims(obj: Labeled) -> list[Hashable]:
    """Return the dims of a stack that has one member, such as one date."""
    return [dim for dim in pixel_dims(obj) if obj.sizes[dim] == 1 and is_stack_dim(obj, dim)]


def _share_dims(maps: Labeled) -> bool:
    return len({frozenset(pixel_dims(array)) for _, array in maps.items()}) < 2


def _maps_as_layers(maps: Labeled, format_name: str) -> tuple[xr.DataArray, Marks]:
    if not _share_dims(maps):
        maps = maps.squeeze(lone_dims(maps))
    if not _share_dims(maps):
        raise SpdflowError(f"{format_name} holds maps on the same dims, and these differ. Save them as .zarr.")
    parts, names, owners = [], [], []
    for key, array in maps.items():
        part = _as_layers(array, format_name)[0]
        parts.append(part)
        names += [f"{key}:{band}" for band in part["band"].values] if "band" in array.dims else [str(key)]
        owners += [str(key)] * part.sizes["band"]
    first = parts[0].copy(data=lazy(parts[0]), deep=False)
    data = joined_columns([lazy(transposed(part, *first.dims), first.data.chunks) for part in parts])
    marks: Marks = {"type": "Dataset"}
    if any(":" in owner for owner in owners):
        marks["maps"] = owners
    return on_grid(first, data, None, {"band": names}, **maps.attrs), marks


def _as_layers(obj: Labeled, format_name: str) -> tuple[xr.DataArray, Marks]:
    array = one_array(obj, format_name)
    if is_a(array, Form.FIELD):
        kind = kind_of(array)
        names, channels = (
            [(kind.letter or "C" * (kind == POWER)) + e for e in array["element"].values],
            channels_of(array),
        )
        # A band is named for its channel only where it holds that channel's own power.
        are_own_powers = decibels.are_ours(array) or set(gains(channels)) == {1}
        if kind == POWER and are_own_powers and len(channels) == len(names):
            names = channels
        marks = {"type": "field"} | ({"kind": kind.name} if kind.name else {}) | picked(array, _FIELD_ATTRS)
        return array.rename(element="band").assign_coords(band=names), marks
    if "band" in array.dims:
        return array, {"type": "cube"}
    return on_grid(array, with_last_axis(lazy(array)), None, {"band": [array.name or _UNNAMED]}, **array.attrs), {}


def from_layers(array: xr.DataArray, marks: Marks, spelling: Spelling) -> Labeled:
    """Bands named as a matrix's elements are a field, whoever wrote them, and a single band is a map."""
    names = [str(name) for name in array["band"].values] if "band" in array.coords else []
    if names and "names" in marks:
        names = true_names(names, marks["names"], spelling)
        array = array.assign_coords(band=names)
    if marks.get("type") == "Dataset":
        return _dataset(array, names, owners=marks.get("maps") or [name.partition(":")[0] for name in names])
    count = array.sizes["band"]
    matches = [re.fullmatch(r"([CT]?)(.*?)(\.bin)?", name, re.IGNORECASE | re.DOTALL) for name in names]
    elements, letters = [m[2].lower() for m in matches if m], {m[1].upper() for m in matches if m}
    if marks.get("kind") == POWER.name:
        elements, letters = element_names(Packing.of_diagonal(count)), {"C"}
    packing = packing_named(elements) if len(letters) == 1 and marks.get("type") != "cube" else None
    if packing and (not packing.is_diagonal or letters == {"C"}):
        kind = POWER.name if packing.is_diagonal else marks.get("kind") or BY_LETTER.get(letters.pop(), PLAIN).name
        attrs = {"kind": kind} if kind else {}
        attrs |= {key: marks[key] for key in _FIELD_ATTRS if marks.get(key)}
        array = array.drop_vars("band_units", errors="ignore")  # Such as "real" and "imaginary".
        return array.rename(band="element").assign_coords(element=elements).assign_attrs(attrs)
    if count == 1 and marks.get("type") != "cube":
        name = names[0] if names and names != [_UNNAMED] else None
        is_our_name = "provenance" in array.attrs or "names" in marks
        image = on_grid(array, columns(array.data, 0), name if is_our_name else None, None, **array.attrs)
        return image.assign_attrs(band_name=name) if name and not is_our_name else image
    return array


def _dataset(array: xr.DataArray, names: list[str], owners: list[str]) -> xr.Dataset:
    """Split the bands into maps. One is named `map`, or `map:band` if that map has several."""
    if len(names) != array.sizes["band"] or len(owners) != len(names):
        raise ValueError("it holds several maps, but not every band has a name.")
    positions: dict[str, list[int]] = defaultdict(list)
    for position, owner in enumerate(owners):
        positions[owner].append(position)
    maps: dict[str, object] = {}
    for key, at in positions.items():
        if names[at[0]].startswith(f"{key}:"):
            bands = [names[position].removeprefix(f"{key}:") for position in at]
            maps[key] = on_grid(array, columns(array.data, slice(at[0], at[-1] + 1)), key, {"band": bands})
        else:
            maps[key] = on_grid(array, columns(array.data, at[0]), key)
    return xr.Dataset(maps, attrs=array.attrs)
