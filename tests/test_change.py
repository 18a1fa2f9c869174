import dask
import numpy as np
import oracles
import pytest
import rasterio
import scipy.stats
import xarray as xr
from helpers import ragged, same_bits, seeds
from hypothesis import given
from radar import KINDS, stack

import spdflow as spd

DIMS = ["time", "x"]


@pytest.mark.parametrize("looks", [1, 4.4, 60])
def test_two_dates_of_one_power_are_the_f_test(looks, no_compute):
    chances = np.array([0.9, 0.3, 0.02, 1e-4, 1e-9])
    powers = np.stack([np.ones(5), scipy.stats.f.isf(chances / 2, 2 * looks, 2 * looks)])
    with no_compute():
        result = spd.change(xr.DataArray(powers, dims=DIMS), looks=looks)
    np.testing.assert_allclose(np.log(result["p_value"]), np.log(chances), rtol=0.01, atol=0.003)
    assert result["first"].values.tolist() == result["count"].values.tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("n", [2, 3])
def test_at_many_looks_it_is_the_papers_series(rng, n):
    k, looks = 5, 20
    samples = oracles.wishart(rng, (k, 300), n, looks, True)
    log_q = looks * (np.linalg.slogdet(samples)[1].sum(0) - k * np.linalg.slogdet(samples.mean(0))[1])
    rho = 1 - (2 * n**2 - 1) / (6 * (k - 1) * n) * (k - 1 / k) / looks
    omega = n**2 * (n**2 - 1) / (24 * rho**2) * (k - 1 / k**2) / looks**2 - n**2 * (k - 1) / 4 * (1 - 1 / rho) ** 2
    plain, higher = (scipy.stats.chi2.sf(-2 * rho * log_q, (k - 1) * n**2 + more) for more in (0, 4))
    found = spd.change(spd.from_matrices(samples, dims=DIMS), looks=looks)["p_value"]
    np.testing.assert_allclose(found, plain + omega * (higher - plain), rtol=0.005)


@pytest.mark.parametrize(("dates", "looks"), [(3, 12), (6, 4), (24, 4)])
@pytest.mark.parametrize(("n", "kind"), KINDS.values(), ids=list(KINDS))
def test_with_no_change_alpha_is_flagged(rng, n, kind, dates, looks):
    result = spd.change(stack(rng, dates, 110, n, looks, kind))
    assert result.attrs["looks"] == pytest.approx(looks, rel=0.03)
    assert 0.005 < result["changed"].mean() < 0.015


def test_looks_that_vary_and_powers_that_are_correlated(rng):
    looks = 7 * np.exp(0.4 * rng.normal(size=30_000))
    assert (
        0.005 < spd.change(xr.DataArray(rng.gamma(looks, 1 / looks, (10, 30_000)), dims=DIMS))["changed"].mean() < 0.015
    )
    vectors = rng.normal(size=(8, 20_000, 6, 4)).view(complex) @ [[1, 0.9], [0, 0.44]]
    powers = spd.from_matrices(vectors.swapaxes(2, 3) @ vectors.conj(), dims=DIMS, kind="radar-power")
    assert 0.005 < spd.change(powers)["changed"].mean() < 0.015


@pytest.mark.parametrize("kind", ["radar-power", None])
def test_a_step_everywhere_is_dated_and_does_not_move_the_looks(rng, kind):
    field = stack(rng, 6, 70, 2, 7, kind)
    field[3:] *= 10**0.6
    result = spd.change(field)
    assert result.attrs["looks"] == pytest.approx(7, rel=0.04)
    assert (result["first"] == 3).mean() > 0.8


def test_a_late_change_is_not_dated_by_an_early_false_alarm(rng):
    field = stack(rng, 60, 40, 2, 7, "radar-power")
    field[50:] *= 10
    result = spd.change(field)
    assert ((result["first"] == 50) & (result["count"] == 1)).mean() > 0.93


def test_missing_dates_and_several_changes():
    n = np.nan
    series = [
        [1, 1, 1, 1, 1],
        [1, n, n, 50, 50],
        [n, 1, 50, 1, 1],
        [1, 50, 1, 50, n],
        [n, n, 3, n, n],
        [1, 1, 1, 0, 50],
    ]
    result = spd.change(xr.DataArray(np.transpose(series), dims=DIMS), looks=10).compute()
    assert result["first"].values.tolist() == [0, 3, 2, 1, 0, 4]
    assert result["count"].values.tolist() == [0, 1, 2, 3, 0, 1]
    assert np.isnan(result["p_value"]).values.tolist() == [False] * 4 + [True, False]
    alone = spd.change(xr.DataArray([[1.0], [50], [50]], dims=DIMS), looks=10)
    assert result["p_value"][1] == alone["p_value"][0]


@given(seeds)
def test_the_same_bits_for_any_chunks_and_order_of_dims(seed):
    field = spd.simulate.dates((17, 13), 5, seed=seed).compute()
    chunked = field.chunk(dict(zip(field.dims, ragged(np.random.default_rng(seed), field.shape[:3]), strict=False)))
    whole, other = dask.compute(spd.change(field), spd.change(chunked.transpose("y", "time", ...)))
    assert all(same_bits(whole[name], other[name]) for name in whole)


def test_refusals():
    dates = spd.simulate.dates((8, 8))
    for arguments, cause in [
        ((dates[0],), "no dim time"),
        ((dates[:1],), "from 2 to"),
        ((10 * np.log10(dates[..., 0].drop_vars("element")),), "radar-db"),
        ((spd.simulate.tensors((4, 4, 4)).rename(z="time"),), "radar's"),
    ]:
        with pytest.raises(spd.SpdflowError, match=cause):
            spd.change(*arguments)


def test_one_command_from_a_folder_of_dates_to_a_map_and_its_picture(cli, data):
    files = sorted((data / "polsar/opera_rtc/dates").glob("*.tif"))
    assert "looks" in cli("change", *files[::-1], "changes.tif")
    with rasterio.open("changes.tif") as ours, rasterio.open(files[0]) as theirs:
        assert (ours.transform, ours.crs, ours.shape) == (theirs.transform, theirs.crs, theirs.shape)
        assert ours.descriptions == ("p_value", "changed", "first", "count")
        assert 0.005 < ours.read(2)[np.isfinite(ours.read(1))].mean() < 0.025
    ax = spd.plot(spd.open("changes.tif")).axes[0]
    assert [label.get_text() for label in ax.images[0].colorbar.ax.get_yticklabels()][::8] == [
        "2024-02-04",
        "2024-05-22",
    ]
