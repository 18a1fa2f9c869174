"""A new output is open to the same people as the one that it replaces, and to no others while it is built."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from spdflow.blocks.disk import flush

_ACL = "system.posix_acl_access"  # Where Linux keeps a file's access control list.
_GROUP_SHIFT = 3  # From the bits of a mode for others to those for the group.
# This user may not make the change, or the file system has no such thing.
_NOT_POSSIBLE = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.ENODATA)


def restrict(stage: Path, places: Iterable[Path]) -> None:
    """Close a stage's folder to all but its owner.

    Workers may run as other users. So those whom the umask lets write stay, if they can read what is in `places`.
    """
    own = stage.stat()
    group_stays = bool(own.st_mode & stat.S_IWGRP)
    others_stay = bool(own.st_mode & stat.S_IWOTH)
    for place in filter(Path.exists, places):
        old = place.stat()
        is_public = bool(old.st_mode & stat.S_IROTH)
        is_shared = bool(old.st_mode & stat.S_IRGRP) and old.st_gid == own.st_gid
        group_stays &= is_public or is_shared
        others_stay &= is_public
    mode = stat.S_IMODE(own.st_mode)
    if not group_stays:
        mode &= ~stat.S_IRWXG
    if not others_stay:
        mode &= ~stat.S_IRWXO
    with _if_possible():
        stage.chmod(mode)


def inherit(draft: Path, place: Path, replaced: Sequence[Path]) -> None:
    """Give a draft, and all that is in it, the owner, group and mode of what has the same name in `place`.

    What has no namesake follows the most private of its kind, file or folder, among `replaced` and their contents.
    """
    if os.name == "nt" or not replaced:
        return
    olds = [*replaced, *place.glob("*")]
    strictest_file = min(filter(Path.is_file, olds), key=_openness, default=None)
    strictest_folder = min(filter(Path.is_dir, olds), key=_openness, default=None)
    for new in [draft, *draft.rglob("*")]:
        namesake = place / new.relative_to(draft)
        if new.is_dir():
            old = namesake if namesake.is_dir() else strictest_folder
        else:
            old = namesake if namesake.is_file() else strictest_file
        if old is not None:
            _copy_access(old, new)


def _openness(path: Path) -> tuple[int, int]:
    mode = path.stat().st_mode
    return mode & stat.S_IRWXO, mode & stat.S_IRWXG


def _copy_access(old: Path, new: Path) -> None:
    wanted = old.stat()
    before = new.stat()
    with _if_possible():
        os.chown(new, -1, wanted.st_gid)
    if hasattr(os, "getxattr"):
        with _if_possible():
            os.setxattr(new, _ACL, os.getxattr(old, _ACL))

    mode = stat.S_IMODE(wanted.st_mode)
    if new.is_dir():
        mode |= stat.S_IRWXU  # It is still to be moved, and one day replaced.
    if new.stat().st_gid != wanted.st_gid:  # Another group gets only what everyone had.
        mode &= ~stat.S_IRWXG
        mode |= (mode & stat.S_IRWXO) << _GROUP_SHIFT
    with _if_possible():
        new.chmod(mode)
    with _if_possible():
        os.chown(new, wanted.st_uid, -1)

    after = new.stat()
    if (after.st_mode, after.st_uid, after.st_gid) != (before.st_mode, before.st_uid, before.st_gid):
        flush(new)  # Or a power cut could leave it in place and open to all.


@contextlib.contextmanager
def _if_possible() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_POSSIBLE:
            raise
