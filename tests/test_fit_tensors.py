import shutil
import subprocess

import nibabel as nib
import numpy as np
import oracles
import pytest
import xarray as xr
from helpers import METHODS, matrices, ragged, relative_error, same_bits

import spdflow as spd

BVALS, BVECS = spd.simulate.gradients(30, 1000)


def signal(tensors, bvals=BVALS, bvecs=BVECS):
    return 500 * np.exp(-bvals * np.einsum("ki,...ij,kj->...k", bvecs, tensors, bvecs))


def test_a_clean_signal_gives_its_tensors_at_both_ranks(rng, no_compute):
    tensors = oracles.wishart(rng, (4, 5), 3, 9) * 7e-4
    with no_compute():
        second, fourth = (spd.fit_tensors(signal(tensors), BVALS, BVECS, rank=rank) for rank in (2, 4))
    np.testing.assert_allclose(matrices(second), tensors, atol=1e-12)
    np.testing.assert_allclose(fourth.sel(element="xxxx"), tensors[..., 0, 0], atol=1e-12)
    np.testing.assert_allclose(fourth.sel(element="xxxy"), tensors[..., 0, 1] / 2, atol=1e-12)
    np.testing.assert_allclose(spd.features(fourth)["fa"], spd.features(second)["fa"], atol=1e-8)
    # The lift of a second-order tensor has the means of pairs of its eigenvalues.
    values = np.linalg.eigvalsh(tensors[0, 0])
    pairs = np.add.outer(values, values)[np.triu_indices(3)] / 2
    np.testing.assert_allclose(np.linalg.eigvalsh(matrices(fourth)[0, 0]), np.sort(pairs))


def test_gradient_tables_as_people_have_them(rng, tmp_path):
    dwi = signal(oracles.wishart(rng, (6, 5), 3, 9) * 7e-4) + rng.normal(size=(6, 5, 31))
    expected = spd.fit_tensors(dwi, BVALS, BVECS).values
    for b0 in 5, 15:
        bvals, bvecs = np.where(BVALS, BVALS, b0), np.where(BVALS[:, None], BVECS, np.nan)
        np.savetxt(tmp_path / "b.bval", bvals[None], newline="\r\n")
        np.savetxt(tmp_path / "b.bvec", bvecs.T, delimiter="\t" if b0 == 5 else "  ")
        for table in (bvals, bvecs), (bvals, bvecs.T), (tmp_path / "b.bval", tmp_path / "b.bvec"):
            np.testing.assert_allclose(spd.fit_tensors(dwi, *table), expected, rtol=1e-12)
    chunked = xr.DataArray(dwi, dims=("y", "x", "band")).chunk(
        dict(zip(("y", "x", "band"), ragged(rng, dwi.shape), strict=True))
    )
    assert same_bits(spd.fit_tensors(chunked, BVALS, BVECS), expected)


def test_shells_are_chosen():
    bvals, bvecs = np.concatenate([BVALS, 3 * BVALS[1:]]), np.vstack([BVECS, BVECS[1:]])
    dwi = np.where(bvals > 2000, 400, signal(7e-4 * np.eye(3), bvals, bvecs))[None]
    np.testing.assert_allclose(
        matrices(spd.fit_tensors(dwi, bvals, bvecs, shells=1000))[0], 7e-4 * np.eye(3), atol=1e-12
    )


def test_bad_voxels():
    dwi = np.tile(signal(7e-4 * np.eye(3)), (5, 1))
    dwi[0], dwi[1, 3], dwi[2, 3] = 0, np.nan, 0
    found = spd.fit_tensors(dwi, BVALS, BVECS, mask=[1, 1, 1, 0, 1]).sel(element="11")
    np.testing.assert_allclose(found, [0, np.nan, 7e-4, 0, 7e-4], atol=1e-12)


