"""The table of formats.

A format is a module with `read(path, request)` and, if we write it, `write(obj, path, writer)`.
One that writes several files also has `outputs(obj, path)`. One that writes a folder has `foreign_files(path)`.
"""

import importlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.sources import is_remote


class Format(NamedTuple):
    name: str
    module_name: str
    suffixes: tuple[str, ...]
    writable: bool = True

    @property
    def module(self) -> Any:
        """Imported on first use: GDAL and HDF5 are slow to load."""
        return importlib.import_module(f"spdflow.io.formats.{self.module_name}")

    def outputs(self, obj: Any, path: Any) -> list[Any]:
        return self.module.outputs(obj, path) if hasattr(self.module, "outputs") else [path]


ZARR = Format("Zarr", "zarr_store", (".zarr",))
POLSARPRO = Format("PolSARpro", "polsarpro", ())
ENVI = Format("ENVI", "envi", (".hdr", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".sli"))
FORMATS = (
    ZARR,
    POLSARPRO,
    ENVI,
    Format("NIfTI", "nifti", (".nii", ".nii.gz")),
    Format("NRRD", "nrrd_file", (".nrrd", ".nhdr")),
    Format("GeoTIFF", "geotiff", (".tif", ".tiff")),
    Format("NetCDF", "netcdf", (".nc", ".nc4")),
    Format("NumPy", "npy", (".npy",)),
    Format("NISAR", "nisar", (".h5", ".hdf5"), writable=False),
    Format("SNAP DIMAP", "polsarpro", (".dim",), writable=False),
    Format("CSV", "tables", (".csv", ".tsv", ".txt"), writable=False),
)


def located(path: Any) -> Any:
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


def _by_suffix(path: Any) -> Format | None:
    return next((f for f in FORMATS if str(path).lower().endswith(f.suffixes)), None)


def is_store(path: Any) -> bool:
    marks = (Path(path, name).exists() for name in ("zarr.json", ".zgroup"))
    return is_remote(path) or (Path(path).is_dir() and (str(path).lower().endswith(".zarr") or any(marks)))


def to_read(path: Any) -> Format:
    if is_store(path):
        return ZARR
    if not path.exists():
        raise MissingFileError(f"{path} does not exist.")
    if path.is_dir():
        return POLSARPRO
    if found := _by_suffix(path):
        return found
    if ENVI.module.envi_header.header_beside(path):
        return ENVI
    raise SpdflowError(f"{path} is in no format that spdflow reads. It reads {', '.join(f.name for f in FORMATS)}.")


def to_write(path: Any) -> Format:
    found = _by_suffix(path)
    if is_remote(path) and found != ZARR:
        raise SpdflowError(f"Only Zarr can be written to S3, so {path} must end in .zarr.")
    if found is None and not re.search(r"\.[A-Za-z][A-Za-z0-9]{1,4}$", path.name):
        return POLSARPRO
    if found is None or not found.writable:
        known = ", ".join(f.suffixes[0] for f in FORMATS if f.writable and f.suffixes)
        raise SpdflowError(
            f"Cannot write a {path.suffix} file. Use one of {known}, or no extension for a PolSARpro folder."
        )
    return found
