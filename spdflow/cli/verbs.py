"""The commands that mirror a function: `spdflow VERB INPUT OUTPUT`. Each is a pipeline of one step."""

import functools
import os
import re
from typing import Any

import click

from spdflow.cli.options import CHUNKS, CLUSTER, DRY_RUN, ORDER, OVERWRITE, flag, numbers, option, run_and_report

_RUN_OPTIONS = [str(parameter.name) for parameter in (OVERWRITE, DRY_RUN, *CLUSTER)]
_AVERAGES = "bhattacharyya-mean, bhattacharyya-median, riemann-mean, riemann-median, logeuclid-mean or arithmetic-mean"

_MASK = option("--mask", "FILE", "Use only the pixels where this map is not 0.")
_DIMS = option(
    "--dims",
    "NAMES",
    "The dims to work along, such as x,y. By default, the spatial ones.",
    type=lambda text: text.split(","),
)
_CONVENTION = option(
    "--convention", "NAME", "Write fsl, ants, mrtrix or nrrd tensors, or C3, T3, C4 or T4. By default it is kept."
)
_INTENSITY = option(
    "--intensity", "RULE", "How far to shrink: analytic (the default), loo, or a number from 0 to 1.", type=numbers
)
_BACKGROUND = option("--background", "FILE", "A result of shrinkage. By default, the cube's own.")
_CLASSIFIER = [
    option("--metric", "NAME", "For a field: bhattacharyya (the default), wishart, riemann, logeuclid or euclid."),
    option("--method", "NAME", f"The center: {_AVERAGES}. By default, the one that suits the metric."),
    flag("--context", "Neighboring pixels prefer the same class."),
    option("--truth", "FILE", "A label map to score the result against."),
    _MASK,
]


def _run(verb: str, input: str, output: str, order: str | None, chunks: Any, **given: Any) -> None:
    run_options = {name: given.pop(name) for name in _RUN_OPTIONS}
    given = {key: value for key, value in given.items() if value is not None}
    written: dict[str, Any] = {key: given.pop(key) for key in ("convention", "index", "glyphs") if key in given}
    if verb == "plot" and not output.lower().endswith((".png", ".pdf", ".svg")):
        raise click.UsageError("A plot's name must end in .png, .pdf or .svg.")
    for key, suffix in (("bvals", ".bval"), ("bvecs", ".bvec")) if verb == "fit-tensors" else ():
        if os.path.exists(beside := re.sub(r"(\.\w+)(\.gz)?$", suffix, input, count=1, flags=re.IGNORECASE)):
            given.setdefault(key, beside)
    # In a pipeline file, @ starts the name of a step.
    given = {
        key: os.path.abspath(v) if isinstance(v, str) and v.startswith("@") and os.path.exists(v) else v
        for key, v in given.items()
    }
    pipeline: dict[str, Any] = {
        "input": {"path": input, "order": order, "chunks": "auto" if chunks is None else chunks},
        "steps": [{"verb": "convert" if verb == "plot" else verb, "name": "_", **given}],
        "outputs": [{"step": "_", "path": output, **written}],
    }
    run_and_report(pipeline, **run_options)


def _verb(name: str, help: str, *options: click.Option) -> click.Command:
    parameters = [
        click.Argument(["input"]),
        click.Argument(["output"]),
        *options,
        ORDER,
        CHUNKS,
        OVERWRITE,
        DRY_RUN,
        *CLUSTER,
    ]
    return click.Command(name, params=parameters, callback=functools.partial(_run, name), help=help)


