"""`features`: the maps that people read from a field."""

import functools
from typing import Any

import numpy as np
import xarray as xr

from spdflow.blocks.window import columns, map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.features import radar_features, tensor_features
from spdflow.kernels.matrix.validity import MISSING, Rule
from spdflow.model import quartic
from spdflow.model.conventions import PAULI
from spdflow.model.fields import mix
from spdflow.model.grids import grid_attrs, note_attrs, on_grid
from spdflow.model.scene import Scene, validities

_LONG_NAMES = {
    "fa": "fractional anisotropy",
    "md": "mean diffusivity",
    "ad": "axial diffusivity",
    "rd": "radial diffusivity",
    "direction": "principal direction",
    "color": "direction colors",
    "alpha": "mean α (degrees)",
    "pauli": "Pauli powers: double bounce, volume, surface",
}


def features(field: Any, *, mask: Any = None) -> xr.Dataset:
    """Lazy maps from each matrix's eigenvalues λ, of which a negative one counts as 0. NaN where a pixel is missing.

    Tensors give `fa` = √(3/2) ‖λ − mean λ‖/‖λ‖, `md`, `ad`, `rd`, the principal `direction` in the field's own
    frame, and `color` = fa × |direction|. A fourth-order tensor gives those of its second-order part.

    Radar matrices give `entropy` = −Σ p logₙ p with p = λ/Σλ, `anisotropy`, `alpha` in degrees, `span`, and for
    quad-pol the `pauli` powers (T22, T33, T11). A complex field of no kind is taken as a covariance.

    Examples
    --------
    >>> round(float(features(np.diag([3.0, 1.0, 1.0]))["fa"]), 4)
    0.603
    """
    scene = Scene(field, mask)
    scene.ensure_looks()
    extract = extractor(scene)
    widths = {name: len(values) for name, values in extract(np.empty((0, scene.packing.size))).items()}
    block = functools.partial(_block, extract, scene.basic_rule)
    stack = map_pixels(block, [scene.data, scene.mask], sum(widths.values()), scene.data.dtype)
    maps, start = {}, 0
    for name, width in widths.items():
        data = columns(stack, slice(start, start + width) if width > 1 else start)
        maps[name] = on_grid(
            scene.array, data, name, {"band": None} if width > 1 else None, long_name=_LONG_NAMES.get(name, name)
        )
        start += width
    return xr.Dataset(maps, attrs=grid_attrs(scene.array) | note_attrs(scene.notes))


def extractor(scene: Scene) -> Any:
    """The function that takes the scene's packed matrices (pixels, element) to their features."""
    packing = scene.packing
    if scene.kind == "diffusion4":
        return functools.partial(_after, quartic.SYMMETRIZE @ quartic.SECOND_ORDER, tensor_features)
    if packing == Packing(3):
        return tensor_features
    if not packing.complex or packing.n > 4:
        raise SpdflowError(
            f"There are features for real 3×3 tensors and for radar up to 4×4, not for {packing} matrices."
        )
    extract = functools.partial(radar_features, packing=packing)
    if scene.kind == "radar-coherency" or packing.n == 2:
        return extract
    return functools.partial(_after, packing.linear_map(PAULI[packing.n]), extract)


def _after(matrix: np.ndarray, extract: Any, packed: np.ndarray) -> dict[str, np.ndarray]:
    return extract(mix(matrix, np.nan, packed.astype(float)))


def _block(extract: Any, rule: Rule, block: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    present = validities(rule, block, mask) != MISSING
    found = np.concatenate(list(extract(block[present]).values()))
    out = np.full((*block.shape[:-1], len(found)), np.nan, block.dtype)
    out[present] = found.T
    return out
