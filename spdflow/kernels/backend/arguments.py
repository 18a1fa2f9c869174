"""A kernel's arguments: records with names, taken apart for machine code and put together again inside it.

Arrays and numbers are given at run time. All else, such as a truth value, None or a function, is compiled in.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

Array = Any  # A flat array: NumPy's, or a `Buffer` while tracing.
Position = Any  # An integer, or one for each pixel: NumPy's, or an `Index`, a `Run` or `Picks` while tracing.
Given = np.ndarray | int | float


class Slot(NamedTuple):
    """Stands for an array or a number."""

    kind: str  # "float", "int", or an array's dtype.


_NUMBER_SLOTS = {float: Slot("float"), int: Slot("int")}
_ONLY_NUMBERS = {float, int, bool}
_MANY = 4  # A longer record of numbers, such as a filter's constants, is split only once.


@functools.lru_cache(256)
def _split_numbers(record: tuple, _types: tuple[type, ...], kind: type[tuple]) -> tuple[tuple, list[Given]]:
    """The types are part of the key, since 1, 1.0 and True are equal."""
    numbers: list[Given] = []
    return tuple.__new__(kind, [split(item, numbers) for item in record]), numbers


def split(record: object, given: list[Given]) -> Hashable:
    """The record with a `Slot` for each array and number. Those are added to `given`, the arrays flattened."""
    if (slot := _NUMBER_SLOTS.get(type(record))) is not None:
        given.append(record)  # type: ignore[arg-type]
        return slot
    if isinstance(record, tuple):
        if len(record) > _MANY and _ONLY_NUMBERS.issuperset(types := tuple(map(type, record))):
            outline, numbers = _split_numbers(record, types, type(record))
            given += numbers
            return outline
        return tuple.__new__(type(record), [split(item, given) for item in record])
    if isinstance(record, np.ndarray):
        given.append((record if record.flags.c_contiguous and record.flags.aligned else record.copy()).ravel())
        return Slot(record.dtype.str)
    if isinstance(record, bool) or not isinstance(record, int | float | np.number):
        return record
    given.append(record.item() if isinstance(record, np.number) else record)
    return Slot("float" if isinstance(given[-1], float) else "int")


def joined(outline: Any, given: Iterator[object]) -> Any:
    """The inverse of `split`."""
    if isinstance(outline, Slot):
        return next(given)
    is_record = isinstance(outline, tuple)
    return tuple.__new__(type(outline), [joined(item, given) for item in outline]) if is_record else outline


def variant(outline: tuple) -> tuple[str, bool]:
    """Words that tell apart all that is compiled in, and whether they will mean the same code in a later process."""
    words, are_ours = zip(*_words(outline), strict=True)
    return " ".join(words), all(are_ours)


def _words(value: Any) -> Iterator[tuple[str, bool]]:
    if isinstance(value, tuple):
        yield f"{type(value).__name__}{len(value)}", True
        for item in value:
            yield from ((item.kind, True),) if isinstance(item, Slot) else _words(item)
    elif callable(value):
        name = f"{value.__module__}.{getattr(value, '__qualname__', '<>')}"
        # A name is enough only for a function whose source the cache watches. Lambdas all have one name.
        is_ours = name.startswith("spdflow.kernels.") and "<" not in name
        yield name if is_ours else hashlib.sha256(cloudpickle.dumps(value)).hexdigest(), is_ours
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _words(getattr(value, field.name))
    else:
        yield repr(value), True
