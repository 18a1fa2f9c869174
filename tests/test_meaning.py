"""What an array means survives every verb, every format, and plain xarray."""

import inspect
import pickle
import re
import subprocess
import sys
import typing

import nibabel as nib
import numpy as np
import oracles
import pytest
import xarray as xr
from helpers import assert_identical, matrices, same_bits, seeds, unsigned
from hypothesis import given
from hypothesis import strategies as st
from test_stores import examples

import spdflow as spd
from spdflow.catalog.verbs import VERBS
from spdflow.kernels.matrix.averages import AVERAGES, Average
from spdflow.kernels.matrix.metrics import METRICS

pytestmark = pytest.mark.filterwarnings("ignore::spdflow.SpdflowWarning", "ignore:Consolidated", "ignore:The data type")
FUNCTIONS = [f for name in spd.__all__ if inspect.isfunction(f := getattr(spd, name))]
NAMES = ["field", "tensors", "cube", "labels", "classes", "features", "library", "estimate", "scan", "maps", "mean"]


def radar(shape=(24, 20), seed=0):
    return spd.covariance(spd.simulate.radar(shape, seed=seed), window=3).compute()


def oblique(field, seed=0):
    """The same tensors in a scanner whose axes are not the voxels'."""
    affine = np.eye(4)
    affine[:3, :3] = 2 * (turn := np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0])
    return field.assign_attrs(affine=affine, frame=turn)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "scan.nii"
    spd.save(oblique(spd.simulate.tensors((9, 8, 5))), path, convention="mrtrix")
    scan = spd.smooth(spd.open(path, chunks=4))
    return examples() | {"scan": scan, "maps": spd.features(scan), "mean": spd.average(scan)}


@pytest.mark.parametrize("verb", ["smooth", "features", "average", "plot", "to_matrices"])
def test_an_unknown_kind_is_refused(verb):
    with pytest.raises(spd.SpdflowError, match="radar_covariance.*radar-covariance, radar-coherency"):
        getattr(spd, verb)(radar().assign_attrs(kind="radar_covariance"))


def test_a_kind_must_suit_its_matrices_in_any_letter_case():
    assert same_bits(spd.smooth(radar().assign_attrs(kind="Radar-Covariance"), window=3), spd.smooth(radar(), window=3))
    with pytest.raises(spd.SpdflowError, match="real 3×3 matrices, but these are complex"):
        spd.smooth(radar().assign_attrs(kind="diffusion"))


def test_complex_matrices_with_no_kind_are_covariances():
    for verb in (
        lambda field: spd.smooth(field, window=5),
        lambda field: spd.features(field)["alpha"],
        lambda field: spd.convert(field, "T3"),
    ):
        assert same_bits(verb(radar().drop_attrs(deep=False)), verb(radar()))


@pytest.mark.parametrize("name", ["mrtrix.nii.gz", "mrtrix_ras.nii.gz", "teem_world.nrrd", "dipy_symmat5d.nii.gz"])
def test_one_scan_in_any_convention_is_no_distance_from_itself(data, name):
    folder = data / "dmri/same_field"
    ours, theirs, mask = (spd.open(folder / file) for file in ("fsl.nii.gz", name, "agree_mask.nii.gz"))
    for a, b in (ours, theirs), (theirs, ours):
        found = spd.distance(a, b, "riemann", mask=mask).values
        assert np.count_nonzero(found < 1e-4) == 6841
    learned = spd.cluster(ours, 5, mask=mask)
    assert spd.classify(theirs, learned, truth=learned, mask=mask)["accuracy"] > 0.999


@given(seeds, st.sampled_from([2, 4]), st.sampled_from([name for name in METRICS if name != "wishart"]))
def test_two_frames_are_brought_into_one(seed, rank, metric):
    scan = spd.simulate.crossing(6, sigma=0.01)
    field = oblique(spd.fit_tensors(scan["dwi"], scan["bvals"], scan["bvecs"], rank=rank).compute(), seed)
    field = field.assign_coords(x=np.arange(6) * 2.0, y=np.arange(6) * 2.0)
    turned, learned = spd.convert(field, "mrtrix"), spd.cluster(field, 3, metric=metric)
    assert not np.allclose(turned, field, atol=1e-5)
    assert spd.distance(field, turned, metric).max() < 1e-6
    assert np.array_equal(spd.classify(turned, learned)["labels"], learned["labels"])
    np.testing.assert_allclose(
        spd.distance(turned, spd.average(field)), spd.distance(field, spd.average(field)), atol=1e-6
    )


