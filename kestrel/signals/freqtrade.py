"""Reads a freqtrade backtest as signals. Only its JSON is read, as a pickle can run code."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from kestrel.domain.errors import InputError
from kestrel.domain.signal import (
    OwnTrade,
    SignalFile,
    SignalRefusedError,
)
from kestrel.domain.text import counted, one_line
from kestrel.domain.times import parse_span
from kestrel.signals.messages import read_signal

MAX_FILE_BYTES = 200_000_000
"""Of the file, and of a backtest's JSON once it is unpacked."""

_WITHIN_A_CANDLE = ("roi", "stop_loss", "trailing_stop_loss", "stoploss_on_exchange", "liquidation")
# freqtrade's strategies write "none" as a stoploss of -0.99, or a minimal_roi of 100.
_NO_EXIT = 0.5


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


def read_backtest(path: Path) -> SignalFile:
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
            check_size(path, result.file_size)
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


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        most = MAX_FILE_BYTES // 1_000_000
        raise InputError(f"{path} holds more than {most} MB: replay a shorter period at a time")
