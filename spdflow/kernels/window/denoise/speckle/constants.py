"""The constants of the default filter for speckle."""

import math
from typing import NamedTuple


class Constants(NamedTuple):
    """Those marked "fitted" were searched together for the least error on the scenes of benchmarks/sentinel.py.

    The search used other seeds than that script reports, and held the flat scenes, the slicks and the quad-pol fields
    of benchmarks/accuracy.py to their bounds. A "variance" is speckle's relative one: one over the looks.
    """

    # How far the filter reaches.
    most_passes: int = 7  # Of the averages. With these two, a volume or a line takes as many as suit it.
    most_levels: int = 4  # Of the wavelets. The fourth takes 0.01 dB off the error on land.
    has_lines: bool = True

    # Measuring the noise.
    texture_factor: float = 1.15  # A channel's texture over the part that it shares. OPERA's land has 1.2 to 1.5.
    growth_factor: float = 2.2  # Texture over the growth of the contrasts from one lag to twice that.
    least_speckle: float = 0.5  # The share of a channel's variation that is speckle, however much it shares.
    most_variance: float = 1.5  # Powers less their thermal noise can vary without bound. This is a third of a look.
    scene_share: float = 0.005  # The scene's own figure counts for this share of a full window's pairs.
    floor_over_depth: float = 2.5
    few_negatives: float = 0.02
    least_power: float = 0.08

    # What counts as data.
    zero_variance: float = 0.3  # Speckle that varies less than this, at over three looks, does not reach zero.
    target_contrast: float = 2.2  # A point target over the brightest pixel round it. Fitted to Flevoland's peaks.
    target_deviations: float = 6.0  # And over their mean, 1 + 6σ + 12σ²: gamma speckle's quantile at 1e-8.
    target_tail: float = 20.0

    # The averages. All are fitted.
    limit: float = 6.8  # A neighbor has no weight from a χ² of this,
    limit_per_freedom: float = 0.55  # and this for each degree of freedom.
    limit_growth: float = 1.15  # From one pass to the next.
    dark_allowance: float = 7.0  # The limit is so many times higher again for a pixel that is alone and the darker.
    local_load: float = 0.35  # The test adds this much of the local mean for each unit of variance, so no hole stays.
    least_level: float = 0.3
    rank_load: float = 0.36  # To a matrix of few looks it adds this much of its mean eigenvalue,
    least_load: float = 0.01  # and to any matrix this much.
    few_looks: float = 2.5  # Looks count as few below so many for each channel.
    corner_weight: float = 1.4  # A corner shares fewer samples with the center than a side does.
    first_gain: float = 0.86  # The gain in looks, as a power of what equal weights would give: in the first pass,
    later_gain: float = 1.16  # and in the others.

    # The wavelets. All are fitted.
    offset: float = 0.75  # They work on log(offset + (1 − offset) ratio), which has no long dark tail.
    variance_bend: float = 0.16  # That has a variance of σ²/(1 + bend σ²), once scaled to a slope of 1.
    noise_factor: float = 1.22  # The noise that is taken off a band's energy, over the measured.
    absorbed: float = 34.0  # Less so many times the share of the speckle that the averages left in their estimate.
    shared_noise: float = 0.025  # The same, for the energy that the channels share.
    level_shift: float = 0.577  # The log falls by this share of the variance given back, which keeps the mean power.
    darkest: float = 0.1  # The least factor that the wavelets apply.

    # The lines. All are fitted.
    brightest: float = 3.57  # The most that one pixel's ratio counts for, so that it cannot pass for a line.
    line_threshold: float = 4.1  # A line counts from so many standard errors,
    line_ramp: float = 2.0  # and in full from so many more.
    hint_weight: float = 0.9  # What the wavelets gave back at the pixel adds to that evidence with this weight,
    most_hint: float = 1.0  # by up to so many standard errors.

    # A stack's lasting image.
    least_half: float = 0.2
    event_spreads: float = 5.0  # A date counts half if its level is so many usual distances from the median,
    least_event: float = 4.0  # and at least so many dB.
    passing_contrast: float = 10.0  # A pixel so much brighter than its level, such as a ship's, does not last,
    over_darkest: float = 1.25  # unless it is bright on all dates. The fourth root of a mean over its dates' least.
    loss_gain: float = 2.0
    least_loss: float = 0.5
    loss_errors: float = 2.5
    point_evidence: float = 5.0
    least_new_speckle: float = 0.02  # Dates that differ by less than this share of a pixel's variation are copies.


CONSTANTS = Constants()

# What differs in a stack, as fitted on the stacks of benchmarks/sentinel.py. The reach is less, since the two add up.
FOR_LASTING = CONSTANTS._replace(
    most_passes=5, most_levels=3, has_lines=False, limit=15.0, noise_factor=1.4, absorbed=15.0
)
FOR_RATIOS = CONSTANTS._replace(
    most_levels=2, limit=8.0, limit_growth=1.2, noise_factor=1.5, shared_noise=0.3, line_threshold=4.0
)
FOR_EDGES = FOR_RATIOS._replace(limit=0.0, limit_per_freedom=4.5, limit_growth=1.3, target_contrast=math.inf)
