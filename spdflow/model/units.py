"""What the size of values says about their unit. Only a gap that no real scene could explain is refused."""

from collections.abc import Mapping, Sequence

import numpy as np

from spdflow.errors import SpdflowError
from spdflow.model.schema import Kind

# Noise that was subtracted leaves powers a little under 0, but no calibrated power is under this. Most dB are.
LEAST_POWER = -1.0

# The largest factor between the typical values of two scenes in one unit.
_TISSUES = 30  # Fluid diffuses 20 times as fast as fixed tissue, and the units in use are 1,000 apart.
_GROUNDS = 500  # Calm water is up to 27 dB under a town, and integers are scaled by 10,000.
_SPECTRA = 40  # Water is up to 30 times darker than sand or snow, and percent are 100 times a fraction.
_SAME_CLASS = 4  # A scene that is within this factor of some class may consist of that class.


def check_not_decibels(powers: Sequence[np.ndarray], whose: str = "") -> None:
    """Refuse powers that are plainly in dB."""
    negative = sum(np.count_nonzero((block < LEAST_POWER) & ~is_fill(block)) for block in powers)
    if negative > sum(np.count_nonzero(block > 0) for block in powers):
        raise SpdflowError(
            f"Most of the powers{whose} are negative. If they are in dB, open them with kind (--kind) radar-db."
        )


def is_fill(backscatter: np.ndarray) -> np.ndarray:
    """Find the values such as −9999 that fill a hole. Backscatter is in no unit a whole number so far below zero.

    Nor is it any number under −999, which is what a user's calibration makes of the larger fill values.
    """
    found = backscatter <= -99
    if found.any():
        found &= (backscatter == np.round(backscatter)) | (backscatter < -999)
    return found


def check_one_unit(traces: Mapping[str, np.ndarray], kind: Kind | None) -> None:
    """Refuse a stack with a member that is out of all proportion. `traces` are a sample of each, or its spectra."""
    if kind is not None and kind.family is None:
        return
    sizes = {name: size for name, own in traces.items() if (size := _typical(own))}
    usual = sorted(sizes.values())[(len(sizes) - 1) // 2] if sizes else 0.0
    for name, size in sizes.items():
        if _factor(size, usual) > _largest_factor(kind):
            raise SpdflowError(
                f"The values of {name} are about {size:.3g}, and those of the others {usual:.3g}, so their units "
                "differ. Bring all into one unit."
            )


def check_unit_of_model(classes: np.ndarray, pixels: np.ndarray, kind: Kind | None, what: str) -> None:
    """Refuse a stored model whose classes' sizes are out of all proportion to the pixels'. Spectra have no `kind`."""
    size = _typical(pixels)
    if not size or min(_factor(size, own) for own in classes) < _SAME_CLASS:
        return
    usual = _typical(classes)
    if _factor(size, usual) > _largest_factor(kind):
        raise SpdflowError(
            f"The {what} is for values of about {usual:.3g}, and the scene's are about {size:.3g}, so their units "
            f"differ. Bring the scene into the unit of the {what}, or make that again."
        )


def _typical(sizes: np.ndarray) -> float:
    """Return the median of those that are not missing, or 0."""
    present = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.median(present)) if present.size else 0.0


def _factor(a: float, b: float) -> float:
    return max(a / b, b / a)


def _largest_factor(kind: Kind | None) -> float:
    if kind is None:
        return _SPECTRA
    return _TISSUES if kind.family == "diffusion" else _GROUNDS
