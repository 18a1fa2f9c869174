"""The options of `open` that state what a file does not, or overrule it."""

import math

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.io.powers import SCALES
from spdflow.kernels.backend.packing import Packing
from spdflow.model.conventions import FRAMES, frame_named
from spdflow.model.cubes import nanometers
from spdflow.model.fields import from_matrices, to_matrices
from spdflow.model.grids import picking
from spdflow.model.placement import affine_of
from spdflow.model.schema import (
    COVARIANCE,
    KINDS,
    POWER,
    QUARTIC,
    element_names,
    form_of,
    is_a,
    is_tensors,
    kind_of,
    packing_of,
    record_of,
)
from spdflow.model.types import Labeled

_COMPACT = {"radar-compact-right": "RH RV", "radar-compact-left": "LH LV"}
_KINDS = KINDS | dict.fromkeys(SCALES, POWER) | dict.fromkeys(_COMPACT, COVARIANCE)


def with_kind(obj: Labeled, name: str) -> xr.DataArray:
    """Bands become a matrix's elements, in our order."""
    kind = _KINDS[name := lookup({key: key for key in _KINDS}, name, "kind")]
    if kind == POWER and is_a(obj, Form.FIELD):
        return from_matrices(to_matrices(obj), kind=kind.name) if kind_of(obj) != POWER else obj
    if name in _COMPACT:
        if (field := with_kind(obj, str(kind.name))).sizes["element"] != 4:
            raise SpdflowError(f"A field of kind {name} has complex 2×2 matrices, but these are {packing_of(field)}.")
        return field.assign_attrs(channels=_COMPACT[name])
    if is_a(obj, Form.CUBE) and obj.dtype.kind != "c" and kind not in (QUARTIC, POWER):
        packing = kind.packing or Packing(math.isqrt(obj.sizes["band"]), True)
        if packing.size != obj.sizes["band"]:
            raise SpdflowError(f"{obj.sizes['band']} bands are not the elements of a matrix of kind {kind.name}.")
        obj = obj.drop_vars([key for key, coord in obj.coords.items() if "band" in coord.dims])
        obj = obj.rename(band="element").assign_coords(element=element_names(packing))
    if not is_a(obj, Form.FIELD):
        raise SpdflowError(f"kind is for a field of matrices, but this is {form_of(obj).value}.")
    kind_of(field := obj.assign_attrs(kind=kind.name))
    return field


def with_frame(obj: Labeled, name: str) -> xr.DataArray:
    name = lookup({key: key for key in FRAMES}, name, "frame")
    if not isinstance(obj, xr.DataArray) or not (is_tensors(obj) or (is_a(obj, Form.CUBE) and "affine" in obj.attrs)):
        raise SpdflowError("frame is for diffusion tensors or a series' gradients, and this file has none.")
    layout = {"layout": record_of(obj, "layout") | {"frame": name}} if "layout" in obj.attrs else {}
    return obj.assign_attrs(layout, frame=frame_named(name, affine_of(obj, ())))


def with_nodata(obj: Labeled, value: float) -> Labeled:
    if isinstance(obj, xr.Dataset):
        return obj.assign({name: array.assign_attrs(nodata=value) for name, array in obj.items()})
    return obj.assign_attrs(nodata=value)


def within(obj: Labeled, span: object) -> Labeled:
    """Only the bands from the least to the most wavelength, in nm."""
    ends = np.asarray(span)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not ends[0] <= ends[1]:
        raise SpdflowError(f"wavelengths must be the least and the most in nm, such as 400,2400, not {span!r}.")
    if (own := nanometers(obj)) is None:
        raise SpdflowError("wavelengths chooses among bands, but this file gives no wavelengths.")
    if not (kept := np.flatnonzero((own >= ends[0]) & (own <= ends[1]))).size:
        raise SpdflowError(
            f"No band lies from {ends[0]:g} to {ends[1]:g} nm. They span {own.min():g} to {own.max():g}."
        )
    return picking(obj, "band", kept) if isinstance(obj, xr.DataArray) else obj.isel(band=kept)
