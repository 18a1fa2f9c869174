"""The state of the run in progress, which reaches every reduction without passing through the verbs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from spdflow.blocks.journal import Journal


class Requirements(NamedTuple):
    """What every worker must have, whenever it joins."""

    version: str
    paths: tuple[str, ...]


class Run(NamedTuple):
    memory_limit: float | None = None  # For local threads.
    shows_progress: bool = False  # In a log too, not only to a person.
    owns_workers: bool = False  # Whether this run started them, and so knows that no other will come.
    journal: Journal | None = None
    requirements: Requirements | None = None


_RUN = ContextVar("run", default=Run())  # noqa: B039  A tuple cannot change.
current = _RUN.get


@contextmanager
def running(**changes: object) -> Iterator[None]:
    token = _RUN.set(current()._replace(**changes))  # type: ignore[arg-type]
    try:
        yield
    finally:
        _RUN.reset(token)
