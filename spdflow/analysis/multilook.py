"""`multilook`: the mean of each block of pixels, on a coarser grid."""

import functools

import numpy as np
import xarray as xr

from spdflow.analysis.filters.channels import SingleLooks
from spdflow.blocks.pixels import Mask
from spdflow.blocks.window import map_window
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.kernels.matrix.validity import Rule
from spdflow.kernels.window.block_mean import block_means
from spdflow.model.arrays import on_grid
from spdflow.model.cubes import Cube
from spdflow.model.dims import per_dim
from spdflow.model.images import Image
from spdflow.model.placement.grids import coarsened
from spdflow.model.scene import Scene
from spdflow.model.schema import GRID_ATTRS, QUARTIC, element_names, float_type, is_a
from spdflow.model.types import CubeLike, Dims, FieldLike, MapLike, PerDim
from spdflow.verbs import verb


@verb
def multilook(
    data: FieldLike | CubeLike, looks: PerDim[int], *, dims: Dims | None = None, mask: MapLike | None = None
) -> xr.DataArray:
    """Average blocks of pixels that tile the scene from its first corner, lazily.

    Parameters
    ----------
    data
        A field (..., element), or a radar's complex channels (..., band), which give matrices as in `covariance`.
    looks
        The side of a block, or one for each dim. It may be even. Rows and columns that fill no block are dropped.
    dims
        The dims to work along. By default, all but a time and the like.
    mask
        A map that is 0 at the pixels to leave out.

    Returns
    -------
    A lazy field (..., element) on the coarser grid, with its georeference. Missing pixels are left out of a block's
    mean, and a block that has no other is NaN.

    Examples
    --------
    >>> multilook(np.array([1.0, 3, np.nan, 7, 9]).reshape(5, 1, 1), 2).values.ravel()
    array([2., 7.])
    """
    image: Image
    if is_a(data, Form.CUBE) or _is_plain_channels(data):
        image = cube = Cube.of(data, mask, dims, is_real=False)
        if cube.array.dtype.kind != "c":
            raise SpdflowError("multilook takes complex channels or a field. For powers, open with kind radar-power.")
        single = SingleLooks.of(cube)
        rule, names, attrs = Rule(single.packing, 0.0), element_names(single.packing), single.attrs
    else:
        image = scene = Scene.of(data, mask, dims)
        if scene.kind == QUARTIC:
            raise SpdflowError("multilook does not take fourth-order tensors.")
        single, rule, names = None, scene.basic_rule, scene.array["element"].values.tolist()
        attrs = {k: v for k, v in scene.array.attrs.items() if k not in (*GRID_ATTRS, "notes")}
    sides = dict(zip(image.dims, per_dim(looks, image.dims, "looks", 1), strict=True))
    if short := [dim for dim, side in sides.items() if side > image.array.sizes[dim]]:
        raise SpdflowError(
            f"looks is {sides[short[0]]} along {short[0]}, which has {image.array.sizes[short[0]]} pixels."
        )
    steps, dtype = image.spread(list(sides.values()), 1), float_type(image.array.dtype)
    block = functools.partial(_block, single, steps, rule, dtype)
    result = map_window(block, image.data, image.mask, [0] * len(steps), len(names), dtype, steps, None, image.axes)
    return on_grid(coarsened(image.array, sides), result, None, {"element": names}, **attrs)


def _is_plain_channels(data: FieldLike) -> bool:
    return not isinstance(data, xr.DataArray) and len(set(getattr(data, "shape", ())[-2:])) == 2


def _block(
    single: SingleLooks | None, steps: list[int], rule: Rule, dtype: np.dtype, block: np.ndarray, mask: Mask, _: object
) -> np.ndarray:
    if single is not None:
        block = single(block, mask)
    elif mask is not None:
        block = np.where(mask[..., None], block, np.nan)
    return block_means(block, steps, rule).astype(dtype, copy=False)
