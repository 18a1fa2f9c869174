"""Fields: a symmetric or Hermitian matrix in each pixel, packed along the dim `element`."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.window import map_pixels
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.large import adjoint
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.grids import default_dims, float_type, lazy

RADAR_KINDS = ("radar-covariance", "radar-coherency")
DIFFUSION_KINDS = ("diffusion", "diffusion4")
LARGEST_MATRIX = 2048


def element_names(packing: Packing) -> list[str]:
    """11, 12, 22 or, if complex, 11, 12_real, 12_imag, 22. From 10×10 on, row and column are set apart: 1_10."""
    gap = "_" if packing.n > 9 else ""
    return [
        f"{i + 1}{gap}{j + 1}" + (("_imag" if imaginary else "_real") if packing.complex and i != j else "")
        for i, j, imaginary in packing.entries
    ]


def is_field(obj: Any) -> bool:
    return isinstance(obj, xr.DataArray) and "element" in obj.dims


def is_quartic(field: xr.DataArray) -> bool:
    return "element" in field.coords and sorted(map(str, field["element"].values)) == quartic.NAMES


def kind_of(field: xr.DataArray) -> str | None:
    return "diffusion4" if is_quartic(field) else field.attrs.get("kind")


def packing_of(field: xr.DataArray) -> Packing:
    """The matrices that a field holds. A fourth-order tensor counts as 6×6."""
    if is_quartic(field):
        return Packing(6)
    size = field.sizes["element"]
    names = sorted(map(str, field["element"].values)) if "element" in field.coords else None
    for packing in Packing(math.isqrt(2 * size)), Packing(math.isqrt(size), True):
        if packing.size == size and sorted(element_names(packing)) == names:
            return packing
    raise SpdflowError(
        f"The coordinate `element` does not name a whole matrix: {', '.join((names or ['it is missing'])[:9])}. "
        "Build the field with from_matrices."
    )


def as_field(obj: Any) -> xr.DataArray:
    """A field with its elements last and in order, from a field or from matrices (..., n, n)."""
    if isinstance(obj, xr.Dataset):
        raise SpdflowError(f"Expected a field, not a dataset. Pick one of its variables: {', '.join(map(str, obj))}.")
    if isinstance(obj, xr.DataArray) and "band" in obj.dims and not is_field(obj):
        raise SpdflowError(
            "This is a cube, with a vector in each pixel. Make a field of it with covariance or fit-tensors."
        )
    if not is_field(obj):
        return from_matrices(obj)
    if obj.dtype.kind not in "fiu":
        raise SpdflowError(f"A field packs its matrices as real numbers, not {obj.dtype}. Build it with from_matrices.")
    names = quartic.NAMES if is_quartic(obj) else element_names(packing_of(obj))
    if obj["element"].values.tolist() != names:
        obj = obj.assign_coords(element=obj["element"].astype(str)).sel(element=names)
    return obj.transpose(..., "element")


def from_matrices(
    array: Any, *, dims: Sequence[Hashable] | None = None, chunks: Any = None, kind: str | None = None
) -> xr.DataArray:
    """Pack symmetric or Hermitian matrices (..., n, n), NumPy or Dask, as a field.

    Parameters
    ----------
    dims
        Names for the leading axes: by default `x`; `y, x`; `z, y, x`; or `w, z, y, x`.
    chunks
        Dask chunks for those axes. Without them, a NumPy array stays one.
    kind
        `diffusion`, `radar-covariance` or `radar-coherency`. It turns on the rules for that data.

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
    array = array if isinstance(array, da.Array) else _plain(array)
    packing = _check_shape(array)
    dims = default_dims(array.ndim - 2) if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)
    if len(set(dims) - {"element"}) != len(dims) or len(dims) != array.ndim - 2:
        raise SpdflowError(f"dims must give {array.ndim - 2} distinct names for an array of shape {array.shape}.")
    if kind is not None:
        attrs["kind"] = lookup({name: name for name in DIFFUSION_KINDS + RADAR_KINDS}, kind, "kind")
    _check_kind(attrs.get("kind"), packing)
    if attrs.get("kind") in RADAR_KINDS:
        packing = Packing(packing.n, packing.n > 1)

    is_lifted = attrs.get("kind") == "diffusion4"
    names, dtype = quartic.NAMES if is_lifted else element_names(packing), float_type(array.dtype)
    pack = functools.partial(_pack, packing, dtype, is_lifted)
    if isinstance(array, da.Array):
        array = array.rechunk({array.ndim - 2: -1, array.ndim - 1: -1})
        meta = np.empty((0,) * (array.ndim - 1), dtype)
        data = array.map_blocks(pack, drop_axis=array.ndim - 1, chunks=(*array.chunks[:-2], len(names)), meta=meta)
    else:
        data = pack(array)
    field = xr.DataArray(data, {**coords, "element": names}, (*dims, "element"), attrs=attrs)
    return field if chunks is None else field.copy(data=lazy(field, chunks))


