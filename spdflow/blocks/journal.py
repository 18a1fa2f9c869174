"""What each reduction of a run has finished, so that a run that is started again can go on from there.

That resumes writing and iterating alike. An entry is named for its reduction's title and its grid of chunks.
"""

import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from spdflow.blocks.disk import flush, record
from spdflow.blocks.tree import State


@dataclass(frozen=True)
class Entry:
    path: Path

    def read(self) -> dict[int, State]:
        """The state of each node of the tree that is done."""
        if not self.path.exists():
            return {}
        with np.load(self.path) as saved:
            nodes = saved["nodes"].tolist()
            parts = iter(saved[f"arr_{i}"] for i in range(len(saved.files) - 1))
            return {node: tuple(next(parts) for _ in range(count)) for node, count in nodes}

    def write(self, done: Mapping[int, State]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        nodes = [(node, len(state)) for node, state in done.items()]
        np.savez(content := io.BytesIO(), *(part for state in done.values() for part in state), nodes=nodes)
        record(self.path, content.getbuffer())


@dataclass(frozen=True)
class Journal:
    """For one step of a run."""

    folder: Path
    _seen: Counter[str] = field(default_factory=Counter)
    _reached: set[Path] = field(default_factory=set)

    def entry(self, title: str, chunks: Sequence[int]) -> Entry:
        """Reductions of one title, such as a solver's rounds, are told apart by their turn."""
        name = "-".join([*re.findall(r"\w+", title.lower()), "x".join(map(str, chunks))])
        self._seen[name] += 1
        path = self.folder / f"{name}-{self._seen[name]}.npz"
        self._reached.add(path)
        return Entry(path)

    def forget_ahead(self) -> None:
        """Delete an earlier run's entries for the reductions that this run has not yet reached."""
        for path in set(self.folder.glob("*.npz")) - self._reached:
            path.unlink()
            flush(self.folder)
