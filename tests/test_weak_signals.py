"""`auto` and `banded`, backgrounds that outliers cannot move, gas, `components` and `detections`."""

import csv

import numpy as np
import pytest
import rasterio
import scipy.linalg
import scipy.ndimage
import spectral
import xarray as xr
from helpers import ragged, same_bits, seeds
from hypothesis import given
from hypothesis import strategies as st
from weak_signals import areas, labeled_scenes, mean_loss

import spdflow as spd


def chain(rng, count, bands, rho=0.95):
    """Spectra in which each band depends on the one before it alone."""
    truth = scipy.linalg.toeplitz(rho ** np.arange(bands))
    return rng.normal(size=(count, bands)) @ np.linalg.cholesky(truth).T, truth


def test_banded_is_a_regression_on_the_neighbors_in_wavelength(rng):
    spectra, order = chain(rng, 16, 30)[0], rng.permutation(30)
    cube = xr.DataArray(spectra[:, order], {"wavelength": ("band", 400.0 + order)}, ("x", "band"))
    result, centered = spd.shrinkage(cube, "banded"), spectra - spectra.mean(axis=0)
    rows = np.eye(30)
    for j in range(30):
        before = centered[:, max(j - 4, 0) : j]
        slopes = np.linalg.lstsq(before, centered[:, j])[0]
        rows[j, max(j - 4, 0) : j] = -slopes
        rows[j] /= np.sqrt(np.sum((centered[:, j] - before @ slopes) ** 2) / (15 - len(slopes)))
    assert result["width"] == 4
    np.testing.assert_allclose(
        np.linalg.inv(result["covariance"]), (rows.T @ rows)[np.ix_(order, order)], atol=0.05, rtol=1e-3
    )


@given(seeds, st.sampled_from([2, 3, 7, 25, 300]), st.sampled_from(["auto", "banded"]))
def test_always_definite_whatever_the_units_the_order_and_the_chunks(seed, count, target):
    rng = np.random.default_rng(seed)
    spectra, units = chain(rng, count, 20)[0], 10 ** rng.uniform(-6, 6, 20)
    spectra[:, 5] = spectra[:, 4]
    expected = spd.shrinkage(spectra, target)["covariance"].values
    assert np.linalg.eigvalsh(expected).min() > 0
    other = xr.DataArray(rng.permutation(spectra) * units + units, dims=("x", "band")).chunk(x=ragged(rng, [count])[0])
    np.testing.assert_allclose(spd.shrinkage(other, target)["covariance"] / np.outer(units, units), expected, atol=1e-5)


def test_auto_says_what_it_chose_and_repeats_do_not_fool_it(rng):
    spectra, truth = chain(rng, 3000, 40)
    many, few, repeated = (spd.shrinkage(x) for x in (spectra, spectra[:30], np.tile(spectra[:30], (200, 1))))
    np.testing.assert_allclose(many["covariance"], np.cov(spectra.T))
    assert "many spectra" in many.attrs["notes"][0]
    assert "banded" in few.attrs["notes"][0]
    errors = [
        spd.distance(r["covariance"].values, truth, "riemann")
        for r in (few, repeated, spd.shrinkage(spectra[:30], "standardized"))
    ]
    assert errors[1] < 1.05 * errors[0] < errors[2]
    white = spd.shrinkage(rng.normal(size=(30, 40)))
    assert white["width"] == 0
    assert white["intensity"] > 0.8


def test_the_matched_filters_loss_on_real_scenes(data):
    scenes = list(labeled_scenes(data))
    for count, most in (25, 7.7), (300, 2.8):
        assert mean_loss("auto", scenes, count) < min(most, mean_loss("standardized", scenes, count) - 2.5)


def test_scores_compare_across_real_scenes(data):
    before, whole, library, clusters, ring = np.mean([areas(*scene) for scene in labeled_scenes(data)], axis=0)
    assert whole > before - 0.003
    assert min(library, clusters, ring) > whole - 0.015


@pytest.fixture(scope="module")
def cube():
    return spd.simulate.spectra((60, 70), 24).compute()


