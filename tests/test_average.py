import dask
import numpy as np
import oracles
import pytest
from helpers import METHODS, ragged, same_bits, seeds
from hypothesis import example, given
from hypothesis import strategies as st
from pyriemann.geometry import mean, median

import spdflow as spd
from spdflow.analysis.classes import averages

TIGHT = {"tol": 1e-10, "maxiter": 3000}
PEERS = {
    "bhattacharyya-mean": lambda x, w: mean.mean_logdet(x, sample_weight=w, **TIGHT),
    "riemann-mean": lambda x, w: mean.mean_riemann(x, sample_weight=w, **TIGHT),
    "riemann-median": lambda x, w: median.median_riemann(x, weights=w, **TIGHT),
    "logeuclid-mean": lambda x, w: mean.mean_logeuclid(x, sample_weight=w),
    "arithmetic-mean": lambda x, w: np.average(x, axis=0, weights=w),
    "bhattacharyya-median": lambda x, w: oracles.average("bhattacharyya-median", x, w),
}


@pytest.mark.parametrize("method", PEERS)
@pytest.mark.parametrize(
    ("n", "is_complex"),
    [(1, False), (2, True), (3, False), (3, True), (6, False), (7, False), (12, True), (64, False)],
)
def test_against_peers(rng, method, n, is_complex):
    samples, weights = oracles.wishart(rng, (9,), n, 2 * n + 2, is_complex), rng.uniform(0.5, 1, 9)
    # Weiszfeld's plain steps crawl towards a sample, which is where a median of numbers lies.
    expected = oracles.average(method, samples, weights) if n == 1 else PEERS[method](samples, weights)
    assert oracles.riemann(spd.average(samples, method, weights=weights), expected) < 1e-5


@pytest.mark.parametrize("method", METHODS)
@given(seeds, st.sampled_from([2, 3, 7, 11]), st.integers(1, 9), st.integers(-9, 6))
@example(2377931, 3, 4, 0)
def test_within_tol_at_any_scale_and_condition(method, seed, n, count, power):
    rng = np.random.default_rng(seed)
    samples, weights = oracles.conditioned(rng, (count,), n, 1e6) * 10.0**power, rng.uniform(0.1, 1, count)
    found = spd.average(samples, method, weights=weights)
    assert oracles.riemann(found, oracles.average(method, samples, weights, start=found, rounds=200)) < 1e-5


@pytest.mark.parametrize("method", [m for m in METHODS if m.startswith(("bhattacharyya", "riemann"))])
@given(seeds)
def test_congruence_inversion_and_order(method, seed):
    rng = np.random.default_rng(seed)
    samples, turn = oracles.wishart(rng, (11,), 3, 8, True), oracles.gaussian(rng, (3, 3), True)
    center = spd.average(samples, method)
    assert oracles.riemann(spd.average(turn @ samples @ turn.conj().T, method), turn @ center @ turn.conj().T) < 2e-5
    assert oracles.riemann(spd.average(np.linalg.inv(samples), method), np.linalg.inv(center)) < 2e-5
    assert oracles.riemann(spd.average(samples[::-1], method), center) < 2e-5


@pytest.mark.parametrize("factor", [100, 0.01])
def test_the_bhattacharyya_median_stays_with_the_majority(rng, factor):
    samples = oracles.wishart(rng, (9,), 3, 200) * np.where(np.arange(9) < 4, factor, 1)[:, None, None]
    found, weights = spd.average(samples, "bhattacharyya-median"), np.ones(9)
    assert oracles.riemann(found, np.eye(3)) < 0.5
    lowest = min(oracles.objective("bhattacharyya-median", sample, samples, weights) for sample in samples)
    assert oracles.objective("bhattacharyya-median", found, samples, weights) <= lowest


@pytest.mark.parametrize("method", ["bhattacharyya-median", "riemann-median"])
def test_a_median_lands_on_a_heavy_sample(rng, method):
    samples = oracles.wishart(rng, (5,), 3, 6)
    assert oracles.riemann(spd.average(samples, method, weights=[1, 1, 5, 1, 1]), samples[2]) < 1e-8


