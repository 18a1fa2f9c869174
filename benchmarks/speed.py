"""Speed on one core through the public API, as ratios to a peer in the same run. Answers are checked first."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import dask
import numpy as np
import scipy.ndimage
import sentinel
import spectral
from common import choose, describe_machine, report, timed
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.mean import mean_logdet
from pyriemann.geometry.median import median_riemann
from sklearn.covariance import ledoit_wolf
from threadpoolctl import threadpool_limits

import spdflow as spd
from spdflow.kernels.backend.flow import fold
from spdflow.kernels.backend.launch import launch
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.lanes import SINGLE
from spdflow.kernels.backend.vector.small import Small
from spdflow.kernels.matrix.averages import AVERAGES
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.average import Filter, filter_block
from spdflow.kernels.window.taps import make_taps

TOL = 1e-5
VOLUME, IMAGE = (126, 126, 63), (500, 500)  # Not powers of two, on which uniform_filter is unfairly slow.


def wishart(shape, looks, is_complex=False):
    """A float32 field of 3×3 matrices near the identity, where the peer's own stopping rule is sound."""
    rng, total = np.random.default_rng(0), 0
    for _ in range(looks):
        z = rng.standard_normal((*shape, 3, 1 + is_complex), np.float32)
        z = z.view(np.complex64) / np.float32(np.sqrt(2)) if is_complex else z
        total = total + z * z.conj().swapaxes(-1, -2)
    return spd.from_matrices(total / looks)


def median_gradient(x, samples):
    """The size of the gradient of the mean Bhattacharyya distance, for which there is no peer."""
    undo = np.linalg.inv(np.linalg.cholesky(x))
    values, vectors = np.linalg.eigh(undo @ samples @ undo.T)
    distances = np.sqrt(4 * np.log(np.cosh(np.log(values) / 2)).sum(axis=1))
    pulls = (vectors * ((values - 1) / (values + 1))[:, None]) @ vectors.swapaxes(1, 2)
    return np.linalg.norm(np.mean(pulls / distances[:, None, None], axis=0))


