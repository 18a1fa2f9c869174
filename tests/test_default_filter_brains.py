"""`smooth` with no window, on diffusion tensors. The measures are those of the accuracy benchmark, on other seeds."""

import denoising
import nibabel as nib
import numpy as np
import pytest
from helpers import matrices

import spdflow as spd


def test_turning_the_tensors_turns_the_result(rng):
    samples, turn = matrices(spd.simulate.tensors((16, 16, 8))).astype(float), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    plain, turned = (
        matrices(spd.smooth(spd.from_matrices(s, kind="diffusion"))) for s in (samples, turn @ samples @ turn.T)
    )
    np.testing.assert_allclose(turn @ plain @ turn.T, turned, atol=2e-7)


@pytest.mark.parametrize(("shape", "most"), [((48, 48, 16), (0.2, 0.3)), ((48, 48), (0.4, 0.5))])
def test_it_cleans_a_phantom_and_its_edges(shape, most):
    assert np.all(np.less(denoising.on_phantom(shape), most))


def test_it_keeps_the_mean_diffusivity():
    field = spd.simulate.tensors()
    assert denoising.trace(matrices(spd.smooth(field))).mean() == pytest.approx(
        denoising.trace(matrices(field)).mean(), rel=0.02
    )


def test_thick_slices_are_mixed_less():
    field = spd.simulate.tensors((24, 24, 12))

    def shared_across_slices(thickness):
        left = spd.smooth(field.assign_coords(z=np.arange(12) * thickness, x=np.arange(24), y=np.arange(24)))[:10, :10]
        return np.corrcoef(left[:, :, 1:, 0].values.ravel(), left[:, :, :-1, 0].values.ravel())[0, 1]

    assert shared_across_slices(4) < 0.1 < 0.3 < shared_across_slices(1)


def test_it_cleans_fourth_order_tensors():
    scan = spd.simulate.crossing(sigma=0.1)
    field = spd.fit_tensors(scan["dwi"], scan["bvals"], scan["bvecs"], rank=4)
    assert ((spd.smooth(field) - scan["truth"]) ** 2).mean() < 0.9 * ((field - scan["truth"]) ** 2).mean()
    np.testing.assert_allclose(spd.smooth(scan["truth"]), scan["truth"], atol=1e-12)


@pytest.mark.parametrize(
    ("files", "most"),
    [
        (["prisma/roll.nii.gz", "prisma/roll_mean_b0_brain_mask.nii.gz"], (0.95, 0.95)),
        (["sagittal/dwi.nii.gz"], (0.85, 0.92)),
    ],
)
def test_it_helps_a_real_brain_and_keeps_its_fa(data, files, most):
    scan = denoising.SplitScan(*(data / "dmri" / name for name in files))
    *errors, fa_change = scan.scores()
    assert np.all(np.less(errors, most))
    assert abs(fa_change) < 0.03
    assert max(scan.background_gaps()) < 0.005
    assert denoising.fa(denoising.smoothed(scan.whole, None))[scan.white].mean() == pytest.approx(
        scan.white_fa(scan.whole), abs=0.005
    )


def test_it_helps_small_noisy_voxels_and_leaves_clean_ones(data):
    assert denoising.on_small_voxels(data / "dmri/prisma") < 0.4
    truth = denoising.fine_anatomy(data / "dmri/prisma")
    assert np.median(denoising.square(denoising.smoothed(truth, "diffusion") - truth) / denoising.square(truth)) < 1e-6


def test_the_prisma_file_through_the_command_line(data, cli):
    path = data / "dmri/prisma/roll_tensor.nii.gz"
    summary = cli("smooth", path, "out.nii.gz")
    before, after = nib.load(path), nib.load("out.nii.gz")
    brain = before.get_fdata().any(axis=-1)
    assert np.array_equal(before.affine, after.affine)
    assert not after.get_fdata()[~brain].any()
    assert np.linalg.eigvalsh(matrices(spd.open("out.nii.gz"))[brain]).min() > 0
    assert "Found noise of" in summary
    fa = float(spd.features(spd.open("out.nii.gz"))["fa"].mean())
    assert float(summary.partition("Mean FA ")[2].split()[2]) == pytest.approx(fa, abs=0.01)


@pytest.mark.parametrize("options", [[], ["--sigma", "0.5"]])
def test_the_uih_volume_reports_its_bad_voxels(data, cli, options):
    summary = cli("smooth", data / "dmri/uih/uih_tensor_mrtrix.nii.gz", "out.nii", *options)
    assert "7,746 missing" in summary
    assert "0 not converged" in summary
    result = matrices(spd.open("out.nii"))
    present = np.isfinite(result).all(axis=(-1, -2)) & result.any(axis=(-1, -2))
    assert np.count_nonzero(~present) == 7746
    assert np.linalg.eigvalsh(result[present].astype(float)).min() > 0
