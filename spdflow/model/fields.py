"""Fields: a symmetric or Hermitian matrix in each pixel, packed along the dim `element`."""

import functools
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels
from spdflow.blocks.recipes import rechunked
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.large import adjoint
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.validity import USABLE, Rule, validity_of
from spdflow.model import quartic
from spdflow.model.arrays import lazy, picking, transposed
from spdflow.model.dims import default_dims
from spdflow.model.missing import with_nans
from spdflow.model.schema import POWER, QUARTIC, element_names, float_type, is_a, kind_of, packing_of, stated_kind
from spdflow.model.types import ArrayLike, Chunks, Dims, FieldLike

LARGEST_MATRIX = 2048
_IF_RADAR = "If it is backscatter, open it with kind as radar-power, radar-amplitude or radar-db."


def as_field(obj: FieldLike) -> xr.DataArray:
    """A field with its elements last and in order, from a field or from matrices (..., n, n)."""
    if isinstance(obj, xr.Dataset):
        raise SpdflowError(
            f"Expected a field, not a dataset. Pick one of its variables: {', '.join(map(str, obj))}. {_IF_RADAR}"
        )
    if is_a(obj, Form.CUBE):
        raise SpdflowError(
            "This is a cube, with a vector in each pixel. Make a field of it with covariance or fit-tensors. "
            + _IF_RADAR
        )
    if not is_a(obj, Form.FIELD):
        return from_matrices(obj)
    if obj.dtype.kind not in "fiu":
        raise SpdflowError(f"A field packs its matrices as real numbers, not {obj.dtype}. Build it with from_matrices.")
    names = quartic.NAMES if kind_of(obj) == QUARTIC else element_names(packing_of(obj))
    if obj["element"].values.tolist() != names:
        obj = obj.assign_coords(element=obj["element"].astype(str))
        obj = picking(obj, "element", obj.indexes["element"].get_indexer(names))
    return transposed(obj, ..., "element")


def from_matrices(
    array: FieldLike, *, dims: Dims | None = None, chunks: Chunks | None = None, kind: str | None = None
) -> xr.DataArray:
    """Pack symmetric or Hermitian matrices (..., n, n), NumPy or Dask, as a field.

    Parameters
    ----------
    array
        Matrices (..., n, n), real or complex. A DataArray keeps its coordinates and attributes.
    dims
        Names for the leading axes: by default `x`; `y, x`; `z, y, x`; or `w, z, y, x`.
    chunks
        Dask chunks for those axes. Without them, a NumPy array stays one.
    kind
        `diffusion`, `radar-covariance`, `radar-coherency`, or `radar-power`, which keeps the diagonal alone. It turns
        on the rules for that data. Complex matrices with no kind are taken as radar covariances.

    Returns
    -------
    A field (..., element), which holds each upper triangle by rows as real numbers: n (n + 1)/2 of them, or n² if
    it is complex.

    Examples
    --------
    >>> field = from_matrices(np.array([[[2, 1j], [-1j, 3]]]))
    >>> field["element"].values.tolist(), field.values.tolist()
    (['11', '12_real', '12_imag', '22'], [[2.0, 0.0, 1.0, 3.0]])
    """
    coords, attrs = {}, {}
    if isinstance(array, xr.DataArray):
        array = array.transpose(..., "i", "j") if {"i", "j"} <= set(array.dims) else array
        pixel_dims, attrs = array.dims[:-2], dict(array.attrs)
        if dims is not None and len(dims) == len(pixel_dims):
            array = array.rename({old: new for old, new in zip(pixel_dims, dims, strict=True) if old != new})
        dims = array.dims[:-2] if dims is None else dims
        coords = {name: coord for name, coord in array.coords.items() if set(coord.dims) <= set(array.dims[:-2])}
        array = array.data
    values: Any = array if isinstance(array, da.Array) else _plain(array)
    packing = _check_shape(values)
    dims = default_dims(values.ndim - 2) if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)
    if len(set(dims) - {"element"}) != len(dims) or len(dims) != values.ndim - 2:
        raise SpdflowError(f"dims must give {values.ndim - 2} distinct names for an array of shape {values.shape}.")
    stated = stated_kind(attrs if kind is None else {"kind": kind}, packing)
    attrs |= {"kind": stated.name} if stated.name else {}
    packing, is_lifted = Packing(packing.n, packing.n > 1) if stated.family == "radar" else packing, stated == QUARTIC
    packing = Packing.of_diagonal(packing.n) if stated == POWER else packing
    names, dtype = quartic.NAMES if is_lifted else element_names(packing), float_type(values.dtype)
    pack = functools.partial(_pack, packing, dtype, is_lifted)
    if isinstance(values, da.Array):
        data = map_pixels(pack, [rechunked(values, (*values.chunks[:-2], -1, -1))], len(names), dtype, values.ndim - 2)
    else:
        data = pack(values)
    field = xr.DataArray(data, {**coords, "element": names}, (*dims, "element"), attrs=attrs)
    return field if chunks is None else field.copy(data=lazy(field, chunks))


