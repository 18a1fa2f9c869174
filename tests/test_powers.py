"""Backscatter with no phase, and stacks of it."""

import numpy as np
import pytest
import rasterio
import xarray as xr
from helpers import GRID, METHODS, matrices, same_bits, tiff

import spdflow as spd


@pytest.fixture
def pair(rng):
    return (rng.gamma(5, 0.2, (2, 30, 40)) * np.array([0.1, 0.02])[:, None, None]).astype("f4")


@pytest.mark.parametrize(
    ("name", "stored", "options"),
    [
        ("a_{}.tif", lambda p: p, {}),
        ("a_{}_dB.tif", lambda p: 10 * np.log10(p), {}),
        ("A_{}.TIF", lambda p: 10 * np.log10(p), {}),
        ("a_{}.tif", np.sqrt, {"unit": "amplitude"}),
        ("a_{}.tif", np.sqrt, {"UNITS": "Amplitude"}),
        ("S1A_IW_20200101T000000_DVP_RTC30_G_gauned_AB12_{}.tif", np.sqrt, {}),
        ("s1a-iw-grd-{}-20200101t000000-001_OrthoReady.tiff", lambda p: p, {}),
    ],
)
def test_a_pair_opens_as_powers_in_any_unit_and_order(tmp_path, pair, name, stored, options):
    for case in str.upper, str.lower:
        folder = tmp_path / case.__name__
        paths = [
            tiff(folder / name.format(case(c)), stored(p), **options) for c, p in zip(["VV", "VH"], pair, strict=True)
        ]
        for given in paths[::-1], folder / "*", folder:
            field = spd.open(given)
            assert (field.attrs["kind"], field.attrs["channels"]) == ("radar-power", "VV VH")
            np.testing.assert_allclose(field, np.moveaxis(pair, 0, -1), rtol=1e-5)


def test_named_bands_and_a_stated_unit(tmp_path, pair):
    bands = np.stack([10 * np.log10(pair[1]), np.full_like(pair[0], 35), 10 * np.log10(pair[0])])
    bands[:, 0, 0] = 0
    field = spd.open(tiff(tmp_path / "export.tif", bands, names=["VH", "angle", "VV"]))
    assert np.isnan(field[0, 0]).all()
    np.testing.assert_allclose(field[1:], np.moveaxis(pair, 0, -1)[1:], rtol=1e-5)
    counts = tiff(tmp_path / "counts_VV.tif", np.array([[3, 9]], "u2"), nodata=9)
    assert spd.open(counts).dims == ("y", "x")
    np.testing.assert_array_equal(spd.open(counts, kind="radar-amplitude").values.ravel(), [9, np.nan])


@pytest.mark.parametrize("channels", ["VH", "VV VH", "HH HV VV"])
@pytest.mark.parametrize("suffix", [".tif", ".img", ".zarr", ".nc"])
def test_powers_keep_their_meaning_in_a_file(tmp_path, rng, channels, suffix):
    powers = rng.gamma(5, 1, (3, 6, 7)).astype("f4")
    field = spd.open([tiff(tmp_path / f"a_{c}.tif", p) for c, p in zip(channels.split(), powers, strict=False)])
    spd.save(field, tmp_path / f"b_VV_db{suffix}")
    again = spd.open(tmp_path / f"b_VV_db{suffix}")
    assert same_bits(again, field)
    assert (again.attrs["kind"], again.attrs["channels"]) == ("radar-power", channels)
    weights = {"VH": [1], "VV VH": [1, 1], "HH HV VV": [1, 2, 1]}[channels]
    np.testing.assert_allclose(spd.features(again)["span"], np.tensordot(weights, powers[: len(weights)], 1), rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [2, 3])
def test_a_diagonal_gives_what_the_whole_matrices_do(rng, method, n):
    whole = rng.gamma(4, 1, (9, 11, n))[..., None] * np.eye(n)
    powers, full = (spd.from_matrices(whole, kind=kind) for kind in ("radar-power", "radar-covariance"))
    assert powers.sizes["element"] == n
    np.testing.assert_allclose(*(matrices(spd.smooth(f, method, window=3)) for f in (powers, full)), rtol=1e-4)
    np.testing.assert_allclose(*(spd.average(f, method) for f in (powers, full)), rtol=1e-4)
    np.testing.assert_allclose(*(spd.distance(f, np.eye(n), "riemann") for f in (powers, full)))