def _plain(array: Any) -> np.ndarray:
    try:
        if np.ma.isMaskedArray(array):
            return np.where(np.ma.getmaskarray(array), np.nan, array.data)
        return np.asarray(array)
    except ValueError as error:
        raise SpdflowError(f"The matrices do not form one array (..., n, n): {error}") from error


def _check_shape(array: Any) -> Packing:
    if array.dtype.kind not in "fciub":
        raise SpdflowError(f"Expected matrices of numbers, not {array.dtype}. To read a file, use spdflow.open.")
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or not array.shape[-1]:
        raise SpdflowError(f"Expected a field, or square matrices (..., n, n), but the shape is {array.shape}.")
    if array.shape[-1] > LARGEST_MATRIX:
        raise SpdflowError(f"The matrices are {array.shape[-1]}×{array.shape[-1]}, and the limit is {LARGEST_MATRIX}.")
    return Packing(array.shape[-1], array.dtype.kind == "c" and array.shape[-1] > 1)


def _check_kind(kind: str | None, packing: Packing) -> None:
    expected = {"diffusion": Packing(3), "diffusion4": Packing(6)}.get(str(kind), packing)
    if packing != expected:
        raise SpdflowError(f"A field of kind {kind} has {expected} matrices, but these are {packing}.")


def _pack(packing: Packing, dtype: np.dtype, is_lifted: bool, matrices: np.ndarray) -> np.ndarray:
    matrices = matrices.astype(np.result_type(dtype, np.complex64) if matrices.dtype.kind == "c" else dtype, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        gap, size = np.abs(matrices - adjoint(matrices)).max((-1, -2)), np.abs(matrices).max((-1, -2))
        skewed = gap > (1e-6 if dtype == np.float64 else 1e-4) * size
    if skewed.any():
        name = "Hermitian" if matrices.dtype.kind == "c" else "symmetric"
        raise SpdflowError(
            f"{np.count_nonzero(skewed)} of the matrices are not {name}: they differ from their transposes by up to "
            f"{np.max(gap[skewed] / size[skewed]):.1g} of their size. Are the last two axes the matrices'?"
        )
    packed = packing.pack(matrices)
    # A NaN in the lower triangle alone still makes the pixel missing.
    packed[~np.isfinite(size) & np.isfinite(packed).all(-1)] = np.nan
    return mix(quartic.SYMMETRIZE, math.nan, packed) if is_lifted else packed


def to_matrices(field: xr.DataArray) -> xr.DataArray:
    """Unpack a field to matrices on the dims `i` and `j`. A lazy field stays lazy.

    Examples
    --------
    >>> to_matrices(from_matrices([[2.0, 1.0], [1.0, 3.0]])).values
    array([[2., 1.],
           [1., 3.]])
    """
    field = as_field(field)
    packing, data = packing_of(field), field.data.astype(float_type(field.dtype), copy=False)
    unpack = functools.partial(_unpack, packing, is_quartic(field), nodata_of(field))
    if isinstance(data, da.Array):
        meta = np.empty((0,) * (data.ndim + 1), packing.unpack(np.zeros(packing.size, data.dtype)).dtype)
        chunks = (*data.chunks[:-1], packing.n, packing.n)
        data = data.rechunk({data.ndim - 1: -1}).map_blocks(unpack, new_axis=data.ndim, chunks=chunks, meta=meta)
    else:
        data = unpack(data)
    coords = {name: coord for name, coord in field.coords.items() if "element" not in coord.dims}
    return xr.DataArray(data, coords, (*field.dims[:-1], "i", "j"), field.name, field.attrs)


def _unpack(packing: Packing, is_lifted: bool, nodata: float, packed: np.ndarray) -> np.ndarray:
    return packing.unpack(mix(quartic.LIFT, nodata, packed) if is_lifted else packed)


def nodata_of(array: xr.DataArray) -> float:
    """The value that marks a missing pixel, as the array's dtype holds it. NaN if there is none.

    A no-data value of 0 marks only a pixel that is zero throughout, which is missing anyway.
    """
    given = (array.attrs.get(name) for name in ("nodata", "_FillValue", "missing_value"))
    value = float(next((value for value in given if value), math.nan))
    with np.errstate(over="ignore"):
        return value if array.dtype.kind in "biu" else float(float_type(array.dtype).type(value))


def mix(matrix: np.ndarray, nodata: float, block: np.ndarray) -> np.ndarray:
    """`block @ matrix`, term by term: unlike BLAS, that gives a pixel the same bits in any block."""
    planes = np.moveaxis(block, -1, 0).astype(np.float64, order="C")
    out = np.zeros((*block.shape[:-1], matrix.shape[1]), float_type(block.dtype))
    with np.errstate(invalid="ignore", over="ignore"):
        for j, column in enumerate(matrix.T):
            out[..., j] = sum(planes[i] * column[i] for i in np.flatnonzero(np.abs(column) > 1e-14))
    if not math.isnan(nodata):
        out[(planes == nodata).any(axis=0)] = nodata
    return out


def mixed(data: da.Array, matrix: np.ndarray, nodata: float) -> da.Array:
    """`mix`, lazily."""
    return map_pixels(functools.partial(mix, matrix, nodata), [data], matrix.shape[1], float_type(data.dtype))
