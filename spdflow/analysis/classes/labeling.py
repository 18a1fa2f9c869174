"""What `cluster` and `classify` share: the kind of class that suits the data, and the result made from centers."""

import functools
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.classes import context as spatial_prior
from spdflow.analysis.classes.matrices import MatrixClasses
from spdflow.analysis.classes.model import Centers, Classes, ClassModel
from spdflow.analysis.classes.spectra import SpectralClasses
from spdflow.blocks.keeping import kept
from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import computed, reduce
from spdflow.blocks.tree import State
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.model.arrays import lazy, on_grid
from spdflow.model.cubes import Cube
from spdflow.model.maps import as_labels
from spdflow.model.scene import Scene
from spdflow.model.schema import is_a
from spdflow.model.types import FieldLike, MapLike

MOST_HELD = 2**22  # Labels.


def classes_for(data: FieldLike, metric: str | None, method: str | None, mask: MapLike | None) -> Classes:
    """A `Scene` with `MatrixClasses`, or a `Cube` with `SpectralClasses`, and as yet no centers."""
    # A costly input is kept first, or drawing the sample would compute parts of it too.
    if isinstance(data, xr.DataArray) and data.chunks is not None and data.size:
        data = data.copy(data=kept(lazy(data)), deep=False)
    elif isinstance(data, da.Array) and data.size:
        data = kept(data)
    if not is_a(data, Form.CUBE) and not _is_plain_cube(data):
        scene = Scene.of(data, mask).with_enough_looks()
        model = MatrixClasses.of(scene, metric, method)
        if scene.looked_over > 1:  # Averaging made a new array.
            scene = scene.persist_if_costly()
        return Classes(scene, model)
    if metric is not None or method is not None:
        raise SpdflowError("metric and method are for fields. A cube's classes are Gaussian, so leave them out.")
    cube = Cube.of(data, mask).surveyed()
    return Classes(cube, SpectralClasses(cube.bands))


def _is_plain_cube(data: Any) -> bool:
    """An array is matrices if its last axes are square, unless it is an image that has as many columns as bands."""
    if isinstance(data, xr.DataArray | xr.Dataset) or np.ndim(data) < 2:
        return False
    *_, columns, bands = np.shape(data)
    if columns != bands or not isinstance(data, np.ndarray) or data.ndim != 3 or bands <= 6:
        return columns != bands
    return np.isrealobj(data) and np.isclose(data, data.swapaxes(1, 2), rtol=1e-3, atol=0, equal_nan=True).mean() < 0.5


def result_of(found: Classes, classes: np.ndarray, context: bool, truth: MapLike | None) -> xr.Dataset:
    """The labels, lazily, with the centers and counts. Given `truth`, also the confusion matrix."""
    scene, model, centers = found
    if context:
        positions = spatial_prior.positions(scene, model, centers)
    else:
        positions = map_pixels(functools.partial(_positions, model, centers), [scene.data, scene.mask], 1, np.int16)
    if positions.size <= MOST_HELD:  # More labels are worked out once to be counted, and again when they are used.
        positions = computed("Labeling", positions)
    known, truths = (None, None) if truth is None else as_labels(truth, scene.array, positions, "truth")
    shape = 1 + (0 if truths is None else len(truths)), 1 + len(classes)
    (table,) = reduce("Labeling", functools.partial(_count, shape), [positions, known])

    numbers = np.concatenate([[0], classes]).astype(np.min_scalar_type(classes.max()))
    labels = map_pixels(functools.partial(_numbered, numbers), [positions], (), numbers.dtype)
    described, image = model.described(scene, centers), on_grid(scene.array, labels, "labels")
    result = xr.Dataset({"labels": image, **described, "pixels": ("class", table.sum(axis=0)[1:])}, {"class": classes})
    result.attrs = image.attrs | described.attrs | scene.note_attrs
    if truths is None:
        return result
    if not table[1:, 1:].any():
        raise SpdflowError("The truth labels no pixel that has data.")
    return result.assign(confusion=xr.DataArray(table[1:, 1:], {"truth": truths, "class": classes}))


def _positions(model: ClassModel, centers: Centers, block: np.ndarray, mask: Mask) -> np.ndarray:
    return model.nearest(centers, block, mask)[0].astype(np.int16).reshape(*block.shape[:-1], 1)


def _numbered(numbers: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return numbers[positions[..., 0] + 1]


def _count(shape: tuple[int, int], _: Region, positions: np.ndarray, known: Mask) -> State:
    cells = positions.ravel() + 1 if known is None else (known.ravel() + 1) * shape[1] + positions.ravel() + 1
    return (np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape),)
