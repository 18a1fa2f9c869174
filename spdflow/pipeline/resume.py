"""Whether an earlier run's unfinished work may be taken up: only if nothing that decides the result has changed."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from spdflow.blocks.budget import current_budget
from spdflow.blocks.disk import record
from spdflow.io.staging import Stage
from spdflow.model.provenance import VERSION
from spdflow.pipeline.spec import Pipeline


def job_name(pipeline: Pipeline, source: Any, states: Mapping[str, str]) -> str:
    """A digest of the options, the chunks, the version, and the state of each input."""
    chunks = getattr(source, "chunks", None) if hasattr(source, "dtype") else [v.chunks for v in source.values()]
    options = json.dumps(pipeline.model_dump(), default=_digest)
    facts = [VERSION, os.getcwd(), options, chunks, current_budget().chunk_bytes]
    return hashlib.sha256(repr([facts, sorted(states.items())]).encode()).hexdigest()[:16]


def _digest(value: object) -> str:
    """For an array given as an option from Python."""
    from dask.base import tokenize

    return tokenize(value)


def resume(stages: Sequence[Stage]) -> bool:
    """Whether there is work to go on from. If not, every stage starts afresh."""
    marks = [stage.folder / "started" for stage in stages]
    # The first stage is cleared last, so another that is gone has been put in place.
    if stages[0].is_ready and all(
        stage.is_ready or not mark.exists() for stage, mark in zip(stages, marks, strict=True)
    ):
        return True
    is_one_run = all(mark.exists() for mark in marks) and len({mark.read_text() for mark in marks}) == 1
    if is_one_run and not (stages[0].folder / "ready").exists():
        return True
    token = uuid.uuid4().hex
    for stage, mark in zip(stages, marks, strict=True):
        stage.start_afresh()
        record(mark, token)
    return False
