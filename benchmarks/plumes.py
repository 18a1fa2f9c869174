"""Gas on real clutter: weak plumes beside mag1c, and a plume's mass in short columns. The tests use these scenes too.

The real files need the folder that SPDFLOW_TEST_DATA names. The peer needs:  pip install mag1c scikit-image torch
"""

import functools
import os
import warnings
from pathlib import Path

import dask
import numpy as np
import xarray as xr
from common import choose, report, timed
from weak_signals import labeled_scenes

import spdflow as spd

WINDOW = 36  # Bands: as many of 10 nm as mag1c's own window holds.


@functools.cache
def clutter(folder):
    """Real cubes by name, each with methane's k at its bands. Those with no wavelengths get it in their last bands."""
    gas = spd.open(Path(folder, "hyperspectral/signatures/methane.csv"))
    with np.load(Path(folder, "hyperspectral/indian_pines.npz")) as file:
        pines = file["cube"] - 1000.0
        k = np.zeros(pines.shape[-1])
        k[np.abs(file["wavelength_nm"] - gas["wavelength"].values[:, None]).argmin(axis=1)] = gas.values.ravel()
    scenes = {"Indian Pines": (pines, k)}
    for name, (cube, _) in zip(["HYDICE", "airport", "beach", "urban"], labeled_scenes(folder), strict=True):
        scenes[name] = cube, np.pad(k, (cube.shape[-1], 0))[-cube.shape[-1] :]
    return scenes


def plume(shape, row, column, along=12.0, across=4.0):
    """A Gaussian with a peak of 1, and those deviations along the track and across it."""
    y, x = np.indices(shape)
    return np.exp(-0.5 * (((y - row) / along) ** 2 + ((x - column) / across) ** 2))


def seen_through(cube, k, amount):
    return cube * np.exp(amount[..., None] * k)


def amounts_of(cube, k, **options):
    covered = np.where(k != 0, k, np.nan)
    cube = xr.DataArray(cube, dims=("y", "x", "band"))
    return spd.detect(cube, "matched-filter", signature=covered, absorption=True, **options)


def ours(cube, k, **options):
    return amounts_of(cube, k, **options).values


def noise_of(cube, k):
    """The deviation of a plain matched filter, in ppm·m."""
    rows = cube[..., -WINDOW:].reshape(-1, WINDOW)
    signal = rows.mean(axis=0) * k[-WINDOW:]
    return (signal @ np.linalg.solve(np.cov(rows.T), signal)) ** -0.5


def mag1c(cube, k, group=5):
    """Its defaults, but in groups of columns, since single ones of these scenes are too short for it."""
    import torch
    from mag1c.mag1c import acrwl1mf

    template, parts = torch.tensor(1e5 * k[-WINDOW:]), []
    for start in range(0, cube.shape[1], group):
        columns = cube[:, start : start + group, -WINDOW:]
        pixels = torch.tensor(columns.reshape(1, -1, WINDOW))
        with warnings.catch_warnings(action="ignore"):
            found = acrwl1mf(
                pixels, template, 30, False, False, False, 1.0, 0.0, torch.ones(pixels.shape[:2], dtype=bool)
            )
        parts.append(found[0].numpy().reshape(columns.shape[:2]))
    return np.concatenate(parts, axis=1)


def share_found(found, shape):
    """Of the plume's core, at 1% of false alarms outside it."""
    return np.mean(found[shape > 0.5] > np.nanquantile(found[shape < 0.01], 0.99))


def places(cube):
    rows, columns = cube.shape[:2]
    return [(rows * i, columns * j) for i in (0.3, 0.7) for j in (0.2, 0.5, 0.8)]


def weak(folder):
    methods = {
        "ours": ours,
        "ours, per column": functools.partial(ours, per="x"),
        "mag1c, one group": functools.partial(mag1c, group=10_000),
        "mag1c, groups of 5": mag1c,
    }
    for name, (cube, k) in clutter(folder).items():
        for deviations in 2, 4:
            shapes = [plume(cube.shape[:2], *at, along=6, across=4) for at in places(cube)]
            scenes = [seen_through(cube, k, deviations * noise_of(cube, k) * shape) for shape in shapes]
            shares = {
                label: np.mean(
                    [share_found(method(scene, k), shape) for scene, shape in zip(scenes, shapes, strict=True)]
                )
                for label, method in methods.items()
            }
            report(f"{name}, a peak of {deviations} deviations", "; ".join(f"{k} {v:.0%}" for k, v in shares.items()))