COMMANDS = [
    _verb(
        "smooth",
        "Filter a field of matrices.\n\nWith no --window, --sigma or --fwhm, "
        "it measures the noise, and removes only what that explains.",
        option("--method", "NAME", f"{_AVERAGES}. By default, the first."),
        option("--window", "SIDES", "A box of equal weights: 5, or 5,5,3.", type=numbers),
        option("--sigma", "PIXELS", "Gaussian weights of this deviation.", type=numbers),
        option("--fwhm", "WIDTH", "Gaussian weights of this width, in the coordinates' unit (mm).", type=numbers),
        option(
            "--keep-power",
            "auto|true|false",
            "Keep speckle's mean power. By default, for radar.",
            is_flag=False,
            flag_value="true",
            type=lambda text: {"true": True, "false": False}.get(text.lower(), text),
        ),
        option("--tol", "DISTANCE", "The most that a result may lie from the exact one. By default 1e-5.", type=float),
        _DIMS,
        _MASK,
        _CONVENTION,
    ),
    _verb(
        "covariance",
        "Make a field from radar channels or spectra.",
        option("--window", "SIDES", "The pixels that each matrix is estimated from: 5, or 7,3.", type=numbers),
        option("--step", "N", "Keep every N-th pixel (multi-looking).", type=numbers),
        option("--estimator", "NAME", "sample (the default), tyler or shrinkage."),
        option("--components", "N", "First project spectra on their N leading components.", type=int),
        _DIMS,
        _MASK,
        _CONVENTION,
    ),
    _verb(
        "fit-tensors",
        "Fit tensors to a diffusion-weighted series.",
        option("--bvals", "FILE", "The b-values. By default, the input's name with .bval."),
        option("--bvecs", "FILE", "The directions. By default, the input's name with .bvec."),
        option("--rank", "2|4", "The tensors' order. By default 2.", type=int),
        option("--shells", "B", "The b-values to use besides 0, such as 1000,2000. By default, all.", type=numbers),
        _MASK,
        _CONVENTION,
    ),
    _verb(
        "features",
        "Map FA and diffusivities, or entropy, anisotropy and α.\n\nA NIfTI output gives one file for each map.",
        _MASK,
    ),
    _verb(
        "cluster",
        "Find classes in a field or a cube.",
        option("-k --k", "N", "The number of classes.", type=int),
        option("--init", "RULE|FILE", "k-means++ (the default), h-alpha, random, a label map or an earlier result."),
        option("--max-iter", "N", "By default 20.", type=int),
        option("--seed", "N", "By default 0.", type=int),
        *_CLASSIFIER,
    ),
    _verb(
        "classify",
        "Label a field or a cube from training pixels.",
        option("--training", "FILE", "A label map, or an earlier result."),
        *_CLASSIFIER,
    ),
    _verb(
        "shrinkage",
        "Estimate a cube's covariance, or each class's.",
        option(
            "--target",
            "NAME",
            "standardized (the default), common-variance, diagonal, common-covariance or constant-correlation.",
        ),
        _INTENSITY,
        option("--by", "FILE|material", "A label map, or `material` for a spectral library."),
        _MASK,
    ),
    _verb("whiten", "Remove a cube's background.", _BACKGROUND, _INTENSITY, _MASK),
    _verb(
        "detect",
        "Score anomalies or a known target in a cube.",
        option("--method", "NAME", "rx (the default), mixture-rx, matched-filter or ace."),
        option("--signature", "FILE", "The target's spectrum: CSV, or an ENVI library."),
        option("--signature-name", "NAME", "Which spectrum or material of a library."),
        flag("--additive", "The signature adds to the background, as a gas does."),
        option("--window", "SIDE", "Take the background from a ring round each pixel.", type=numbers),
        option("--guard", "SIDE", "The ring's hole. By default, about a third of the window.", type=numbers),
        _BACKGROUND,
        _INTENSITY,
        _MASK,
    ),
    _verb("convert", "Write a file in another format or convention.", _CONVENTION),
    _verb(
        "plot",
        "Draw a file as PNG, PDF or SVG.",
        option("--index", "N", "The slice of a volume. By default, the middle one.", type=int),
        flag("--glyphs", "Draw each tensor's shape."),
    ),
]
