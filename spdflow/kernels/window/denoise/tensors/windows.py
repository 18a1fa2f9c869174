"""The windows of the tensor filter, which follow the voxels' shape and the correlation of their noise."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, added
from spdflow.kernels.window.denoise.passes import Around, read_planes
from spdflow.kernels.window.denoise.tensors.constants import Constants
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps, make_taps

# By the count of axes. A volume's radii are 1.
_PATCH_RADIUS = {1: 13, 2: 2}  # For about 26 neighbors, which a covariance of six numbers needs.
_BAND_RADIUS = {1: 3, 2: 2}  # For differences whose orders add up to at least six, which smooth anatomy does not pass.

_AGREEMENT_SPACING = 3  # Voxels so far apart share none of the noise in their local means.
_AVERAGING_SPACINGS = (3, 2, 1)


def difference(order: int) -> np.ndarray:
    """Return the weights of a finite difference."""
    return np.array([(-1.0) ** k * math.comb(order, k) for k in range(order + 1)])


@dataclass(frozen=True, eq=False)
class Windows:
    """The taps of each pass, and how much of the noise they let through.

    `shape` is the whole scan's. `nearness` is a neighbor's weight along each axis, and 0 along one that is not
    filtered. `correlation` is the noise's, as (axes, lags from 0). `steps` are the distances along each axis at which
    voxels count as neighbors.
    """

    shape: tuple[int, ...]
    nearness: np.ndarray
    correlation: np.ndarray
    steps: np.ndarray
    constants: Constants

    @functools.cached_property
    def mean(self) -> Taps:
        """The local mean is a Gaussian that reaches one step."""
        return _product(self._mean_profiles, spacing=np.ones_like(self.steps))

    @functools.cached_property
    def band(self) -> Taps:
        """The finest wavelet band is a difference along every axis. It keeps the variance of white noise."""
        return _product(self._band_profiles, spacing=self.steps)

    @functools.cached_property
    def patch(self) -> Taps:
        """A patch holds the voxels whose details are taken to vary alike."""
        offsets = self._box(self._patch_radius)
        return Taps(offsets, np.ones(len(offsets)))

    @functools.cached_property
    def region(self) -> Taps:
        """A region is made of the overlapping patches round these offsets. In a volume it is 7 steps wide."""
        offsets = self._box(1) * (self._patch_radius + 1)
        return Taps(offsets, np.ones(len(offsets)))

    @functools.cached_property
    def agreement(self) -> Taps:
        """These neighbors tell whether the field is flat. Those along the axes are enough."""
        neighbors = self._neighbors(_AGREEMENT_SPACING)
        is_on_axis = np.count_nonzero(neighbors.offsets, axis=1) == 1
        return Taps(neighbors.offsets[is_on_axis], neighbors.weights[is_on_axis])

    @functools.cached_property
    def averages(self) -> list[Taps]:
        """A flat region is averaged over each of these in turn."""
        return [self._neighbors(spacing) for spacing in _AVERAGING_SPACINGS]

    @functools.cached_property
    def band_gain(self) -> float:
        """This share of the noise's variance is in the finest band."""
        gains = [self._variance(axis, profile, self.steps[axis]) for axis, profile in enumerate(self._band_profiles)]
        return float(np.maximum(gains, self.constants.least_band_gain).prod())

    @functools.cached_property
    def mean_gain(self) -> float:
        """This share of the noise's variance is in the local mean."""
        return math.prod(self._variance(axis, profile, 1) for axis, profile in enumerate(self._mean_profiles))

    @functools.cached_property
    def detail_gain(self) -> float:
        """This share of the noise's variance is in the details."""
        covariance = math.prod(
            float(profile @ self._correlation_at(axis, _centered(len(profile))))
            for axis, profile in enumerate(self._mean_profiles)
        )
        return max(1 - 2 * covariance + self.mean_gain, 0.01)  # With no neighbors it would be 0.

    @property
    def _axes(self) -> int:
        return int(np.count_nonzero(self.nearness))

    @property
    def _patch_radius(self) -> int:
        return _PATCH_RADIUS.get(self._axes, 1)

    @functools.cached_property
    def _mean_profiles(self) -> list[np.ndarray]:
        widths = 1 + self.constants.widening * self.correlation[:, 1].clip(min=0) ** 2
        sigmas = self.constants.mean_sigma * widths * np.sqrt(self.nearness)
        profiles = [
            np.exp(-0.5 * (_centered(2 * step + 1) / sigma) ** 2) if sigma else np.ones(1)
            for step, sigma in zip(self.steps, sigmas, strict=True)
        ]
        return [profile / profile.sum() for profile in profiles]

    @functools.cached_property
    def _band_profiles(self) -> list[np.ndarray]:
        is_used = self.nearness > 0
        is_long = is_used & (np.array(self.shape) > 2 * self.steps)
        if is_long.any():  # Two slices have no second difference between them.
            is_used = is_long
        weights = difference(2 * _BAND_RADIUS.get(int(is_used.sum()), 1))
        return [weights / np.linalg.norm(weights) if used else np.ones(1) for used in is_used]

    def _box(self, radius: int) -> np.ndarray:
        return make_taps(np.where(self.nearness > 0, radius, 0).tolist()).offsets * self.steps

    def _neighbors(self, spacing: int) -> Taps:
        offsets = self._box(self._patch_radius)[1:]
        # A Gaussian of the distance beyond a usual neighbor's, so that thick slices hardly mix.
        excess = np.divide(1, self.nearness, out=np.ones(len(self.nearness)), where=self.nearness > 0) - 1
        weights = np.exp(-0.5 * (offsets != 0) @ excess)
        return Taps(offsets * spacing, weights)

    def _correlation_at(self, axis: int, lags: np.ndarray) -> np.ndarray:
        known = self.correlation[axis]
        return np.interp(np.abs(lags), np.arange(len(known)), known, right=0)

    def _variance(self, axis: int, profile: np.ndarray, spacing: int) -> float:
        """Return the variance of a weighted sum of unit noise along one axis."""
        places = np.arange(len(profile)) * spacing
        return float(profile @ self._correlation_at(axis, places[:, None] - places) @ profile)


def _centered(count: int) -> np.ndarray:
    return np.arange(count) - count // 2


def _product(profiles: Sequence[np.ndarray], spacing: np.ndarray) -> Taps:
    """Return the taps whose weights are the product of one profile for each axis."""
    shape = np.array([len(profile) for profile in profiles])
    offsets = np.indices(shape.tolist()).reshape(len(shape), -1).T - shape // 2
    weights = functools.reduce(np.multiply.outer, profiles).ravel()
    return Taps(offsets * spacing, weights)


def window_sums(site: Site, window: Around, first: Position, count: int) -> tuple[Value, ...]:
    """Return the sums of consecutive planes over a window, with equal weights."""

    def add(sums: tuple[Value, ...], other: Site, _: Value) -> tuple[Value, ...]:
        return added(sums, read_planes(other, first, count))

    return window.fold(site, add, (0.0,) * count)
