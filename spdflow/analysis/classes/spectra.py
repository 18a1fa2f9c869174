"""The `ClassModel` of a cube: Gaussian classes of spectra."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.classes.model import Classes
from spdflow.analysis.spectra.backgrounds import Gaussians, on_bands_of
from spdflow.analysis.spectra.class_moments import block_moments, class_moments, pooled, room_for
from spdflow.blocks.pixels import Mask
from spdflow.blocks.tree import State
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra.moments import Moments, merge_moments
from spdflow.kernels.spectra.shrinkage import correlation, gaussian_intensity
from spdflow.model.cubes import Bands, Cube

_START_COMPONENTS = 16


class Estimates(NamedTuple):
    covariances: np.ndarray
    gaussians: Gaussians

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray) -> "Estimates":
        return cls(covariances, Gaussians.of(means, covariances))

    @classmethod
    def estimated(cls, moments: Moments) -> "Estimates":
        """The pooled covariance is shrunk towards its diagonal, and each class's towards the pooled one."""
        with one_blas_thread():
            common = pooled(moments)
            common += np.diag(common.diagonal() == 0)  # A sample can miss all of a band's variation.
            intensity = max(gaussian_intensity(correlation(common), np.maximum(moments.pixels - 1, 0).sum()), 1e-8)
            common = (1 - intensity) * common + intensity * np.diag(common.diagonal())
            whitener, covariances = Gaussians.of(moments.mean[:1], common[None]).whiteners[0], []
            for c, n in enumerate(moments.pixels):
                own = moments.covariance(c)
                intensity = max(gaussian_intensity(whitener.T @ own @ whitener, n - 1), 1 / max(n, 1))
                covariances.append((1 - intensity) * own + intensity * common)
        return cls.of(moments.mean, np.stack(covariances))


@dataclass(frozen=True)
class SpectralClasses:
    bands: Bands

    def samples(self, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        return block.reshape(-1, block.shape[-1]), self.bands.rows(block, mask)[1]

    def costs(self, centers: Estimates, block: np.ndarray, mask: Mask) -> np.ndarray:
        rows, valid = self.bands.rows(block, mask)
        costs = np.full((len(centers.covariances), len(rows)), np.nan)
        costs[:, valid] = centers.gaussians.costs(rows[valid])
        return costs

    def nearest(self, centers: Estimates, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        costs = self.costs(centers, block, mask)
        return np.where(np.isnan(costs[0]), -1, costs.argmin(axis=0)), costs.min(axis=0)

    def assign(self, centers: Estimates, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, float, State]:
        labels, costs = self.nearest(centers, block, mask)
        return (
            labels,
            float(np.nansum(costs)),
            block_moments(self.bands, len(centers.covariances), (), block, mask, labels),
        )

    def merge(self, a: State, b: State) -> State:
        return merge_moments(a, b)

    def step(self, centers: Estimates, state: State) -> tuple[Estimates, bool]:
        return Estimates.estimated(Moments(*state)), True

    def start_space(self, rows: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The leading components of the standardized bands, with the squared Euclidean distance."""
        z = rows[:, self.bands.used].astype(float)
        z = (z - z.mean(axis=0)) / np.where(z.std(axis=0) > 0, z.std(axis=0), 1)
        with one_blas_thread():
            points = z @ np.linalg.eigh(z.T @ z)[1][:, -_START_COMPONENTS:]
        sizes = (points**2).sum(axis=1)
        return points, lambda centers: np.maximum(sizes - 2 * centers @ points.T + (centers**2).sum(axis=1)[:, None], 0)

    def from_sample(self, rows: np.ndarray, labels: np.ndarray, k: int) -> Estimates:
        room_for(k, len(self.bands.used))
        return Estimates.estimated(Moments(*block_moments(self.bands, k, (), rows, None, labels)))

    def moved_to(self, centers: Estimates, which: int, row: np.ndarray) -> Estimates:
        means = centers.gaussians.means.copy()
        means[which] = row[self.bands.used]
        return Estimates.of(means, centers.covariances)

    def in_order(self, centers: Estimates) -> Estimates:
        order = np.argsort(centers.gaussians.means.mean(axis=1), kind="stable")
        return Estimates.of(centers.gaussians.means[order], centers.covariances[order])

    def from_labels(self, cube: Cube, labels: da.Array, classes: np.ndarray) -> Classes:
        cube, moments = class_moments(cube, labels, classes)
        return Classes(cube, SpectralClasses(cube.bands), Estimates.estimated(moments))

    def from_result(self, cube: Cube, given: xr.Dataset | xr.DataArray | np.ndarray) -> Classes:
        if isinstance(given, xr.Dataset):
            cube, model = on_bands_of(cube, given, "earlier result")
            means, covariances = model["location"].values, model["covariance"].values
        else:
            means, bands = np.asarray(given, float), cube.array.sizes["band"]
            if means.shape[1:] != (bands,) or not np.isfinite(means[:, cube.bands.used]).all():
                raise SpdflowError(f"The centers must be finite spectra (classes, {bands}), but are {means.shape}.")
            # Until they have members, the classes share one diagonal covariance.
            cube, moments = class_moments(cube)
            covariances = np.stack([np.diag(moments.covariance(0).diagonal())] * len(means))
            means = means[:, cube.bands.used]
        return Classes(cube, SpectralClasses(cube.bands), Estimates.of(means, covariances))

    def described(self, cube: Cube, centers: Estimates) -> xr.Dataset:
        variables = {
            "centers": (("class", "band"), centers.gaussians.means),
            "covariance": (("class", "i", "j"), centers.covariances),
        }
        return xr.Dataset(variables, cube.band_coords(), {"bands": cube.array.sizes["band"]})
