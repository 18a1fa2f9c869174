import sys

import dask
import numpy as np
import oracles
import pytest
import rasterio
import scipy
import xarray as xr
from helpers import METHODS, assert_identical, matrices, ragged, seeds
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, confusion_matrix

import spdflow as spd
from spdflow.kernels.matrix.metrics import METRICS
from spdflow.kernels.window import potts


@pytest.fixture(scope="module")
def scene():
    """The paper's experiment: Tyler's estimates of K-distributed clutter, and the quadrants."""
    return spd.covariance(spd.simulate.radar(), window=5, estimator="tyler").compute(), spd.simulate.quadrants().values


def blobs(rng, n=3, is_complex=False, looks=40):
    truth = rng.integers(1, 4, (15, 16))
    return oracles.wishart(rng, truth.shape, n, looks, is_complex) * (6.0**truth)[..., None, None], truth


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [3, 11])
def test_labels_are_the_nearest_centers_by_distance(rng, metric, n):
    samples, training = oracles.wishart(rng, (9, 10), n, n + 2), rng.choice([0, 3, 300, 7], (9, 10))
    result = spd.classify(samples, training, metric=metric)
    np.testing.assert_allclose(result["centers"], spd.average(samples, METRICS[metric].center, by=training), atol=1e-9)
    expected = np.array([3, 7, 300])[
        spd.distance(samples[:, :, None], result["centers"].values, metric).argmin(axis=-1)
    ]
    assert np.array_equal(result["labels"], expected)
    assert result["pixels"].values.tolist() == [np.sum(expected == c) for c in (3, 7, 300)]


@pytest.mark.parametrize("method", METHODS)
def test_centers_end_as_the_averages_of_their_classes(rng, method):
    samples, truth = blobs(rng, is_complex=True)
    result = spd.cluster(samples, 3, method=method, max_iter=50)
    assert np.array_equal(result["labels"], truth)
    assert result["changes"].values[[0, -1]].tolist() == [truth.size, 0]
    assert np.all(np.diff(result["objective"]) < 1e-9)
    for c in 1, 2, 3:
        assert oracles.riemann(result["centers"].sel({"class": c}), oracles.average(method, samples[truth == c])) < 1e-4


def test_wishart_iterations_are_plain_k_means(rng):
    samples = oracles.wishart(rng, (300,), 3, 5, True)
    centers, history = samples[:4], []
    for _ in range(4):
        costs = np.linalg.slogdet(centers)[1] + np.einsum("cij,kji->kc", np.linalg.inv(centers), samples).real
        history.append(costs.argmin(axis=1))
        centers = np.stack([samples[history[-1] == c].mean(axis=0) for c in range(4)])
    result = spd.cluster(samples, 4, metric="wishart", init=samples[:4], max_iter=4)
    np.testing.assert_allclose(result["centers"], centers, atol=1e-12)
    assert result["changes"].values[1:].tolist() == np.count_nonzero(np.diff(history, axis=0), axis=1).tolist()


@pytest.mark.parametrize("seed", range(8))
def test_the_simulated_quadrants_are_found(scene, seed):
    assert spd.cluster(scene[0], 4, seed=seed, truth=scene[1])["purity"] >= 0.9


def test_every_start_works(scene):
    field, truth = scene
    first = spd.cluster(field, 4, init=truth * 2)
    assert np.mean(first["labels"].values == truth) > 0.9
    for init in first, first["centers"], first["centers"].values:
        assert np.mean(spd.cluster(field, 4, init=init)["labels"] == first["labels"]) > 0.999
    for init in "random", "h-alpha":
        result = spd.cluster(field, 8, init=init, truth=truth)
        assert result["pixels"].min() > 0
        assert result["purity"] > 0.9


@pytest.mark.parametrize("context", [False, True])
@pytest.mark.parametrize("is_cube", [False, True])
def test_chunks_and_processes_do_not_matter(rng, client, scene, context, is_cube):
    image = spd.simulate.spectra((64, 64), 12).compute() if is_cube else scene[0]
    expected = spd.cluster(image, 5, max_iter=4, context=context).compute()
    for scheduler in "threads", client:
        with dask.config.set(scheduler=scheduler):
            chunked = image.chunk(dict(zip("yx", ragged(rng, (64, 64)), strict=True)))
            found = spd.cluster(chunked, 5, max_iter=4, context=context)
            assert found["labels"].chunks is not None
            xr.testing.assert_allclose(found.compute(), expected, rtol=1e-9, atol=1e-12)


