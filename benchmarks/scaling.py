"""Scenes larger than memory, through the command line: time, and the peak memory of all processes together.

The default sizes need about 25 GB of free disk and a million inodes, and take half an hour.
"""

import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import psutil
import xarray as xr
from common import choose, describe_machine, report
from distributed import Client

import spdflow as spd
from spdflow.blocks.recipes import Recipe, from_recipe
from spdflow.blocks.reduction import reduce
from spdflow.blocks.workers import QUIET

GIB = 2**30


class Run(NamedTuple):
    seconds: float
    peak: float  # Resident bytes, over the driver and all its children.
    driver_peak: float
    driver_cpu: float  # Seconds. The scheduler is in the driver.
    workers_cpu: float


def measured(*arguments, until=lambda: False):
    """Run a command to its end, or until a condition holds."""
    start, peak, driver_peak, cpu = time.perf_counter(), 0, 0, {}
    with tempfile.TemporaryFile("w+") as log:
        driver = psutil.Popen(
            [sys.executable, "-m", "spdflow", *map(str, arguments)], stdout=log, stderr=subprocess.STDOUT
        )
        while driver.poll() is None and not until():
            try:
                family = driver, *driver.children(recursive=True)
                sizes = [process.memory_info().rss for process in family]
                cpu |= {process.pid: sum(process.cpu_times()[:2]) for process in family}
            except psutil.NoSuchProcess:
                continue
            peak, driver_peak = max(peak, sum(sizes)), max(driver_peak, sizes[0])
            time.sleep(0.2)
        seconds = time.perf_counter() - start
        if driver.poll() is None:
            driver.terminate()
            driver.wait()
        elif driver.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
    return Run(seconds, peak, driver_peak, cpu.pop(driver.pid), sum(cpu.values()))


def tiled(tile, size, path):
    """A store of about so many bytes that repeats one chunk. Every chunk is a file of its own, read and decoded."""
    side = round((size / tile.nbytes) ** 0.5)
    data = da.tile(da.from_array(tile.values, -1), (side, round(size / tile.nbytes / side), 1))
    spd.save(xr.DataArray(data, {tile.dims[-1]: tile[tile.dims[-1]]}, tile.dims, attrs=tile.attrs).rename(None), path)
    return data.nbytes


def large(folder, options, tile, *verbs):
    runs, sizes = {}, []
    for size in GIB * options.size / 10, GIB * options.size:
        sizes.append(tiled(tile, size, folder / "in.zarr"))
        for verb, *rest in verbs:
            for workers in (2, 2) if len(sizes) == 1 else (2, 1):  # The first run also compiles.
                limits = ["--workers", workers, "--memory-limit", "1GB"]
                runs[verb, sizes[-1], workers] = measured(verb, folder / "in.zarr", folder / "out.zarr", *rest, *limits)
                shutil.rmtree(folder / "out.zarr")
        shutil.rmtree(folder / "in.zarr")
    for verb, *rest in verbs:
        small, big, alone = runs[verb, sizes[0], 2], runs[verb, sizes[1], 2], runs[verb, sizes[1], 1]
        case = f"{' '.join([verb, *rest])}, {sizes[1] / GIB:.1f} GiB"
        report(case, f"{big.seconds:.0f} s, {big.peak / 1e6:,.0f} MB, of which the driver {big.driver_peak / 1e6:.0f}")
        report(
            f"  memory over that for {sizes[0] / GIB:.1f} GiB",
            f"{big.peak / small.peak:.2f}× (the driver {big.driver_peak / small.driver_peak:.2f}×)",
            "at most 1.1×",
        )
        share = (big.driver_cpu - small.driver_cpu) / (big.workers_cpu - small.workers_cpu)
        report("  the driver's CPU for the further data, over the workers'", f"{share:.1%}", "at most 1%")
        report("  time over that", f"{big.seconds / small.seconds:.1f}×", "at most 11×")
        report("  two workers over one", f"{alone.seconds / big.seconds:.2f}×", "at least 1.85×")


def fields(folder, options):
    tile = spd.covariance(spd.simulate.radar((512, 512)), window=3).compute()
    large(folder, options, tile, ["smooth", "--window", "5"], ["cluster", "-k", "8", "--max-iter", "3"])


def cubes(folder, options):
    large(folder, options, spd.simulate.spectra((128, 128), 200).compute(), ["shrinkage"])


