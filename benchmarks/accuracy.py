"""The accuracy figures in the docs. Those on real files need the folder that SPDFLOW_TEST_DATA names."""

import os
import warnings
from pathlib import Path

import denoising
import numpy as np
from common import choose, report
from denoising import SplitScan

import spdflow as spd
from spdflow.kernels.matrix.averages import AVERAGES


def data(name):
    if "SPDFLOW_TEST_DATA" not in os.environ:
        raise SystemExit("Set SPDFLOW_TEST_DATA to the folder of real files.")
    return Path(os.environ["SPDFLOW_TEST_DATA"], name)


def brains():
    """The default filter, beside fixed ones."""
    scans = {
        "Prisma": SplitScan(data("dmri/prisma/roll.nii.gz"), data("dmri/prisma/roll_mean_b0_brain_mask.nii.gz")),
        "sagittal": SplitScan(data("dmri/sagittal/dwi.nii.gz")),
    }
    for case, options in {"default": {}, "sigma=0.45": {"sigma": 0.45}, "window=3": {"window": 3}}.items():
        for name, scan in scans.items():
            found = scan.scores(**options)
            report(f"{name}, {case}", "error in tissue {:.2f}, white matter {:.2f}; its FA {:+.1%}".format(*found))
        report(f"phantom, {case}", "error {:.2f}, at its edges {:.2f}".format(*denoising.on_phantom(**options)))
        report(
            f"1.5 mm voxels at SNR 20, {case}", f"error {denoising.on_small_voxels(data('dmri/prisma'), **options):.2f}"
        )
    for name, scan in scans.items():
        report(
            f"{name}, FA off the masked one's",
            "no mask {:.4f}, ANTs' background {:.4f}".format(*scan.background_gaps()),
        )


def speckle():
    scene, labels = denoising.flevoland(data("polsar/flevoland_crop"))
    for case, options in {"default": {}, "7×7 boxcar": {"method": "arithmetic-mean", "window": 7}}.items():
        for looks in 4, 1:
            found = np.mean(
                [denoising.on_fields(scene, labels, looks, seed, **options) for seed in range(10, 15)], axis=0
            )
            report(
                f"fields, {looks} looks, {case}",
                "error {:.2f}; edges {:.2f}; lines {:.2f}; points {:+.1f} dB".format(*found),
            )
            report(f"detail, {looks} looks, {case}", f"error {denoising.on_detail(scene, looks, **options):.2f}")
        found = denoising.on_real(scene, labels, **options)
        report(
            f"Flevoland, {case}",
            "peaks {:+.1f} dB, entropy {:.2f}; worst class {:.2f} dB; structure {:.3f}".format(*found),
        )
        report(f"4 looks enlarged 3×, {case}", f"{denoising.looks_after_enlarging(3, **options):.0f} equivalent looks")


def radar():
    field, labels = spd.open(data("polsar/flevoland_crop/T3")), np.load(data("polsar/flevoland_crop/labels.npy"))
    rows, columns = np.indices(labels.shape)
    training = labels * ((rows * 7 + columns * 13) % 20 == 0)
    boxcar, default = spd.smooth(field, "arithmetic-mean", window=7).compute(), spd.smooth(field).compute()
    for name, image, metric in (
        ("7×7 mean", boxcar, "wishart"),
        ("7×7 mean", boxcar, None),
        ("default filter", default, None),
    ):
        results = (
            spd.classify(image, training, metric=metric, context=c, truth=labels - training) for c in (False, True)
        )
        report(
            f"classify, {name}, {metric or 'bhattacharyya'}",
            "{:.1%}, with context {:.1%}".format(*(r["accuracy"].item() for r in results)),
        )
    for context in False, True:
        purity = [
            spd.cluster(boxcar, 16, context=context, seed=seed, truth=labels)["purity"].item() for seed in range(5)
        ]
        report(
            f"cluster, 7×7 mean, k = 16, context={context}",
            f"purity {purity[0]:.1%}; five seeds {min(purity):.1%} to {max(purity):.1%}",
        )
    scenes = (spd.covariance(spd.simulate.radar(seed=seed), window=5, estimator="tyler") for seed in range(5))
    purity = [spd.cluster(scene, 4, truth=spd.simulate.quadrants())["purity"].item() for scene in scenes]
    report("cluster, simulated, Tyler 5×5, k = 4", f"purity {min(purity):.1%} to {max(purity):.1%} on five scenes")


def power():
    factor = np.linalg.cholesky(spd.simulate.RADAR_COVARIANCES[0])
    for looks in 1, 4, 9:
        z = factor @ np.random.default_rng(0).normal(size=(256, 256, 3, 2 * looks)).view(complex)
        field = spd.from_matrices((z @ z.conj().swapaxes(-1, -2) / (2 * looks)).astype("c8"), kind="radar-covariance")

        def decibels(field=field, **options):
            return 10 * np.log10(float(spd.features(spd.smooth(field, window=5, **options))["span"].mean()) / 3)

        worst = max((decibels(method=method) for method in AVERAGES), key=abs)
        report(
            f"power, {looks} looks, window 5",
            f"{decibels():+.2f} dB, worst method {worst:+.2f}",
            f"uncorrected {decibels(keep_power=False):+.2f}",
        )


def hyperspectral():
    with np.load(data("hyperspectral/indian_pines.npz")) as file:
        cube, labels = file["cube"], file["labels"]
    classes, scores = np.argsort(-np.bincount(labels.ravel())[1:])[:9] + 1, []
    for seed in range(5):
        training = np.zeros_like(labels)
        for c in classes:
            training.flat[np.random.default_rng([seed, c]).choice(np.flatnonzero(labels == c), 25, replace=False)] = c
        maps = [spd.classify(cube, training, context=context)["labels"].values for context in (False, True)]
        scores += [[np.mean(found[(labels == c) & (training == 0)] == c) for found in maps] for c in classes]
    report(
        "Indian Pines, 9 classes, 25 pixels each",
        "mean per class {:.1%}, with context {:.1%}".format(*np.mean(scores, axis=0)),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", spd.SpdflowWarning)
    for case in choose({case.__name__: case for case in (brains, speckle, radar, power, hyperspectral)}, __doc__)[0]:
        case()
