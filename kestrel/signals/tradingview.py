"""Reads TradingView's "List of trades" as signals.

The list has no symbol, and its times are the opens of bars in the chart's time zone. The file's
name gives the first, and the candles' prices the second. What they cannot settle is an InputError.
"""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, Floats, History, Times
from kestrel.domain.setup import Side
from kestrel.domain.signal import OutsideSignal, SignalAction, SignalFile
from kestrel.domain.times import DAY, SECOND
from kestrel.market.files.columns import named_zone, read_numbers, read_times
from kestrel.market.files.names import VENDOR, pair_in
from kestrel.market.files.table import Table

_TIME = ("dateandtime", "datetime", "日期时间", "日期和时间")
HEADINGS = ("trade", "tradenumber", "交易", "type", "类型", *_TIME)
_TYPES = {
    **dict.fromkeys(("entry long", "多头进场"), (Side.LONG, 1)),
    **dict.fromkeys(("exit long", "多头出场"), (Side.LONG, -1)),
    **dict.fromkeys(("entry short", "空头进场"), (Side.SHORT, 1)),
    **dict.fromkeys(("exit short", "空头出场"), (Side.SHORT, -1)),
}
"""Each row's side, and whether it opens a lot or closes one."""
_SAME_PRICE = 0.0005
"""How far two exchanges' opens may differ."""
_SAMPLE = 200
_LEAST_SHARE, _LEAST_NEAR, _LEAST_EXACT = 1 / 3, 8, 2
"""Of fills at opens, to confirm a zone. A few are near an open by chance, in some zone."""


def read_trade_list(path: Path, table: Table, histories: Sequence[History]) -> SignalFile:
    """A position is entered with its first lot and closed with its last."""
    pair = pair_in(Path(re.split(r"_(?=[A-Z]+_)", path.name)[-1])) or pair_in(path)
    candles = next((h.candles for h in histories if pair and h.symbol == pair.symbol), None)
    if pair is None or candles is None:
        raise InputError(
            f"{path}: no candles have the symbol in this name: call it, say, "
            f"Mine_BINANCE_{histories[0].symbol}.P.csv"
        )
    table = _without_open_exits(table)
    heading = next((name for name in table.names if name.startswith(("price", "价格"))), "price")
    cells = {"price": table.require("price", heading), "trade": table.require("trade", *HEADINGS)}
    prices, numbers = read_numbers(table, cells).values()
    bars = read_times(table, table.require("time", *_TIME))
    if named_zone(table) is None:
        bars = _in_utc(bars, _charts_zone(table, bars, prices, candles))
    # A fill away from its bar's open came within the bar, and is known only at its end.
    bar = max(math.gcd(DAY, *bars.tolist()), candles.timeframe)
    known = np.where(_at_opens(bars, prices, candles), bars, bars + bar).tolist()
    fills = zip(bars, numbers, _types(table), known, strict=True)
    signals, lots, last = list[OutsideSignal](), set[float](), 0
    for _, number, (side, step), time in sorted(fills, key=lambda fill: (*fill[:2], -fill[2][1])):
        was_open, lots = bool(lots), lots | {number} if step > 0 else lots - {number}
        if bool(lots) != was_open:
            action, closes = (SignalAction(side), None) if lots else (SignalAction.CLOSE, side)
            last = max(time, last + was_open)
            signals.append(OutsideSignal(_strategy(path), pair.symbol, action, last, closes=closes))
    return SignalFile(signals)


def _strategy(path: Path) -> str:
    """The strategy's name: what stands before the exchange or the pair in the file's name."""
    name = []
    for word in re.findall(r"[^\W_]+", path.stem):
        if VENDOR.fullmatch(word.upper()) or pair_in(Path(word)):
            break
        name.append(word)
    return "_".join(name)[:60].rstrip("_") or "tradingview"


def _without_open_exits(table: Table) -> Table:
    """The table without the row that stands in for the exit of a trade that is still open."""
    kinds, times = _types(table), table.require("time", *_TIME)
    labels = table.find("signal", "信号") or times
    return table.where(
        step > 0 or (any(map(str.isdigit, time)) and label.lower() != "open")
        for (_, step), time, label in zip(kinds, times, labels, strict=True)
    )


def _types(table: Table) -> Iterator[tuple[Side, int]]:
    for row, cell in enumerate(table.require("type", "type", "类型")):
        if cell.lower() not in _TYPES:
            raise table.error(row, f"{cell[:40]!r} is no entry or exit: export the list in English")
        yield _TYPES[cell.lower()]


def _charts_zone(table: Table, bars: Times, prices: Floats, candles: Candles) -> tzinfo:
    """The zone in which most fills are at their candle's open, if no other comes near it."""
    rows = ((bars > candles.time[0] - DAY) & (bars < candles.time[-1] + DAY)).nonzero()[0]
    rows = rows[:: len(rows) // _SAMPLE + 1]
    zones = (UTC, *map(ZoneInfo, sorted(available_timezones())))
    times = {zone: _in_utc(bars[rows], zone) for zone in zones}
    hits = {zone: _at_opens(times[zone], prices[rows], candles) for zone in zones}
    best = max(zones, key=lambda zone: hits[zone].sum())
    rivals = (hits[zone] for zone in zones if (times[zone] != times[best]).mean() > 0.1)
    is_alone = all((hits[best] & ~each).sum() > 2 * (each & ~hits[best]).sum() for each in rivals)
    exact = _at_opens(times[best], prices[rows], candles, 0).sum() >= _LEAST_EXACT
    enough = hits[best].sum() >= max(_LEAST_SHARE * len(rows), 0 if exact else _LEAST_NEAR)
    if not (enough and is_alone):
        raise InputError(
            f"{table.source}: its times are in the chart's time zone, and its prices do not show "
            "which: name it in the heading, as in `Date and time (UTC+8)` or `Date and time (UTC)`"
        )
    return best


def _in_utc(times: Times, zone: tzinfo) -> Times:
    clocks = (datetime.fromtimestamp(time / SECOND, UTC) for time in times.tolist())
    return np.array([clock.replace(tzinfo=zone).timestamp() * SECOND for clock in clocks], np.int64)


def _at_opens(
    times: Times, prices: Floats, candles: Candles, within: float = _SAME_PRICE
) -> NDArray[np.bool_]:
    rows = candles.time.searchsorted(times).clip(max=len(candles) - 1)
    near = np.abs(prices / candles.open[rows] - 1) <= within
    return np.asarray(near & (candles.time[rows] == times))
