"""The passes behind `shrinkage`: the moments of each class, and the intensity that suits them."""

import functools
from collections import ChainMap, Counter
from collections.abc import Callable
from itertools import repeat
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.spectra.class_moments import class_moments, members, pooled
from spdflow.analysis.spectra.robust import robust_moments
from spdflow.blocks import sampling
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra import held_out
from spdflow.kernels.spectra import shrinkage as targets
from spdflow.kernels.spectra.moments import Moments, fourth_sums
from spdflow.model.cubes import Bands, Cube, nanometers
from spdflow.model.maps import as_labels
from spdflow.model.types import MapLike

_LOO_SPECTRA = 1024  # Distinct ones, for each class.


def shrinkage_of(
    cube: Cube, target: str = "auto", intensity: str | float = "auto", by: MapLike | None = None
) -> tuple[Cube, xr.Dataset]:
    """For a cube that was surveyed. Also that cube, with only the bands in use."""
    labels, classes = (None, None) if by is None else _classes(by, cube)
    target = "standardized" if target == "auto" and intensity != "auto" else target
    if target in targets.TARGETS:
        cube, moments = class_moments(cube, labels, classes)
        rule = "analytic" if intensity == "auto" else intensity
        estimates, more = _towards(targets.TARGETS[target], rule, cube, labels, moments), {}
    else:
        if isinstance(intensity, str) and intensity != "auto":
            raise SpdflowError("For the target banded, intensity is a number from 0 to 1. By default it is 1.")
        cube, moments, samples, _, outliers, _ = robust_moments(cube, labels, classes, with_rare=True)
        given = None if target == "auto" else 1.0 if intensity == "auto" else float(intensity)
        order, filled = band_order(cube), _filled(moments)[1]
        with one_blas_thread():
            found = [
                auto_estimate(*each, order, given)
                for each in zip(filled, moments.pixels.tolist(), samples, strict=True)
            ]
        estimates, widths = [estimate for estimate, _ in found], np.array([width for _, width in found])
        more = {"width": ("class", widths), "outliers": ("class", outliers)}
        cube = cube.noted(_chosen(estimates, widths)) if given is None else cube
    covariance, used, adjusted = map(np.array, zip(*estimates, strict=True))
    adjusted |= ~(moments.low < moments.high).all(axis=1)
    if adjusted.any():
        where = "" if classes is None else f" in {adjusted.sum()} of {len(classes)} classes"
        cube = cube.noted(f"The estimate would have been singular{where}, so it was shrunk further: see `adjusted`.")
    with one_blas_thread():
        values = np.linalg.eigvalsh(covariance)

    result = xr.Dataset(
        {
            "location": (("class", "band"), moments.mean),
            "covariance": (("class", "i", "j"), covariance),
            "intensity": ("class", used),
            "pixels": ("class", moments.pixels),
            "condition": ("class", values[:, -1] / np.maximum(values[:, 0], 1e-17 * values[:, -1])),
            "adjusted": ("class", adjusted),
            "left_out": ("unused", cube.left_out),
            **more,
        },
        cube.band_coords(),
        {"target": target, "bands": cube.array.sizes["band"]} | cube.note_attrs,
    )
    return cube, result.squeeze("class") if classes is None else result.assign_coords({"class": classes})


