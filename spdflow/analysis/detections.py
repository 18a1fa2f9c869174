"""`detections`: from a map of scores to a table of objects."""

import functools
import itertools
import math
from collections.abc import Sequence

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse.csgraph
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask, with_last_axis
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.model.arrays import lazy
from spdflow.model.dims import default_dims, spatial_dims
from spdflow.model.maps import as_mask
from spdflow.model.placement.georeference import crs_of, georeference_of, parsed_crs
from spdflow.model.placement.grids import grid_of
from spdflow.model.placement.maps import MapGrid, map_dims
from spdflow.model.schema import form_of, is_a
from spdflow.model.types import ArrayLike, MapLike
from spdflow.verbs import verb

MOST_PIXELS = 5_000_000  # Over the threshold.
_SAMPLE = _HIGHEST = 2**18
_BULK = (0.27, 0.09, 0.03)  # Shares of the pixels, over which the tail is fitted.
_BEYOND_DOUBT = 1e-3  # Of the false-alarm rate.


@verb
def detections(scores: ArrayLike, *, false_alarm: float = 1e-3, mask: MapLike | None = None) -> pd.DataFrame:
    """List the objects in a map of scores: the groups of touching pixels that lie over a threshold.

    Parameters
    ----------
    scores
        A map, such as `detect` gives. High is a target.
    false_alarm
        The share of the background's pixels that may lie over the threshold.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A DataFrame with a row for each object, from the highest `peak` score. It has the peak's `row` and `column` from 0,
    its coordinates `y` and `x`, on a map its `longitude` and `latitude`, and the count of `pixels`. The attribute
    `threshold` has the threshold.

    Notes
    -----
    Real scores have far heavier tails than χ², so the threshold is a quantile of the scores themselves. Those that lie
    far beyond the tail of the rest are targets, and do not count towards it.

    Examples
    --------
    >>> scores = np.random.default_rng(0).normal(size=(30, 30))
    >>> scores[4, 5], scores[5, 6] = 50, 40
    >>> detections(scores)[["row", "column", "pixels", "peak"]].values.tolist()
    [[4.0, 5.0, 2.0, 50.0]]
    """
    if not isinstance(scores, xr.DataArray | xr.Dataset):
        values = scores if isinstance(scores, da.Array) else np.asarray(scores)
        scores = xr.DataArray(values, dims=default_dims(values.ndim))
    if not is_a(scores, Form.MAP) or not scores.ndim or scores.dtype.kind not in "biuf":
        raise SpdflowError(f"detections takes a map of scores, and this is {form_of(scores).value}. Run detect first.")
    data = with_last_axis(lazy(scores))
    arrays = [data, as_mask(mask, scores, data)]
    (count,), highest, _, sample = reduce("Ranking scores", functools.partial(_ranked, scores.shape), arrays, _merged)
    if not count:
        raise SpdflowError("There is no score: every pixel is missing.")
    threshold, over = _threshold(int(count), np.sort(highest)[::-1], np.sort(sample)[::-1], false_alarm)
    if over > MOST_PIXELS:
        raise SpdflowError(f"{over:,} pixels would be listed, and the limit is {MOST_PIXELS:,}. Lower false_alarm.")
    places, values = reduce("Finding objects", functools.partial(_over, scores.shape, threshold), arrays, _joined)
    table = _table(scores, places[order := np.argsort(places)], values[order])
    note = f"{len(places):,} of {int(count):,} pixels score over {threshold:.4g}, in {len(table):,} objects."
    table.attrs = {"threshold": threshold, "notes": [note]}
    return table


def _present(block: np.ndarray, mask: Mask) -> np.ndarray:
    present = ~np.isnan(block)
    return (present if mask is None else present & mask).ravel()


def _ranked(shape: Sequence[int], region: Region, block: np.ndarray, mask: Mask) -> State:
    """The count of scores, the highest, and a sample."""
    present = _present(block, mask)
    values, keys = block.ravel()[present].astype(float), sampling.uniform(shape, region, 0)[present]
    return np.array([len(values)]), _highest(values), *_drawn(keys, values)


def _highest(values: np.ndarray) -> np.ndarray:
    return values if len(values) <= _HIGHEST else np.partition(values, -_HIGHEST)[-_HIGHEST:]


