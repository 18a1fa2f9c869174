"""DLR's EnMAP, levels 1B, 1C and 2A: a GeoTIFF or an ENVI image of counts, which an XML file beside it explains."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import files_read_by, reader_of
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.formats import enmap_files, envi, envi_header, geotiff
from spdflow.io.formats.spectrometers import CUBE_DIMS, BandFacts, Calibration, with_stated
from spdflow.io.formats.unnamed import chosen
from spdflow.io.read_errors import reading
from spdflow.io.sources import Request, lazy_array
from spdflow.model.types import Labeled

_TIFF_SUFFIXES = (".tif", ".tiff", ".geotiff")
_UNITS = {"L1B": "W m-2 sr-1 nm-1", "L1C": "W m-2 sr-1 nm-1"}  # Level 2A holds reflectance.
_MEAN_OF_EMPTY_BAND = -1_000_000  # In the statistics of a band that holds only the background value.


@dataclass(frozen=True, kw_only=True)
class _Declared:
    """What an image says of its own values."""

    dtype: np.dtype
    nodata: float | None
    is_scaled: bool


def read(path: Path, request: Request) -> xr.DataArray:
    """Open the image in physical units. `path` is the image, or the metadata."""
    metadata = enmap_files.metadata_of(path)
    if metadata is None:
        raise MissingFileError(f"{path} has no METADATA.XML beside it.")
    image_path = _chosen_image(metadata, request) if path == metadata else path
    with reading(metadata):
        root = ElementTree.parse(metadata).getroot()

    declared = _declared(image_path)
    background = declared.nodata
    if background is None:
        background = _number(metadata, root, "specific/backgroundValue")
    fill = request.missing(background)
    if not math.isnan(fill):
        request.applied.add(f"the background value {fill:g}")
    image = _image(image_path, replace(request, nodata=fill))
    bands = _bands_of(image_path, image.sizes["band"], metadata, root)

    if declared.is_scaled:
        # Its own reader has applied the scaling, and the background value unless that is 0.
        calibration = Calibration(fill=0.0 if fill == 0 else math.nan)
    elif declared.dtype.kind == "f":
        calibration = Calibration(fill=fill)
        request.warn(f"{image_path.name} holds floats, not counts, so EnMAP's gains were not applied.")
    else:
        gains = _required(metadata, bands, "GainOfBand")
        offsets = _required(metadata, bands, "OffsetOfBand")
        calibration = Calibration(gain=gains, offset=offsets, fill=fill)
        request.applied.add("the gains and offsets of the metadata")

    cube = _calibrated(image, calibration, metadata, request)
    facts = BandFacts(
        wavelength=_required(metadata, bands, "wavelengthCenterOfBand"),
        fwhm=_listed(metadata, bands, "FWHMOfBand"),
        good=_good_bands(metadata, root, bands, image),
    )
    cube = cube.assign_coords(facts.coords(len(bands), metadata))
    level = root.findtext("base/level", "").strip()
    start = root.findtext("base/temporalCoverage/startTime", "").strip()
    return with_stated(cube, units=_UNITS.get(level), acquired=start)


def _chosen_image(metadata: Path, request: Request) -> Path:
    """Return the only image, or the one that `variable` names: by its detector or, if that does not tell, its file."""
    images = enmap_files.images_of(metadata)
    if not images:
        raise MissingFileError(f"{metadata} has no SPECTRAL_IMAGE beside it, as GeoTIFF, BSQ, BIL or BIP.")
    named = {enmap_files.detector_of(image) or image.name: image for image in images}
    if len(named) < len(images):
        named = {image.name: image for image in images}
    shapes = {name: _image(image, Request()).shape for name, image in named.items()}
    return named[chosen(shapes, metadata, request)]


def _image(path: Path, request: Request) -> xr.DataArray:
    """Open the image as if it had no metadata."""
    module = geotiff if path.suffix.lower() in _TIFF_SUFFIXES else envi
    with reading(path):
        image: Labeled = module.read(path, request)
    if not isinstance(image, xr.DataArray) or image.dims != CUBE_DIMS:
        raise SpdflowError(f"{path} is named as an EnMAP image, but holds no cube.")
    return image


def _declared(path: Path) -> _Declared:
    if path.suffix.lower() in _TIFF_SUFFIXES:
        with reading(path), geotiff.opened(path) as file:
            is_scaled = any(scale != 1 for scale in file.scales) or any(file.offsets)
            return _Declared(dtype=np.dtype(file.dtypes[0]), nodata=file.nodata, is_scaled=is_scaled)
    # ENVI has several ways to state a scale, so its reader is asked whether it applied any.
    trial = Request()
    dtype = _image(path, trial).dtype
    header_path = envi_header.header_beside(path) or path
    header = envi_header.read_header(header_path)
    nodata = envi_header.number(header_path, header, "data ignore value") if "data ignore value" in header else None
    return _Declared(dtype=dtype, nodata=nodata, is_scaled=bool(trial.applied))


def _calibrated(image: xr.DataArray, calibration: Calibration, metadata: Path, request: Request) -> xr.DataArray:
    """Return the image as float32, with its place kept and with the metadata among its inputs."""
    cube = lazy_array(
        calibration.applied_to(reader_of(image.data)),
        image.sizes,
        np.float32,
        paths=[*sorted(files_read_by(image)), metadata],
        chunks=request.chunks,
        stored=image.encoding.get("stored"),
    )
    attrs = {name: value for name, value in image.attrs.items() if name != "nodata"}
    return cube.assign_coords(image.coords).assign_attrs(attrs)


def _bands_of(image: Path, count: int, metadata: Path, root: ElementTree.Element) -> list[ElementTree.Element]:
    """Return the entries of the image's `count` bands. Level 1B lists those of VNIR, and then those of SWIR."""
    bands = root.findall("specific/bandCharacterisation/bandID")
    if not bands:
        raise SpdflowError(f"{metadata} lacks specific/bandCharacterisation, which describes the bands.")
    detector = enmap_files.detector_of(image)
    if detector is not None:
        stated = _number(metadata, root, f"specific/numberOf{detector}Bands")
        own = count if stated is None else int(stated)
        bands = bands[:own] if detector == "VNIR" else bands[-own:]
    if len(bands) != count:
        raise SpdflowError(f"{metadata} describes {len(bands)} bands for {image.name}, which has {count}.")
    return bands


