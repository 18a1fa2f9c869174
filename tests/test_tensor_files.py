"""NIfTI and NRRD."""

import gzip
import itertools

import nibabel as nib
import nrrd
import numpy as np
import oracles
import pytest
from helpers import matrices, same_bits
from scipy.spatial.transform import Rotation

import spdflow as spd

ORDERS = {"fsl": "xx xy xz yy yz zz", "ants": "xx xy yy xz yz zz", "mrtrix": "xx yy zz xy xz yz"}
TURN = Rotation.from_euler("xyz", [20, -15, 30], degrees=True).as_matrix()


def affine(handedness=-1):
    return nib.affines.from_matvec(TURN * [2 * handedness, 2, 3], [10, -20, 5])


def components(tensors, order):
    return np.stack([tensors[..., "xyz".index(a), "xyz".index(b)] for a, b in ORDERS[order].split()], axis=-1)


def write(path, values, placed=None, intent=None):
    image = nib.Nifti1Image(values, affine() if placed is None else placed)
    image.header.set_intent(intent or 0, (3,) if intent else ())
    nib.save(image, path)
    return path


@pytest.fixture
def tensors(rng):
    return (oracles.wishart(rng, (6, 5, 4), 3, 6) * 7e-4).astype(np.float32)


@pytest.mark.parametrize(("order", "is_5d"), [("fsl", False), ("ants", False), ("ants", True), ("mrtrix", False)])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII.GZ"])
def test_the_order_is_found_and_the_layout_kept(tmp_path, tensors, order, is_5d, name):
    values = components(tensors, order)
    before = nib.load(
        write(tmp_path / name, values[:, :, :, None] if is_5d else values, intent=1005 if is_5d else None)
    )
    field = spd.open(tmp_path / name, chunks=(4, 2, 3))
    assert np.array_equal(matrices(field), tensors)
    spd.save(field.transpose("z", "element", ...), tmp_path / "out" / name)
    after = nib.load(tmp_path / "out" / name)
    assert same_bits(after.dataobj, before.dataobj)
    assert np.array_equal(after.affine, before.affine)
    assert all(after.header[key] == before.header[key] for key in ("intent_code", "sform_code", "qform_code"))


@pytest.mark.parametrize("handedness", [1, -1])
@pytest.mark.parametrize(("source", "target"), list(itertools.permutations([*ORDERS, "nrrd"], 2)))
def test_frames_are_turned_between_conventions(cli, tensors, handedness, source, target):
    voxel = TURN * [handedness, 1, 1]
    frames = {"ants": voxel, "fsl": TURN * [-1, 1, 1], "mrtrix": np.eye(3)}
    stored = {name: components(frame.T @ tensors @ frame, name) for name, frame in frames.items()}
    if source == "nrrd":
        lps = np.array([-1, -1, 1])
        header = {
            "space": "left-posterior-superior",
            "kinds": ["3D-symmetric-matrix", *["space"] * 3],
            "measurement frame": voxel.T * lps,
        }
        header |= {
            "space directions": np.vstack([[np.nan] * 3, affine(handedness)[:3, :3].T * lps]),
            "space origin": affine()[:3, 3] * lps,
        }
        nrrd.write("in.nrrd", np.moveaxis(components(voxel.T @ tensors @ voxel, "fsl"), -1, 0), header)
    else:
        write("in.nii", stored[source], affine(handedness))
    output = "out.nrrd" if target == "nrrd" else "out.nii"
    cli("convert", "in.nrrd" if source == "nrrd" else "in.nii", output, "--convention", target)
    if target == "nrrd":
        values, header = nrrd.read(output)
        signs = np.array([-1, -1, 1] if header["space"].startswith("left") else [1, 1, 1])
        frame = (header["measurement frame"] * signs).T
        np.testing.assert_allclose(
            np.moveaxis(values[-6:], 0, -1), components(frame.T @ tensors @ frame, "fsl"), atol=1e-9
        )
        np.testing.assert_allclose(header["space directions"][1:] * signs, affine(handedness)[:3, :3].T, atol=1e-6)
    else:
        np.testing.assert_allclose(nib.load(output).get_fdata().squeeze(), stored[target], atol=1e-9)
        np.testing.assert_allclose(nib.load(output).affine, affine(handedness), atol=1e-5)
        assert nib.load(output).ndim == (5 if target == "ants" else 4)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("cut", [np.s_[1:5, ::2], np.s_[::-1], np.s_[:, ::-1, 1:2]])
def test_a_cut_or_flipped_volume_stays_in_place(tmp_path, tensors, order, cut):
    path = write(tmp_path / "a.nii", components(tensors, order))
    spd.save(spd.open(path)[cut], tmp_path / "b.nii")
    np.testing.assert_allclose(nib.load(tmp_path / "b.nii").affine, nib.load(path).slicer[cut].affine, atol=1e-5)
    before, after = (spd.convert(spd.open(tmp_path / name), "mrtrix") for name in ("a.nii", "b.nii"))
    np.testing.assert_allclose(after, before[cut], atol=1e-9)


