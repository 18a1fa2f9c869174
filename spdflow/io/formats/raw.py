"""Uncompressed arrays in files, which any worker can read and write a box at a time."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spdflow.blocks import run
from spdflow.blocks.recipes import Region
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.formats.packed import Spill, inflated, whole
from spdflow.io.sources import check_fits

_MOST_MAPPED = 2**25


@dataclass(frozen=True)
class RawFile:
    """An array of `shape` whose axes lie in the file in the order `axes`, the slowest first."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    axes: tuple[int, ...] | None = None
    gaps: tuple[int, ...] = ()  # Further bytes with each step along the file's first axes.
    spill: Spill | None = None

    @property
    def strides(self) -> list[int]:
        """In the file's order, after the size of the whole."""
        steps = [self.dtype.itemsize]
        for n, gap in reversed(list(itertools.zip_longest(self._in_file(self.shape), self.gaps, fillvalue=0))):
            steps[0] += gap
            steps.insert(0, steps[0] * n)
        return steps

    @property
    def end(self) -> int:
        return self.offset + self.strides[0] - sum(self.gaps)

    @property
    def _is_packed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    def _in_file(self, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[axis] for axis in self.axes or range(len(self.shape)))

    def check(self, exact: bool | None = None) -> None:
        """Whether the size must be `exact` or only nearly so. By default anything may follow the array."""
        if not self.path.is_file():
            raise MissingFileError(f"{self.path} is missing. It should hold {self.end:,} bytes.")
        size = self.path.stat().st_size
        # Padding is usual. Enough for one more line, column or band is not padding.
        spare = 0 if exact else sum(self.gaps) + self.strides[0] // max(*self.shape, 1) - 1
        if size < self.end or (exact is not None and size > self.end + spare):
            raise SpdflowError(
                f"{self.path} has {size} bytes, but {'×'.join(map(str, self.shape))} values of {self.dtype.name} "
                f"need {self.end}. It is {'cut short' if size < self.end else 'too long'}, or its header is wrong."
            )

    def content(self) -> np.ndarray:
        return whole(inflated, self.path, self.spill) if self._is_packed else np.memmap(self.path, np.uint8, "r")

    def read(self, region: Region) -> np.ndarray:
        """The caller copies it. Mapped pages count as memory, so a box that is spread far is taken a slab at a time."""
        slowest, step = self._in_file(range(len(region)))[0], max(_MOST_MAPPED // self.strides[1], 1)
        part = range(self.shape[slowest])[region[slowest]]
        if len(part) <= step or self._is_packed:
            return self._view(region)
        slabs = (slice(at, min(at + step, part.stop)) for at in part[::step])
        boxes = ((*region[:slowest], slab, *region[slowest + 1 :]) for slab in slabs)
        return np.concatenate([self._view(box).copy("K") for box in boxes], slowest)

    def _view(self, region: Region) -> np.ndarray:
        stored = np.ndarray(self._in_file(self.shape), self.dtype, self.content(), self.offset, self.strides[1:])
        return stored[self._in_file(region)].transpose(np.argsort(self._in_file(range(len(region)))))

    def read_copy(self, region: Region) -> np.ndarray:
        return np.array(self.read(region), order="C")

    def create(self, header: bytes = b"") -> None:
        """Make room, and keep what an interrupted run has written."""
        journal = run.current().journal
        is_intact = self.path.exists() and self.path.stat().st_size >= self.end
        if journal and not is_intact:  # Whatever an earlier run wrote here is gone.
            journal.forget_ahead()
        self.path.touch()
        with self.path.open("r+b") as file:
            file.write(header)
            file.truncate(max(self.end, self.path.stat().st_size))

    def write(self, region: Region, block: np.ndarray) -> list[Path]:
        """Plain writes, since a memory map would crash on a full disk and clobber its neighbors over NFS."""
        block = np.ascontiguousarray(block.transpose(self._in_file(range(block.ndim))), self.dtype)
        shape, corner = self._in_file(self.shape), self._in_file([part.start for part in region])
        outer = max((axis for axis, n in enumerate(shape) if block.shape[axis] < n), default=0)
        strides = self.strides[1:]
        starts = np.tensordot(np.array(strides[:outer], np.int64), np.indices(block.shape[:outer]), 1).ravel()
        starts += self.offset + int(np.dot(strides, corner))
        with self.path.open("r+b") as file:
            for start, values in zip(starts.tolist(), block.reshape(len(starts), -1), strict=True):
                file.seek(start)
                file.write(values.data)
        return [self.path]


def write_planes(files: Sequence[RawFile], region: Region, block: np.ndarray) -> list[Path]:
    return [path for e, file in enumerate(files[region[-1]]) for path in file.write(region[:-1], block[..., e])]


def check_inflated(file: RawFile) -> None:
    check_fits(file.path, file.end)
    if (size := len(file.content())) < file.end:
        raise SpdflowError(f"{file.path} unpacks to {size} bytes, but its header needs {file.end}. It is cut short.")
