"""Lay out a cloud-optimized GeoTIFF: the directories, then the overviews from the smallest, then the image.

GDAL writes every tag, for a stand-in of a few pixels. The tiles are compressed here, on all cores and with Python's own
file errors. GDAL's COG driver would hold all of a cube's bands in one tile, and hide a full disk.
"""

import collections
import functools
import io
import itertools
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import rasterio
import rasterio.shutil
import tifffile
from dask.system import CPU_COUNT
from isal import isal_zlib

from spdflow.blocks.recipes import Region
from spdflow.io.formats.raw import RawFile

T = TypeVar("T")

_SIDE = 512  # Of a tile, as GDAL has it. An image that fits in one needs no overview.
_SIDE_OF_CUBES = 256
_FEW_BANDS = 16  # A complex 4×4 field has so many.
_BYTES_UNDER_WAY = 2**26
_CLASSIC_BYTES = 3.5e9  # Of all tiles. Deflate may add a little, and a classic TIFF can address 4 GiB.


class _Level(NamedTuple):
    """The image or one overview: an array (rows, columns, bands) for each member of a stack."""

    members: list[RawFile]
    side: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.members[0].shape

    def tiles(self) -> Iterator[tuple[int, Region]]:
        """Yield each tile's member and pixels, in the file's order."""
        rows, columns = ([slice(at, min(at + self.side, n)) for at in range(0, n, self.side)] for n in self.shape[:2])
        for member, *pixels in itertools.product(range(len(self.members)), rows, columns):
            yield member, (*pixels, slice(0, self.shape[2]))

    @property
    def is_interleaved(self) -> bool:
        """Whether a tile holds all bands, as most readers expect. A cube's or a stack's has one, to be read alone."""
        return len(self.members) == 1 and self.shape[2] <= _FEW_BANDS

    @property
    def planes(self) -> int:
        """How many tiles each member has at one place."""
        return 1 if self.is_interleaved else self.shape[2]

    @property
    def tiles_per_plane(self) -> int:
        return math.prod(math.ceil(length / self.side) for length in self.shape[:2])


def members_in(path: Path, shape: tuple[int, ...], dtype: np.dtype, count: int) -> list[RawFile]:
    """Return so many images that lie one after another in a raw file."""
    size = math.prod(shape) * dtype.itemsize
    return [RawFile(path, shape, dtype, offset=number * size) for number in range(count)]


