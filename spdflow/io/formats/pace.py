"""The swaths of NASA's PACE OCI, in NetCDF: the cubes of level 2, and the three focal planes of level 1B.

The values follow CF's conventions, so the general reader decodes them. What it cannot find are the wavelengths and
the pixels' places, which lie in other groups.
"""

from pathlib import Path

import h5py
import xarray as xr

from spdflow.blocks.recipes import reader_of
from spdflow.errors import SpdflowError, lookup
from spdflow.io.formats import cf, hdf5, netcdf
from spdflow.io.formats.datasets import UNDECODED
from spdflow.io.formats.spectrometers import CUBE_DIMS, BandFacts, Detector, StoredCube, joined, with_stated
from spdflow.io.sources import Request
from spdflow.model.types import Labeled

_L1B_DIMS = ("band", "y", "x")
_FOCAL_PLANES = ("rhot_blue", "rhot_red", "rhot_SWIR")
# Where level 2 lists a cube's wavelengths, the best first. Version 3.2 has the measured ones beside the cube. Earlier
# versions have nominal ones, and their `sensor_band_parameters/wavelength` lists all of the sensor's bands.
_WAVELENGTHS = (
    "geophysical_data/wavelength",
    "geophysical_data/wavelength_3d",
    "sensor_band_parameters/wavelength_3d",
    "sensor_band_parameters/wavelength3d",
    "sensor_band_parameters/wavelength",
)
# NetCDF keeps a dimension that has no values as a dataset of zeros, whose attribute NAME starts so.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def read(path: Path, request: Request) -> Labeled:
    """Open the cube on the sensor's own grid, with its bands by rising wavelength."""
    with h5py.File(path) as file:
        if hdf5.asks_for_map(file, request):
            return netcdf.read(path, request)
        if "geophysical_data" in file:
            fields = file["geophysical_data"]
            detectors = [_level_2(path, fields, request)]
            geolocation = hdf5.member(file, "navigation_data")
        else:
            fields = file["observation_data"]
            detectors = [_focal_plane(path, fields, name, request) for name in _chosen_planes(request)]
            geolocation = hdf5.member(file, "geolocation_data")
        lat = hdf5.member(geolocation, "latitude")
        lon = hdf5.member(geolocation, "longitude")
        cube = hdf5.on_swath(joined(detectors, path, request), path, lat=lat, lon=lon)
        units = hdf5.text_attribute(fields[detectors[0].name], "units")
        return with_stated(cube, units=units, acquired=hdf5.text_attribute(file, "time_coverage_start"))


def _level_2(path: Path, fields: h5py.Group, request: Request) -> Detector:
    name = hdf5.chosen_cube(fields, path, request, uncertainty="_unc")
    cube = _decoded(path, fields[name], CUBE_DIMS, request)
    count = cube.shape[2]
    for place in _WAVELENGTHS:
        listed = fields.file.get(place)
        if listed is not None and listed.shape == (count,) and not _is_bare_dimension(listed):
            return Detector(name=name, cube=cube, bands=BandFacts(wavelength=listed[()]))
    raise SpdflowError(
        f"{path} lists no wavelengths for the {count} bands of {name}. "
        "They belong in geophysical_data/wavelength or sensor_band_parameters/wavelength_3d."
    )


def _is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return str(hdf5.text_attribute(dataset, "NAME")).startswith(_BARE_DIMENSION)


def _chosen_planes(request: Request) -> tuple[str, ...]:
    if request.variable is None:
        return _FOCAL_PLANES
    return (lookup({name: name for name in _FOCAL_PLANES}, request.take_variable(), "variable"),)


def _focal_plane(path: Path, fields: h5py.Group, name: str, request: Request) -> Detector:
    plane = name.removeprefix("rhot_")
    parameters = hdf5.member(fields.file, "sensor_band_parameters")
    wavelengths = hdf5.member(parameters, f"{plane}_wavelength")
    widths = parameters.get(f"{plane}_bandpass")  # Only SWIR has them.
    bands = BandFacts(wavelength=wavelengths[()], fwhm=None if widths is None else widths[()])
    return Detector(name=name, cube=_decoded(path, hdf5.member(fields, name), _L1B_DIMS, request), bands=bands)


def _decoded(path: Path, dataset: h5py.Dataset, dims: tuple[str, ...], request: Request) -> StoredCube:
    """Describe a variable whose axes lie in the order of `dims`, with its packing, fill and valid range applied."""
    group, _, name = dataset.name.rpartition("/")
    stored = xr.open_dataset(path, engine="h5netcdf", group=group, phony_dims="sort", **UNDECODED)[name]
    variable = stored.variable.copy(deep=False)
    variable.dims = dims
    if request.nodata is not None:
        variable.attrs["_FillValue"] = request.nodata
    if "_FillValue" in variable.attrs:
        request.applied.add(f"the fill value {float(variable.attrs['_FillValue']):g}")
    alone = cf.decoded(xr.Dataset({name: variable}), request)
    image = cf.image_in({"/": alone}, path, request)
    return StoredCube.of(reader_of(image.data), shape=dataset.shape, stored=dataset.chunks, dims=dims)
