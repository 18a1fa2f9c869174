"""What a `Scene` and a `Cube` share: an input made ready for a verb. A step never changes one, but makes another."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import dask.array as da
import xarray as xr

from spdflow.blocks.keeping import kept
from spdflow.errors import SpdflowError, SpdflowWarning
from spdflow.model.dims import Roles, per_dim, pixel_dims
from spdflow.model.types import PerDim

T = TypeVar("T")
LARGEST_WINDOW = 250_000  # Pixels.


@dataclass(frozen=True, eq=False)
class Image:
    array: xr.DataArray
    data: da.Array  # With each pixel's values on the last axis.
    mask: da.Array | None
    roles: Roles
    notes: tuple[str, ...] = ()

    @property
    def dims(self) -> Sequence[Hashable]:
        """The spatial dims. Asking for them is refused if nothing settles which they are."""
        return self.roles.settled()

    @property
    def axes(self) -> list[int]:
        return [pixel_dims(self.array).index(dim) for dim in self.dims]

    @property
    def note_attrs(self) -> dict[str, list[str]]:
        return {"notes": list(self.notes)} if self.notes else {}

    def noted(self, note: str, warn: bool = False) -> Self:
        if warn:
            warnings.warn(note, SpdflowWarning, stacklevel=5)
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, note])))

    def persist_if_costly(self) -> Self:
        """For many passes: computed once, if that is costly and there is room."""
        return replace(self, data=kept(self.data))

    def spread(self, values: Sequence[T], elsewhere: T) -> list[T]:
        """One value for each spatial dim, as one for each pixel axis."""
        by_axis = dict(zip(self.axes, values, strict=True))
        return [by_axis.get(axis, elsewhere) for axis in range(self.data.ndim - 1)]

    def radii(self, window: PerDim[int], name: str = "window") -> list[int]:
        """Half of an odd side, for each spatial dim."""
        if not self.dims:
            raise SpdflowError("There is no spatial dim for a window to span. Name one with dims.")
        return [side // 2 for side in per_dim(window, self.dims, name, 1)]

    def within(self, radii: Sequence[int]) -> list[int]:
        """Radii cut to what the image can fill, for each pixel axis."""
        cut = [min(radius, self.array.sizes[dim] - 1) for radius, dim in zip(radii, self.dims, strict=True)]
        if (pixels := math.prod(2 * radius + 1 for radius in cut)) > LARGEST_WINDOW:
            raise SpdflowError(f"The window would hold {pixels:,} pixels, and the limit is {LARGEST_WINDOW:,}.")
        return self.spread(cut, 0)