def write(
    members: list[RawFile],
    path: Path,
    profile: dict[str, Any],
    describe: Callable[[rasterio.io.DatasetWriter], None],
    is_averaged: bool,
) -> None:
    """Write the images that lie in raw files. Overviews are means if it `is_averaged`, and otherwise samples."""
    first = members[0]
    side = _SIDE if first.shape[2] <= _FEW_BANDS and max(first.shape[:2]) > _SIDE else _SIDE_OF_CUBES
    tile_bytes = side**2 * first.shape[2] * first.dtype.itemsize
    under_way = min(max(_BYTES_UNDER_WAY // tile_bytes, 1), 4 * CPU_COUNT)
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        in_order = functools.partial(_in_order, pool, under_way)
        levels = [_Level(members, side)]
        while max(levels[-1].shape[:2]) > _SIDE:
            levels.append(_overview_of(levels[-1], is_averaged, in_order))
        stand_in = _stand_in(levels, profile, describe)
        with path.open("wb") as file:
            unknown = [np.zeros((2, len(members) * level.planes * level.tiles_per_plane), np.int64) for level in levels]
            file.write(_header(stand_in, levels, unknown))
            extents = [_write_tiles(file, level, in_order) for level in reversed(levels)]
            file.seek(0)
            file.write(_header(stand_in, levels, extents[::-1]))


def _in_order(pool: ThreadPoolExecutor, most: int, function: Callable[..., T], tasks: Iterable[tuple]) -> Iterator[T]:
    """As `pool.map`, which would start every task at once and hold all their results."""
    under_way: collections.deque[Future[T]] = collections.deque()
    for task in tasks:
        under_way.append(pool.submit(function, *task))
        if len(under_way) >= most:
            yield under_way.popleft().result()
    yield from (future.result() for future in under_way)


def _overview_of(level: _Level, is_averaged: bool, in_order: Callable[..., Iterator[Any]]) -> _Level:
    first = level.members[0]
    shape = (*(math.ceil(length / 2) for length in level.shape[:2]), level.shape[2])
    path = first.path.with_name(f"overview-{max(shape[:2])}.raw")
    path.touch()
    members = members_in(path, shape, first.dtype, count=len(level.members))

    def halve(member: int, region: Region) -> None:
        tile = level.members[member].read(region)
        pixels = (slice(part.start // 2, math.ceil(part.stop / 2)) for part in region[:2])
        members[member].write((*pixels, region[2]), _mean_of_fours(tile) if is_averaged else tile[::2, ::2])

    collections.deque(in_order(halve, level.tiles()), maxlen=0)
    return _Level(members, level.side)


def _mean_of_fours(tile: np.ndarray) -> np.ndarray:
    """Average blocks of 2×2, without their missing pixels."""
    if tile.shape[0] % 2 or tile.shape[1] % 2:
        tile = np.pad(tile, [(0, tile.shape[0] % 2), (0, tile.shape[1] % 2), (0, 0)], mode="edge")

    def sums(values: np.ndarray) -> np.ndarray:
        pairs = values[::2] + values[1::2]
        return pairs[:, ::2] + pairs[:, 1::2]

    is_missing = np.isnan(tile)
    with np.errstate(invalid="ignore"):
        if not is_missing.any():
            return sums(tile * 0.25)
        return sums(np.where(is_missing, 0, tile * 0.25)) / sums(~is_missing * np.float32(0.25))


def _stand_in(
    levels: Sequence[_Level], profile: dict[str, Any], describe: Callable[[rasterio.io.DatasetWriter], None]
) -> bytes:
    """Return a TIFF with all the tags and directories, but with only a few pixels and no tile."""
    image = levels[0]
    count = len(image.members) * image.shape[2]
    pixels = image.side**2 * sum(level.tiles_per_plane for level in levels)
    is_large = count * pixels * image.members[0].dtype.itemsize > _CLASSIC_BYTES
    interleave = "pixel" if image.is_interleaved else "band"
    tiles = {"tiled": True, "blockxsize": image.side, "blockysize": image.side, "interleave": interleave}
    options = tiles | {
        "driver": "GTiff",
        "sparse_ok": True,
        "compress": "deflate",
        "bigtiff": "YES" if is_large else "NO",
    }
    side = 2 ** len(levels)
    with (
        rasterio.Env(GDAL_TIFF_OVR_BLOCKSIZE=image.side),
        rasterio.MemoryFile() as plain,
        rasterio.MemoryFile() as copy,
    ):
        with plain.open(width=side, height=side, count=count, **options, **profile) as stand_in:
            describe(stand_in)
            if len(levels) > 1:
                stand_in.build_overviews([2**number for number in range(1, len(levels))])
        if len(levels) > 1:  # Only a copy has its directories first, and says so.
            rasterio.shutil.copy(plain.name, copy.name, copy_src_overviews=True, **options)
        return bytes((copy if len(levels) > 1 else plain).getbuffer())


def _header(stand_in: bytes, levels: Sequence[_Level], extents: Sequence[np.ndarray]) -> bytearray:
    """Give a stand-in each level's size, and its tiles' offsets and lengths. Any such values give the same length."""
    header = bytearray(stand_in + bytes(-len(stand_in) % 8))
    with tifffile.TiffFile(io.BytesIO(stand_in)) as tiff:
        word = np.dtype(f"{tiff.byteorder}u{tiff.tiff.offsetsize}")
        kind = tifffile.DATATYPE.LONG8 if tiff.is_bigtiff else tifffile.DATATYPE.LONG
        for page, level, (offsets, lengths) in zip(tiff.pages, levels, extents, strict=True):
            rows, columns = np.array(level.shape[:2])[:, None]
            tags = {"ImageLength": rows, "ImageWidth": columns, "TileOffsets": offsets, "TileByteCounts": lengths}
            for name, values in tags.items():
                # An entry has its code, type and count, and then one value, or the place of several.
                value = values[0] if len(values) == 1 else len(header)
                entry = struct.pack(f"{tiff.byteorder}H", kind) + np.array([len(values), value], word).tobytes()
                start = page.aspage().tags[name].offset + 2
                header[start : start + len(entry)] = entry
                if len(values) > 1:
                    header += values.astype(word).tobytes()
    return header


def _write_tiles(file: BinaryIO, level: _Level, in_order: Callable[..., Iterator[list[bytes]]]) -> np.ndarray:
    """Append a level's tiles, and return their offsets and lengths in the order of the directory."""

    def compressed(member: int, region: Region) -> list[bytes]:
        tile = level.members[member].read(region)
        shape = (level.planes, level.side, level.side, tile.shape[2] // level.planes)
        planes = np.zeros(shape, tile.dtype)
        planes[:, : tile.shape[0], : tile.shape[1]] = (
            tile if level.is_interleaved else np.moveaxis(tile, -1, 0)[..., None]
        )
        return [isal_zlib.compress(plane.reshape(-1).view(np.uint8), level=1) for plane in planes]

    extents = []
    for content in itertools.chain.from_iterable(in_order(compressed, level.tiles())):
        # GDAL's readers expect a tile's length before it, and its last four bytes once more after it.
        file.write(struct.pack("<I", len(content)))
        extents.append((file.tell(), len(content)))
        file.writelines([content, content[-4:]])
    by_tile = np.reshape(extents, (len(level.members), level.tiles_per_plane, level.planes, 2))
    return by_tile.transpose(3, 0, 2, 1).reshape(2, -1)
