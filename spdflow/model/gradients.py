"""A diffusion-weighted series' gradients: as coordinates of its bands, and as the table that a fit needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from spdflow.errors import SpdflowError

COORDS = ("bval", "bvec_x", "bvec_y", "bvec_z")
_UNWEIGHTED = 50.0  # s/mm². Scanners record b = 0 as 5 or 15.
_LONGEST = 1e3  # A direction's squared length scales its b-value, and no b-value reaches a million.


def with_gradients(series: xr.DataArray, table: np.ndarray, axes: str) -> xr.DataArray:
    """`table` has b and a direction for each volume, and `axes` names the directions' frame."""
    coords = {name: ("band", column, {"axes": axes}) for name, column in zip(COORDS, table.T, strict=True)}
    return series.assign_coords(coords)


def as_table(bvals: object, bvecs: object, volumes: int) -> tuple[np.ndarray, str]:
    """For `with_gradients`: from FSL's pair of tables, or from MRtrix's one of four columns, given as either."""
    given = [np.array(each, float) for each in (bvals, bvecs) if each is not None]
    if len(given) == 1:
        if given[0].shape != (volumes, 4):
            raise SpdflowError(f"Give both bvals and bvecs, or as either an MRtrix table of {volumes} rows of x y z b.")
        return np.roll(given[0], 1, axis=1), "world"
    b, g = given[0].ravel(), given[1]
    if len(b) != volumes:
        raise SpdflowError(f"bvals has {len(b)} values, but the series has {volumes} volumes.")
    if g.shape not in ((volumes, 3), (3, volumes)):
        raise SpdflowError(
            f"bvecs has shape {g.shape}, but the series has {volumes} volumes, "
            f"so it must be 3×{volumes} or {volumes}×3."
        )
    return np.column_stack([b, g if g.shape[1] == 3 else g.T]), "fsl"


class Gradients(NamedTuple):
    b: np.ndarray
    directions: np.ndarray  # Of unit length, or zero where there is none.

    @classmethod
    def of(cls, table: np.ndarray) -> "Gradients":
        b, g = table[:, 0].copy(), table[:, 1:]
        if not np.all(b >= 0) or not _UNWEIGHTED < b.max() < 1e6:
            raise SpdflowError(
                f"bvals must be in s/mm², with some over {_UNWEIGHTED:g}, but they run from {b.min():g} to {b.max():g}."
            )
        if (too_long := np.abs(g) > _LONGEST).any():
            volume = too_long.any(axis=1).argmax()
            raise SpdflowError(
                f"The direction of volume {volume} (counted from 0) is {g[volume]}, far from unit length."
            )
        lengths = np.linalg.norm(g, axis=1)
        has_direction = (b > _UNWEIGHTED) & (lengths > 1e-6)
        if (np.abs(np.log(lengths[has_direction] ** 2)) > 0.01).any():  # More than rounding: they give the shells.
            b[has_direction] *= lengths[has_direction] ** 2
        b[b <= _UNWEIGHTED] = 0
        return cls(b, np.divide(g, lengths[:, None], out=np.zeros_like(g), where=(has_direction & (b > 0))[:, None]))

    def in_shells(self, shells: float | Sequence[float] | None) -> np.ndarray:
        if shells is None:
            return np.ones(len(self.b), bool)
        chosen = self.b == 0
        for shell in np.atleast_1d(shells).tolist():
            near = np.abs(self.b - shell) <= max(0.1 * shell, _UNWEIGHTED)
            if not near.any():
                listed = ", ".join(f"{b:g}" for b in np.unique(self.b.round(-2)))
                raise SpdflowError(f"There is no shell at b = {shell:g}. There are: {listed}.")
            chosen |= near
        return chosen
