"""`classify`: classes learnt from labeled pixels."""

from typing import Any

import numpy as np
import xarray as xr

from spdflow.analysis.classes.labeling import classes_for, result_of
from spdflow.blocks.reduction import persist_if_costly
from spdflow.errors import SpdflowError
from spdflow.model.cubes import is_cube
from spdflow.model.maps import as_labels


def classify(
    data: Any,
    training: Any,
    *,
    metric: str | None = None,
    method: str | None = None,
    context: bool = False,
    truth: Any = None,
    mask: Any = None,
) -> xr.Dataset:
    """Give each pixel the class with the nearest center.

    On a field a center is the average of the class's training pixels. On a cube a class is a Gaussian whose covariance
    is shrunk towards that pooled over the classes, so a few pixels are enough.

    Parameters
    ----------
    training
        A label map, whose numbers the labels keep. Or an earlier result, whose centers and metric are used.
    metric, method, context
        As for `cluster`.
    truth
        A label map. The result then has `accuracy`, Cohen's `kappa` and `confusion`, over all pixels that it labels.

    Returns
    -------
    A Dataset of lazy `labels` (0 for a missing pixel), `centers` and `pixels`.

    Examples
    --------
    >>> matrices = np.array([1.0, 1.1, 50, 60, 0.9]).reshape(5, 1, 1)
    >>> classify(matrices, [7, 0, 3, 0, 0])["labels"].values
    array([7, 7, 3, 3, 7], dtype=uint8)
    """
    is_result = isinstance(training, xr.Dataset)
    if is_result and not {"centers", "location"} & set(training):
        raise SpdflowError("A dataset given as training must be a result of cluster, classify or shrinkage.")
    if is_result and metric is None and method is None and not is_cube(data):
        metric, method = training.attrs.get("metric"), training.attrs.get("method")
    scene, model = classes_for(data, metric, method, mask)
    scene.data = persist_if_costly(scene.data)
    if is_result or "class" in getattr(training, "dims", ()):
        model, centers = model.from_result(scene, training)
        classes = np.atleast_1d(
            training["class"].values if "class" in training.coords else np.arange(training.sizes.get("class", 1)) + 1
        )
        if classes.dtype.kind not in "iu":  # A library's materials.
            scene.notes.append(
                "Classes: " + ", ".join(f"{number} {name}" for number, name in enumerate(classes, 1)) + "."
            )
            classes = np.arange(1, len(classes) + 1)
    else:
        labels, classes = as_labels(training, scene.array, scene.data, "training map")
        model, centers = model.from_labels(scene, labels, classes)
    result, confusion = result_of(scene, model, centers, classes, context, truth)
    if confusion is None:
        return result
    shares = confusion.values / confusion.values.sum()
    same = confusion["truth"].values[:, None] == classes
    accuracy, chance = shares[same].sum(), np.outer(shares.sum(axis=1), shares.sum(axis=0))[same].sum()
    return result.assign(
        confusion=confusion, accuracy=accuracy, kappa=(accuracy - chance) / (1 - chance) if chance < 1 else np.nan
    )