def against_pyriemann(case, field, method, side, peer, target):
    def smooth():  # The peer does not keep a radar's power.
        return spd.smooth(field, method, window=side, tol=TOL, keep_power=False)

    samples, found = spd.to_matrices(field).values, spd.to_matrices(smooth()).values
    corners = np.random.default_rng(1).integers(0, np.array(field.shape[:-1]) - side, (100, field.ndim - 1))
    wide = np.result_type(samples, float)
    windows = [samples[tuple(slice(c, c + side) for c in corner)].reshape(-1, 3, 3).astype(wide) for corner in corners]
    for corner, window in zip(corners[:20], windows, strict=False):
        ours = found[tuple(corner + side // 2)].astype(wide)
        if method == "bhattacharyya-median":
            assert median_gradient(ours, window) < 3 * TOL
        else:
            assert distance_riemann(ours, peer(window, tol=1e-11, maxiter=5000)) < TOL
    ours, theirs = timed(
        lambda: smooth().values,
        lambda: [peer(window, tol=TOL, maxiter=500) for window in windows],
    )
    rate, peer_rate = np.prod(field.shape[:-1]) / ours, len(windows) / theirs
    report(case, f"{rate / peer_rate:,.0f}× {peer.__name__} ({rate / 1e6:.2f} M pixels/s)", f"at least {target:,}×")


def filters():
    real = wishart(VOLUME, 30)
    against_pyriemann("Bhattacharyya mean, real 3×3, 3×3×3, 30 looks", real, "bhattacharyya-mean", 3, mean_logdet, 5000)
    planes = np.moveaxis(real.values, -1, 0).copy()
    ours, box = timed(
        lambda: spd.smooth(real, window=3).values, lambda: [scipy.ndimage.uniform_filter(p, 3) for p in planes]
    )
    report("the same", f"{ours / box:.2f}× the time of uniform_filter", "at most 2.5×")
    radar = wishart(IMAGE, 4, True)
    against_pyriemann(
        "Bhattacharyya mean, complex 3×3, 7×7, 4 looks", radar, "bhattacharyya-mean", 7, mean_logdet, 2000
    )
    against_pyriemann("Bhattacharyya median, the real case", real[:64], "bhattacharyya-median", 3, median_riemann, 500)
    against_pyriemann("Riemannian median, the real case", real[:64], "riemann-median", 3, median_riemann, 200)


def default_filter():
    """The time includes measuring the noise."""
    fields = {"simulated radar": (wishart(IMAGE, 4, True), 10), "the phantom": (spd.simulate.tensors(VOLUME), 6)}
    powers = np.random.default_rng(0).gamma(4.4, size=(12, 1000, 1000, 2))
    fields["two powers"] = sentinel.field_of(powers[0]), 10
    fields["a stack of 12 such"] = sentinel.field_of(powers), 12
    if folder := os.environ.get("SPDFLOW_TEST_DATA"):
        fields["Flevoland"] = spd.open(Path(folder, "polsar/flevoland_crop/T3")), 10
        fields["the Prisma scan"] = spd.open(Path(folder, "dmri/prisma/roll_tensor.nii.gz")), 6
    for name, (lazy, target) in fields.items():
        field = lazy.compute()
        planes = np.moveaxis(field.values, -1, 0).copy()
        planes = np.concatenate(planes) if "time" in field.dims else planes
        ours, box = timed(
            lambda field=field: spd.smooth(field).values,
            lambda planes=planes: [scipy.ndimage.uniform_filter(p, 5) for p in planes],
        )
        found = f"{ours / box:.1f}× uniform_filter of side 5 ({field[..., 0].size / ours / 1e6:.1f} M pixels/s)"
        report(f"the default filter, {name}", found, f"at most {target}×")


class Tally:
    """A number that only counts the arithmetic done with it."""

    operations = 0

    def _count(self, other):
        is_free = type(other) is int and other in (0, 1)  # As on lanes.
        Tally.operations += not is_free
        return self

    def __mul__(self, other):
        return 0 if type(other) is int and other == 0 else self._count(other)

    def __neg__(self):
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __truediv__ = __rtruediv__ = _count
    __rmul__ = __mul__


def multiply_adds(pixels, out, count):
    """Twelve independent chains, which is enough to keep the core's multipliers full."""
    start = tuple(out[pixels.column] + float(i) for i in range(12))
    out[pixels.column] = sum(fold(count, lambda _, chains: tuple(x * 0.999 + 1.0 for x in chains), start))


def peak():
    """The real case's windows take three rounds. Only the arithmetic of the loop over samples is counted."""
    matrix = Small(Packing(3), [Tally() for _ in range(6)])
    matrix + ((matrix * Tally() + matrix).inverse() - matrix) * Tally()
    block, out, turns = wishart((64, 64, 64), 30).values, np.zeros(64, np.float32), 10**7
    spec = Filter(AVERAGES["bhattacharyya-mean"], make_taps([1, 1, 1]), Rule(Packing(3), 1.2e-7))
    ours, best = timed(
        lambda: filter_block(block, None, (slice(None),) * 3, spec),
        lambda: launch(multiply_adds, Packing(1), (1, 1), out, turns, precision=SINGLE),
    )
    rate, most = 64**3 * 27 * 3 * Tally.operations / ours, turns * 24 * SINGLE.width / best
    report(
        "the main kernel's float32 arithmetic",
        f"{rate / 1e9:.0f} of {most / 1e9:.0f} GFLOP/s, {rate / most:.0%} of the peak",
    )


def bad_pixels():
    clean = wishart(VOLUME, 30)
    draws = np.random.default_rng(2).random((*VOLUME, 1))
    fields = {
        "half the volume missing": clean * (np.arange(VOLUME[0]) < VOLUME[0] // 2)[:, None, None, None].astype("f4"),
        "10% of the pixels missing, scattered": clean * np.where(draws < 0.1, np.nan, 1).astype("f4"),
        "one pixel in 1,000 is 10,000 times brighter": clean * np.where(draws < 0.001, 1e4, 1).astype("f4"),
    }
    base, *times = timed(
        *(lambda field=field: spd.smooth(field, window=3).values for field in (clean, *fields.values()))
    )
    for case, seconds in zip(fields, times, strict=True):
        report(case, f"{seconds / base:.2f}× the time of a clean volume")


def wishart_kmeans(samples, k, iterations):
    """Plain vectorized NumPy: one matrix product for all distances, and `bincount` for the centers."""
    flat = samples.reshape(len(samples), -1).view(samples.real.dtype)
    columns, centers = flat.T.copy(), samples[:: len(samples) // k][:k]
    for _ in range(iterations):
        costs = flat @ np.linalg.inv(centers).reshape(k, -1).view(flat.dtype).T + np.linalg.slogdet(centers)[1]
        labels = costs.argmin(axis=1)
        sums = np.stack([np.bincount(labels, column, k) for column in columns], axis=1)
        centers = (sums / np.bincount(labels, minlength=k)[:, None]).view(complex).reshape(k, 3, 3)
    return labels


def classifier():
    if "SPDFLOW_TEST_DATA" in os.environ:
        name, field = "Flevoland", spd.open(Path(os.environ["SPDFLOW_TEST_DATA"], "polsar/flevoland_crop/T3"))
        field = spd.smooth(field, "arithmetic-mean", window=7).compute()
    else:
        name, field = "simulated", spd.covariance(spd.simulate.radar((400, 700)), window=7).compute()
    samples = spd.to_matrices(field).values.reshape(-1, 3, 3).astype(complex)
    # With more iterations, a scene of this size would begin on a sample.
    same_start = spd.cluster(field, 16, metric="wishart", init=samples[:: len(samples) // 16][:16], max_iter=4)
    assert np.mean(same_start["labels"].values.ravel() - 1 == wishart_kmeans(samples, 16, 5)) > 0.9999
    ours, theirs = timed(
        lambda: spd.cluster(field, 16, max_iter=10)["labels"].values, lambda: wishart_kmeans(samples, 16, 10)
    )
    report(
        f"Bhattacharyya classifier, k = 16, 10 iterations, {name}",
        f"{ours / theirs:.2f}× the time of NumPy Wishart k-means",
        "at most 1.5×",
    )


def spectra():
    x = spd.simulate.spectra((300, 300), 200).values.reshape(-1, 200).astype(float)
    found = spd.shrinkage(x)
    np.testing.assert_allclose(found["covariance"], ledoit_wolf(x)[0], atol=1e-3 * x.var(axis=0).max())
    ours, theirs = timed(lambda: spd.shrinkage(x), lambda: ledoit_wolf(x))
    report(
        "shrinkage, 90,000 pixels of 200 bands",
        f"{theirs / ours:.2f}× ledoit_wolf ({len(x) / ours / 1e6:.2f} M pixels/s)",
        "at least 2×",
    )

    cube = spd.simulate.spectra((40, 64), 200).values.astype(float)
    spectral.settings.show_progress = False
    inner = np.s_[10:-10, 10:-10]  # At a border the peer slides its window, and we cut ours.
    np.testing.assert_allclose(
        spd.detect(cube, window=21, guard=5, intensity=0)[inner], spectral.rx(cube, window=(5, 21))[inner], rtol=1e-4
    )
    ours, theirs = timed(
        lambda: spd.detect(cube, window=21, guard=5).values, lambda: spectral.rx(cube, window=(5, 21)), rounds=2
    )
    report(
        "local RX, window 21, guard 5, 200 bands",
        f"{theirs / ours:.1f}× Spectral Python ({40 * 64 / ours:,.0f} pixels/s)",
        "at least 25×",
    )


def files():
    field = spd.simulate.tensors((256, 256, 128)).drop_attrs().compute()
    with tempfile.TemporaryDirectory() as folder:
        spd.save(field, f"{folder}/in.zarr")

        def through_files():
            spd.save(spd.smooth(spd.open(f"{folder}/in.zarr"), window=3), f"{folder}/out.zarr", overwrite=True)

        memory, stored = timed(lambda: spd.smooth(field, window=3).values, through_files, rounds=3)
        assert np.array_equal(spd.open(f"{folder}/out.zarr"), spd.smooth(field, window=3))
    report("Zarr to Zarr, 200 MB", f"{stored / memory:.2f}× the time in memory", "at most 1.2×")


def threads():
    field = spd.simulate.tensors((256, 256, 128)).drop_attrs().compute()
    one, two = timed(
        *(lambda n=n: spd.smooth(field, window=3).compute(scheduler="threads", num_workers=n) for n in (1, 2)), rounds=3
    )
    report("two threads", f"{one / two:.2f}× one", "at least 1.8×")


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        if "SPDFLOW_TEST_DATA" in os.environ:
            name, path = "the Prisma scan", Path(os.environ["SPDFLOW_TEST_DATA"], "dmri/prisma/roll_tensor.nii.gz")
        else:
            name, path = "a simulated scan", f"{folder}/in.nii.gz"
            spd.save(spd.simulate.tensors((72, 72, 36)), path)

        def command(*arguments):
            settings = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"}
            subprocess.run([sys.executable, "-m", "spdflow", *arguments], check=True, capture_output=True, env=settings)

        smooth, start = ("smooth", path, f"{folder}/out.nii.gz", "--overwrite"), time.perf_counter()
        command(*smooth)
        report(f"spdflow smooth on {name}, compiling", f"{time.perf_counter() - start:.1f} s", "at most 20 s")
        cached, helped = timed(lambda: command(*smooth), lambda: command("--help"), rounds=3)
    report("the same, cached", f"{cached:.1f} s", "at most 3 s")
    report("spdflow --help", f"{helped:.2f} s", "at most 0.3 s")


def pin(cores):
    """Every thread, so that Zarr's own cannot borrow a second core."""
    for thread in os.listdir("/proc/self/task") if hasattr(os, "sched_setaffinity") else ():
        os.sched_setaffinity(int(thread), cores)


if __name__ == "__main__":
    cases = choose(
        {
            case.__name__: case
            for case in (default_filter, filters, peak, bad_pixels, classifier, spectra, files, threads, start_up)
        },
        __doc__,
    )[0]
    describe_machine()
    warnings.simplefilter("ignore")
    available = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for case in cases:
            pin(available if case in (threads, start_up) else available[:1])
            case()
