"""Zarr and NetCDF, which hold everything, and .npy."""

import json
import re
import warnings

import dask
import numpy as np
import oracles
import pytest
import rasterio
import xarray as xr
from helpers import GRID, ROOT, assert_identical, matrices, ragged, unsigned

import spdflow as spd


def examples():
    """One of each type of thing that users store."""
    field = spd.covariance(spd.simulate.radar((12, 10)), window=3).assign_coords(y=np.arange(12) * -30.0)
    cube, labels = spd.simulate.spectra((12, 10), 5), spd.simulate.quadrants((12, 10))
    return {
        "field": field.assign_attrs(crs="EPSG:32611", note="=1+1, naïve"),
        "tensors": spd.simulate.tensors((4, 5, 3)),
        "cube": cube.transpose("band", ...).rename("radiance"),
        "channels": spd.simulate.radar((6, 7)),
        "labels": labels,
        "mask": labels > 2,
        "classes": spd.classify(field, labels, truth=labels),
        "features": spd.features(field),
        "library": spd.shrinkage(cube, "standardized", by=np.array(["soil", "água"])[labels.values % 2]),
        "estimate": spd.shrinkage(cube),
        "series": field.expand_dims(time=np.array(["2020-01-01", "2021-06-01"], "M8[ns]")).assign_coords(
            lat=(("y", "x"), np.arange(120.0).reshape(12, 10))
        ),
    }


@pytest.fixture(scope="module")
def objects():
    return examples()


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
@pytest.mark.parametrize(
    "name",
    ["field", "tensors", "cube", "channels", "labels", "mask", "classes", "features", "library", "estimate", "series"],
)
def test_what_was_saved_comes_back(tmp_path, objects, name, suffix):
    spd.save(objects[name], tmp_path / f"a{suffix}")
    spd.save(spd.open(tmp_path / f"a{suffix}", chunks=4), tmp_path / f"b{suffix}")
    assert_identical(spd.open(tmp_path / f"b{suffix}"), objects[name])


@pytest.mark.parametrize("path", sorted((ROOT / "tests/stores").glob("format*")), ids=lambda path: path.name)
def test_stores_of_every_format_open_whole(tmp_path, objects, path):
    """Each was written by the release that had its format, and must never be written again."""
    stored, expected = unsigned(spd.open(path)), objects[path.stem.partition("-")[2]]
    if "target" in expected.attrs:  # It was the default then, so the store's record does not name it.
        expected = expected.assign_attrs(
            provenance=re.sub(r'"target": ?"standardized", ?', "", expected.attrs["provenance"])
        )
    xr.testing.assert_allclose(stored, expected, rtol=1e-4, atol=1e-6)
    assert stored.attrs.keys() == expected.attrs.keys()
    assert all(stored.attrs[key] == value for key, value in expected.attrs.items() if key != "provenance")
    assert json.loads(stored.attrs.get("provenance", "{}")).get("steps") == json.loads(
        expected.attrs.get("provenance", "{}")
    ).get("steps")
    stored.to_netcdf(tmp_path / "again.nc")


