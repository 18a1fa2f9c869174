"""`features`: the maps that people read from a field."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from spdflow.blocks.pixels import Mask, columns, map_pixels
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.features import FEATURES, GROUPS, Basis, Feature, Recipe
from spdflow.kernels.matrix.validity import MISSING
from spdflow.model import quartic
from spdflow.model.arrays import on_grid
from spdflow.model.channels import is_cross
from spdflow.model.conventions import change_of_basis
from spdflow.model.scene import Scene, validities
from spdflow.model.schema import COHERENCY, GRID_ATTRS, QUARTIC, channels_of, picked
from spdflow.model.types import FieldLike, MapLike
from spdflow.verbs import verb

NAMES = {name: [name] for name in FEATURES} | GROUPS
_WITH_AXES = ("direction", "color")
_CROSS_FIRST = np.eye(2)[::-1]
# From a pair of channels to what an odd and an even number of bounces return. Right circular is (1, −j)/√2.
_BOUNCES = {
    "HH VV": np.array([[1, 1], [1, -1]]),
    "RH RV": np.array([[1, 1j], [1, -1j]]),
    "LH LV": np.array([[1, -1j], [1, 1j]]),
}


@verb
def features(field: FieldLike, names: str | Sequence[str] | None = None, *, mask: MapLike | None = None) -> xr.Dataset:
    """The maps that people read from a field, such as FA, entropy or a radar's decomposition into powers.

    Parameters
    ----------
    field
        Tensors of either order, or a radar's matrices up to 4×4 in either basis, or its powers alone.
    names
        The maps or groups in the Notes. Only those are computed. By default, all that are marked there.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A Dataset of lazy maps (...), NaN where a pixel is missing. One of several values is (..., band).

    Notes
    -----
    With eigenvalues λ from the largest, of which a negative one counts as 0, and p = λ/Σλ:

    ========================  ==================================================================================
    `fa`*                     √(3/2) ‖λ − mean λ‖/‖λ‖
    `md`*, `ad`*, `rd`*       mean λ; λ₁; (λ₂ + λ₃)/2
    `direction`*, `color`*    the first eigenvector, in the field's own frame; fa × its entries' sizes
    `mode`                    −1 for a disc, to 1 for a line
    `westin`                  p₁ − p₂, 2 (p₂ − p₃) and 3 p₃
    `eigenvalues`             λ, for tensors or a radar
    `entropy`*                −Σ p logₙ p
    `anisotropy`*             the difference of the last two λ, over their sum
    `alpha`*                  Σ p arccos |v₁| in degrees, over the coherency matrix's eigenvectors v
    `span`*, `pauli`*         the total power; T22, T33 and T11
    `freeman`                 `freeman_surface`, `freeman_double` and `freeman_volume`
    `yamaguchi`               the same three after the rotation, and `yamaguchi_helix`
    `dop`, `dprvi`            the degree of polarization m = √(1 − nⁿ Π p); 1 − m p₁
    `rvi`                     4 p₃ for quad-pol matrices, and otherwise 4 × the cross-polarized share of the span
    ========================  ==================================================================================

    A fourth-order tensor gives the maps of its second-order part, and a 4×4 matrix those of its T3.

    References
    ----------
    Cloude and Pottier (1997), Freeman and Durden (1998), and Yamaguchi, Sato, Boerner, Sato and Yamada (2011), all in
    IEEE Transactions on Geoscience and Remote Sensing.

    Examples
    --------
    >>> round(float(features(np.diag([3.0, 1.0, 1.0]))["fa"]), 4)
    0.603
    """
    scene = Scene.of(field, mask)
    scene, basis, change = in_basis(scene)
    wanted = _chosen(basis, names)
    if refused := [feature.name for feature in wanted if basis not in feature.bases]:
        offered = (name for name, parts in NAMES.items() if basis in FEATURES[parts[0]].bases and "_" not in name)
        raise SpdflowError(f"{refused[0]} cannot be had from {basis.words}. These can: {', '.join(offered)}.")
    if any(feature.needs_looks for feature in wanted):
        scene = scene.with_enough_looks()
    recipe = Recipe(scene.basic_rule, basis, change, tuple(feature.name for feature in wanted))
    ends = np.cumsum([feature.width(basis) for feature in wanted]).tolist()
    stack, maps = (
        map_pixels(functools.partial(_block, recipe), [scene.data, scene.mask], ends[-1], scene.data.dtype),
        {},
    )
    for feature, end in zip(wanted, ends, strict=True):
        which, last = (slice(end - feature.width(basis), end), {"band": None}) if feature.colors else (end - 1, None)
        attrs = {"long_name": feature.long_name} | picked(scene.array, ("frame",) * (feature.name in _WITH_AXES))
        maps[feature.name] = on_grid(scene.array, columns(stack, which), feature.name, last, **attrs)
    return xr.Dataset(maps, attrs=picked(scene.array, GRID_ATTRS) | scene.note_attrs)


def _chosen(basis: Basis, names: str | Sequence[str] | None) -> list[Feature]:
    if names is None:
        return [feature for feature in FEATURES.values() if feature.is_default and basis in feature.bases]
    if not (listed := [names] if isinstance(names, str) else names):
        raise SpdflowError("names is empty. Leave it out for the usual maps.")
    return [FEATURES[part] for part in dict.fromkeys(part for name in listed for part in NAMES.get(name.lower(), ()))]


def width(elements: int, names: str | Sequence[str] | None) -> int:
    """How many values `features` gives for a pixel of so many."""
    basis = {4: Basis.DUAL, 9: Basis.QUAD, 16: Basis.QUAD}.get(elements, Basis.TENSOR if elements > 4 else Basis.POWER)
    return sum(feature.width(basis) for feature in _chosen(basis, names))


def in_basis(scene: Scene) -> tuple[Scene, Basis, np.ndarray | None]:
    """The basis of a scene's features, and the map of its elements to that. The scene notes what had to be found."""
    packing, channels, n = scene.packing, channels_of(scene.array), scene.packing.n
    if scene.kind == QUARTIC:
        return scene, Basis.TENSOR, quartic.SYMMETRIZE @ quartic.SECOND_ORDER
    if packing == Packing(3):
        return scene, Basis.TENSOR, None
    if scene.kind.family != "radar" or n > 4:
        raise SpdflowError(f"There are features for real 3×3 tensors and radar up to 4×4, not for {packing} matrices.")
    if packing.complex and n > 2:
        return scene, Basis.QUAD, packing.linear_map(change_of_basis(scene.kind, COHERENCY, n, 3))
    if scene.kind == COHERENCY and n == 2:
        return scene, Basis.BOUNCES, None
    if not channels and n == 2:
        scene, channels = _pair_in(scene)
    if not packing.complex:
        crossed = np.array([is_cross(name) for name in channels] or [0 < i < n - 1 for i in range(n)])
        if crossed.all() or not crossed.any():
            return scene, Basis.POWER, np.ones((n, 1))
        return scene, Basis.POWERS, np.column_stack([~crossed, crossed]).astype(float)
    for pair, change in _BOUNCES.items():
        if sorted(channels) == pair.split():
            turn = change / math.sqrt(2) @ (np.eye(2) if channels == pair.split() else _CROSS_FIRST)
            return scene, Basis.BOUNCES, packing.linear_map(turn)
    return scene, Basis.DUAL, packing.linear_map(_CROSS_FIRST) if is_cross(channels[0]) else None


def _pair_in(scene: Scene) -> tuple[Scene, list[str]]:
    """Two channels with no names. Over a whole scene, the cross-polarized one is far the weaker."""
    if str(scene.array.attrs.get("polartype")).lower() == "pp3":
        return scene, ["HH", "VV"]
    present = [block[validities(scene.rule, block, mask) > MISSING] for block, mask in scene.sample()]
    first, second = np.concatenate(present)[:, scene.packing.diagonal].T
    if len(first) < 500 or np.mean(second > 2 * first) < 0.6:
        return scene, ["VV", "VH"]
    return scene.noted("The first channel is far the weaker, so it was taken as the cross-polarized."), ["VH", "VV"]


def _block(recipe: Recipe, block: np.ndarray, mask: Mask) -> np.ndarray:
    found = recipe(block.reshape(-1, block.shape[-1]))
    if mask is not None:
        found[:, ~mask.ravel()] = np.nan
    return found.T.reshape(*block.shape[:-1], -1)
