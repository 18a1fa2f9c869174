"""The `ClassModel` of a field."""

from collections.abc import Callable
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.analysis.classes.averages import class_averages
from spdflow.analysis.classes.model import Classes
from spdflow.blocks.pixels import Mask
from spdflow.blocks.tree import State
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.sets import Sets
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.matrix import nearest, sums
from spdflow.kernels.matrix.averages import AVERAGES, Average
from spdflow.kernels.matrix.descent import move, shorten, subgradient
from spdflow.kernels.matrix.elementwise import logdets
from spdflow.kernels.matrix.metrics import METRICS, Metric, distances
from spdflow.kernels.matrix.validity import USABLE, Rule, clip_eigenvalues, validity_of
from spdflow.model.conventions import change_of_axes
from spdflow.model.fields import as_field, to_matrices
from spdflow.model.scene import Scene, validities
from spdflow.model.schema import MATRIX_ATTRS, QUARTIC, form_of, is_a, packing_of, picked
from spdflow.model.units import check_unit_of_model

_TOL = 1e-5


@dataclass(frozen=True)
class MatrixClasses:
    """Centers are packed matrices (classes, element)."""

    rule: Rule
    metric: Metric
    method: Average

    @classmethod
    def of(cls, scene: Scene, metric: str | None, method: str | None) -> "MatrixClasses":
        """Whichever of the two is named picks the other."""
        average = None if method is None else lookup(AVERAGES, method, "method")
        if metric is None:
            suited = (
                m.name
                for m in METRICS.values()
                if average and (m.center == average.name or average.name.startswith(m.name))
            )
            metric = next(suited, "bhattacharyya")
        chosen = lookup(METRICS, metric, "metric")
        return cls(scene.rule, chosen, average or AVERAGES[chosen.center])

    @property
    def packing(self) -> Packing:
        return self.rule.packing

    def samples(self, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        return block.reshape(-1, block.shape[-1]), validities(self.rule, block, mask).ravel() == USABLE

    def _nearest(self, centers: np.ndarray, block: np.ndarray, mask: Mask) -> nearest.Nearest:
        ready = nearest.prepared(centers, self.packing, self.metric)
        found = nearest.nearest(block.reshape(-1, block.shape[-1]), ready, self.rule, self.metric)
        return found if mask is None else found._replace(labels=np.where(mask.ravel(), found.labels, -1))

    def nearest(self, centers: np.ndarray, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        return self._nearest(centers, block, mask)[:2]

    def costs(self, centers: np.ndarray, block: np.ndarray, mask: Mask) -> np.ndarray:
        ready = nearest.prepared(centers, self.packing, self.metric)
        costs = nearest.all_costs(block.reshape(-1, block.shape[-1]), ready, self.rule, self.metric)
        return costs if mask is None else np.where(mask.ravel(), costs, np.nan)

    def assign(self, centers: np.ndarray, block: np.ndarray, mask: Mask) -> tuple[np.ndarray, float, State]:
        packed = block.reshape(-1, block.shape[-1])
        found = self._nearest(centers, packed, mask)
        labels = np.where(found.validity >= self.method.least_validity, found.labels, -1)
        sets = Sets.of(packed, labels, None, len(centers), self.packing)
        rows = sums.totals_of(sets, centers if self.method.geometry else None, self.packing, self.method, _TOL)
        costs = np.sqrt(np.maximum(found.costs, 0)) if self.method.median else found.costs
        return found.labels, float(costs.sum(where=labels >= 0)), (sets.sizes, rows)

    def merge(self, a: State, b: State) -> State:
        return a[0] + b[0], sums.merge_totals(a[1], b[1], self.packing)

    def step(self, centers: np.ndarray, state: State) -> tuple[np.ndarray, bool]:
        with one_blas_thread(), np.errstate(all="ignore"):
            totals = sums.unpack_totals(state[1], self.packing, self.method)
            if self.method.geometry:
                step = shorten(subgradient(totals)[0] * (1 / totals.curvature_bound))[0]
                moved = move(Large.unpack(self.packing, centers).whitener(), step).pack()
            else:
                moved = self.method.leave(totals.neg_gradient).pack()
        moved = self._usable(np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, centers))
        return moved, distances(moved, centers, self.packing, METRICS["riemann"]).max() < _TOL

    def _usable(self, centers: np.ndarray) -> np.ndarray:
        return clip_eigenvalues(centers, validity_of(centers, Rule.of(self.packing)), self.packing)

    def start_space(self, rows: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        return rows, lambda centers: self.costs(centers, rows, None)

    def from_sample(self, rows: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
        return np.stack([rows[labels == c if c in labels else slice(None)].mean(axis=0, dtype=float) for c in range(k)])

    def moved_to(self, centers: np.ndarray, which: int, row: np.ndarray) -> np.ndarray:
        centers = centers.copy()
        centers[which] = row
        return centers

    def in_order(self, centers: np.ndarray) -> np.ndarray:
        """From dark to bright, by determinant, which no change of basis reorders."""
        return centers[np.argsort(logdets(centers, self.packing), kind="stable")]

    def from_labels(self, scene: Scene, labels: da.Array, classes: np.ndarray) -> Classes:
        centers = class_averages(scene, self.method, _TOL, labels, classes).point.pack()
        return Classes(scene, self, self._usable(centers))

    def from_result(self, scene: Scene, given: xr.Dataset | xr.DataArray | np.ndarray) -> Classes:
        if isinstance(given, xr.Dataset):
            if "centers" not in given or form_of(given["centers"]) != Form.MATRICES:
                raise SpdflowError(
                    "A field needs a result of cluster or classify on a field. This is for spectra, or has no centers."
                )
            given = given["centers"]
        field = as_field(given).compute()
        own = packing_of(field)
        if field.ndim != 2 or own.n != self.packing.n or own.complex > self.packing.complex:
            raise SpdflowError(f"The centers must be a list of {self.packing} matrices, as the field's, but are {own}.")
        # A fourth-order field would round a center to the nearest lifted tensor.
        centers = (given.transpose(..., "i", "j") if is_a(given, Form.MATRICES) else to_matrices(field)).values
        if (change := change_of_axes(field, scene.array)) is not None:
            centers = change @ centers @ change.conj().T
        centers = self.packing.pack(centers).astype(float)
        if not np.all(validity_of(centers, Rule.of(self.packing)) == USABLE):
            raise SpdflowError("A center is not positive definite.")
        if is_a(given, Form.MATRICES):
            diagonal = self.packing.diagonal
            traces = np.concatenate([block[..., diagonal].sum(axis=-1).ravel() for block, _ in scene.sample()])
            check_unit_of_model(centers[:, diagonal].sum(axis=-1), traces, scene.kind, "earlier result")
        return Classes(scene, self, centers)

    def described(self, scene: Scene, centers: np.ndarray) -> xr.Dataset:
        attrs = picked(scene.array, MATRIX_ATTRS) | ({"kind": QUARTIC.name} if scene.kind == QUARTIC else {})
        variables = {"centers": (("class", "i", "j"), self.packing.unpack(centers), attrs)}
        return xr.Dataset(variables, attrs={"metric": self.metric.name, "method": self.method.name})
