"""A stack in one GeoTIFF or ENVI image, and powers in dB, as rasterio and xarray read them."""

import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pytest
import rasterio
import xarray as xr
from helpers import GRID, decibels, same_bits, speckle, tiff

import spdflow as spd
from spdflow.blocks.recipes import Recipe, from_recipe
from spdflow.blocks.run import running

TIMES = np.array(["2024-01-23T05:41:07.123456789", "2024-02-04T05:41:06", "2024-02-16T17:02:55"], "M8[ns]")
DAYS = ["2024-01-23", "2024-02-04", "2024-02-16"]
PLACE = {"crs": "EPSG:32633", "transform": list(GRID)[:6]}


def powers(rng, labels=TIMES, dim="time", channels="VV VH", shape=(30, 40)):
    count = len(channels.split())
    values = rng.gamma(4.4, 0.02, (len(labels), *shape, count)).astype("f4")
    coords = {dim: labels, "element": ["11", "22", "33"][:count]}
    attrs = PLACE | {"kind": "radar-power", "channels": channels}
    return spd.open(xr.DataArray(values, coords, (dim, "y", "x", "element"), attrs=attrs)).compute()


def as_bands(stack):
    """(date × channel, y, x)."""
    values = np.asarray(stack)
    return np.moveaxis(values, -1, 1).reshape(-1, *values.shape[1:3])


def read(path):
    with rasterio.open(path) as file:
        return file.read(), list(file.descriptions)


def assert_same(found, stack):
    xr.testing.assert_equal(found, stack)
    assert same_bits(found, stack)
    assert found[stack.dims[0]].dtype == stack[stack.dims[0]].dtype
    for key in "kind", "channels", "transform":
        assert found.attrs.get(key) == stack.attrs.get(key)


@pytest.mark.parametrize("suffix", ["tif", "img", "bil", "bip"])
@pytest.mark.parametrize("chunks", [{}, {"time": 2, "y": 100, "x": 17}])
def test_a_stack_has_a_band_for_each_date_and_channel(rng, tmp_path, no_compute, suffix, chunks):
    stack = powers(rng, shape=(270, 40))
    stack[1, :5] = np.nan
    spd.save(stack.chunk(chunks), path := tmp_path / f"a.{suffix}")
    values, names = read(path)
    assert names == [f"{day}_{channel}" for day in DAYS for channel in ("VV", "VH")]
    assert same_bits(values, as_bands(stack))
    with rasterio.open(path) as file:
        assert (file.transform, file.crs.to_epsg()) == (GRID, 32633)
    with no_compute():
        found = spd.open(path)
    assert_same(found, stack)
    assert spd.open(path, chunks=20).data.chunksize[::2] == (3, 20)
    assert_same(spd.open(path, chunks={"time": 1, "x": 15}), stack)
    assert same_bits(found[1:, 3:9, ::2, 1], stack[1:, 3:9, ::2, 1])


@pytest.mark.parametrize("suffix", ["tif", "img"])
@pytest.mark.parametrize(
    ("dim", "labels", "first"),
    [
        ("time", np.array(["2024-01-23T05:41:07", "2024-01-23T17:02:55"], "M8[ns]"), "2024-01-23T05:41:07_VV"),
        ("time", TIMES[::-1].astype("M8[s]"), "2024-02-16_VV"),
        ("time", TIMES[[0, 0]], "2024-01-23T05:41:07_VV"),
        ("period", ["before", "after, {été}\n", "", "a_b:c"], "before_VV"),
        ("year", [2023, 2024], "year_2023_VV"),
        ("angle", [0.1, 1 / 3], "angle_0.1_VV"),
        ("lag", np.array([6, 12], "m8[s]"), "6 seconds_VV"),
    ],
)
def test_labels_come_back_exactly(rng, tmp_path, suffix, dim, labels, first):
    spd.save(stack := powers(rng, labels, dim), path := tmp_path / f"a.{suffix}")
    assert read(path)[1][0] == first
    assert_same(spd.open(path), stack)


