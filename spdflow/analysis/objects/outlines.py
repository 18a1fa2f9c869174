"""Each object's outline, from its runs of pixels."""

import numpy as np
import shapely

from spdflow.analysis.objects.grouping import Runs
from spdflow.model.placement.positions import Positions


def outlines_in_pixels(runs: Runs, shape: tuple[int, ...], count: int) -> np.ndarray:
    """Return a shape for each object, with the column as x and the row as y. Pixels that meet at a corner are parts."""
    order = np.lexsort((runs.starts, runs.owners))
    *_, rows, columns = np.unravel_index(runs.starts[order], shape)
    boxes = shapely.box(columns - 0.5, rows - 0.5, columns + runs.lengths[order] - 0.5, rows + 0.5)
    ends = np.cumsum(np.bincount(runs.owners, minlength=count))
    sizes = np.diff(ends, prepend=0)
    outlines = boxes[ends - 1]
    for size in np.unique(sizes[sizes > 1]):
        which = np.flatnonzero(sizes == size)
        outlines[which] = shapely.union_all(boxes[ends[which, None] - size + np.arange(size)], axis=1)
    # Chunks cut runs, and would otherwise show in the vertices.
    return shapely.normalize(shapely.simplify(shapely.normalize(outlines), 0))


def on_map(outlines: np.ndarray, positions: Positions) -> np.ndarray:
    """Take outlines from pixels to the map. One with a corner that has no place becomes None."""
    if not positions.is_affine:
        outlines = shapely.segmentize(outlines, 1.0)

    def placed_points(points: np.ndarray) -> np.ndarray:
        found = np.column_stack(positions.at(points[:, 1], points[:, 0]))
        return np.where(np.isnan(found), np.inf, found)  # A ring that starts with NaN would not close.

    placed = shapely.transform(outlines, placed_points)
    placed[~np.isfinite(shapely.bounds(placed)).all(axis=1)] = None
    return placed
