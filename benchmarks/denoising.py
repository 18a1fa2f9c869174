"""Measures of a filter that blur cannot win. Each passes its `options` to `smooth`. The tests use them too."""

import nibabel as nib
import numpy as np
from scipy import ndimage

import spdflow as spd

ROWS, COLUMNS = np.triu_indices(3)


def smoothed(matrices, kind, **options):
    single = matrices.astype(np.complex64 if np.iscomplexobj(matrices) else np.float32)
    return spd.to_matrices(spd.smooth(spd.from_matrices(single, kind=kind), **options)).values.astype(matrices.dtype)


def trace(matrices):
    return np.einsum("...ii", matrices).real


def square(matrices):
    return np.einsum("...ij,...ij", matrices, matrices)


def anisotropy(tensors):
    """The squared size of the part that decides FA and direction."""
    return square(tensors) - trace(tensors) ** 2 / 3


def fa(tensors):
    return np.sqrt(1.5 * np.maximum(anisotropy(tensors), 0) / np.maximum(square(tensors), 1e-30))


def design(bvals, bvecs):
    return bvals[:, None] * bvecs[:, ROWS] * bvecs[:, COLUMNS] * np.where(ROWS == COLUMNS, 1, 2)


def least_squares(decays, matrix):
    tensors = np.empty((*decays.shape[:-1], 3, 3))
    tensors[..., ROWS, COLUMNS] = tensors[..., COLUMNS, ROWS] = decays @ np.linalg.pinv(matrix).T
    return tensors


class SplitScan:
    """A real scan whose directions are fitted in two halves, A and B, which have the same anatomy and other noise.

    So |filter(A) − B|² less B's noise is the filter's true error. The halves share the b = 0 image, whose noise is
    isotropic, so only anisotropy is scored.
    """

    def __init__(self, path, mask=None):
        signal, stem = nib.load(path).get_fdata(), str(path).removesuffix(".nii.gz")
        bvals = np.loadtxt(f"{stem}.bval")
        matrix, weighted = design(bvals, np.loadtxt(f"{stem}.bvec").T)[bvals > 50], signal[..., bvals > 50]
        decays = np.log(signal[..., bvals <= 50].mean(axis=-1, keepdims=True).clip(1) / weighted.clip(1))
        brightness = weighted.mean(axis=-1)
        bright = ndimage.binary_fill_holes(brightness > 0.4 * np.quantile(brightness, 0.97))
        self.brain = (nib.load(mask).get_fdata() > 0 if mask else bright)[..., None, None]
        # Of many random splits, the one whose fits magnify noise the least.
        rng = np.random.default_rng(0)
        splits = np.array([rng.permutation(len(matrix)) for _ in range(3000)]).reshape(3000, 2, -1)
        best = splits[square(np.linalg.pinv(matrix[splits])).sum(axis=1).argmin()]
        self.halves = [least_squares(decays[..., half], matrix[half]) * self.brain for half in best]
        self.unmasked = least_squares(decays, matrix)
        self.whole = self.unmasked * self.brain
        is_solid = (trace(self.whole) < 3e-3) & (weighted > 0).all(axis=-1)
        self.tissue = ndimage.binary_erosion(self.brain[..., 0, 0], iterations=2) & is_solid
        self.white = self.tissue & (fa(self.whole) > 0.4)

    def white_fa(self, tensors, **options):
        return fa(smoothed(tensors, "diffusion", **options))[self.white].mean()

    def scores(self, **options):
        """The squared error over that of no filter, in tissue and in white matter, and the change of its FA."""
        a, b = self.halves
        errors = sum(anisotropy(smoothed(x, "diffusion", **options) - y) for x, y in ((a, b), (b, a)))
        ratios = [errors[part].sum() / anisotropy(a - b)[part].sum() - 1 for part in (self.tissue, self.white)]
        return *ratios, self.white_fa(self.whole, **options) / fa(self.whole)[self.white].mean() - 1

    def background_gaps(self):
        """How far white matter's FA moves with no mask, and with ANTs' background."""
        others = self.unmasked, np.where(self.brain, self.whole, 7e-4 * np.eye(3))
        return [abs(self.white_fa(other) - self.white_fa(self.whole)) for other in others]


def on_phantom(shape=(48, 48, 16), **options):
    """The relative error over that of no filter: everywhere, and at the edges."""
    truth, noisy = (spd.to_matrices(spd.simulate.tensors(shape, looks=n)).values for n in (None, 30))
    is_edge = ndimage.morphological_gradient(spd.simulate.quadrants(shape).values, 3) > 0
    after, before = (
        np.sqrt(square(x - truth) / square(truth)) for x in (smoothed(noisy, "diffusion", **options), noisy)
    )
    return after.mean() / before.mean(), after[is_edge].mean() / before[is_edge].mean()


def enlarged(matrices, factor, order):
    planes = np.moveaxis(matrices.reshape(*matrices.shape[:-2], -1), -1, 0)
    fine = np.stack([ndimage.zoom(plane, factor, order=order, mode="mirror") for plane in planes], axis=-1)
    return fine.reshape(*fine.shape[:-1], *matrices.shape[-2:])


def fine_anatomy(folder):
    """The middle of a real brain, interpolated to voxels of half the side."""
    coarse = spd.to_matrices(spd.open(folder / "reference_tensor.nii.gz")).values[24:48, 24:50, 14:26]
    return enlarged(coarse.astype(float), 2, 3)


