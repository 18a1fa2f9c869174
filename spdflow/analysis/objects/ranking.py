"""The quantiles of a map of scores, from one pass over it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np

from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import joined, reduce
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError

_SAMPLE = 2**18
_EXTREMES = 2**18  # Kept at each end.


class Ranking(NamedTuple):
    """A map's scores. Each list falls from its highest."""

    total: int
    highest: np.ndarray
    lowest: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(cls, scores: da.Array, mask: da.Array | None, otherwise: "Ranking | None" = None) -> "Ranking":
        chunk = functools.partial(_ranked, scores.shape[:-1])
        (total,), highest, negated, _, sample = reduce("Ranking scores", chunk, [scores, mask], _merged)
        if not total and otherwise is not None:
            return otherwise
        if not total:
            raise SpdflowError("There is no score: every pixel is missing.")
        return cls(int(total), np.sort(highest)[::-1], -np.sort(negated), np.sort(sample)[::-1])

    def at(self, rank: float) -> float:
        """Return the score that so many others exceed."""
        rank = min(int(rank), self.total - 1)
        if rank < len(self.highest):
            return float(self.highest[rank])
        if self.total - rank <= len(self.lowest):
            return float(self.lowest[rank - self.total])
        return float(self.sample[rank * len(self.sample) // self.total])

    def count_over(self, score: float) -> int:
        if self.highest[-1] <= score or len(self.highest) == self.total:
            return int(np.count_nonzero(self.highest > score))
        return round(np.mean(self.sample > score) * self.total)


def present(block: np.ndarray, mask: Mask) -> np.ndarray:
    return ~np.isnan(block) if mask is None else ~np.isnan(block) & mask


def _ranked(shape: Sequence[int], region: Region, block: np.ndarray, mask: Mask) -> State:
    """Return the count of scores, the highest, the highest of their negatives, and a sample with its keys."""
    is_present = present(block, mask).ravel()
    values = block.ravel()[is_present].astype(float)
    keys = sampling.uniform(shape, region, 0)[is_present]
    return np.array([len(values)]), _highest(values), _highest(-values), *_drawn(keys, values)


def _highest(values: np.ndarray) -> np.ndarray:
    return values if len(values) <= _EXTREMES else np.partition(values, -_EXTREMES)[-_EXTREMES:]


def _drawn(keys: np.ndarray, values: np.ndarray) -> State:
    kept = slice(None) if len(keys) <= _SAMPLE else np.argpartition(keys, _SAMPLE)[:_SAMPLE]
    return keys[kept], values[kept]


def _merged(a: State, b: State) -> State:
    highest, negated, keys, values = joined(a[1:], b[1:])
    return a[0] + b[0], _highest(highest), _highest(negated), *_drawn(keys, values)
