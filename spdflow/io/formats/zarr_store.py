"""Zarr, format 3: checksummed, versioned, and readable by `xarray.open_zarr`."""

import functools
import itertools
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

from spdflow.blocks.budget import regular
from spdflow.blocks.recipes import Recipe, Region, from_recipe, rechunked
from spdflow.blocks.reduction import joined, reduce
from spdflow.errors import PassingFaultError, SpdflowError
from spdflow.io.formats.datasets import UNDECODED, as_dataset, from_groups
from spdflow.io.formats.unnamed import chosen
from spdflow.io.read_errors import reading
from spdflow.io.sources import Request, file_system, is_remote, natural_order
from spdflow.io.writing import Writer, check_version
from spdflow.model.types import Labeled, Location

ROOT = "zarr.json"
POINTER = "unfinished copy, which spdflow can open"  # A type of node that other readers refuse.


class _Complete(WrapperStore):
    """We write every chunk, so one that is not there was lost. Zarr would read it as zeros."""

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        value = await super().get(key, prototype, byte_range)
        if value is None and "c" in key.split("/")[1:2]:
            raise FileNotFoundError(f"the chunk {key} is missing")
        return value


def _store(location: Location, read_only: bool) -> FsspecStore | LocalStore:
    if is_remote(location):
        return FsspecStore(file_system(location, asynchronous=True), read_only, str(location).removeprefix("s3://"))
    return LocalStore(location, read_only=read_only)


