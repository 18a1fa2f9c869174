"""EMIT's NetCDF. The cube lies as the sensor saw it, and a lookup table says which pixel each cell of a map shows."""

import functools
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read, Region
from spdflow.io.formats.hdf5 import read_box, text
from spdflow.io.formats.planes import read_scaled
from spdflow.io.formats.unnamed import chosen
from spdflow.io.sources import Request, lazy_array
from spdflow.model.placement import on_map

_BAND_COORDS = {"wavelengths": "wavelength", "fwhm": "fwhm"}


def read(path: Path, request: Request) -> xr.DataArray:
    """On the map or, with the variable `swath`, on the sensor's own grid."""
    is_swath = str(request.variable).lower() == "swath" and request.take_variable()
    with h5py.File(path) as file:
        cubes = {name: item.shape for name, item in file.items() if getattr(item, "ndim", 0) == 3}
        data, facts = file[chosen(cubes, path, request)], file.get("sensor_band_parameters", {})
        nodata, ones = request.missing(float(text(data.attrs.get("_FillValue", -9999)))), np.ones(data.shape[2], "f4")
        swath = functools.partial(read_scaled, functools.partial(read_box, path, data.name), ones, 0 * ones, nodata)
        if is_swath:
            sizes = dict(zip(("downtrack", "crosstrack", "band"), data.shape, strict=True))
            array = lazy_array(swath, sizes, np.float32, [path], request.chunks, data.chunks)
            array = array.assign_coords({key: (array.dims[:2], file["location"][key][()]) for key in ("lat", "lon")})
        else:
            sizes = dict(zip(("y", "x", "band"), (*file["location/glt_x"].shape, data.shape[2]), strict=True))
            array = lazy_array(functools.partial(_mapped, path, swath), sizes, np.float32, [path], request.chunks)
            c, a, b, f, d, e = (file.attrs["geotransform"] + 0.0).tolist()
            array = on_map(array, {"transform": [a, b, c, d, e, f], "crs": text(file.attrs["spatial_ref"])})
            request.applied.add("the lookup table onto the map")
        for key, values in facts.items():
            if values.shape != data.shape[2:]:
                continue
            if key in _BAND_COORDS:
                array.coords[_BAND_COORDS[key]] = ("band", values[()].astype(float), {"units": "nm"})
            elif key == "good_wavelengths":
                array.coords["bbl"] = ("band", values[()] != 0)
            elif key.endswith("_bands"):
                array.coords["band"] = list(map(text, values[()]))
        return array.assign_attrs({"units": text(data.attrs["units"])} if "units" in data.attrs else {})


def _mapped(path: Path, swath: Read, region: Region) -> np.ndarray:
    """The table counts from 1, and has 0 outside the swath."""
    rows, columns = (read_box(path, f"location/glt_{axis}", region[:2]).astype(int) - 1 for axis in "yx")
    block = np.full((*rows.shape, region[2].stop - region[2].start), np.nan, np.float32)
    if (inside := (rows >= 0) & (columns >= 0)).any():
        rows, columns = rows[inside], columns[inside]
        box = swath((slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1), region[2]))
        block[inside] = box[rows - rows.min(), columns - columns.min()]
    return block
