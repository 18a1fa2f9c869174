"""The one step by which input enters, whether it is a file, a list or an xarray object.

It settles the grid, the dims, the missing values, the unit, the channels and the dates. What the user gives goes first,
then what the input declares, then a product's naming, and then the values. What comes from the last two must agree with
the values and with the other files, and goes into the notes. What cannot be settled is refused.
"""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from spdflow.blocks.recipes import files_read_by
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io import formats
from spdflow.io.entry import backscatter, objects, stacks, stated
from spdflow.io.entry.listing import listed
from spdflow.io.entry.parts import Part, is_mostly_radar, parts_in
from spdflow.io.formats.packed import Spill
from spdflow.io.read_errors import reading
from spdflow.io.sources import Request
from spdflow.model.provenance import as_text, fingerprint, inputs_of, remember, sign
from spdflow.model.schema import form_of, notes_of
from spdflow.model.types import Input, Labeled, Location


class Entry(NamedTuple):
    obj: Labeled
    notes: list[str]  # What was inferred or left out. The object's own `notes` end with these.
    applied: list[str]  # What the input declared of its values.
    format: str | None = None  # Of its first file.


def opened(source: Input, request: Request) -> Entry:
    """Open files or xarray objects as one lazy object."""
    sources, is_list = listed(source)
    each = replace(request, chunks="auto", spill=Spill()) if is_list else request
    parts: list[Part] = []
    for number, one in enumerate(sources, 1):
        own = replace(each)
        whole = _taken(one, f"array {number}", own) if isinstance(one, Labeled) else _read(one, own)
        parts += parts_in(replace(whole, image=stated.as_stated(whole.image, whole.path, own)), own)
    obj = stacks.assembled(parts, request, is_list)

    notes = list(dict.fromkeys(map(as_text, request.notes)))
    obj = obj.assign_attrs(notes=list(dict.fromkeys(notes_of(obj) + notes))) if notes else obj.copy(deep=False)
    paths = [one for one in sources if not isinstance(one, Labeled)]
    fingerprints = set(map(fingerprint, [*paths, *files_read_by(obj)])).union(*map(inputs_of, sources))
    remember(obj, fingerprints)
    sign(obj, obj, step=None)
    return Entry(obj, notes, sorted(request.applied), formats.to_read(paths[0]).name if paths else None)


def _read(path: Location, request: Request) -> Part:
    found = formats.to_read(path)
    if request.order is not None and found.name != "NIfTI":
        raise SpdflowError(f"order is for NIfTI tensor files. {found.name} states its own, so leave it out.")
    with reading(path):
        obj = found.module.read(path, request)
        return Part(
            image=objects.as_declared(obj, request),
            path=str(path),
            file_name=Path(path).name if found.holds_backscatter else "",
            is_ours=bool(obj.encoding.get("is_ours")),
            stored=obj.encoding.get("stored"),
        )


def _taken(obj: Labeled, name: str, request: Request) -> Part:
    """rioxarray and xarray declare the file that they opened, whose name then counts as it would for us."""
    if request.order is not None:
        raise SpdflowError("order is for NIfTI tensor files, so leave it out.")
    path = str(obj.encoding.get("source", ""))
    image = objects.chunked(objects.as_declared(obj, request), request.chunks)
    if isinstance(image, xr.Dataset):
        file_names = {str(key): _tiff_name(array) for key, array in obj.items()}
        return Part(image=image, path=path or name, files_of_bands=file_names)
    return Part(image=image, path=path or name, file_name=_tiff_name(obj))


def _tiff_name(obj: Labeled) -> str:
    name = os.path.basename(str(obj.encoding.get("source", "")))
    return name if name.lower().endswith((".tif", ".tiff")) else ""


def admitted(obj: Labeled, takes: Collection[Form] = tuple(Form)) -> Entry:
    """Settle an xarray object for a function that takes these forms.

    Polarizations become a field, and a dataset's maps a cube, where the function takes no set of maps.
    """
    request = Request()
    if isinstance(obj, xr.Dataset) and Form.MAPS not in takes:
        obj = objects.lone_image(obj)
    image = objects.as_declared(obj, request)
    if Form.MAPS not in takes and form_of(image) in (Form.MAP, Form.MAPS, Form.CUBE):
        if Form.FIELD in takes and (Form.CUBE not in takes or is_mostly_radar(image)):
            parts = parts_in(_taken(obj, "the array", request), request)
            image = stacks.assembled(parts, request, is_list=False) if parts[0].is_radar else image
        if Form.CUBE in takes and form_of(image) == Form.MAPS:
            image = objects.as_cube(image, request)
    image = objects.with_nans_throughout(image, keeps_labels=Form.CLASSES in takes)
    image = backscatter.field_in_power(image, "the field", request)
    return Entry(image, list(dict.fromkeys(request.notes)), sorted(request.applied))
