"""What every format's writer is given, and the pass in which workers write their own chunks."""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import dask.array as da
import numpy as np
import xarray as xr

from spdflow.blocks import run
from spdflow.blocks.disk import flush_staged
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.model.arrays import transposed, with_values
from spdflow.model.dims import axes_of, pixel_dims
from spdflow.model.fields import as_field
from spdflow.model.schema import is_a, picked
from spdflow.model.types import Labeled, Location

FORMAT_VERSION = 3
PLACE_AND_NODATA = ("transform", "crs", "gcps", "gcp_crs", "nodata")  # A map format has fields of its own for these.

Sink = Callable[[Region, np.ndarray], Sequence[Path]]  # It writes a block, and says to which local files.


@runtime_checkable
class ChunkedSink(Protocol):
    """A sink with a file for each chunk, so that some may be lost between one run and the next."""

    def __call__(self, region: Region, block: np.ndarray) -> Sequence[Path]: ...

    def lost_among(self, regions: Sequence[Region]) -> list[Region]:
        """Return those regions that lack a chunk. A region is whole along the axes that it leaves out."""


@dataclass
class Writer:
    """A writer may be run again on a half-written output. It must then keep what is there and call `store` alike."""

    scratch: Path
    tally: Sequence[da.Array] = ()  # Arrays (..., k) to sum over their pixels, in the pass that computes them anyway.
    sums: dict[str, np.ndarray] = field(default_factory=dict)  # By the array's name.
    notes: list[str] = field(default_factory=list)  # What the user must know of the values that were written.

    def store(self, writes: Sequence[tuple[da.Array, Sink]]) -> None:
        """Arrays on the same chunks go in one pass, and so share the work upstream."""
        groups: dict[Any, list[tuple[da.Array, Sink | None]]] = defaultdict(list)
        for array, sink in [*writes, *((array, None) for array in self.tally)]:
            split = max((axis + 1 for axis, count in enumerate(array.numblocks) if count > 1), default=0)
            groups[array.chunks[:split]].append((array, sink))
        self.tally = ()
        for chunks, group in groups.items():
            arrays, sinks = zip(*group, strict=True)
            write = functools.partial(_write, sinks, run.current().journal is not None)
            lost_among = functools.partial(_lost_among, sinks)
            sums = reduce("Writing", write, arrays, axes=len(chunks), lost_among=lost_among)
            self.sums |= zip([array.name for array, sink in group if sink is None], sums, strict=True)


def _lost_among(sinks: Sequence[Sink | None], regions: Sequence[Region]) -> list[Region]:
    lost = []
    for sink in sinks:
        if isinstance(sink, ChunkedSink):
            lost += sink.lost_among(regions)
    return lost


def _write(sinks: Sequence[Sink | None], is_journaled: bool, region: Region, *blocks: np.ndarray) -> State:
    sums, files = [], list[Path]()
    for sink, block in zip(sinks, blocks, strict=True):
        if sink is None:
            sums.append(np.array([plane.sum(dtype=float) for plane in np.moveaxis(block, -1, 0)]))
        else:
            files += sink((*region, *(slice(0, n) for n in block.shape[len(region) :])), block)
    if is_journaled:  # The journal is about to say that this is done.
        flush_staged(files)
    return tuple(sums)


def plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as JSON can hold them."""

    def convert(value: Any) -> Any:
        return (
            value.tolist() if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU" else str(value)
        )

    result = json.loads(json.dumps({str(key): value for key, value in attrs.items()}, default=convert))
    if "_FillValue" in result:
        result.setdefault("nodata", result.pop("_FillValue"))
    if isinstance(result.get("nodata"), float) and not math.isfinite(result["nodata"]):
        del result["nodata"]  # Such a pixel is missing anyway.
    return result


def check_version(path: Location, record: Mapping[str, Any]) -> None:
    if record.get("format_version", 1) > FORMAT_VERSION:
        raise SpdflowError(
            f"{path} has format version {record['format_version']}, from a newer spdflow. Upgrade to open it."
        )


def one_array(obj: Labeled, format_name: str) -> xr.DataArray:
    """For a format that holds one array: the array itself, with its values last, or a result's labels."""
    if isinstance(obj, xr.Dataset):
        if "labels" not in obj:
            raise SpdflowError(
                f"{format_name} cannot hold this result ({', '.join(map(str, obj))}). Save it as .zarr or .nc."
            )
        obj = obj["labels"].assign_attrs(picked(obj, ("provenance",)))
    if not obj.size or not obj.ndim or obj.dtype.kind not in "biufc" or obj.dtype.char in "gG":
        raise SpdflowError(f"{format_name} holds an image of numbers, not {obj.dtype} of shape {obj.shape}.")
    obj = (
        with_values(obj, functools.partial(np.asarray, dtype=np.float32), np.float32)
        if obj.dtype == np.float16
        else obj
    )
    return as_field(obj) if is_a(obj, Form.FIELD) else transposed(obj, *pixel_dims(obj), ...)


def image_axes(array: xr.DataArray, format_name: str) -> tuple[int, int]:
    """Which axes are the rows and the columns."""
    dims = pixel_dims(array)
    if len(dims) != 2:
        raise SpdflowError(
            f"{format_name} holds a 2-D image, but the dims are {', '.join(map(str, dims))}. Save it as .zarr."
        )
    axes = axes_of(array)
    return (1, 0) if dims == (axes.get("X"), axes.get("Y")) else (0, 1)
