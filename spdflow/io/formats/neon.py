"""NEON's reflectance, in HDF5."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from spdflow.io.formats import envi_header, hdf5
from spdflow.io.formats.spectrometers import BandFacts, Calibration
from spdflow.io.formats.unnamed import chosen
from spdflow.io.sources import Request
from spdflow.model.placement.maps import on_map


def read(path: Path, request: Request) -> xr.DataArray:
    """Open the reflectance of the site that the file holds, on its map."""
    with h5py.File(path) as file:
        sites = {site: file[name].shape for site in file if (name := f"{site}/Reflectance/Reflectance_Data") in file}
        group = file[chosen(sites, path, request)]["Reflectance"]
        dataset = group["Reflectance_Data"]
        scale = hdf5.number_attribute(dataset, "Scale_Factor", default=1.0)
        fill = request.missing(hdf5.number_attribute(dataset, "Data_Ignore_Value", default=math.nan))
        request.applied.add(f"a scale factor of {scale:g}")
        stored = hdf5.stored_cube(path, dataset).calibrated(Calibration(gain=1 / scale, fill=fill))
        cube = stored.opened(path, request)
        cube = cube.assign_coords(_band_facts(group).coords(cube.sizes["band"], path))
        return on_map(cube, _place(hdf5.member(group, "Metadata/Coordinate_System")))


def _band_facts(group: h5py.Group) -> BandFacts:
    spectral = hdf5.member(group, "Metadata/Spectral_Data")
    wavelengths = spectral["Wavelength"][()] if "Wavelength" in spectral else None
    fwhm = spectral["FWHM"][()] if "FWHM" in spectral else None
    # The bands in which water vapor leaves no signal.
    windows = [np.ravel(span) for name, span in group.attrs.items() if name.startswith("Band_Window")]
    good = None
    if windows and wavelengths is not None:
        good = np.all([(wavelengths < start) | (wavelengths > stop) for start, stop in windows], axis=0)
    return BandFacts(wavelength=wavelengths, fwhm=fwhm, good=good)


def _place(system: h5py.Group) -> dict[str, Any]:
    map_info = hdf5.text(hdf5.member(system, "Map_Info")[()])
    place = envi_header.georeference({"map info": [part.strip() for part in map_info.split(",")]})
    if "EPSG Code" in system:
        place["crs"] = f"EPSG:{hdf5.text(system['EPSG Code'][()])}"
    return place
