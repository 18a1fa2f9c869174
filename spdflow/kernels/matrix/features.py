"""Eigenvalues and eigenvectors of small matrices, and the features made from them."""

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


def _decomposed(packed: np.ndarray, packing: Packing) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (n, pixels), the largest first and none below 0, and the vectors' entries (rows, n, pixels)."""
    n, count = packing.n, len(packed)
    out = Columns.empty((2 if packing.complex else 1 + n) * n, count, packing)
    launch(_eigen, packing, (1, count), packed, out)
    found = out.array.reshape(-1, n, out.width)[..., :count]
    ordered = np.take_along_axis(found, np.argsort(-found[:1], axis=1), axis=1)
    return np.maximum(ordered[0], 0), ordered[1:]


def _ratio(a: Value, b: Value) -> np.ndarray:
    return np.divide(a, b, out=np.zeros(a.shape), where=b > 0)


def tensor_features(packed: np.ndarray) -> dict[str, np.ndarray]:
    """For real 3×3 tensors (pixels, 6). Each is (values, pixels)."""
    values, vectors = _decomposed(packed, Packing(3))
    mean, principal = sum(values) / 3, vectors[:, 0]
    fa = np.sqrt(1.5 * _ratio(sum((values - mean) ** 2), sum(values**2)))
    # An axis has no sign. Choosing one makes it the same in any unit.
    principal = principal * np.sign(np.take_along_axis(principal, np.abs(principal).argmax(axis=0)[None], axis=0))
    scalars = {"fa": fa, "md": mean, "ad": values[0], "rd": (values[1] + values[2]) / 2}
    return {name: value[None] for name, value in scalars.items()} | {
        "direction": principal,
        "color": fa * np.abs(principal),
    }


def radar_features(packed: np.ndarray, packing: Packing) -> dict[str, np.ndarray]:
    """For coherency matrices, or dual-pol covariances (Cloude and Pottier, 1997). Each is (values, pixels)."""
    values, (first,) = _decomposed(packed, packing)
    shares, power = _ratio(values, sum(values)), packed[:, packing.diagonal].T.astype(float)
    larger, smaller = values[1:3] if packing.n > 2 else values
    scalars = {
        "entropy": sum(-shares * np.log(np.where(shares > 0, shares, 1))) / np.log(packing.n),
        "anisotropy": _ratio(larger - smaller, larger + smaller),
        "alpha": sum(shares * np.degrees(np.arccos(np.sqrt(np.minimum(first, 1))))),
        "span": sum(power),
    }
    return {name: value[None] for name, value in scalars.items()} | (
        {"pauli": power[[1, 2, 0]]} if packing.n > 2 else {}
    )
