"""The options that every command shares, and the call into the runner."""

import tomllib
from typing import Any

import click


def literal(text: str) -> Any:
    """A number, true or false, or a list such as 5,5,3. Anything else is text."""
    for form in text, f"[{text}]":
        try:
            return tomllib.loads(f"value = {form}")["value"]
        except tomllib.TOMLDecodeError:
            pass
    return text


def numbers(text: str) -> Any:
    """One number, one for each dim (5,5,3), or by dim name (x=5,y=5). A word such as `auto` stays text."""

    def number(word: str) -> Any:
        for kind in int, float:
            try:
                return kind(word)
            except ValueError:
                pass
        return word

    parts = [part.strip() for part in text.split(",")]
    if all("=" in part for part in parts):
        return {key: number(value) for key, _, value in (part.partition("=") for part in parts)}
    return number(text) if len(parts) == 1 else list(map(number, parts))


def option(names: str, metavar: str | None, help: str, **more: Any) -> click.Option:
    """With no default: that belongs to the function, and the help says it."""
    return click.Option(names.split(), metavar=metavar, help=help, default=None, **more)


def flag(name: str, help: str) -> click.Option:
    return click.Option([name], is_flag=True, default=None, help=help)


ORDER = option(
    "--order", "NAME", "A NIfTI tensor file's component order: fsl, ants or mrtrix. By default the data decides."
)
CHUNKS = option(
    "--chunks", "SIDES", "Chunk sides in pixels: 256, or 64,64,32. By default from the memory limit.", type=numbers
)
OVERWRITE = click.Option(["--overwrite"], is_flag=True, help="Replace an earlier output.")
DRY_RUN = click.Option(
    ["--dry-run"], is_flag=True, help="Print the steps, chunks, memory and sizes, and write nothing."
)
CLUSTER = [
    option("--workers", "N", "Use N local processes. By default, threads.", type=click.IntRange(min=1)),
    option("--memory-limit", "SIZE", "For each process, such as 1GB."),
    option("--scheduler", "ADDRESS", "Use the Dask cluster there."),
]


def with_progress() -> None:
    from spdflow.blocks.progress import ALWAYS_SHOW

    ALWAYS_SHOW.set(True)


def run_and_report(pipeline: Any, **options: Any) -> None:
    from spdflow.pipeline.runner import run

    with_progress()
    click.echo(run(pipeline, **options))
