"""Decompositions beside polsartools, and `change` beside NumPy and on stacks with a known truth.

polsartools needs GDAL's own bindings, so it has an environment of its own:
micromamba create -p DIR -c conda-forge python gdal pip && DIR/bin/pip install polsartools
python benchmarks/radar.py --polsartools DIR
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import dask
import numpy as np
import rasterio
from common import choose, describe_machine, report, timed

import spdflow as spd

QUAD, DUAL = "full_pol/T3", "dual_pol/C2_VVVH"
_PARTS = {"surface": "odd", "double": "dbl", "volume": "vol", "helix": "hlx"}
CALLS = [  # The scene, our name, their call, and their file for each of our maps.
    (QUAD, "freeman", "freeman_3c(", {f"freeman_{a}": f"Freeman_3c_{b}" for a, b in list(_PARTS.items())[:3]}),
    (QUAD, "yamaguchi", "yamaguchi_4c(model='y4cr',", {f"yamaguchi_{a}": f"Yam4cr_{b}" for a, b in _PARTS.items()}),
    (QUAD, "rvi", "rvi_fp(", {"rvi": "rvifp"}),
    (QUAD, "dop", "dop_fp(", {"dop": "dop_fp"}),
    (DUAL, "dprvi", "dprvi(", {"dprvi": "dprvi"}),
    (DUAL, "rvi", "rvi_dp(", {"rvi": "rvidp"}),
    (DUAL, "dop", "dop_dp(", {"dop": "dopdp"}),
]


def theirs(prefix, call, folder):
    """The time of the call alone, without its imports."""
    script = (
        f"import polsartools, time; start = time.perf_counter(); polsartools.{call}in_dir='{folder}', max_workers=1); "
        "print(); print(time.perf_counter() - start)"
    )
    environment = os.environ | {"PROJ_DATA": f"{prefix}/share/proj"}
    done = subprocess.run([f"{prefix}/bin/python", "-c", script], env=environment, capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def decompositions(arguments):
    if not arguments.polsartools or "SPDFLOW_TEST_DATA" not in os.environ:
        return print("The decompositions need --polsartools and SPDFLOW_TEST_DATA.")
    for scene, name, call, files in CALLS:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(os.environ["SPDFLOW_TEST_DATA"], "polsar/polsartools_samples", scene)
            field = spd.open(shutil.copytree(source, f"{folder}/real", copy_function=shutil.copyfile)).compute()
            os.chmod(f"{folder}/real", 0o700)
            theirs(arguments.polsartools, call, f"{folder}/real")
            maps, same = spd.features(field, [name, "span"]).compute(), True
            for ours, file in files.items():
                with rasterio.open(f"{folder}/real/{file}.tif") as peer:
                    same &= np.abs(peer.read(1) - maps[ours].values) < 1e-4 * (
                        maps["span"].values if "_" in ours else 1
                    )
            large = field.drop_vars(["y", "x"]).pad(y=(0, 1847), x=(0, 1947), mode="wrap")
            spd.save(large, f"{folder}/large")
            peer_time = min(theirs(arguments.polsartools, call, f"{folder}/large") for _ in range(2))

            def write(name=name, folder=folder):
                spd.save(spd.features(spd.open(f"{folder}/large"), name), f"{folder}/ours.tif", overwrite=True)

            (own,) = timed(write, rounds=2)
            inner = same[:-1, :-1].mean()  # It leaves the last row and column empty.
            report(
                f"{name} of {scene}, 2048², to GeoTIFF", f"{peer_time / own:.1f}×; equal at {inner:.2%} of pixels", "3×"
            )
    return None


def stack(rng, dates, side, n, looks, kind=None):
    """Textured Wishart matrices whose channels are correlated."""
    colors = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(n), range(n))))
    vectors = rng.normal(size=(dates, side, side, looks, 2 * n)).view(complex) @ colors.T
    matrices = vectors.swapaxes(-1, -2) @ vectors.conj() * rng.gamma(1, size=(side, side, 1, 1))
    return spd.from_matrices(matrices.astype(np.complex64), dims=["time", "y", "x"], kind=kind)


KINDS = {"one power": (1, "radar-power"), "two powers": (2, "radar-power"), "2×2": (2, None), "3×3": (3, None)}


def false_alarms(_):
    rng = np.random.default_rng(1)
    for name, (n, kind) in KINDS.items():
        cases = [(dates, looks) for dates in (2, 6, 30) for looks in (4, 7, 12)]
        shares = [float(spd.change(stack(rng, k, 150, n, looks, kind))["changed"].mean()) for k, looks in cases]
        report(f"flagged with no change: {name}", f"{min(shares):.2%} to {max(shares):.2%}", "0.5 to 1.5%")


def dating(_):
    rng = np.random.default_rng(2)
    for name in "two powers", "2×2":
        shares = []
        for date in range(1, 6):
            field = stack(rng, 6, 150, 2, 7, KINDS[name][1])
            field[date:, :75] *= 10**0.6
            shares.append(f"{float((spd.change(field)['first'][:75] == date).mean()):.0%}")
        report(f"a 6 dB rise dated exactly, before date 1 to 5: {name}", ", ".join(shares), "80%")


def speed(_):
    def plain(matrices):
        """The statistic and its sequential factors."""
        means = np.cumsum(matrices, axis=0) / np.arange(1, len(matrices) + 1)[:, None, None, None, None]
        runs = np.arange(1, len(matrices) + 1)[:, None, None] * np.linalg.slogdet(means)[1]
        return np.diff(runs - np.cumsum(np.linalg.slogdet(matrices)[1], axis=0), axis=0)

    rng = np.random.default_rng(3)
    for n, dates, side in (2, 6, 700), (3, 12, 500), (2, 60, 250):
        field = stack(rng, dates, side, n, 5)
        field[dates // 2 :, : side // 10] *= 4
        matrices = spd.to_matrices(field).values
        own, peer = timed(lambda f=field: spd.change(f).compute(), lambda m=matrices: plain(m), rounds=2)
        report(f"change, {n}×{n}, {dates} dates of {side}², a tenth changed", f"{peer / own:.1f}× NumPy", "10×")


if __name__ == "__main__":
    CASES = {case.__name__: case for case in (decompositions, false_alarms, dating, speed)}
    cases, arguments = choose(CASES, __doc__, polsartools={"metavar": "DIR"})
    describe_machine()
    with dask.config.set(num_workers=1):
        for case in cases:
            case(arguments)
