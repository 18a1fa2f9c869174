"""The command line: arguments in, a summary out. Commands import their libraries late, so help is instant."""

import signal
import sys

import click

from spdflow.cli import tools, verbs
from spdflow.errors import NO_ROOM, PassingFaultError, SpdflowError, is_passing

_ABOUT = "Filter, cluster and estimate positive-definite matrices over scenes too large for memory."
_AGAIN = "The same command will go on from where it stopped."

group = click.version_option(package_name="spdflow")(
    click.Group(
        "spdflow",
        [*verbs.COMMANDS, *tools.COMMANDS],
        help=_ABOUT,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
)


def main(arguments: list[str] | None = None) -> int:
    """Returns the exit status. A refusal is a line on stderr, with no traceback."""
    sys.stdout.reconfigure(errors="replace") if hasattr(sys.stdout, "reconfigure") else None
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # As a batch system sends at its time limit.
    try:
        return group.main(arguments, "spdflow", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        message, status = error.format_message(), 2
    except click.ClickException as error:
        message, status = f"spdflow: {error.format_message()} See --help.", 2
    except click.Abort:
        message, status = f"spdflow: Interrupted. {_AGAIN}", 130
    except Exception as error:
        message, status = f"spdflow: {_cause(error)}", 1
    finally:
        signal.signal(signal.SIGTERM, before)
    click.echo(message, err=True)
    return status


def _cause(error: Exception) -> str:
    """Anything but the faults of the input or of the machine is a bug, and keeps its traceback."""
    text, origin = " ".join(str(error).split()), type(error).__module__.partition(".")[0]
    if isinstance(error, PassingFaultError):
        return f"{text} {_AGAIN}"
    if isinstance(error, SpdflowError):
        return text
    if isinstance(error, MemoryError) or type(error).__name__ == "KilledWorker":
        return "Ran out of memory, or a worker kept dying. Give smaller --chunks or a higher --memory-limit."
    if origin == "distributed":
        return f"Lost the connection to the cluster. {_AGAIN}"
    if isinstance(error, OSError):
        # Only a lack of room shows that it was a write.
        action = "write" if error.errno in NO_ROOM else "read or write"
        return f"Cannot {action} {error.filename or 'a file'}: {error.strerror or text}. {_AGAIN}"
    if is_passing(error):
        return f"Cannot reach the storage: {text}. {_AGAIN}"
    raise error
