"""What an xarray object declares, in the conventions of CF, rioxarray, odc-stac and stackstac, brought into ours."""

import functools
import re

import numpy as np
import xarray as xr

from spdflow.blocks import sampling
from spdflow.blocks.pixels import joined_columns, map_values, with_last_axis
from spdflow.catalog.forms import Form
from spdflow.errors import SpdflowError
from spdflow.io.entry.names import channel_in
from spdflow.io.formats.layers import from_layers
from spdflow.io.sources import Request
from spdflow.model.arrays import each_array, lazy, on_grid, transposed
from spdflow.model.bands import with_band_dim
from spdflow.model.dims import VALUE_DIMS, axes_of
from spdflow.model.missing import nodata_of, with_nans, without_zero_background
from spdflow.model.placement.georeference import GEOREFERENCE_ATTRS, crs_of, parsed_crs
from spdflow.model.placement.maps import placed
from spdflow.model.schema import form_of, is_a, picked
from spdflow.model.types import Chunks, Labeled

_PACKING = {"scale_factor": 1, "add_offset": 0}
_KILOMETERS = re.compile(r"km|kilomet.*")


def as_declared(obj: Labeled, request: Request) -> Labeled:
    """Bring an object's bands, packing and place into our form. Its no-data value is still an attribute."""
    obj = placed(_in_map_units(with_plain_metadata(obj)))
    if isinstance(obj, xr.DataArray):
        obj = with_band_dim(_from_rioxarray(_with_polarizations_as_bands(obj)))
    return each_array(obj, functools.partial(_unpacked, request))


def with_nans_throughout(obj: Labeled, keeps_labels: bool = False) -> Labeled:
    """Turn every form of missing value into NaN.

    With `keeps_labels`, a map of bytes keeps a no-data value of 0. That is a mask's or a label map's own word for
    none, and xarray's `where` would take NaN as true.
    """

    def one(array: xr.DataArray) -> xr.DataArray:
        if keeps_labels and array.dtype == np.uint8 and form_of(array) == Form.MAP and nodata_of(array) == 0:
            return array
        return without_zero_background(with_nans(array))

    return each_array(obj, one)


def with_plain_metadata(obj: Labeled) -> Labeled:
    """Turn the lists and records that stackstac keeps as coordinates into text, which any file can hold."""
    texts = {
        name: xr.Variable(coord.dims, np.vectorize(str, otypes=[object])(coord.values), coord.attrs)
        for name, coord in obj.coords.variables.items()
        if coord.dtype == object and name not in obj.xindexes
    }
    if not texts and "spec" not in obj.attrs:
        return obj
    obj = obj.assign_coords(texts)
    obj.attrs = {key: value for key, value in obj.attrs.items() if type(value).__name__ != "RasterSpec"}
    return obj


def _in_map_units(obj: Labeled) -> Labeled:
    """CF allows coordinates in kilometers beside a CRS in meters."""
    dims = [dim for dim in axes_of(obj).values() if _KILOMETERS.fullmatch(str(obj[dim].attrs.get("units")))]
    if not dims or not (crs := crs_of(obj)):
        return obj
    factor = 1000 / parsed_crs(crs).proj.axis_info[0].unit_conversion_factor
    return obj.assign_coords({dim: (dim, obj[dim].values * factor, picked(obj[dim], ("axis",))) for dim in dims})


def lone_image(dataset: xr.Dataset) -> Labeled:
    """Return a dataset's only image if that is a cube or a field, as `xr.open_dataset` gives one. Else the dataset."""
    images = [array for array in dataset.values() if array.ndim > 1]
    if form_of(dataset) != Form.MAPS or len(images) != 1 or not is_a(with_band_dim(images[0]), Form.CUBE, Form.FIELD):
        return dataset
    scalars = [name for name, array in dataset.items() if not array.ndim]  # Such as a grid mapping.
    image = dataset.set_coords(scalars)[images[0].name]
    return image.assign_attrs(picked(dataset, (*GEOREFERENCE_ATTRS, "affine")) | image.attrs)


def _with_polarizations_as_bands(array: xr.DataArray) -> xr.DataArray:
    """`to_dataarray` puts a dataset's names on a dim `variable`, and users have their own words for it."""
    if set(VALUE_DIMS) & set(array.dims) or "band" in array.coords:
        return array
    for dim in set(array.indexes) & set(array.dims):
        labels = array[dim].values
        channels = [channel_in(label) if isinstance(label, str) else None for label in labels]
        if labels.size and all(channels) and len(set(channels)) == len(channels):
            return array.rename({dim: "band"})
    return array