def million(folder, _):
    """A store of 1000 × 1000 chunks. They are links to a few files, to save the disk."""
    tile, store = spd.covariance(spd.simulate.radar((64, 64)), window=3).compute(), folder / "many.zarr"
    spd.save(tile.chunk(), store)
    for path in store / "zarr.json", store / "data/zarr.json":
        text = path.read_text()
        path.write_text(re.sub(r'("shape":\s*\[)\s*64,\s*64,', r"\g<1>64000, 64000,", text))
    content = (store / "data/c/0/0/0").read_bytes()
    for row in range(1000):
        for column in range(1000):
            chunk = store / f"data/c/{row}/{column}/0"
            chunk.parent.mkdir(parents=True, exist_ok=True)
            os.link(store / f"data/c/{row}/0/0", chunk) if column else chunk.write_bytes(content)

    def written(count):
        chunks = folder.glob(".out.zarr.partial/*/out/out.zarr/data/c/*/*/0")
        return next(itertools.islice(chunks, count - 1, None), None) is not None

    arguments = (
        "smooth",
        store,
        folder / "out.zarr",
        "--window",
        "5",
        "--chunks",
        "64",
        "--workers",
        "2",
        "--memory-limit",
        "1GB",
    )
    runs = []
    for count in 1, 1, 2000:  # The first run also compiles.
        runs.append(measured(*arguments, until=lambda count=count: written(count)))
        shutil.rmtree(folder / ".out.zarr.partial")
    report("smooth, a million chunks: the first is written after", f"{runs[1].seconds:.1f} s", "at most 10 s")
    report("  the driver's peak over 2,000 chunks", f"{runs[2].driver_peak / 1e6:.0f} MB", "under 500 MB")
    report("  chunks a second, which the scheduler limits", f"{2000 / (runs[2].seconds - runs[1].seconds):.0f}")


def limits(folder, _):
    """Wide cubes, many classes and odd chunks, with the limit that each is given in MB."""
    os.chdir(folder)
    cube = spd.simulate.spectra((200, 200), 425).compute()
    spd.save(cube, "cube.img")
    spd.save(spd.simulate.spectra((1200, 1280), 285), "wide.img")
    np.save("labels.npy", np.random.default_rng(0).integers(1, 17, (200, 200)))
    for name, chunks in {"one": cube.shape, "bands": (200, 200, 1)}.items():
        plain = xr.Dataset({"data": (cube.dims, cube.values)})
        plain.to_zarr(f"{name}.zarr", encoding={"data": {"chunks": chunks}}, consolidated=False)
    powers = np.random.default_rng(0).gamma(5, size=(4, 1500, 1500)).astype(np.float32)
    for day in range(100):
        date = np.datetime64("2020-01-01") + day
        spd.save(xr.DataArray(np.roll(powers[day % 4], day, 0), dims=("y", "x")), f"{date}_VV.tif")
    cases = {
        "classify cube.img out.zarr --training labels.npy": 600, "shrinkage cube.img out.zarr --by labels.npy": 750,
        "cluster cube.img out.zarr -k 8": 500, "whiten one.zarr out.zarr": 500, "whiten bands.zarr out.zarr": 500,
        "detect wide.img out.zarr --per x": 500, "change 2020*.tif out.zarr": 500,
    }  # fmt: skip
    for words, limit in cases.items():
        run = measured(*words.split(), "--overwrite", "--memory-limit", f"{limit}MB")
        report(words, f"{run.peak / limit / 1e6:.2f} of {limit} MB, {run.seconds:.0f} s", "at most 1")


def _sleep(seconds, *_):
    start = time.perf_counter()
    time.sleep(seconds)
    return (np.array([time.perf_counter() - start]),)


def simulation(*_):
    """The real driver and scheduler, and 100 workers in one process whose tiles sleep for a real tile's time."""
    tile = spd.covariance(spd.simulate.radar((512, 512)), window=3).compute()
    seconds = min(timeit.repeat(lambda: spd.smooth(tile, window=5).values, number=1, repeat=3))
    side = round((100 * 45 / seconds) ** 0.5)
    tiles = from_recipe(Recipe(lambda _: np.zeros((1, 1, 1)), (side, side, 1)), [(1,) * side, (1,) * side, (1,)], float)
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "memory_limit": None}
    with dask.config.set(QUIET), Client(n_workers=100, threads_per_worker=1, processes=False, **loopback):
        start = time.perf_counter()
        ((busy,),) = reduce("Sleeping", functools.partial(_sleep, seconds), [tiles])
        share = busy / 100 / (time.perf_counter() - start)
    report(f"a simulation: 100 workers, {side**2:,} tiles of {seconds:.2f} s", f"busy {share:.0%}", "at least 90%")


if __name__ == "__main__":
    size = {"type": float, "default": 10, "help": "the large scene in GiB; the small one is a tenth"}
    cases, options = choose(
        {case.__name__: case for case in (fields, cubes, million, limits, simulation)}, __doc__, size=size
    )
    describe_machine()
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            case(Path(folder), options)
