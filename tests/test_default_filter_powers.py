"""`smooth` with no window, on a radar's powers, and against its oracle."""

import numpy as np
import oracles
import pytest
import sentinel
from helpers import matrices, ragged, same_bits, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle_speckle_filter import Oracle, filtered_stack
from sentinel import decibels, default, error, field_of, speckle

import spdflow as spd
from spdflow import Status
from spdflow.analysis.filters.default import default_filter
from spdflow.model.scene import Scene


def ground(rng, shape=(60, 70), channels=2):
    """With texture in one half, a dark line, and a point target."""
    truth = np.full((*shape, channels), [0.1, 0.02, 0.08][:channels])
    truth[:, :30] *= np.exp(0.4 * rng.normal(size=(shape[0], 30, 1)))
    truth[40, 20:] /= 4
    truth[10, 50] *= 200
    return truth


def scene_figures(field):
    noise = default_filter(Scene.of(field))[0].noise
    lags = np.eye(len(noise.correlation.table), dtype=int)[-2:, None] * np.arange(1, 4)[:, None]
    return noise.unit, noise.variance, noise.correlation.at(lags)


@pytest.mark.parametrize(("channels", "thermal", "blur"), [(1, 0, 0), (2, 0, 0.8), (3, 0, 0), (2, 0.02, 0.8)])
def test_powers_equal_the_oracle(rng, channels, thermal, blur):
    truth = ground(rng, channels=channels)
    powers = (truth + thermal) * speckle(rng, truth.shape, blur=blur) - thermal
    unit, *noise = scene_figures(field := field_of(powers, "f8"))
    np.testing.assert_allclose(spd.smooth(field), unit * Oracle(*noise, True).filtered(powers / unit), rtol=1e-6)


def test_matrices_equal_the_oracle(rng):
    samples = oracles.wishart(rng, (60, 70), 3, 4, True) * ground(rng, channels=1)[..., None]
    unit, *noise = scene_figures(field := spd.from_matrices(samples, kind="radar-covariance"))
    factor = np.linalg.cholesky(Scene.of(field).packing.unpack(unit))
    whitener = np.linalg.inv(factor)
    expected = factor @ Oracle(*noise, False).filtered(whitener @ samples @ whitener.conj().T) @ factor.conj().T
    np.testing.assert_allclose(matrices(spd.smooth(field)), expected, atol=1e-7)


def test_a_stack_equals_the_oracle(rng):
    truth = np.array([ground(rng)] * 6)
    truth[3:, 20:, 40:] *= 2
    truth[5, :25, :25] = 0.5 * np.array([0.1, 0.02])
    powers = truth * speckle(rng, truth.shape, looks=8, blur=0)
    unit, *noise = scene_figures(field := field_of(powers, "f8"))
    np.testing.assert_allclose(spd.smooth(field), unit * filtered_stack(powers / unit, *noise), rtol=1e-5)


def test_real_land(data):
    assert np.all(np.less(sentinel.on_land(default, data, seed=10), [1.2, 1.33, 1.59]))


@pytest.mark.parametrize(("kind", "most"), [({}, (0.3, 2.6)), ({"channels": 1, "looks": 1, "blur": 0}, (0.35, 4))])
def test_flat_ground_has_no_holes_and_no_clumps(kind, most):
    found = [sentinel.on_flat(default, seed=seed, **kind) for seed in range(11, 16)]
    assert np.all(np.less(np.median(found, axis=0), most))
    assert np.max(found) < 4.5


def test_slicks_remain(data):
    assert sentinel.on_slicks(default, sentinel.sea_speckle(data)[9:15]) < 0.35


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("least", [-np.inf, 0, 1e-5])
def test_powers_below_the_noise_floor_are_data(rng, channels, least):
    powers, truth = (each[..., :channels] for each in sentinel.lake(rng))
    powers = np.maximum(powers, least)
    result, status = spd.smooth(field_of(powers), return_status=True)
    water = np.s_[34:126, 34:126]
    assert not status.any()
    assert (result > 0).all()
    assert np.mean(decibels(result.values / truth)[30:130, 30:130] < -6) < 0.001
    assert result.values[water].mean() == pytest.approx(powers[water].mean(), rel=0.08)


