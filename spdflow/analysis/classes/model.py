"""What `cluster` and `classify` need of a model: `MatrixClasses` for a field, `SpectralClasses` for a cube."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks.pixels import Mask
from spdflow.blocks.tree import State
from spdflow.model.images import Image

Centers = Any  # Each model has its own type, which only it looks into.
ImageT = TypeVar("ImageT", bound=Image, contravariant=True)


class ClassModel(Protocol[ImageT]):
    """It is sent to the workers, so it holds no image."""

    def samples(self, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        """The block as rows, and which of them could be a center."""

    def costs(self, centers: Centers, block: np.ndarray, mask: Mask) -> np.ndarray:
        """(classes, pixels), NaN where a pixel is missing."""

    def nearest(self, centers: Centers, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's class, or −1, and its cost there."""

    def assign(self, centers: Centers, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, float, State]:
        """The labels, the objective, and the sums from which `step` moves the centers. The first sum is the count."""

    def merge(self, a: State, b: State) -> State:
        """Two blocks' sums as one."""

    def step(self, centers: Centers, state: State) -> tuple[Centers, bool]:
        """Move each center to its class's average, or one step towards it. Also says if all have come to rest."""

    def start_space(self, rows: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """For k-means++ on a sample: its points, and their costs (centers, points) to centers of that kind."""

    def from_sample(self, rows: np.ndarray, labels: np.ndarray, k: int) -> Centers:
        """Centers for labeled rows. A class with no row gets any center."""

    def moved_to(self, centers: Centers, which: int, row: np.ndarray) -> Centers:
        """With one center at a pixel."""

    def in_order(self, centers: Centers) -> Centers:
        """From dark to bright."""

    def from_labels(self, image: ImageT, labels: da.Array, classes: np.ndarray) -> "Classes":
        """The classes of a label map."""

    def from_result(self, image: ImageT, given: xr.Dataset | xr.DataArray | np.ndarray) -> "Classes":
        """The centers of an earlier result, or a list of them, brought onto the image's axes or bands."""

    def described(self, image: ImageT, centers: Centers) -> xr.Dataset:
        """The centers as a result holds them."""


class Classes(NamedTuple):
    image: Image
    model: ClassModel
    centers: Centers = None
