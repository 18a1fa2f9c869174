"""Matrix products whose rows have the same bits in any block."""

import numpy as np

from spdflow.kernels.backend.threads import one_blas_thread

_TILE = 384  # A whole number of BLAS's register tiles on every processor.


def times(rows: np.ndarray, matrix: np.ndarray, less: np.ndarray | float = 0.0) -> np.ndarray:
    """`(rows − less) @ matrix` in float64. BLAS picks its code by the shape, so it always gets the same one."""
    out = np.empty((-(-len(rows) // _TILE) * _TILE, matrix.shape[1]))
    tile, matrix = np.zeros((_TILE, rows.shape[1])), np.ascontiguousarray(matrix, float)
    with one_blas_thread():
        for start in range(0, len(rows), _TILE):
            part = rows[start : start + _TILE]
            np.subtract(part, less, out=tile[: len(part)], dtype=float)
            np.matmul(tile, matrix, out=out[start : start + _TILE])
    return out[: len(rows)]


def row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)
