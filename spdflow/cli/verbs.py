"""The commands that mirror a function: `spdflow VERB INPUT OUTPUT`. Each is a pipeline of one step."""

import functools
import os
from typing import Any

import click

from spdflow.catalog.forms import Form
from spdflow.catalog.options import PICTURES, Option
from spdflow.catalog.verbs import CONVENTION, VERBS, Verb
from spdflow.cli.options import CLUSTER, DRY_RUN, OPENING, OVERWRITE, one_or_list, opening, option, run_and_report

_RUN_OPTIONS = [OVERWRITE, DRY_RUN, *CLUSTER]
_PICTURE_OPTIONS = (
    Option("index", "N", "The slice of a volume. By default, the middle one."),
    Option("glyphs", None, "Draw each tensor's shape."),
)


def _run(verb: Verb, is_plot: bool, paths: tuple[str, ...], **given: Any) -> None:
    if len(paths) < 2:
        raise click.UsageError(f"Missing argument {('INPUT', 'OUTPUT')[len(paths)]!r}.")
    *inputs, output = paths
    if verb.last_input and given[verb.last_input] is None and len(inputs) > 1:
        given[verb.last_input] = inputs.pop()
    if len(inputs) > 1 and given["overwrite"]:
        _check_is_no_input(inputs, output)
    source = {"path": one_or_list(inputs), **opening(given)}
    given["dim"] = source.get("dim") if verb.option("dim").help else None
    run_options = {str(parameter.name): given.pop(str(parameter.name)) for parameter in _RUN_OPTIONS}
    given = {key: value for key, value in given.items() if value is not None}
    written = {o.name: given.pop(o.name) for o in (CONVENTION, *_PICTURE_OPTIONS) if o.name in given}
    if is_plot and not output.lower().endswith(PICTURES):
        raise click.UsageError(f"A plot's name must end in one of {', '.join(PICTURES)}.")
    for each in verb.options:
        if each.file and given.get(each.name, "").startswith("@"):  # In a pipeline file, that names a step.
            given[each.name] = os.path.abspath(given[each.name])
    pipeline = {
        "input": source,
        "steps": [{"verb": verb.name, "name": "_", **given}],
        "outputs": [{"step": "_", "path": output, **written}],
    }
    run_and_report(pipeline, **run_options)


def _check_is_no_input(inputs: list[str], output: str) -> None:
    """With the output forgotten, a shell's pattern would put the last input in its place."""
    from spdflow.io import files
    from spdflow.model.provenance import summary_of

    is_alike = os.path.exists(output) and os.path.splitext(output)[1].lower() == os.path.splitext(inputs[0])[1].lower()
    steps = summary_of(files.open(output)) if is_alike else None
    if is_alike and (
        not steps or steps.partition(" after open")[0] == summary_of(files.open(inputs[0])).partition(" after open")[0]
    ):
        raise click.UsageError(f"{output} looks like one more input, so it is kept. Name the output last.")


def _typed(of: Option) -> click.Option:
    names = f"-{of.name} " * (len(of.name) == 1) + f"--{of.name.replace('_', '-')}"
    if of.metavar is None:
        return option(names, None, of.help, is_flag=True)
    return option(
        names, of.metavar, of.help, type=of.parse, **{"is_flag": False, "flag_value": of.bare} if of.bare else {}
    )


def _command(name: str, summary: str, verb: Verb, options: tuple[Option, ...]) -> click.Command:
    opens = [each for each in OPENING if each.name not in {own.name for own in options}]
    parameters = [click.Argument(["paths"], nargs=-1, metavar="INPUT... OUTPUT"), *map(_typed, options), *opens]
    callback = functools.partial(_run, verb, name == "plot")
    return click.Command(name, params=[*parameters, *_RUN_OPTIONS], callback=callback, help=summary)


COMMANDS = [
    *(_command(v.name, v.summary, v, v.options + (CONVENTION,) * (v.gives == Form.FIELD)) for v in VERBS.values()),
    _command("plot", "Draw a file as PNG, PDF or SVG.", VERBS["convert"], _PICTURE_OPTIONS),
]
