"""A fault of a worker, a disk or the network, or a slip of the user's, costs neither a good file nor finished work."""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
import distributed
import numba
import numpy as np
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError
from helpers import contents, speckle, tiff
from s3fs.errors import translate_boto_error
from test_clusters import s3  # noqa: F401  A fixture.

import spdflow as spd
from spdflow.blocks import reduction, run, streams
from spdflow.io import staging, writing
from spdflow.io.formats import raw, zarr_store
from spdflow.kernels.backend.vector import jit

pytestmark = pytest.mark.xdist_group("clusters")
NAMES = ["out.zarr", "out", "out.tif", "out.img", "out.nc", "out.npy", "out.nii.gz", "out.nhdr"]
TILES = 16


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def scene(name, seed=0):
    """Make a field that the format can hold, which has 16 tiles of side 2."""
    z = np.random.default_rng(seed).standard_normal((8, 8, 2, 3, 3), np.float32)
    if name.endswith((".gz", ".nhdr", ".nii", ".nrrd")):
        return spd.from_matrices(z @ z.swapaxes(-1, -2), kind="diffusion")
    z = z[:, :, 0, :2] + 1j * z[:, :, 1, :2]
    return spd.from_matrices(z @ z.conj().swapaxes(-1, -2))


def hidden(folder):
    return list(folder.glob(".*.partial"))


@pytest.fixture
def written(monkeypatch):
    """Give a list that grows by one for each tile written. Tiles go one at a time, and each into the journal."""
    regions = []
    write = writing._write

    def counted(sinks, is_journaled, region, *blocks):
        result = write(sinks, is_journaled, region, *blocks)
        regions.append(region)
        return result

    monkeypatch.setattr(writing, "_write", counted)
    monkeypatch.setattr(reduction, "JOURNAL_SECONDS", 0)
    with dask.config.set(scheduler="synchronous"):
        yield regions


@contextlib.contextmanager
def failing(owner, name, error, when):
    """Make a function raise the error while `when()` is true."""
    function = getattr(owner, name)

    def wrapped(*arguments, **options):
        if when():
            raise error
        return function(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, wrapped)
        yield


def interrupted_after(tiles, written):
    return failing(writing, "_write", OSError(errno.EIO, "Injected"), lambda: len(written) >= tiles)


# Workers that join late.


@contextlib.contextmanager
def worker(client, own_disk=None):
    """Run a worker, for which the folder `own_disk` is an empty disk."""
    command = [sys.executable, "-m", "dask", "worker", client.scheduler.address, "--host", "127.0.0.1", "--no-nanny"]
    command += ["--nthreads", "1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    if own_disk:
        isolated = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(own_disk)]
        if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
            pytest.skip("This user may not give a process a disk of its own")
        command = isolated + command
    count = len(client.nthreads())
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            client.wait_for_workers(count + 1, timeout=120)
            yield
        finally:
            process.send_signal(signal.SIGKILL)


@contextlib.contextmanager
def empty_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 0}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def mixed_cluster(tmp_path_factory):
    """Give a client, and a folder that only one of its two workers shares."""
    folder = tmp_path_factory.mktemp("unshared")
    with empty_cluster() as client, worker(client), worker(client, own_disk=folder):
        yield client, folder


@contextlib.contextmanager
def joining_late(client):
    """Compute on a cluster whose workers the first check does not see."""
    calls = itertools.count()
    ask = client.run
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler=client):
        patch.setattr(client, "run", lambda *arguments: ask(*arguments) if next(calls) else {})
        yield


def test_the_first_worker_joins_late_with_its_own_disk(tmp_path, monkeypatch):
    spd.save(scene("in"), tmp_path / "in.zarr")
    spd.save(scene("out", 1), path := tmp_path / "results/out.zarr")
    before = contents(path.parent)
    stream = streams.Stream.run
    with empty_cluster() as client, contextlib.ExitStack() as stack, dask.config.set(scheduler=client):

        def join_and_run(*arguments):
            stack.enter_context(worker(client, own_disk=path.parent))
            stream(*arguments)

        monkeypatch.setattr(streams.Stream, "run", join_and_run)
        with pytest.raises(spd.SpdflowError, match="cannot reach .*results/out.zarr"):
            spd.save(spd.open(tmp_path / "in.zarr", chunks=2), path, overwrite=True)
    assert contents(path.parent) == before


@pytest.mark.parametrize("name", NAMES)
def test_one_late_worker_of_two_has_its_own_disk(cli, mixed_cluster, name):
    client, folder = mixed_cluster
    spd.save(scene(name), "in.zarr")
    spd.save(scene(name, 1), folder / name)
    command = ["convert", "in.zarr", folder / name, "--chunks", "2", "--overwrite"]
    with joining_late(client):
        assert "cannot reach" in cli.refuses(*command)
    assert np.array_equal(spd.open(folder / name), scene(name, 1))
    cli(*command)
    assert np.array_equal(spd.open(folder / name), scene(name))


