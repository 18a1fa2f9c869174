"""A block laid out for window kernels: graded, padded, and with each element of neighbouring pixels side by side."""

import math
import threading
import weakref
from typing import Any

import numpy as np

from spdflow.kernels.averages import Average
from spdflow.kernels.flow import Value, where
from spdflow.kernels.launch import Pixels, launch, spare
from spdflow.kernels.screen import MISSING, UNUSABLE, USABLE, Rule, grade

GRADE, LOGDET, POWER, ELEMENTS = range(4)

_LAST = threading.local()
_MOST_KEPT = 2**26  # Bytes.


def flat_positions(shape: tuple[int, ...], strides: np.ndarray, start: int = 0) -> np.ndarray:
    """Where each point of a grid lies in a flat array."""
    return np.tensordot(strides, np.indices(shape), 1).astype(np.int64).ravel() + start


def pixel_strides(shape: tuple[int, ...]) -> np.ndarray:
    return np.cumprod([1, *shape[:0:-1]], dtype=np.int64)[::-1]


class Planes:
    """Rows of pixels along axis `along`. Each row is stored once for each plane, `width` entries apart.

    The padding is graded as missing, which is how a window gets cut at the border.
    """

    def __init__(
        self,
        block: np.ndarray,
        mask: np.ndarray | None,
        rule: Rule,
        average: Average,
        pad: np.ndarray,
        along: int,
        dtype: Any = float,
    ) -> None:
        shape = block.shape[:-1]
        across = [axis for axis in range(len(shape)) if axis != along]
        padded = np.array(shape) + pad.sum(axis=1)
        self.width = int(padded[along]) + spare(rule.packing)
        self.array = _buffer((*padded[across], ELEMENTS + rule.packing.size, self.width), dtype)
        # The padding holds the identity, since a weight of zero does not cancel a NaN.
        blank = np.zeros((ELEMENTS + rule.packing.size, 1), dtype)
        blank[[ELEMENTS + e for e in rule.packing.diagonal]] = 1.0
        for position, axis in [*enumerate(across), (len(shape), along)]:
            for side in slice(pad[axis, 0]), slice(pad[axis, 0] + shape[axis], None):
                self.array[(*[slice(None)] * position, side)] = blank
        self.strides = np.ones(len(shape), np.int64)
        self.strides[across] = np.array(self.array.strides[:-2]) // self.array.itemsize
        self.origin = int(pad[:, 0] @ self.strides)

        rows, source = tuple(shape[axis] for axis in across), pixel_strides(shape)
        source_rows = flat_positions(rows, source[across])
        launch(
            _lay_out, rule.packing, (source_rows.size, shape[along]),
            block, source_rows, int(source[along]), *_mask_arguments(mask),
            self.array, flat_positions(rows, self.strides[across], self.origin), self.width, *rule.arguments(),
            strict=rule.strict, enter=average.enter, takes_unusable=average.takes_unusable,
        )  # fmt: skip


def _buffer(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array in this thread's last buffer, if that is free: new memory is slow to fetch."""
    size, buffer = math.prod(shape) * np.dtype(dtype).itemsize, getattr(_LAST, "buffer", None)
    if buffer is None or buffer.size < size or _LAST.user() is not None:
        buffer = np.empty(size, np.uint8)
    array = np.ndarray(shape, dtype, buffer)
    if size <= _MOST_KEPT:
        _LAST.buffer, _LAST.user = buffer, weakref.ref(array)
    return array


def _mask_arguments(mask: np.ndarray | None) -> tuple[np.ndarray, int]:
    """A mask and its stride. Without one, every pixel reads the same 1."""
    return (np.ones(1, np.uint8), 0) if mask is None else (mask.astype(np.uint8), 1)


def _lay_out(
    pixels: Pixels, block: Any, source_rows: Any, stride: Any, mask: Any, mask_stride: Any,
    planes: Any, rows: Any, width: Any, epsilon: Value, nodata: Value, diffusivity: Value,
    *, strict: bool, enter: Any, takes_unusable: bool,
) -> None:  # fmt: skip
    source, here = source_rows[pixels.row] + pixels.at * stride, rows[pixels.row] + pixels.column
    matrix = pixels.load(block, source * pixels.packing.size)
    included = pixels.inside & (mask[source * mask_stride] > 0.0)
    grades = where(included, grade(matrix, epsilon, nodata, diffusivity, strict), float(MISSING))
    kept = where(grades >= (UNUSABLE if takes_unusable else USABLE), matrix, pixels.identity)
    planes[here + width * GRADE] = grades
    planes[here + width * LOGDET] = where(grades == USABLE, kept.logdet(), 0.0)
    planes[here + width * POWER] = where(grades > MISSING, matrix.trace(), 0.0)
    enter(kept).store(planes, here + width * ELEMENTS, width)
