"""Context for a replay, from optional files beside the candles. A bad row is an InputError.

notes.jsonl or notes.csv            received, expires, symbol, source, text, kind
BTCUSDT-open-interest.csv           timestamp, open_interest
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from kestrel.domain.context import Note, make_note, notes_for
from kestrel.domain.errors import InputError
from kestrel.domain.market import Series
from kestrel.domain.symbols import in_usdt
from kestrel.domain.times import DAY, parse_span
from kestrel.market.files.candles import read_series
from kestrel.market.files.columns import dates_alone, read_times
from kestrel.market.files.formats import read_records
from kestrel.market.files.names import pair_of
from kestrel.market.files.table import column_name

_NOTES = re.compile(r"notes([\W_].*)?\.(csv|jsonl)(\.gz)?|notes\.(?!(md|txt)$).*", re.IGNORECASE)
_OPEN_INTEREST = re.compile(r"\w.*[\W_]open[\W_]interest[\W_].*", re.IGNORECASE)
_SPAN = re.compile(r"\d+ ?[a-z]+", re.IGNORECASE)
_COLUMNS = ("received", "expires", "source", "text", "symbol", "kind")
_ALIASES = dict.fromkeys(("timestamp", "time", "date"), "received")
_ALIASES |= dict.fromkeys(("coin", "coins", "ticker", "pair", "asset", "token"), "symbol")


class RecordedNotes:
    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self.notes = sorted(notes, key=lambda note: note.received)
        self._received = [note.received for note in self.notes]
        self._longest = max((note.expires - note.received for note in self.notes), default=0)

    def active(self, symbol: str, time: int) -> Sequence[Note]:
        first, last = (bisect_right(self._received, t) for t in (time - self._longest, time))
        return notes_for(self.notes[first:last], symbol, time)


def read_notes(folder: Path) -> RecordedNotes:
    """A notes.md or notes.txt is somebody's memo, and is left alone."""
    return RecordedNotes(note for path in _named(folder, _NOTES) for note in _notes(path))


def read_open_interest(folder: Path) -> dict[str, Series]:
    found: dict[str, Series] = {}
    for path in _named(folder, _OPEN_INTEREST):
        if (symbol := pair_of(path).symbol) in found:
            raise InputError(f"{path} is a second file of {symbol}'s open interest: join the two")
        found[symbol] = read_series(path, "openinterest", "sumopeninterest", "oi", "value")
        if (found[symbol].value < 0).any():
            raise InputError(f"{path} has a negative open interest: give levels, not changes")
    return found


def _named(folder: Path, name: re.Pattern[str]) -> list[Path]:
    return [path for path in sorted(folder.glob("*")) if name.fullmatch(path.name)]


def _notes(path: Path) -> Iterator[Note]:
    if (table := read_records(path, *_COLUMNS)) is None:
        return
    rows = {line: _fields(f"{path}:{line}", row) for line, row in table.rows().items()}
    # Read together, so that one row can tell whether another puts the day or the month first.
    cells = [(line, row["received"]) for line, row in rows.items()]
    cells += [(n, row["expires"]) for n, row in rows.items() if not _SPAN.fullmatch(row["expires"])]
    lines, texts = zip(*cells, strict=True)
    read = read_times(replace(table, columns=[], lines=lines), texts)
    times = dict(zip(texts, read.tolist(), strict=True))
    # A note with only a date counts from the end of that day.
    delays = DAY * dates_alone([row["received"] for row in rows.values()])
    for (line, row), delay in zip(rows.items(), delays.tolist(), strict=True):
        try:
            received, expiry = times[row["received"]], row["expires"]
            expires = times[expiry] if expiry in times else received + parse_span(expiry)
            symbol, kind = in_usdt(row.get("symbol", "")), row.get("kind")
            yield make_note(
                received + delay, expires + delay, symbol, row["source"], row["text"], kind
            )
        except InputError as error:
            raise InputError(f"{path}:{line}: {error}") from None


def _fields(place: str, row: Mapping[str, str]) -> dict[str, str]:
    """An unknown column is passed over, but not a misspelt one: a hack would escalate nothing."""
    named = [(column_name(heading), cell) for heading, cell in row.items() if cell]
    known = [(_ALIASES.get(n, n), cell) for n, cell in named if n in (*_COLUMNS, *_ALIASES)]
    fields = dict(known)
    for name, _ in named:
        absent = [column for column in _COLUMNS if column not in fields]
        if name not in (*_COLUMNS, *_ALIASES) and (near := get_close_matches(name, absent, 1, 0.7)):
            raise InputError(f"{place}: {name!r} is not part of a note: did you mean {near[0]!r}?")
    if len(fields) < len(known):
        raise InputError(f"{place}: two columns mean the same: keep one, such as `received`")
    for name in _COLUMNS[:4]:
        if name not in fields:
            raise InputError(f"{place}: `{name}` is missing")
    return fields
