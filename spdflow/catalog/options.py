"""An option of a verb: how it is checked, and how it is typed on a command line."""

import contextlib
import math
import os
import pkgutil
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypeGuard

from spdflow.errors import SpdflowError, lookup

Check = Callable[[object, str], object]  # From a value and its option's name to the value as the verb wants it.
PICTURES = (".png", ".pdf", ".svg")


def parsed(text: str) -> object:
    """A TOML value, numbers in a list (5,5,3), or numbers by name (x=5,y=5). Anything else is text."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    with contextlib.suppress(ValueError):
        return float(text)
    names, _, words = zip(*(part.rpartition("=") for part in text.split(",")), strict=True)
    values = [parsed(word) for word in words if word != text]
    if not values or any(isinstance(value, str) for value in values):
        return text
    return dict(zip(map(str.strip, names), values, strict=True)) if all(names) else values


@dataclass(frozen=True)
class Option:
    """Its default is in the verb's signature. With no `metavar` it is a flag."""

    name: str
    metavar: str | None
    help: str
    check: Check = lambda value, _: value
    parse: Callable[[str], object] = parsed
    file: Literal["image", "numbers"] | None = None  # What it holds, if the value may be a path.
    is_word: Callable[[str], bool] = lambda _: False  # Whether text is something else than a path.
    is_field: bool = False  # Whether its image is a field, where most are maps or results.
    is_per_dim: bool = False
    bare: str | None = None  # What it means on a command line with no value.

    def names_a_file(self, value: object) -> TypeGuard[str | os.PathLike[str]]:
        return bool(self.file) and isinstance(value, str | os.PathLike) and not self.is_word(str(value))


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def positive(value: object, name: str, or_zero: bool = False) -> float:
    if not _is_number(value) or value < 0 or not (value or or_zero):
        raise SpdflowError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def fraction(value: object, name: str) -> float:
    if not _is_number(value) or not 0 <= value <= 1:
        raise SpdflowError(f"{name} must be from 0 to 1, not {value!r}.")
    return float(value)


def chance(value: object, name: str) -> float:
    if not _is_number(value) or not 1e-30 <= value < 1:
        raise SpdflowError(f"{name} must be a probability over 0 and under 1, such as 0.01, not {value!r}.")
    return float(value)


def whole(value: object, name: str, least: int = 1, most: float = math.inf) -> int:
    if not _is_number(value) or value != int(value) or value < least:
        raise SpdflowError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if value > most:
        raise SpdflowError(f"{name} is {value:,}, and the limit is {most:,}.")
    return int(value)


def odd(value: object, name: str) -> int:
    if (side := whole(value, name)) % 2 == 0:
        raise SpdflowError(f"{name} must be odd, so that it has a center: try {side - 1} or {side + 1}, not {side}.")
    return side


def among(*allowed: object) -> Check:
    def check(value: object, name: str) -> object:
        if value not in allowed:
            raise SpdflowError(f"{name} must be {' or '.join(map(str, allowed)).lower()}, not {value!r}.")
        return value

    return check


def named_in(table: str) -> Check:
    """A name from the table at this address, such as `package.module:TABLE`, which is imported only when needed."""
    return lambda value, name: lookup({key: key for key in pkgutil.resolve_name(table)}, value, name)


def each(check: Check) -> Check:
    """For one value, a list, or values by dim name."""

    def checked(value: object, name: str) -> object:
        if isinstance(value, Mapping):
            return {dim: check(item, name) for dim, item in value.items()}
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        return [check(item, name) for item in value] if is_list else check(value, name)  # type: ignore[attr-defined]

    return checked
