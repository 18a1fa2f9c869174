"""`average`: of a whole set of matrices, or of each class."""

import warnings
from typing import Any, Literal, overload

import numpy as np
import xarray as xr

from spdflow.analysis.classes.averages import class_averages
from spdflow.errors import SpdflowWarning
from spdflow.kernels.matrix.averages import AVERAGES
from spdflow.model.maps import aligned, as_labels
from spdflow.model.scene import Scene
from spdflow.model.schema import MATRIX_ATTRS, picked
from spdflow.model.types import FieldLike, MapLike
from spdflow.verbs import verb


@overload
def average(  # type: ignore[overload-overlap]
    matrices: np.ndarray, method: str = ..., *, weights: MapLike | None = ..., by: None = ...,
    mask: MapLike | None = ..., tol: float = ..., return_iterations: Literal[False] = ...,
) -> np.ndarray: ...  # fmt: skip
@overload
def average(
    matrices: FieldLike, method: str = ..., *, weights: MapLike | None = ..., by: MapLike | None = ...,
    mask: MapLike | None = ..., tol: float = ..., return_iterations: Literal[False] = ...,
) -> xr.DataArray: ...  # fmt: skip
@overload
def average(
    matrices: FieldLike, method: str = ..., *, weights: MapLike | None = ..., by: MapLike | None = ...,
    mask: MapLike | None = ..., tol: float = ..., return_iterations: Literal[True],
) -> tuple[np.ndarray | xr.DataArray, int]: ...  # fmt: skip
@verb
def average(
    matrices: FieldLike,
    method: str = "bhattacharyya-mean",
    *,
    weights: MapLike | None = None,
    by: MapLike | None = None,
    mask: MapLike | None = None,
    tol: float = 1e-5,
    return_iterations: bool = False,
) -> np.ndarray | xr.DataArray | tuple[np.ndarray | xr.DataArray, int]:
    """The mean or the median of a set of matrices, or of each class of them.

    Parameters
    ----------
    matrices
        A field (..., element), or matrices (..., n, n).
    method
        `bhattacharyya-mean`, `bhattacharyya-median`, `riemann-mean`, `riemann-median`, `logeuclid-mean` or
        `arithmetic-mean`.
    weights, mask
        One for each matrix.
    by
        A label map, for one average of each class.
    tol
        The most that the result may lie from the exact one, in Riemannian distance.
    return_iterations
        Also return how many steps the solver took, each a pass over the matrices.

    Returns
    -------
    An array (n, n) for an array, a DataArray (i, j) for a field, and with `by` a DataArray (class, i, j).

    Notes
    -----
    A mean is the X that minimizes Σ w d(X, P)² over the matrices P, and a median minimizes Σ w d(X, P), for the
    `distance` d of the method's name. The Bhattacharyya median can have several minima: this is the one reached from
    the medoid.

    References
    ----------
    Charfi, Chebbi, Moakher and Vemuri, "Using the Bhattacharyya mean for the filtering and clustering of
    positive-definite matrices", 2013.

    Examples
    --------
    >>> average([np.eye(2), 4 * np.eye(2)]).round(4)
    array([[2., 0.],
           [0., 2.]])
    """
    chosen, scene = AVERAGES[method], Scene.of(matrices, mask)
    scene = scene if chosen.takes_unusable else scene.with_enough_looks()
    weighting = None if weights is None else aligned(weights, scene.array, scene.data, "weights", np.nan)
    labels, classes = (None, None) if by is None else as_labels(by, scene.array, scene.data, "label map")
    solution = class_averages(scene, chosen, tol, labels, classes, weighting)
    if not np.all(solution.converged):
        warnings.warn(f"The {chosen.name} did not converge to {tol:g}.", SpdflowWarning, stacklevel=2)

    result: Any = scene.packing.unpack(solution.point.pack().astype(scene.data.dtype))
    attrs = picked(scene.array, MATRIX_ATTRS) | scene.note_attrs
    if classes is not None:
        result = xr.DataArray(result, {"class": classes}, ("class", "i", "j"), attrs=attrs)
    else:
        result = xr.DataArray(result[0], dims=[*"ij"], attrs=attrs) if isinstance(matrices, xr.DataArray) else result[0]
    return (result, int(np.max(solution.rounds))) if return_iterations else result