def _from_rioxarray(array: xr.DataArray) -> xr.DataArray:
    """It numbers a file's bands, even a lone one, and keeps their names in `long_name`."""
    is_numbered = "band" in array.indexes and array["band"].dtype.kind == "i"
    if not is_numbered or not {"AREA_OR_POINT", "scale_factor"} & {*array.attrs, *array.encoding}:
        return array
    flags = re.findall(r"[\d.]+", str(array.attrs.get("bbl", "")))  # ENVI's list, for all of the file's bands.
    if "bbl" not in array.coords and len(flags) >= array["band"].max() >= array["band"].min() >= 1:
        array = array.assign_coords(bbl=("band", np.array(flags, float)[array["band"].values - 1] != 0))
    names = np.atleast_1d(array.attrs.get("long_name", [])).tolist()
    if len(names) == array.sizes["band"]:
        array = array.assign_coords(band=list(map(str, names)))
        array.attrs = {key: value for key, value in array.attrs.items() if key != "long_name"}
    last = transposed(array, ..., "band")
    image = from_layers(last.copy(data=lazy(last), deep=False), marks={}, spelling=str)
    assert isinstance(image, xr.DataArray)
    image.encoding = array.encoding
    return array if form_of(image) == Form.CUBE else image


def _unpacked(request: Request, array: xr.DataArray) -> xr.DataArray:
    """Apply the scale and the offset that whole numbers declare. Others were scaled by their user already."""
    scale, offset = (array.attrs.get(name, neutral) for name, neutral in _PACKING.items())
    is_neutral = np.all(scale == 1) and np.all(offset == 0)
    if not _PACKING.keys() & array.attrs.keys():
        return array
    if not is_neutral and array.dtype.kind not in "iu":  # Masking makes floats of them.
        sample = sample_of(array)
        if not np.array_equal(sample, sample.round()):
            request.notes.append("The values are not whole numbers, so their scale_factor is taken as applied already.")
            return array
    if not is_neutral:
        request.applied.add("CF's scale and offset")
        array = with_nans(array if request.nodata is None else array.assign_attrs(nodata=request.nodata))
        dtype = np.result_type(array.dtype, np.float32)
        data = map_values(functools.partial(_scaled, float(scale), float(offset), dtype), lazy(array), dtype)
        array = array.copy(data=data, deep=False)
    array = array.copy(deep=False)
    array.attrs = {key: value for key, value in array.attrs.items() if key not in _PACKING}
    return array


def sample_of(array: xr.DataArray) -> np.ndarray:
    """Return some thousands of an array's values, from all over it, but for zeros and missing ones."""
    values = [dim for dim in VALUE_DIMS if dim in array.dims]
    data = lazy(transposed(array, ..., values[0])) if values else with_last_axis(lazy(array))
    sample, _ = sampling.survey(data, None, _has_values)
    return sample[np.isfinite(sample) & (sample != 0)]


def _has_values(block: np.ndarray) -> np.ndarray:
    return np.asarray((np.isfinite(block) & (block != 0)).any(axis=-1))


def _scaled(scale: float, offset: float, dtype: np.dtype, stored: np.ndarray) -> np.ndarray:
    return stored.astype(dtype) * scale + offset


def chunked(obj: Labeled, chunks: Chunks) -> Labeled:
    """Make an object lazy. One that is lazy keeps its chunks, unless others are asked for."""
    wanted = None if isinstance(chunks, str) and chunks == "auto" else chunks

    def one(array: xr.DataArray) -> xr.DataArray:
        is_image = array.ndim and array.size and form_of(array) != Form.MATRICES and array.dtype.kind in "biufc"
        return array.copy(data=lazy(array, wanted), deep=False) if is_image else array

    return each_array(obj, one) if form_of(obj) not in (Form.CLASSES, Form.BACKGROUND) else obj


def as_cube(dataset: Labeled, request: Request) -> xr.DataArray:
    """Join a dataset's maps as the bands of a cube, as odc-stac's bands are meant."""
    assert isinstance(dataset, xr.Dataset)
    maps = {str(name): with_nans(array) for name, array in dataset.items() if array.ndim > 1}
    if not maps or len({frozenset(array.dims) for array in maps.values()}) > 1 or "band" in dataset.dims:
        raise SpdflowError(
            f"Expected a cube, not a dataset. Pick one of its variables: {', '.join(map(str, dataset))}."
        )
    request.notes.append(f"Took the dataset's {len(maps)} maps as the bands of a cube.")
    return side_by_side(list(maps.values())).assign_coords(band=list(maps))


def side_by_side(maps: list[xr.DataArray]) -> xr.DataArray:
    """Return maps on the same pixels as one cube, in the chunks of the first."""
    first = maps[0]
    chunks = lazy(first).chunks
    data = joined_columns([with_last_axis(lazy(transposed(each, *first.dims), chunks)) for each in maps])
    return on_grid(first.drop_vars("band", errors="ignore"), data, None, {"band": None}, **picked(first, ("acquired",)))
