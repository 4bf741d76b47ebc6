"""Signals for a replay, from a file of them or a backtest. A bad row is an InputError."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.domain.market import History
from kestrel.domain.setup import Side
from kestrel.domain.signal import (
    OutsideSignal,
    SignalFile,
    SignalRefusal,
    SignalRefusedError,
)
from kestrel.domain.text import counted
from kestrel.market.files.columns import dates_alone, read_numbers, read_times
from kestrel.market.files.formats import read_records
from kestrel.market.files.table import Table
from kestrel.signals.freqtrade import check_size, read_backtest
from kestrel.signals.messages import KEYS, named_fields, signal_of
from kestrel.signals.tradingview import HEADINGS, read_trade_list

_COLUMNS = dict.fromkeys(("time", "symbol", "action", "strategy", *KEYS, *HEADINGS))


def read_signal_file(path: Path, histories: Sequence[History] = ()) -> SignalFile:
    """The file's signals in order. TradingView's list needs `histories`, to place its times."""
    if not path.is_file():
        raise InputError(f"{path} is not a file: --signals takes .csv, .jsonl or freqtrade's .zip")
    check_size(path, path.stat().st_size)
    found = SignalFile(())
    if path.suffix.lower() in (".zip", ".json"):
        found = read_backtest(path, histories)
    elif table := read_records(path, *_COLUMNS):
        found = read_trade_list(path, table, histories) if table.is_trade_list else _rows(table)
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


def _rows(table: Table) -> SignalFile:
    path, rows = table.source, {}
    for line, row in table.rows().items():
        try:
            rows[line] = named_fields(row)
        except SignalRefusedError as error:
            raise InputError(f"{path}:{line}: {error}") from None
        if "time" not in rows[line]:
            raise InputError(f"{path}:{line}: `time` is missing")
    _normalise(table, rows)
    signals = []
    for line, fields in rows.items():
        try:
            signals.append(signal_of(fields))
        except SignalRefusedError as error:
            if error.reason is not SignalRefusal.RESIZE:
                raise InputError(f"{path}:{line}: {error}") from None
    resizes = len(rows) - len(signals)
    skipped = (
        f"Left out: {counted(resizes, 'signal')} that only added to a position or trimmed one."
    )
    return SignalFile(signals, [skipped] if resizes else [])


def _normalise(table: Table, rows: Mapping[int, dict[str, str]]) -> None:
    """Columns are read whole, as one cell may tell how another writes its date or its decimals."""
    times = [fields["time"] for fields in rows.values()]
    for fields, time in zip(rows.values(), read_times(table, times).tolist(), strict=True):
        fields["time"] = str(time)
    for row in dates_alone(times).nonzero()[0][:1]:
        raise table.error(row, f"{times[row]!r} has no time of day: write when the signal fired")
    numbers = ("stop", "target", "score")
    if cells := [(line, name) for line in rows for name in numbers if name in rows[line]]:
        table = replace(table, lines=[line for line, _ in cells])
        texts = [rows[line][name] for line, name in cells]
        what = "stop, target or score"
        values = read_numbers(table, {what: texts})[what].tolist()
        for (line, name), text, value in zip(cells, texts, values, strict=True):
            rows[line][name] = text if "%" in text else repr(value)
