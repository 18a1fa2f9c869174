"""The table of formats. Each is a module in this folder that follows `FormatModule`."""

import importlib
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, cast

from spdflow.errors import MissingFileError, SpdflowError
from spdflow.io.sources import Request, is_remote
from spdflow.io.writing import Writer
from spdflow.model.types import Labeled


class FormatModule(Protocol):
    """Each has `read`. Its row says which of the rest it has."""

    def read(self, path: Any, request: Request) -> Labeled: ...

    def write(self, obj: Labeled, path: Any, writer: Writer) -> None: ...

    def outputs(self, obj: Labeled, path: Path) -> list[Path]:
        """The files that `write` makes."""

    def foreign_files(self, path: Any) -> list[str] | None:
        """What a folder holds besides what we wrote. None if it is not ours."""


class Format(NamedTuple):
    name: str
    module_name: str
    suffixes: tuple[str, ...]
    writes: Literal["file", "files", "folder"] | None = (
        "file"  # Several files have `outputs`, a folder `foreign_files`.
    )
    lacks: tuple[Literal["nodata", "frame", "basis"], ...] = ()  # Meaning that it has no place for.

    @property
    def module(self) -> FormatModule:
        """Imported on first use: GDAL and HDF5 are slow to load."""
        return cast(FormatModule, importlib.import_module(f"spdflow.io.formats.{self.module_name}"))


FORMATS = (
    ZARR := Format("Zarr", "zarr_store", (".zarr",), "folder"),
    POLSARPRO := Format("PolSARpro", "polsarpro", (), "folder"),
    ENVI := Format(
        "ENVI", "envi", (".hdr", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".sli"), "files", ("frame",)
    ),
    Format("NIfTI", "nifti", (".nii", ".nii.gz"), "files", ("nodata",)),
    Format("NRRD", "nrrd_file", (".nrrd", ".nhdr"), "files", ("nodata",)),
    Format("GeoTIFF", "geotiff", (".tif", ".tiff")),
    Format("NetCDF", "netcdf", (".nc", ".nc4")),
    Format("NumPy", "npy", (".npy",), "file", ("nodata", "frame", "basis")),
    Format("NISAR", "nisar", (".h5", ".hdf5"), None),
    Format("SNAP DIMAP", "polsarpro", (".dim",), None),
    Format("CSV", "tables", (".csv", ".tsv", ".txt"), None),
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
    from spdflow.io.formats.envi_header import header_beside

    if header_beside(path):
        return ENVI
    raise SpdflowError(f"{path} is in no format that spdflow reads. It reads {', '.join(f.name for f in FORMATS)}.")


def to_write(path: Any) -> Format:
    found = _by_suffix(path)
    if is_remote(path) and found != ZARR:
        raise SpdflowError(f"Only Zarr can be written to S3, so {path} must end in .zarr.")
    if found is None and not re.search(r"\.[A-Za-z][A-Za-z0-9]{1,4}$", path.name):
        return POLSARPRO
    if found is None or not found.writes:
        known = ", ".join(f.suffixes[0] for f in FORMATS if f.writes and f.suffixes)
        raise SpdflowError(
            f"Cannot write a {path.suffix} file. Use one of {known}, or no extension for a PolSARpro folder."
        )
    return found
