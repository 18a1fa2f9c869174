"""Each block about once, cloud-optimized outputs, costly inputs, and the limits of a job."""

import collections
import pickle
import sys
import types

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from helpers import GRID, same_bits, seeds
from hypothesis import given
from hypothesis import strategies as st
from rio_cogeo import cog_validate

import spdflow as spd
from spdflow.blocks import budget, decoded, disk, keeping
from spdflow.blocks.run import running
from spdflow.io import replacing
from spdflow.io.formats import cog, geotiff

ON_MAP = {"crs": "EPSG:32633", "transform": list(GRID)[:6]}


@given(st.data(), st.sampled_from([0, 2**24]), st.sampled_from([1, 2**22]))
def test_any_box_through_any_blocks(data, room, large):
    values = np.arange(13 * 17 * 3.0).reshape(13, 17, 3)
    sides = [data.draw(st.integers(1, 20)) for _ in range(2)]
    reader = decoded.BlockReader(values.__getitem__, values.shape, values.dtype, sides, room, is_watched=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoded, "_LEAST_BYTES", 100)
        patch.setattr(decoded, "_LARGE_BYTES", large)
        for _ in range(3):
            starts = [data.draw(st.integers(0, n - 1)) for n in values.shape]
            box = tuple(
                slice(at, data.draw(st.integers(at + 1, n))) for at, n in zip(starts, values.shape, strict=True)
            )
            assert np.array_equal(reader(box), values[box])


def test_a_filter_decodes_each_block_once(rng, tmp_path, monkeypatch):
    powers = xr.DataArray(rng.gamma(4, 0.03, (2048, 1536)).astype("f4"), dims=("y", "x"), attrs=ON_MAP)
    spd.save(powers, tmp_path / "scene.tif")
    reads, read_box = collections.Counter(), geotiff.read_box

    def counted(path, bands, region):
        reads.update(np.ndindex(4, 3) if region[0].stop - region[0].start > 512 else [str(region)])
        return read_box(path, bands, region)

    monkeypatch.setattr(geotiff, "read_box", counted)
    filtered = spd.smooth(spd.open(tmp_path / "scene.tif", kind="radar-power"), window=5).compute()
    assert sum(reads.values()) == 12
    assert same_bits(filtered, spd.smooth(spd.open(powers, kind="radar-power"), window=5))


def test_a_stores_chunk_that_was_edited_is_not_served_from_an_earlier_pass(tmp_path):
    cube = xr.DataArray(np.random.default_rng(0).random((40, 40, 2)), dims=("y", "x", "band"), name="cube")
    cube.chunk(10).to_zarr(tmp_path / "cube.zarr", consolidated=False)
    opened = spd.open(tmp_path / "cube.zarr", chunks=7)
    spd.save(opened, tmp_path / "before.npy")
    (2 * cube).to_zarr(tmp_path / "cube.zarr", mode="r+", consolidated=False)
    spd.save(opened, tmp_path / "after.npy")
    assert np.array_equal(np.load(tmp_path / "after.npy"), 2 * cube)


@pytest.mark.parametrize("is_big", [False, True])
@pytest.mark.parametrize("bands", [1, 2, 17])
def test_a_geotiff_is_cloud_optimized_with_means_as_overviews(rng, tmp_path, monkeypatch, bands, is_big):
    monkeypatch.setattr(cog, "_CLASSIC_BYTES", 0 if is_big else 1e9)
    values = rng.random((1101, 530, bands), "f4")
    values[:3, :4] = np.nan
    spd.save(xr.DataArray(values, dims=("y", "x", "band"), attrs=ON_MAP), path := tmp_path / "cube.tif")
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
    with rasterio.open(path) as file, rasterio.open(path, overview_level=0) as half:
        assert (file.transform, file.overviews(1)) == (GRID, [2, 4])
        assert bands == 17 or file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert same_bits(np.moveaxis(file.read(), 0, -1), values)
        means = xr.DataArray(values).coarsen(dim_0=2, dim_1=2, boundary="pad").mean()
        np.testing.assert_allclose(np.moveaxis(half.read(), 0, -1), means, rtol=1e-6)


