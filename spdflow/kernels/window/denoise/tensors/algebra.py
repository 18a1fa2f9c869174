"""The operations on tensors that several passes share."""

import math

import numpy as np

from spdflow.kernels.backend.flow import Value
from spdflow.kernels.backend.matrices import Matrix
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.small import Small

TENSOR = Packing(3)
TINY = 1e-30  # It keeps an empty sum from dividing by zero.


def second_order(matrix: Matrix) -> Small:
    """Return a tensor as it is, and of a fourth-order one's 6×6 matrix its product with the identity."""
    assert isinstance(matrix, Small)
    if matrix.n == 3:
        return matrix
    sums = [sum(row[e].re for e in TENSOR.diagonal) for row in matrix.rows()]
    return Small(TENSOR, [x if e in TENSOR.diagonal else x * math.sqrt(0.5) for e, x in enumerate(sums)])


def deviatoric(matrix: Matrix) -> Matrix:
    """Return a tensor of either order less its isotropic part."""
    return matrix + second_order(matrix).trace() * (-1 / 3)


def rounded(tensor: Small, share: Value) -> Small:
    """Return a tensor that is nearer to a sphere, by mixing in `share` of an isotropic one of its norm."""
    isotropic = np.sqrt(tensor.dot(tensor) * (1 / 3))
    return (tensor + share * isotropic) * (1.0 / (1.0 + share))
