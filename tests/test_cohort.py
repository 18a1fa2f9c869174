"""From a folder of registered scans to a template and a table."""

import csv

import dask
import nibabel as nib
import nrrd
import numpy as np
import oracles
import pandas as pd
import pytest
import xarray as xr
from helpers import METHODS, matrices, ragged, same_bits, seeds
from hypothesis import given

import spdflow as spd


def cohort(rng, subjects=7, shape=(4, 9)):
    samples = oracles.wishart(rng, (subjects, *shape), 3, 12) * 7e-4
    return spd.from_matrices(samples, dims=["subject", "y", "x"], kind="diffusion")


@pytest.mark.parametrize("method", METHODS)
def test_each_voxel_is_the_average_of_the_subjects_that_have_it(rng, method):
    stack, weights = cohort(rng, shape=(2, 3)), np.array([1, 2, 3, 0, 1, 1, 2.0])
    stack[3, 0, 0], stack[:2, 0, 1], stack[:, 1, 2] = 0, np.nan, np.nan
    for given_weights in None, weights:
        template = matrices(spd.average(stack, method, dim="subject", weights=given_weights))
        assert not template[1, 2].any()
        for y, x in list(np.ndindex(2, 3))[:-1]:
            expected = spd.average(stack[:, y, x], method, weights=given_weights).values
            assert spd.distance(template[y, x], expected, "riemann") < 3e-5


def test_against_pyriemann(rng):
    from pyriemann.geometry.mean import mean_logdet

    stack = cohort(rng, 30, (2, 20)).astype("f4")
    template = matrices(spd.average(stack, dim="subject"))
    for x in range(0, 20, 5):
        theirs = mean_logdet(matrices(stack[:, 0, x]).astype(float) * 1e3, tol=1e-12, maxiter=1000) / 1e3
        assert spd.distance(template[0, x], theirs, "riemann") < 1e-5


@given(seeds)
def test_the_same_bits_for_any_chunks(seed):
    rng = np.random.default_rng(seed)
    stack = cohort(rng).astype("f4")
    chunked = stack.chunk(dict(zip(stack.dims, ragged(rng, stack.shape[:3]), strict=False))).transpose("y", "x", ...)
    assert same_bits(spd.average(chunked, dim="subject"), spd.average(stack, dim="subject"))


@pytest.mark.parametrize("is_remote", [False, True])
def test_one_field_in_eight_layouts_is_its_own_template(data, client, is_remote, tmp_path):
    folder = data / "dmri/same_field"
    stack = spd.open(sorted(set(folder.iterdir()) - {folder / "agree_mask.nii.gz"}, reverse=True), dim="subject")
    agree = spd.open(folder / "agree_mask.nii.gz").values > 0
    assert stack.sizes["subject"] == 8
    with dask.config.set(scheduler=client if is_remote else "threads"):
        spd.save(template := spd.average(stack, dim="subject"), tmp_path / "template.nii", convention="fsl")
    expected = spd.open(folder / "fsl.nii.gz").values[agree]
    np.testing.assert_allclose(spd.open(tmp_path / "template.nii").values[agree], expected, atol=2e-8)
    assert spd.distance(stack, template, "riemann").values[:, agree].max() < 1e-3


@given(seeds)
def test_statistics_against_pandas(seed):
    rng = np.random.default_rng(seed)
    values, atlas = rng.normal(1e6, 1, (2, 3, 5, 8)), rng.choice([0, 2, 5, 9], (5, 8))
    values[rng.random(values.shape) < 0.2], values[:, 1, atlas == 5] = np.nan, np.nan
    maps = xr.Dataset({"a": (("subject", "y", "x"), values[0]), "b": (("subject", "y", "x"), values[1])})
    maps = maps.assign_coords(subject=["s1", "s10", "s2"])
    long = maps.assign(label=(("y", "x"), atlas)).to_dataframe().reset_index().query("label > 0")
    groups = long.melt(["subject", "label"], ["a", "b"], "map").groupby(["subject", "label", "map"])["value"]
    found = spd.statistics(maps.chunk(dict(zip(["subject", "y", "x"], ragged(rng, (3, 5, 8)), strict=True))), by=atlas)
    pd.testing.assert_frame_equal(
        found, groups.agg(["count", "mean", "std"]).reset_index(), rtol=1e-7, check_dtype=False
    )


def test_a_label_with_no_valid_voxel_has_no_average(rng):
    field = cohort(rng)[0]
    field[1] = 0
    for method in METHODS:
        found = spd.average(field, method, by=np.repeat([1, 2, 3, 3], 9).reshape(4, 9))
        assert np.isnan(found).any(["i", "j"]).values.tolist() == [False, True, False]
        np.testing.assert_allclose(found[0], spd.average(field[0], method), rtol=1e-4)


def test_the_commands_of_a_study(cli, tmp_path):
    names = ["=SUM(A1)", "007", "sub-2", "sub-10"]
    for seed, (name, convention) in enumerate(zip(names, ["fsl", "mrtrix", "ants", "fsl"], strict=True)):
        field = spd.simulate.tensors((8, 8, 4), seed=seed).compute()
        field[0, 0] = 0
        spd.save(field, f"{name}/dti.nii.gz", convention=convention)
    spd.save(
        spd.simulate.quadrants((8, 8, 4)).rename(z="x", x="z").assign_attrs(affine=field.attrs["affine"]), "atlas.nii"
    )
    cli("average", "*/dti.nii.gz", "template.nii.gz")
    cli("distance", "*/dti.nii.gz", "template.nii.gz", "deviation.nii.gz", "--metric", "riemann")
    deviation = nib.load("deviation.nii.gz").get_fdata()
    assert deviation.shape == (8, 8, 4, 4)
    assert not deviation[0, 0].any()
    assert 0.3 < deviation[1:].mean() < 0.7
    assert "64 rows" in cli("statistics", "*/dti.nii.gz", "regions.csv", "--by", "atlas.nii")
    with open("regions.csv", newline="") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row["subject"] for row in rows[::16]] == ["007", "'=SUM(A1)", "sub-2", "sub-10"]
    assert [row["count"] for row in rows[:16:4]] == [60, 64, 64, 64]
    assert "Save it as .csv" in cli.refuses("statistics", "template.nii.gz", "atlas.nii", "regions.zarr")


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".nhdr"])
def test_maps_have_a_zero_background_that_statistics_leaves_out(cli, suffix):
    field = spd.simulate.tensors((6, 6, 2), looks=None).compute()
    field[0] = 0
    spd.save(field, "tensors.nii")
    cli("features", "tensors.nii", f"maps{suffix}", "--names", "fa,eigenvalues")
    read = (lambda name: nib.load(name).get_fdata()) if "nii" in suffix else lambda name: nrrd.read(name)[0]
    assert np.array_equal(read(f"maps_fa{suffix}"), np.nan_to_num(spd.features(field)["fa"]))
    expected = spd.features(field, "eigenvalues")["eigenvalues"]
    np.testing.assert_array_equal(spd.open(f"maps_eigenvalues{suffix}"), expected)
    table = spd.statistics(spd.open(f"maps_fa{suffix}"), by=np.ones((6, 6, 2)))
    assert table["count"][0] == 60
    assert table["mean"][0] == pytest.approx(float(spd.features(field)["fa"].mean()))
