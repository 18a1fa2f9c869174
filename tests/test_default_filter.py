"""`smooth` with no window, and on real scans."""

import nibabel as nib
import numpy as np
import oracles
import pytest
from helpers import METHODS, matrices, ragged, relative_error, same_bits
from scipy.ndimage import maximum_filter, minimum_filter

import spdflow as spd


@pytest.mark.parametrize("shape", [(32, 32, 12), (48, 48)])
def test_it_cleans_a_phantom_and_its_edges(shape):
    truth, noisy = spd.simulate.tensors(shape, looks=None), spd.simulate.tensors(shape)
    regions = spd.simulate.quadrants(shape).values
    edges, result = maximum_filter(regions, 3) != minimum_filter(regions, 3), spd.smooth(noisy).compute()
    assert relative_error(result, truth) < 0.4 * relative_error(noisy, truth)
    assert relative_error(result, truth, edges) < 0.55 * relative_error(noisy, truth, edges)
    assert "sigma" in result.attrs["notes"][0]


@pytest.mark.parametrize("method", METHODS)
def test_it_leaves_a_noise_free_phantom_unchanged(method):
    truth = spd.simulate.tensors((12, 12, 4), looks=None)
    np.testing.assert_allclose(spd.smooth(truth, method), truth, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("shape", [(30, 30), (400, 300)])
def test_its_strength_depends_on_neither_chunks_nor_unit(rng, shape):
    samples = oracles.wishart(rng, shape, 2, 20) * np.exp(np.sin(np.arange(shape[1]) / 3))[:, None, None]
    whole, cut = (
        spd.smooth(spd.from_matrices(samples)),
        spd.smooth(spd.from_matrices(samples, chunks=ragged(rng, shape))),
    )
    assert same_bits(whole, cut)
    np.testing.assert_allclose(spd.smooth(spd.from_matrices(samples * 1e-6)) * 1e6, whole, atol=1e-4)


def test_it_finds_the_noise_of_a_small_patch_in_an_empty_scene(rng):
    samples = np.zeros((900, 900, 2, 2))
    samples[:30, :30] = oracles.wishart(rng, (30, 30), 2, 20)
    found = matrices(spd.smooth(spd.from_matrices(samples))[:30, :30])
    assert np.abs(found - np.eye(2)).mean() < 0.5 * np.abs(samples[:30, :30] - np.eye(2)).mean()


@pytest.mark.parametrize(("options", "most"), [(["--sigma", "0.45"], 0.118), ([], 0.138 * 0.88)])
def test_the_prisma_scan(data, cli, options, most):
    folder = data / "dmri/prisma"
    summary = cli("smooth", folder / "roll_tensor.nii.gz", "out.nii.gz", *options)
    before, after = nib.load(folder / "roll_tensor.nii.gz"), nib.load("out.nii.gz")
    brain, scored = before.get_fdata().any(axis=-1), nib.load(folder / "reference_mask.nii.gz").get_fdata() > 0
    assert np.array_equal(before.affine, after.affine)
    assert not after.get_fdata()[~brain].any()
    result = spd.open("out.nii.gz")
    assert np.linalg.eigvalsh(matrices(result)[brain]).min() > 0
    assert relative_error(result, spd.open(folder / "reference_tensor.nii.gz"), scored) <= most
    fa = [float(spd.features(field)["fa"].mean()) for field in (spd.open(folder / "roll_tensor.nii.gz"), result)]
    assert abs(fa[1] - fa[0]) <= 0.05
    assert float(summary.partition("Mean FA ")[2].split()[2]) == pytest.approx(fa[1], abs=0.01)


def test_the_uih_volume_reports_its_bad_voxels(data, cli):
    summary = cli("smooth", data / "dmri/uih/uih_tensor_mrtrix.nii.gz", "out.nii", "--sigma", "0.5")
    assert "7,746 missing" in summary
    assert "0 not converged" in summary
    result = matrices(spd.open("out.nii"))
    present = np.isfinite(result).all(axis=(-1, -2)) & result.any(axis=(-1, -2))
    assert np.count_nonzero(~present) == 7746
    assert np.linalg.eigvalsh(result[present].astype(float)).min() > 0


def test_flevoland(flevoland):
    field, _, training, test = flevoland
    assert np.linalg.eigvalsh(matrices(spd.smooth(field, window=5)).astype(complex)).min() > 0
    assert spd.classify(spd.smooth(field), training, truth=test)["accuracy"] >= 0.885
