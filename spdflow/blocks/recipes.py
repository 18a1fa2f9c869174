"""An array that spdflow made carries a recipe for any box of itself, from its file through each step since.

So a tile is one task, which reads its own box and halo. Arithmetic in Dask or xarray gives an array with no recipe,
whose graph is then computed as it stands.
"""

import contextlib
import functools
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from numpy.typing import DTypeLike

Region = tuple[slice, ...]
Read = Callable[[Region], np.ndarray]

_KEPT: ContextVar[dict["Recipe", tuple[Region, np.ndarray] | None] | None] = ContextVar("kept", default=None)


@dataclass(frozen=True, eq=False)
class Recipe:
    read: Read
    shape: tuple[int, ...]
    inputs: tuple["Recipe", ...] = ()
    whole: int = 0  # How many of the last axes `read` gives in full.
    sources: frozenset[str] = field(default_factory=frozenset)  # The files and folders that it reads.
    is_in_memory: bool = False  # Then it must not be sent to a cluster.
    decoded: int = 0  # Bytes of a file's own chunk, which is decoded whole for any part of it.
    resident: int = 0  # Bytes that each process keeps of a file that can only be read whole.
    extra: int = 0  # Bytes that a task holds for halos, besides its own tile.

    @classmethod
    def after(
        cls, inputs: Sequence["Recipe | None"], read: Read, shape: Sequence[int], whole: int = 0, extra: int = 0
    ) -> "Recipe":
        given = tuple(filter(None, inputs))
        sources, is_in_memory = frozenset().union(*(r.sources for r in given)), any(r.is_in_memory for r in given)
        decoded, resident = max(r.decoded for r in given), max(r.resident for r in given)
        extra = max(extra, *(r.extra for r in given))
        return cls(read, tuple(shape), given, whole, sources, is_in_memory, decoded, resident, extra)

    @property
    def has_window(self) -> bool:
        return self.extra > 0

    def __call__(self, region: Region) -> np.ndarray:
        """`region` may leave out the last axes."""
        region, kept = padded(region, self.shape), _KEPT.get() or {}
        found = kept.get(self)
        if not found or any(a.start < b.start or a.stop > b.stop for a, b in zip(region, found[0], strict=True)):
            wider = padded(region[: len(self.shape) - self.whole], self.shape)
            found = wider, self.read(wider)
            if self in kept:
                kept[self] = found
        inner = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, found[0], strict=True))
        return found[1] if region == found[0] else found[1][tuple(inner)]


def padded(region: Region, shape: Sequence[int]) -> Region:
    return (*region, *(slice(0, n) for n in shape[len(region) :]))


@contextlib.contextmanager
def sharing(recipes: Sequence[Recipe | None]) -> Iterator[None]:
    """For one tile: a step that several of these stand on is worked out once."""
    uses, todo = Counter[Recipe](), list(filter(None, recipes))
    while todo:
        uses[recipe := todo.pop()] += 1
        todo += recipe.inputs if uses[recipe] == 1 else ()
    token = _KEPT.set({recipe: None for recipe, count in uses.items() if count > 1})
    try:
        yield
    finally:
        _KEPT.reset(token)


class Opaque:
    """A function that Dask names at random. To name it by its contents, Dask would pickle all that it holds, twice."""

    def __init__(self, function: Callable[..., np.ndarray]) -> None:
        self.function, self.__name__, self._token = function, "step", uuid.uuid4().hex

    def __call__(self, *blocks: object, block_id: tuple[int, ...] | None = None) -> np.ndarray:
        return self.function(*blocks) if block_id is None else self.function(*blocks, block_id=block_id)

    def __dask_tokenize__(self) -> str:
        return self._token


def carrying(array: da.Array, recipe: Recipe | None) -> da.Array:
    vars(array)["recipe"] = array.name, recipe  # An assignment to some of its values changes its name.
    return array


def recipe_of(array: da.Array) -> Recipe | None:
    name, recipe = vars(array).get("recipe", (None, None))
    return recipe if name == array.name else None


