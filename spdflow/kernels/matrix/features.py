"""Eigenvalues and eigenvectors of small matrices, and the table of the features made from them."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.flow import Value
from spdflow.kernels.backend.launch import Columns, Pixels, launch
from spdflow.kernels.backend.packing import Packing


def _eigen(pixels: Pixels, source: Array, out: Columns) -> None:
    values, rows = pixels.load(source, pixels.at * pixels.packing.size).eigen()
    # A radar's α needs only the size of each vector's first entry.
    parts = (
        [entry.abs2() for entry in rows[0]] if pixels.packing.complex else [entry.re for row in rows for entry in row]
    )
    for plane, value in enumerate([*values, *parts]):
        out.put(pixels, plane, value)


class Eigensystem:
    """Of matrices (pixels, element): tensors, coherencies or dual-pol covariances. Pixels are on the last axis."""

    def __init__(self, packed: np.ndarray, packing: Packing) -> None:
        n, count = packing.n, len(packed)
        out = Columns.empty((2 if packing.complex else 1 + n) * n, count, packing)
        launch(_eigen, packing, (1, count), packed, out)
        found = out.array.reshape(-1, n, out.width)[..., :count]
        ordered = np.take_along_axis(found, np.argsort(-found[:1], axis=1), axis=1)
        self.values, self.vectors = np.maximum(ordered[0], 0), ordered[1:]  # The largest first, and none below 0.
        self.n, self.diagonal = n, packed[:, packing.diagonal].T.astype(float)

    @functools.cached_property
    def shares(self) -> np.ndarray:
        return _ratio(self.values, sum(self.values))

    @functools.cached_property
    def fa(self) -> np.ndarray:
        return fractional_anisotropy(sum((self.values - sum(self.values) / 3) ** 2), sum(self.values**2))


def _ratio(a: Value, b: Value) -> np.ndarray:
    return np.divide(a, b, out=np.zeros(a.shape), where=b > 0)


def fractional_anisotropy(deviation: Value, whole: Value) -> np.ndarray:
    """From the squared norms of a tensor's traceless part and of all of it."""
    return np.sqrt(1.5 * _ratio(np.maximum(deviation, 0), whole))


def _direction(of: Eigensystem) -> np.ndarray:
    """An axis has no sign. Choosing one makes it the same in any unit."""
    axis = of.vectors[:, 0]
    return axis * np.sign(np.take_along_axis(axis, np.abs(axis).argmax(axis=0)[None], axis=0))


def _entropy(of: Eigensystem) -> np.ndarray:
    return sum(-of.shares * np.log(np.where(of.shares > 0, of.shares, 1))) / np.log(of.n)


def _anisotropy(of: Eigensystem) -> np.ndarray:
    larger, smaller = of.values[1:3] if of.n > 2 else of.values
    return _ratio(larger - smaller, larger + smaller)


def _alpha(of: Eigensystem) -> Value:
    return sum(of.shares * np.degrees(np.arccos(np.sqrt(np.minimum(of.vectors[0], 1)))))


class Feature(NamedTuple):
    """`scale` is how a plot shows it: from 0 to that number or to a high percentile, or by its logarithm."""

    name: str
    family: Literal["diffusion", "radar"]
    long_name: str
    compute: Callable[[Eigensystem], Value]
    scale: float | Literal["percentile", "log"] = "percentile"
    colors: str | None = None  # For one of three values, what they are as red, green and blue.
    least_size: int = 2  # Of the matrices.

    @property
    def width(self) -> int:
        return 3 if self.colors else 1


_AXES, _PAULI = "Direction: x red, y green, z blue", "Pauli: T22 red, T33 green, T11 blue (dB)"
FEATURES = {
    feature.name: feature
    for feature in (
        Feature("fa", "diffusion", "fractional anisotropy", lambda of: of.fa, 1),
        Feature("md", "diffusion", "mean diffusivity", lambda of: sum(of.values) / 3),
        Feature("ad", "diffusion", "axial diffusivity", lambda of: of.values[0]),
        Feature("rd", "diffusion", "radial diffusivity", lambda of: (of.values[1] + of.values[2]) / 2),
        Feature("direction", "diffusion", "principal direction", _direction, 1, _AXES),
        Feature("color", "diffusion", "direction colors", lambda of: of.fa * np.abs(of.vectors[:, 0]), 1 / 1.3, _AXES),
        Feature("entropy", "radar", "entropy", _entropy, 1),
        Feature("anisotropy", "radar", "anisotropy", _anisotropy, 1),
        Feature("alpha", "radar", "mean α (degrees)", _alpha, 90),
        Feature("span", "radar", "span", lambda of: sum(of.diagonal), "log"),
        Feature(
            "pauli",
            "radar",
            "Pauli powers: double bounce, volume, surface",
            lambda of: of.diagonal[[1, 2, 0]],
            "log",
            _PAULI,
            3,
        ),
    )
}


def features_of(packing: Packing) -> list[Feature]:
    family = "radar" if packing.complex else "diffusion"
    return [feature for feature in FEATURES.values() if feature.family == family and feature.least_size <= packing.n]
