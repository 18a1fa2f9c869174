"""`features`: the maps that people read from a field."""

import functools
import math
from collections.abc import Callable

import numpy as np
import xarray as xr

from spdflow.blocks.window import Mask, columns, map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.features import FEATURES, Eigensystem, features_of
from spdflow.kernels.matrix.validity import MISSING, Rule
from spdflow.model import quartic
from spdflow.model.conventions import PAULI
from spdflow.model.fields import mix
from spdflow.model.grids import on_grid
from spdflow.model.scene import Scene, validities
from spdflow.model.schema import COVARIANCE, GRID_ATTRS, QUARTIC, picked
from spdflow.model.types import FieldLike, MapLike
from spdflow.verbs import verb


@verb
def features(field: FieldLike, *, mask: MapLike | None = None) -> xr.Dataset:
    """The maps that people read from a field: FA and diffusivities, or entropy, anisotropy and α.

    Parameters
    ----------
    field
        Tensors of either order, or radar matrices up to 4×4 in either basis.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A Dataset of lazy maps (...), NaN where a pixel is missing. Tensors give `fa`, `md`, `ad` and `rd`, and with three
    values (..., band) the principal `direction` in the field's own frame and `color` = fa × |direction|. Radar gives
    `entropy`, `anisotropy`, `alpha` in degrees and `span`, and for quad-pol the `pauli` powers (T22, T33, T11).

    Notes
    -----
    With eigenvalues λ, of which a negative one counts as 0: fa = √(3/2) ‖λ − mean λ‖/‖λ‖. A fourth-order tensor gives
    the maps of its second-order part. With p = λ/Σλ, entropy = −Σ p logₙ p and anisotropy = (λ₂ − λ₃)/(λ₂ + λ₃), and
    alpha = Σ p arccos |v₁| over the eigenvectors v of the coherency matrix.

    References
    ----------
    Cloude and Pottier, IEEE Transactions on Geoscience and Remote Sensing 35, 1997, for the radar's features.

    Examples
    --------
    >>> round(float(features(np.diag([3.0, 1.0, 1.0]))["fa"]), 4)
    0.603
    """
    scene = Scene.of(field, mask).with_enough_looks()
    decompose = decomposer(scene)
    wanted = features_of(Packing(3) if scene.kind == QUARTIC else scene.packing)
    block = functools.partial(_block, decompose, [feature.name for feature in wanted], scene.basic_rule)
    ends = np.cumsum([feature.width for feature in wanted]).tolist()
    stack, maps = map_pixels(block, [scene.data, scene.mask], ends[-1], scene.data.dtype), {}
    for feature, end in zip(wanted, ends, strict=True):
        which, last = (slice(end - feature.width, end), {"band": None}) if feature.colors else (end - 1, None)
        maps[feature.name] = on_grid(
            scene.array, columns(stack, which), feature.name, last, long_name=feature.long_name
        )
    return xr.Dataset(maps, attrs=picked(scene.array, GRID_ATTRS) | scene.note_attrs)


def width(elements: int) -> int:
    """How many values `features` gives for a pixel of so many."""
    is_radar = math.isqrt(elements) ** 2 == elements
    return sum(
        feature.width for feature in features_of(Packing(math.isqrt(elements), True) if is_radar else Packing(3))
    )


def decomposer(scene: Scene) -> Callable[[np.ndarray], Eigensystem]:
    """The function from a scene's packed matrices (pixels, element) to what their features are made from."""
    packing, change = scene.packing, None
    if scene.kind == QUARTIC:
        packing, change = Packing(3), quartic.SYMMETRIZE @ quartic.SECOND_ORDER
    elif packing != Packing(3) and (not packing.complex or packing.n > 4):
        raise SpdflowError(f"There are features for real 3×3 tensors and radar up to 4×4, not for {packing} matrices.")
    elif scene.kind == COVARIANCE and packing.complex and packing.n in PAULI:
        change = packing.linear_map(PAULI[packing.n])
    elif packing.n == 2 and str(scene.array.attrs.get("channels")).startswith(("HV", "VH")):
        change = packing.linear_map(np.eye(2)[::-1])  # α is from the co-pol one.
    return functools.partial(_decomposed, packing, change)


def _decomposed(packing: Packing, change: np.ndarray | None, packed: np.ndarray) -> Eigensystem:
    return Eigensystem(packed if change is None else mix(change, np.nan, packed.astype(float)), packing)


def _block(
    decompose: Callable[..., Eigensystem], names: list[str], rule: Rule, block: np.ndarray, mask: Mask
) -> np.ndarray:
    present = validities(rule, block, mask) != MISSING
    system = decompose(block[present])
    found = np.vstack([FEATURES[name].compute(system) for name in names])
    out = np.full((*block.shape[:-1], len(found)), np.nan, block.dtype)
    out[present] = found.T
    return out
