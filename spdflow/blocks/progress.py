"""How far a reduction has got."""

import sys

from tqdm import tqdm

from spdflow.blocks import run


def bar(title: str, chunks: int) -> tqdm:
    """Appears only once the work has taken two seconds."""
    watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return tqdm(
        desc=title,
        total=chunks,
        unit="chunk",
        delay=2,
        leave=False,
        smoothing=0,
        mininterval=0.2 if watched else 10,
        disable=not (watched or run.current().shows_progress),
    )
