"""Each class's moments without its outliers, and a sample of its spectra. For a whole scene, that is one pass."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import dask.array as da
import numpy as np

from spdflow.analysis.spectra.class_moments import room_for, varying
from spdflow.blocks import sampling
from spdflow.blocks.pixels import Mask, map_pixels
from spdflow.blocks.recipes import Region
from spdflow.blocks.reduction import reduce
from spdflow.blocks.tree import State
from spdflow.blocks.window import map_window
from spdflow.kernels.spectra.fences import Fences
from spdflow.kernels.spectra.moments import Moments, merge_moments
from spdflow.model.cubes import Bands, Cube
from spdflow.model.maps import by_class
from spdflow.model.schema import float_type

_RARE = 0.02  # More pixels than this outside the fences are a material that the survey missed.
_MOST_GLINTS = 2  # So few odd spectra are glints. More are a material, such as an island's or a roof's.
_SCORED, _IN_BACKGROUND = 1, 2  # The roles of pixels. 0 is for one that is left out.


class Background(NamedTuple):
    """All on the bands that `cube` has in use, and with one entry for each class."""

    cube: Cube
    moments: Moments
    samples: list[np.ndarray]  # Drawn at random from the spectra that were summed.
    fences: list[Fences]
    outliers: np.ndarray
    steps: Moments | None  # Of the differences between diagonal neighbors, if they were asked for.


def sample_size(classes: int, bands: int) -> int:
    return int(np.clip(2**22 // (classes * bands), 256, 2048))


def robust_moments(
    cube: Cube,
    labels: da.Array | None = None,
    classes: np.ndarray | None = None,
    with_noise: bool = False,
    with_rare: bool = False,
) -> Background:
    """For a cube that was surveyed. A background `with_rare` materials leaves out only what no material gives."""
    count, used = 1 if classes is None else len(classes), cube.bands.used
    most = sample_size(count, len(used))
    size = room_for(count, len(used)) + min(count * most * len(used) * cube.data.itemsize, cube.data.nbytes) // 2

    assert cube.survey is not None
    # Where the survey found next to nothing missing, far fewer keys than all can be among the lowest.
    is_full = labels is None and cube.mask is None and len(cube.survey) >= 3500
    cut = 1.25 * most * cube.data.shape[-1] / cube.data.size if is_full else 1.0

    def sweep(fences: list[Fences], cut: float) -> tuple[list[np.ndarray], np.ndarray, State]:
        chunk = functools.partial(_block, cube.bands, cube.data.shape[:-1], count, most, cut, fences)
        arrays = [_steps(cube, fences[0]) if fences and with_noise else None, cube.data, cube.mask, labels]
        found = reduce("Summing spectra", chunk, arrays, functools.partial(_merge, most), state_bytes=size)
        return [found[2][found[1] == c] for c in range(count)], found[3], found[4:]

    # One class takes its fences from the survey, unless that missed a material. Otherwise they come from the samples.
    fences = [Fences.of(cube.survey[:, used], with_rare)] if labels is None else []
    samples, (outliers, rare), sums = sweep(fences, cut)
    if not fences or outliers[0] > max(_RARE * sums[0][0], _MOST_GLINTS):
        fences = [Fences.of(sample, with_rare) for sample in samples]
        _, (outliers, rare), sums = sweep(fences, 0.0)
    if (are_glints := (rare > 0) & (rare <= _MOST_GLINTS)).any():
        fences = [own._replace(possible=None) if lone else own for own, lone in zip(fences, are_glints, strict=True)]
        _, (outliers, _), sums = sweep(fences, 0.0)
    cube, moments = varying(cube, Moments(*sums[:5]), classes)
    if total := int(outliers.sum()):
        cube = cube.noted(f"Kept {total:,} glints, saturated pixels or other outliers out of the background.")
    kept = np.isin(used, cube.bands.used)
    samples = [rows[own.hold(rows)][:, kept] for rows, own in zip(samples, fences, strict=True)]
    return Background(
        cube,
        moments,
        samples,
        [own.on(kept) for own in fences],
        outliers,
        Moments(*sums[5:]).of_bands(kept) if with_noise else None,
    )


def with_background_mask(scene: Cube, may_be_background: da.Array | None) -> Cube:
    """Return the cube whose mask also leaves out what may not be background."""
    if scene.mask is None or may_be_background is None:
        return replace(scene, mask=scene.mask if may_be_background is None else may_be_background)
    return replace(scene, mask=map_pixels(np.logical_and, [scene.mask, may_be_background], 1, bool))


def roles_of_pixels(scene: Cube, background: Cube) -> da.Array | None:
    """Return the masks of the scene and of its background as one map, which `split_roles` reads."""
    if background.mask is None:
        return None
    return map_pixels(_roles, [scene.mask, background.mask], 1, np.uint8)


def _roles(is_scored: Mask, is_background: np.ndarray) -> np.ndarray:
    others = _SCORED if is_scored is None else _SCORED * is_scored
    return np.where(is_background, _IN_BACKGROUND, others).astype(np.uint8)


def split_roles(bands: Bands, block: np.ndarray, roles: Mask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a block's spectra, which of them are scored, and which may be background."""
    rows, valid = bands.rows(block, None if roles is None else roles >= _SCORED)
    return rows, valid, valid if roles is None else valid & (roles.ravel() == _IN_BACKGROUND)


