"""What NIfTI and NRRD share: a file for each map of a result, with the zero background that their tools expect."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from spdflow.catalog.forms import Form
from spdflow.io.writing import one_array
from spdflow.kernels.matrix.features import FEATURES
from spdflow.model.arrays import with_values
from spdflow.model.missing import ON_ZERO
from spdflow.model.placement.volumes import on_xyz
from spdflow.model.schema import is_a
from spdflow.model.types import Labeled


def paths_for(obj: Labeled, path: Path) -> list[Path]:
    """As FSL names them: maps_fa.nii.gz, maps_md.nii.gz."""
    stem, suffix = re.split(r"(?=\.\w+(?:\.gz)?$)", path.name, maxsplit=1, flags=re.IGNORECASE)
    return [path.with_name(f"{stem}_{name}{suffix}") for name in obj] if is_a(obj, Form.MAPS) else [path]


def arrays_in(obj: Labeled, format_name: str) -> list[xr.DataArray]:
    """One for each of `paths_for`."""
    parts = [obj[name].assign_attrs(obj.attrs) for name in obj] if is_a(obj, Form.MAPS) else [obj]
    arrays = [on_xyz(one_array(part, format_name)) for part in parts]
    return [
        with_values(array, _on_zero, array.dtype).assign_attrs({ON_ZERO: 0})
        if (array.name in (*FEATURES, "distance") or ON_ZERO in array.attrs) and array.dtype.kind == "f"
        else array
        for array in arrays
    ]


def _on_zero(values: np.ndarray) -> np.ndarray:
    """Resampling would spread a NaN. A value that really is zero becomes −0, so `open` can tell the two apart."""
    return np.where(np.isnan(values), 0, np.where(values == 0, -0.0, values))
