"""A field made ready for the kernels, with the rule for its bad pixels. Every verb on a field starts here."""

import functools
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.journal import State
from spdflow.blocks.reduction import Region, reduce
from spdflow.blocks.window import BlockFilter, map_window
from spdflow.errors import SpdflowError, SpdflowWarning
from spdflow.kernels.matrix.averages import ARITHMETIC
from spdflow.kernels.matrix.validity import MISSING, USABLE, Rule, validity_of
from spdflow.kernels.window.average import Filter, filter_block
from spdflow.kernels.window.taps import make_taps
from spdflow.model import quartic
from spdflow.model.fields import DIFFUSION_KINDS, RADAR_KINDS, as_field, kind_of, mixed, nodata_of, packing_of
from spdflow.model.grids import float_type, lazy, pixel_dims, spatial_dims, with_values
from spdflow.model.maps import as_mask

_NEARLY_NONE, _NEARLY_ALL = 0.25, 0.9  # Shares of the present pixels that are usable.


class Scene:
    """`data` holds the packed matrices as lazy floats. Figures for the whole scene come from `sample`."""

    def __init__(self, field: Any, mask: Any = None, dims: Any = None) -> None:
        self.array = as_field(field)
        if not self.array.size:
            raise SpdflowError(f"There are no matrices: the shape is {self.array.shape[:-1]}.")
        self.kind, self.packing = kind_of(self.array), packing_of(self.array)
        self.dims: Sequence[Hashable] = spatial_dims(self.array, dims)
        self.axes = [pixel_dims(self.array).index(dim) for dim in self.dims]
        self.data = lazy(self.array).astype(float_type(self.array.dtype))
        self.notes: list[str] = []
        if mask is None and "confidence" in self.array.coords:  # NRRD's own mask.
            mask = self.array["confidence"].drop_vars("confidence").drop_attrs() >= 0.5
        self.mask = as_mask(mask, self.array, self.data)
        self.looked_over = 1  # The side of the window that `ensure_looks` averaged over.
        nodata = float(self.data.dtype.type(nodata_of(self.array)))
        self.basic_rule = Rule(self.packing, float(np.finfo(self.data.dtype).eps), nodata)
        if self.kind == "diffusion4":
            self.data = mixed(self.data, quartic.LIFT, self.basic_rule.nodata)

    @functools.cached_property
    def sample(self) -> list[sampling.Patch]:
        return sampling.patches(self.data, self.mask, self.axes, functools.partial(_is_present, self.basic_rule))

    @functools.cached_property
    def diffusivity(self) -> float:
        """The median, over the usable matrices, of their mean eigenvalue. 0 if there are none."""
        diagonals = np.concatenate(
            [
                block[..., self.packing.diagonal][validities(self.basic_rule, block, mask) == USABLE]
                for block, mask in self.sample
            ]
        )
        return float(np.median(diagonals.mean(axis=1, dtype=float))) if len(diagonals) else 0.0

    @functools.cached_property
    def rule(self) -> Rule:
        return (
            self.basic_rule._replace(diffusivity=self.diffusivity) if self.kind in DIFFUSION_KINDS else self.basic_rule
        )

    def spread(self, values: Sequence[Any], elsewhere: Any = 0) -> list[Any]:
        """One value for each spatial dim, as one for each pixel axis."""
        by_axis = dict(zip(self.axes, values, strict=True))
        return [by_axis.get(axis, elsewhere) for axis in range(self.data.ndim - 1)]

    def filtered(self, function: BlockFilter, depth: Sequence[int], with_status: bool = False) -> da.Array:
        return map_window(function, self.data, self.mask, depth, self.packing.size + with_status, self.data.dtype)

    def ensure_looks(self) -> None:
        """Average a radar scene of too few looks over the smallest window that gives full rank."""
        if self.kind not in RADAR_KINDS or not self.axes or self._usable_share(self.sample) >= _NEARLY_NONE:
            return
        for side in 3, 5, 7, 9:
            taps = make_taps(self.spread([side // 2] * len(self.axes)))
            spec = Filter(ARITHMETIC, taps, self.rule, keep_singular=True)
            sample = [(filter_patch(patch, spec), patch[1]) for patch in self.sample]
            if self._usable_share(sample) >= _NEARLY_ALL:
                self.data = self.filtered(functools.partial(filter_block, spec=spec), taps.depth)
                self.mask = None if self.mask is None else self.mask.rechunk((*self.data.chunks[:-1], 1))
                self.sample, self.looked_over = sample, side
                window = "×".join([str(side)] * len(self.axes))
                self.warn(f"Too few looks for full rank, so the matrices were first averaged over {window} pixels.")
                return
        self.warn("Nearly every matrix is singular, even when averaged. Is a channel empty, or a copy of another?")

    def _usable_share(self, sample: list[sampling.Patch]) -> float:
        counts = sum(np.bincount(validities(self.rule, *patch).ravel(), minlength=3) for patch in sample)
        assert isinstance(counts, np.ndarray)
        return counts[USABLE] / counts[1:].sum() if counts[1:].any() else 1.0

    def warn(self, note: str) -> None:
        self.notes.append(note)
        warnings.warn(note, SpdflowWarning, stacklevel=4)

    def count(self) -> np.ndarray:
        """How many pixels are missing, unusable and usable."""
        return reduce("Counting bad pixels", functools.partial(_count, self.rule), [self.data, self.mask])[0]

    def wrap(self, data: da.Array) -> xr.DataArray:
        """Packed matrices as a field like this one."""
        if self.kind == "diffusion4":
            data = mixed(data, quartic.SYMMETRIZE, self.basic_rule.nodata)
        return with_values(self.array, data, self.notes)


def validities(rule: Rule, block: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Each pixel's validity. Outside the mask it is MISSING."""
    found = validity_of(block, rule)
    return found if mask is None else found * mask.reshape(found.shape)


def filter_patch(patch: sampling.Patch, spec: Filter) -> np.ndarray:
    return filter_block(*patch, (slice(None),) * (patch[0].ndim - 1), spec)


def _is_present(rule: Rule, block: np.ndarray) -> np.ndarray:
    return validity_of(block, rule) != MISSING


def _count(rule: Rule, _: Region, block: np.ndarray, mask: np.ndarray | None) -> State:
    return (np.bincount(validities(rule, block, mask).ravel(), minlength=3),)