def test_a_cube_with_as_many_columns_as_bands_is_still_a_cube():
    assert spd.cluster(spd.simulate.spectra((20, 20), 20, share=0).values, 4)["pixels"].values.tolist() == [100] * 4


def test_an_empty_class_is_revived(rng):
    samples, truth = blobs(rng)
    result = spd.cluster(samples, 3, init=np.eye(3) * np.array([6, 36, 1e9])[:, None, None], truth=truth)
    assert result["purity"] == 1


def test_a_rare_value_is_found_and_too_many_classes_are_refused():
    samples = np.ones((100_000, 1, 1))
    samples[77] = 5
    assert spd.cluster(samples, 2)["pixels"].values.tolist() == [99_999, 1]
    with pytest.raises(spd.SpdflowError, match="k is 3.*only 2 distinct"):
        spd.cluster(samples, 3)


@pytest.mark.parametrize("context", [False, True])
def test_bad_pixels(rng, context):
    samples = blobs(rng)[0]
    samples[0, 0], samples[0, 1], samples[0, 2] = np.nan, 0, np.diag([30, 30, -1])
    mask = np.ones((15, 16), bool)
    mask[0, 3] = False
    result = spd.cluster(samples, 3, mask=mask, context=context)
    assert (result["labels"][0, :5] > 0).values.tolist() == [False, False, True, False, True]
    assert result["pixels"].sum() == 15 * 16 - 3


def test_context_cleans_speckle_and_keeps_regions(rng):
    truth = spd.simulate.quadrants((60, 60)).values
    samples = oracles.wishart(rng, (60, 60), 3, 5, True) * (1.6**truth)[..., None, None]
    plain, smooth = (float(spd.classify(samples, truth, truth=truth, context=c)["accuracy"]) for c in (False, True))
    assert plain < 0.8
    assert smooth > 0.97


def test_scores_against_scikit_learn(rng):
    samples, truth = blobs(rng, looks=3)
    result = spd.classify(samples, truth, truth=truth)
    pair = truth.ravel(), result["labels"].values.ravel()
    assert np.array_equal(result["confusion"], confusion_matrix(*pair))
    assert float(result["kappa"]) == pytest.approx(cohen_kappa_score(*pair))
    assert float(result["accuracy"]) == pytest.approx(np.mean(pair[0] == pair[1]))


def test_a_saved_result_labels_another_scene_with_its_own_metric(tmp_path, scene):
    field, truth = scene
    first = spd.classify(field, truth * 10, metric="wishart")
    spd.save(first, tmp_path / "first.zarr")
    again = spd.classify(field[::-1], tmp_path / "first.zarr")
    assert again.attrs["metric"] == "wishart"
    assert np.array_equal(again["labels"], first["labels"][::-1])


