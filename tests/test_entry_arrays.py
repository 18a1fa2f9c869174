"""Other libraries' arrays, and lists of files that are no radar's, keep their meaning as they enter."""

import numpy as np
import pytest
import rioxarray
import xarray as xr
from helpers import contents, decibels, moved, same_bits, speckle, tiff

import spdflow as spd


def notes(obj):
    return " ".join(obj.attrs.get("notes", []))


@pytest.fixture
def cube(rng):
    mixed = rng.normal(size=(30, 40, 5)) @ rng.normal(size=(5, 5)) + 10
    return xr.DataArray(mixed.astype("f4"), dims=("y", "x", "band"), name="radiance")


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".tif"])
def test_a_file_that_xarray_opened_is_not_replaced_after_arithmetic(tmp_path, cube, suffix):
    path = tmp_path / f"scene{suffix}"
    if suffix == ".tif":
        theirs = rioxarray.open_rasterio(tiff(path, np.moveaxis(cube.values, -1, 0)), chunks={})
    else:
        cube.to_netcdf(path) if suffix == ".nc" else cube.to_zarr(path, consolidated=False)
        theirs = xr.open_dataset(path, chunks={}, **({"consolidated": False} if suffix == ".zarr" else {}))["radiance"]
    before = contents(path)
    with pytest.raises(spd.SpdflowError, match="input"):
        spd.save(spd.detect(theirs * 2), path, overwrite=True)
    assert contents(path) == before


@pytest.mark.parametrize("given", ["scene.tif", ["a.tif", "b.tif"]])
def test_a_verb_that_is_given_a_path_points_to_open(given):
    with pytest.raises(spd.SpdflowError, match=r"spd\.open"):
        spd.smooth(given)


def test_a_dataset_of_one_cube_is_that_cube(cube):
    assert same_bits(spd.detect(cube.to_dataset().assign(crs=0)), spd.detect(cube))


@pytest.mark.parametrize("dim", ["variable", "polarization"])
def test_polarizations_on_any_dim_are_a_field(rng, dim):
    vv, vh = speckle(rng)
    dataset = xr.Dataset({"vh": (("y", "x"), vh), "vv": (("y", "x"), vv)})
    assert same_bits(spd.open(dataset.to_dataarray(dim)), np.stack([vv, vh], axis=-1))


def test_masked_integers_still_get_their_scale(tmp_path, rng):
    stored = rng.integers(100, 9000, (4, 20, 20)).astype("i2")
    masked = rioxarray.open_rasterio(tiff(tmp_path / "a.tif", stored, nodata=-1, scale=1e-4), masked=True)
    expected = stored * 1e-4
    np.testing.assert_allclose(spd.open(masked), expected, rtol=1e-6)
    scaled_by_user = masked.copy(data=masked.values * np.float32(1e-4))
    np.testing.assert_allclose(spd.open(scaled_by_user), expected, rtol=1e-6)


def test_each_map_of_a_dataset_has_its_own_files_unit(tmp_path, rng):
    powers, name = speckle(rng), "S1A_IW_20200113T053000_DVP_RTC30_G_gauned_4DB1_{}.tif"
    paths = {key: tiff(tmp_path / name.format(key), np.sqrt(powers[i])) for i, key in enumerate(["VV", "VH"])}
    dataset = xr.Dataset({key: rioxarray.open_rasterio(path).squeeze(drop=True) for key, path in paths.items()})
    np.testing.assert_allclose(spd.open(dataset), np.moveaxis(powers, 0, -1), rtol=1e-5)


def test_a_field_that_declares_decibels_is_converted(tmp_path, rng):
    field = spd.open(tiff(tmp_path / "a_VV.tif", speckle(rng)[0]))
    found = spd.smooth(field.copy(data=decibels(field.values)).assign_attrs(units="dB"), window=3)
    np.testing.assert_allclose(found, spd.smooth(field, window=3), rtol=1e-5)
    assert "dB" in notes(found)


def test_a_fill_value_that_was_calibrated_is_still_a_hole(tmp_path, rng):
    power = speckle(rng)[0]
    power[:10] = -9999 * 0.37
    assert np.isnan(spd.open(tiff(tmp_path / "a_VV.tif", power))[:10]).all()


