"""Where a result came from. The attribute `provenance` has its steps, and its `encoding` what must not be saved:
the files that it was made from, and whether it is costly to compute again."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from spdflow.model.schema import parts_of, record_of, settle
from spdflow.model.types import Labeled

VERSION = version("spdflow")


def files_of(obj: object) -> set[str]:
    """xarray's own readers give a `source`."""
    encodings = [holder.encoding for part in parts_of(obj) for holder in (part, *part.coords.variables.values())]
    return {name for own in encodings for name in (own.get("source"), *own.get("inputs", ())) if isinstance(name, str)}


def is_costly(obj: object) -> bool:
    return any(part.encoding.get("is_costly") for part in parts_of(obj))


def summary_of(obj: Labeled) -> str:
    return record_of(obj, "provenance").get("summary", "")


def sign(result: Labeled, inputs: Sequence[object], step: dict[str, object] | None, costly: bool = False) -> None:
    """Give a new result the steps of the first of its inputs and one more, and the files of them all."""
    if step is not None:
        earlier = record_of(inputs[0], "provenance") if isinstance(inputs[0], Labeled) else {}
        steps = [*earlier.get("steps", []), _described(step)]
        # The last step comes first, since a NIfTI header keeps only 80 characters.
        words = (" ".join(v if k == "verb" else f"{k}={v}" for k, v in step.items()) for step in steps[::-1])
        summary = " ".join(f"spdflow {VERSION}: {' after '.join(words)}".split())
        result.attrs = result.attrs | {"provenance": {"version": VERSION, "steps": steps, "summary": summary}}
    origin = {"inputs": sorted(set().union(*map(files_of, inputs))), "is_costly": costly or is_costly(inputs[0])}
    for part in parts_of(result):
        part.encoding = dict(origin)
        # A last chunk that took in a sliver is the largest. `to_zarr` allows that only if it is told the others' size.
        if isinstance(part, xr.DataArray) and any(sizes[-1] > sizes[0] for sizes in part.chunks or ()):
            part.encoding["chunks"] = tuple(sizes[0] for sizes in part.chunks or ())
    settle(result)


def _described(value: object) -> Any:
    """As JSON. A file goes by its name alone, since its folder says more about a person than about the result."""
    if isinstance(value, dict):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, str | os.PathLike):
        return Path(value).name
    if isinstance(value, list | tuple) and len(value) <= 8:
        return [_described(item) for item in value]
    if isinstance(value, np.generic):
        return _described(value.item())
    return value if value is None or isinstance(value, int | float) else type(value).__name__
