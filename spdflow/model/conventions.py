"""The axes that a field's matrices refer to: a tensor file's frame, and a radar's basis.

A diffusion field keeps the frame of its file. Its attribute `frame` is the matrix F for which F D Fᵀ is in the
scanner's RAS axes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.arrays import lazy
from spdflow.model.fields import as_field, mixed
from spdflow.model.missing import with_nans
from spdflow.model.placement.volumes import affine_of, volume_dims
from spdflow.model.schema import (
    BY_LETTER,
    COHERENCY,
    COVARIANCE,
    QUARTIC,
    Kind,
    channels_of,
    element_names,
    is_a,
    is_tensors,
    kind_of,
    matrix_of,
    packing_of,
)
from spdflow.model.tracts import frame_in


def nearest_rotation(axes: np.ndarray) -> np.ndarray:
    """The orthogonal matrix nearest to these columns, once they have unit length."""
    left, _, right = np.linalg.svd(axes / np.linalg.norm(axes, axis=0))
    return left @ right


def _voxel_frame(affine: np.ndarray) -> np.ndarray:
    return nearest_rotation(affine[:3, :3])


def _fsl_frame(affine: np.ndarray) -> np.ndarray:
    """FSL's axes are the voxels', made left-handed by flipping the first."""
    frame = _voxel_frame(affine)
    return frame * [-1, 1, 1] if np.linalg.det(frame) > 0 else frame


FRAMES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "voxel": _voxel_frame,
    "fsl": _fsl_frame,
    "world": lambda _: np.eye(3),
}
_FLIPS = {"": [1, 1, 1], "-x": [-1, 1, 1], "-y": [1, -1, 1], "-z": [1, 1, -1]}


def frame_named(name: str, affine: np.ndarray) -> np.ndarray:
    """One of `FRAMES`, or one with an axis flipped, such as `voxel-y`."""
    base, dash, axis = name.partition("-")
    return FRAMES[base](affine) * _FLIPS[dash + axis]


def frame_found(patches: Sequence[np.ndarray], affine: np.ndarray, usual: str) -> str:
    """The name of the frame that the tracts in some patches of tensors show, or else the `usual` one."""
    names = [usual, *FRAMES, *(base + flip for base in (usual, *FRAMES) for flip in _FLIPS)]
    frames = {name: _voxel_frame(affine).T @ frame_named(name, affine) for name in names}
    return frame_in(patches, np.linalg.norm(affine[:3, :3], axis=0), frames)


def frame_words(name: str) -> str:
    base, _, axis = name.partition("-")
    return {"voxel": "the voxel axes", "fsl": "FSL's axes", "world": "the scanner's axes"}[
        base
    ] + f" with {axis} flipped" * bool(axis)


class Convention(NamedTuple):
    name: str
    order: tuple[int, ...]  # Where xx, xy, xz, yy, yz and zz lie in the file.
    axes: str  # One of `FRAMES`.

    def frame(self, affine: np.ndarray) -> np.ndarray:
        return frame_named(self.axes, affine)


TENSOR_CONVENTIONS = {
    convention.name: convention
    for convention in (
        Convention("fsl", (0, 1, 2, 3, 4, 5), "fsl"),
        Convention("ants", (0, 1, 3, 2, 4, 5), "voxel"),
        Convention("mrtrix", (0, 3, 4, 1, 5, 2), "world"),
        Convention("nrrd", (0, 1, 2, 3, 4, 5), "world"),
    )
}
BASES = {f"{letter}{n}": (kind, n) for letter, kind in BY_LETTER.items() for n in (2, 3, 4)}
CONVENTIONS = {**TENSOR_CONVENTIONS, **BASES}

# From the lexicographic vector, (HH, √2 HV, VV) or (HH, HV, VH, VV), to Pauli's.
PAULI = {
    3: np.array([[1, 0, 1], [1, 0, -1], [0, math.sqrt(2), 0]]) / math.sqrt(2),
    4: np.array([[1, 0, 0, 1], [1, 0, 0, -1], [0, 1, 1, 0], [0, 1j, -1j, 0]]) / math.sqrt(2),
}

# From (HH, HV, VH, VV) to (HH, √2 HV, VV), with the mean of HV and VH.
_RECIPROCAL = np.array([[1, 0, 0, 0], [0, math.sqrt(0.5), math.sqrt(0.5), 0], [0, 0, 0, 1]])


def in_convention(obj: Any, convention: str | None) -> Any:
    """A field in a program's frame or in a radar's basis. With no convention, anything stays as it is."""
    if convention is None:
        return obj
    target = lookup(CONVENTIONS, convention, "convention")
    if not is_a(obj, Form.FIELD):
        raise SpdflowError(f"convention is for a field of matrices, and this is not one. Leave {convention} out.")
    field, packing = as_field(obj), packing_of(obj)
    if not isinstance(target, Convention):
        kind, n = cast("tuple[Kind, int]", target)
        if not packing.complex or (packing.n, n) not in ((n, n), (4, 3)):
            raise SpdflowError(f"The convention {convention} is for complex {n}×{n} matrices, but these are {packing}.")
        result = _turned(field, change_of_basis(kind_of(field), kind, packing.n, n)).assign_attrs(kind=kind.name)
        if n < packing.n:
            result.attrs.pop("polarcase", None)
        return result
    if not is_tensors(field):
        raise SpdflowError(f"The convention {target.name} is for diffusion tensors, not {packing} matrices.")
    result = in_frame(field, target.frame(affine_of(field, volume_dims(field)))).assign_attrs(convention=target.name)
    result.attrs.pop("layout", None)  # That was the old file's.
    return result


def in_frame(field: xr.DataArray, frame: np.ndarray) -> xr.DataArray:
    """Tensors turned into a frame. Those that state none are taken to be in it already."""
    return _turned(field, frame.T @ matrix_of(field, "frame", frame)).assign_attrs(frame=frame.ravel().tolist())


def in_plain_axes(field: xr.DataArray) -> xr.DataArray:
    """In the axes that are assumed of matrices that state none: the voxels' own, or a radar's lexicographic basis."""
    if is_tensors(field):
        return in_frame(field, _voxel_frame(affine_of(field, ())))
    n = packing_of(field).n
    return in_convention(field, f"C{n}") if kind_of(field) == COHERENCY and n in PAULI else field


def change_of_axes(source: xr.DataArray, target: xr.DataArray) -> np.ndarray | None:
    """The A for which A X Aᴴ takes one field's matrices to another's frame or basis, or None if they share it.

    A field that does not state its own is taken to have the other's.
    """
    n, both = packing_of(target).n, source.attrs.keys() & target.attrs.keys()
    if "frame" in both and is_tensors(target):
        turn = matrix_of(target, "frame", np.eye(3)).T @ matrix_of(source, "frame", np.eye(3))
        change = turn if n == 3 else quartic.lifted_turn(turn)
    else:
        change = change_of_basis(kind_of(source), kind_of(target), n, n) if "kind" in both else np.eye(n)
    if "channels" in both and (own := channels_of(source)) != (wanted := channels_of(target)):
        # HV and VH are one measurement, made in either direction.
        same, other = ([name.replace("VH", "HV") for name in names] for names in (own, wanted))
        if sorted(same) != sorted(other):
            raise SpdflowError(f"The channels {' '.join(own)} do not compare with {' '.join(wanted)}.")
        change = np.eye(n)[[same.index(name) for name in other]]
    return None if _is_identity(change) else change


def change_of_basis(source: Kind, target: Kind, n: int, wanted: int) -> np.ndarray:
    """From a radar's n×n matrices to those of the size `wanted`, which is n, or 3 for 4."""
    if wanted < n:
        return change_of_basis(COVARIANCE, target, 3, 3) @ _RECIPROCAL @ change_of_basis(source, COVARIANCE, n, n)
    if source == target or (n == 1 and source.family == target.family):
        return np.eye(n)
    if {source, target} != {COVARIANCE, COHERENCY}:
        raise SpdflowError(f"Matrices of kind {source.name} do not compare with those of kind {target.name}.")
    if n not in PAULI:
        raise SpdflowError(f"Cannot convert between C{n} and T{n}: that depends on which channels were recorded.")
    return PAULI[n] if target == COHERENCY else PAULI[n].conj().T


def _is_identity(change: np.ndarray) -> bool:
    return len(change) == len(change.T) and np.allclose(change, np.eye(len(change)), rtol=0, atol=1e-9)


def _turned(field: xr.DataArray, change: np.ndarray) -> xr.DataArray:
    if _is_identity(change):
        return field
    linear_map = quartic.linear_map if kind_of(field) == QUARTIC else packing_of(field).linear_map
    field = with_nans(field)
    data = mixed(lazy(field), linear_map(change))
    if data.shape != field.shape:
        field = field.isel(element=slice(data.shape[-1])).assign_coords(element=element_names(Packing(3, True)))
    return field.copy(data=data, deep=False)


def element_map(source: xr.DataArray, target: xr.DataArray) -> np.ndarray | None:
    """`change_of_axes` as the matrix that `mix` applies to a field's elements."""
    if (change := change_of_axes(source, target)) is None:
        return None
    matrix = packing_of(source).linear_map(change)
    return quartic.LIFT @ matrix @ quartic.SYMMETRIZE if kind_of(source) == QUARTIC else matrix
