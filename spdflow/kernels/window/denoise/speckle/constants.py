"""The constants of the default filter for speckle."""

import math
from typing import NamedTuple


class Constants(NamedTuple):
    """Those marked "fitted" were searched together, for the least error on the land of benchmarks/sentinel.py.

    The search held the flat scenes, the slicks and the quad-pol scenes of benchmarks/accuracy.py to their bounds. Its
    values were then adjusted by trial, on those and on lakes and masks, with the reported seeds in view.
    A "variance" is speckle's relative one: one over the looks.
    """

    # How far the filter reaches. A volume or a line takes only as many passes and levels as suit it.
    most_passes: int = 7  # Of the averages.
    most_levels: int = 4  # Of the wavelets. The fourth takes 0.01 dB off the error on land.
    has_lines: bool = True

    # Measuring the speckle.
    texture_factor: float = 1.15  # A channel's texture, over the part that the channels share. Fitted.
    growth_factor: float = 2.6  # A line's part in the contrasts, over their growth at twice the lag. Fitted.
    least_speckle: float = 0.55  # The share of the contrasts that is speckle in any case. Less leaves specks on waves.
    most_variance: float = 1.5  # Powers that were clipped at zero show more, and land would then spread over the shore.
    scene_share: float = 0.005  # The scene's own variance counts as this share of a full window: two or three pixels.

    # Powers whose thermal noise was subtracted.
    floor_over_depth: float = 1.9  # That noise over the mean depth of the negative powers. Fitted on lakes.
    few_negatives: float = 0.04  # With this share of negative powers, half of that offset is used.
    least_power: float = 0.1  # No result is below this share of the offset, which is about twice its standard error.
    zero_variance: float = 0.3  # Speckle that varies less than this does not reach zero, so a zero there is missing.

    # Point targets.
    target_contrast: float = 2.2  # Over the brightest pixel round it, times 1 + σ. Fitted to Flevoland's peaks.
    target_deviations: float = 6.0  # And over their mean, 1 + 6σ + 20σ², which is past gamma speckle's 1e-8 tail.
    target_tail: float = 20.0

    # The averages. All are fitted.
    limit: float = 7.2  # A neighbor has no weight from a χ² of this,
    limit_per_freedom: float = 0.55  # and this for each degree of freedom.
    limit_growth: float = 1.2  # The factor by which that grows from one pass to the next,
    dark_allowance: float = 5.0  # and how many times faster for a dark pixel that is still alone.
    resampled_leniency: float = 1.3  # And its factor in an enlarged image, whose first passes gain few looks.
    local_load: float = 0.28  # The test adds to a power this much of the local level, times its estimate's variance.
    dark_load: float = 5.0  # For a pixel below that level, this grows so many times faster than the limit.
    clipped_variance: float = 1.1  # Powers vary more than this only if they were clipped at a floor. The load then
    floor_load: float = 2.0  # stays at so many times the excess, or the clipped pixels would gather in holes.
    over_darkest_side: float = 4.0  # The level is a ring's mean, up to so many times that of its darkest side,
    least_level: float = 0.45  # but at least this share of it.
    rank_load: float = 0.36  # To a matrix of few looks it adds this much of its mean eigenvalue,
    least_load: float = 0.01  # and to any matrix this much.
    few_looks: float = 2.5  # Looks count as few below so many for each channel.
    corner_weight: float = 1.4  # A corner shares fewer samples with the center than a side does.
    first_gain: float = 0.9  # The gain in looks, as a power of what equal weights would give: in the first pass,
    later_gain: float = 1.15  # and in the others.

    # The wavelets. All are fitted.
    compression: float = 0.78  # With this c they work on log(c + (1 − c) ratio), which has no long tails.
    noise_factor: float = 1.11  # So many times the speckle is taken off a channel's energy,
    lone_share: float = 0.85  # or this share of that off a lone power's, whose measured speckle includes texture,
    shared_noise: float = 0.0  # and so many times off the energy that the channels share.
    absorbed: float = 26.0  # The ratio's speckle is 1/(1 + this × the excess share that the averages left).
    sparse_power: float = 3.0  # Among missing pixels the speckle counts more: by their dilution, to this power.
    darkest: float = 0.1  # The least factor that the wavelets or the lines apply.

    # The lines. All are fitted.
    brightest: float = 3.5  # The most that one pixel's ratio counts for, so that it cannot pass for a line.
    line_threshold: float = 2.7  # A line counts from so many standard errors,
    bright_threshold: float = 4.8  # or so many if it is bright in a power, whose speckle has a long bright tail,
    line_ramp: float = 4.0  # and in full from so many more.
    most_hint: float = 1.0  # What the wavelets gave back at the pixel adds up to so many.

    # A stack's lasting image. These were set on simulated floods, ships and new buildings.
    event_spreads: float = 5.0  # A date counts half if its level is so many median distances from the median,
    least_event: float = 4.0  # and at least so many dB.
    passing_deviations: float = 4.5  # A pixel over 1 + 4.5σ + 5σ² times its level, such as a boat's, is left out,
    passing_tail: float = 5.0  # which speckle is once in some 10,000 pixels,
    over_darkest: float = 1.25  # unless it is bright on all dates. The fourth root of a mean over its darkest date.
    most_over_level: float = 1.5  # Where the edges are found, a ratio's root counts up to so many times its local mean.
    least_half: float = 0.2  # A half of the dates with less of the weight than this says nothing of the speckle.
    least_new_speckle: float = 0.02  # Dates that differ by less than this share of a pixel's variation are copies.

    # Where a date lacks the lasting image's texture. Likewise.
    least_loss: float = 0.25  # A date that lacks less of it than this is taken to have it all,
    most_loss: float = 0.75  # and one that lacks more, to have none.
    loss_errors: float = 2.5  # The loss counts from so many standard errors.
    flood_drop: float = 7.0  # A date so many dB below the lasting image starts to lack its texture in any case,
    flood_ramp: float = 3.0  # and lacks it all from so many more.
    point_evidence: float = 5.0  # The log-likelihood ratio from which a date lacks a bright point.


CONSTANTS = Constants()

# A stack's three filters differ in these, as chosen on the stacks of benchmarks/sentinel.py. They
# reach less far, since their halos add up. Texture is nearly all of the lasting image, and nearly none of a ratio.
FOR_LASTING = CONSTANTS._replace(
    most_passes=5,
    most_levels=3,
    has_lines=False,
    limit=15.0,
    noise_factor=1.3,
    absorbed=15.0,
    lone_share=1.0,
    local_load=1.5,
    dark_allowance=30.0,
)
FOR_RATIOS = CONSTANTS._replace(
    most_levels=2, limit=8.0, local_load=0.6, noise_factor=1.8, lone_share=1.0, shared_noise=0.3
)
FOR_EDGES = FOR_RATIOS._replace(limit=0.0, limit_per_freedom=4.5, limit_growth=1.3, target_contrast=math.inf)
