"""What every verb does round its own work: let its input and its options enter, and sign the result."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.catalog.options import Option
from spdflow.catalog.verbs import VERBS, Verb
from spdflow.errors import SpdflowError
from spdflow.io import entry
from spdflow.io.formats import tables
from spdflow.io.read_errors import reading
from spdflow.io.sources import Request
from spdflow.model import provenance
from spdflow.model.dims import roles_of
from spdflow.model.placement.maps import placed
from spdflow.model.schema import notes_of
from spdflow.model.types import Labeled, Result

P = ParamSpec("P")
R = TypeVar("R")


def opened(option: Option, value: object) -> object:
    """Return an option's value as its verb wants it."""
    if isinstance(value, Labeled):
        return entry.admitted(value, takes=[Form.FIELD] if option.is_field else tuple(Form)).obj
    if not option.names_a_file(value):
        return None if value is None else option.check(value, option.name)
    if option.file == "image":
        return entry.opened(value, Request(may_be_radar=option.is_field)).obj
    with reading(value):
        return tables.read_numbers(Path(value))


def verb(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function the verb of its name in `catalog/verbs.py`."""
    row, signature = VERBS[function.__name__.replace("_", "-")], inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        (first, data), *given = bound.arguments.items()
        _check_is_no_path(row, data)
        # Before they enter, which drops what xarray knows of their files.
        files = provenance.inputs_of(data).union(*(_files_of(row.option(name), value) for name, value in given))
        notes: list[str] = []
        if isinstance(data, Labeled):
            data, notes, *_ = entry.admitted(data, takes=row.takes)
            notes += _dim_notes(row, data, dict(given))
            bound.arguments[first] = data
        for name, value in given:
            if value is not None or signature.parameters[name].default is not None:
                bound.arguments[name] = opened(row.option(name), value)
        result = function(*bound.args, **bound.kwargs)
        # A change of convention is no step: the field is the same.
        step = (
            {"verb": row.name} | {name: value for name, value in given if row.option(name).help} if row.gives else None
        )
        files = files.union(*map(provenance.inputs_of, bound.arguments.values()))
        parts = [
            _finished(part, data, step, notes, files) for part in (result if isinstance(result, tuple) else [result])
        ]
        return cast(R, tuple(parts) if isinstance(result, tuple) else parts[0])

    return call


def _check_is_no_path(row: Verb, data: object) -> None:
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | os.PathLike):
        raise SpdflowError(f"{row.name} takes an array, not a path. Give it spd.open(...) of your files.")


def _files_of(option: Option, value: object) -> set[str]:
    return {provenance.fingerprint(str(value))} if option.names_a_file(value) else provenance.inputs_of(value)


def _dim_notes(row: Verb, data: Labeled, given: dict[str, object]) -> list[str]:
    """Say which dims a window leaves alone only because nothing marks them as directions in space."""
    if row.work != "windows" or given.get("dims") is not None or isinstance(data, xr.Dataset):
        return []
    return [f"Took each {dim} alone. If it is a direction in space, give dims." for dim in roles_of(data).unknown]


def _finished(
    result: object, source: object, step: dict[str, object] | None, notes: list[str], files: set[str]
) -> object:
    """Give a result its place, its provenance, and the notes of its input's entry before its own."""
    if isinstance(result, Labeled):
        result = placed(result).copy(deep=False)
        provenance.sign(result, source, step)
    if isinstance(result, Result):
        provenance.remember(result, files)
    if isinstance(result, Result) and notes:
        result.attrs["notes"] = list(dict.fromkeys(notes + notes_of(result)))
    return result
