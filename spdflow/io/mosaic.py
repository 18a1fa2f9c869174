"""Images from several files on one grid and in one frame: stacked along a dim, or joined as a radar's powers."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read, Region, reader_of
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io.sources import lazy_array, sources_of
from spdflow.kernels.backend.packing import Packing
from spdflow.model.channels import gains, in_matrix_order
from spdflow.model.conventions import element_map
from spdflow.model.fields import as_field, mix
from spdflow.model.grids import chunks_for, lazy, pixel_dims, transposed, whole_along
from spdflow.model.placement import crs_of, index_to_world, length_unit, on_map, volume_coords
from spdflow.model.schema import (
    MOST_POWERS,
    NODATA_ATTRS,
    channels_of,
    element_names,
    float_type,
    form_of,
    is_a,
    nodata_of,
)
from spdflow.model.types import Chunks

Named = Mapping[str, xr.DataArray]  # By the name that a message would give.
_SLACK = 0.05  # Pixels.


class _Place(NamedTuple):
    """For each axis of the common grid: an image's own axis, its direction, and its index at the corner."""

    axes: list[int]
    signs: list[int]
    origins: list[int]


@dataclass(frozen=True, eq=False)
class _Member:
    """Reads a box of the common grid from one image. Outside the image it is NaN."""

    read: Read
    shape: tuple[int, ...]  # Its own.
    place: _Place
    nodata: float
    change: np.ndarray | None  # For `mix`.
    confidence: Read | None

    def fill(self, region: Region, out: np.ndarray) -> None:
        own, inside = [slice(0, n) for n in self.shape], []
        for part, axis, sign, origin in zip(region, *self.place, strict=False):
            low = origin + (part.start if sign > 0 else 1 - part.stop)
            own[axis] = slice(max(low, 0), min(low + part.stop - part.start, self.shape[axis]))
            start = own[axis].start - low if sign > 0 else origin - part.start + 1 - own[axis].stop
            inside.append(slice(start, start + own[axis].stop - own[axis].start))
        if any(part != slice(0, n) for part, n in zip(inside, out.shape, strict=False)):
            out[...] = np.nan
        if any(part.start >= part.stop for part in own):
            return
        block = self.read(tuple(own))
        block = block if math.isnan(self.nodata) else np.where(block == self.nodata, np.nan, block)
        if self.confidence is not None:
            block = np.where(self.confidence(tuple(own[:-1]))[..., None] >= 0.5, block, np.nan)
        block = block if self.change is None else mix(self.change, math.nan, block)
        block = block.transpose(*self.place.axes, *range(len(inside), block.ndim))
        out[tuple(inside)] = block[(*(slice(None, None, sign) for sign in self.place.signs), *region[len(inside) :])]


