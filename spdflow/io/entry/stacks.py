"""What each part is of the whole: a polarization of a scene, a tile of a mosaic, or a member of a stack."""

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io import decibels
from spdflow.io.dates import date_in
from spdflow.io.entry import backscatter, mosaic, objects
from spdflow.io.entry.facts import Fact, Source
from spdflow.io.entry.names import UNIT_OF_KIND, Unit, without_channel
from spdflow.io.entry.parts import Part, some
from spdflow.io.entry.passes import by_pass, dates_of, passes_of
from spdflow.io.sources import Request
from spdflow.kernels.backend.packing import Packing
from spdflow.model.arrays import only_value
from spdflow.model.channels import in_matrix_order, power_gains
from spdflow.model.dims import DATE_DIMS, labels_along
from spdflow.model.missing import nodata_of
from spdflow.model.placement.georeference import georeference_of
from spdflow.model.placement.grids import grid_of
from spdflow.model.placement.maps import MapGrid
from spdflow.model.provenance import as_text
from spdflow.model.schema import GRID_ATTRS, MOST_POWERS, POWER, channels_of, element_names, is_a, picked
from spdflow.model.types import Labeled
from spdflow.model.units import check_one_unit

_GIVE_DIM = (
    "To stack files, give dim (--dim), such as time, subject or band. If they are the polarizations of a radar "
    f"scene, give kind (--kind) as one of {', '.join(UNIT_OF_KIND)}."
)


class _Steps(NamedTuple):
    """How the parts lie along the dim of a stack."""

    labels: xr.Variable | None  # None if they are one scene.
    numbers: Sequence[int]  # For each part.
    times: Sequence[np.datetime64 | None]


def assembled(parts: Sequence[Part], request: Request, is_list: bool) -> Labeled:
    """Join a scene's polarizations, mosaic its tiles, and stack the scenes."""
    parts = _without_companions([_as_polarization(part) for part in parts] if is_list else parts, request)
    if parts[0].is_radar:
        parts = _as_radar(parts, request)
    else:
        are_stored_alike = len({part.image.dtype for part in parts if is_a(part.image, Form.CUBE)}) < 2
        parts = [_with_nans(part, request) for part in parts]
        if not are_stored_alike:
            _check_units(parts)
    first = parts[0].image
    is_stacked = request.dim is not None and request.dim not in first.dims
    is_dated = len({date_in([part.band]) for part in parts}) > 1
    is_several = is_list and (request.usual_dim or len({part.path for part in parts}) > 1)
    if is_stacked or is_dated or is_several:
        return _combined(parts, request)
    if not parts[0].is_radar:
        return first if len(parts) == 1 else _combined(parts, request)
    names, slots = _channels(parts, [0] * len(parts), request)
    if len(set(slots)) < len(slots):
        twins = [part.band or part.path for part, slot in zip(parts, slots, strict=True) if slots.count(slot) > 1]
        raise SpdflowError(f"{parts[0].path} has one polarization twice: {', '.join(twins)}. Choose with variable.")
    cube = objects.side_by_side([parts[slots.index(slot)].array for slot in range(len(slots))])
    return _radar_scene(cube, names, request)


def _as_polarization(part: Part) -> Part:
    """Take a field of one power, as we save it, as one polarization of a scene."""
    if part.image.attrs.get("kind") != POWER.name or part.image.sizes.get("element") != 1:
        return part
    channel = next(iter(channels_of(part.image)), None)
    field = decibels.restored(part.array) if decibels.are_ours(part.array) else part.array
    power = only_value(field, "element")
    return replace(
        part, image=power, is_radar=True, is_ours=True, channel=channel, unit=Fact(Unit.POWER, Source.DECLARED)
    )


def _without_companions(parts: Sequence[Part], request: Request) -> Sequence[Part]:
    """Leave out the masks and angles that a radar product has beside its polarizations."""
    radar = [part for part in parts if part.is_radar]
    others = [part for part in parts if not part.is_radar]
    if not radar or not others:
        return parts
    days = {str(date.value)[:10] if date else None for date in dates_of(radar)}
    for part, date in zip(others, dates_of(others), strict=True):
        is_backscatter = not is_a(part.image, Form.MAP, Form.CUBE)
        if is_backscatter or (date and str(date.value)[:10] not in days):  # It may be a date of its own.
            raise SpdflowError(f"{part.name} is not named for a polarization, as {radar[0].name} is. Leave it out.")
    request.notes.append(
        f"Left out the files that are no polarization's backscatter: {some([p.name for p in others])}."
    )
    return radar


def _as_radar(parts: Sequence[Part], request: Request) -> list[Part]:
    """Return the parts as powers, or as they are if they are complex channels."""
    if request.kind is None and not parts[0].is_ours:
        channels = in_matrix_order(sorted({str(part.channel) for part in parts}))
        request.notes.append(
            f"Took {' and '.join(channels)} as a radar's polarizations, by the names. "
            "If this is no radar scene, give kind (--kind) map or cube."
        )
    is_complex = [part.array.dtype.kind == "c" for part in parts]
    if not any(is_complex):
        return backscatter.as_powers(parts, request)
    if not all(is_complex) or request.kind is not None:
        raise SpdflowError(f"{parts[is_complex.index(True)].name} is a complex channel, which is no backscatter.")
    return [replace(part, image=objects.with_nans_throughout(part.image)) for part in parts]


