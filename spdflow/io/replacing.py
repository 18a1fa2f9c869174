"""Putting a new output in the old one's place, so that its names give all of the old or all of the new.

- One file is renamed over the other.
- Two folders are exchanged, which Linux and macOS do in one step.
- Several files first become links through `links/current`, which is then turned from `old` to `new` in one step.
- Where the file system can do neither, the old is moved to `old/`, and comes back unless all the new is in place.

`root` is the hidden folder beside the output. After an error or a kill, `settle` finishes or undoes the change.
"""

import ctypes
import errno
import json
import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path

from spdflow.blocks.disk import flush, record

Moves = Mapping[Path, Path | None]  # For each place its draft, or None if what is there must go.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EACCES, errno.EXDEV)


def replace(root: Path, moves: Moves) -> None:
    (place, draft), *others = moves.items()
    if draft and not others and not place.is_dir():
        draft.replace(place)
    elif not (_exchange(draft, place) if draft and not others else _through_links(root, moves)):
        _by_moving_aside(root, moves)
    flush(root.parent)


def identity(path: Path) -> str | None:
    """Goes with a file or a folder when it is moved, and changes if a folder loses a file.

    Some file systems give every file the same inode.
    """
    if not path.exists():
        return None
    files = filter(Path.is_file, path.iterdir()) if path.is_dir() else [path]
    newest = max((file.stat().st_mtime_ns for file in files), default=0)
    count = sum(len(names) for _, _, names in os.walk(path))
    return f"{path.stat().st_ino} {newest} {count}"


def is_users_link(path: Path) -> bool:
    return path.is_symlink() and not os.readlink(path).endswith(f".partial/links/current/{path.name}")


def discard(root: Path, folder: Path) -> None:
    """Renamed first: half a folder, left by a kill, must not be taken for a whole one."""
    gone = folder.rename(root / f"discarded-{uuid.uuid4().hex}")
    flush(root)
    shutil.rmtree(gone, ignore_errors=True)


def _exchange(a: Path, b: Path) -> bool:
    name = "renamex_np" if sys.platform == "darwin" else "renameat2"
    if os.name == "nt" or not (call := getattr(ctypes.CDLL(None, use_errno=True), name, None)):
        return False
    here, swap = -100, 2  # AT_FDCWD, and RENAME_EXCHANGE or RENAME_SWAP.
    if not call(*((bytes(a), bytes(b)) if sys.platform == "darwin" else (here, bytes(a), here, bytes(b))), swap):
        return True
    if (code := ctypes.get_errno()) not in _UNSUPPORTED:
        raise OSError(code, os.strerror(code), str(b))
    return False


def _through_links(root: Path, moves: Moves) -> bool:
    if sys.platform == "win32":  # It cannot put one link to a folder over another.
        return False
    links = root / "links"

    def point(link: Path, target: str) -> None:
        (links / "next").symlink_to(target)
        (links / "next").replace(link)

    for side in "old", "new":
        (links / side).mkdir(parents=True)
    try:
        for place, draft in moves.items():
            for side, file in ("old", place), ("new", draft):
                if file and file.exists():
                    os.link(file, links / side / place.name)
        point(links / "current", "old")
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    flush(links / "old", links / "new", links, root)
    for place in moves:
        point(place, f"{root.name}/links/current/{place.name}")
    flush(root.parent)
    point(links / "current", "new")
    flush(links)
    settle(root)
    return True


def _by_moving_aside(root: Path, moves: Moves) -> None:
    aside, drafts = root / "old", {place: draft for place, draft in moves.items() if draft}
    aside.mkdir()
    coming = {place.name: [str(draft.relative_to(root)), identity(draft)] for place, draft in drafts.items()}
    record(aside / ".coming", json.dumps(coming))
    for place in filter(Path.exists, moves):
        place.replace(aside / place.name)
    flush(aside, root.parent)
    for place, draft in drafts.items():
        draft.replace(place)
    flush(root.parent)
    discard(root, aside)


def settle(root: Path) -> None:
    links, aside = root / "links", root / "old"
    if links.exists():
        for name in {file.name for side in ("old", "new") for file in (links / side).glob("*")}:
            place, current = root.with_name(name), links / "current" / name
            if place.is_symlink() and not is_users_link(place):
                current.replace(place) if current.exists() else place.unlink()
        flush(root.parent)
        discard(root, links)
    if aside.exists():
        coming = json.loads((aside / ".coming").read_text("utf-8")) if (aside / ".coming").exists() else {}
        for name, (draft, known) in coming.items():
            if identity(root.with_name(name)) == known:
                root.with_name(name).replace(root / draft)
        for old in aside.iterdir():
            if not old.name.startswith(".coming") and not os.path.lexists(root.with_name(old.name)):
                old.replace(root.with_name(old.name))
        flush(root.parent)
        discard(root, aside)
