"""A radar's complex channels as matrices of one look."""

from dataclasses import dataclass

import numpy as np

from spdflow.blocks.pixels import Mask
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.products import cached_parts
from spdflow.model.channels import scattering_vector, vector_attrs
from spdflow.model.cubes import Bands, Cube
from spdflow.model.fields import mix
from spdflow.model.schema import COVARIANCE


@dataclass(frozen=True, eq=False)
class SingleLooks:
    bands: Bands
    names: list[str]

    @classmethod
    def of(cls, cube: Cube) -> "SingleLooks":
        return cls(cube.bands, [str(band) for band in cube.array["band"].values[cube.bands.used]])

    @property
    def packing(self) -> Packing:
        return Packing(n := scattering_vector(self.names).shape[1], n > 1)

    @property
    def attrs(self) -> dict[str, str]:
        return {"kind": str(COVARIANCE.name)} | vector_attrs(self.names)

    def __call__(self, block: np.ndarray, mask: Mask) -> np.ndarray:
        """k kᴴ for each pixel, packed, in float64. A missing pixel is NaN or zero."""
        (rows, valid), vector, packing = self.bands.rows(block, mask), scattering_vector(self.names), self.packing
        looks = np.empty((len(rows), packing.size))
        with np.errstate(invalid="ignore"):
            for part in cached_parts(rows):
                re, im = (mix(vector, each.astype(float)).T for each in (rows[part].real, rows[part].imag))
                for e, (i, j, imaginary) in enumerate(packing.entries):
                    looks[part, e] = im[i] * re[j] - re[i] * im[j] if imaginary else re[i] * re[j] + im[i] * im[j]
        spoilt = np.flatnonzero(~valid)
        looks[spoilt[looks[spoilt].any(axis=1)]] = np.nan
        return looks.reshape(*block.shape[:-1], -1)
