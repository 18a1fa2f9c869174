import shutil
import subprocess

import nibabel as nib
import nrrd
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


@pytest.mark.skipif(not shutil.which("dwi2tensor"), reason="MRtrix is not installed")
@pytest.mark.parametrize("name", ["prisma/roll", "sagittal/dwi"])
def test_white_matter_against_mrtrix_on_real_series(data, cli, name):
    series, bvecs, bvals = (data / f"dmri/{name}.{end}" for end in ("nii.gz", "bvec", "bval"))
    assert "tracts" not in cli("fit-tensors", series, "ours.nii")
    subprocess.run(["dwi2tensor", "-quiet", series, "theirs.nii", "-fslgrad", bvecs, bvals], check=True)
    ours, theirs = (spd.convert(spd.open(each), "mrtrix") for each in ("ours.nii", "theirs.nii"))
    b0, maps = spd.open(series)[..., 0].values, [spd.features(each).compute() for each in (ours, theirs)]
    white = (maps[1]["fa"].values > 0.4) & (b0 > np.quantile(b0, 0.72))
    for key in "fa", "md":
        assert np.median(maps[0][key].values[white]) == pytest.approx(np.median(maps[1][key].values[white]), rel=0.01)
    assert np.nanmedian(spd.distance(ours, theirs, "euclid").values[white]) < 1e-8


@pytest.mark.parametrize("shells", [(1000, 2000, 4000), (1000, 3000, 5000, 10_000), (500, 1000, 3000)])
@pytest.mark.parametrize("diffusivity", [3e-3, 1.5e-3, 7e-4])
def test_the_noise_floor_does_not_pull_diffusivity_down(rng, shells, diffusivity):
    bvals, bvecs = np.append(0, np.repeat(shells, 30)), np.vstack([BVECS[:1], *[BVECS[1:]] * len(shells)])
    dwi = np.abs(np.exp(-bvals * diffusivity) + rng.normal(size=(300, 2 * len(bvals))).view(complex) / 50)
    assert np.median(spd.features(spd.fit_tensors(dwi, bvals, bvecs))["md"]) == pytest.approx(diffusivity, rel=0.02)


@pytest.mark.parametrize(
    ("series", "bvals", "bvecs"),
    [
        ("a.nii.gz", "a.bval", "a.bvec"),
        ("A.NII", "a.BVALS", "A.bvecs"),
        ("a.b.nii", "a.b_bval.txt", "a.b_bvec.txt"),
        ("data.nii.gz", "bvals", "bvecs"),
        ("eddy.nii", "eddy.bval", "eddy.eddy_rotated_bvecs"),
        ("sub-1/dwi/sub-1_acq-a_dwi.nii", "acq-a_dwi.bval", "acq-a_dwi.bvec"),
        ("a.nii", "a.b", None),
        ("a.nii", "grad.b", None),
    ],
)
def test_the_gradients_are_found(rng, cli, tmp_path, series, bvals, bvecs):
    tensors, affine = oracles.wishart(rng, (3, 2, 2), 3, 9) * 7e-4, np.eye(4)[[1, 2, 0, 3]]
    (tmp_path / series).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "dataset_description.json").write_text("{}")
    nib.save(nib.Nifti1Image(signal(tensors), affine), series)  # The tensors are in the world's axes.
    if bvecs:
        np.savetxt(bvals, BVALS[None])
        np.savetxt(bvecs, (BVECS @ affine[:3, :3] * [-1, 1, 1]).T)
    else:
        np.savetxt(bvals, np.column_stack([BVECS, BVALS]), header="command_history: mrconvert")
    assert "30 at b = 1000" in cli("info", series)
    shuffled = spd.open(series).isel(band=rng.permutation(31))
    for field in spd.fit_tensors(shuffled), spd.fit_tensors(spd.open(series), bvals, bvecs):
        np.testing.assert_allclose(matrices(spd.convert(field, "mrtrix")), tensors, atol=1e-11)
    np.savetxt(bvals, BVALS[None, 1:])
    assert bvals in cli.refuses("fit-tensors", series, "out.nii")


def test_a_slicer_series_has_its_gradients_in_its_measurement_frame(rng, tmp_path):
    tensors, turn = oracles.wishart(rng, (3, 2, 2), 3, 9) * 7e-4, np.linalg.qr(rng.normal(size=(3, 3)))[0]
    shares = np.where(np.arange(31) % 2, 1, 0.5)
    stored = (BVECS * [-1, -1, 1] @ turn) * np.sqrt(shares)[:, None]
    header = {"space": "LPS", "kinds": ["list", *["space"] * 3], "measurement frame": turn.T, "DWMRI_b-value": "1000"}
    header |= {"space directions": [[np.nan] * 3, [0, 2, 0], [2, 0, 0], [0, 0, 2]]}
    header |= {f"DWMRI_gradient_{i:04}": " ".join(map(str, row)) for i, row in enumerate(stored)}
    nrrd.write(str(tmp_path / "a.nrrd"), np.moveaxis(signal(tensors, BVALS * shares), -1, 0), header)
    for by_hand in (), (BVALS, stored):
        field = spd.fit_tensors(spd.open(tmp_path / "a.nrrd"), *by_hand)
        np.testing.assert_allclose(matrices(spd.convert(field, "mrtrix")), tensors, atol=1e-11)


def test_the_real_slicer_series_runs_along_its_bundle(data):
    field = spd.fit_tensors(spd.open(data / "dmri/slicer_dwi/single_tensor.nhdr"))
    assert (
        np.nanmedian(np.abs(spd.features(spd.convert(field, "ants"))["direction"].values), axis=(0, 1, 2)).max() > 0.98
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
