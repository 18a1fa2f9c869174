"""`detections`: thresholds, patches, outlines, their files and their pictures."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio.features
import scipy.ndimage
import shapely
import xarray as xr
from changes import grounds, judged, patches
from helpers import GRID, ROOT, ragged, seeds
from hypothesis import given
from plumes import plumes_over
from sentinel import field_of

import spdflow as spd

ON_MAP = {"crs": "EPSG:32633", "transform": list(GRID)[:6]}


def square(side=30):
    """Scores with one object of 4 rows and 6 columns, whose peak is at (11, 13)."""
    scores = np.zeros((side, side))
    scores[10:14, 12:18] = 1
    return xr.DataArray(scores, dims=("y", "x"))


@pytest.mark.parametrize("share", [0.008, 0.05])
@pytest.mark.parametrize("name", ["round", "faint", "even", "trailing", "scattered"])
def test_a_plume_does_not_move_the_threshold(rng, share, name):
    scores = rng.normal(size=(300, 300)) + plumes_over(rng, 300, share)[name]
    assert spd.detections(scores).attrs["threshold"] == pytest.approx(3.09, abs=0.2)


def test_nor_that_of_scores_with_one_sign(rng):
    scores = rng.chisquare(10, (300, 300)) + 8 * plumes_over(rng, 300, 0.05)["even"]
    assert spd.detections(scores).attrs["threshold"] == pytest.approx(scipy.stats.chi2.isf(1e-3, 10), rel=0.05)


def test_smooth_noise_is_not_taken_for_plumes(rng):
    scores = scipy.ndimage.gaussian_filter(rng.normal(size=(600, 600)), 3, mode="wrap")
    assert np.mean(scores > spd.detections(scores).attrs["threshold"]) < 0.003


@given(seeds)
def test_outlines_are_valid_and_cover_their_pixels_whatever_the_chunks(seed):
    rng = np.random.default_rng(seed)
    marks = xr.DataArray(rng.random((24, 30)) < rng.uniform(0.1, 0.7), dims=("y", "x"), attrs=ON_MAP)
    table = spd.detections(marks.chunk(dict(zip("yx", ragged(rng, marks.shape), strict=True))))
    labels, count = scipy.ndimage.label(marks, np.ones((3, 3)))
    shapes = zip(table.geometry, labels[table["row"], table["column"]], strict=True)
    assert len(table) == count
    assert table.is_valid.all()
    assert np.array_equal(rasterio.features.rasterize(shapes, marks.shape, transform=GRID), labels)
    assert table["area"].tolist() == (900 * table["pixels"]).tolist()
    pd.testing.assert_frame_equal(table.to_wkt(), spd.detections(marks.T).to_wkt()[table.columns])


def test_areas_in_degrees_and_on_the_ground():
    table = spd.detections(square().assign_attrs(crs="EPSG:4326", transform=[0.01, 0, 20, 0, -0.01, 60]))
    (outline,) = table.geometry
    assert outline.bounds == pytest.approx((20.12, 59.86, 20.18, 59.9))
    assert table["area"][0] == pytest.approx(24e-4)
    assert table["area_m2"][0] == pytest.approx(
        abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(outline)[0]), 1e-4
    )


@pytest.mark.parametrize("west", [20, 179.7])
def test_a_swath_has_places_and_outlines_also_from_its_geotiff(tmp_path, west):
    def degrees(row, column):
        return west + 0.02 * column + 0.005 * row, 60 - 0.01 * row + 0.002 * column + 1e-5 * column**2

    lon, lat = degrees(*np.indices((30, 30)))
    swath = square().assign_coords(lon=(("y", "x"), (lon + 180) % 360 - 180), lat=(("y", "x"), lat))
    spd.save(swath, tmp_path / "swath.tif")
    corners = shapely.Polygon([degrees(*at) for at in [(9.5, 11.5), (9.5, 17.5), (13.5, 17.5), (13.5, 11.5)]])
    for scores in swath, spd.open(tmp_path / "swath.tif"):
        table = spd.detections(scores)
        assert (table["longitude"][0], table["latitude"][0]) == pytest.approx(degrees(10, 12), abs=1e-4)
        assert table.geometry[0].symmetric_difference(corners).area < 0.01 * corners.area
        assert table["area"][0] == pytest.approx(
            abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(corners)[0]), 0.01
        )
    spd.save(table, tmp_path / "objects.geojson")
    written = gpd.read_file(tmp_path / "objects.geojson").geometry[0]
    assert written.geom_type.endswith("Polygon")
    assert written.area == pytest.approx(corners.area, rel=0.01)
    assert max(np.abs(written.bounds)) <= 180


def test_fill_in_a_swaths_coordinates_leaves_its_outlines():
    y, x = np.indices((30, 30))
    lat = np.where((y == 12) | (x >= 17), -9999, 60 - 0.01 * y)
    table = spd.detections(square().assign_coords(lon=(("y", "x"), 0.01 * x), lat=(("y", "x"), lat)))
    assert table.total_bounds == pytest.approx([0.115, 59.865, 0.175, 59.905])


def test_a_plain_mask_follows_the_dims_as_given():
    mask = np.ones((30, 30), bool)
    mask[15:] = False
    assert spd.detections(square().T, mask=mask)["pixels"].tolist() == [12]


@pytest.mark.parametrize(("dates", "looks"), [(6, 7), (6, 4.4), (2, 4.4), (12, 15)])
def test_patches_have_their_date_size_and_area(rng, dates, looks):
    powers, truth = patches(rng, dates, looks)
    size_error, area_error, missed, false = judged(spd.detections(spd.change(field_of(powers))), truth)
    assert size_error < 1
    assert area_error < 0.1
    assert missed == false == 0


def test_a_flood_after_a_milder_change_is_listed(rng):
    powers = rng.gamma(4.4, 1 / 4.4, (12, 100, 100, 2))
    powers[4:] *= 4
    powers[9:11, 20:60, 30:70] /= 20
    table = spd.detections(spd.change(field_of(powers)))
    floods = table[table["size"] < -3]
    assert floods["first"].tolist() == [9]
    assert floods["pixels"].sum() == pytest.approx(1600, rel=0.05)


def test_dikes_in_a_deep_flood_stay_dry(rng):
    is_flooded = np.pad((np.indices((60, 60)) % 10 >= 2).all(axis=0), 20)
    powers = rng.gamma(4.4, 1 / 4.4, (6, 100, 100, 2))
    powers[3:, is_flooded] /= 20
    assert spd.detections(spd.change(field_of(powers)))["pixels"].sum() == pytest.approx(is_flooded.sum(), rel=0.03)


def test_a_change_of_the_weaker_power_is_one_patch(rng):
    powers = [0.1, 0.02] * rng.gamma(4.4, 1 / 4.4, (6, 100, 100, 2))
    powers[3:, 20:80, 20:80, 1] /= 10
    assert spd.detections(spd.change(field_of(powers)))["pixels"][0] == pytest.approx(3600, rel=0.05)


def test_unchanged_ground_gives_no_row(rng, tmp_path):
    table = spd.detections(spd.change(field_of(grounds(rng)[0]).assign_attrs(ON_MAP)))
    assert table.empty
    assert {"date", "size", "area", "longitude", "geometry"} <= set(table)
    for name in "none.gpkg", "none.geojson":
        spd.save(table, tmp_path / name)
        assert gpd.read_file(tmp_path / name).empty
    assert spd.plot(table).axes[0].get_title() == "0 changed patches"


@given(seeds)
def test_patches_that_touch_stay_apart_whatever_the_chunks(seed):
    changes = spd.change(spd.simulate.dates((48, 48), seed=seed)).compute()
    table = spd.detections(changes)
    found = table.head(3).sort_values("first")
    assert found["date"].tolist() == ["2026-04-25", "2026-05-07", "2026-05-19"]
    np.testing.assert_allclose(found["size"], [6, -10, -6], atol=0.5)
    np.testing.assert_allclose(found["pixels"], 576, rtol=0.05)
    chunks = dict(zip("yx", ragged(np.random.default_rng(seed), (48, 48)), strict=True))
    pd.testing.assert_frame_equal(spd.detections(changes.chunk(chunks)).to_wkt(), table.to_wkt())


@pytest.mark.parametrize("name", ["changed", "p_value", "first"])
def test_one_map_of_a_change_gives_its_patches(rng, name):
    changes = spd.change(field_of(patches(rng, side=150, looks=7)[0])).compute()
    np.testing.assert_allclose(spd.detections(changes[name])["pixels"], [400] * 4, rtol=0.1)


def test_a_result_of_the_last_release_has_no_sizes():
    table = spd.detections(spd.change(spd.simulate.dates((48, 48))).drop_vars(["size", "main", "main_size", "power"]))
    assert sorted(table["first"]) == [2, 3, 4]
    assert "size" not in table


@pytest.mark.parametrize("name", ["changes.tif", "changes.img", "changes.nc"])
def test_from_a_saved_change_to_vector_files(cli, name):
    spd.save(spd.change(spd.simulate.dates((48, 48)).assign_attrs(ON_MAP)), name)
    for output in "patches.gpkg", "patches.geojson", "patches.csv", "patches.png":
        assert "2026-05-07" in cli("detections", name, output)
    native, degrees = gpd.read_file("patches.gpkg"), gpd.read_file("patches.geojson")
    assert (native.crs.to_epsg(), degrees.crs.to_epsg()) == (32633, 4326)
    assert native.total_bounds.tolist() == [600_000, 5_000_000 - 1440, 601_440, 5_000_000]
    np.testing.assert_allclose(degrees.to_crs(32633).geometry.area, native["area"], rtol=1e-4)
    assert degrees.contains(gpd.GeoSeries.from_xy(degrees["longitude"], degrees["latitude"], crs=4326)).all()
    assert list(pd.read_csv("patches.csv")) == list(native)[:-1]
    assert "exists" in cli.refuses("detections", name, "patches.gpkg")


def test_text_stays_text_and_a_table_with_no_outlines_is_refused(tmp_path):
    table = spd.detections(square()).assign(remark='=1+1, "é"')
    spd.save(table, tmp_path / "objects.geojson")
    assert json.loads((tmp_path / "objects.geojson").read_bytes())["features"][0]["properties"]["remark"] == '=1+1, "é"'
    with pytest.raises(spd.SpdflowError, match="no outlines"):
        spd.save(table.drop(columns="geometry"), tmp_path / "other.gpkg")
    assert not (tmp_path / "other.gpkg").exists()


def colors_round(figure, x, y):
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba()).astype(int)
    column, row = figure.axes[0].transData.transform((x, y)).astype(int)
    return pixels[-row - 30 : -row + 30, column - 30 : column + 30, :3].reshape(-1, 3)


@pytest.mark.parametrize("is_table", [False, True])
def test_a_rise_is_warm_a_drop_cool_and_the_rest_gray(is_table):
    dates = spd.simulate.dates((48, 48)).assign_attrs(ON_MAP)
    changes = spd.change(dates)
    figure = spd.plot(spd.detections(changes), over=dates) if is_table else spd.plot(changes)
    same, rise, drop = (colors_round(figure, *GRID * at) for at in [(8, 8), (32, 8), (8, 32)])
    assert np.median(np.ptp(same, axis=1)) == 0
    assert np.median(rise[:, 0] - rise[:, 2]) > 80
    assert np.median(drop[:, 2] - drop[:, 0]) > 80
    assert {"Rise, 2026-04-25", "Drop, 2026-05-19"} <= {text.get_text() for text in figure.axes[0].get_legend().texts}


def test_the_pipeline_for_gas_ends_in_a_plume_with_its_amount(cli):
    cli("run", ROOT / "pipelines/gas.toml", "--output-dir", ".")
    truth = float(spd.simulate.plume((200, 128))["amount"].sum())
    assert 0.5 * truth < gpd.read_file("plumes.geojson")["amount"][0] < truth
    assert "Give your own" in cli.refuses("run", ROOT / "pipelines/gas.toml", "--input", "amount.tif")
