"""Uncompressed arrays in files, which any worker can read and write a box at a time."""

import functools
import gzip
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from spdflow.blocks.reduction import Region
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.sources import check_fits, stamp

_LOCK = threading.Lock()


@dataclass(frozen=True)
class RawFile:
    """An array of `shape` whose axes lie in the file in the order `axes`, the slowest first."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    axes: tuple[int, ...] | None = None

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def _in_file(self, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[axis] for axis in self.axes or range(len(self.shape)))

    def check(self, exact: bool = False) -> None:
        if not self.path.is_file():
            raise MissingFileError(f"{self.path} is missing. It should hold {self.end:,} bytes.")
        size = self.path.stat().st_size
        if size < self.end or (exact and size > self.end):
            raise SpdflowError(
                f"{self.path} has {size} bytes, but {'×'.join(map(str, self.shape))} values of {self.dtype.name} "
                f"need {self.end}. It is {'cut short' if size < self.end else 'too long'}, or its header is wrong."
            )

    def read(self, region: Region) -> np.ndarray:
        """A view: the caller copies it."""
        if self.path.suffix.lower() == ".gz":
            stored = np.ndarray(self._in_file(self.shape), self.dtype, whole(_inflated, self.path), self.offset)
        else:
            stored = np.memmap(self.path, self.dtype, "r", self.offset, self._in_file(self.shape))
        return stored[self._in_file(region)].transpose(np.argsort(self._in_file(range(len(region)))))

    def read_copy(self, region: Region) -> np.ndarray:
        return np.array(self.read(region), order="C")

    def create(self, header: bytes = b"") -> None:
        """Make room, and keep what an interrupted run has written."""
        self.path.touch()
        with self.path.open("r+b") as file:
            file.write(header)
            file.truncate(max(self.end, self.path.stat().st_size))

    def write(self, region: Region, block: np.ndarray) -> list[Path]:
        """Plain writes, since a memory map would crash on a full disk and clobber its neighbors over NFS."""
        block = np.ascontiguousarray(block.transpose(self._in_file(range(block.ndim))), self.dtype)
        shape, corner = self._in_file(self.shape), self._in_file([part.start for part in region])
        outer = max((axis for axis, n in enumerate(shape) if block.shape[axis] < n), default=0)
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        starts = np.tensordot(np.array(strides[:outer], np.int64), np.indices(block.shape[:outer]), 1).ravel()
        starts += self.offset + int(np.dot(strides, corner))
        with self.path.open("r+b") as file:
            for start, run in zip(starts.tolist(), block.reshape(len(starts), -1), strict=True):
                file.seek(start)
                file.write(run.data)
        return [self.path]


@dataclass(frozen=True)
class Plane:
    """One of a pixel's values: a function that reads it, and the scale and offset to apply."""

    read: Callable[[Region], np.ndarray]
    scale: float = 1.0
    shift: float = 0.0
    nodata: float = math.nan  # As stored. It becomes NaN.


def read_planes(planes: Sequence[Plane], dtype: DTypeLike, region: Region) -> np.ndarray:
    """Planes side by side on a last axis."""
    chosen = planes[region[-1]]
    block = np.empty((*(part.stop - part.start for part in region[:-1]), len(chosen)), dtype)
    for e, plane in enumerate(chosen):
        values = plane.read(region[:-1])
        if not math.isnan(plane.nodata):
            values = np.where(values == plane.nodata, np.nan, values)
        block[..., e] = values if (plane.scale, plane.shift) == (1, 0) else values * plane.scale + plane.shift
    return block


def write_planes(files: Sequence[RawFile], region: Region, block: np.ndarray) -> list[Path]:
    return [path for e, file in enumerate(files[region[-1]]) for path in file.write(region[:-1], block[..., e])]


def whole(load: Callable[[Path], Any], path: Path) -> Any:
    """A file that cannot be read in parts. Each process loads it once, and keeps the last two."""
    with _LOCK:
        return _loaded(load, path, stamp(path))


@functools.lru_cache(maxsize=2)
def _loaded(load: Callable[[Path], Any], path: Path, _: Any) -> Any:
    return load(path)


def _inflated(path: Path) -> bytearray:
    """Reading to the end is what checks the checksum."""
    content = bytearray()
    with gzip.open(path) as file:
        while piece := file.read(2**24):
            content += piece
            check_fits(path, len(content))
    return content


def check_inflated(file: RawFile) -> None:
    check_fits(file.path, file.end)
    if (size := len(whole(_inflated, file.path))) < file.end:
        raise SpdflowError(f"{file.path} unpacks to {size} bytes, but its header needs {file.end}. It is cut short.")
