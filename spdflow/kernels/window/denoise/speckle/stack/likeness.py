"""Where a date has lost the lasting texture, as under a flood, or lacks a lasting point, such as a later building.

There the date is divided by the lasting image's smooth part alone. Its ratio would otherwise hold that texture's
negative, which the filter would take for speckle, and so print the texture on the date.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdflow.kernels.backend.flow import Value, added, where
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.denoise.passes import DATA, WEIGHT, Around, Canvas, read_planes, span, write_planes
from spdflow.kernels.window.denoise.speckle import windows
from spdflow.kernels.window.denoise.speckle.constants import Constants
from spdflow.kernels.window.denoise.speckle.layout import Channels, clamped
from spdflow.kernels.window.denoise.speckle.local_noise import contrast_of
from spdflow.kernels.window.planes import Site
from spdflow.kernels.window.taps import Taps

RADIUS = 6  # Of the smooth part, and of the window that a date's texture is judged in.

_RATIO, _LASTING, _TEXTURE, _RESULT, _SUMS = span(DATA, 5)
_SUM_COUNT = 5


@dataclass(frozen=True, eq=False)
class Likeness:
    spatial: np.ndarray
    variance: float  # Of the speckle in a pixel's mean power.
    constants: Constants
    rule = Rule.of(Packing(1))

    @functools.cached_property
    def reads(self) -> list[Taps]:
        ahead = np.eye(len(self.spatial), dtype=np.int64)[self.spatial]
        neighbors = np.concatenate([ahead, -ahead])
        return [Taps(neighbors, np.ones(len(neighbors))), *windows.bell(self.spatial, taps=RADIUS - 1)]

    def lost_share(
        self, ratio: np.ndarray, lasting: np.ndarray, texture: np.ndarray, core: tuple[slice, ...]
    ) -> np.ndarray:
        """Return for the `core` the share of the texture that a date lacks.

        The arguments are mean powers: of the date's ratio, of the lasting image, and of that over its smooth part.
        """
        canvas = Canvas(ratio[..., None], core, self, planes=_SUMS + 2 * _SUM_COUNT)
        is_data = np.isfinite(ratio)
        canvas.planes.view(WEIGHT)[...] = is_data
        canvas.planes.view(_RATIO)[...] = np.where(is_data, ratio, 0)
        canvas.planes.view(_LASTING)[...] = lasting
        canvas.planes.view(_TEXTURE)[...] = texture
        neighbors, *window = self.reads
        canvas.run(_compare, neighbors, range(_RATIO, _SUMS + _SUM_COUNT), canvas.around(neighbors))
        means = windows.begin_means(canvas, window, first=_SUMS, count=_SUM_COUNT)
        pairs = 1 / np.prod([taps.weights @ taps.weights for taps in window])
        canvas.run(_judge, window[-1], means.planes, means, _Noise(self.variance, pairs), self.constants)
        return canvas.planes.view(_RESULT)[core].copy()


class _Noise(NamedTuple):
    variance: Value
    pairs: Value  # How many independent ones a window counts for.


def _compare(site: Site, neighbors: Around) -> None:
    """Write the sums for a regression of the ratio's contrasts on the lasting image's."""
    ratio, lasting = read_planes(site, _RATIO, 2)

    def add(sums: Channels, other: Site, _: Value) -> Channels:
        of_ratio = contrast_of(ratio, other[_RATIO])
        of_lasting = contrast_of(lasting, other[_LASTING])
        products = (of_ratio * of_lasting, of_lasting * of_lasting, of_ratio * of_ratio)
        return where(site[WEIGHT] * other[WEIGHT] > 0.0, added(sums, products), sums)

    sums = neighbors.fold(site, add, (0.0, 0.0, 0.0))
    write_planes(site, _SUMS, (*sums, site[WEIGHT], np.sqrt(np.sqrt(np.maximum(ratio, 0.0)))))


def _judge(site: Site, means: windows.Means, noise: _Noise, constants: Constants) -> None:
    product, lasting_square, ratio_square, count, root = means.at(site)
    slope = -product / (lasting_square + 1e-20)  # It is 1 if the date has none of the texture.
    errors = -product * np.sqrt(noise.pairs * count / (lasting_square * ratio_square + 1e-20))
    loss = clamped((slope - constants.least_loss) / (constants.most_loss - constants.least_loss))
    of_area = loss * clamped(errors - constants.loss_errors)

    level = np.maximum(root / count, 1e-3)
    drop = -40 / math.log(10) * np.log(level)
    of_area = np.maximum(of_area, clamped((drop - constants.flood_drop) / constants.flood_ramp))

    # The log-likelihood ratio of two gamma variables: the pixel without its lasting brightness, and with it.
    relative = np.maximum(site[_RATIO], 0.0) / (level * level * level * level)
    texture = np.maximum(site[_TEXTURE], 1.0)
    evidence = (np.log(texture) - relative * (texture - 1.0)) / noise.variance
    of_point = clamped(evidence - constants.point_evidence)
    site[_RESULT] = where(site[WEIGHT] > 0.0, np.maximum(of_area, of_point), 0.0)
