"""Gaussian classes of spectra, for `cluster` and `classify` on a cube. The methods are those of `MatrixClasses`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from spdflow.analysis.backgrounds import Gaussians, on_bands_of
from spdflow.analysis.class_moments import block_moments, check_room, class_moments, pooled
from spdflow.blocks.journal import State
from spdflow.errors import SpdflowError
from spdflow.kernels.moments import Moments, merge_moments
from spdflow.kernels.targets import correlation, gaussian_intensity
from spdflow.kernels.threads import one_blas_thread
from spdflow.model.cubes import Bands, Cube

_START_COMPONENTS = 16


class Centres(NamedTuple):
    covariances: np.ndarray
    gaussians: Gaussians

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray) -> "Centres":
        return cls(covariances, Gaussians.of(means, covariances))

    @classmethod
    def estimated(cls, moments: Moments) -> "Centres":
        """The pooled covariance is shrunk towards its diagonal, and each class's towards the pooled one."""
        with one_blas_thread():
            common = pooled(moments)
            common += np.diag(common.diagonal() == 0)  # A sample can miss all of a band's variation.
            share = max(gaussian_intensity(correlation(common), np.maximum(moments.pixels - 1, 0).sum()), 1e-8)
            common = (1 - share) * common + share * np.diag(common.diagonal())
            whitener, covariances = Gaussians.of(moments.mean[:1], common[None]).whiteners[0], []
            for c, n in enumerate(moments.pixels):
                own = moments.covariance(c)
                share = max(gaussian_intensity(whitener.T @ own @ whitener, n - 1), 1 / max(n, 1))
                covariances.append((1 - share) * own + share * common)
        return cls.of(moments.mean, np.stack(covariances))


@dataclass(frozen=True)
class SpectralClasses:
    bands: Bands

    def samples(self, block: np.ndarray, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        return block.reshape(-1, block.shape[-1]), self.bands.rows(block, mask)[1]

    def costs(self, centres: Centres, block: np.ndarray, mask: Any) -> np.ndarray:
        rows, valid = self.bands.rows(block, mask)
        costs = np.full((len(centres.covariances), len(rows)), np.nan)
        costs[:, valid] = centres.gaussians.costs(rows[valid])
        return costs

    def nearest(self, centres: Centres, block: np.ndarray, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        costs = self.costs(centres, block, mask)
        return np.where(np.isnan(costs[0]), -1, costs.argmin(axis=0)), costs.min(axis=0)

    def assign(self, centres: Centres, block: np.ndarray, mask: Any) -> tuple[np.ndarray, float, State]:
        labels, costs = self.nearest(centres, block, mask)
        return (
            labels,
            float(np.nansum(costs)),
            block_moments(self.bands, len(centres.covariances), (), block, mask, labels),
        )

    def merge(self, a: State, b: State) -> State:
        return merge_moments(a, b)

    def step(self, centres: Centres, state: State) -> tuple[Centres, bool]:
        return Centres.estimated(Moments(*state)), True

    def start_space(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """The leading components of the standardised bands, with the squared Euclidean distance."""
        z = rows[:, self.bands.used].astype(float)
        z = (z - z.mean(axis=0)) / np.where(z.std(axis=0) > 0, z.std(axis=0), 1)
        with one_blas_thread():
            points = z @ np.linalg.eigh(z.T @ z)[1][:, -_START_COMPONENTS:]
        sizes = (points**2).sum(axis=1)
        return points, lambda centres: np.maximum(sizes - 2 * centres @ points.T + (centres**2).sum(axis=1)[:, None], 0)

    def from_sample(self, rows: np.ndarray, labels: np.ndarray, k: int) -> Centres:
        check_room(k, len(self.bands.used))
        return Centres.estimated(Moments(*block_moments(self.bands, k, (), rows, None, labels)))

    def moved_to(self, centres: Centres, which: np.ndarray, rows: np.ndarray) -> Centres:
        means = centres.gaussians.means.copy()
        means[which] = rows[:, self.bands.used]
        return Centres.of(means, centres.covariances)

    def in_order(self, centres: Centres) -> Centres:
        order = np.argsort(centres.gaussians.means.mean(axis=1), kind="stable")
        return Centres.of(centres.gaussians.means[order], centres.covariances[order])

    def from_labels(self, cube: Cube, labels: Any, classes: np.ndarray) -> tuple["SpectralClasses", Centres]:
        centres = Centres.estimated(class_moments(cube, labels, classes))
        return SpectralClasses(cube.bands), centres

    def from_result(self, cube: Cube, given: Any) -> tuple["SpectralClasses", Centres]:
        if isinstance(given, xr.Dataset):
            model = on_bands_of(cube, given, "earlier result")
            return SpectralClasses(cube.bands), Centres.of(model["location"].values, model["covariance"].values)
        means = np.asarray(given, float)
        if (
            means.ndim != 2
            or means.shape[1] != cube.array.sizes["band"]
            or not np.isfinite(means[:, cube.bands.used]).all()
        ):
            raise SpdflowError(
                f"The centres must be finite spectra (classes, {cube.array.sizes['band']}), "
                f"but have shape {means.shape}."
            )
        # Until they have members, the classes share one diagonal covariance.
        spread = np.diag(class_moments(cube).covariance(0).diagonal())
        return SpectralClasses(cube.bands), Centres.of(means[:, cube.bands.used], np.stack([spread] * len(means)))

    def described(self, cube: Cube, centres: Centres) -> xr.Dataset:
        variables = {
            "centers": (("class", "band"), centres.gaussians.means),
            "covariance": (("class", "i", "j"), centres.covariances),
        }
        return xr.Dataset(variables, cube.band_coords(), {"bands": cube.array.sizes["band"]})
