"""Dates as files and their names spell them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from spdflow.errors import SpdflowError

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH_NAME = rf"(?P<month>{'|'.join(f'{name}|{name[:3]}' for name in _MONTHS)})"
_CLOCK = (
    r"(?:[T_ -]?(?P<hour>[01]\d|2[0-3])(?P<colon>[-:_.]?)(?P<minute>[0-5]\d)"
    r"(?:(?P=colon)(?P<second>[0-5]\d)(?:\.\d+)?|(?<=[T:]\d\d)|(?<=T\d{4}))"
    r"(?P<zone>(?<=[:\d]\d\d)[+-]\d\d:\d\d)?Z?)?"
)
# A date is a word of its own, or follows letters that start one, as in ang20170323. Digits inside an id are none.
_START = r"(?<![a-z0-9])(?:s1[a-d]|[a-z]*)"
# S1Tiling has txxxxxx for the time of a tile that it joined from several.
_END = r"(?=[hv]{2}|tx{6}|[^a-z0-9]|$)"


def _spelling(date: str) -> re.Pattern[str]:
    return re.compile(_START + date + _CLOCK + _END, re.IGNORECASE)


_UNAMBIGUOUS = (
    _spelling(rf"{_YEAR}(?P<gap>[-_./]?)(?P<month>\d\d)(?P=gap)(?P<day>\d\d)"),
    _spelling(rf"{_YEAR}(?P<gap>[-./])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)"),
    _spelling(rf"(?P<day>\d\d?)(?P<gap>[-_. ]?){_MONTH_NAME}(?P=gap){_YEAR}"),
    _spelling(rf"{_YEAR}(?P<gap>[-_. ]?){_MONTH_NAME}(?P=gap)(?P<day>\d\d?)"),
    _spelling(rf"{_MONTH_NAME}[-_. ]?(?P<day>\d\d?)(?:[-_. ]|, ){_YEAR}"),
)
_DAY_FIRST = (
    _spelling(rf"(?P<day>\d\d?)(?P<gap>[-_./])(?P<month>\d\d?)(?P=gap){_YEAR}"),
    _spelling(rf"(?P<day>\d\d)(?P<month>\d\d){_YEAR}"),
)
_MONTH_FIRST = (
    _spelling(rf"(?P<month>\d\d?)(?P<gap>[-_./])(?P<day>\d\d?)(?P=gap){_YEAR}"),
    _spelling(rf"(?P<month>\d\d)(?P<day>\d\d){_YEAR}"),
)
_SHORT_YEAR = re.compile(r"(?<![a-z0-9])\d\d([-.])\d\d\1\d\d(?![a-z0-9])", re.IGNORECASE)
_REMEDY = "Spell them as 2024-01-28, or list the files in their order and stack them along another dim, such as step."


def date_in(texts: Iterable[object], spellings: Sequence[re.Pattern[str]] = _UNAMBIGUOUS) -> np.datetime64 | None:
    """Return the first date in these texts. A product's name has its acquisition before its processing."""
    return next((date for text in texts for date in _every_date(str(text), spellings)), None)


def _every_date(text: str, spellings: Sequence[re.Pattern[str]] = _UNAMBIGUOUS) -> list[np.datetime64]:
    matches = [match for spelling in spellings for match in spelling.finditer(text)]
    by_place = {match.start("year"): date for match in matches[::-1] if (date := _date_of(match)) is not None}
    return [by_place[place] for place in sorted(by_place)]


def _telling_dates(names: Sequence[str]) -> list[np.datetime64 | None]:
    """Return each name's first date. If that is one mere day in all, such as an event's, a later one may differ."""
    found = list(map(_every_date, names))
    for dates in zip(*found, strict=False):
        if len(set(dates)) > 1 or dates[0] != dates[0].astype("M8[D]"):
            return list(dates)
    return [dates[0] if dates else None for dates in found]


def _date_of(match: re.Match[str]) -> np.datetime64 | None:
    """Return it in UTC, or None if there is no such day."""
    month = match["month"].lower()
    number = int(month) if month.isdigit() else [name[:3] for name in _MONTHS].index(month[:3]) + 1
    clock = ":".join(match[part] or "00" for part in ("hour", "minute", "second"))
    try:
        date = np.datetime64(f"{match['year']}-{number:02}-{int(match['day']):02}T{clock}", "ns")
    except ValueError:
        return None
    if zone := match["zone"]:
        return date - np.timedelta64(60 * int(zone[:3]) + int(zone[0] + zone[4:]), "m")
    return date


def dates_in(names: Sequence[str]) -> list[np.datetime64 | None]:
    """Return the date in each name. Whether the day or the month comes first must show in the names as a whole."""
    dates = _telling_dates(names)
    rest = [name for name, date in zip(names, dates, strict=True) if date is None]
    by_day = [date_in([name], _DAY_FIRST) for name in rest]
    by_month = [date_in([name], _MONTH_FIRST) for name in rest]
    reading = min(by_day, by_month, key=lambda found: found.count(None))
    if by_day != by_month and by_day.count(None) == by_month.count(None):
        if len(set(by_day)) == len(set(by_month)) == 1:  # One date orders nothing.
            return dates
        name = next(name for name, day, month in zip(rest, by_day, by_month, strict=True) if day != month)
        raise SpdflowError(f"Cannot tell the day from the month in {name} and the other names. {_REMEDY}")
    short = {match[0] for name in rest if (match := _SHORT_YEAR.search(name))}
    if len(short) > 1 and reading.count(None) == len(names):
        raise SpdflowError(f"Cannot tell the day from the year in {min(short)} and the other names. {_REMEDY}")
    found = iter(reading)
    return [next(found) if date is None else date for date in dates]
