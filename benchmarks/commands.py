"""Every verb as a command, file to file, on real files from the folder SPDFLOW_TEST_DATA names.

Each figure is the command's time over that of a Python which only imports xarray, Dask and numba, and so over the least
that any command can take. `scaling.py` times large scenes.
"""

import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from common import describe_machine, report, timed
from wide import data, pines

import spdflow as spd

COMMANDS = """\
fit-tensors {series} tensors.nii.gz
smooth tensors.nii.gz smooth.nii.gz
smooth tensors.nii.gz median.nii.gz --method bhattacharyya-median --window 3
features smooth.nii.gz maps.zarr
statistics maps.zarr regions.csv --by {mask}
average tensors.nii.gz smooth.nii.gz median.nii.gz template.zarr
distance tensors.nii.gz smooth.nii.gz distance.nii.gz
convert tensors.nii.gz tensors.nrrd
covariance channels.zarr covariance.zarr --window 7
multilook channels.zarr looks.zarr --looks 4
change dates.zarr change.zarr
smooth {radar} radar.zarr
classify radar.zarr classes.tif --training {labels}
cluster radar.zarr clusters.tif -k 16 --context
shrinkage cube.npy background.zarr
whiten cube.npy white.zarr
components cube.npy components.zarr -k 10
detect cube.npy scores.tif
detections scores.tif objects.csv
plot radar.zarr radar.png
"""
FILES = {
    "series": "dmri/prisma/roll.nii.gz",
    "mask": "dmri/prisma/roll_mean_b0_brain_mask.nii.gz",
    "radar": "polsar/flevoland_crop/T3",
    "labels": "polsar/flevoland_crop/labels.npy",
}


def python(folder, *arguments):
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, cwd=folder)


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as folder:
        spd.save(spd.simulate.radar((512, 512)), f"{folder}/channels.zarr")
        spd.save(spd.simulate.dates((256, 256)), f"{folder}/dates.zarr")
        np.save(f"{folder}/cube.npy", pines(1)[0])
        imports = partial(python, folder, "-c", "import xarray, dask.array, numba; numba.njit(lambda: 0)()")
        for line in COMMANDS.splitlines():
            words = [word.format(**{key: data(name) for key, name in FILES.items()}) for word in line.split()]
            ours, least = timed(partial(python, folder, "-m", "spdflow", *words, "--overwrite"), imports, rounds=2)
            report(line[:60], f"{ours / least:.2f}×, {ours:.1f} s")
