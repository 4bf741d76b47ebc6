"""Context for a replay, from optional files beside the candles. A bad row is an InputError.

notes.jsonl or notes.csv            received, expires, symbol, source, text, kind
BTCUSDT-open-interest.csv           timestamp, open_interest

Each may be gzipped.
"""

import csv
import gzip
import io
import json
import math
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kestrel.domain.context import Note, make_note, notes_for
from kestrel.domain.errors import InputError
from kestrel.domain.fields import symbol_name
from kestrel.domain.market import Series
from kestrel.domain.times import parse_span, parse_time

T = TypeVar("T")

_TIMES = ("received", "timestamp", "time", "create_time", "date")
_AMOUNTS = ("open_interest", "sum_open_interest", "sumopeninterest", "openinterest", "value")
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
    return RecordedNotes(note for path in files for note in _read(path, _note))


def read_open_interest(folder: Path) -> dict[str, Series]:
    points: dict[str, dict[int, float]] = {}
    for path in sorted(folder.glob("*-open-interest.*")):
        try:
            symbol = symbol_name(path.name.split("-open-interest.")[0])
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
        points.setdefault(symbol, {}).update(_read(path, _open_interest))
    return {
        symbol: Series(np.array(sorted(at), np.int64), np.array([at[time] for time in sorted(at)]))
        for symbol, at in points.items()
    }


def _note(row: Mapping[str, str]) -> Note:
    if unknown := sorted(set(row) - set(_NOTE_KEYS)):
        raise InputError(
            f"{unknown[0]!r} is not part of a note: "
            "use received, expires, symbol, source, text and kind"
        )
    received, expiry = _time(_cell(row, *_TIMES)), _cell(row, "expires")
    expires = received + parse_span(expiry) if expiry[-1] in "dhms" else _time(expiry)
    source, text = _cell(row, "source"), _cell(row, "text")
    return make_note(received, expires, row.get("symbol"), source, text, row.get("kind"))


def _open_interest(row: Mapping[str, str]) -> tuple[int, float]:
    amount = float(_cell(row, *_AMOUNTS))
    if not 0 <= amount < math.inf:
        raise InputError(f"{amount} is not an open interest")
    return _time(_cell(row, *_TIMES[1:])), amount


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


def _read(path: Path, convert: Callable[[Mapping[str, str]], T]) -> Iterator[T]:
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
                yield convert(_cells(json.loads(row) if isinstance(row, str) else row))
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
