import json

import dask
import numpy as np
import oracles
import pytest
import scipy.ndimage
import xarray as xr
from helpers import METHODS, matrices, ragged, relative_error, same_bits, seeds
from hypothesis import given, settings
from hypothesis import strategies as st

import spdflow as spd
from spdflow import Status
from spdflow.kernels.window import median_start


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("n", "is_complex"), [(1, False), (2, True), (3, False), (3, True), (4, True), (6, False), (7, False), (11, False)]
)
def test_every_pixel_is_the_average_of_its_cut_window(rng, method, n, is_complex):
    samples = oracles.wishart(rng, (3, 4), n, 2 * n + 3, is_complex) * 1e-6
    found = matrices(spd.smooth(spd.from_matrices(samples), method, window=(3, 5), keep_power=False))
    for index in np.ndindex(3, 4):
        window = oracles.window_of(samples, index, (1, 2))[0]
        # Where minima tie, any of them is right.
        start = found[index] if n == 1 else None
        assert oracles.riemann(found[index], oracles.average(method, window, start=start)) < 1e-5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@given(seeds, st.integers(-9, 6), st.integers(0, 6), st.booleans())
def test_within_tol_at_any_scale_and_condition(method, dtype, seed, power, digits, is_shared):
    rng, condition = np.random.default_rng(seed), 10.0 ** (digits if dtype == "f8" else digits / 2)
    samples = oracles.conditioned(rng, (5,), 3, condition)
    if is_shared:
        samples = np.linalg.cholesky(samples[0]) @ oracles.wishart(rng, (5,), 3, 30) @ np.linalg.cholesky(samples[0]).T
    field = spd.from_matrices((samples * 10.0**power).astype(dtype))
    found = matrices(spd.smooth(field, method, window=5))[2]
    expected = oracles.average(method, matrices(field), start=found, rounds=200)
    assert oracles.riemann(found, expected) < 1e-5 + 4 * np.finfo(dtype).eps * np.linalg.cond(expected)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=10)
@given(
    seeds,
    st.sampled_from([(40,), (9, 37), (1, 11), (6, 5, 7), (3, 4, 3, 4)]),
    st.sampled_from([3, 7, 11]),
    st.booleans(),
)
def test_any_chunking_gives_the_same_bits(method, seed, shape, n, is_gaussian):
    rng = np.random.default_rng(seed)
    shape = shape if n == 3 else (6, 7)
    samples = oracles.wishart(rng, shape, n, n + 2).astype(rng.choice(["f4", "f8"]))
    samples *= rng.choice([1, 1, 1, 1, 100, 0, -1, np.nan], (*shape, 1, 1))
    options = ({"sigma": 0.5} if is_gaussian else {"window": 5}) | {"return_status": True, "keep_power": seed % 2 == 0}
    whole = spd.smooth(spd.from_matrices(samples), method, **options)
    cut = spd.smooth(spd.from_matrices(samples, chunks=ragged(rng, shape)), method, **options)
    assert all(map(same_bits, dask.compute(*whole), dask.compute(*cut)))


@pytest.mark.parametrize("method", METHODS)
def test_processes_give_the_same_bits(rng, client, method):
    samples = oracles.wishart(rng, (20, 23), 3, 4, True).astype(np.complex64)
    with dask.config.set(scheduler=client):
        remote = spd.smooth(spd.from_matrices(samples, chunks=(7, 2)), method, window=7).values
    assert same_bits(remote, spd.smooth(spd.from_matrices(samples), method, window=7))


def test_it_is_lazy_and_keeps_its_labels(rng, no_compute):
    field = (
        spd.from_matrices(oracles.wishart(rng, (6, 7), 2, 4), chunks=3)
        .assign_coords(x=np.arange(7) * 2.5)
        .assign_attrs(units="m")
    )
    with no_compute():
        result, status = spd.smooth(field, window=3, mask=np.ones((6, 7)), return_status=True)
    assert result.attrs["units"] == "m"
    assert json.loads(result.attrs["provenance"])["steps"] == [{"verb": "smooth", "window": 3, "mask": "ndarray"}]
    xr.testing.assert_equal(status["x"], field["x"])


def test_gaussian_weights_are_scipys(rng):
    field = spd.from_matrices(oracles.wishart(rng, (12, 14), 2, 4)).assign_coords(
        y=np.arange(12) * -2.0, x=np.arange(14) * 4.0
    )
    blurred, weights = (
        scipy.ndimage.gaussian_filter(a, (1.2, 0.6, 0), mode="constant") for a in (field.values, np.ones(field.shape))
    )
    for options in {"sigma": (1.2, 0.6)}, {"sigma": {"x": 0.6, "y": 1.2}}, {"fwhm": 2.4 * np.sqrt(8 * np.log(2))}:
        np.testing.assert_allclose(spd.smooth(field, "arithmetic-mean", **options), blurred / weights, atol=1e-6)