def test_flight_lines_of_several_days_are_a_mosaic_unless_a_dim_is_given(tmp_path, cube):
    bands = np.moveaxis(cube.values, -1, 0)
    paths = [
        tiff(tmp_path / "line_20240101.tif", bands[..., :24]),
        tiff(tmp_path / "line_20240103.tif", bands[..., 20:], moved(20, 0)),
    ]
    assert same_bits(mosaic := spd.open(paths), cube)
    assert "several dates" in notes(mosaic)
    assert spd.open(paths, dim="time").sizes["time"] == 2


def test_a_file_for_each_band_makes_a_cube(tmp_path, cube):
    paths = [tiff(tmp_path / f"T33_20240101_B0{i}.tif", cube.values[..., i]) for i in range(5)]
    assert same_bits(found := spd.open(paths, dim="band"), cube)
    assert found["band"].values.tolist() == ["B00", "B01", "B02", "B03", "B04"]


def test_reflectance_does_not_stack_with_its_whole_numbers(tmp_path, rng):
    reflectance = rng.uniform(0.05, 0.5, (4, 20, 20)).astype("f4")
    tiff(tmp_path / "20240101.tif", reflectance)
    tiff(tmp_path / "20240113.tif", (reflectance * 1e4).astype("i2"))
    with pytest.raises(spd.SpdflowError, match="unit"):
        spd.open(tmp_path / "*.tif")


@pytest.mark.parametrize("name", ["flood_2024-03-01_{}_VV.tif", "s1a_33TUL_vv_DES_022_{}txxxxxx.tif"])
def test_the_date_that_tells_the_files_apart_counts(tmp_path, rng, name):
    stack = spd.open([tiff(tmp_path / name.format(day), speckle(rng)[0]) for day in ("20240305", "20240222")])
    assert stack["time"].dt.strftime("%Y%m%d").values.tolist() == ["20240222", "20240305"]


def test_named_bands_meet_a_model_and_a_signature_in_any_order(cube):
    cube = cube.assign_coords(band=["blue", "green", "red", "nir", "swir"])
    model, signature, turned = spd.shrinkage(cube), cube[3, 4], cube.isel(band=[4, 2, 0, 1, 3])
    expected = spd.detect(cube, "ace", signature=signature, background=model)
    np.testing.assert_allclose(spd.detect(turned, "ace", signature=signature, background=model), expected, atol=1e-5)


def test_a_swaths_mask_is_placed_by_its_latitudes(cube):
    rows, columns = np.indices(cube.shape[:2])
    place = {"lat": (("y", "x"), 40 + 0.01 * rows + 0.001 * columns), "lon": (("y", "x"), 8 + 0.01 * columns)}
    cube, mask = cube.assign_coords(place), xr.DataArray(rows + columns < 35, place, ("y", "x"))
    assert same_bits(spd.detect(cube, mask=mask[::-1]), spd.detect(cube, mask=mask))
    with pytest.raises(spd.SpdflowError, match="another swath"):
        spd.detect(cube, mask=mask.assign_coords(lat=mask["lat"] + 1))


def test_coordinates_with_no_crs_and_a_lone_date_reach_a_geotiff(tmp_path, cube):
    cube = cube.assign_coords(y=995.0 - 10 * np.arange(30), x=505.0 + 10 * np.arange(40))
    spd.save(cube.expand_dims(time=[np.datetime64("2024-01-01", "ns")]), tmp_path / "a.tif")
    assert rioxarray.open_rasterio(tmp_path / "a.tif").rio.transform()[:6] == (10, 0, 500, 0, -10, 1000)


def test_change_names_a_date_with_no_data(tmp_path, rng):
    powers = speckle(rng, (4, 60, 60))[0]
    powers[2] = np.nan
    found = spd.change(spd.open([tiff(tmp_path / f"2024010{i + 1}_VV.tif", each) for i, each in enumerate(powers)]))
    assert "2024-01-03" in notes(found)
    assert (found["changed"] > 0).mean() < 0.03
