"""What should not matter does not: one list of changes, tried on every verb and each scene that it takes."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import decibels, moved, speckle, tiff

import spdflow as spd
from spdflow.catalog.forms import Form
from spdflow.catalog.verbs import VERBS

pytestmark = pytest.mark.filterwarnings("ignore::spdflow.SpdflowWarning")
SHAPE = (24, 20)
QUADRANTS = spd.simulate.quadrants(SHAPE).values
HOLE = np.s_[..., 3:6, 4:7]


def powers(folder, is_renamed=False, in_other_unit=False):
    """Three dates of VV and VH, of which the last has a flood."""
    values = (
        speckle(np.random.default_rng(0), (3, *SHAPE), looks=12) * np.float32([1, 30, 900, 0.03])[QUADRANTS - 1] / 90
    )
    values[:, 2, 14:20, 2:8] /= 50
    stored = decibels(values) if in_other_unit else values
    stored[HOLE] = -9999
    usual = "2024-01-{day}_{channel}.tif"
    name = "20191104/S1A_IW_202401{day}T000000_DVP_RTC30_G_gpuned_4DB1_{channel}.tif" if is_renamed else usual
    return [
        tiff(folder / name.format(day=day, channel=channel), image, nodata=-9999)
        for channel, dates in zip(["VV", "VH"], stored, strict=True)
        for day, image in zip([13, 20, 25], dates, strict=True)
    ]


def spectra(folder, is_renamed=False, in_other_unit=False, bands=slice(None)):
    """Two overlapping tiles of integers."""
    cube = spd.simulate.spectra(SHAPE, 8).values.transpose(2, 0, 1)[bands]
    stored = np.round(cube / cube.max() * 9000).astype("i2") * np.int16(1 + in_other_unit)
    stored[HOLE] = -9999
    names = ["z dB.tif", "a amp.tif"] if is_renamed else ["tile_1.tif", "tile_2.tif"]
    return [
        tiff(
            folder / name,
            stored[..., left : left + 12],
            moved(left, 0),
            nodata=-9999,
            scale=0.5 if in_other_unit else 1,
        )
        for name, left in zip(names, [0, 8], strict=True)
    ]


def scores(folder, **how):
    return spectra(folder, bands=slice(1), **how)


def tensors(folder, is_renamed=False, in_other_unit=False):
    """In another unit, the file has another program's order, and the scanner's axes."""
    field = spd.simulate.tensors((8, 8, 6), looks=200).compute()
    field[0] = 0
    path = folder / ("VV_dB_20240101.nii.gz" if is_renamed else "tensors.nii")
    spd.save(field, path, convention="ants" if in_other_unit else "fsl")
    return path


def series(folder, is_renamed=False, in_other_unit=False):
    field = spd.simulate.tensors((8, 8, 6))
    bvals, bvecs = spd.simulate.gradients(12, 1000)
    signal = np.exp(-bvals * np.einsum("ki,...ij,kj->...k", bvecs, spd.to_matrices(field).values, bvecs))
    stem = folder / ("HH amplitude" if is_renamed else "dwi")
    image = xr.DataArray(signal * 1024**in_other_unit, dims=[*"xyz", "band"], attrs={"affine": field.attrs["affine"]})
    spd.save(image, f"{stem}.nii")
    np.savetxt(f"{stem}.bval", bvals[None])
    np.savetxt(f"{stem}.bvec", bvecs.T)
    return f"{stem}.nii"


class Scene(NamedTuple):
    write: Callable
    form: Form
    only_for: tuple[str, ...] = ()


SCENES = [
    Scene(powers, Form.FIELD),
    Scene(tensors, Form.FIELD),
    Scene(spectra, Form.CUBE),
    Scene(scores, Form.MAP, only_for=("detections", "statistics", "convert")),
    Scene(series, Form.CUBE, only_for=("fit-tensors",)),
]
NOT_FOR = {("change", tensors), ("multilook", spectra), ("fit-tensors", spectra)}
CASES = [
    (verb, scene)
    for verb in VERBS.values()
    for scene in SCENES
    if scene.form in verb.takes and verb.name in (scene.only_for or VERBS) and (verb.name, scene.write) not in NOT_FOR
]


def needed(verb, clean):
    """A value for each option that a verb must be given. Maps stay on the clean scene's grid."""
    pixel = clean.isel({dim: 0 for dim in clean.dims if dim not in "xyz"}, drop=True)
    labels = pixel.copy(data=spd.simulate.quadrants(pixel.shape).values)
    labels.attrs = {key: clean.attrs[key] for key in ("affine", "crs", "transform") if key in clean.attrs}
    values = {"k": 4, "window": 3, "looks": 2, "by": labels, "training": labels}
    values["b"] = clean.isel(time=0, drop=True, missing_dims="ignore") * 2
    _, *parameters = inspect.signature(verb.function).parameters.values()
    options = {each.name: values[each.name] for each in parameters if each.default is inspect.Parameter.empty}
    # The minimum noise fraction takes its noise along one diagonal, as ENVI does.
    return options | {"components": {"method": "pca", "k": 3}, "detections": {"false_alarm": 0.02}}.get(verb.name, {})


