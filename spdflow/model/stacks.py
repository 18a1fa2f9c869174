"""A field with a dim of dates or subjects, made ready for a kernel that sees each pixel's whole series."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.blocks.recipes import rechunked
from spdflow.errors import SpdflowError
from spdflow.model.fields import as_field
from spdflow.model.grids import lazy, pixel_dims, spatial_dims, whole_along
from spdflow.model.scene import Scene, is_present
from spdflow.model.types import FieldLike, MapLike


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
        others = [name for name in spatial_dims(array) if name != dim]
        return cls(replace(Scene.of(array, mask, others or None), dims=others), dim)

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

    def map(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> da.Array:
        """`function(series)` gives (pixels, `width`)."""
        block, scene = functools.partial(_block, function, self.axis), self.scene
        return map_pixels(block, [scene.data, scene.mask], width, scene.data.dtype, across=self.axis)


def _series(axis: int, block: np.ndarray, mask: Mask) -> np.ndarray:
    """A block as (members, pixels, element). It is NaN outside the mask."""
    block = block if mask is None else np.where(mask.reshape(*block.shape[:-1], 1), block, np.nan)
    return np.ascontiguousarray(np.moveaxis(block, axis, 0)).reshape(block.shape[axis], -1, block.shape[-1])


def _block(function: Callable[[np.ndarray], np.ndarray], axis: int, block: np.ndarray, mask: Mask) -> np.ndarray:
    return function(_series(axis, block, mask)).reshape(*np.delete(block.shape[:-1], axis), -1)


def sampled_series(scene: Scene, axis: int) -> list[np.ndarray]:
    """Patches (members, pixels, element) that do not depend on the chunks."""
    patches = sampling.patches(scene.data, scene.mask, scene.axes, functools.partial(is_present, scene.rule), axis)
    return [_series(axis, block, mask) for block, mask in patches]