def test_scaled_big_endian_integers_come_out_as_floats(tmp_path, tensors):
    image = nib.Nifti1Image(components(tensors, "fsl"), affine(), nib.Nifti1Header(endianness=">"))
    image.set_data_dtype(">i2")
    nib.save(image, tmp_path / "a.nii")
    spd.save(spd.open(tmp_path / "a.nii"), tmp_path / "b.nii")
    assert nib.load(tmp_path / "b.nii").get_data_dtype() == np.float32
    np.testing.assert_allclose(matrices(spd.open(tmp_path / "b.nii")), tensors, atol=1e-7)


def test_masks_follow_their_affine(cli, rng, tensors):
    write("in.nii", components(tensors, "fsl"))
    mask = nib.Nifti1Image((rng.random((6, 5, 4)) > 0.3).astype(np.uint8), affine())
    nib.save(mask, "plain.nii")
    nib.save(mask.as_reoriented([[0, -1], [1, 1], [2, 1]]), "flipped.nii")
    nib.save(mask.as_reoriented([[2, -1], [0, 1], [1, -1]]), "swapped.nii")
    np.save("array.npy", np.asarray(mask.dataobj))
    expected = spd.smooth(spd.open("in.nii"), window=3, mask=np.asarray(mask.dataobj))
    for name in "plain.nii", "flipped.nii", "swapped.nii", "array.npy":
        cli("smooth", "in.nii", "out.nii", "--window", "3", "--mask", name, "--overwrite")
        assert same_bits(spd.open("out.nii"), expected)
    write("shifted.nii", np.asarray(mask.dataobj), affine() + np.outer([1, 0, 0, 0], [0, 0, 0, 2]))
    assert "by its affine" in cli.refuses("smooth", "in.nii", "no.nii", "--mask", "shifted.nii")


def test_refusals(cli, tmp_path, rng, tensors):
    write("lying.nii", components(tensors, "fsl")[:, :, :, None], intent=1005)
    assert "--order fsl" in cli.refuses("info", "lying.nii")
    cli("convert", "lying.nii", "mended.nii", "--order", "fsl")
    assert np.array_equal(matrices(spd.open("mended.nii")), tensors)
    assert "order" in cli.refuses("info", write("noise.nii", rng.normal(size=(9, 9, 9, 6))))
    assert "fit-tensors" in cli.refuses("smooth", write("dwi.nii", rng.random((4, 4, 4, 21))), "out.nii")
    assert "a map" in cli.refuses("smooth", write("fa.nii", rng.random((4, 4, 4))), "out.nii")
    assert "nrrd" in cli.refuses("convert", "mended.nii", "out.nii", "--convention", "nrrd")

    whole = (tmp_path / "mended.nii").read_bytes()
    packed = gzip.compress(whole)
    for name, content, cause in [
        ("short.nii", whole[:-40], f"{len(whole) - 40} bytes"),
        ("short.nii.gz", gzip.compress(whole[:-40]), "cut short"),
        ("cut.nii.gz", packed[:-40], "Cannot read"),
        ("flipped.nii.gz", packed[:-6] + b"xx" + packed[-4:], "CRC"),
        ("text.nii", b"hello", "Cannot read"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert cause in cli.refuses("info", name)


def test_every_layout_of_one_real_field(data):
    folder = data / "dmri/same_field"
    agree, world = spd.open(folder / "agree_mask.nii.gz").values > 0, matrices(spd.open(folder / "mrtrix.nii.gz"))
    paths = [path for path in folder.iterdir() if not path.name.startswith("agree")]
    assert len(paths) == 8
    for path in paths:
        found = matrices(spd.convert(spd.open(path), "mrtrix"))[:: -1 if "ras" in path.name else 1]
        np.testing.assert_allclose(found[agree], world[agree], atol=2e-8)
    assert same_bits(spd.open(folder / "dipy_lower4d.nii.gz"), spd.open(folder / "dipy_cli_default.nii.gz"))


def test_the_helix_files_agree_and_keep_their_layout(data, tmp_path):
    paths = [data / f"dmri/helix/{name}/helix-DTI.nhdr" for name in ("masked7", "matrix9")]
    masked, full = (matrices(spd.convert(spd.open(path), "mrtrix")) for path in paths)
    shared = full.any(axis=(-1, -2))
    np.testing.assert_allclose(masked[shared], full[shared], atol=1e-8)
    spd.save(spd.open(paths[0]), tmp_path / "a.nrrd")
    (before, header), (after, written) = nrrd.read(str(paths[0])), nrrd.read(str(tmp_path / "a.nrrd"))
    assert same_bits(before, after)
    np.testing.assert_allclose(written["measurement frame"], header["measurement frame"], atol=1e-6)
    assert (spd.smooth(spd.open(paths[0]), window=3, return_status=True)[1] != 1).sum() == 546