@pytest.mark.parametrize(
    "spoil", [lambda x: 10 * x, lambda x: -9999, lambda x: 65535, lambda x: np.where(x == x[3], 3e38, x)]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"window": 9}, {"per": "x"}, {"method": "ace", "signature": spd.simulate.materials(24)["signature"]}],
)
def test_a_spoiled_pixel_is_kept_out_counted_and_still_scored(cube, spoil, options):
    spoiled = cube.astype(float)
    for at in (0, 0), (45, 50):
        spoiled[at] = spoil(cube.values[at])
    clean, found = spd.detect(cube, **options).values, spd.detect(spoiled, **options)
    assert "Kept 2 " in found.attrs["notes"][0]
    assert not np.isnan(found).any()
    same = (spoiled == cube).all("band").values
    assert np.corrcoef(clean[same], found.values[same])[0, 1] > 0.99


def test_each_class_has_fences_of_its_own_and_a_bright_material_is_no_outlier(cube):
    scene, labels = cube.copy(), spd.simulate.quadrants((60, 70)).values
    scene.values[labels == 2] *= 0.01
    scene[5, 60] *= 10
    assert spd.shrinkage(scene, by=labels)["outliers"].values.tolist() == [0, 1, 0, 0]
    large = spd.simulate.spectra((200, 200), 10).compute()
    large[14:44] *= 30
    assert spd.shrinkage(large)["outliers"] == 0


@pytest.mark.parametrize("fill", [-9999, 65535, 0])
def test_a_border_that_is_not_declared_is_missing_and_said(cli, cube, fill):
    bordered = cube.assign_coords(bbl=("band", np.arange(24) > 0)).copy()
    bordered[:, :9], bordered[..., 0] = fill, -32768
    spd.save(bordered, "cube.img")
    assert "3,660 valid, 540 missing" in cli("info", "cube.img")
    scores = spd.detect(spd.open("cube.img"))
    assert np.isnan(scores[:, :9]).all()
    np.testing.assert_allclose(scores[:, 9:], spd.detect(cube[:, 9:, 1:]), rtol=1e-5)


def test_a_band_that_is_nearly_empty_is_left_out_and_named(rng, cube):
    holed = cube.copy()
    holed.values[rng.random((60, 70)) < 0.99, 7], holed[3, 3, 9] = np.nan, np.nan
    for scores in spd.detect(holed), spd.detect(holed, background=spd.shrinkage(cube)):
        assert np.isnan(scores).sum() == 1
    assert "(counted from 0): 7." in spd.detect(holed).attrs["notes"][0]


@pytest.mark.parametrize("factor", [1e-4, 0.01, 100, 1e4])
def test_a_signature_in_another_unit_is_refused(cube, factor):
    for unit in 1, 1e4:
        with pytest.raises(spd.SpdflowError, match="units differ"):
            spd.detect(cube * unit, "ace", signature=spd.simulate.materials(24)["signature"] * unit * factor)


def test_methane_in_indian_pines(data, rng):
    path = data / "hyperspectral/signatures/methane.csv"
    with np.load(data / "hyperspectral/indian_pines.npz") as file:
        cube = xr.DataArray(file["cube"] - 1000.0, {"wavelength": ("band", file["wavelength_nm"])}, ("y", "x", "band"))
    gas, plume = spd.open(path), rng.random((145, 145)) < 0.01
    k = np.zeros(200)
    k[np.abs(cube["wavelength"].values - gas["wavelength"].values[:, None]).argmin(axis=1)] = gas.values.ravel()
    amounts = spd.detect(cube * np.exp(3000 * k * plume[..., None]), "matched-filter", signature=path, absorption=True)
    assert amounts.values[plume].mean() == pytest.approx(3000, rel=0.2)
    for sign in 1, -1:
        ace = spd.detect(cube * np.exp(sign * 3e4 * k * plume[..., None]), "ace", signature=path, absorption=True)
        assert (ace.values[plume].mean() > 0.3) if sign > 0 else not ace.values[plume].any()
    with pytest.raises(spd.SpdflowError, match="give absorption"):
        spd.detect(cube, "ace", signature=path)


def test_each_column_is_its_own_scene(rng):
    cube, signature = spd.simulate.spectra((90, 7), 8).astype(float), spd.simulate.materials(8)["signature"]
    scores = spd.detect(cube, "ace", signature=signature, per="x", intensity=0.1)
    for x in 0, 6:
        np.testing.assert_allclose(scores[:, x], spd.detect(cube[:, x], "ace", signature=signature, intensity=0.1))
    assert same_bits(spd.detect(cube.chunk(y=11, x=2), "ace", signature=signature, per="x", intensity=0.1), scores)


