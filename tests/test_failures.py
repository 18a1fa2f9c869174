"""Whichever step of writing fails, the output's name holds the whole old result or the whole new one."""

import contextlib
import errno
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import dask
import numpy as np
import pytest
from helpers import contents

import spdflow as spd
from spdflow.blocks import journal, reduction
from spdflow.io import replacing
from spdflow.io.formats import raw, zarr_store

NAMES = ["out.zarr", "out", "out.tif", "out.img", "out.nc", "out.npy", "out.nii.gz", "out.nhdr"]
STEPS = [
    *((os, name) for name in ("fsync", "write", "replace", "rename", "link", "symlink")),
    (raw.RawFile, "write"), (zarr_store, "_put"), (replacing, "_exchange"),
]  # fmt: skip


def scene(name, seed, side=4):
    """The shapes differ, so that a header with the other's data cannot pass."""
    z = np.random.default_rng(seed).standard_normal((side + seed, side, 2, 3, 3), np.float32)
    if name.endswith((".gz", ".nhdr")):
        return spd.from_matrices(z @ z.swapaxes(-1, -2), kind="diffusion")
    z = z[:, :, 0, :2] + 1j * z[:, :, 1, :2]
    return spd.from_matrices(z @ z.conj().swapaxes(-1, -2))


def convert(source, path, chunks=4):
    steps, outputs = [{"verb": "convert"}], [{"step": "convert", "path": str(path)}]
    pipeline = {"input": {"path": str(source), "chunks": chunks}, "steps": steps, "outputs": outputs}
    return spd.run(pipeline, overwrite=True)


def visible(folder):
    files = (file for top in folder.glob("[!.]*") for file in (top, *top.rglob("*")))
    return {str(file.relative_to(folder)): file.read_bytes() for file in files if file.is_file()}


@contextlib.contextmanager
def failing(monkeypatch, n, is_killed, has_links=True):
    """The nth step fails. After a kill so does every later one, and nothing is tidied up."""
    counter, failed = itertools.count(1), []

    def wrapped(name, function):
        def step(*arguments, **options):
            if next(counter) == n or (failed and is_killed):
                failed.append(name)
                raise OSError(errno.EIO, "Injected")
            if name == "link" and not has_links:
                raise OSError(errno.EPERM, "As on FAT")
            return (
                False if name == "fsync" or (name == "_exchange" and not has_links) else function(*arguments, **options)
            )

        return step

    with monkeypatch.context() as patch, dask.config.set(scheduler="synchronous"):
        for owner, name in STEPS:
            patch.setattr(owner, name, wrapped(name, getattr(owner, name)))
        yield failed


@pytest.mark.parametrize(
    ("name", "is_killed", "has_links"),
    [*((name, True, True) for name in NAMES), *itertools.product(["out.zarr", "out.img"], [False], [True, False])],
)
def test_every_step_may_fail(tmp_path, monkeypatch, name, is_killed, has_links):
    monkeypatch.setattr(reduction, "JOURNAL_SECONDS", 0)
    source, folder = tmp_path / "in.nc", tmp_path / "work"
    spd.save(scene(name, 2), source)
    spd.save(scene(name, 0), tmp_path / "old" / name)
    if name.endswith((".tif", ".img")):
        (tmp_path / f"old/{name}.aux.xml").write_text("<PAMDataset/>")
    convert(source, tmp_path / "new" / name)
    old, new, seen = visible(tmp_path / "old"), visible(tmp_path / "new"), set()
    for n in itertools.count(1):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(tmp_path / "old", folder)
        with failing(monkeypatch, n, is_killed, has_links) as failed, contextlib.suppress(OSError, spd.SpdflowError):
            convert(source, folder / name)
            assert not failed, "An error was hidden."
        assert visible(folder) in (old, new), (n, failed[:1])
        if not failed:
            break
        seen.add(visible(folder) == new)
        with failing(monkeypatch, 0, False, has_links):
            convert(source, folder / name)
        assert contents(folder) == contents(tmp_path / "new"), (n, failed[:1])
        assert not any(file.is_symlink() for file in folder.iterdir())
    assert seen == {False, True}


@contextlib.contextmanager
def mounted(image):
    (folder := image.with_suffix("")).mkdir(exist_ok=True)
    if subprocess.run(["mount", "-o", "loop", image, folder], capture_output=True).returncode:
        pytest.skip("This user may not mount a disk image, so real disks are not tried")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def image(tmp_path):
    if not shutil.which("mkfs.ext4"):
        pytest.skip("There is no mkfs.ext4, so real disks are not tried")
    subprocess.run(["mkfs.ext4", "-q", "-m0", tmp_path / "disk.ext4", "8M"], check=True, capture_output=True)
    return tmp_path / "disk.ext4"


@pytest.mark.parametrize("name", NAMES)
def test_a_real_power_cut(tmp_path, monkeypatch, image, name):
    """A copy of the image has only what had reached the disk."""
    monkeypatch.setattr(reduction, "JOURNAL_SECONDS", 0)
    spd.save(scene(name, 2, 32), source := tmp_path / "in.nc")
    convert(source, tmp_path / "new" / name, 16)
    write, cuts = journal.Entry.write, itertools.count()

    def write_and_cut(entry, *arguments):
        write(entry, *arguments)
        if next(cuts) == 1:
            shutil.copy(image, tmp_path / "midway.ext4")

    with mounted(image) as folder, monkeypatch.context() as patch:
        spd.save(scene(name, 0, 32), folder / "a" / name)
        old = visible(folder / "a")
        patch.setattr(journal.Entry, "write", write_and_cut)
        convert(source, folder / "a" / name, 16)
        shutil.copy(image, tmp_path / "after.ext4")
    with mounted(tmp_path / "after.ext4") as folder:
        assert visible(folder / "a") == visible(tmp_path / "new")
    with mounted((tmp_path / "midway.ext4").replace(image)) as folder:
        assert visible(folder / "a") == old
        assert "Went on" in repr(convert(source, folder / "a" / name, 16))
        assert visible(folder / "a") == visible(tmp_path / "new")


@pytest.mark.parametrize("name", ["out.tif", "out.nc", "out.img", "out.zarr"])
def test_a_real_disk_that_fills(cli, tmp_path, image, name):
    spd.save(scene(name, 2, 48), "in.nc")
    cli("convert", "in.nc", f"new/{name}")
    with mounted(image) as folder:
        spd.save(scene(name, 0), folder / "a" / name)
        old, filler = visible(folder / "a"), folder / "filler"
        with contextlib.suppress(OSError), filler.open("wb", 0) as file:
            while True:
                file.write(bytes(1024))
        for refusals in itertools.count():  # noqa: B007
            try:
                convert(Path("in.nc"), folder / "a" / name, 64)
                break
            except (OSError, spd.SpdflowError) as error:
                assert "No space left" in str(error)  # noqa: PT017
            if visible(folder / "a") != old:
                break
            os.truncate(filler, filler.stat().st_size - 3072)
        assert refusals > 5
        assert visible(folder / "a") == visible(tmp_path / "new")
