"""Nothing that a user has is ever lost."""

import errno
import os

import dask
import numpy as np
import pytest
from helpers import contents

import spdflow as spd
from spdflow.io import files
from spdflow.io.formats import raw

NAMES = ["out.zarr", "out", "out.tif", "out.img", "out.nc", "out.npy", "out.nii.gz", "out.nhdr"]


def scene(name, seed=0):
    if name.endswith((".gz", ".nhdr")):
        return spd.simulate.tensors((8, 8, 4), seed=seed, chunks=4)
    return spd.covariance(spd.simulate.radar((8, 8), seed=seed, chunks=4), window=3)


def failing(field):
    def fail(block, block_id):
        if block_id[0] == 1:
            raise RuntimeError("Half way")
        return block

    return field.copy(data=field.data.map_blocks(fail, meta=field.data._meta))


@pytest.mark.parametrize("name", NAMES)
def test_an_output_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(RuntimeError):
        spd.save(failing(scene(name)), path)
    assert not os.listdir(tmp_path)
    spd.save(scene(name), path)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        spd.save(scene(name, 1), path)
    with pytest.raises(RuntimeError):
        spd.save(failing(scene(name, 1)), path, overwrite=True)
    assert contents(tmp_path) == before
    spd.save(scene(name, 1), path, overwrite=True)
    assert np.array_equal(spd.open(path), scene(name, 1))
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("name", NAMES)
def test_the_input_is_never_replaced(cli, tmp_path, name):
    spd.save(scene(name), name)
    (tmp_path / "link").symlink_to(tmp_path)
    before = contents(tmp_path / name)
    for alias in name, f"link/{name}":
        assert "input" in cli.refuses("smooth", name, alias, "--window", "3", "--overwrite")
    for derived in spd.open(name) * 2, spd.smooth(spd.open(name), window=3).compute(), spd.average(spd.open(name)):
        with pytest.raises(FileExistsError, match="input"):
            spd.save(derived, name, overwrite=True)
    assert contents(tmp_path / name) == before


def test_nor_is_a_mask_a_header_or_a_part_of_the_input(cli, tmp_path):
    for name in "in.zarr", "in.bil", "C3":
        spd.save(scene(name), name)
    np.save("mask.npy", np.ones((8, 8)))
    before = contents(tmp_path)
    for arguments in (
        ["in.zarr", "mask.npy", "--mask", "mask.npy"],
        ["in.bil", "in.bil"],
        ["in.zarr", "in.zarr/more.zarr"],
    ):
        assert "input" in cli.refuses("smooth", *arguments, "--window", "3", "--overwrite")
    assert "C11.bin" in cli.refuses("convert", "C3", "C3/C11.bin.hdr", "--overwrite")
    assert contents(tmp_path) == before
    for _ in range(2):
        cli("smooth", "C3", "C3/filtered", "--window", "3", "--overwrite")


@pytest.mark.parametrize("name", ["out.zarr", "out", "out.tif"])
@pytest.mark.parametrize("is_result", [False, True])
def test_a_folder_with_a_users_file_is_never_replaced(tmp_path, name, is_result):
    spd.save(scene(name), tmp_path / name) if is_result and name != "out.tif" else (tmp_path / name).mkdir()
    (tmp_path / name / "thesis.txt").write_text("three years")
    with pytest.raises(FileExistsError, match="thesis.txt|not a spdflow result"):
        spd.save(scene(name), tmp_path / name, overwrite=True)
    assert (tmp_path / name / "thesis.txt").read_text() == "three years"


def test_a_log_in_the_inputs_folder_is_no_change_of_input(cli, tmp_path, monkeypatch):
    spd.save(scene("C3"), "C3")
    write = raw.RawFile.write
    monkeypatch.setattr(raw.RawFile, "write", lambda *given: (tmp_path / "C3/nohup.out").touch() or write(*given))
    cli("convert", "C3", "out.img")
    assert np.array_equal(spd.open("out.img"), scene("C3"))


def test_an_empty_folder_is_filled(tmp_path):
    (tmp_path / "out").mkdir()
    spd.save(scene("out"), tmp_path / "out")
    assert (tmp_path / "out/C11.bin").stat().st_size == 256


def test_a_second_run_at_one_output_is_turned_away(cli):
    spd.save(scene("in.zarr"), "in.zarr")
    with files.stage_for("out.zarr", False).claimed():
        assert "Another run" in cli.refuses("convert", "in.zarr", "out.zarr")


def test_an_old_output_moved_aside_by_a_killed_run_comes_back(tmp_path):
    spd.save(scene("out"), tmp_path / "out")
    before = contents(tmp_path)
    (tmp_path / ".out.partial/old").mkdir(parents=True)
    (tmp_path / "out").rename(tmp_path / ".out.partial/old/out")
    with pytest.raises(RuntimeError):
        spd.save(failing(scene("out")), tmp_path / "out", overwrite=True)
    assert contents(tmp_path) == before


def test_a_full_disk_and_a_path_that_cannot_be_written(cli, tmp_path, monkeypatch):
    spd.save(scene("in.zarr"), "in.zarr")
    spd.save(scene("out", 1), "out")
    before = contents(tmp_path / "out")

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(raw.RawFile, "write", full)
        assert "No space left" in cli.refuses("convert", "in.zarr", "out", "--overwrite")
    assert contents(tmp_path / "out") == before
    assert "Went on" in cli("convert", "in.zarr", "out", "--overwrite")
    assert np.array_equal(spd.open("out"), scene("in.zarr"))
    assert "Cannot write" in cli.refuses("convert", "in.zarr", "out/C11.bin/below.zarr")


