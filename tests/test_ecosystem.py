"""Arrays from odc-stac, stackstac and rioxarray, and our results as odc-geo and rioxarray read and edit them."""

import datetime

import numpy as np
import odc.geo.xr
import odc.stac
import pyproj
import pystac
import pytest
import rasterio
import rioxarray
import stackstac
import xarray as xr
from helpers import GRID, decibels, moved, same_bits, speckle, tiff
from rasterio.control import GroundControlPoint

import spdflow as spd

POWERS = speckle(np.random.default_rng(0), (3, 40, 30))
POWERS[:, :, 3:6, 4:7] = np.nan
FIELD = np.moveaxis(POWERS, 0, -1)
ROTATED = GRID * rasterio.Affine.rotation(30)


@pytest.fixture(autouse=True)
def gdal_as_it_was():
    """stackstac leaves GDAL unable to list a folder."""
    yield
    rasterio.env.set_gdal_config("GDAL_DISABLE_READDIR_ON_OPEN", False)


def test_sidecars_count_after_stackstac(tmp_path):
    valid = POWERS[0, 0] > 0.1
    path = tiff(tmp_path / "a.tif", POWERS[0, 0])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(valid)
    rasterio.env.set_gdal_config("GDAL_DISABLE_READDIR_ON_OPEN", "EMPTY_DIR")
    spd.save(spd.open(tmp_path / "a.tif"), tmp_path / "b.img")
    image = spd.open(tmp_path / "b.img")
    assert np.array_equal(image.notnull(), valid)
    assert image.odc.geobox.affine == GRID


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    """A static catalog of three passes, each in two slices that are 25 s apart."""
    folder = tmp_path_factory.mktemp("catalog")
    catalog = pystac.Catalog("rtc", "Three passes")
    for date, top in np.ndindex(3, 2):
        time = datetime.datetime(2024, 1, 1 + 12 * date, 5, 30, 25 * top, tzinfo=datetime.UTC)
        grid = moved(0, 20 * top)
        bounds = rasterio.transform.array_bounds(20, 30, grid)
        outline = odc.geo.geom.box(*bounds, "EPSG:32633").to_crs("EPSG:4326")
        properties = {"proj:epsg": 32633, "proj:shape": [20, 30], "proj:transform": list(grid)[:6]}
        properties |= {"sar:polarizations": ["VV", "VH"], "s1:slice": top, "processing:software": {"rtc": "1"}}
        item = pystac.Item(f"s{date}{top}", outline.json, list(outline.boundingbox), time, properties)
        item.stac_extensions = [
            f"https://stac-extensions.github.io/{name}/v1.1.0/schema.json" for name in ("projection", "raster")
        ]
        for name, power in zip(["vv", "vh"], POWERS[:, date, 20 * top : 20 * top + 20], strict=True):
            path = tiff(folder / f"{item.id}{name}.tif", np.nan_to_num(power, nan=-32768), grid, nodata=-32768)
            bands = {"raster:bands": [{"nodata": -32768, "data_type": "float32"}]}
            item.add_asset(name, pystac.Asset(str(path), None, None, pystac.MediaType.GEOTIFF, ["data"], bands))
        catalog.add_item(item)
    catalog.normalize_and_save(str(folder), pystac.CatalogType.SELF_CONTAINED)
    return list(pystac.Catalog.from_file(str(folder / "catalog.json")).get_items(recursive=True))


def stacked(items, **options):
    bounds = rasterio.transform.array_bounds(40, 30, GRID)
    return stackstac.stack(items, epsg=32633, resolution=30, bounds=bounds, snap_bounds=False, **options)


