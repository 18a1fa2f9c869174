"""Every verb beside a yardstick, in memory and on one core, on real files from the folder SPDFLOW_TEST_DATA names.

Each figure is our time over the yardstick's. The tests and `speed.py` check the answers.
"""

import os
import warnings
from functools import partial
from pathlib import Path

import dask
import numpy as np
import scipy.ndimage
import spectral
import xarray as xr
from common import choose, describe_machine, report, timed
from pyriemann.geometry.distance import distance_logdet
from pyriemann.geometry.mean import mean_logdet, mean_riemann
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import spdflow as spd


def data(name):
    return Path(os.environ["SPDFLOW_TEST_DATA"], name)


def compare(case, ours, yardstick, most, rounds=3):
    mine, theirs = timed(lambda: dask.compute(ours()), yardstick, rounds=rounds)
    report(case, f"{mine / theirs:.3g}×, {mine * 1e3:,.1f} ms", f"at most {most}")


def box(field, side=5):
    planes = np.ascontiguousarray(np.moveaxis(field.values, -1, 0))
    return lambda: [scipy.ndimage.uniform_filter(plane, side) for plane in planes]


def brain():
    """The filled middle of a real scan, tiled."""
    field = spd.fit_tensors(spd.open(data("dmri/prisma/roll.nii.gz"))).compute()
    middle = field.values[tuple(slice(n // 2 - n // 6, n // 2 + n // 6) for n in field.shape[:3])]
    return xr.DataArray(np.tile(middle, (4, 4, 4, 1)), {"element": field["element"]}, field.dims)


def radar():
    return spd.open(data("polsar/flevoland_crop/T3")).compute()


def matrices(shape, n, is_complex=False):
    z = np.random.default_rng(0).normal(size=(2, *shape, n, 5 * n)).astype(np.float32)
    z = z[0] + 1j * z[1] if is_complex else z[0]
    return z @ z.conj().swapaxes(-1, -2)


def filters():
    for name, field, window, goals in (
        ("brain", brain(), 3, (2.5, 4, 20, 1.3, 3, 30, 0.1)),
        ("radar", radar(), 7, (7, 12, 14, 1, 3.5, 80, 0.1)),
    ):
        smooth, double = partial(spd.smooth, field, window=window), field.astype(float)
        cases = {
            "Bhattacharyya mean": (smooth, box(field)),
            "the same in float64": (partial(spd.smooth, double, window=window), box(double)),
            "sigma=1": (partial(spd.smooth, field, sigma=1), box(field)),
            **{
                m: (partial(smooth, m), box(field))
                for m in ("arithmetic-mean", "logeuclid-mean", "bhattacharyya-median")
            },
            "features": (partial(spd.features, field), partial(np.linalg.eigh, spd.to_matrices(field).values)),
        }
        for (case, pair), most in zip(cases.items(), goals, strict=True):
            compare(f"{name}: {case}", *pair, most)
    compare("radar: arithmetic-mean, window 21", partial(smooth, "arithmetic-mean", window=21), box(field, 21), 1.5)


def sizes():
    for n, is_complex, most in (6, False, 4), (7, False, 10), (10, False, 20), (4, True, 4), (6, True, 12):
        field = spd.from_matrices(matrices((128, 128), n, is_complex)).compute()
        name = f"mean, window 3: {'complex' if is_complex else 'real'} {n}×{n}"
        compare(name, partial(spd.smooth, field, window=3), box(field, 3), most, 1)


def classes():
    field, labels = radar(), np.load(data("polsar/flevoland_crop/labels.npy"))
    for context, goals in (False, (4, 30)), (True, (25, 45)):
        compare(
            f"radar: classify, {context=}", partial(spd.classify, field, labels, context=context), box(field), goals[0]
        )
        compare(
            f"radar: cluster, k = 16, {context=}",
            partial(spd.cluster, field, 16, context=context),
            box(field),
            goals[1],
        )
    channels = spd.simulate.radar((512, 512)).compute()
    yardstick = box(spd.covariance(channels, window=1).compute(), 7)
    for estimator, most in ("sample", 1.5), ("tyler", 14):
        compare(
            f"radar: covariance, {estimator}",
            partial(spd.covariance, channels, window=7, estimator=estimator),
            yardstick,
            most,
        )


def cubes():
    with np.load(data("hyperspectral/indian_pines.npz")) as file:
        cube, labels = np.tile(file["cube"], (3, 3, 1)).astype(np.float32), np.tile(file["labels"], (3, 3))
    rows, signature = cube.reshape(-1, 200), cube[50, 50]
    for case, ours, most in (
        ("shrinkage, by class", partial(spd.shrinkage, cube, by=labels), 1.5),
        ("shrinkage, loo", partial(spd.shrinkage, cube, intensity="loo"), 2.5),
        ("shrinkage, constant-correlation", partial(spd.shrinkage, cube, "constant-correlation"), 1.8),
        ("whiten", partial(spd.whiten, cube), 2),
        ("ace", partial(spd.detect, cube, "ace", signature=signature), 1.8),
        ("matched-filter", partial(spd.detect, cube, "matched-filter", signature=signature), 1.3),
        ("classify", partial(spd.classify, cube, labels), 12),
        ("covariance, 3 components", partial(spd.covariance, cube, window=5, components=3), 3),
    ):
        compare(f"cube: {case}", ours, partial(np.cov, rows.T), most, 1)
    compare("cube: rx", partial(spd.detect, cube), partial(spectral.rx, cube), 0.45, 1)
    compare("cube: cluster, k = 8", partial(spd.cluster, cube, 8), lambda: KMeans(8, random_state=0).fit(rows), 15, 1)


def small():
    a, b = matrices((2,), 3).astype(float)
    compare("distance of one pair", partial(spd.distance, a, b), partial(distance_logdet, a, b), 3, 50)
    for count, n, method, most in (
        (200, 3, "bhattacharyya-mean", 0.25),
        (200, 10, "bhattacharyya-mean", 0.5),
        (200, 32, "riemann-mean", 0.7),
        (100_000, 3, "bhattacharyya-mean", 0.03),
    ):
        many, peer = matrices((count,), n).astype(float), mean_riemann if method == "riemann-mean" else mean_logdet
        compare(
            f"average of {count:,}, {n}×{n}", partial(spd.average, many, method), partial(peer, many, tol=1e-5), most
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", spd.SpdflowWarning)
    spectral.settings.show_progress = False
    cases, _ = choose({case.__name__: case for case in (filters, sizes, classes, cubes, small)}, __doc__)
    describe_machine()
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for case in cases:
            case()
