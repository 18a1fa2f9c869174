"""How a symmetric or Hermitian matrix is packed as real numbers."""

import functools
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Packing:
    """The upper triangle of an n×n matrix, row by row, with a real part before its imaginary part.

    A diagonal matrix holds its diagonal alone, and every kernel then leaves out the rest.
    """

    n: int
    complex: bool = False
    is_diagonal: bool = False

    @classmethod
    def of_diagonal(cls, n: int) -> "Packing":
        return cls(n, is_diagonal=n > 1)

    @functools.cached_property
    def entries(self) -> list[tuple[int, int, bool]]:
        """For each element: its row, its column, and whether it is an imaginary part."""
        return [
            (i, j, imaginary)
            for i in range(self.n)
            for j in range(i, i + 1 if self.is_diagonal else self.n)
            for imaginary in ((False, True) if self.complex and i != j else (False,))
        ]

    @property
    def size(self) -> int:
        return self.n if self.is_diagonal else self.n**2 if self.complex else self.n * (self.n + 1) // 2

    @property
    def diagonal(self) -> list[int]:
        return [e for e, (i, j, _) in enumerate(self.entries) if i == j]

    @property
    def is_small(self) -> bool:
        """Whether all vector code serves it. Past real 10×10 and complex 8×8, much takes too long to compile."""
        return self.size <= 21 or (self.n <= 10 and self.size <= 64)

    @property
    def fits_lanes(self) -> bool:
        """Whether the vector code serves it that needs no eigenvalues and no `descend`."""
        return self.is_small or (self.n <= 16 and self.size <= 136)

    def pack(self, matrices: np.ndarray) -> np.ndarray:
        """(..., n, n) to (..., size). The lower triangle is not read."""
        real = matrices.real.dtype
        flat = np.ascontiguousarray(matrices if self.complex else matrices.real, self._unpacked(real))
        return flat.reshape(*matrices.shape[:-2], self.n**2).view(real).take(_positions(self)[0], axis=-1)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """(..., size) to (..., n, n)."""
        upper, lower, sign = _positions(self)
        matrices = np.zeros((*packed.shape[:-1], self.n**2), self._unpacked(packed.dtype))
        flat = matrices.view(packed.dtype)
        flat[..., lower] = packed * sign.astype(packed.dtype)
        flat[..., upper] = packed
        return matrices.reshape(*packed.shape[:-1], self.n, self.n)

    def _unpacked(self, real: np.dtype) -> np.dtype:
        return np.result_type(real, np.complex64) if self.complex else real

    def linear_map(self, transform: np.ndarray) -> np.ndarray:
        """The matrix M for which `packed @ M` packs A X Aᴴ, where A is `transform`. It may have fewer rows than X."""
        return replace(self, n=len(transform)).pack(transform @ self.unpack(np.eye(self.size)) @ transform.conj().T)

    def __str__(self) -> str:
        return f"{'complex' if self.complex else 'diagonal' if self.is_diagonal else 'real'} {self.n}×{self.n}"


@functools.lru_cache(32)
def _positions(packing: Packing) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each element and its mirror image lie in the flattened real view, and the mirror's sign."""
    i, j, imaginary = np.array(packing.entries).T
    step = 2 if packing.complex else 1
    return (i * packing.n + j) * step + imaginary, (j * packing.n + i) * step + imaginary, 1 - 2 * imaginary