def test_a_late_worker_lacks_the_input(cli, tmp_path, mixed_cluster):
    client, folder = mixed_cluster
    spd.save(scene("in"), folder / "in.zarr")
    with joining_late(client):
        assert "cannot reach" in cli.refuses("convert", folder / "in.zarr", "out.zarr", "--chunks", "2")
    assert hidden(tmp_path)


def test_a_late_worker_has_another_version(cli, tmp_path, client):
    spd.save(scene("in"), "in.zarr")
    client.run(exec, "import spdflow; spdflow.__version__ = '0.0.1'", {})
    try:
        with joining_late(client):
            assert "has spdflow 0.0.1" in cli.refuses("convert", "in.zarr", "out.zarr", "--chunks", "2")
    finally:
        client.run(exec, "import spdflow; spdflow.__version__ = spdflow.version('spdflow')", {})
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.usefixtures("s3")
@pytest.mark.parametrize("path", ["out.zarr", "s3://scenes/lost.zarr"])
def test_a_store_that_lacks_a_chunk_is_not_published(cli, monkeypatch, path):
    spd.save(scene("in"), "in.zarr")
    spd.save(scene("in", 1), path)
    put = zarr_store._put

    def losing(array, location, region, block):
        return [] if region[0].start == region[1].start == 2 else put(array, location, region, block)

    command = ["convert", "in.zarr", path, "--chunks", "2", "--overwrite"]
    with monkeypatch.context() as patch:
        patch.setattr(zarr_store, "_put", losing)
        assert "are not there" in cli.refuses(*command)
    assert np.array_equal(spd.open(path), scene("in", 1))
    assert "Went on" in cli(*command)
    assert np.array_equal(spd.open(path), scene("in"))


@pytest.mark.parametrize(
    ("name", "lost", "tiles_left"),
    [
        ("out.zarr", "out/*/data/c/0/0/0", TILES - 1),  # The journal has nodes of 8 and 1 tiles.
        ("out", "out/*/C22.bin", TILES),
        ("out.npy", "out/*", TILES),
        ("out.tif", "scratch/*.raw", TILES),
        ("out.nii.gz", "scratch/*.nii", TILES),
    ],
)
def test_the_journal_is_not_believed_about_a_file_that_is_gone(cli, tmp_path, written, name, lost, tiles_left):
    spd.save(scene(name), "in.zarr")
    command = ["convert", "in.zarr", name, "--chunks", "2"]
    written.clear()
    with interrupted_after(9, written):
        cli.refuses(*command)
    next(tmp_path.glob(f".{name}.partial/*/{lost}")).unlink()
    written.clear()
    cli(*command)
    assert np.array_equal(spd.open(name), scene(name))
    assert len(written) == tiles_left


@pytest.mark.parametrize("path", ["out.zarr", "s3://scenes/ready.zarr"])
def test_a_finished_draft_that_loses_a_chunk_is_made_again(cli, tmp_path, s3, path):  # noqa: F811
    spd.save(scene("in"), "in.zarr")
    command = ["convert", "in.zarr", path, "--chunks", "2"]
    with failing(type(spd.io.files.stage_for(path, False)), "publish", OSError(errno.EIO, "Injected"), lambda: True):
        cli.refuses(*command)
    if path.startswith("s3"):
        s3.rm_file(s3.glob("scenes/ready.zarr.partial-*/output/data/c/0/0/0")[0])
    else:
        next(tmp_path.glob(".out.zarr.partial/*/out/*/data/c/0/0/0")).unlink()
    cli(*command)
    assert np.array_equal(spd.open(path), scene("in"))


# Faults that pass.


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EIO, "Input/output error"),
        OSError(errno.ESTALE, "Stale file handle"),
        TimeoutError(),
        EndpointConnectionError(endpoint_url="http://127.0.0.1"),
    ],
    ids=repr,
)
def test_a_read_fault_keeps_the_finished_tiles(cli, written, error):
    spd.save(scene("in"), "in.img")
    command = ["convert", "in.img", "out.zarr", "--chunks", "2"]
    written.clear()
    with failing(raw.RawFile, "read", error, lambda: len(written) >= 5):
        message = cli.refuses(*command)
    assert "Cannot read" in message
    assert "will go on" in message
    assert "Went on" in cli(*command)
    assert len(written) == TILES
    assert np.array_equal(spd.open("out.zarr"), scene("in"))


