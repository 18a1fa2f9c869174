"""Model-based decompositions of a coherency matrix T3 into powers that are not negative and add up to its span."""

from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.matrices import Matrix

_ROUNDING = 1e-6  # Of the span. A power that is zero can come out this far below it in float32.
_TWO_DB = 10**0.2


class Powers(NamedTuple):
    surface: Value
    double: Value
    volume: Value
    helix: Value = 0.0


def _between(value: Value, most: Value) -> Value:
    return np.minimum(np.maximum(value, 0.0), most)


def _split(rest: Value, surface: Value, cross: Value, is_surface: Value) -> tuple[Value, Value]:
    """Surface and double bounce, from a 2×2 remainder: its trace, first entry, and other entry's squared size.

    The stronger one is of rank 1 and explains that other entry. The weaker is a pure plate or dihedral.
    """
    stronger = where(is_surface, surface, rest - surface)
    stronger = _between(stronger + where(stronger > 0.0, cross / stronger, 0.0), rest)
    return where(is_surface, (stronger, rest - stronger), (rest - stronger, stronger))


def freeman(t: Matrix) -> Powers:
    """Freeman and Durden (1998). Where the volume would take more of HH or VV than there is, all is volume."""
    t11, re12, im12, _, _, t22, _, _, t33 = t.parts
    span, volume = np.maximum(t.trace(), 0.0), 4.0 * np.maximum(t33, 0.0)
    is_short = 0.5 * (t11 + t22) - abs(re12) - 0.375 * volume < -_ROUNDING * span
    volume = where(is_short, span, np.minimum(volume, span))
    surface, rest = t11 - 0.5 * volume, span - volume
    return Powers(*_split(rest, surface, re12 * re12 + im12 * im12, 2.0 * surface >= rest), volume)


def _lean(t11: Value, t22: Value, re12: Value) -> Value:
    """Of the dipoles: 1 to H, −1 to V, or 0."""
    hh, vv = t11 + t22 + 2.0 * re12, t11 + t22 - 2.0 * re12
    return where(hh >= _TWO_DB * vv, 1.0, where(vv > _TWO_DB * hh, -1.0, 0.0))


def yamaguchi(t: Matrix) -> Powers:
    """Yamaguchi et al. (2011): T is first turned about the line of sight, so that T23 has no real part.

    Of the two such angles, it takes the one that makes T33 least. Leaning dipoles are the exception: their T33 exceeds
    their T22 by an eighth of itself.
    """
    t11, re12, im12, re13, im13, t22, re23, im23, t33 = t.parts
    span, half = np.maximum(t.trace(), 0.0), 0.5 * (t22 - t33)
    radius = np.sqrt(half * half + re23 * re23)
    are_dipoles = (half < 0.0) & (16.0 * radius <= t33 + _ROUNDING * 16.0 * span) & (abs(_lean(t11, t22, re12)) > 0.0)
    radius = where(are_dipoles, -radius, radius)
    t22, t33 = t22 - half + radius, np.maximum(t33 + half - radius, 0.0)
    cos4 = where(abs(radius) > _ROUNDING * span, half / radius, 1.0)
    cos, sin = np.sqrt(np.maximum(0.5 + 0.5 * cos4, 0.0)), np.sqrt(np.maximum(0.5 - 0.5 * cos4, 0.0))
    sin = where(re23 * radius < 0.0, -sin, sin)
    re12, re13 = cos * re12 + sin * re13, cos * re13 - sin * re12
    im12, im13 = cos * im12 + sin * im13, cos * im13 - sin * im12

    # A helix that would leave the volume negative is left out.
    helix = where(abs(im23) > t33 + _ROUNDING * span, 0.0, np.minimum(2.0 * abs(im23), span))
    lean = _lean(t11, t22, re12)
    volume = _between((2.0 * t33 - helix) * where(lean == 0.0, 2.0, 15 / 8), span - helix)
    re, im = re12 + re13 - lean * volume * (1 / 6), im12 + im13
    rest, is_surface = span - helix - volume, 2.0 * t11 + helix > span
    return Powers(*_split(rest, t11 - 0.5 * volume, re * re + im * im, is_surface), volume, helix)
