"""One file as candles or as a series. Gaps and duplicates are counted, and nothing is filled in."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kestrel.domain.context import coin_of
from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, Floats, Series, Times
from kestrel.domain.symbols import read_pair
from kestrel.domain.times import HOUR, MINUTE, iso, span_text
from kestrel.market.files.columns import read_numbers, read_times
from kestrel.market.files.formats import read_table
from kestrel.market.files.names import pair_in
from kestrel.market.files.table import Column, NoDataError, Table

_TIME = (
    *("timestamp", "opentime", "unix", "unixtimestamp", "ts", "t", "starttime", "datetime"),
    *("calctime", "fundingtime", "fundingratetimestamp", "createtime"),
    *("date", "time", "时间", "日期"),
)
# What pandas and yfinance call an index that has no name.
_INDEX = ("", "index", "unnamed0", "indexlevel0", "price")
_PRICES = {
    "open": ("open", "openprice", "o", "开盘", "开盘价"),
    "high": ("high", "highprice", "h", "最高", "最高价"),
    "low": ("low", "lowprice", "l", "最低", "最低价"),
    "close": ("close", "closeprice", "c", "收盘", "收盘价"),
}
_VOLUME = ("volume", "vol", "v", "basevolume", "成交量")
_TICK_VOLUME = ("tickvol", "tickvolume")
_SYMBOL = ("symbol", "pair", "ticker", "instrumentname", "instrument", "instid", "coin", "s")
# freqtrade keeps the rate in a candle's open.
_RATE = ("rate", "fundingrate", "lastfundingrate", "资金费率", "open")
_LARGEST_RATE = 0.1
_LARGEST_USUAL_RATE = 0.003
"""For 8 hours. The usual 0.01% is over this where it is written as 0.01."""


@dataclass(frozen=True, slots=True)
class CandleFile:
    candles: Candles
    """One for each time. Its timeframe is 0 where there is only one time."""
    rows: int
    has_volume: bool
    outside_range: int
    """How many rows have an open or a close beyond their own high or low."""

    @property
    def duplicates(self) -> int:
        return self.rows - len(self.candles)


def missing_candles(candles: Candles) -> int:
    if not candles.timeframe:
        return 0
    return int(candles.time[-1] - candles.time[0]) // candles.timeframe + 1 - len(candles)


def read_candles(path: Path) -> CandleFile:
    table = _one_symbols_table(path)
    columns = _candle_columns(table)
    times, values = read_times(table, _time_column(table)), read_numbers(table, columns)
    open_, high, low, close = (values[name] for name in _PRICES)
    # MetaTrader leaves the real volume at zero for most brokers.
    volumes = (values[name] for name in ("volume", "tick volume") if name in values)
    volume = next((column for column in volumes if column.any()), np.zeros(len(times)))
    for wrong, cause in (
        (high < low, "the high is below the low: fix the row, or the columns' names"),
        (np.minimum(np.minimum(open_, close), low) <= 0, "a price is not above zero"),
        (volume < 0, "the volume is negative"),
    ):
        if wrong.any():
            raise table.error(int(wrong.argmax()), cause)
    require_one_market(table.source, times, close)
    time, rows = finished_rows(times, open_, volume)
    kept = (column[rows] for column in (open_, high, low, close, volume))
    outside = (np.maximum(open_, close) > high) | (np.minimum(open_, close) < low)
    candles = Candles(_timeframe(table, time, rows), time, *kept)
    return CandleFile(candles, len(times), bool(volume.any()), int(outside.sum()))


def finished_rows(times: Times, opens: Floats, volume: Floats) -> tuple[Times, Times]:
    """Each time once, with its first row, unless that candle was saved again with more volume."""
    time, first = np.unique(times, return_index=True)
    if len(time) == len(times):
        return time, first
    order = np.lexsort((-volume, times))
    fullest = order[times[order].searchsorted(time)]
    return time, np.where(opens[fullest] == opens[first], fullest, first)


def require_one_market(source: str, times: Times, closes: Floats) -> None:
    """Refuse candles that keep giving one time two prices. A few are an unfinished candle."""
    order = times.argsort(kind="stable")
    clash = (np.diff(times[order]) == 0) & (np.abs(np.diff(np.log(closes[order]))) > 0.01)
    if clash.sum() > max(2, len(times) // 1000):
        raise InputError(
            f"{source}: {clash.sum():,} times have two prices, as if of several symbols: "
            "give each symbol a file of its own, named as BTCUSDT-15m.csv is"
        )


def read_series(path: Path, *names: str) -> Series:
    """Times, at whole minutes, with the first column that has one of these names."""
    return _series(_one_symbols_table(path), names)[0]


def read_rates(path: Path) -> Series:
    """Funding rates as fractions. Percentages that have no % sign are refused."""
    rates, has_sign = _series(_one_symbols_table(path), _RATE)
    interval = np.median(np.diff(rates.time)) if rates.time[1:].any() else 8 * HOUR
    usual = np.quantile(rates.value, 0.75, method="lower") * 8 * HOUR / min(interval, 8 * HOUR)
    fix = "write 0.01% as 0.0001, or put a % sign in the heading"
    if np.abs(rates.value).max() > _LARGEST_RATE:
        raise InputError(f"{path} has a rate over 10%: {fix}")
    if usual > _LARGEST_USUAL_RATE and not has_sign:
        raise InputError(f"{path}: its rates look like percentages: {fix}")
    return rates


def _series(table: Table, names: tuple[str, ...]) -> tuple[Series, bool]:
    """The series, and whether it was written with a % sign."""
    if not table.names and len(table.columns) < 2:
        raise table.error(0, f"a row needs a time and a {names[0]}")
    column = table.require(names[0], *names) if table.names else table.columns[1]
    values: Floats = read_numbers(table, {names[0]: column})[names[0]]
    in_heading, in_cells = "%" in table.heading(column), "%" in str(column[0])
    if in_heading and not in_cells:
        values = values / 100
    times = read_times(table, _time_column(table))
    _, firsts, each = np.unique(times, return_index=True, return_inverse=True)
    for row in (values != values[firsts][each]).nonzero()[0][:1]:
        cause = "an earlier row gives this time another value, as if of several symbols"
        raise table.error(row, f"{cause}: keep one")
    time, rows = np.unique(times // MINUTE, return_index=True)
    return Series(time * MINUTE, values[rows]), in_heading or in_cells


def _one_symbols_table(path: Path) -> Table:
    table = read_table(path)
    if table.is_trade_list:
        raise NoDataError(f"{path} is a list of trades")
    column = table.find(*_SYMBOL)
    pairs = set() if column is None else set(map(read_pair, set(map(str, column))))
    if len(pairs) > 1:
        raise InputError(f"{path} holds several symbols: give each a file of its own")
    named, held = pair_in(path), next(iter(pairs), None)
    if named and held and held.quote and coin_of(named.base) != coin_of(held.base):
        raise InputError(f"{path} holds {held.symbol}, and is named for {named.symbol}: rename it")
    # MetaTrader 4 writes no header, and the date and the time apart.
    if not table.names and table.columns[1:] and ":" in str(table.columns[1][0]):
        times = list(map("{} {}".format, *table.columns[:2]))
        return replace(table, columns=[times, *table.columns[2:]])
    return table


def _time_column(table: Table) -> Column:
    if not table.names:
        return table.columns[0]
    date, clock = table.find("date"), table.find("time")
    if date is not None and clock is not None and len(str(clock[0])) <= len("12:00:00 PM"):
        if ":" in str(clock[0]):
            return [f"{day} {time}" for day, time in zip(date, clock, strict=True)]
        return clock
    indexes = [at for at, name in enumerate(table.names) if name in _INDEX]
    # A file that was loaded and saved again has row numbers before its old index.
    if table.find(*_TIME) is None and indexes:
        return table.columns[1 if indexes[:2] == [0, 1] else indexes[0]]
    return table.require("time", *_TIME)


def _candle_columns(table: Table) -> dict[str, Column]:
    if not table.names:
        if len(table.columns) < 5:
            raise table.error(0, "without a header, a row needs time, open, high, low and close")
        return dict(zip((*_PRICES, "volume"), table.columns[1:], strict=False))
    ranges = (table.find(*_PRICES[name]) for name in ("open", "high", "low"))
    if all(column is None for column in ranges) and {"price", "close"}.intersection(table.names):
        raise InputError(
            f"{table.source} has prices only, and a candle needs its open, high, low and close: "
            "`kestrel data fetch` gets those from an exchange"
        )
    columns = {name: table.require(name, *names) for name, names in _PRICES.items()}
    # CryptoDataDownload has `Volume BTC`, then `Volume USDT`.
    named = (n for n in table.names if n.startswith("volume") and n != "volumema")
    volumes = {"volume": table.find(*_VOLUME, *named), "tick volume": table.find(*_TICK_VOLUME)}
    return columns | {name: column for name, column in volumes.items() if column is not None}


def _timeframe(table: Table, time: Times, rows: Times) -> int:
    if len(time) < 2:
        return 0
    steps, counts = np.unique(np.diff(time), return_counts=True)
    timeframe = int(steps[counts.argmax()])
    for at in (np.diff(time) % timeframe).nonzero()[0][:1]:
        raise table.error(
            rows[at + 1],
            f"{iso(time.item(at + 1))} is out of step with the file's {span_text(timeframe)} "
            "candles: fix or remove the row",
        )
    return timeframe
