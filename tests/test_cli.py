import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import same_bits

import spdflow as spd
from spdflow.catalog.verbs import VERBS
from spdflow.cli import group


@pytest.mark.parametrize("verb", VERBS.values(), ids=list(VERBS))
def test_a_row_has_its_functions_options_and_says_its_defaults(verb):
    _, *parameters = inspect.signature(verb.function).parameters.values()
    defaults = {p.name: p.default for p in parameters if not p.name.startswith("return_")}
    assert defaults.keys() == {option.name for option in verb.options}
    assert getattr(spd, verb.identifier) is verb.function
    for option in verb.options:
        assert option.name in {parameter.name for parameter in group.commands[verb.name].params}
        if (default := defaults[option.name]) not in (
            None,
            False,
            inspect.Parameter.empty,
            "auto",
            1,
        ) and option.name != "method":
            assert str(default).replace("e-0", "e-") in option.help


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from spdflow.cli import main; main(['smooth', '--help']); "
        "print({'numpy', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip().endswith("set()")


def test_options_reach_the_function(cli):
    spd.save(field := spd.simulate.tensors((9, 8, 5)), "in.nii")
    options = [
        "--method",
        "Riemann-Median",
        "--window",
        "x=5,y=3",
        "--sigma",
        "1,0.5",
        "--dims",
        "x,y",
        "--keep-power",
        "--tol",
        "1e-3",
    ]
    assert "360 fine" in cli("smooth", "in.nii", "out.zarr", "--chunks", "4", *options)
    assert same_bits(
        spd.open("out.zarr"),
        spd.smooth(field, "riemann-median", window=(5, 3), sigma=(1, 0.5), dims=["x", "y"], keep_power=True, tol=1e-3),
    )
    assert "smooth method=Riemann-Median" in cli("info", "out.zarr")


def test_info_counts_bad_pixels(cli):
    np.save("in.npy", np.array([[np.eye(2), np.eye(2), -np.eye(2), 0 * np.eye(2), np.nan * np.eye(2), np.eye(2)]]))
    assert "3 usable, 1 not positive definite, 2 missing" in cli("info", "in.npy")


def test_the_spectral_verbs_chain(cli):
    spd.save(spd.simulate.spectra((48, 48), 20), "cube.bil")
    np.save("labels.npy", spd.simulate.quadrants((48, 48)))
    truth = spd.simulate.materials(200)
    np.savetxt("target.csv", np.column_stack([truth["wavelength"], truth["signature"]]), delimiter=",")
    assert re.search(
        r"Accuracy (99|100)\.\d%, kappa",
        cli("classify", "cube.bil", "map.tif", "--training", "labels.npy", "--truth", "labels.npy"),
    )
    assert "in 4 classes" in cli("shrinkage", "cube.hdr", "library.nc", "--by", "labels.npy", "--intensity", "loo")
    cli("detect", "cube.bil", "ace.npy", "--method", "ace", "--signature", "target.csv", "--background", "library.nc")
    assert np.array_equal(
        np.load("ace.npy") >= np.sort(np.load("ace.npy"), axis=None)[-4], spd.simulate.targets((48, 48))
    )


def test_the_demo(cli, tmp_path):
    before, after = map(float, re.findall(r"filtering: ([\d.]+)", summary := cli("demo")))
    assert after < before / 2
    assert float(re.search(r"([\d.]+)%", summary)[1]) > 95
    assert (tmp_path / "spdflow-demo/demo.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in cli.refuses("demo", "spdflow-demo")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("smooth in.zarr out.zarr --window 4", "must be odd"),
        ("smooth in.zarr out.zarr --window five", "whole number"),
        ("smooth in.zarr out.zarr --method mode", "Choose one of: bhattacharyya-mean"),
        ("smooth in.zarr out.zarr --windw 3", "--window"),
        ("smooth in.zarr out.zarr --chunks 0", "chunks must be"),
        ("smooth in.zarr out.zarr --memory-limit lots", "such as 2GB"),
        ("smooth in.zarr out.zarr --mask no.npy", "no.npy does not exist"),
        ("smooth in.zarr out.xyz", "Cannot write a .xyz"),
        ("smooth in.zarr out", "complex matrices"),
        ("smooth in.zarr out.tif", "2-D image"),
        ("smooth in.zarr", "OUTPUT"),
        ("smooth no.nii out.zarr", "does not exist"),
        ("cluster in.zarr out.zarr", "needs k"),
        ("whiten in.zarr out.zarr", "takes a cube"),
        ("convert in.zarr out.zarr --convention T3", "complex 3×3"),
        ("convert s3://key:secret@bucket/a.zarr out.zarr", "no credentials"),
        ("plot in.zarr out.zarr", ".png"),
        ("plot in.zarr out.png --index 9", "no slice 9"),
    ],
)
def test_refusals_are_one_line_and_leave_nothing(cli, tmp_path, arguments, cause):
    spd.save(spd.simulate.tensors((4, 4, 4)), "in.zarr")
    message = cli.refuses(*arguments.split())
    assert cause in message
    assert "secret" not in message
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]
