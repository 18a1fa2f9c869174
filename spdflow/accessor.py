"""`field.spd.smooth()`: every verb, and the other functions of one array, as methods."""

import types
from collections.abc import Callable

import xarray as xr

import spdflow
from spdflow.catalog.verbs import VERBS


@xr.register_dataarray_accessor("spd")
@xr.register_dataset_accessor("spd")
class Accessor:
    """spdflow's functions, with this array or result as their first argument."""

    def __init__(self, obj: xr.DataArray | xr.Dataset) -> None:
        self._obj = obj

    def __dir__(self) -> list[str]:
        return [*(verb.identifier for verb in VERBS.values()), "plot", "save", "to_matrices"]

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name not in dir(self):
            raise AttributeError(f"spdflow has no verb {name!r}. It has: {', '.join(dir(self))}.")
        # Bound like this, it keeps its signature and its docstring.
        return types.MethodType(getattr(spdflow, name), self._obj)
