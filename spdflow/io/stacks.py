"""Several files as one array: which files a list, a pattern or a folder names, and what each is of the whole."""

import glob
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io import formats, mosaic
from spdflow.io.dates import date_in
from spdflow.io.powers import SCALES, channel_in, without_channel
from spdflow.model.schema import POWER, channels_of
from spdflow.model.types import Chunks, FilePath, Location

MOST_FILES = 20_000


class Layer(NamedTuple):
    """An image, its file, and the band of that file if it is only one."""

    image: xr.DataArray
    path: str
    band: str = ""

    @property
    def name(self) -> str:
        return f"{self.band} in {self.path}" if self.band else self.path

    @property
    def is_one_power(self) -> bool:
        return self.image.attrs.get("kind") == POWER.name and self.image.sizes["element"] == 1


def listed(path: FilePath | Sequence[FilePath]) -> Sequence[Location] | None:
    """The files of a list, a pattern or a folder of backscatter. None for the path of one image."""
    if isinstance(path, str | os.PathLike):
        place = formats.located(path)
        if not isinstance(place, Path) or not (place.is_dir() or (glob.has_magic(str(path)) and not place.exists())):
            return None
        if place.is_dir():
            tiffs = [file for file in place.iterdir() if file.suffix.lower() in (".tif", ".tiff")]
            found = [str(file) for file in tiffs if channel_in(file.name) and not file.name.startswith(".")]
            return [Path(name) for name in sorted(found, key=_natural)] or None
        # A folder's own name may have brackets.
        fixed = next(parent for parent in place.parents if parent.is_dir())
        found = glob.glob(str(place.relative_to(fixed)), root_dir=fixed, recursive=True)
        if not found:
            raise MissingFileError(f"No file matches {path}.")
        return [fixed / name for name in sorted(found, key=_natural)]
    if not (paths := [file for each in path for file in listed(each) or [formats.located(each)]]):
        raise SpdflowError("The list of files is empty.")
    if len(paths) > MOST_FILES:
        raise SpdflowError(f"There are {len(paths):,} files, and the limit is {MOST_FILES:,}.")
    return paths


def _natural(name: str) -> list[str | int]:
    """So that sub-2 comes before sub-10."""
    return [int(part) if i % 2 else part.lower() for i, part in enumerate(re.split(r"(\d+)", name))]


def assembled(layers: Sequence[Layer], dim: str | None, chunks: Chunks, stored: Sequence[int] | None) -> xr.DataArray:
    """Powers of one scene are joined. Scenes are stacked along `dim`, and along a time they are sorted by date."""
    is_power = [layer.is_one_power for layer in layers]
    if not all(is_power) and (dim is None or any(is_power)):
        odd = layers[is_power.index(False)].name
        raise SpdflowError(
            f"{odd} is not named for a polarization, as {layers[is_power.index(True)].name} is. Leave it out."
            if any(is_power)
            else f"To stack files, give dim (--dim), such as time or subject. If {odd} is one polarization of a radar "
            f"scene, give kind (--kind) as one of {', '.join(SCALES)}."
        )
    dates = _dates(layers) if str(dim).lower() in ("time", "date") else None
    scenes: dict[object, list[Layer]] = defaultdict(list)
    for i, layer in enumerate(layers):
        key = (without_channel(layer.path), without_channel(layer.band)) if channels_of(layer.image) else layer.path
        scenes[None if dim is None else dates[i] if dates else key if is_power[i] else i].append(layer)
    if dates:
        scenes = dict(sorted(scenes.items()))  # type: ignore[type-var]
    images = {own[0].name: _scene(own, dim, chunks if dim is None else "auto") for own in scenes.values()}
    if dim is None:
        return next(iter(images.values()))
    if len(images) < len(scenes):
        raise SpdflowError("A file is in the list twice.")
    labels = np.array(list(scenes)) if dates else np.array(_labels([own[0] for own in scenes.values()]))
    return mosaic.stacked(images, xr.Variable(dim, labels), chunks, stored)


def _scene(layers: list[Layer], dim: str | None, chunks: Chunks) -> xr.DataArray:
    for i, layer in enumerate(layers):
        own, is_whole = channels_of(layer.image), not layer.is_one_power
        if twin := next((other for other in layers[:i] if is_whole or (own and channels_of(other.image) == own)), None):
            mend = "To stack dates, give dim (--dim) as time." if dim is None else "Leave one out, or mosaic them."
            raise SpdflowError(f"{twin.name} and {layer.name} are of one {'date' if dim else 'polarization'}. {mend}")
    if len(layers) == 1 and dim is not None:
        return layers[0].image
    return mosaic.joined({layer.name: layer.image for layer in layers}, chunks)


def _dates(layers: Sequence[Layer]) -> list[np.datetime64] | None:
    """From each file's own record, or its name, or the folders that tell it from the others."""
    shared = len(os.path.commonpath([os.path.dirname(layer.path) for layer in layers]))
    texts = [[each.band, each.image.attrs.get("acquired"), Path(each.path).name, each.path[shared:]] for each in layers]
    found = [date_in(own) for own in texts]
    if any(found) and None in found:
        raise SpdflowError(f"{layers[found.index(None)].name} has no date, in its name or its tags, as the others do.")
    return found if any(found) else None  # type: ignore[return-value]


def _labels(layers: Sequence[Layer]) -> list[str]:
    """What tells the files' paths apart, such as sub-01."""
    names = [without_channel(each.name) if each.is_one_power else each.name for each in layers]
    if len(names) == 1:
        return [Path(names[0]).name.partition(".")[0]]
    words = [re.split(r"([/\\_.])", name) for name in names]
    start, end = _shared(words), _shared([own[::-1] for own in words])
    firsts = ["".join(own[start : start + 1]) for own in words]
    found = firsts if len(set(firsts)) == len(firsts) else ["".join(own[start : len(own) - end]) for own in words]
    return found if all(found) and len(set(found)) == len(found) else names


def _shared(lists: Sequence[Sequence[str]]) -> int:
    return len(list(itertools.takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))
