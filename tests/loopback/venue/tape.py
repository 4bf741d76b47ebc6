"""One contract's terms, and as much of its history as the venue's clock has reached."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kestrel.domain.market import Candles, History, Series, to_decimal
from kestrel.domain.times import DAY, HOUR, MINUTE, parse_time

FUNDING_INTERVAL = 8 * HOUR


@dataclass(frozen=True)
class Terms:
    """Quantities are in the base coin. Only OKX counts in `contract_size`s."""

    tick: Decimal = Decimal("0.001")
    lot: Decimal = Decimal("0.001")
    contract_size: Decimal = Decimal("0.1")
    min_quantity: Decimal = Decimal(0)
    """One lot, where this is less."""
    min_notional: Decimal = Decimal(5)
    max_market: Decimal = Decimal(10**9)
    max_limit: Decimal = Decimal(10**10)
    max_leverage: int = 50
    spread_pct: Decimal = Decimal("0.02")
    slippage_pct: Decimal = Decimal(0)
    fee_pct: Decimal = Decimal("0.05")
    dust_closes: bool = True
    """Whether reduce-only orders are exempt from `min_notional`."""

    def __post_init__(self):
        for name, value in vars(self).items():
            if name not in ("max_leverage", "dust_closes"):
                object.__setattr__(self, name, Decimal(str(value)))

    @property
    def least(self):
        return max(self.min_quantity, self.lot)

    @classmethod
    def suiting(cls, price):
        digits = math.floor(math.log10(price))
        lot = Decimal(10) ** (-digits - 1)
        return cls(tick=Decimal(10) ** (digits - 5), lot=lot, contract_size=lot * 100)

    @classmethod
    def nominal(cls, paper):
        """The terms on which the paper broker trades candle files."""
        names = ("tick", "lot", "min_notional", "spread_pct", "slippage_pct", "fee_pct")
        return cls(**{name: getattr(paper, name) for name in names})


class Bar(NamedTuple):
    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float


def steady(symbol, price, bars=8, timeframe=15 * MINUTE, funding=0.0001):
    """A history in which nothing happens, for tests that set prices themselves.

    Funding goes on for a week after its candles end.
    """
    end = parse_time("2025-01-01T01:00:00Z")
    time = end - timeframe * np.arange(bars, 0, -1, dtype=np.int64)
    flat = np.full(bars, float(price))
    first = time[0] // FUNDING_INTERVAL * FUNDING_INTERVAL
    settled = np.arange(first, end + 7 * DAY, FUNDING_INTERVAL, dtype=np.int64)
    candles = Candles(timeframe, time, flat, flat, flat, flat, np.full(bars, 1000.0))
    return History(symbol, candles, Series(settled, np.full(len(settled), funding)))


class Tape:
    def __init__(self, history, terms, now):
        self.symbol, self.candles, self.funding = history.symbol, history.candles, history.funding
        self.base = self.symbol.removesuffix("USDT")
        self.closed = self.candles.closed_by(now)
        first = self.candles.open.item(0)
        self.price = to_decimal(self.candles.close.item(self.closed - 1) if self.closed else first)
        self.mark = self.price
        self.terms = terms or Terms.suiting(self.price)
        self.listed = self.candles.time.item(0)
        self.delists = None
        """When the venue has said that the contract will end."""
        self.asset = "crypto"
        """Or stock, commodity or forex."""
        self.barred = None
        """The code with which orders that do not reduce a position are refused."""
        self.trading = True
        self.shown = True
        """Whether the list of contracts still has it."""
        self.lag = 0
        """How many of the newest candles are withheld. The unfinished one is the first."""
        self.missing = set()
        """Open times of candles that are withheld."""
        self.open_interest = None
        """An hourly Series, else it is made up from the time."""
        self.ratios = {False: lambda time: 1.5, True: lambda time: 1.0}
        """Longs to each short at an hour: of all accounts, and (True) of the top traders."""
        self.takers = lambda time: (600, 400)
        """Bought and sold in the hour that starts then."""

    def touch(self, sign, price=None):
        """The ask for a buyer and the bid for a seller."""
        price = self.price if price is None else price
        return self.on_tick(price * (1 + sign * self.terms.spread_pct / 200), sign)

    def on_tick(self, price, sign):
        steps = (price / self.terms.tick).to_integral(ROUND_CEILING if sign > 0 else ROUND_FLOOR)
        return steps * self.terms.tick

    def bars(self, now, timeframe, since=None, until=None, limit=500, oldest=False):
        """Those that open from `since` to `until`, oldest first; None for a timeframe not held."""
        own = self.candles.timeframe
        if timeframe % own:
            return None
        times, ratio = self.candles.time, timeframe // own
        end = max(0, int(times.searchsorted(now - self.lag * own, "right")))
        if until is not None:
            end = min(end, int(times.searchsorted((until // timeframe + 1) * timeframe)))
        begin = int(times.searchsorted(-(-(since or 0) // timeframe) * timeframe))
        reach = (limit + 1) * ratio
        rows = range(begin, end)[:reach] if oldest else range(begin, end)[-reach:]
        bars = [bar for bar in self._bars(rows) if bar.time not in self.missing]
        if ratio > 1:
            spans = groupby(bars, lambda bar: bar.time // timeframe * timeframe)
            bars = [_joined(time, list(parts)) for time, parts in spans]
        return bars[:limit] if oldest else bars[-limit:]

    def _bars(self, rows):
        c, price = self.candles, float(self.price)
        columns = c.time, c.open, c.high, c.low, c.close, c.volume
        values = zip(*(column[rows.start : rows.stop].tolist() for column in columns), strict=True)
        bars = list(map(Bar._make, values))
        for at in range(max(0, self.closed - rows.start), len(bars)):
            time, opened, *_ = bars[at]
            bars[at] = Bar(time, opened, max(opened, price), min(opened, price), price, 0.0)
        return bars

    def day(self):
        """The last 24 hours as one bar."""
        first = max(0, self.closed - DAY // self.candles.timeframe)
        bars = self._bars(range(first, max(1, self.closed)))
        return _joined(bars[0].time, bars)

    def settlements(self, since, until):
        """Funding rates by time, both ends included."""
        time, rate = self.funding.time, self.funding.value
        rows = slice(time.searchsorted(since), time.searchsorted(until, "right"))
        return list(zip(time[rows].tolist(), rate[rows].tolist(), strict=True))

    def rate(self, now):
        row = int(self.funding.time.searchsorted(now, "right"))
        return self.funding.value.item(row - 1) if row else 0.0

    def interest(self, since, until):
        """Open interest by the hour, both ends included."""
        if (series := self.open_interest) is not None:
            pairs = zip(series.time.tolist(), series.value.tolist(), strict=True)
            return [(time, value) for time, value in pairs if since <= time <= until]
        return [(at, round(1e6 + 5e4 * math.sin(at / DAY))) for at in self.hours(since, until)]

    def hours(self, since, until):
        """Those that statistics are kept for, both ends included."""
        return range(-(-max(since, self.listed, until - 30 * DAY) // HOUR) * HOUR, until + 1, HOUR)

    def interest_now(self, now):
        return (self.interest(now - DAY, now) or [(now, 0)])[-1][1]


def next_funding(now):
    return (now // FUNDING_INTERVAL + 1) * FUNDING_INTERVAL


def _joined(time, bars):
    high, low = max(bar.high for bar in bars), min(bar.low for bar in bars)
    return Bar(time, bars[0].open, high, low, bars[-1].close, sum(bar.volume for bar in bars))
