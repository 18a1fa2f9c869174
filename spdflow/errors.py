"""Refusals: errors whose message names the cause and the mend, and needs no traceback."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class SpdflowError(ValueError):
    """Input that spdflow refuses."""


class MissingFileError(SpdflowError, FileNotFoundError):
    """An input, or a part of one, is not there."""


class OutputExistsError(SpdflowError, FileExistsError):
    """Writing would replace something that must be kept."""


def lookup(table: Mapping[str, T], name: object, what: str) -> T:
    """The row of a table that a user named, in any letter case."""
    for key, row in table.items():
        if isinstance(name, str) and key.lower() == name.lower():
            return row
    raise SpdflowError(f"Unknown {what} {name!r}. Choose one of: {', '.join(table)}.")


class SpdflowWarning(UserWarning):
    """Something about a result that its user should know. The same words are in the result's `notes`."""
