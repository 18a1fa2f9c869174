"""A filter of several passes over one block, each reading the planes that the one before it wrote."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from spdflow.kernels.backend.arguments import Array, Position
from spdflow.kernels.backend.flow import Value, fold, when, where
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.lanes import DOUBLE, SINGLE, Precision
from spdflow.kernels.matrix.validity import MISSING, USABLE, Rule, clipped, is_definite
from spdflow.kernels.window.planes import VALIDITY, Box, Pixel, PlaneRows, Planes, Rows, Site, lane_axis
from spdflow.kernels.window.status import Status
from spdflow.kernels.window.taps import Taps

T = TypeVar("T")

# The planes that every filter has. WEIGHT is 1 for data and otherwise 0. DATA is the first of a matrix's.
STATUS, WEIGHT, DATA = range(VALIDITY + 1, VALIDITY + 4)
_MOST_PIXELS = 2**19  # A larger core is filtered in parts, since its planes take many times its memory.
_RANGE = 1e9  # A matrix further than this from the scene's unit would overflow single precision.


class Around(NamedTuple):
    """`Taps` in the planes."""

    offsets: Array
    weights: Array
    samples: Position

    def fold(self, site: Site, add: Callable[[T, Site, Value], T], start: T) -> T:
        """`total = add(total, neighbor, its tap's weight)`, for each tap."""
        return fold(self.samples, lambda k, total: add(total, site.moved(self.offsets[k]), self.weights[k]), start)


def precision_for(dtype: np.dtype, packing: Packing) -> Precision:
    return SINGLE if dtype == np.float32 and packing.is_small else DOUBLE


class Canvas:
    """A block in planes. Each pass covers the core, and only as much of the halo as later passes will read."""

    def __init__(self, block: np.ndarray, core: tuple[slice, ...], denoiser: "Reader", planes: int) -> None:
        self._shape, self.packing = np.array(block.shape[:-1]), denoiser.rule.packing
        self._first, self._end, _ = np.array([p.indices(n) for p, n in zip(core, self._shape, strict=True)]).T
        reaches = np.array([taps.depth for taps in denoiser.reads])
        self.halo, self._along = reaches.sum(axis=0), lane_axis(self._end - self._first)
        self._precision = precision_for(block.dtype, self.packing)
        blank, pad = np.zeros(planes, self._precision.info.dtype), reaches.max(axis=0)[:, None].repeat(2, axis=1)
        self.planes = Planes(Box.whole(self._shape, self._along), pad, blank, self.packing)

    @property
    def box(self) -> Box:
        return self.box_with(self.halo)

    def box_with(self, halo: np.ndarray) -> Box:
        first, end = np.maximum(self._first - halo, 0), np.minimum(self._end + halo, self._shape)
        return Box(first, end - first, np.ones_like(first), self._along)

    def around(self, taps: Taps) -> Around:
        weights = taps.weights.astype(self.planes.array.dtype)
        return Around(taps.offsets @ self.planes.strides, weights, len(weights))

    def run(self, kernel: Callable[..., None], reads: Taps | None, uses: Sequence[int], *records: object) -> None:
        """Call `kernel(site, *records)` for each pixel. It reads no further than `reads`, and `uses` those planes."""
        reach = np.array(reads.depth if reads else [0] * len(self.halo))
        self.halo, planes = self.halo - reach, self.planes
        ahead = _Ahead(int(reach @ planes.strides) + planes.row, np.array([WEIGHT, *uses], np.int64), 1 + len(uses))
        box = self.box
        launch(_on_sites, self.packing, box.shape, planes.rows(box), ahead, kernel, records, precision=self._precision)


class _Ahead(NamedTuple):
    """What the next row will be the first to touch. The processor does not foresee so many planes by itself."""

    offset: Position
    planes: Array
    total: Position


def _on_sites(pixels: Pixels, planes: PlaneRows, ahead: _Ahead, kernel: Callable[..., None], records: tuple) -> None:
    site = planes.site(pixels)
    if pixels.packing.is_small:
        fold(ahead.total, lambda k, _: site.moved(ahead.offset).prefetch(ahead.planes[k]), None)
    kernel(site, *records)


def span(plane: int, count: int) -> range:
    return range(plane, plane + count)


def read_planes(site: Site, first: Position, count: int) -> tuple[Value, ...]:
    return tuple(site[first + i] for i in range(count))


def write_planes(site: Site, first: Position, values: tuple[Value, ...]) -> None:
    for i, value in enumerate(values):
        site[first + i] = value


class Reader(Protocol):
    """What a `Canvas` is laid out for."""

    @property
    def rule(self) -> Rule: ...

    @property
    def reads(self) -> list[Taps]:
        """The widest taps of each pass."""


class Denoiser(Reader, Protocol):
    """All that decides a pixel's result, besides the pixels round it."""

    @property
    def unit(self) -> np.ndarray | float:
        """A number, or a packed matrix, that is typical of the scene. The planes hold matrices relative to it."""

    def filter(self, block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...]) -> tuple[Canvas, int]:
        """The canvas after the last pass, and the first plane of the result. A hole that stays unfilled holds zeros."""


def depth(denoiser: Denoiser) -> list[int]:
    return np.sum([taps.depth for taps in denoiser.reads], axis=0).tolist()


