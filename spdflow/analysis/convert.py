"""`convert`: a field in another frame or basis."""

from typing import TypeVar

import xarray as xr

from spdflow.model.conventions import in_convention
from spdflow.verbs import verb

T = TypeVar("T", xr.DataArray, xr.Dataset)


@verb
def convert(field: T, convention: str | None = None) -> T:
    """The same field in another convention, lazily.

    Parameters
    ----------
    field
        Tensors of either order, or radar matrices. Complex matrices with no `kind` are covariances.
    convention
        `fsl`, `ants`, `mrtrix` or `nrrd` turn tensors into that program's frame, and set the order in which `save`
        writes them. `C3` and `T3`, or `C4` and `T4`, change a radar's basis.

    Returns
    -------
    A field of the same shape, (..., element).

    Notes
    -----
    A tensor becomes R D Rᵀ, for the rotation or reflection R between the frames. T = U C Uᴴ, where U takes
    (HH, √2 HV, VV) to Pauli's (HH + VV, HH − VV, 2 HV)/√2.

    Examples
    --------
    >>> from spdflow import from_matrices, to_matrices
    >>> plate = from_matrices([[1, 0, 1], [0, 0, 0], [1, 0, 1]], kind="radar-covariance")
    >>> to_matrices(convert(plate, "T3")).values.real.diagonal().tolist()
    [2.0, 0.0, 0.0]
    """
    return in_convention(field, convention)
