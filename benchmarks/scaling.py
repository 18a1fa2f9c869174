"""Scenes larger than memory, through the command line: time, and the peak memory of all processes together.

The default sizes need about 25 GB of free disk and a million inodes, and take half an hour.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import psutil
import xarray as xr
from common import choose, describe_machine, report

import spdflow as spd

GIB = 2**30


class Run(NamedTuple):
    seconds: float
    peak: float  # Resident bytes, over the driver and all its children.
    driver_peak: float


def measured(*arguments, until=lambda: False):
    """Run a command to its end, or until a condition holds."""
    start, peak, driver_peak = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        driver = psutil.Popen(
            [sys.executable, "-m", "spdflow", *map(str, arguments)], stdout=log, stderr=subprocess.STDOUT
        )
        while driver.poll() is None and not until():
            try:
                sizes = [process.memory_info().rss for process in (driver, *driver.children(recursive=True))]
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
    return Run(seconds, peak, driver_peak)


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
            "at most 1.25×",
        )
        report("  time over that", f"{big.seconds / small.seconds:.1f}×", "at most 11×")
        report("  two workers over one", f"{alone.seconds / big.seconds:.2f}×", "at least 1.7×")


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


if __name__ == "__main__":
    size = {"type": float, "default": 10, "help": "the large scene in GiB; the small one is a tenth"}
    cases, options = choose({case.__name__: case for case in (fields, cubes, million)}, __doc__, size=size)
    describe_machine()
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            case(Path(folder), options)
