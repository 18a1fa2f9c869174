"""The commands that mirror a function: `spdflow VERB INPUT OUTPUT`. Each is a pipeline of one step."""

import functools
import os
from typing import Any

import click

from spdflow.catalog.forms import Form
from spdflow.catalog.options import PICTURES, Option
from spdflow.catalog.verbs import CONVENTION, DECIBELS, VERBS, Verb
from spdflow.cli.options import CLUSTER, DRY_RUN, OPENING, OVERWRITE, one_or_list, opening, option, run_and_report

_RUN_OPTIONS = [OVERWRITE, DRY_RUN, *CLUSTER]
_PICTURE_OPTIONS = (
    Option("index", "N", "The slice of a volume. By default, the middle one."),
    Option("glyphs", None, "Draw each tensor's shape."),
)


def _run(verb: Verb, is_plot: bool, paths: tuple[str, ...], **given: Any) -> None:
    if len(paths) < 2:
        raise click.UsageError(f"Missing argument {('INPUT', 'OUTPUT')[len(paths)]!r}.")
    from spdflow.cli import forgotten_output

    *inputs, output = paths
    named = tuple(inputs)
    may_lack_output = forgotten_output.may_lack_output(verb, named, output)
    if may_lack_output and given["overwrite"]:
        forgotten_output.check_is_no_input(verb, named, output)
    if verb.last_input and given[verb.last_input] is None and len(inputs) > 1:
        given[verb.last_input] = inputs.pop()
    source = {"path": one_or_list(inputs), **opening(given)}
    given["dim"] = source.get("dim") if verb.option("dim").help else None
    run_options = {str(parameter.name): given.pop(str(parameter.name)) for parameter in _RUN_OPTIONS}
    given = {key: value for key, value in given.items() if value is not None}
    written = {o.name: given.pop(o.name) for o in (CONVENTION, DECIBELS, *_PICTURE_OPTIONS) if o.name in given}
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
    if may_lack_output and not run_options["dry_run"]:
        forgotten_output.note_result(named, output)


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


def _output_options(verb: Verb) -> tuple[Option, ...]:
    """Return the options for writing a field, if the verb may give one. `convert` has a convention of its own."""
    if verb.gives is None:
        return (DECIBELS,)
    return (CONVENTION, DECIBELS) if verb.gives == Form.FIELD else ()


COMMANDS = [
    *(_command(verb.name, verb.summary, verb, verb.options + _output_options(verb)) for verb in VERBS.values()),
    _command("plot", "Draw a file as PNG, PDF or SVG.", VERBS["convert"], _PICTURE_OPTIONS),
]
