"""`distance`: between matrices, pair by pair."""

import functools
from collections.abc import Callable
from typing import overload

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.matrix.metrics import METRICS, Metric, distances
from spdflow.kernels.matrix.validity import MISSING, USABLE, Rule, clip_eigenvalues, validity_of
from spdflow.model.arrays import as_view_of, spread
from spdflow.model.conventions import change_of_axes
from spdflow.model.dims import pixel_dims
from spdflow.model.fields import as_field, mixed, plain_matrices
from spdflow.model.placement.grids import aligned
from spdflow.model.placement.volumes import affine_of
from spdflow.model.scene import Scene
from spdflow.model.schema import GRID_ATTRS, picked
from spdflow.model.stacks import check_stacks
from spdflow.model.types import ArrayLike, FieldLike, MapLike
from spdflow.verbs import verb


@overload
def distance(a: np.ndarray, b: np.ndarray, metric: str = ..., *, mask: MapLike | None = ...) -> np.ndarray: ...  # type: ignore[overload-overlap]
@overload
def distance(a: FieldLike, b: FieldLike, metric: str = ..., *, mask: MapLike | None = ...) -> xr.DataArray: ...
@verb
def distance(a: FieldLike, b: FieldLike, metric: str = "bhattacharyya", *, mask: MapLike | None = None) -> ArrayLike:
    """The distance between each pair of matrices, in whatever frames or bases the two sides state.

    Parameters
    ----------
    a, b
        Matrices (..., n, n), which broadcast as in NumPy, or fields, which broadcast by dim name. A radar scene of too
        few looks is first averaged, as for `smooth`.
    metric
        One of those in the Notes.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    The distances (...): a DataArray if either side is one, and lazy if either is. NaN where a matrix is missing.

    Notes
    -----
    With λ the eigenvalues of B⁻¹A:

    ==================  ================================================
    `bhattacharyya`     2 √(log det ((A + B)/2) − ½ log det AB)
    `riemann`           √(Σ log² λ)
    `wishart`           log det B + tr(B⁻¹A), for a pixel A and a center B
    `logeuclid`         ‖log A − log B‖
    `euclid`            ‖A − B‖
    ==================  ================================================

    References
    ----------
    Charfi, Chebbi, Moakher and Vemuri, "Using the Bhattacharyya mean for the filtering and clustering of
    positive-definite matrices", 2013.

    Examples
    --------
    >>> round(float(distance(np.eye(2), np.e * np.eye(2), "riemann")) ** 2, 9)
    2.0
    """
    chosen = METRICS[metric]
    if mask is None and (plain := plain_matrices(a, b, most=2**20)):
        (packing, x), (other, y) = plain
        if packing == other and y.shape in (x.shape, x.shape[-1:]):
            return distances(x, y, packing, chosen).astype(np.result_type(x, y))[()]
    fields = [as_field(a), as_field(b)]
    # A plain array takes the names of the other's last dims, which is NumPy's rule.
    lead = max((0, 1), key=lambda i: (isinstance((a, b)[i], xr.DataArray), fields[i].ndim))
    if not isinstance((a, b)[1 - lead], xr.DataArray):
        fields[1 - lead] = _named_like(fields[1 - lead], fields[lead])
    scenes = [Scene.of(field, mask if i == lead else None) for i, field in enumerate(fields)]
    if scenes[0].packing.n != scenes[1].packing.n:
        raise SpdflowError(f"Cannot compare {scenes[0].packing} matrices with {scenes[1].packing} ones.")
    for field in fields:
        check_stacks(field)
    first, second = (
        s.with_enough_looks() if needs else s for s, needs in zip(scenes, chosen.needs_definite, strict=True)
    )
    dtype = np.result_type(first.data.dtype, second.data.dtype)
    block = functools.partial(_block, chosen, (first.rule, second.rule), dtype)
    result = _paired(block, _operand(first, fields[lead], "a"), _operand(second, fields[lead], "b"), dtype)
    result.name, notes = "distance", {"notes": list(dict.fromkeys(first.notes + second.notes))}
    result.attrs = picked(fields[lead], GRID_ATTRS) | (notes if notes["notes"] else {})
    if all(field.chunks is None for field in fields):
        result = result.compute()
    if isinstance((a, b)[lead], xr.DataArray):
        return result
    result = result.transpose(*pixel_dims(fields[lead]))
    return result.data if result.chunks is not None else result.values[()]


