"""The default filter for second-order tensors in plain NumPy. It shares only its constants with the library.

Tensors are (..., 3, 3) and positive definite, or all zero where they are missing.
"""

import itertools
import math

import numpy as np
from scipy.special import digamma

from spdflow.kernels.window.denoise.tensors.constants import CONSTANTS as C

IDENTITY = np.eye(3)


def trace(a):
    return np.einsum("...ii", a)


def inner(a, b):
    return np.einsum("...ij,...ij", a, b)


def times(factor, a):
    return np.asarray(factor)[..., None, None] * a


def deviatoric(a):
    return a - times(trace(a) / 3, IDENTITY)


def rounded(a, share):
    return (a + times(share * np.sqrt(inner(a, a) / 3), IDENTITY)) / (1 + share)


def whitened(a, metric):
    undo = np.linalg.inv(np.linalg.cholesky(metric))
    return undo @ a @ undo.swapaxes(-1, -2)


def shifted(values, offset):
    """Return the value at this offset from each voxel, and zero beyond the border."""
    padding = [(abs(k), abs(k)) for k in offset] + [(0, 0)] * (values.ndim - len(offset))
    window = tuple(slice(abs(k) + k, abs(k) + k + n) for k, n in zip(offset, values.shape, strict=False))
    return np.pad(values, padding)[window]


