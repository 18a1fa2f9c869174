"""A field made ready for the kernels, with the rule for its bad pixels. Every verb on a field starts here."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.pixels import as_type
from spdflow.blocks.recipes import Region, rechunked
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.blocks.window import BlockFilter, map_window
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.averages import ARITHMETIC
from spdflow.kernels.matrix.validity import MISSING, USABLE, Rule, validity_of
from spdflow.kernels.window.average import Filter, filter_block
from spdflow.kernels.window.taps import make_taps
from spdflow.model import quartic
from spdflow.model.arrays import lazy, with_values
from spdflow.model.dims import roles_of
from spdflow.model.fields import as_field, mixed
from spdflow.model.images import Image
from spdflow.model.maps import as_mask
from spdflow.model.schema import POWER, QUARTIC, Kind, float_type, kind_of, packing_of
from spdflow.model.types import Dims, FieldLike, MapLike
from spdflow.model.units import check_not_decibels

_FEW_FITTED = 0.01  # Of the sample. Fewer than this are wild voxels in a phantom of round tensors.
_CONFIDENT = 0.5  # The threshold that Teem uses.
_NEARLY_NONE, _NEARLY_ALL = 0.25, 0.9  # Shares of the present pixels that are usable.


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene(Image):
    """`data` holds the packed matrices as lazy floats. Figures for the whole scene come from `sample()`."""

    kind: Kind
    basic_rule: Rule
    sample: Callable[[], list[sampling.Patch]]  # Drawn on first use.
    looked_over: int = 1  # The side of the window that `with_enough_looks` averaged over.

    @classmethod
    def of(cls, field: FieldLike, mask: MapLike | None = None, dims: Dims | None = None) -> "Scene":
        array = as_field(field)
        if not array.size:
            raise SpdflowError(f"There are no matrices: the shape is {array.shape[:-1]}.")
        kind = kind_of(array)
        roles = roles_of(array, dims)
        data = as_type(lazy(array), float_type(array.dtype))
        if mask is None and "confidence" in array.coords:  # NRRD's own mask.
            mask = is_confident(array)
        mask = as_mask(mask, array, data)
        rule = Rule.of(packing_of(array), data.dtype)
        data = mixed(data, quartic.LIFT) if kind == QUARTIC else data
        axes = list(map(array.dims.index, roles.spatial))
        sample = functools.cache(functools.partial(_sample, data, mask, axes, rule, kind))
        return cls(array, data, mask, roles, kind=kind, basic_rule=rule, sample=sample)

    @property
    def packing(self) -> Packing:
        return self.basic_rule.packing

    @functools.cached_property
    def diffusivity(self) -> float:
        """The median, over the usable matrices, of their mean eigenvalue. 0 if there are none."""
        diagonal, rule = self.packing.diagonal, self.basic_rule
        usable = np.concatenate([b[..., diagonal][validities(rule, b, mask) == USABLE] for b, mask in self.sample()])
        is_fitted = (usable != usable[:, :1]).any(axis=1)  # No fit gives a constant diagonal: a tool painted those.
        if is_fitted.sum() > _FEW_FITTED * len(usable):
            usable = usable[is_fitted]
        return float(np.median(usable.mean(axis=1, dtype=float))) if len(usable) else 0.0

    @property
    def rule(self) -> Rule:
        return self.basic_rule._replace(diffusivity=self.diffusivity if self.kind.family == "diffusion" else None)

    def filtered(self, function: BlockFilter, depth: Sequence[int], with_status: bool = False) -> da.Array:
        return map_window(function, self.data, self.mask, depth, self.packing.size + with_status, self.data.dtype)

    def with_enough_looks(self) -> "Scene":
        """A radar scene of too few looks is averaged over the smallest window that gives full rank."""
        if self.kind.family != "radar" or not self.roles.spatial or self._usable_share(self.sample()) >= _NEARLY_NONE:
            return self
        for side in 3, 5, 7, 9:
            taps = make_taps(self.spread([side // 2] * len(self.axes), 0))
            function = functools.partial(filter_block, spec=Filter(ARITHMETIC, taps, self.rule, keep_singular=True))
            sample = [(function(b, mask, (slice(None),) * (b.ndim - 1)), mask) for b, mask in self.sample()]
            if self._usable_share(sample) >= _NEARLY_ALL:
                data, window = self.filtered(function, taps.depth), "×".join([str(side)] * len(self.axes))
                mask = None if self.mask is None else rechunked(self.mask, (*data.chunks[:-1], 1))
                scene = replace(self, data=data, mask=mask, sample=sample.copy, looked_over=side)
                note = f"Too few looks for full rank, so the matrices were first averaged over {window} pixels."
                return scene.noted(note, warn=True)
        note = "Nearly every matrix is singular, even when averaged. Is a channel empty, or a copy of another?"
        return self.noted(note, warn=True)

    def _usable_share(self, sample: list[sampling.Patch]) -> float:
        counts = np.sum([_count(self.rule, (), *patch)[0] for patch in sample], axis=0)
        return counts[USABLE] / counts[1:].sum() if counts[1:].any() else 1.0

    def count(self) -> np.ndarray:
        """How many pixels are missing, unusable and usable."""
        return reduce("Counting bad pixels", functools.partial(_count, self.rule), [self.data, self.mask])[0]

    def wrap(self, data: da.Array) -> xr.DataArray:
        """Packed matrices as a field like this one, with this step's notes."""
        data = mixed(data, quartic.SYMMETRIZE) if self.kind == QUARTIC else data
        result = self.array.copy(data=data, deep=False)
        result.attrs = {key: value for key, value in result.attrs.items() if key != "notes"} | self.note_attrs
        return result


def is_confident(field: xr.DataArray) -> xr.DataArray:
    """Return the mask that NRRD's confidence stands for."""
    confidence = field["confidence"].drop_vars("confidence")
    return with_values(confidence, functools.partial(np.less_equal, _CONFIDENT), bool)


def _sample(data: da.Array, mask: da.Array | None, axes: list[int], rule: Rule, kind: Kind) -> list[sampling.Patch]:
    patches = sampling.patches(data, mask, axes, functools.partial(is_present, rule))
    if kind == POWER:
        check_not_decibels([block for block, _ in patches])
    return patches


def validities(rule: Rule, block: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Each pixel's validity. Outside the mask it is MISSING."""
    found = validity_of(block, rule)
    return found if mask is None else found * mask.reshape(found.shape)


def is_present(rule: Rule, block: np.ndarray) -> np.ndarray:
    return validity_of(block, rule) != MISSING


def _count(rule: Rule, _: Region, block: np.ndarray, mask: np.ndarray | None) -> State:
    return (np.bincount(validities(rule, block, mask).ravel(), minlength=3),)