def _with_nans(part: Part, request: Request) -> Part:
    image = part.image
    nodata = nodata_of(image) if isinstance(image, xr.DataArray) else np.nan
    if part.is_ours and nodata == 0 and is_a(image, Form.MAP) and image.dtype.kind == "u":  # Labels, marked for a GIS.
        image = image.copy(deep=False)
        del image.attrs["nodata"]
    elif not np.isnan(nodata):
        request.applied.add(f"the no-data value {nodata:g}")
    image = objects.with_nans_throughout(image, keeps_labels=True)
    return replace(part, image=backscatter.field_in_power(image, part.name, request))


def _check_units(parts: Sequence[Part]) -> None:
    """Refuse cubes of which some are in whole numbers of another unit."""
    cubes = [part for part in parts if is_a(part.image, Form.CUBE) and "affine" not in part.image.attrs]
    check_one_unit({part.name: np.abs(objects.sample_of(part.array)) for part in cubes}, kind=None)


def _combined(parts: Sequence[Part], request: Request) -> xr.DataArray:
    if odd := next((part for part in parts if isinstance(part.image, xr.Dataset)), None):
        raise SpdflowError(f"{odd.path} holds several maps, which do not stack. Choose one with variable.")
    dim = request.dim or request.usual_dim
    one_scene = _Steps(None, [0] * len(parts), [None] * len(parts))
    is_on_map = isinstance(grid_of(parts[0].array), MapGrid)
    if dim is None and not (is_on_map or parts[0].is_radar):
        raise SpdflowError(_GIVE_DIM)
    if dim == "band" and not parts[0].is_radar:
        return _as_bands(parts, request)
    is_by_date = dim is None or dim.lower() in DATE_DIMS
    # Flight lines and optical tiles of one scene may be hours or days apart. A radar's passes are always dates.
    places = set(map(_footprint, parts))
    may_be_tiles = (dim is None and not parts[0].is_radar and len(places) == len(parts)) or not is_by_date
    if request.dim is None and is_on_map and may_be_tiles and len(places) > 1:
        with contextlib.suppress(mosaic.NotTilesError):
            return _as_tiles(parts, request)
    if dim is None or is_by_date:
        return _joined(parts, _by_date(parts, dim, request) or one_scene, request)
    return _joined(parts, _as_given(parts, dim), request)


def _as_tiles(parts: Sequence[Part], request: Request) -> xr.DataArray:
    """Mosaic files whatever their dates, if they do not mostly cover each other."""
    image = _joined(parts, _Steps(None, [0] * len(parts), [None] * len(parts)), request)
    if len({date_in([Path(part.path).name]) for part in parts}) > 1:
        request.notes.append("The files' names hold several dates. To keep those apart, give dim (--dim) time.")
    return image


def _as_bands(parts: Sequence[Part], request: Request) -> xr.DataArray:
    """Join a file for each band into a cube."""
    if odd := next((part for part in parts if not is_a(part.image, Form.MAP)), None):
        raise SpdflowError(f"{odd.name} has bands already. Stack along another dim.")
    tiles = [mosaic.Tile(part.name, part.array, channel=number) for number, part in enumerate(parts)]
    cube = mosaic.joined(tiles, None, len(tiles), request.chunks, parts[0].stored)
    return cube.assign_coords(band=list(map(as_text, _labels(parts))))


def _footprint(part: Part) -> tuple[object, ...]:
    return (*(georeference_of(part.image).transform or ()), *part.array.shape)


def _by_date(parts: Sequence[Part], dim: str | None, request: Request) -> _Steps | None:
    """Return a step for each pass. With no `dim`, there is a stack only if there are several."""
    dates = dates_of(parts)
    known = [date for date in dates if date]
    if not known:
        if dim is None:
            return None
        steps = _as_given(parts, dim)
        request.notes.append(f"Found no dates, so the order is as given: {some(steps.labels.values.tolist())}.")  # type: ignore[union-attr]
        return steps
    starts, numbers = passes_of([date.value for date in known])
    times = [date and date.value for date in dates]
    if dim is None and len(starts) == 1:
        return _Steps(None, [0] * len(parts), times)
    if None in dates:
        raise SpdflowError(f"{parts[dates.index(None)].name} has no date, in its name or its tags, as the others do.")
    labels = xr.Variable(dim or "time", starts)
    if dim is None or any(date.source.is_inferred for date in known):
        days = labels_along(xr.DataArray(labels, {labels.dims[0]: labels}), labels.dims[0])
        source = "by the names" if any(date.source.is_inferred for date in known) else Source.DECLARED.value
        request.notes.append(f"Stacked {len(days):,} dates from {days[0]} to {days[-1]}, {source}.")
    return _Steps(labels, numbers.tolist(), times)


