"""A real `dask scheduler`, two `dask worker` processes and an S3 server, all on loopback."""

import contextlib
import glob
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import fsspec
import numpy as np
import psutil
import pytest
from distributed import Client
from helpers import ROOT, assert_identical, contents, wait_for
from moto.server import ThreadedMotoServer

import spdflow as spd
from spdflow.blocks import workers

SECRET = "not-a-real-secret-7731"
pytestmark = pytest.mark.xdist_group("clusters")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": SECRET}
        for key, value in (settings | {"DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(f"AWS_{key}", value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()  # Another test file's server had another port.
        system = fsspec.filesystem("s3", use_listings_cache=False)
        system.makedirs("scenes", exist_ok=True)
        yield system
    server.stop()


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def scheduler(s3, tmp_path_factory):
    address, folder = f"tcp://127.0.0.1:{free_port()}", tmp_path_factory.mktemp("cluster")
    loopback = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--host", address, *loopback],
        *[["worker", address, "--host", "127.0.0.1", "--nthreads", "1", *loopback]] * 2,
    ]
    with (folder / "log").open("w") as log:
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", "dask", *c], cwd=folder, stdout=log, stderr=log, start_new_session=True
            )
            for c in commands
        ]
    try:
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    assert SECRET not in (folder / "log").read_text()


@pytest.mark.parametrize("name", ["diffusion", "radar", "hyperspectral"])
def test_the_ready_pipelines_from_s3_to_s3(tmp_path, s3, scheduler, name):
    pipeline = tomllib.loads((ROOT / f"pipelines/{name}.toml").read_text())
    spd.save(getattr(spd.simulate, pipeline["input"]["simulate"])((48, 48), chunks=24), f"s3://scenes/{name}.zarr")
    pipeline["input"] = {"path": f"s3://scenes/{name}.zarr", "chunks": 24}
    pipeline["steps"] = [step for step in pipeline["steps"] if step["verb"] != "detections"]  # A table is no Zarr.
    pipeline["outputs"] = [{"step": step["name"], "path": f"{step['name']}.zarr"} for step in pipeline["steps"]]
    local = spd.run(pipeline, output_dir=tmp_path)
    remote = spd.run(pipeline, output_dir=f"s3://scenes/{name}", scheduler=scheduler.scheduler.address)
    assert local.lines[:-1] == remote.lines[:-1]
    for here, there in zip(local.outputs, remote.outputs, strict=True):
        assert_identical(spd.open(here), spd.open(there))
    keys = s3.find(f"scenes/{name}/")
    assert not [
        key for key in keys if ".partial" in key or key.endswith(".lock") or SECRET.encode() in s3.cat_file(key)
    ]


def test_outputs_on_s3_are_guarded(cli, s3):
    spd.save(spd.simulate.tensors((8, 8)), "s3://scenes/in.zarr")
    s3.pipe_file("scenes/mine.zarr/thesis.txt", b"three years")
    cli("smooth", "s3://scenes/in.zarr", "s3://scenes/out.zarr", "--chunks", "2")
    assert "--overwrite" in cli.refuses("convert", "s3://scenes/in.zarr", "s3://scenes/out.zarr")
    assert "input" in cli.refuses("convert", "s3://scenes/in.zarr", "s3://scenes/in.zarr", "--overwrite")
    assert "not a spdflow result" in cli.refuses(
        "convert", "s3://scenes/in.zarr", "s3://scenes/mine.zarr", "--overwrite"
    )
    assert "bucket" in cli.refuses("convert", "s3://scenes/in.zarr", "s3://nowhere/out.zarr")
    cli("convert", "s3://scenes/in.zarr", "s3://scenes/out.zarr", "--overwrite")
    assert np.array_equal(spd.open("s3://scenes/out.zarr"), spd.simulate.tensors((8, 8)))
    assert len(s3.find("scenes/out.zarr/data/c")) == 1
    assert "match" in cli("verify", "s3://scenes/out.zarr")


@pytest.mark.parametrize("is_another_driver", [False, True])
def test_every_change_to_the_bucket_may_be_the_last(tmp_path, monkeypatch, s3, is_another_driver):
    old, new = (spd.simulate.tensors(shape, chunks=2).drop_vars(["x", "y"]) for shape in ((6, 2), (2, 4)))
    folder, call, seen = f"scenes/{is_another_driver}", type(s3)._call_s3, set()
    spd.save(new, tmp_path / "in.nc")
    spd.save(old, f"s3://{folder}/run1.zarr")
    steps, outputs = [{"verb": "convert"}], [{"step": "convert", "path": (path := f"s3://{folder}/run[1].zarr")}]
    pipeline = {"input": {"path": str(tmp_path / "in.nc"), "chunks": 2}, "steps": steps, "outputs": outputs}
    for n in itertools.count(1):
        spd.save(old, path, overwrite=True)
        changes = []

        async def dying(self, method, *arguments, n=n, changes=changes, **options):
            if not method.startswith(("get", "head", "list")):
                changes.append(method)
            if len(changes) >= n:
                raise OSError("The network is gone")
            return await call(self, method, *arguments, **options)

        with monkeypatch.context() as patch, contextlib.suppress(OSError, spd.SpdflowError):
            patch.setattr(type(s3), "_call_s3", dying)
            spd.run(pipeline, overwrite=True)
            assert len(changes) < n, "An error was hidden."
        found = spd.open(path).values
        assert np.array_equal(found, old) or np.array_equal(found, new)
        if len(changes) < n:
            break
        seen.add(found.shape)
        if is_another_driver:
            monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(n)))
        spd.run(pipeline, overwrite=True)
        assert np.array_equal(spd.open(path), new)
        assert len(s3.find(path)) == len(s3.find(f"{folder}/run1.zarr")) - 1
        assert is_another_driver or not [key for key in s3.find(folder) if ".partial" in key]
    assert len(seen) == 2
    assert np.array_equal(spd.open(f"s3://{folder}/run1.zarr"), old)


