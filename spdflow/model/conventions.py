"""The axes that a field's matrices refer to: a tensor file's frame, and a radar's basis.

A diffusion field keeps the frame of its file. Its attribute `frame` is the matrix F for which F D Fᵀ is in the
scanner's RAS axes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.fields import RADAR_KINDS, as_field, is_field, is_quartic, kind_of, mixed, nodata_of, packing_of
from spdflow.model.grids import lazy, with_values
from spdflow.model.placement import affine_of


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
RADAR_CONVENTIONS = {
    f"{letter}{n}": (kind, n) for letter, kind in zip("CT", RADAR_KINDS, strict=True) for n in (2, 3, 4)
}

# From the lexicographic vector, (HH, √2 HV, VV) or (HH, HV, VH, VV), to Pauli's.
PAULI = {
    3: np.array([[1, 0, 1], [1, 0, -1], [0, math.sqrt(2), 0]]) / math.sqrt(2),
    4: np.array([[1, 0, 0, 1], [1, 0, 0, -1], [0, 1, 1, 0], [0, 1j, -1j, 0]]) / math.sqrt(2),
}


def convert(field: Any, convention: str | None = None) -> Any:
    """The same field in another convention, lazily.

    `fsl`, `ants`, `mrtrix` and `nrrd` turn tensors into that program's frame, and set the order in which `save` writes
    them. `C3` and `T3`, or `C4` and `T4`, change a radar's basis: T = U C Uᴴ.

    Examples
    --------
    >>> from spdflow import from_matrices, to_matrices
    >>> plate = from_matrices([[1, 0, 1], [0, 0, 0], [1, 0, 1]], kind="radar-covariance")
    >>> to_matrices(convert(plate, "T3")).values.real.diagonal().tolist()
    [2.0, 0.0, 0.0]
    """
    if convention is None:
        return field
    target: Any = lookup({**TENSOR_CONVENTIONS, **RADAR_CONVENTIONS}, convention, "convention")
    if not is_field(field):
        raise SpdflowError(f"convention is for a field of matrices, and this is not one. Leave {convention} out.")
    field = as_field(field)
    if not isinstance(target, Convention):
        return _in_basis(field, convention, *target)
    if (packing_of(field) != Packing(3) and not is_quartic(field)) or kind_of(field) in RADAR_KINDS:
        raise SpdflowError(f"The convention {target.name} is for diffusion tensors, not {packing_of(field)} matrices.")
    result = in_frame(field, target.frame(affine_of(field)))
    result.attrs = {key: value for key, value in result.attrs.items() if key != "layout"} | {"convention": target.name}
    return result


def in_frame(field: xr.DataArray, frame: np.ndarray) -> xr.DataArray:
    """Tensors turned into a frame. Those that state none are taken to be in it already."""
    turn = frame.T @ np.array(field.attrs.get("frame", frame))
    if not np.allclose(turn, np.eye(3), rtol=0, atol=1e-9):
        field = _mapped(field, quartic.linear_map(turn) if is_quartic(field) else Packing(3).linear_map(turn))
    return field.assign_attrs(frame=frame.tolist())


def _in_basis(field: xr.DataArray, name: str, kind: str, n: int) -> xr.DataArray:
    packing, own = packing_of(field), kind_of(field)
    if packing != Packing(n, True):
        raise SpdflowError(f"The convention {name} is for complex {n}×{n} matrices, but these are {packing}.")
    if own in RADAR_KINDS and own != kind:
        if n not in PAULI:
            raise SpdflowError(f"{name} depends on which two channels were recorded, so we cannot convert to it.")
        field = _mapped(field, packing.linear_map(PAULI[n] if kind == "radar-coherency" else PAULI[n].conj().T))
    return field.assign_attrs(kind=kind)


def _mapped(field: xr.DataArray, matrix: np.ndarray) -> xr.DataArray:
    return with_values(field, mixed(lazy(field), matrix, nodata_of(field)), field.attrs.get("notes", ()))
