import numpy as np
import oracles
import pytest
import xarray as xr
from helpers import matrices, ragged, same_bits, seeds
from hypothesis import given
from hypothesis import strategies as st

import spdflow as spd


def tyler(vectors):
    n = vectors.shape[1]
    estimate = np.eye(n)
    for _ in range(3000):
        sizes = np.einsum("ki,ij,kj->k", vectors.conj(), np.linalg.inv(estimate), vectors).real
        estimate = (vectors / sizes[:, None]).T @ vectors.conj()
        estimate *= n / estimate.trace().real
    return estimate


ORACLES = {
    ("sample", True): lambda v: v.T @ v.conj() / len(v),
    ("tyler", True): tyler,
    ("sample", False): lambda v: np.cov(v.T),
    ("tyler", False): lambda v: tyler(v - v.mean(axis=0)),
    ("shrinkage", False): lambda v: spd.shrinkage(v, "standardized")["covariance"].values,
}


@pytest.mark.parametrize(("estimator", "is_complex"), ORACLES)
@pytest.mark.parametrize("n", [2, 3, 5])
def test_against_plain_formulas(rng, estimator, is_complex, n):
    cube = oracles.gaussian(rng, (6, 7, n), is_complex) @ rng.normal(size=(n, n)) * rng.gamma(1, size=(6, 7, 1))
    cube += 0 if is_complex else 1e6
    cube[2, 2, 1] = np.nan
    found = matrices(spd.covariance(cube, window=5, estimator=estimator))
    assert np.isnan(found[2, 2]).all()
    for row, column in (0, 0), (3, 3), (5, 4):
        window = cube[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3].reshape(-1, n)
        assert (
            oracles.riemann(found[row, column], ORACLES[estimator, is_complex](window[~np.isnan(window).any(axis=1)]))
            < 1e-5
        )


@given(seeds, st.sampled_from(list(ORACLES)), st.integers(1, 4), st.integers(1, 4))
def test_a_step_keeps_the_same_bits_under_any_chunks(seed, case, down, across):
    rng = np.random.default_rng(seed)
    cube = xr.DataArray(oracles.gaussian(rng, (11, 13, 3), case[1]), {"x": np.arange(13) * 10.0}, ("y", "x", "band"))
    whole = spd.covariance(cube, window=5, estimator=case[0])[::down, ::across]
    chunked = cube.chunk(dict(zip(cube.dims, ragged(rng, cube.shape), strict=True))).transpose("band", ...)
    stepped = spd.covariance(chunked, window=5, step=(down, across), estimator=case[0])
    assert same_bits(stepped, whole)
    assert np.array_equal(stepped["x"], whole["x"])


@pytest.mark.parametrize("order", ["HH HV VH VV", "VH VV HH HV", "vv vh hv hh"])
def test_quad_pol_gives_c3_in_any_order(order):
    values = {"HH": 1, "HV": 2j, "VH": 4j, "VV": 5}
    cube = xr.DataArray(
        [[[values[name.upper()] for name in order.split()]]], {"band": order.split()}, ("y", "x", "band")
    )
    vector, field = np.array([1, 3j * np.sqrt(2), 5]), spd.covariance(cube, window=1)
    np.testing.assert_allclose(matrices(field)[0, 0], np.outer(vector, vector.conj()))
    assert field.attrs["kind"] == "radar-covariance"


def test_local_covariances_of_leading_components_can_be_clustered(rng):
    basis, truth = np.linalg.qr(rng.normal(size=(40, 3)))[0].T, np.repeat([[1, 2]], 24, axis=1).repeat(40, axis=0)
    cube = (rng.normal(size=(40, 48, 3)) * np.where(truth[..., None] == 1, [9, 3, 1], [1, 3, 9])) @ basis
    field = spd.covariance(cube + 0.01 * rng.normal(size=cube.shape), window=5, estimator="shrinkage", components=3)
    assert spd.cluster(spd.smooth(field, window=3), 2, truth=truth)["purity"] > 0.93


def test_shrinkage_is_definite_with_fewer_pixels_than_bands(rng):
    cube = rng.normal(size=(4, 4, 30))
    cube[..., 7], cube[:3, :, 9] = 0, 1
    found = matrices(spd.covariance(cube, window=3, estimator="shrinkage"))
    assert found.shape[-1] == 29
    assert np.linalg.eigvalsh(found).min() > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 2}, "odd"),
        ({"window": (1, 3), "estimator": "tyler"}, "needs 4 pixels"),
        ({"window": 3, "step": 0}, "step"),
        ({"window": 3, "estimator": "shrinkage"}, "real spectra"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.covariance(spd.simulate.radar((8, 8)), **options)
