"""Which files a list, a pattern or a folder names."""

import glob
import os
from pathlib import Path

from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io import formats
from spdflow.io.entry.names import channel_in
from spdflow.io.sources import natural_order
from spdflow.model.types import FilePath, Input, Labeled, Location

MOST_FILES = 20_000


def listed(source: Input) -> tuple[list[Location | Labeled], bool]:
    """Return each file or xarray object, and whether they were given as several, though there may be one."""
    if isinstance(source, Labeled):
        return [source], False
    if isinstance(source, str | os.PathLike):
        found = _matches(source)
        sources: list[Location | Labeled] = [*found] or [formats.located(source)]
    elif hasattr(source, "shape") or not hasattr(source, "__iter__"):
        raise SpdflowError(f"open takes paths or xarray objects, not {type(source).__name__}. Make a DataArray of it.")
    else:
        sources = found = [one for each in source for one in listed(each)[0]]  # type: ignore[assignment, misc]
    if not sources:
        raise SpdflowError("The list of files is empty.")
    if len(sources) > MOST_FILES:
        raise SpdflowError(f"There are {len(sources):,} files, and the limit is {MOST_FILES:,}.")
    return sources, bool(found)


def _matches(path: FilePath) -> list[Path]:
    """Return the files of a pattern or of a folder of backscatter, and none for the path of one image."""
    place = formats.located(path)
    if not isinstance(place, Path):
        return []
    if place.is_dir():
        tiffs = [file.name for file in place.iterdir() if file.suffix.lower() in (".tif", ".tiff")]
        names = [name for name in tiffs if channel_in(name) and not name.startswith(".")]
        return [place / name for name in sorted(names, key=natural_order)]
    if place.exists() or not glob.has_magic(str(path)):
        return []
    fixed = next(parent for parent in place.parents if parent.is_dir())  # A folder's own name may have brackets.
    names = glob.glob(str(place.relative_to(fixed)), root_dir=fixed, recursive=True)
    if not names:
        raise MissingFileError(f"No file matches {path}.")
    return [fixed / name for name in sorted(names, key=natural_order)]
