"""NISAR's HDF5 products: RSLC and GSLC, which are cubes of channels, and GCOV, which is a covariance field,
or by default its powers alone."""

import functools
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from spdflow.blocks.recipes import Read, Region
from spdflow.errors import SpdflowError, lookup
from spdflow.io.formats.hdf5 import read_box
from spdflow.io.formats.planes import Plane, read_masked, read_planes
from spdflow.io.sources import Request, lazy_array
from spdflow.kernels.backend.packing import Packing
from spdflow.model.channels import CHANNELS, channel_attrs, gains, in_matrix_order
from spdflow.model.placement.maps import on_map
from spdflow.model.schema import COVARIANCE, POWER, element_names

_PRODUCTS = [
    f"science/{band}/{product}"
    for band in ("LSAR", "SSAR")
    for product in ("RSLC/swaths", "SLC/swaths", "GSLC/grids", "GCOV/grids")
]


def _read(path: Path, name: str, part: str, region: Region) -> np.ndarray:
    return getattr(read_box(path, name, region), part)


def _is_valid(path: Path, name: str, region: Region) -> np.ndarray:
    """The mask gives a valid sample's subswath, 0 for an invalid one, and 255 outside the scene."""
    mask = read_box(path, name, region)
    return (mask != 0) & (mask != 255)


def read(path: Path, request: Request) -> xr.DataArray:
    with h5py.File(path) as file:
        name = next((name for name in _PRODUCTS if name in file), None)
        groups = {key: file[group] for key in "AB" if (group := f"{name}/frequency{key}") in file}
        if not groups:
            raise SpdflowError(f"{path} is from NISAR, but is no RSLC, GSLC or GCOV product.")
        key = (request.take_variable() or next(iter(groups))).upper().removeprefix("FREQUENCY")
        group = lookup(groups, key, "frequency")
        request.applied |= {f"frequency {key}, of A and B"} if len(groups) > 1 else set()
        array = (_covariances if "GCOV" in group.name else _channels)(path, group, request)
        return on_map(array, _place(group) | _time(file))


def _stack(
    path: Path, planes: list[Plane], like: h5py.Dataset, dim: str, dtype: DTypeLike, request: Request
) -> xr.DataArray:
    sizes = {"y": like.shape[0], "x": like.shape[1], dim: len(planes)}
    reader: Read = functools.partial(read_planes, planes, dtype)
    if mask := like.parent.get("mask"):
        reader = functools.partial(read_masked, reader, functools.partial(_is_valid, path, mask.name))
        request.applied.add("the mask")
    return lazy_array(reader, sizes, dtype, [path], request.chunks, like.chunks and (*like.chunks, 1))


def _channels(path: Path, group: h5py.Group, request: Request) -> xr.DataArray:
    names = [name for name in CHANNELS if name in group]
    if not names:
        raise SpdflowError(f"{path} has no polarization channel under {group.name}.")
    planes = [Plane(functools.partial(read_box, path, group[name].name)) for name in names]
    array = _stack(path, planes, group[names[0]], "band", np.complex64, request).assign_coords(band=names)
    for dim, key, holder in ("y", "zeroDopplerTime", group.parent), ("x", "slantRange", group):
        if key in holder and holder[key].shape == (array.sizes[dim],):
            array.coords[dim] = (dim, holder[key][()], {"long_name": key})
    return array


def _covariances(path: Path, group: h5py.Group, request: Request) -> xr.DataArray:
    names = in_matrix_order([name for name in CHANNELS if name * 2 in group])
    if not names:
        raise SpdflowError(f"{path} has no covariance term under {group.name}.")
    terms = {frozenset([key[:2], key[2:]]): key for key in group if key[:2] in names and key[2:] in names}
    is_full = len(terms) == Packing(len(names)).size > 1
    packing, planes, gain = Packing(len(names), True) if is_full else Packing.of_diagonal(len(names)), [], gains(names)
    for i, j, imaginary in packing.entries:
        term = terms[frozenset([names[i], names[j]])]
        sign = -1 if imaginary and term != names[i] + names[j] else 1
        read = functools.partial(_read, path, f"{group.name}/{term}", "imag" if imaginary else "real")
        planes.append(Plane(read, sign * gain[i] * gain[j]))
    array = _stack(path, planes, group[names[0] * 2], "element", np.float32, request)
    attrs = (
        channel_attrs(names) | {"kind": COVARIANCE.name}
        if is_full
        else {"channels": " ".join(names), "kind": POWER.name}
    )
    return array.assign_coords(element=element_names(packing)).assign_attrs(attrs)


def _time(file: h5py.File) -> dict[str, str]:
    found = (file.get(f"science/{band}/identification/zeroDopplerStartTime") for band in ("LSAR", "SSAR"))
    return next(({"acquired": np.asarray(time[()]).astype(str).item()} for time in found if time is not None), {})


def _place(group: h5py.Group) -> dict[str, Any]:
    if "xCoordinates" not in group:
        return {}
    x, y = group["xCoordinates"][()], group["yCoordinates"][()]
    dx, dy = (
        float(group[key][()] if len(v) < 2 else (v[-1] - v[0]) / (len(v) - 1))
        for key, v in (("xCoordinateSpacing", x), ("yCoordinateSpacing", y))
    )
    place: dict[str, object] = {"transform": [dx, 0.0, float(x[0]) - dx / 2, 0.0, dy, float(y[0]) - dy / 2]}
    if "projection" in group:
        place["crs"] = f"EPSG:{int(group['projection'].attrs.get('epsg_code', group['projection'][()]))}"
    return place
