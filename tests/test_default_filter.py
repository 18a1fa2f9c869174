"""`smooth` with no window. The measures are those of the accuracy benchmark, on other seeds."""

import dask
import denoising
import numpy as np
import oracles
import pytest
from helpers import METHODS, matrices, ragged, same_bits, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import spdflow as spd
from spdflow import Status

SIZES = [(1, False), (2, False), (2, True), (3, False), (3, True), (4, True), (6, False), (7, False), (11, False)]


def halves(rng, n, is_complex, shape=(60, 60)):
    """Two regions, the second ten times as bright."""
    means = oracles.wishart(rng, (2,), n, 4 * n, is_complex) * np.array([1, 10])[:, None, None]
    return means[(np.indices(shape)[-1] >= shape[-1] // 2).astype(int)]


def noisy(rng, truth, looks):
    factor = np.linalg.cholesky(truth)
    white = oracles.wishart(rng, truth.shape[:-2], truth.shape[-1], looks, np.iscomplexobj(truth))
    return factor @ white @ factor.conj().swapaxes(-1, -2)


def clutter(rng, looks, shape=(64, 64)):
    return noisy(rng, np.broadcast_to(spd.simulate.RADAR_COVARIANCES[0], (*shape, 3, 3)), looks)


@pytest.mark.parametrize(("n", "is_complex"), SIZES)
def test_it_finds_the_looks_and_beats_a_box_at_any_size(rng, n, is_complex):
    truth = halves(rng, n, is_complex)
    field = spd.from_matrices(noisy(rng, truth, 8))
    result, box = spd.smooth(field), spd.smooth(field, "arithmetic-mean", window=7)
    assert result.attrs["noise_looks"] == pytest.approx(8, rel=0.2)
    errors = [denoising.riemann(matrices(found), truth) for found in (result, box)]
    assert errors[0].mean() < 0.5 * errors[1].mean()
    assert errors[0][:, 29:31].mean() < 0.25 * errors[1][:, 29:31].mean()


@pytest.mark.parametrize(("n", "is_complex"), SIZES)
@pytest.mark.parametrize("blur", [0, 3])
def test_it_leaves_a_field_with_no_noise_as_it_is(rng, n, is_complex, blur):
    field = spd.from_matrices(ndimage.gaussian_filter1d(halves(rng, n, is_complex), blur or 1e-9, axis=1))
    result = spd.smooth(field)
    assert result.attrs["noise_level"] == 0
    np.testing.assert_allclose(result, field, rtol=1e-12)


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_method_with_no_window_runs_in_the_smallest(method):
    field = spd.simulate.tensors((12, 12, 4))
    result = spd.smooth(field, method)
    assert same_bits(result, spd.smooth(field, method, window=3))
    assert "3 pixels wide" in result.attrs["notes"][0]


@settings(max_examples=25)
@given(
    seeds,
    st.sampled_from([(300,), (70, 130), (1, 90), (2, 3), (24, 9, 40), (3, 12, 3, 12)]),
    st.sampled_from(["diffusion", "radar-covariance"]),
    st.sampled_from(["f4", "f8"]),
    st.booleans(),
)
def test_any_chunking_gives_the_same_bits_and_definite_matrices(seed, shape, kind, dtype, is_masked):
    rng, is_radar = np.random.default_rng(seed), kind != "diffusion"
    samples = noisy(rng, halves(rng, 3, is_radar, shape), rng.choice([1, 4]) if is_radar else 30)
    samples *= rng.choice([1, 1e3, 1e15, 1e-15, 0, -1, np.nan], (*shape, 1, 1), p=[0.94, *[0.01] * 6])
    field, mask = spd.from_matrices(samples, kind=kind).astype(dtype), rng.random(shape) < 0.9 if is_masked else None
    whole = dask.compute(*spd.smooth(field, mask=mask, return_status=True))
    cut = field.chunk(dict(zip(field.dims, ragged(rng, shape), strict=False)))
    assert all(map(same_bits, whole, dask.compute(*spd.smooth(cut, mask=mask, return_status=True))))
    missing = whole[1].values == Status.MISSING
    assert same_bits(whole[0].values[missing], field.values[missing])
    assert np.linalg.eigvalsh(matrices(whole[0].astype(float))[~missing]).min(initial=1) > 0


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_neither_the_unit_nor_the_basis_matters(rng, scale):
    field = spd.from_matrices(noisy(rng, halves(rng, 3, True), 3).astype("c8"), kind="radar-covariance")
    other = spd.convert(spd.smooth(spd.convert(field, "T3") * np.float32(scale)), "C3")
    assert (
        np.quantile(denoising.riemann(matrices(other.astype(float)) / scale, matrices(spd.smooth(field))), 0.99) < 2e-3
    )


def test_channels_may_be_in_any_units(rng):
    samples, units = noisy(rng, halves(rng, 2, False), 5), np.outer([1e4, 1e-4], [1e4, 1e-4])
    np.testing.assert_allclose(matrices(spd.smooth(samples * units)) / units, matrices(spd.smooth(samples)), atol=1e-4)


@pytest.mark.parametrize("looks", [1, 4])
def test_a_target_of_rank_one_keeps_its_matrix_and_stays_in_its_pixel(rng, looks):
    samples, vector = clutter(rng, looks), np.array([1, 0.2j, -1])
    samples[20, 30] = target = 40 * np.outer(vector, vector.conj())
    result, status = spd.smooth(spd.from_matrices(samples, kind="radar-covariance"), return_status=True)
    found = matrices(result)
    np.testing.assert_allclose(found[20, 30], target, atol=0.1)
    assert np.linalg.eigvalsh(found).min() > 0
    assert denoising.trace(found[20, [29, 31]]) == pytest.approx([3, 3], rel=0.3)
    assert not status.any()


@pytest.mark.parametrize("brightness", [2, 0.5])
@pytest.mark.parametrize("slope", [0, 0.13, 0.5, 1])
def test_a_faint_line_of_one_pixel_remains(rng, brightness, slope):
    samples, columns = clutter(rng, 4, (200, 160)), np.arange(160)
    rows = (16 + slope * columns).round().astype(int)
    samples[rows, columns] *= brightness
    power = denoising.trace(denoising.smoothed(samples, "radar-covariance"))
    assert np.log(power[rows, columns].mean() / power[rows + 4, columns].mean()) / np.log(brightness) > (
        0.3 if slope % 1 else 0.7
    )


@pytest.mark.parametrize(("factor", "order"), [(2, 1), (3, 1), (3, 0), (4, 3)])
def test_it_sees_through_resampled_speckle(factor, order):
    assert denoising.looks_after_enlarging(factor, order) > 100


def test_it_says_how_the_speckle_is_correlated(rng):
    samples = clutter(rng, 2, (121, 120))
    # The mean of two rows has twice the looks, and shares half of them with the next.
    found = spd.smooth(samples[1:] + samples[:-1]).attrs
    assert [found["noise_looks"], *found["noise_correlation"]] == pytest.approx([4, 0.5, 0], rel=0.1, abs=0.05)


@pytest.mark.parametrize("background", [0, np.nan, 0.01])
def test_a_background_does_not_set_its_strength(rng, background):
    samples = np.tile(background * np.eye(2), (900, 900, 1, 1))
    samples[62:118, 62:118] = oracles.wishart(rng, (56, 56), 2, 20)
    assert spd.smooth(samples).attrs["noise_looks"] == pytest.approx(20, rel=0.15)


def test_it_finds_the_noise_of_a_small_patch_in_an_empty_scene(rng):
    samples = np.zeros((900, 900, 2, 2))
    samples[:30, :30] = oracles.wishart(rng, (30, 30), 2, 20)
    found = matrices(spd.smooth(spd.from_matrices(samples))[:30, :30])
    assert np.abs(found - np.eye(2)).mean() < 0.2 * np.abs(samples[:30, :30] - np.eye(2)).mean()


@pytest.mark.parametrize("kind", ["diffusion", None])
def test_holes_are_filled_and_a_wild_pixel_spoils_nothing(rng, kind):
    samples, mask = oracles.wishart(rng, (20, 20, 8), 3, 20), np.ones((20, 20, 8), bool)
    samples[3, 3, 3], samples[9, 9, 3], samples[15, 15, 3], mask[0] = np.nan, -np.eye(3), 1e7 * samples[0, 0, 0], False
    result, status = spd.smooth(spd.from_matrices(samples, kind=kind), mask=mask, return_status=True)
    errors = denoising.riemann(matrices(result), np.eye(3))
    assert np.argwhere(status.values == Status.FILLED).tolist() == [[3, 3, 3], [9, 9, 3]]
    assert np.argwhere(errors[1:] > 1.2).tolist() == [[14, 15, 3]]
    assert same_bits(matrices(result)[0], matrices(spd.from_matrices(samples))[0])


def test_dates_are_not_mixed(rng):
    field = spd.from_matrices(np.stack([clutter(rng, 4), 1.5 * clutter(rng, 4)]), dims=("time", "y", "x"))
    assert denoising.trace(matrices(spd.smooth(field))).mean(axis=(1, 2)) == pytest.approx([3, 4.5], rel=0.03)


@pytest.mark.parametrize(("looks", "fields", "detail"), [(4, 0.16, 0.78), (1, 0.35, 0.94)])
def test_simulated_farmland(data, looks, fields, detail):
    scene, labels = denoising.flevoland(data / "polsar/flevoland_crop")
    error, _, _, points = denoising.on_fields(scene, labels, looks, seed=20)
    assert error < fields
    assert abs(points) < 1
    assert denoising.on_detail(scene, looks) < detail


def test_flevoland(data, flevoland):
    field, labels, training, test = flevoland
    assert np.all(np.less(np.abs(denoising.on_real(matrices(field).astype(complex), labels)), [1.5, 0.05, 0.2, 0.15]))
    result = spd.smooth(field).compute()
    assert np.linalg.eigvalsh(matrices(result).astype(complex)).min() > 0
    assert spd.classify(result, training, truth=test)["accuracy"] >= 0.93


@pytest.mark.parametrize(("n", "is_complex", "looks"), [(13, False, 3), (20, False, 10), (12, True, 2)])
def test_large_matrices_of_fewer_looks_than_channels_still_beat_a_box(rng, n, is_complex, looks):
    truth = halves(rng, n, is_complex, (32, 36))
    field = spd.from_matrices(samples := noisy(rng, truth, looks))
    box = np.array([[oracles.window_of(samples, (y, x), (3, 3))[0].mean(0) for x in range(36)] for y in (9, 20)])
    errors = [denoising.riemann(found, truth[[9, 20]]).mean() for found in (matrices(spd.smooth(field))[[9, 20]], box)]
    assert errors[0] < 0.6 * errors[1]
