"""A volume's grid. The attribute `affine` places it as it was read, and the coordinates say which voxels remain."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from spdflow.model.dims import axes_of, roles_of
from spdflow.model.placement.coordinates import stride_along
from spdflow.model.schema import matrix_of
from spdflow.model.types import Labeled


@dataclass(frozen=True, eq=False)
class VolumeGrid:
    """An array may lack some of the three dims, as a slice does. The grid is one voxel thick along those."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    to_world: np.ndarray  # From indices along `dims` to RAS.
    unit: str

    @classmethod
    def of(cls, array: xr.DataArray) -> "VolumeGrid":
        dims = volume_dims(array)
        shape = tuple(array.sizes.get(dim, 1) for dim in dims)
        return cls(dims, shape, to_world=affine_of(array, dims), unit=length_unit(array))

    def window(self, corner: Sequence[int], shape: Sequence[int]) -> "VolumeGrid":
        """Return the grid of these voxels, which may reach beyond this one."""
        to_world = self.to_world.copy()
        to_world[:, -1] = self.to_world @ [*corner, 1]
        return replace(self, shape=tuple(shape), to_world=to_world)

    def place(self, array: xr.DataArray) -> xr.DataArray:
        """Give an array of this shape the grid's coordinates and affine."""
        coords = volume_coords(self.to_world, self.shape, self.unit, self.dims)
        array = array.assign_coords({dim: coord for dim, coord in coords.items() if dim in array.dims})
        array = array.assign_attrs(affine=self.to_world.ravel().tolist())
        array.attrs.pop("nifti", None)  # That header placed other voxels.
        return array


def volume_dims(array: xr.DataArray) -> tuple[Hashable, ...]:
    """Return the dims of the affine's three columns. Those that nothing marks are taken in the array's order."""
    axes = axes_of(array)
    spatial = roles_of(array).spatial
    if len(spatial) == 3 and not set(spatial) <= set(axes.values()):
        return spatial
    return tuple(axes.get(axis, axis.lower()) for axis in "XYZ")


def on_xyz(array: xr.DataArray) -> xr.DataArray:
    """Rename a volume's dims to x, y and z, as its affine has them."""
    dims = volume_dims(array) if "affine" in array.attrs else "xyz"
    return array.rename({old: new for old, new in zip(dims, "xyz", strict=True) if old != new})


def volume_coords(
    affine: np.ndarray, shape: Sequence[int], unit: str = "mm", dims: Sequence[Hashable] = "xyz"
) -> dict[Hashable, xr.Variable]:
    """Return the distances along each voxel axis, from the first voxel."""
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    return {
        dim: xr.Variable(dim, np.arange(count) * size, {"units": unit, "axis": axis})
        for dim, axis, count, size in zip(dims, "XYZ", shape, sizes, strict=False)
    }


def affine_of(array: Labeled, dims: Sequence[Hashable] = "xyz") -> np.ndarray:
    """Return the matrix from the indices that an array now has along `dims` to RAS. With no dims, that as read."""
    as_read = matrix_of(array, "affine", np.eye(4))
    sizes = np.linalg.norm(as_read[:3, :3], axis=0)
    crop = np.eye(4)
    for axis, dim in enumerate(dims):
        crop[axis, 3], crop[axis, axis] = stride_along(array, dim, origin=0.0, spacing=sizes[axis])
    return as_read @ crop


def length_unit(array: Labeled) -> str:
    """Return the unit of a volume's affine."""
    units = (array[dim].attrs.get("units") for dim in "xyz" if dim in array.coords and "affine" in array.attrs)
    return next((unit for unit in units if unit in ("m", "µm")), "mm")