@pytest.mark.parametrize("name", ["time", "subject", "orbit"])
def test_other_dims_are_not_blurred_unless_named(rng, name):
    field = spd.from_matrices(oracles.wishart(rng, (5, 3, 6), 2, 4), dims=("y", name, "x"))
    assert same_bits(spd.smooth(field, window=3)[:, 1], spd.smooth(field[:, 1], window=3))
    assert same_bits(spd.smooth(field, window=3, dims=name)[2, :, 4], spd.smooth(field[2, :, 4], window=3, dims=[name]))


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("looks", [None, 100])
def test_the_bhattacharyya_median_keeps_an_edge(rng, factor, looks):
    power = np.where(np.add.outer(np.arange(16), np.arange(16)) < 16, 1, factor)[..., None, None]
    noise = oracles.wishart(rng, (16, 16), 3, looks) if looks else np.eye(3)
    found = matrices(spd.smooth(spd.from_matrices(noise * power), "bhattacharyya-median", window=3))
    assert oracles.riemann(found, np.eye(3) * power)[1:-1, 1:-1].max() < (0.8 if looks else 1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [3, 11])
def test_a_missing_pixel_stays_and_spoils_nothing(method, n):
    samples = np.tile(7e-4 * np.eye(n), (6, 6, 1, 1))
    samples[1, 1, 0, 0], samples[2, 4], samples[4, 1], samples[5] = np.nan, np.inf, -9999, 0
    field = spd.from_matrices(samples).assign_attrs(nodata=-9999)
    result, status = spd.smooth(field, method, window=3, return_status=True)
    np.testing.assert_allclose(result, field.where(field != -9999), rtol=1e-12, atol=1e-20)
    assert (status == Status.MISSING).sum() == 9


@pytest.mark.parametrize("n", [3, 11])
def test_unusable_pixels_are_filled_or_else_raised(n):
    bad = np.diag([-4.0, *[2.0] * (n - 1)])
    result, status = spd.smooth(spd.from_matrices([np.eye(n), bad, bad]), window=3, return_status=True)
    np.testing.assert_allclose(matrices(result), [np.eye(n), np.eye(n), np.diag([4e-3, *[2.0] * (n - 1)])], atol=1e-12)
    assert status.values.tolist() == [Status.FINE, Status.FILLED, Status.FILLED]


def test_a_mask_shuts_pixels_out_and_lets_holes_be_filled():
    field = spd.from_matrices(np.array([1, np.nan, 4, 900, np.nan]).reshape(5, 1, 1))
    result, status = spd.smooth(field, window=3, mask=[1, 1, 1, 0, 0], return_status=True)
    np.testing.assert_allclose(result[:, 0], [1, 2, 4, 900, np.nan], rtol=1e-5)
    assert status.values.tolist() == [0, 2, 0, 1, 1]


@pytest.mark.parametrize("options", [{"window": 3}, {"method": "bhattacharyya-median", "window": 3}, {}])
def test_a_volume_with_nans_and_its_transpose(rng, options):
    samples = oracles.wishart(rng, (7, 8, 5), 3, 9) * rng.choice([1, 1, np.nan], (7, 8, 5, 1, 1))
    results = [
        matrices(spd.smooth(spd.from_matrices(s, kind="diffusion"), **options))
        for s in (samples, samples.swapaxes(0, 2))
    ]
    np.testing.assert_allclose(results[0], results[1].swapaxes(0, 2), atol=1e-5)


