"""With the output forgotten, a command's last input stands in its place, and `--overwrite` must not replace it.

An average looks just like one more subject, and a .npy file has no provenance. So a command that takes several files
leaves a note in the user's cache folder of what it made its output from.
"""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

import click
import platformdirs

from spdflow.catalog.options import PICTURES
from spdflow.catalog.verbs import Verb
from spdflow.errors import PassingFaultError, SpdflowError
from spdflow.io import files, formats
from spdflow.io.entry.listing import listed
from spdflow.io.entry.names import channel_in, without_channel
from spdflow.io.sources import file_system, is_remote, stamp
from spdflow.model.provenance import fingerprint, summary_of
from spdflow.model.types import Labeled, Location

_LAST_VERB = re.compile(r"spdflow \S+: (\S+)")  # A summary of provenance starts with the last step.


def may_lack_output(verb: Verb, inputs: Sequence[str], output: str) -> bool:
    """Tell whether the command would make sense with its output as one more input."""
    is_polarization = bool(channel_in(output)) and without_channel(output) == without_channel(inputs[0])
    return len(inputs) > 1 or verb.stacks_along is not None or is_polarization


def check_is_no_input(verb: Verb, inputs: Sequence[str], output: str) -> None:
    """Refuse an output that exists, unless it is an earlier result of such a command."""
    place = formats.located(output)
    if not _could_be_input(place) or not _has_content(place) or _was_made_from(place, inputs):
        return
    sources, are_several = listed(inputs[0])
    first = _opened(sources[0])
    last = _opened(place)
    if len(inputs) == 1:
        # This is the usual form of a command, so only a second image like the first is in doubt.
        is_input = not are_several and first is not None and last is not None and first.sizes == last.sizes
    else:
        is_input = True
    is_result = _last_verb(last) == verb.name and _last_verb(first) != verb.name
    if is_input and not is_result:
        raise click.UsageError(
            f"{output} looks like one more input, so it is kept. Name the output last, or if this is it, delete it."
        )


def note_result(inputs: Sequence[str], output: str) -> None:
    """Record that the output, as it is now, was made from these inputs."""
    place = formats.located(output)
    if not _could_be_input(place):
        return
    with contextlib.suppress(OSError):  # Without the note, its provenance must do.
        note = _note_of(place)
        note.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        note.write_text(json.dumps({"state": _state(place), "inputs": [_digest(path) for path in inputs]}))


def _was_made_from(place: Location, inputs: Sequence[str]) -> bool:
    """Tell whether it is unchanged since it was made from any of the inputs. A subject may have been added since."""
    try:
        note = json.loads(_note_of(place).read_text())
    except (OSError, ValueError):
        return False
    return note["state"] == _state(place) and not set(note["inputs"]).isdisjoint(map(_digest, inputs))


def _could_be_input(place: Location) -> bool:
    tables = [suffix for row in formats.FORMATS if row.holds_tables for suffix in row.suffixes]
    return not str(place).lower().endswith((*PICTURES, *tables))


def _has_content(place: Location) -> bool:
    if is_remote(place):
        return file_system(place).exists(place)
    path = Path(place)
    if path.is_dir():
        return any(path.iterdir())
    return path.is_file() and path.stat().st_size > 0


def _note_of(place: Location) -> Path:
    return platformdirs.user_cache_path("spdflow") / "outputs" / _digest(place)


def _digest(path: Location) -> str:
    return fingerprint(formats.located(path))


def _state(place: Location) -> str:
    return repr(stamp(f"{place}/zarr.json") or stamp(place))


def _opened(path: Location | Labeled) -> Labeled | None:
    """Open a file, or return None if it is damaged or needs options."""
    try:
        return files.open(path)
    except PassingFaultError:
        raise
    except SpdflowError:
        return None


def _last_verb(obj: Labeled | None) -> str | None:
    found = None if obj is None else _LAST_VERB.match(summary_of(obj))
    return found[1] if found else None