def recipes_of(arrays: Sequence[da.Array | None]) -> list[Recipe | None] | None:
    """None unless every array has one. An array that is None needs none."""
    found = [None if array is None else recipe_of(array) for array in arrays]
    return found if all(array is None or recipe for array, recipe in zip(arrays, found, strict=True)) else None


def read_all(recipes: Sequence[Recipe | None], region: Region) -> list[np.ndarray | None]:
    return [recipe(region) if recipe else None for recipe in recipes]


def reader_of(array: da.Array) -> Read:
    """For any array: one with no recipe computes the box."""
    return recipe_of(array) or functools.partial(_computed, array)


def _computed(array: da.Array, region: Region) -> np.ndarray:
    return array[region].compute(scheduler="synchronous")


def in_memory(values: np.ndarray, chunks: Sequence[Sequence[int]]) -> da.Array:
    """With no copy, so the values must not change while the array lives."""
    name, edges = f"array-{uuid.uuid4().hex}", edges_of(chunks)
    graph = {(name, *index): values[region_of(edges, index) or ...] for index in np.ndindex(*map(len, chunks))}
    array = da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * values.ndim, values.dtype))
    return carrying(array, Recipe(values.__getitem__, values.shape, is_in_memory=True))


def from_recipe(recipe: Recipe, chunks: Sequence[Sequence[int]], dtype: DTypeLike) -> da.Array:
    block = Opaque(functools.partial(_block, recipe, edges_of(chunks)))
    meta = np.empty((0,) * len(chunks), dtype)
    array = da.map_blocks(block, chunks=tuple(chunks), dtype=dtype, meta=meta, name=f"tile-{uuid.uuid4().hex}")
    return from_files(array, recipe)


class _Files(MaterializedLayer):
    """A layer with no tasks. It stays in the graph of whatever a user derives from an array, until that is computed."""

    def __init__(self, paths: frozenset[str]) -> None:
        super().__init__({})
        self.paths = paths


def from_files(array: da.Array, recipe: Recipe) -> da.Array:
    """Give an array that reads files its recipe, and record those files in its graph."""
    key = f"files-{array.name}"
    layers = {**array.dask.layers, key: _Files(recipe.sources)}
    graph = HighLevelGraph(layers, {**array.dask.dependencies, key: set()})
    return carrying(da.Array(graph, array.name, array.chunks, dtype=array.dtype), recipe)


def files_read_by(collection: object) -> set[str]:
    """Return the files and folders that computing a Dask or xarray object would read through our readers."""
    graph = collection.__dask_graph__() if is_dask_collection(collection) else None  # type: ignore[attr-defined]
    layers = getattr(graph, "layers", {}).values()
    return {path for layer in layers if isinstance(layer, _Files) for path in layer.paths}


def is_costly(array: da.Array) -> bool:
    """Say whether each pass over an array may filter again. One with no recipe may do anything."""
    recipe = recipe_of(array)
    return recipe is None or recipe.has_window


def edges_of(chunks: Sequence[Sequence[int]]) -> list[list[int]]:
    return [np.cumsum([0, *sizes]).tolist() for sizes in chunks]


def region_of(edges: Sequence[Sequence[int]], index: Sequence[int]) -> Region:
    return tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, index, strict=False))


def _block(recipe: Recipe, edges: list[list[int]], block_id: tuple[int, ...] = ()) -> np.ndarray:
    return recipe(region_of(edges, block_id))


def rechunked(array: da.Array, chunks: Sequence[Sequence[int] | int]) -> da.Array:
    """Dask's own `rechunk` would read the old chunks whole, and hold them until every piece has been used."""
    wanted, recipe = da.core.normalize_chunks(tuple(chunks), array.shape), recipe_of(array)
    if wanted == array.chunks:
        return array
    if recipe is None or recipe.is_in_memory:
        return carrying(array.rechunk(wanted), recipe)
    return from_recipe(recipe, wanted, array.dtype)
