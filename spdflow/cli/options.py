"""The options that every command shares, and the call into the runner."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import click

from spdflow.catalog.options import parsed


def option(names: str, metavar: str | None, help: str, **more: Any) -> click.Option:
    """With no default: that belongs to the function, and the help says it."""
    return click.Option(names.split(), metavar=metavar, help=help, default=None, **more)


OPENING = [
    option(
        "--order", "NAME", "A NIfTI tensor file's component order: fsl, ants or mrtrix. By default the data decides."
    ),
    option("--dim", "NAME", "Stack several inputs along it, such as time or subject."),
    option("--kind", "NAME", "What the input holds, such as radar-db, radar-amplitude, radar-coherency, map or cube."),
    option("--frame", "NAME", "The axes of the input's tensors: voxel, fsl or world."),
    option("--variable", "NAME", "One of several images or named bands in the input, or a NISAR frequency."),
    option("--axes", "NAMES", "The axes of an array that names none, such as band,y,x."),
    option("--nodata", "VALUE", "The stored value that marks a missing pixel.", type=float),
    option("--wavelengths", "LEAST,MOST", "Use only the bands between these, in nm.", type=parsed),
    option(
        "--chunks", "SIDES", "Chunk sides in pixels: 256, or 64,64,32. By default from the memory limit.", type=parsed
    ),
]
OVERWRITE = click.Option(["--overwrite"], is_flag=True, help="Replace an earlier output.")
DRY_RUN = click.Option(
    ["--dry-run"], is_flag=True, help="Print the steps, chunks, memory and sizes, and write nothing."
)
CLUSTER = [
    option("--workers", "N", "Use N local processes. By default, threads.", type=click.IntRange(min=1)),
    option("--memory-limit", "SIZE", "For each process, such as 1GB."),
    option("--scheduler", "ADDRESS", "Use the Dask cluster there."),
]


def opening(given: dict[str, Any]) -> dict[str, object]:
    """Take the options of `open` out of a command's."""
    return {str(o.name): value for o in OPENING if (value := given.pop(str(o.name))) is not None}


def one_or_list(paths: Sequence[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else list(paths)


def with_progress() -> AbstractContextManager[None]:
    from spdflow.blocks.run import running

    return running(shows_progress=True)


def run_and_report(pipeline: str | dict[str, Any], **options: Any) -> None:
    from spdflow.pipeline.runner import run

    with with_progress():
        click.echo(run(pipeline, **options))
