import numpy as np
import oracles
import pytest
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st
from pyriemann.geometry import distance as peer

import spdflow as spd

PEERS = {
    "bhattacharyya": lambda a, b: 2 * peer.distance_logdet(a, b),
    "riemann": peer.distance_riemann,
    "logeuclid": peer.distance_logeuclid,
    "euclid": peer.distance_euclid,
    "wishart": lambda a, b: np.linalg.slogdet(b)[1] + np.trace(np.linalg.solve(b, a), axis1=-2, axis2=-1).real,
}


@pytest.mark.parametrize("metric", PEERS)
@pytest.mark.parametrize(
    ("n", "is_complex"), [(1, False), (2, True), (3, False), (3, True), (6, False), (9, True), (64, False)]
)
def test_against_peers(rng, metric, n, is_complex):
    a, b = oracles.wishart(rng, (2, 11), n, n + 3, is_complex)
    np.testing.assert_allclose(spd.distance(a, b, metric), PEERS[metric](a, b), rtol=1e-8)


@given(seeds, st.sampled_from(["bhattacharyya", "riemann"]), st.sampled_from([3, 7, 11]), st.integers(-9, 6))
def test_invariances(seed, metric, n, power):
    rng = np.random.default_rng(seed)
    a, b = oracles.wishart(rng, (2,), n, n + 5)
    turn = np.linalg.cholesky(oracles.conditioned(rng, (), n, 1e4)) * 10 ** (power / 2)
    for x, y in (b, a), (np.linalg.inv(a), np.linalg.inv(b)), (turn @ a @ turn.T, turn @ b @ turn.T):
        assert spd.distance(x, y, metric) == pytest.approx(spd.distance(a, b, metric), rel=1e-8)


@pytest.mark.parametrize("gap", [0, 1e-10, 1e-6, 1e-3, 1e-2])
def test_near_matrices_keep_their_digits(rng, gap):
    a = oracles.wishart(rng, (), 3, 9)
    expected = np.sqrt(12 * np.log1p(2 * np.sinh(gap / 4) ** 2))
    assert spd.distance(a, a * np.exp(gap)) == pytest.approx(expected, rel=1e-7, abs=1e-14)


def test_arrays_broadcast_and_fields_stay_lazy(rng, no_compute):
    a, b = oracles.wishart(rng, (4, 1), 3, 5), oracles.wishart(rng, (5,), 3, 5, True)
    expected = oracles.bhattacharyya(a, b)
    np.testing.assert_allclose(spd.distance(a, b), expected)
    np.testing.assert_allclose(spd.distance(b, a), expected)
    with no_compute():
        lazy = spd.distance(spd.from_matrices(a[:, 0], dims=["u"], chunks=2), spd.from_matrices(b, dims=["subject"]))
    assert lazy.dims == ("u", "subject")
    np.testing.assert_allclose(lazy, expected)


@pytest.mark.parametrize("n", [2, 8])
def test_bad_pixels(n):
    indefinite, raised = np.diag([-1.0, *[2.0] * (n - 1)]), np.diag([2e-3, *[2.0] * (n - 1)])
    pixels = np.stack([np.eye(n), np.full((n, n), np.nan), np.zeros((n, n)), indefinite, np.eye(n)])
    found = spd.distance(pixels, np.eye(n), "riemann", mask=[1, 1, 1, 1, 0])
    np.testing.assert_allclose(found, [0, np.nan, np.nan, oracles.riemann(raised, np.eye(n)), np.nan], atol=1e-12)


@pytest.mark.parametrize(
    ("b", "metric", "cause"),
    [
        (np.eye(2), "riemann", "real 3×3 matrices with real 2×2"),
        (np.ones((4, 3, 3)), "euclid", "broadcast"),
        (np.eye(3), "cosine", "Unknown metric"),
    ],
)
def test_refusals(b, metric, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.distance(np.ones((5, 3, 3)), b, metric)
