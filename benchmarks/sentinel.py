"""The default filter on Sentinel-1's powers, for one date and for stacks, beside Lee's and Quegan's filters.

Errors are in dB. The real files need the folder that SPDFLOW_TEST_DATA names. The tests use these scenes too.
"""

import functools
import os
from pathlib import Path

import numpy as np
import xarray as xr
from common import choose, report
from scipy import ndimage

import spdflow as spd

LAND = "town", "plain", "hills"
WATER = np.array([0.006, 0.001])


def field_of(powers, dtype="f4"):
    dims = ("time", "y", "x", "element")[-powers.ndim :]
    elements = [f"{i}{i}" for i in range(1, powers.shape[-1] + 1)]
    return xr.DataArray(powers.astype(dtype), {"element": elements}, dims, attrs={"kind": "radar-power"})


def default(powers, variance=None, **options):
    """It is not told the speckle's variance, as the peers are."""
    return spd.smooth(field_of(powers), **options).values.astype(float)


def alone(powers, variance=None):
    return default(powers, dims=("y", "x"))


def local_mean(powers, side):
    return ndimage.uniform_filter(powers, side, axes=(-3, -2))


def lee(powers, variance):
    """Lee (1980), in a window of 7."""
    mean = local_mean(powers, 7)
    spread = local_mean((powers - mean) ** 2, 7) + 1e-30
    return mean + ((1 - variance * mean**2 / spread) / (1 + variance)).clip(0, 1) * (powers - mean)


def quegan(stack, variance=None):
    """Quegan and Yu (2001), in a window of 5."""
    mean = local_mean(stack, 5)
    return mean * np.mean(stack / mean, axis=0)


def decibels(ratio):
    return 10 * np.log10(np.clip(ratio, 1e-9, None))


def error(found, truth, where=...):
    return np.sqrt(np.mean(decibels(found / truth)[where] ** 2))


def speckle(rng, shape, looks=4, blur=0.8):
    """For (..., y, x, channel), with a mean of 1. The default is like a GRD's, whose neighbors are correlated."""
    waves = ndimage.gaussian_filter(rng.normal(size=(2 * looks, *shape)), blur, axes=(-3, -2), mode="wrap")
    powers = np.mean(waves**2, axis=0)
    return powers / powers.mean()


@functools.cache
def place(folder, name):
    """(date, y, x, channel)"""
    return spd.open(Path(folder, "polsar/opera_stack", name, "*.tif")).values.astype(float)


def sea_speckle(folder):
    """Real speckle, with the sea's waves in it. VH is at the noise floor."""
    sea = place(folder, "sea")
    return sea / ndimage.gaussian_filter(sea, 8, axes=(1, 2))


def on_land(filtered, folder, seed, channels=2):
    """The error on the means of 21 dates, with real speckle, a GRD's and a single look's."""
    rng, shape = np.random.default_rng(seed), (100, 100, 2)
    real = np.moveaxis(sea_speckle(folder)[[seed, seed + 1], ..., 0], 0, -1)
    truths = [place(folder, name).mean(axis=0)[..., :channels] for name in LAND]
    noises = (noise[..., :channels] for noise in (real, speckle(rng, shape), speckle(rng, shape, looks=1, blur=0)))
    return [np.mean([error(filtered(truth * noise, noise.var()), truth) for truth in truths]) for noise in noises]


def on_flat(filtered, seed, channels=2, **kind):
    """The error, and the worst pixel's."""
    noise = speckle(np.random.default_rng(seed), (256, 256, channels), **kind)
    found = filtered(noise, noise.var())[8:-8, 8:-8]
    return error(found, 1), np.abs(decibels(found)).max()


def slicks():
    """Two rings, 3 and 2 pixels wide, that are 5.5 dB darker in VV. Also where they are."""
    radius = np.hypot(*(np.indices((100, 100)) - 50))
    is_slick = (np.abs(radius - 20) < 1.5) | (np.abs(radius - 38) < 1)
    return WATER * np.where(is_slick[..., None], [10**-0.55, 1], 1), is_slick


def kept_contrast(powers):
    return decibels(powers[slicks()[1], 0].mean() / np.median(powers[..., 0])) / -5.5


def on_slicks(filtered, noises):
    """The share of their contrast that slicks lose."""
    return 1 - np.mean([kept_contrast(filtered(slicks()[0] * noise, noise.var(axis=(0, 1)))) for noise in noises])


