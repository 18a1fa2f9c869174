"""The verbs as users call them: where an option is a map, a table or a result, it may also be the path of a file,
and each result records how it was made."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from spdflow.analysis import average as _average
from spdflow.analysis import classify as _classify
from spdflow.analysis import cluster as _cluster
from spdflow.analysis import covariance as _covariance
from spdflow.analysis import detect as _detect
from spdflow.analysis import features as _features
from spdflow.analysis import fit_tensors as _fit_tensors
from spdflow.analysis import shrinkage as _shrinkage
from spdflow.analysis import smooth as _smooth
from spdflow.analysis import whiten as _whiten
from spdflow.analysis.classes.starts import STARTS
from spdflow.io import files
from spdflow.io.formats import tables
from spdflow.io.sources import reading
from spdflow.model.conventions import convert
from spdflow.model.provenance import record

F = TypeVar("F", bound=Callable[..., Any])

FILE_OPTIONS = ("mask", "weights", "by", "training", "truth", "init", "background", "signature", "bvals", "bvecs")
VERBS: dict[str, Callable[..., Any]] = {"convert": convert}


def names_a_file(option: str, value: Any) -> bool:
    """`init` may also name a rule, and `by` a coordinate."""
    if option not in FILE_OPTIONS or not isinstance(value, str | os.PathLike):
        return False
    if option == "init":
        return str(value).lower() not in STARTS and (Path(value).exists() or bool(Path(value).suffix))
    return option != "by" or not str(value).isidentifier()


def _loaded(option: str, value: Any) -> Any:
    if not names_a_file(option, value):
        return value
    if option not in ("bvals", "bvecs"):
        return files.open(value)
    with reading(value):
        return tables.read_numbers(Path(value))


def _verb(function: F) -> F:
    name, signature = function.__name__.replace("_", "-"), inspect.signature(function)

    @functools.wraps(function)
    def recorded(*args: Any, **options: Any) -> Any:
        given = signature.bind(*args, **options).arguments
        result = function(**{option: _loaded(option, value) for option, value in given.items()})
        (_, data), *rest = given.items()
        record(result[0] if isinstance(result, tuple) else result, data, {"verb": name} | dict(rest))
        return result

    VERBS[name] = recorded
    return cast(F, recorded)


smooth = _verb(_smooth.smooth)
covariance = _verb(_covariance.covariance)
fit_tensors = _verb(_fit_tensors.fit_tensors)
features = _verb(_features.features)
average = _verb(_average.average)
cluster = _verb(_cluster.cluster)
classify = _verb(_classify.classify)
shrinkage = _verb(_shrinkage.shrinkage)
whiten = _verb(_whiten.whiten)
detect = _verb(_detect.detect)
