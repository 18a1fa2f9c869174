"""`change`: whether each pixel of a radar stack changed, when, and how often."""

import functools
from dataclasses import replace

import dask.array as da
import numpy as np
import xarray as xr
from scipy.special import digamma, ndtri

from spdflow.analysis.filters.speckle_noise import speckle_filter
from spdflow.blocks.pixels import columns
from spdflow.blocks.recipes import Region
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.series import splits
from spdflow.kernels.series.local.significance import Scale
from spdflow.kernels.series.local.tester import LocalTest
from spdflow.kernels.series.looks import measure_looks
from spdflow.kernels.series.null import PValues, Wishart, tail
from spdflow.kernels.series.omnibus import Judged, UniformTest, mean_power
from spdflow.model.arrays import as_view_of, on_grid
from spdflow.model.dims import is_date_dim, labels_along
from spdflow.model.provenance import verbs_behind
from spdflow.model.scene import Scene, is_present
from spdflow.model.schema import GRID_ATTRS, POWER, is_a, picked
from spdflow.model.stacks import Stack, in_date_order, sampled_series
from spdflow.model.types import FieldLike, MapLike
from spdflow.verbs import verb

MOST_DATES = 2000
_MAPS = {
    "p_value": ("p-value of no change", None),
    "changed": ("changed", bool),
    "first": ("first date after a change", np.uint16),
    "count": ("number of changes", np.uint16),
    "size": ("rise of the total power at the first change (dB)", None),
    "main": ("first date after the main change", np.uint16),
    "main_size": ("rise of the total power at the main change (dB)", None),
    "power": ("mean total power (dB)", None),
}


@verb
def change(
    stack: FieldLike, *, dim: str = "time", alpha: float = 0.01, looks: float | None = None, mask: MapLike | None = None
) -> xr.Dataset:
    """Test each pixel of a radar stack for change, and date the changes, lazily.

    Parameters
    ----------
    stack
        A radar's matrices or powers, on one grid for each date. Maps are taken as one power.
    dim
        The dim of the dates. A pixel that misses some uses the rest.
    alpha
        The share of unchanged pixels that may be flagged, on each kind of ground.
    looks
        The equivalent number of looks of every pixel. By default the noise is measured near each pixel.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A Dataset of lazy maps: `p_value`, NaN with fewer than two dates; `changed`, where that is under `alpha`; `first`,
    the index of the date before which the first change lies, or 0; the `count` of changes; `size`, the dB by which the
    total power rose at the first change, or 0; `main` and `main_size`, the same for a later change if one is over
    3 dB larger; and the mean total `power` in dB. The attribute `dates` lists the dates.

    Notes
    -----
    This is the omnibus test that k complex Wishart matrices X of L looks have one covariance:
    −log Q = L (k log det mean X − Σ log det X). By default its null is measured round each pixel, between the
    dates on which nothing happened there. A changed pixel's dates are then split into the runs that leave the least of
    −log Q, the sum of the sequential factors. Each further change must pass the test at `alpha`/(k − 1).

    References
    ----------
    Conradsen, Nielsen and Skriver, "Determining the points of change in time series of polarimetric SAR data", IEEE
    Transactions on Geoscience and Remote Sensing 54, 2016.

    Examples
    --------
    >>> powers = xr.DataArray([[1.0, 1.0], [1.1, 0.9], [0.9, 8.0], [1.0, 9.0]], dims=["time", "x"])
    >>> change(powers, looks=10)["first"].values.tolist()
    [0, 2]
    """
    series = _checked_stack(stack, dim, mask)
    dim = series.dim
    scene, model = _with_looks(series, looks)
    series = replace(series, scene=scene)
    attrs = {"dates": labels_along(scene.array, dim), "looks": model.looks, "alpha": alpha}
    is_image = any(scene.array.sizes[each] > 1 for each in scene.roles.spatial)
    if is_image:
        test = _local_test(series, model, alpha)
        attrs["noise_correlation"] = test.correlation.at(np.eye(len(test.spatial), dtype=int)).tolist()
    if is_image and looks is None:
        found = series.map_window(functools.partial(_local_maps, test, alpha), test.depth, len(_MAPS))
        scene = scene.noted("Measured the noise near each pixel, so each kind of ground has its own threshold.")
    else:
        found = _uniformly(series, model, alpha)

    maps = {}
    for plane, (name, (words, dtype)) in enumerate(_MAPS.items()):
        maps[name] = on_grid(series.grid, columns(found, plane, dtype), name, None, long_name=words)
    maps["first"].attrs["dates"] = attrs["dates"]
    for name in "p_value", "changed", "first", "count", "size":  # So that `detections` can take each alone.
        maps[name].attrs |= {key: attrs[key] for key in ("alpha", "noise_correlation") if key in attrs}
    return xr.Dataset(maps, attrs=picked(scene.array, GRID_ATTRS) | scene.note_attrs | attrs)


