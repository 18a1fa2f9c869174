"""Each pixel against the shrunk covariance of the ring round it: the kernel of the local detectors.

Along a row, the ring's sums are updated by the pixels that enter and leave. They start afresh every `RUN` pixels,
so a result does not depend on the chunks as long as those start at multiples of `RUN`.
"""

import contextlib
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.extending import get_cython_function_address

from spdflow.kernels.backend.threads import one_blas_thread

RUN = 32


def _routine(library: str, name: str, arguments: int) -> Any:
    """By name, since numba cannot cache code that holds an address."""
    llvmlite.binding.add_symbol(f"spdflow_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return numba.types.ExternalFunction(f"spdflow_{name}", numba.void(*[numba.intp] * arguments))


_DSYRK, _DTRSV, _DPOTRF = _routine("blas", "dsyrk", 10), _routine("blas", "dtrsv", 8), _routine("lapack", "dpotrf", 5)
_LOWER, _PLAIN = b"LN"  # Fortran's lower triangle is our upper one.


def _compiled(function: Any) -> Any:
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)
    with contextlib.suppress(RuntimeError):  # No folder can be written: compile in each process instead.
        compiled.enable_caching()
    return compiled


@_compiled
def _add_products(scatter: Any, rows: Any, count: int, sign: float, words: Any, numbers: Any) -> None:
    """`words` and `numbers` hold Fortran's arguments, which go by address."""
    words[3], numbers[0], numbers[1] = count, sign, 1.0
    w, x = words.ctypes.data, numbers.ctypes.data
    _DSYRK(w, w + 4, w + 8, w + 12, x, rows.ctypes.data, w + 8, x + 8, scatter.ctypes.data, w + 8)


@_compiled
def _gather(spectra: Any, valid: Any, at: int, offsets: Any, origin: Any, rows: Any, total: Any, sign: float) -> int:
    count = 0
    for offset in offsets:
        if valid[at + offset]:
            for i in range(len(origin)):
                rows[count, i] = spectra[at + offset, i] - origin[i]
                total[i] += sign * rows[count, i]
            count += 1
    return count


@_compiled
def _fourth_sum(spectra: Any, valid: Any, at: int, ring: Any, mean: Any, weights: Any) -> float:
    """Σ over the ring of Σ_{i≠j} z_i² z_j², for standardized z."""
    result = 0.0
    for offset in ring:
        if valid[at + offset]:
            size, fourth = 0.0, 0.0
            for i in range(len(mean)):
                square = (spectra[at + offset, i] - mean[i]) ** 2 * weights[i]
                size += square
                fourth += square * square
            result += size * size - fourth
    return result


@_compiled
def _correlate(scatter: Any, total: Any, n: int, scales: Any, out: Any) -> float:
    """The upper triangle of the correlations, off the diagonal. Returns the sum of their squares, both triangles."""
    gap = 0.0
    for i in range(len(total)):
        source, target, totals, others = scatter[i, i + 1 :], out[i, i + 1 :], total[i + 1 :], scales[i + 1 :]
        mean, scale = total[i] / n, scales[i] / (n - 1)
        for j in range(len(source)):
            target[j] = (source[j] - mean * totals[j]) * others[j] * scale
            gap += target[j] * target[j]
    return 2 * gap


@_compiled
def _factor(matrix: Any, intensity: float, words: Any) -> bool:
    """Factor R + λ/(1 − λ) I with a unit diagonal in R, which is the estimate over 1 − λ. False if it is singular."""
    for i in range(len(matrix)):
        matrix[i, i] = 1 / (1 - intensity)
    w = words.ctypes.data
    _DPOTRF(w, w + 8, matrix.ctypes.data, w + 8, w + 20)
    least = 1e300
    for i in range(len(matrix)):
        least = min(least, matrix[i, i])
    return words[5] == 0 and least * least * (1 - intensity) > 1e-10


