"""Classes of matrices, for `cluster` and `classify` on a field. `SpectralClasses` is the same for cubes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from spdflow.analysis.average import class_averages
from spdflow.blocks.journal import State
from spdflow.errors import SpdflowError, lookup
from spdflow.kernels.backend.large import Large
from spdflow.kernels.backend.packing import Packing
from spdflow.kernels.backend.threads import one_blas_thread
from spdflow.kernels.matrix import nearest, sums
from spdflow.kernels.matrix.averages import AVERAGES, Average
from spdflow.kernels.matrix.descent import move, shorten, subgradient
from spdflow.kernels.matrix.metrics import METRICS, Metric, distances
from spdflow.kernels.matrix.validity import UNUSABLE, USABLE, Rule, clip_eigenvalues, validity_of
from spdflow.model.fields import as_field, kind_of, packing_of, to_matrices
from spdflow.model.maps import by_class
from spdflow.model.scene import Scene, validities

_TOL = 1e-5


@dataclass(frozen=True)
class MatrixClasses:
    """Centers are packed matrices (classes, element). Methods on a block take its mask too."""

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
        scene.ensure_looks()
        return cls(scene.rule, chosen, average or AVERAGES[chosen.center])

    @property
    def packing(self) -> Packing:
        return self.rule.packing

    def samples(self, block: np.ndarray, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        """The block as rows, and which of them could be a center."""
        return block.reshape(-1, block.shape[-1]), validities(self.rule, block, mask).ravel() == USABLE

    def _nearest(self, centers: np.ndarray, block: np.ndarray, mask: Any) -> nearest.Nearest:
        ready = nearest.prepared(centers, self.packing, self.metric)
        found = nearest.nearest(block.reshape(-1, block.shape[-1]), ready, self.rule, self.metric)
        return found if mask is None else found._replace(labels=np.where(mask.ravel(), found.labels, -1))

    def nearest(self, centers: np.ndarray, block: np.ndarray, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's class, or −1, and its cost there."""
        return self._nearest(centers, block, mask)[:2]

    def costs(self, centers: np.ndarray, block: np.ndarray, mask: Any) -> np.ndarray:
        """(classes, pixels), NaN where a pixel is missing."""
        ready = nearest.prepared(centers, self.packing, self.metric)
        costs = nearest.all_costs(block.reshape(-1, block.shape[-1]), ready, self.rule, self.metric)
        return costs if mask is None else np.where(mask.ravel(), costs, np.nan)

    def assign(self, centers: np.ndarray, block: np.ndarray, mask: Any) -> tuple[np.ndarray, float, State]:
        """The labels, the objective, and the sums from which `step` moves the centers."""
        found, packed = self._nearest(centers, block, mask), block.reshape(-1, block.shape[-1])
        labels = np.where(found.validity >= (UNUSABLE if self.method.takes_unusable else USABLE), found.labels, -1)
        counts, rows = np.zeros(len(centers), np.int64), sums.no_totals(len(centers), self.packing)
        for c, at in by_class(labels):
            own = packed[at] if isinstance(at, slice) else packed.take(at, axis=0)
            counts[c] = len(own)
            if self.method.geometry:
                rows[c] = sums.totals_of(own, np.ones(len(own)), centers[c], self.packing, self.method, _TOL)
            else:
                rows[c, 4 : 4 + self.packing.size] = np.einsum(
                    "ke->e", sums.mapped(own, self.packing, self.method.enter)
                )
        costs = np.sqrt(np.maximum(found.costs, 0)) if self.method.median else found.costs
        return found.labels, float(costs.sum(where=labels >= 0)), (counts, rows)

    def merge(self, a: State, b: State) -> State:
        return a[0] + b[0], sums.merge_totals(a[1], b[1], self.packing)

    def step(self, centers: np.ndarray, state: State) -> tuple[np.ndarray, bool]:
        """Move each center to its class's average, or one step towards it. Also says if all have come to rest."""
        totals = sums.unpack_totals(state[1], self.packing, self.method)
        with one_blas_thread(), np.errstate(all="ignore"):
            if self.method.geometry:
                step = shorten(subgradient(totals)[0] * (1 / totals.curvature_bound))[0]
                moved = move(Large.unpack(self.packing, centers).whitener(), step).pack()
            else:
                moved = self.method.leave(totals.neg_gradient * (1 / state[0])).pack()
        moved = self._usable(np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, centers))
        return moved, distances(moved, centers, self.packing, METRICS["riemann"]).max() < _TOL

    def _usable(self, centers: np.ndarray) -> np.ndarray:
        return clip_eigenvalues(
            centers, validity_of(centers, Rule(self.packing, float(np.finfo(float).eps))), self.packing
        )

    def start_space(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """For k-means++ on a sample: its points, and their costs (centers, points) to centers of that kind."""
        return rows, lambda centers: self.costs(centers, rows, None)

    def from_sample(self, rows: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
        """Centers for labeled rows. A class with no row gets any center."""
        return np.stack([rows[labels == c if c in labels else slice(None)].mean(axis=0, dtype=float) for c in range(k)])

    def moved_to(self, centers: np.ndarray, which: np.ndarray, rows: np.ndarray) -> np.ndarray:
        centers = centers.copy()
        centers[which] = rows
        return centers

    def in_order(self, centers: np.ndarray) -> np.ndarray:
        """From dark to bright, by determinant, which no change of basis reorders."""
        return centers[np.argsort(sums.logdets(centers, self.packing), kind="stable")]

    def from_labels(self, scene: Scene, labels: Any, classes: np.ndarray) -> tuple["MatrixClasses", np.ndarray]:
        return self, self._usable(class_averages(scene, self.method, _TOL, labels, classes).point.pack())

    def from_result(self, scene: Scene, given: Any) -> tuple["MatrixClasses", np.ndarray]:
        """The centers of an earlier result, or matrices (classes, n, n), once they are known to suit the scene."""
        if isinstance(given, xr.Dataset) and given["centers"].ndim != 3:
            raise SpdflowError("The centers are spectra, but this is a field of matrices.")
        given = given["centers"] if isinstance(given, xr.Dataset) else given
        field = as_field(given).compute()
        own = packing_of(field)
        if field.ndim != 2 or own.n != self.packing.n or own.complex > self.packing.complex:
            raise SpdflowError(
                f"The centers must be a list of {self.packing} matrices, as the field's are, but are {own}."
            )
        if None not in (kind_of(field), scene.kind) and kind_of(field) != scene.kind:
            raise SpdflowError(
                f"The centers are in another basis: {kind_of(field)}, and the field {scene.kind}. "
                "Use convert on the field."
            )
        frames = [array.attrs["whitener"] for array in (field, scene.array) if "whitener" in array.attrs]
        if frames and not np.allclose(frames[0], frames[-1], atol=1e-3):
            raise SpdflowError(
                "The centers are in another basis: their whitener differs from the field's. Convert both scans to mrtrix."
            )
        # A fourth-order field would round a center to the nearest lifted tensor.
        unpacked = given.transpose(..., "i", "j") if "j" in getattr(given, "dims", ()) else to_matrices(field)
        centers = self.packing.pack(unpacked.values).astype(float)
        if not np.all(validity_of(centers, Rule(self.packing, float(np.finfo(float).eps))) == USABLE):
            raise SpdflowError("A center is not positive definite.")
        return self, centers

    def described(self, scene: Scene, centers: np.ndarray) -> xr.Dataset:
        attrs = {key: scene.array.attrs[key] for key in ("units", "whitener") if key in scene.array.attrs}
        attrs |= {"kind": scene.kind} if scene.kind else {}
        variables = {"centers": (("class", "i", "j"), self.packing.unpack(centers), attrs)}
        return xr.Dataset(variables, attrs={"metric": self.metric.name, "method": self.method.name})
