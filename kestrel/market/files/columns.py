"""Reads a column of numbers or of times. The whole file decides whether a comma is a decimal
mark, and a time that could be two dates is refused. Its zone is a heading's, or else UTC.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta, timezone
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from kestrel.domain.market import Floats, Times
from kestrel.domain.times import DAY, SECOND, parse_time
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
_EARLIEST, _LATEST = parse_time("2000-01-01"), parse_time("2200-01-01")
_SPREADSHEET_EPOCH = "1899-12-30"
_NUMBER = re.compile(r"\d+(?:[.,]\d*)?(?:[eE]\+?\d+)?", re.ASCII)
_CLOCK = re.compile(r"[T ,]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(.*)", re.IGNORECASE)
_OTHER_ZONE = re.compile(
    r"(time|date|published|时间).*[ _(（]([ECMP][SD]?T|CES?T|[BIJK]ST|HKT|SGT|MSK|北京时间)\b", re.I
)
_ZONE = re.compile(r"(?:UTC|GMT)(?: ?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?)?", re.IGNORECASE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def read_numbers(table: Table, columns: Mapping[str, Column]) -> dict[str, Floats]:
    """Every cell must be a finite number. The keys name the columns in messages."""
    texts = {
        name: list(map(_undecorated, column))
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


def _undecorated(cell: object) -> str:
    """The cell without currency signs and spaces. An accountant's (1.5) is -1.5."""
    text = "" if cell is None else str(cell).translate(_DECORATION)
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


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


def read_times(table: Table, column: Column) -> Times:
    """Cells may be numbers, text or both. One text may tell whether another has its day first."""
    zone = named_zone(table) or UTC
    if isinstance(column, np.ndarray):
        times = _from_numbers(column.astype(np.float64), zone)
    else:
        column = ["" if cell is None else str(cell) for cell in column]
        times = np.array([_number(table, *cell) for cell in enumerate(column)])
        texts = np.isnan(times)
        times[~texts] = _from_numbers(times[~texts], zone)
        times[texts] = _from_texts(table.where(texts), list(compress(column, texts)), zone)
    for row in (~((times >= _EARLIEST) & (times < _LATEST))).nonzero()[0][:1]:
        raise table.error(
            row,
            f"{str(column[row])[:40]!r} is not a time: write 2024-03-01T12:00:00Z, or Unix time",
        )
    return times.astype(np.int64)


def dates_alone(column: Sequence[str]) -> NDArray[np.bool_]:
    """Which cells give a day with no time of day. Unix times and day fractions give both."""
    fractions = any(re.fullmatch(r"\d{5}[.,]\d+", cell) for cell in column)
    timed = re.compile(r"\d:\d|\dT\d|\d{9}|\d[eE]" + r"|^\d{5}\b" * fractions)
    return np.array([not timed.search(cell) for cell in column], bool)


def named_zone(table: Table) -> timezone | None:
    """The time zone named in a heading such as `Time (UTC+8)`."""
    found = [match for heading in table.headings if (match := _ZONE.search(heading))]
    named = next((match for match in found if match[1]), None)
    if named is None:
        return UTC if found else None
    offset = timedelta(hours=int(named[2]), minutes=int(named[3] or 0))
    return timezone(-offset if named[1] == "-" else offset)


def _number(table: Table, row: int, cell: str) -> float:
    if not _NUMBER.fullmatch(cell):
        return np.nan
    if "e" in cell.lower() and sum(map(str.isdigit, cell.lower().partition("e")[0])) < 10:
        raise table.error(
            row,
            f"the time {cell} was rounded by a spreadsheet: export the file again, in full digits",
        )
    return float(cell.replace(",", "."))


def _from_numbers(numbers: Floats, zone: timezone) -> Floats:
    """Each number's size tells its unit, as one file may hold several."""
    if ((numbers > 20_000_000) & (numbers < 22_000_000)).all():
        return np.array([_moment(f"{number:.0f}", True, zone) for number in numbers])
    days = np.rint(numbers * DAY / SECOND) * SECOND + _moment(_SPREADSHEET_EPOCH, True, zone)
    sizes = [numbers < 1e5, numbers < 1e11, numbers < 1e14, numbers < 1e17]
    times: Floats = np.select(sizes, [days, numbers * 1e3, numbers, numbers / 1e3], numbers / 1e6)
    return times.round()


def _from_texts(table: Table, cells: Sequence[str], zone: timezone) -> Floats:
    named = next(filter(_OTHER_ZONE.search, table.headings), None)
    if cells and named and zone is UTC:
        raise table.error(0, f"{named!r} is not in UTC: give its offset, as in `Time (UTC-5)`")
    day_first = np.array([_moment(cell, True, zone) for cell in cells])
    if all(cell[:4].isdigit() for cell in cells):  # The year comes first.
        return day_first
    month_first = np.array([_moment(cell, False, zone) for cell in cells])
    unread = [int(np.isnan(times).sum()) for times in (day_first, month_first)]
    if unread == [0, 0]:
        for row in (day_first != month_first).nonzero()[0][:1]:
            raise table.error(
                row,
                f"{cells[row]!r} may give the day or the month first: write dates as 2024-03-01",
            )
    return day_first if unread[0] <= unread[1] else month_first


def _moment(cell: str, day_first: bool, zone: timezone) -> float:
    """Milliseconds, or NaN."""
    for spell in (str.strip, lambda text: _as_iso(text.strip(), day_first)):
        try:
            moment = datetime.fromisoformat(spell(cell))
        except ValueError:
            continue
        moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        return round(moment.timestamp() * SECOND)
    return np.nan


def _as_iso(text: str, day_first: bool) -> str:
    clock = _CLOCK.search(text)
    date = text[: clock.start()] if clock else text
    parts = re.findall(r"\d+", date)
    named = [n for n, month in enumerate(_MONTHS, 1) if month in date.lower()]
    if named:
        day, year = parts[::-1] if parts and len(parts[0]) == 4 else parts
        month = str(named[0])
    elif parts and len(parts[0]) == 4:
        year, month, day = parts
    else:
        # Dates with dots put the day first wherever they are used.
        day, month, year = parts
        day, month = (day, month) if day_first or "." in date else (month, day)
    iso = f"{year if len(year) == 4 else '20' + year}-{month:0>2}-{day:0>2}"
    if clock is None:
        return iso
    hour, minute, second, half, zone = clock.groups()
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return f"{iso}T{hours:02}:{minute}:{second or '00'}{re.sub('(?i)^(UTC|GMT)', '', zone)}"