def test_zeros_that_speckle_cannot_make_are_missing(rng):
    powers = speckle(rng, (80, 80, 2), looks=8)
    rows, columns = np.indices((80, 80))
    is_zero = (rows + 2 * columns < 50) | (columns == 60) | ((rows == 40) & (columns == 40))
    zeroed, holed = (default(np.where(is_zero[..., None], fill, powers)) for fill in (0, np.nan))
    assert not zeroed[is_zero].any()
    np.testing.assert_allclose(zeroed[~is_zero], holed[~is_zero], rtol=0.05)


@pytest.mark.parametrize("channels", [1, 2])
def test_each_ground_is_filtered_by_its_own_looks(rng, channels):
    texture = np.exp(0.15 * rng.normal(size=(120, 120, 1)))
    land, sea = texture * speckle(rng, (120, 120, channels), looks=15), speckle(rng, (120, 120, channels), looks=3)
    both = default(np.concatenate([land, 0.05 * sea], axis=1))
    assert error(both[:, :105], texture[:, :105]) == pytest.approx(
        error(default(land)[:, :105], texture[:, :105]), rel=0.05
    )
    assert error(both[:, 135:], 0.05) == pytest.approx(error(default(sea)[:, 15:], 1), abs=0.2)


def test_a_channel_at_the_noise_floor_does_not_blur_the_other(rng):
    truth = sentinel.slicks()[0]
    powers = truth * np.concatenate([speckle(rng, (100, 100, 1), looks, blur=0) for looks in (5, 1)], axis=-1)
    assert sentinel.kept_contrast(default(powers)) > sentinel.kept_contrast(default(powers[..., :1])) - 0.08


def test_speckle_that_hh_and_vv_share_is_no_texture(rng):
    common, own = speckle(rng, (100, 100, 1), blur=0), speckle(rng, (100, 100, 2), looks=1, blur=0)
    found = spd.smooth(field_of(0.8 * common + 0.2 * own).assign_attrs(channels="HH VV"))
    assert error(found.values, 1) < 0.3


def test_powers_with_no_noise_stay():
    truth = np.where(np.indices((60, 60))[1, ..., None] < 30, [0.1, 0.02], [0.3, 0.01]).astype("f4")
    assert same_bits(spd.smooth(field_of(truth)), truth)


@settings(max_examples=10)
@given(seeds, st.sampled_from([(170, 230), (3, 150, 270), (45, 20, 30), (2, 1, 40)]), st.integers(1, 2), st.booleans())
def test_any_chunking_gives_the_same_bits(seed, shape, channels, is_masked):
    rng = np.random.default_rng(seed)
    powers = speckle(rng, (*shape, channels)) - 0.5 * (np.arange(shape[-1]) < 20)[:, None]
    powers *= rng.choice([1, 1e3, 0, np.nan], (*shape, 1), p=[0.97, 0.01, 0.01, 0.01])
    field, mask = field_of(powers), rng.random(shape) < 0.95 if is_masked else None
    whole, status = (each.values for each in spd.smooth(field, mask=mask, return_status=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spdflow.analysis.filters.dates._SIDES", [int(rng.integers(125, 140))])
        patch.setattr("spdflow.kernels.window.denoise.passes._MOST_PIXELS", 6000)
        cut = spd.smooth(field.chunk(dict(zip(field.dims, ragged(rng, shape), strict=False))), mask=mask)
        assert same_bits(cut, whole)
    is_missing = status == Status.MISSING
    assert same_bits(whole[is_missing], field.values[is_missing])
    assert (whole[~is_missing] > 0).all()


@pytest.mark.parametrize("least", [0, 1e-5])
def test_water_far_below_the_noise_floor_has_no_holes_and_keeps_its_shore(rng, least):
    truth = np.where(np.indices((128, 128))[1, ..., None] < 64, [0.2, 0.05], [0.002, 0.0003])
    powers = np.maximum((truth + 0.003) * rng.gamma(4.4, 1 / 4.4, truth.shape) - 0.003, least)
    found = decibels(default(powers)[:, 64:, 1] / powers[:, 64:, 1].mean())
    assert np.mean(found[:, 6:] < -6) < 0.002
    assert abs(decibels(np.mean(10 ** (found[:, 0] / 10)))) < 2


def test_scattered_missing_pixels_do_not_weaken_it(rng):
    mask = rng.random((128, 128)) < 0.5
    assert error(default(speckle(rng, (128, 128, 2), looks=5, blur=0), mask=mask), 1, mask) < 0.35
