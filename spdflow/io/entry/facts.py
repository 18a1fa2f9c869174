"""A fact about an input, with the source that it came from."""

import enum
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Source(enum.Enum):
    """From the highest rank to the lowest. Each value is how a note names it."""

    USER = "as given"
    DECLARED = "as declared"
    NAME = "by the name"
    VALUES = "by the values"

    @property
    def is_inferred(self) -> bool:
        return self in (Source.NAME, Source.VALUES)


class Fact(NamedTuple, Generic[T]):
    value: T
    source: Source