OTHER_NAMES = {"y": "north", "x": "east", "z": "up"}


def renamed(obj):
    return obj.rename({old: new for old, new in OTHER_NAMES.items() if old in obj.dims})


FILE_CHANGES = {
    "other file names": {"is_renamed": True},
    "another unit": {"in_other_unit": True},
}
ARRAY_CHANGES = {
    "other dim names": renamed,
    "another order of dims": lambda array: array.transpose(*array.dims[::-1]),
    "a flip": lambda array: array.isel(y=slice(None, None, -1)),
    "arithmetic": lambda array: (array + array) / 2,
    "computed": lambda array: array.compute(),
    "opened again": spd.open,
}


# These find the looks from a sample, which is laid out from the array's first corner. So they stay within its error.
MEASURE_SPECKLE = {("smooth", powers), ("change", powers)}


def comparable(result, like):
    """The result's numbers, laid out as those of `like`."""
    if isinstance(result, pd.DataFrame):
        table = result.drop(columns=["row", "column", *OTHER_NAMES.values()], errors="ignore")
        return {name: table[name].to_numpy(float) for name in table.select_dtypes("number")}
    result = result.rename({new: old for old, new in OTHER_NAMES.items() if new in result.dims})
    if isinstance(result, xr.DataArray):
        result, like = result.to_dataset(name="values"), like.to_dataset(name="values")
    result = result.drop_dims("iteration", errors="ignore").drop_vars("direction", errors="ignore")  # Its sign is free.
    if "y" in result.dims:
        result = result.sel(y=like["y"], method="nearest", tolerance=1e-6)
    return {name: array.transpose(*like[name].dims).values.astype(complex) for name, array in result.items()}


def test_every_verb_is_tried():
    assert {verb.name for verb, _ in CASES} == set(VERBS)


@pytest.mark.parametrize(("verb", "scene"), CASES, ids=[f"{v.name}-{s.write.__name__}" for v, s in CASES])
def test_the_result_stays(tmp_path, verb, scene):
    source = scene.write(tmp_path / "clean")
    clean = spd.open(source)
    options = needed(verb, clean)
    result = verb.function(clean, **options)
    expected = comparable(result, result)

    changed = {name: spd.open(scene.write(tmp_path / name, **how)) for name, how in FILE_CHANGES.items()}
    changed |= {name: change(clean) for name, change in ARRAY_CHANGES.items()}
    if isinstance(source, list):
        changed["another order of files"] = spd.open(source[::-1])
    for change, data in changed.items():
        found = comparable(verb.function(data, **options), result)
        assert found.keys() == expected.keys(), change
        for name, values in expected.items():
            if (verb.name, scene.write) in MEASURE_SPECKLE and change in ("a flip", "another order of dims"):
                assert np.array_equal(np.isnan(found[name]), np.isnan(values))
                assert np.nanmedian(np.abs(found[name] - values)) <= 0.05 * np.nanmedian(np.abs(values))
                continue
            slack = 1e-4 * np.nanmedian(np.abs(values))
            np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=slack, err_msg=f"{name} after {change}")