@pytest.mark.parametrize("code", ["503", "ExpiredToken"])
@pytest.mark.parametrize(("tiles", "output"), [(5, "out.zarr"), (TILES, "out.zarr"), (5, "s3://scenes/after.zarr")])
def test_s3_refuses_for_a_while(cli, s3, written, code, tiles, output):  # noqa: F811
    spd.save(scene("in").chunk(y=2, x=2), "s3://scenes/busy.zarr", overwrite=True)
    command = ["convert", "s3://scenes/busy.zarr", output, "--chunks", "2", "--overwrite"]
    error = translate_boto_error(ClientError({"Error": {"Code": code, "Message": "Try later"}}, "GetObject"))
    written.clear()
    with failing(type(s3), "_call_s3", error, lambda: len(written) >= tiles):
        assert "Cannot write" not in cli.refuses(*command)
    assert "Went on" in cli(*command)
    assert len(written) == TILES
    assert np.array_equal(spd.open(output), scene("in"))


def test_workers_that_stay_away_too_long(cli, tmp_path, monkeypatch):
    spd.save(scene("in"), "in.zarr")
    monkeypatch.setattr(streams, "_PATIENCE", 0.0)
    monkeypatch.setattr(streams, "_LOOK_SECONDS", 0.05)
    with empty_cluster() as client, dask.config.set(scheduler=client), run.running(owns_workers=True):
        assert cli.refuses("convert", "in.zarr", "out.zarr", "--chunks", "2").count("will go on") == 1
    assert "Went on" in cli("convert", "in.zarr", "out.zarr", "--chunks", "2")


def test_an_output_that_appears_during_the_run_costs_no_work(cli, tmp_path, monkeypatch, written):
    spd.save(scene("in"), "in.zarr")
    publish = staging.Stage.publish
    written.clear()
    with monkeypatch.context() as patch:
        patch.setattr(staging.Stage, "publish", lambda stage: stage.path.touch() or publish(stage))
        assert "--overwrite" in cli.refuses("convert", "in.zarr", "out.npy", "--chunks", "2")
    cli("convert", "in.zarr", "out.npy", "--chunks", "2", "--overwrite")
    assert len(written) == TILES
    assert np.array_equal(spd.open("out.npy"), scene("in"))


def test_a_damaged_input_leaves_no_hidden_folder(cli, tmp_path):
    spd.save(scene("in").chunk(y=2, x=2), "in.zarr")
    (tmp_path / "in.zarr/data/c/3/3/0").write_bytes(b"damaged")
    assert "will go on" not in cli.refuses("convert", "in.zarr", "out.zarr", "--chunks", "2")
    assert not hidden(tmp_path)


# A forgotten output.


def subjects(*names):
    for seed, name in enumerate(names):
        spd.save(spd.simulate.tensors((4, 4, 4), seed=seed), name)
    return names


@pytest.mark.parametrize("last", ["s2.nii", "s2.NII.GZ", "s2.nrrd", "s2.zarr", "s2.nc", "s2.npy"])
@pytest.mark.parametrize(("verb", "count"), [("average", 2), ("distance", 2), ("average", 1)])
def test_the_last_subject_is_not_taken_for_the_output(cli, tmp_path, verb, count, last):
    names = subjects(*["s0.nii.gz", "s1.nii.gz"][:count], last)
    before = contents(tmp_path)
    assert "one more input" in cli.refuses(verb, *names, "--overwrite")
    assert contents(tmp_path) == before


def test_nor_is_the_other_polarization(cli, tmp_path, rng):
    for channel, image in zip(["VV", "VH"], speckle(rng), strict=True):
        tiff(tmp_path / f"a_{channel}.tif", image)
    before = contents(tmp_path)
    assert "one more input" in cli.refuses("smooth", "a_VV.tif", "a_VH.tif", "--overwrite")
    assert contents(tmp_path) == before


@pytest.mark.usefixtures("s3")
def test_nor_is_one_on_s3(cli):
    names = subjects(*(f"s3://scenes/s{i}.zarr" for i in range(3)))
    assert "one more input" in cli.refuses("average", *names, "--overwrite")


@pytest.mark.parametrize("suffix", [".nii", ".npy"])
def test_averages_may_be_averaged_but_are_not_replaced(cli, suffix):
    first, second = subjects("s0.nii", "s1.nii")
    sites = [f"site{i}{suffix}" for i in range(3)]
    for site in sites:
        cli("average", first, second, site, "--method", "arithmetic-mean")
    assert "one more input" in cli.refuses("average", *sites, "--overwrite")
    for _ in range(2):
        cli("average", *sites, f"all{suffix}", "--method", "arithmetic-mean", "--overwrite")


