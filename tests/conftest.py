import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

import dask
import hypothesis
import matplotlib
import numpy as np
import pytest

from spdflow.cli import main
from spdflow.io import sources

matplotlib.use("Agg")
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real files, which cannot be shipped."""
    if not os.environ.get("SPDFLOW_TEST_DATA"):
        pytest.skip("SPDFLOW_TEST_DATA is not set, so tests on real files are skipped")
    return Path(os.environ["SPDFLOW_TEST_DATA"]).resolve()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def client():
    """Two worker processes. Use `with dask.config.set(scheduler=client)`."""
    from distributed import Client

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(set_as_default=False, **options) as client:
        yield client


@pytest.fixture
def reads(monkeypatch):
    """A list that gains the count of values of each box that this process reads from a file."""
    found, read = [], sources._Source._box

    def counting(source, box):
        block = read(source, box)
        found.extend([block.size] if source.stamps else [])  # Not a mosaic, which reads through its files.
        return block

    monkeypatch.setattr(sources._Source, "_box", counting)
    return found


@pytest.fixture
def no_compute(reads):
    """A block in which nothing is computed, and at most so many values are read."""

    def refuse(*_, **__):
        raise AssertionError("This was meant to stay lazy.")

    @contextlib.contextmanager
    def block(values=0):
        reads.clear()
        with dask.config.set(scheduler=refuse):
            yield
        assert sum(reads) <= values, "This was meant to read less."

    return block


@dataclass
class Cli:
    capsys: object

    def __call__(self, *arguments):
        """The output of a command that must succeed."""
        status = main(list(map(str, arguments)))
        out, err = self.capsys.readouterr()
        assert status == 0, err
        return out

    def refuses(self, *arguments):
        """The message of a command that must fail in one line."""
        status = main(list(map(str, arguments)))
        err = self.capsys.readouterr().err
        assert status != 0
        assert len(err.strip().split("\r")[-1].splitlines()) == 1, err
        return err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


@pytest.fixture(scope="session")
def flevoland(data):
    """The field, all labels, and those for training and for testing."""
    import spdflow as spd

    labels = np.load(data / "polsar/flevoland_crop/labels.npy")
    rows, columns = np.indices(labels.shape)
    is_training = (rows * 7 + columns * 13) % 20 == 0
    return spd.open(data / "polsar/flevoland_crop/T3").compute(), labels, labels * is_training, labels * ~is_training