def _good_bands(
    metadata: Path, root: ElementTree.Element, bands: list[ElementTree.Element], image: xr.DataArray
) -> np.ndarray | None:
    """Return which bands neither the statistics show as empty nor the image marks as bad."""
    good = image["bbl"].values if "bbl" in image.coords else None
    statistics = root.findall("product/bandStatistics/bandID")
    if not statistics:
        return good
    empty = {band.get("number") for band in statistics if _number(metadata, band, "mean") == _MEAN_OF_EMPTY_BAND}
    has_values = np.array([band.get("number") not in empty for band in bands])
    return has_values if good is None else has_values & good


def _number(metadata: Path, element: ElementTree.Element, tag: str) -> float | None:
    """Return the number in a tag, or None if the tag is absent or empty."""
    text = element.findtext(tag, "").strip()
    if text in ("", "NA"):  # The schema's word for a value that is not available.
        return None
    try:
        return float(text)
    except ValueError as error:
        raise SpdflowError(f"{metadata} must give {tag} as a number, but has {text!r}.") from error


def _listed(metadata: Path, bands: list[ElementTree.Element], tag: str) -> np.ndarray | None:
    """Return a number for each band, or None if some band has none."""
    numbers = [_number(metadata, band, tag) for band in bands]
    return None if None in numbers else np.array(numbers, float)


def _required(metadata: Path, bands: list[ElementTree.Element], tag: str) -> np.ndarray:
    numbers = _listed(metadata, bands, tag)
    if numbers is None:
        raise SpdflowError(f"{metadata} must give {tag} for every band, but does not.")
    return numbers
