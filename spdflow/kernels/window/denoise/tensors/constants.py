"""The constants of the tensor filter."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Each constant stands with its meaning and how it was chosen.

    *Fitted* ones were set together, for the least error that keeps FA and one-voxel lesions, on halves of two real
    scans, on two anatomies scanned in simulation at SNR 5 to 40, and on the phantom. `benchmarks/brains.py` has the
    measures.
    """

    # Which voxels are data.

    size_ratio: float = 8.0
    """Voxels whose diffusivities are further apart than this ignore each other. Fluid and tissue are 5 apart."""

    least_trace: float = 0.3
    """An indefinite tensor of a lower trace, over the scan's diffusivity, is a failed fit. Tissue has about 3."""

    # What kind of field it is.

    least_variance: float = 1e-12
    """A relative variance below this is no noise. Rounding to single precision can make it."""

    least_share: float = 0.02
    """A field whose noise explains less of its details has none. The filter would take under 0.02% of a detail."""

    most_brain_share: float = 0.5
    """Matrices of no stated kind are a brain if noise explains less of their details. Speckle explains over 0.9."""

    # The correlation of the noise.

    resampled_correlation: float = 0.42
    """Windows step over neighbors that are more correlated than this.

    It lies between the most that anatomy gave in a real scan, 0.36, and what upsampling by 1.5 gives, 0.47.
    """

    faint_correlation: float = 0.24
    least_noisy_share: float = 0.7
    """Windows also step over a correlation this low along two axes or more, if noise then explains this share.

    Below an SNR of 8 the fit's logarithm scrambles zero-filled noise, and leaves it a correlation of 0.25 to 0.4.
    """

    most_doubtful_correlation: float = 0.14
    """A correlation that windows do not step over may be the anatomy's, and no more than this is taken for the noise's.

    The difference between two halves of a real scan, which is all noise, has 0.05 to 0.13.
    """

    ringing_credit: float = 1.5
    """That bound rises by this times a negative correlation at lag 2, which splines make and anatomy does not.

    A spline shift by half a voxel gives 0.27 at lag 1 and −0.1 at lag 2, and is then believed in full.
    """

    least_ringing: float = 0.06
    """A correlation this far below zero at some lag proves resampled noise.

    Zero-filled scans of SNR 40 have 0.1 or more, and interpolated anatomy with no noise added has 0.04 or less.
    """

    most_ringing: float = 0.3
    """A correlation further below zero than this is that of a periodic pattern. Zero-filled noise dips to −0.22."""

    least_resampled_share: float = 0.3
    """Without such ringing, windows step over neighbors only if noise then explains this share of the details.

    Upsampled scans of SNR 20 have more, and interpolated anatomy with no noise added has less.
    """

    widening: float = 3.0
    """The local mean is wider by this times the squared correlation. Fitted: zero-filling by two then doubles it."""

    least_band_gain: float = 0.27
    """Along one axis, correlation leaves at least this share of the noise in the finest band.

    Linear interpolation halfway between voxels leaves a third. A field with less is smooth, and not noisy.
    """

    # The noise near a voxel.

    mean_sigma: float = 0.66
    """The deviation of the local mean's Gaussian, in voxels. Fitted: a wider one suits more noise."""

    rounding: float = 0.1
    """The noise's metric is that of a tensor this much nearer to a sphere, since a fit mixes its directions. Fitted."""

    completeness_power: float = 16.0
    """A voxel's say in the noise is the share of its neighbors that are data, to this power.

    Anatomy leaks into the finest band at a border. A voxel on a plane border has a hundredth of the say.
    """

    least_evidence: float = 3.0
    """A region whose voxels have this much say in all has its noise's share halved. One inside a volume has 729.

    So a structure that is too thin to tell noise from anatomy, as Teem's helix is, stays nearly as it is.
    """

    harmonic_bound: float = 3.0
    """The noise is at most this times the harmonic mean of the eigenvalues of the details' covariance.

    Noise has about 1.4 times that mean, and this bound moves no score. A field with no noise has a mean near 0.
    """

    # The Wiener filter.

    strength: float = 19.0
    """The noise is counted so many times over, times the square of its share of the details. Fitted.

    Pure noise loses 95% of its detail. Where the share is low, the finest band holds anatomy too, and little is lost.
    """

    rough_growth: float = 0.9
    smooth_growth: float = 1.2
    """Anatomy starts to be smooth, and is wholly so, at these growths of its variogram, which `smoothness` defines.

    Real scans of about 3 mm have 0.55 to 0.7. Two of those heads, interpolated to 2 mm, have 0.9 to 1.35.
    """

    most_share_gain: float = 3.0
    """Smooth anatomy leaves the finest band to the noise, whose share then counts so many times over. Fitted."""

    most_gained_share: float = 0.43
    """The gain raises no share above this. Beyond it the error hardly falls, and FA does."""

    coarse_growth: float = 0.8
    least_share_gain: float = 0.6
    """Where windows step along two axes or more, the gain falls to this at that growth, unless noise dominates.

    Chosen so that halves of a real 3 mm scan, upsampled by 1.5, come to no harm.
    """

    lesion_threshold: float = 2.0
    """A change of diffusivity by so many deviations of its noise is half undone, and a larger one more. Fitted."""

    lesion_contrast: float = 0.22
    """That threshold is never above this share of the diffusivity, so that lesions stay however noisy the scan is.

    It acts below an SNR of about 10. Chosen for a lesion of one voxel and 30% to keep 70% of its contrast at SNR 5.
    """

    noise_discount: float = 0.15
    """Less anisotropy is given back, by this times the noise's share, since noise adds its own. Fitted for no bias."""

    faint_anisotropy: float = 0.16
    """A tensor of this relative anisotropy, an FA of 0.2, gets half as much back. Below, it is mostly noise. Fitted."""

    least_anisotropy_ratio: float = 0.5
    most_anisotropy_ratio: float = 3.0
    """Bounds on the anisotropy's ratio before and after. They act only where next to none is left."""

    # Flat regions.

    agreement_limit: float = 0.75
    """Two filtered voxels agree within this squared distance, over their noise's. Fitted.

    It is scaled by the share of the noise's deviation that the local mean leaves, which is 0.3 in a volume.
    """

    least_agreement: float = 0.2
    full_agreement: float = 0.35
    """A region starts to be flat, and is wholly so, when such shares of its voxels agree.

    Tissue at SNR 5 has under 0.17 nearly everywhere, and nine tenths of the phantom have over 0.34.
    """

    averaging_limit: float = 0.65
    """In a flat region, a neighbor's weight falls to 0 at this squared distance, over the noise's. Fitted."""

    distance_rounding: float = 0.5
    """As `rounding`, for those distances. It is larger since one voxel's shape is less sure than a mean's. Fitted."""


CONSTANTS = Constants()
