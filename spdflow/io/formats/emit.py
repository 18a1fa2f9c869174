"""EMIT's NetCDF. The cube lies as the sensor saw it, and a lookup table says which pixel each cell of a map shows."""

import functools
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read, Region
from spdflow.io.formats import hdf5
from spdflow.io.formats.spectrometers import BandFacts, Calibration, StoredCube, with_stated
from spdflow.io.formats.unnamed import chosen
from spdflow.io.sources import Request
from spdflow.model.placement.maps import on_map
from spdflow.model.schema import ORTHORECTIFIED

_FILL = -9999.0  # What EMIT's products declare.
_SWATH_DIMS = ("downtrack", "crosstrack", "band")


def read(path: Path, request: Request) -> xr.DataArray:
    """Open the cube on the map or, with the variable `swath`, on the sensor's own grid."""
    is_swath = str(request.variable).lower() == "swath"
    if is_swath:
        request.take_variable()
    with h5py.File(path) as file:
        dataset = file[chosen(hdf5.cubes_in(file), path, request)]
        fill = request.missing(hdf5.number_attribute(dataset, "_FillValue", default=_FILL))
        swath = hdf5.stored_cube(path, dataset).calibrated(Calibration(fill=fill))
        if is_swath:
            cube = swath.opened(path, request, dims=_SWATH_DIMS)
            lat = hdf5.member(file, "location/lat")
            lon = hdf5.member(file, "location/lon")
            cube = hdf5.on_swath(cube, path, lat=lat, lon=lon)
        else:
            cube = _on_map(swath, path, file, request)
        cube = cube.assign_coords(_band_coords(path, file, cube.sizes["band"]))
        return with_stated(cube, units=hdf5.text_attribute(dataset, "units"))


def _on_map(swath: StoredCube, path: Path, file: h5py.File, request: Request) -> xr.DataArray:
    mapped = StoredCube(
        read=functools.partial(_read_mapped, path, swath.read),
        shape=(*file["location/glt_x"].shape, swath.shape[2]),
        stored=None,
    )
    request.applied.add("the lookup table onto the map")
    c, a, b, f, d, e = (file.attrs["geotransform"] + 0.0).tolist()  # The sum turns -0.0 into 0.0.
    crs = hdf5.text(hdf5.attribute(file, "spatial_ref"))
    return on_map(mapped.opened(path, request), {"transform": [a, b, c, d, e, f], "crs": crs, ORTHORECTIFIED: 1})


def _band_coords(path: Path, file: h5py.File, count: int) -> dict[str, xr.Variable]:
    """Return the facts that have one value for each of this cube's bands."""
    group = file.get("sensor_band_parameters", {})
    lists = {name: item[()] for name, item in group.items() if item.shape == (count,)}
    facts = BandFacts(wavelength=lists.get("wavelengths"), fwhm=lists.get("fwhm"), good=lists.get("good_wavelengths"))
    coords = facts.coords(count, path)
    for name, values in lists.items():
        if name.endswith("_bands"):
            coords["band"] = xr.Variable("band", [hdf5.text(value) for value in values])
    return coords


def _read_mapped(path: Path, swath: Read, region: Region) -> np.ndarray:
    """Read a box of the map. The table counts from 1, and has 0 outside the swath."""
    rows, columns = (hdf5.read_box(path, f"location/glt_{axis}", region[:2]).astype(int) - 1 for axis in "yx")
    block = np.full((*rows.shape, region[2].stop - region[2].start), np.nan, np.float32)
    if (inside := (rows >= 0) & (columns >= 0)).any():
        rows, columns = rows[inside], columns[inside]
        box = swath((slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1), region[2]))
        block[inside] = box[rows - rows.min(), columns - columns.min()]
    return block