LOADERS = {
    "odc-stac": lambda items: odc.stac.load(items, chunks={"x": 16, "y": 16}),
    "odc-stac, by day and in memory": lambda items: odc.stac.load(items, groupby="solar_day"),
    "odc-stac, in dB": lambda items: decibels(odc.stac.load(items, chunks={}).where(lambda bands: bands > 0)),
    "odc-stac, as an array": lambda items: odc.stac.load(items, chunks={}).where(lambda b: b > 0).to_dataarray("band"),
    "stackstac": stacked,
    "stackstac, with centers": lambda items: stacked(items, xy_coords="center"),
    "stackstac, with no coordinates": lambda items: stacked(items, xy_coords=False),
    "stackstac, latest first": lambda items: stacked(items, sortby_date="desc"),
    "stackstac, as a dataset": lambda items: stacked(items).to_dataset("band"),
    "stackstac, through rioxarray": lambda items: stacked(items).rio.write_crs(32633),
}


def place_in_gdal(obj, path):
    spd.save(obj, path, overwrite=True)
    with rasterio.open(path) as file:
        return file.transform, file.crs.to_epsg()


@pytest.mark.parametrize("loader", LOADERS)
def test_a_catalog_is_one_stack_of_two_powers(tmp_path, items, loader):
    loaded = LOADERS[loader](items)
    stack = spd.open(loaded)
    assert (stack.dims, stack.attrs["channels"]) == (("time", "y", "x", "element"), "VV VH")
    np.testing.assert_allclose(stack, FIELD, rtol=1e-5)
    expected = spd.smooth(
        spd.from_matrices(FIELD[..., None] * np.eye(2), kind="radar-power"), window=3, dims=["y", "x"]
    )
    filtered = spd.smooth(loaded, window=3)
    np.testing.assert_allclose(filtered, expected, rtol=1e-4)
    assert "by the values" in " ".join(filtered.attrs["notes"])
    assert filtered.odc.geobox.affine == filtered.rio.transform() == GRID
    filtered.to_netcdf(tmp_path / "plain.nc")
    changes = spd.change(loaded)
    assert changes["changed"].mean() < 0.03
    for name in "a.tif", "a.nc":
        assert place_in_gdal(changes if name == "a.tif" else changes["p_value"], tmp_path / name) == (GRID, 32633)


@pytest.mark.parametrize("loader", ["odc-stac", "stackstac"])
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_catalog_that_was_saved_is_the_same_stack(cli, items, loader, suffix):
    loaded = LOADERS[loader](items)
    spd.save(loaded, f"ours{suffix}")
    cli("smooth", f"ours{suffix}", "smooth.zarr", "--window", "3")
    np.testing.assert_allclose(spd.open("smooth.zarr"), spd.smooth(loaded, window=3), rtol=1e-6)
    if loader == "odc-stac":
        loaded.to_netcdf("theirs.nc") if suffix == ".nc" else loaded.to_zarr("theirs.zarr", consolidated=False)
        assert same_bits(spd.open(f"theirs{suffix}"), FIELD)
        assert spd.open(f"theirs{suffix}").odc.geobox == loaded.odc.geobox


@pytest.mark.parametrize("step", [1, 2, 3])
def test_stackstacs_corners_are_known_after_a_crop(tmp_path, items, step):
    crop = stacked(items)[0, :, 6::step, 3::step]
    transform, _ = place_in_gdal(crop, tmp_path / "a.tif")
    assert transform * (0.5, 0.5) == GRID * (3.5, 6.5)
    assert transform.a == 30 * step


def test_every_verb_on_images_takes_a_dataset(items):
    bands = odc.stac.load(items, chunks={}, groupby="solar_day")
    stack, cube = spd.open(bands), spd.open(bands, kind="cube")
    labels = spd.simulate.quadrants((40, 30)).values
    for same, calls in [
        (stack, [spd.features, spd.average, lambda a: spd.multilook(a, 2), lambda a: spd.distance(a, stack[0] * 2)]),
        (stack, [lambda a: spd.cluster(a, 2)["labels"], lambda a: spd.classify(a, labels)["labels"]]),
        (cube, [spd.detect, spd.whiten, lambda a: spd.components(a, 1), lambda a: spd.covariance(a, window=3)]),
    ]:
        for call in calls:
            xr.testing.assert_allclose(call(bands), call(same))
    assert spd.distance(stack, bands).max() < 1e-3
    assert spd.statistics(bands, by=labels)["count"].sum() == np.isfinite(POWERS).sum()
    assert "VV magenta" in spd.plot(bands).axes[0].get_title()


