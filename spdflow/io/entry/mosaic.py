"""Images from several files as one lazy array: each is a box in it, placed by its own grid."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import map_pixels, overlap
from spdflow.blocks.recipes import Read, Region, files_read_by, reader_of, recipe_of
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io.sources import lazy_array
from spdflow.model.arrays import lazy, stack_chunks, transposed
from spdflow.model.conventions import element_map
from spdflow.model.dims import VALUE_DIMS, pixel_dims
from spdflow.model.fields import as_field, mixed
from spdflow.model.placement.georeference import georeference_of
from spdflow.model.placement.grids import Grid, grid_of, oriented
from spdflow.model.scene import is_confident
from spdflow.model.schema import float_type, form_of, is_a
from spdflow.model.types import Chunks

_SPARSEST = 1000  # A mosaic's area over that of its files. A diagonal strip of so many tiles would reach it.
_SAME_WAVELENGTH = 2e-3  # Relative. A sensor's bands drift by less between dates.
_MOST_SHARED = 0.5  # Of a file's data. Files that hold different values over more than this are not tiles.
_PAIRS_CHECKED, _PLACES, _PATCH = 20, 3, 16  # The largest overlaps are compared at 3×3 patches of this side.


class Tile(NamedTuple):
    """An image, and where it goes in the whole besides its place on the grid."""

    name: str
    image: xr.DataArray
    step: int = 0  # Along the stack.
    channel: int = 0
    time: np.datetime64 | None = None


class NotTilesError(SpdflowError):
    """Two files hold the same pixels."""


@dataclass(frozen=True, eq=False)
class _Box:
    """A tile on the common grid. The whole has the axes (step, *the image's, channel)."""

    read: Read
    corner: tuple[int, ...]
    shape: tuple[int, ...]

    def values(self, region: Region) -> tuple[np.ndarray, Region]:
        """Return what it holds of a region of the whole, and where in the region that lies."""
        own, inside = overlap(region, self.corner, self.shape)
        return self.read(own[1:-1])[None, ..., None], inside


@dataclass(frozen=True, eq=False)
class _Reader:
    boxes: list[_Box]
    bounds: np.ndarray  # (boxes, start and stop, axes).
    dtype: np.dtype
    absent: tuple[int, ...]  # Those of the step's and the channel's axes that the result lacks.
    values: int | None  # How many a pixel has, if the images have a dim of them.
    is_mosaic: bool

    def __call__(self, region: Region) -> np.ndarray:
        wanted = [slice(0, 1)] * (0 in self.absent) + list(region) + [slice(0, 1)] * (-1 in self.absent)
        read = list(wanted)
        if self.is_mosaic and self.values:  # All of a pixel's values decide whether it is missing.
            read[-2] = slice(0, self.values)
        starts, stops = np.array([(part.start, part.stop) for part in read]).T
        out = np.full(stops - starts, np.nan, self.dtype)
        touched = np.flatnonzero(((self.bounds[:, 0] < stops) & (self.bounds[:, 1] > starts)).all(axis=1))
        for index in touched:
            block, inside = self.boxes[index].values(tuple(read))
            if self.is_mosaic:
                fill_gaps(out[inside], block, -2 if self.values else None)
            else:
                out[inside] = block
        return (out if read == wanted else out[..., wanted[-2], :]).squeeze(self.absent)


def fill_gaps(target: np.ndarray, block: np.ndarray, axis: int | None) -> None:
    """Copy a block into the pixels that `target` misses. A pixel's values lie along `axis`."""
    np.copyto(target, block, where=~_is_present(target, axis) & ~np.isnan(block))


def _is_present(block: np.ndarray, axis: int | None) -> np.ndarray:
    """A border of zeros must not hide a neighbor's data."""
    present = np.isfinite(block) & (block != 0)
    return present if axis is None else present.any(axis=axis, keepdims=True)


def joined(
    tiles: Sequence[Tile],
    labels: xr.Variable | None,
    channels: int | None,
    chunks: Chunks,
    stored: Sequence[int] | None,
) -> xr.DataArray:
    """Return the tiles on one grid that holds them all, and in one frame. It is NaN where there is no tile.

    `labels` are those of a stack, whose dim comes first. With `channels`, the tiles are maps, and become bands.
    """
    tiles = sorted((tile._replace(image=_values_last(tile.image)) for tile in tiles), key=_precedence)
    first = tiles[0]
    grid = grid_of(first.image)
    boxes = [_box(tile, first, grid) for tile in tiles]
    bounds = np.array([(box.corner, np.add(box.corner, box.shape)) for box in boxes])
    _check_places(tiles, boxes, bounds)
    low = np.array([0, *bounds[:, 0, 1:-1].min(axis=0), 0])
    bounds -= low
    boxes = [replace(box, corner=tuple(start.tolist())) for box, start in zip(boxes, bounds[:, 0], strict=True)]
    like = _widened(first.image, grid, corner=low[1:-1], shape=bounds[:, 1, 1:-1].max(axis=0))

    sizes = dict(like.sizes) | ({"band": channels} if channels else {})
    dtypes = [tile.image.dtype for tile in tiles]
    dtype = np.result_type(*{each if each.kind == "c" else float_type(each) for each in dtypes})
    reader = _Reader(
        boxes,
        bounds,
        dtype,
        absent=(0,) * (labels is None) + (-1,) * (not channels),
        values=like.shape[-1] if like.dims[-1] in VALUE_DIMS else None,
        is_mosaic=len({(tile.step, tile.channel) for tile in tiles}) < len(tiles),
    )
    stored = stored and [*stored, 1][: len(sizes)]
    if labels is not None:
        if labels.dims[0] in sizes:
            raise SpdflowError(f"{first.name} has a dim {labels.dims[0]} already. Stack along another.")
        chunks = stack_chunks(dict(labels.sizes) | sizes, dtype.itemsize, chunks, stored)
        sizes, stored = dict(labels.sizes) | sizes, None
    paths = sorted(set().union(*(files_read_by(tile.image) for tile in tiles)))
    recipes = [recipe_of(tile.image.data) for tile in tiles if tile.image.chunks is not None]
    resident = max((recipe.resident for recipe in recipes if recipe), default=0)
    array = lazy_array(reader, sizes, dtype, paths, chunks, stored, is_watched=False, resident=resident)
    array = array.assign_coords(like.coords.variables).assign_attrs(like.attrs).rename(like.name)
    array.attrs.pop("notes", None)
    if "bbl" in like.coords:
        good = [tile.image["bbl"].values for tile in tiles if "bbl" in tile.image.coords]
        array.coords["bbl"] = ("band", np.all(good, axis=0))
    if labels is None:
        return array
    array.attrs.pop("acquired", None)
    return array.assign_coords({labels.dims[0]: labels})


def _precedence(tile: Tile) -> tuple[object, ...]:
    """Where tiles overlap, the earliest is taken, and then the one nearest the top left, whatever their names."""
    transform = georeference_of(tile.image).transform or [0.0] * 6
    return tile.step, tile.channel, str(tile.time), -transform[5], transform[2], tile.image.shape


def _values_last(image: xr.DataArray) -> xr.DataArray:
    if not is_a(image, Form.FIELD):
        return transposed(image, *pixel_dims(image), ...)
    field = as_field(image)
    if "confidence" not in field.coords:
        return field
    data = lazy(field)
    confident = lazy(is_confident(field), data.chunks[:-1])
    data = map_pixels(_where_confident, [data, confident], data.shape[-1], float_type(data.dtype))
    return field.copy(data=data, deep=False).drop_vars("confidence")


def _where_confident(block: np.ndarray, is_confident: np.ndarray) -> np.ndarray:
    return np.where(is_confident[..., None], block, np.float32(np.nan))


def _box(tile: Tile, first: Tile, grid: Grid | None) -> _Box:
    """Turn a tile to the first one's axes and frame."""
    image, starts = tile.image, {}
    if grid is not None:
        image, corner = oriented(image, grid, what=tile.name, other=first.name)
        starts = dict(zip(grid.dims, corner, strict=True))
    elif grid_of(image) or image.shape != first.image.shape or georeference_of(image) != georeference_of(first.image):
        raise SpdflowError(f"{tile.name} has another size or place than {first.name}, and no grid to align it by.")
    rest, first_rest = ({dim: n for dim, n in each.sizes.items() if dim not in starts} for each in (image, first.image))
    if form_of(image) != form_of(first.image) or rest != first_rest:
        raise SpdflowError(
            f"{tile.name} has the sizes {dict(tile.image.sizes)}, and {first.name} has {dict(first.image.sizes)}."
        )
    _check_labels(tile, first, [dim for dim in rest if grid is not None or dim == "band"])
    image = transposed(image.squeeze([dim for dim in starts if dim not in first.image.dims]), *first.image.dims)
    data = lazy(image)
    if is_a(image, Form.FIELD):
        try:
            change = element_map(tile.image, first.image)
        except SpdflowError as error:
            raise SpdflowError(f"{tile.name} does not go with {first.name}. {error}") from error
        data = data if change is None else mixed(data, change)
    corner = [tile.step, *(starts.get(dim, 0) for dim in image.dims), tile.channel]
    return _Box(reader_of(data), tuple(corner), (1, *image.shape, 1))


def _check_labels(tile: Tile, first: Tile, dims: Sequence[Hashable]) -> None:
    """Refuse a tile whose wavelengths, gradients or dates differ, or whose bands are in another order."""
    for name, coord in first.image.coords.variables.items():
        own = tile.image.coords.variables.get(name)
        if own is None or name == "bbl" or coord.ndim != 1 or coord.dims[0] not in dims or own.equals(coord):
            continue
        if coord.dtype.kind == own.dtype.kind == "f":
            is_same = np.allclose(own.values, coord.values, rtol=_SAME_WAVELENGTH, equal_nan=True)
        else:  # Bands may well be named for their date.
            is_same = coord.dims == ("band",) and set(own.values.tolist()) != set(coord.values.tolist())
        if not is_same:
            raise SpdflowError(f"{tile.name} does not go with {first.name}: its coordinate {name} differs.")


def _check_places(tiles: Sequence[Tile], boxes: Sequence[_Box], bounds: np.ndarray) -> None:
    """Refuse tiles that repeat each other or lie far apart, and a member of a stack that lies elsewhere."""
    cells, steps = defaultdict(list), defaultdict(list)
    for index, tile in enumerate(tiles):
        cells[tile.step, tile.channel].append(index)
        steps[tile.step if tiles[-1].step else tile.channel].append(index)
    for cell in cells.values():
        _check_overlaps([tiles[i] for i in cell], [boxes[i] for i in cell], bounds[cell])
    starts = np.array([bounds[own, 0, 1:-1].min(axis=0) for own in steps.values()])
    stops = np.array([bounds[own, 1, 1:-1].max(axis=0) for own in steps.values()])
    if not (starts.max(axis=0) < stops.min(axis=0)).all():
        for own, start, stop in reversed(list(zip(steps.values(), starts, stops, strict=True))):
            if np.count_nonzero(((starts < stop) & (stops > start)).all(axis=1)) < 2:
                raise SpdflowError(f"{tiles[own[0]].name} does not overlap the other files. Is it of another place?")
    covered = sum(math.prod(box.shape) for box in boxes)
    if math.prod((stops.max(axis=0) - starts.min(axis=0)).tolist()) > _SPARSEST * covered:
        raise SpdflowError(f"{tiles[0].name} and {tiles[-1].name} lie too far apart to be tiles of one scene.")


def _check_overlaps(tiles: Sequence[Tile], boxes: Sequence[_Box], bounds: np.ndarray) -> None:
    """Slices of one pass may overlap as they like. Other tiles must agree wherever they share much."""
    sizes = np.prod(bounds[:, 1] - bounds[:, 0], axis=1, dtype=float)
    pairs = []
    for later in range(1, len(tiles)):
        starts = np.maximum(bounds[:later, 0], bounds[later, 0])
        stops = np.minimum(bounds[:later, 1], bounds[later, 1])
        shares = np.prod(np.maximum(stops - starts, 0), axis=1) / np.minimum(sizes[:later], sizes[later])
        earlier = int(shares.argmax())
        if shares[earlier] > _MOST_SHARED and tiles[earlier].time == tiles[later].time:
            pairs.append((shares[earlier], earlier, later, starts[earlier], stops[earlier]))
    for share, earlier, later, start, stop in sorted(pairs, key=lambda pair: -pair[0])[:_PAIRS_CHECKED]:
        a, b = (_sample(boxes[index], start, stop) for index in (earlier, later))
        in_a, in_b = _is_present(a, None), _is_present(b, None)
        is_repeat = np.array_equal(bounds[earlier], bounds[later])
        clashes = in_a & in_b & (is_repeat | ~np.isclose(a, b, rtol=1e-3, atol=0))
        is_empty = is_repeat and not (in_a | in_b).any()
        if is_empty or share * np.count_nonzero(clashes) > _MOST_SHARED * max(min(in_a.sum(), in_b.sum()), 1):
            raise NotTilesError(f"{tiles[earlier].name} and {tiles[later].name} hold the same pixels")


def _sample(box: _Box, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return values from all over a region of the whole."""
    spans = []
    for first, last in zip(start.tolist(), stop.tolist(), strict=True):
        middles = first + (np.arange(_PLACES) + 0.5) / _PLACES * (last - first)
        patches = [slice(at, at + _PATCH) for at in (middles - _PATCH / 2).astype(int).tolist()]
        spans.append(patches if last - first > _PLACES * _PATCH else [slice(first, last)])
    return np.concatenate([box.values(region)[0].ravel() for region in itertools.product(*spans)])


def _widened(image: xr.DataArray, grid: Grid | None, corner: np.ndarray, shape: np.ndarray) -> xr.DataArray:
    """Return an array on the grid that holds all the tiles. Its values mean nothing."""
    if grid is None or tuple(shape) == image.shape:
        return image
    coords = {key: coord.variable for key, coord in image.coords.items() if not set(coord.dims) & set(grid.dims)}
    blank = xr.DataArray(np.broadcast_to(np.float32(0), shape), coords, image.dims, image.name, image.attrs)
    starts = dict(zip(image.dims, corner.tolist(), strict=True))
    window = grid.window([starts.get(dim, 0) for dim in grid.dims], [blank.sizes.get(dim, 1) for dim in grid.dims])
    return window.place(blank)