def _as_given(parts: Sequence[Part], dim: str) -> _Steps:
    """Return a step for each scene, in the order given. Its polarizations' names differ in nothing else."""
    scenes: dict[object, Part] = {}
    keys = [_scene_of(part) if part.is_radar else number for number, part in enumerate(parts)]
    for key, part in zip(keys, parts, strict=True):
        scenes.setdefault(key, part)
    if len({part.name for part in parts}) < len(parts):
        raise SpdflowError("A file is in the list twice.")
    numbers = {key: number for number, key in enumerate(scenes)}
    labels = xr.Variable(dim, np.array([as_text(label) for label in _labels(list(scenes.values()))]))
    return _Steps(labels, [numbers[key] for key in keys], [None] * len(parts))


def _scene_of(part: Part) -> object:
    return without_channel(part.name) if part.channel else part.path


def _labels(parts: Sequence[Part]) -> list[str]:
    """Return what tells the files' paths apart, such as sub-01."""
    names = [without_channel(part.name) if part.is_radar else part.name for part in parts]
    if len(names) == 1:
        return [Path(names[0]).name.partition(".")[0]]
    words = [re.split(r"([/\\_.])", name) for name in names]
    start, end = _shared(words), _shared([own[::-1] for own in words])
    firsts = ["".join(own[start : start + 1]) for own in words]
    found = firsts if len(set(firsts)) == len(firsts) else ["".join(own[start : len(own) - end]) for own in words]
    return found if all(found) and len(set(found)) == len(found) else names


def _shared(lists: Sequence[Sequence[str]]) -> int:
    return len(list(itertools.takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def _joined(parts: Sequence[Part], steps: _Steps, request: Request) -> xr.DataArray:
    is_radar = parts[0].is_radar
    names, slots = _channels(parts, steps.numbers, request) if is_radar else ([], [0] * len(parts))
    tiles = [
        mosaic.Tile(part.name, part.array, step, slot, time)
        for part, step, slot, time in zip(parts, steps.numbers, slots, steps.times, strict=True)
    ]
    try:
        array = mosaic.joined(
            tiles, steps.labels, max(slots) + 1 if is_radar else None, request.chunks, parts[0].stored
        )
    except mosaic.NotTilesError as error:
        remedy = f". {_GIVE_DIM}" if steps.labels is None else " and are of one date. Leave one out."
        raise mosaic.NotTilesError(f"{error}{remedy}") from error
    if (most := max(Counter(zip(steps.numbers, slots, strict=True)).values())) > 1:
        request.notes.append(
            f"Mosaicked {'up to ' * (steps.labels is not None)}{most:,} files into one image. "
            "Where they overlap, the earliest is taken, and then the one nearest the top left."
        )
    return _radar_scene(array, names, request) if is_radar else array


def _channels(parts: Sequence[Part], steps: Sequence[int], request: Request) -> tuple[list[str], list[int]]:
    """Return the polarizations in their matrix's order, if all are named, and each part's position among them."""
    if not all(part.channel for part in parts):  # Then they count in the order given.
        seen: Counter[object] = Counter()
        slots = []
        for part, step in zip(parts, steps, strict=True):
            slots.append(seen[key := (step, _footprint(part))])
            seen[key] += 1
        if max(slots) >= MOST_POWERS:
            raise SpdflowError(f"There are {max(slots) + 1} powers in a pixel, and the limit is {MOST_POWERS}.")
        return [], slots
    names = in_matrix_order(sorted({str(part.channel) for part in parts}))
    by_step: dict[int, list[Part]] = {}
    for part, step in zip(parts, steps, strict=True):
        by_step.setdefault(step, []).append(part)
    short = [own for own in by_step.values() if len({part.channel for part in own}) < len(names)]
    if len(short) == len(by_step):
        first = short[0]
        other = next(part for part in parts if part.channel not in {own.channel for own in first})
        raise SpdflowError(
            f"{other.name} does not go with {first[0].name}: no scene has all of the channels {' '.join(names)}."
        )
    if short:
        request.notes.append(
            f"Some of {' and '.join(names)} is not there beside {some([own[0].name for own in short])}, "
            "so those pixels are missing."
        )
    return names, [names.index(str(part.channel)) for part in parts]


def _radar_scene(cube: xr.DataArray, names: list[str], request: Request) -> xr.DataArray:
    """Return complex channels as a cube, and powers as the field that is the diagonal of their covariance."""
    cube = by_pass(cube.rename(None), request)
    cube.attrs = picked(cube, (*GRID_ATTRS, "acquired"))
    if cube.dtype.kind == "c":
        return cube.assign_coords(band=names)
    count = cube.sizes["band"]
    if set(power_gains(names)) - {1}:
        factors = np.array(power_gains(names), cube.dtype)
        doubled = map_pixels(functools.partial(np.multiply, factors), [cube.data], count, cube.dtype)
        cube = cube.copy(data=doubled, deep=False)
    field = cube.rename(band="element").assign_coords(element=element_names(Packing.of_diagonal(count)))
    return field.assign_attrs({"channels": " ".join(names)} if names else {}, kind=POWER.name)
