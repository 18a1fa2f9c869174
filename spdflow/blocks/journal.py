"""What each reduction of a run has finished, so that a run that is started again can go on from there.

That resumes writing and iterating alike. An entry is named for its reduction's title and its grid of chunks.
"""

import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from spdflow.blocks.disk import record

State = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Entry:
    path: Path

    def read(self) -> tuple[int, int, State] | None:
        """The size of a batch, how many are done, and their combined state."""
        if not self.path.exists():
            return None
        with np.load(self.path) as saved:
            size, done = saved["batches"].tolist()
            return size, done, tuple(saved[f"arr_{i}"] for i in range(len(saved.files) - 1))

    def write(self, size: int, done: int, state: State) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(content := io.BytesIO(), *state, batches=[size, done])
        record(self.path, content.getvalue())


@dataclass(frozen=True)
class Journal:
    """For one step of a run."""

    folder: Path
    _seen: Counter[str] = field(default_factory=Counter)

    def entry(self, title: str, chunks: Sequence[int]) -> Entry:
        """Reductions of one title, such as a solver's rounds, are told apart by their turn."""
        name = "-".join([*re.findall(r"\w+", title.lower()), "x".join(map(str, chunks))])
        self._seen[name] += 1
        return Entry(self.folder / f"{name}-{self._seen[name]}.npz")