@pytest.mark.parametrize("path", sorted((ROOT / "tests/stores").glob("placed*")), ids=lambda path: path.name)
def test_stores_keep_their_place_and_their_holes(tmp_path, path):
    """Each holds rows 1 to 3 and columns 2 to 5 of a GeoTIFF whose pixels count up, and in which 15 is no data."""
    grid = GRID * rasterio.Affine.rotation(30 if "rotated" in path.name else 0) * rasterio.Affine.translation(2, 1)
    expected = np.arange(24.0).reshape(4, 6)[1:, 2:]
    stored = spd.open(path)
    np.testing.assert_array_equal(stored, np.where(expected == 15, np.nan, expected))
    spd.save(stored[1:, 1:], tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.crs.to_epsg() == 32633
        assert file.transform.almost_equals(grid * rasterio.Affine.translation(1, 1))


def test_plain_xarray_reads_a_store_and_opening_is_lazy(tmp_path, objects, no_compute):
    field = objects["field"].where(objects["labels"] > 1, 0)
    spd.save(field, tmp_path / "a.zarr")
    with warnings.catch_warnings(action="error"):
        theirs = xr.open_zarr(tmp_path / "a.zarr")
    xr.testing.assert_equal(theirs["data"], field)
    assert theirs.attrs["spdflow"]["format_version"] == 3
    with no_compute():
        assert spd.open(tmp_path / "a.zarr").chunks


def test_ragged_chunks_are_written_whole_by_processes(tmp_path, rng, client):
    field = spd.from_matrices(oracles.wishart(rng, (37, 29), 2, 4), chunks=ragged(rng, (37, 29)))
    for name in "a.zarr", "a.npy", "a.tif", "a.bil":
        with dask.config.set(scheduler=client):
            spd.save(field, tmp_path / name)
        assert np.array_equal(spd.open(tmp_path / name), field)


def test_slices_of_an_opened_file(tmp_path, rng):
    values = rng.normal(size=(9, 8, 3))
    np.save(tmp_path / "a.npy", np.asfortranarray(values))
    for key in np.s_[2], np.s_[::-2, 1:7:3], np.s_[-1, :, -1], np.s_[3:3], np.s_[[4, 1]]:
        assert np.array_equal(spd.open(tmp_path / "a.npy", chunks=4)[key], values[key])


def test_another_programs_cube_is_decoded_and_its_packing_not_inherited(tmp_path, rng):
    cube = xr.DataArray(
        rng.uniform(size=(4, 5, 6)), {"wavelength": np.arange(4) * 100.0 + 400}, ("wavelength", "y", "x"), "rfl"
    )
    encoding = {"rfl": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -1}}
    cube.to_dataset().to_zarr(tmp_path / "a.zarr", encoding=encoding, zarr_format=2)
    cube.to_dataset().to_netcdf(tmp_path / "a.nc", encoding=encoding, engine="h5netcdf")
    for name in "a.zarr", "a.nc":
        opened = spd.open(tmp_path / name)
        assert opened.dims == ("band", "y", "x")
        assert opened["wavelength"].values.tolist() == [400, 500, 600, 700]
        np.testing.assert_allclose(opened, cube, atol=0.006)
        spd.save(opened.copy(data=opened.data / 1000), tmp_path / f"{name}.zarr")
        assert np.array_equal(spd.open(tmp_path / f"{name}.zarr"), opened / 1000)


@pytest.mark.parametrize("damage", ["flip", "cut", "lose"])
def test_a_damaged_chunk_is_noticed(cli, tmp_path, objects, damage):
    spd.save(objects["field"].chunk(y=4), "a.zarr")
    assert "match their checksums" in cli("verify", "a.zarr")
    chunk = tmp_path / "a.zarr/data/c/1/0/0"
    content = chunk.read_bytes()
    chunk.unlink() if damage == "lose" else chunk.write_bytes(
        content[:-9] + (bytes([content[-9] ^ 1]) + content[-8:]) * (damage == "flip")
    )
    assert "data/c/1/0/0" in cli.refuses("verify", "a.zarr")
    assert "Cannot read" in cli.refuses("smooth", "a.zarr", "b.zarr", "--window", "3")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zarr"]


def test_a_newer_format_is_refused(tmp_path, objects):
    spd.save(objects["labels"], tmp_path / "a.zarr")
    root = json.loads((tmp_path / "a.zarr/zarr.json").read_text())
    root["attributes"]["spdflow"]["format_version"] = 99
    (tmp_path / "a.zarr/zarr.json").write_text(json.dumps(root))
    with pytest.raises(spd.SpdflowError, match="version 99"):
        spd.open(tmp_path / "a.zarr")


def test_npy_holds_whole_matrices(tmp_path, objects):
    spd.save(objects["field"], tmp_path / "a.npy")
    assert np.array_equal(np.load(tmp_path / "a.npy"), matrices(objects["field"]))
