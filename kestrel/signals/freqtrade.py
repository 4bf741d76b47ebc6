"""Reads a freqtrade backtest as the signals that its webhook would have sent.

Only its JSON is read, as a pickle can run code.
"""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, ValidationError

from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, History
from kestrel.domain.signal import (
    OutsideSignal,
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
_WIDEST_STOP_PCT = 45
"""Clear of liquidation with no leverage. A strategy writes "no stop-loss" as -0.99."""
_NEAR = 0.999


class _Trade(BaseModel, defer_build=True):
    pair: str
    is_short: bool = False
    leverage: Annotated[FiniteFloat, Field(gt=0)] = 1
    open_timestamp: int
    close_timestamp: int
    open_rate: FiniteFloat = 0
    close_rate: Annotated[FiniteFloat, Field(gt=0)]
    initial_stop_loss_abs: FiniteFloat | None = None
    exit_reason: str = Field(validation_alias=AliasChoices("exit_reason", "sell_reason"))
    profit_ratio: FiniteFloat
    profit_abs: FiniteFloat


class _Strategy(BaseModel, defer_build=True):
    trades: list[_Trade]
    timeframe: str
    timeframe_detail: str | None = None
    stoploss: Annotated[FiniteFloat, Field(lt=0)]
    profit_total: float


class _Backtest(BaseModel, defer_build=True):
    strategy: dict[str, _Strategy]


def read_backtest(path: Path, histories: Sequence[History]) -> SignalFile:
    try:
        backtest = _Backtest.model_validate_json(_backtest_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        where = one_line("".join(f"{key}: " for key in first["loc"]))[:100]
        raise InputError(
            f"{path} is not the result of a freqtrade backtest ({where}{first['msg']}): give the "
            "zip in user_data/backtest_results, or name a file of signals .csv or .jsonl"
        ) from None
    signals: list[OutsideSignal] = []
    remarks, candles = [], {history.symbol: history.candles for history in histories}
    for name, strategy in backtest.strategy.items():
        for number, trade in enumerate(strategy.trades, 1):
            try:
                signals += _sent(name, number, strategy, trade, candles)
            except (SignalRefusedError, InputError) as error:
                raise InputError(f"{path}, trade {number}: {error}") from None
        remarks.append(
            f"freqtrade's own backtest of {one_line(name)} made {strategy.profit_total:+.2%} over "
            f"{counted(len(strategy.trades), 'trade')}, with its own stakes."
        )
    plans = {name: _plan(strategy) for name, strategy in backtest.strategy.items()}
    return SignalFile(signals, remarks, plans)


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


def _plan(strategy: _Strategy) -> dict[str, str]:
    """Its widest stop-loss. Every other exit comes as a close, so it needs no take-profit."""
    leverage = min((trade.leverage for trade in strategy.trades), default=1)
    stop_pct = min(-100 * strategy.stoploss / leverage, _WIDEST_STOP_PCT)
    return {"stop_pct": f"{stop_pct:.6g}", "target": "none"}


def _sent(
    name: str, number: int, strategy: _Strategy, trade: _Trade, candles: Mapping[str, Candles]
) -> tuple[OutsideSignal, OutsideSignal]:
    """The trade's entry and close. `open_rate` is no signal's price, as later fills move it."""
    side, both = (
        "short" if trade.is_short else "long",
        {"strategy": name, "symbol": trade.pair, "id": number},
    )
    stop = max(trade.initial_stop_loss_abs or 0, 0) or None
    entry = read_signal(both | {"action": side, "time": trade.open_timestamp, "stop": stop})
    # freqtrade dates an exit by its candle's open. To close then would be to see the stop coming.
    span = parse_span(strategy.timeframe_detail or strategy.timeframe)
    closed = trade.close_timestamp + span * (trade.exit_reason in _WITHIN_A_CANDLE)
    time = max(closed, trade.open_timestamp + 1)
    close = read_signal(both | {"action": "close", "side": side, "time": time})
    if own := candles.get(close.symbol):
        # A price that these candles never saw is another market's, and the close goes at theirs.
        around = own[max(0, own.closed_by(closed - span) - 1) : own.closed_by(closed) + 1]
        if around.low.min() * _NEAR <= trade.close_rate <= around.high.max() / _NEAR:
            close = replace(close, fill=trade.close_rate)
    prices = trade.open_rate or trade.close_rate, trade.close_rate
    gain = trade.profit_ratio / trade.leverage
    made = OwnTrade(trade.open_timestamp, time, *prices, gain, trade.profit_abs)
    return replace(entry, trade=made), close


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        most = MAX_FILE_BYTES // 1_000_000
        raise InputError(f"{path} holds more than {most} MB: replay a shorter period at a time")
