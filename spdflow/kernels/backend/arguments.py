"""A kernel's arguments: records with names, taken apart for machine code and put together again inside it.

Arrays and numbers are given at run time. All else, such as a truth value, None or a function, is compiled in.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np

Array = Any  # A flat array: NumPy's, or a `Buffer` while tracing.
Position = Any  # An integer, or one for each pixel: NumPy's, or an `Index`, a `Run` or `Picks` while tracing.
Given = np.ndarray | int | float


def _is_given(value: object) -> bool:
    return isinstance(value, np.ndarray | np.number | int | float) and not isinstance(value, bool)


def replaced(record: Any, function: Callable[[Any], object]) -> Any:
    """The same record, with a function of each array and number in its place."""
    if isinstance(record, tuple):
        items = [replaced(item, function) for item in record]
        return record._make(items) if hasattr(record, "_make") else tuple(items)
    return function(record) if _is_given(record) else record


def flat(value: Given | np.integer | np.floating) -> Given:
    if isinstance(value, np.ndarray):
        return np.require(value, requirements=["C", "A"]).reshape(-1)
    return value.item() if isinstance(value, np.integer | np.floating) else value


def given(record: tuple) -> list[Given]:
    """The arrays and numbers of a record, in the order in which `replaced` meets them."""
    found: list[Given] = []
    replaced(record, found.append)
    return found


def variant(record: tuple) -> tuple[str, bool]:
    """Words that tell apart all that is compiled in, and whether they will mean the same code in a later process."""
    words, are_ours = zip(*_words(record), strict=True)
    return " ".join(words), all(are_ours)


def _words(value: Any) -> Iterator[tuple[str, bool]]:
    if isinstance(value, tuple):
        yield f"{type(value).__name__}{len(value)}", True
        for item in value:
            yield from (("_", True),) if _is_given(item) else _words(item)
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
