"""Lazy arrays over files, and the record of which files an array reads."""

import hashlib
import math
import os
import re
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.array as da
import fsspec
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.blocks import decoded
from spdflow.blocks.budget import machine_memory
from spdflow.blocks.foreign import STORE_ROOTS
from spdflow.blocks.recipes import Recipe, Region, from_files
from spdflow.errors import PassingFaultError, SpdflowError, SpdflowWarning
from spdflow.io.read_errors import reading
from spdflow.model.arrays import chunks_for
from spdflow.model.dims import VALUE_DIMS
from spdflow.model.types import Chunks, FilePath, Location

if TYPE_CHECKING:
    from spdflow.io.formats.packed import Spill

MOST_BANDS = 20_000
LONGEST_AXIS = 100_000_000


@dataclass
class Request:
    """The options of `open`, and what is done with the input's values."""

    chunks: Chunks = "auto"
    order: str | None = None
    dim: str | None = None
    kind: str | None = None
    frame: str | None = None
    variable: str | None = None
    axes: Sequence[str] | None = None
    nodata: float | None = None
    wavelengths: Sequence[float] | None = None
    usual_dim: str | None = None  # A command's `dim` for files that are not one scene.
    may_be_radar: bool = True  # A mask or a label map is none, whatever it is called.
    spill: "Spill | None" = None  # For one of several files.
    applied: set[str] = field(default_factory=set)  # What the input declared.
    notes: list[str] = field(default_factory=list)  # What was inferred or left out.

    def __post_init__(self) -> None:
        if not isinstance(self.nodata, Real | None):
            raise SpdflowError(f"nodata must be a number, not {self.nodata!r}.")
        if isinstance(self.axes, str):
            self.axes = [name.strip() for name in self.axes.split(",")]

    def take_variable(self) -> str | None:
        """Return the option, and clear it. What no reader takes is applied to the image that it gives."""
        name, self.variable = self.variable, None
        return name

    def take_axes(self, count: int) -> Sequence[str]:
        names, self.axes = self.axes or (), None
        if len(names) != count or len(set(names)) != count:
            raise SpdflowError(f"axes must give {count} different names, such as band,y,x, not {','.join(names)}.")
        return names

    def warn(self, note: str) -> None:
        """Add a note that a program in Python should not miss."""
        self.notes.append(note)
        warnings.warn(note, SpdflowWarning, stacklevel=2)

    def missing(self, stated: float | None) -> float:
        """The stored value that marks a missing pixel: the user's, or else the file's."""
        return next(value for value in (self.nodata, stated, math.nan) if value is not None)


def natural_order(name: str) -> list[str | int]:
    """Return a key that sorts sub-2 before sub-10."""
    return [int(part) if i % 2 else part.lower() for i, part in enumerate(re.split(r"(\d+)", name))]


def is_remote(path: FilePath) -> bool:
    return "://" in str(path)


def is_store(path: Location) -> bool:
    marks = (Path(path, name).exists() for name in STORE_ROOTS)
    return is_remote(path) or (Path(path).is_dir() and (str(path).lower().endswith(".zarr") or any(marks)))


def file_system(location: Location, **options: bool) -> fsspec.AbstractFileSystem:
    """Chosen here, since fsspec would read `::` in a name as a chain of URLs."""
    if is_remote(location):
        return fsspec.filesystem("s3", use_listings_cache=False, **options)
    return fsspec.filesystem("file", auto_mkdir=True)


def stamp(path: Location) -> tuple[object, ...] | None:
    """Changes when a file does. None if there is none."""
    try:
        if is_remote(path):
            found = file_system(path).info(path)
            return found.get("ETag"), found.get("LastModified")
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns


def states_of(inputs: Iterable[str]) -> dict[str, str]:
    """A digest for each input, which changes with a file, and with any chunk of a store."""
    states = {}
    for name in inputs:
        stamps: Iterable[object]
        if is_remote(name):
            listing = file_system(name).find(name, detail=True)
            stamps = sorted((key, found.get("ETag")) for key, found in listing.items())
        elif any(os.path.exists(f"{name}/{root}") for root in STORE_ROOTS):
            stamps = (_times(f"{folder}/{f}") for folder, _, files in sorted(os.walk(name)) for f in sorted(files))
        else:  # Another folder may well hold a log. Its reader lists the files that count.
            stamps = [_times(name)] if os.path.isfile(name) else []
        digest = hashlib.sha256()
        for each in stamps:
            digest.update(repr(each).encode())
        states[name] = digest.hexdigest()
    return states


