"""Every verb beside a yardstick, in memory and on one core, on real files from the folder SPDFLOW_TEST_DATA names.

Each figure is our time over the yardstick's, once the answer has been checked. `commands.py` times the command line.
"""

import os
import warnings
from functools import partial
from pathlib import Path

import answers
import dask
import numpy as np
import scipy.ndimage
import spectral
import xarray as xr
from common import choose, describe_machine, report, timed
from pyriemann.geometry.distance import distance_logdet
from pyriemann.geometry.mean import mean_logdet, mean_riemann
from sklearn.cluster import KMeans
from sklearn.covariance import ledoit_wolf
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import spdflow as spd


def data(name):
    return Path(os.environ["SPDFLOW_TEST_DATA"], name)


def computed(call):
    result = call()
    return result.compute() if dask.is_dask_collection(result) else result


def compare(case, ours, check, yardstick, most=None, rounds=3):
    check(computed(ours))
    mine, theirs = timed(partial(computed, ours), yardstick, rounds=rounds)
    report(case, f"{mine / theirs:.3g}×, {mine * 1e3:,.2f} ms", f"at most {most}" if most else "")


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


def pines(tiles):
    with np.load(data("hyperspectral/indian_pines.npz")) as file:
        return np.tile(file["cube"], (tiles, tiles, 1)).astype(np.float32), np.tile(file["labels"], (tiles, tiles))


def matrices(shape, n, is_complex=False):
    z = np.random.default_rng(0).normal(size=(2, *shape, n, 5 * n)).astype(np.float32)
    z = z[0] + 1j * z[1] if is_complex else z[0]
    return z @ z.conj().swapaxes(-1, -2) / np.float32(5 * n)


def smooth(case, field, side, most=None, **options):
    check = answers.smoothed(field, **options) if options else answers.denoised(field)
    compare(case, partial(spd.smooth, field, **options), check, box(field, side), most)


def filters():
    for name, field, window, goals in (
        ("brain", brain(), 3, (2.5, 4, 20, 1.3, 3, 30)),
        ("radar", radar(), 7, (7, 12, 14, 1, 3.5, 80)),
    ):
        smooth(f"{name}: Bhattacharyya mean", field, 5, goals[0], window=window)
        smooth(f"{name}: the same in float64", field.astype(float), 5, goals[1], window=window)
        smooth(f"{name}: sigma=1", field, 5, goals[2], sigma=1)
        for method, most in zip(("arithmetic-mean", "logeuclid-mean", "bhattacharyya-median"), goals[3:], strict=True):
            smooth(f"{name}: {method}", field, 5, most, method=method, window=window)
        smooth(f"{name}: riemann-mean", field, 5, method="riemann-mean", window=window)
        eigh = partial(np.linalg.eigh, spd.to_matrices(field).values)
        compare(f"{name}: features", partial(spd.features, field), answers.features(field), eigh, 0.1)
    smooth("radar: arithmetic-mean, window 21", field, 21, 1.5, method="arithmetic-mean", window=21)


def sizes():
    for n, is_complex, most in (6, False, 4), (7, False, 10), (10, False, 20), (4, True, 4), (6, True, 12):
        field = spd.from_matrices(matrices((256, 256), n, is_complex))
        name = f"{'complex' if is_complex else 'real'} {n}×{n}"
        smooth(f"{name}: mean, window 3", field, 3, most, window=3)
        if not is_complex:
            smooth(f"{name}: the default", field, 3)
            smooth(f"{name}: median, window 3", field, 3, method="bhattacharyya-median", window=3)
    smooth("real 16×16: mean, window 3", spd.from_matrices(matrices((128, 128), 16)), 3, window=3)


def classes():
    field, labels = radar(), np.load(data("polsar/flevoland_crop/labels.npy"))
    for context, goals in (False, (4, 30)), (True, (25, 45)):
        for verb, given, most in zip((spd.classify, spd.cluster), (labels, 16), goals, strict=True):
            ours, check = partial(verb, field, given, context=context), answers.nearest_centers(field, context)
            compare(f"radar: {verb.__name__}, {context=}", ours, check, box(field), most)


def estimates():
    channels = spd.simulate.radar((512, 512)).compute()
    single = spd.covariance(channels, window=1).compute()
    for estimator, most in ("sample", 1.5), ("tyler", 14):
        ours, check = (
            partial(spd.covariance, channels, window=7, estimator=estimator),
            answers.windowed_covariance(channels, estimator),
        )
        compare(f"radar: covariance, {estimator}", ours, check, box(single, 7), most)

    def block_means():
        return single.values.reshape(128, 4, 128, 4, 9).mean(axis=(1, 3))

    compare(
        "radar: multilook",
        partial(spd.multilook, single, 4),
        partial(answers.close, expected=block_means()),
        block_means,
    )

    series = spd.open(data("dmri/prisma/roll.nii.gz")).compute()
    fit = partial(
        answers.weighted_fit,
        series.values,
        np.loadtxt(data("dmri/prisma/roll.bval")),
        np.loadtxt(data("dmri/prisma/roll.bvec")).T,
    )
    inside = spd.open(data("dmri/prisma/roll_mean_b0_brain_mask.nii.gz")).values.ravel() > 0

    def is_like_the_fit(found):  # Ours is weighted twice more.
        assert np.median(np.abs(found.values.reshape(-1, 6) - fit())[inside]) < 2e-5

    compare("fit_tensors", partial(spd.fit_tensors, series), is_like_the_fit, fit, 0.6)


