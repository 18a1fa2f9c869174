"""The `spdflow` command."""

import gc
import sys

from spdflow.cli import main


def command() -> None:
    """Full garbage collections, among the imports and at exit, would take a third of a small job's time."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    command()
