"""The frame of a volume's tensors, from its anatomy: a tract changes least along its own principal direction.

In the right frame, each tensor is long in the directions in which the field round it stays the same. In a wrong one,
that holds in some planes and fails in others.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from spdflow.kernels.backend.packing import Packing

_TENSOR = Packing(3)
_NORMS = np.sqrt([1, 2, 2, 1, 2, 1])
_IDENTITY = _TENSOR.pack(np.eye(3))
_OFF_DIAGONAL = [1, 2, 4]

_SIDE, _LEAST_VOXELS, _LEAST_BLOCKS = 5, 12, 16  # A block of so many anisotropic voxels is one piece of evidence.
_CLEAR, _IN_EACH_PLANE = 5.0, 3.0  # Standard errors.
_MARGIN = 0.07  # Of the best score. A turn of 15° costs that much.
_LIKENESS = 0.75  # Of the evidence to what tracts that run in all directions would give.
_NEAR = 1 + 2 * np.cos(np.radians(25))  # The trace of a turn by that angle.


def frame_in(patches: Sequence[np.ndarray], sizes: np.ndarray, frames: Mapping[str, np.ndarray]) -> str:
    """The frame that tensors (x, y, z, element) are in: the first one, unless the evidence for another is clear.

    Each frame takes the tensors' axes to the voxels'. `sizes` are the voxels'.
    """
    usual, evidence = next(iter(frames)), np.concatenate([_evidence(patch, sizes) for patch in patches])
    if len(evidence) < _LEAST_BLOCKS:
        return usual
    maps = {name: (_TENSOR.linear_map(frame) * _NORMS / _NORMS[:, None]).T for name, frame in frames.items()}
    scores = {name: -np.einsum("bef,fe->b", evidence, turn) for name, turn in maps.items()}
    best = max(scores, key=lambda name: scores[name].mean())

    def is_worse(name: str) -> bool:
        gap = scores[best] - scores[name]
        return gap.mean() > _MARGIN * scores[best].mean() and _is_positive(gap, _CLEAR)

    rivals = [name for name in frames if not is_worse(name)]
    if usual in rivals or any(abs(np.trace(frames[name].T @ frames[best])) < _NEAR for name in rivals):
        return usual
    turned = -maps[best] @ evidence
    likeness = np.trace(turned.mean(axis=0)) / np.linalg.norm(turned.mean(axis=0)) / np.sqrt(5)
    is_anatomy = likeness > _LIKENESS and all(_is_positive(turned[:, e, e], _IN_EACH_PLANE) for e in _OFF_DIAGONAL)
    return rivals[0] if is_anatomy else usual


def _is_positive(values: np.ndarray, errors: float) -> bool:
    return bool(values.mean() > errors * values.std() / np.sqrt(len(values)))


def _evidence(patch: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(blocks, 6, 6): the mean product of a tensor's shape with that of the changes round it."""
    if min(patch.shape[:3]) < 3:
        return np.empty((0, 6, 6))
    with np.errstate(all="ignore"):
        planes = (
            np.moveaxis(patch, -1, 0).astype(np.float32, order="C") * _NORMS.astype(np.float32)[:, None, None, None]
        )
        shapes = _traceless(planes) / np.sqrt((planes * planes).sum(axis=0))
        square = (shapes * shapes).sum(axis=0)  # Two thirds of FA².
        is_tissue = (square < 0.65) & (planes[_TENSOR.diagonal] > 0).all(axis=0)
    inner = (slice(1, -1),) * 3
    counted, steps = is_tissue[inner] & (square[inner] > 0.04), []
    sides = [[(*inner[:axis], part, *inner[axis + 1 :]) for part in (slice(2, None), slice(-2))] for axis in range(3)]
    for ahead, behind in sides:
        counted &= is_tissue[ahead] & is_tissue[behind]
    for (ahead, behind), size in zip(sides, sizes, strict=True):
        steps.append((shapes[:, *ahead][:, counted] - shapes[:, *behind][:, counted]) / size)
    changes = np.array([(steps[i] * steps[j]).sum(axis=0) for i, j, _ in _TENSOR.entries]) * _NORMS[:, None]
    changes = _traceless(changes) / np.maximum(changes[_TENSOR.diagonal].sum(axis=0), 1e-12)
    blocks = np.ravel_multi_index(np.array(np.nonzero(counted)) // _SIDE, counted.shape)
    _, blocks, counts = np.unique(blocks, return_inverse=True, return_counts=True)
    sums = [np.bincount(blocks, own * other) for own in shapes[:, *inner][:, counted] for other in changes]
    return (np.array(sums) / counts).T.reshape(-1, 6, 6)[counts >= _LEAST_VOXELS]


def _traceless(planes: np.ndarray) -> np.ndarray:
    return planes - np.multiply.outer(_IDENTITY.astype(planes.dtype), planes[_TENSOR.diagonal].mean(axis=0))
