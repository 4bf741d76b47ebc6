"""Context for a replay, from optional files beside the candles. A bad row is an InputError.

notes.jsonl or notes.csv            received, expires, symbol, source, text, kind
BTCUSDT-open-interest.csv           timestamp, open_interest

Each may be gzipped.
"""

import csv
import gzip
import io
import json
import re
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kestrel.domain.context import Note, make_note, notes_for, parse_expiry
from kestrel.domain.errors import InputError
from kestrel.domain.market import Series
from kestrel.domain.times import parse_time
from kestrel.market.files.candles import read_series
from kestrel.market.files.names import symbol_of

_TIMES = ("received", "timestamp", "time", "date")
_NOTE_KEYS = (*_TIMES, "expires", "symbol", "source", "text", "kind")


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
    files = [p for p in sorted(folder.glob("notes.*")) if p.suffix not in (".md", ".txt")]
    return RecordedNotes(note for path in files for note in _read(path))


def read_open_interest(folder: Path) -> dict[str, Series]:
    found: dict[str, Series] = {}
    for path in sorted(folder.glob("*-open-interest.*")):
        if (symbol := symbol_of(path)) in found:
            raise InputError(f"{path} is a second file of {symbol}'s open interest: join the two")
        found[symbol] = read_series(path, "openinterest", "sumopeninterest", "oi", "value")
        if (found[symbol].value < 0).any():
            raise InputError(f"{path} has a negative open interest: give levels, not changes")
    return found


def _note(row: Mapping[str, str]) -> Note:
    if unknown := sorted(set(row) - set(_NOTE_KEYS)):
        raise InputError(
            f"{unknown[0]!r} is not part of a note: "
            "use received, expires, symbol, source, text and kind"
        )
    received, expiry = _time(_cell(row, *_TIMES)), _cell(row, "expires")
    expires = _time(expiry) if expiry.isdigit() else parse_expiry(expiry, received)
    source, text = _cell(row, "source"), _cell(row, "text")
    return make_note(received, expires, row.get("symbol"), source, text, row.get("kind"))


def _cell(row: Mapping[str, str], *names: str) -> str:
    for name in names:
        if row.get(name):
            return row[name]
    raise InputError(f"`{names[0]}` is missing")


def _time(text: str) -> int:
    """ISO 8601, or seconds or milliseconds since 1970."""
    if re.fullmatch(r"[0-9]{9,13}", text):
        return int(text) * (1000 if len(text) <= 10 else 1)
    return parse_time(text)


def _read(path: Path) -> Iterator[Note]:
    kind = Path(path.name.removesuffix(".gz")).suffix
    if kind not in (".csv", ".jsonl"):
        raise InputError(f"{path}: save it as .csv or .jsonl, with or without .gz")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        lines = io.StringIO(data.decode("utf-8-sig"), newline="")
        rows = list(_csv_rows(lines) if kind == ".csv" else enumerate(lines, 1))
    except (OSError, EOFError, zlib.error, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as UTF-8 {kind[1:].upper()}: {error}") from None
    for number, row in rows:
        try:
            if not isinstance(row, str) or row.strip():
                yield _note(_cells(json.loads(row) if isinstance(row, str) else row))
        except (InputError, ValueError, RecursionError) as error:
            raise InputError(f"{path}:{number}: {error}") from None


def _csv_rows(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    reader = csv.DictReader(lines)
    return ((reader.line_num, row) for row in reader)


def _cells(row: Any) -> dict[str, str]:
    if not isinstance(row, dict):
        raise InputError("each line must be one JSON object")
    if None in row:
        raise InputError("it has more cells than the header: put text with commas in quotes")
    return {key.strip().lower(): str(cell).strip() for key, cell in row.items() if cell is not None}
