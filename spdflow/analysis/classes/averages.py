"""The average of each class of a scene, as a tree reduction."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import add, reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.matrix import sums
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.descent import Solution, Totals, descend
from spdflow.kernels.matrix.validity import UNUSABLE, USABLE, Rule
from spdflow.kernels.window.neighborhood import TIE_BREAK
from spdflow.model.maps import by_class
from spdflow.model.scene import Scene, validities

_MEDOID_WORK = 2**26  # Distances between small matrices, in the search for a median's start.


def class_averages(
    scene: Scene,
    method: Average,
    tol: float,
    labels: da.Array | None,
    classes: np.ndarray | None,
    weights: da.Array | None = None,
    may_be_empty: bool = False,
) -> Solution[Large]:
    """One average for each class, or a single one. All classes step together, so a round is one pass.

    If a class `may_be_empty`, its average is NaN.
    """
    packing = scene.packing
    job = _Job(scene.rule, method, 1 if classes is None else len(classes), scene.data.shape[:-1], tol)
    arrays = [(scene.persist_if_costly() if method.geometry else scene).data, scene.mask, weights, labels]

    def sweep(chunk: Callable[..., State], *arguments: object, combine: Callable[..., State] = add) -> State:
        return reduce("Averaging", functools.partial(chunk, *arguments), arrays, combine)

    counts, total, summed = sweep(job.weighted_sums)
    empty = counts == 0
    if empty.all() or (empty.any() and not may_be_empty):
        which = "The input" if classes is None else f"Class {classes[empty][0]}"
        raise SpdflowError(f"{which} has no valid pixel: each is missing, not positive definite, or has no weight.")
    total[empty], summed[empty] = 1, packing.pack(np.eye(packing.n))
    start = summed / total[:, None]
    if method.median:
        most = _candidate_count(packing, int(counts.sum()))
        _, groups, candidates = sweep(job.draw, most, combine=functools.partial(sampling.merge_lowest, most))
        costs = sweep(job.costs, groups, candidates)[0] / total[groups] + TIE_BREAK * sums.logdets(candidates, packing)
        start[~empty] = [candidates[groups == c][costs[groups == c].argmin()] for c in np.flatnonzero(~empty)]

    def totals_at(point: Large, _: object) -> Totals:
        (rows,) = sweep(job.totals, point.pack(), total, combine=functools.partial(_merge_totals, packing))
        return sums.unpack_totals(rows, packing, method)

    with one_blas_thread(), np.errstate(all="ignore"):
        solution = Solution(Large.unpack(packing, start), np.True_, 0)
        if method.geometry:
            solution = descend(method, totals_at, solution.point, empty, tol)
        return solution._replace(point=method.leave(solution.point) * np.where(empty, np.nan, 1))


def _candidate_count(packing: Packing, samples: int) -> int:
    """Every sample of a small set is tried as a median's start, and a fair draw from a large one."""
    cost = 1 if packing.is_small else 100 + packing.n**3 // 25
    return int(np.clip(_MEDOID_WORK // (cost * samples), 64, 8192))


def _merge_totals(packing: Packing, a: State, b: State) -> State:
    return (sums.merge_totals(a[0], b[0], packing),)


@dataclass(frozen=True)
class _Job:
    """What one chunk adds to each pass. The blocks are the matrices, the mask, the weights and the labels."""

    rule: Rule
    method: Average
    classes: int
    shape: tuple[int, ...]
    tol: float

    def _members(
        self, block: np.ndarray, mask: Mask, weights: Mask, labels: Mask
    ) -> Iterator[tuple[int, Any, Any, Any]]:
        """For each class: its positions in the block, its matrices and their weights."""
        counted = validities(self.rule, block, mask).ravel() >= (UNUSABLE if self.method.takes_unusable else USABLE)
        weights = np.ones(counted.size) if weights is None else weights.ravel().astype(float)
        if (wrong := counted & ~((weights >= 0) & (weights < np.inf))).any():
            raise SpdflowError(f"weights must be finite and not negative, but one is {weights[wrong][0]}.")
        groups = np.where(counted & (weights > 0), 0 if labels is None else labels.ravel(), -1)
        packed = block.reshape(-1, block.shape[-1])
        for c, at in by_class(groups):
            yield c, at, packed[at], weights[at]

    def weighted_sums(self, _: Region, *blocks: Any) -> State:
        counts, total = np.zeros(self.classes, np.int64), np.zeros(self.classes)
        summed = np.zeros((self.classes, self.rule.packing.size))
        for c, _at, packed, weights in self._members(*blocks):
            counts[c], total[c] = len(weights), weights.sum()
            summed[c] = np.einsum("k,ke->e", weights, sums.mapped(packed, self.rule.packing, self.method.enter))
        return counts, total, summed

    def draw(self, most: int, region: Region, *blocks: Any) -> State:
        """A weighted draw without replacement: the first to finish, of exponential waits at the weights' rates."""
        waits = -np.log(sampling.uniform(self.shape, region, 0))
        keyed = ((c, waits[at] / weights, packed) for c, at, packed, weights in self._members(*blocks))
        return sampling.lowest_by_class(most, np.empty((0, self.rule.packing.size), blocks[0].dtype), keyed)

    def costs(self, groups: np.ndarray, candidates: np.ndarray, _: Region, *blocks: Any) -> State:
        costs = np.zeros(len(groups))
        for c, _at, packed, weights in self._members(*blocks):
            costs[groups == c] = sums.medoid_costs(candidates[groups == c], packed, weights, self.rule.packing)
        return (costs,)

    def totals(self, points: np.ndarray, total: np.ndarray, _: Region, *blocks: Any) -> State:
        packing = self.rule.packing
        rows = sums.no_totals(self.classes, packing)
        for c, _at, packed, weights in self._members(*blocks):
            rows[c] = sums.totals_of(packed, weights / total[c], points[c], packing, self.method, self.tol)
        return (rows,)
