"""Matrix products whose rows have the same bits in any block."""

import numpy as np
from numpy.typing import DTypeLike

from spdflow.kernels.backend.threads import one_blas_thread

_TILE = 384  # A whole number of BLAS's register tiles on every processor.
_CACHED_VALUES = 2**16


def cached_parts(rows: np.ndarray) -> list[slice]:
    """A few rows at a time, so that NumPy's temporaries stay in the cache."""
    step = max(_CACHED_VALUES // max(rows.shape[1], 16), 256)
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def times(rows: np.ndarray, matrix: np.ndarray, less: np.ndarray | float = 0.0, dtype: DTypeLike = float) -> np.ndarray:
    """`(rows − less) @ matrix`, worked out in float64. BLAS picks its code by the shape, so it always gets one."""
    out, product = np.empty((len(rows), matrix.shape[1]), dtype), np.empty((_TILE, matrix.shape[1]))
    tile, matrix = np.zeros((_TILE, rows.shape[1])), np.ascontiguousarray(matrix, float)
    with one_blas_thread():
        for start in range(0, len(rows), _TILE):
            count = len(part := rows[start : start + _TILE])
            np.subtract(part, less, out=tile[:count], dtype=float)
            out[start : start + count] = np.matmul(tile, matrix, out=product)[:count]
    return out


def squared_lengths(rows: np.ndarray, upper: np.ndarray, less: np.ndarray) -> np.ndarray:
    """Of each row of `times(rows, upper, less)`, for an upper triangle, whose zeros are mostly skipped."""
    p = rows.shape[1]
    ends = [*range(64, p - 31, 64), p]
    parts = [np.ascontiguousarray(upper[:end, start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    out, tile, products = (
        np.zeros(len(rows)),
        np.zeros((_TILE, p)),
        [np.empty((_TILE, each.shape[1])) for each in parts],
    )
    with one_blas_thread():
        for start in range(0, len(rows), _TILE):
            count = len(some := rows[start : start + _TILE])
            np.subtract(some, less, out=tile[:count], dtype=float)
            for part, z in zip(parts, products, strict=True):
                np.matmul(tile[:, : len(part)], part, out=z)
                out[start : start + count] += np.vecdot(z, z)[:count]
    return out
