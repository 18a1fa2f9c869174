"""`statistics`: a table of each map's mean and deviation in each region."""

import functools
import math

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from spdflow.analysis.features import features
from spdflow.blocks.pixels import with_last_axis
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.model.arrays import lazy, transposed
from spdflow.model.dims import default_dims, labels_along, pixel_dims, spatial_dims
from spdflow.model.maps import as_labels, as_mask
from spdflow.model.schema import form_of, is_a, notes_of
from spdflow.model.stacks import check_stacks
from spdflow.model.types import ArrayLike, MapLike
from spdflow.verbs import verb

_NOT_MEASURES = ("direction", "color")  # An axis has no mean of this kind.
_ROW_BYTES = 24  # A count, a mean and a sum of squares.


@verb
def statistics(data: ArrayLike, *, by: MapLike, mask: MapLike | None = None) -> pd.DataFrame:
    """Count, mean and standard deviation of each map in each region, in one pass.

    Parameters
    ----------
    data
        A map, a Dataset of maps, or a cube, whose bands are the maps. A field gives its usual `features`.
    by
        A label map, such as an atlas, with 0 for none. It may lack the dim of a stack.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A DataFrame with the columns `label`, `map`, `count`, `mean` and `std`, after one for each dim of a stack, such as
    `subject`. Missing pixels are not counted. `std` has the divisor count − 1.

    Examples
    --------
    >>> statistics(xr.DataArray([1.0, 3, 5, np.nan], dims="x", name="fa"), by=[1, 1, 2, 2])
       label map  count  mean       std
    0      1  fa      2   2.0  1.414214
    1      2  fa      1   5.0       NaN
    """
    maps = _maps_in(data)
    first = next(iter(maps.values()))
    dims, arrays, names = pixel_dims(first), list[da.Array](), list[str]()
    for name, array in maps.items():
        if set(pixel_dims(array)) != set(dims) or array.dtype.kind not in "biuf":
            raise SpdflowError(f"{name} is not a map of real numbers on the dims {', '.join(map(str, dims))}.")
        array = transposed(array, *dims, ...)
        values = lazy(array, arrays[0].chunks[:-1] if arrays else None)
        arrays.append(values if "band" in array.dims else with_last_axis(values))
        bands = labels_along(array, "band") if "band" in array.coords else range(1, array.sizes.get("band", 0) + 1)
        names += [f"{name}_{band}" if name else str(band) for band in bands] or [name or "map"]
    labels, classes = as_labels(by, first, arrays[0], "label map")
    stacked = {axis: dim for axis, dim in enumerate(dims) if dim not in spatial_dims(first)}
    shape = (*(first.sizes[dim] for dim in stacked.values()), len(classes))
    chunk = functools.partial(_moments, list(stacked), shape)
    inputs = [labels, as_mask(mask, first, arrays[0]), *arrays]
    found = reduce("Summing regions", chunk, inputs, _merged, state_bytes=_ROW_BYTES * math.prod(shape) * len(names))
    count, mean, squares = _spread_over(np.arange(math.prod(shape)), found)

    keys = {str(dim): first[dim].values for dim in stacked.values()} | {"label": classes, "map": names}
    table = pd.MultiIndex.from_product(list(keys.values()), names=list(keys)).to_frame(index=False)
    table["count"], table["mean"] = count.ravel(), np.where(count > 0, mean, np.nan).ravel()
    table["std"] = np.sqrt(squares / np.where(count > 1, count - 1, np.nan)).ravel()
    table.attrs["notes"] = notes_of(first)
    return table


def _maps_in(data: ArrayLike) -> dict[str, xr.DataArray]:
    if not isinstance(data, xr.DataArray | xr.Dataset):
        values = data if hasattr(data, "ndim") else np.asarray(data)
        data = xr.DataArray(values, dims=default_dims(np.ndim(values))).rename(None)  # type: ignore[arg-type]
    if not is_a(data, Form.FIELD, Form.MAPS, Form.MAP, Form.CUBE):
        raise SpdflowError(f"statistics takes maps, a cube or a field, and this is {form_of(data).value}.")
    if is_a(data, Form.FIELD):
        check_stacks(data)
    found = features(data) if is_a(data, Form.FIELD) else data
    if isinstance(found, xr.DataArray):
        return {str(found.name or ""): found}
    maps = {str(name): array for name, array in found.items() if name not in _NOT_MEASURES and array.ndim}
    if not maps:
        raise SpdflowError("There is no map to take statistics of. A direction has no mean.")
    return {name: array.assign_attrs(found.attrs) for name, array in maps.items()}


def _moments(
    stacked: list[int],
    shape: tuple[int, ...],
    region: Region,
    labels: np.ndarray,
    mask: np.ndarray | None,
    *blocks: np.ndarray,
) -> State:
    """Return a block's cells, and their counts, means and sums of squares about those, each (cells, maps)."""
    inside = labels[..., 0] >= 0 if mask is None else (labels >= 0)[..., 0] & mask[..., 0]
    places = [np.broadcast_to(np.ogrid[region][axis], inside.shape)[inside] for axis in stacked]
    present_cells, cells = _numbered(np.ravel_multi_index([*places, labels[..., 0][inside]], shape), math.prod(shape))
    size = len(present_cells)
    found = []
    for block in blocks:
        for plane in np.moveaxis(block, -1, 0):
            values = plane[inside].astype(float)
            present = np.isfinite(values)
            own, values = cells[present], values[present]
            count = np.bincount(own, minlength=size)
            mean = np.bincount(own, values, size) / np.maximum(count, 1)
            found.append((count, mean, np.bincount(own, (values - mean[own]) ** 2, size)))
    return present_cells, *(np.column_stack(parts) for parts in zip(*found, strict=True))


def _numbered(cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells that occur, and each one's position among them. It is `np.unique` without its sort."""
    occurs = np.zeros(count, bool)
    occurs[cells] = True
    return np.flatnonzero(occurs), (np.cumsum(occurs, dtype=np.int32) - 1)[cells]


def _spread_over(cells: np.ndarray, state: State) -> State:
    """Return a state's sums with a row for each of these cells, among which are its own."""
    own, *sums = state
    spread = tuple(np.zeros((len(cells), part.shape[1]), part.dtype) for part in sums)
    for target, part in zip(spread, sums, strict=True):
        target[np.searchsorted(cells, own)] = part
    return spread


def _merged(first: State, second: State) -> State:
    cells = np.union1d(first[0], second[0])
    a, b = _spread_over(cells, first), _spread_over(cells, second)
    count = a[0] + b[0]
    gap = b[1] - a[1]
    share = b[0] / np.maximum(count, 1)
    return cells, count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share
