import json

import numpy as np
import pytest
import xarray as xr
from helpers import ROOT, assert_identical, same_bits
from sklearn.metrics import roc_auc_score

import spdflow as spd
from spdflow.analysis import smooth

PIPELINE = """
input = "../in.zarr"

[[steps]]
verb = "smooth"
window = 3

[[steps]]
verb = "cluster"
name = "classes"
k = 4

[[outputs]]
step = "classes"
path = "classes.zarr"
"""


@pytest.fixture
def project(cli, tmp_path):
    spd.save(spd.simulate.tensors((16, 16), chunks=8), "in.zarr")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/p.toml").write_text(PIPELINE)
    return tmp_path / "project"


def test_a_pipeline_equals_its_calls_and_filters_once(cli, project, monkeypatch):
    expected, blocks, filter_block = (
        spd.cluster(spd.smooth(spd.open("in.zarr"), window=3), 4).compute(),
        [],
        smooth.filter_block,
    )
    monkeypatch.setattr(smooth, "filter_block", lambda *a, **k: blocks.append(1) or filter_block(*a, **k))
    summary = cli("run", "project/p.toml", "--chunks", "8")
    result = spd.open(project / "classes.zarr")
    xr.testing.assert_allclose(result, expected)
    assert len(blocks) == 4
    assert "smooth: Pixels: 256 fine" in summary
    assert [step["verb"] for step in json.loads(result.attrs["provenance"])["steps"]] == ["open", "smooth", "cluster"]
    assert sorted(path.name for path in project.iterdir()) == ["classes.zarr", "p.toml"]


def test_overrides_and_python(cli, project):
    spd.save(spd.simulate.tensors((12, 12)), "other.nii")
    cli(
        "run",
        "project/p.toml",
        "--input",
        "other.nii",
        "--set",
        "classes.k=3",
        "--set",
        "classes.output=a.zarr",
        "--set",
        "smooth.window=3,5,1",
    )
    report = spd.run(
        project / "p.toml", input="other.nii", output_dir="b", settings={"classes.k": 3, "smooth.window": (3, 5, 1)}
    )
    assert spd.open("a.zarr").sizes["class"] == 3
    assert_identical(spd.open("a.zarr"), spd.open(report.outputs[0]))


def test_a_dry_run_writes_nothing(cli, project):
    summary = cli("run", "project/p.toml", "--dry-run", "--chunks", "8")
    assert all(part in summary for part in ("4 of 8×8×6", "smooth window=3, kept on disk", "256 B", "Peak memory"))
    assert [path.name for path in project.iterdir()] == ["p.toml"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("k = 4", "k = 4\nmetrik = 1", "Step 2 (classes), metrik: cluster has no such option"),
        ("k = 4", "", "Step 2 (classes), k: cluster needs k"),
        ("k = 4", 'k = "four"', "Step 2 (classes), k: k must be a whole number"),
        ("k = 4", 'k = 4\ncontext = "no"', "Step 2 (classes), context"),
        ("k = 4", 'k = 4\nmethod = "mode"', "Step 2 (classes), method: Unknown"),
        ("k = 4", 'k = 4\nmask = "no.tif"', "Step 2 (classes), mask"),
        ("k = 4", "k = 4\nmask = 3", "Step 2 (classes), mask"),
        ("k = 4", 'k = 4\ninit = "@later"', "Step 2 (classes), init: No earlier step"),
        ("window = 3", "window = [3, 3, 3]", "Step 1 (smooth), window"),
        ("window = 3", "window = 4", "Step 1 (smooth), window: window must be odd"),
        (
            '"cluster"\nname = "classes"\nk = 4',
            '"whiten"\nname = "classes"',
            "Step 2 (classes), input: whiten takes a cube",
        ),
        ('"cluster"', '"os.system"', "Step 2 (classes), verb: Unknown verb"),
        ('name = "classes"', 'name = "smooth"', "name: 'smooth' is taken"),
        ('name = "classes"', 'name = "../up"', "Step 2, name"),
        ('step = "classes"', 'step = "klasses"', "Output 1, step"),
        ('path = "classes.zarr"', 'path = "classes.csv"', "CSV file cannot hold"),
        ("[[outputs]]", "[[output]]", "output: there is no such key"),
        ("window = 3", "window = ", "line 6"),
    ],
)
def test_the_whole_file_is_checked_before_any_work(cli, project, no_compute, old, new, cause):
    (project / "p.toml").write_text(PIPELINE.replace(old, new))
    with no_compute():
        assert cause in cli.refuses("run", "project/p.toml")
    assert [path.name for path in project.iterdir()] == ["p.toml"]


def test_no_output_appears_unless_all_do(cli, project):
    (project / "p.toml").write_text(
        PIPELINE.replace("k = 4", "k = 999") + '[[outputs]]\nstep = "smooth"\npath = "smooth.zarr"'
    )
    assert "Step 2 (classes): k is 999" in cli.refuses("run", "project/p.toml")
    assert [path.name for path in project.iterdir()] == ["p.toml"]


def test_the_ready_pipelines_for_stacks(cli):
    assert "first changed between 2026-0" in cli("run", ROOT / "pipelines/change.toml", "--output-dir", ".")
    assert (spd.open("changes.tif")["first"][:48, 48:] == 2).mean() > 0.95
    cli("run", ROOT / "pipelines/cohort.toml", "--output-dir", ".")
    assert int(spd.open("deviation.nii.gz").mean(["x", "y", "z"]).argmax("band")) == 11


def test_the_ready_pipelines_as_they_stand(cli):
    for path in (ROOT / "pipelines").glob("*.toml"):
        cli("run", path, "--output-dir", ".")
    assert same_bits(spd.open("tensors.nii.gz"), spd.smooth(spd.simulate.tensors((64, 64, 24))))
    assert (
        np.abs(spd.open("maps_fa.nii.gz") - spd.features(spd.simulate.tensors((64, 64, 24), looks=None))["fa"]).mean()
        < 0.04
    )
    labels, truth = spd.open("classes.tif").values, spd.simulate.quadrants((192, 192)).values
    assert sum(np.bincount(truth[labels == c]).max() for c in range(1, 17)) / truth.size > 0.95
    assert roc_auc_score(spd.simulate.targets().values.ravel(), spd.open("anomalies.tif").values.ravel()) > 0.99


@pytest.mark.parametrize(
    ("name", "path", "output"),
    [
        ("diffusion", "dmri/same_field/teem.nrrd", "maps_fa.nii.gz"),
        ("radar", "polsar/polsartools_samples/dual_pol", "classes.tif"),
        ("radar", "polsar/alos1_rio_branco/calib_RSLC_ALPSRP025826990_RIO_BRANCO_CR.h5", "classes.tif"),
        ("hyperspectral", "hyperspectral/envi/ang20160910t185702_2rdn_img.hdr", "anomalies.tif"),
    ],
)
def test_the_ready_pipelines_on_real_files(data, cli, name, path, output):
    cli("run", ROOT / f"pipelines/{name}.toml", "--input", data / path, "--output-dir", ".")
    assert spd.open(output).shape == spd.open(data / path).shape[:-1]
    assert (spd.open(output) > 0).all()
