"""The types of the public functions' arguments."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar

import xarray as xr
from numpy.typing import ArrayLike

T = TypeVar("T")

FilePath = str | os.PathLike[str]
Labeled = xr.DataArray | xr.Dataset
FieldLike = xr.DataArray | ArrayLike  # A field, or matrices (..., n, n) in NumPy or Dask.
CubeLike = xr.DataArray | ArrayLike  # A cube, or an array (..., bands).
MapLike = Labeled | ArrayLike | FilePath  # A number for each pixel, a result that has labels, or the path of either.
PerDim: TypeAlias = T | Sequence[T] | Mapping[str, T]  # One, one for each spatial dim, or by dim name.
Dims = str | Sequence[Hashable]
Chunks: TypeAlias = PerDim[int | Literal["auto"] | Sequence[int]]
