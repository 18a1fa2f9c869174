"""A volume as radiologists look at it: upright, with the subject's right on the left, however it is stored."""

import numpy as np
import xarray as xr
from nibabel.orientations import inv_ornt_aff, io_orientation

from spdflow.errors import SpdflowError
from spdflow.model.conventions import frame_named
from spdflow.model.dims import pixel_dims
from spdflow.model.placement.volumes import affine_of, length_unit, volume_coords
from spdflow.model.schema import matrix_of

# For the dim that a plane cuts: its name, its rows and columns, and the sides at its left and right.
_PLANES = {"z": ("axial", "y", "x", "RL"), "y": ("coronal", "z", "x", "RL"), "x": ("sagittal", "z", "y", "PA")}


def is_volume(array: xr.DataArray) -> bool:
    return "affine" in array.attrs and set("xyz") <= set(array.dims)


def frame_of(array: xr.DataArray) -> np.ndarray:
    """Tensors that state no frame are on the voxel axes."""
    return matrix_of(array, "frame", frame_named("voxel", affine_of(array, ())))


def planes(volume: xr.DataArray, index: int | None) -> list[xr.DataArray]:
    """The middle axial, coronal and sagittal planes. Or the one at `index` along the array's own z."""
    affine, shape = affine_of(volume), [volume.sizes[dim] for dim in "xyz"]
    if index is not None and not 0 <= index < shape[2]:
        raise SpdflowError(f"There is no slice {index}: the sizes are {dict(volume.sizes)}.")
    order = io_orientation(np.diag([-1, 1, 1, 1]) @ affine)
    names = {own: "xyz"[int(axis)] for own, (axis, _) in zip("xyz", order, strict=True)}
    flipped = [own for own, (_, sign) in zip("xyz", order, strict=True) if sign < 0]
    upright = affine @ inv_ornt_aff(order, shape)
    found = []
    for cut in ["z"] if index is not None else sorted(names, key=lambda own: names[own], reverse=True):
        at = volume.sizes[cut] // 2 if index is None else index
        plane = volume.isel({cut: at}, drop=True).drop_vars(list("xyz"), errors="ignore")
        plane = plane.isel({own: slice(None, None, -1) for own in flipped if own != cut})
        plane = plane.rename({own: f"_{new}" for own, new in names.items() if own != cut})
        plane = plane.rename({f"_{new}": new for own, new in names.items() if own != cut})
        name, rows, columns, sides = _PLANES[names[cut]]
        coords = volume_coords(upright, [plane.sizes.get(dim, 1) for dim in "xyz"], length_unit(volume))
        others = [dim for dim in pixel_dims(plane) if dim not in (rows, columns)]
        plane = plane.assign_coords({dim: coords[dim] for dim in (rows, columns)}).transpose(
            *others, rows, columns, ...
        )
        attrs = {"affine": upright, "frame": frame_of(volume), "slice": f"{name} slice {at}", "sides": sides}
        found.append(plane.assign_attrs(attrs))
    return found
