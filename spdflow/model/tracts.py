"""The frame of a volume's tensors, from its anatomy: a tract changes least along its own principal direction.

In the right frame, each tensor is long in the directions in which the field round it stays the same. In a wrong one,
that holds in some planes and fails in others.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from spdflow.kernels.backend.packing import Packing

_TENSOR = Packing(3)
_NORMS = np.sqrt([1, 2, 2, 1, 2, 1])
_IDENTITY = _TENSOR.pack(np.eye(3))
_OFF_DIAGONAL = [1, 2, 4]

_SIDE, _LEAST_VOXELS, _LEAST_BLOCKS = 5, 12, 16  # A block of so many anisotropic voxels is one piece of evidence.
_CLEAR, _IN_EACH_PLANE, _A_HINT = 5.0, 3.0, 1.5  # Standard errors.
_MARGIN = 0.07  # Of the best score. A turn of 15° costs that much.
_LIKENESS = 0.75  # Of the evidence to what tracts that run in all directions would give.
_NEAR = 1 + 2 * np.cos(np.radians(25))  # The trace of a turn by that angle.


def frame_in(patches: Sequence[np.ndarray], sizes: np.ndarray, frames: Mapping[str, np.ndarray]) -> str:
    """The frame that tensors (x, y, z, element) are in: the first one, unless the evidence for another is clear.

    Each frame takes the tensors' axes to the voxels', and the likelier ones come first. `sizes` are the voxels'.
    """
    usual, evidence = next(iter(frames)), np.concatenate([_evidence(patch, sizes) for patch in patches])
    if len(evidence) < _LEAST_BLOCKS:
        return usual
    # Sampling and smoothing differ from axis to axis, so only what varies with the tensors counts.
    evidence = evidence[:, :6, :6] - evidence[:, :6, 6:] * evidence[:, 6:, :6].mean(axis=0)
    maps = {name: (_TENSOR.linear_map(frame) * _NORMS / _NORMS[:, None]).T for name, frame in frames.items()}
    scores = {name: -np.einsum("bef,fe->b", evidence, turn) for name, turn in maps.items()}
    best = max(scores, key=lambda name: scores[name].mean())

    def is_worse(name: str, margin: float, errors: float) -> bool:
        gap = scores[best] - scores[name]
        return gap.mean() > margin * scores[best].mean() and _is_positive(gap, errors)

    rivals = [name for name in frames if not is_worse(name, _MARGIN, _CLEAR)]
    if usual in rivals or any(abs(np.trace(frames[name].T @ frames[best])) < _NEAR for name in rivals):
        return usual
    turned = -maps[best] @ evidence
    likeness = np.trace(turned.mean(axis=0)) / np.linalg.norm(turned.mean(axis=0)) / np.sqrt(5)
    is_anatomy = likeness > _LIKENESS and all(_is_positive(turned[:, e, e], _IN_EACH_PLANE) for e in _OFF_DIAGONAL)
    return next(name for name in rivals if not is_worse(name, 0.0, _A_HINT)) if is_anatomy else usual


def _is_positive(values: np.ndarray, errors: float) -> bool:
    return bool(values.mean() > errors * values.std() / np.sqrt(len(values)))


def _evidence(patch: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(blocks, 7, 7): the mean product of a tensor's shape with that of the changes round it, each followed by 1."""
    if min(patch.shape[:3]) < 3:
        return np.empty((0, 7, 7))
    with np.errstate(all="ignore"):
        planes = (
            np.moveaxis(patch, -1, 0).astype(np.float32, order="C") * _NORMS.astype(np.float32)[:, None, None, None]
        )
        shapes = _traceless(planes) / np.sqrt((planes * planes).sum(axis=0))
        square = (shapes * shapes).sum(axis=0)  # Two thirds of FA².
        is_tissue = (square < 0.65) & (planes[_TENSOR.diagonal] > 0).all(axis=0)
    counted = scipy.ndimage.binary_erosion(is_tissue, np.abs(np.indices((3, 3, 3)) - 1).sum(axis=0) < 3) & (
        square > 0.04
    )
    at, flat = np.flatnonzero(counted), shapes.reshape(6, -1)
    own, strides = flat[:, at], np.array(counted.strides)

    def difference(step: int) -> np.ndarray:
        return ((flat[:, at + step] - own) ** 2 + (flat[:, at - step] - own) ** 2).sum(axis=0)

    changes = [
        difference(strides[i])
        if i == j
        else (difference(strides[i] + strides[j]) - difference(strides[i] - strides[j])) / 4
        for i, j, _ in _TENSOR.entries
    ]
    changes = np.array(changes) * (_NORMS / _TENSOR.pack(np.outer(sizes, sizes)))[:, None]
    changes = _traceless(changes) / np.maximum(changes[_TENSOR.diagonal].sum(axis=0), 1e-12)
    places = np.ravel_multi_index(np.array(np.nonzero(counted)) // _SIDE, counted.shape)
    _, blocks, counts = np.unique(places, return_inverse=True, return_counts=True)
    ones = np.ones(len(blocks))
    sums = [np.bincount(blocks, shape * change) for shape in [*own, ones] for change in [*changes, ones]]
    return (np.array(sums) / counts).T.reshape(-1, 7, 7)[counts >= _LEAST_VOXELS]


def _traceless(planes: np.ndarray) -> np.ndarray:
    return planes - np.multiply.outer(_IDENTITY.astype(planes.dtype), planes[_TENSOR.diagonal].mean(axis=0))
