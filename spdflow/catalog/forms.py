"""The forms of data that verbs take and give."""

import enum
from typing import NamedTuple


class Form(enum.Enum):
    """Each value is how a message names it."""

    FIELD = "a field of matrices"
    CUBE = "a cube, with a vector in each pixel"
    MAP = "a map, with one number in each pixel"
    MATRICES = "matrices on the dims i and j"
    MAPS = "a set of maps"
    CLASSES = "a result of cluster or classify"
    BACKGROUND = "a result of shrinkage"
    TABLE = "a table"


class Sketch(NamedTuple):
    """What is known of a result before it is made."""

    form: Form
    pixels: int
    values: int  # For each pixel.
    itemsize: int
    is_complex: bool = False

    @property
    def nbytes(self) -> int:
        return self.pixels * self.values * self.itemsize