def _block(
    bands: Bands,
    shape: Sequence[int],
    classes: int,
    most: int,
    cut: float,
    fences: list[Fences],
    region: Region,
    steps: np.ndarray | None,
    block: np.ndarray,
    mask: Mask,
    labels: Mask,
) -> State:
    """With no fences, only the sample."""
    (rows, valid), keys, drawn = bands.rows(block, mask), sampling.uniform(shape, region, 0), []
    moments = Moments.empty(classes * bool(fences), len(bands.used))
    outliers, rare = counts = np.zeros((2, classes), np.int64)
    for c, at in by_class(np.where(valid, 0 if labels is None else labels.ravel(), -1)):
        own, near = rows[at], keys[at] <= cut
        drawn.append((c, keys[at][near], own[near]))
        if fences:
            inside = fences[c].enclose(own)
            is_material = fences[c].let_in(own[~inside])
            inside[~inside] = is_material
            rare[c] = np.count_nonzero(is_material)
            outliers[c] = len(own) - np.count_nonzero(inside)
            if inside.any():
                moments.put(c, own[inside] if outliers[c] else own)
    noise = Moments.empty(int(steps is not None), len(bands.used))
    if steps is not None and len(pairs := steps[~np.isnan(steps[..., 0])]):
        noise.put(0, pairs)
    return *sampling.lowest_by_class(most, rows[:0], drawn), counts, *moments, *noise


def _merge(most: int, a: State, b: State) -> State:
    return (
        *sampling.merge_lowest(most, a[:3], b[:3]),
        a[3] + b[3],
        *merge_moments(a[4:9], b[4:9]),
        *merge_moments(a[9:], b[9:]),
    )


def _steps(cube: Cube, fences: Fences) -> da.Array:
    """Each spectrum less its lower right neighbor. NaN if either is missing or an outlier."""
    depth = [int(axis in cube.axes[-2:]) for axis in range(cube.data.ndim - 1)]
    function = functools.partial(_step, cube.bands, fences, depth)
    return map_window(function, cube.data, cube.mask, depth, len(cube.bands.used), cube.dtype)


def _step(bands: Bands, fences: Fences, depth: list[int], block: np.ndarray, mask: Mask, core: Region) -> np.ndarray:
    rows, valid = bands.rows(block, mask)
    values = rows.astype(float_type(rows.dtype))
    values[~(valid & fences.hold(rows))] = np.nan
    values = np.pad(values.reshape(*block.shape[:-1], -1), [*((0, d) for d in depth), (0, 0)], constant_values=np.nan)
    return (
        values[core] - values[tuple(slice(part.start + d, part.stop + d) for part, d in zip(core, depth, strict=True))]
    )
