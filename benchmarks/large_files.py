"""What the default filter costs round its kernel, on VV and VH of 6144×6144 as deflated COGs. It needs Linux."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import rasterio
from common import choose, describe_machine, report
from sentinel import field_of

import spdflow as spd

SIDE = 6144


def write_scene(folder, **layout):
    rng, paths = np.random.default_rng(0), []
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}
    parcels = np.kron(rng.gamma(2, 0.5, (SIDE // 64, SIDE // 64)), np.ones((64, 64))).astype("f4")
    for name, mean in ("VV", 0.1), ("VH", 0.02):
        paths.append(Path(folder, f"scene_{name}.tif"))
        powers = parcels * rng.standard_gamma(4.4, parcels.shape, "f4") * np.float32(mean / 4.4)
        with rasterio.open(paths[-1], "w", width=SIDE, height=SIDE, count=1, dtype="float32", **grid, **layout) as file:
            file.write(powers, 1)
    return paths


def cost(function):
    """Its result, then its CPU seconds, its seconds, and the bytes that it asked the system for."""

    def now():
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return np.array(
            [usage.ru_utime + usage.ru_stime, time.perf_counter(), psutil.Process().io_counters().read_chars]
        )

    start = now()
    result = function()
    return result, *(now() - start)


def read(path):
    with rasterio.open(path) as file:
        return file.read(1)


def measured(name, **layout):
    with tempfile.TemporaryDirectory() as folder:
        paths = write_scene(folder, **layout)
        size = sum(path.stat().st_size for path in paths)
        planes, reading, *_ = cost(lambda: list(map(read, paths)))
        field = field_of(np.stack(planes, axis=-1))
        spd.save(spd.smooth(field[:600, :600]), Path(folder, "compiled.zarr"))
        filtering = cost(lambda: spd.smooth(field).compute())[1]
        for suffix, most in ("zarr", 1.25), ("tif", 1.8):
            outputs = [{"step": "smooth", "path": f"{folder}/filtered.{suffix}"}]
            pipeline = {"input": list(map(str, paths)), "steps": [{"verb": "smooth"}], "outputs": outputs}
            _, cpu, seconds, asked = cost(lambda pipeline=pipeline: spd.run(pipeline))
            idle = 1 - cpu / seconds / psutil.cpu_count()
            report(f"{name} to .{suffix}: CPU over the read and the filter", f"{cpu / (reading + filtering):.2f}", most)
            report(f"{name} to .{suffix}: idle", f"{idle:.0%} of {seconds:.1f} s", "10%")
            if suffix == "zarr":  # A GeoTIFF's own scratch file is read too.
                report(f"{name}: bytes read over the files' size", f"{asked / size:.2f}", 1.5)


def tiles():
    measured("COGs", driver="COG", compress="deflate", level=1, overviews="none")


def strips():
    measured("strips", driver="GTiff", compress="deflate", zlevel=1)


if __name__ == "__main__":
    cases = choose({case.__name__: case for case in (tiles, strips)}, __doc__)[0]
    describe_machine()
    for case in cases:
        case()
