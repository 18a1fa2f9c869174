"""`cluster`: classes found from the data alone."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from spdflow.analysis.classes.labeling import MOST_HELD, classes_for, result_of
from spdflow.analysis.classes.model import Centers, Classes, ClassModel
from spdflow.analysis.classes.spectra import SpectralClasses
from spdflow.analysis.classes.starts import STARTS
from spdflow.analysis.spectra.class_moments import class_moments
from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.model.cubes import Cube
from spdflow.model.images import Image
from spdflow.model.maps import as_labels
from spdflow.model.types import CubeLike, FieldLike, MapLike
from spdflow.verbs import verb

_MOST_SAMPLED, _PASSES = 2**22, 4  # Values in a large scene's sample, and the passes that follow it.
_SETTLED = 0.005  # Changes in no more of the sample do not matter to the passes that follow.


@verb
def cluster(
    data: FieldLike | CubeLike,
    k: int,
    *,
    metric: str | None = None,
    method: str | None = None,
    init: MapLike = "k-means++",
    max_iter: int = 20,
    context: bool = False,
    seed: int = 0,
    truth: MapLike | None = None,
    mask: MapLike | None = None,
) -> xr.Dataset:
    """Find classes: give each pixel to its nearest center, move each center to its pixels' average, and repeat.

    Parameters
    ----------
    data
        A field (..., element), or a cube (..., band).
    k
        The number of classes, up to 1,024.
    metric, method
        The distance, and the average that makes a center. Naming one picks the other; the default is `bhattacharyya`.
    init
        `k-means++`, `h-alpha`, `random`, a label map, centers, or an earlier result. With a named rule, classes are
        numbered from dark to bright; otherwise they keep the order given.
    max_iter
        It stops sooner if no pixel changes class and the centers are at rest.
    context
        Neighboring pixels prefer the same class. This changes the labels, not the centers.
    seed
        For the sample from which a named rule starts.
    truth
        A label map. The result then has `confusion` (truth, class) and `purity`.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A Dataset of lazy `labels` (...), from 1 to k with 0 for a missing pixel; `centers`, (class, i, j) or for a cube
    (class, band); `pixels` (class); and `objective` and `changes` (iteration).

    Notes
    -----
    The objective is the mean over pixels P of d(P, X)² for the nearest center X, or of d(P, X) for a median. This is
    the Bhattacharyya or the Wishart classifier. On a cube the classes are Gaussian, as in `classify`. Each iteration is
    one pass over the data. A large scene first takes `max_iter` iterations on a random sample, then at most four
    passes, which are those reported.

    References
    ----------
    Charfi, Chebbi, Moakher and Vemuri, "Using the Bhattacharyya mean for the filtering and clustering of
    positive-definite matrices", 2013.

    Examples
    --------
    >>> cluster(np.array([1.0, 1.1, 50, 60, 0.9]).reshape(5, 1, 1), 2)["labels"].values
    array([1, 1, 2, 2, 1], dtype=uint8)
    """
    rule = STARTS[init] if isinstance(init, str) else None
    scene, model, centers = classes_for(data, metric, method, mask)
    if rule is None:
        scene, model, centers = _given(scene, model, init, k)
    elif isinstance(scene, Cube):
        scene = class_moments(scene)[0]
        model = SpectralClasses(scene.bands)
    size = _MOST_SAMPLED // max(scene.data.shape[-1], 64)
    is_large = max_iter > _PASSES and math.prod(scene.data.shape[:-1]) > 3 * size > 1000 * k
    rows, sample = _sample(scene, model, k, seed, size * is_large)
    if rule is not None:
        centers = model.from_sample(rows, rule(scene, model, rows, k, np.random.default_rng(seed)), k)
    if is_large:
        over_sample = functools.partial(_over_sample, model, sample)
        centers = _iterated(model, centers, rows, max_iter, over_sample, int(_SETTLED * len(sample)))[0]
    state_bytes = sum(part.nbytes for part in model.assign(centers, rows[:1], None)[2])
    over_scene = functools.partial(_over_scene, scene, model, state_bytes)
    centers, history = _iterated(model, centers, rows, _PASSES if is_large else max_iter, over_scene)

    centers = centers if rule is None else model.in_order(centers)
    result = result_of(Classes(scene, model, centers), np.arange(1, k + 1), context, truth)
    objective, changed = np.reshape(history, (-1, 2)).T
    result = result.assign(objective=("iteration", objective), changes=("iteration", changed.astype(np.int64)))
    result.coords["iteration"] = np.arange(1, len(history) + 1)
    confusion = result.get("confusion")
    return result if confusion is None else result.assign(purity=confusion.max("truth").sum() / confusion.sum())


def _given(scene: Image, model: ClassModel, init: Any, k: int) -> Classes:
    if not isinstance(init, xr.Dataset):
        init = init if isinstance(init, xr.DataArray) or hasattr(init, "dask") else np.asarray(init)
        is_listed = (
            init.shape != scene.data.shape[:-1]
            and len(init) == k
            and init.ndim == (2 if isinstance(scene, Cube) else 3)
        )
        if not is_listed and init.dtype.kind != "c" and not {"i", "class", "element"} & set(getattr(init, "dims", ())):
            labels, classes = as_labels(init, scene.array, scene.data, "init map")
            _check_count(len(classes), k)
            return model.from_labels(scene, labels, classes)
    found = model.from_result(scene, init)
    _check_count(init.sizes.get("class", 1) if isinstance(init, xr.Dataset) else len(init), k)
    return found


def _check_count(count: int, k: int) -> None:
    if count != k:
        raise SpdflowError(f"init has {count} classes, but k is {k}.")


def _iterated(
    model: ClassModel,
    centers: Centers,
    rows: np.ndarray,
    most: int,
    sweep: Callable[[int, Centers, Centers], State],
    slack: int = 0,
) -> tuple[Centers, list[tuple[float, float]]]:
    """With each iteration's objective, and how many pixels changed class in it. So many as `slack` count as none."""
    previous, last, history = None, np.array(-1), []
    for iteration in range(1, most + 1):
        (cost, changes), labels, *sums = sweep(iteration, centers, previous)
        changes, last = changes + np.count_nonzero(labels != last), labels
        history.append((cost / sums[0].sum(), changes))
        previous, (centers, is_at_rest) = centers, model.step(centers, tuple(sums))
        if (empty := np.flatnonzero(sums[0] == 0)).size:
            centers = _revived(model, centers, empty, rows)
        elif is_at_rest and changes <= slack:
            break
    return centers, history


