"""Reads CSV and its kin: any common separator, title rows, empty rows, with or without a header."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable
from itertools import islice

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.market.files.table import NoTableError, Table, column_name

_SEPARATORS = "\t;|,"
_TITLE_LINES = 50
_HEADINGS = re.compile(
    "open|high|low|close|price|volume|time|date|rate|unix|interest|trade|开盘|收盘|时间|费率|交易|价格"
)
# yfinance puts two more lines under its header.
_SUBHEADINGS = ("ticker", "date", "datetime")

_RowTest = Callable[[list[str]], bool]


def read_delimited(source: str, text: str) -> Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    top = islice(io.StringIO(text[: 1 << 16]), _TITLE_LINES)
    first, separator, cells = _first_row(
        source,
        ("" if line.startswith("#") else line for line in top),
        lambda cells: _is_header(cells) or _is_data(cells),
        "no header or row of numbers was found: "
        "the first row should read timestamp,open,high,low,close,volume",
    )
    names = cells if _is_header(cells) else []
    skipped = first + bool(names)
    body = "".join(text.split("\n", skipped)[skipped:]).rstrip()
    if separator == "," and (table := _plain_numbers(source, names, body, skipped + 1)):
        return table
    rows = _rows(source, body, separator, len(cells), skipped, lambda row: _is_aside(row, names))
    return Table(source, names, list(zip(*rows.values(), strict=True)), list(rows))


def read_named_rows(source: str, text: str, names: Collection[str]) -> dict[int, dict[str, str]]:
    """Read rows of prose, with no comments. The header has two of `names`, or the only one."""
    lines, fewest = list(io.StringIO(text, newline=None)), min(len(names), 2)
    first, separator, headings = _first_row(
        source,
        lines,
        lambda cells: len(set(map(column_name, cells)).intersection(names)) >= fewest,
        f"no header was found: it should name columns such as {', '.join(list(names)[:4])}",
    )
    rows = _rows(source, "".join(lines[first + 1 :]), separator, len(headings), first + 1, None)
    return {line: dict(zip(headings, row, strict=True)) for line, row in rows.items()}


def _first_row(
    source: str, lines: Iterable[str], fits: _RowTest, complaint: str
) -> tuple[int, str, list[str]]:
    """The first row's index, separator and cells. What stands above it is a title."""
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            row = next(csv.reader([line[: 1 << 16]], delimiter=separator, skipinitialspace=True))
            if fits(cells := [cell.strip() for cell in row]):
                return number, separator, cells
    raise NoTableError(f"{source}:1: {complaint}")


def _rows(
    source: str, body: str, separator: str, width: int, above: int, skip: _RowTest | None
) -> dict[int, list[str]]:
    """Yield rows by first line. With no `skip`, an unclosed quote is an error."""
    rows, line = {}, above + 1
    lines = io.StringIO(body)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=not skip)
    try:
        for raw in reader:
            row = [cell.strip() for cell in raw]
            if any(row) and not (skip and skip(row)):
                if any(row[width:]):
                    raise csv.Error(f"it has {len(row)} cells where the first row has {width}")
                rows[line] = (row + [""] * width)[:width]
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}:{line}: {error}: put a cell that holds {separator!r} or a quote "
            "wholly in quotes, and double those inside it"
        ) from None
    return rows


def _is_header(cells: list[str]) -> bool:
    names = [column_name(cell) for cell in cells]
    short = {"t", "o", "h", "l", "c"} <= set(names)
    headings = sum(len(name) < 24 and bool(_HEADINGS.search(name)) for name in names)
    return short or headings >= (2 if len(cells) < 5 else 3)


def _is_data(cells: list[str]) -> bool:
    # pandas numbers the columns that have no names.
    if cells == [str(number) for number in range(len(cells))]:
        return False
    numbers = [bool(re.fullmatch(r"[-+$\d.,:' eE]*\d", cell)) for cell in cells[1:5]]
    # A first row with one bad cell is refused later. Taken for a title, it would be lost.
    enough = sum(numbers) >= min(len(numbers), 3)
    return bool(numbers) and enough and any(map(str.isdigit, cells[0]))


def _is_aside(row: list[str], header: list[str]) -> bool:
    repeated = bool(header) and (row == header or row[0].lower() in _SUBHEADINGS)
    return repeated or row[0].startswith("#")


def _plain_numbers(source: str, names: list[str], body: str, first_line: int) -> Table | None:
    """The quick way, for a file that is nothing but numbers."""
    if not (body and body.isascii()) or "E+" in body or "e+" in body:
        return None
    lines = body.split("\n")
    try:
        rows = np.loadtxt(lines, delimiter=",", comments=None, quotechar='"', ndmin=2)
    except ValueError:
        return None
    if len(rows) != len(lines) or len(names) not in (0, rows.shape[1]):
        return None
    return Table(source, names, list(rows.T), range(first_line, first_line + len(rows)))
