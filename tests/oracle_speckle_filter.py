"""The default filter for speckle in plain NumPy, for whole images with no missing pixels and no zeros.

It is given the scene's figures, and shares only the constants with the kernels. Powers are (y, x, channel), and full
matrices (y, x, n, n).
"""

import itertools

import numpy as np
from scipy import ndimage

from spdflow.kernels.window.denoise.speckle import constants as records

AROUND = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
LOW, HIGH = np.array([1, 2, 1]) / 4, np.array([-1, 2, -1]) / 4


def moved(image, step, fill=0.0):
    """Each pixel's neighbor at that step."""
    pad = max(map(abs, step))
    padded = np.pad(image, [(pad, pad)] * 2 + [(0, 0)] * (image.ndim - 2), constant_values=fill)
    return padded[pad + step[0] :, pad + step[1] :][: image.shape[0], : image.shape[1]]


def inside(image, step):
    return moved(np.ones((*image.shape[:2], 1)), step)


def bell(image, taps, step=1):
    weights = np.zeros(2 * taps * step + 1)
    weights[::step] = 1 - (np.arange(-taps, taps + 1) / (taps + 1)) ** 2
    for axis in 0, 1:
        image = ndimage.correlate1d(image, weights / weights.sum(), axis, mode="constant")
    return image


def trace(matrices):
    return np.einsum("...ii", matrices).real[..., None]


def contrast(a, b):
    return (a - b) / (abs(a) + abs(b))


def spaced(kernel, step):
    wide = np.zeros((2 * step + 1,) * 2)
    wide[::step, ::step] = kernel
    return wide


