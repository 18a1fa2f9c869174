"""Forcing files to the disk, and seeing every error on the way there."""

import contextlib
import errno
import io
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spdflow.errors import NO_ROOM, PassingFaultError, causes


def flush(*paths: Path) -> None:
    """A file's bytes, or a folder's names, outlive a power cut once this returns."""
    for path in paths:
        if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
            continue
        handle = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            _sync(handle)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems have no such call.
                raise
        finally:
            os.close(handle)


def _sync(handle: int) -> None:
    """On macOS, fsync leaves the bytes in the drive's own cache."""
    os.fsync(handle)
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):  # Network and FAT volumes have no such call, in words of their own.
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)


def flush_tree(folder: Path) -> None:
    flush(*folder.rglob("*"), folder)


def flush_staged(files: Iterable[Path]) -> None:
    """Files under a `.partial` folder, and the folders between."""
    paths: dict[Path, None] = {}
    for file in files:
        for path in file, *file.parents:
            paths[path] = None
            if path.suffix == ".partial":
                break
    flush(*paths)


def record(path: Path, content: str | bytes | memoryview) -> None:
    """Write a small staged file, which is then whole or absent."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    flush(draft)
    draft.replace(path)
    flush_staged([path.parent])


@contextlib.contextmanager
def using_temporary_folder() -> Iterator[None]:
    """Name the folder if it is full, since neither the input nor the output is to blame."""
    try:
        yield
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, OSError) and cause.errno in NO_ROOM:
                raise PassingFaultError(
                    f"The temporary folder {tempfile.gettempdir()} is full. Make room there, or set TMPDIR to another."
                ) from error
        raise


class _Patient(io.FileIO):
    """Keeps the first error to itself, and from then on only pretends to write."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[os.write(self.fileno(), rest) :]
        except OSError as error:
            self.error = error
        self.seek(len(rest), os.SEEK_CUR)
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0

    def close(self) -> None:
        try:
            super().close()
        except OSError as error:
            self.error = self.error or error


@contextlib.contextmanager
def for_library(path: Path, mode: str = "w+") -> Iterator[io.FileIO]:
    """A file whose errors are raised at the end. GDAL hides those that come as it closes, and HDF5 crashes."""
    file = _Patient(path, mode)
    try:
        yield file
    finally:
        file.close()
        if file.error:
            raise file.error
