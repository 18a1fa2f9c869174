"""A Potts prior, under which neighboring pixels prefer the same class, solved by mean field."""

import math
from collections.abc import Sequence

import numpy as np

from spdflow.kernels.backend.arguments import Position
from spdflow.kernels.backend.flow import Value, fold, where
from spdflow.kernels.backend.launch import Pixels, launch
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.vector.lanes import SINGLE
from spdflow.kernels.window.planes import VALIDITY, Box, PlaneRows, Planes, lane_axis
from spdflow.kernels.window.separable import FIRST_FREE, sum_windows

ROUNDS = 6
PULL = 8.0  # What a wholly agreeing window adds to a class, in units of the evidence.

# The planes. From _CLASSES on, each class has two: its evidence, and the belief in it or that summed over the window.
_NEIGHBORS, _LABEL, _CLASSES = range(FIRST_FREE, FIRST_FREE + 3)


def likeliest(costs: np.ndarray, scale: float, radii: Sequence[int]) -> np.ndarray:
    """Each pixel's class, or −1 where its costs (classes, ...) are NaN. A cost of `scale` is one unit of evidence."""
    classes, size, present, least = len(costs), np.array(costs.shape[1:]), ~np.isnan(costs[0]), costs.min(axis=0)
    box, blank = Box.whole(size, lane_axis(size)), np.zeros(_CLASSES + 2 * classes, np.float32)
    planes, ones = Planes(box, np.column_stack([radii, radii]), blank, Packing(1)), [np.ones(2 * r + 1) for r in radii]
    planes.view(VALIDITY)[:] = planes.view(_NEIGHBORS)[:] = present
    for c, own in enumerate(costs):
        planes.view(_CLASSES + 2 * c)[:], planes.view(_CLASSES + 2 * c + 1)[:] = (least - own) * (1 / scale), 0
    sum_windows(planes, box, [_NEIGHBORS], ones)
    for turn in range(ROUNDS + 1):
        sum_windows(planes, box, range(_CLASSES + 1, len(blank), 2) if turn else (), ones)
        launch(_believe, Packing(1), box.shape, planes.rows(box), classes, precision=SINGLE)
    return planes.view(_LABEL).astype(np.int16)


def _believe(pixels: Pixels, planes: PlaneRows, classes: Position) -> None:
    site = planes.site(pixels)
    present, pull = site[VALIDITY] > 0.0, PULL / np.maximum(site[_NEIGHBORS], 1.0)

    def score(c: Position) -> Value:
        return site[c * 2 + _CLASSES] + pull * site[c * 2 + (_CLASSES + 1)]

    def compare(c: Position, state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        return (*where(score(c) > state[0], (score(c), state[2]), state[:2]), state[2] + 1.0)

    best, label, _ = fold(classes, compare, (-math.inf, 0.0, 0.0))

    def weigh(c: Position, total: Value) -> Value:
        site[c * 2 + (_CLASSES + 1)] = odds = np.exp(np.maximum(score(c) - best, -30.0))
        return total + odds

    share = 1.0 / fold(classes, weigh, 0.0)

    def normalize(c: Position, _: None) -> None:
        site[c * 2 + (_CLASSES + 1)] = where(present, site[c * 2 + (_CLASSES + 1)] * share, 0.0)

    fold(classes, normalize, None)
    site[_LABEL] = where(present, label, -1.0)