def _checked_stack(stack: FieldLike, dim: str, mask: MapLike | None) -> Stack:
    if isinstance(stack, xr.DataArray) and "smooth" in verbs_behind(stack):
        raise SpdflowError(
            "This stack was filtered by smooth, which gives each pixel looks of its own and mixes its dates, so no "
            "p-value would hold. Give change the unfiltered stack. For fainter changes, multilook it first."
        )
    if is_a(stack, Form.MAP):
        stack = as_view_of(stack, stack.expand_dims(element=["11"], axis=-1)).assign_attrs(kind=POWER.name)
    if isinstance(stack, xr.DataArray):
        dated = [each for each in stack.dims if is_date_dim(stack, each)]
        dim = str(dated[0]) if dim == "time" and dim not in stack.dims and len(dated) == 1 else dim
        stack = in_date_order(stack, dim)
    series = Stack.of(stack, dim, mask)
    scene = series.scene
    if scene.kind.family != "radar" and scene.packing.n > 1:
        raise SpdflowError(f"change is for a radar's complex matrices or powers, and these are {scene.packing}.")
    if not 2 <= series.members <= MOST_DATES:
        raise SpdflowError(
            f"change takes from 2 to {MOST_DATES:,} dates, and there are {series.members:,} along {dim}."
        )
    return series


def _with_looks(series: Stack, looks: float | None) -> tuple[Scene, Wishart]:
    """Return the scene with enough looks for full rank, and the model of its speckle as a whole."""
    scene = series.scene
    sample = series.checked_sample()
    has_data = np.any([is_present(scene.rule, patch).any(axis=1) for patch in sample], axis=0)
    if has_data.any() and not has_data.all():
        empty = ", ".join(np.array(labels_along(scene.array, series.dim))[~has_data])
        scene = scene.noted(f"No sampled pixel has all its values on {empty}. Each is tested without its gaps.")
    n = scene.packing.n
    model = Wishart(looks or 0.0, side=1, blocks=n) if scene.packing.is_diagonal else Wishart(looks or 0.0, side=n)
    if model.side > 1 and model.looks <= n - 1:
        scene = scene.with_enough_looks()
    if scene.looked_over > 1:
        sample = sampled_series(scene, series.axis)
    elif looks is not None and looks <= model.side - 1:
        raise SpdflowError(f"{scene.packing} matrices of full rank have more than {n - 1} looks, not {looks:g}.")
    elif looks is not None:
        return scene, model
    if has_data.sum() > 1:
        sample = [patch[has_data] for patch in sample]
    found = measure_looks(sample, scene.rule, model)
    if found is None:
        raise SpdflowError("No pixel has data on two dates in a row, so the looks cannot be found. Give looks.")
    return scene.noted(f"Found {found.looks:.1f} looks where the scene is quietest, from how its dates differ."), found


def _local_test(series: Stack, model: Wishart, alpha: float) -> LocalTest:
    scene = series.scene
    nearness = np.array(scene.spread([float(scene.array.sizes[dim] > 1) for dim in scene.dims], 0.0))
    speckle = speckle_filter(scene, nearness)[0].noise
    correlation = replace(speckle.correlation, table=np.delete(speckle.correlation.table, series.axis, axis=0))
    scale = Scale(
        scene_noise=float(np.sum(np.log(model.looks) - digamma(model.looks - np.arange(model.side)))),
        split_quantile=float(-ndtri(alpha / (series.members - 1))),
    )
    unit = 2.0 ** round(np.log2(speckle.unit[0]))  # A power of two keeps the pixels' bits.
    return LocalTest(scene.rule, np.delete(nearness > 0, series.axis), correlation, unit, scale)


def _local_maps(test: LocalTest, alpha: float, dates: np.ndarray, core: Region) -> np.ndarray:
    dates = test.with_dark_zeros(dates)
    series = dates[:, *core].reshape(len(dates), -1, dates.shape[-1])
    return _maps(series, test(dates, core), alpha, test.rule)


def _uniformly(series: Stack, model: Wishart, alpha: float) -> da.Array:
    dates = series.members
    price = tail(model, [(dates + 1) // 2, dates // 2]).exceeded_with(alpha / (dates - 1))
    test = UniformTest(series.scene.rule, PValues.of(model, dates), price)
    return series.map(functools.partial(_uniform_maps, test, alpha), len(_MAPS))


def _uniform_maps(test: UniformTest, alpha: float, series: np.ndarray) -> np.ndarray:
    return _maps(series, test(series), alpha, test.rule)


def _maps(series: np.ndarray, judged: Judged, alpha: float, rule: Rule) -> np.ndarray:
    """Return (pixels, maps), in the order of `_MAPS`."""
    out = np.zeros((len(_MAPS), series.shape[1]), series.dtype)
    p_value, changed, first, count, size, main, main_size, power = out
    p_value[:] = judged.p_values
    changed[:] = p_value < alpha
    chosen = np.flatnonzero(changed)
    found = splits.changes(series, chosen, judged, rule)
    first[chosen], count[chosen], size[chosen], main[chosen], main_size[chosen] = found
    size[np.isnan(p_value)] = main_size[np.isnan(p_value)] = np.nan
    power[:] = mean_power(series, rule)
    return out.T