def test_an_object_takes_the_options_of_a_file():
    counts = xr.Dataset({"VH": (("y", "x"), np.uint16([[2, 9]])), "vv": (("y", "x"), np.uint16([[3, 9]]))})
    with pytest.raises(spd.SpdflowError, match="kind"):
        spd.smooth(counts)
    np.testing.assert_array_equal(spd.open(counts, kind="radar-amplitude", nodata=9), [[[9, 4], [np.nan] * 2]])
    assert spd.open(counts, variable="vh", chunks=1).chunks == ((1,), (1, 1))
    cube = xr.DataArray(np.ones((3, 4, 5)), {"wl": [400.0, 500, 600]}, ("wl", "y", "x"))
    assert spd.open(cube, wavelengths=(450, 700))["wavelength"].values.tolist() == [500, 600]
    assert spd.open([cube, cube * 2], dim="visit").sum(["y", "x", "band"]).values.tolist() == [60, 120]


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"mask_and_scale": True, "chunks": 16}])
def test_what_rioxarray_opens_is_what_we_open(tmp_path, options):
    stored = np.nan_to_num(POWERS[:, 0], nan=-9999)
    paths = [
        tiff(tmp_path / "a_VV.tif", stored[0], ROTATED, nodata=-9999),
        tiff(tmp_path / "pair.tif", stored, names=["VV", "VH"], nodata=-9999),
        tiff(tmp_path / "cube.tif", np.int16(stored * 1e3), nodata=-15576, scale=1 if "masked" in options else 1e-3),
    ]
    for path in paths:
        theirs, ours = spd.open(rioxarray.open_rasterio(path, **options)), spd.open(path)
        np.testing.assert_allclose(theirs.transpose(*ours.dims), ours, rtol=1e-6)
        assert theirs.odc.geobox == ours.odc.geobox
    with pytest.raises(FileExistsError, match="input"):
        spd.save(spd.detect(rioxarray.open_rasterio(path, **options)), path, overwrite=True)


@pytest.mark.parametrize("grid", [GRID, ROTATED, rasterio.Affine(1e-4, 0, 15.00003, 0, -1e-4, 45.1)])
def test_rio_and_odc_read_our_results(tmp_path, grid):
    code = 4326 if grid.a < 1 else 32633
    field = spd.open(tiff(tmp_path / "a.tif", POWERS[:, 0], grid, f"EPSG:{code}", ["VV", "VH"]))
    spd.save(spd.cluster(field, 2), tmp_path / "a.zarr")
    for result, expected in [
        (spd.smooth(field), grid),
        (spd.features(field), grid),
        (xr.open_zarr(tmp_path / "a.zarr")["labels"], grid),
        (spd.multilook(field[4:, 6:], (4, 3)), grid * rasterio.Affine(3, 0, 6, 0, 4, 4)),
    ]:
        assert (result.rio.crs.to_epsg(), result.odc.crs.epsg) == (code, code)
        for found in result.rio.transform(), result.odc.geobox.affine, rasterio.Affine(*result.attrs["transform"]):
            assert found.almost_equals(expected, 1e-6 * grid.a)
    cut = spd.smooth(field[4:, 6:], window=3)
    assert cut.odc.geobox.affine.almost_equals(grid * rasterio.Affine.translation(6, 4), 1e-6 * grid.a)
    assert (cut - field).shape == cut.shape


EDITS = {
    "odc.assign_crs": lambda a: a.odc.assign_crs(32634),
    "rio.write_crs": lambda a: a.rio.write_crs(32634),
    "odc.reproject": lambda a: a.odc.reproject(4326),
    "rio.reproject": lambda a: a.rio.reproject(3857),
    "odc.reproject, coarser": lambda a: a.odc.reproject(a.odc.geobox.zoom_out(2)),
    "rio.isel_window": lambda a: a.rio.isel_window(rasterio.windows.Window(3, 5, 20, 20)),
}


