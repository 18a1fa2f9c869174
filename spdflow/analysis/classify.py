"""`classify`: classes learnt from labeled pixels."""

import numpy as np
import xarray as xr

from spdflow.analysis.classes.labeling import classes_for, result_of
from spdflow.catalog.forms import Form
from spdflow.model.maps import as_labels
from spdflow.model.schema import is_a
from spdflow.model.types import CubeLike, FieldLike, MapLike
from spdflow.verbs import verb


@verb
def classify(
    data: FieldLike | CubeLike,
    training: MapLike,
    *,
    metric: str | None = None,
    method: str | None = None,
    context: bool = False,
    truth: MapLike | None = None,
    mask: MapLike | None = None,
) -> xr.Dataset:
    """Give each pixel the class with the nearest center.

    Parameters
    ----------
    data
        A field (..., element), or a cube (..., band).
    training
        A label map, whose numbers the labels keep. Or an earlier result, whose metric is used, and whose centers are
        brought into the frame or basis of the data.
    metric, method, context, mask
        As for `cluster`.
    truth
        A label map. The result then has `accuracy`, Cohen's `kappa` and `confusion`, over all pixels that it labels.

    Returns
    -------
    A Dataset of lazy `labels` (...), with 0 for a missing pixel; `centers`, (class, i, j) or for a cube (class, band);
    and `pixels` (class).

    Notes
    -----
    On a field a center is the `average` of the class's training pixels, and a pixel P takes the center X with the least
    d(P, X). On a cube a class is a Gaussian whose covariance is shrunk towards that pooled over the classes, so a few
    pixels are enough, and a pixel x takes the least (x − μ)ᵀ Σ⁻¹ (x − μ) + log det Σ.

    References
    ----------
    Charfi, Chebbi, Moakher and Vemuri, "Using the Bhattacharyya mean for the filtering and clustering of
    positive-definite matrices", 2013.

    Examples
    --------
    >>> matrices = np.array([1.0, 1.1, 50, 60, 0.9]).reshape(5, 1, 1)
    >>> classify(matrices, [7, 0, 3, 0, 0])["labels"].values
    array([7, 7, 3, 3, 7], dtype=uint8)
    """
    if isinstance(training, xr.Dataset) and metric is None and method is None and not is_a(data, Form.CUBE):
        metric, method = training.attrs.get("metric"), training.attrs.get("method")
    image, model, _ = classes_for(data, metric, method, mask)
    if isinstance(training, xr.Dataset) or (isinstance(training, xr.DataArray) and "class" in training.dims):
        found, numbers = model.from_result(image, training), np.arange(training.sizes.get("class", 1)) + 1
        classes = np.atleast_1d(training["class"].values) if "class" in training.coords else numbers
        if classes.dtype.kind not in "iu":  # A library's materials.
            listed = ", ".join(f"{number} {name}" for number, name in enumerate(classes, 1))
            found, classes = found._replace(image=found.image.noted(f"Classes: {listed}.")), numbers
    else:
        labels, classes = as_labels(training, image.array, image.data, "training map")
        found = model.from_labels(image, labels, classes)
    result = result_of(found, classes, context, truth)
    if (confusion := result.get("confusion")) is None:
        return result
    shares = confusion.values / confusion.values.sum()
    same = confusion["truth"].values[:, None] == classes
    accuracy, chance = shares[same].sum(), np.outer(shares.sum(axis=1), shares.sum(axis=0))[same].sum()
    return result.assign(accuracy=accuracy, kappa=(accuracy - chance) / (1 - chance) if chance < 1 else np.nan)
