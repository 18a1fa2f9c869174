"""The axes that a field's matrices refer to: a tensor file's frame, and a radar's basis.

A diffusion field keeps the frame of its file. Its attribute `frame` is the matrix F for which F D Fᵀ is in the
scanner's RAS axes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.fields import as_field, mixed
from spdflow.model.grids import lazy
from spdflow.model.placement import affine_of
from spdflow.model.schema import (
    BY_LETTER,
    COHERENCY,
    COVARIANCE,
    QUARTIC,
    Kind,
    is_a,
    is_tensors,
    kind_of,
    matrix_of,
    nodata_of,
    packing_of,
)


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


class Convention(NamedTuple):
    name: str
    order: tuple[int, ...]  # Where xx, xy, xz, yy, yz and zz lie in the file.
    frame: Callable[[np.ndarray], np.ndarray]


TENSOR_CONVENTIONS = {
    convention.name: convention
    for convention in (
        Convention("fsl", (0, 1, 2, 3, 4, 5), _fsl_frame),
        Convention("ants", (0, 1, 3, 2, 4, 5), _voxel_frame),
        Convention("mrtrix", (0, 3, 4, 1, 5, 2), lambda _: np.eye(3)),
        Convention("nrrd", (0, 1, 2, 3, 4, 5), lambda _: np.eye(3)),
    )
}
BASES = {f"{letter}{n}": (kind, n) for letter, kind in BY_LETTER.items() for n in (2, 3, 4)}
CONVENTIONS = {**TENSOR_CONVENTIONS, **BASES}

# From the lexicographic vector, (HH, √2 HV, VV) or (HH, HV, VH, VV), to Pauli's.
PAULI = {
    3: np.array([[1, 0, 1], [1, 0, -1], [0, math.sqrt(2), 0]]) / math.sqrt(2),
    4: np.array([[1, 0, 0, 1], [1, 0, 0, -1], [0, 1, 1, 0], [0, 1j, -1j, 0]]) / math.sqrt(2),
}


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
        if packing != Packing(n, True):
            raise SpdflowError(f"The convention {convention} is for complex {n}×{n} matrices, but these are {packing}.")
        return _turned(field, _change_of_basis(kind_of(field), kind, n)).assign_attrs(kind=kind.name)
    if not is_tensors(field):
        raise SpdflowError(f"The convention {target.name} is for diffusion tensors, not {packing} matrices.")
    result = in_frame(field, target.frame(affine_of(field))).assign_attrs(convention=target.name)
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
        change = _change_of_basis(kind_of(source), kind_of(target), n) if "kind" in both else np.eye(n)
    return None if _is_identity(change) else change


def _change_of_basis(source: Kind, target: Kind, n: int) -> np.ndarray:
    if source == target:
        return np.eye(n)
    if {source, target} != {COVARIANCE, COHERENCY}:
        raise SpdflowError(f"Matrices of kind {source.name} do not compare with those of kind {target.name}.")
    if n not in PAULI:
        raise SpdflowError(f"Cannot convert between C{n} and T{n}: that depends on which channels were recorded.")
    return PAULI[n] if target == COHERENCY else PAULI[n].conj().T


def _is_identity(change: np.ndarray) -> bool:
    return np.allclose(change, np.eye(len(change)), rtol=0, atol=1e-9)


def _turned(field: xr.DataArray, change: np.ndarray) -> xr.DataArray:
    if _is_identity(change):
        return field
    linear_map = quartic.linear_map if kind_of(field) == QUARTIC else packing_of(field).linear_map
    return field.copy(data=mixed(lazy(field), linear_map(change), nodata_of(field)), deep=False)
