"""The order of a tensor file's six components, found from its data: a 4-D NIfTI header does not give it."""

from pathlib import Path

import dask.array as da
import numpy as np

from spdflow.blocks import sampling
from spdflow.errors import SpdflowError
from spdflow.model.conventions import TENSOR_CONVENTIONS

_ORDERS = ("fsl", "ants", "mrtrix")


def sampled(components: da.Array) -> list[np.ndarray]:
    return [block for block, _ in sampling.patches(components, None, range(3), _is_present)]


def find_order(path: Path, patches: list[np.ndarray], stated: str | None, hinted: str | None) -> str:
    """In the true order most tensors are positive definite, and in a wrong one few are.

    The header may have `stated` an order, which the data must not contradict, or `hinted` at one that decides a tie.
    """
    tensors = np.concatenate([block[_is_present(block)] for block in patches]).astype(float)
    shares = {name: _definite_share(tensors[:, TENSOR_CONVENTIONS[name].order]) for name in _ORDERS}
    best, second = sorted(shares, key=lambda name: -shares[name])[:2]
    is_clear = shares[best] >= 0.4 and shares[best] >= 3 * shares[second]
    found = ", ".join(f"{share:.0%} as {name}" for name, share in shares.items())
    if is_clear and stated not in (None, best):
        raise SpdflowError(
            f"The header of {path} says the order is {stated}, but the data says {best} (positive definite: {found}). "
            f"Give order={best!r} (--order {best}) if that is right."
        )
    if order := best if is_clear else stated or hinted:
        return order
    raise SpdflowError(
        f"Cannot tell the component order of {path} (positive definite: {found}). "
        "If it holds tensors, give order (--order) as fsl, ants or mrtrix."
    )


def _is_present(block: np.ndarray) -> np.ndarray:
    return np.isfinite(block).all(axis=-1) & block.any(axis=-1)


def _definite_share(tensors: np.ndarray) -> float:
    xx, xy, xz, yy, yz, zz = tensors.T
    minor = xx * yy - xy**2
    definite = (xx > 0) & (minor > 0) & (minor * (xx * zz - xz**2) > (xx * yz - xy * xz) ** 2)
    return np.count_nonzero(definite) / max(len(tensors), 1)
