"""What a run tells its user about each step. Counts travel as data, summed while the result is written."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from spdflow.blocks.pixels import map_pixels, with_last_axis
from spdflow.catalog.forms import Form
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.features import fractional_anisotropy
from spdflow.kernels.matrix.validity import Rule, validity_of
from spdflow.kernels.window.status import Status
from spdflow.model import quartic
from spdflow.model.arrays import lazy, transposed
from spdflow.model.fields import as_field, mix
from spdflow.model.scene import Scene
from spdflow.model.schema import form_of, is_a, kind_of, notes_of
from spdflow.model.types import Result

VALIDITY_NAMES = ("missing", "not positive definite", "usable")


class Tally(NamedTuple):
    array: da.Array
    words: Callable[[np.ndarray], str]


def counted(names: Sequence[str], counts: np.ndarray) -> str:
    return "Pixels: " + ", ".join(f"{int(count):,} {name}" for name, count in zip(names, counts, strict=True)) + "."


def _one_hot(count: int, codes: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.equal.outer(np.arange(count, dtype=np.min_scalar_type(count)), codes[..., 0]), 0, -1)


def _validities(rule: Rule, block: np.ndarray) -> np.ndarray:
    return _one_hot(3, validity_of(block, rule)[..., None])[..., ::-1]


def _is_scored(block: np.ndarray) -> np.ndarray:
    return _one_hot(2, np.isnan(block[..., :1]))


def tallies(before: Any, result: Any, status: xr.DataArray | None) -> list[Tally]:
    if isinstance(result, pd.DataFrame):
        return []
    if status is not None:
        codes, names = with_last_axis(status.data), [s.name.lower().replace("_", " ") for s in Status]
        found = [
            Tally(
                map_pixels(functools.partial(_one_hot, len(names)), [codes], len(names), bool),
                functools.partial(counted, names),
            )
        ]
        if kind_of(result).family == "diffusion":
            arrays = [lazy(as_field(before), result.data.chunks), result.data, codes]
            found.append(Tally(map_pixels(_diffusion_sums, arrays, 5, float), _diffusion_words))
        return found
    if is_a(result, Form.FIELD):
        scene = Scene.of(result)
        validity = map_pixels(functools.partial(_validities, scene.basic_rule), [scene.data], 3, bool)
        return [Tally(validity, functools.partial(counted, VALIDITY_NAMES[::-1]))]
    if is_a(result, Form.MAPS) and "dates" in result.attrs:
        arrays, dates = [with_last_axis(result[name].data) for name in ("p_value", "first")], result.attrs["dates"]
        counts = map_pixels(functools.partial(_first_dates, len(dates)), arrays, len(dates) + 1, bool)
        return [Tally(counts, functools.partial(_change_words, dates))]
    array = next(iter(result.values())) if isinstance(result, xr.Dataset) else result
    if array.chunks is None or array.dtype.kind != "f":
        return []
    data = lazy(transposed(array, ..., "band")) if "band" in array.dims else with_last_axis(array.data)
    return [Tally(map_pixels(_is_scored, [data], 2, bool), functools.partial(counted, ["fine", "missing"]))]


def _first_dates(dates: int, p_values: np.ndarray, first: np.ndarray) -> np.ndarray:
    return _one_hot(dates + 1, np.where(np.isnan(p_values), dates, first))


def _change_words(dates: list[str], counts: np.ndarray) -> str:
    changed, most = counts[1:-1].sum(), int(counts[1:-1].argmax())
    when = f" The most, {int(counts[most + 1]):,}, first changed between {dates[most]} and {dates[most + 1]}."
    return counted(["changed", "unchanged", "missing"], np.array([changed, *counts[[0, -1]]])) + when * bool(changed)


def _diffusion_sums(before: np.ndarray, after: np.ndarray, status: np.ndarray) -> np.ndarray:
    """1, then FA and log diffusivity before and after, for the usable voxels. Wild fits would rule a plain mean."""
    fine, out = status[..., 0] == Status.FINE, np.zeros((5, *status.shape[:-1]))
    out[0] = fine
    for at, block in (1, before[fine]), (3, after[fine]):
        planes = (block if block.shape[-1] == 6 else mix(quartic.SECOND_ORDER, block)).T.astype(float)
        mean, square = sum(planes[Packing(3).diagonal]) / 3, np.einsum("e,ek,ek->k", [1, 2, 2, 1, 2, 1], planes, planes)
        out[at, fine], out[at + 1, fine] = fractional_anisotropy(square - 3 * mean**2, square), np.log(mean)
    return np.moveaxis(out, 0, -1)


def _diffusion_words(sums: np.ndarray) -> str:
    if not sums[0]:
        return "No voxel was usable."
    (fa, new_fa), (md, new_md) = sums[1::2] / sums[0], np.exp(sums[2::2] / sums[0])
    return (
        f"Mean FA {fa:.3f} to {new_fa:.3f} ({new_fa - fa:+.3f}); "
        f"typical mean diffusivity {md:.3g} to {new_md:.3g} ({new_md / md - 1:+.1%})."
    )


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.6g}"


def facts(result: Result) -> list[str]:
    """A result's notes, and the figures that it holds."""
    lines = notes_of(result)
    if isinstance(result, pd.DataFrame):
        first_rows = result.head(12).drop(columns="geometry", errors="ignore")
        shown = first_rows.to_string(index=False, float_format=_number).splitlines() if len(result) else []
        return [*lines, *shown, f"{len(result):,} rows."]
    if not isinstance(result, xr.Dataset):
        return lines
    if form_of(result) == Form.CLASSES and {"labels", "pixels"} <= set(result):
        sizes = result["pixels"].values
        lines.append(f"{len(sizes)} classes, of {sizes.min():,} to {sizes.max():,} pixels.")
        lines.append(counted(["labeled", "missing"], np.array([sizes.sum(), result["labels"].size - sizes.sum()])))
    if result.sizes.get("iteration"):
        changes, objective = result["changes"].values, result["objective"].values
        lines.append(
            f"{len(changes)} iterations: "
            f"objective {objective[0]:.4g} to {objective[-1]:.4g}, {changes[-1]:,} pixels moved in the last."
        )
    if "accuracy" in result:
        lines.append(f"Accuracy {float(result['accuracy']):.1%}, kappa {float(result['kappa']):.3f}. Confusion matrix:")
        lines += result["confusion"].to_pandas().to_string().splitlines()
    if "purity" in result:
        lines.append(f"Purity {float(result['purity']):.1%}.")
    if "intensity" in result:
        spans = [
            " to ".join(dict.fromkeys(f"{v:.3g}" for v in (result[k].values.min(), result[k].values.max())))
            for k in ("intensity", "condition")
        ]
        classes = f" in {result.sizes['class']} classes" if "class" in result.dims else ""
        lines.append(
            f"{int(result['pixels'].sum()):,} spectra of {result.sizes['band']} bands{classes}: "
            f"intensity {spans[0]}, condition number {spans[1]}."
        )
    return lines
