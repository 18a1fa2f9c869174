"""`smooth` with no window, on diffusion tensors. The measures are those of the accuracy benchmark, on other seeds."""

from dataclasses import replace

import brains
import denoising
import nibabel as nib
import numpy as np
import oracle_tensor_filter
import pytest
from helpers import matrices, same_bits
from scipy import ndimage

import spdflow as spd
from spdflow.analysis.filters.tensor_noise import tensor_filter
from spdflow.model.scene import Scene

MIDDLE = np.s_[8:32, 10:34, 3:17]


@pytest.fixture(scope="module")
def brain(data):
    return replace(brains.prisma(data / "dmri"), seed=11)


def as_field(tensors):
    return spd.from_matrices(tensors, kind="diffusion")


def tracts(shape):
    """Return tensors whose direction turns in one half of the first axis, and is constant in the other."""
    places = np.indices(shape)
    angle = np.where(places[0] < shape[0] // 2, 0.35 * places.sum(axis=0), 0)
    direction = np.stack([np.cos(angle), np.sin(angle), 0 * angle], axis=-1)
    return 5e-4 * np.eye(3) + 8e-4 * direction[..., :, None] * direction[..., None, :]


def with_noise(rng, truth, level, profile=(1.0,)):
    """Add noise that is even in the affine-invariant metric. `profile` correlates it along the first axis."""
    noise = ndimage.convolve1d(
        rng.normal(size=truth.shape), np.array(profile) / np.linalg.norm(profile), 0, mode="wrap"
    )
    factor = np.linalg.cholesky(truth)
    return truth + level * factor @ (noise + noise.swapaxes(-1, -2)) @ factor.swapaxes(-1, -2) / 2


@pytest.mark.parametrize(
    ("shape", "thickness", "profile"),
    [
        ((24, 14, 12), 1, [1]),
        ((24, 14, 12), 1.5, [1]),
        ((32, 16, 14), 1, [1, 2, 1]),
        ((40, 30), 1, [1]),
        ((300,), 1, [1]),
    ],
)
def test_it_agrees_with_the_oracle(rng, shape, thickness, profile):
    samples = with_noise(rng, tracts(shape), 0.1, profile)
    samples *= rng.choice([1, 0, 0.7, 30], (*shape, 1, 1), p=[0.98, 0.005, 0.01, 0.005])
    field = as_field(samples)
    sizes = np.array([1, 1, thickness][: len(shape)])
    field = field.assign_coords(
        {dim: np.arange(n) * size for dim, n, size in zip(field.dims, shape, sizes, strict=False)}
    )
    denoiser, _ = tensor_filter(Scene.of(field), 1 / sizes**2)
    windows = denoiser.windows
    assert windows.steps[0] == (2 if len(profile) > 1 else 1)
    oracle = oracle_tensor_filter.Filter(samples, windows.correlation, windows.steps, 1 / sizes**2, denoiser.share_gain)
    np.testing.assert_allclose(matrices(spd.smooth(field)), oracle.run(), rtol=0, atol=1e-9)


def test_it_agrees_with_the_oracle_where_anatomy_is_smooth(brain):
    middle = brain.cropped(MIDDLE)
    samples = middle.fit(middle.scan(middle.deviation(40)))
    samples[np.linalg.eigvalsh(samples)[..., 0] < 2e-5] = 0
    field = as_field(samples)
    denoiser, _ = tensor_filter(Scene.of(field), np.ones(3))
    windows = denoiser.windows
    assert denoiser.share_gain > 1.5
    oracle = oracle_tensor_filter.Filter(samples, windows.correlation, windows.steps, np.ones(3), denoiser.share_gain)
    np.testing.assert_allclose(matrices(spd.smooth(field)), oracle.run(), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("profile", "correlation"), [([1], 0), ([1, 1], 0.5), ([1, 2, 1], 2 / 3)])
def test_it_says_what_noise_it_found(rng, profile, correlation):
    found = spd.smooth(as_field(with_noise(rng, tracts((32, 24, 20)), 0.1, profile))).attrs
    assert found["noise_level"] == pytest.approx(0.1, rel=0.15)
    assert found["noise_correlation"] == pytest.approx([correlation, 0, 0], abs=0.06)


@pytest.mark.parametrize("shape", [(24, 20, 16), (24, 20, 2), (40, 30), (200,)])
def test_a_field_with_no_noise_stays_as_it_is(shape):
    field = as_field(tracts(shape))
    result = spd.smooth(field)
    np.testing.assert_allclose(result, field, rtol=0, atol=1e-7)
    assert result.attrs["noise_level"] < 0.01
    assert len(result.attrs["noise_correlation"]) == len(shape)


def test_a_noisier_part_does_not_set_the_strength_elsewhere(rng):
    truth = tracts((24, 48, 14))
    quiet, loud = with_noise(rng, truth, 0.04), with_noise(rng, truth, 0.2)
    mixed = np.concatenate([quiet[:, :24], loud[:, 24:]], axis=1)
    found = denoising.smoothed(mixed, "diffusion")
    for alone, part in (quiet, np.s_[:, :12]), (loud, np.s_[:, 36:]):
        expected = denoising.smoothed(alone, "diffusion")
        assert denoising.square(found - expected)[part].sum() < 0.02 * denoising.square(alone - expected)[part].sum()


def test_any_chunks_give_the_same_bits_after_resampling(rng):
    field = as_field(with_noise(rng, tracts((110, 16, 14)), 0.1, [1, 2, 1]).astype("f4"))
    assert same_bits(spd.smooth(field).compute(), spd.smooth(field.chunk({field.dims[0]: 36})).compute())


@pytest.mark.parametrize(
    ("snr", "error", "fa_change", "lesion_loss"),
    [(5, 0.32, 0.03, 0.33), (10, 0.30, 0.02, 0.30), (20, 0.47, 0.01, 0.12), (80, 0.95, 0.005, 0.05)],
)
def test_it_keeps_fa_and_lesions_at_any_snr(brain, snr, error, fa_change, lesion_loss):
    found = brains.scores(brain, snr)
    assert found.error < error
    assert abs(found.fa_change) < fa_change
    assert brains.lesion_loss(brain, snr) < lesion_loss


@pytest.mark.parametrize(("factor", "directions", "error"), [(1.5, 16, 0.27), (1, 60, 0.6)])
def test_it_suits_another_head_and_protocol(data, factor, directions, error):
    other = replace(brains.canon(data / "dmri", factor), directions=directions, seed=12)
    found = brains.scores(other, 10)
    assert found.error < error
    assert abs(found.fa_change) < 0.025
    assert brains.lesion_loss(other, 10) < 0.33


@pytest.mark.parametrize(
    ("name", "snr", "most"),
    [
        ("zero-filled in plane", 10, 1.4),
        ("zero-filled in plane", 40, 1.4),
        ("zero-filled in all axes", 6, 1.4),
        ("zero-filled in all axes", 10, 1.4),
        ("zero-filled in all axes", 20, 1.4),
        ("turned by splines", 10, 1.5),
        ("shifted by splines", 10, 1.8),
        ("upsampled by 1.5", 10, 1.4),
        ("upsampled by 2", 10, 1.7),
    ],
)
def test_it_sees_through_resampled_noise(brain, name, snr, most):
    middle = brain.cropped(MIDDLE)
    found = brains.scores(replace(middle, resample=brains.RESAMPLINGS[name]), snr)
    assert found.error < most * brains.scores(middle, snr).error
    assert abs(found.fa_change) < 0.03


@pytest.mark.parametrize(
    ("head", "resample", "most"),
    [
        (brains.prisma, brains.turned, 0.57),
        (brains.prisma, brains.shifted, 0.66),
        (brains.canon, brains.turned, 0.57),
        (brains.canon, brains.shifted, 0.66),
    ],
)
def test_it_cleans_a_good_scan_after_motion_correction(data, head, resample, most):
    found = brains.scores(replace(head(data / "dmri"), resample=resample, seed=13), 20)
    assert found.error < most
    assert abs(found.fa_change) < 0.01


@pytest.mark.parametrize("name", ["prisma/roll_tensor.nii.gz", "turned_head/straight.nii.gz"])
def test_coarse_voxels_do_not_pass_for_smooth_anatomy(data, name):
    denoiser, _ = tensor_filter(Scene.of(spd.open(data / "dmri" / name)), np.ones(3))
    assert denoiser.share_gain == 1


def test_it_does_no_harm_to_a_coarse_scan_that_was_upsampled(data):
    scan = denoising.SplitScan(data / "dmri/prisma/roll.nii.gz", data / "dmri/prisma/roll_mean_b0_brain_mask.nii.gz")
    box = np.s_[19:53, 18:54, 13:29]
    a, b = (denoising.enlarged(half[box], 1.5, order=3) for half in scan.halves)
    tissue = ndimage.zoom(scan.tissue[box].astype(float), 1.5, mode="mirror") > 0.9
    gaps = sum(denoising.anisotropy(denoising.smoothed(x, "diffusion") - y) for x, y in ((a, b), (b, a)))
    assert gaps[tissue].sum() / denoising.anisotropy(a - b)[tissue].sum() - 1 < 1.02


@pytest.mark.parametrize("part", [np.s_[:, :, 8:10], np.s_[:, :, 8:9], np.s_[10:20, 10:20, 4:14]])
def test_it_cleans_a_slab_or_a_crop(brain, part):
    noisy, truth = brain.fit(brain.scan(brain.deviation(10)))[part], brain.tensors[part]
    tissue = denoising.trace(truth) < 3.6e-3
    after, before = (denoising.square(x - truth)[tissue].sum() for x in (denoising.smoothed(noisy, "diffusion"), noisy))
    assert after < 0.45 * before


def test_air_does_not_count_towards_the_noise_level(data):
    series, mask = spd.open(data / "dmri/prisma/roll.nii.gz"), data / "dmri/prisma/roll_mean_b0_brain_mask.nii.gz"
    field = spd.fit_tensors(series).compute()
    levels = [spd.smooth(field, mask=each).attrs["noise_level"] for each in (None, mask)]
    assert levels[0] == pytest.approx(levels[1], rel=0.2)


def test_turning_the_tensors_turns_the_result(rng):
    samples, turn = matrices(spd.simulate.tensors((16, 16, 8))).astype(float), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    plain, turned = (
        matrices(spd.smooth(spd.from_matrices(s, kind="diffusion"))) for s in (samples, turn @ samples @ turn.T)
    )
    np.testing.assert_allclose(turn @ plain @ turn.T, turned, atol=2e-7)


@pytest.mark.parametrize(("shape", "most"), [((48, 48, 16), (0.08, 0.15)), ((48, 48), (0.17, 0.27))])
def test_it_cleans_a_phantom_and_its_edges(shape, most):
    assert np.all(np.less(denoising.on_phantom(shape), most))


def test_it_keeps_the_mean_diffusivity():
    field = spd.simulate.tensors()
    assert denoising.trace(matrices(spd.smooth(field))).mean() == pytest.approx(
        denoising.trace(matrices(field)).mean(), rel=0.02
    )


def test_thick_slices_are_mixed_less():
    field = spd.simulate.tensors((24, 24, 12))
    brighter = field * np.where(np.arange(12) == 6, 1.05, 1)[:, None]

    def passed_to_next_slice(thickness):
        coords = {"x": np.arange(24), "y": np.arange(24), "z": np.arange(12) * thickness}
        before, after = (spd.smooth(each.assign_coords(coords).assign_attrs(field.attrs)) for each in (field, brighter))
        change = denoising.trace(matrices(after) - matrices(before)).mean(axis=(0, 1))
        return change[7] / change[6]

    assert abs(passed_to_next_slice(4)) < 0.05 < 0.5 < passed_to_next_slice(1)


def test_it_cleans_fourth_order_tensors():
    scan = spd.simulate.crossing(sigma=0.1)
    field = spd.fit_tensors(scan["dwi"], scan["bvals"], scan["bvecs"], rank=4)
    assert ((spd.smooth(field) - scan["truth"]) ** 2).mean() < 0.5 * ((field - scan["truth"]) ** 2).mean()
    np.testing.assert_allclose(spd.smooth(scan["truth"]), scan["truth"], atol=1e-12)


@pytest.mark.parametrize(
    ("files", "most"),
    [
        (["prisma/roll.nii.gz", "prisma/roll_mean_b0_brain_mask.nii.gz"], (0.95, 0.95)),
        (["sagittal/dwi.nii.gz"], (0.88, 0.94)),
    ],
)
def test_it_helps_a_real_brain_and_keeps_its_fa(data, files, most):
    scan = denoising.SplitScan(*(data / "dmri" / name for name in files))
    *errors, fa_change = scan.scores()
    assert np.all(np.less(errors, most))
    assert abs(fa_change) < 0.03
    assert max(scan.background_gaps()) < 0.005
    with_fluid, without_fluid = brains.with_and_without_fluid(scan)
    assert without_fluid < with_fluid + 0.03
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
    assert 0.03 < spd.smooth(spd.open(path)).attrs["noise_level"] < 0.1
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


@pytest.mark.parametrize("options", [{}, {"sigma": 0.45}])
def test_a_wide_background_of_identities_does_not_set_the_diffusivity(options):
    brain = matrices(spd.simulate.tensors((16, 16, 16))).astype(float)
    painted = np.tile(np.eye(3), (40, 40, 20, 1, 1))
    painted[:16, :16, :16] = brain
    found, expected = (
        matrices(spd.smooth(spd.from_matrices(tensors, kind="diffusion"), **options))[:12, :12, :12]
        for tensors in (painted, brain)
    )
    assert np.abs(found - expected).mean() < 0.02 * np.abs(expected).mean()
