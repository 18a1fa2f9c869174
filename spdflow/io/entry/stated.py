"""The options of `open` that state what an input does not, or overrule it."""

import math

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.io.entry import objects
from spdflow.io.entry.names import UNIT_OF_KIND
from spdflow.io.sources import Request
from spdflow.kernels.backend.packing import Packing
from spdflow.model.arrays import each_array, only_value, picking
from spdflow.model.conventions import FRAMES, frame_named
from spdflow.model.cubes import nanometers
from spdflow.model.fields import from_matrices, to_matrices
from spdflow.model.placement.volumes import affine_of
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

PLAIN_KINDS = ("map", "cube")  # They say that an image is no radar's, whatever it is called.
_COMPACT = {"radar-compact-right": "RH RV", "radar-compact-left": "LH LV"}
_KINDS = KINDS | dict.fromkeys(UNIT_OF_KIND, POWER) | dict.fromkeys(_COMPACT, COVARIANCE)


def as_stated(obj: Labeled, name: str, request: Request) -> Labeled:
    """Apply the options that the reader did not take. The unit of backscatter is left for its whole stack."""
    if request.variable is not None:
        obj = _variable_of(obj, name, request)
    if request.axes is not None:
        obj = _with_axes(obj, request)
    if request.nodata is not None:
        obj = each_array(obj, lambda array: array.assign_attrs(nodata=request.nodata))
    if request.kind is not None:
        obj = _with_kind(obj, lookup({key: key for key in (*_KINDS, *PLAIN_KINDS)}, request.kind, "kind"), request)
    if request.frame is not None:
        obj = _with_frame(obj, request.frame)
    if request.wavelengths is not None:
        obj = _within(obj, request.wavelengths)
    return obj


def _variable_of(obj: Labeled, name: str, request: Request) -> xr.DataArray:
    """Pick one of a dataset's variables, or one named band."""
    if isinstance(obj, xr.Dataset):
        return obj[lookup({str(key): key for key in obj}, request.take_variable(), "variable")]
    if "band" not in obj.indexes or obj["band"].dtype.kind not in "UO":
        raise SpdflowError(f"variable chooses among several images, but {name} has one. Leave it out.")
    position = lookup({str(band): i for i, band in enumerate(obj["band"].values)}, request.take_variable(), "variable")
    band = picking(obj, "band", np.array([position]))
    attrs = {"band_name": band["band"].item()}
    attrs |= {"units": band["band_units"].item()} if "band_units" in band.coords else {}
    return only_value(band, "band").assign_attrs(attrs)


def _with_axes(obj: Labeled, request: Request) -> Labeled:
    names = request.take_axes(len(obj.dims))
    if isinstance(obj, xr.Dataset):
        raise SpdflowError("axes names the axes of one array. Choose one with variable.")
    coords = {key: coord.variable for key, coord in obj.coords.items() if not coord.ndim}
    return xr.DataArray(obj.data, coords, names, obj.name, obj.attrs).rename(obj.name)


def _with_kind(obj: Labeled, name: str, request: Request) -> Labeled:
    """Bands become a matrix's elements, in our order."""
    if name in UNIT_OF_KIND and is_a(obj, Form.MAP, Form.MAPS, Form.CUBE):
        return obj
    if name != "map" and is_a(obj, Form.MAPS):
        obj = objects.as_cube(obj, request)
    if name in PLAIN_KINDS:
        if not is_a(obj, Form.MAP, Form.MAPS, Form.CUBE):
            raise SpdflowError(f"kind {name} is for an image of numbers, but this is {form_of(obj).value}.")
        return obj.assign_attrs(kind=name)
    kind = _KINDS[name]
    if kind == POWER and is_a(obj, Form.FIELD):
        return from_matrices(to_matrices(obj), kind=kind.name) if kind_of(obj) != POWER else obj
    if is_a(obj, Form.CUBE) and obj.dtype.kind != "c" and kind != QUARTIC:
        packing = kind.packing or Packing(math.isqrt(obj.sizes["band"]), True)
        if packing.size != obj.sizes["band"]:
            raise SpdflowError(f"{obj.sizes['band']} bands are not the elements of a matrix of kind {kind.name}.")
        obj = obj.drop_vars([key for key, coord in obj.coords.items() if "band" in coord.dims])
        obj = obj.rename(band="element").assign_coords(element=element_names(packing))
    if not is_a(obj, Form.FIELD):
        raise SpdflowError(f"kind is for a field of matrices, but this is {form_of(obj).value}.")
    field = obj.assign_attrs(kind=kind.name)
    kind_of(field)  # It refuses a kind that does not suit the matrices.
    if name not in _COMPACT:
        return field
    if field.sizes["element"] != 4:
        raise SpdflowError(f"A field of kind {name} has complex 2×2 matrices, but these are {packing_of(field)}.")
    return field.assign_attrs(channels=_COMPACT[name])


def _with_frame(obj: Labeled, name: str) -> xr.DataArray:
    name = lookup({key: key for key in FRAMES}, name, "frame")
    if not isinstance(obj, xr.DataArray) or not (is_tensors(obj) or (is_a(obj, Form.CUBE) and "affine" in obj.attrs)):
        raise SpdflowError("frame is for diffusion tensors or a series' gradients, and this file has none.")
    layout = {"layout": record_of(obj, "layout") | {"frame": name}} if "layout" in obj.attrs else {}
    return obj.assign_attrs(layout, frame=frame_named(name, affine_of(obj, ())))


def _within(obj: Labeled, span: object) -> Labeled:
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