def _filled(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Each class's sample covariance; and the same where a constant band has the variance that it has in the others."""
    samples = np.stack([moments.covariance(c) for c in range(len(moments.pixels))])
    own = np.einsum("cii->ci", samples)
    if (own > 0).all():
        return samples, samples
    return samples, samples + np.where(own > 0, 0, pooled(moments).diagonal())[..., None] * np.eye(own.shape[1])


def _towards(
    target: targets.Target, intensity: str | float, cube: Cube, labels: da.Array | None, moments: Moments
) -> list[targets.Estimate]:
    with one_blas_thread():
        (samples, filled), arrays, rule = _filled(moments), [cube.data, cube.mask, labels], RULES.get(intensity)
        found = rule(target, cube.bands, arrays, moments, samples, np.einsum("cii->ci", filled)) if rule else None
        each = zip(filled, moments.pixels, found or repeat(intensity), strict=False)
        return [targets.shrink(target, s, n, float(given)) for s, n, given in each]


def band_order(cube: Cube) -> np.ndarray:
    """Of the bands in use, by wavelength."""
    wavelengths = nanometers(cube.array)
    return np.argsort(cube.bands.used if wavelengths is None else wavelengths[cube.bands.used], kind="stable")


def auto_estimate(
    s: np.ndarray, n: int, sample: np.ndarray, order: np.ndarray, intensity: float | None
) -> tuple[targets.Estimate, int]:
    """`banded` at an intensity, or with None `auto`. Also how many bands each is regressed on."""
    rows = held_out.distinct_rows(sample)
    distinct, back = held_out.distinct_among(n, len(sample), len(rows)), np.argsort(order)
    if intensity is None and distinct >= held_out.MANY * len(s) and targets.is_invertible(s):
        return targets.Estimate(s, 0.0, False), 0
    s, width = s[np.ix_(order, order)], held_out.width_for(distinct, len(s))
    if intensity is None:
        choice = held_out.Choice.of(rows[:, order], s)
        found = targets.Estimate(choice.estimate(s, distinct), choice.intensity(choice.to_diagonal, distinct), False)
        width *= choice.to_banded is not None
    else:
        found = targets.shrink(targets.Target("banded", lambda s: held_out.banded(s, distinct)), s, n, intensity)
    return found._replace(covariance=found.covariance[np.ix_(back, back)]), width


def _chosen(estimates: list[targets.Estimate], widths: np.ndarray) -> str:
    words = Counter(
        "a mix of the shrunk and the banded estimate" if width else "the shrunk estimate" if estimate.intensity
        else "the sample covariance, since there are many spectra"
        for estimate, width in zip(estimates, widths, strict=True)
    )  # fmt: skip
    return f"Chose {'; '.join(text + f' ({count} classes)' * (len(words) > 1) for text, count in words.items())}."


def _classes(by: Any, cube: Cube) -> tuple[da.Array, np.ndarray]:
    if isinstance(by, str):
        if by not in cube.array.coords:
            raise SpdflowError(
                f"by={by!r} is neither a file nor one of the coordinates: {', '.join(map(str, cube.array.coords))}."
            )
        by = cube.array[by]
    by = np.asarray(by) if isinstance(by, list | tuple) else by
    if isinstance(by, xr.Dataset) or by.dtype.kind not in "OUST":
        return as_labels(by, cube.array, cube.data, "label map")
    names, positions = np.unique(np.asarray(by).astype(str), return_inverse=True)
    return as_labels(positions.reshape(by.shape) + 1, cube.array, cube.data, "list of names")[0], names


def _analytic(
    target: targets.Target,
    bands: Bands,
    arrays: list[da.Array],
    moments: Moments,
    samples: np.ndarray,
    variances: np.ndarray,
) -> list[float]:
    (fourth,) = reduce(
        "Measuring the noise", functools.partial(_fourth, target, bands, moments.mean, variances), arrays
    )
    return [
        targets.analytic_intensity(target, *parts)
        for parts in zip(samples, variances, moments.pixels.tolist(), fourth, strict=True)
    ]


def _fourth(
    target: targets.Target, bands: Bands, means: np.ndarray, variances: np.ndarray, _: Region, *blocks: np.ndarray
) -> State:
    sums = np.zeros((len(means), 3))
    for c, rows in members(bands, *blocks):
        deviations = np.sqrt(variances[c]) if target.follows_variances else None
        sums[c] = fourth_sums(rows, means[c], target.weights(variances[c]), deviations)
    return (sums,)


def _loo(
    target: targets.Target,
    bands: Bands,
    arrays: list[da.Array],
    moments: Moments,
    samples: np.ndarray,
    variances: np.ndarray,
) -> list[float]:
    merge = functools.partial(sampling.merge_lowest, _LOO_SPECTRA)
    keys, groups, rows = reduce("Drawing spectra", functools.partial(_draw, bands), arrays, merge)
    (copies,) = reduce("Counting repeats", functools.partial(_copies, bands, keys, groups), arrays)
    intensities = []
    for c, (s, n) in enumerate(zip(samples, moments.pixels.tolist(), strict=True)):
        t = target.matrix(s + np.diag(variances[c] - s.diagonal()))
        intensities.append(
            targets.loo_intensity(t, s, n, rows[groups == c] - moments.mean[c], copies[groups == c]) or 0.0
        )
    return intensities


def _draw(bands: Bands, _: Region, *blocks: np.ndarray) -> State:
    keyed = ((c, sampling.fingerprints(rows), rows) for c, rows in members(bands, *blocks))
    return sampling.lowest_by_class(_LOO_SPECTRA, np.empty((0, len(bands.used)), blocks[0].dtype), keyed)


def _copies(bands: Bands, keys: np.ndarray, groups: np.ndarray, _: Region, *blocks: np.ndarray) -> State:
    copies = np.zeros(len(keys), np.int64)
    for c, rows in members(bands, *blocks):
        found = np.sort(sampling.fingerprints(rows))
        copies[groups == c] = np.searchsorted(found, keys[groups == c], "right") - np.searchsorted(
            found, keys[groups == c]
        )
    return (copies,)


RULES: dict[object, Callable[..., list[float]]] = {"analytic": _analytic, "loo": _loo}
INTENSITIES = dict.fromkeys(["auto", *RULES])
TARGETS = ChainMap[str, Any](targets.TARGETS, dict.fromkeys(["auto", "banded"]))