@pytest.mark.parametrize("method", METHODS)
def test_classes_agree_across_chunks_and_processes(rng, client, method):
    samples, labels = oracles.wishart(rng, (14, 9), 3, 6, True), rng.choice([0, 2, 7], (14, 9))
    expected = [spd.average(samples[labels == c], method) for c in (2, 7)]
    field = spd.from_matrices(samples, chunks=ragged(rng, (14, 9)))
    for scheduler in "threads", client:
        with dask.config.set(scheduler=scheduler):
            found = spd.average(field, method, by=labels)
        assert found.dims == ("class", "i", "j")
        assert found["class"].values.tolist() == [2, 7]
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_bad_pixels_have_no_weight(rng, method):
    good, indefinite = oracles.wishart(rng, (7,), 3, 6), np.diag([1.0, 1, -1])[None]
    counted = np.concatenate([good, indefinite]) if method == "arithmetic-mean" else good
    samples = np.concatenate([good, indefinite, np.zeros((1, 3, 3)), np.full((1, 3, 3), np.nan), 9 * good[:1]])
    found = spd.average(samples, method, mask=np.arange(11) < 10)
    np.testing.assert_allclose(found, oracles.average(method, counted), atol=1e-5)


def test_iterations_follow_tol(rng):
    samples = oracles.wishart(rng, (30,), 10, 12)
    loose, tight = (spd.average(samples, "riemann-median", tol=tol, return_iterations=True)[1] for tol in (1e-2, 1e-9))
    assert 0 < loose < tight < 50


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "mode"}, "Unknown method 'mode'"),
        ({"weights": [1, -1, 1]}, "not negative"),
        ({"weights": [1, np.nan, 1]}, "finite"),
        ({"weights": [0, 0, 0]}, "no valid pixel"),
        ({"weights": [1, 1]}, r"shape \(2,\)"),
        ({"by": [1.5, 1, 1]}, "whole numbers"),
        ({"tol": 0}, "tol"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.average(np.stack([np.eye(2)] * 3), **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [3, 11])
@pytest.mark.parametrize("most", [0, 0.9])
def test_a_large_scene_goes_by_passes_or_gathers_its_few_members(monkeypatch, rng, method, n, most):
    samples, labels = oracles.wishart(rng, (6, 9), n, 2 * n), rng.choice([0, 0, 2, 7], (6, 9))
    weights, samples[0, 0], labels[0, 0] = rng.uniform(0.5, 2, (6, 9)), np.nan, 9
    field = spd.from_matrices(samples, chunks=ragged(rng, (6, 9)))
    monkeypatch.setattr(averages, "MOST_GATHERED", most * field.size)
    found = spd.average(field, method, by=labels, weights=weights)
    for c in 2, 7:
        expected = oracles.average(method, samples[labels == c], weights[labels == c])
        assert oracles.riemann(found.sel({"class": c}), expected) < 1e-5
    assert np.isnan(found.sel({"class": 9})).all()


@pytest.mark.parametrize("method", METHODS)
@given(seeds, st.integers(1, 40), st.sampled_from(["f4", "f8", "c16"]))
def test_an_array_gives_what_its_field_does(method, seed, count, dtype):
    samples = oracles.wishart(np.random.default_rng(seed), (count,), 3, 6, dtype == "c16").astype(dtype)
    assert same_bits(spd.average(samples, method), spd.average(spd.from_matrices(samples), method))


@pytest.mark.parametrize("n", [3, 7, 11])
@given(seeds)
def test_the_riemannian_mean_of_near_multiples(n, seed):
    """Its curvature is then known so well that one long step looks exact."""
    rng = np.random.default_rng(seed)
    samples = np.eye(n) * np.exp(2 * rng.normal(size=(5, 1, 1))) + 1e-3 * oracles.wishart(rng, (5,), n, 3 * n)
    found = spd.average(samples, "riemann-mean")
    assert oracles.riemann(found, oracles.average("riemann-mean", samples, start=found)) < 1e-5
