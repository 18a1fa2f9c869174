"""Fields, maps and datasets of maps as a stack of named bands, for the formats that hold only that."""

import re
from collections import defaultdict

import xarray as xr

from spdflow.blocks.pixels import columns, joined_columns, with_last_axis
from spdflow.catalog.forms import Form
from spdflow.io.writing import one_array
from spdflow.kernels.backend.packing import Packing
from spdflow.model.channels import gains
from spdflow.model.grids import lazy, on_grid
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


def to_layers(obj: Labeled, format_name: str) -> tuple[xr.DataArray, dict[str, str]]:
    """An array with `band` last, and the marks that `from_layers` needs besides the bands' names."""
    if is_a(obj, Form.MAPS):
        parts = {str(name): to_layers(array, format_name)[0] for name, array in obj.items()}
        first = next(iter(parts.values()))
        first = first.copy(data=lazy(first), deep=False)
        names = [
            f"{key}:{band}" if "band" in obj[key].dims else key
            for key, part in parts.items()
            for band in part["band"].values
        ]
        data = joined_columns([lazy(part, first.data.chunks) for part in parts.values()])
        return on_grid(first, data, None, {"band": names}, **obj.attrs), {"type": "Dataset"}
    array = one_array(obj, format_name)
    if is_a(array, Form.FIELD):
        kind = kind_of(array)
        names, channels = (
            [(kind.letter or "C" * (kind == POWER)) + e for e in array["element"].values],
            channels_of(array),
        )
        # A band is named for its channel only where it holds that channel's own power.
        names = channels if kind == POWER and set(gains(channels)) == {1} else names
        marks = {"type": "field"} | ({"kind": kind.name} if kind.name else {}) | picked(array, ("channels",))
        return array.rename(element="band").assign_coords(band=names), marks
    if "band" in array.dims:
        return array, {"type": "cube"}
    return on_grid(array, with_last_axis(lazy(array)), None, {"band": [array.name or "map"]}, **array.attrs), {}


def from_layers(array: xr.DataArray, marks: dict[str, str]) -> Labeled:
    """Bands named as a matrix's elements are a field, whoever wrote them, and a single band is a map."""
    names = [str(name) for name in array["band"].values] if "band" in array.coords else []
    if marks.get("type") == "Dataset":
        return _dataset(array, names)
    count = array.sizes["band"]
    matches = [re.fullmatch(r"([CT]?)(.*?)(\.bin)?", name, re.IGNORECASE | re.DOTALL) for name in names]
    elements, letters = [m[2].lower() for m in matches if m], {m[1].upper() for m in matches if m}
    if marks.get("kind") == POWER.name:
        elements, letters = element_names(Packing.of_diagonal(count)), {"C"}
    packing = packing_named(elements) if len(letters) == 1 and marks.get("type") != "cube" else None
    if packing and (not packing.is_diagonal or letters == {"C"}):
        kind = POWER.name if packing.is_diagonal else marks.get("kind") or BY_LETTER.get(letters.pop(), PLAIN).name
        attrs = {key: value for key, value in (("kind", kind), ("channels", marks.get("channels"))) if value}
        return array.rename(band="element").assign_coords(element=elements).assign_attrs(attrs)
    if count == 1 and marks.get("type") != "cube":
        name = names[0] if "provenance" in array.attrs and names not in ([], ["map"]) else None  # Ours keeps its own.
        return on_grid(array, columns(array.data, 0), name, None, **array.attrs)
    return array


def _dataset(array: xr.DataArray, names: list[str]) -> xr.Dataset:
    positions: dict[str, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        positions[name.partition(":")[0]].append(position)
    maps: dict[str, object] = {}
    for key, at in positions.items():
        bands = {"band": [names[i].partition(":")[2] for i in at]} if ":" in names[at[0]] else None
        maps[key] = on_grid(array, columns(array.data, slice(at[0], at[-1] + 1) if bands else at[0]), key, bands)
    return xr.Dataset(maps, attrs=array.attrs)