def lake(rng, dates=()):
    """A lake in a field, as dark as the thermal noise that was then subtracted. The data, and the truth."""
    truth = np.full((160, 160, 2), [0.1, 0.02])
    truth[30:130, 30:130] = thermal = 0.003
    return (truth + thermal) * speckle(rng, (*dates, *truth.shape)) - thermal, truth


def on_lake(filtered, seed):
    """The share of its pixels that end over 6 dB too dark."""
    powers, truth = lake(np.random.default_rng(seed))
    return np.mean(decibels(filtered(powers, 0.25) / truth)[30:130, 30:130] < -6)


def farmland(rng, ground, dates):
    """The true stack: parcels with seasons of their own, on a lasting ground. Also its clearings and its ships."""
    rows, columns = shape = ground.shape[:2]
    seeds = np.ones(shape, bool)
    seeds[rng.integers(rows, size=60), rng.integers(columns, size=60)] = False
    nearest = ndimage.distance_transform_edt(seeds, return_distances=False, return_indices=True)
    parcel = ndimage.label(~seeds)[0][*nearest]
    steps = 0.9 * rng.normal(size=(dates, 61, 1)) + 0.4 * rng.normal(size=(dates, 61, ground.shape[-1]))
    truth = ground * 10 ** (steps.cumsum(axis=0)[:, parcel] / 10)
    is_cleared, is_ship = np.zeros((2, dates, *shape), bool)
    for side in rng.integers(3, 9, 20):
        first, top, left = rng.integers([1, 0, 0], [dates, rows - side, columns - side])
        is_cleared[first:, top : top + side, left : left + side] = True
    is_ship[*rng.integers([dates, rows, columns], size=(20, 3)).T] = True
    truth[is_cleared] /= 10**0.5
    truth[is_ship] = 100 * np.median(ground, axis=(0, 1))
    return truth, is_cleared & ~is_ship, is_ship


def on_stack(filtered, ground, dates, seed, looks=4.4):
    """The error everywhere and in the clearings, and the dB that ships lose."""
    rng = np.random.default_rng(seed)
    truth, is_cleared, is_ship = farmland(rng, ground, dates)
    powers = truth * rng.gamma(looks, 1 / looks, truth.shape)
    found = filtered(powers, 1 / looks)
    return error(found, truth, ~is_ship), error(found, truth, is_cleared), np.median(decibels(powers / found)[is_ship])


def flevoland_ground(folder):
    """Two of its powers, averaged in blocks of 4×4, so that every pixel has a brightness of its own."""
    scene = spd.open(Path(folder, "polsar/flevoland_crop/T3")).sel(element=["11", "33"]).values.astype(float)
    return scene.reshape(100, 4, 175, 4, 2).mean(axis=(1, 3))


def one_date(folder):
    for name, filtered in {"default": default, "Lee 7×7": lee}.items():
        for channels in 2, 1:
            found = on_land(filtered, folder, seed=0, channels=channels)
            report(
                f"land, {channels} of 2 powers, {name}", "real {:.2f}; GRD {:.2f}; single look {:.2f}".format(*found)
            )
        report(f"flat GRD, {name}", "{:.2f}; worst pixel {:.1f}".format(*on_flat(filtered, seed=0)))
        found = on_flat(filtered, seed=0, channels=1, looks=1, blur=0)
        report(f"flat, one power, single look, {name}", "{:.2f}; worst pixel {:.1f}".format(*found))
        report(f"slicks, on every date's sea, {name}", f"lose {on_slicks(filtered, sea_speckle(folder)):.2f}")
        report(f"a lake after noise removal, {name}", f"{on_lake(filtered, seed=0):.2%} over 6 dB too dark")


def stacks(folder):
    ground = flevoland_ground(folder)
    for dates, looks in (4, 4.4), (12, 4.4), (30, 4.4), (12, 1):
        for name, filtered in {"default": default, "each date alone": alone, "Quegan 5×5": quegan}.items():
            found = on_stack(filtered, ground, dates, seed=0, looks=looks)
            report(
                f"{dates} dates of {looks} looks, {name}", "{:.2f}; clearings {:.2f}; ships lose {:.1f}".format(*found)
            )


if __name__ == "__main__":
    for case in choose({"one_date": one_date, "stacks": stacks}, __doc__)[0]:
        case(os.environ["SPDFLOW_TEST_DATA"])
