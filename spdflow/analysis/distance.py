"""`distance`: between matrices, pair by pair."""

import functools
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.metrics import METRICS, Metric, distances
from spdflow.kernels.matrix.validity import MISSING, USABLE, Rule, clip_eigenvalues, validity_of
from spdflow.model.fields import RADAR_KINDS, as_field
from spdflow.model.grids import grid_attrs, pixel_dims
from spdflow.model.scene import Scene


def distance(a: Any, b: Any, metric: str = "bhattacharyya", *, mask: Any = None) -> Any:
    """The distance between each pair of matrices. With λ the eigenvalues of B⁻¹A:

    ==================  ================================================
    `bhattacharyya`     2 √(log det ((A + B)/2) − ½ log det AB)
    `riemann`           √(Σ log² λ)
    `wishart`           log det B + tr(B⁻¹A), for a pixel A and a center B
    `logeuclid`         ‖log A − log B‖
    `euclid`            ‖A − B‖
    ==================  ================================================

    `a` and `b` are arrays (..., n, n), which broadcast as in NumPy, or fields, which broadcast by dim name.
    The result is a DataArray if either is one, and lazy if either is. It is NaN where a matrix is missing, or outside
    `mask`. The Bhattacharyya distance is as in Charfi et al. (2013).

    Examples
    --------
    >>> round(float(distance(np.eye(2), np.e * np.eye(2), "riemann")) ** 2, 9)
    2.0
    """
    chosen = lookup(METRICS, metric, "metric")
    fields = [as_field(a), as_field(b)]
    # A plain array takes the names of the other's last dims, which is NumPy's rule.
    lead = max((0, 1), key=lambda i: (isinstance((a, b)[i], xr.DataArray), fields[i].ndim))
    if not isinstance((a, b)[1 - lead], xr.DataArray):
        fields[1 - lead] = _named_like(fields[1 - lead], fields[lead])
    first, second = (Scene(field, mask if i == lead else None) for i, field in enumerate(fields))
    if first.packing.n != second.packing.n:
        raise SpdflowError(f"Cannot compare {first.packing} matrices with {second.packing} ones.")
    if {first.kind, second.kind} == set(RADAR_KINDS):
        raise SpdflowError(
            "One field holds covariances and the other coherencies. Use convert to put them in one basis."
        )

    dtype = np.result_type(first.data.dtype, second.data.dtype)
    operands = [_operand(first, "a"), _operand(second, "b")]
    try:
        result = xr.apply_ufunc(
            functools.partial(_block, chosen, (first.rule, second.rule), dtype),
            *_broadcastable(*operands),
            input_core_dims=[["packed_a"], ["packed_b"]],
            dask="parallelized",
            dask_gufunc_kwargs={"allow_rechunk": True, "meta": np.empty(0, dtype)},
            keep_attrs=False,
        )
    except ValueError as error:
        raise SpdflowError(f"The two sets of matrices do not broadcast: {' '.join(str(error).split())}") from error
    result.name = "distance"
    result.attrs = grid_attrs(fields[lead])
    if not any(isinstance(field.data, da.Array) for field in fields):
        result = result.compute()
    if isinstance((a, b)[lead], xr.DataArray):
        return result
    result = result.transpose(*pixel_dims(fields[lead]))
    return result.data if result.chunks is not None else result.values[()]


def _named_like(field: xr.DataArray, other: xr.DataArray) -> xr.DataArray:
    extra = [f"axis{i}" for i in range(field.ndim - other.ndim)]
    return xr.DataArray(field.data, field.coords, [*extra, *other.dims[-field.ndim :]], attrs=field.attrs)


def _operand(scene: Scene, name: str) -> xr.DataArray:
    data = scene.data if scene.mask is None else da.where(scene.mask, scene.data, np.nan)
    coords = {key: coord for key, coord in scene.array.coords.items() if "element" not in coord.dims}
    return xr.DataArray(data, coords, (*pixel_dims(scene.array), f"packed_{name}"))


def _broadcastable(a: xr.DataArray, b: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """xarray does not stretch a dim of length 1, so drop it."""

    def squeezed(x: xr.DataArray, y: xr.DataArray) -> xr.DataArray:
        return x.squeeze([d for d in x.dims if x.sizes[d] == 1 and y.sizes.get(d, 1) > 1 and d not in x.coords])

    return squeezed(a, b), squeezed(b, a)


def _block(metric: Metric, rules: tuple[Rule, Rule], dtype: np.dtype, *blocks: np.ndarray) -> np.ndarray:
    common, ready = Packing(rules[0].packing.n, any(rule.packing.complex for rule in rules)), []
    for block, rule, needs_definite in zip(blocks, rules, metric.needs_definite, strict=True):
        validity = validity_of(block, rule)
        block = clip_eigenvalues(
            block, validity if needs_definite else np.where(validity, USABLE, MISSING), rule.packing
        )
        ready.append(block if rule.packing == common else common.pack(rule.packing.unpack(block)))
    return distances(ready[0], ready[1], common, metric).astype(dtype)