def plain_matrices(*arrays: object, most: int) -> list[tuple[Packing, np.ndarray]] | None:
    """NumPy arrays of few values and only usable matrices, packed. No rule bears on those, so they need no `Scene`."""
    found = []
    for array in arrays:
        if type(array) is not np.ndarray or not 0 < array.size <= most:
            return None
        packing, dtype = _check_shape(array), float_type(array.dtype)
        found.append((packing, packed := _pack(packing, dtype, False, array)))
        if validity_of(packed, Rule.of(packing, dtype)).min() < USABLE:
            return None
    return found


def _plain(array: ArrayLike) -> np.ndarray:
    try:
        if np.ma.isMaskedArray(array):
            return np.where(np.ma.getmaskarray(array), np.nan, np.ma.getdata(array))
        return np.asarray(array)
    except ValueError as error:
        raise SpdflowError(f"The matrices do not form one array (..., n, n): {error}") from error


def _check_shape(array: np.ndarray) -> Packing:
    if array.dtype.kind not in "fciub":
        raise SpdflowError(f"Expected matrices of numbers, not {array.dtype}. To read a file, use spdflow.open.")
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or not array.shape[-1]:
        raise SpdflowError(
            f"Expected a field, or square matrices (..., n, n), but the shape is {array.shape}. {_IF_RADAR}"
        )
    if array.shape[-1] > LARGEST_MATRIX:
        raise SpdflowError(f"The matrices are {array.shape[-1]}×{array.shape[-1]}, and the limit is {LARGEST_MATRIX}.")
    return Packing(array.shape[-1], array.dtype.kind == "c" and array.shape[-1] > 1)


def _pack(packing: Packing, dtype: np.dtype, is_lifted: bool, matrices: np.ndarray) -> np.ndarray:
    matrices = matrices.astype(np.result_type(dtype, np.complex64) if matrices.dtype.kind == "c" else dtype, copy=False)
    packed, slack = packing.pack(matrices), 1e-6 if dtype == np.float64 else 1e-4
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(matrices - adjoint(matrices))
        if not (gaps <= slack * np.abs(matrices[..., :1, :1])).all():  # A maximum for each matrix is far slower.
            gap, size = gaps.max((-1, -2)), np.abs(matrices).max((-1, -2))
            if (skewed := gap > slack * size).any():
                name = "Hermitian" if matrices.dtype.kind == "c" else "symmetric"
                raise SpdflowError(
                    f"{np.count_nonzero(skewed)} of the matrices are not {name}: they differ from their transposes by "
                    f"up to {np.max(gap[skewed] / size[skewed]):.1g} of their size. "
                    "Are the last two axes the matrices'?"
                )
            # A NaN in the lower triangle alone still makes the pixel missing.
            packed[~np.isfinite(size) & np.isfinite(packed).all(-1)] = np.nan
    return mix(quartic.SYMMETRIZE, packed) if is_lifted else packed


def to_matrices(field: xr.DataArray) -> xr.DataArray:
    """Unpack a field to whole matrices. A lazy field stays lazy.

    Parameters
    ----------
    field
        A field (..., element).

    Returns
    -------
    A DataArray (..., i, j), with the field's coordinates and attributes. Fourth-order tensors give 6×6 matrices.

    Examples
    --------
    >>> to_matrices(from_matrices([[2.0, 1.0], [1.0, 3.0]])).values
    array([[2., 1.],
           [1., 3.]])
    """
    field = with_nans(as_field(field))
    packing, data = packing_of(field), field.data
    unpack = functools.partial(_unpack, packing, kind_of(field) == QUARTIC)
    if isinstance(data, da.Array):
        data = map_pixels(
            unpack, [lazy(field)], (packing.n, packing.n), unpack(np.zeros(data.shape[-1], data.dtype)).dtype
        )
    else:
        data = unpack(data)
    coords = {name: coord for name, coord in field.coords.items() if "element" not in coord.dims}
    return xr.DataArray(data, coords, (*field.dims[:-1], "i", "j"), field.name, field.attrs)


def _unpack(packing: Packing, is_lifted: bool, packed: np.ndarray) -> np.ndarray:
    packed = packed.astype(float_type(packed.dtype), copy=False)
    return packing.unpack(mix(quartic.LIFT, packed) if is_lifted else packed)


def mix(matrix: np.ndarray, block: np.ndarray) -> np.ndarray:
    """`block @ matrix`, term by term: unlike BLAS, that gives a pixel the same bits in any block."""
    planes = np.moveaxis(block, -1, 0).astype(np.float64, order="C")
    out = np.zeros((*block.shape[:-1], matrix.shape[1]), float_type(block.dtype))
    with np.errstate(invalid="ignore", over="ignore"):
        for j, column in enumerate(matrix.T):
            out[..., j] = sum(planes[i] * column[i] for i in np.flatnonzero(np.abs(column) > 1e-14))
    return out


def mixed(data: da.Array, matrix: np.ndarray) -> da.Array:
    """`mix`, lazily."""
    return map_pixels(functools.partial(mix, matrix), [data], matrix.shape[1], float_type(data.dtype))