@pytest.mark.parametrize("grid", [GRID, ROTATED])
@pytest.mark.parametrize("edit", EDITS)
def test_their_edits_are_honored(tmp_path, rng, grid, edit):
    if (grid, edit) == (ROTATED, "rio.reproject"):
        pytest.skip("rioxarray misplaces a rotated image, even one that it opened itself")
    scores = rng.normal(size=(40, 30)).astype("f4")
    scores[21:23, 11:13] = 50
    edited = EDITS[edit](spd.open(tiff(tmp_path / "a.tif", scores, grid, nodata=np.nan)))
    # odc-geo forgets a rotation with the old CRS.
    expected = grid if edit == "odc.assign_crs" else edited.rio.transform()
    for name in "b.tif", "b.nc", "b.zarr":
        spd.save(edited, tmp_path / name)
        transform, code = place_in_gdal(spd.open(tmp_path / name), tmp_path / "c.tif")
        assert transform.almost_equals(expected, 1e-6 * abs(expected.a))
        assert code == edited.rio.crs.to_epsg()
    found = spd.detections(edited, false_alarm=0.02).iloc[0]
    to_degrees = pyproj.Transformer.from_crs(32634 if "crs" in edit else 32633, 4326, always_xy=True)
    assert (found["longitude"], found["latitude"]) == pytest.approx(to_degrees.transform(*grid * (12, 22)), abs=1.3e-3)


def test_the_attributes_can_still_be_set(tmp_path):
    image = spd.open(tiff(tmp_path / "a.tif", POWERS[0, 0]))
    assert place_in_gdal(image.assign_attrs(crs="EPSG:32634"), tmp_path / "b.tif") == (GRID, 32634)
    for coords in {}, {"y": range(40), "x": range(30)}:
        bare = xr.DataArray(POWERS[0, 0], coords, ("y", "x"), attrs={"crs": 32633, "transform": GRID})
        assert place_in_gdal(bare, tmp_path / "b.tif") == (GRID, 32633)


def test_control_points_go_through_rioxarray(tmp_path):
    points = [GroundControlPoint(r, c, 10 + c / 8, 50 - r / 8) for r in (0, 40) for c in (0, 30)]
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 30, 40, 2, "EPSG:4326", dtype=np.float32, gcps=points) as file:
        file.write(POWERS[:, 0])
    for cube in spd.open(tmp_path / "a.tif"), rioxarray.open_rasterio(tmp_path / "a.tif"):
        scores = spd.detect(cube)
        assert [(p.row, p.col, p.x, p.y) for p in scores.rio.get_gcps()] == [(p.row, p.col, p.x, p.y) for p in points]
        assert scores[8:].odc.geobox.pix2wld(0, 0) == pytest.approx((10, 49))


def test_a_map_is_placed_by_its_own_grid_or_refused(tmp_path):
    field = spd.open(tiff(tmp_path / "a.tif", POWERS[:, 0, 10:], names=["VV", "VH"]))
    ones = np.ones((50, 10), "u1")
    for mask in (path := tiff(tmp_path / "m.tif", ones, moved(25, -5))), spd.open(path).compute():
        found = spd.features(field, mask=mask)["span"].notnull()
        assert np.array_equal(found, np.broadcast_to(np.arange(30) >= 25, (30, 30)))
    for options, cause in [({"crs": "EPSG:32634"}, "another CRS"), ({"transform": moved(30, 0)}, "does not overlap")]:
        with pytest.raises(spd.SpdflowError, match=cause):
            spd.classify(field, tiff(tmp_path / "labels.tif", ones, **options))
    with pytest.raises(spd.SpdflowError, match="another CRS"):
        spd.distance(field, field.odc.assign_crs(32634))