def _over_sample(model: ClassModel, sample: np.ndarray, _: int, centers: Centers, previous: Centers) -> State:
    return _pass(model, centers, previous, True, (), sample, None)


def _over_scene(
    scene: Image, model: ClassModel, state_bytes: int, iteration: int, centers: Centers, previous: Centers
) -> State:
    chunk = functools.partial(_pass, model, centers, previous, math.prod(scene.data.shape[:-1]) <= MOST_HELD)
    merge = functools.partial(_merge, model)
    return reduce(f"Iteration {iteration}", chunk, [scene.data, scene.mask], merge, state_bytes=state_bytes)


def _sample(scene: Image, model: ClassModel, k: int, seed: int, more: int) -> tuple[np.ndarray, np.ndarray]:
    """Valid pixels drawn at random, with at least k distinct ones; and from the same pass, `more` of them."""
    size = max(4096, 32 * k)
    sample = sampling.draw(scene.data, scene.mask, model.samples, max(size, more), seed)[2]
    rows = sample[:size]
    if len(np.unique(sampling.fingerprints(rows))) < k:  # Rare values are easily missed, so look for them.
        distinct = sampling.draw(scene.data, scene.mask, model.samples, size, None)[2]
        if len(distinct) < k:
            raise SpdflowError(f"k is {k}, but the data has only {len(distinct)} distinct valid pixels.")
        return np.concatenate([rows, distinct]), np.concatenate([sample, distinct])
    return rows, sample


def _pass(
    model: ClassModel, centers: Centers, previous: Centers, keeps: bool, _: Region, block: np.ndarray, mask: Mask
) -> State:
    """The cost and the changes, the labels if it `keeps` them to compare, and the model's sums."""
    labels, cost, sums = model.assign(centers, block, mask)
    if keeps:
        return np.array([cost, 0]), labels.astype(np.int16), *sums
    before = -1 if previous is None else model.nearest(previous, block, mask)[0]
    return np.array([cost, np.count_nonzero(labels != before)]), np.empty(0, np.int16), *sums


def _merge(model: ClassModel, a: State, b: State) -> State:
    return a[0] + b[0], np.concatenate([a[1], b[1]]), *model.merge(a[2:], b[2:])


def _revived(model: ClassModel, centers: Centers, empty: np.ndarray, rows: np.ndarray) -> Centers:
    """Each empty class starts again at the sample's worst-served pixel."""
    for c in empty:
        centers = model.moved_to(centers, c, rows[model.nearest(centers, rows, None)[1].argmax()])
    return centers