def denoise_block(
    block: np.ndarray, mask: np.ndarray | None, core: tuple[slice, ...], denoiser: Denoiser, with_status: bool
) -> np.ndarray:
    """Filter the `core` of a block (..., element) that includes its halo. The status may follow as one more element."""
    parts = [range(n)[part] for n, part in zip(block.shape, core, strict=False)]
    if math.prod(map(len, parts)) <= _MOST_PIXELS:
        canvas, result = denoiser.filter(block, mask, core)
        return finished(canvas, result, block, denoiser, with_status)
    unfiltered = [axis for axis, reach in enumerate(depth(denoiser)) if not reach and len(parts[axis]) > 1]
    axis = max(unfiltered or range(len(parts)), key=lambda axis: len(parts[axis]))
    middle = parts[axis].start + len(parts[axis]) // 2
    halves = []
    for half in slice(parts[axis].start, middle), slice(middle, parts[axis].stop):
        wider, inner = with_halo((*core[:axis], half, *core[axis + 1 :]), depth(denoiser), block.shape[:-1])
        halves.append(denoise_block(block[wider], None if mask is None else mask[wider], inner, denoiser, with_status))
    return np.concatenate(halves, axis)


def with_halo(
    core: tuple[slice, ...], halo: Sequence[int], shape: Sequence[int]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Return a core with as much of a halo as a block has, and where the core lies in that."""
    wider = []
    inner = []
    for part, reach, length in zip(core, halo, shape, strict=True):
        start, stop, _ = part.indices(length)
        first = max(start - reach, 0)
        wider.append(slice(first, min(stop + reach, length)))
        inner.append(slice(start - first, stop - first))
    return tuple(wider), tuple(inner)


def finished(canvas: Canvas, result: int, block: np.ndarray, denoiser: Denoiser, with_status: bool) -> np.ndarray:
    """Return the core of the planes from `result` on. A pixel that the filter left alone is as `block` has it."""
    box, rule = canvas.box, denoiser.rule
    out = np.empty((*box.size, rule.packing.size + with_status), block.dtype)
    target = Box.whole(box.size, box.along).rows(out)
    ending = _Ending(result, denoiser.unit, rule.epsilon, with_status)
    launch(_finish, rule.packing, box.shape, box.rows(block), canvas.planes.rows(box), ending, target)
    return out


def _is_matrix(unit: Array | Value) -> bool:
    return hasattr(unit, "__getitem__")


def relative(pixels: Pixels, matrix: Matrix, unit: Array | Value) -> Matrix:
    return pixels.load(unit, 0).whitener().whiten(matrix) if _is_matrix(unit) else matrix * (1.0 / unit)


def is_nearly_definite(matrix: Matrix) -> Value:
    """Whether no eigenvalue is further below zero than their mean is above it. Noise does that much, and no more."""
    return is_definite(matrix + matrix.trace() * (1 / matrix.n), 0.0)


class Verdict(NamedTuple):
    """What a filter makes of a pixel that is present."""

    matrix: Matrix  # Relative to the unit.
    is_hole: Value  # It says nothing, and is filled from its neighbors.
    is_clipped: Value
    is_aside: Value  # It is no measurement, and stays as it is.


def admit(site: Site, pixel: Pixel, verdict: Verdict) -> Matrix:
    """Write the planes that every filter has, and return the matrix that they hold."""
    present, power = pixel.validity > MISSING, verdict.matrix.trace()
    is_hole = (present & verdict.is_hole) | (pixel.is_masked_in & ~present)
    is_data = present & ~is_hole & ~verdict.is_aside & (power < _RANGE) & (power > 1 / _RANGE)
    status = where(is_hole | verdict.is_clipped, float(Status.FILLED), float(Status.FINE))
    site[STATUS] = where(present | is_hole, where(is_data | is_hole, status, float(Status.FINE)), float(Status.MISSING))
    site[WEIGHT], matrix = where(is_data, (1.0, verdict.matrix), (0.0, site.pixels.identity * 0.0))
    site.put_matrix(DATA, matrix)
    return matrix


def is_hole(site: Site) -> Value:
    return (site[STATUS] == float(Status.FILLED)) & (site[WEIGHT] == 0.0)


def is_wanted(site: Site) -> Value:
    return (site[WEIGHT] > 0.0) | (site[STATUS] == float(Status.FILLED))


class _Ending(NamedTuple):
    result: Position
    unit: Array | Value
    epsilon: Value
    with_status: bool


def _finish(pixels: Pixels, source: Rows, planes: PlaneRows, ending: _Ending, out: Rows) -> None:
    site, unit = planes.site(pixels), ending.unit
    result = site.matrix(ending.result)
    found, present = is_wanted(site) & (result.trace() > 0.0), site[VALIDITY] > MISSING
    result = pixels.load(unit, 0).whitener().color(result) if _is_matrix(unit) else result * unit
    result = when(~found, lambda: pixels.load(source.array, source.at(pixels)), result)
    is_spoilt = where(found, ~is_definite(result, ending.epsilon), present & (site[VALIDITY] < USABLE))
    result = when(is_spoilt, lambda: clipped(result), result)
    # Adding zero turns −0 into +0: a finished lane can change that sign while it waits for the others.
    where(found | is_spoilt, result.like([part + 0.0 for part in result.parts]), result).store(
        out.array, out.at(pixels)
    )
    if ending.with_status:
        out.array[out.at(pixels) + pixels.packing.size] = where(found | present, site[STATUS], float(Status.MISSING))
