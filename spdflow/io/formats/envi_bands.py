"""What an ENVI header says about the bands, whether they lie in a raw file or in a TIFF."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.io.formats.envi_header import Header, listed, numbers
from spdflow.io.formats.layers import with_band_units
from spdflow.io.sources import Request

# GDAL moves the wavelengths into the bands' names, as in "Band 1 (450.5 Nanometers)".
_WAVELENGTH_IN_NAME = re.compile(r"(\d*\.?\d+)\.?\s*(nanometers|micrometers|nm|um)\b", re.IGNORECASE)


def calibration(path: Path, header: Header, count: int, request: Request) -> np.ndarray:
    """Return the bands' scales and their offsets, as two rows."""

    def per_band(key: str, default: float) -> np.ndarray:
        values = numbers(path, header, key) if key in header else np.array([default])
        if len(values) != 1:
            _check_count(path, key, values, count)
        if (values != default).any():
            request.applied.add(f"the {key}")
        return np.broadcast_to(values, count)

    gains = per_band("data gain values", default=1)
    offsets = per_band("data offset values", default=0)
    if (gains == 1).all() and not offsets.any():  # These are another calibration of the same stored values.
        gains = per_band("data reflectance gain values", default=1)
        offsets = per_band("data reflectance offset values", default=0)
    factor = per_band("reflectance scale factor", default=1)
    # Some programs state one scale in both ways, and some write 0 for none.
    if np.allclose(gains * factor, 1) or not factor.all():
        return np.array([gains, offsets])
    return np.array([gains, offsets]) / factor


def described(array: xr.DataArray, path: Path, header: Header) -> xr.DataArray:
    """Give an array the header's band names, wavelengths, bad bands, units and time of acquisition."""
    count = array.sizes["band"]
    unit = header.get("wavelength units", "Unknown")
    names = [] if "spectrum" in array.dims else listed(header, "band names")
    lists = {key: numbers(path, header, key) for key in ("wavelength", "fwhm", "bbl") if key in header}
    if len(names) == count:
        matches = [match for name in names if (match := _WAVELENGTH_IN_NAME.search(name))]
        if len(matches) == count and "wavelength" not in lists:
            lists["wavelength"] = np.array([float(match[1]) for match in matches])
            unit = matches[0][2]
        else:
            array = array.assign_coords(band=names)

    if "wavelength" in lists:  # A TIFF's own widths may be in another unit.
        array = array.drop_vars("fwhm", errors="ignore")
    for key, values in lists.items():
        _check_count(path, key, values, count)
        coord = ("band", values != 0) if key == "bbl" else ("band", values, {"units": unit})
        array = array.assign_coords({key: coord})

    units = listed(header, "data units")
    if len(units) in (1, count):
        array = with_band_units(array, units)
    if "acquisition time" in header:
        array = array.assign_attrs(acquired=", ".join(listed(header, "acquisition time")))
    return array


def _check_count(path: Path, key: str, values: np.ndarray, count: int) -> None:
    if len(values) != count:
        raise SpdflowError(f"{path} lists {len(values)} values of `{key}`, but there are {count} bands.")
