"""The role of each dim: a direction in space, a stack of dates or subjects, or the values of one pixel."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.model.types import Dims, Labeled

VALUE_DIMS = ("element", "band")
DATE_DIMS = ("time", "date")
UNNAMED_AXES = "unnamed_axes"  # The attribute of a map from a file that names none, so that its dims are our defaults.

# The usual names of each axis of space. Where two dims could be one axis, the earlier name takes it.
_AXIS_NAMES = {
    "X": "x lon longitude easting nx xdim col cols column columns range crosstrack sample samples width",
    "Y": "y lat latitude northing ny ydim row rows azimuth downtrack line lines height",
    "Z": "z nz slice depth height",
    "W": "w",
}
# How CF's `axis`, `standard_name` and `units` declare one.
_AXIS_DECLARATIONS = {
    "X": re.compile(r"x|(grid_)?longitude|projection_x_coordinate|degrees?_?e(ast)?"),
    "Y": re.compile(r"y|(grid_)?latitude|projection_y_coordinate|degrees?_?n(orth)?"),
    "Z": re.compile(r"z"),
}
_STACK_NAME = re.compile(
    r"(t|time|date|year|month|week|day|epoch|frame|subject|session|visit|scan|run|trial|echo|volume|acquisition"
    r"|scene|class|member|batch|frequency)s?"
)
_MERE_POSITION = re.compile(r"(phony_)?dim_\d+|axis\d+|[ijk]")  # Such a name says as little as a plain array does.


class Roles(NamedTuple):
    """What an array's pixel dims are. A dim that is in neither list is a stack by its name or its labels."""

    spatial: tuple[Hashable, ...]
    unknown: tuple[Hashable, ...] = ()  # Taken as stacks, since other dims are the rows and the columns.
    is_settled: bool = True  # If not, `spatial` has every dim that could be.

    def settled(self) -> tuple[Hashable, ...]:
        """Return the spatial dims, or refuse if nothing says which they are."""
        if not self.is_settled:
            raise SpdflowError(
                f"Cannot tell which of the dims {', '.join(map(str, self.spatial))} are directions in space. "
                "Name those with dims (--dims) where the verb has it, or rename them to y and x, or z, y and x."
            )
        return self.spatial


def default_dims(count: int) -> tuple[str, ...]:
    """Return the names that the axes of a plain array get."""
    return (*(f"axis{i}" for i in range(count - 4)), *"wzyx"[max(4 - count, 0) :])


def pixel_dims(array: Labeled) -> tuple[Hashable, ...]:
    return tuple(dim for dim in array.dims if dim not in VALUE_DIMS)


def axes_of(array: Labeled) -> dict[str, Hashable]:
    """Return the dim of each axis of space, X to W, that a coordinate declares or that has one of its usual names."""
    by_name = {str(dim).lower(): dim for dim in pixel_dims(array)}
    axes = {axis: by_name.pop(axis.lower()) for axis in _AXIS_NAMES if axis.lower() in by_name}
    for axis, names in _AXIS_NAMES.items():
        declared = [name for name, dim in by_name.items() if _declares(array, dim, axis)]
        candidates = declared + [name for name in names.split() if name in by_name]
        if candidates and axis not in axes:
            axes[axis] = by_name.pop(candidates[0])
    return axes


def _declares(array: Labeled, dim: Hashable, axis: str) -> bool:
    if dim not in array.coords or axis not in _AXIS_DECLARATIONS:
        return False
    attrs = array.coords.variables[dim].attrs
    words = (str(attrs.get(key)).lower() for key in ("axis", "standard_name", "units"))
    return any(map(_AXIS_DECLARATIONS[axis].fullmatch, words))


def is_stack_dim(array: Labeled, dim: Hashable) -> bool:
    """Say whether a dim is named as a time, a subject or the like, or is labeled with dates or text."""
    is_labeled = dim in array.coords and array.coords.variables[dim].dtype.kind not in "fiu"
    return is_labeled or bool(_STACK_NAME.fullmatch(str(dim).lower()))


def is_date_dim(array: Labeled, dim: Hashable) -> bool:
    return str(dim).lower() in DATE_DIMS or (dim in array.indexes and array[dim].dtype.kind == "M")


def roles_of(array: xr.DataArray, named: Dims | None = None) -> Roles:
    """Sort an array's pixel dims. `named` are the spatial ones, if the user gave them."""
    dims = pixel_dims(array)
    if named is not None:
        named = (named,) if isinstance(named, str) else tuple(named)
        if not named or not set(named) <= set(dims) or len(set(named)) < len(named):
            raise SpdflowError(f"dims must be among {', '.join(map(str, dims))}, each once, but got {named}.")
        return Roles(spatial=named)
    axes = axes_of(array).values()
    known = tuple(dim for dim in dims if dim in axes)
    unknown = tuple(dim for dim in dims if dim not in known and not is_stack_dim(array, dim))
    if len(known) >= 2:
        return Roles(spatial=known, unknown=unknown)
    possible = tuple(dim for dim in dims if dim in known + unknown)
    most = 3 if "affine" in array.attrs else 2
    are_positions = all(_MERE_POSITION.fullmatch(str(dim)) for dim in possible)
    return Roles(spatial=possible, is_settled=len(possible) <= most or are_positions)


def spatial_dims(array: xr.DataArray, named: Dims | None = None) -> tuple[Hashable, ...]:
    """Return the dims that a window spans."""
    return roles_of(array, named).settled()


def labels_along(array: xr.DataArray, dim: Hashable) -> list[str]:
    """Return a dim's labels as text. Dates are given to the day, unless two share one."""
    values = array[dim].values
    if values.dtype.kind != "M":
        return list(map(str, values))
    days = np.datetime_as_string(values, "D")
    return (days if len(set(days)) == len(days) else np.datetime_as_string(values, "s")).tolist()


def per_dim(value: Any, dims: Sequence[Hashable], name: str, default: Any) -> list[Any]:
    """Return an option for each dim. It was given once, once for each dim, or by dim name."""
    listed = ", ".join(map(str, dims))
    if isinstance(value, Mapping):
        if not set(value) <= set(dims):
            raise SpdflowError(f"{name} names the dims {', '.join(map(str, value))}, but the window spans {listed}.")
        return [value.get(dim, default) for dim in dims]
    if np.ndim(value) and len(value) != len(dims):
        raise SpdflowError(f"{name} has {len(value)} values. Give one, or one for each of the dims {listed}.")
    return list(value) if np.ndim(value) else [value] * len(dims)