def test_a_file_that_changes_after_opening_is_not_read(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((4, 4)))
    opened = spd.open(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.ones((5, 5)))
    with pytest.raises(spd.SpdflowError, match="has changed"):
        opened.compute()


@pytest.mark.parametrize(
    ("name", "sidecars"),
    [
        ("a.tif", ["a.tif.ovr", "a.tif.aux.xml", "a.tif.MSK", "a.tfw"]),
        ("a.img", ["a.img.aux.xml", "a.img.hdr", "a.HDR"]),
    ],
)
def test_sidecars_go_with_their_file(tmp_path, name, sidecars):
    spd.save(scene(name), tmp_path / "clean" / name)
    spd.save(scene(name, 1), tmp_path / "used" / name)
    for other in [*sidecars, "b.tif.ovr"]:
        (tmp_path / "used" / other).write_text("stale")
    spd.save(scene(name), tmp_path / "used" / name, overwrite=True)
    (tmp_path / "used/b.tif.ovr").unlink()
    assert contents(tmp_path / "used") == contents(tmp_path / "clean")


@pytest.mark.parametrize(
    ("data", "header", "name"),
    [("s.dat", "s.hdr", "s.img"), ("S.IMG", "S.HDR", "S.dat"), ("s", "s.hdr", "s.bsq"), ("s.rfl", "s.hdr", "s.img")],
)
def test_another_images_header_is_neither_replaced_nor_shadowed(tmp_path, data, header, name):
    spd.save(first := spd.simulate.spectra((6, 5)), tmp_path / "x.img")
    (tmp_path / "x.img").rename(tmp_path / data)
    (tmp_path / "x.hdr").rename(tmp_path / header)
    for seed in 0, 1:
        spd.save(scene(name, seed), tmp_path / name, overwrite=bool(seed))
        assert np.array_equal(spd.open(tmp_path / name), scene(name, seed))
        assert np.array_equal(spd.open(tmp_path / data), first)
    with pytest.raises(spd.SpdflowError, match="would pass for"):
        spd.save(first, tmp_path / header, overwrite=True)


def test_two_outputs_of_one_stem_have_a_header_each(tmp_path):
    steps = [{"verb": "convert"}, {"verb": "detect"}]
    outputs = [{"step": "convert", "path": "r.img"}, {"step": "detect", "path": "r.dat"}]
    pipeline = {"input": {"simulate": "spectra", "shape": [20, 20]}, "steps": steps, "outputs": outputs}
    for overwrite in False, True:
        spd.run(pipeline, output_dir=tmp_path, overwrite=overwrite)
        assert [spd.open(tmp_path / name).ndim for name in ("r.img", "r.dat")] == [3, 2]


def test_what_is_not_ours_to_replace(tmp_path):
    for name in "kept.tif", "store.zarr", "in.tif":
        spd.save(scene(name), tmp_path / name)
    (tmp_path / "kept.tif").chmod(0o444)
    (tmp_path / "store.zarr/data/c/notes.txt").write_text("mine")
    for link, target in ("link.tif", "kept.tif"), ("loop.tif", "loop.tif"):
        (tmp_path / link).symlink_to(target)
    before, field = contents(tmp_path), (spd.open(tmp_path / "in.tif") * 2).persist()
    for name, cause in {
        "link.tif": "read-only",
        "loop.tif": "link",
        "store.zarr": "notes.txt",
        "in.tif": "input",
    }.items():
        with pytest.raises(spd.SpdflowError, match=cause):
            spd.save(field, tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["a::b.zarr", "run[1].zarr", "r*.zarr", "a::b.tif", "a::b.nc", "50%#?.zarr", "r[1].img"]
)
def test_names_are_text(tmp_path, name):
    spd.save(scene(name), tmp_path / "run1.zarr")
    for seed in 1, 2:
        spd.save(scene(name, seed), tmp_path / name, overwrite=True)
    assert np.array_equal(spd.open(tmp_path / name), scene(name, 2))
    assert np.array_equal(spd.open(tmp_path / "run1.zarr"), scene(name))


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_store_that_changes_during_a_run_is_noticed(cli, tmp_path, monkeypatch, is_in_place):
    spd.save(scene("in"), "in.zarr")
    spd.save(scene("in", 1), "other.zarr")
    write = raw.RawFile.write

    def change_and_write(*arguments):
        monkeypatch.setattr(raw.RawFile, "write", write)
        if is_in_place:
            (tmp_path / "in.zarr/data/c/0/0/0").write_bytes((tmp_path / "other.zarr/data/c/0/0/0").read_bytes())
        else:
            (tmp_path / "in.zarr").rename("old.zarr")
            (tmp_path / "other.zarr").rename("in.zarr")
        return write(*arguments)

    monkeypatch.setattr(raw.RawFile, "write", change_and_write)
    with dask.config.set(scheduler="synchronous"):
        assert "changed" in cli.refuses("convert", "in.zarr", "out.npy", "--chunks", "4")
    assert not (tmp_path / "out.npy").exists()
