"""The named rules for `cluster`'s first centers. Each labels a sample of pixels that does not depend on the chunks."""

import math
from collections.abc import Callable

import numpy as np

from spdflow.analysis.classes.model import ClassModel
from spdflow.analysis.features import in_basis
from spdflow.errors import SpdflowError
from spdflow.kernels.matrix.features import Recipe
from spdflow.model.images import Image
from spdflow.model.scene import Scene

_RUNS, _ROUNDS = 6, 8


def _best_of_kmeans(scene: Image, model: ClassModel, rows: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """One run in several merges two true classes, so keep the best."""
    points, costs_to = model.start_space(rows)
    columns, best = points.T.astype(float, order="C"), (math.inf, np.zeros(len(rows), int))
    for _ in range(_RUNS):
        centers = _seeds(points, costs_to, k, rng)
        for _ in range(_ROUNDS):
            costs = costs_to(centers)
            labels = costs.argmin(axis=0)
            counts = np.bincount(labels, minlength=k)[:, None]
            sums = np.stack([np.bincount(labels, column, k) for column in columns], axis=1)
            centers = np.where(counts > 0, sums / np.maximum(counts, 1), centers)
        # Runs that differ only by rounding must not swap places.
        if (total := costs.min(axis=0).sum()) < best[0] * (1 - 1e-6):
            best = total, labels
    return best[1]


def _seeds(
    points: np.ndarray, costs_to: Callable[[np.ndarray], np.ndarray], k: int, rng: np.random.Generator
) -> np.ndarray:
    """k-means++ (Arthur and Vassilvitskii, 2007), taking the best of a few draws for each seed."""
    chosen = [rng.integers(len(points))]
    least = np.maximum(costs_to(points[chosen].astype(float))[0], 0)
    for _ in range(k - 1):
        cumulative = np.cumsum(least)
        draws = np.searchsorted(cumulative, rng.random(2 + int(math.log(k))) * cumulative[-1])
        options = np.clip(costs_to(points[draws].astype(float)), 0, least)
        pick = options.sum(axis=1).argmin()
        chosen.append(draws[pick])
        least = options[pick]
    return points[chosen].astype(float)


def _random(scene: Image, model: ClassModel, rows: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(rows)) % k


def _zones(scene: Image, model: ClassModel, rows: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The k fullest of the H/α plane's 8 zones or, past 8, of their halves by anisotropy (Lee et al., 1999)."""
    if not isinstance(scene, Scene) or not scene.packing.complex:
        raise SpdflowError("The h-alpha start is for radar matrices with their phase. Use k-means++.")
    recipe = Recipe(scene.basic_rule, *in_basis(scene)[1:], ("entropy", "alpha", "anisotropy"))
    entropy, alpha, anisotropy = recipe(rows)
    band = np.digitize(entropy, [0.5, 0.9])
    bounds = np.array([[42.5, 47.5], [40, 50], [-np.inf, 55]])[band]
    zones = 3 * band + (alpha[:, None] > bounds).sum(axis=1)
    zones = 2 * zones + (anisotropy > 0.5) * (k > 8)
    rank = np.argsort(np.argsort(-np.bincount(zones), kind="stable"))[zones]
    return np.where(rank < k, rank, -1)


STARTS = {"k-means++": _best_of_kmeans, "h-alpha": _zones, "random": _random}
