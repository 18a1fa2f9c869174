"""`detections`: from a map of scores, or a result of `change`, to a table of objects."""

import functools

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from spdflow.analysis.objects import patches, skirts
from spdflow.analysis.objects.grouping import MOST_OBJECTS, find_objects
from spdflow.analysis.objects.ranking import Ranking
from spdflow.analysis.objects.table import table_of
from spdflow.analysis.objects.threshold import marks_over, threshold_for
from spdflow.blocks.pixels import columns, with_last_axis
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.model.arrays import lazy, transposed
from spdflow.model.dims import default_dims, roles_of, spatial_dims
from spdflow.model.images import Image
from spdflow.model.maps import as_mask
from spdflow.model.placement.maps import map_dims
from spdflow.model.schema import AMOUNT_OF_GAS, form_of, is_a
from spdflow.model.types import ArrayLike, Labeled, MapLike
from spdflow.verbs import verb


@verb
def detections(scores: ArrayLike, *, false_alarm: float = 1e-3, mask: MapLike | None = None) -> pd.DataFrame:
    """List the objects in a map of scores, or the patches in a result of `change`, each with its outline and area.

    Parameters
    ----------
    scores
        A map in which high is a target, such as `detect` gives. Or a result of `change`, or one of its maps.
    false_alarm
        The share of the background's pixels that may lie over the threshold. For `change`, about the chance that
        speckle gives the scene a row.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A GeoDataFrame with a row for each object, or for a volume a DataFrame with no outlines. It has the object's `row`
    and `column` from 0, its coordinates `y` and `x`, its `longitude` and `latitude`, the count of `pixels`, the `area`
    in the map's unit squared and as `area_m2`, and the outline as `geometry`.

    Scores are listed from the highest `peak`, and the attribute `threshold` has the threshold. A matched filter's
    objects have their `amount`, the sum of score times area. Patches are listed from the largest. They have the
    `date` on which their main change is first seen, its index `first`, and its `size` in dB.

    Notes
    -----
    Real scores have far heavier tails than χ², so the threshold is a quantile of the scores themselves. Targets do not
    count towards it. A matched filter's plumes are left out, and its upper tail may not be far longer than its lower
    one. Other scores are targets if they lie far beyond the tail of the rest. The outline of a plume of gas takes in
    its skirt, where most pixels stand out a little.

    A patch is made of flagged pixels with one date and direction, and the gaps that speckle leaves between them.

    Examples
    --------
    >>> scores = np.random.default_rng(0).normal(size=(30, 30))
    >>> scores[4, 5], scores[5, 6] = 50, 40
    >>> detections(scores)[["row", "column", "pixels", "peak"]].values.tolist()
    [[4.0, 5.0, 2.0, 50.0]]
    """
    if not isinstance(scores, Labeled):
        values = scores if isinstance(scores, da.Array) else np.asarray(scores)
        scores = xr.DataArray(values, dims=default_dims(values.ndim))
    is_change = patches.is_change(scores)
    given = patches.main_map(scores) if is_change else scores
    if not is_a(given, Form.MAP) or not given.ndim or given.dtype.kind not in "biuf":
        raise SpdflowError(
            f"detections takes a map of scores or a result of change, and this is {form_of(scores).value}. "
            "Run detect or change first."
        )
    space = spatial_dims(given)
    rows_and_columns = map_dims(given) if len(space) == 2 else None
    image = transposed(given, ..., *(rows_and_columns or ()))
    if mask is not None:  # A plain array follows the order of the dims as they were given.
        marks = as_mask(mask, given, with_last_axis(lazy(given)))
        mask = xr.DataArray(columns(marks, 0), dims=given.dims)
    is_spatial = [dim in space for dim in image.dims]
    if is_change:
        return _of_change(scores, image, is_spatial, mask, false_alarm, has_outlines=bool(rows_and_columns))
    return _of_scores(image, is_spatial, mask, false_alarm, has_outlines=bool(rows_and_columns))


def _of_change(
    result: Labeled,
    image: xr.DataArray,
    is_spatial: list[bool],
    mask: MapLike | None,
    false_alarm: float,
    has_outlines: bool,
) -> pd.DataFrame:
    objects, runs, own = patches.find_patches(result, image, is_spatial, mask, false_alarm)
    table = table_of(image, objects, runs, own, has_outlines=has_outlines, is_at_peak=False)
    table = table.sort_values("pixels", ascending=False, kind="stable", ignore_index=True)
    table.attrs = {"notes": [f"{objects.pixels.sum():,} pixels changed beyond chance, in {len(table):,} patches."]}
    return table


def _of_scores(
    image: xr.DataArray, is_spatial: list[bool], mask: MapLike | None, false_alarm: float, has_outlines: bool
) -> pd.DataFrame:
    data = with_last_axis(lazy(image))
    marks = as_mask(mask, image, data)
    scores = Image(image, data, marks, roles_of(image)).persist_if_costly()
    data = scores.data
    ranking = Ranking.of(data, marks)
    if false_alarm * ranking.total > MOST_OBJECTS:
        raise SpdflowError(
            f"{false_alarm * ranking.total:,.0f} false alarms would be listed, and the limit is {MOST_OBJECTS:,}. "
            "Lower false_alarm."
        )
    is_decided = ranking.highest[0] == 1 and np.isin(ranking.sample, [0, 1]).all()
    threshold = 0.0 if is_decided else threshold_for(scores, ranking, false_alarm)
    is_gas = image.attrs.get("long_name") == AMOUNT_OF_GAS
    if is_gas and has_outlines:
        objects, runs = skirts.find_plumes(data, marks, is_spatial, ranking, threshold)
    else:
        objects, runs = find_objects(data, marks, is_spatial, functools.partial(marks_over, threshold))
    table = table_of(image, objects, runs, {"peak": objects.peaks}, has_outlines=has_outlines, is_at_peak=True)
    if has_outlines and (image.name == "matched_filter" or is_gas):
        mean = objects.sums[:, 0] / objects.pixels
        table.insert(len(table.columns) - 1, "amount", mean * table["area_m2" if "area_m2" in table else "area"])
    pixels = f"{objects.pixels.sum():,} of {ranking.total:,} pixels"
    note = f"{pixels} lie in {len(table):,} objects that score over {threshold:.4g}."
    table.attrs = {"threshold": threshold, "notes": [note]}
    return table
