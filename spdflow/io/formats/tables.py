"""Small text files of numbers: a signature as CSV, gradient tables, and the tables that verbs give."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.io.sources import Request
from spdflow.io.writing import Writer

_LARGEST = 2**25
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?nan", re.IGNORECASE)
_BLANKS = ("", "na", "n/a", "#n/a", "null", "-")
_WAVELENGTH = re.compile(r"wave|wl\b|wvl|lambda|λ", re.IGNORECASE)
_PERCENT = re.compile(r"%|percent", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")
_UNIT = re.compile(
    r"(?<![a-z])(cm\^?-1|1/cm|wavenumber|(nano|micro|milli|centi)met|micron|[aå]ngstr|([nµμumc]m|å|[tgm]hz)\b)",
    re.IGNORECASE,
)
# A whole cell in a row of units, without its brackets.
_UNIT_CELL = re.compile(
    rf"({_UNIT.pattern})(er|re|[oö]m)?s?|%.*|percent.*|-*|1|a\.?u\.?|none|unitless|dimensionless|fraction",
    re.IGNORECASE,
)
_SPARE_COLUMN = re.compile(r"(band|index|channel|fwhm)\b.*", re.IGNORECASE)
_FRACTION = re.compile(r"\W*(refl|emiss|transm|absor|r\b|%|percent)", re.IGNORECASE)  # Unlike "clay 50%".

_Line = tuple[int, list[str]]  # Its number in the file, and its cells.


class _Table(NamedTuple):
    names: list[str]  # Of each column, or empty. So are its units.
    units: list[str]
    numbers: np.ndarray
    ragged_line: int | None  # The first that has an empty cell.


def _lines(path: Path) -> list[_Line]:
    """The cells of each line that has any, with the line's number."""
    if path.stat().st_size > _LARGEST:
        raise SpdflowError(f"{path} is too large for a table: the limit is {_LARGEST // 2**20} MB.")
    text = unicodedata.normalize("NFKC", path.read_text("utf-8-sig", errors="replace"))
    if "\0" in text:
        raise SpdflowError(f"{path} is not UTF-8 text. In a spreadsheet, save it as CSV UTF-8.")
    lines = text.split("\n")
    # The rows of numbers decide the separator: a title or a header may hold any character.
    data = [line.strip() for line in lines if re.match(r"""[\s"',;]*[+-]?([.\d]|nan\b)""", line, re.IGNORECASE)]
    separator = next((s for s in ";\t" if any(s in line for line in data)), None)
    is_spaced = any(re.fullmatch(r"\S*\d +[+-]?\d[-+,\deE ]*", line) for line in data)  # With decimal commas.
    separator = separator or ("," if any("," in line for line in data) and not is_spaced else " ")
    if separator == " ":  # In "Wavelength (nm)", the unit is no column.
        lines = [re.sub(r"(?<=[^\W\d]) +(?=[(\[])", "\N{NO-BREAK SPACE}", line) for line in lines]
    rows = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        for line in (map(str.strip, lines) if separator == " " else lines)
    )
    cells = [(number, [" ".join(cell.replace("−", "-").split()) for cell in row]) for number, row in enumerate(rows, 1)]
    return [(number, row) for number, row in cells if any(row) and not row[0].startswith("#")]


def _without_remarks(lines: list[_Line]) -> list[_Line]:
    """Blank the columns that hold no number in any row of several numbers."""
    numeric = [{i for i, cell in enumerate(row) if _NUMBER.fullmatch(cell)} for _, row in lines]
    kept = set().union(*(columns for columns in numeric if len(columns) > 1))
    return [
        (n, [cell * (i in kept or len(found) < 2) for i, cell in enumerate(row)])
        for (n, row), found in zip(lines, numeric, strict=True)
    ]


def _without_units(lines: list[_Line]) -> tuple[list[_Line], list[str]]:
    """Take out a row of units that lies between the header and the numbers, and return its cells too."""
    for at in range(1, len(lines) - 1):
        header, row, below = (cells for _, cells in lines[at - 1 : at + 2])
        if all(map(_is_value, header)):
            break
        units = [cell.strip("()[] ") for cell in row]
        is_data = all(map(_is_value, units)) and any(map(_NUMBER.fullmatch, units))
        if is_data or sum(map(bool, header)) < 2 or not any(map(_NUMBER.fullmatch, below)):
            continue
        # A header such as "nm,oak" under a title is no row of units.
        are_units = [bool(_UNIT_CELL.fullmatch(unit)) for unit in units]
        columns = zip(header, units, are_units, strict=False)
        gives_wavelengths_unit = any(_WAVELENGTH.match(name) and unit and is_unit for name, unit, is_unit in columns)
        if all(are_units) or gives_wavelengths_unit:
            return lines[:at] + lines[at + 1 :], units
    return lines, []


