"""The table of verbs. From a row follow its command, its checks, its line of a dry run and its accessor method.

The function is in `analysis/`, in a file of its name.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from os.path import exists
from typing import Any, Literal

from spdflow.catalog.forms import Form, Sketch
from spdflow.catalog.options import Check, Option, among, chance, each, fraction, named_in, odd, parsed, positive, whole


@dataclass(frozen=True)
class Verb:
    name: str
    summary: str
    takes: tuple[Form, ...]
    gives: Form | None  # None: what it took.
    options: tuple[Option, ...]
    values: Callable[[Sketch, Mapping[str, Any]], int] = lambda before, _: before.values  # For each pixel.
    itemsize: int | None = None  # By default, that of the input's floats.
    work: Literal["none", "pixels", "windows"] = "pixels"  # What its lazy result costs to compute again.
    many_passes: bool = False  # Over its input.
    stacks_along: str | None = None  # The dim for several files, if the user names none.
    without_dim: Form | None = None  # What it gives if it takes no stack along a dim.
    last_input: str | None = None  # The option that a command may give as one more input.

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")

    @property
    def function(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(f"spdflow.analysis.{self.identifier}:{self.identifier}")

    def option(self, name: str) -> Option:
        """One that only Python has is taken as it comes."""
        return next((option for option in self.options if option.name == name), Option(name, None, ""))


def _file(name: str, help: str, **more: Any) -> Option:
    return Option(name, **{"metavar": "FILE", "help": help, "parse": str, "file": "image", **more})


def _flag(name: str, help: str) -> Option:
    return Option(name, None, help, among(True, False))


def _sides(name: str, metavar: str, help: str, check: Check) -> Option:
    return Option(name, metavar, help, each(check), is_per_dim=True)


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _matrix_size(cube: Sketch, given: Mapping[str, Any]) -> int:
    n = given.get("components") or cube.values
    return min(n, 3) ** 2 if cube.is_complex else n * (n + 1) // 2


def _intensity(value: object, name: str) -> object:
    rule = named_in("spdflow.analysis.spectra.estimates:INTENSITIES")
    return rule(value, f"{name} (or give a number)") if isinstance(value, str) else fraction(value, name)


def _start(value: object, name: str) -> object:
    return named_in("spdflow.analysis.classes.starts:STARTS")(value, name) if isinstance(value, str) else value


_FIELD, _CUBE, _IMAGE = (Form.FIELD,), (Form.CUBE,), (Form.FIELD, Form.CUBE)
_AVERAGE, _METRIC = (
    named_in("spdflow.kernels.matrix.averages:AVERAGES"),
    named_in("spdflow.kernels.matrix.metrics:METRICS"),
)
_AVERAGES = "bhattacharyya-mean, bhattacharyya-median, riemann-mean, riemann-median, logeuclid-mean or arithmetic-mean"
_FEATURES = "spdflow.analysis.features"
_WIDTH, _COUNT = partial(positive, or_zero=True), partial(whole, least=0)

CONVENTION = Option(
    "convention",
    "NAME",
    "Write fsl, ants, mrtrix or nrrd tensors, or C3, T3, C4 or T4. By default it is kept.",
    named_in("spdflow.model.conventions:CONVENTIONS"),
)
DECIBELS = _flag("decibels", "Write radar powers in dB. One that is zero or negative is written as missing.")
_MASK = _file("mask", "Use only the pixels where this map is not 0.")
_DIMS = Option("dims", "NAMES", "The dims to work along: x,y. By default, the spatial ones.", parse=_words)
_METHOD = Option("method", "NAME", f"{_AVERAGES}. By default, the first.", _AVERAGE)
_TOL = Option("tol", "DISTANCE", "The most that a result may lie from the exact one. By default 1e-5.", positive)
_BY = _file("by", "A label map, or `material` for a spectral library.", is_word=str.isidentifier)
_INTENSITY = Option("intensity", "RULE", "How far to shrink: auto (the default), analytic, loo, or 0 to 1.", _intensity)
_BACKGROUND = _file("background", "A result of shrinkage. By default, the cube's own.")
_CLASSIFIER = (
    Option("metric", "NAME", "For a field: bhattacharyya (default), wishart, riemann, logeuclid or euclid.", _METRIC),
    Option("method", "NAME", f"The center: {_AVERAGES}. By default, the one that suits the metric.", _AVERAGE),
    _flag("context", "Neighboring pixels prefer the same class."),
    _file("truth", "A label map to score the result against."),
    _MASK,
)

_ROWS = (
    Verb(
        "smooth", "Filter a field of matrices.\n\nWith no method or window, it removes what noise explains.",
        _FIELD, Form.FIELD, work="windows",
        options=(
            _METHOD,
            _sides("window", "SIDES", "A box of equal weights: 5, or 5,5,3.", odd),
            _sides("sigma", "PIXELS", "Gaussian weights of this deviation.", _WIDTH),
            _sides("fwhm", "WIDTH", "Gaussian weights of this width, in the coordinates' unit (mm).", _WIDTH),
            Option("keep_power", "auto|true|false", "Keep speckle's mean power. By default, for radar.",
                   among("auto", True, False), lambda text: parsed(text.lower()), bare="true"),
            _TOL, _DIMS, _MASK,
        ),
    ),
    Verb(
        "covariance", "Make a field from radar channels or spectra.", _CUBE, Form.FIELD, values=_matrix_size,
        work="windows",
        options=(
            _sides("window", "SIDES", "The pixels that each matrix is estimated from: 5, or 7,3.", odd),
            _sides("step", "N", "Keep every N-th pixel. With the window's side, it is multi-looking.", whole),
            Option("estimator", "NAME", "sample (the default), tyler or shrinkage.",
                   named_in("spdflow.kernels.spectra.local_covariance:ESTIMATORS")),
            Option("components", "N", "First project spectra on their N leading components.", whole),
            _DIMS, _MASK,
        ),
    ),
    Verb(
        "multilook", "Average blocks of radar channels or matrices.", _IMAGE, Form.FIELD, work="windows",
        values=lambda before, given: _matrix_size(before, given) if before.is_complex else before.values,
        options=(_sides("looks", "SIDES", "The block: 4, or rows and columns as 4,2.", whole), _DIMS, _MASK),
    ),
    Verb(
        "change", "Find where and when a radar stack changed.", (Form.FIELD, Form.MAP), Form.MAPS, values=lambda *_: 8,
        stacks_along="time",
        options=(
            Option("dim", "NAME", "The dim of the dates. By default, time.", parse=str),
            Option("alpha", "CHANCE", "The share of unchanged pixels that may be flagged. By default 0.01.", chance),
            Option("looks", "N", "The looks of every pixel. By default, the noise is measured near each.", positive),
            _MASK,
        ),
    ),
    Verb(
        "fit-tensors", "Fit tensors to a diffusion-weighted series.", _CUBE, Form.FIELD,
        values=lambda _, given: 15 if given.get("rank") == 4 else 6,
        options=(
            _file("bvals", "The b-values, or an MRtrix table. By default, those with the input.", file="numbers"),
            _file("bvecs", "The directions, likewise.", file="numbers"),
            Option("rank", "2|4", "The tensors' order. By default 2.", among(2, 4)),
            Option("shells", "B", "The b-values to use besides 0, such as 1000,2000. By default, all.", each(_WIDTH)),
            _MASK,
        ),
    ),
    Verb(
        "features", "Map FA, entropy, decompositions and the like.\n\nNIfTI gets one file for each map.",
        _FIELD, Form.MAPS,
        values=lambda before, given: pkgutil.resolve_name(f"{_FEATURES}:width")(before.values, given.get("names")),
        options=(
            Option("names", "NAMES", "Such as fa,md, or any of freeman, yamaguchi, dprvi, rvi, dop, eigenvalues, mode "
                   "and westin. By default, FA and diffusivities, or entropy, anisotropy, α and powers.",
                   each(named_in(f"{_FEATURES}:NAMES")), _words),
            _MASK,
        ),
    ),
    Verb(
        "cluster", "Find classes in a field or a cube.", _IMAGE, Form.CLASSES, values=lambda *_: 1, itemsize=1,
        many_passes=True,
        options=(
            Option("k", "N", "The number of classes.", partial(whole, most=1024)),
            _file("init", "k-means++ (the default), h-alpha, random, a label map or an earlier result.", check=_start,
                  metavar="RULE|FILE", is_word=lambda text: text == "random" or not ("." in text or exists(text))),
            Option("max_iter", "N", "By default 20.", _COUNT),
            Option("seed", "N", "By default 0.", _COUNT),
            *_CLASSIFIER,
        ),
    ),
    Verb(
        "classify", "Label a field or a cube from training pixels.", _IMAGE, Form.CLASSES, values=lambda *_: 1,
        itemsize=1, many_passes=True, options=(_file("training", "A label map, or an earlier result."), *_CLASSIFIER),
    ),
    Verb(
        "shrinkage", "Estimate a cube's covariance, or each class's.", _CUBE, Form.BACKGROUND, itemsize=8, work="none",
        values=lambda before, _: before.values**2, many_passes=True,
        options=(
            Option("target", "NAME",
                   "auto (the default), banded, standardized, common-variance, diagonal, common-covariance or "
                   "constant-correlation.", named_in("spdflow.analysis.spectra.estimates:TARGETS")),
            _INTENSITY, _BY, _MASK,
        ),
    ),
    Verb("whiten", "Remove a cube's background.", _CUBE, Form.CUBE, (_BACKGROUND, _INTENSITY, _MASK), many_passes=True),
    Verb(
        "detect", "Score anomalies or a known target in a cube.", _CUBE, Form.MAP, values=lambda *_: 1,
        many_passes=True,
        options=(
            Option("method", "NAME", "rx (the default), matched-filter or ace.",
                   named_in("spdflow.analysis.spectra.scores:DETECTORS")),
            _file("signature", "The target's spectrum: CSV, or an ENVI library."),
            Option("signature_name", "NAME", "Which spectrum or material of a library.", parse=str),
            _flag("additive", "The signature adds to the background."),
            _flag("absorption", "The signature is a gas's k, where light is multiplied by exp(k a). It gives a."),
            Option("per", "DIM", "Give each position along it a background of its own: x for a pushbroom.", parse=str),
            _sides("window", "SIDE", "Take the background from a ring round each pixel.", odd),
            _sides("guard", "SIDE", "The ring's hole. By default, about a third of the window.", odd),
            _BACKGROUND, _INTENSITY, _MASK,
            _file("background_mask", "Take the background only from where this map is not 0. All pixels are scored."),
        ),
    ),
    Verb(
        "detections", "List the objects in a map of scores, or the patches that changed.\n\nThe table is CSV, or with "
        "its outlines GeoJSON or GeoPackage. As PNG it is a picture.", (Form.MAP, Form.MAPS), Form.TABLE, work="none",
        many_passes=True,
        options=(
            Option("false_alarm", "SHARE", "Of the background's pixels, or for change, of scenes. By default 0.001.",
                   chance),
            _MASK,
        ),
    ),
    Verb(
        "components", "Keep a cube's leading components.", _CUBE, Form.CUBE, many_passes=True,
        values=lambda _, given: given["k"],
        options=(
            Option("k", "N", "How many.", whole),
            Option("method", "NAME", "mnf (the default) or pca.", named_in("spdflow.analysis.components:METHODS")),
            _MASK,
        ),
    ),
    Verb("convert", "Write a file in another format or convention.", tuple(Form), None, (CONVENTION,), work="none"),
    Verb(
        "average", "Average registered subjects voxel by voxel, or all the matrices of a field.", _FIELD, Form.FIELD,
        stacks_along="subject", without_dim=Form.MATRICES,
        options=(
            _METHOD, Option("dim", "NAME", "The dim to average along. By default subject, if there is one.", parse=str),
            _file("weights", "One for each matrix, or for each subject."), _BY, _MASK, _TOL,
        ),
    ),
    Verb(
        "distance", "Map how far each matrix lies from another field's.", _FIELD, Form.MAP, values=lambda *_: 1,
        stacks_along="subject", last_input="b",
        options=(
            _file("b", "The other field. By default, the last input.", is_field=True),
            Option("metric", "NAME", "bhattacharyya (the default), riemann, wishart, logeuclid or euclid.", _METRIC),
            _MASK,
        ),
    ),
    Verb(
        "statistics", "Tabulate each map's mean and deviation in each region, as CSV.",
        (*_IMAGE, Form.MAP, Form.MAPS), Form.TABLE, work="none", stacks_along="subject", last_input="by",
        options=(_file("by", "A label map, such as an atlas. By default, the last input."), _MASK),
    ),
)  # fmt: skip
VERBS = {verb.name: verb for verb in _ROWS}
