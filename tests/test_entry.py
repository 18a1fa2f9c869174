"""An input's facts come from evidence. What had to be inferred is noted, and what cannot be settled is refused."""

import pickle

import h5py
import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
import zarr
from helpers import GRID, decibels, same_bits, speckle, tiff

import spdflow as spd
from spdflow.blocks.recipes import is_costly

HYP3 = "S1A_IW_202001{day}T053000_DVP_RTC30_G_g{unit}uned_{id}_VV.tif"


def notes(obj):
    return " ".join(obj.attrs.get("notes", []))


def as_field(*channels):
    return np.stack(channels, axis=-1)


@pytest.mark.parametrize("id", ["4DB1", "DB12", "A0DB", "1AMP"])
@pytest.mark.parametrize(("unit", "stored"), [("p", np.asarray), ("a", np.sqrt), ("d", decibels)])
def test_hyp3s_letter_gives_the_unit_and_its_random_id_nothing(tmp_path, rng, id, unit, stored):
    power = speckle(rng)[0]
    field = spd.open(tiff(tmp_path / HYP3.format(day=13, unit=unit, id=id), stored(power)))
    np.testing.assert_allclose(field[..., 0], power, rtol=1e-5)
    assert "by the name" in notes(field)


@pytest.mark.parametrize("shape", [(300, 300), (700, 900)])
def test_a_town_in_the_middle_does_not_hide_decibels(tmp_path, rng, shape):
    dates = speckle(rng, (3, *shape))[0]
    rows, columns = (slice(n // 2 - 70, n // 2 + 70) for n in shape)
    dates[1, rows, columns] *= 16
    paths = [tiff(tmp_path / f"2024010{i + 1}_VV.tif", decibels(date)) for i, date in enumerate(dates)]
    np.testing.assert_allclose(spd.open(paths[1])[..., 0], dates[1], rtol=1e-5)
    np.testing.assert_allclose(spd.open(paths)[..., 0], dates, rtol=1e-5)


def test_thin_evidence_is_refused_alone_and_settled_by_its_stack(tmp_path, rng):
    field, town, bright = (speckle(rng, means=[mean])[0] for mean in (0.1, 1.6, 1e4))
    for power in town, bright:
        path = tiff(tmp_path / "20240102_VV.tif", decibels(power))
        with pytest.raises(spd.SpdflowError, match="Cannot tell the unit.*radar-db"):
            spd.open(path)
        np.testing.assert_allclose(spd.open(path, kind="radar-db")[..., 0], power, rtol=1e-5)
        stack = spd.open([path, tiff(tmp_path / "20240101_VV.tif", decibels(field))])
        np.testing.assert_allclose(stack[1, ..., 0], power, rtol=1e-5)


@pytest.mark.parametrize("fill", [-32768, -9999, -99, np.finfo("f4").min])
@pytest.mark.parametrize("stored", [np.array, decibels])
def test_a_fill_that_is_not_declared_is_a_hole(tmp_path, rng, fill, stored):
    power = speckle(rng, (200, 200))[0]
    values = stored(power)
    values[10:190, 20:180], power[10:190, 20:180] = fill, np.nan
    np.testing.assert_allclose(spd.open(tiff(tmp_path / "a_VV.tif", values))[..., 0], power, rtol=1e-5)


def test_power_below_the_noise_floor_is_power(tmp_path, rng):
    water = speckle(rng, means=[0.002])[0] - np.float32(0.002)
    assert same_bits(spd.open(tiff(tmp_path / "a_VH.tif", water))[..., 0], water)


def test_a_grds_name_counts_only_for_whole_numbers(tmp_path, rng):
    name = "s1a-iw-grd-vv-20200101t053000-20200101t053025-030000-036f00-001{}.tiff"
    power = speckle(rng)[0]
    counts = np.round(500 * np.sqrt(power))
    for end in "", "_OrthoReady":
        assert same_bits(spd.open(tiff(tmp_path / name.format(end), power))[..., 0], power)
        for dtype in "u2", "f4":
            assert same_bits(spd.open(tiff(tmp_path / name.format(end), counts.astype(dtype)))[..., 0], counts**2)
    with pytest.raises(spd.SpdflowError, match="not whole numbers"):
        spd.open(tiff(tmp_path / name.format("_warped"), counts + 0.5))


@pytest.mark.parametrize("units", [["intensity_db", "intensity"], [None, None]])
def test_each_band_has_its_own_unit(tmp_path, rng, units):
    power = speckle(rng)[0]
    path = tiff(tmp_path / "x_dB.tif", np.stack([decibels(power), power]), names=["Sigma0_VV_db", "Sigma0_VV"])
    with rasterio.open(path, "r+") as file:
        file.units = units
    assert same_bits(spd.open(path)[..., 0], power)
    np.testing.assert_allclose(spd.open(path, variable="Sigma0_VV_db")[..., 0], power, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "stored", "options", "cause"),
    [
        ("a_VV_dB.tif", np.asarray, {}, "is dB, by the name, but its values are about 0.09.*kind"),
        ("a_VV_amp.tif", decibels, {}, "is amplitude, by the name, but"),
        ("a_VV.tif", lambda p: (100 * decibels(p)).astype("i2"), {"kind": "radar-db"}, "factor such as 100"),
        ("a_VV.tif", lambda p: 100 * decibels(p), {}, "factor such as 100"),
        ("a_VV.tif", decibels, {"kind": "radar-power"}, "is power, as given, but"),
    ],
)
def test_a_unit_that_the_values_contradict_is_refused(tmp_path, rng, name, stored, options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.open(tiff(tmp_path / name, stored(speckle(rng)[0])), **options)


def test_dates_in_two_units_are_refused_unless_each_says_so(tmp_path, rng):
    dates = speckle(rng, (2, 30, 40))[0]
    for unit in None, "dB":
        paths = [
            tiff(tmp_path / "20240101_VV.tif", dates[0], unit=unit and "power"),
            tiff(tmp_path / "20240113_VV.tif", decibels(dates[1]), unit=unit),
        ]
        if unit:
            np.testing.assert_allclose(spd.open(paths)[..., 0], dates, rtol=1e-5)
        else:
            with pytest.raises(spd.SpdflowError, match="units differ.*20240113_VV.tif as dB"):
                spd.open(paths)


def test_decibels_that_a_user_made_are_refused_until_named():
    stack = spd.simulate.dates((24, 24), 4)
    in_decibels = 10 * np.log10(stack)
    one_date = xr.concat([stack[:3], in_decibels[3:]], "time")
    for call in (
        lambda: spd.change(in_decibels, looks=4),
        lambda: spd.change(in_decibels[..., 0].drop_vars("element"), looks=4),
        lambda: spd.change(one_date),
        lambda: spd.smooth(in_decibels),
    ):
        with pytest.raises(spd.SpdflowError, match="radar-db"):
            call()
    np.testing.assert_allclose(spd.open(in_decibels, kind="radar-db"), stack, rtol=1e-5)


@pytest.mark.parametrize(("name", "mean"), [("depth_HH.tif", -12), ("RH.tif", 60)])
def test_a_map_that_is_named_like_radar_is_noted_and_can_be_kept(cli, tmp_path, rng, name, mean):
    values = rng.normal(mean, 2, (30, 40)).astype("f4")
    tiff(tmp_path / name, values)
    assert "kind (--kind) map" in notes(spd.open(name))
    assert "kind (--kind) map" in cli("convert", name, "a.zarr")
    assert same_bits(spd.open(name, kind="map"), values)
    assert spd.statistics(spd.open(name, kind="map"), by=np.ones((30, 40)))["mean"][0] == pytest.approx(values.mean())


def test_bands_that_are_left_out_are_noted_and_can_be_kept(tmp_path, rng):
    names = ["B2", "B3", "B4", "B8", "VV", "VH"]
    path = tiff(tmp_path / "fused.tif", speckle(rng, means=[0.1] * 6), names=names)
    assert "Left out the bands B2, B3, B4, B8" in notes(spd.open(path))
    cube = spd.open(path, kind="cube")
    assert cube["band"].values.tolist() == names
    assert spd.cluster(cube, 2)["centers"].shape == (2, 6)
    assert spd.cluster(cube.sel(band=["VV", "VH"]), 2)["centers"].shape == (2, 2)


def test_a_mask_is_no_radar_whatever_its_name(tmp_path, rng):
    field = spd.open(tiff(tmp_path / "a_VV.tif", speckle(rng)[0]))
    weights = tiff(tmp_path / "weights_VV.tif", rng.normal(-9, 1, (30, 40)) * (np.arange(40) < 10))
    assert int(spd.features(field, mask=weights)["span"].count()) == 300


@pytest.mark.parametrize(
    "names",
    [
        ["2020-01-13-00_00_2020-01-13-23_59_Sentinel-1_IW_VV+VH_{}_(Raw).tiff"],
        ["s1a_31TCJ_{}_DES_110_20200108t060000.tif", "s1a_31TCJ_{}_DES_110_20200108t060000_BorderMask.tif"],
        ["OPERA_20240101T015906Z_S1A_{}.tif", "OPERA_20240101T015906Z_S1A_mask.tif", "angles.tif"],
        ["a_{}.tif", "a_{}_flags.tif"],
    ],
)
def test_a_products_other_files_are_left_out(tmp_path, rng, names):
    pair = speckle(rng)
    for channel, power in zip(["VV", "VH"], pair, strict=True):
        for number, name in enumerate(names):
            tiff(tmp_path / name.format(channel), np.ones((30, 40), "u1") if number else power)
    for source in tmp_path / "*", sorted(tmp_path.iterdir()), tmp_path:
        assert same_bits(spd.open(source), as_field(*pair))
    assert ("Left out" in notes(spd.open(tmp_path / "*"))) == (len(names) > 1)


def test_sentinel_1_slc_tiffs_are_channels(tmp_path, rng):
    channels = (rng.integers(-300, 300, (2, 12, 16)) + 1j * rng.integers(-300, 300, (2, 12, 16))).astype("c8")
    corners = [rasterio.control.GroundControlPoint(r, c, 10 + c / 8, 50 - r / 8) for r in (0, 12) for c in (0, 16)]
    for number, (name, values) in enumerate(zip(["vv", "vh"], channels, strict=True)):
        path = tmp_path / f"s1a-iw1-slc-{name}-20200101t053000-20200101t053025-030000-036f00-00{number}.tiff"
        with rasterio.open(path, "w", "GTiff", 16, 12, 1, "EPSG:4326", dtype="complex_int16", gcps=corners) as file:
            file.write(values, 1)
    field = spd.multilook(spd.open(tmp_path), (2, 4))
    vectors = channels.reshape(2, 6, 2, 4, 4)
    np.testing.assert_allclose(
        spd.to_matrices(field), np.einsum("iyaxb,jyaxb->yxij", vectors, vectors.conj()) / 8, 1e-5
    )
    assert field.attrs["channels"] == "VV VH"
    spd.save(field, tmp_path / "out/C2.tif")
    with rasterio.open(tmp_path / "out/C2.tif") as file:
        assert [(p.row, p.col, p.x) for p in file.gcps[0]] == [(p.row / 2, p.col / 4, p.x) for p in corners]
    assert spd.multilook(spd.open(path), 2).sizes["element"] == 1


@pytest.mark.parametrize("dims", [("week", "ny", "nx"), ("plot", "y", "x"), ("k", "lat", "lon"), ("sample", "y", "x")])
def test_a_stack_under_any_name_is_not_blurred(dims):
    stack = spd.simulate.dates((12, 12), 3).drop_vars("time")
    found = spd.smooth(stack.rename(dict(zip(stack.dims, dims, strict=False))), window=3)
    assert same_bits(found, spd.smooth(stack, window=3))
    assert (f"each {dims[0]} alone" in notes(found)) == (dims[0] != "week")


def test_dims_that_nothing_explains_are_asked_for():
    stack = spd.simulate.dates((12, 12), 3).drop_vars("time")
    unknown = stack.rename(time="orbit", y="u", x="v")
    with pytest.raises(spd.SpdflowError, match="orbit, u, v.*dims"):
        spd.smooth(unknown, window=3)
    assert same_bits(spd.smooth(unknown, window=3, dims=["u", "v"]), spd.smooth(stack, window=3))
    assert same_bits(spd.change(unknown, dim="orbit")["first"], spd.change(stack)["first"])
    assert same_bits(spd.features(unknown)["span"], spd.features(stack)["span"])


@pytest.mark.parametrize("nodata", [-9999, 0])
def test_a_hole_survives_arithmetic_and_a_copy_keeps_its_integers(cli, tmp_path, rng, nodata):
    values = rng.integers(1, 9000, (5, 30, 40)).astype("i2")
    values[:, 4:9, 4:9], values[2, 20, 20] = nodata, 0
    cube = spd.open(tiff(tmp_path / "a.tif", values, nodata=nodata))
    assert np.array_equal(spd.cluster(cube / 10000 - 0.1, 3)["labels"] == 0, values[0] == nodata)
    cli("convert", "a.tif", "b.tif")
    with rasterio.open("b.tif") as file:
        assert file.nodata == nodata
        assert same_bits(file.read(), values)


@pytest.mark.parametrize("factor", [1e4, 1e-4, 100])
def test_a_stored_model_refuses_a_scene_in_another_unit(factor):
    cube, labels = spd.simulate.spectra((30, 30), 8), spd.simulate.quadrants((30, 30))
    field = spd.simulate.tensors((8, 8, 4))
    classes, estimate, clusters = spd.classify(cube, labels), spd.shrinkage(cube), spd.cluster(field, 4)
    calls = [
        (cube, lambda scene: spd.classify(scene, classes)),
        (cube, lambda scene: spd.detect(scene, background=estimate)),
        (field, lambda scene: spd.cluster(scene, 4, init=clusters)),
    ]
    for scene, call in calls:
        call(scene[:4, :4] * 2)
        with pytest.raises(spd.SpdflowError, match="units differ"):
            call(scene * factor)


@pytest.mark.parametrize("factor", [1e3, 1e-3])
def test_a_subject_in_another_unit_is_named(factor):
    cohort = xr.concat([spd.simulate.tensors((6, 6, 4), seed=seed) for seed in range(4)], "subject")
    cohort = cohort.assign_coords(subject=["ann", "bo", "cy", "di"])
    cohort = cohort.where(cohort["subject"] != "cy", cohort * factor)
    for call in (
        lambda: spd.average(cohort, dim="subject"),
        lambda: spd.distance(cohort, cohort[0]),
        lambda: spd.statistics(cohort, by=np.ones((6, 6, 4))),
    ):
        with pytest.raises(spd.SpdflowError, match="subject cy .* units differ"):
            call()


@pytest.mark.parametrize("method", ["riemann-median", "bhattacharyya-mean"])
def test_a_method_with_no_window_runs(method):
    field = spd.simulate.tensors((6, 6, 4))
    assert same_bits(spd.smooth(field, method), spd.smooth(field, method, window=3))
    assert "window is 3" in notes(spd.smooth(field, method))


CUBE = np.arange(1, 61, dtype="i2").reshape(3, 4, 5)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
@pytest.mark.parametrize("clue", ["wavelengths", "attribute", "map", None])
def test_the_band_axis_of_an_unknown_hdf5_must_be_evident(tmp_path, axes, clue):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["data/cube"] = CUBE.transpose(axes)
        if clue == "attribute":
            file["data/cube"].attrs["wavelengths"] = np.arange(5) * 100.0 + 400
        elif clue:
            file[f"about/{clue}"] = np.arange(5) * 100.0 + 400 if clue == "wavelengths" else CUBE[..., 0]
    if clue is None:
        with pytest.raises(spd.SpdflowError, match="--axes"):
            spd.open(path)
    cube = spd.open(path, axes=None if clue else [["y", "x", "band"][axis] for axis in axes])
    assert np.array_equal(cube.transpose("y", "x", "band"), CUBE)
    assert ("wavelength" in cube.coords) == (clue in ("wavelengths", "attribute"))


def test_netcdfs_unsigned_numbers_and_default_fill(tmp_path):
    counts = np.uint16([[[7, 40_000, 65_530, 65_533]]] * 2)
    attrs = {"_Unsigned": "true", "valid_range": np.int16([0, -6])}
    xr.DataArray(counts.view("i2"), dims=("y", "x", "band"), attrs=attrs).to_netcdf(tmp_path / "a.nc", engine="scipy")
    np.testing.assert_array_equal(spd.open(tmp_path / "a.nc")[0, 0], [7, 40_000, 65_530, np.nan])
    for dtype, fill in ("f4", 9.969209968386869e36), ("f8", 9.969209968386869e36), ("i2", -32767):
        cube = xr.DataArray(np.where(CUBE == 7, fill, CUBE).astype(dtype), dims=("y", "x", "band"), name="cube")
        cube.to_netcdf(tmp_path / f"{dtype}.nc", encoding={"cube": {"_FillValue": None}})
        np.testing.assert_array_equal(spd.open(tmp_path / f"{dtype}.nc"), np.where(CUBE == 7, np.nan, CUBE))


def assert_in_place(array, tmp_path):
    spd.save(array, tmp_path / "place.tif")
    with rasterio.open(tmp_path / "place.tif") as file:
        assert (file.transform, file.crs.to_epsg()) == (GRID, 32633)


@pytest.mark.parametrize("bands", [1, 5])
def test_gdals_zarr(tmp_path, bands):
    """GDAL 3.10 keeps a no-data value and a CRS only with an array for each band."""
    values = np.where(CUBE[..., :1] == 6, -9999, CUBE)[..., :bands].astype("i2")
    source = tiff(tmp_path / "a.tif", values.transpose(2, 0, 1), nodata=-9999)
    rasterio.shutil.copy(source, tmp_path / "a.zarr", driver="Zarr", SINGLE_ARRAY=False)
    image = spd.open(tmp_path / "a.zarr", kind="cube")
    np.testing.assert_array_equal(image, np.where(values < 0, np.nan, values).squeeze())
    assert_in_place(image, tmp_path)


@pytest.mark.parametrize("holder", ["bare", "array", "group"])
@pytest.mark.parametrize("version", [2, 3])
def test_geozarr_and_fill_values(tmp_path, holder, version):
    crs = {"proj:code": "EPSG:32633"} if version == 3 else {"proj:wkt2": pyproj.CRS(32633).to_wkt()}
    place = crs | {"spatial:transform": list(GRID)[:6]}
    values = np.where(CUBE == 7, -9999, CUBE - 1).astype("i2")
    options = {"data": values, "fill_value": -9999}
    if holder == "bare":
        zarr.create_array(tmp_path / "a.zarr", zarr_format=version, attributes=place, **options)
    else:
        group = zarr.open_group(tmp_path / "a.zarr", zarr_format=version, attributes=place if holder == "group" else {})
        array = group.create_array("cube", dimension_names=["y", "x", "band"] if version == 3 else None, **options)
        array.attrs.update({"_ARRAY_DIMENSIONS": ["y", "x", "band"]} if version == 2 else {})
        array.attrs.update(place if holder == "array" else {})
    np.testing.assert_array_equal(spd.open(tmp_path / "a.zarr"), np.where(CUBE == 7, np.nan, CUBE - 1))
    assert_in_place(spd.open(tmp_path / "a.zarr"), tmp_path)


def test_an_input_is_remembered_without_names_a_registry_or_encoding(tmp_path, rng):
    first, second = (tiff(tmp_path / name, speckle(rng)) for name in ("a.tif", "b.tif"))
    a, b = spd.open(first), spd.open(second)
    for derived in (
        pickle.loads(pickle.dumps((a + b).drop_attrs().drop_encoding())),
        xr.concat([a, b], "band"),
        (b * 2).compute().drop_encoding().drop_vars(["x", "y"]),
    ):
        with pytest.raises(FileExistsError, match="input"):
            spd.save(derived, second, overwrite=True)
    (b * 2).to_netcdf(tmp_path / "shared.nc")
    assert tmp_path.name.encode() not in (tmp_path / "shared.nc").read_bytes()


def test_a_costly_input_is_computed_once_after_arithmetic(tmp_path, rng, reads):
    field = spd.open(tiff(tmp_path / "a.tif", speckle(rng), names=["VV", "VH"]))
    filtered = spd.smooth(field, window=3)
    assert (is_costly(field.data), is_costly(filtered.data)) == (False, True)
    reads.clear()
    spd.cluster((filtered * 2).where(field > 0), 3)
    assert sum(reads) <= 4 * field.size  # Each of the two is read for a sample, and then once.


def test_a_large_file_is_opened_from_a_sample(tmp_path, rng, no_compute):
    path = tiff(tmp_path / "a_VV.tif", speckle(rng, (2000, 2000), [0.1]))
    with no_compute(values=2000**2 // 8):
        spd.smooth(spd.open(path), "arithmetic-mean", window=3)


def test_a_name_in_latin_1_is_processed_in_every_way(cli, tmp_path):
    names = [f"caf\udce9 {number}.nii" for number in (1, 2)]
    for seed, name in enumerate(names):
        spd.save(spd.simulate.tensors((6, 6, 4), seed=seed), name)
    for output in "caf\udce9.nii.gz", "caf\udce9.zarr", "caf\udce9.nc":
        cli("distance", *names, names[0], output)
    assert spd.open("caf\udce9.nc")["subject"].values.tolist() == ["caf\\xe9 1", "caf\\xe9 2"]
