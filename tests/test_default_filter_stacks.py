"""`smooth` with no window, on a stack of dates."""

import denoising
import numpy as np
import pytest
import sentinel
import xarray as xr
from helpers import matrices, same_bits, tiff
from sentinel import alone, decibels, default, error, field_of, speckle

import spdflow as spd


@pytest.fixture
def land(rng):
    return np.exp(0.4 * rng.normal(size=(80, 80, 1))) * [0.1, 0.02]


@pytest.mark.parametrize(("dates", "most"), [(4, (1.0, 1.6)), (12, (0.7, 1.15)), (30, (0.55, 1.15))])
def test_farmland(data, dates, most):
    *errors, ships = sentinel.on_stack(default, sentinel.flevoland_ground(data), dates, seed=12)
    assert np.all(np.less(errors, most))
    assert abs(ships) < 0.5


def test_naming_the_dims_keeps_each_date_alone(rng, land):
    powers = land * speckle(rng, (4, *land.shape))
    assert "dates_used" not in spd.smooth(field_of(powers), dims=("y", "x")).attrs
    assert spd.smooth(field_of(powers)).attrs["dates_used"] == 4
    assert error(default(powers), land) < 0.8 * error(alone(powers), land)


def test_flat_ground_is_no_worse_for_its_dates(rng):
    powers = speckle(rng, (4, 100, 100, 2))
    assert error(default(powers), 1) < error(alone(powers), 1)


@pytest.mark.parametrize(("dates", "flooded"), [(2, 1), (8, 1), (8, 4), (8, 6)])
def test_a_flood_and_the_land_keep_to_their_dates(rng, land, dates, flooded):
    is_water = np.hypot(*(np.indices(land.shape[:2]) - 40)) < 28
    truth = np.array([land] * dates)
    truth[-flooded:, is_water] = sentinel.WATER
    powers = truth * speckle(rng, truth.shape)
    for date in 0, -1:
        found, each = (error(filtered(powers)[date], truth[date], is_water) for filtered in (default, alone))
        assert found < each + 0.2


@pytest.mark.parametrize("first", [1, 2, 4, 7])
@pytest.mark.parametrize("side", [1, 2])
def test_a_new_building_leaves_no_ghost(rng, first, side):
    truth, building = np.ones((8, 60, 60, 2)), np.s_[30 : 30 + side, 30 : 30 + side]
    truth[first:, *building] = 40
    found = decibels(default(truth * speckle(rng, truth.shape, looks=5, blur=0)) / truth)[:, *building]
    assert np.median(found[:first]) < 2.5
    assert abs(np.median(found[first:])) < 3


def test_a_slick_stays_on_its_date(rng):
    truth = np.broadcast_to(sentinel.WATER, (8, 100, 100, 2)).copy()
    truth[3] = sentinel.slicks()[0]
    powers = truth * speckle(rng, truth.shape, looks=5, blur=0.6)
    kept = [sentinel.kept_contrast(date) for date in default(powers)]
    assert kept.pop(3) > sentinel.kept_contrast(default(powers[3])) - 0.05 > 0.4
    assert max(kept) < 0.06


def test_dates_that_cover_a_part_or_nothing(rng, land):
    powers = land * speckle(rng, (6, *land.shape))
    powers[1:, :, :30] = powers[2] = np.nan
    found = default(powers)
    assert np.array_equal(np.isnan(found), np.isnan(powers))
    assert error(found[0, :, :30], land[:, :30]) < 1.1 * error(default(powers[0])[:, :30], land[:, :30])
    assert error(found[0, :, 30:], land[:, 30:]) < 0.8 * error(default(powers[0])[:, 30:], land[:, 30:])


def test_copies_of_one_date_are_still_filtered(rng):
    assert error(default(np.array([speckle(rng, (80, 80, 2))] * 4)), 1) < 0.5


def test_a_lake_after_noise_removal(rng):
    powers, truth = sentinel.lake(rng, dates=(5,))
    assert np.mean(decibels(default(powers) / truth)[:, 30:130, 30:130] < -6) < 0.001


def test_the_order_of_the_dims_does_not_matter(rng, land):
    field = field_of(land * speckle(rng, (2, 3, *land.shape))[0])
    turned = xr.concat([field, field], "orbit").transpose("y", "orbit", "x", "time", "element")
    np.testing.assert_allclose(spd.smooth(turned).isel(orbit=1).transpose(*field.dims), spd.smooth(field), rtol=0.02)


@pytest.mark.parametrize(("dates", "looks"), [(2, 4), (8, 4), (8, 1)])
def test_matrices_gain_and_keep_a_change_of_scattering(rng, land, dates, looks):
    shapes = np.exp(0.25 * rng.normal(size=(80, 80, 3, 1))) * np.eye(3)
    truth = np.array([shapes * land[..., :1, None]] * dates, complex)
    truth[-1, :, 40:, 0, 0] *= 8
    field = spd.from_matrices(
        denoising.with_speckle(truth, looks, rng), kind="radar-covariance", dims=("time", "y", "x")
    )
    found, each = (matrices(spd.smooth(field, dims=dims)) for dims in (None, ("y", "x")))
    assert denoising.riemann(found, truth).mean() < (1 if dates == 2 else 0.85) * denoising.riemann(each, truth).mean()
    for date in 0, -1:
        assert denoising.riemann(*(x[date, :, 45:].mean(axis=(0, 1)) for x in (found, truth))) < 0.15
    in_other_basis = spd.convert(spd.smooth(spd.convert(field, "T3")), "C3")
    assert np.quantile(denoising.riemann(matrices(in_other_basis), found), 0.99) < 0.01


def test_a_long_stack_from_files_is_filtered_in_groups(cli, tmp_path, rng):
    powers = speckle(rng, (43, 20, 24, 1)).astype("f4")
    for day, power in zip(np.datetime64("2024-01-01") + np.arange(43), powers, strict=True):
        tiff(tmp_path / f"{day}_VV.tif", power[..., 0])
    cli("smooth", "*_VV.tif", "out.zarr")
    expected = spd.smooth(field_of(powers))
    assert expected.attrs["dates_used"] == 22
    assert same_bits(spd.open("out.zarr"), expected)
    lazy = spd.smooth(spd.open("*_VV.tif"))
    assert same_bits(spd.features(lazy)["span"].chunk(time=5), expected[..., 0])


@pytest.mark.parametrize("dates", [2, 4])
def test_boats_and_ships_keep_to_their_date(rng, dates):
    truth = np.ones((dates, 100, 100, 2))
    truth[0, 5:50:10, 5::10] = 12
    truth[0, 70:74, 40:50] = 300
    powers = truth * speckle(rng, truth.shape, looks=5, blur=0)
    found = default(powers)
    assert abs(np.median(decibels(found / powers)[truth == 12])) < 0.5
    assert np.quantile(decibels(found[1])[truth[0] == 12], 0.9) < 1.5
    assert np.abs(decibels(found[1, 60:85, 30:60])).max() < 1.5
