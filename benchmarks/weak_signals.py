"""What a covariance from few spectra costs a matched filter, and how well the detectors rank labeled targets."""

import os
from pathlib import Path

import numpy as np
from common import choose, report
from scipy.io import loadmat
from sklearn.metrics import roc_auc_score

import spdflow as spd
from spdflow.analysis.spectra.estimates import TARGETS


def labeled_scenes(data):
    """HYDICE Urban, and the ABU scenes Airport 4, Beach 2 and Urban 4, each with its targets."""
    folder = Path(data, "hyperspectral")
    for name in "hydice_urban.npz", "abu_airport_4.npz", "abu-beach-2.mat", "abu-urban-4.mat":
        file = np.load(folder / name) if name.endswith("npz") else loadmat(folder / name)
        cube, truth = (file[key] for key in (("cube", "truth") if name.endswith("npz") else ("data", "map")))
        yield cube.astype(float), truth > 0


def mean_loss(target, scenes, count):
    """In dB of signal over clutter, from the filter that all the background gives. Over three draws and two signals."""
    ratios = []
    for cube, truth in scenes:
        rest, bands = cube[~truth], np.arange(cube.shape[-1])
        mean, clutter = rest.mean(axis=0), np.cov(rest, rowvar=False)
        line = np.exp(-((bands - 0.85 * len(bands)) ** 2) / 8)
        for seed in range(3):
            drawn = rest[np.random.default_rng(seed).choice(len(rest), count, replace=False)]
            estimate = spd.shrinkage(drawn, target)["covariance"].values
            for signal in cube[truth].mean(axis=0) - mean, mean * line:
                weights, best = np.linalg.solve(estimate, signal), signal @ np.linalg.solve(clutter, signal)
                ratios.append(best * (weights @ clutter @ weights) / (weights @ signal) ** 2)
    return 10 * np.log10(ratios).mean()


DETECTORS = ("rx, intensity analytic", "rx", "rx, a library of 4 clusters", "rx, those clusters", "rx, ring (21, 5)")


def areas(cube, truth):
    kinds = spd.cluster(cube, 4)
    library = spd.shrinkage(cube, by=kinds)
    options = {"intensity": "analytic"}, {}, {"background": library}, {"background": kinds}, {"window": 21, "guard": 5}
    return [roc_auc_score(truth.ravel(), spd.detect(cube, **each).values.ravel()) for each in options]


def losses(scenes):
    for target in TARGETS:
        found = "; ".join(f"{mean_loss(target, scenes, count):.2f}" for count in (25, 100, 300, 1280))
        report(
            f"loss from 25; 100; 300; 1,280 spectra: {target}", f"{found} dB", "7.4; 4.1; 2.7; 1.0" * (target == "auto")
        )


def detectors(scenes):
    for name, found in zip(DETECTORS, np.transpose([areas(*scene) for scene in scenes]), strict=True):
        report(f"area under the ROC curve: {name}", f"{'; '.join(f'{a:.4f}' for a in found)}: {found.mean():.4f}")
    rates = []
    for cube, truth in scenes:
        scores = spd.detect(cube).compute()
        rates.append((scores.values[~truth] > spd.detections(scores).attrs["threshold"]).mean())
    report("false alarms of detections, at 0.001", "; ".join(f"{rate:.4f}" for rate in rates))


if __name__ == "__main__":
    for case in choose({case.__name__: case for case in (losses, detectors)}, __doc__)[0]:
        case(list(labeled_scenes(os.environ["SPDFLOW_TEST_DATA"])))
