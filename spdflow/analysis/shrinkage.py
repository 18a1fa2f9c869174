"""`shrinkage`: an invertible covariance from however few spectra."""

import xarray as xr

from spdflow.analysis.spectra.estimates import shrinkage_of
from spdflow.model.cubes import Cube
from spdflow.model.types import CubeLike, MapLike
from spdflow.verbs import verb


@verb
def shrinkage(
    cube: CubeLike,
    target: str = "auto",
    *,
    intensity: str | float = "auto",
    by: MapLike | None = None,
    mask: MapLike | None = None,
) -> xr.Dataset:
    """A covariance that is positive definite however few the spectra. It is a background for `whiten` and `detect`.

    Parameters
    ----------
    cube
        A cube, a spectral library, or an array (pixels, bands).
    target
        `auto` or `banded`, which keep outliers out. Or the report's `common-variance`, `diagonal`, `common-covariance`
        and `constant-correlation`, or `standardized`: the diagonal, with a λ that does not depend on the bands' units.
    intensity
        λ: `analytic`, `loo` for the best leave-one-out likelihood, or a number from 0 to 1. By default it is analytic
        for the report's targets, and 1 for `banded`. Given with no target, it is for `standardized`.
    by
        A label map, a name for each spectrum, or a coordinate's name such as `material`: one estimate for each class.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A Dataset of `location` (band), `covariance` (i, j), `intensity`, `pixels`, `condition` and `adjusted` (true where
    the intensity had to be raised), each with a first dim `class` if `by` is given. The coordinate `band` gives the
    positions of the bands in use, and `left_out` those of the rest. `auto` and `banded` add the count of `outliers`,
    and the `width`: how many bands each was regressed on.

    Notes
    -----
    The estimate is (1 − λ) S + λ T, for the sample covariance S and the target T. The analytic λ is
    Σ Var(s_ij) / Σ (s_ij − t_ij)². The inverse of `banded` comes from regressing each band on the √n before it in
    wavelength, for n distinct spectra. `auto` shrinks S once towards its diagonal and once towards that, each as far as
    makes held-out spectra likeliest, and takes the mean of the two inverses. From 50 spectra a band, it is S.

    References
    ----------
    Walsh and Tardiff, "Exploration of regularized covariance estimates with analytical shrinkage intensity for
    producing invertible covariance matrices in high dimensional hyperspectral data", 2007.

    Examples
    --------
    >>> import numpy as np
    >>> spectra = np.random.default_rng(0).normal(size=(5, 40))
    >>> bool(np.linalg.eigvalsh(shrinkage(spectra)["covariance"]).min() > 0)
    True
    """
    return shrinkage_of(Cube.of(cube, mask).surveyed(), target, intensity, by)[1]
