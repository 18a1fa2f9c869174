"""The codes of `smooth`'s status map."""

import enum


class Status(enum.IntEnum):
    """What became of a pixel."""

    FINE = 0
    MISSING = 1
    FILLED = 2
    NOT_CONVERGED = 3