def maps():
    field, labels = radar(), np.load(data("polsar/flevoland_crop/labels.npy"))
    pixels = answers.matrices_of(field)
    usable = answers.is_definite(pixels).ravel()
    peer = partial(distance_logdet, pixels.reshape(-1, 3, 3), pixels[9, 9])
    compare(
        "radar: distance",
        partial(spd.distance, field, field[9, 9]),
        lambda found: answers.close(found.values.ravel()[usable], 2 * peer()[usable]),
        peer,
    )
    entropy, numbers = spd.features(field, "entropy")["entropy"].compute(), np.unique(labels)[1:]

    def by_region():
        return [of(entropy.values, labels, numbers) for of in (scipy.ndimage.mean, scipy.ndimage.standard_deviation)]

    compare(
        "statistics",
        partial(spd.statistics, entropy, by=labels),
        lambda found: answers.close(found["mean"], by_region()[0]),
        by_region,
    )


def cubes():
    cube, labels = pines(3)
    rows, signature, cov = cube.reshape(-1, 200), cube[50, 50], partial(np.cov, cube.reshape(-1, 200).T)
    background = spd.shrinkage(cube)
    mean, covariance = background["location"].values, background["covariance"].values
    toward, squares = np.linalg.solve(covariance, signature - mean), answers.squared_lengths(rows, mean, covariance)
    along, length = (rows - mean) @ toward, (signature - mean) @ toward

    def is_near_cov(found):
        answers.close(found["covariance"], cov(), 0.01)

    def has_class_means(found):
        answers.close(found["location"][0], cube[labels == 1].mean(axis=0, dtype=float))

    def equals(expected):
        return lambda found: answers.close(found.values.ravel(), expected)

    def is_local_covariance(found):
        points = PCA(3).fit(rows).transform(cube[98:103, 98:103].reshape(-1, 200))
        answers.close(
            np.linalg.eigvalsh(answers.matrices_of(found)[100, 100]), np.linalg.eigvalsh(np.cov(points.T)), 0.01
        )

    for case, ours, check, most in (
        ("shrinkage, by class", partial(spd.shrinkage, cube, by=labels), has_class_means, 1.5),
        ("shrinkage, loo", partial(spd.shrinkage, cube, intensity="loo"), is_near_cov, 2.5),
        ("shrinkage, constant-correlation", partial(spd.shrinkage, cube, "constant-correlation"), is_near_cov, 1.8),
        ("whiten", partial(spd.whiten, cube), lambda z: equals(squares)((z**2).sum("band")), 2),
        ("ace", partial(spd.detect, cube, "ace", signature=signature), equals(along**2 / length / squares), 1.8),
        (
            "matched-filter",
            partial(spd.detect, cube, "matched-filter", signature=signature),
            equals(along / length),
            1.3,
        ),
        ("classify", partial(spd.classify, cube, labels), answers.likeliest_gaussians(rows), 12),
        ("covariance, 3 components", partial(spd.covariance, cube, window=5, components=3), is_local_covariance, 3),
    ):
        compare(f"cube: {case}", ours, check, cov, most, 2)
    loaded = 0.999 * covariance + 0.001 * np.diag(covariance.diagonal())
    rx = partial(spd.detect, cube), equals(answers.squared_lengths(rows, mean, loaded)), partial(spectral.rx, cube)
    compare("cube: rx", *rx, 0.45, 2)

    def is_like_pca(found):
        assert abs(np.corrcoef(found.values[..., 0].ravel(), PCA(1).fit_transform(rows)[:, 0])[0, 1]) > 0.9999

    compare(
        "cube: components, pca",
        partial(spd.components, cube, 10, "pca"),
        is_like_pca,
        lambda: PCA(10).fit_transform(rows),
    )
    kmeans = partial(KMeans(8, random_state=0).fit, rows)
    compare("cube: cluster, k = 8", partial(spd.cluster, cube, 8), answers.likeliest_gaussians(rows), kmeans, 15, 1)


def small():
    a, b = matrices((2,), 3).astype(float)
    peer = partial(distance_logdet, a, b)
    compare(
        "distance of one pair", partial(spd.distance, a, b), partial(answers.close, expected=2 * peer()), peer, 3, 200
    )
    for count, n, method, most in (
        (200, 3, "bhattacharyya-mean", 0.25),
        (200, 10, "bhattacharyya-mean", 0.5),
        (200, 32, "riemann-mean", 0.7),
        (100_000, 3, "bhattacharyya-mean", 0.03),
    ):
        many, peer = matrices((count,), n).astype(float), mean_riemann if method == "riemann-mean" else mean_logdet
        check = partial(answers.close, expected=answers.MEANS[method](many), tolerance=1e-5)
        compare(
            f"average of {count:,}, {n}×{n}",
            partial(spd.average, many, method),
            check,
            partial(peer, many, tol=1e-5),
            most,
            5,
        )
    patch = radar()[:32, :32]
    smooth("32×32 pixels of radar: the default", patch, 5)
    smooth("32×32 pixels of radar: window 7", patch, 5, window=7)
    few = pines(1)[0][:10, :10].reshape(-1, 200)
    check = partial(answers.close, expected=few.mean(axis=0))
    compare(
        "shrinkage of 100 spectra",
        partial(spd.shrinkage, few),
        lambda found: check(found["location"]),
        partial(ledoit_wolf, few),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    spectral.settings.show_progress = False
    cases, _ = choose(
        {case.__name__: case for case in (filters, sizes, classes, estimates, maps, cubes, small)}, __doc__
    )
    describe_machine()
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for case in cases:
            case()
