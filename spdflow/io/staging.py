"""Outputs are built in a hidden folder beside their place, and moved there only when whole.

    .NAME.partial/lock          held by the one run that may write NAME
                 /old/          what is being replaced, until the new is in place
                 /JOB/out/      the new output
                 /JOB/scratch/  the writer's own files
                 /JOB/ready     all is written, and only the moves remain

JOB names the input and the options, so a run can take up only its own work.
"""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from spdflow.errors import OutputExistsError, SpdflowError
from spdflow.io.formats import Format
from spdflow.io.sources import is_remote


class Stage:
    def __init__(self, path: Any, format: Format | None, overwrite: bool, job: str | None = None) -> None:
        """A picture has no `format`. Without a `job`, nothing is kept for another try."""
        self.path, self.overwrite, self.is_resumable = path, overwrite, job is not None
        self._foreign_files = format.module.foreign_files if format and format.writes == "folder" else None
        self.root = self._root()
        self.folder = self.root / (job or uuid.uuid4().hex)
        self.scratch = self.folder / "scratch"
        self.inputs: Collection[str] = ()

    def _root(self) -> Path:
        self.path = self.path.resolve()
        return self.path.with_name(f".{self.path.name}.partial")

    @property
    def draft(self) -> Any:
        """Where to write."""
        return self.folder / "out" / self.path.name

    @property
    def for_workers(self) -> list[str]:
        """What a worker must be able to see, if it is to write this output."""
        return [str(self.scratch)]

    def shared(self, name: str) -> Any:
        """A place that every worker can write, for a result between steps."""
        return self.scratch / name

    @property
    def is_ready(self) -> bool:
        return (self.folder / "ready").exists()

    def mark_ready(self) -> None:
        (self.folder / "ready").touch()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.root / "lock", blocking=False).acquire()
        except Timeout as error:
            raise SpdflowError(f"Another run is writing {self.path}. Wait for it, or choose another output.") from error
        except OSError as error:
            raise SpdflowError(f"Cannot write {self.path}: {error.strerror}.") from error
        with lock:
            if not self.is_ready:
                self._restore()
            self._discard([f for f in self.root.iterdir() if f.is_dir() and f.name not in (self.folder.name, "old")])
            self._make()
            try:
                yield
            except BaseException as error:
                self._restore()
                # Bad input must change before the next try, so the work so far is of no use.
                if isinstance(error, SpdflowError) or not self.is_resumable:
                    self._clear()
                raise
            self._clear()

    def _make(self) -> None:
        for name in "out", "scratch":
            (self.folder / name).mkdir(parents=True, exist_ok=True)

    def start_afresh(self) -> None:
        self._discard([self.folder])
        self._make()

    def _clear(self) -> None:
        self._discard([self.folder])
        shutil.rmtree(self.root, ignore_errors=True)

    def _discard(self, folders: list[Path]) -> None:
        for folder in folders:  # Renamed first: half a job, left by a kill, must not be taken up.
            shutil.rmtree(folder.rename(self.root / f"discarded-{uuid.uuid4().hex}"), ignore_errors=True)

    def _restore(self) -> None:
        """Put back what was moved aside, unless the new output has taken its place."""
        for old in self.root.glob("old/*"):
            if not os.path.lexists(self.path.with_name(old.name)):
                old.rename(self.path.with_name(old.name))

    def check(self, paths: Collection[Any]) -> None:
        """Refuse to replace what must be kept."""
        sources = [Path(source) for source in self.inputs if not is_remote(source) and os.path.exists(source)]
        for path in paths:
            for source in sources:
                # An earlier result may lie in the input's folder.
                is_part = _is_within(path, source) and (path.exists() or (source / "zarr.json").exists())
                if _is_within(source, path) or (is_part and self._extra(path) is None):
                    raise OutputExistsError(
                        f"{path} is, holds or is part of the input, which is never replaced. Choose another output."
                    )
            if path.is_dir() and self._foreign_files and not any(path.iterdir()):
                continue
            if path.exists():
                self._check_existing(path, path.is_dir())

    def _extra(self, path: Any) -> list[str] | None:
        """What a folder holds besides our result. None if it is no such folder."""
        return self._foreign_files(path) if self._foreign_files and (is_remote(path) or path.is_dir()) else None

    def _check_existing(self, path: Any, is_folder: bool) -> None:
        if is_folder or self._foreign_files:
            if (extra := self._extra(path)) is None:
                raise OutputExistsError(
                    f"{path} exists and is not a spdflow result, so it is never replaced. Choose another output."
                )
            if extra := [name for name in extra if name != ".DS_Store"]:
                raise OutputExistsError(
                    f"{path} also holds {', '.join(extra[:3])}, which would be lost. "
                    "Move that, or choose another output."
                )
        if not self.overwrite:
            raise OutputExistsError(f"{path} exists. To replace it, give --overwrite (overwrite=True).")

    def publish(self) -> None:
        drafts = sorted((self.folder / "out").iterdir())
        self.check([self.path.with_name(draft.name) for draft in drafts])
        aside = self.root / "old"
        aside.mkdir(exist_ok=True)
        for draft in drafts:
            place = self.path.with_name(draft.name)
            # One file replaces another in a single step. A folder cannot, nor a header together with its data.
            if place.exists() and (place.is_dir() or len(drafts) > 1):
                shutil.rmtree(aside / draft.name, ignore_errors=True)
                place.replace(aside / draft.name)
        for draft in drafts:
            draft.replace(self.path.with_name(draft.name))


def _is_within(inner: Path, outer: Path) -> bool:
    """By identity, so that links and letter case cannot hide it."""
    return outer.exists() and any(p.exists() and p.samefile(outer) for p in (inner.resolve(), *inner.resolve().parents))
