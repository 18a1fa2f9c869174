"""What cannot fit is refused at once, and what can is cut to fit, with the same results."""

import re

import numpy as np
import pytest
import xarray as xr
from helpers import same_bits

import spdflow as spd
from spdflow.blocks import budget, reduction
from spdflow.blocks.run import running
from spdflow.io.formats import raw


@pytest.mark.parametrize("verb", ["shrinkage --by", "classify --training"])
@pytest.mark.parametrize("more", [[], ["--dry-run"]])
def test_too_many_classes_are_refused_with_the_memory_that_they_need(cli, verb, more):
    spd.save(spd.simulate.spectra((20, 20), 425), "cube.img")
    np.save("labels.npy", np.arange(400).reshape(20, 20) % 200 + 1)
    name, option = verb.split()
    said = cli.refuses(name, "cube.img", "out.zarr", option, "labels.npy", "--memory-limit", "500MB", *more)
    assert "the limit is 500 MB" in said
    assert int(re.search(r"up to ([\d,]+) MB", said)[1].replace(",", "")) > 200 * 425**2 * 8 / 1e6


@pytest.mark.parametrize("stored", [(200, 200, 100), (200, 200, 1)])
def test_a_stores_own_chunks_are_split_if_they_do_not_fit(tmp_path, stored):
    cube = spd.simulate.spectra((200, 200), 100).compute()
    encoding = {"data": {"chunks": stored}}
    xr.Dataset({"data": (cube.dims, cube.values)}).to_zarr(tmp_path / "a.zarr", encoding=encoding, consolidated=False)
    assert spd.open(tmp_path / "a.zarr").data.npartitions == 1
    with running(memory_limit=400e6):
        opened = spd.open(tmp_path / "a.zarr")
        assert opened.data.npartitions > 1
        np.testing.assert_allclose(spd.shrinkage(opened)["covariance"], np.cov(cube.values.reshape(-1, 100).T))


def test_a_containers_limit_counts(monkeypatch):
    monkeypatch.setattr(budget, "machine_memory", lambda: 400e6)
    with pytest.raises(spd.SpdflowError, match="the limit is 400 MB"):
        spd.cluster(spd.simulate.spectra((30, 30), 425), 50)


def test_a_large_scene_is_clustered_in_a_few_passes_whatever_its_chunks():
    field = spd.covariance(spd.simulate.radar((450, 450)), window=3).compute()
    found, other = (spd.cluster(field.chunk(chunks), 6) for chunks in ({}, {"y": 100, "x": 170}))
    assert found.sizes["iteration"] <= 4
    assert same_bits(found["labels"], other["labels"])
    slow = spd.cluster(field, 6, max_iter=4)
    for _ in range(4):
        slow = spd.cluster(field, 6, init=slow, max_iter=4)
    assert found["objective"][-1] < 1.001 * slow["objective"][-1]


@pytest.mark.parametrize("suffix", ["zarr", "tif", "img", "npy", "nc"])
def test_from_a_file_each_tile_is_one_task(cli, monkeypatch, suffix):
    place = {"crs": "EPSG:32633", "transform": [30, 0, 500_000, 0, -30, 0]}
    spd.save(spd.simulate.spectra((40, 40), 12).compute().assign_attrs(place), f"cube.{suffix}")
    monkeypatch.setattr(reduction, "_by_graph", lambda *_: pytest.fail("It went by Dask's graph."))
    for words in "covariance --window 5 --components 3", "detect --window 7", "whiten", "cluster -k 2 --context":
        verb, *options = words.split()
        cli(verb, f"cube.{suffix}", f"{verb}.zarr", *options, "--chunks", "16")
    cli("smooth", "covariance.zarr", f"smooth.{suffix}", "--chunks", "16")


@pytest.mark.parametrize("suffix", ["img", "npy"])
def test_a_box_that_is_read_in_slabs(monkeypatch, tmp_path, suffix):
    spd.save(cube := spd.simulate.spectra((23, 17), 11).compute(), tmp_path / f"cube.{suffix}")
    monkeypatch.setattr(raw, "_MOST_MAPPED", 5000)
    assert same_bits(spd.open(tmp_path / f"cube.{suffix}", chunks=(15, 4)), cube)