class Filter:
    """`correlation` is (axes, lags from 0), and `steps` and `nearness` have one number for each axis."""

    def __init__(self, tensors, correlation, steps, nearness, share_gain):
        self.share_gain = share_gain
        self.is_data = tensors.any(axis=(-1, -2))
        self.tensors = tensors
        self.correlation, self.steps, self.nearness = correlation, np.array(steps), np.array(nearness)
        self.axes = self.is_data.ndim
        self.radius = {1: 13, 2: 2, 3: 1}[self.axes]
        self.patch = self.box(self.radius) * self.steps

    def box(self, radius):
        return np.array(list(itertools.product(*(range(-r, r + 1) for r in np.broadcast_to(radius, self.axes)))))

    def comparable(self, offset):
        own = trace(self.tensors)
        other = shifted(own, offset)
        return (own < C.size_ratio * other) & (other < C.size_ratio * own)

    def safe(self, tensors):
        """Put the identity where there is no data, so that it can be inverted."""
        return np.where(self.is_data[..., None, None], tensors, IDENTITY)

    def patch_sum(self, values):
        return sum(shifted(np.where(self.is_data, values, 0), offset) for offset in self.patch)

    def region_sum(self, patch_sums):
        offsets = self.box(1) * self.steps * (self.radius + 1)
        return sum(shifted(np.where(self.is_data, patch_sums, 0), offset) for offset in offsets)

    def covariance_of_noise(self, offsets):
        """Between the voxels at these offsets."""
        lags = np.abs(offsets[:, None] - offsets)
        table = np.pad(self.correlation, ((0, 0), (0, lags.max())))
        return table[np.arange(self.axes), lags].prod(axis=-1)

    def local_mean(self):
        """Return the mean, and the shares of the noise's variance that are in it and in the details."""
        offsets = self.box(self.steps)
        sigmas = C.mean_sigma * np.sqrt(self.nearness) * (1 + C.widening * self.correlation[:, 1].clip(0) ** 2)
        kernel = np.exp(-0.5 * ((offsets / sigmas) ** 2).sum(axis=1))
        kernel /= kernel.sum()
        weights = [k * self.comparable(offset) for k, offset in zip(kernel, offsets, strict=True)]
        total = sum(times(w, shifted(self.tensors, offset)) for w, offset in zip(weights, offsets, strict=True))
        covariance, high_pass = self.covariance_of_noise(offsets), ~offsets.any(axis=1) - kernel
        mean = self.safe(times(1 / sum(weights), total))
        return mean, kernel @ covariance @ kernel, high_pass @ covariance @ high_pass

    def finest_band(self, mean):
        """Return the band at the scale of the noise itself, and the share of its taps that are data."""
        radius = {1: 3, 2: 2, 3: 1}[self.axes]
        profile = np.array([(-1) ** k * math.comb(2 * radius, k) for k in range(2 * radius + 1)])
        kernel = profile[self.box(radius) + radius].prod(axis=1)
        offsets = self.box(radius) * self.steps
        weights = np.array([k * self.comparable(offset) for k, offset in zip(kernel, offsets, strict=True)])
        band = sum(times(w, shifted(self.tensors, at) - mean) for w, at in zip(weights, offsets, strict=True))
        gain = 1.0
        for along in np.diag(self.steps):
            covariance = self.covariance_of_noise(np.arange(len(profile))[:, None] * along)
            gain *= max(profile @ covariance @ profile / (profile @ profile), C.least_band_gain)
        band = times(1 / np.sqrt(gain * (weights**2).sum(axis=0)), band)
        return self.safe(band), np.abs(weights).sum(axis=0) / np.abs(kernel).sum()

    def noise(self, mean, detail_gain):
        """Return the noise's variance near each voxel, and its share of the details' variance."""
        metric = rounded(mean, C.rounding)
        band, completeness = self.finest_band(mean)
        shape = deviatoric(whitened(band, metric))
        detail = whitened(self.tensors - mean, metric)
        weight = completeness**C.completeness_power
        log_band = np.log(inner(shape, shape) / 5 + 1e-14) + np.log(5 / 2) - digamma(5 / 2)
        patch_weight = self.patch_sum(weight)
        log_detail = np.log(self.patch_sum(weight * inner(detail, detail) / 6 / detail_gain) / patch_weight + 1e-14)
        evidence = self.region_sum(patch_weight)
        band_variance = np.exp(self.region_sum(self.patch_sum(weight * log_band)) / evidence)
        detail_variance = np.exp(self.region_sum(patch_weight * log_detail) / evidence)
        variance = np.minimum(band_variance, detail_variance)
        share = variance / detail_variance * evidence / (evidence + C.least_evidence)
        return np.where(self.is_data, variance, 0), np.where(self.is_data, share, 0)

    def wiener(self, mean, variance, share, detail_gain):
        """Return the part of each detail that is noise, and the variance that the covariance allows it."""
        rows, columns = np.triu_indices(3)
        details = times(self.is_data, self.tensors - mean)[..., rows, columns]
        products = details[..., :, None] * details[..., None, :]
        count = sum(self.comparable(offset) for offset in self.patch)
        covariance = sum(times(self.comparable(offset) / count, shifted(products, offset)) for offset in self.patch)
        metric = rounded(mean, C.rounding)
        pairs = np.einsum("...ik,...jl->...ijkl", metric, metric)
        even = (pairs + pairs.swapaxes(-1, -2))[..., rows, columns, :, :][..., rows, columns] / 2
        covariance = covariance + times(1e-5 * trace(covariance) / trace(even), even)
        covariance[~(trace(covariance) > 1e-30)] = 1e-30 * np.eye(6)  # A voxel with no comparable neighbor.
        harmonic_mean = 6 / trace(np.linalg.solve(covariance, even))
        variance = np.minimum(variance, C.harmonic_bound * harmonic_mean / detail_gain)
        gained = np.clip(self.share_gain * share, 0, np.maximum(share, C.most_gained_share))
        noise = times(C.strength * gained**2 * variance * detail_gain, even)
        removed = (noise @ np.linalg.solve(covariance + noise, details[..., None]))[..., 0]
        return removed[..., [[0, 1, 2], [1, 3, 4], [2, 4, 5]]], variance

    def with_lesions(self, removed, mean, variance):
        result = self.safe(self.tensors - removed)
        metric = rounded(mean, C.rounding)
        deviation = np.sqrt(variance * inner(metric, metric))
        threshold = np.minimum(C.lesion_threshold * deviation, C.lesion_contrast * trace(result))
        kept = trace(removed) ** 4 / (trace(removed) ** 4 + threshold**4)
        return self.safe(times(1 + kept * trace(removed) / trace(result), result))

    def neighbors(self, result, variance, spacing, limit):
        """Yield each neighbor's offset, its weight, and how similar it is."""
        metric = rounded(result, C.distance_rounding)
        for offset in self.patch[self.patch.any(axis=1)] * spacing:
            other = shifted(result, offset)
            difference = whitened(other - result, metric)
            distance = inner(difference, difference) * (2 * trace(result) / trace(result + other)) ** 2
            similarity = np.maximum(1 - distance / (6 * limit * (variance + shifted(variance, offset))), 0)
            weight = np.exp(-0.5 * (1 / self.nearness - 1)[offset != 0].sum()) * shifted(self.is_data, offset)
            yield offset, weight, np.nan_to_num(similarity)

    def flatness(self, result, variance, mean_gain):
        agreeing = present = 0
        for offset, weight, similarity in self.neighbors(result, variance, 3, C.agreement_limit * np.sqrt(mean_gain)):
            if np.count_nonzero(offset) == 1:
                agreeing, present = agreeing + weight * similarity, present + weight
        agreement = self.region_sum(self.patch_sum(agreeing)) / self.region_sum(self.patch_sum(present))
        return np.interp(np.nan_to_num(agreement), [C.least_agreement, C.full_agreement], [0, 1])

    def lost_anisotropy(self, result, share):
        before, after = (times(1 / trace(self.tensors), deviatoric(each)) for each in (self.tensors, result))
        sums = [self.region_sum(self.patch_sum(inner(each, after))) for each in (before, after)]
        ratio = np.clip(sums[0] / sums[1], C.least_anisotropy_ratio, C.most_anisotropy_ratio)
        significance = inner(after, after) / (inner(after, after) + C.faint_anisotropy**2 / 3)
        return times(significance * (ratio ** (1 - C.noise_discount * share) - 1), deviatoric(result))

    def averaged(self, result, variance, spacing):
        total, weights = result, 1.0
        for offset, weight, similarity in self.neighbors(result, variance, spacing, C.averaging_limit):
            total = total + times(weight * similarity, shifted(result, offset))
            weights = weights + weight * similarity
        return times(1 / weights, total)

    @np.errstate(divide="ignore", invalid="ignore")  # Only where there is no data.
    def run(self):
        mean, mean_gain, detail_gain = self.local_mean()
        variance, share = self.noise(mean, detail_gain)
        removed, variance = self.wiener(mean, variance, share, detail_gain)
        result = self.with_lesions(removed, mean, variance)
        flatness = self.flatness(result, variance, mean_gain)
        result = self.safe(result + times(1 - flatness, self.lost_anisotropy(result, share)))
        for spacing in 3, 2, 1:
            result = self.safe(result + times(flatness, self.averaged(result, variance, spacing) - result))
        return times(self.is_data, result)
