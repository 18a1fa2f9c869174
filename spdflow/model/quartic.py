"""Fourth-order diffusion tensors T as 6×6 matrices.

The 15 coefficients are the distinct entries T_ijkl, so the diffusivity along g is Σ T_ijkl g_i g_j g_k g_l over all
81 index tuples. T's own Mandel matrix K is often indefinite in real tissue. The lift G = K + L − sym(L) has the same
diffusivity in every direction, and is far more often positive definite. L is the map X ↦ (QX + XQ)/2, where Q is T's
second-order part.
"""

import itertools

import numpy as np

from spdflow.kernels.backend.packing import Packing

INDICES = list(itertools.combinations_with_replacement(range(3), 4))
NAMES = ["".join("xyz"[i] for i in index) for index in INDICES]

# (15, 3, 3, 3, 3): the full tensor for each coefficient.
BASIS = np.array([[tuple(sorted(full)) == index for full in np.ndindex(3, 3, 3, 3)] for index in INDICES], float)
BASIS = BASIS.reshape(15, 3, 3, 3, 3)
_COUNTS = BASIS.sum(axis=(1, 2, 3, 4))

_MANDEL = Packing(3).unpack(np.eye(6))
_MANDEL /= np.linalg.norm(_MANDEL, axis=(1, 2), keepdims=True)

_TRACED = np.einsum("cijkk->cij", BASIS)
_SECOND = 6 / 7 * _TRACED - 3 / 35 * np.einsum("ckk,ij->cij", _TRACED, np.eye(3))

# Each is the matrix M for which `values @ M` converts.
SECOND_ORDER = Packing(3).pack(_SECOND)
SYMMETRIZE = (
    np.einsum("eab,aij,bkl,cijkl->ec", Packing(6).unpack(np.eye(21)), _MANDEL, _MANDEL, BASIS, optimize=True) / _COUNTS
)
_K = Packing(6).pack(np.einsum("aij,cijkl,bkl->cab", _MANDEL, BASIS, _MANDEL))
_L = Packing(6).pack(np.einsum("aij,cjk,bki->cab", _MANDEL, _SECOND, _MANDEL))
LIFT = _K + _L - _L @ SYMMETRIZE @ _K


def monomials(directions: np.ndarray) -> np.ndarray:
    """(..., 15): what each coefficient adds to the diffusivity along directions (..., 3)."""
    return directions[..., INDICES].prod(axis=-1) * _COUNTS


def linear_map(turn: np.ndarray) -> np.ndarray:
    """The matrix M for which `coefficients @ M` is the tensor turned by `turn`."""
    turned = np.einsum("cijkl,pi,qj,rk,sl->cpqrs", BASIS, turn, turn, turn, turn, optimize=True)
    return turned[:, *np.transpose(INDICES)]


def lifted_turn(turn: np.ndarray) -> np.ndarray:
    """The 6×6 matrix that turns a lifted tensor as `turn` does its axes."""
    return np.einsum("aij,ik,jl,bkl->ab", _MANDEL, turn, turn, _MANDEL)