def _root_of(location: Location) -> dict[str, Any]:
    try:
        return json.loads(file_system(location).cat_file(f"{location}/{ROOT}"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}


def pointer_of(location: Location) -> dict[str, Any]:
    """What stands for the root of a store on S3 while it is copied into place. Otherwise empty."""
    root = _root_of(location) if is_remote(location) else {}
    return root if root.get("node_type") == POINTER and str(root.get("id")).isalnum() else {}


def staging_prefix(location: Location, id: str) -> str:
    return f"{location}.partial-{id}"


def _whole(location: Location) -> Location:
    return f"{staging_prefix(location, pointer['id'])}/output" if (pointer := pointer_of(location)) else location


def files_in(location: Location) -> dict[str, str | None]:
    """Every file under a store, by its name there, with its tag on S3."""
    start = len(str(location).removeprefix("s3://")) + 1
    found = file_system(location).find(str(location), detail=True)
    return {key[start:]: entry.get("ETag") for key, entry in found.items() if not key.endswith("/")}


def _record_of(location: Location) -> dict[str, Any] | None:
    """What spdflow noted in a finished store. None for any other store or folder, or a copy that xarray made of one.

    Such a copy keeps the note, but leaves out empty chunks. It shows by its variables, or by their fill values.
    """
    root = _root_of(location)
    try:
        record, arrays = root["attributes"]["spdflow"], root["consolidated_metadata"]["metadata"]
        is_copy = set(record["variables"]) - set(arrays) or any(
            "_FillValue" in a["attributes"] for a in arrays.values()
        )
    except (KeyError, TypeError):
        return None
    return None if is_copy else record


def foreign_files(location: Location) -> list[str] | None:
    """What a finished store holds besides what we wrote. None if it is not ours."""
    if not (record := pointer_of(location) or _record_of(location)):
        return None
    ours = re.compile(rf"zarr\.json|({'|'.join(map(re.escape, record['variables']))})/(zarr\.json|c(/\d+)*)")
    return sorted(name for name in files_in(location) if not ours.fullmatch(name))


def read(location: Location, request: Request) -> Labeled:
    location = _whole(location)
    record, store = _record_of(location), _store(location, True)
    check_version(location, record or {})
    options: dict[str, Any] = UNDECODED | {"engine": "zarr"}
    if record:
        dataset = xr.open_dataset(cast(Any, _Complete(store)), consolidated=True, **options)
        return from_groups({"/": dataset}, location, request)
    try:
        node = zarr.open(store, mode="r")
    except FileNotFoundError as error:
        raise SpdflowError(f"{location} is not a Zarr store, or it was never finished.") from error
    members = [("", node)] if isinstance(node, zarr.Array) else node.members(max_depth=None)
    arrays = {name: array for name, array in members if isinstance(array, zarr.Array)}
    if isinstance(node, zarr.Group) and all(_dims(array) or not array.ndim for array in arrays.values()):
        groups = xr.open_groups(cast(Any, store), consolidated=False, **options)
        groups = {path: _as_declared(groups[path], path, arrays) for path in sorted(groups)}
        return from_groups(groups, location, request)
    array = arrays[chosen({name: array.shape for name, array in arrays.items()}, location, request)]
    dims = _dims(array) or [f"phony_dim_{axis}" for axis in range(array.ndim)]
    attrs = {key: value for key, value in array.attrs.items() if key not in ("_ARRAY_DIMENSIONS", "_FillValue")}
    attrs |= {"_FillValue": fill} if isinstance(fill := array.attrs.get("_FillValue"), int | float) else _fill_of(array)
    bare = xr.Variable(dims, da.from_array(array, array.chunks), attrs, {"chunks": array.chunks})
    return from_groups({"/": xr.Dataset({"__bare": bare})}, location, request)


def _as_declared(group: xr.Dataset, path: str, arrays: Mapping[str, zarr.Array]) -> xr.Dataset:
    """Give each variable its fill value. Sort them, since a store lists them in no fixed order."""
    names = sorted(map(str, group.data_vars), key=natural_order)
    for name in names:
        variable = group.variables[name]
        variable.attrs = _fill_of(arrays[f"{path}/{name}".lstrip("/")]) | variable.attrs
    return group[[*names, *group.coords]]


def _fill_of(array: zarr.Array) -> dict[str, Any]:
    """Return its fill value as CF declares one. Zarr's default of 0 says nothing about what is missing."""
    fill = array.fill_value
    is_chosen = array.dtype.kind in "iuf" and fill is not None and fill != 0 and not np.isnan(fill)
    return {"_FillValue": fill} if is_chosen else {}


def _dims(array: zarr.Array) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(cast(list[str], names)) if names and all(cast(list[str], names)) else None


def write(obj: Labeled, location: Location, writer: Writer) -> None:
    dataset, record = as_dataset(obj)
    dataset.attrs["spdflow"] = record
    large = {name: _storable(v.data) for name, v in dataset.variables.items() if isinstance(v.data, da.Array)}
    encoding: dict[Any, dict[str, Any]] = {}
    for name, variable in dataset.variables.items():
        codecs = [BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()]
        encoding[name] = {"compressors": codecs, "_FillValue": None}
        if name in large:
            encoding[name]["chunks"] = tuple(max(sizes[0], 1) for sizes in large[name].chunks)
            variable.data = da.empty(variable.shape, dtype=variable.dtype, chunks=-1)

    # xarray lays out the metadata and the small variables in memory, so that the root can be written last.
    draft: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        dataset.to_zarr(
            MemoryStore(draft),
            encoding=encoding,
            compute=False,
            zarr_format=3,
            safe_chunks=False,
            write_empty_chunks=True,
        )  # type: ignore[call-overload]
    system, root = file_system(location), draft.pop(ROOT)
    system.pipe({f"{location}/{key}": value.to_bytes() for key, value in draft.items()})
    store = _store(location, False)
    with zarr.config.set({"array.write_empty_chunks": True}):
        targets = {name: zarr.open_array(store, path=str(name), mode="r+", zarr_format=3) for name in large}
    sinks = {name: _ArraySink(array, location) for name, array in targets.items()}
    writer.store([(data, sinks[name]) for name, data in large.items()])
    whole_array: Region = ()
    if any(sink.lost_among([whole_array]) for sink in sinks.values()):
        raise PassingFaultError(
            f"Chunks that were written to {location} are not there, so nothing was replaced. "
            "Give all workers one shared file system, or S3."
        )
    for half in [] if is_remote(location) else list(Path(location).glob("*/c/**/*.partial")):  # Left by a kill.
        half.unlink()
    system.pipe_file(f"{location}/{ROOT}", root.to_bytes())


@dataclass(frozen=True)
class _ArraySink:
    """Writes the blocks of one array of a store, and tells which are there."""

    array: zarr.Array
    location: Location

    def __call__(self, region: Region, block: np.ndarray) -> list[Path]:
        return _put(self.array, self.location, region, block)

    def lost_among(self, regions: Sequence[Region]) -> list[Region]:
        present = set(files_in(f"{self.location}/{self.array.path}"))
        return [region for region in regions if not present.issuperset(_chunk_keys(self.array, region))]


def _put(array: zarr.Array, location: Location, region: Region, block: np.ndarray) -> list[Path]:
    array[region] = block
    if is_remote(location):
        return []
    return [Path(location, array.path, key) for key in _chunk_keys(array, region)]


def _chunk_keys(array: zarr.Array, region: Region) -> list[str]:
    """Name the chunks that a region touches. It is whole along the axes that it leaves out."""
    spans = [range(count) for count in array.cdata_shape]
    for axis, part in enumerate(region):
        side = array.chunks[axis]
        spans[axis] = range(part.start // side, math.ceil(part.stop / side))
    return ["/".join(["c", *map(str, index)]) for index in itertools.product(*spans)]


def _storable(array: da.Array) -> da.Array:
    """Chunks that each cover whole chunks of the store: two tasks that share one would corrupt it."""
    if all(sizes[0] and not np.any(np.cumsum(sizes[:-1]) % sizes[0]) and all(sizes) for sizes in array.chunks):
        return array
    return rechunked(array, tuple(regular(sum(sizes), max(sizes)) for sizes in array.chunks))


def verify(location: Location) -> tuple[int, list[str]]:
    """How many chunks a store has, and the names of those that are missing or fail their checksum."""
    record = _record_of(location := _whole(location))
    if record is None:
        raise SpdflowError(f"{location} is not a finished spdflow store, so it has no checksums to verify.")
    check_version(location, record)
    total = 0
    bad: list[str] = []
    for name in record["variables"]:
        with reading(f"{location}/{name}"):
            array = zarr.open_array(_Complete(_store(location, True)), path=name, mode="r", zarr_format=3)
        # One entry for each stored chunk, several to a task.
        grid = from_recipe(Recipe(_nothing, array.cdata_shape), da.core.normalize_chunks(4, array.cdata_shape), bool)
        damaged = reduce(f"Verifying {name}", functools.partial(_damaged, array), [grid], joined, axes=grid.ndim)[0]
        total, bad = total + array.nchunks, bad + ["/".join([name, "c", *map(str, index)]) for index in damaged]
    return total, bad


def _nothing(region: Region) -> np.ndarray:
    return np.empty([part.stop - part.start for part in region], bool)


def _damaged(array: zarr.Array, region: Region, block: np.ndarray) -> tuple[np.ndarray]:
    found = []
    for offset in np.ndindex(block.shape):
        index = tuple(part.start + i for part, i in zip(region, offset, strict=True))
        try:
            array.get_block_selection(index) if index else array[...]
        except (ValueError, RuntimeError, FileNotFoundError):
            found.append(index)
    return (np.array(found, np.int64).reshape(len(found), len(region)),)
