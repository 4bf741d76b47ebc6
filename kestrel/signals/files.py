"""Signals for a replay: a CSV or JSON Lines file, or a freqtrade backtest.

A bad row is an InputError. Of a backtest's zip only the JSON is read, as a pickle can run code.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from kestrel.domain.errors import InputError
from kestrel.domain.setup import Side
from kestrel.domain.signal import OutsideSignal, SignalRefusal, SignalRefusedError
from kestrel.domain.text import counted, one_line
from kestrel.domain.times import parse_span
from kestrel.market.files.columns import read_numbers, read_times
from kestrel.market.files.formats import read_records
from kestrel.market.files.table import Table
from kestrel.signals.messages import KEYS, named_fields, read_signal

MAX_FILE_BYTES = 200_000_000
"""Of the file, and of a backtest's JSON once it is unpacked."""

_WITHIN_A_CANDLE = ("roi", "stop_loss", "trailing_stop_loss", "stoploss_on_exchange", "liquidation")
# freqtrade's strategies write "none" as a stoploss of -0.99, or a minimal_roi of 100.
_NO_EXIT = 0.5


@dataclass(frozen=True, slots=True)
class OwnTrade:
    """A trade as the strategy's own backtest had it."""

    gain: float
    """As a share of the position, so without leverage. After fees and funding."""
    profit: float


@dataclass(frozen=True, slots=True)
class SignalFile:
    signals: Sequence[OutsideSignal]
    """In the order of time."""
    remarks: Sequence[str] = ()
    own_trades: Mapping[str, Mapping[str, OwnTrade]] = field(default_factory=dict)
    """By strategy, and by the id of the entry's signal."""


def read_signal_file(path: Path) -> SignalFile:
    if not path.is_file():
        raise InputError(f"{path} is not a file: --signals takes .csv, .jsonl or freqtrade's .zip")
    _check_size(path, path.stat().st_size)
    found = _backtest(path) if path.suffix.lower() in (".zip", ".json") else _rows(path)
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


class _Trade(BaseModel, defer_build=True):
    pair: str
    is_short: bool = False
    leverage: Annotated[FiniteFloat, Field(gt=0)] = 1
    open_timestamp: int
    close_timestamp: int
    open_rate: Annotated[FiniteFloat, Field(gt=0)]
    initial_stop_loss_abs: float | None = None
    exit_reason: str
    profit_ratio: FiniteFloat
    profit_abs: FiniteFloat


class _Strategy(BaseModel, defer_build=True):
    trades: list[_Trade]
    timeframe: str
    timeframe_detail: str | None = None
    minimal_roi: dict[str, float] = {}
    profit_total: float


class _Backtest(BaseModel, defer_build=True):
    strategy: dict[str, _Strategy]


def _backtest(path: Path) -> SignalFile:
    try:
        backtest = _Backtest.model_validate_json(_backtest_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        where = one_line("".join(f"{key}: " for key in first["loc"]))[:100]
        raise InputError(
            f"{path} is not the result of a freqtrade backtest ({where}{first['msg']}): give the "
            "zip in user_data/backtest_results, or name a file of signals .csv or .jsonl"
        ) from None
    signals, remarks, own = [], [], {}
    for name, strategy in backtest.strategy.items():
        own[name] = {
            str(number): OwnTrade(trade.profit_ratio / trade.leverage, trade.profit_abs)
            for number, trade in enumerate(strategy.trades, 1)
        }
        for number, trade in enumerate(strategy.trades, 1):
            try:
                sent = _messages(strategy, trade)
                signals += [read_signal(one | {"strategy": name, "id": number}) for one in sent]
            except (SignalRefusedError, InputError) as error:
                raise InputError(f"{path}, trade {number}: {error}") from None
        remarks.append(
            f"freqtrade's own backtest of {one_line(name)} made {strategy.profit_total:+.2%} over "
            f"{counted(len(strategy.trades), 'trade')}, with its own stakes and no time limit."
        )
    return SignalFile(signals, remarks, own)


def _backtest_json(path: Path) -> bytes:
    if path.suffix.lower() == ".json":
        return path.read_bytes()
    try:
        with zipfile.ZipFile(path) as archive:
            # The others add to its name: _config.json, and the strategy's parameters.
            members = [each for each in archive.infolist() if each.filename.endswith(".json")]
            if not members:
                raise InputError(f"{path} holds no .json, so it is no freqtrade backtest")
            result = min(members, key=lambda member: len(member.filename))
            _check_size(path, result.file_size)
            if result.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{path} is not packed as freqtrade packs it: give its .json")
            with archive.open(result) as member:
                return member.read(MAX_FILE_BYTES)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error})") from None


def _messages(strategy: _Strategy, trade: _Trade) -> Iterator[dict[str, Any]]:
    side, sign = ("short", -1) if trade.is_short else ("long", 1)
    entry = {"symbol": trade.pair, "action": side, "time": trade.open_timestamp}
    stop, roi = trade.initial_stop_loss_abs, strategy.minimal_roi.get("0", 0) / trade.leverage
    if stop and abs(stop / trade.open_rate - 1) < _NO_EXIT / trade.leverage:
        entry["stop"] = stop
    if 0 < roi < _NO_EXIT:
        entry["target"] = f"{trade.open_rate * (1 + sign * roi):.8g}"
    yield entry
    # freqtrade dates an exit by its candle's open. To close then would be to see the stop coming.
    closed = trade.close_timestamp
    if trade.exit_reason in _WITHIN_A_CANDLE:
        closed += parse_span(strategy.timeframe_detail or strategy.timeframe)
    closed = max(closed, trade.open_timestamp + 1)
    yield {"symbol": trade.pair, "action": "close", "side": side, "time": closed}


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        most = MAX_FILE_BYTES // 1_000_000
        raise InputError(f"{path} holds more than {most} MB: replay a shorter period at a time")
