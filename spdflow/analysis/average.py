"""`average`: of a whole set of matrices, of each class, or of each pixel of a stack."""

import warnings
from dataclasses import replace
from typing import Literal, overload

import numpy as np
import xarray as xr

from spdflow.analysis.classes.averages import MOST_GATHERED, class_averages
from spdflow.errors import SpdflowError, SpdflowWarning
from spdflow.kernels.backend.sets import Sets
from spdflow.kernels.matrix.averages import AVERAGES, Average
from spdflow.kernels.matrix.descent import Solution
from spdflow.kernels.matrix.sums import averages_of
from spdflow.kernels.series.average import SeriesAverage
from spdflow.model.fields import plain_matrices
from spdflow.model.maps import as_labels, per_pixel
from spdflow.model.scene import Scene
from spdflow.model.schema import MATRIX_ATTRS, picked
from spdflow.model.stacks import Stack, check_stacks
from spdflow.model.types import FieldLike, MapLike
from spdflow.verbs import verb


@overload
def average(  # type: ignore[overload-overlap]
    matrices: np.ndarray, method: str = ..., *, dim: None = ..., weights: MapLike | None = ..., by: None = ...,
    mask: MapLike | None = ..., tol: float = ..., return_iterations: Literal[False] = ...,
) -> np.ndarray: ...  # fmt: skip
@overload
def average(
    matrices: FieldLike, method: str = ..., *, dim: str | None = ..., weights: MapLike | None = ...,
    by: MapLike | None = ..., mask: MapLike | None = ..., tol: float = ..., return_iterations: Literal[False] = ...,
) -> xr.DataArray: ...  # fmt: skip
@overload
def average(
    matrices: FieldLike, method: str = ..., *, dim: str | None = ..., weights: MapLike | None = ...,
    by: MapLike | None = ..., mask: MapLike | None = ..., tol: float = ..., return_iterations: Literal[True],
) -> tuple[np.ndarray | xr.DataArray, int]: ...  # fmt: skip
@verb
def average(
    matrices: FieldLike,
    method: str = "bhattacharyya-mean",
    *,
    dim: str | None = None,
    weights: MapLike | None = None,
    by: MapLike | None = None,
    mask: MapLike | None = None,
    tol: float = 1e-5,
    return_iterations: bool = False,
) -> np.ndarray | xr.DataArray | tuple[np.ndarray | xr.DataArray, int]:
    """The mean or the median of a set of matrices, of each class of them, or of each pixel of a stack.

    Parameters
    ----------
    matrices
        A field (..., element), or matrices (..., n, n).
    method
        `bhattacharyya-mean`, `bhattacharyya-median`, `riemann-mean`, `riemann-median`, `logeuclid-mean` or
        `arithmetic-mean`.
    dim
        Average along this dim alone, such as `subject`. A member that misses a pixel is left out there.
    weights, mask
        One for each matrix. With `dim`, one weight for each member.
    by
        A label map, for one average of each class.
    tol
        The most that the result may lie from the exact one, in Riemannian distance.
    return_iterations
        Also return how many steps the solver took.

    Returns
    -------
    An array (n, n) for an array, a DataArray (i, j) for a field, and with `by` a DataArray (class, i, j), which is NaN
    for a label with no valid pixel. With `dim`, a lazy field without that dim.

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
    if dim is not None:
        if by is not None or return_iterations:
            raise SpdflowError("dim gives an average for each pixel, so it goes with neither by nor return_iterations.")
        return _along(Stack.of(matrices, dim, mask), AVERAGES[method], weights, tol)
    chosen, is_bare = AVERAGES[method], weights is None and by is None and mask is None
    if is_bare and not chosen.median and (plain := plain_matrices(matrices, most=MOST_GATHERED)):
        ((packing, packed),) = plain
        packed = packed.reshape(-1, packing.size)
        solution = averages_of(
            Sets.of(packed, np.zeros(len(packed), int), None, 1, packing), None, packing, chosen, tol
        )
        result: np.ndarray | xr.DataArray = packing.unpack(solution.point.pack().astype(packed.dtype))[0]
    else:
        scene = Scene.of(matrices, mask)
        check_stacks(scene.array)
        solution, result = _of_scene(
            scene if chosen.takes_unusable else scene.with_enough_looks(), chosen, weights, by, tol
        )
        result = result if by is not None or isinstance(matrices, xr.DataArray) else result.values
    if not np.all(solution.converged):
        warnings.warn(f"The {chosen.name} did not converge to {tol:g}.", SpdflowWarning, stacklevel=2)
    return (result, int(np.max(solution.rounds))) if return_iterations else result


def _of_scene(
    scene: Scene, method: Average, weights: MapLike | None, by: MapLike | None, tol: float
) -> tuple[Solution, xr.DataArray]:
    weighting = None if weights is None else per_pixel(weights, scene.array, scene.data, "weights", np.nan)
    labels, classes = (None, None) if by is None else as_labels(by, scene.array, scene.data, "label map")
    solution = class_averages(scene, method, tol, labels, classes, weighting, may_be_empty=by is not None)
    found = scene.packing.unpack(solution.point.pack().astype(scene.data.dtype))
    attrs = picked(scene.array, MATRIX_ATTRS) | scene.note_attrs
    if classes is None:
        return solution, xr.DataArray(found[0], dims=("i", "j"), attrs=attrs)
    return solution, xr.DataArray(found, {"class": classes}, ("class", "i", "j"), attrs=attrs)


def _along(stack: Stack, method: Average, weights: MapLike | None, tol: float) -> xr.DataArray:
    scene, members = stack.scene if method.takes_unusable else stack.scene.with_enough_looks(), stack.members
    shares = np.ones(members) if weights is None else np.asarray(weights, float)
    if shares.shape != (members,) or not np.all((shares >= 0) & (shares < np.inf)) or not shares.any():
        raise SpdflowError(f"weights must be {members} finite numbers, one for each {stack.dim}, and none negative.")
    stack.checked_sample()
    function = SeriesAverage(method, scene.rule, tol, shares, 0.0 if scene.kind.family == "diffusion" else np.nan)
    grid = stack.grid.drop_vars("confidence", errors="ignore")
    return replace(scene, array=grid).wrap(replace(stack, scene=scene).map(function, scene.packing.size))
