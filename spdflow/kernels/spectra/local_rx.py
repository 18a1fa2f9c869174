"""Each pixel against the shrunk covariance of the ring round it: the kernel of the local detectors.

Along a row, the ring's sums are updated by the pixels that enter and leave. They start afresh every `RUN` pixels,
so a result does not depend on the chunks as long as those start at multiples of `RUN`.
"""

import functools
from typing import Any, NamedTuple

import llvmlite.binding
import numba
import numpy as np
from numba.extending import get_cython_function_address

from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.backend.vector.jit import compiled
from spdflow.kernels.spectra.shrinkage import gaussian_noise_over_gap, noise_over_gap

RUN = 32


def _routine(library: str, name: str, arguments: int) -> Any:
    """By name, since numba cannot cache code that holds an address."""
    llvmlite.binding.add_symbol(f"spdflow_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return numba.types.ExternalFunction(f"spdflow_{name}", numba.void(*[numba.intp] * arguments))


_DSYRK, _DTRSV, _DPOTRF = _routine("blas", "dsyrk", 10), _routine("blas", "dtrsv", 8), _routine("lapack", "dpotrf", 5)
_LOWER, _PLAIN = b"LN"  # Fortran's lower triangle is our upper one.


_compiled = functools.partial(compiled, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def _add_products(
    scatter: np.ndarray, rows: np.ndarray, count: int, sign: float, words: np.ndarray, numbers: np.ndarray
) -> None:
    """`words` and `numbers` hold Fortran's arguments, which go by address."""
    words[3], numbers[0], numbers[1] = count, sign, 1.0
    w, x = words.ctypes.data, numbers.ctypes.data
    _DSYRK(w, w + 4, w + 8, w + 12, x, rows.ctypes.data, w + 8, x + 8, scatter.ctypes.data, w + 8)


@_compiled
def _gather(
    spectra: np.ndarray,
    valid: np.ndarray,
    at: int,
    offsets: np.ndarray,
    origin: np.ndarray,
    rows: np.ndarray,
    total: np.ndarray,
    sign: float,
) -> int:
    count = 0
    for offset in offsets:
        if valid[at + offset]:
            for i in range(len(origin)):
                rows[count, i] = spectra[at + offset, i] - origin[i]
                total[i] += sign * rows[count, i]
            count += 1
    return count


@_compiled
def _fourth_sum(
    spectra: np.ndarray, valid: np.ndarray, at: int, ring: np.ndarray, mean: np.ndarray, weights: np.ndarray
) -> float:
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
def _correlate(scatter: np.ndarray, total: np.ndarray, n: int, scales: np.ndarray, out: np.ndarray) -> float:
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
def _factor(matrix: np.ndarray, intensity: float, words: np.ndarray) -> bool:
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
    spectra: np.ndarray, scored: np.ndarray, valid: np.ndarray, places: np.ndarray, ring: np.ndarray,
    entering: np.ndarray, leaving: np.ndarray, spare_variances: np.ndarray, signal: np.ndarray, given: float,
    out: np.ndarray,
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
            if not scored[at]:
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
                pair[1, i] = (signal[0, i] + signal[1, i] * mean[i]) * scales[i]
            gap, intensity = _correlate(scatter, total, n, scales, matrix), given
            if intensity < 0:
                fourth = _fourth_sum(spectra, valid, at, ring, mean, weights)
                intensity = noise_over_gap(n, fourth - gap * (n - 1) ** 2 / n, gap)
            if intensity < 1 and not _factor(matrix, intensity, words):
                intensity = max(gaussian_noise_over_gap(n, gap + p + p * p, gap), intensity, 1e-6)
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


class Ring(NamedTuple):
    radii: list[int]
    hole: list[int]
    along: int  # The axis that the sums run along.
    spare_variances: np.ndarray  # For a band that is constant in a ring.
    signal: np.ndarray  # What a target adds: the first row, and the second times the mean.
    intensity: float | None  # None for the analytic one.


def ring_products(
    spectra: np.ndarray, valid: np.ndarray, counted: np.ndarray, core: tuple[slice, ...], spec: Ring
) -> np.ndarray:
    """yᵀΣ⁻¹y, sᵀΣ⁻¹y and sᵀΣ⁻¹s for each pixel in the core of a block (..., band). NaN with no pixel or no ring.

    The `valid` pixels are scored, and those that are `counted` make the rings.
    """
    radii, hole, along, spare_variances, signal, intensity = spec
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
            padded, is_valid.ravel(), np.pad(counted, pad).ravel(), np.ascontiguousarray(places).reshape(out.shape[:2]),
            ring, np.setdiff1d(ring, before), np.setdiff1d(before, ring),
            np.array(spare_variances), np.array(signal, float),
            -1.0 if intensity is None else intensity, out,
        )  # fmt: skip
    return np.moveaxis(out.reshape(*places.shape, 3), -2, along)
