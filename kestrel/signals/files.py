"""Signals for a replay, from a CSV or JSON Lines file. A bad row is an InputError."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.domain.setup import Side
from kestrel.domain.signal import (
    OutsideSignal,
    SignalFile,
    SignalRefusal,
    SignalRefusedError,
)
from kestrel.domain.text import counted
from kestrel.market.files.columns import read_numbers, read_times
from kestrel.market.files.formats import read_records
from kestrel.market.files.table import Table
from kestrel.signals.freqtrade import check_size, read_backtest
from kestrel.signals.messages import KEYS, named_fields, read_signal


def read_signal_file(path: Path) -> SignalFile:
    if not path.is_file():
        raise InputError(f"{path} is not a file: --signals takes .csv, .jsonl or freqtrade's .zip")
    check_size(path, path.stat().st_size)
    found = read_backtest(path) if path.suffix.lower() in (".zip", ".json") else _rows(path)
    if not found.signals:
        raise InputError(f"{path} holds no signal")
    return replace(found, signals=_in_order(found.signals))


def _in_order(signals: Sequence[OutsideSignal]) -> list[OutsideSignal]:
    """The next trade may open as the last one ends, and a sort may have put either row first."""
    ordered: list[OutsideSignal] = []
    sides: dict[tuple[str, str], Side | None] = {}

    def closes_earlier_entry(signal: OutsideSignal) -> bool:
        side = sides.get((signal.strategy, signal.symbol))
        return side is not None and signal.side is None and signal.ends(side)

    by_time = sorted(signals, key=lambda signal: signal.time or 0)
    for _, together in groupby(by_time, lambda signal: signal.time):
        for signal in sorted(together, key=closes_earlier_entry, reverse=True):
            if signal.side or closes_earlier_entry(signal):
                sides[signal.strategy, signal.symbol] = signal.side
            ordered.append(signal)
    return ordered


def _rows(path: Path) -> SignalFile:
    written, rows = read_records(path, KEYS), {}
    for line, row in written.items():
        try:
            rows[line] = named_fields(row)
        except SignalRefusedError as error:
            raise InputError(f"{path}:{line}: {error}") from None
        if "time" not in rows[line]:
            raise InputError(f"{path}:{line}: `time` is missing")
    _normalise(path, sorted({heading for row in written.values() for heading in row}), rows)
    signals = []
    for line, fields in rows.items():
        try:
            signals.append(read_signal(fields))
        except SignalRefusedError as error:
            if error.reason is not SignalRefusal.RESIZE:
                raise InputError(f"{path}:{line}: {error}") from None
    resizes = len(rows) - len(signals)
    skipped = (
        f"Left out: {counted(resizes, 'signal')} that only added to a position or trimmed one."
    )
    return SignalFile(signals, [skipped] if resizes else [])


def _normalise(path: Path, headings: list[str], rows: Mapping[int, dict[str, str]]) -> None:
    """Columns are read whole, as one cell may tell how another writes its date or its decimals."""

    def column(cells: list[tuple[int, str]]) -> tuple[Table, list[str]]:
        lines = [line for line, _ in cells]
        return Table(str(path), headings, [], lines), [rows[line][name] for line, name in cells]

    def is_number(line: int) -> bool:
        return bool(re.fullmatch(r"[\d.,]+(?:[eE]\+?\d+)?", rows[line]["time"]))

    for numeric in (True, False):
        if cells := [(line, "time") for line in rows if is_number(line) is numeric]:
            for (line, _), time in zip(cells, read_times(*column(cells)).tolist(), strict=True):
                rows[line]["time"] = str(time)
    numbers = ("stop", "target", "score")
    if cells := [(line, name) for line in rows for name in numbers if name in rows[line]]:
        table, texts = column(cells)
        what = "stop, target or score"
        values = read_numbers(table, {what: texts})[what].tolist()
        for (line, name), text, value in zip(cells, texts, values, strict=True):
            rows[line][name] = text if "%" in text else repr(value)
