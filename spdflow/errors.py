"""Refusals: errors whose message names the cause and the mend, and needs no traceback."""

import errno
from collections.abc import Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# What a disk, a network or a busy machine answers, whatever the file holds. Not every system has all of these.
_PASSING_NAMES = (
    "EIO EREMOTEIO ESTALE EBUSY EAGAIN EMFILE ENFILE ENOLCK EKEYEXPIRED "
    "ENOTCONN ENETDOWN ENETUNREACH ENETRESET EHOSTDOWN EHOSTUNREACH"
)
_PASSING_CODES = {*NO_ROOM, *(getattr(errno, name) for name in _PASSING_NAMES.split() if hasattr(errno, name))}
_S3_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")


class SpdflowError(ValueError):
    """Input that spdflow refuses."""


class MissingFileError(SpdflowError, FileNotFoundError):
    """An input, or a part of one, is not there."""


class OutputExistsError(SpdflowError, FileExistsError):
    """Writing would replace something that must be kept."""


class PassingFaultError(SpdflowError):
    """A disk, the network or a worker failed, and the input may be sound. A run keeps its finished work."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, the one that it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def is_passing(error: BaseException) -> bool:
    """Tell whether an error comes from the machine or the network, so that the same call may work later."""
    for cause in causes(error):
        if isinstance(cause, PassingFaultError | ConnectionError | TimeoutError):
            return True
        if isinstance(cause, FileNotFoundError):
            return False
        if isinstance(cause, OSError) and cause.errno in _PASSING_CODES:
            return True
        if type(cause).__module__.partition(".")[0] in _S3_LIBRARIES:  # Expired credentials too.
            return True
    return False


def lookup(table: Mapping[str, T], name: object, what: str) -> T:
    """The row of a table that a user named, in any letter case."""
    for key, row in table.items():
        if isinstance(name, str) and key.lower() == name.lower():
            return row
    raise SpdflowError(f"Unknown {what} {name!r}. Choose one of: {', '.join(table)}.")


class SpdflowWarning(UserWarning):
    """Something about a result that its user should know. The same words are in the result's `notes`."""