def test_a_killed_worker_changes_no_bit(cli, tmp_path, scheduler):
    spd.save(spd.simulate.tensors((96, 96, 16), chunks=16), "in.zarr")
    options = ["--method", "riemann-median", "--window", "3", "--chunks", "16"]
    cli("smooth", "in.zarr", "local.zarr", *options)
    victim, written = next(iter(scheduler.run(os.getpid).values())), []

    def kill():
        written.extend(wait_for(lambda: glob.glob(str(tmp_path / ".remote.zarr.partial/*/out/*/data/c/*/*/*/0"))))
        os.kill(victim, signal.SIGKILL)

    (killer := threading.Thread(target=kill)).start()
    cli("smooth", "in.zarr", "remote.zarr", *options, "--scheduler", scheduler.scheduler.address)
    killer.join()
    assert 0 < len(written) < 36
    assert contents(tmp_path / "remote.zarr") == contents(tmp_path / "local.zarr")
    scheduler.wait_for_workers(2, timeout=120)


@pytest.mark.parametrize(
    ("fault", "mend", "cause"),
    [
        ("spdflow.__version__ = '0.0.1'", "spdflow.__version__ = spdflow.version('spdflow')", "has spdflow 0.0.1"),
        ("sys.kept = spdflow; sys.modules['spdflow'] = None", None, "has no spdflow"),
    ],
)
def test_a_worker_with_the_wrong_software_is_named(cli, scheduler, fault, mend, cause):
    spd.save(spd.simulate.tensors((4, 4)), "in.zarr")
    worker = next(iter(scheduler.nthreads()))
    scheduler.run(exec, f"import sys, spdflow; {fault}", {}, workers=[worker])
    try:
        assert f"{worker} {cause}" in cli.refuses(
            "smooth", "in.zarr", "out.zarr", "--scheduler", scheduler.scheduler.address
        )
    finally:
        scheduler.run(
            exec,
            f"import spdflow; {mend}" if mend else "import sys; sys.modules['spdflow'] = sys.kept",
            {},
            workers=[worker],
        )


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="It needs a path that differs between processes")
def test_a_worker_without_the_path_is_named(cli, scheduler):
    spd.save(spd.simulate.tensors((4, 4)), "in.zarr")
    assert "cannot reach /proc/self/cwd/in.zarr" in cli.refuses(
        "smooth", "/proc/self/cwd/in.zarr", "out.zarr", "--scheduler", scheduler.scheduler.address
    )


def test_a_scheduler_that_does_not_answer(cli, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 1)
    spd.save(spd.simulate.tensors((4, 4)), "in.zarr")
    assert "No Dask scheduler answers" in cli.refuses(
        "smooth", "in.zarr", "out.zarr", "--scheduler", f"tcp://127.0.0.1:{free_port()}"
    )


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_our_own_workers_listen_on_loopback_and_leave_no_orphan(cli, tmp_path, how):
    spd.save(spd.simulate.tensors((96, 96, 96), chunks=24), "in.zarr")
    arguments = [
        "smooth",
        "in.zarr",
        "out.zarr",
        "--method",
        "riemann-median",
        "--window",
        "5",
        "--chunks",
        "24",
        "--workers",
        "2",
    ]
    # A suite that runs in the background ignores SIGINT, and its children would inherit that.
    script = "from signal import *; signal(SIGINT, default_int_handler); from spdflow.cli import main; exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as driver:
        # Path.glob would raise if the run removed a folder under it.
        wait_for(lambda: glob.glob(".out.zarr.partial/*/out/*/data/c", root_dir=tmp_path))
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        listening = {c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"}
        (os.killpg if how == signal.SIGINT else os.kill)(driver.pid, how)  # Ctrl-C reaches the whole group.
        messages = driver.communicate(timeout=120)[1]

    def is_gone(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(is_gone, family)))
    assert listening == {"127.0.0.1"}
    assert not (tmp_path / "out.zarr").exists()
    assert "Traceback" not in messages
    assert how == signal.SIGKILL or messages.strip().endswith("where it stopped.")
