"""The passes behind `shrinkage`: the moments of each class, and the intensity that suits them."""

import functools
from collections.abc import Callable
from itertools import repeat
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.spectra.class_moments import class_moments, members, pooled
from spdflow.blocks import sampling
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra import shrinkage as targets
from spdflow.kernels.spectra.moments import Moments, fourth_sums
from spdflow.model.cubes import Bands, Cube
from spdflow.model.maps import as_labels
from spdflow.model.types import MapLike

_LOO_SPECTRA = 1024  # Distinct ones, for each class.


def shrinkage_of(
    cube: Cube, target: str = "standardized", intensity: str | float = "analytic", by: MapLike | None = None
) -> tuple[Cube, xr.Dataset]:
    """Also the cube, with only the bands in use."""
    chosen, rule = targets.TARGETS[target], RULES.get(intensity)
    labels, classes = (None, None) if by is None else _classes(by, cube)
    cube, moments = class_moments(cube, labels, classes)
    with one_blas_thread():
        samples = np.stack([moments.covariance(c) for c in range(len(moments.pixels))])
        own = np.einsum("cii->ci", samples)
        # A band that is constant in one class takes the variance that it has in the others.
        variances = np.where(own > 0, own, pooled(moments).diagonal())
        arrays = [cube.data, cube.mask, labels]
        intensities = rule(chosen, cube.bands, arrays, moments, samples, variances) if rule else None
        estimates = [
            targets.shrink(chosen, s + np.diag(v - s.diagonal()), n, float(given))
            for s, v, n, given in zip(
                samples, variances, moments.pixels, intensities or repeat(intensity), strict=False
            )
        ]
        covariance, used, adjusted = map(np.array, zip(*estimates, strict=True))
        values = np.linalg.eigvalsh(covariance)
    adjusted |= (own == 0).any(axis=1)
    if adjusted.any():
        where = "" if classes is None else f" in {adjusted.sum()} of {len(classes)} classes"
        cube = cube.noted(f"The estimate would have been singular{where}, so it was shrunk further: see `adjusted`.")

    result = xr.Dataset(
        {
            "location": (("class", "band"), moments.mean),
            "covariance": (("class", "i", "j"), covariance),
            "intensity": ("class", used),
            "pixels": ("class", moments.pixels),
            "condition": ("class", values[:, -1] / np.maximum(values[:, 0], 1e-17 * values[:, -1])),
            "adjusted": ("class", adjusted),
            "left_out": ("unused", cube.left_out),
        },
        cube.band_coords(),
        {"target": chosen.name, "bands": cube.array.sizes["band"]} | cube.note_attrs,
    )
    return cube, result.squeeze("class") if classes is None else result.assign_coords({"class": classes})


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
    target: targets.Target, bands: Bands, means: np.ndarray, variances: np.ndarray, _: Region, *blocks: Any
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


def _draw(bands: Bands, _: Region, *blocks: Any) -> State:
    keyed = ((c, sampling.fingerprints(rows), rows) for c, rows in members(bands, *blocks))
    return sampling.lowest_by_class(_LOO_SPECTRA, np.empty((0, len(bands.used)), blocks[0].dtype), keyed)


def _copies(bands: Bands, keys: np.ndarray, groups: np.ndarray, _: Region, *blocks: Any) -> State:
    copies = np.zeros(len(keys), np.int64)
    for c, rows in members(bands, *blocks):
        found = np.sort(sampling.fingerprints(rows))
        copies[groups == c] = np.searchsorted(found, keys[groups == c], "right") - np.searchsorted(
            found, keys[groups == c]
        )
    return (copies,)


RULES: dict[object, Callable[..., list[float]]] = {"analytic": _analytic, "loo": _loo}