def mass_of(method, cube, k, amount):
    """What the plume adds to the map round it, over its true mass."""
    near = amount > 0.01 * amount.max()
    return (method(seen_through(cube, k, amount), k) - method(cube, k))[near].sum() / amount[near].sum()


def masses(folder):
    for name, (cube, k) in clutter(folder).items():
        rows, columns = cube.shape[:2]
        for share, across, deviations in (0.1, 2, 10), (0.17, 2, 10), (0.17, 4, 5), (0.4, 3, 10):
            shapes = [plume((rows, columns), rows / 2, at * columns, share * rows, across) for at in (0.2, 0.5, 0.8)]
            amounts = [deviations * noise_of(cube, k) * shape for shape in shapes]
            found = [[mass_of(functools.partial(ours, per=per), cube, k, a) for a in amounts] for per in ("x", None)]
            report(
                f"{name}: deviations of {share:.0%} of the lines and {across} columns, peak {deviations}",
                "per column {:.2f} {:.2f} {:.2f}; without {:.2f} {:.2f} {:.2f}".format(*found[0], *found[1]),
                "0.8 to 1.2",
            )


def plumes_over(rng, side, share):
    """Amounts in deviations, by name, each over about that share of the pixels."""
    y, x = np.indices((side, side))
    radius = side * np.sqrt(share / np.pi)
    distance = np.hypot(y - side / 2, x - side / 2)
    return {
        "round": 10 * np.exp(-2 * (distance / radius) ** 2),
        "faint": 1.5 * (distance < radius),
        "even": 5.0 * (distance < radius),
        "trailing": 12 * np.exp(-x / side * 3 - 2 * ((y - side / 2) / (0.5 + share * x)) ** 2),
        "scattered": 4.0 * (rng.random((side, side)) < share),
    }


def thresholds(folder):
    rng = np.random.default_rng(0)
    for side in 100, 300, 1000:
        found = [
            spd.detections(rng.normal(size=amount.shape) + amount).attrs["threshold"]
            for share in (0.002, 0.008, 0.03, 0.05)
            for amount in plumes_over(rng, side, share).values()
        ]
        report(f"N(0, 1) with plumes over up to 5% of {side}²", f"{min(found):.2f} to {max(found):.2f}", "2.8 to 3.4")
    for name, (cube, k) in clutter(folder).items():
        amount = 10 * noise_of(cube, k) * plume(cube.shape[:2], 40, 50, along=8, across=4)
        clear, seen = (amounts_of(scene, k).compute() for scene in (cube, seen_through(cube, k, amount)))
        without, table = spd.detections(clear).attrs["threshold"], spd.detections(seen)
        report(
            f"{name}: false alarms at 0.001; a plume's move of the threshold; its amount",
            f" {np.mean(clear.values > without):.4f}; {table.attrs['threshold'] / without - 1:+.0%}; "
            f"{table['amount'].iloc[0] / amount.sum():.0%}",
        )


def speed(folder):
    import torch

    torch.set_num_threads(1)
    cube, k = clutter(folder)["Indian Pines"]
    large = np.tile(cube, (8, 2, 1)) + np.random.default_rng(0).normal(size=(1160, 290, len(k)))
    for name, scene, group in ("145×145", cube, 5), ("1160×290", large, 1):
        scene = seen_through(scene, k, 3000 * plume(scene.shape[:2], 70, 70))[..., -WINDOW:].copy()
        calls = [functools.partial(ours, per=per) for per in (None, "x")] + [functools.partial(mag1c, group=group)]
        with dask.config.set(num_workers=1):
            whole, columns, peer = timed(*(functools.partial(call, scene, k[-WINDOW:]) for call in calls), rounds=3)
        report(f"time over mag1c's, {name}", f"{whole / peer:.2f}; per column {columns / peer:.2f}", "0.5")


if __name__ == "__main__":
    for case in choose({case.__name__: case for case in (weak, masses, thresholds, speed)}, __doc__)[0]:
        case(os.environ["SPDFLOW_TEST_DATA"])
