"""Reads columns of numbers. The whole file decides whether a comma is a decimal mark."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from kestrel.domain.market import Floats
from kestrel.market.files.table import Column, Table

_DECORATION = str.maketrans("\u2212", "-", "$€£¥ \u00a0\u202f'’")
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})"
        rf"(?:[{mark}]\d*)?(?<=[\d{mark}])(?:[eE][-+]?\d+)?%?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def read_numbers(table: Table, columns: Mapping[str, Column]) -> dict[str, Floats]:
    """Every cell must be a finite number. The keys name the columns in messages."""
    texts = {
        name: ["" if cell is None else str(cell).translate(_DECORATION) for cell in column]
        for name, column in columns.items()
        if not isinstance(column, np.ndarray)
    }
    mark = _decimal_mark(table, texts)
    numbers = {}
    for name, column in columns.items():
        cells = list(_values(table, name, texts[name], mark)) if name in texts else column
        numbers[name] = np.array(cells, dtype=np.float64)
        for row in (~np.isfinite(numbers[name])).nonzero()[0][:1]:
            raise table.error(row, f"the {name} is not a number: fix or remove the row")
    return numbers


def _decimal_mark(table: Table, texts: Mapping[str, list[str]]) -> str:
    doubtful = None
    for cells in texts.values():
        for row, cell in enumerate(cells):
            marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
            if marks and "," in cell and doubtful is None:
                doubtful = table.error(
                    row,
                    f"the comma in {cell} may mark decimals or thousands: "
                    "save the file with decimal points and no thousands separator",
                )
    if doubtful:
        raise doubtful
    return "."


def _values(table: Table, name: str, cells: list[str], mark: str) -> Iterator[float]:
    spelling = _SPELLINGS[mark]
    plain = str.maketrans(mark, ".", "%" + ",.".replace(mark, ""))
    for row, cell in enumerate(cells):
        if not spelling.fullmatch(cell) or not any(map(str.isdigit, cell)):
            found = (
                f"{cell[:40]!r}, which is not a number like the file's others" if cell else "empty"
            )
            raise table.error(row, f"the {name} is {found}: fix or remove the row")
        yield float(cell.translate(plain)) / (100 if cell.endswith("%") else 1)
