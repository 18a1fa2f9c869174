"""A filtered radar scene keeps its power."""

import numpy as np
import oracles
import pytest
from helpers import METHODS, matrices

import spdflow as spd

pytestmark = pytest.mark.filterwarnings("ignore::spdflow.SpdflowWarning")


def speckle(rng, looks, n=3, side=72):
    factor = np.linalg.cholesky(spd.simulate.RADAR_COVARIANCES[0][:n, :n])
    return (factor @ oracles.wishart(rng, (side, side), n, looks, True) @ factor.conj().T).astype(np.complex64)


def power(samples):
    return np.trace(samples, axis1=-2, axis2=-1).real


def radar(samples):
    return spd.from_matrices(samples, kind="radar-covariance")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("looks", "n"), [(1, 3), (3, 3), (4, 3), (9, 3), (1, 2), (2, 2)])
@pytest.mark.parametrize("window", [5, None])
def test_speckle_keeps_its_mean_power(rng, method, looks, n, window):
    samples = speckle(rng, looks, n, 48)
    found = matrices(spd.smooth(radar(samples), method, window=window))
    assert abs(10 * np.log10(power(found).mean() / power(samples).mean())) < 0.15
    assert np.linalg.eigvalsh(found).min() > 0


@pytest.mark.parametrize("method", ["bhattacharyya-median", "riemann-median"])
def test_textured_clutter_keeps_its_mean_power(rng, method):
    samples = speckle(rng, 4) * rng.gamma(1, size=(72, 72, 1, 1))
    found = matrices(spd.smooth(radar(samples), method, window=5))
    assert abs(10 * np.log10(power(found).mean() / power(samples).mean())) < 0.25


def test_the_correction_changes_scale_alone(rng):
    field = radar(speckle(rng, 4))
    kept, plain = (matrices(spd.smooth(field, window=5, keep_power=keep)) for keep in ("auto", False))
    np.testing.assert_allclose(kept / power(kept)[..., None, None], plain / power(plain)[..., None, None], atol=1e-5)
    assert 10 * np.log10(power(plain).mean() / 3) < -1.5


@pytest.mark.parametrize("method", ["bhattacharyya-median", "riemann-median"])
@pytest.mark.parametrize("brightness", [100, 1e4])
def test_a_bright_target_does_not_spread_through_a_median(rng, method, brightness):
    samples = speckle(rng, 4)
    samples[5::10, 5::10] *= brightness
    found = matrices(spd.smooth(radar(samples), method, window=5))
    assert abs(10 * np.log10(power(found)[6::10, 6::10].mean() / 3)) < 0.5


@pytest.mark.parametrize("looks", [1, 4, 9])
def test_a_folder_through_the_command_line(rng, cli, looks):
    spd.save(radar(speckle(rng, looks, side=128)), "C3")
    summary = cli("smooth", "C3", "out", "--window", "5")
    assert ("first averaged over 3×3" in summary) == (looks == 1)
    assert abs(10 * np.log10(power(matrices(spd.open("out"))).mean() / 3)) < 0.25


def test_python_users_are_told_of_too_few_looks(rng):
    with pytest.warns(spd.SpdflowWarning, match="averaged over 3×3"):
        assert "3×3" in spd.cluster(radar(speckle(rng, 1, side=20)), 2).attrs["notes"][0]
