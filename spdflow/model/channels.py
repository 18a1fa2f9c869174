"""A radar's polarization channels, and the scattering vector that they make."""

import math
from collections.abc import Sequence

import numpy as np

from spdflow.errors import SpdflowError

CHANNELS = ("HH", "HV", "VH", "VV", "RH", "RV", "LH", "LV")


def in_matrix_order(names: Sequence[str]) -> list[str]:
    """Lexicographic, except that a dual-pol pair has its co-polarized channel first."""
    ordered = sorted(names, key=CHANNELS.index)
    return ordered[::-1] if ordered in (["VH", "VV"], ["HV", "VV"]) else ordered


def is_cross(name: str) -> bool:
    return name in ("HV", "VH")


def gains(names: Sequence[str]) -> list[float]:
    """Three channels are a symmetrized quad-pol scene, whose C3 has √2 on the cross-polarized one."""
    is_quad = len(names) == 3 and {"HH", "VV"} < set(names)
    return [math.sqrt(2) if is_quad and is_cross(name) else 1.0 for name in names]


def power_gains(names: Sequence[str]) -> list[int]:
    """Return the factor on each channel's power in a field: 2 for HV beside HH and VV, and else 1."""
    return [round(gain**2) for gain in gains(names)]


def channel_attrs(names: Sequence[str]) -> dict[str, str]:
    """For the covariance of two channels in this order: their names, and PolSARpro's word for the pair."""
    if len(names) != 2 or not set(names) <= set(CHANNELS):
        return {}
    return {"channels": " ".join(names), "polartype": "pp1" if "VV" not in names else "pp3" if "HH" in names else "pp2"}


def vector_attrs(names: Sequence[str]) -> dict[str, str]:
    """For the covariance of the `scattering_vector` of these channels."""
    names = [name.upper() for name in names]
    return channel_attrs(in_matrix_order(names)) if set(names) <= set(CHANNELS) else {}


def scattering_vector(names: Sequence[str]) -> np.ndarray:
    """The matrix M for which `channels @ M` is the vector. Quad-pol gives (HH, √2 × the mean of HV and VH, VV)."""
    names = [name.upper() for name in names]
    if not set(names) <= set(CHANNELS):
        return np.eye(len(names))
    if len(set(names)) < len(names):
        raise SpdflowError(f"A channel is there twice: {', '.join(names)}.")
    unit = dict(zip(names, np.eye(len(names)), strict=True))
    cross = [unit[name] for name in sorted(filter(is_cross, names))]
    if cross and {"HH", "VV"} <= set(names):
        return np.stack([unit["HH"], math.sqrt(2) * np.mean(cross, axis=0), unit["VV"]], axis=1)
    return np.stack([unit[name] for name in in_matrix_order(names)], axis=1)
