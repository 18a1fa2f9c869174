"""The commands that are not verbs on an image: run, info, verify and demo."""

from typing import Any

import click

from spdflow.catalog.options import parsed
from spdflow.cli.options import (
    CLUSTER,
    DRY_RUN,
    OPENING,
    OVERWRITE,
    one_or_list,
    opening,
    option,
    run_and_report,
    with_progress,
)
from spdflow.errors import SpdflowError


def _run(pipeline: str, settings: tuple[str, ...], **options: object) -> None:
    if wrong := [setting for setting in settings if "=" not in setting]:
        raise click.UsageError(f"--set takes STEP.OPTION=VALUE, not {wrong[0]!r}.")
    changes = {key: parsed(value) for key, _, value in (setting.partition("=") for setting in settings)}
    changes |= {f"input.{key}": value for key, value in opening(options).items()}
    run_and_report(pipeline, settings=changes, **options)


def _info(path: tuple[str, ...], **given: Any) -> None:
    from spdflow.blocks.workers import computing_on
    from spdflow.pipeline.info import info

    options = opening(given)
    with with_progress(), computing_on(**given):
        click.echo("\n".join(info(one_or_list(path), **options)))


def _verify(store: str, **cluster: Any) -> None:
    from spdflow.blocks.workers import computing_on
    from spdflow.io import formats
    from spdflow.io.formats import zarr_store

    formats.to_read(location := formats.located(store))
    with with_progress(), computing_on(**cluster):
        total, bad = zarr_store.verify(location)
    if bad:
        raise SpdflowError(
            f"{len(bad):,} of the {total:,} chunks of {store} are missing or fail their checksum: {', '.join(bad[:5])}."
        )
    click.echo(f"All {total:,} chunks of {store} match their checksums.")


def _demo(folder: str | None, overwrite: bool) -> None:
    from spdflow.pipeline.demo import demo

    for line in demo(folder, overwrite):
        click.echo(line)


COMMANDS = [
    click.Command(
        "run",
        help="Run the steps in a TOML file.\n\nAfter a kill, the same command goes on from where it stopped.",
        callback=_run,
        params=[
            click.Argument(["pipeline"]),
            option("--input", "FILE", "Use this input instead of the file's. Quote a pattern: 'dates/*.tif'."),
            option("--output-dir", "FOLDER", "Write the outputs there."),
            click.Option(
                ["--set", "settings"],
                metavar="STEP.OPTION=VALUE",
                multiple=True,
                help="Change an option, or with STEP.output a path.",
            ),
            *OPENING,
            OVERWRITE,
            DRY_RUN,
            *CLUSTER,
        ],
    ),
    click.Command(
        "info",
        help="Say what a file is, and count its bad pixels.",
        callback=_info,
        params=[click.Argument(["path"], nargs=-1, required=True), *OPENING, *CLUSTER],
    ),
    click.Command(
        "verify",
        help="Check every chunk of a Zarr store.",
        callback=_verify,
        params=[click.Argument(["store"]), *CLUSTER],
    ),
    click.Command(
        "demo",
        help="Simulate a radar scene, filter it and cluster it.\n\nBy default it writes to a new folder, spdflow-demo.",
        callback=_demo,
        params=[click.Argument(["folder"], required=False), OVERWRITE],
    ),
]
