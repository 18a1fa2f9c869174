"""`smooth`: the average of a window round each pixel."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from spdflow.analysis import noise
from spdflow.analysis.options import positive, radii, within
from spdflow.blocks.window import columns
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.averages import ARITHMETIC, AVERAGES
from spdflow.kernels.taps import gaussian_radius, make_taps
from spdflow.kernels.window import Filter, Status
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

    With no `window`, `sigma` or `fwhm`, a neighbour at r pixels and at Bhattacharyya distance d has the weight
    exp(−r²/2σ² − d²/2h²), which keeps edges. σ and h come from the data's own noise, and its `notes` give them.

    Parameters
    ----------
    method
        As for `average`.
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
    is_automatic, sharpness = window is None and sigmas is None, 0.0
    if is_automatic or not average.takes_unusable:
        scene.ensure_looks()
    if is_automatic:
        sigmas, reach, sharpness = _automatic(scene)
    elif window is None and sigmas:
        reach = [gaussian_radius(s) for s in sigmas]
    reach = within(reach, [scene.array.sizes[dim] for dim in scene.dims])

    power_range = 0.0
    if (scene.kind in RADAR_KINDS if keep_power == "auto" else keep_power) and average is not ARITHMETIC:
        power_range = noise.power_range(scene) if average.median else math.inf
    taps = make_taps(scene.spread(reach), sigmas and scene.spread(sigmas))
    spec = Filter(average, taps, scene.rule, tol, sharpness, power_range, fill_missing=mask is not None)
    if not return_status:
        return scene.wrap(scene.filtered(spec))
    both = scene.filtered(replace(spec, with_status=True))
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


def _automatic(scene: Scene) -> tuple[list[float], list[int], float]:
    """The deviations, the radii and the sharpness that suit the scene's noise."""
    count, found = len(scene.dims), noise.strength(scene)
    if found is None:
        scene.notes.append("Neighbouring pixels show no noise, so only bad pixels were changed.")
        return [0.05] * count, [1] * count, 0.0
    scene.notes.append(
        f"Chosen from the data's noise: sigma {found.sigma:.2f} pixels, window {2 * found.radius + 1}, "
        f"and weights that halve at a Bhattacharyya distance of {found.h * _FWHM / 2:.2g}."
    )
    return [found.sigma] * count, [found.radius] * count, 0.5 / found.h**2
