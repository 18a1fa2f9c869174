"""A field with a dim of dates or subjects, made ready for a kernel that sees each pixel's whole series."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask, as_view, map_pixels
from spdflow.blocks.recipes import Region, rechunked
from spdflow.blocks.window import map_window
from spdflow.errors import SpdflowError
from spdflow.model.arrays import lazy, whole_along
from spdflow.model.dims import Roles, labels_along, pixel_dims, roles_of
from spdflow.model.fields import as_field
from spdflow.model.scene import Scene, is_present
from spdflow.model.schema import POWER, kind_of
from spdflow.model.types import FieldLike, MapLike
from spdflow.model.units import check_not_decibels, check_one_unit


@dataclass(frozen=True, eq=False)
class Stack:
    scene: Scene
    dim: str

    @classmethod
    def of(cls, field: FieldLike, dim: str, mask: MapLike | None = None) -> "Stack":
        """A plain array has its series along the first axis."""
        array = as_field(field)
        if not isinstance(field, xr.DataArray) and array.ndim > 1 and dim not in array.dims:
            array = array.rename({array.dims[0]: dim})
        if dim not in pixel_dims(array):
            raise SpdflowError(
                f"There is no dim {dim}, only {', '.join(map(str, pixel_dims(array))) or 'one matrix'}. "
                "Name one with dim, or open several files with it."
            )
        if array.chunks is None or len(array.chunksizes[dim]) > 1:
            chunks = whole_along(array.sizes, array.dtype.itemsize, dim)
            array = array.copy(
                data=lazy(array, chunks) if array.chunks is None else rechunked(array.data, chunks), deep=False
            )
        others = roles_of(array.isel({dim: 0}, drop=True)).spatial
        return cls(replace(Scene.of(array, mask, others or None), roles=Roles(others)), dim)

    @property
    def axis(self) -> int:
        return self.scene.array.get_axis_num(self.dim)

    @property
    def members(self) -> int:
        return self.scene.array.sizes[self.dim]

    @property
    def grid(self) -> xr.DataArray:
        """The field with one member's shape."""
        return self.scene.array.isel({self.dim: 0}, drop=True)

    def checked_sample(self) -> list[np.ndarray]:
        """Return the `sampled_series`, or refuse a stack whose members are plainly not in one unit."""
        series = sampled_series(self.scene, self.axis)
        diagonals = np.concatenate(series, axis=1)[..., self.scene.packing.diagonal]
        names = [f"{self.dim} {label}" for label in labels_along(self.scene.array, self.dim)]
        if self.scene.kind == POWER:
            for name, powers in zip(names, diagonals, strict=True):
                check_not_decibels([powers], f" of {name}")
        check_one_unit(dict(zip(names, diagonals.sum(axis=-1), strict=True)), self.scene.kind)
        return series

    def map(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> da.Array:
        """`function(series)` gives (pixels, `width`)."""
        block, scene = functools.partial(_block, function, self.axis), self.scene
        return map_pixels(block, [scene.data, scene.mask], width, scene.data.dtype, across=self.axis)

    def map_window(
        self, function: Callable[[np.ndarray, Region], np.ndarray], depth: list[int], width: int
    ) -> da.Array:
        """`function(members, core)` gives (pixels, `width`) for the core of a block that has its members first."""
        scene = self.scene
        axes = range(len(depth) + 1)
        result = map_window(
            functools.partial(_block_with_halo, function, self.axis),
            scene.data,
            scene.mask,
            depth=np.insert(depth, self.axis, 0).tolist(),
            width=width,
            dtype=scene.data.dtype,
            step=[self.members if axis == self.axis else 1 for axis in axes],
            tiled=[self.axis],
        )
        kept = [axis for axis in range(result.ndim) if axis != self.axis]
        return as_view(result.squeeze(self.axis), result, kept)


def in_date_order(stack: xr.DataArray, dim: Hashable) -> xr.DataArray:
    has_dates = dim in stack.indexes and stack[dim].dtype.kind == "M"
    return stack.sortby(dim) if has_dates and not stack.indexes[dim].is_monotonic_increasing else stack


def check_stacks(field: xr.DataArray) -> None:
    """Refuse tensors of several subjects that are plainly not in one unit."""
    if kind_of(field).family == "diffusion":
        for dim in set(pixel_dims(field)) - set(roles_of(field).spatial):
            Stack.of(field, str(dim)).checked_sample()


def _series(axis: int, block: np.ndarray, mask: Mask) -> np.ndarray:
    """A block as (members, pixels, element). It is NaN outside the mask."""
    block = block if mask is None else np.where(mask.reshape(*block.shape[:-1], 1), block, np.nan)
    return np.ascontiguousarray(np.moveaxis(block, axis, 0)).reshape(block.shape[axis], -1, block.shape[-1])


def _block(function: Callable[[np.ndarray], np.ndarray], axis: int, block: np.ndarray, mask: Mask) -> np.ndarray:
    return function(_series(axis, block, mask)).reshape(*np.delete(block.shape[:-1], axis), -1)


def _block_with_halo(
    function: Callable[[np.ndarray, Region], np.ndarray], axis: int, block: np.ndarray, mask: Mask, core: Region
) -> np.ndarray:
    members = _series(axis, block, mask).reshape(np.moveaxis(block, axis, 0).shape)
    found = function(members, (*core[:axis], *core[axis + 1 :]))
    return found.reshape(*block[core].shape[:-1], -1)


def sampled_series(scene: Scene, axis: int) -> list[np.ndarray]:
    """Patches (members, pixels, element) that do not depend on the chunks."""
    patches = sampling.patches(scene.data, scene.mask, scene.axes, functools.partial(is_present, scene.rule), axis)
    return [_series(axis, block, mask) for block, mask in patches]
