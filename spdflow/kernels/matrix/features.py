"""The table of features, and the kernel that computes those asked for and no others."""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from spdflow.kernels.backend.arguments import Array
from spdflow.kernels.backend.flow import Value, where
from spdflow.kernels.backend.launch import Columns, Pixels, launch, spare
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.small import Small
from spdflow.kernels.matrix import scattering
from spdflow.kernels.matrix.validity import Rule, is_present


class Basis(enum.Enum):
    """What a field's matrices are brought to for their features. Each value has its words and its packing."""

    TENSOR = "tensors", Packing(3)
    QUAD = "quad-pol matrices", Packing(3, True)  # T3.
    DUAL = "dual-pol matrices", Packing(2, True)  # The co-polarized channel first.
    BOUNCES = "compact-pol or HH and VV matrices", Packing(2, True)  # An odd number of bounces first.
    POWERS = "powers alone, with no phase", Packing.of_diagonal(2)  # All that is co-polarized, and all that is cross.
    POWER = "powers alone, with no phase and no pair of co- and cross-polarized channels", Packing(1)

    def __init__(self, words: str, packing: Packing) -> None:
        self.words, self.packing = words, packing


class Parts:
    """What features are made from. Each is worked out only if a feature uses it."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.n = matrix, matrix.n

    @functools.cached_property
    def _eigen(self) -> list[tuple[Value, ...]]:
        """The largest eigenvalue first, each with its vector or, for a radar, the size of its first entry."""
        values, rows = self.matrix.eigen()
        parts = [[e.abs2() for e in rows[0]]] if self.matrix.packing.complex else [[e.re for e in row] for row in rows]
        found = list(zip(values, *parts, strict=True))
        for i, j in itertools.combinations(range(self.n), 2):
            found[i], found[j] = where(found[i][0] < found[j][0], (found[j], found[i]), (found[i], found[j]))
        return found

    @functools.cached_property
    def values(self) -> list[Value]:
        return [np.maximum(value, 0.0) for value, *_ in self._eigen]

    @property
    def vectors(self) -> list[tuple[Value, ...]]:
        return [each[1:] for each in self._eigen]

    @functools.cached_property
    def shares(self) -> list[Value]:
        scale = _ratio(1.0, sum(self.values))
        return [value * scale for value in self.values]

    @functools.cached_property
    def deviations(self) -> list[Value]:
        return [value - sum(self.values) * (1 / 3) for value in self.values]

    @functools.cached_property
    def fa(self) -> Value:
        return fractional_anisotropy(_squares(self.deviations), _squares(self.values))

    @functools.cached_property
    def dop(self) -> Value:
        """Barakat's, which for 2×2 is the usual one."""
        return np.sqrt(np.maximum(1.0 - self.n**self.n * math.prod(self.shares), 0.0))

    @functools.cached_property
    def freeman(self) -> scattering.Powers:
        return scattering.freeman(self.matrix)

    @functools.cached_property
    def yamaguchi(self) -> scattering.Powers:
        return scattering.yamaguchi(self.matrix)


def _squares(values: Sequence[Value]) -> Value:
    return sum(value * value for value in values)


def _ratio(a: Value, b: Value) -> Value:
    return where(b > 0.0, a / np.maximum(b, 1e-300), 0.0)


def fractional_anisotropy(deviation: Value, whole: Value) -> Value:
    """From the squared norms of a tensor's traceless part and of all of it."""
    return np.sqrt(1.5 * _ratio(np.maximum(deviation, 0.0), whole))


def _direction(of: Parts) -> list[Value]:
    """An axis has no sign. Choosing one makes it the same in any unit."""
    largest = functools.reduce(lambda a, b: where(abs(b) > abs(a), b, a), of.vectors[0])
    return [where(largest < 0.0, -entry, entry) for entry in of.vectors[0]]


def _mode(of: Parts) -> Value:
    square = _squares(of.deviations)
    mode = 3 * math.sqrt(6) * _ratio(math.prod(of.deviations), square * np.sqrt(square))
    return where(of.fa > 1e-6, np.minimum(np.maximum(mode, -1.0), 1.0), 0.0)


def _westin(of: Parts) -> list[Value]:
    return [of.shares[0] - of.shares[1], 2.0 * (of.shares[1] - of.shares[2]), 3.0 * of.shares[2]]


def _entropy(of: Parts) -> Value:
    return sum(share * np.log(where(share > 1e-300, share, 1.0)) for share in of.shares) * (-1 / math.log(of.n)) + 0.0


def _anisotropy(of: Parts) -> Value:
    larger, smaller = of.values[-2:]
    return _ratio(larger - smaller, larger + smaller)


def _alpha(of: Parts) -> Value:
    angles = (np.arccos(np.sqrt(np.minimum(size, 1.0))) for (size,) in of.vectors)
    return sum(share * angle for share, angle in zip(of.shares, angles, strict=True)) * (180 / math.pi)


def _rvi(of: Parts) -> Value:
    return 4.0 * (of.shares[2] if of.n == 3 else _ratio(of.matrix.diagonal()[1], of.matrix.trace()))


