"""`change` on each kind of ground, and the table of its patches. The tests use these scenes too.

The real files need the folder that SPDFLOW_TEST_DATA names.
"""

import os

import numpy as np
from common import choose, report
from sentinel import field_of, place, speckle

import spdflow as spd

LAND = np.array([0.1, 0.02])
FLOORS = {"kept": -np.inf, "clipped at 0": 0.0, "clipped at 1e-5": 1e-5}


def lasting_speckle(rng, shape, looks, memory):
    """Each date keeps some of the last one's scatterers, as a town's do."""
    waves = rng.normal(size=(shape[0], 2 * looks, *shape[1:]))
    for date in range(1, len(waves)):
        waves[date] = memory * waves[date - 1] + np.sqrt(1 - memory**2) * waves[date]
    return np.mean(waves**2, axis=1)


def grounds(rng, dates=6, floor=1e-5, signal=1.0, channels=2, side=90):
    """An unchanged stack (date, y, x, channel), and where each kind of ground lies in it.

    The lake's `signal` is relative to the thermal noise, which was subtracted. A river of sea water crosses the land.
    """
    shape = (dates, side, side, 2)
    sea = [0.02, 0.002] * rng.gamma(3.7, 1 / 3.7, shape)
    land = LAND * rng.gamma(4, 1 / 4, (side, side, 1)) * rng.gamma(15, 1 / 15, shape)
    river = slice(side // 2, side // 2 + 4)
    land[:, river] = sea[:, :, :4].swapaxes(1, 2)
    looks = 10 * np.exp(0.3 * rng.normal(size=(side, side, 1)))
    town = 2 * LAND * rng.gamma(1, size=(side, side, 1)) * lasting_speckle(rng, shape, 8, 0.7)
    town *= rng.gamma(2 * looks, 0.5 / looks, shape)
    lake = np.maximum(0.003 * ((1 + signal) * rng.gamma(4.4, 1 / 4.4, shape) - 1), floor)
    stack = np.concatenate([sea, land, lake, town], axis=2)[..., :channels]
    where = {name: np.s_[:, i * side : (i + 1) * side] for i, name in enumerate(["sea", "land", "lake", "town"])}
    return stack, where | {"river": np.s_[river, side : 2 * side]}


def flagged(stack, where, **options):
    result = spd.change(field_of(stack), **options).compute()
    changed = result["changed"].where(result["p_value"].notnull()).values
    return {name: np.nanmean(changed[region]) for name, region in where.items()}


def patches(rng, dates=6, looks=4.4, side=300, step=8.0, blur=0.0):
    """Textured land with squares of 20×20 that rise or drop by `step` dB. Also each one's corner, date and size."""
    shape = (dates, side, side, 2)
    noise = speckle(rng, shape, round(looks), blur) if blur else rng.gamma(looks, 1 / looks, shape)
    stack = LAND * rng.gamma(2, 1 / 2, (side, side, 1)) * noise
    truth = []
    for number, (row, column) in enumerate(np.ndindex(side // 75, side // 75)):
        top, left, date, size = 75 * row + 25, 75 * column + 25, 1 + number % (dates - 1), step * (-1) ** (number // 2)
        stack[date:, top : top + 20, left : left + 20] *= 10 ** (size / 10)
        truth.append((top, left, date, size))
    return stack, truth


def shares(found):
    return "; ".join(f"{name} {share:.2%}" for name, share in found.items())


def false_alarms():
    rng = np.random.default_rng(0)
    for dates in 2, 3, 6, 30:
        for channels in 2, 1:
            found = flagged(*grounds(rng, dates, channels=channels))
            report(f"flagged with no change: {dates} dates, {channels} of 2 powers", shares(found), "0.3 to 2%")
    for name, floor in FLOORS.items():
        found = {f"{s:g}": flagged(*grounds(rng, floor=floor, signal=s))["lake"] for s in (0.1, 0.3, 1, 2, 4, 10)}
        report(f"the lake, by signal over noise: {name}", shares(found), "0.3 to 2%")


def judged(table, truth):
    """The worst error of a size in dB and of an area as a share, the patches that are missed, and the false rows."""
    size_errors, area_errors, used = [0.0], [0.0], set()
    for top, left, date, size in truth:
        is_inside = table["row"].between(top, top + 19) & table["column"].between(left, left + 19)
        if len(rows := table[is_inside & (table["first"] == date)]):
            used.add(rows.index[0])
            size_errors.append(abs(rows["size"].iloc[0] - size))
            area_errors.append(abs(rows["area"].iloc[0] / 400 - 1))
    return max(size_errors), max(area_errors), len(truth) - len(used), len(table) - len(used)


def tables():
    rng = np.random.default_rng(0)
    cases = [(6, 7, 0, 2), (6, 4.4, 0, 2), (6, 4, 0.8, 2), (2, 4.4, 0, 2), (30, 7, 0, 2), (6, 15, 0, 2), (6, 7, 0, 1)]
    for dates, looks, blur, channels in cases:
        scenes = [patches(rng, dates, looks, blur=blur) for _ in range(5)]
        found = np.array(
            [judged(spd.detections(spd.change(field_of(stack[..., :channels]))), truth) for stack, truth in scenes]
        )
        report(
            f"8 dB in 20×20: {dates} dates, {looks} looks{', correlated' * bool(blur)}, {channels} of 2 powers",
            "size {:.2f} dB; area {:.1%}; missed {:g}; false {:g}".format(*found.max(0)[:2], *found.mean(0)[2:]),
            "1 dB; 10%; 0; under 1",
        )
    for dates in 2, 6, 30:
        rows = [len(spd.detections(spd.change(field_of(grounds(rng, dates)[0])))) for _ in range(10)]
        report(f"rows for unchanged sea, land, lake and town: {dates} dates", f"{np.mean(rows):g}", "under 1")


def real():
    places = {name: place(os.environ["SPDFLOW_TEST_DATA"], name) for name in ("sea", "town", "plain", "hills")}
    where = {name: np.s_[:, 100 * i : 100 * i + 100] for i, name in enumerate(places)}
    for dates in slice(2), slice(6), slice(15, 21), slice(21):
        label = f"dates {dates.start or 0} to {dates.stop - 1}"
        together = flagged(np.concatenate(list(places.values()), axis=2)[dates], where)
        alone = {name: flagged(stack[dates], {name: ...})[name] for name, stack in places.items()}
        report(f"real places in one scene, {label}", shares(together))
        report(f"each alone, {label}", shares(alone))


if __name__ == "__main__":
    for case in choose({case.__name__: case for case in (false_alarms, tables, real)}, __doc__)[0]:
        case()
