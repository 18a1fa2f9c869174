"""The constants of the local test for change."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Those with no other source were set by trial on the stacks of benchmarks/changes.py."""

    # Powers at the noise floor. A dip is a power under a share of what its pixel and its neighbors have.
    shallow_dip: float = 0.2
    deep_dip: float = 0.02
    deep_by_speckle: float = 5.0  # Speckle's share of deep dips is 3.4 times the shallow share cubed, up to two looks,
    most_by_speckle: float = 0.03  # and 0.02 at a single look. Both have a margin of a half.
    enclosing: float = 4.5  # A zero is a dip if more of its 8 neighbors than this are positive. A border has 3 or 4.
    offset_over_level: float = 3.0  # From twice the dips' level on, the statistic's tail is that of plain speckle.
    few_dips: float = 0.04  # With this share of deep dips beyond speckle's, half of that offset is used.
    least_lifted: float = 0.25  # No power is lifted to less than this share of the offset.

    # Events: changes that a pixel's neighbors share.
    usual_share: float = 0.25  # The ground's usual step between dates has this share of its steps below it,
    fewest_dates: float = 5.0  # if there are so many dates. With fewer, a flood that comes and goes makes most steps.
    over_usual: float = 60.0  # An event's statistic is so many times that step's,
    most_usual: float = 0.21  # or this for each channel, which is a step of 4 dB. Wind and rain seldom do more.

    # The samples of the null.
    outlier_root: float = 1.2  # A sample is left out if its fourth root is over so many times its neighbors' mean,
    outlier_deviations: float = 3.0  # and so many of speckle's deviations more.
    step_over_rest: float = 4.0  # If one step has so many times what it leaves each other date (3 for one power),
    step_root: float = 1.15  # the sample is left out from this ratio on.
    corrected_weight: float = 0.25  # Of a pixel with an event between every two dates. An event's edge inflates it.
    border_scatter: float = 1.3  # Neighbors that scatter so many times their samples are on an event's border,
    border_weight: float = 0.03  # where a sample has this weight. All of a flood on textured ground is such a border.

    # Their means.
    unlike: float = 0.8  # A neighbor counts half if the logarithm of its power differs by this, which is 3.5 dB,
    least_likeness: float = 0.04  # and never less than this, so that a lone bright point still has neighbors.
    enough_freedom: float = 40.0  # With fewer degrees of freedom in a window, the scene's looks make up the rest.
    dispersion_error: float = 4.0  # A dispersion's relative variance, times the samples, at about 1.3 deviations.
    over_trimmed: float = 1.25  # The outliers that were left out held some of the dispersion beyond speckle's.
    over_clipped: float = 0.8  # At the noise floor, much of it is in the lower tail, where it does no harm.
    least_dispersion: float = 0.6  # Of speckle's. Clipped powers have less.
    scaled_share: float = 0.75  # Of the dispersion beyond speckle's: the part put down to looks that vary by pixel.
    least_noise: float = 1e-5  # For each channel and degree of freedom: 50,000 looks, and far above float32's rounding.


CONSTANTS = Constants()
