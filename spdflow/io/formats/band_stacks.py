"""A stack of images as the bands of one image: all of the first date's, then all of the second's, and so on.

The stack is never reshaped to be written. Each of its own chunks goes whole to its place in the file, so it is computed
once, however many dates it holds.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read, Region, files_read_by, reader_of
from spdflow.errors import SpdflowError
from spdflow.io.formats.layers import Marks, Spelling, lone_dims
from spdflow.io.sources import MOST_BANDS, lazy_array
from spdflow.io.writing import image_axes
from spdflow.model.arrays import stack_chunks
from spdflow.model.dims import labels_along, pixel_dims, roles_of
from spdflow.model.types import Chunks

_BANDS_PER_READ = 32  # GDAL keeps every tile that a read touches until the file is closed.
_TEXT = "text"
_UNLABELED = "none"


class Layout(NamedTuple):
    """How an array with `band` last lies in a file of one image."""

    image: xr.DataArray  # The first of the stack, which has the place and the attributes of all.
    rows: int  # These three are axes of the array.
    columns: int
    stack_axes: tuple[int, ...]  # At most one is longer than 1.
    bands: xr.Dataset  # The coordinates of the file's bands.
    shape: tuple[int, int, int]  # The file's rows, columns and bands.
    marks: Marks


def layout_of(array: xr.DataArray, marks: Marks, format_name: str, spelling: Spelling) -> Layout:
    """Lay out what `to_layers` gave. A stack of one, such as one date, is written as a plain image."""
    lone = lone_dims(array)
    dim = _stack_dim(array.squeeze(lone), format_name)
    stack_dims = lone if dim is None else [*lone, dim]
    image = array.isel(dict.fromkeys(stack_dims, 0))
    rows, columns = (image.dims[axis] for axis in image_axes(image, format_name))
    bands = xr.Dataset(coords={key: coord.variable for key, coord in array.coords.items() if coord.dims == ("band",)})
    count = array.sizes["band"]
    if dim is not None:
        marks = marks | _stack_marks(array, dim, own_names=marks.get("names") or _band_names(array))
        bands = bands.isel(band=np.tile(np.arange(count), array.sizes[dim]), missing_dims="ignore")
        bands = bands.assign_coords(band=_shown_names(marks, spelling))
        count *= array.sizes[dim]
        if count > MOST_BANDS:
            raise SpdflowError(f"This stack needs {count:,} bands, and the limit is {MOST_BANDS:,}. Save it as .zarr.")
    return Layout(
        image=image,
        rows=array.dims.index(rows),
        columns=array.dims.index(columns),
        stack_axes=tuple(map(array.dims.index, stack_dims)),
        bands=bands,
        shape=(array.sizes[rows], array.sizes[columns], count),
        marks=marks,
    )


def _stack_dim(array: xr.DataArray, format_name: str) -> Hashable | None:
    """Return the dim along which an array stacks 2-D images, or None if it is no such stack."""
    spatial = roles_of(array).spatial
    others = [dim for dim in pixel_dims(array) if dim not in spatial]
    if len(spatial) != 2 or not others:
        return None
    if len(others) > 1:
        raise SpdflowError(
            f"{format_name} holds a 2-D image or a stack of them along one dim, but this is stacked along "
            f"{' and '.join(map(str, others))}. Save it as .zarr."
        )
    return others[0]


def _band_names(array: xr.DataArray) -> list[str]:
    return list(map(str, array["band"].values)) if "band" in array.coords else []


def _stack_marks(array: xr.DataArray, dim: Hashable, own_names: list[str]) -> Marks:
    """Record a stack's dim and its exact labels, and the two parts of its bands' names."""
    labels = array[dim].values
    label_type = labels.dtype.name if labels.dtype.kind in "Mmiuf" else _TEXT
    exact = labels.astype(np.int64) if labels.dtype.kind == "m" else labels
    prefixes = labels_along(array, dim)
    if labels.dtype.kind in "iuf":  # A bare number would not say what it counts.
        prefixes = [f"{dim}_{prefix}" for prefix in prefixes]
    marks: Marks = {
        "stack": [str(dim), label_type if dim in array.coords else _UNLABELED],
        "labels": list(map(str, exact)),
        "prefixes": prefixes,
        "suffixes": own_names or [str(number + 1) for number in range(array.sizes["band"])],
    }
    return marks | ({"names": own_names} if own_names else {})


def _shown_names(marks: Marks, spelling: Spelling) -> list[str]:
    return [spelling(f"{prefix}_{suffix}") for prefix in marks["prefixes"] for suffix in marks["suffixes"]]


def is_edited_stack(marks: Marks, names: Sequence[str | None], spelling: Spelling) -> bool:
    """Say whether a stack's bands were picked, reordered or renamed since, so that its marks are no longer true."""
    return "stack" in marks and list(names) != _shown_names(marks, spelling)


def as_stack(
    array: xr.DataArray, marks: Marks, spelling: Spelling, chunks: Chunks, stored: Sequence[int] | None = None
) -> xr.DataArray:
    """Return a file's bands (y, x, band) as the stack (dim, y, x, band) that its marks describe, for `from_layers`."""
    dim, label_type = marks["stack"]
    count = len(marks["suffixes"])
    image = array.isel(band=slice(count)).drop_vars("band", errors="ignore")
    sizes = {dim: len(marks["labels"]), **image.sizes}
    stack = lazy_array(
        functools.partial(_read_stack, reader_of(array.data), count, array.dtype),
        sizes=sizes,
        dtype=array.dtype,
        paths=sorted(files_read_by(array)),
        chunks=stack_chunks(sizes, array.dtype.itemsize, chunks, stored),
        stored=(1, *stored) if stored else None,
        is_watched=False,
    )
    stack = stack.assign_coords(image.coords.variables).assign_attrs(image.attrs)
    if "names" in marks:
        stack = stack.assign_coords(band=list(map(spelling, marks["names"])))
    if label_type != _UNLABELED:
        stack = stack.assign_coords({dim: _labels(marks["labels"], label_type)})
    return stack


def _labels(texts: list[str], label_type: str) -> np.ndarray:
    labels = np.array(texts)
    if label_type.startswith("timedelta"):
        labels = labels.astype(np.int64)
    return labels if label_type == _TEXT else labels.astype(label_type)


def _read_stack(read_bands: Read, count: int, dtype: np.dtype, region: Region) -> np.ndarray:
    """Read a box of a stack whose images have `count` bands each, a few images at a time."""
    steps, rows, columns, wanted = region
    block = np.empty([part.stop - part.start for part in region], dtype)
    at_once = max(_BANDS_PER_READ // count, 1)
    for start in range(steps.start, steps.stop, at_once):
        stop = min(start + at_once, steps.stop)
        bands = read_bands((rows, columns, slice(start * count, stop * count)))
        images = bands.reshape(*bands.shape[:2], stop - start, count)[..., wanted]
        block[start - steps.start : stop - steps.start] = np.moveaxis(images, 2, 0)
    return block
