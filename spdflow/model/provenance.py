"""Where a result came from: its steps, in the attribute `provenance`, and the files that must not be saved over."""

import hashlib
import os
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from spdflow.blocks.foreign import files_behind
from spdflow.model.schema import parts_of, record_of, settle
from spdflow.model.types import Labeled, Location, Result

VERSION = version("spdflow")
INPUTS = "spdflow_inputs"  # The attribute that holds the fingerprints. `save` leaves it out.


def fingerprint(path: Location) -> str:
    """Return a short digest of a file's real path. It identifies the file, and tells nobody where that lies."""
    real = str(path) if "://" in str(path) else os.path.normcase(os.path.realpath(path))
    return hashlib.sha256(os.fsencode(real)).hexdigest()[:12]


def inputs_of(obj: object) -> set[str]:
    """Return the fingerprints of the files that an object was made from. xarray's own readers declare a `source`."""
    found = set(map(fingerprint, files_behind(obj))) if isinstance(obj, Labeled) else set()
    if isinstance(obj, pd.DataFrame):
        found.update(obj.attrs.get(INPUTS, "").split())
    for part in parts_of(obj):
        found.update(str(part.attrs.get(INPUTS, "")).split())
        if isinstance(source := part.encoding.get("source"), str):
            found.add(fingerprint(source))
    return found


def remember(result: Result, fingerprints: Collection[str]) -> None:
    """Record in a new result the files that it was made from."""
    if fingerprints:
        for part in parts_of(result) or [result]:
            part.attrs = {**part.attrs, INPUTS: " ".join(sorted(fingerprints))}


def as_text(name: str) -> str:
    """Spell the bytes of a file's name that are not UTF-8 as escapes, which any format can hold."""
    return os.fsencode(name).decode(errors="backslashreplace")


def summary_of(obj: Labeled) -> str:
    return record_of(obj, "provenance").get("summary", "")


def verbs_behind(obj: Labeled) -> list[str]:
    """Return the verbs that made an object, in their order."""
    return [step.get("verb") for step in record_of(obj, "provenance").get("steps", [])]


def sign(result: Labeled, source: object, step: dict[str, object] | None) -> None:
    """Give a new result the steps of its source and one more."""
    if step is not None:
        earlier = record_of(source, "provenance") if isinstance(source, Labeled) else {}
        steps = [*earlier.get("steps", []), _described(step)]
        # The last step comes first, since a NIfTI header keeps only 80 characters.
        words = (" ".join(v if k == "verb" else f"{k}={v}" for k, v in step.items()) for step in steps[::-1])
        summary = " ".join(f"spdflow {VERSION}: {' after '.join(words)}".split())
        result.attrs = result.attrs | {"provenance": {"version": VERSION, "steps": steps, "summary": summary}}
    for part in parts_of(result):
        part.encoding = {}  # An input's packing into integers would round the result.
        # A last chunk that took in a sliver is the largest. `to_zarr` allows that only if it is told the others' size.
        if isinstance(part, xr.DataArray) and any(sizes[-1] > sizes[0] for sizes in part.chunks or ()):
            part.encoding["chunks"] = tuple(sizes[0] for sizes in part.chunks or ())
    settle(result)


def _described(value: object) -> Any:
    """As JSON. A file goes by its name alone, since its folder says more about a person than about the result."""
    if isinstance(value, dict):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, str | os.PathLike):
        return as_text(Path(value).name)
    if isinstance(value, list | tuple) and len(value) <= 8:
        return [_described(item) for item in value]
    if isinstance(value, np.generic):
        return _described(value.item())
    return value if value is None or isinstance(value, int | float) else type(value).__name__
