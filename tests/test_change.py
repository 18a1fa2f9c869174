import dask
import numpy as np
import oracles
import pytest
import rasterio
import scipy.stats
import xarray as xr
from changes import FLOORS, flagged, grounds
from helpers import ragged, same_bits, seeds
from hypothesis import given
from radar import KINDS, stack
from sentinel import field_of, place, speckle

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
    field = spd.simulate.dates((97, 73), 5, looks=2, seed=seed).compute()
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
        assert ours.descriptions == ("p_value", "changed", "first", "count", "size", "main", "main_size", "power")
        assert 0.005 < ours.read(2)[np.isfinite(ours.read(1))].mean() < 0.025
    legend = [text.get_text() for text in spd.plot(spd.open("changes.tif")).axes[0].get_legend().get_texts()]
    assert legend[0].startswith("Rise, 2024-0")
    assert legend[-1] == "Drop, other dates"


@pytest.mark.parametrize("floor", FLOORS.values(), ids=list(FLOORS))
@pytest.mark.parametrize("signal", [0.3, 1, 4])
def test_each_ground_of_one_scene_is_flagged_at_alpha(rng, floor, signal):
    found = flagged(*grounds(rng, floor=floor, signal=signal))
    assert found.pop("river") < 0.03
    assert all(0.003 < share < 0.02 for share in found.values()), found


@pytest.mark.parametrize("blur", [0.8, 2])
def test_correlated_speckle_is_flagged_at_alpha(rng, blur):
    powers = speckle(rng, (6, 300, 300, 2), blur=blur)
    assert 0.004 < spd.change(field_of(powers))["changed"].mean() < 0.02


def test_wind_on_the_sea_between_two_dates_is_judged_by_the_seas_looks(rng):
    powers, where = grounds(rng, dates=2)
    powers[1][where["sea"]] *= 10**0.2
    alone = spd.change(field_of(powers[:, :, :90]), looks=3.7)["changed"].mean()
    assert flagged(powers, where)["sea"] < 1.3 * alone


def test_real_sea_and_town_in_one_scene_are_as_each_alone(data):
    sea, town = (place(data, name)[15:] for name in ("sea", "town"))
    both = spd.change(field_of(np.concatenate([sea, town], axis=2)))["changed"].values
    assert both[:, :100].mean() < 0.025
    for own, alone in (both[:, :100], sea), (both[:, 100:], town):
        assert np.mean(own != spd.change(field_of(alone))["changed"].values) < 0.01


def test_a_crop_another_unit_and_a_far_mask_leave_the_p_values(rng):
    field = field_of(grounds(rng)[0])
    expected = spd.change(field)["p_value"].values[:, 130:230]
    mask = np.ones((90, 360), bool)
    mask[:, :60] = False
    for found in (
        spd.change(field[:, :, 97:270])["p_value"][:, 33:133],
        spd.change(field.copy(data=field.values * np.float32([3e7, 1e5])))["p_value"][:, 130:230],
        spd.change(field, mask=mask)["p_value"][:, 130:230],
    ):
        assert np.mean(np.isclose(found, expected, rtol=0.02)) > 0.99


def test_changes_of_other_dates_next_door_hide_nothing():
    first = spd.change(spd.simulate.dates((48, 48)))["first"].values
    quadrants = spd.simulate.quadrants((48, 48)).values
    shares = [np.mean(first[quadrants == number] == date) for number, date in enumerate([0, 2, 4, 3], 1)]
    assert min(shares) > 0.88


def test_a_new_road_does_not_pass_for_the_noise(rng):
    powers = rng.gamma(7, 1 / 7, (6, 100, 100, 2))
    powers[3:, :, 20::30] *= 4
    assert spd.change(field_of(powers))["changed"][:, 20::30].mean() > 0.9


@pytest.mark.parametrize("side", [1, 2, 3, 5])
def test_a_ship_does_not_pass_for_the_noise(rng, side):
    powers = rng.gamma(4.4, 1 / 4.4, (6, 100, 100, 2))
    for top, left in np.ndindex(3, 3):
        powers[2, 20 + 30 * top :, 20 + 30 * left :][:side, :side] *= 30
    assert spd.change(field_of(powers))["changed"].values[powers[2].sum(axis=-1) > 15].mean() > 0.97


@pytest.mark.parametrize("floor", FLOORS.values(), ids=list(FLOORS))
def test_a_flood_down_to_the_noise_floor_is_found(rng, floor):
    truth = np.tile([0.1, 0.02], (6, 80, 80, 1))
    truth[3, 20:60, 20:60] = 0.003, 0.001
    powers = np.maximum((truth + 0.003) * rng.gamma(4.4, 1 / 4.4, truth.shape) - 0.003, floor)
    table = spd.detections(spd.change(field_of(powers)))
    assert table["first"].tolist() == [3]
    assert table["pixels"][0] == pytest.approx(1600, rel=0.05)
    assert table["size"][0] == pytest.approx(10 * np.log10(0.004 / 0.12), abs=1.5)


@pytest.mark.parametrize("dates", [2, 8])
def test_a_flood_in_one_power_that_was_clipped_at_zero(rng, dates):
    truth = np.full((dates, 80, 80, 1), 0.02)
    truth[-1, 20:60, 20:60] = 0.0003
    powers = np.maximum((truth + 0.002) * rng.gamma(4.4, 1 / 4.4, truth.shape) - 0.002, 0)
    powers[-1, :, 70:] = 0  # The swath's edge.
    (flood,) = spd.detections(spd.change(field_of(powers))).itertuples()
    assert flood.pixels > 0.85 * 1600
    assert flood.size < -13


def test_the_only_dim_of_dates_needs_no_name():
    dates = spd.simulate.dates((12, 12))
    assert same_bits(spd.change(dates.rename(time="acquired"))["first"], spd.change(dates)["first"])


def test_a_change_of_phase_alone_between_two_dates(rng):
    vectors = rng.normal(size=(2, 80, 160, 12, 4)).view(complex) @ [[1, 0.9], [0, 0.44]]
    vectors[1, :, :80, :, 1] *= -1
    result = spd.change(spd.from_matrices(vectors.swapaxes(-1, -2) @ vectors.conj(), dims=["time", "y", "x"]))
    assert result["changed"][:, :80].mean() > 0.99
    assert spd.detections(result)["pixels"].tolist() == [pytest.approx(6400, rel=0.02)]


def test_size_is_the_ratio_of_the_first_two_runs():
    series = [[1, 1, 1, 1, 1], [1, 1.2, np.nan, 50, 60], [100, 100, 2, 100, 100], [np.nan] * 5]
    result = spd.change(xr.DataArray(np.transpose(series), dims=DIMS), looks=10)
    np.testing.assert_allclose(result["size"], [*10 * np.log10([1, 50, 0.02]), np.nan], atol=1e-5)
    np.testing.assert_allclose(result["power"], [*10 * np.log10(np.nanmean(series[:3], axis=1)), np.nan], atol=1e-5)


@pytest.mark.parametrize("name", ["filtered.tif", "filtered.img", "filtered.zarr"])
def test_a_filtered_stack_is_refused(cli, name):
    filtered = spd.smooth(spd.simulate.dates((24, 24), 3), window=3)
    with pytest.raises(spd.SpdflowError, match="filtered by smooth"):
        spd.change(spd.multilook(filtered, 2))
    spd.save(filtered, name)
    assert "filtered by smooth" in cli.refuses("change", name, "changes.tif")