@given(seeds)
def test_a_geotiff_of_any_shape_reads_back_in_both_libraries(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    shape = (
        *rng.permutation([rng.choice([1, 256, 513, 1025, 2100]), rng.integers(1, 40)]),
        rng.choice([1, 3, 16, 17, 40]),
    )
    values = (100 * rng.random(shape)).astype(rng.choice(["u1", "i2", "f4", "f8", "c8"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cog, "_CLASSIC_BYTES", rng.choice([0, 1e9]))
        spd.save(xr.DataArray(values, dims=("y", "x", "band")), path := tmp_path_factory.mktemp("any") / "cube.tif")
    with rasterio.open(path) as file:
        assert same_bits(np.moveaxis(file.read(), 0, -1), values)
    with tifffile.TiffFile(path) as tiff:
        assert all(np.isfinite(page.asarray()).all() for page in tiff.pages)


def test_overviews_of_labels_are_labels_and_a_stack_keeps_its_dates(tmp_path):
    labels = (3 * spd.simulate.quadrants((601, 601))).astype("u1").assign_attrs(ON_MAP)
    spd.save(labels, tmp_path / "labels.tif")
    with rasterio.open(tmp_path / "labels.tif", overview_level=0) as half:
        assert np.array_equal(half.read(1), labels[::2, ::2])
        assert half.colormap(1)[3] != half.colormap(1)[6]
    stack = spd.simulate.dates((520, 40), 3, looks=1).compute()
    spd.save(stack, tmp_path / "stack.tif")
    assert same_bits(spd.open(tmp_path / "stack.tif"), stack)


@pytest.mark.parametrize("fits_memory", [True, False])
def test_a_users_array_is_computed_once_for_many_passes(monkeypatch, fits_memory):
    monkeypatch.setattr(keeping, "_MEMORY_SHARE", float(fits_memory))
    field = spd.covariance(spd.simulate.radar((60, 60)), window=3).compute()
    calls = []
    lazy = field.chunk(y=20, x=30)
    lazy = lazy.copy(data=lazy.data.map_blocks(lambda block: calls.append(1) or block, meta=lazy.data))
    labels = spd.cluster(lazy, 4)["labels"].values
    assert len(calls) == 6
    assert np.array_equal(labels, spd.cluster(field, 4)["labels"])


def test_a_kept_array_still_works_in_another_process(monkeypatch):
    monkeypatch.setattr(keeping, "_MEMORY_SHARE", 0)
    array = spd.simulate.spectra((9, 9), 3, chunks=4).data * 2
    kept = keeping.kept(array)
    assert kept is not array
    assert same_bits(pickle.loads(pickle.dumps(kept))[1:7, 3:], array[1:7, 3:])


def test_a_tile_that_holds_every_band_counts_whole(tmp_path):
    options = {"tiled": True, "blockxsize": 512, "blockysize": 512, "interleave": "pixel", "compress": "deflate"}
    with rasterio.open(tmp_path / "cube.tif", "w", "GTiff", 512, 512, 200, dtype="int16", sparse_ok=True, **options):
        pass
    with running(memory_limit=500e6), pytest.raises(spd.SpdflowError, match="the limit is 500 MB"):
        spd.detect(spd.open(tmp_path / "cube.tif"))


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [
        ("0::/slurm/job/step", "slurm/job", "memory.max"),
        ("4:cpu,memory:/job/step", "memory/job", "memory.limit_in_bytes"),
    ],
)
def test_a_limit_above_the_processs_own_control_group(tmp_path, line, folder, name):
    (tmp_path / "own").write_text(f"3:cpuset:/other\n{line}\n")
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / name).write_text("700000000\n")
    (tmp_path / folder / "step" / name).write_text("max\n")
    assert budget._limits_of_control_groups(tmp_path / "own", tmp_path) == [700_000_000]


def test_macos_is_told_to_flush_the_drive(tmp_path, monkeypatch):
    requests = []
    fcntl = types.SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, request: requests.append(request))
    monkeypatch.setattr(disk, "sys", types.SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    disk.flush(tmp_path)
    assert requests == [51]


def test_windows_replaces_several_files_without_links(tmp_path, monkeypatch):
    cube = spd.simulate.spectra((4, 4), 3).compute()
    spd.save(cube, tmp_path / "cube.img")
    monkeypatch.setattr(replacing, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr("pathlib.Path.symlink_to", lambda *_: pytest.fail("It made a link."))
    spd.save(2 * cube, tmp_path / "cube.img", overwrite=True)
    assert same_bits(spd.open(tmp_path / "cube.img"), 2 * cube)
