"""A block laid out for window kernels: checked, padded, and with each element of neighboring pixels side by side."""

import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.launch import Pixels, launch, spare
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.validity import MISSING, Rule, validity_in

VALIDITY = 0  # The first plane. What the others hold is up to the filter.

_LAST = threading.local()
_MOST_KEPT = 2**27  # Bytes.


class Rows(NamedTuple):
    """Where the pixels of a launch lie in a flat array: the start of each row, and the step along it."""

    array: Array
    starts: Array
    stride: Position

    def at(self, pixels: Pixels) -> Position:
        return self.starts[pixels.row] + pixels.at * self.stride


class Box(NamedTuple):
    """The pixels of a block that one launch covers, as rows along the axis `along`."""

    first: np.ndarray
    size: np.ndarray
    step: np.ndarray
    along: int

    @classmethod
    def whole(cls, shape: tuple[int, ...] | np.ndarray, along: int) -> "Box":
        return cls(np.zeros(len(shape), int), np.array(shape), np.ones(len(shape), int), along)

    @property
    def across(self) -> list[int]:
        return [axis for axis in range(len(self.size)) if axis != self.along]

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return int(self.size[self.across].prod()), int(self.size[self.along])

    def starts(self, strides: np.ndarray, origin: int = 0) -> np.ndarray:
        """Where each row begins in a flat array whose pixels lie `strides` apart."""
        starts = np.array([origin + self.first @ strides], np.int64)
        for axis in self.across:
            starts = (starts[:, None] + np.arange(self.size[axis]) * (strides[axis] * self.step[axis])).ravel()
        return starts

    def rows(self, array: np.ndarray) -> Rows:
        """In an array (..., values) of the block's shape."""
        strides = np.cumprod(array.shape[:0:-1], dtype=np.int64)[::-1]
        return Rows(array, self.starts(strides), int(strides[self.along]))


def lane_axis(size: np.ndarray) -> int:
    """The last axis is the quickest to read, unless it is so short that lanes would stand empty."""
    long_enough = np.flatnonzero(size >= 32)
    return int(long_enough[-1] if long_enough.size else size.argmax())


@dataclass
class Site:
    """One place in the planes for each pixel."""

    pixels: Pixels
    array: Array
    here: Position
    width: Position

    def moved(self, offset: Position) -> "Site":
        return Site(self.pixels, self.array, self.here + offset, self.width)

    def __getitem__(self, plane: Position) -> Value:
        return self.array[self.here + self.width * plane]

    def __setitem__(self, plane: Position, value: Value) -> None:
        self.array[self.here + self.width * plane] = value

    def prefetch(self, plane: Position) -> None:
        self.array.prefetch(self.here + self.width * plane)

    def matrix(self, plane: Position) -> Matrix:
        return self.pixels.load(self.array, self.here + self.width * plane, self.width)

    def put_matrix(self, plane: Position, matrix: Matrix) -> None:
        matrix.store(self.array, self.here + self.width * plane, self.width)


class PlaneRows(NamedTuple):
    """Where the pixels of a launch lie in the planes."""

    array: Array
    starts: Array
    width: Position

    def site(self, pixels: Pixels) -> Site:
        return Site(pixels, self.array, self.starts[pixels.row] + pixels.column, self.width)


class Pixel(NamedTuple):
    """As it is laid out."""

    matrix: Matrix
    validity: Value
    is_masked_in: Value  # Whether there is a mask, and it holds the pixel.


class Planes:
    """Rows of pixels along one axis. Each row is stored once for each plane, `width` entries apart.

    The padding holds `blank`, one value for each plane. It is checked as missing, which cuts a window at the border.
    """

    def __init__(self, box: Box, pad: np.ndarray, blank: np.ndarray, packing: Packing, is_brief: bool = True) -> None:
        """Planes that are brief take the memory of the last such, if those are gone."""
        padded, self.box = box.size + pad.sum(axis=1), box
        self.width = int(padded[box.along]) + spare(packing)
        allocate = _buffer if is_brief else np.empty
        self.array = allocate((*padded[box.across], len(blank), self.width), blank.dtype)
        for position, axis in [*enumerate(box.across), (len(padded), box.along)]:
            for side in slice(pad[axis, 0]), slice(pad[axis, 0] + box.size[axis], None):
                self.array[(*[slice(None)] * position, side)] = blank[:, None]
        self.row = len(blank) * self.width
        self.strides = np.ones(len(padded), np.int64)
        self.strides[box.across] = np.array(self.array.strides[:-2]) // self.array.itemsize
        self._inner = tuple(slice(pad[a, 0], pad[a, 0] + box.size[a]) for a in (*box.across, box.along))
        self._origin = int(pad[:, 0] @ self.strides)

    def rows(self, box: Box) -> PlaneRows:
        return PlaneRows(self.array, box.starts(self.strides, self._origin), self.width)

    def clear_spare(self, planes: slice) -> None:
        """Put zeros back past the end of each row, where the last lanes of a kernel have written."""
        self.array[..., planes, self._inner[-1].stop :] = 0

    def view(self, plane: int) -> np.ndarray:
        """Without the padding, and with the block's own axes."""
        return np.moveaxis(self.array[..., plane, :][self._inner], -1, self.box.along)

    def values(self, planes: list[int]) -> np.ndarray:
        """(planes, pixels), without the padding."""
        return np.array([self.array[..., plane, :][self._inner].ravel() for plane in planes])

    def lay_out(
        self,
        block: np.ndarray,
        mask: np.ndarray | None,
        rule: Rule,
        fill: Callable[..., None],
        *records: object,
        is_light: bool = False,
    ) -> None:
        """Check each pixel, and let `fill(site, pixel, *records)` write its other planes."""
        box = self.box
        # Without a mask, every pixel reads the same 2.
        everywhere = Rows(np.full(1, 2, np.uint8), np.zeros(box.shape[0], np.int64), 0)
        included = everywhere if mask is None else box.rows(mask.astype(np.uint8).reshape(*box.size, 1))
        launch(
            _lay_out,
            rule.packing,
            box.shape,
            box.rows(block),
            included,
            self.rows(box),
            rule,
            fill,
            records,
            is_light=is_light,
        )


def _buffer(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array in this thread's last buffer, if that is free: new memory is slow to fetch."""
    size, buffer = math.prod(shape) * np.dtype(dtype).itemsize, getattr(_LAST, "buffer", None)
    if buffer is None or buffer.size < size or _LAST.user() is not None:
        buffer = np.empty(size, np.uint8)
    array = np.ndarray(shape, dtype, buffer)
    if size <= _MOST_KEPT:
        _LAST.buffer, _LAST.user = buffer, weakref.ref(array)
    return array


def _lay_out(
    pixels: Pixels, block: Rows, mask: Rows, planes: PlaneRows, rule: Rule, fill: Callable[..., None], records: tuple
) -> None:
    matrix, site = pixels.load(block.array, block.at(pixels)), planes.site(pixels)
    marks = where(pixels.inside, mask.array[mask.at(pixels)], 0.0)
    site[VALIDITY] = validity = where(marks > 0.0, validity_in(matrix, rule), float(MISSING))
    fill(site, Pixel(matrix, validity, marks == 1.0), *records)
