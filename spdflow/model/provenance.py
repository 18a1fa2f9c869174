"""The attribute `provenance`: the version, the input and the steps that made a result."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

VERSION = version("spdflow")


def record(result: Any, source: Any, step: dict[str, Any]) -> None:
    """Give `result` the steps of its source, and one more."""
    if not isinstance(result, xr.DataArray | xr.Dataset):
        return
    if "source" in getattr(source, "encoding", ()):  # So that `save` will not replace the input with a small result.
        result.encoding["source"] = source.encoding["source"]
    earlier = getattr(source, "attrs", {}).get("provenance")
    steps = [*(earlier.get("steps", []) if isinstance(earlier, dict) else []), _described(step)]
    steps[-1].pop("return_status", None)
    # The last step comes first, since a NIfTI header keeps only 80 characters.
    words = (" ".join(v if k == "verb" else f"{k}={v}" for k, v in step.items()) for step in steps[::-1])
    summary = " ".join(f"spdflow {VERSION}: {' after '.join(words)}".split())
    result.attrs = result.attrs | {"provenance": {"version": VERSION, "steps": steps, "summary": summary}}


def _described(value: Any) -> Any:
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