@_compiled
def _scan(
    spectra: Any, valid: Any, places: Any, ring: Any, entering: Any, leaving: Any,
    spare_variances: Any, signature: Any, additive: bool, given: float, out: Any,
) -> None:  # fmt: skip
    p = spectra.shape[1]
    words, numbers = np.zeros(6, np.int32), np.zeros(2)
    words[0], words[1], words[2], words[4] = _LOWER, _PLAIN, p, 1
    scatter, matrix, rows = np.zeros((p, p)), np.zeros((p, p)), np.zeros((len(ring), p))
    origin, total, peak, mean = np.zeros(p), np.zeros(p), np.zeros(p), np.zeros(p)
    weights, scales, pair = np.zeros(p), np.zeros(p), np.zeros((2, p))
    for row in range(places.shape[0]):
        n, is_current = 0, False
        for column in range(places.shape[1]):
            at = places[row, column]
            if not valid[at]:
                is_current = False
                continue
            is_current = is_current and column % RUN != 0 and 2 * len(entering) < len(ring)
            if is_current:
                for offsets, sign in ((entering, 1.0), (leaving, -1.0)):
                    count = _gather(spectra, valid, at, offsets, origin, rows, total, sign)
                    _add_products(scatter, rows, count, sign, words, numbers)
                    n += int(sign) * count
                    for i in range(p):
                        peak[i] = max(peak[i], scatter[i, i])
                # Once something very bright has left, too few digits remain.
                for i in range(p):
                    is_current = is_current and n > 1 and scatter[i, i] - total[i] ** 2 / n >= 1e-4 * peak[i]
            if not is_current:
                for offset in ring:  # Measured from one of its own pixels, a constant band is exactly zero.
                    if valid[at + offset]:
                        for i in range(p):
                            origin[i] = spectra[at + offset, i]
                        break
                scatter[:], total[:], peak[:] = 0.0, 0.0, 0.0
                n, is_current = _gather(spectra, valid, at, ring, origin, rows, total, 1.0), True
                _add_products(scatter, rows, n, 1.0, words, numbers)
            if n < 2:
                continue

            for i in range(p):
                variance = (scatter[i, i] - total[i] ** 2 / n) / (n - 1)
                mean[i], weights[i] = origin[i] + total[i] / n, 1 / (variance if variance > 0 else spare_variances[i])
                scales[i] = np.sqrt(weights[i])
                pair[0, i] = (spectra[at, i] - mean[i]) * scales[i]
                pair[1, i] = (signature[i] - (0.0 if additive else mean[i])) * scales[i]
            gap, intensity = _correlate(scatter, total, n, scales, matrix), given
            if intensity < 0:
                noise = (
                    n / (n - 1) ** 3 * (_fourth_sum(spectra, valid, at, ring, mean, weights) - gap * (n - 1) ** 2 / n)
                )
                intensity = max(noise / gap, 0.0) if noise < gap and gap > 0 else 1.0
            if intensity < 1 and not _factor(matrix, intensity, words):
                intensity = max(
                    (gap + p + p * p) / ((n + 1) * gap), intensity, 1e-6
                )  # As `targets.gaussian_intensity`.
                _correlate(scatter, total, n, scales, matrix)
                if intensity < 1:
                    _factor(matrix, intensity, words)
            w = words.ctypes.data
            for k in range(2 if intensity < 1 else 0):
                _DTRSV(w, w + 4, w + 4, w + 8, matrix.ctypes.data, w + 8, pair[k].ctypes.data, w + 16)
            for k, (a, b) in enumerate(((0, 0), (0, 1), (1, 1))):
                product = 0.0
                for i in range(p):
                    product += pair[a, i] * pair[b, i]
                out[row, column, k] = product / (1 - intensity) if intensity < 1 else product


def ring_products(
    spectra: np.ndarray, valid: np.ndarray, core: tuple[slice, ...], radii: list[int], hole: list[int], along: int,
    spare_variances: np.ndarray, signature: np.ndarray, additive: bool, intensity: float | None,
) -> np.ndarray:  # fmt: skip
    """yᵀΣ⁻¹y, sᵀΣ⁻¹y and sᵀΣ⁻¹s for each pixel in the core of a block (..., band). NaN with no pixel or no ring.

    `spare_variances` serve for a band that is constant in a ring. With no `intensity`, it is the analytic one.
    """
    pad = [(r + 1, r) for r in radii]
    is_valid = np.pad(valid, pad)
    grid = np.arange(is_valid.size).reshape(is_valid.shape)
    places = np.moveaxis(
        grid[tuple(slice(r + 1, r + 1 + n) for r, n in zip(radii, valid.shape, strict=True))][core], along, -1
    )
    strides = np.array(grid.strides) // grid.itemsize
    steps = np.indices([2 * r + 1 for r in radii]).reshape(len(radii), -1).T - radii
    ring = steps[(np.abs(steps) > hole).any(axis=1)] @ strides
    before = ring - strides[along]
    out = np.full((places.size // places.shape[-1], places.shape[-1], 3), np.nan)
    padded = np.pad(spectra.astype(float), [*pad, (0, 0)]).reshape(is_valid.size, -1)
    with one_blas_thread():
        _scan(
            padded, is_valid.ravel(), np.ascontiguousarray(places).reshape(out.shape[:2]),
            ring, np.setdiff1d(ring, before), np.setdiff1d(before, ring),
            np.array(spare_variances), np.array(signature, float), additive,
            -1.0 if intensity is None else intensity, out,
        )  # fmt: skip
    return np.moveaxis(out.reshape(*places.shape, 3), -2, along)