def test_powers_filter_cluster_and_classify(tmp_path):
    field, truth = spd.simulate.dates((64, 64))[3], spd.simulate.quadrants((64, 64)).values
    clean = np.array([1, 10**0.6, 1, 0.1])[truth - 1, None] * [0.1, 0.02]
    filtered = spd.smooth(field).compute()
    assert np.mean(np.log(filtered / clean) ** 2) < 0.05 * np.mean(np.log(field / clean) ** 2)
    truth = np.where(truth == 3, 1, truth)
    spd.save(result := spd.cluster(filtered, 3, truth=truth), tmp_path / "classes.zarr")
    assert result["purity"] > 0.99
    assert same_bits(spd.classify(filtered, tmp_path / "classes.zarr")["labels"], result["labels"])


def test_a_feature_that_needs_phase_is_refused_with_those_that_can_be_had(data):
    for name in "gcov_dual.h5", "gcov_sym_diag.h5":
        field = spd.open(data / "polsar/nisar" / name)
        assert list(spd.features(field)) == ["span"]
        with pytest.raises(spd.SpdflowError, match="entropy .* no phase. These can: span, rvi"):
            spd.features(field, "entropy")


def test_a_stack_is_lazy_sorted_and_aligned(tmp_path, rng, no_compute):
    scene = rng.gamma(5, 1, (3, 2, 12, 14)).astype("f4")
    expected, days = np.full(scene.shape, np.nan, "f4"), ["20240105", "2024-01-17", "29Jan2024"]
    for date, (top, left) in enumerate([(2, 0), (0, 3), (1, 1)]):
        expected[date, :, top : top + 10, left : left + 11] = part = scene[date, :, top : top + 10, left : left + 11]
        grid = GRID * rasterio.Affine.translation(left, top)
        if date == 2:  # Stored from south to north.
            part, grid = part[:, ::-1], grid * rasterio.Affine(1, 0, 0, 0, -1, 10)
        for channel, values in zip(["VV", "VH"], part, strict=True):
            tiff(tmp_path / f"{9 - date}_{channel}_{days[date]}_20250101.tif", values, grid)
    for chunks in "auto", 3, {"time": 1, "y": 5}:
        with no_compute(values=6 * 10 * 11):  # Files so small are their own sample.
            stack = spd.open(tmp_path / "*.tif", dim="time", chunks=chunks)
        assert same_bits(stack, np.moveaxis(expected, 1, -1))
    assert stack["time"].dt.day.values.tolist() == [5, 17, 29]
    assert stack.attrs["transform"] == list(GRID)[:6]


def test_dates_come_from_tags_or_folders(tmp_path, pair):
    tiff(tmp_path / "2023-05-01/vv.tif", pair[0])
    tiff(tmp_path / "other/vv.tif", pair[1], ZERO_DOPPLER_START_TIME="2021-02-03T04:05:06.789Z")
    stack = spd.open(tmp_path / "*/vv.tif", dim="time")
    assert stack["time"].values.astype("M8[s]").astype(str).tolist() == ["2021-02-03T04:05:06", "2023-05-01T00:00:00"]
    assert same_bits(stack[..., 0], pair[::-1])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("20240113_VV.tif", {"transform": GRID * rasterio.Affine.translation(0.5, 0)}, "part of a pixel"),
        ("20240113_VV.tif", {"transform": GRID * rasterio.Affine.scale(2)}, "differ in size"),
        ("20240113_VV.tif", {"transform": GRID * rasterio.Affine.translation(4000, 0)}, "does not overlap"),
        ("20240113_VV.tif", {"crs": "EPSG:32634"}, "another CRS"),
        ("20240113_VH.tif", {}, "no scene has all of the channels VV VH"),
        ("20240113_mask.tif", {}, "not named for a polarization"),
        ("20240101_again_VV.tif", {}, "of one date"),
        ("undated_VV.tif", {}, "has no date"),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, pair, name, options, cause):
    paths = [tiff(tmp_path / "20240101_VV.tif", pair[0]), tiff(tmp_path / name, pair[0], **options)]
    with pytest.raises(spd.SpdflowError, match=cause) as refusal:
        spd.open(paths, dim="time")
    assert name in str(refusal.value)


def test_no_input_is_replaced(cli, tmp_path, pair):
    names = [tiff(tmp_path / f"2024010{day}_VV.tif", pair[0] * day).name for day in (1, 2, 3)]
    assert "one more input" in cli.refuses("change", *names, "--overwrite")
    assert "input" in cli.refuses("change", "*.tif", names[1], "--overwrite")
    for _ in range(2):
        cli("change", *names, "out.tif", "--looks", "5", "--overwrite")
    assert same_bits(spd.open(names[2])[..., 0], pair[0] * 3)


def test_a_stack_tells_one_powers_speckle_from_its_texture(data):
    stack = spd.open(data / "polsar/opera_rtc/dates/*.tif", dim="time").compute()
    others = xr.concat([stack[:3], stack[4:]], "time").mean("time")
    before, after = (float((np.log(each[3] / others) ** 2).mean()) for each in (stack, spd.smooth(stack)))
    assert after < 0.85 * before