def _placed(name: str, image: xr.DataArray, first_name: str, first: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """`turn` and `shift`, which take the first image's indices to this one's. It may be flipped, swapped or moved."""
    dims, own, other = pixel_dims(first), index_to_world(image), index_to_world(first)
    turn, shift = np.eye(len(dims)), np.zeros(len(dims))
    if (
        form_of(image) != form_of(first)
        or image.dims != first.dims
        or image.shape[len(dims) :] != first.shape[len(dims) :]
    ):
        raise SpdflowError(f"{name} has the sizes {dict(image.sizes)}, and {first_name} has {dict(first.sizes)}.")
    if own is None or other is None:
        is_same = image.shape == first.shape and image.attrs.get("gcps") == first.attrs.get("gcps")
        if own or other or not is_same:
            raise SpdflowError(f"{name} has another size or place than {first_name}, and no grid to align it by.")
        return turn, shift
    if (crs := crs_of(image)) != (wanted := crs_of(first)):
        import pyproj

        if not crs or not wanted or not pyproj.CRS(crs).equals(wanted, ignore_axis_order=True):
            raise SpdflowError(f"{name} has another CRS than {first_name}. Warp it to that file's grid.")
    change, at = np.linalg.solve(own[1], other[1]), [dims.index(dim) for dim in own[0]]
    turn[np.ix_(at, at)], shift[at] = change[:-1, :-1], change[:-1, -1]
    error = np.abs(turn - turn.round()) @ (np.array(first.shape[: len(dims)]) - 1) + np.abs(shift - shift.round())
    if error.max() > _SLACK or not np.array_equal(turn.round() @ turn.round().T, np.eye(len(dims))):
        raise SpdflowError(
            f"{name} lies on another grid than {first_name}: its pixels differ in size or direction, or are shifted "
            f"by part of a pixel. {'Register' if own[0] == 'xyz' else 'Resample'} it to that file's grid."
        )
    return turn.round(), shift.round()


def _on_one_grid(images: Named, in_one_frame: bool) -> tuple[xr.DataArray, list[_Member]]:
    """The first image's grid, made large enough for all. Its values mean nothing."""
    images = {name: _values_last(image) for name, image in images.items()}
    (first_name, first), count = next(iter(images.items())), len(pixel_dims(next(iter(images.values()))))
    places, bounds = [], []
    for name, image in images.items():
        turn, shift = _placed(name, image, first_name, first)
        corners = (np.outer([0, 1], np.array(image.shape[:count]) - 1) - shift) @ turn
        bounds.append(np.sort(corners, axis=0))
        if (bounds[-1][1] < 0).any() or (bounds[-1][0] >= first.shape[:count]).any():
            raise SpdflowError(f"{name} does not overlap {first_name}. Is it of another place?")
        places.append((turn, shift))
    low, high = np.min(bounds, axis=(0, 1)).astype(int), np.max(bounds, axis=(0, 1)).astype(int)
    members = []
    for (name, image), (turn, shift) in zip(images.items(), places, strict=True):
        axes, origins = np.abs(turn).argmax(axis=0), (turn @ low + shift).astype(int)
        try:
            change = element_map(image, first) if in_one_frame and is_a(image, Form.FIELD) else None
        except SpdflowError as error:
            raise SpdflowError(f"{name} does not go with {first_name}. {error}") from error
        confidence = reader_of(lazy(image["confidence"])) if "confidence" in image.coords else None
        place = _Place(axes.tolist(), turn.sum(axis=0).astype(int).tolist(), origins[axes].tolist())
        members.append(_Member(reader_of(lazy(image)), image.shape, place, nodata_of(image), change, confidence))
    return _widened(first.drop_vars("confidence", errors="ignore"), low, high), members


def _values_last(image: xr.DataArray) -> xr.DataArray:
    return as_field(image) if is_a(image, Form.FIELD) else transposed(image, *pixel_dims(image), ...)


def _widened(image: xr.DataArray, low: np.ndarray, high: np.ndarray) -> xr.DataArray:
    dims, placed = pixel_dims(image), index_to_world(image)
    if placed is None or (not low.any() and tuple(high + 1) == image.shape[: len(dims)]):
        return image
    coords = {key: coord.variable for key, coord in image.coords.items() if not set(coord.dims) & set(dims)}
    blank = np.broadcast_to(np.float32(0), (*(high - low + 1), *image.shape[len(dims) :]))
    grid, (names, to_world) = xr.DataArray(blank, coords, image.dims, attrs=image.attrs), placed
    corner = np.array([*(low[dims.index(dim)] - 0.5 * (names == "xy") for dim in names), 1])
    to_world[:, -1] = to_world @ corner
    if names == "xy":
        return on_map(grid, {"transform": to_world[:2].ravel().tolist()})
    grid = grid.assign_coords(volume_coords(to_world, [grid.sizes[dim] for dim in names], length_unit(image)))
    grid.attrs = {key: value for key, value in grid.attrs.items() if key != "nifti"} | {"affine": to_world.tolist()}
    return grid


def _lazy(
    read: Callable[[np.dtype, Region], np.ndarray], sizes: Mapping, images: Named, grid: xr.DataArray, chunks: Chunks
) -> xr.DataArray:
    dtype = np.result_type(
        *(each.dtype if each.dtype.kind == "c" else float_type(each.dtype) for each in images.values())
    )
    paths = list(dict.fromkeys(path for image in images.values() for path in sorted(sources_of(image))))
    array = lazy_array(functools.partial(read, dtype), sizes, dtype, paths, chunks, is_watched=False)
    attrs = {key: value for key, value in grid.attrs.items() if key not in (*NODATA_ATTRS, "notes")}
    coords = {key: c.variable for key, c in grid.coords.items() if all(c.sizes[d] == sizes[d] for d in c.dims)}
    return array.assign_coords(coords).assign_attrs(attrs).rename(grid.name)


def stacked(images: Named, labels: xr.Variable, chunks: Chunks, stored: Sequence[int] | None) -> xr.DataArray:
    """Along the dim of `labels`, which comes first. By default a chunk holds the whole stack for its pixels."""
    (dim,), (grid, members) = labels.dims, _on_one_grid(images, True)
    if dim in grid.dims:
        raise SpdflowError(f"{next(iter(images))} has a dim {dim} already. Stack along another.")
    sizes, itemsize = {dim: len(members), **grid.sizes}, max(image.dtype.itemsize for image in images.values())
    if isinstance(chunks, str):
        chunks = whole_along(sizes, itemsize, dim, stored if stored and len(stored) == grid.ndim else None)
    elif not isinstance(chunks, Mapping) and np.size(chunks) in (1, len(pixel_dims(grid))):
        chunks = (-1, *chunks_for(grid.sizes, itemsize, chunks))
    array = _lazy(functools.partial(_read_stack, members), sizes, images, grid, chunks).assign_coords({dim: labels})
    array.attrs.pop("acquired", None)
    return array


def _read_stack(members: list[_Member], dtype: np.dtype, region: Region) -> np.ndarray:
    out = np.empty([part.stop - part.start for part in region], dtype)
    for member, layer in zip(members[region[0]], out, strict=True):
        member.fill(region[1:], layer)
    return out


def joined(powers: Named, chunks: Chunks) -> xr.DataArray:
    """Fields of one power each, as one with the diagonal of their covariance."""
    names = [name for image in powers.values() for name in channels_of(image)]
    if len(powers) > MOST_POWERS:
        raise SpdflowError(f"There are {len(powers)} powers in a pixel, and the limit is {MOST_POWERS}.")
    ordered = in_matrix_order(names) if len(names) == len(powers) else []
    keys = [list(powers)[names.index(name)] for name in ordered] or list(powers)
    grid, members = _on_one_grid({key: powers[key] for key in keys}, False)
    read = functools.partial(_read_powers, members, np.square(gains(ordered) or [1] * len(keys)).round())
    array = _lazy(read, {**grid.sizes, "element": len(keys)}, powers, grid, chunks)
    array.attrs.pop("channels", None)
    array.attrs |= {"channels": " ".join(ordered)} if ordered else {}
    return array.assign_coords(element=element_names(Packing.of_diagonal(len(keys))))


def _read_powers(members: list[_Member], factors: np.ndarray, dtype: np.dtype, region: Region) -> np.ndarray:
    out = np.empty([part.stop - part.start for part in region], dtype)
    for e, member in enumerate(members[region[-1]]):
        member.fill((*region[:-1], slice(0, 1)), out[..., e : e + 1])
    return out if (factors == 1).all() else out * factors[region[-1]].astype(dtype)