def _drawn(keys: np.ndarray, values: np.ndarray) -> State:
    kept = slice(None) if len(keys) <= _SAMPLE else np.argpartition(keys, _SAMPLE)[:_SAMPLE]
    return keys[kept], values[kept]


def _merged(a: State, b: State) -> State:
    highest, keys, values = _joined(a[1:], b[1:])
    return a[0] + b[0], _highest(highest), *_drawn(keys, values)


def _joined(a: State, b: State) -> State:
    return tuple(np.concatenate(pair) for pair in zip(a, b, strict=True))


def _threshold(count: int, highest: np.ndarray, sample: np.ndarray, false_alarm: float) -> tuple[float, int]:
    """And about how many scores lie over it. Both lists fall from their highest."""
    low, middle, high = (sample[int(share * len(sample))] for share in _BULK)
    sure = 0
    if low < middle < high < math.inf:
        # A generalized Pareto tail, no lighter than an exponential one: each third of the pixels takes a longer step.
        growth, steps = (
            max((high - middle) / (middle - low), 1 + 1e-9),
            math.log(_BULK[2] / false_alarm / _BEYOND_DOUBT, 3),
        )
        with np.errstate(over="ignore"):
            beyond = high + (high - middle) * growth * (np.float64(growth) ** max(steps, 0) - 1) / (growth - 1)
        is_listed = highest[-1] <= beyond or len(highest) == count
        sure = int(np.count_nonzero(highest > beyond)) if is_listed else round(np.mean(sample > beyond) * count)
    over = sure + int(false_alarm * (count - sure))
    return float(highest[over] if over < len(highest) else sample[over * len(sample) // count]), over


def _over(shape: Sequence[int], threshold: float, region: Region, block: np.ndarray, mask: Mask) -> State:
    at = np.flatnonzero(_present(block, mask) & (block.ravel() > np.float64(threshold)))
    indices = [index + part.start for index, part in zip(np.unravel_index(at, block.shape[:-1]), region, strict=True)]
    return np.ravel_multi_index(indices, shape), block.ravel()[at].astype(float)


def _objects(places: np.ndarray, shape: Sequence[int], is_spatial: Sequence[bool]) -> np.ndarray:
    """A number for each of the sorted `places`, which is the same for those that touch at a side or a corner."""
    indices, pairs = np.array(np.unravel_index(places, shape)).T, [np.empty((2, 0), int)]
    for step in itertools.product(*([-1, 0, 1] if each else [0] for each in is_spatial)):
        if step > (0,) * len(shape):
            own = np.flatnonzero(((indices + step >= 0) & (indices + step < shape)).all(axis=1))
            wanted = np.ravel_multi_index(tuple((indices[own] + step).T), shape)
            other = np.minimum(np.searchsorted(places, wanted), len(places) - 1)
            pairs.append(np.stack([own, other])[:, places[other] == wanted])
    first, second = np.concatenate(pairs, axis=1)
    graph = scipy.sparse.coo_array((np.ones(len(first), bool), (first, second)), (len(places),) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _table(scores: xr.DataArray, places: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    space = spatial_dims(scores)
    objects = _objects(places, scores.shape, [dim in space for dim in scores.dims])
    order = np.argsort(-values, kind="stable")
    peaks = order[np.sort(np.unique(objects[order], return_index=True)[1])]
    at = dict(zip(scores.dims, np.unravel_index(places[peaks], scores.shape), strict=True))
    rows_and_columns = map_dims(scores) if len(space) == 2 else None
    table = {name: at[dim] for name, dim in zip(("row", "column"), rows_and_columns or (), strict=False)}
    table |= {str(dim): scores[dim].values[index] for dim, index in at.items()}
    if isinstance(grid := grid_of(scores), MapGrid):
        table["x"], table["y"], _ = grid.to_world @ [*(at[dim] for dim in grid.dims), np.ones(len(peaks))]
    if (crs := crs_of(scores)) and {"x", "y"} <= table.keys() and not georeference_of(scores).gcps:
        own = parsed_crs(crs)
        if own.proj.geodetic_crs:
            to_degrees = own.transformer_to_crs(parsed_crs("EPSG:4326"))
            table["longitude"], table["latitude"] = to_degrees(table["x"].tolist(), table["y"].tolist())
    return pd.DataFrame(table | {"pixels": np.bincount(objects)[objects[peaks]], "peak": values[peaks]})