@pytest.mark.parametrize("output", ["out.nii", "out.npy", "out.zarr"])
def test_a_command_replaces_its_own_result(cli, output):
    names = subjects("s0.nii.gz", "s1.nii", "s2.nii")
    for count in 2, 2, 3:
        cli("average", *names[:count], output, "--method", "arithmetic-mean", "--overwrite")


def test_provenance_shows_a_result_from_another_machine(cli, tmp_path, monkeypatch):
    names = subjects("s0.nii.gz", "s1.nii")
    for machine in "ab":
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        cli("average", *names, "out.nc", "--method", "arithmetic-mean", "--overwrite")


def test_tables_and_pictures_are_replaced(cli):
    for name in "a.npy", "b.npy", "labels.npy":
        np.save(name, np.ones((4, 4), np.uint8))
    for _ in range(2):
        cli("statistics", "a.npy", "b.npy", "labels.npy", "out.csv", "--overwrite")
        cli("plot", "a.npy", "out.png", "--overwrite")


# Modes.


@pytest.fixture(params=[0o022, 0o002])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def access(folder):
    return {path: (stat.S_IMODE(path.stat().st_mode), path.stat().st_gid) for path in folder.rglob("*")}


@pytest.mark.usefixtures("umask")
@pytest.mark.parametrize("name", NAMES)
def test_a_private_output_stays_private(tmp_path, monkeypatch, name):
    spd.save(scene(name), tmp_path / name)
    for path in tmp_path.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    stage_modes = set()
    write = writing._write

    def watched(*arguments):
        stage_modes.update(stat.S_IMODE(out.parent.stat().st_mode) for out in tmp_path.glob(".*.partial/*/out"))
        return write(*arguments)

    monkeypatch.setattr(writing, "_write", watched)
    spd.save(scene(name, 1).chunk(y=2), tmp_path / name, overwrite=True)  # A store now has more chunks.
    assert stage_modes == {0o700}
    assert all(mode == (0o700 if path.is_dir() else 0o600) for path, (mode, _) in access(tmp_path).items())


@pytest.mark.parametrize("name", ["out.zarr", "out.img"])
@pytest.mark.parametrize("may_change_group", [True, False])
def test_the_group_stays_or_loses_its_rights(tmp_path, monkeypatch, name, may_change_group):
    groups = [4242] if os.getuid() == 0 else sorted(set(os.getgroups()) - {os.getgid()})
    if not groups:
        pytest.skip("This user is in only one group")
    spd.save(scene(name), tmp_path / name)
    for path in tmp_path.rglob("*"):
        os.chown(path, -1, groups[0])
        path.chmod(0o750 if path.is_dir() else 0o640)
    before = access(tmp_path)
    with failing(os, "chown", PermissionError(errno.EPERM, "Not a member"), lambda: not may_change_group):
        spd.save(scene(name, 1), tmp_path / name, overwrite=True)
    if may_change_group:
        assert access(tmp_path) == before
    else:
        assert {mode for mode, _ in access(tmp_path).values()} <= {0o700, 0o600}


# The compile cache.


def compiled_anew():
    """Give a function as a new process would have it."""

    def double(x):
        return 2 * x

    return jit.compiled(double)


def with_a_changed_byte(content):
    at = max(content.find(b"\x7fELF"), len(content) // 8) + 1
    return content[:at] + bytes([content[at] ^ 255]) + content[at + 1 :]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[: len(content) // 2], with_a_changed_byte])
def test_a_damaged_compile_cache_mends_itself(tmp_path, monkeypatch, pattern, damage):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled_anew()(1)
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    again = compiled_anew()
    assert again(2) == 4
    assert not again.stats.cache_hits
    later = compiled_anew()
    assert later(3) == 6
    assert later.stats.cache_hits


def test_a_compile_cache_on_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled_anew()(1)
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    # The new index then names the file that still has the code for integers.
    full = OSError(errno.ENOSPC, "No space left on device")
    with failing(numba.core.caching.IndexDataCacheFile, "_save_data", full, lambda: True):
        assert compiled_anew()(0.25) == 0.5
    assert compiled_anew()(0.25) == 0.5


# The temporary folder.


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full")
def test_a_full_temporary_folder_is_named(cli, monkeypatch):
    names = subjects("s0.nii.gz", "s1.nii.gz")
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: open("/dev/full", "r+b", **options))  # noqa: SIM115
    message = cli.refuses("average", *names, "out.nii")
    assert f"temporary folder {tempfile.gettempdir()} is full" in message
    assert "s0.nii.gz" not in message


def test_workers_cannot_start_in_a_full_temporary_folder(cli):
    spd.save(scene("in"), "in.zarr")
    with failing(distributed, "LocalCluster", OSError(errno.ENOSPC, "No space left on device"), lambda: True):
        assert "temporary folder" in cli.refuses("convert", "in.zarr", "out.zarr", "--workers", "1")