@pytest.mark.parametrize("change", [[[0, 1], [1, 0]], [[1, 0], [0, 2]]])
def test_swapping_or_scaling_channels_gives_the_same_classes(scene, change):
    dual = matrices(scene[0])[..., :2, :2] * 3.0 ** (np.arange(64)[:, None, None] // 32)
    before, after = (
        spd.cluster(spd.from_matrices(m, kind="radar-covariance"), 5)
        for m in (dual, change @ dual @ np.transpose(change))
    )
    assert np.array_equal(before["labels"], after["labels"])


def test_refusals(scene):
    field, truth = scene
    result, holed = spd.classify(field, truth), field.where(xr.DataArray(truth != 2, dims=("y", "x")))
    cases = {
        r"training map has shape \(63, 64\)": lambda: spd.classify(field, truth[1:]),
        "Class 2 has no valid pixel": lambda: spd.classify(holed, truth),
        "no class": lambda: spd.classify(field, truth * 0),
        "list of complex 2×2": lambda: spd.classify(matrices(field)[..., :2, :2], result),
        "init has 4 classes, but k is 3": lambda: spd.cluster(field, 3, init=truth),
        "Unknown init": lambda: spd.cluster(field, 3, init="best"),
        "k must be": lambda: spd.cluster(field, 0),
        "limit": lambda: spd.cluster(field, 10**6),
        "Gaussian": lambda: spd.cluster(spd.simulate.spectra(), 2, metric="wishart"),
    }
    for cause, call in cases.items():
        with pytest.raises(spd.SpdflowError, match=cause):
            call()


def test_flevoland(flevoland):
    field, labels, training, test = flevoland
    boxcar = spd.smooth(field, "arithmetic-mean", window=7).compute()
    assert spd.classify(boxcar, training, truth=test)["accuracy"] >= 0.885
    assert spd.classify(boxcar, training, truth=test, context=True)["accuracy"] >= 0.93
    assert spd.cluster(boxcar, 16, truth=labels, context=True)["purity"] >= 0.77


def test_c3_and_t3_give_the_same_geotiff(data, cli):
    for basis in "C3", "T3":
        cli("cluster", data / "polsar/polsartools_samples/full_pol" / basis, f"{basis}.tif", "-k", "6")
    with (
        rasterio.open("C3.tif") as c,
        rasterio.open("T3.tif") as t,
        rasterio.open(data / "polsar/polsartools_samples/full_pol/C3/C11.bin") as plane,
    ):
        assert np.array_equal(c.read(), t.read())
        assert (c.transform, c.shape) == (plane.transform, plane.shape)
        assert c.crs.is_geographic


def test_the_alos_file_goes_through_covariance_and_cluster(data, cli):
    cli("covariance", next(data.glob("polsar/alos1_rio_branco/*.h5")), "C3", "--window", "3")
    assert "5,000 labeled" in cli("cluster", "C3", "classes.zarr", "-k", "4")
    labels = spd.open("classes.zarr")["labels"].values
    assert labels[50, 25] == 4  # The corner reflector is in the brightest class.


def test_indian_pines_from_25_pixels_a_class(data):
    with np.load(data / "hyperspectral/indian_pines.npz") as file:
        cube, labels = file["cube"], file["labels"]
    classes, scores = np.argsort(-np.bincount(labels.ravel())[1:])[:9] + 1, []
    for seed in range(5):
        training = np.zeros_like(labels)
        for c in classes:
            training.flat[np.random.default_rng([seed, c]).choice(np.flatnonzero(labels == c), 25, replace=False)] = c
        found = spd.classify(cube, training)["labels"].values
        scores += [np.mean(found[(labels == c) & (training == 0)] == c) for c in classes]
    assert np.mean(scores) >= 0.71


def test_a_scene_too_large_to_hold_its_labels_gives_the_same(monkeypatch, scene):
    field = scene[0].chunk({"y": 20, "x": 30})
    held = spd.cluster(field, 5, max_iter=4).compute()
    for module in "spdflow.analysis.cluster", "spdflow.analysis.classes.labeling":
        monkeypatch.setattr(sys.modules[module], "MOST_HELD", 0)
    assert_identical(spd.cluster(field, 5, max_iter=4).compute(), held)
    assert held["changes"][1] > 0


@given(seeds, st.sampled_from([(60,), (23, 41), (6, 7, 8)]))
def test_the_potts_prior_is_plain_mean_field(seed, shape):
    rng, radii = np.random.default_rng(seed), [2] * len(shape)
    costs = rng.exponential(3, (4, *shape)) * np.where(rng.random(shape) < 0.2, np.nan, 1)
    present, evidence = ~np.isnan(costs[0]), np.nan_to_num(costs) / -0.7

    def around(values):
        return scipy.ndimage.uniform_filter(values * present, 5, mode="constant")

    scores = evidence
    for _ in range(potts.ROUNDS):
        beliefs = scipy.special.softmax(scores, axis=0)
        scores = evidence + potts.PULL * np.array(list(map(around, beliefs))) / np.maximum(around(1.0), 1e-9)
    assert np.array_equal(potts.likeliest(costs, 0.7, radii), np.where(present, scores.argmax(axis=0), -1))
