"""What `cluster` and `classify` share: the kind of class that suits the data, and the result made from centers."""

import functools
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.classes import context as spatial_prior
from spdflow.analysis.classes.matrices import MatrixClasses
from spdflow.analysis.classes.spectra import SpectralClasses
from spdflow.blocks.journal import State
from spdflow.blocks.reduction import Region, reduce
from spdflow.blocks.window import columns, map_pixels
from spdflow.errors import SpdflowError
from spdflow.model.cubes import Cube, is_cube
from spdflow.model.grids import note_attrs, on_grid
from spdflow.model.maps import as_labels
from spdflow.model.scene import Scene


def classes_for(data: Any, metric: str | None, method: str | None, mask: Any) -> tuple[Any, Any]:
    """A `Scene` with `MatrixClasses`, or a `Cube` with `SpectralClasses`."""
    if not is_cube(data) and not _is_plain_cube(data):
        scene = Scene(data, mask)
        return scene, MatrixClasses.of(scene, metric, method)
    if metric is not None or method is not None:
        raise SpdflowError(
            "metric and method are for fields of matrices. A cube's classes are Gaussian, so leave them out."
        )
    cube = Cube(data, mask)
    return cube, SpectralClasses(cube.bands)


def _is_plain_cube(data: Any) -> bool:
    """An array is matrices if its last axes are square, unless it is an image that has as many columns as bands."""
    if isinstance(data, xr.DataArray | xr.Dataset) or np.ndim(data) < 2:
        return False
    *_, columns, bands = np.shape(data)
    if columns != bands or not isinstance(data, np.ndarray) or data.ndim != 3 or bands <= 6:
        return columns != bands
    return np.isrealobj(data) and np.isclose(data, data.swapaxes(1, 2), rtol=1e-3, atol=0, equal_nan=True).mean() < 0.5


def result_of(
    scene: Any, model: Any, centers: Any, classes: np.ndarray, context: bool, truth: Any
) -> tuple[xr.Dataset, Any]:
    """The labels, lazily, with the centers and counts. Given `truth`, also the confusion matrix."""
    if context:
        positions = spatial_prior.positions(scene, model, centers)
    else:
        positions = map_pixels(functools.partial(_positions, model, centers), [scene.data, scene.mask], 1, np.int16)
    known, truths = (None, None) if truth is None else as_labels(truth, scene.array, positions, "truth")
    shape = 1 + (0 if truths is None else len(truths)), 1 + len(classes)
    (table,) = reduce("Labeling", functools.partial(_count, shape), [positions, known])

    numbers = np.concatenate([[0], classes]).astype(np.min_scalar_type(classes.max()))
    labels = columns(
        positions.map_blocks(functools.partial(_numbered, numbers), meta=positions._meta.astype(numbers.dtype)), 0
    )
    described, image = model.described(scene, centers), on_grid(scene.array, labels, "labels")
    result = xr.Dataset({"labels": image, **described, "pixels": ("class", table.sum(axis=0)[1:])}, {"class": classes})
    result.attrs = image.attrs | described.attrs | note_attrs(scene.notes)
    if truths is None:
        return result, None
    if not table[1:, 1:].any():
        raise SpdflowError("The truth labels no pixel that has data.")
    return result, xr.DataArray(table[1:, 1:], {"truth": truths, "class": classes}, ("truth", "class"))


def _positions(model: Any, centers: Any, block: np.ndarray, mask: Any) -> np.ndarray:
    return model.nearest(centers, block, mask)[0].astype(np.int16).reshape(*block.shape[:-1], 1)


def _numbered(numbers: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return numbers[positions + 1]


def _count(shape: tuple[int, int], _: Region, positions: np.ndarray, known: da.Array | None) -> State:
    cells = positions.ravel() + 1 if known is None else (known.ravel() + 1) * shape[1] + positions.ravel() + 1
    return (np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape),)
