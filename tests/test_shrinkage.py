import dask
import numpy as np
import pytest
import xarray as xr
from helpers import ragged, seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import spdflow as spd
from spdflow.kernels.spectra.shrinkage import TARGETS


def plain(x, target):
    """Table 1 of the report, with every product of two bands written out. Returns the target and λ."""
    (n, p), s = x.shape, np.cov(x.T)
    y, sd, off = x - x.mean(axis=0), np.sqrt(s.diagonal()), ~np.eye(x.shape[1], dtype=bool)
    if target == "standardized":
        return np.diag(sd**2), plain(y / sd, "diagonal")[1]
    w = y[:, :, None] * y[:, None] - s * (n - 1) / n
    variance, r = n / (n - 1) ** 3 * (w**2).sum(axis=0), (s / np.outer(sd, sd))[off].mean()
    f = n / (n - 1) ** 3 * np.einsum("kii,kij->ij", w, w) * sd / sd[:, None]
    t, noise = {
        "common-variance": (np.median(sd**2) * np.eye(p), variance.sum()),
        "diagonal": (np.diag(sd**2), variance[off].sum()),
        "common-covariance": (np.where(off, s[off].mean(), np.mean(sd**2)), variance.sum()),
        "constant-correlation": (np.where(off, r, 1) * np.outer(sd, sd), (variance - r * (f + f.T) / 2)[off].sum()),
    }[target]
    return t, np.clip(noise / ((s - t) ** 2).sum(), 0, 1)


def spectra(rng, n, p):
    return rng.normal(size=(n, 3)) @ rng.normal(size=(3, p)) + rng.normal(size=(n, p)) * rng.uniform(0.2, 2, p)


def chunked(rng, x):
    return xr.DataArray(x, dims=("x", "band")).chunk(dict(zip(("x", "band"), ragged(rng, x.shape), strict=True)))


