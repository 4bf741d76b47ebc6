"""Reads CSV and its kin: any common separator, title rows, empty rows, with or without a header."""

import csv
import io
import re
from itertools import islice

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.market.files.table import Table, column_name

_SEPARATORS = "\t;|,"
_TITLE_LINES = 50
_HEADINGS = re.compile(
    "open|high|low|close|volume|time|date|rate|unix|interest|开盘|收盘|时间|费率"
)
# yfinance puts two more lines under its header.
_SUBHEADINGS = ("ticker", "date", "datetime")


def read_delimited(source: str, text: str) -> Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    first, separator, cells = _first_row(source, text)
    names = cells if _is_header(cells) else []
    skipped = first + bool(names)
    body = "".join(text.split("\n", skipped)[skipped:]).rstrip()
    if separator == "," and (table := _plain_numbers(source, names, body, skipped + 1)):
        return table
    rows, lines = [], []
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            row = [cell.strip() for cell in raw]
            if not any(row) or row[0].startswith("#") or _repeats_header(row, names):
                continue
            if any(row[len(cells) :]):
                raise csv.Error(
                    f"it has {len(row)} cells where the first row has {len(cells)}: "
                    f"put a cell that holds {separator!r} in quotes"
                )
            rows.append((row + [""] * len(cells))[: len(cells)])
            lines.append(skipped + reader.line_num)
    except csv.Error as error:
        raise InputError(f"{source}:{skipped + reader.line_num}: {error}") from None
    return Table(source, names, list(zip(*rows, strict=True)), lines)


def _first_row(source: str, text: str) -> tuple[int, str, list[str]]:
    """The header, or else the first row of data. What stands above it is a title."""
    for number, line in enumerate(islice(io.StringIO(text[: 1 << 16]), _TITLE_LINES)):
        for separator in _SEPARATORS if not line.startswith("#") else "":
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            cells = [cell.strip() for cell in row]
            if _is_header(cells) or _is_data(cells):
                return number, separator, cells
    raise InputError(
        f"{source}:1: no header or row of numbers was found: "
        "the first row should read timestamp,open,high,low,close,volume"
    )


def _is_header(cells: list[str]) -> bool:
    names = [column_name(cell) for cell in cells]
    short = {"t", "o", "h", "l", "c"} <= set(names)
    headings = sum(len(name) < 24 and bool(_HEADINGS.search(name)) for name in names)
    return short or headings >= (2 if len(cells) < 5 else 3)


def _is_data(cells: list[str]) -> bool:
    # pandas numbers the columns that have no names.
    if cells == [str(number) for number in range(len(cells))]:
        return False
    numbers = [bool(re.fullmatch(r"[-+$\d.,' eE]*\d", cell)) for cell in cells[1:5]]
    return bool(numbers) and all(numbers) and any(map(str.isdigit, cells[0]))


def _repeats_header(row: list[str], header: list[str]) -> bool:
    return bool(header) and (row == header or row[0].lower() in _SUBHEADINGS)


def _plain_numbers(source: str, names: list[str], body: str, first_line: int) -> Table | None:
    """The quick way, for a file that is nothing but numbers."""
    if not body or "E+" in body or "e+" in body:
        return None
    import pyarrow
    from pyarrow import csv as arrow

    columns = [str(n) for n in range(len(names) or body.partition("\n")[0].count(",") + 1)]
    floats = dict.fromkeys(columns, pyarrow.float64())
    try:
        table = arrow.read_csv(
            pyarrow.BufferReader(body.encode(errors="replace")),
            arrow.ReadOptions(column_names=columns, use_threads=False),
            convert_options=arrow.ConvertOptions(column_types=floats, null_values=[]),
            memory_pool=pyarrow.system_memory_pool(),
        )
    except pyarrow.ArrowInvalid:
        return None
    if len(table) != body.count("\n") + 1:
        return None
    numbers = [np.concatenate([np.from_dlpack(part) for part in c.chunks]) for c in table.columns]
    return Table(source, names, list(numbers), range(first_line, first_line + len(table)))