class Feature(NamedTuple):
    """`scale` is how a plot shows it: up to that number or to a high percentile, or by its logarithm."""

    name: str
    bases: tuple[Basis, ...]
    long_name: str
    compute: Callable[[Parts], Value | Sequence[Value]]
    scale: float | tuple[float, float] | Literal["percentile", "log"] = "percentile"
    colors: str | None = None  # For one of several values, what they are as red, green and blue.
    is_default: bool = True
    needs_looks: bool = True  # Whether it means nothing for a radar's single look.

    def width(self, basis: Basis) -> int:
        return basis.packing.n if self.colors else 1


def _powers(model: str, parts: Sequence[str]) -> list[Feature]:
    def row(part: str) -> Feature:
        title = f"{model.capitalize()} {part}" + " bounce" * (part == "double")
        return Feature(f"{model}_{part}", _QUAD, title, lambda of: getattr(getattr(of, model), part), "log", **_POWER)

    return [row(part) for part in parts]


_TENSOR, _QUAD, _FULL = (Basis.TENSOR,), (Basis.QUAD,), (Basis.QUAD, Basis.DUAL, Basis.BOUNCES)
_AXES, _PAULI = "Direction: x red, y green, z blue", "Pauli: T22 red, T33 green, T11 blue (dB)"
_POWER: dict = {"is_default": False, "needs_looks": False}
_ROWS = (
    Feature("fa", _TENSOR, "fractional anisotropy", lambda of: of.fa, 1),
    Feature("md", _TENSOR, "mean diffusivity", lambda of: sum(of.values) / 3),
    Feature("ad", _TENSOR, "axial diffusivity", lambda of: of.values[0]),
    Feature("rd", _TENSOR, "radial diffusivity", lambda of: (of.values[1] + of.values[2]) / 2),
    Feature("direction", _TENSOR, "principal direction", _direction, 1, _AXES),
    Feature("color", _TENSOR, "direction colors", lambda of: [of.fa * abs(x) for x in of.vectors[0]], 1 / 1.3, _AXES),
    Feature("mode", _TENSOR, "mode", _mode, (-1, 1), is_default=False),
    Feature("westin", _TENSOR, "Westin's measures: linear, planar, spherical", _westin, 1,
            "Westin: linear red, planar green, spherical blue", False),
    Feature("entropy", _FULL, "entropy", _entropy, 1),
    Feature("anisotropy", _FULL, "anisotropy", _anisotropy, 1),
    Feature("alpha", _FULL, "mean α (degrees)", _alpha, 90),
    Feature("span", (*_FULL, Basis.POWERS, Basis.POWER), "span", lambda of: of.matrix.trace(), "log",
            needs_looks=False),
    Feature("pauli", _QUAD, "Pauli powers: double bounce, volume, surface",
            lambda of: [of.matrix.diagonal()[i] for i in (1, 2, 0)], "log", _PAULI, needs_looks=False),
    *_powers("freeman", scattering.Powers._fields[:3]),
    *_powers("yamaguchi", scattering.Powers._fields),
    Feature("dop", _FULL, "degree of polarization", lambda of: of.dop, 1, is_default=False),
    Feature("dprvi", (Basis.DUAL,), "DpRVI", lambda of: 1.0 - of.dop * of.shares[0], 1, is_default=False),
    Feature("rvi", (Basis.QUAD, Basis.DUAL, Basis.POWERS), "RVI", _rvi, is_default=False),
    Feature("eigenvalues", (*_TENSOR, *_FULL), "eigenvalues, from the largest", lambda of: of.values, "percentile",
            "Eigenvalues: largest red, second green, last blue", False),
)  # fmt: skip
FEATURES = {feature.name: feature for feature in _ROWS}
GROUPS = {model: [name for name in FEATURES if name.startswith(f"{model}_")] for model in ("freeman", "yamaguchi")}


class Recipe(NamedTuple):
    """How a field's packed matrices give features. `change` takes them to the basis, as in `packed @ change`."""

    rule: Rule
    basis: Basis
    change: Array | None
    names: tuple[str, ...]

    def __call__(self, packed: np.ndarray) -> np.ndarray:
        """(values, pixels) for matrices (pixels, element), with NaN where one is missing."""
        planes = sum(FEATURES[name].width(self.basis) for name in self.names)
        width = len(packed) + spare(self.rule.packing)
        out = Columns(np.empty((planes, width), packed.dtype), width)
        launch(_features, self.rule.packing, (1, len(packed)), packed, self, out)
        return out.array[:, : len(packed)]


def _features(pixels: Pixels, source: Array, recipe: Recipe, out: Columns) -> None:
    matrix, packing = pixels.load(source, pixels.at * pixels.packing.size), recipe.basis.packing
    present = is_present(matrix, recipe.rule)
    matrix = where(present, matrix, pixels.identity)
    if (change := recipe.change) is not None:
        size = packing.size
        matrix = Small(
            packing, [sum(x * change[i * size + j] for i, x in enumerate(matrix.parts)) for j in range(size)]
        )
    parts, values = Parts(matrix), list[Value]()
    for feature in (FEATURES[name] for name in recipe.names):
        values += feature.compute(parts) if feature.colors else [feature.compute(parts)]
    for plane, value in enumerate(values):
        out.put(pixels, plane, where(present, value, math.nan))
