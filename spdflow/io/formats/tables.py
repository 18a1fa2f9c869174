"""Small text files of numbers: a signature as CSV, gradient tables, and the tables that verbs give."""

import csv
import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from spdflow.errors import SpdflowError
from spdflow.io.sources import Request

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


def _lines(path: Path) -> list[tuple[int, list[str]]]:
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
    rows = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        for line in (map(str.strip, lines) if separator == " " else lines)
    )
    cells = [(number, [cell.strip().replace("−", "-") for cell in row]) for number, row in enumerate(rows, 1)]
    return [(number, row) for number, row in cells if any(row) and not row[0].startswith("#")]


def _without_remarks(lines: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Blank the columns that hold no number in any row of several numbers."""
    numeric = [{i for i, cell in enumerate(row) if _NUMBER.fullmatch(cell)} for _, row in lines]
    kept = set().union(*(columns for columns in numeric if len(columns) > 1))
    return [
        (n, [cell * (i in kept or len(found) < 2) for i, cell in enumerate(row)])
        for (n, row), found in zip(lines, numeric, strict=True)
    ]


def _table(path: Path) -> tuple[list[str], np.ndarray]:
    """The header, which may be empty, and the numbers. Lines before the header are a title."""
    lines = _without_remarks(_lines(path))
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
    return [header[column] for column in filled], numbers[:, filled]


def _is_value(cell: str) -> bool:
    return cell.lower() in _BLANKS or bool(_NUMBER.fullmatch(cell))


def read_numbers(path: Path) -> np.ndarray:
    """bvals or bvecs."""
    return _table(path)[1]


def read(path: Path, request: Request) -> xr.DataArray:
    """Spectra: wavelengths and then a column for each, or one column or row of values alone."""
    header, numbers = _table(path)
    numbers[np.abs(numbers) > 1e30] = np.nan  # USGS marks a deleted channel with -1.23e34.
    text = path.read_text("utf-8-sig", errors="replace")
    stated = {key.lower(): value.strip() for key, value in re.findall(r"(?im)^\s*(name|[xy] units)\s*:(.*)", text)}
    if "x units" in stated and numbers.shape[1] == 2:  # ECOSTRESS and ASTER.
        header = [f"wavelength {stated['x units']}", stated.get("name", "")]
    for column, name in enumerate(header):
        if column == len(header) - 1 and "y units" in stated:
            name = stated["y units"]
        if _PERCENT.search(name) and re.match(r"(?i)\W*(refl|emiss|transm|absor|r\b|%|percent)", name):
            numbers[:, column] /= 100
            request.applied.add("percent, as a fraction")
    if numbers.shape[1] == 1 and _WAVELENGTH.match(header[0]):
        raise SpdflowError(f"{path} has wavelengths, but no column of values.")
    if 1 in numbers.shape:
        return xr.DataArray(numbers.ravel(), dims="band")
    if len(numbers) == 2 < numbers.shape[1]:  # Laid out along rows.
        header, numbers = ["", ""], numbers.T
    named = [i for i, name in enumerate(header) if _WAVELENGTH.match(name)]
    at = named[0] if named else 0
    is_spare = [
        bool(re.fullmatch(r"(band|index|channel|fwhm)\b.*", name, re.IGNORECASE)) or (not name and i < at)
        for i, name in enumerate(header)
    ]
    kept = [i for i in range(len(header)) if i != at and not is_spare[i]]
    numbers = numbers[np.isfinite(numbers[:, at])]
    coords: dict[str, object] = {"spectrum": [header[i] or f"column {i + 1}" for i in kept]}
    if (
        named or not np.array_equal(np.diff(numbers[:, 0]), np.ones(len(numbers) - 1)) or numbers[0, 0] > 1
    ):  # Not band numbers.
        unit = _UNIT.search(header[at])
        coords["wavelength"] = ("band", numbers[:, at], {"units": unit[1].lower() if unit else "Unknown"})
    return xr.DataArray(numbers[:, kept].T, coords, ("spectrum", "band"))


def write(table: pd.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts as a formula does, so that gets an apostrophe."""

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    text = (
        table.map(as_text)
        .rename(columns=as_text)
        .to_csv(  # type: ignore[arg-type]
            sep="\t" if path.suffix.lower() == ".tsv" else ",",
            index=False,
            quoting=csv.QUOTE_NONNUMERIC,
            lineterminator="\n",
        )
    )
    path.write_text(text, "utf-8")