@pytest.mark.parametrize("suffix", ["tif", "img"])
def test_dims_in_any_order_and_with_no_labels(rng, tmp_path, suffix):
    stack = powers(rng).drop_vars("time")
    spd.save(stack.expand_dims("run").transpose("x", "element", "time", "run", "y"), path := tmp_path / f"a.{suffix}")
    assert same_bits(read(path)[0], as_bands(stack))
    assert_same(spd.open(path), stack)


@pytest.mark.parametrize("suffix", ["tif", "img"])
def test_stacks_of_matrices_cubes_and_maps(rng, tmp_path, suffix):
    def stacked(make):
        stack = xr.concat([make(seed) for seed in range(3)], xr.Variable("time", TIMES))
        return spd.open(stack.assign_attrs(PLACE)).compute()

    matrices = stacked(lambda seed: spd.convert(spd.covariance(spd.simulate.radar((9, 8), seed=seed), window=3), "T3"))
    one_map = powers(rng).isel(element=0, drop=True).drop_attrs(deep=False).assign_attrs(PLACE).rename("VV")
    cases = {
        "T11": matrices,
        "C11": powers(rng, channels="HH HV VV"),
        "VH": powers(rng, channels="VH"),
        "VV": one_map,
        "map": (1 + (one_map > 0.1)).astype("u1").rename(None).assign_attrs(PLACE),
        "1": stacked(lambda seed: spd.simulate.spectra((9, 8), 5, seed=seed)).drop_vars("band", errors="ignore"),
    }
    for name, stack in cases.items():
        spd.save(stack, path := tmp_path / f"{name}.{suffix}")
        assert read(path)[1][0].startswith(f"2024-01-23_{name}")
        assert_same(spd.open(path), stack)
        assert spd.open(path).name == stack.name
    spd.save(maps := spd.features(matrices), path := tmp_path / f"maps.{suffix}")
    values, names = read(path)
    assert same_bits(values[names.index("2024-02-04_entropy")], maps["entropy"][1])
    xr.testing.assert_equal(spd.open(path).drop_vars("band"), maps)


def test_what_no_image_can_hold_is_refused(rng, tmp_path):
    stack = powers(rng, shape=(2, 2))
    image = stack.isel(element=0, drop=True)
    for obj, cause in [
        (stack.expand_dims(orbit=["up", "down"]), "along orbit and time"),
        (xr.Dataset({"a": image, "b": image.mean("time")}), "same dims"),
        (powers(rng, np.arange(10_001), shape=(2, 2)), "20,002 bands"),
    ]:
        with pytest.raises(spd.SpdflowError, match=cause):
            spd.save(obj, tmp_path / "a.tif")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("picks", [[3, 4, 5, 6], [6, 5, 4, 3, 2, 1]])
