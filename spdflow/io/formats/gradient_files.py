"""Where a diffusion-weighted series keeps its gradients: in files beside a NIfTI, or in a NRRD's header."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.io.formats.tables import read_numbers
from spdflow.io.read_errors import reading
from spdflow.model.gradients import as_table, with_gradients

FEWEST_VOLUMES = 7


def beside(series: Path) -> list[Path]:
    """FSL's two files, or MRtrix's one, or none. Those of the series' own name come first."""
    stem = re.sub(r"\.(nii|hdr|img)(\.gz)?$", "", series.name.lower())
    for folder, prefix in _places(series, stem):
        files = {file.name.lower(): file for file in sorted(folder.iterdir()) if file.is_file()}

        def first(*ends: str, prefix: str = prefix, files: Mapping[str, Path] = files) -> Path | None:
            names = (
                f"{prefix}{gap}{end}{more}"
                for end in ends
                for gap in ("._" if prefix else [""])
                for more in ("", ".txt")
            )
            return next((files[name] for name in names if name in files), None)

        # eddy turns the directions with the head.
        bvals, bvecs = first("bval", "bvals"), first("eddy_rotated_bvecs", "bvec", "bvecs")
        if bvals and bvecs:
            return [bvals, bvecs]
        if table := first("b", "grad") if prefix else first("grad.b", "grad", "encoding.b"):
            return [table]
        if bvals or bvecs:
            return list(filter(None, [bvals, bvecs]))
    return []


def _places(series: Path, stem: str) -> Iterator[tuple[Path, str]]:
    yield from [(series.parent, stem), (series.parent, "")]
    # In BIDS, a table further up holds for every series whose name has all the parts of its own.
    root = next((folder for folder in series.parents if (folder / "dataset_description.json").is_file()), None)
    for folder in series.parents[: series.parents.index(root) + 1] if root else ():
        names = sorted((table.stem.lower() for table in folder.glob("*dwi.bval")), key=len, reverse=True)
        yield from ((folder, name) for name in names if set(name.split("_")) <= set(stem.split("_")))


def with_tables(series: xr.DataArray, paths: list[Path]) -> xr.DataArray:
    """A table that does not fit is no reason to refuse the series: the user may give another."""
    names = " and ".join(path.name for path in paths)
    try:
        tables = []
        for path in paths:
            with reading(path):
                tables.append(read_numbers(path))
        bvals, bvecs, *_ = [*tables, None]
        return with_gradients(series, *as_table(bvals, bvecs, series.sizes["band"]))
    except SpdflowError as error:
        return series.assign_attrs(notes=[f"The gradients in {names} were not taken. {error}"])


def with_keys(series: xr.DataArray, keys: Mapping[str, str]) -> xr.DataArray:
    """Apply Slicer's keys: one b-value, and for each volume a gradient or a B-matrix whose size scales it."""
    rows = np.full((series.sizes["band"], 3), np.nan)
    for key in sorted(keys):  # So a volume's own gradient overrules the repeats of an earlier one.
        match = re.fullmatch(r"dwmri_(gradient|b-matrix)_(\d+)", key)
        if not match or int(match[2]) >= len(rows):
            continue
        if match[1] == "gradient":
            gradient = _numbers(keys, key, count=3)
        else:
            xx, xy, xz, yy, yz, zz = _numbers(keys, key, count=6)
            values, vectors = np.linalg.eigh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
            gradient = vectors[:, -1] * np.sqrt(max(values.sum(), 0))
        first = int(match[2])
        repeats = int(keys.get(f"dwmri_nex_{match[2]}", 1))
        rows[first : first + repeats] = gradient
    if np.isnan(rows).any():
        return series.assign_attrs(notes=[f"The header has no gradient for volume {np.isnan(rows[:, 0]).argmax()}."])
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    b = _numbers(keys, "dwmri_b-value", count=1) * (lengths / (lengths.max() or 1)) ** 2
    return with_gradients(series, np.column_stack([b, rows / np.where(lengths > 0, lengths, 1)]), "header")


def _numbers(keys: Mapping[str, str], key: str, count: int) -> np.ndarray:
    numbers = np.array(keys[key].split(), float)
    if len(numbers) != count or np.isinf(numbers).any():
        raise ValueError(f"`{key}` must be {count} finite number(s), but is {keys[key]!r}.")
    return numbers