def _named_like(field: xr.DataArray, other: xr.DataArray) -> xr.DataArray:
    extra = [f"axis{i}" for i in range(field.ndim - other.ndim)]
    return xr.DataArray(field.data, field.coords, [*extra, *other.dims[-field.ndim :]], attrs=field.attrs)


def _operand(scene: Scene, lead: xr.DataArray, name: str) -> xr.DataArray:
    """A scene's matrices in the axes of the field `lead`, and on its grid."""
    data, own = scene.data, scene.array
    data = data if scene.mask is None else map_pixels(_masked, [data, scene.mask], data.shape[-1], data.dtype)
    if (change := change_of_axes(own, lead)) is not None:
        data = mixed(data, scene.packing.linear_map(change))
    coords = {key: coord for key, coord in own.coords.items() if "element" not in coord.dims}
    operand = xr.DataArray(data, coords, own.dims, attrs=picked(own, GRID_ATTRS))
    if own is not lead and own.ndim > 2 and not _are_slices_of_one_volume(own, lead):
        operand = aligned(operand, lead, "The second field")
        operand = as_view_of(operand, operand.transpose(..., "element"))
    return operand.rename(element=f"packed_{name}")


def _are_slices_of_one_volume(a: xr.DataArray, b: xr.DataArray) -> bool:
    """Such slices may be compared with each other, by their dims and coordinates. A flip goes by the grid."""
    if "affine" not in a.attrs or not np.array_equal(affine_of(a, ()), affine_of(b, ())):
        return False
    shared = [dim for dim in pixel_dims(a) if dim in b.dims]
    is_flipped = any(a.sizes[dim] > 1 and np.array_equal(a[dim], b[dim][::-1]) for dim in shared)
    return bool(shared) and not is_flipped


def _masked(block: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask, block, np.nan)


def _paired(block: Callable[..., np.ndarray], a: xr.DataArray, b: xr.DataArray, dtype: np.dtype) -> xr.DataArray:
    """Broadcast by dim name, in the chunks of the larger. A dim of length 1 with no coordinate is stretched too."""

    def squeezed(x: xr.DataArray, y: xr.DataArray) -> xr.DataArray:
        lone = [d for d in x.dims if x.sizes[d] == 1 and y.sizes.get(d, 1) > 1 and d not in x.coords]
        return as_view_of(x, x.squeeze(lone))

    a, b = squeezed(a, b), squeezed(b, a)
    try:
        xr.align(a, b, join="exact", copy=False)
    except ValueError as error:
        raise SpdflowError(f"The two sets of matrices do not broadcast: {' '.join(str(error).split())}") from error
    dims = list(dict.fromkeys([*a.dims[:-1], *b.dims[:-1]]))
    own = [dict(zip(x.dims, x.data.chunks, strict=True)) for x in sorted((a, b), key=lambda x: x.size)]
    chunks = {dim: (own[0] | own[1])[dim] for dim in dims}
    data = map_pixels(block, [spread(x, chunks) for x in (a, b)], (), dtype)
    return xr.DataArray(data, a.coords.merge(b.coords).coords, dims)


def _block(metric: Metric, rules: tuple[Rule, Rule], dtype: np.dtype, *blocks: np.ndarray) -> np.ndarray:
    common, ready = max((rule.packing for rule in rules), key=lambda packing: packing.size), []
    for block, rule, needs_definite in zip(blocks, rules, metric.needs_definite, strict=True):
        block = block[tuple(slice(None) if stride else slice(1) for stride in block.strides)]  # Without its repeats.
        validity = validity_of(block, rule)
        block = clip_eigenvalues(
            block, validity if needs_definite else np.where(validity, USABLE, MISSING), rule.packing
        )
        ready.append(block if rule.packing == common else common.pack(rule.packing.unpack(block)))
    return np.broadcast_to(distances(ready[0], ready[1], common, metric), blocks[0].shape[:-1]).astype(dtype)