def test_bands_that_another_program_picked_go_by_their_names(rng, tmp_path, picks):
    spd.save(stack := powers(rng), tmp_path / "a.tif", decibels=True)
    with rasterio.open(tmp_path / "a.tif") as file:
        names = [file.descriptions[band - 1] for band in picks]
        tiff(tmp_path / "b.tif", file.read(picks), names=names, unit="dB", **file.tags())
    found = spd.open(tmp_path / "b.tif")
    np.testing.assert_allclose(found, stack[-len(picks) // 2 :], rtol=1e-5)


@pytest.mark.parametrize("suffix", ["tif", "img"])
@pytest.mark.parametrize("in_decibels", [False, True])
@pytest.mark.parametrize("has_recipe", [False, True])
@pytest.mark.parametrize("dates", [(48, 48, 4), (1,)])
def test_each_chunk_is_computed_once_and_whole(rng, tmp_path, suffix, in_decibels, has_recipe, dates):
    stack = powers(rng, TIMES[0] + np.arange(sum(dates)) * np.timedelta64(6, "D"))
    asked = []

    def costly(block):
        asked.append(block.shape)
        return block

    chunks = (dates, (15, 15), (20, 20), (2,))
    if has_recipe:
        data = from_recipe(Recipe(lambda region: costly(stack.values[region]), stack.shape), chunks, "f4")
    else:
        data = da.from_array(stack.values, chunks).map_blocks(costly, meta=stack.values[:0])
    spd.save(stack.copy(data=data), tmp_path / f"a.{suffix}", decibels=in_decibels)
    assert sorted(asked) == sorted([(count, 15, 20, 2) for count in dates] * 4)


def test_200_dates_are_never_held_at_once(rng, tmp_path):
    stack = powers(rng, TIMES[0] + np.arange(200) * np.timedelta64(6, "D"), shape=(200, 260))
    spd.save(stack, tmp_path / "a.img")
    with running(memory_limit=350e6):
        tracemalloc.start()
        spd.save(spd.open(tmp_path / "a.img"), tmp_path / "a.tif", decibels=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < stack.nbytes / 3
    found = spd.open(tmp_path / "a.tif")
    assert same_bits(found["time"], stack["time"])
    np.testing.assert_allclose(found[:, 190:, 250:], stack[:, 190:, 250:], rtol=1e-5)


@pytest.mark.parametrize("suffix", ["tif", "img", "nc", "zarr"])
@pytest.mark.parametrize(("channels", "gains"), [("VV VH", [1, 1]), ("HH HV VV", [1, 2, 1]), ("VV", [1])])
@pytest.mark.parametrize("dates", [slice(None), 0])
def test_decibels_are_of_each_channels_own_power(rng, tmp_path, suffix, channels, gains, dates):
    field = powers(rng, channels=channels)[dates]
    field[..., 0, :3, :] = np.outer([1, 1e-10, 1e6], gains)  # In another program's file, 0 and −100 dB are fill values.
    with warnings.catch_warnings(action="error", category=spd.SpdflowWarning):
        spd.save(field, path := tmp_path / f"a.{suffix}", decibels=True)
    expected = decibels(field.values.astype(float) / gains)
    if suffix in ("tif", "img"):
        values, names = read(path)
        expected = as_bands(expected.reshape(-1, *expected.shape[-3:]))
        assert [name[-2:] for name in names[: len(gains)]] == channels.split()
        with rasterio.open(path) as file:
            assert (file.units[-1] if suffix == "tif" else file.tags(ns="ENVI")["data_units"]) == "dB"
    else:
        values = xr.load_dataset(path)["data"].transpose(*field.dims)
        assert values.attrs["units"] == "dB"
    np.testing.assert_allclose(values, expected, atol=1e-5)
    for found in spd.open(path), spd.open(path, kind="radar-db"):
        np.testing.assert_allclose(found, field, rtol=1e-5)
        assert (found.dtype, found.attrs["kind"], found.attrs["channels"]) == ("f4", "radar-power", channels)
        assert not {"units", "decibels"} & set(found.attrs)


def test_decibels_are_converted_once_however_they_come_back(rng, tmp_path):
    stack = powers(rng, channels="HH HV VV")
    spd.save(stack, tmp_path / "a.zarr", decibels=True)
    theirs = xr.open_zarr(tmp_path / "a.zarr")["data"]
    np.testing.assert_allclose(spd.multilook(theirs, 2), spd.multilook(stack, 2), rtol=1e-5)
    spd.save(theirs, tmp_path / "again.tif", decibels=True)
    np.testing.assert_allclose(spd.open(tmp_path / "again.tif"), stack, rtol=1e-5)
    for channels in "VV", "VV VH":
        stack = powers(rng, channels=channels)
        paths = [tmp_path / f"{len(channels)}_{day}.tif" for day in DAYS]
        for date, path in zip(stack, paths, strict=True):
            spd.save(date, path, decibels=True)
        np.testing.assert_allclose(spd.open(paths), stack, rtol=1e-5)


def test_powers_with_no_decibels_are_missing_and_counted(cli, rng):
    stack = powers(rng)
    stack[1, 0, :5, 1] = [0, -1e-4, np.inf, np.nan, -9999]
    stack.attrs["nodata"] = -9999
    with pytest.warns(spd.SpdflowWarning, match="3 of 7,200 were written as missing"):
        spd.save(stack, "a.tif", decibels=True)
    values = read("a.tif")[0]
    assert np.isnan(values[3, 0, :5]).all()
    assert np.isfinite(values).sum() == values.size - 5
    spd.save(stack, "linear.tif")
    assert "3 of 7,200 were written as missing" in cli("convert", "linear.tif", "b.tif", "--decibels")
    assert same_bits(read("b.tif")[0], values)


def test_what_has_no_decibels_is_refused(cli, rng, tmp_path):
    stack = powers(rng)
    matrices = spd.covariance(spd.simulate.radar((8, 8)), window=3)
    for obj, name, cause in [
        (matrices, "a.tif", "whole matrices of kind radar-covariance.*radar-power"),
        (spd.simulate.tensors((4, 4, 4)), "a.zarr", "kind diffusion"),
        (spd.simulate.spectra((4, 4), 5), "a.tif", "this is a cube"),
        (stack.isel(element=0, drop=True), "a.tif", "this is a map"),
        (stack, "a.npy", "NumPy format cannot declare"),
    ]:
        with pytest.raises(spd.SpdflowError, match=cause):
            spd.save(obj, name, decibels=True)
    with pytest.raises(spd.SpdflowError, match="true or false"):
        spd.save(stack, "a.tif", decibels="no")
    assert not list(tmp_path.iterdir())
    spd.save(matrices, "C3")
    assert "whole matrices" in cli.refuses("convert", "C3", "a.tif", "--decibels")
    assert "cannot declare" in cli.refuses("convert", "C3", "a.npy", "--decibels", "--dry-run")
    assert "not a picture" in cli.refuses("convert", "C3", "a.png", "--decibels")
    cli("convert", "C3", "a.tif", "--decibels", "--kind", "radar-power")


@pytest.mark.parametrize("words", ["smooth --method arithmetic-mean --window 3", "multilook --looks 2", "convert"])
def test_commands_write_a_stack_in_decibels(cli, rng, tmp_path, words):
    for day in DAYS:
        tiff(tmp_path / f"dates/{day}.tif", speckle(rng), names=["VV", "VH"])
    verb, *options = words.split()
    cli(verb, "dates/*.tif", "linear.zarr", *options)
    cli(verb, "dates/*.tif", "db.tif", *options, "--decibels")
    np.testing.assert_allclose(read("db.tif")[0], as_bands(decibels(spd.open("linear.zarr"))), atol=1e-5)


def test_a_pipeline_writes_each_output_in_its_own_unit(rng, tmp_path):
    spd.save(stack := powers(rng), tmp_path / "in.tif")
    outputs = [
        {"step": "convert", "path": str(tmp_path / "db.tif"), "decibels": True},
        {"step": "convert", "path": str(tmp_path / "linear.tif")},
    ]
    spd.run({"input": str(tmp_path / "in.tif"), "steps": [{"verb": "convert"}], "outputs": outputs})
    np.testing.assert_allclose(read(tmp_path / "db.tif")[0], decibels(as_bands(stack)), atol=1e-5)
    assert same_bits(read(tmp_path / "linear.tif")[0], as_bands(stack))


def test_a_real_stack(data, tmp_path):
    folder = data / "polsar/opera_stack/town"
    spd.save(stack := spd.open(f"{folder}/*.tif"), tmp_path / "town.tif")
    assert_same(spd.open(tmp_path / "town.tif"), stack)
    spd.save(stack, tmp_path / "db.tif", decibels=True)
    values, names = read(tmp_path / "db.tif")
    source = read(next(folder.glob("*_20211125T*_VH.tif")))[0][0]
    np.testing.assert_allclose(values[names.index("2021-11-25_VH")], decibels(source), atol=1e-5)
