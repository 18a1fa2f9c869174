"""Files that cannot be read in parts."""

import functools
import gzip
import os
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from spdflow.blocks.disk import using_temporary_folder
from spdflow.io.sources import check_fits, stamp

Load = Callable[[Path], np.ndarray]
_LOCK = threading.Lock()


def whole(load: Load, path: Path, spill: "Spill | None" = None) -> np.ndarray:
    """Each process loads it once, and keeps the last two. For a whole stack of them there is the `spill`."""
    with _LOCK:
        return spill.values(load, path) if spill else _loaded(load, path, stamp(path))


@functools.lru_cache(maxsize=2)
def _loaded(load: Load, path: Path, _: object) -> np.ndarray:
    return load(path)


def _pieces(path: Path) -> Iterator[bytes]:
    """Reading to the end is what checks the checksum."""
    with gzip.open(path) as file:
        yield from iter(functools.partial(file.read, 2**22), b"")


def inflated(path: Path) -> np.ndarray:
    content = bytearray()
    for piece in _pieces(path):
        content += piece
        check_fits(path, len(content))
    return np.frombuffer(content, np.uint8)


class Spill:
    """A stack's files, unpacked into one temporary file. It has no name, so it is gone however the process ends."""

    def __init__(self, key: str | None = None) -> None:
        self._key = key or uuid.uuid4().hex
        self._file: IO[bytes] | None = None
        self._places: dict[Path, tuple[np.dtype, int, tuple[int, ...]]] = {}

    def __reduce__(self) -> tuple[Callable[[str], "Spill"], tuple[str]]:
        return _spill, (self._key,)

    def values(self, load: Load, path: Path) -> np.ndarray:
        if path not in self._places:
            values = np.ascontiguousarray(load(path))
            with using_temporary_folder():
                offset = self._append(values)
            self._places[path] = values.dtype, offset, values.shape
        dtype, offset, shape = self._places[path]
        return np.memmap(self._opened(), dtype, "r", offset, shape)

    def _append(self, values: np.ndarray) -> int:
        """Write values at the end of the file, and return where they start."""
        file = self._opened()
        offset = file.seek(0, os.SEEK_END)
        rest = values.reshape(-1).view(np.uint8).data
        while rest:
            written = file.write(rest)
            rest = rest[written:]
        return offset

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            # Unbuffered, or what a full disk refused would fail once more when the file is closed.
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  It lives as long as the stack.
            weakref.finalize(self, self._file.close)
        return self._file


@functools.lru_cache(maxsize=2)
def _spill(key: str) -> Spill:
    """A worker's own, kept between its tasks."""
    return Spill(key)