def _times(path: Location) -> tuple[int, int, int]:
    """With the time that a program cannot set back."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def check_unchanged(states: Mapping[str, str]) -> None:
    if changed := [name for name, state in states_of(states).items() if state != states[name]]:
        _check_is_there(changed[0])
        raise SpdflowError(f"{changed[0]} changed while it was being read, so nothing was written. Try again.")


def _check_is_there(path: str) -> None:
    """A mount that has dropped may come back, so the work so far is worth keeping."""
    if not is_remote(path) and not os.path.exists(path):
        raise PassingFaultError(f"{path} is gone since it was opened. Bring it back, and try again.")


def check_sizes(path: Location, sizes: Mapping[Any, int]) -> None:
    for dim, size in sizes.items():
        if not 0 < size <= (limit := MOST_BANDS if dim == "band" else LONGEST_AXIS):
            raise SpdflowError(f"{path} claims {size:,} entries along {dim}. There must be from 1 to {limit:,}.")


def check_fits(path: Location, size: int) -> None:
    """For a file that can only be read whole."""
    if size > machine_memory() / 2:
        raise SpdflowError(f"{path} unpacks to {size / 1e9:,.0f} GB, and must be read whole. Store it uncompressed.")


@dataclass
class _Source:
    """What Dask slices. It holds paths and no open file, so each worker reads for itself."""

    read: Callable[[Region], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype
    path: str
    stamps: dict[str, object]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        # Dask may fuse a later slice into the read. Formats see only plain boxes.
        key = (*(key if isinstance(key, tuple) else (key,)), *[slice(None)] * self.ndim)[: self.ndim]
        spans = [
            range(n)[k] if isinstance(k, slice) else range(n)[k:][:1] for k, n in zip(key, self.shape, strict=True)
        ]
        box = tuple(slice(min(s[0], s[-1]), max(s[0], s[-1]) + 1) if s else slice(0, 1) for s in spans)
        block = self._box(box)
        inner = (
            slice(None if s else 0, None if s else 0, s.step) if isinstance(k, slice) else 0
            for k, s in zip(key, spans, strict=True)
        )
        return block[tuple(inner)]

    def _box(self, box: Region) -> np.ndarray:
        with reading(self.path):
            try:
                return np.asarray(self.read(box), self.dtype, order="C")
            finally:  # Afterwards, so that a change in mid-read counts.
                if changed := [path for path, before in self.stamps.items() if stamp(path) != before]:
                    _check_is_there(changed[0])
                    raise SpdflowError(f"{changed[0]} has changed since it was opened. Open it again.")


def _pixel_sides(sizes: Mapping[Any, int], stored: Sequence[int]) -> list[int]:
    """Return a block's sides, but for the last axis if that holds each pixel's values."""
    return list(stored[:-1] if list(sizes)[-1] in VALUE_DIMS else stored)


def lazy_array(
    read: Callable[[Region], np.ndarray],
    sizes: Mapping[Any, int],
    dtype: DTypeLike,
    paths: Sequence[Location],
    chunks: Chunks,
    stored: Sequence[int] | None = None,
    is_watched: bool = True,
    resident: int = 0,
    decoding: int = 1,
) -> xr.DataArray:
    """An array whose boxes `read` fetches from `paths`. `stored` is the shape of the file's own chunks.

    A change to a file is refused, unless `read` goes through other such arrays, which watch it themselves.
    `resident` is what a process keeps of a file that is read whole. A block costs `decoding` times the usual memory.
    """
    title = str(paths[0]) if paths else "the array"
    check_sizes(title, sizes)
    dtype, names = np.dtype(dtype).newbyteorder("="), [str(path) for path in paths]
    files = [f for name in names for f in ([name] if os.path.isfile(name) else [f"{name}/{r}" for r in STORE_ROOTS])]
    stamps: dict[str, object] = {file: found for file in files if is_watched and (found := stamp(file))}
    if stored and is_watched and (sides := _pixel_sides(sizes, stored)):
        is_one_file = all(map(os.path.isfile, names))
        read = decoded.BlockReader(read, tuple(sizes.values()), dtype, sides, decoded.room(), is_watched=is_one_file)
        resident = max(resident, min(decoded.room(), math.prod(sizes.values()) * dtype.itemsize))
    source = _Source(read, tuple(sizes.values()), dtype, title, stamps)
    grid = chunks_for(sizes, dtype.itemsize, chunks, stored)
    meta = np.empty((0,) * len(sizes), dtype)
    data = da.from_array(source, grid, f"open-{uuid.uuid4().hex}", fancy=False, meta=meta, inline_array=True)
    block_bytes = decoding * math.prod(stored) * dtype.itemsize if stored else 0
    recipe = Recipe(source.__getitem__, source.shape, sources=frozenset(names), decoded=block_bytes, resident=resident)
    array = xr.DataArray(from_files(data, recipe), dims=list(sizes))
    array.name, array.encoding = None, {"stored": stored} if stored else {}
    return array
