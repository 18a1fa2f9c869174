"""Whether an earlier run's unfinished work may be taken up: only if nothing that decides the result has changed."""

import hashlib
import os
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import fsspec

from spdflow.blocks.budget import current_budget
from spdflow.io import formats
from spdflow.io.sources import is_remote
from spdflow.io.staging import Stage
from spdflow.model.provenance import VERSION
from spdflow.pipeline.spec import Pipeline


def job_name(pipeline: Pipeline, source: Any, inputs: Collection[str]) -> str:
    """A digest of the options, the chunks, the version, and each input file's size and times."""
    chunks = getattr(source, "chunks", None) if hasattr(source, "dtype") else [v.chunks for v in source.values()]
    facts = [VERSION, os.getcwd(), pipeline.model_dump_json(fallback=_digest), chunks, current_budget().chunk_bytes]
    for name in sorted(filter(lambda name: not is_remote(name), inputs)):
        path = Path(name)
        files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
        facts += [(str(f), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files for s in [f.stat()]]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _digest(value: object) -> str:
    """For an array given as an option from Python."""
    from dask.base import tokenize

    return tokenize(value)


def resume(stages: Sequence[Stage], inputs: Collection[str]) -> bool:
    """Whether there is work to go on from. If not, or if it is stale, every stage starts afresh."""
    marks = [stage.folder / "started" for stage in stages]
    if stages[0].is_ready:
        return True
    if all(mark.exists() for mark in marks) and len({mark.read_text() for mark in marks}) == 1:
        since = marks[0].stat().st_mtime
        if not any(_store_changed(name, since) for name in inputs if formats.is_store(name)):
            return True
    token = uuid.uuid4().hex
    for stage, mark in zip(stages, marks, strict=True):
        stage.start_afresh()
        mark.write_text(token)
    return False


def _store_changed(location: str, since: float) -> bool:
    """A store can have millions of chunks, so they are looked at only when a run is taken up."""
    if is_remote(location):
        listing = fsspec.filesystem("s3", use_listings_cache=False).find(location, detail=True)
        return any(entry["LastModified"].timestamp() >= int(since) for entry in listing.values())
    for folder, _, names in os.walk(location):
        if any(os.stat(os.path.join(folder, name)).st_ctime >= since for name in [".", *names]):
            return True
    return False
