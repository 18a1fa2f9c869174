"""The types of the public functions' arguments."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

T = TypeVar("T")

FilePath = str | os.PathLike[str]
Location = Path | str  # A local path, or a URL on S3.
Labeled = xr.DataArray | xr.Dataset
Input = FilePath | Labeled | Sequence[FilePath | Labeled]
Result = Labeled | pd.DataFrame
ArrayLike: TypeAlias = Labeled | np.ndarray | da.Array | Sequence[object]  # `open` may give a Dataset.
FieldLike: TypeAlias = ArrayLike  # A field, or matrices (..., n, n).
CubeLike: TypeAlias = ArrayLike  # A cube, or an array (..., bands).
MapLike: TypeAlias = ArrayLike | FilePath  # A number for each pixel, a result that has labels, or the path of either.
PerDim: TypeAlias = T | Sequence[T] | Mapping[str, T]  # One, one for each spatial dim, or by dim name.
Dims = str | Sequence[Hashable]
Chunks: TypeAlias = PerDim[int | Literal["auto"] | Sequence[int]]
