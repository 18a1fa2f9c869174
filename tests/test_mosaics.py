"""Tiles, slices and bursts open as one image, and passes as dates."""

import numpy as np
import pytest
import rasterio
import rasterio.merge
from helpers import GRID, moved, ragged, same_bits, seeds, speckle, tiff
from hypothesis import given

import spdflow as spd


def days(stack):
    return stack["time"].values.astype("M8[D]").astype(str).tolist()


@given(seeds)
def test_tiles_in_any_order_and_chunks_give_the_scene(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("tiles")
    scene = rng.integers(1, 999, (3, 20, 24)).astype("i2")
    expected, paths = np.full(scene.shape, np.nan, "f4"), []
    for top, left in [(0, 0), (12, 14), *{(2 * rng.integers(1, 6), rng.integers(1, 14)) for _ in range(3)}]:
        box = np.s_[:, top : top + 8, left : left + 10]
        tile, grid = scene[box].copy(), moved(left, top)
        tile[:, -1] = -1  # A border that is missing must not hide a neighbor.
        expected[box][:, :-1] = tile[:, :-1]
        if rng.random() < 0.3 and (top, left) != (0, 0):
            tile, grid = tile[:, :, ::-1], grid * rasterio.Affine(-1, 0, 10, 0, 1, 0)
        paths.append(tiff(folder / f"{rng.integers(1e9):x}.tif", tile, grid, nodata=-1))
    mosaic = spd.open(rng.permutation(paths).tolist(), chunks=ragged(rng, (20, 24)))
    np.testing.assert_array_equal(mosaic.transpose("band", ...), expected)
    np.testing.assert_array_equal(mosaic[..., 1], expected[1])
    assert mosaic.attrs["transform"] == list(GRID)[:6]


def test_potsdams_tiles_are_what_gdal_merges(data, no_compute):
    paths = sorted((data / "hyperspectral/potsdam/tiles").glob("*.tif"))
    merged, transform = rasterio.merge.merge(paths, masked=True)
    with rasterio.open(paths[0]) as file:
        expected = (merged.transpose(1, 2, 0) * np.array(file.scales) + file.offsets).filled(np.nan)
    with no_compute(values=2 * expected.size):
        mosaic = spd.open(data / "hyperspectral/potsdam/tiles/*.tif")
    np.testing.assert_allclose(mosaic, expected, rtol=1e-6)
    assert mosaic.attrs["transform"] == pytest.approx(list(transform)[:6])
    assert mosaic["wavelength"].size == expected.shape[-1]


@pytest.mark.parametrize("shared", [0, 4, 16])
@pytest.mark.parametrize("starts", [("053000", "053025"), ("235958", "000001")])
def test_slices_of_one_pass_are_one_date(tmp_path, rng, shared, starts):
    scenes = speckle(rng, (3, 40, 30))
    for date, day in enumerate([1, 13, 25]):
        for channel, scene in zip(["VV", "VH"], scenes[:, date], strict=True):
            later = scene[20 - shared :].copy()
            later[:shared] = later[:shared, ::-1]  # A burst has speckle of its own.
            tiff(tmp_path / f"z_202001{day:02}T{starts[0]}_{channel}.tif", scene[:20])
            next_day = day + (starts[1] < starts[0])
            tiff(tmp_path / f"a_202001{next_day:02}T{starts[1]}_{channel}.tif", later, moved(0, 20 - shared))
    for options in {}, {"dim": "time"}:
        stack = spd.open(tmp_path / "*.tif", **options)
        assert days(stack) == ["2020-01-01", "2020-01-13", "2020-01-25"]
        assert same_bits(stack, np.moveaxis(scenes, 0, -1))
    assert spd.change(stack)["changed"].mean() < 0.03


def test_two_passes_of_one_day_are_two_dates(tmp_path, rng):
    for time, power in zip(["053000", "171000"], speckle(rng), strict=True):
        tiff(tmp_path / f"20200101T{time}_VV.tif", power)
    assert spd.open(tmp_path).sizes["time"] == 2


@pytest.mark.parametrize("shift", [0, 3])
def test_two_images_of_one_place_are_no_tiles(cli, tmp_path, rng, shift):
    for name, offset in ("a.tif", 0), ("b.tif", shift):
        tiff(tmp_path / name, speckle(rng), moved(offset, 0))
    with pytest.raises(spd.SpdflowError, match="same pixels.*give dim"):
        spd.open("*.tif")
    tiff(tmp_path / "zones/all.tif", np.ones((30, 40), "u1"))
    assert "4 rows" in cli("statistics", "*.tif", "table.csv", "--by", "zones/all.tif")


def test_a_command_that_stacks_files_still_mosaics_tiles(cli, tmp_path, rng):
    for name, left in ("a.tif", 0), ("b.tif", 40):
        tiff(tmp_path / name, speckle(rng), moved(left, 0))
    tiff(tmp_path / "zones/all.tif", np.ones((30, 80), "u1"))
    said = cli("statistics", "*.tif", "table.csv", "--by", "zones/all.tif")
    assert "Mosaicked 2 files" in said
    assert "2400" in said


def test_tiles_that_do_not_go_together_are_named(tmp_path, rng):
    first = tiff(tmp_path / "a.tif", speckle(rng), names=["red", "nir"])
    for options, cause in [
        ({"names": ["nir", "red"], "transform": moved(40, 0)}, "coordinate band differs"),
        ({"crs": "EPSG:32634", "transform": moved(40, 0)}, "another CRS"),
        ({"transform": moved(9000, 9000)}, "too far apart"),
    ]:
        with pytest.raises(spd.SpdflowError, match=cause) as refusal:
            spd.open([first, tiff(tmp_path / "b.tif", speckle(rng), **options)])
        assert "b.tif" in str(refusal.value)


def test_a_date_with_no_vh_is_named_and_missing(tmp_path, rng):
    scenes = speckle(rng, (3, 30, 40))
    for channel, dates in zip(["VV", "VH"], scenes, strict=True):
        for day, power in enumerate(dates, 1):
            tiff(tmp_path / f"2024010{day}_{channel}.tif", power)
    (tmp_path / "20240102_VH.tif").unlink()
    scenes[1, 1] = np.nan
    stack = spd.open(tmp_path)
    np.testing.assert_array_equal(stack, np.moveaxis(scenes, 0, -1))
    assert "20240102_VV.tif" in " ".join(stack.attrs["notes"])


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["04-03-2024", "28-01-2024", "09-02-2024"], ["2024-01-28", "2024-02-09", "2024-03-04"]),
        (["03.04.2024", "1.28.2024", "2.9.2024"], ["2024-01-28", "2024-02-09", "2024-03-04"]),
        (["4 March 2024", "Jan 28, 2024", "2024-2-9"], ["2024-01-28", "2024-02-09", "2024-03-04"]),
        (["04-03-2024", "02-01-2024", "09-02-2024"], "the day from the month"),
        (["04-03-24", "28-01-24", "09-02-24"], "the day from the year"),
    ],
)
def test_dates_as_people_spell_them(tmp_path, rng, spellings, expected):
    powers = speckle(rng, (3, 6, 6))[0]
    for spelling, power in zip(spellings, powers, strict=True):
        tiff(tmp_path / f"field_{spelling}_VV.tif", power)
    if isinstance(expected, str):
        with pytest.raises(spd.SpdflowError, match=expected):
            spd.open(tmp_path, dim="time")
    else:
        assert days(stack := spd.open(tmp_path, dim="time")) == expected
        assert same_bits(stack[..., 0], powers[[1, 2, 0]])


def test_a_headers_time_goes_before_the_names(tmp_path, rng):
    powers = speckle(rng, (3, 6, 7))[0]
    for name, day, power in zip(["before", "during", "after"], [1, 13, 25], powers, strict=True):
        power.tofile(tmp_path / f"{name}_VV.img")
        header = f"ENVI\nsamples = 7\nlines = 6\ndata type = 4\nacquisition time = 2024-01-{day:02}T05:30:00Z\n"
        (tmp_path / f"{name}_VV.hdr").write_text(header)
    assert same_bits(spd.open(tmp_path / "*.img", dim="time")[..., 0], powers)


def test_files_with_no_dates_keep_their_order_and_say_so(tmp_path, rng):
    paths = [tiff(tmp_path / f"{name}_VV.tif", speckle(rng)[0]) for name in ("before", "after")]
    assert "the order is as given: before, after" in " ".join(spd.open(paths, dim="time").attrs["notes"])
