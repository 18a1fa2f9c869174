"""Score the default filter on brains: its error, the FA and lesions that it keeps, masks, and resampled noise.

    SPDFLOW_TEST_DATA=folder python benchmarks/brains.py [CASE ...]

Beside it stand `sigma=0.45` and, if MRtrix is installed, `dwidenoise` before the fit. The tests use these measures too.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
from common import choose, report
from denoising import COLUMNS, ROWS, SplitScan, anisotropy, design, fa, least_squares, smoothed, square, trace
from scipy import ndimage, signal
from scipy.spatial.transform import Rotation

import spdflow as spd

PLAIN_VOLUMES = 3  # At b = 0.
Series = np.ndarray  # (x, y, z, volume), complex as a scanner has it or as magnitudes.


class Scores(NamedTuple):
    error: float  # Squared, in tissue, over that of no filter.
    fa_change: float  # Of white matter's mean, against the truth.


@dataclass(frozen=True)
class Brain:
    """An anatomy whose truth is known, and how it is scanned in simulation."""

    tensors: np.ndarray
    b0: np.ndarray
    directions: int = 30
    seed: int = 0
    resample: Callable[[Series], Series] = np.abs

    def cropped(self, box):
        return replace(self, tensors=self.tensors[box], b0=self.b0[box])

    @property
    def _design(self):
        return design(*spd.simulate.gradients(self.directions, 1000))[1:]

    def deviation(self, snr):
        """Return the noise's deviation, at which white matter has this SNR at b = 0."""
        return np.median(self.b0[fa(self.tensors) > 0.4]) / snr

    def scan(self, deviation):
        """Return the resampled magnitudes of a scan at b = 1,000 with complex noise."""
        decays = np.pad(self.tensors[..., ROWS, COLUMNS] @ self._design.T, [(0, 0)] * 3 + [(PLAIN_VOLUMES, 0)])
        noise = np.random.default_rng(self.seed).normal(0, deviation, (*decays.shape, 2)).view(complex)[..., 0]
        return self.resample(self.b0[..., None] * np.exp(-decays) + noise)

    def fit(self, series):
        logs = np.log(series.clip(1e-3 * np.median(self.b0)))
        decays = logs[..., :PLAIN_VOLUMES].mean(axis=-1, keepdims=True) - logs[..., PLAIN_VOLUMES:]
        return least_squares(decays, self._design)


def _interpolated(tensors, factor):
    """Return real tensors on a finer grid, with eigenvalues that a brain can have."""
    planes = [
        ndimage.zoom(plane, factor, mode="nearest") for plane in np.moveaxis(tensors, (3, 4), (0, 1))[ROWS, COLUMNS]
    ]
    fine = np.empty((*planes[0].shape, 3, 3))
    fine[..., ROWS, COLUMNS] = fine[..., COLUMNS, ROWS] = np.stack(planes, axis=-1)
    values, vectors = np.linalg.eigh(fine)
    return vectors * values.clip(1e-4, 3.2e-3)[..., None, :] @ vectors.swapaxes(-1, -2)


def prisma(folder, factor=1.5):
    """Return the middle of the Prisma scan, by default at 2 mm. Its fit at b = 2,000 is scaled to one at 1,000."""
    box = np.s_[21:51, 20:52, 15:28]
    tensors = spd.to_matrices(spd.open(folder / "prisma/roll_tensor.nii.gz")).values[box].astype(float)
    b0 = nib.load(folder / "prisma/roll.nii.gz").dataobj[..., 0][box].astype(float)
    return Brain(_interpolated(1.2 * tensors, factor), ndimage.zoom(b0, factor, mode="nearest").clip(1))


def canon(folder, factor=1.5):
    """Return the middle of another head. It has no series, so its signal at b = 0 rises with the diffusivity."""
    tensors = spd.to_matrices(spd.open(folder / "turned_head/straight.nii.gz")).values[25:55, 24:56, 14:27]
    fine = _interpolated(np.nan_to_num(tensors).astype(float), factor)
    return Brain(fine, 1 + 270 * trace(fine))


def after_fit(brain, series, **options):
    """Return the fit, filtered by `smooth`."""
    return smoothed(brain.fit(series), "diffusion", **options)


def before_fit(brain, series):
    """Return the fit to the series that MRtrix's MP-PCA has denoised."""
    with tempfile.TemporaryDirectory() as folder:
        noisy, clean = Path(folder, "noisy.nii"), Path(folder, "clean.nii")
        nib.save(nib.Nifti1Image(series.astype(np.float32), np.eye(4)), noisy)
        subprocess.run(["dwidenoise", "-quiet", "-nthreads", "0", noisy, clean], check=True)
        return brain.fit(nib.load(clean).get_fdata())


def _tissue(tensors):
    return ndimage.binary_erosion((trace(tensors) > 0.9e-3) & (trace(tensors) < 3.6e-3))


def scores(brain, snr, method=after_fit):
    """Return the error and the change of FA. The truth is the fit to a scan with no noise, resampled likewise."""
    truth = brain.fit(brain.scan(0))
    series = brain.scan(brain.deviation(snr))
    found = method(brain, series)
    tissue = _tissue(truth)
    white = tissue & (fa(truth) > 0.4)
    error = square(found - truth)[tissue].sum() / square(brain.fit(series) - truth)[tissue].sum()
    return Scores(error=error, fa_change=fa(found)[white].mean() / fa(truth)[white].mean() - 1)