def test_two_bases_are_brought_into_one():
    c, t = radar(), spd.convert(radar(), "T3")
    learned = spd.cluster(c, 4)
    assert spd.distance(c, t).max() < 1e-4
    assert np.array_equal(spd.classify(t, learned)["labels"], learned["labels"])
    assert np.array_equal(spd.cluster(t, 4, init=learned, max_iter=0)["labels"], learned["labels"])
    assert spd.distance(t, matrices(t)).max() < 1e-6  # A plain array states nothing, so it has the other's basis.
    with pytest.raises(spd.SpdflowError, match="do not compare"):
        spd.distance(c[:4, :4], spd.simulate.tensors((4, 4)).drop_vars(["x", "y"]))


def test_a_field_on_another_grid_is_refused():
    field = spd.simulate.tensors((6, 5, 4))
    with pytest.raises(spd.SpdflowError, match="another grid"):
        spd.distance(field, field.assign_attrs(affine=np.diag([-2.0, 2, 2, 1]) + np.eye(4, k=3)))


def test_distance_sees_a_change_between_single_look_dates(rng):
    before, after = (spd.from_matrices(oracles.wishart(rng, (40, 40), 3, 1, True)) for _ in range(2))
    change = spd.distance(before, after * xr.where(xr.DataArray(np.arange(40), dims="x") < 20, 1, 4))
    assert change[:, 22:].mean() > 1.4 * change[:, :18].mean()
    assert "averaged over 3×3" in change.attrs["notes"][0]


def test_distance_takes_paths(tmp_path):
    np.save(tmp_path / "m.npy", np.eye(24, 20))
    assert int(spd.distance(radar(), radar(seed=1), mask=tmp_path / "m.npy").count()) == 20


@pytest.mark.parametrize("name", ["estimate", "library", "features"])
def test_a_result_of_another_verb_is_refused(objects, name):
    for call in lambda: spd.classify(radar(), objects[name]), lambda: spd.cluster(radar(), 2, init=objects[name]):
        with pytest.raises(spd.SpdflowError, match="needs a result of cluster"):
            call()


def test_two_averages_whose_maps_are_lambdas_each_run_their_own(monkeypatch):
    field = spd.from_matrices(np.array([1.0, 4.0]).reshape(2, 1, 1))
    for factor in 2.0, 3.0:
        monkeypatch.setitem(AVERAGES, "new", Average("new", enter=lambda m, factor=factor: m * factor))
        assert spd.average(field, "new").item() == spd.smooth(field, "new", window=3).values[0, 0] == 2.5 * factor


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("way", ["pickle", ".nc", ".zarr"])
def test_results_go_through_plain_xarray(tmp_path, objects, name, way):
    obj, path = objects[name], tmp_path / f"a{way}"
    if way == "pickle":
        assert_identical(pickle.loads(pickle.dumps(obj)), obj)
        return
    obj.to_netcdf(path) if way == ".nc" else obj.to_zarr(path)
    assert_identical(spd.open(path), obj)
    for part in [obj, *getattr(obj, "data_vars", {}).values()]:  # As the netCDF4 library asks.
        assert all(np.ndim(value) <= 1 and not isinstance(value, dict) for value in part.attrs.values())


def test_a_scan_that_xarray_saved_and_opened_is_written_back_as_it_came(tmp_path, objects):
    objects["scan"].to_netcdf(tmp_path / "a.nc")
    spd.save(objects["scan"], tmp_path / "direct.nii")
    spd.save(xr.open_dataarray(tmp_path / "a.nc"), tmp_path / "round.nii")
    assert (tmp_path / "direct.nii").read_bytes() == (tmp_path / "round.nii").read_bytes()


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("change", ["copy", "pack", "rename", "convert"])
@pytest.mark.parametrize("name", ["scan", "maps"])
def test_our_file_saved_again_by_xarray(tmp_path, objects, suffix, change, name):
    original = objects[name].where(objects[name]["x"] > 7, 0)  # xarray leaves out chunks that are empty.
    spd.save(original, tmp_path / f"a{suffix}")
    dataset, first = xr.open_dataset(tmp_path / f"a{suffix}"), "data" if name == "scan" else "md"
    encoding = {first: {"dtype": "int16", "scale_factor": 1e-7, "_FillValue": -(2**15)}} if change == "pack" else None
    dataset = dataset.rename({first: "other"}) if change == "rename" else dataset
    if change == "convert":
        suffix = ".nc" if suffix == ".zarr" else ".zarr"
        dataset = dataset.drop_encoding()
        dataset.attrs.pop("spdflow" if suffix == ".nc" else "", None)  # xarray asks for that: it is a mapping.
    (dataset.to_netcdf if suffix == ".nc" else dataset.to_zarr)(tmp_path / f"b{suffix}", encoding=encoding)
    found = spd.open(tmp_path / f"b{suffix}")
    found = found.rename(other=first) if change == "rename" and name == "maps" else found
    xr.testing.assert_allclose(found, original, atol=1e-7)
    np.testing.assert_equal(unsigned(found).attrs, unsigned(original).attrs)


