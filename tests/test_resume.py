"""A driver that is killed goes on from where it stopped, and gives the same bits."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import contents

import spdflow as spd
from spdflow.blocks import journal, reduction

PIPELINE = """
input = { path = "in.zarr", chunks = 8 }
steps = [{ verb = "smooth", window = 3 }, { verb = "cluster", k = 5, max_iter = 3 }]
outputs = [
    { step = "cluster", path = "out/classes.zarr" },
    { step = "smooth", path = "out/C3" },
    { step = "cluster", path = "out/classes.tif" },
]
"""
# The real command, which notes every tile in its journal.
# It sends itself a signal just after the n-th call of a function.
DRIVER = """
import itertools, os, pathlib, sys
from spdflow.blocks import journal, reduction
from spdflow.cli import main
from spdflow.io import staging

reduction.JOURNAL_SECONDS = 0
owner = {"write": journal.Entry, "replace": pathlib.Path}.get(sys.argv[1], staging.Stage)
function, calls = getattr(owner, sys.argv[1]), itertools.count(1)

def fatal(*arguments):
    result = function(*arguments)
    is_counted = owner is not pathlib.Path or arguments[0].parent.name in ("out", "links")
    if is_counted and next(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), int(sys.argv[3]))
    return result

setattr(owner, sys.argv[1], fatal)
sys.exit(main(sys.argv[4:]))
"""


def killed(function, call, *arguments, how=signal.SIGKILL):
    done = subprocess.run(
        [sys.executable, "-c", DRIVER, function, str(call), str(int(how)), "run", "p.toml", *arguments],
        capture_output=True,
        text=True,
    )
    assert done.returncode == (-how if how == signal.SIGKILL else 130), done.stderr
    return done.stderr


def make_input(seed=0):
    spd.save(spd.covariance(spd.simulate.radar((32, 32), seed=seed, chunks=8), window=3), "in.zarr", overwrite=True)


@pytest.fixture
def tiles(cli, tmp_path, monkeypatch):
    """A list that grows by one for each tile computed in this process."""
    make_input()
    (tmp_path / "p.toml").write_text(PIPELINE)
    seen, write = [], journal.Entry.write
    monkeypatch.setattr(reduction, "JOURNAL_SECONDS", 0)
    monkeypatch.setattr(journal.Entry, "write", lambda *arguments: seen.append(1) or write(*arguments))
    return seen


def reference(cli, tmp_path, *arguments):
    cli("run", "p.toml", "--output-dir", "clean", *arguments)
    return contents(tmp_path / "clean")


@pytest.mark.parametrize("call", [2, 23, 70, 120])
def test_no_tile_that_was_noted_is_repeated(cli, tmp_path, tiles, call):
    expected, total = reference(cli, tmp_path), len(tiles)
    killed("write", call)
    assert not list((tmp_path / "out").glob("[!.]*"))
    for draft in (tmp_path / "out").glob(".classes.zarr.partial/*/out/*"):
        with pytest.raises(spd.SpdflowError, match="never finished"):
            spd.open(draft)
    tiles.clear()
    assert "Went on" in cli("run", "p.toml")
    assert len(tiles) == total - call
    assert contents(tmp_path / "out") == expected


@pytest.mark.parametrize(
    ("function", "call"), [("mark_ready", 2), ("replace", 1), ("publish", 1), ("publish", 2), ("publish", 3)]
)
def test_a_kill_while_outputs_are_put_in_place(cli, tmp_path, tiles, function, call):
    expected = reference(cli, tmp_path)
    cli("run", "p.toml", "--set", "cluster.k=2")
    killed(function, call, "--overwrite")
    tiles.clear()
    cli("run", "p.toml", "--overwrite")
    assert not tiles
    assert contents(tmp_path / "out") == expected


@pytest.mark.parametrize("change", ["option", "input", "one chunk", "lost stage"])
def test_old_and_new_are_never_mixed(cli, tmp_path, tiles, change):
    killed("write", 10)
    arguments = ["--set", "smooth.window=5"] if change == "option" else []
    if change == "input":
        make_input(1)
    elif change == "one chunk":
        (tmp_path / "in.zarr/data/c/0/0/0").write_bytes((tmp_path / "in.zarr/data/c/3/3/0").read_bytes())
    elif change == "lost stage":
        (tmp_path / "out/.C3.partial").rename(tmp_path / "elsewhere")
    assert "Went on" not in cli("run", "p.toml", *arguments)
    assert contents(tmp_path / "out") == reference(cli, tmp_path, *arguments)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_is_one_line_and_can_be_resumed(cli, tiles, how):
    assert (
        killed("write", 3, how=how).strip()
        == "spdflow: Interrupted. The same command will go on from where it stopped."
    )
    assert "Went on" in cli("run", "p.toml")
    assert np.all(spd.open("out/classes.tif") > 0)