@pytest.mark.parametrize(
    ("volumes", "table", "options", "cause"),
    [
        (slice(6), slice(6), {}, "needs 6 independent directions.*only 5"),
        (slice(13), slice(13), {"rank": 4}, "needs 15"),
        (slice(None), slice(30), {}, "30 values.*31 volumes"),
        (slice(1, None), slice(1, None), {}, "b = 0"),
        (slice(None), slice(None), {"shells": 2000}, "no shell at b = 2000"),
        (slice(None), slice(None), {"rank": 3}, "2 or 4"),
    ],
)
def test_refusals(volumes, table, options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.fit_tensors(np.ones((2, 31))[:, volumes], BVALS[table], BVECS[table], **options)


@pytest.mark.parametrize("sigma", [0.1, 0.2, 0.5])
def test_the_papers_filters_help_on_the_fourth_order_phantom(sigma):
    scene = spd.simulate.crossing(sigma=sigma)
    noisy = spd.fit_tensors(scene["dwi"], scene["bvals"], scene["bvecs"], rank=4).compute()
    for method in METHODS[:3]:
        assert relative_error(spd.smooth(noisy, method, window=3), scene["truth"]) < relative_error(
            noisy, scene["truth"]
        )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["t.zarr", "t.nii.gz"])
def test_a_fourth_order_field_is_filtered_saved_and_opened(tmp_path, method, name):
    constant = spd.simulate.crossing(8)["truth"].isel(x=[4] * 4, y=[3] * 5)
    spd.save(spd.smooth(constant, method, window=3), tmp_path / name)
    back = spd.open(tmp_path / name)
    assert back.attrs["kind"] == "diffusion4"
    np.testing.assert_allclose(back.squeeze(), constant, atol=1e-12)


def test_against_dipy_on_the_prisma_series(data, cli):
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    series = data / "dmri/prisma/roll.nii.gz"
    cli("fit-tensors", series, "tensors.nii.gz")
    cli("features", "tensors.nii.gz", "maps.nii.gz")
    cut, agree = np.s_[22:46, 22:46, 18:30], nib.load(data / "dmri/same_field/agree_mask.nii.gz").get_fdata() > 0
    table = gradient_table(np.loadtxt(series.with_name("roll.bval")), bvecs=np.loadtxt(series.with_name("roll.bvec")))
    theirs = TensorModel(table, fit_method="WLS").fit(nib.load(series).get_fdata()[cut])
    assert np.mean(np.abs(nib.load("maps_fa.nii.gz").get_fdata()[cut] - theirs.fa)[agree] < 1e-3) >= 0.99
    np.testing.assert_allclose(
        matrices(spd.open("tensors.nii.gz"))[cut][agree], theirs.quadratic_form[agree], atol=1e-6
    )


@pytest.mark.skipif(not shutil.which("tensor2metric"), reason="MRtrix is not installed")
@pytest.mark.parametrize("handedness", [1, -1])
def test_mrtrix_fits_the_same_tensors_and_reads_ours(rng, cli, handedness):
    affine = np.eye(4)
    affine[:3, :3] = np.linalg.qr(np.eye(3) + 0.2 * rng.normal(size=(3, 3)))[0] * [2 * handedness, 2, 3]
    nib.save(nib.Nifti1Image(signal(oracles.wishart(rng, (5, 4, 3), 3, 9) * 7e-4), affine), "dwi.nii")
    np.savetxt("dwi.bval", BVALS[None])
    np.savetxt("dwi.bvec", BVECS.T)
    cli("fit-tensors", "dwi.nii", "ours.nii", "--convention", "mrtrix")
    subprocess.run(["dwi2tensor", "-quiet", "dwi.nii", "theirs.nii", "-fslgrad", "dwi.bvec", "dwi.bval"], check=True)
    subprocess.run(["tensor2metric", "-quiet", "ours.nii", "-fa", "fa.nii"], check=True)
    np.testing.assert_allclose(nib.load("ours.nii").get_fdata(), nib.load("theirs.nii").get_fdata(), atol=1e-8)
    np.testing.assert_allclose(nib.load("fa.nii").get_fdata(), spd.features(spd.open("ours.nii"))["fa"], atol=1e-5)


def test_shells_given_by_the_directions_lengths_and_a_trace_volume_not_in_use(rng):
    directions = rng.standard_normal((14, 3))
    shares = np.array([0, *[1 / 3] * 6, *[1] * 6, 0])
    bvecs = directions / np.linalg.norm(directions, axis=1, keepdims=True) * np.sqrt(shares)[:, None]
    bvals = np.array([0, *[3000] * 12, 5000])
    tensors = spd.fit_tensors(np.exp(-bvals * shares * 7e-4)[None], bvals, bvecs, shells=[1000, 3000])
    np.testing.assert_allclose(spd.features(tensors)["md"], 7e-4)
