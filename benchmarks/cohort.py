"""The tensor fit beside MRtrix, a template beside pyRiemann, and a template's memory.

The fit needs MRtrix and SPDFLOW_TEST_DATA. The memory needs 20 GB of free disk.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
import nibabel as nib
import numpy as np
from common import choose, describe_machine, report, timed
from pyriemann.geometry.mean import mean_logdet
from scaling import measured

import spdflow as spd


def fit(folder):
    if not shutil.which("dwi2tensor") or "SPDFLOW_TEST_DATA" not in os.environ:
        return print("The fit needs MRtrix and SPDFLOW_TEST_DATA.")
    source = Path(os.environ["SPDFLOW_TEST_DATA"], "dmri/prisma/roll")
    image, series = nib.load(f"{source}.nii.gz"), folder / "dwi.nii"
    for repeats in (1, 1, 1, 1), (2, 2, 3, 3):
        nib.save(nib.Nifti1Image(values := np.tile(image.dataobj, repeats), image.affine), series)
        for end in "bval", "bvec":
            np.savetxt(folder / f"dwi.{end}", np.tile(np.loadtxt(f"{source}.{end}", ndmin=2), repeats[3]))
        theirs = ["dwi2tensor", "-quiet", "-force", "-nthreads", "0", series, folder / "theirs.nii"]
        theirs += ["-fslgrad", folder / "dwi.bvec", folder / "dwi.bval"]
        ours = [sys.executable, "-m", "spdflow", "fit-tensors", series, folder / "ours.nii", "--overwrite"]
        peer, command, call = timed(
            lambda theirs=theirs: subprocess.run(theirs, check=True),
            lambda ours=ours: subprocess.run(
                ours, check=True, capture_output=True, env=os.environ | {"DASK_NUM_WORKERS": "1"}
            ),
            lambda: spd.save(spd.fit_tensors(spd.open(series)), folder / "ours.nii", overwrite=True),
            rounds=2,
        )
        case = f"fit of {'×'.join(map(str, values.shape))}, file to file"
        report(case, f"{peer / call:.1f}× dwi2tensor in Python, {peer / command:.1f}× as a command", "2×")
    return None


def template(_):
    stack = spd.simulate.cohort((64, 64, 32), 30).compute()
    some = spd.to_matrices(stack[:, ::8, ::8, 0]).values.astype(float).reshape(30, -1, 3, 3).swapaxes(0, 1) * 1e3
    found = spd.to_matrices(spd.average(stack, dim="subject")[::8, ::8, 0]).values.reshape(-1, 3, 3) * 1e3
    assert spd.distance(found, np.array([mean_logdet(s, tol=1e-10, maxiter=500) for s in some]), "riemann").max() < 1e-5
    own, peer = timed(
        lambda: spd.average(stack, dim="subject").values, lambda: [mean_logdet(s, tol=1e-5) for s in some]
    )
    report("template of 30 subjects", f"{peer / len(some) / (own / stack[0, ..., 0].size):,.0f}× mean_logdet", "3,000×")


def memory(folder):
    field = spd.simulate.tensors((145, 174, 145)).compute()
    field.values[
        (np.linalg.norm(np.moveaxis(np.indices(field.shape[:3]), 0, -1) / field.shape[:3] - 0.5, axis=-1) > 0.42)
    ] = 0
    spd.save(field, folder / "one.nii.gz")
    for subject in range(200):
        os.link(folder / "one.nii.gz", folder / f"sub-{subject}.nii.gz")
    run = measured("average", folder / "sub-*.nii.gz", folder / "template.nii.gz", "--memory-limit", "2GB")
    report(
        "template of 200 subjects of 145×174×145, from .nii.gz",
        f"{run.peak / 1e6:,.0f} MB, {run.seconds:.0f} s",
        "2 GB",
    )


if __name__ == "__main__":
    cases, _ = choose({case.__name__: case for case in (fit, template, memory)}, __doc__)
    describe_machine()
    for case in cases:
        with tempfile.TemporaryDirectory() as name, dask.config.set(num_workers=1):
            case(Path(name))