def on_small_voxels(folder, snr=20, **options):
    """The squared error over that of no filter, on a scan of 30 directions with Rician noise."""
    truth, matrix = fine_anatomy(folder), design(*spd.simulate.gradients(30, 1000))
    noise = np.random.default_rng(0).normal(size=(2, *truth.shape[:-2], len(matrix))) / snr
    signal = np.hypot(np.exp(-truth[..., ROWS, COLUMNS] @ matrix.T) + noise[0], noise[1])
    noisy, solid = least_squares(np.log(signal[..., :1] / signal[..., 1:]), matrix[1:]), trace(truth) < 3e-3
    return square(smoothed(noisy, "diffusion", **options) - truth)[solid].sum() / square(noisy - truth)[solid].sum()


def flevoland(folder):
    return spd.to_matrices(spd.open(folder / "T3")).values.astype(complex), np.load(folder / "labels.npy")


def with_speckle(truth, looks, rng):
    z = np.linalg.cholesky(truth) @ rng.normal(size=(*truth.shape[:-1], 2 * looks)).view(complex)
    return z @ z.conj().swapaxes(-1, -2) / (2 * looks)


def riemann(found, truth):
    return np.sqrt((np.log(np.linalg.eigvals(np.linalg.solve(truth, found)).real.clip(1e-6)) ** 2).sum(axis=-1))


def decibels(after, before):
    return 10 * np.log10(after / before)


def on_fields(scene, labels, looks, seed, side=192, **options):
    """Forty fields of real crops' means, with four thin lines and 25 bright points.

    The mean Riemannian distance from the truth, overall, at edges and on lines, and the points' median change in dB.
    """
    rng, grid = np.random.default_rng(seed), np.moveaxis(np.indices((side, side)), 0, -1)
    crops = np.array([scene[labels == label].mean(axis=0) for label in range(1, 16)])
    parcel = np.linalg.norm(grid[..., None, :] - rng.uniform(0, side, (40, 2)), axis=-1).argmin(axis=-1)
    truth, is_line, is_point = rng.choice(crops, 40)[parcel], *np.zeros((2, side, side), bool)
    for width, brightness in (1, 6), (1, 0.1), (2, 5), (2, 0.15):
        angle = rng.uniform(0, np.pi)
        line = np.abs((grid - rng.uniform(0.25, 0.75, 2) * side) @ [np.cos(angle), np.sin(angle)]) < width / 2
        truth[line], is_line[line] = brightness * crops.mean(axis=0), True
    is_point[*rng.integers(4, side - 4, (2, 25))] = True
    truth[is_point] = 30 * crops[-1]
    noisy = with_speckle(truth, looks, rng)
    found = smoothed(noisy, "radar-coherency", **options)
    errors, is_edge = riemann(found, truth), (ndimage.morphological_gradient(parcel, 3) > 0) & ~is_line
    points = np.median(decibels(trace(found), trace(noisy))[is_point])
    return *(errors[part & ~is_point].mean() for part in (True, is_edge, is_line)), points


def on_detail(scene, looks, **options):
    """The error where every pixel differs: the truth is a real scene's means over blocks of 4×4."""
    truth = scene.reshape(scene.shape[0] // 4, 4, scene.shape[1] // 4, 4, 3, 3).mean(axis=(1, 3))
    noisy = with_speckle(truth, looks, np.random.default_rng(10))
    return riemann(smoothed(noisy, "radar-coherency", **options), truth).mean()


def entropy(matrices):
    shares = np.linalg.eigvalsh(matrices).clip(1e-30)
    shares /= shares.sum(axis=-1, keepdims=True)
    return -(shares * np.log(shares)).sum(axis=-1) / np.log(3)


def on_real(scene, labels, **options):
    """The median change of the ten strongest peaks, in dB and in entropy; that of the worst class's power; and the
    structure removed, as the deviation along rows and columns of the log ratio image, which speckle keeps low."""
    found = smoothed(scene, "radar-coherency", **options)
    before, after = trace(scene).clip(1e-9), trace(found).clip(1e-9)
    contrast = before / ndimage.median_filter(before, 9) * (before == ndimage.maximum_filter(before, 9))
    peaks = contrast >= np.sort(contrast, axis=None)[-10]
    by_class = decibels(*(np.bincount(labels.ravel(), power.ravel())[1:] for power in (after, before)))
    structure = np.mean([np.log(ndimage.uniform_filter1d(before / after, 15, axis)).std() for axis in (0, 1)])
    changes = (
        np.median(decibels(after, before)[peaks]),
        np.median(np.abs(entropy(found[peaks]) - entropy(scene[peaks]))),
    )
    return *changes, np.abs(by_class).max(), structure


def looks_after_enlarging(factor, order=1, **options):
    """Of pure 4-look speckle, interpolated to a finer grid and then filtered."""
    truth = np.broadcast_to(spd.simulate.RADAR_COVARIANCES[0], (80, 80, 3, 3))
    fine = enlarged(with_speckle(truth, 4, np.random.default_rng(10)), factor, order)
    power = smoothed(fine, "radar-covariance", **options)[..., 0, 0].real
    return power.mean() ** 2 / power.var()
