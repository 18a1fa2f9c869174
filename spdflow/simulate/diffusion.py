"""Tensor phantoms and diffusion-weighted series."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from spdflow.blocks.recipes import Region
from spdflow.kernels.backend.packing import Packing
from spdflow.model import quartic
from spdflow.model.arrays import chunks_for
from spdflow.model.placement.volumes import volume_coords
from spdflow.model.schema import element_names
from spdflow.model.types import Chunks
from spdflow.simulate.layout import lazy_scene, normal, quadrant_of


def _fibre(direction: Sequence[float]) -> np.ndarray:
    axis = np.array(direction) / np.linalg.norm(direction)
    return 3e-4 * np.eye(3) + 1.4e-3 * np.outer(axis, axis)


TENSORS = np.array([_fibre([1, 0, 0]), _fibre([0, 1, 0]), 8e-4 * np.eye(3), _fibre([0.3, 0, 1])])


def tensors(
    shape: Sequence[int] = (48, 48, 16), *, looks: int | None = 30, seed: int = 0, chunks: Chunks = "auto"
) -> xr.DataArray:
    """A phantom of 2 mm voxels, with one of `TENSORS` in each quadrant.

    Parameters
    ----------
    shape, chunks
        In pixels. Chunks are as for `open`.
    looks
        Of its Wishart noise, whose relative deviation is about 1/√looks. None for no noise.
    seed
        Of the noise.

    Returns
    -------
    A lazy field (x, y, z, element) in mm²/s.

    Examples
    --------
    >>> tensors((8, 8, 4)).shape
    (8, 8, 4, 6)
    """
    field = lazy_scene(functools.partial(_tensors, shape, looks, seed), shape, {"element": 6}, np.float32, chunks)
    field = field.rename(dict(zip(field.dims, "xyz"[: len(shape)], strict=False))).assign_coords(
        element=element_names(Packing(3))
    )
    affine = np.diag([-2.0, 2, 2, 1])
    return field.assign_coords(volume_coords(affine, shape)).assign_attrs(
        kind="diffusion", units="mm2/s", affine=affine.ravel().tolist(), frame=(affine[:3, :3] / 2).ravel().tolist()
    )


def _tensors(shape: Sequence[int], looks: int | None, seed: int, region: Region) -> np.ndarray:
    factors = np.linalg.cholesky(TENSORS)[quadrant_of(shape, region)]
    if looks is not None:
        # Bartlett's factor of a Wishart matrix takes six numbers. Wilson and Hilferty's cube gives each χ².
        z, freedom, bartlett = normal(shape, region, 6, seed), looks - np.arange(3.0), np.zeros(factors.shape)
        bartlett[:, [1, 2, 2], [0, 0, 1]] = z[:, 3:]
        bartlett[:, range(3), range(3)] = np.sqrt(
            freedom * np.abs(1 - 2 / (9 * freedom) + z[:, :3] * np.sqrt(2 / (9 * freedom))) ** 3
        )
        factors = factors @ bartlett / math.sqrt(looks)
    return Packing(3).pack(factors @ factors.swapaxes(1, 2))


def cohort(
    shape: Sequence[int] = (48, 48, 16), count: int = 12, *, seed: int = 0, chunks: Chunks = "auto"
) -> xr.DataArray:
    """Registered subjects, each with the anatomy of `tensors` and noise of its own.

    The last has a lesion: in a ball within the first quadrant, its diffusivity is raised by 8e-4 in every direction.

    Parameters
    ----------
    shape, chunks
        In voxels. Chunks are as for `open`.
    count, seed
        How many subjects, and the seed of their noise.

    Returns
    -------
    A lazy field (subject, x, y, z, element).

    Examples
    --------
    >>> cohort((8, 8, 4), 3).shape
    (3, 8, 8, 4, 6)
    """
    like, make = tensors(shape), functools.partial(_cohort, shape, count, seed)
    chunks = (-1, *chunks_for(dict(enumerate(shape)), 24 * count, chunks))
    data, names = lazy_scene(make, (count, *shape), {"element": 6}, np.float32, chunks).data, range(1, count + 1)
    coords = {**like.coords, "subject": [f"sub-{number:02}" for number in names]}
    return xr.DataArray(data, coords, ("subject", *like.dims), attrs=like.attrs).rename(None)


def _cohort(shape: Sequence[int], count: int, seed: int, region: Region) -> np.ndarray:
    subjects = range(count)[region[0]]
    values = np.stack([_tensors(shape, 30, seed * count + subject, region[1:]) for subject in subjects])
    offsets = np.mgrid[region[1:]].reshape(len(shape), -1).T - np.multiply(shape, [0.25, 0.25, 0.5][: len(shape)])
    if count - 1 in subjects:
        values[-1, np.linalg.norm(offsets, axis=1) < shape[0] / 7] += 8e-4 * Packing(3).pack(np.eye(3))
    return values


def gradients(count: int = 81, b: float = 1250.0) -> tuple[np.ndarray, np.ndarray]:
    """One volume at b = 0, and directions on a Fibonacci spiral over a hemisphere.

    Parameters
    ----------
    count, b
        How many directions, and their b-value in s/mm².

    Returns
    -------
    bvals (count + 1) and bvecs (count + 1, 3).

    Examples
    --------
    >>> gradients(2, 1000)[0].tolist()
    [0, 1000, 1000]
    """
    z, angle = (np.arange(count) + 0.5) / count, np.arange(count) * math.pi * (3 - math.sqrt(5))
    directions = np.column_stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z])
    return np.array([0, *[b] * count]), np.vstack([np.zeros(3), directions])


def crossing(size: int = 32, *, sigma: float = 0.1, seed: int = 0) -> xr.Dataset:
    """A straight and a curved bundle that cross, in the style of Charfi et al. (2013).

    Parameters
    ----------
    size
        The side, in voxels.
    sigma, seed
        The deviation of the Rician noise on a signal of 1, and its seed.

    Returns
    -------
    A Dataset of the series `dwi` (x, y, band), its `bvals` and `bvecs`, and the fourth-order field `truth` behind it.

    Examples
    --------
    >>> crossing(8)["dwi"].shape
    (8, 8, 82)
    """
    x, y = (np.indices((size, size)) + 0.5) / size
    radius = np.hypot(x, y)
    axes = np.stack(
        [np.broadcast_to([1.0, 0.0, 0.0], (size, size, 3)), np.stack([-y, x, 0 * x], -1) / radius[..., None]]
    )
    inside = np.stack([np.abs(y - 0.4) < 0.2, np.abs(radius - 0.7) < 0.17])
    bvals, bvecs = gradients()
    fibres = 3e-4 + 1.4e-3 * (axes @ bvecs[1:].T) ** 4
    diffusivity = np.where(
        inside.sum(0)[..., None] > 0,
        (fibres * inside[..., None]).sum(0) / np.maximum(inside.sum(0), 1)[..., None],
        7e-4,
    )
    truth = diffusivity @ np.linalg.pinv(quartic.monomials(bvecs[1:])).T
    noise = sigma * np.random.default_rng(seed).normal(size=(2, size, size, len(bvals)))
    dwi = np.hypot(np.exp(-bvals * (truth @ quartic.monomials(bvecs).T)) + noise[0], noise[1])
    variables = {"dwi": (("x", "y", "band"), dwi), "bvals": ("band", bvals), "bvecs": (("band", "axis"), bvecs)}
    return xr.Dataset(
        {**variables, "truth": (("x", "y", "element"), truth, {"kind": "diffusion4"})}, {"element": quartic.NAMES}
    )