def test_barely_positive_tensors_do_not_drag_their_neighbors():
    samples = np.tile(7e-4 * np.eye(3), (5, 5, 1, 1))
    samples[2, 2, 0, 0], samples[0, 0] = 1e-8, 1e-9 * np.eye(3)
    found = matrices(spd.smooth(spd.from_matrices(samples, kind="diffusion"), window=3))
    np.testing.assert_allclose(found, np.broadcast_to(7e-4 * np.eye(3), found.shape), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 4}, "odd.*3 or 5"),
        ({"window": 2.5}, "whole number"),
        ({"window": (3, 3, 3)}, "3 values"),
        ({"window": 999}, "limit"),
        ({"sigma": -1}, "positive"),
        ({"sigma": 1, "fwhm": 1}, "not both"),
        ({"fwhm": 2}, "coordinates"),
        ({"window": 3, "dims": "z"}, "among y, x"),
        ({"window": 3, "mask": np.ones((3, 3))}, r"shape \(3, 3\)"),
        ({"method": "gaussian"}, "Unknown method"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.smooth(spd.from_matrices(np.ones((600, 600, 1, 1))), **options)


def test_a_gaussian_on_the_prisma_scan(data):
    """The reference is blurred, so this checks the arithmetic against the data's published figure, and no more."""
    scan, reference, scored = (
        spd.open(data / f"dmri/prisma/{name}.nii.gz") for name in ("roll_tensor", "reference_tensor", "reference_mask")
    )
    assert relative_error(spd.smooth(scan, sigma=0.4), reference, scored.values > 0) == pytest.approx(0.119, abs=0.001)


@pytest.mark.parametrize(("n", "dtype"), [(7, "f4"), (11, "f4"), (5, "c16")])
def test_larger_matrices_meet_their_equation_on_lanes_and_off(rng, n, dtype):
    z = rng.normal(size=(12, 21, n, 3 * n)) + (1j * rng.normal(size=(12, 21, n, 3 * n)) if dtype == "c16" else 0)
    samples = (z @ z.conj().swapaxes(-1, -2)).astype(dtype)
    samples[4, 4] *= 1e4  # Too hard for gradient steps.
    whole, chunked = (
        spd.smooth(spd.from_matrices(samples, chunks=chunks), window=3, keep_power=False) for chunks in (None, 5)
    )
    assert same_bits(whole, chunked)
    means = spd.to_matrices(whole).values.astype(complex)
    for y, x in (3, 4), (8, 19):
        halfway = (samples[y - 1 : y + 2, x - 1 : x + 2] + means[y, x]) / 2
        np.testing.assert_allclose(np.linalg.inv(halfway).mean(axis=(0, 1)) @ means[y, x], np.eye(n), atol=1e-5)


@given(seeds, st.sampled_from([(11, 11), (3, 41), (21, 15), (5, 5, 7)]))
def test_a_wide_box_is_the_plain_mean_whatever_the_chunks(seed, window):
    rng, shape = np.random.default_rng(seed), (23, 30, 6)[: len(window)]
    samples = oracles.wishart(rng, shape, 2, 5) * rng.choice([1, 1, 1e6, np.nan], (*shape, 1, 1))
    whole, chunked = (
        spd.smooth(spd.from_matrices(samples, chunks=chunks), "arithmetic-mean", window=window) for chunks in (None, 11)
    )
    assert same_bits(whole, chunked)
    found = spd.to_matrices(whole).values
    assert np.array_equal(np.isnan(found), np.isnan(samples))
    for at in rng.choice(np.argwhere(~np.isnan(samples[..., 0, 0])), 5):
        box = samples[
            tuple(slice(max(i - side // 2, 0), i + side // 2 + 1) for i, side in zip(at, window, strict=True))
        ]
        np.testing.assert_allclose(found[tuple(at)], np.nanmean(box.reshape(-1, 2, 2), axis=0), rtol=1e-9)


@pytest.mark.parametrize("method", ["arithmetic-mean", "logeuclid-mean", "bhattacharyya-mean"])
@settings(max_examples=6)
@given(seeds, st.sampled_from([(15, 40), (10, 9, 11)]))
def test_a_gaussian_with_holes_and_a_mask_keeps_the_power(method, seed, shape):
    rng, is_2d = np.random.default_rng(seed), len(shape) == 2
    samples = oracles.wishart(rng, shape, 3, 6, is_2d).astype("c8" if is_2d else "f4")
    samples, mask = samples * rng.choice([1, 1, 3, np.nan], (*shape, 1, 1)).astype("f4"), rng.random(shape) < 0.9
    whole, chunked = (
        spd.smooth(spd.from_matrices(samples, chunks=chunks), method, sigma=1, mask=mask, keep_power=True)
        for chunks in (None, ragged(rng, shape))
    )
    assert same_bits(whole, chunked)
    counted, found = np.where(mask[..., None, None], samples, np.nan), matrices(whole)
    for at in map(tuple, rng.choice(np.argwhere(mask), 4)):
        window, offsets = oracles.window_of(counted, at, [4] * len(shape))
        present = ~np.isnan(window[:, 0, 0])
        window, weights = window[present], np.exp(-0.5 * (offsets[present] ** 2).sum(axis=1))
        expected = oracles.average(method, window, weights)
        expected *= np.average(np.einsum("kii->k", window).real, weights=weights) / expected.trace().real
        assert oracles.riemann(found[at], expected) < 1.5e-5


@pytest.mark.parametrize(("shape", "window"), [((30, 70), (5, 3)), ((9, 12, 35), 3)])
def test_a_median_has_the_same_bits_however_its_distances_are_kept(monkeypatch, rng, shape, window):
    samples = oracles.wishart(rng, shape, 3, 5) * rng.choice([1, 1, 50, np.nan], (*shape, 1, 1))
    found = []
    for most in 2**22, 32_000, 0:  # In one tile, in many, and not at all.
        monkeypatch.setattr(median_start, "_MOST_KEPT", most)
        found.append(spd.smooth(spd.from_matrices(samples), "bhattacharyya-median", window=window).values)
    assert same_bits(found[0], found[1])
    assert same_bits(found[0], found[2])


@given(seeds, st.sampled_from([3, 4, 8, 30]), st.floats(0, 1.5), st.booleans())
def test_float32_is_within_tol_in_every_pixel(seed, looks, texture, is_complex):
    rng = np.random.default_rng(seed)
    root = np.linalg.cholesky(oracles.conditioned(rng, (), 3, 10 ** rng.uniform(0, 2), is_complex))
    samples = root @ oracles.wishart(rng, (20, 50), 3, looks + 1, is_complex) @ oracles.adjoint(root)
    field = spd.from_matrices(samples * np.exp(texture * rng.normal(size=(20, 50, 1, 1)))).astype("f4")
    found, exact = (matrices(spd.smooth(field, window=5, keep_power=False, tol=tol)) for tol in (1e-5, 1e-9))
    assert np.all(oracles.riemann(found, exact) < 1e-5 + 2.4e-7 * np.linalg.cond(exact))
