"""`smooth`: the average of a window round each pixel."""

import functools
import math
from typing import Any

import numpy as np

from spdflow.analysis.filters import noise
from spdflow.blocks.window import BlockFilter, columns
from spdflow.catalog.options import positive, radii, within
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.matrix.averages import ARITHMETIC, AVERAGES
from spdflow.kernels.window.average import Filter, Status, filter_block
from spdflow.kernels.window.denoise import passes
from spdflow.kernels.window.taps import gaussian_radius, make_taps
from spdflow.model.fields import RADAR_KINDS
from spdflow.model.grids import on_grid, per_dim
from spdflow.model.placement import even_step
from spdflow.model.scene import Scene

_FWHM = math.sqrt(8 * math.log(2))  # In standard deviations.


def smooth(
    field: Any,
    method: str = "bhattacharyya-mean",
    *,
    window: Any = None,
    sigma: Any = None,
    fwhm: Any = None,
    dims: Any = None,
    mask: Any = None,
    keep_power: bool | str = "auto",
    tol: float = 1e-5,
    return_status: bool = False,
) -> Any:
    """Replace each matrix by the `average` of those round it, lazily (Charfi et al., 2013).

    With no `window`, `sigma` or `fwhm`, it measures the noise in the data and removes only what that explains. The
    result's `notes` say what it found. Tensors get a Wiener filter that tells noise from anatomy. Radar and other
    sample covariances get the mean of the neighbors that pass a Wishart test, which keeps power, edges and targets.

    Parameters
    ----------
    method
        As for `average`. Like `keep_power` and `tol`, it is for a `window`, `sigma` or `fwhm`.
    window
        An odd side, or one for each dim: a box of equal weights. At a border it is cut.
    sigma, fwhm
        Gaussian weights, in pixels or in the units of the coordinates. They reach 4σ, or as far as `window`.
    dims
        The dims to work along. By default, all but a time, a subject and the like.
    mask
        Pixels outside it have no weight and stay as they are. Missing pixels inside it are filled.
    keep_power
        Rescale each result so that speckle keeps its mean power. "auto" does so for radar.
    tol
        The most that a result may lie from the exact one, in Riemannian distance.
    return_status
        Also return a lazy map: 0 fine, 1 missing, 2 filled, 3 not converged.

    Examples
    --------
    >>> from spdflow import from_matrices
    >>> edge = from_matrices(np.array([1.0, 1, 1, 100, 100]).reshape(5, 1, 1))
    >>> smooth(edge, "bhattacharyya-median", window=3).values.ravel()
    array([  1.,   1.,   1., 100., 100.])
    """
    average, tol = lookup(AVERAGES, method, "method"), positive(tol, "tol")
    if keep_power not in ("auto", True, False):
        raise SpdflowError(f'keep_power must be true, false or "auto", not {keep_power!r}.')
    scene = Scene(field, mask, dims)
    sigmas = _sigmas(scene, sigma, fwhm)
    reach = radii(1 if window is None else window, scene.dims)
    function: BlockFilter
    if window is None and sigmas is None:
        if average is not AVERAGES["bhattacharyya-mean"]:
            scene.warn(f"{average.name} needs window, sigma or fwhm. With none of them, the default filter was used.")
        denoiser = noise.default_filter(scene)
        function = functools.partial(passes.denoise_block, denoiser=denoiser, with_status=return_status)
        reach = passes.depth(denoiser)
    else:
        if not average.takes_unusable:
            scene.ensure_looks()
        if window is None and sigmas:
            reach = [gaussian_radius(s) for s in sigmas]
        reach = within(reach, [scene.array.sizes[dim] for dim in scene.dims])
        power_range = 0.0
        if (scene.kind in RADAR_KINDS if keep_power == "auto" else keep_power) and average is not ARITHMETIC:
            power_range = noise.power_range(scene) if average.median else math.inf
        taps = make_taps(scene.spread(reach), sigmas and scene.spread(sigmas))
        spec = Filter(
            average, taps, scene.rule, tol, power_range, fill_missing=mask is not None, with_status=return_status
        )
        function, reach = functools.partial(filter_block, spec=spec), list(taps.depth)
    both = scene.filtered(function, reach, return_status)
    if not return_status:
        return scene.wrap(both)
    result = scene.wrap(columns(both, slice(-1)))
    flags = {"flag_values": list(map(int, Status)), "flag_meanings": " ".join(s.name.lower() for s in Status)}
    return result, on_grid(scene.array, columns(both, -1, np.uint8), "status", None, **flags)


def _sigmas(scene: Scene, sigma: Any, fwhm: Any) -> list[float] | None:
    """In pixels, for each spatial dim."""
    if sigma is not None and fwhm is not None:
        raise SpdflowError("Give sigma or fwhm, not both.")
    name, given = ("sigma", sigma) if fwhm is None else ("fwhm", fwhm)
    if given is None:
        return None
    widths = [
        positive(value, name, or_zero=np.ndim(given) > 0 or isinstance(given, dict))
        for value in per_dim(given, scene.dims, name, 0)
    ]
    if fwhm is None:
        return widths
    return [width and width / _FWHM / _spacing(scene, dim) for width, dim in zip(widths, scene.dims, strict=True)]


def _spacing(scene: Scene, dim: Any) -> float:
    if scene.array.sizes[dim] == 1:
        return math.inf
    step = even_step(scene.array[dim].values) if dim in scene.array.coords else None
    if step is None:
        raise SpdflowError(f"fwhm needs evenly spaced coordinates, and {dim} has none. Give sigma, in pixels.")
    return abs(step)
