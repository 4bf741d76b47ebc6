"""A file as columns of cells that still know which line they came from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line

Column = Sequence[Any] | Any
"""Cells as text or numbers, or a NumPy array of numbers."""


class NoTableError(InputError):
    """The file is readable, and has no rows in it."""


class NoDataError(InputError):
    """The file is sound, and holds no market data: an empty download, or a list of trades."""


def column_name(heading: object) -> str:
    """`Open Time`, `open_time` and `<OPENTIME>` are one name; a bracketed unit is dropped."""
    return re.sub(r"[\W_]", "", re.sub(r"(?<=.)[(\[（].*", "", str(heading))).lower()


@dataclass(frozen=True, slots=True)
class Table:
    source: str
    headings: Sequence[str]
    """As written. Empty where the file has no header."""
    columns: Sequence[Column]
    lines: Sequence[int]
    """Each row's line in a text file, or its number in any other."""
    unit: str = "line"

    @property
    def names(self) -> list[str]:
        return [column_name(heading) for heading in self.headings]

    @property
    def is_trade_list(self) -> bool:
        """Whether it is TradingView's "List of trades"."""
        return not {"trade", "tradenumber", "交易"}.isdisjoint(self.names) and bool(
            {"type", "类型"}.intersection(self.names)
        )

    def heading(self, column: Column) -> str:
        pairs = zip(self.headings, self.columns, strict=False)
        return next((heading for heading, own in pairs if own is column), "")

    def find(self, *names: str) -> Column | None:
        """The column with the first of these names that the file has."""
        for name in names:
            found = [self.columns[at] for at, own in enumerate(self.names) if own == name]
            # Hyperliquid has the open time under t, and the close time under T.
            if name == "t" and {"t", "T"} <= set(self.headings):
                return self.columns[self.headings.index(name)]
            if any(list(other) != list(found[0]) for other in found[1:]):
                raise InputError(f"{self.source}: two columns are called {name}: rename one")
            if found:
                return found[0]
        return None

    def require(self, what: str, *names: str) -> Column:
        column = self.find(*names)
        if column is None:
            raise InputError(
                f"{self._place(max(self.lines[0] - 1, 1))}: there is no {what} column among "
                f"{one_line(', '.join(self.names))[:200]}: call it {names[0]}"
            )
        return column

    def rows(self) -> dict[int, dict[str, Any]]:
        """Each row's cells by heading, under its line."""
        rows = zip(self.lines, zip(*self.columns, strict=True), strict=True)
        return {line: dict(zip(self.headings, row, strict=True)) for line, row in rows}

    def where(self, kept: Iterable[object]) -> "Table":
        """The table with only the rows for which `kept` is true."""
        kept = list(kept)
        columns = [list(compress(column, kept)) for column in self.columns]
        return replace(self, columns=columns, lines=list(compress(self.lines, kept)))

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self._place(self.lines[row])}: {one_line(message)}")

    def _place(self, line: int) -> str:
        return f"{self.source}:{line}" if self.unit == "line" else f"{self.source}, row {line}"