@pytest.mark.parametrize("target", TARGETS)
@given(seeds, st.integers(8, 60), st.integers(3, 25))
def test_against_the_plain_formulas(target, seed, n, p):
    rng = np.random.default_rng(seed)
    x = spectra(rng, n, p)
    (t, share), found = plain(x, target), spd.shrinkage(chunked(rng, x), target)
    assert float(found["intensity"]) == pytest.approx(share, abs=1e-10)
    np.testing.assert_allclose(found["covariance"], (1 - share) * np.cov(x.T) + share * t, atol=1e-9)
    np.testing.assert_allclose(found["location"], x.mean(axis=0), atol=1e-12)
    assert float(found["condition"]) == pytest.approx(np.linalg.cond(found["covariance"]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", ["n25", "n200"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_golden_values_with_an_offset(data, rng, target, size, dtype):
    with np.load(data / "hyperspectral/shrinkage_golden.npz") as golden:
        key = f"{size}_corpcor" if target == "standardized" else f"{size}_report_{target.replace('-', '_')}"
        found = spd.shrinkage(chunked(rng, (golden[f"{size}_X"] + 1e6).astype(dtype)), target)
        np.testing.assert_allclose(found["covariance"], golden[f"{key}_cov"], rtol=1e-9)
        np.testing.assert_allclose(found["intensity"], golden[f"{key}_lambda"], rtol=1e-9)


@pytest.mark.parametrize("intensity", ["analytic", "loo", 0.3])
def test_classes_at_once_equal_each_alone(rng, client, intensity):
    x, labels = spectra(rng, 90, 12), rng.choice([0, 4, 9], 90)
    with dask.config.set(scheduler=client):
        together = spd.shrinkage(chunked(rng, x), intensity=intensity, by=labels)
    for c in 4, 9:
        xr.testing.assert_allclose(
            together.sel({"class": c}, drop=True), spd.shrinkage(x[labels == c], intensity=intensity)
        )


def test_loo_maximises_the_left_out_likelihood(rng):
    x = spectra(rng, 20, 8)
    target, rests = np.diag(x.var(axis=0, ddof=1)), [np.delete(x, k, axis=0) for k in range(20)]

    def likelihood(share):
        return sum(
            multivariate_normal.logpdf(x[k], r.mean(axis=0), (1 - share) * np.cov(r.T) + share * target)
            for k, r in enumerate(rests)
        )

    best = float(spd.shrinkage(x, intensity="loo")["intensity"])
    assert likelihood(best) > max(likelihood(best * 0.97), likelihood(best * 1.03))


def test_loo_does_not_collapse_on_repeated_spectra(rng):
    x = spectra(rng, 20, 40)
    once, thrice = (float(spd.shrinkage(np.tile(x, (copies, 1)), intensity="loo")["intensity"]) for copies in (1, 3))
    assert thrice == pytest.approx(once, rel=0.1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("intensity", ["analytic", "loo", 0])
@pytest.mark.parametrize("case", ["two", "two repeated", "two on a ramp", "fewer than bands", "copied band"])
def test_always_positive_definite(rng, target, intensity, case):
    x = spectra(rng, 25, 200)
    x = {
        "two": x[:2],
        "two repeated": np.tile(x[:2], (10, 1)),
        "two on a ramp": np.array([[1.0], [2.0]]) + np.arange(30),
        "fewer than bands": x,
        "copied band": x[:, [0, 1, 2, 0]],
    }[case]
    found = spd.shrinkage(x, target, intensity=intensity)
    assert np.linalg.eigvalsh(found["covariance"]).min() > 0
    assert found["condition"] < 1e11
    assert found["intensity"] > 0
    assert found["adjusted"] or not (intensity == 0 or (intensity == "analytic" and case.startswith("two")))


def test_a_negative_intensity_is_replaced(data):
    with np.load(data / "hyperspectral/shrinkage_golden.npz") as golden:
        found = spd.shrinkage(golden["neg_X"], "constant-correlation")
    assert found["adjusted"]
    assert np.linalg.eigvalsh(found["covariance"]).min() > 0


@pytest.mark.parametrize("target", TARGETS)
def test_useless_bands_and_pixels_change_nothing(rng, target):
    x = spectra(rng, 40, 6)
    dirty = np.column_stack(
        [np.zeros(40), x[:, :3], np.full(40, -0.01), x[:, 3:], np.full(40, -9999), np.full(40, np.nan), x[:, 0] ** 2]
    )
    holes = dirty[:3].copy()
    holes[0], holes[1, 2], holes[2, 1] = -9999, -9999, np.nan
    cube = xr.DataArray(
        np.vstack([dirty, holes]), {"bbl": ("band", np.arange(11) < 10)}, ("x", "band"), attrs={"nodata": -9999}
    )
    found = spd.shrinkage(cube, target)
    np.testing.assert_allclose(found["covariance"], spd.shrinkage(x, target)["covariance"], atol=1e-12)
    assert found["left_out"].values.tolist() == [0, 4, 8, 9, 10]
    assert "0, 4, 8-10" in found.attrs["notes"][0]
    assert found["pixels"] == 40


def test_a_class_of_one_pixel_or_with_a_flat_band_borrows_from_the_others(rng):
    x, labels = spectra(rng, 41, 5), np.repeat([1, 2, 3], [20, 20, 1])
    x[labels == 2, 0] = 7
    found = spd.shrinkage(x, by=labels)
    assert np.linalg.eigvalsh(found["covariance"]).min() > 0
    assert found["adjusted"].values.tolist() == [False, True, True]


def test_white_noise_is_shrunk_nearly_all_the_way(rng):
    assert spd.shrinkage(rng.normal(size=(300, 40)))["intensity"] > 0.85


def test_the_default_ignores_each_bands_unit(rng):
    x, units = spectra(rng, 20, 30), 10.0 ** rng.integers(-6, 6, 30)
    np.testing.assert_allclose(
        spd.shrinkage(x * units)["covariance"] / np.outer(units, units), spd.shrinkage(x)["covariance"], atol=1e-10
    )


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.ones((9, 4)), {}, "no variation"),
        (np.full((9, 4), np.nan), {}, "no valid pixel"),
        (np.eye(4), {"intensity": 2}, "from 0 to 1"),
        (np.eye(4), {"intensity": "oas"}, "Unknown intensity"),
        (np.eye(4), {"target": "identity"}, "Unknown target"),
        (np.ones((2, 5000)), {}, "limit is 2,048"),
    ],
)
def test_refusals(x, options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.shrinkage(x, **options)
