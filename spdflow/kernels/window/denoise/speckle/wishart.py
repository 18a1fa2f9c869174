"""The test of whether two estimates differ by more than their speckle explains.

For matrices its statistic is eight times their Bhattacharyya divergence, and for powers (a − b)²/ab, which agrees with
that for small differences. Over the sum of their variances, it is χ² if they are equal.
Both are first loaded, by adding to their diagonals, so that no matrix is singular and no power is near zero.
"""

import math
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.window.denoise.passes import read_planes, write_planes
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.correlation import Speckle
from spdflow.kernels.window.denoise.speckle.layout import Layout, are_powers, read
from spdflow.kernels.window.planes import Site


class Model(NamedTuple):
    layout: Layout
    constants: Constants
    rank: Value
    freedom: Value
    hiding: Value  # How fast the load of a full matrix hides its degrees of freedom as the looks fall.

    @classmethod
    def of(cls, layout: Layout, constants: Constants, noise: Speckle) -> "Model":
        # From ten channels on, so many stay in view that no neighbor would pass. The power is fitted to up to 24.
        hiding = 2.0 * noise.rank * (1.0 if noise.rank < 10 else (4 / noise.rank) ** 1.3)
        return cls(layout, constants, rank=float(noise.rank), freedom=float(noise.freedom), hiding=hiding)


class Estimate(NamedTuple):
    """A pixel's state between passes."""

    matrix: Matrix
    share: Value  # Of the speckle's variance.
    loaded: tuple[Value, ...]  # For a full matrix, its load and its log-determinant with that.

    @classmethod
    def of(cls, site: Site, matrix: Matrix, share: Value, model: Model) -> "Estimate":
        if are_powers(matrix.packing):
            return cls(matrix, share, ())
        constants = model.constants
        # A matrix of few looks is singular, or nearly. Loaded, it is compared more by its power than by its shape.
        few = constants.few_looks * model.rank * np.minimum(site[model.layout.variance] * share, 1.0)
        load = (
            matrix.trace()
            * (1 / matrix.n)
            * (constants.rank_load * few * few / (1.0 + few * few) + constants.least_load)
        )
        load = where(load > 0.0, load, 1.0)
        return cls(matrix, share, (load, (matrix + load).logdet()))

    @classmethod
    def at(cls, site: Site, plane: Position) -> "Estimate":
        packing = site.pixels.packing
        share, *loaded = read_planes(site, plane + packing.size, count=1 if are_powers(packing) else 3)
        return cls(site.matrix(plane), share, tuple(loaded))

    def put(self, site: Site, plane: Position) -> None:
        site.put_matrix(plane, self.matrix)
        write_planes(site, plane + site.pixels.packing.size, (self.share, *self.loaded))


def _loads_of_powers(site: Site, own: Estimate, leniency: Value, model: Model) -> list[Value]:
    """Return what the test adds to each power: more, the less sure its estimate is."""
    constants = model.constants
    variances = read(site, model.layout.variance)
    levels = read(site, model.layout.level)
    if_dark = 1.0 + constants.dark_load * (leniency - 1.0)
    loads = []
    for power, variance, level in zip(own.matrix.parts, variances, levels, strict=True):
        if_clipped = constants.floor_load * (variance - constants.clipped_variance)
        doubt = np.minimum(np.maximum(variance * own.share, if_clipped), 1.0)
        loads.append(constants.local_load * doubt * level * where(power < level, if_dark, 1.0) + 1e-15)
    return loads


class Test:
    """It compares one pixel's estimate with its neighbors'. `leniency` scales its limit."""

    def __init__(self, site: Site, own: Estimate, leniency: Value, model: Model) -> None:
        constants = model.constants
        self._own = own
        self._model = model
        self._variances = read(site, model.layout.variance)
        self._precisions = [1.0 / (variance * leniency) for variance in self._variances]
        # A dark pixel that is still alone is speckle far more often than it is a feature.
        self._if_darker = 1.0 / (1.0 + constants.dark_allowance * (leniency - 1.0) * own.share * own.share)
        self._first_limit = constants.limit + constants.limit_per_freedom
        self._further_limit = constants.limit_per_freedom * (model.freedom - 1.0)
        if are_powers(own.matrix.packing):
            self._offsets = read(site, model.layout.offset)
            self._loads = _loads_of_powers(site, own, leniency, model)

    def agreement(self, other: Estimate) -> Value:
        """Return 1 for an equal estimate, falling below 0 where speckle no longer explains the difference."""
        return self._of_powers(other) if are_powers(other.matrix.packing) else self._of_matrices(other)

    def _of_powers(self, other: Estimate) -> Value:
        statistic = 0.0
        for channel, precision in enumerate(self._precisions):
            ours, theirs = (
                np.maximum(estimate.matrix.parts[channel] + self._offsets[channel], 0.0) + self._loads[channel]
                for estimate in (self._own, other)
            )
            gap = ours - theirs
            divergence = gap * gap / (ours * theirs)
            statistic = statistic + divergence * precision * where(ours < theirs, self._if_darker, 1.0)
        return 1.0 - statistic / ((self._first_limit + self._further_limit) * (self._own.share + other.share))

    def _of_matrices(self, other: Estimate) -> Value:
        own_load, own_logdet = self._own.loaded
        other_load, other_logdet = other.loaded
        both = self._own.matrix + other.matrix + (own_load + other_load)
        divergence = abs(8.0 * (both.logdet() - both.n * math.log(2)) - 4.0 * (own_logdet + other_logdet))
        statistic = divergence * self._precisions[0] * where(own_logdet < other_logdet, self._if_darker, 1.0)
        share = self._own.share + other.share
        # The load hides degrees of freedom, and 1 + (freedom − 1)/few are left.
        hidden = self._model.hiding * share * self._variances[0]
        few = 1.0 + hidden * hidden
        return 1.0 - statistic * few / ((self._first_limit * few + self._further_limit) * share)
