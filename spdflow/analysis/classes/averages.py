"""The average of each class of a scene. Few members are gathered and solved at once; many take a pass a round."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import add, joined, reduce
from spdflow.blocks.tree import Combine, State
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.sets import Sets
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.matrix import sums
from spdflow.kernels.matrix.averages import Average
from spdflow.kernels.matrix.descent import Solution, Totals, descend
from spdflow.kernels.matrix.elementwise import logdets
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.neighborhood import TIE_BREAK
from spdflow.model.maps import by_class
from spdflow.model.scene import Scene, validities

MOST_GATHERED = 3 * 2**20  # Values.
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
    """One average for each class, or a single one. If a class `may_be_empty`, its average is NaN."""
    packing, held = scene.packing, None
    job = _Job(scene.rule, method, 1 if classes is None else len(classes), scene.data.shape[:-1], tol)
    arrays = [(scene.persist_if_costly() if method.geometry else scene).data, scene.mask, weights, labels]

    def sweep(function: Callable[..., State], *arguments: object, combine: Combine = add) -> State:
        step = functools.partial(function, *arguments)
        return step(held) if held else reduce("Averaging", functools.partial(job.on_block, step), arrays, combine)

    is_few = scene.data.size <= MOST_GATHERED
    if not is_few:
        counts, rows = sweep(job.totals, None, combine=job.merge)
        is_few = bool(method.geometry) and counts.sum() * packing.size <= MOST_GATHERED
    if is_few:
        held = _Members(*sweep(_Members.gathered, combine=joined))
        sets = job.sets(held)
        counts = sets.sizes
    empty = counts == 0
    if empty.all() or (empty.any() and not may_be_empty):
        which = "The input" if classes is None else f"Class {classes[empty][0]}"
        raise SpdflowError(f"{which} has no valid pixel: each is missing, not positive definite, or has no weight.")
    medoids = _medoids(job, sweep, counts) if method.median else None
    if held:
        return sums.averages_of(sets, medoids, packing, method, tol)

    def totals_at(point: Large, _: object) -> Totals:
        return sums.unpack_totals(sweep(job.totals, point.pack(), combine=job.merge)[1], packing, method)

    with one_blas_thread(), np.errstate(all="ignore"):
        start = sums.unpack_totals(rows, packing, method).neg_gradient.pack() if medoids is None else medoids
        start[empty] = Large.identity(packing).pack()
        solution = Solution(Large.unpack(packing, start), np.True_, 0)
        if method.geometry:
            solution = descend(method, totals_at, solution.point, empty, tol)
        return solution._replace(point=method.leave(solution.point) * np.where(empty, np.nan, 1))


def _medoids(job: "_Job", sweep: Callable[..., State], counts: np.ndarray) -> np.ndarray:
    """Every sample of a small set is tried, and a fair draw from a large one."""
    packing = job.rule.packing
    most = int(np.clip(_MEDOID_WORK // (_distance_cost(packing) * int(counts.sum())), 64, 8192))
    _, groups, candidates = sweep(job.draw, most, combine=functools.partial(sampling.merge_lowest, most))
    costs, weights = sweep(job.costs, groups, candidates)
    costs, medoids = (
        costs / weights[groups] + TIE_BREAK * logdets(candidates, packing),
        np.zeros((job.classes, packing.size)),
    )
    for c, at in by_class(groups):
        medoids[c] = candidates[at][costs[at].argmin()]
    return medoids


def _distance_cost(packing: Packing) -> int:
    return 1 if packing.is_small else 100 + packing.n**3 // 25


class _Members(NamedTuple):
    packed: np.ndarray
    groups: np.ndarray  # Each matrix's class, or −1 if it does not count.
    weights: np.ndarray
    chances: np.ndarray  # For a median's draw.

    def gathered(self) -> State:
        at = np.flatnonzero(self.groups >= 0)
        return tuple(array.take(at, axis=0) for array in self)


@dataclass(frozen=True)
class _Job:
    """What some members add to each pass."""

    rule: Rule
    method: Average
    classes: int
    shape: tuple[int, ...]
    tol: float

    def on_block(
        self,
        step: Callable[[_Members], State],
        region: Region,
        block: np.ndarray,
        mask: Mask,
        given: Mask,
        labels: Mask,
    ) -> State:
        packed = block.reshape(-1, block.shape[-1])
        counted = validities(self.rule, packed, mask) >= self.method.least_validity
        weights = np.ones(counted.size) if given is None else given.ravel().astype(float)
        if (wrong := counted & ~((weights >= 0) & (weights < np.inf))).any():
            raise SpdflowError(f"weights must be finite and not negative, but one is {weights[wrong][0]}.")
        groups = np.where(counted & (weights > 0), 0 if labels is None else labels.ravel(), -1)
        chances = sampling.uniform(self.shape, region, 0) if self.method.median else np.empty((len(packed), 0))
        return step(_Members(packed, groups, weights, chances))

    def sets(self, members: _Members) -> Sets:
        return Sets.of(*members[:3], self.classes, self.rule.packing)

    def totals(self, points: np.ndarray | None, members: _Members) -> State:
        sets = self.sets(members)
        return sets.sizes, sums.totals_of(sets, points, self.rule.packing, self.method, self.tol)

    def merge(self, a: State, b: State) -> State:
        return a[0] + b[0], sums.merge_totals(a[1], b[1], self.rule.packing)

    def draw(self, most: int, members: _Members) -> State:
        """A weighted draw without replacement: the first to finish, of exponential waits at the weights' rates."""
        packed, groups, weights, chances = members
        keyed = ((c, -np.log(chances[at]) / weights[at], packed[at]) for c, at in by_class(groups))
        return sampling.lowest_by_class(most, packed[:0], keyed)

    def costs(self, groups: np.ndarray, candidates: np.ndarray, members: _Members) -> State:
        costs, weights = np.zeros(len(groups)), np.zeros(self.classes)
        for c, at in by_class(members.groups):
            own, weights[c] = (members.packed[at], members.weights[at]), members.weights[at].sum()
            costs[groups == c] = sums.medoid_costs(candidates[groups == c], *own, self.rule.packing)
        return costs, weights
