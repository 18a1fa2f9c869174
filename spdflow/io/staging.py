"""Outputs are built in a hidden folder beside their place, and moved there only when whole.

    .NAME.partial/lock          held by the one run that may write NAME
                 /links/, old/  what is being replaced, until the new is in place
                 /JOB/out/      the new output
                 /JOB/scratch/  the writer's own files
                 /JOB/ready     all is on the disk, and only the moves remain

JOB names the input and the options, so a run can take up only its own work.
"""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from spdflow.blocks.disk import flush, flush_tree, record
from spdflow.errors import OutputExistsError, PassingFaultError, SpdflowError, is_passing
from spdflow.io import formats, permissions, replacing
from spdflow.io.formats import Format
from spdflow.io.sources import file_system, is_remote
from spdflow.model.provenance import fingerprint
from spdflow.model.types import Location


class Stage:
    def __init__(self, place: Location, format: Format | None, overwrite: bool, job: str | None = None) -> None:
        """A picture has no `format`. Without a `job`, nothing is kept for another try."""
        self.place, self.overwrite, self.is_resumable = place, overwrite, job is not None
        self._format, self._is_new = format, False
        self._foreign_files = format.module.foreign_files if format and format.writes == "folder" else None
        self.root = self._root()
        self.folder = self.root / (job or uuid.uuid4().hex)
        self.scratch = self.folder / "scratch"
        self.inputs: Collection[str] = ()
        self.fingerprints: Collection[str] = ()  # Of inputs that were read already, whose paths are not kept.

    @property
    def path(self) -> Path:
        """A local `place`."""
        return Path(self.place)

    def _root(self) -> Path:
        # A header and its data find each other by name, which a link would change.
        has_header = self._format == formats.ENVI or self.path.suffix.lower() == ".nhdr"
        is_followed = replacing.is_users_link(self.path) and not has_header
        folder = Path(os.path.realpath(self.path.parent))
        is_named = self.path.name != ".." and not is_followed
        self.place = folder / self.path.name if is_named else Path(os.path.realpath(self.path))
        return self.path.with_name(f".{self.path.name}.partial")

    @property
    def draft(self) -> Location:
        """Where to write."""
        return self.folder / "out" / self.path.name

    def mark_for_workers(self) -> str:
        """Make a file with a new name, and return its path. A worker that sees it shares this very stage.

        A folder would prove nothing, since an earlier run may have left one on the worker's own disk.
        """
        mark = self.shared(f"mark-{uuid.uuid4().hex}")
        file_system(mark).pipe_file(str(mark), b"")
        return str(mark)

    def shared(self, name: str) -> Location:
        """A place that every worker can write, for a result between steps."""
        return self.scratch / name

    @property
    def is_ready(self) -> bool:
        """Whether the whole output is on the disk, as a draft or in its place."""
        return self._lies_in(self.folder / "out") == {True} or True in self._lies_in(self.path.parent)

    def _lies_in(self, folder: Path) -> set[bool]:
        """By identity, since an exchange leaves the old output under the draft's name."""
        drafts = json.loads(mark.read_text()) if (mark := self.folder / "ready").exists() else {}
        return {replacing.identity(folder / name) == known for name, known in drafts.items()}

    def mark_ready(self) -> None:
        flush_tree(self.folder / "out")
        drafts = {draft.name: replacing.identity(draft) for draft in (self.folder / "out").iterdir()}
        record(self.folder / "ready", json.dumps(drafts))
        self._is_new = True

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        try:
            made = [folder for folder in (self.root, *self.root.parents) if not folder.exists()]
            self.root.mkdir(parents=True, exist_ok=True)
            flush(*(folder.parent for folder in made))
            lock = FileLock(self.root / "lock", blocking=False).acquire()
        except Timeout as error:
            raise PassingFaultError(
                f"Another run is writing {self.place}. Wait for it, or choose another output."
            ) from error
        except OSError as error:
            kind = PassingFaultError if is_passing(error) else SpdflowError
            raise kind(f"Cannot write {self.place}: {error.strerror}.") from error
        with lock:
            replacing.settle(self.root)
            self._discard([f for f in self.root.iterdir() if f.is_dir() and f != self.folder])
            self._make()
            try:
                yield
            except BaseException as error:
                replacing.settle(self.root)
                if not self._is_worth_keeping(error):
                    self._clear()
                raise
            self._clear()

    def _is_worth_keeping(self, error: BaseException) -> bool:
        """Tell whether the same command could go on from this stage, after the error."""
        if not self.is_resumable or not (self.folder / "started").exists():
            return False
        if isinstance(error, OutputExistsError):  # Something came to be in the way, and can be moved.
            return (self.folder / "ready").exists()
        # Bad input must change before the next try, so the work so far is of no use.
        return isinstance(error, PassingFaultError) or not isinstance(error, SpdflowError)

    def _make(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        permissions.restrict(self.folder, [self.path])
        for name in "out", "scratch":
            (self.folder / name).mkdir(exist_ok=True)

    def start_afresh(self) -> None:
        self._discard([self.folder])
        self._make()

    def _clear(self) -> None:
        self._discard([self.folder])
        shutil.rmtree(self.root, ignore_errors=True)

    def _discard(self, folders: list[Path]) -> None:
        for folder in folders:
            replacing.discard(self.root, folder)

    def check(self, paths: Collection[Location]) -> None:
        """Refuse to replace what must be kept."""
        sources = [Path(source) for source in self.inputs if not is_remote(source) and os.path.exists(source)]
        places = formats.places(self._format, self.path, [Path(path).name for path in paths])
        if self.folder.exists():  # An output of several files has only now named them.
            permissions.restrict(self.folder, places)
        for path in places:
            if replacing.is_users_link(path):
                raise OutputExistsError(f"{path} is a link that cannot be written through. Choose another output.")
            remembered = [each for each in (path, *path.parents) if fingerprint(each) in self.fingerprints]
            for source in sources + remembered:
                # An earlier result may lie in the input's folder.
                is_part = _is_within(path, source) and (path.exists() or (source / "zarr.json").exists())
                if _is_within(source, path) or (is_part and self._extra(path) is None):
                    raise OutputExistsError(
                        f"{path} is, holds or is part of the input, which is never replaced. Choose another output."
                    )
            if path.is_dir() and self._foreign_files and not any(path.iterdir()):
                continue
            if path.exists():
                if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
                    raise OutputExistsError(f"{path} is read-only, so it is never replaced. Choose another output.")
                self._check_existing(path, path.is_dir())

    def _extra(self, path: Location) -> list[str] | None:
        """What a folder holds besides our result. None if it is no such folder."""
        return self._foreign_files(path) if self._foreign_files and (is_remote(path) or os.path.isdir(path)) else None

    def _check_existing(self, path: Location, is_folder: bool, is_finished: bool = True) -> None:
        if is_folder or self._foreign_files:
            if (extra := self._extra(path)) is None:
                raise OutputExistsError(
                    f"{path} exists and is not a spdflow result, so it is never replaced. Choose another output."
                )
            if extra := [name for name in extra if not name.endswith(".DS_Store")]:
                raise OutputExistsError(
                    f"{path} also holds {', '.join(extra[:3])}, which would be lost. "
                    "Move that, or choose another output."
                )
        if is_finished and not self.overwrite:
            raise OutputExistsError(f"{path} exists. To replace it, give --overwrite (overwrite=True).")

    def publish(self) -> None:
        if not (self.folder / "ready").exists():
            self.mark_ready()
        drafts = sorted((out := self.folder / "out").iterdir())
        if drafts and (self._is_new or True not in self._lies_in(self.path.parent)):
            self.check(drafts)
            places = formats.places(self._format, self.path, [draft.name for draft in drafts])
            moves = {place: out / name if name else None for place, name in places.items()}
            replaced = [place for place in moves if place.exists()]
            for place, draft in moves.items():
                if draft is not None:
                    permissions.inherit(draft, place, replaced)
            replacing.replace(self.root, moves)


def _is_within(inner: Path, outer: Path) -> bool:
    """By identity, so that links and letter case cannot hide it."""
    real = Path(os.path.realpath(inner))
    return outer.exists() and any(p.exists() and p.samefile(outer) for p in (real, *real.parents))
