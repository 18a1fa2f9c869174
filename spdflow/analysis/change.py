"""`change`: whether each pixel of a radar stack changed, when, and how often."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import columns
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.series import omnibus
from spdflow.kernels.series.looks import measure_looks
from spdflow.kernels.series.null import PValues, Wishart, tail
from spdflow.model.arrays import as_view_of, on_grid
from spdflow.model.dims import labels_along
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
        The share of unchanged pixels that may be flagged.
    looks
        The equivalent number of looks. By default it is found from the data, and the `notes` give it.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A Dataset of lazy maps: `p_value`, NaN with fewer than two dates; `changed`, where that is under `alpha`; `first`,
    the index of the date before which the first change lies, or 0; and the `count` of changes. The attribute `dates`
    lists the dates.

    Notes
    -----
    This is the omnibus test that k complex Wishart matrices X of L looks have one covariance:
    −log Q = L (k log det mean X − Σ log det X). A changed pixel's dates are then split into the runs that leave the
    least of −log Q, the sum of the sequential factors. Each further change must pass the test at `alpha`/(k − 1).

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
    if is_a(stack, Form.MAP):
        stack = as_view_of(stack, stack.expand_dims(element=["11"], axis=-1)).assign_attrs(kind=POWER.name)
    if isinstance(stack, xr.DataArray):
        stack = in_date_order(stack, dim)
    series = Stack.of(stack, dim, mask)
    scene, dates = series.scene, series.members
    if scene.kind.family != "radar" and scene.packing.n > 1:
        raise SpdflowError(f"change is for a radar's complex matrices or powers, and these are {scene.packing}.")
    if not 2 <= dates <= MOST_DATES:
        raise SpdflowError(f"change takes from 2 to {MOST_DATES:,} dates, and there are {dates:,} along {dim}.")
    sample = series.checked_sample()
    has_data = np.any([is_present(scene.rule, patch).any(axis=1) for patch in sample], axis=0)
    if has_data.any() and not has_data.all():
        empty = ", ".join(np.array(labels_along(scene.array, dim))[~has_data])
        scene = scene.noted(f"No sampled pixel has all its values on {empty}. Each is tested without its gaps.")
    n = scene.packing.n
    model = Wishart(looks or 0.0, 1, n) if scene.packing.is_diagonal else Wishart(looks or 0.0, n)
    if model.side > 1 and (looks or 0) <= n - 1:
        scene = scene.with_enough_looks()
    if looks is None or scene.looked_over > 1:
        sample = sample if scene.looked_over == 1 else sampled_series(scene, series.axis)
        sample = [patch[has_data] for patch in sample] if has_data.sum() > 1 else sample
        scene, model = _measured(scene, sample, model)
    elif looks <= model.side - 1:
        raise SpdflowError(f"{scene.packing} matrices of full rank have more than {n - 1} looks, not {looks:g}.")

    price = tail(model, [(dates + 1) // 2, dates // 2]).exceeded_with(alpha / (dates - 1))
    test = _Test(scene.rule, PValues.of(model, dates), alpha, price)
    found, maps = replace(series, scene=scene).map(test, len(_MAPS)), {}
    for plane, (name, (words, dtype)) in enumerate(_MAPS.items()):
        maps[name] = on_grid(series.grid, columns(found, plane, dtype), name, None, long_name=words)
    attrs = {"dates": labels_along(scene.array, dim), "looks": model.looks, "alpha": alpha}
    maps["first"].attrs["dates"] = attrs["dates"]
    return xr.Dataset(maps, attrs=picked(scene.array, GRID_ATTRS) | scene.note_attrs | attrs)


def _measured(scene: Scene, series: list[np.ndarray], model: Wishart) -> tuple[Scene, Wishart]:
    if (found := measure_looks(series, scene.rule, model)) is None:
        raise SpdflowError("No pixel has data on two dates in a row, so the looks cannot be found. Give looks.")
    varying = f" They vary by {found.spread:.0%} from pixel to pixel, and the test allows for that." * bool(
        found.spread
    )
    return scene.noted(f"Found {found.looks:.1f} looks, from how pixels differ between dates.{varying}"), found


@dataclass(frozen=True)
class _Test:
    rule: Rule
    p_values: PValues
    alpha: float
    price: float

    def __call__(self, series: np.ndarray) -> np.ndarray:
        statistic, dates = omnibus.omnibus(series, self.rule)
        out = np.zeros((len(_MAPS), len(dates)), series.dtype)
        out[0] = self.p_values(statistic, dates.astype(np.int64))
        out[1] = changed = out[0] < self.alpha
        out[2:, changed] = omnibus.changes(series, np.flatnonzero(changed), self.price, self.rule)
        return out.T
