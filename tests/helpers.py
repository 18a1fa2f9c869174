"""What several test files share, besides the oracles."""

import hashlib
import time
from pathlib import Path

import numpy as np
import rasterio
import xarray as xr
from hypothesis import strategies as st

import spdflow as spd
from spdflow.kernels.matrix.averages import AVERAGES
from spdflow.model.provenance import INPUTS
from spdflow.model.schema import parts_of

METHODS = list(AVERAGES)
GRID = rasterio.Affine(30, 0, 600_000, 0, -30, 5_000_000)
ROOT = Path(__file__).parents[1]
seeds = st.integers(0, 2**31)


def matrices(field):
    return spd.to_matrices(field).values


def ragged(rng, shape):
    """Chunks of uneven sizes, some of them 1."""
    cuts = (np.unique([0, n, *rng.integers(0, n, 3)]) for n in shape)
    return tuple(tuple(np.diff(cut).tolist()) for cut in cuts)


def same_bits(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


def relative_error(found, truth, where=...):
    """The mean over pixels of ‖found − truth‖ / ‖truth‖."""
    found, truth = matrices(found)[where], matrices(truth)[where]
    return np.mean(np.linalg.norm(found - truth, axis=(-1, -2)) / np.linalg.norm(truth, axis=(-1, -2)))


def contents(path):
    """A digest of each file at or below a path."""
    files = sorted(file for file in [path, *path.rglob("*")] if file.is_file())
    return {str(file.relative_to(path)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def unsigned(obj):
    """Without the fingerprints of its inputs, which differ between two files of the same content."""
    obj = obj.copy(deep=False)
    for part in parts_of(obj):
        part.attrs.pop(INPUTS, None)
    return obj


def assert_identical(a, b):
    xr.testing.assert_identical(unsigned(a), unsigned(b))


def tiff(path, values, transform=GRID, crs="EPSG:32633", names=None, unit=None, nodata=None, scale=1, **tags):
    values = values.reshape(-1, *values.shape[-2:])
    count, height, width = values.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, values.dtype, nodata) as file:
        file.write(values)
        file.update_tags(**tags)
        file.scales = [scale] * count
        file.descriptions, file.units = names or [None] * count, [unit] * count
    return path


def speckle(rng, shape=(30, 40), means=(0.1, 0.02), looks=4.4):
    """(channel, *shape): VV and VH as Sentinel-1 has them."""
    return np.stack([rng.gamma(looks, mean / looks, shape) for mean in means]).astype("f4")


def decibels(power):
    return 10 * np.log10(power)


def moved(columns, rows):
    return GRID * rasterio.Affine.translation(columns, rows)
