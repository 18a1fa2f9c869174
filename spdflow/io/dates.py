"""When an image was acquired, from what its file states or from its name."""

import contextlib
import re
from collections.abc import Iterable

import numpy as np

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<gap>[-_./]?)(?P<month>\d\d)(?P=gap)(?P<day>\d\d)"
    r"(?:[T_ ]?(?P<hour>[01]\d|2[0-3])[-:_]?(?P<minute>[0-5]\d)[-:_]?(?P<second>[0-5]\d))?(?!\d)"
    rf"|(?<!\d)(?P<d>\d\d)(?P<m>{'|'.join(_MONTHS)})(?P<y>\d{{4}})(?!\d)",  # As SNAP names a stack's bands.
    re.IGNORECASE,
)


def date_in(texts: Iterable[object]) -> np.datetime64 | None:
    """The first in these texts. A product's name gives the time of acquisition before that of its processing."""
    for match in (match for text in texts for match in _DATE.finditer(str(text))):
        day = [match["y"], f"{_MONTHS.index(match['m'].lower()) + 1:02}", match["d"]] if match["y"] else None
        time = [match[key] or "00" for key in ("hour", "minute", "second")]
        with contextlib.suppress(ValueError):
            return np.datetime64(f"{'-'.join(day or match.group('year', 'month', 'day'))}T{':'.join(time)}", "ns")
    return None
