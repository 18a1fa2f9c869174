"""The frame of tensors or gradients is taken from the tracts only where they are clear."""

import itertools
import warnings

import nibabel as nib
import numpy as np
import pytest
import scipy.ndimage
from helpers import matrices, same_bits

import spdflow as spd
from spdflow.kernels.backend.packing import Packing
from spdflow.model.conventions import frame_found, frame_named

FRAMES = [base + flip for base in ("voxel", "world") for flip in ("", "-x", "-y", "-z")]
ORDERS = {"ants": [0, 1, 3, 2, 4, 5], "mrtrix": [0, 3, 5, 1, 2, 4]}


def outcomes(world, affine, cut=...):
    """For tensors stored in each frame: whether the right one was found, or else the usual one kept."""
    for true, usual in itertools.product(FRAMES, ["fsl", "world"]):
        frame = frame_named(true, affine)
        found = frame_found([world[cut] @ Packing(3).linear_map(frame.T)], affine, usual)
        is_right = abs(np.trace(frame_named(found, affine).T @ frame)) > 2.99
        assert is_right or found == usual, (true, usual, found)
        yield is_right


def in_world(field):
    return spd.convert(field, "mrtrix").values, np.reshape(field.attrs["affine"], (4, 4))


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("prisma/roll.nii.gz", 16),
        ("sagittal/dwi.nii.gz", 16),
        ("prisma/roll_tensor.nii.gz", 16),
        ("prisma/reference_tensor.nii.gz", 16),
        ("uih/uih_tensor_mrtrix.nii.gz", 12),
        ("same_field/teem.nrrd", 2),
        ("helix/masked7/helix-DTI.nhdr", 2),
        ("helix/matrix9/helix-DTI.nhdr", 2),
        ("slicer_dwi/single_tensor.nhdr", 2),
    ],
)
def test_real_files_and_their_crops_under_every_flip(data, rng, name, least):
    with warnings.catch_warnings(action="error", category=spd.SpdflowWarning):
        scan = spd.open(data / "dmri" / name)
        world, affine = in_world(spd.fit_tensors(scan) if "band" in scan.dims else scan)
    assert sum(outcomes(world, affine)) >= least
    for side in 40, 32, 24, 16:
        starts = (int(rng.integers(max(n - side, 0) + 1)) for n in world.shape[:3])
        assert sum(outcomes(world, affine, tuple(slice(start, start + side) for start in starts))) >= 2


@pytest.mark.parametrize("smoothness", [0, 1, 3, "phantom", "swirl"])
def test_noise_and_phantoms_keep_the_usual_frame(rng, smoothness):
    if smoothness == "phantom":
        field = spd.simulate.tensors().values
    elif smoothness == "swirl":
        x, y, z = np.indices((40, 40, 40)) / 6
        axis = np.stack([np.sin(x + z), np.cos(y - x), np.sin(z + y)], -1)
        field = Packing(3).pack(axis[..., None] * axis[..., None, :] + 0.3 * np.eye(3))
    else:
        factors = scipy.ndimage.gaussian_filter(rng.normal(size=(40, 40, 40, 3, 4)), [smoothness] * 3 + [0, 0])
        field = Packing(3).pack(factors @ factors.swapaxes(-1, -2))
    affine = nib.affines.from_matvec(np.linalg.qr(rng.normal(size=(3, 3)))[0] * [2, 2, 3])
    for frame in (frame_named(name, affine) for name in FRAMES):
        assert frame_found([field @ Packing(3).linear_map(frame.T)], affine, "fsl") == "fsl"


@pytest.mark.parametrize(("order", "axes"), [("ants", "fsl"), ("mrtrix", "voxel")])
def test_another_programs_tensors_are_turned_rightly_and_go_back_as_they_came(data, cli, order, axes):
    world, affine = in_world(spd.fit_tensors(spd.open(data / "dmri/sagittal/dwi.nii.gz")))
    stored = (world @ Packing(3).linear_map(frame_named(axes, affine).T)).astype("f4")[..., ORDERS[order]]
    nib.save(nib.Nifti1Image(stored, affine), "theirs.nii")
    assert "tracts show" in cli("convert", "theirs.nii", "same.nii")
    assert same_bits(np.asarray(nib.load("same.nii").dataobj), stored)
    for name in "theirs.nii", "same.nii":
        cli("convert", name, "world.nii", "--convention", "mrtrix", "--overwrite")
        np.testing.assert_allclose(spd.open("world.nii"), world, atol=1e-7)
    assert "tracts show" not in cli("convert", "theirs.nii", "forced.nii", "--frame", "world", "--convention", "mrtrix")
    assert np.array_equal(nib.load("forced.nii").get_fdata()[..., 0], stored[..., 0])


@pytest.mark.parametrize("axis", range(3))
def test_flipped_gradients_are_found_unless_the_frame_is_given(data, axis):
    series, bvecs = data / "dmri/prisma/roll.nii.gz", np.loadtxt(data / "dmri/prisma/roll.bvec")
    bvecs[axis] *= -1
    right = matrices(spd.fit_tensors(spd.open(series))[30:40])
    with pytest.warns(spd.SpdflowWarning, match=f"with {'xyz'[axis]} flipped"):
        np.testing.assert_allclose(matrices(spd.fit_tensors(spd.open(series), bvecs=bvecs)[30:40]), right, atol=1e-8)
    forced = matrices(spd.fit_tensors(spd.open(series, frame="fsl"), bvecs=bvecs)[30:40])
    np.testing.assert_allclose(forced[..., axis, axis - 1], -right[..., axis, axis - 1], atol=1e-8)