def test_a_plume_is_found_through_stripes_in_its_amount():
    scene = spd.simulate.plume((400, 40))
    plain, columns = (
        spd.detect(scene["radiance"], "matched-filter", signature=scene["gas"], absorption=True, per=per)
        for per in (None, "x")
    )
    inside = scene["amount"] > 1000
    assert float(columns.where(inside).mean()) == pytest.approx(float(scene["amount"].where(inside).mean()), rel=0.15)
    stripes = [found.where(scene["amount"] < 10).mean("y").std() for found in (columns, plain)]
    assert stripes[0] < 0.2 * stripes[1]


@pytest.mark.parametrize("chunks", ["auto", (7, 31)])
def test_components_against_spectral_python(chunks):
    cube = spd.simulate.spectra((40, 50), 16, chunks=chunks).astype(float)
    x = cube.values
    theirs = {
        "mnf": spectral.mnf(spectral.calc_stats(x), spectral.noise_from_diffs(x)).reduce(x, num=4),
        "pca": spectral.principal_components(x).reduce(num=4).transform(x),
    }
    for method, expected in theirs.items():
        found = spd.components(cube, 4, method)
        np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-7)
        np.testing.assert_allclose(found["variance"], found.var(["y", "x"], ddof=1))


@given(seeds)
def test_objects_are_scipys_whatever_the_chunks(seed):
    rng = np.random.default_rng(seed)
    scores = scipy.ndimage.gaussian_filter(rng.normal(size=(40, 50)), 1)
    scores[rng.random((40, 50)) < 0.05] = np.nan
    chunked = xr.DataArray(scores, dims=("y", "x")).chunk(dict(zip("yx", ragged(rng, (40, 50)), strict=True)))
    table = spd.detections(chunked, false_alarm=0.1)
    labels, count = scipy.ndimage.label(scores > table.attrs["threshold"], np.ones((3, 3)))
    own = labels[table["row"], table["column"]]
    assert sorted(own) == list(range(1, count + 1))
    assert table["pixels"].tolist() == np.bincount(labels.ravel())[own].tolist()
    assert table["peak"].tolist() == sorted(scipy.ndimage.maximum(np.nan_to_num(scores), labels, own), reverse=True)


@pytest.mark.parametrize("noise", ["standard_normal", "standard_exponential", "lognormal"])
@pytest.mark.parametrize("side", [200, 700])
def test_the_false_alarm_rate_holds_however_many_the_targets(rng, noise, side):
    scores = getattr(rng, noise)(size=(side, side))
    assert spd.detections(scores)["pixels"].sum() == pytest.approx(1e-3 * side**2, rel=0.05)
    scores[::15, ::15] = 1e4
    table = spd.detections(scores)
    assert (table["peak"] == 1e4).sum() == scores[::15, ::15].size
    assert table["pixels"].sum() - scores[::15, ::15].size == pytest.approx(1e-3 * side**2, rel=0.05)


def test_from_a_cube_to_a_table_on_the_map(cli, cube):
    grid = rasterio.Affine(30, 0, 500_000, 0, -30, 0) * rasterio.Affine.rotation(20)
    spd.save(cube.assign_attrs(crs="EPSG:32633", transform=list(grid)[:6]), "cube.tif")
    np.savetxt(
        "target.csv", np.column_stack([cube["wavelength"], spd.simulate.materials(24)["signature"]]), delimiter=","
    )
    cli("detect", "cube.tif", "ace.tif", "--method", "ace", "--signature", "target.csv")
    assert "objects" in cli("detections", "ace.tif", "found.csv", "--false-alarm", "0.004", "--chunks", "16")
    cli("components", "cube.tif", "mnf.tif", "-k", "3")
    with open("found.csv") as file:
        first = next(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert first["row"] % 24 == first["column"] % 24 == 11
    assert (first["x"], first["y"]) == pytest.approx(grid * (first["column"] + 0.5, first["row"] + 0.5))
    assert (first["longitude"], first["latitude"]) == pytest.approx((15, 0), abs=0.03)
    assert spd.open("mnf.tif").shape == (60, 70, 3)