def test_a_format_that_states_no_axes_holds_those_that_its_reader_assumes(tmp_path, objects):
    spd.save(spd.convert(radar(), "T3"), tmp_path / "t.npy")
    np.testing.assert_allclose(
        spd.features(spd.open(tmp_path / "t.npy"))["alpha"], spd.features(radar())["alpha"], atol=0.01
    )
    spd.save(radar(), tmp_path / "asked.npy", convention="T3")
    assert same_bits(np.load(tmp_path / "asked.npy"), matrices(spd.convert(radar(), "T3")))
    plane = objects["scan"].isel(z=2)
    for name in "a.npy", "a.img":
        spd.save(plane.transpose("y", "x", ...), tmp_path / name)
        np.testing.assert_allclose(
            spd.open(tmp_path / name), spd.convert(plane, "ants").transpose("y", "x", ...), atol=1e-9
        )


@pytest.mark.parametrize("suffix", [".nii", ".npy", ".nrrd", ".tif", ".img", ".nc", ".zarr"])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_no_data_stays_missing(tmp_path, rng, suffix, dtype):
    values = rng.integers(1, 900, (12, 10, 4)).astype(dtype)
    values[3, 4] = -9999
    dims = ("x", "y", "z") if suffix == ".nrrd" else ("y", "x", "band")
    spd.save(xr.DataArray(values, dims=dims, attrs={"nodata": -9999}), tmp_path / f"a{suffix}")
    back = spd.open(tmp_path / f"a{suffix}")
    back = back.rename(z="band") if suffix == ".nrrd" else back
    assert np.argwhere(np.isnan(spd.detect(back).squeeze().values)).tolist() == [[3, 4]]
    assert np.array_equal(back.squeeze()[5], values[5])


def test_the_accessor_has_every_verb_with_its_signature():
    field = radar()
    assert same_bits(field.spd.smooth(window=3), spd.smooth(field, window=3))
    assert {verb.identifier for verb in VERBS.values()} < set(dir(field.spd))
    assert list(inspect.signature(field.spd.cluster).parameters)[:2] == ["k", "metric"]
    assert field.spd.cluster(2).spd.plot().axes
    assert not hasattr(field.spd, "blur")


@pytest.mark.parametrize("imports", ["spdflow, xarray", "xarray, spdflow"])
def test_the_accessor_is_there_in_either_order_of_imports_and_costs_no_time(imports):
    script = f"import sys, {imports}; xarray.DataArray(1).spd; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("chunks", [None, {}, 5])
@pytest.mark.parametrize("name", ["T3", "a.nii.gz", "a.nrrd", "a.bil"])
def test_the_backend_opens_what_open_does(tmp_path, name, chunks):
    made = {"T3": spd.convert(radar(), "T3"), "a.bil": spd.simulate.spectra((9, 8), 5)}
    spd.save(made.get(name, spd.simulate.tensors((9, 8, 5))), path := tmp_path / name)
    found = xr.open_dataarray(path, engine="spdflow", chunks=chunks)
    verb = spd.detect if name == "a.bil" else spd.smooth
    np.testing.assert_allclose(verb(found), verb(spd.open(path)), rtol=1e-5)
    assert_identical(found[1::2, -1], spd.open(path)[1::2, -1])
    with pytest.raises(FileExistsError, match="input"):
        spd.save(verb(found).compute(), path, overwrite=True)


def test_a_file_that_xarray_opened_is_not_loaded_by_a_verb(tmp_path):
    spd.save(spd.simulate.tensors((9, 8, 5)).drop_attrs(deep=False), tmp_path / "a.zarr")
    field = xr.open_dataarray(tmp_path / "a.zarr", engine="spdflow")
    (tmp_path / "a.zarr/data/c/0/0/0/0").unlink()
    filtered = spd.smooth(field, window=3)
    with pytest.raises(spd.SpdflowError, match="is missing"):
        filtered.compute()


def test_nibabel_finds_the_affine_in_either_shape(tmp_path):
    field = oblique(spd.simulate.tensors((4, 4, 4)))
    for name, saved in {"nested.nii": field, "flat.nii": spd.smooth(field)}.items():
        spd.save(saved, tmp_path / name)
        np.testing.assert_allclose(nib.load(tmp_path / name).affine, field.attrs["affine"], atol=1e-6)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_is_typed_explained_and_can_be_pickled(function):
    assert pickle.loads(pickle.dumps(function)) is function
    assert "Any" not in str(typing.get_type_hints(function))
    sections = dict(zip(*[iter(re.split(r"\n *(\w+)\n *---+\n", inspect.getdoc(function))[1:])] * 2, strict=True))
    assert {"Parameters", "Returns", "Examples"} <= sections.keys()
    explained = re.findall(r"\w+", " ".join(re.findall(r"^(\w.*)", sections["Parameters"], re.MULTILINE)))
    assert sorted(explained) == sorted(inspect.signature(function).parameters)
