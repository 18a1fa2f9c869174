"""`plot`: the picture that suits an object."""

import functools
import math
from collections.abc import Callable
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io import files
from spdflow.io.entry import admitted
from spdflow.kernels.matrix.features import FEATURES, GROUPS
from spdflow.model.dims import pixel_dims
from spdflow.model.placement.volumes import on_xyz
from spdflow.model.schema import form_of, is_a, is_tensors
from spdflow.model.types import ArrayLike, FilePath, Labeled
from spdflow.plotting import anatomy, charts, images, reports
from spdflow.plotting.glyphs import MOST_GLYPHS, draw_glyphs

_MOST_LABELS = 64  # A map of larger numbers is a measure.
Panel = Callable[[Axes], None]


def plot(
    obj: ArrayLike | pd.DataFrame,
    *,
    index: int | None = None,
    glyphs: bool = False,
    over: Labeled | FilePath | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a field, a cube, a map, a result or a table of objects. A large image is decimated.

    A volume stands upright, with its sides marked. Tensors show anatomical colors in three planes, radar shows Pauli
    colors, a decomposition its powers as red, green and blue, and a result of `shrinkage` its covariance and condition
    numbers. Changes are warm for a rise and cool for a drop, with a shade for each date, over the scene in gray.

    Parameters
    ----------
    obj
        What to draw. A plain array (rows, columns) is a map.
    index
        One slice along a volume's z, or one date of a stack. By default, the middle.
    glyphs
        Draw each tensor's shape.
    over
        The scene to show in gray under a table's outlines. A result of `change` has its own.
    ax
        Draw the first panel there, and make no figure.

    Returns
    -------
    The matplotlib figure, with one panel for each map of a result.

    Examples
    --------
    >>> import spdflow as spd
    >>> plot(spd.simulate.tensors()).axes[0].get_title().splitlines()
    ['Red L-R, green A-P, blue S-I', 'axial slice 8']
    """
    if ax is not None:
        _panels(obj, index, glyphs, over)[0](ax)
        return cast(Figure, ax.figure)
    import matplotlib.pyplot as plt

    return figure_of(obj, index, glyphs, over, make=plt.figure)


def figure_of(
    obj: object,
    index: int | None = None,
    glyphs: bool = False,
    over: Labeled | FilePath | None = None,
    make: Callable[..., Figure] = Figure,
) -> Figure:
    """By default without pyplot, which would look for a display."""
    panels = _panels(obj, index, glyphs, over)
    columns = min(len(panels), 3)
    rows, side = math.ceil(len(panels) / columns), 6.5 if len(panels) == 1 else 4.2
    figure = make(figsize=(1.15 * side * columns, side * rows), layout="compressed")
    for number, panel in enumerate(panels, 1):
        panel(figure.add_subplot(rows, columns, number))
    return figure


def _panels(obj: object, index: int | None, glyphs: bool, over: Labeled | FilePath | None = None) -> list[Panel]:
    scene = None if over is None else files.open(over)
    if isinstance(obj, pd.DataFrame):
        return [functools.partial(reports.draw_objects, table=obj, index=index, over=scene)]
    if isinstance(obj, xr.DataArray) and obj.name == "first" and "dates" in obj.attrs:
        obj = obj.to_dataset(promote_attrs=True)
    if isinstance(obj, xr.Dataset) and "first" in obj and ("p_value" in obj or "dates" in obj.attrs):
        return [functools.partial(reports.draw_changes, maps=obj, index=index, over=scene)]
    if scene is not None:
        raise SpdflowError("over is for a table of objects or a result of change.")
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        array = np.asarray(obj)
        if array.ndim != 2 or array.dtype.kind not in "biufc":
            raise SpdflowError("plot takes a field, a cube, a result, or a 2-D array. For matrices, use from_matrices.")
        obj = xr.DataArray(array, dims=("y", "x"))
    obj = admitted(obj, takes=[Form.FIELD]).obj
    obj = on_xyz(obj) if isinstance(obj, xr.DataArray) else obj
    if (
        isinstance(obj, xr.DataArray)
        and anatomy.is_volume(obj)
        and not glyphs
        and (is_tensors(obj) or obj.name == "color")
    ):
        return [functools.partial(_draw, plane, None, False) for plane in anatomy.planes(obj, index)]
    if isinstance(obj, xr.DataArray):
        return [functools.partial(_draw, obj, index, glyphs)]
    if "labels" in obj:
        return _panels(obj["labels"], index, glyphs)
    if form_of(obj) == Form.MAPS:
        return _map_panels(obj, index, glyphs)
    covariance = obj["covariance"]
    if "class" not in covariance.dims:
        return [lambda ax: charts.draw_matrix(ax, covariance), lambda ax: charts.draw_eigenvalues(ax, covariance)]
    largest = covariance.isel({"class": int(obj["pixels"].values.argmax()) if "pixels" in obj else 0})
    panels: list[Panel] = [lambda ax: charts.draw_matrix(ax, largest, f"Covariance of class {largest['class'].item()}")]
    return panels + (_panels(obj["condition"], index, glyphs) if "condition" in obj else [])


def _map_panels(maps: xr.Dataset, index: int | None, glyphs: bool) -> list[Panel]:
    panels, drawn = list[Panel](), {"direction"}
    for model, members in GROUPS.items():
        if set(names := [f"{model}_{part}" for part in ("double", "volume", "surface")]) <= set(maps):
            powers = images.plane_of(maps[names].to_dataarray("band"), index)
            panels.append(functools.partial(images.draw_powers, plane=powers, model=model))
            drawn |= set(members)
    rest = [array for name, array in maps.items() if array.ndim > 1 and (name not in drawn or len(maps) == 1)]
    if not panels and not rest:
        raise SpdflowError("This dataset has nothing to draw.")
    return panels + [functools.partial(_draw, array, index, glyphs) for array in rest]


def _draw(array: xr.DataArray, index: int | None, glyphs: bool, ax: Axes) -> None:
    if glyphs:
        if not is_tensors(array):
            raise SpdflowError("Glyphs are for diffusion tensors.")
        draw_glyphs(ax, images.plane_of(array, index, MOST_GLYPHS))
    elif set(array.dims) == {"i", "j"}:
        charts.draw_matrix(ax, array)
    elif array.dims == ("class",):
        charts.draw_by_class(ax, array)
    elif is_a(array, Form.MATRICES):
        raise SpdflowError("These are several matrices. Pick one, or make a field of them with from_matrices.")
    elif is_a(array, Form.FIELD):
        images.draw_field(ax, images.plane_of(array, index))
    elif array.name in FEATURES and FEATURES[array.name].colors:
        images.draw_colors(ax, images.plane_of(array, index))
    elif is_a(array, Form.CUBE):
        charts.draw_spectra(ax, array) if len(pixel_dims(array)) < 2 else images.draw_cube(ax, array, index)
    else:
        # A point target must outlast decimation, and then cover a whole pixel of the picture.
        are_scores = array.dtype.kind == "f" and array.name not in FEATURES
        most = int(0.75 * min(ax.bbox.width, ax.bbox.height)) if are_scores else images.MOST_PIXELS
        plane = images.plane_of(array, index, most, are_scores)
        if _is_labels(plane):
            images.draw_labels(ax, plane.fillna(0))
        else:
            images.draw_map(ax, plane)


def _is_labels(plane: xr.DataArray) -> bool:
    """A label map with a no-data value has become floats."""
    if plane.name in FEATURES or plane.dtype.kind == "c" or (plane.dtype.kind == "f" and not plane.isnull().any()):
        return False
    values = plane.values[plane.notnull().values]
    return plane.name == "labels" or bool(values.size and np.isin(values, range(_MOST_LABELS)).all())
