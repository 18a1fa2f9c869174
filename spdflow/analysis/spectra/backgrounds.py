"""Gaussian models of spectra: a `shrinkage` result or a classifier's classes, fitted to a cube's bands."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import xarray as xr

from spdflow.analysis.spectra.estimates import auto_estimate, band_order, shrinkage_of
from spdflow.analysis.spectra.robust import Background
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.kernels.backend.products import squared_lengths
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.spectra.shrinkage import correlation, is_invertible
from spdflow.model.cubes import Cube, band_names, nanometers, positions_by_name
from spdflow.model.schema import form_of, is_a
from spdflow.model.units import check_unit_of_model


@dataclass(frozen=True, eq=False)
class Gaussians:
    """`(x − means[c]) @ whiteners[c]` has the identity as its covariance in class c. Each is an upper triangle."""

    means: np.ndarray
    whiteners: np.ndarray
    logdets: np.ndarray

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray) -> "Gaussians":
        whiteners = np.empty_like(covariances)
        with one_blas_thread():
            for whitener, s in zip(whiteners, covariances, strict=True):
                factor = np.linalg.cholesky(correlation(s) + 1e-14 * np.eye(len(s)))
                whitener[:] = scipy.linalg.lapack.dtrtri(factor, lower=True)[0].T / np.sqrt(s.diagonal())[:, None]
        return cls(means, whiteners, -2 * np.log(np.einsum("cii->ci", whiteners)).sum(axis=1))

    def squares(self, rows: np.ndarray, c: int) -> np.ndarray:
        """yᵀΣ⁻¹y."""
        return squared_lengths(rows, self.whiteners[c], self.means[c])

    def costs(self, rows: np.ndarray) -> np.ndarray:
        """(classes, pixels): twice the negative log-likelihood, less a constant."""
        return np.stack([self.squares(rows, c) for c in range(len(self.means))]) + self.logdets[:, None]

    def likeliest(self, rows: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Each pixel's class, or −1."""
        labels = np.where(valid, 0, -1)
        if len(self.means) > 1:
            labels[valid] = self.costs(rows[valid]).argmin(axis=0)
        return labels


def gaussians_of(whole: Background) -> Gaussians:
    """Return the `auto` estimate for a background of one class."""
    moments = whole.moments
    order = band_order(whole.cube)
    with one_blas_thread():
        estimate, _ = auto_estimate(moments.covariance(0), int(moments.pixels[0]), whole.samples[0], order, None)
    return Gaussians.of(moments.mean, estimate.covariance[None])


def background_for(cube: Cube, background: object, intensity: str | float) -> tuple[Cube, xr.Dataset]:
    """The cube's own background, or a given one. Either has a dim `class`, and the bands of the cube returned."""
    if background is None:
        cube, own = shrinkage_of(cube, intensity=intensity)
        return cube, own[["location", "covariance", "pixels"]].expand_dims("class")
    if intensity not in ("auto", "analytic"):
        raise SpdflowError("intensity has no effect on a given background. Pass it to shrinkage instead.")
    return on_bands_of(cube, background, "background")


def on_bands_of(cube: Cube, model: object, what: str) -> tuple[Cube, xr.Dataset]:
    """A cube and a stored model, each cut to the bands that they share."""
    if not is_a(model, Form.BACKGROUND, Form.CLASSES) or "bands" not in model.attrs:
        raise SpdflowError(f"The {what} must be a result of shrinkage, or of cluster or classify on a cube.")
    model = model.assign(location=model["centers"]) if form_of(model) == Form.CLASSES else model
    model = model[["location", "covariance", "pixels"]].compute()
    model = model if "class" in model.dims else model.drop_vars("class", errors="ignore").expand_dims("class")
    positions = _positions(cube, model, what)
    if (nanometers(model) is None) != (nanometers(cube.array) is None):
        cube = cube.noted(f"Only one of the cube and the {what} has wavelengths, so bands were matched by position.")
    shared = np.flatnonzero(np.isin(positions, cube.bands.used))
    if not shared.size:
        raise SpdflowError(f"The cube's `bbl` marks every band of the {what} as bad.")
    shared = shared[np.argsort(positions[shared])]
    model = model.isel(band=shared, i=shared, j=shared)
    if not all(is_invertible(s) for s in model["covariance"].values):
        raise SpdflowError(f"A covariance in the {what} is not positive definite.")
    cube = cube.keeping(np.isin(cube.bands.used, positions))
    if cube.survey is not None:
        squares = model["location"].values ** 2 + np.einsum("cii->ci", model["covariance"].values)
        spectra = cube.survey[:, cube.bands.used].astype(float)
        check_unit_of_model(np.sqrt(squares.mean(axis=1)), np.sqrt(np.mean(spectra**2, axis=1)), None, what)
    return cube, model


def _positions(cube: Cube, model: xr.Dataset, what: str) -> np.ndarray:
    """Where each band of the model lies in the cube."""
    wanted, own, count = nanometers(model), nanometers(cube.array), cube.array.sizes["band"]
    if wanted is None or own is None:
        if (named := positions_by_name(band_names(model), band_names(cube.array))) is not None:
            return named
        if model.attrs["bands"] != count:
            raise SpdflowError(
                f"The {what} is for {model.attrs['bands']} bands and the cube has {count}, "
                "with no wavelengths to match them by."
            )
        return model["band"].values
    slack = 0.1 * np.median(np.abs(np.diff(own))) if count > 1 else 1.0
    positions = model["band"].values  # Overlapping spectrometers can give two bands nearly one wavelength.
    if model.attrs["bands"] != count or np.abs(own[positions] - wanted).max() > slack:
        positions = np.abs(own - wanted[:, None]).argmin(axis=1)
    gaps = np.abs(own[positions] - wanted)
    if (gaps > slack).any() or len(set(positions)) < len(positions):
        worst = gaps.argmax()
        raise SpdflowError(
            "The wavelengths do not match: "
            f"the {what} has a band at {wanted[worst]:.6g} nm, and the cube's nearest is at "
            f"{own[positions[worst]]:.6g} nm. Make the {what} from data of the same sensor."
        )
    return positions
