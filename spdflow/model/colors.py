"""The colors of classes, the same in a plot and in a GeoTIFF's color table."""

import numpy as np

# Okabe and Ito's seven, which the color-blind can tell apart.
_HUES = np.array(
    [[0, 114, 178], [230, 159, 0], [0, 158, 115], [240, 228, 66], [86, 180, 233], [213, 94, 0], [204, 121, 167]]
)
_SHADES = [(0.0, 0), (0.5, 0), (0.62, 255), (0.75, 0), (0.3, 255), (0.27, 0)]  # A share of black or of white.


def class_colors(count: int) -> np.ndarray:
    """RGBA bytes for the labels 0 to `count`. 0 is clear. Past seven classes the hues return, darker and lighter."""
    palette = np.concatenate([_HUES * (1 - share) + share * gray for share, gray in _SHADES])
    opaque = np.column_stack([np.resize(palette, (count, 3)), np.full(count, 255)])
    return np.vstack([[0, 0, 0, 0], opaque]).round().astype(np.uint8)
