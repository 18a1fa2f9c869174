"""Checks on the options that several verbs share."""

import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

from spdflow.errors import SpdflowError
from spdflow.model.grids import per_dim

LARGEST_WINDOW = 250_000  # Pixels.


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def positive(value: Any, name: str, or_zero: bool = False) -> float:
    if not _is_number(value) or value < 0 or not (value or or_zero):
        raise SpdflowError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def fraction(value: Any, name: str) -> float:
    if not _is_number(value) or not 0 <= value <= 1:
        raise SpdflowError(f"{name} must be from 0 to 1, not {value!r}.")
    return float(value)


def whole(value: Any, name: str, least: int = 1) -> int:
    if not _is_number(value) or value != int(value) or value < least:
        raise SpdflowError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def radii(window: Any, dims: Sequence[Hashable], name: str = "window") -> list[int]:
    """Half of an odd side, for each dim."""
    if not dims:
        raise SpdflowError("There is no spatial dim for a window to span. Name one with dims.")
    sides = [whole(side, name) for side in per_dim(window, dims, name, 1)]
    if even := [side for side in sides if side % 2 == 0]:
        raise SpdflowError(
            f"{name} must be odd, so that it has a center: try {even[0] - 1} or {even[0] + 1}, not {even[0]}."
        )
    return [side // 2 for side in sides]


def within(reach: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """Radii cut to what the image can fill."""
    cut = [min(radius, size - 1) for radius, size in zip(reach, sizes, strict=True)]
    if (pixels := math.prod(2 * radius + 1 for radius in cut)) > LARGEST_WINDOW:
        raise SpdflowError(
            f"The window would hold {pixels:,} pixels, and the limit is {LARGEST_WINDOW:,}. Choose a smaller one."
        )
    return cut
