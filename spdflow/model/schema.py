"""What an array means: its form, its kind, and typed access to the attributes that say so.

An attribute is text, a number or a flat list, which is what xarray can write to any file. So a matrix is held row by
row, and a record as JSON.
"""

import json
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.types import Labeled, Result


@dataclass(frozen=True)
class Kind:
    """What a field's matrices are.

    Radar keeps its power, and is averaged first if it has too few looks. Diffusion has a frame, a stricter test of
    validity and a default filter of its own. Each family has its features.
    """

    name: str | None
    family: Literal["diffusion", "radar"] | None = None
    packing: Packing | None = None  # Its only size, if it has one.
    letter: str = ""  # Before the names of its elements in a file, as in T11.


PLAIN = Kind(None)
_ROWS = (
    DIFFUSION := Kind("diffusion", "diffusion", Packing(3)),
    QUARTIC := Kind("diffusion4", "diffusion", Packing(6)),
    COVARIANCE := Kind("radar-covariance", "radar", letter="C"),
    COHERENCY := Kind("radar-coherency", "radar", letter="T"),
    POWER := Kind("radar-power", "radar"),  # A covariance's diagonal alone, with no phase.
)
KINDS = {str(kind.name): kind for kind in _ROWS}
BY_LETTER = {kind.letter: kind for kind in KINDS.values() if kind.letter}

MOST_POWERS = 8
ORTHORECTIFIED = "orthorectified"  # An attribute that is 1 where we put a sensor's pixels onto a map.
AMOUNT_OF_GAS = "amount of gas"  # The `long_name` of such a map.

GRID_ATTRS = ("affine", "nifti", "crs", "transform", "gcps", "gcp_crs")  # They place the pixels, whatever those hold.
MATRIX_ATTRS = ("kind", "units", "frame", "channels")  # They hold for any average of a field's matrices too.
_MATRICES = {"affine": 4, "frame": 3}
_RECORDS = ("provenance", "nifti", "layout", "nrrd")


def form_of(obj: Result) -> Form:
    if isinstance(obj, pd.DataFrame):
        return Form.TABLE
    if isinstance(obj, xr.Dataset):
        is_classes = {"labels", "centers"} & set(obj)
        return Form.CLASSES if is_classes else Form.BACKGROUND if "covariance" in obj else Form.MAPS
    if "element" in obj.dims or "band" in obj.dims:
        return Form.FIELD if "element" in obj.dims else Form.CUBE
    return Form.MATRICES if {"i", "j"} <= set(obj.dims) else Form.MAP


def is_a(obj: object, *forms: Form) -> TypeGuard[Any]:
    return isinstance(obj, xr.DataArray | xr.Dataset) and form_of(obj) in forms


def float_type(dtype: DTypeLike) -> np.dtype:
    """float64 for double precision, and float32 for anything else."""
    given = np.dtype(dtype)
    return np.dtype(np.float64 if given.itemsize >= {"f": 8, "c": 16}.get(given.kind, math.inf) else np.float32)


def element_names(packing: Packing) -> list[str]:
    """11, 12, 22 or, if complex, 11, 12_real, 12_imag, 22. From 10×10 on, row and column are set apart: 1_10."""
    gap = "_" if packing.n > 9 else ""
    return [
        f"{i + 1}{gap}{j + 1}" + (("_imag" if imaginary else "_real") if packing.complex and i != j else "")
        for i, j, imaginary in packing.entries
    ]


def packing_named(names: list[str]) -> Packing | None:
    """The matrices that have these elements, in any order. A fourth-order tensor counts as 6×6."""
    sizes: tuple[Packing, ...] = Packing(math.isqrt(2 * len(names))), Packing(math.isqrt(len(names)), True)
    sizes += (Packing.of_diagonal(len(names)),) * (len(names) <= MOST_POWERS)
    fitting = (packing for packing in sizes if names and sorted(element_names(packing)) == sorted(names))
    return QUARTIC.packing if sorted(names) == quartic.NAMES else next(fitting, None)


def _may_be_powers(field: xr.DataArray) -> bool:
    return str(field.attrs.get("kind")).lower() in (POWER.name, COVARIANCE.name)


def packing_of(field: xr.DataArray) -> Packing:
    names = list(map(str, field["element"].values)) if "element" in field.coords else []
    if (packing := packing_named(names)) and (not packing.is_diagonal or _may_be_powers(field)):
        return packing
    listed = ", ".join(sorted(names)[:9]) or "it is missing"
    raise SpdflowError(f"The coordinate `element` does not name a whole matrix: {listed}. Build it with from_matrices.")


def stated_kind(attrs: Mapping[Hashable, Any], packing: Packing) -> Kind:
    kind = PLAIN if attrs.get("kind") is None else lookup(KINDS, attrs["kind"], "kind")
    if kind.packing not in (None, packing):
        raise SpdflowError(f"A field of kind {kind.name} has {kind.packing} matrices, but these are {packing}.")
    return kind


def kind_of(field: xr.DataArray) -> Kind:
    """Complex matrices that state no kind are radar covariances."""
    packing = packing_of(field)
    kind = QUARTIC if packing.size != field.sizes["element"] else stated_kind(field.attrs, packing)
    if kind == POWER and packing != Packing.of_diagonal(packing.n):
        raise SpdflowError(f"A field of kind {kind.name} has a diagonal alone. Build it with from_matrices.")
    return POWER if packing.is_diagonal else COVARIANCE if kind == PLAIN and packing.complex else kind


def is_tensors(array: xr.DataArray) -> bool:
    """Real 3×3 matrices of no kind count too."""
    if form_of(array) != Form.FIELD:
        return False
    return kind_of(array).family == "diffusion" or (kind_of(array) == PLAIN and packing_of(array) == Packing(3))


def matrix_of(obj: Labeled, name: Literal["affine", "frame"], default: np.ndarray) -> np.ndarray:
    """`affine` takes the indices of the grid as it was read to RAS. For the `frame` F, F D Fᵀ is in RAS axes."""
    return np.reshape(np.array(obj.attrs.get(name, default), float), (_MATRICES[name], -1))


def channels_of(obj: Labeled) -> list[str]:
    """A radar's channels in the order of its matrices, if they are known."""
    return str(obj.attrs.get("channels", "")).split()


def notes_of(obj: Result) -> list[str]:
    """NetCDF gives a list of one back as its item."""
    return np.atleast_1d(obj.attrs.get("notes", [])).tolist()


def record_of(obj: Labeled, name: str) -> dict[str, Any]:
    """Empty if there is none, or if another program used the name for something else."""
    value = obj.attrs.get(name)
    found = json.loads(value) if isinstance(value, str) and value.startswith('{"') else value
    return found if isinstance(found, dict) else {}


def picked(obj: Labeled, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: obj.attrs[name] for name in names if name in obj.attrs}


def parts_of(obj: object) -> list[Labeled]:
    """All that has attributes of its own."""
    return [obj, *obj.values()] if isinstance(obj, xr.Dataset) else [obj] if isinstance(obj, xr.DataArray) else []


def settle(obj: Labeled) -> None:
    """Put our attributes in the forms that any file can hold."""
    for part in parts_of(obj):
        matrices = {name: np.ravel(part.attrs[name]) for name in _MATRICES if name in part.attrs}
        part.attrs.update({name: flat.tolist() for name, flat in matrices.items() if flat.dtype.kind in "fi"})
        part.attrs.update({name: json.dumps(found) for name in _RECORDS if (found := record_of(part, name))})
        part.attrs.update({"notes": notes_of(part)} if "notes" in part.attrs else {})
