"""The table of formats. Each is a module in this folder that follows `FormatModule`."""

import gzip
import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, cast

from spdflow.catalog.forms import Form
from spdflow.catalog.options import PICTURES
from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.formats import enmap_files
from spdflow.io.read_errors import reading
from spdflow.io.sources import Request, is_remote, is_store
from spdflow.io.writing import Writer
from spdflow.model.types import FilePath, Labeled, Location, Result


class FormatModule(Protocol):
    """Each has `read`. Its row says which of the rest it has."""

    def read(self, path: Location, request: Request) -> Labeled: ...

    def write(self, obj: Result, path: Location, writer: Writer) -> None: ...

    def outputs(self, obj: Labeled, path: Path) -> list[Path]:
        """The files that `write` makes."""

    def foreign_files(self, path: Location) -> list[str] | None:
        """What a folder holds besides what we wrote. None if it is not ours."""


class Format(NamedTuple):
    name: str
    module_name: str
    suffixes: tuple[str, ...]
    writes: Literal["file", "files", "folder"] | None = (
        "file"  # Several files have `outputs`, a folder `foreign_files`.
    )
    lacks: tuple[Literal["nodata", "frame", "basis", "units"], ...] = ()  # Meaning that it has no place for.
    sidecars: tuple[str, ...] = ()  # What other programs keep beside a file, and believe over it.

    @property
    def holds_backscatter(self) -> bool:
        """Whether radar products come in it, so that a name such as `Sigma0_VV` means a polarization's power."""
        return self.name in ("GeoTIFF", "ENVI", "SNAP DIMAP")

    @property
    def holds_tables(self) -> bool:
        return self.module_name in ("tables", "vectors")

    @property
    def module(self) -> FormatModule:
        """Imported on first use: GDAL and HDF5 are slow to load."""
        return cast(FormatModule, importlib.import_module(f"spdflow.io.formats.{self.module_name}"))


_GDAL = ("{name}.aux.xml", "{name}.aux", "{name}.ovr", "{name}.ovr.aux.xml", "{name}.msk", "{name}.msk.ovr")
_TIFF = (*_GDAL, "{name}.vat.dbf", "{name}.enp", "{name}w", "{stem}.tfw")

FORMATS = (
    ZARR := Format("Zarr", "zarr_store", (".zarr",), "folder"),
    POLSARPRO := Format("PolSARpro", "polsarpro", (), "folder", ("units",)),
    ENVI := Format(
        "ENVI",
        "envi",
        (".hdr", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".sli"),
        "files",
        ("frame",),
        (*_GDAL, "{name}.sta", "{name}.enp"),
    ),
    NIFTI := Format("NIfTI", "nifti", (".nii", ".nii.gz"), "files", ("nodata", "units")),
    Format("NRRD", "nrrd_file", (".nrrd", ".nhdr"), "files", ("nodata", "units")),
    GEOTIFF := Format("GeoTIFF", "geotiff", (".tif", ".tiff"), sidecars=_TIFF),
    Format("NetCDF", "netcdf", (".nc", ".nc4"), sidecars=_GDAL),
    Format("NumPy", "npy", (".npy",), "file", ("nodata", "frame", "basis", "units")),
    Format("HDF5", "netcdf", (".h5", ".hdf5", ".he5"), None),
    Format("NISAR", "nisar", (), None),
    Format("EMIT", "emit", (), None),
    Format("NEON", "neon", (), None),
    Format("Tanager", "tanager", (), None),
    Format("PRISMA", "prisma", (), None),
    Format("PACE OCI", "pace", (), None),
    ENMAP := Format("EnMAP", "enmap", (), None),
    Format("MATLAB", "matlab", (".mat",), None),
    SNAP := Format("SNAP DIMAP", "snap", (".dim",), None),
    CSV := Format("CSV", "tables", (".csv", ".tsv", ".txt", ".asc", ".sed")),
    Format("GeoJSON", "vectors", (".geojson",)),
    Format("GeoPackage", "vectors", (".gpkg",), sidecars=("{name}-wal", "{name}-shm", "{name}-journal")),
)
_CONVERSIONS = {
    (".mif", ".mif.gz", ".mih", ".mgz", ".mgh"): "Convert it to NIfTI: mrconvert IN OUT.nii.gz",
    (".dcm", ".ima", ".par", ".rec"): "Convert it to NIfTI with dcm2niix.",
    (".jp2", ".hdf", ".vrt", ".ntf", ".pix", ".ers"): "Convert it to GeoTIFF: gdal_translate IN OUT.tif",
    (".safe",): "Calibrate it in SNAP and open what that writes, or open its raw values as measurement/*.tiff.",
    (".ann", ".mlc", ".grd"): "Import it in SNAP or PolSARpro, and open what that writes.",
    (".xls", ".xlsx", ".ods", ".asd"): "Export it as CSV.",
    (".npz", ".zip", ".tar", ".tar.gz"): "Unpack it first.",
}


