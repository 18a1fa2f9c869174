"""`smooth`: the average of a window round each pixel."""

import functools
import math
from collections.abc import Hashable
from typing import Literal, overload

import numpy as np
import xarray as xr

from spdflow.analysis.filters.default import denoised
from spdflow.analysis.filters.power_range import power_range_of
from spdflow.blocks.pixels import columns
from spdflow.catalog.options import positive
from spdflow.errors import SpdflowError
from spdflow.kernels.matrix.averages import ARITHMETIC, AVERAGES
from spdflow.kernels.window.average import Filter, filter_block
from spdflow.kernels.window.status import Status
from spdflow.kernels.window.taps import gaussian_radius, make_taps
from spdflow.model.arrays import on_grid
from spdflow.model.dims import per_dim
from spdflow.model.placement.grids import pixel_sizes
from spdflow.model.scene import Scene
from spdflow.model.types import Dims, FieldLike, MapLike, PerDim
from spdflow.verbs import verb

_PAPERS_WINDOW = 3  # The side that Charfi et al. filter with.
_FWHM = math.sqrt(8 * math.log(2))  # In standard deviations.


@overload
def smooth(
    field: FieldLike, method: str | None = ..., *, window: PerDim[int] | None = ..., sigma: PerDim[float] | None = ...,
    fwhm: PerDim[float] | None = ..., dims: Dims | None = ..., mask: MapLike | None = ...,
    keep_power: bool | Literal["auto"] = ..., tol: float = ..., return_status: Literal[False] = ...,
) -> xr.DataArray: ...  # fmt: skip
@overload
def smooth(
    field: FieldLike, method: str | None = ..., *, window: PerDim[int] | None = ..., sigma: PerDim[float] | None = ...,
    fwhm: PerDim[float] | None = ..., dims: Dims | None = ..., mask: MapLike | None = ...,
    keep_power: bool | Literal["auto"] = ..., tol: float = ..., return_status: Literal[True],
) -> tuple[xr.DataArray, xr.DataArray]: ...  # fmt: skip
@verb
def smooth(
    field: FieldLike,
    method: str | None = None,
    *,
    window: PerDim[int] | None = None,
    sigma: PerDim[float] | None = None,
    fwhm: PerDim[float] | None = None,
    dims: Dims | None = None,
    mask: MapLike | None = None,
    keep_power: bool | Literal["auto"] = "auto",
    tol: float = 1e-5,
    return_status: bool = False,
) -> xr.DataArray | tuple[xr.DataArray, xr.DataArray]:
    """Filter a field, lazily: remove its noise, or replace each matrix by the `average` of a window round it.

    With no `method`, `window`, `sigma` or `fwhm`, it measures the noise and removes only what that explains. The
    result's `notes` and its attributes `noise_*` say what it found. Tensors get a Wiener filter that tells noise from
    anatomy. Radar and other sample covariances get the mean of the neighbors that pass a Wishart test, and then their
    texture and lines back. A stack of dates uses its other dates.

    Parameters
    ----------
    field
        A field (..., element), or matrices (..., n, n).
    method
        As for `average`. With a `window`, `sigma` or `fwhm` it is `bhattacharyya-mean` by default. Given with none of
        those, it gets a window of 3.
    window
        An odd side, or one for each dim: a box of equal weights. At a border it is cut.
    sigma, fwhm
        Gaussian weights, in pixels or in the units of the coordinates. They reach 4σ, or as far as `window`.
    dims
        The dims to work along. By default, all but a time, a subject and the like. Naming the dims of space makes
        the default filter take each date alone.
    mask
        Pixels outside it have no weight and stay as they are. Missing pixels inside it are filled.
    keep_power
        Rescale each result so that speckle keeps its mean power. "auto" does so for radar.
    tol
        The most that a result may lie from the exact one, in Riemannian distance.
    return_status
        Also return a lazy map: 0 fine, 1 missing, 2 filled, 3 not converged.

    Returns
    -------
    A lazy field of the same shape, in float64 if the input is and otherwise in float32. With `return_status`, also the
    map (...).

    Notes
    -----
    In a window, a mean is the X that minimizes Σ w d(X, P)² over the neighbors P, and a median minimizes Σ w d(X, P).
    The weights w are equal, or exp(−r²/2σ²) at a distance r. docs/methods.md describes the default filter.

    References
    ----------
    Charfi, Chebbi, Moakher and Vemuri, "Using the Bhattacharyya mean for the filtering and clustering of
    positive-definite matrices", 2013.

    Examples
    --------
    >>> from spdflow import from_matrices
    >>> edge = from_matrices(np.array([1.0, 1, 1, 100, 100]).reshape(5, 1, 1))
    >>> smooth(edge, "bhattacharyya-median", window=3).values.ravel()
    array([  1.,   1.,   1., 100., 100.])
    """
    scene = Scene.of(field, mask, dims)
    average = AVERAGES[method or "bhattacharyya-mean"]
    sigmas = _sigmas(scene, sigma, fwhm)
    if method is not None and window is None and sigmas is None:
        window = _PAPERS_WINDOW
        scene = scene.noted(f"{method} was given no window, sigma or fwhm, so its window is {window} pixels wide.")
    radii = scene.radii(window or 1)
    attrs = {}
    if window is None and sigmas is None:
        both, found = denoised(scene, uses_dates=dims is None, with_status=return_status)
        scene = scene.noted(found.note)
        attrs = found.attrs
    else:
        scene, power_range = scene if average.takes_unusable else scene.with_enough_looks(), 0.0
        if (scene.kind.family == "radar" if keep_power == "auto" else keep_power) and average is not ARITHMETIC:
            power_range = power_range_of(scene) if average.median else math.inf
        radii = [gaussian_radius(s) for s in sigmas] if window is None and sigmas else radii
        taps = make_taps(scene.within(radii), sigmas and scene.spread(sigmas, 0.0))
        spec = Filter(average, taps, scene.rule, tol, power_range, False, mask is not None, return_status)
        both = scene.filtered(functools.partial(filter_block, spec=spec), taps.depth, return_status)
    if not return_status:
        return scene.wrap(both).assign_attrs(attrs)
    result = scene.wrap(columns(both, slice(-1))).assign_attrs(attrs)
    flags = {"flag_values": list(map(int, Status)), "flag_meanings": " ".join(s.name.lower() for s in Status)}
    return result, on_grid(scene.array, columns(both, -1, np.uint8), "status", None, **flags)


def _sigmas(scene: Scene, sigma: PerDim[float] | None, fwhm: PerDim[float] | None) -> list[float] | None:
    """In pixels, for each spatial dim."""
    if sigma is not None and fwhm is not None:
        raise SpdflowError("Give sigma or fwhm, not both.")
    name, given = ("sigma", sigma) if fwhm is None else ("fwhm", fwhm)
    if given is None:
        return None
    widths = per_dim(given if isinstance(given, list | dict) else positive(given, name), scene.dims, name, 0.0)
    if fwhm is None:
        return widths
    return [width and width / _FWHM / _spacing(scene, dim) for width, dim in zip(widths, scene.dims, strict=True)]


def _spacing(scene: Scene, dim: Hashable) -> float:
    if scene.array.sizes[dim] == 1:
        return math.inf
    sizes = pixel_sizes(scene.array, [dim])
    if sizes is None:
        raise SpdflowError(f"fwhm needs evenly spaced coordinates, and {dim} has none. Give sigma, in pixels.")
    return sizes[0]
