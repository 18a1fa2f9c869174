"""What every verb does round its own work: check the options, open those that are files, and sign the result."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import xarray as xr

from spdflow.catalog.options import Option
from spdflow.catalog.verbs import VERBS
from spdflow.io import files
from spdflow.io.formats import tables
from spdflow.io.read_errors import reading
from spdflow.model import provenance

P = ParamSpec("P")
R = TypeVar("R")


def opened(option: Option, value: object) -> object:
    """An option's value as its verb wants it."""
    if not option.names_a_file(value):
        return None if value is None else option.check(value, option.name)
    if option.file == "image":
        return files.open(value)
    with reading(value):
        return tables.read_numbers(Path(value))


def verb(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function the verb of its name in `catalog/verbs.py`."""
    row, signature = VERBS[function.__name__.replace("_", "-")], inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        (_, data), *given = bound.arguments.items()
        for name, value in given:
            if value is not None or signature.parameters[name].default is not None:
                bound.arguments[name] = opened(row.option(name), value)
        result = function(*bound.args, **bound.kwargs)
        # A change of convention is no step: the field is the same.
        step = (
            {"verb": row.name} | {name: value for name, value in given if row.option(name).help} if row.gives else None
        )
        for part in result if isinstance(result, tuple) else [result]:
            if isinstance(part, xr.DataArray | xr.Dataset) and part is not data:
                provenance.sign(part, list(bound.arguments.values()), step, row.work == "windows")
        return result

    return call
