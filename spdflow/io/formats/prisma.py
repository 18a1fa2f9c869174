"""ASI's PRISMA, in HDF-EOS5: levels 1, 2B and 2C as a swath, and level 2D on a map.

Each of the two detectors has a cube of counts, with the longest wavelength first. The file's own attributes give the
bands, the scaling and the grid.
"""

import functools
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Read, Region
from spdflow.errors import SpdflowError, lookup
from spdflow.io.formats import hdf5, netcdf
from spdflow.io.formats.spectrometers import BandFacts, Calibration, Detector, joined, with_stated
from spdflow.io.sources import Request
from spdflow.model.placement.maps import on_map
from spdflow.model.types import Labeled

_STORED_DIMS = ("y", "band", "x")
_DETECTORS = ("VNIR", "SWIR")
_LARGEST_COUNT = 65535  # Level 2 spreads its range over 16 bits.
_PIXEL_SIZE = 30.0  # In meters. The corners are float32, which is too coarse to give it.
_UNITS = {"L1": "W m-2 sr-1 um-1", "L2B": "W m-2 sr-1 um-1"}  # The other levels hold reflectance.


def read(path: Path, request: Request) -> Labeled:
    """Open the coregistered cubes as one, or only the detector that `variable` names."""
    with h5py.File(path) as file:
        if hdf5.asks_for_map(file, request):
            return netcdf.read(path, request)
        level = next(level for level, group in hdf5.PRISMA_SWATHS.items() if group in file)
        swath = file[hdf5.PRISMA_SWATHS[level]]
        names = _chosen_detectors(request)
        cube = joined([_detector(path, swath, level, name, request) for name in names], path, request)
        request.applied.add(f"the scaling of level {level[1:]}")
        if level == "L2D":
            cube = on_map(cube, _place(path, file, cube, request))
        else:
            # Level 1 locates each detector, though both lie on one grid.
            suffix = f"_{names[0]}" if f"Geolocation Fields/Latitude_{names[0]}" in swath else ""
            lat = hdf5.member(swath, f"Geolocation Fields/Latitude{suffix}")
            lon = hdf5.member(swath, f"Geolocation Fields/Longitude{suffix}")
            cube = hdf5.on_swath(cube, path, lat=lat, lon=lon)
        return with_stated(cube, units=_UNITS.get(level), acquired=hdf5.text_attribute(file, "Product_StartTime"))


def _chosen_detectors(request: Request) -> tuple[str, ...]:
    if request.variable is None:
        return _DETECTORS
    wanted = str(request.take_variable()).upper().removesuffix("_CUBE")
    return (lookup({name: name for name in _DETECTORS}, wanted, "variable"),)


def _detector(path: Path, swath: h5py.Group, level: str, name: str, request: Request) -> Detector:
    file = swath.file
    label = name.capitalize()  # As the attributes spell it.
    wavelengths = hdf5.attribute(file, f"List_Cw_{label}")
    bands = BandFacts(
        wavelength=wavelengths,
        fwhm=file.attrs.get(f"List_Fwhm_{label}"),
        good=file.attrs.get(f"List_Cw_{label}_Flags"),
    )
    calibration = replace(_calibration(path, file, level, label), fill=request.missing(None))
    counts = hdf5.stored_cube(path, hdf5.member(swath, f"Data Fields/{name}_Cube"), dims=_STORED_DIMS)
    counts = replace(counts, read=functools.partial(_read_counts, counts.read, np.ravel(wavelengths) > 0))
    request.applied.add("spectra of zeros, as missing")
    return Detector(name=name, cube=counts.calibrated(calibration), bands=bands)


def _calibration(path: Path, file: h5py.File, level: str, label: str) -> Calibration:
    if level == "L1":
        scale = hdf5.number_attribute(file, f"ScaleFactor_{label}")
        if not scale > 0:
            raise SpdflowError(f"{path} has {scale:g} as its ScaleFactor_{label}, which must be positive.")
        return Calibration(gain=1 / scale, offset=-hdf5.number_attribute(file, f"Offset_{label}"))
    least = hdf5.number_attribute(file, f"L2Scale{label}Min")
    most = hdf5.number_attribute(file, f"L2Scale{label}Max")
    if not least < most:
        raise SpdflowError(f"{path} has {most:g} as its L2Scale{label}Max, which must be more than {least:g}.")
    return Calibration(gain=(most - least) / _LARGEST_COUNT, offset=least)


def _read_counts(read: Read, in_use: np.ndarray, region: Region) -> np.ndarray:
    """Read counts, with NaN for a pixel that is 0 in every band. One band may well be 0, where water absorbs."""
    rows, columns, bands = region
    counts = read((rows, columns, slice(0, len(in_use)))).astype(np.float32)
    has_data = counts.any(axis=-1, where=in_use)
    counts[~has_data] = np.nan
    return counts[..., bands]


def _place(path: Path, file: h5py.File, cube: xr.DataArray, request: Request) -> dict[str, object]:
    """Return the grid of level 2D. What the product calls corners are the centers of the corner pixels."""
    first_x = hdf5.number_attribute(file, "Product_ULcorner_easting")
    first_y = hdf5.number_attribute(file, "Product_ULcorner_northing")
    last_x = first_x + _PIXEL_SIZE * (cube.sizes["x"] - 1)
    last_y = first_y - _PIXEL_SIZE * (cube.sizes["y"] - 1)
    stated_x = hdf5.number_attribute(file, "Product_LRcorner_easting", default=last_x)
    stated_y = hdf5.number_attribute(file, "Product_LRcorner_northing", default=last_y)
    gap = max(abs(stated_x - last_x), abs(stated_y - last_y))
    if gap > _PIXEL_SIZE / 2:
        request.warn(
            f"The corners that {path.name} states miss its size by {gap:,.0f} m. It is placed by the upper left one."
        )
    left = first_x - _PIXEL_SIZE / 2
    top = first_y + _PIXEL_SIZE / 2
    code = int(hdf5.number_attribute(file, "Epsg_Code"))
    return {"transform": [_PIXEL_SIZE, 0.0, left, 0.0, -_PIXEL_SIZE, top], "crs": f"EPSG:{code}"}
