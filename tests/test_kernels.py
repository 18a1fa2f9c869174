"""The compiled code, on other processors than this one, and the tables that extend it."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracles
import pytest
from helpers import ROOT, matrices
from numba.core.codegen import get_host_cpu_features
from threadpoolctl import threadpool_info

import spdflow as spd
from spdflow.kernels.backend.launch import launch
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.matrix.averages import AVERAGES, Average
from spdflow.kernels.spectra import shrinkage as targets

PROBE = """
import re, numpy as np, oracles, spdflow as spd
from helpers import METHODS, matrices, same_bits
from spdflow.kernels.backend.vector import jit

samples = oracles.wishart(np.random.default_rng(0), (5, 21), 3, 6).astype("f4")
for method in METHODS:
    whole, cut = (matrices(spd.smooth(spd.from_matrices(samples, chunks=c), method, window=3)) for c in (None, (2, 5)))
    assert same_bits(whole, cut)
    assert oracles.riemann(whole[2, 9], oracles.average(method, oracles.window_of(samples, (2, 9), (1, 1))[0])) < 1e-5
for name, function in jit.COMPILED.items():
    if name.startswith("filter"):
        code = function.inspect_asm(function.signatures[0])
        packed, scalar = (re.findall(rf"(?:mul|add|sub)\\d*{kind}[sd]\\s.*", code) for kind in "ps")
        assert len(packed) > 20 * len(scalar), (name, len(packed), len(scalar))
        print(max(re.findall("[xyz]mm", " ".join(packed))))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="These are x86 processors")
@pytest.mark.parametrize(
    ("cpu", "features", "register"),
    [("generic", "", "xmm"), ("haswell", "+avx2,+fma", "ymm"), ("skylake-avx512", "+avx512f", "zmm")],
)
def test_right_and_still_vector_code(tmp_path, cpu, features, register):
    if not set(filter(None, features.split(","))) <= set(get_host_cpu_features().split(",")):
        pytest.skip(f"This processor cannot run {cpu} code")
    settings = {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(ROOT / "tests"),
    }
    done = subprocess.run(
        [sys.executable, "-c", PROBE], env=os.environ | settings, capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {register}


def test_a_second_process_compiles_nothing(tmp_path):
    script = (
        "import spdflow as spd; from spdflow.kernels.backend.vector import jit; "
        "spd.smooth(spd.simulate.tensors((4, 4)), window=3).values;"
        "print(sum(sum(f.stats.cache_misses.values()) for f in jit.COMPILED.values()))"
    )
    misses = [
        int(
            subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
        )
        for _ in range(2)
    ]
    assert misses[0] > 0 == misses[1]


def _log_and_exp(pixels, x, logs, exps):
    logs[pixels.at] = np.log(x[pixels.at])
    exps[pixels.at] = np.exp(logs[pixels.at])


def test_the_vector_logarithm_and_exponential(rng):
    x = np.concatenate([10.0 ** rng.uniform(-290, 290, 500), 1 + rng.normal(size=500) * 1e-9])
    logs, exps = np.empty((2, 1000))
    launch(_log_and_exp, Packing(1), (1, 1000), x, logs, exps)
    np.testing.assert_allclose(logs, np.log(x), rtol=1e-15)
    np.testing.assert_allclose(exps, np.exp(logs), rtol=1e-15)


def inverse(matrix):
    return matrix.inverse()


@pytest.mark.parametrize("n", [3, 11])
def test_a_new_average_is_one_function_and_one_row(monkeypatch, cli, rng, n):
    monkeypatch.setitem(AVERAGES, "harmonic-mean", Average("harmonic-mean", enter=inverse, leave=inverse))
    samples = oracles.wishart(rng, (3, 3), n, 20)
    expected = np.linalg.inv(np.linalg.inv(samples).mean(axis=(0, 1)))
    np.save("in.npy", samples)
    cli("smooth", "in.npy", "out.npy", "--method", "harmonic-mean", "--window", "3")
    center = spd.cluster(samples, 1, method="harmonic-mean")["centers"][0]
    for found in spd.average(samples, "harmonic-mean"), matrices(spd.open("out.npy"))[1, 1], center:
        np.testing.assert_allclose(found, expected, atol=1e-12)


def identity(s):
    return np.eye(len(s))


def test_a_new_target_is_one_function_and_one_row(monkeypatch, cli, rng):
    monkeypatch.setitem(targets.TARGETS, "identity", targets.Target("identity", identity, moves_variances=True))
    np.save("in.npy", cube := rng.normal(size=(4, 5, 6)) * 1.5)
    cli("shrinkage", "in.npy", "out.zarr", "--target", "identity")
    result = spd.open("out.zarr")
    share = float(result["intensity"])
    assert 0 < share < 1
    np.testing.assert_allclose(result["covariance"], (1 - share) * np.cov(cube.reshape(-1, 6).T) + share * np.eye(6))


def test_blas_has_one_thread_in_every_task_and_its_own_count_afterwards():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before, first, second = counts(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        for thread, step in (a, first.__enter__), (b, second.__enter__), (a, lambda: first.__exit__(None, None, None)):
            thread.submit(step).result()
        assert set(b.submit(counts).result()) == {1}
        b.submit(second.__exit__, None, None, None).result()
        assert counts() == before