def located(path: FilePath) -> Location:
    """An absolute path, which means the same on every worker, or a URL."""
    if not is_remote(path):
        return Path(path).expanduser().absolute()
    if not re.fullmatch(r"s3://[^@?]+", str(path)):
        raise SpdflowError(
            "A URL must be s3://bucket/name.zarr, with no credentials in it: they come from the environment."
        )
    try:
        importlib.import_module("s3fs")
    except ImportError as error:
        raise SpdflowError("Stores on S3 need the s3 extra: pip install 'spdflow[s3]'.") from error
    return str(path).rstrip("/")


def _by_suffix(path: Location) -> Format | None:
    return next((f for f in FORMATS if str(path).lower().endswith(f.suffixes)), None)


def to_read(location: Location) -> Format:
    if is_store(location):
        return ZARR
    if not (path := Path(location)).exists():
        raise MissingFileError(f"{path} does not exist.")
    advice = next((text for suffixes, text in _CONVERSIONS.items() if path.name.lower().endswith(suffixes)), "")
    if path.is_dir() and not advice:
        return SNAP if path.suffix.lower() == ".data" and path.with_suffix(".dim").is_file() else POLSARPRO
    with reading(path):
        if enmap_files.metadata_of(path):
            return ENMAP
    found = _by_suffix(path)
    if found and found.module_name == "netcdf":
        from spdflow.io.formats.hdf5 import product_in

        with reading(path):
            name = product_in(path)
        return next((row for row in FORMATS if row.name == name), found)
    if found and found != ENVI:
        return found
    if _is_nifti_pair(path):
        return NIFTI
    from spdflow.io.formats.envi_header import header_beside

    if found or header_beside(path):
        return ENVI
    advice = advice or f"It reads {', '.join(f.name for f in FORMATS if f.module_name != 'vectors')}."
    raise SpdflowError(f"{path} is in no format that spdflow reads. {advice}")


def _is_nifti_pair(path: Path) -> bool:
    """Its names are ENVI's too, but its header starts with its own size."""
    if not (match := re.fullmatch(r"(.*)\.(hdr|img)(\.gz)?", path.name, re.IGNORECASE)):
        return False
    header = path.with_name(f"{match[1]}.{'HDR' if match[2].isupper() else 'hdr'}{match[3] or ''}")
    if not header.is_file():
        return False
    with reading(header), (gzip.open if match[3] else open)(header, "rb") as file:
        start = file.read(4)
    return bool({348, 540} & {int.from_bytes(start, "little"), int.from_bytes(start, "big")})


def places(found: Format | None, path: Path, names: Sequence[str]) -> dict[Path, str | None]:
    """Where each file of the output `path` goes. The sidecars of what it replaces get None: they go with it."""
    result: dict[Path, str | None] = {path.with_name(name): name for name in names}
    if found == ENVI:
        from spdflow.io.formats.envi_header import data_and_header, header_places

        data, header = data_and_header(path)
        result, path = {data: data.name} | header_places(path, header.name), data
    if found == GEOTIFF:
        from spdflow.io.formats.envi_header import header_of_tiff

        result |= dict.fromkeys(filter(None, [header_of_tiff(path)]))
    for pattern in found.sidecars if found else ():
        for own in pattern, pattern[:6] + pattern[6:].upper():
            sidecar = path.with_name(own.format(name=path.name, stem=path.stem))
            if os.path.lexists(sidecar) and not any(p.exists() and p.samefile(sidecar) for p in result):
                result[sidecar] = None
    return result


def check_holds(found: Format, form: Form) -> None:
    if found.holds_tables != (form == Form.TABLE):
        mend = "Save it as .csv, .geojson or .gpkg" if form == Form.TABLE else "Save it as .zarr"
        raise SpdflowError(f"A {found.name} file cannot hold {form.value}. {mend}.")


def check_holds_decibels(found: Format) -> None:
    if "units" in found.lacks:
        raise SpdflowError(
            f"The {found.name} format cannot declare that its values are in dB. "
            "Leave decibels out, or save it as .tif, .img, .nc or .zarr."
        )


def to_write(path: Location) -> Format:
    found = _by_suffix(path)
    if is_remote(path) and found != ZARR:
        raise SpdflowError(f"Only Zarr can be written to S3, so {path} must end in .zarr.")
    if found is None and not re.search(r"\.[A-Za-z][A-Za-z0-9]{1,4}$", Path(path).name):
        return POLSARPRO
    if found is None or not found.writes:
        known = ", ".join(f.suffixes[0] for f in FORMATS if f.writes and f.suffixes)
        if str(path).lower().endswith(PICTURES):
            raise SpdflowError(f"Cannot write a {Path(path).suffix} file. For a picture, use plot(...).savefig(path).")
        raise SpdflowError(
            f"Cannot write a {Path(path).suffix} file. Use one of {known}, or no extension for a PolSARpro folder."
        )
    return found
