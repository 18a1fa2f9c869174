"""What each reduction of a run has finished. A run that is started again replays the same reductions in the same
order, and each takes up from its entry here. That resumes writing and iterating alike."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import numpy as np

State = tuple[np.ndarray, ...]

_PATHS: ContextVar[Iterator[Path] | None] = ContextVar("journal", default=None)


@dataclass(frozen=True)
class Entry:
    path: Path | None

    def read(self) -> tuple[int, int, State] | None:
        """The size of a batch, how many are done, and their combined state."""
        if self.path is None or not self.path.exists():
            return None
        with np.load(self.path) as saved:
            size, done = saved["batches"].tolist()
            return size, done, tuple(saved[f"arr_{i}"] for i in range(len(saved.files) - 1))

    def write(self, size: int, done: int, state: State) -> None:
        if self.path is not None:
            draft = self.path.with_suffix(".draft")
            with draft.open("wb") as file:
                np.savez(file, *state, batches=[size, done])
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)


def next_entry() -> Entry:
    paths = _PATHS.get()
    return Entry(next(paths) if paths else None)


@contextmanager
def journal(folder: Path) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    token = _PATHS.set(folder / f"{number}.npz" for number in itertools.count())
    try:
        yield
    finally:
        _PATHS.reset(token)