def _table(path: Path) -> _Table:
    """Read the numbers, and the header if there is one. Lines before the header are a title."""
    lines, units = _without_units(_lines(path))
    lines = _without_remarks(lines)
    has_number = [any(map(_NUMBER.fullmatch, row)) for _, row in lines]
    first = next((i for i, (_, row) in enumerate(lines) if has_number[i] and all(map(_is_value, row))), None)
    if first is None:
        raise SpdflowError(f"{path} has no line of numbers.")
    # A faulty first row must not pass for the header.
    before = lines[first - 1][1] if first else []
    is_under_header = first > 1 and sum(map(bool, lines[first - 2][1])) > 1 and not has_number[first - 2]
    first -= bool(before and has_number[first - 1] and (is_under_header or before[0][:1].isdigit()))
    body, width = lines[first:], max(len(row) for _, row in lines[first:])
    for number, row in body:
        if odd := [cell for cell in row if not _is_value(cell)]:
            raise SpdflowError(
                f"{path}, line {number}: {odd[0]!r} is not a number. Remove it, and any unit or thousands separator."
            )
    marks = {mark: (number, cell) for number, row in body for cell in row for mark in ".," if mark in cell}
    if len(marks) > 1:
        raise SpdflowError(
            f"{path} has both {marks['.'][1]} and, on line {marks[','][0]}, {marks[','][1]}. "
            "Use one decimal mark, and no thousands separator."
        )
    padded = [[*row, *[""] * (width - len(row))] for _, row in body]
    for column in zip(*padded, strict=True):
        marked, whole = [c for c in column if "," in c or "." in c], [int(c) for c in column if c.isdigit()]
        if marked and all(map(_THOUSANDS.fullmatch, marked)) and 100 <= max(whole, default=0) < 1000:
            raise SpdflowError(
                f"{path} has {marked[0]} beside {max(whole)}. If that is a thousands separator, remove it."
            )
    numbers = np.array(
        [[np.nan if cell.lower() in _BLANKS else float(cell.replace(",", ".")) for cell in row] for row in padded]
    )
    header = [*(lines[first - 1][1] if first else []), *[""] * width][:width]
    filled = np.flatnonzero([any(row[column] for row in padded) for column in range(width)])
    units = [*units, *[""] * width]
    is_ragged = [not all(row[column] for column in filled) for row in padded]
    return _Table(
        names=[header[column] for column in filled],
        units=[units[column] for column in filled],
        numbers=numbers[:, filled],
        ragged_line=body[is_ragged.index(True)][0] if any(is_ragged) else None,
    )


def _is_value(cell: str) -> bool:
    return cell.lower() in _BLANKS or bool(_NUMBER.fullmatch(cell))


def read_numbers(path: Path) -> np.ndarray:
    """Read bvals or bvecs. A missing number is refused, since all that follow it would belong to other volumes."""
    table = _table(path)
    if table.ragged_line is not None:
        raise SpdflowError(f"{path}, line {table.ragged_line}: there are fewer numbers than on another line.")
    return table.numbers


def read(path: Path, request: Request) -> xr.DataArray:
    """Read spectra: wavelengths and then a column for each, or one column or row of values alone."""
    names, units, numbers, _ = _table(path)
    numbers[np.abs(numbers) > 1e30] = np.nan  # USGS marks a deleted channel with -1.23e34.
    text = path.read_text("utf-8-sig", errors="replace")
    stated = {key.lower(): value.strip() for key, value in re.findall(r"(?im)^\s*(name|[xy] units)\s*:(.*)", text)}
    if "x units" in stated and numbers.shape[1] == 2:  # ECOSTRESS and ASTER.
        names = [f"wavelength {stated['x units']}", stated.get("name", "")]
    units[-1] = stated.get("y units", units[-1])
    for column, (name, unit) in enumerate(zip(names, units, strict=True)):
        if any(_PERCENT.search(label) and _FRACTION.match(label) for label in (name, unit)):
            numbers[:, column] /= 100
            units[column] = ""
            request.applied.add("percent, as a fraction")
    if numbers.shape[1] == 1 and _WAVELENGTH.match(names[0]):
        raise SpdflowError(f"{path} has wavelengths, but no column of values.")
    if 1 in numbers.shape:
        return xr.DataArray(numbers.ravel(), dims="band")
    if len(numbers) == 2 < numbers.shape[1]:  # Laid out along rows.
        return _spectra(names=["", ""], units=["", ""], numbers=numbers.T)
    return _spectra(names, units, numbers)


def _spectra(names: list[str], units: list[str], numbers: np.ndarray) -> xr.DataArray:
    """Make a spectrum of each column but that of the wavelengths, which is the first unless the header tells."""
    named = [i for i, name in enumerate(names) if _WAVELENGTH.match(name)]
    named += [i for i, unit in enumerate(units) if _UNIT.match(unit)]
    at = named[0] if named else 0
    is_spare = [_SPARE_COLUMN.fullmatch(name) or (not name and i < at) for i, name in enumerate(names)]
    kept = [i for i in range(len(names)) if i != at and not is_spare[i]]
    numbers = numbers[np.isfinite(numbers[:, at])]
    if not kept or not len(numbers):
        raise ValueError("it needs a column of wavelengths and one of values.")

    spectra = xr.DataArray(numbers[:, kept].T, dims=("spectrum", "band"))
    spectra.coords["spectrum"] = [names[i] or f"column {i + 1}" for i in kept]
    is_band_number = not named and numbers[0, 0] <= 1 and (np.diff(numbers[:, 0]) == 1).all()
    if not is_band_number:
        unit = _UNIT.search(f"{units[at]} {names[at]}")
        spectra.coords["wavelength"] = ("band", numbers[:, at], {"units": unit[1].lower() if unit else "Unknown"})
    value_units = {units[i] for i in kept}
    if len(value_units) == 1 and not value_units & set(_BLANKS):
        spectra.attrs["units"] = value_units.pop()
    return spectra


def write(table: pd.DataFrame, path: Path, writer: Writer) -> None:
    """A spreadsheet would run text that starts as a formula does, so that gets an apostrophe.

    Outlines are left out, since a flood's would overflow a cell.
    """

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    text = (
        table.drop(columns="geometry", errors="ignore")
        .map(as_text)
        .rename(columns=as_text)
        .to_csv(  # type: ignore[arg-type]
            sep="\t" if path.suffix.lower() == ".tsv" else ",",
            index=False,
            quoting=csv.QUOTE_NONNUMERIC,
            lineterminator="\n",
        )
    )
    path.write_text(text, "utf-8", errors="backslashreplace")  # A label may come from a name that is not UTF-8.