def lesion_loss(brain, snr, method=after_fit):
    """Return the share of their contrast that single voxels lose, whose diffusivity is 30% lower."""
    lesions = np.zeros(brain.b0.shape, bool)
    lesions[2::5, 2::5, 2::5] = True
    lesions &= _tissue(brain.tensors)
    patient = replace(brain, tensors=np.where(lesions[..., None, None], 0.7, 1) * brain.tensors)
    healthy, ill = (each.scan(brain.deviation(snr)) for each in (brain, patient))
    before = trace(brain.fit(ill) - brain.fit(healthy))[lesions].mean()
    after = trace(method(brain, ill) - method(brain, healthy))[lesions].mean()
    return 1 - after / before


def zero_filled(series, axes):
    """Return the magnitudes after k-space was padded to twice its size along these axes."""
    for axis in axes:
        series = signal.resample(series, 2 * series.shape[axis], axis=axis)
    return np.abs(series)


def _each_volume(series, function):
    return np.stack([function(volume) for volume in np.moveaxis(np.abs(series), -1, 0)], axis=-1)


def shifted(series):
    """Return the magnitudes moved by nearly half a voxel with cubic splines, which correlates noise the most."""
    return _each_volume(series, partial(ndimage.shift, shift=(0.5, 0.4, 0.3), mode="mirror"))


def turned(series):
    """Return the magnitudes turned by 7° with cubic splines, as a registration would."""
    turn = Rotation.from_rotvec([0.06, 0.05, 0.1]).as_matrix()
    middle = np.array(series.shape[:3]) / 2
    move = partial(ndimage.affine_transform, matrix=turn, offset=middle - turn @ middle, mode="mirror")
    return _each_volume(series, move)


def upsampled(series, factor):
    """Return the magnitudes on a finer grid, by cubic splines."""
    return _each_volume(series, partial(ndimage.zoom, zoom=factor, mode="mirror"))


RESAMPLINGS = {
    "as acquired": np.abs,
    "zero-filled in plane": partial(zero_filled, axes=(0, 1)),
    "zero-filled in all axes": partial(zero_filled, axes=(0, 1, 2)),
    "turned by splines": turned,
    "shifted by splines": shifted,
    "upsampled by 1.5": partial(upsampled, factor=1.5),
    "upsampled by 2": partial(upsampled, factor=2),
}


def with_and_without_fluid(scan, **options):
    """Return a `SplitScan`'s half-scan errors in the same white matter, with the fluid in the mask and without it."""
    solid = scan.brain[..., 0, 0] & (trace(scan.whole) < 3.3e-3)
    white = scan.white & ndimage.binary_erosion(solid)
    a, b = scan.halves
    errors = []
    for mask in scan.brain, solid[..., None, None]:
        gaps = sum(anisotropy(smoothed(x * mask, "diffusion", **options) - y) for x, y in ((a, b), (b, a)))
        errors.append(gaps[white].sum() / anisotropy(a - b)[white].sum() - 1)
    return errors


def _methods():
    methods = {"the default": after_fit, "sigma=0.45": partial(after_fit, sigma=0.45)}
    return methods | ({"dwidenoise": before_fit} if shutil.which("dwidenoise") else {})


def known(folder):
    brains = {"Prisma at 2 mm": (prisma(folder), (5, 10, 20, 40, 80)), "Canon at 2 mm": (canon(folder), (10, 20))}
    brains["Canon at 3 mm"] = canon(folder, factor=1), (10, 20)
    brains["Prisma, 12 directions"] = replace(prisma(folder), directions=12), (20,)
    for name, (brain, snrs) in brains.items():
        for snr in snrs:
            for label, method in _methods().items():
                error, fa_change = scores(brain, snr, method)
                loss = lesion_loss(brain, snr, method)
                report(
                    f"{name}, SNR {snr}: {label}", f"error {error:.2f}; FA {fa_change:+.1%}; lesions lose {loss:.2f}"
                )


def resampled(folder):
    brain = prisma(folder).cropped(np.s_[6:34, 8:36, 2:18])
    for snr in 10, 20:
        for name, resample in RESAMPLINGS.items():
            for label, method in _methods().items():
                error, fa_change = scores(replace(brain, resample=resample), snr, method)
                report(f"SNR {snr}, {name}: {label}", f"error {error:.2f}; FA {fa_change:+.1%}")


def masks(folder):
    scans = {
        "Prisma": ["prisma/roll.nii.gz", "prisma/roll_mean_b0_brain_mask.nii.gz"],
        "sagittal": ["sagittal/dwi.nii.gz"],
    }
    for name, files in scans.items():
        scan = SplitScan(*(folder / file for file in files))
        for label, options in ("the default", {}), ("sigma=0.45", {"sigma": 0.45}):
            errors = with_and_without_fluid(scan, **options)
            report(f"{name}'s half-scans: {label}", "error with the fluid {:.2f}; without it {:.2f}".format(*errors))


if __name__ == "__main__":
    cases, _ = choose({case.__name__: case for case in (known, resampled, masks)}, __doc__)
    for case in cases:
        case(Path(os.environ["SPDFLOW_TEST_DATA"], "dmri"))
