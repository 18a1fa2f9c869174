"""The README's and the manual's examples, and the notebooks, run as they are written."""

import inspect
import re
import shlex

import nbclient
import nbformat
import numpy as np
import pytest
import xarray as xr
from helpers import ROOT

import spdflow as spd
from spdflow.cli import group

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def make_files():
    """Simulated stand-ins for the files that the manual names."""
    tensors = spd.simulate.tensors((12, 12, 6))
    bvals, bvecs = spd.simulate.gradients(30, 1000)
    dwi = np.exp(-bvals * np.einsum("ki,...ij,kj->...k", bvecs, spd.to_matrices(tensors).values, bvecs))
    np.savetxt("dwi.bval", bvals[None])
    np.savetxt("dwi.bvec", bvecs.T)
    radar, truth = spd.simulate.radar((48, 48)), spd.simulate.materials(200)
    np.savetxt("target.csv", np.column_stack([truth["wavelength"], truth["signature"]]), delimiter=",")
    files = {
        "dwi.nii.gz": xr.DataArray(dwi, dims=[*"xyz", "band"], attrs={"affine": tensors.attrs["affine"]}),
        "brain.nii.gz": (tensors[..., 0] > 0).assign_attrs(affine=tensors.attrs["affine"]),
        "atlas.nii.gz": (tensors[..., 0] > 1e-3).astype("u1").assign_attrs(affine=tensors.attrs["affine"]),
        "sub-1/tensors.nii.gz": tensors,
        "sub-2/tensors.nii.gz": spd.simulate.tensors((12, 12, 6), seed=1),
        "channels.zarr": radar,
        "T3": spd.convert(spd.covariance(radar, window=3), "T3"),
        "cube.hdr": spd.simulate.spectra((48, 48), 20),
        "other.hdr": spd.simulate.spectra((24, 24), 20, seed=1),
        "training.npy": spd.simulate.quadrants((48, 48)),
        "truth.npy": spd.simulate.quadrants((48, 48)),
    }
    dates = spd.simulate.dates((24, 24), 4).assign_attrs(crs="EPSG:32633", transform=[30, 0, 0, 0, -30, 0])
    for date in dates:
        for channel, power in zip(["VV", "VH"], date.transpose("element", ...), strict=True):
            one = power.expand_dims(element=["11"], axis=-1).assign_attrs(channels=channel)
            files[f"dates/{str(date['time'].values)[:10]}_{channel}.tif"] = one
    for name, obj in files.items():
        spd.save(obj, name)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:python|sh|toml)")], ids=lambda page: page.name
)
def test_examples(cli, tmp_path, page):
    make_files()
    for block in blocks(page, "toml"):
        (tmp_path / "pipeline.toml").write_text(block)
        assert "Wrote" in cli("run", "pipeline.toml")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("spdflow ") and "--scheduler" not in line:
            assert cli(*shlex.split(line.replace("pipelines/", f"{ROOT}/pipelines/"), comments=True)[1:])
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_function_option_and_command():
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    for name in spd.__all__:
        assert name in text
        if inspect.isfunction(function := getattr(spd, name)):
            listed = re.search(rf"^\| `{name}\((.*?)\)`", text, re.MULTILINE)[1]
            assert re.findall(r"(?:^|, )(\w+)", listed) == list(inspect.signature(function).parameters)
    assert all(f"`{command}" in text for command in group.commands)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks(tmp_path, path):
    assert "image/png" in path.read_text("utf-8"), "Run notebooks/refresh.py"
    assert path.stat().st_size < 500_000
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=600)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