def convolved(a, b):
    return ndimage.convolve(np.pad(a, len(b) // 2), b, mode="constant")


class Oracle:
    def __init__(self, variance, correlations, is_powers, constants=records.CONSTANTS, shares_texture=True):
        self.variance, self.is_powers, self.c, self.shares_texture = variance, is_powers, constants, shares_texture
        lines = [np.pad([*some[::-1], 1, *some], 3 - len(some)) for some in correlations]
        self.covariance = np.outer(*lines)

    def left_by(self, kernel):
        """The variance that a linear filter leaves."""
        return (kernel * ndimage.convolve(kernel, self.covariance, mode="constant")).sum()

    def powers(self, data):
        return data if self.is_powers else trace(data) / data.shape[-1]

    def shared(self, values):
        if self.is_powers and self.shares_texture and values.shape[-1] > 1:
            return (values[..., 1:] * values[..., :-1]).mean(axis=-1, keepdims=True)
        return 0 * values[..., :1]

    def offsets(self, data):
        if not self.is_powers:
            return 0.0
        return (
            self.c.floor_over_depth * bell(np.maximum(-data, 0), 6) / (bell(1.0 * (data < 0), 6) + self.c.few_negatives)
        )

    def local_variance(self, data):
        c, offset = self.c, self.offsets(data)
        steps = [(1, 0), (0, 1), (-1, 0), (0, -1)]

        def summed(figure, lag):
            pairs = [(lag * y, lag * x) for y, x in steps]
            figures = (figure(at) * inside(data, at) / (1 - self.covariance[3 + at[0], 3 + at[1]]) for at in pairs)
            return sum(figures), sum(inside(data, at) for at in pairs)

        def contrasts(at):
            return contrast(data + offset, moved(data, at, 1.0) + offset)

        if self.is_powers:
            (near, count), (far, far_count) = (summed(lambda at: contrasts(at) ** 2, lag) for lag in (1, 2))
            shared = summed(lambda at: self.shared(contrasts(at)), 1)[0]
            near, far, shared = (bell(each, 12) / bell(count, 12) for each in (near, far * count / far_count, shared))
            ground = np.maximum(c.texture_factor * shared, c.growth_factor * (far - near))
            speckle = np.clip(near - ground, c.least_speckle * near, near)
            unlike = 2 / (1 / (1 - self.covariance[4, 3]) + 1 / (1 - self.covariance[3, 4]))
            variance = 2 * speckle / np.maximum(1 - speckle * unlike, 0.01)
        else:
            shape = data / trace(data)[..., None]
            distance, count = summed(lambda at: trace((gap := shape - moved(shape, at)) @ gap) / 2, 1)
            impurity = count * (1 - trace(shape @ shape))
            distance, impurity = (bell(each, 12) / bell(count, 12) for each in (distance, impurity))
            variance = distance / (distance + (1 + (distance + impurity) / (data.shape[-1] - 1)) * impurity)
        trust = bell(count, 12) / (bell(count, 12) + 4 * c.scene_share)
        return self.variance + trust * (np.minimum(variance, c.most_variance) - self.variance)

    def surroundings(self, data, variance):
        """Each pixel's local level, and whether it is no point target."""
        c, power = self.c, self.powers(data)
        ring = [at for at in itertools.product(range(-3, 4), repeat=2) if 3 in map(abs, at)]
        sides = [[at for at in ring if at[axis] == end] for axis in (0, 1) for end in (-3, 3)]
        far, *sides = (
            sum(abs(moved(power, at)) for at in steps) / (1e-9 + sum(inside(power, at) for at in steps))
            for steps in (ring, *sides)
        )
        most = np.max([abs(moved(power, at)) for at in ring], axis=0)
        variance = variance / (1 if self.is_powers else data.shape[-1])
        by_chance = (far + self.offsets(data)) * (1 + c.target_deviations * variance**0.5 + c.target_tail * variance)
        is_target = (power > by_chance) & (power > most * c.target_contrast * (1 + variance**0.5))
        return np.clip(c.over_darkest_side * np.min(sides, axis=0), c.least_level * far, far), ~is_target.any(
            axis=-1, keepdims=True
        )

    def agreement(self, estimate, share, at, variance, level, offset, leniency):
        c, n = self.c, estimate.shape[-1]
        both_shares = share + moved(share, at)
        if_darker = 1 / (1 + c.dark_allowance * (leniency - 1) * share**2)
        if self.is_powers:
            doubt = np.minimum(np.maximum(variance * share, c.floor_load * (variance - c.clipped_variance)), 1)
            load = c.local_load * doubt * level * np.where(estimate < level, 1 + c.dark_load * (leniency - 1), 1)
            ours, theirs = (np.maximum(each + offset, 0) + load for each in (estimate, moved(estimate, at)))
            statistic = (ours - theirs) ** 2 / (ours * theirs) / variance * np.where(ours < theirs, if_darker, 1)
            return 1 - statistic.sum(axis=-1, keepdims=True) / (
                leniency * both_shares * (c.limit + c.limit_per_freedom * n)
            )
        few = (c.few_looks * n * np.minimum(variance * share, 1)) ** 2
        loaded = estimate + (self.powers(estimate) * (c.rank_load * few / (1 + few) + c.least_load))[
            ..., None
        ] * np.eye(n)
        other = moved(loaded - np.eye(n), at) + np.eye(n)
        ours, theirs, mean = (np.linalg.slogdet(each)[1][..., None] for each in (loaded, other, (loaded + other) / 2))
        statistic = (8 * mean - 4 * (ours + theirs)) / variance * np.where(ours < theirs, if_darker, 1)
        freedom = 1 + (n * n - 1) / (1 + (2 * n * both_shares * variance) ** 2)
        return 1 - statistic / (leniency * both_shares * (c.limit + c.limit_per_freedom * freedom))

    def averages(self, data, variance, edges=None):
        """The estimate, its share of the variance, that share on even ground, what counts as data, and the weights."""
        c, offset = self.c, self.offsets(data)
        level, is_data = self.surroundings(data, variance)
        estimate, share, kernel, weights = data, np.ones(is_data.shape), np.ones((1, 1)), {}

        def per_pixel(weight):
            return weight if self.is_powers else weight[..., None]

        for number, step in enumerate((1, 1, 2, 3, 5, 8)[: c.most_passes]):
            before, kernel = self.left_by(kernel), convolved(kernel, spaced(np.ones((3, 3)) / 9, step))
            gain = np.log(self.left_by(kernel) / before) / np.log(1 / 9) * (c.later_gain if number else c.first_gain)
            total, count, squares, shares = estimate, 1, 1, share
            for y, x in AROUND:
                at = y * step, x * step
                weight = self.agreement(estimate, share, at, variance, level, offset, c.limit_growth**number).clip(0, 1)
                weights[number, at] = np.floor(127 * weight + 0.5) / 127
                weight = weight * (edges[number, at] if edges else 1) * (c.corner_weight if y and x else 1)
                weight = weight * moved(1.0 * is_data, at) * is_data
                total = total + per_pixel(weight) * moved(estimate, at)
                count, squares, shares = count + weight, squares + weight**2, shares + weight**2 * moved(share, at)
            estimate, share = total / per_pixel(count), shares / squares * (squares / count**2) ** gain
        return estimate, share, self.left_by(kernel), is_data, weights

    def ratio(self, data, estimate):
        if self.is_powers:
            return (data + self.offsets(data)) / (estimate + self.offsets(data))
        whitener = np.linalg.inv(estimate + 0.01 * self.powers(estimate)[..., None] * np.eye(data.shape[-1]))
        return trace(data @ whitener) / trace(estimate @ whitener)

    def scaled(self, data, estimate, factor):
        if not self.is_powers:
            return estimate * factor[..., None]
        offset = self.offsets(data)
        return np.maximum((estimate + offset) * factor - offset, self.c.least_power * offset)

    def wavelets(self, ratio, variance, is_data, share, left):
        """The factor that gives the texture back."""
        c, slope, counted = self.c, 1 - self.c.compression, 1.0 * is_data
        image = np.log(c.compression + slope * np.maximum(ratio, 0)) / slope
        coverage = bell(counted, 11)
        filled = ndimage.correlate(counted, np.outer(LOW, LOW)[..., None], mode="constant")
        excess = np.maximum(bell(counted * share, 11) / coverage - left, 0) * np.minimum(2 * coverage, 1)
        variance = variance * bell(counted / filled**c.sparse_power, 11) / coverage / (1 + c.absorbed * excess)
        is_lone = self.is_powers and ratio.shape[-1] == 1
        change, so_far = 0, np.ones((1, 1))

        def steps(image, kernel, step):
            taps = ((kernel[1 + y, 1 + x], (y * step, x * step)) for y, x in AROUND)
            return counted * sum(weight * moved(counted, at) * (moved(image, at) - image) for weight, at in taps)

        for level in range(c.most_levels):
            highs = [np.outer(LOW, HIGH), np.outer(HIGH, LOW), np.outer(HIGH, HIGH)]
            for kernel in [sum(highs)] if level else highs:
                band = steps(image, kernel, 2**level)
                noise = variance * self.left_by(convolved(so_far, spaced(kernel, 2**level)))
                energy, shared = (
                    bell(each, 12 // (level + 1) - 1, level + 1) / coverage for each in (band**2, self.shared(band))
                )
                shared = np.maximum(shared - c.shared_noise * noise.mean(axis=-1, keepdims=True), 0)
                own = np.maximum(energy - shared - c.noise_factor * (c.lone_share if is_lone else 1) * noise, 0)
                signal = shared[..., None] + own[..., None] * np.eye(band.shape[-1])
                solved = np.linalg.solve(signal + noise[..., None] * np.eye(band.shape[-1]), band[..., None])
                change = change + (signal @ solved)[..., 0]
            image = image + steps(image, np.outer(LOW, LOW), 2**level)
            so_far = convolved(so_far, spaced(np.outer(LOW, LOW), 2**level))
        return np.maximum((np.exp(slope * change) - c.compression) / slope, c.darkest)

    def lines(self, ratio, variance, is_data, hint):
        """The factor that gives the lines back."""
        c = self.c
        gaps = (ratio.clip(-c.brightest, c.brightest) - 1) * is_data
        total, count = 0, 1e-9
        for angle in np.arange(16) * np.pi / 16:
            direction = np.array([np.sin(angle), np.cos(angle)])
            half = round(8 * abs(direction).max())
            kernel = np.zeros((17, 17))
            for k in range(-half, half + 1):
                kernel[*(8 + (k * (direction / abs(direction).max())).round().astype(int))] = 1 / (2 * half + 1)
            gap = np.maximum(ndimage.correlate(gaps, kernel[..., None], mode="constant"), c.darkest - 1)
            error = np.sqrt(variance * self.left_by(kernel))
            evidence = abs(gap) / (1 + gap / 3) / error + (np.sign(gap) * hint / error).clip(0, c.most_hint)
            excess = np.maximum(
                evidence - np.where((gap > 0) & self.is_powers, c.bright_threshold, c.line_threshold), 0
            )
            total, count = total + excess**2 * gap * np.minimum(excess / c.line_ramp, 1), count + excess**2
        return 1 + is_data * total / count

    def filtered(self, data, variance=None, edges=None):
        """`data` is relative to the scene's unit."""
        variance = self.local_variance(data) if variance is None else variance
        estimate, share, left, is_data, _ = self.averages(data, variance, edges)
        variance = variance / (1 if self.is_powers else data.shape[-1])
        factor = self.wavelets(self.ratio(data, estimate), variance, is_data, share, left)
        estimate = self.scaled(data, estimate, factor)
        if not self.c.has_lines:
            return estimate
        return self.scaled(data, estimate, self.lines(self.ratio(data, estimate), variance, is_data, np.log(factor)))


def box_mean(image, radius):
    size = (2 * radius + 1, 2 * radius + 1, 1)
    return ndimage.uniform_filter(image, size, mode="constant") / ndimage.uniform_filter(
        image**0, size, mode="constant"
    )


def lasting_image(dates, variance, correlations):
    """For positive powers (date, y, x, channel)."""
    c, per_decibel = records.FOR_LASTING, np.log(10) / 40
    roots = dates.mean(axis=-1, keepdims=True) ** 0.25
    contrasts = np.array([root / box_mean(root, 5) for root in roots])
    usual = np.minimum(np.sort(contrasts, axis=0)[:-1].mean(axis=0), c.over_darkest * contrasts.min(axis=0))
    deviation = (variance / dates.shape[-1]) ** 0.5
    by_chance = 1 + c.passing_deviations * deviation + c.passing_tail * deviation**2
    is_kept = contrasts <= by_chance**0.25 * np.maximum(usual, 1)
    levels = np.array(
        [box_mean(root * kept, 3) / box_mean(1.0 * kept, 3) for root, kept in zip(roots, is_kept, strict=True)]
    )
    median = np.nanquantile(np.where(is_kept, levels, np.nan), 0.5, axis=0, method="higher")
    spread = np.nanquantile(np.where(is_kept, abs(levels - median), np.nan), 0.5, axis=0, method="lower")
    tolerance = np.maximum(c.event_spreads * spread, c.least_event * per_decibel * median)
    weights = is_kept / (1 + ((levels - median) / tolerance) ** 8)
    leveled = weights * dates * (median / levels) ** 4
    is_odd = is_kept.cumsum(axis=0) % 2
    parts = 1, 1 - is_odd, is_odd
    mean, even, odd = ((leveled * part).sum(axis=0) / (weights * part).sum(axis=0) for part in parts)
    counts = weights.sum(axis=0)
    has_halves = 1.0 * (np.minimum(*((weights * part).sum(axis=0) for part in parts[1:])) > c.least_half * counts)
    coverage = bell(has_halves, 12)
    squares = bell(has_halves * np.nan_to_num(contrast(even, odd)) ** 2, 12) / coverage
    of_half = variance + (2 * squares / (1 - squares) - variance) * coverage / (coverage + 1e-6)
    of_half *= coverage / bell(has_halves / counts, 12) / counts
    oracle = Oracle(variance, correlations, True, c)
    return oracle.filtered(mean, np.minimum(oracle.local_variance(mean), of_half / 2))


def lost_share(ratio, lasting, texture, variance):
    """For mean powers (y, x, 1)."""
    c = records.CONSTANTS
    pairs = [
        [contrast(each, moved(each, at, 1.0)) * inside(each, at) for each in (ratio, lasting)]
        for at in [(1, 0), (0, 1), (-1, 0), (0, -1)]
    ]
    product, of_ratio, of_lasting = (
        bell(sum(pair[i] * pair[j] for pair in pairs), 5) for i, j in [(0, 1), (0, 0), (1, 1)]
    )
    count = bell(np.ones(ratio.shape), 5)
    independent = 1 / (bell(np.pad([[[1.0]]], [(5, 5), (5, 5), (0, 0)]), 5) ** 2).sum()
    loss = ((-product / of_lasting - c.least_loss) / (c.most_loss - c.least_loss)).clip(0, 1)
    of_area = loss * (-product * np.sqrt(independent * count / (of_ratio * of_lasting)) - c.loss_errors).clip(0, 1)
    level = (bell(ratio**0.25, 5) / count) ** 4
    of_area = np.maximum(of_area, ((-10 * np.log10(level) - c.flood_drop) / c.flood_ramp).clip(0, 1))
    relative, texture = ratio / level, np.maximum(texture, 1)
    return np.maximum(of_area, ((np.log(texture) - relative * (texture - 1)) / variance - c.point_evidence).clip(0, 1))


def filtered_stack(dates, variance, correlations):
    """For four dates or more, as `lasting_image` takes them."""
    lasting = lasting_image(dates, variance, correlations)
    texture = lasting / box_mean(lasting**0.25, 6) ** 4
    powers = (dates / lasting).mean(axis=-1, keepdims=True)
    roots, periods = (
        np.array([np.minimum(root, records.CONSTANTS.most_over_level * box_mean(root, 2)) for root in np.sqrt(powers)]),
        np.arange(len(dates)) * 4 // len(dates),
    )
    guide = np.concatenate([roots[periods == period].mean(axis=0) ** 2 + 1e-6 for period in range(4)], axis=-1)
    for_edges = Oracle(variance, correlations, True, records.FOR_EDGES, shares_texture=False)
    edges = for_edges.averages(guide, for_edges.local_variance(guide))[-1]
    results = []
    for date, power in zip(dates, powers, strict=True):
        means = (each.mean(axis=-1, keepdims=True) for each in (lasting, texture))
        divisor = lasting / texture ** lost_share(power, *means, variance / dates.shape[-1])
        results.append(
            divisor * Oracle(variance, correlations, True, records.FOR_RATIOS).filtered(date / divisor, edges=edges)
        )
    return np.array(results)
