"""NEON's reflectance, in HDF5."""

import functools
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from spdflow.io.formats import envi_header
from spdflow.io.formats.hdf5 import read_box, text
from spdflow.io.formats.planes import read_scaled
from spdflow.io.formats.unnamed import chosen
from spdflow.io.sources import Request, lazy_array
from spdflow.model.placement import on_map


def read(path: Path, request: Request) -> xr.DataArray:
    with h5py.File(path) as file:
        sites = {site: file[name].shape for site in file if (name := f"{site}/Reflectance/Reflectance_Data") in file}
        group = file[chosen(sites, path, request)]["Reflectance"]
        data, spectral, system = (
            group[n] for n in ("Reflectance_Data", "Metadata/Spectral_Data", "Metadata/Coordinate_System")
        )
        scale = float(text(data.attrs.get("Scale_Factor", 1)))
        nodata = request.missing(float(text(data.attrs.get("Data_Ignore_Value", "nan"))))
        request.applied.add(f"a scale factor of {scale:g}")
        scales = np.full(data.shape[2], 1 / scale, np.float32)
        reader = functools.partial(
            read_scaled, functools.partial(read_box, path, data.name), scales, 0 * scales, nodata
        )
        sizes = dict(zip(("y", "x", "band"), data.shape, strict=True))
        array = lazy_array(reader, sizes, np.float32, [path], request.chunks, data.chunks)
        for key in {"Wavelength", "FWHM"} & set(spectral):
            array.coords[key.lower()] = ("band", spectral[key][()].ravel().astype(float), {"units": "nm"})
        # The bands in which water vapor leaves no signal.
        windows = [np.ravel(span) for key, span in group.attrs.items() if key.startswith("Band_Window")]
        if windows:
            nanometers = array["wavelength"].values
            array.coords["bbl"] = ("band", np.all([(nanometers < a) | (nanometers > b) for a, b in windows], axis=0))
        place = envi_header.georeference(
            {"map info": [part.strip() for part in text(system["Map_Info"][()]).split(",")]}
        )
        if "EPSG Code" in system:
            place["crs"] = f"EPSG:{text(system['EPSG Code'][()])}"
        return on_map(array, place)
