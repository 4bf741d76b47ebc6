"""What a market shows: candles, funding, quotes and the terms of a contract."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np
from numpy.typing import NDArray

from kestrel.domain.fields import plain
from kestrel.domain.text import amount
from kestrel.domain.times import DAY, HOUR

Floats = NDArray[np.float64]
Times = NDArray[np.int64]
LONG_CANDLES = (HOUR, 4 * HOUR, DAY)
"""The lengths that every exchange has, aligned to UTC."""


def to_decimal(number: float) -> Decimal:
    """The decimal that a float was read from, without its binary noise."""
    return Decimal(repr(float(number)))


def to_step(number: Decimal, step: Decimal, up: bool) -> Decimal:
    """A whole number of ticks or lots."""
    return plain((number / step).to_integral_value(ROUND_CEILING if up else ROUND_FLOOR) * step)


def price_text(price: Decimal | None, instrument: "Instrument | None") -> str:
    """The price as people read it, on the nearest tick."""
    if price and instrument:
        price = round(price / instrument.tick) * instrument.tick
    return amount(price)


@dataclass(frozen=True, slots=True, eq=False)
class Candles:
    """Closed candles, oldest first, one an open time. Gaps stay gaps."""

    timeframe: int
    time: Times
    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats
    settled: tuple[int, ...] = field(default=(), kw_only=True)
    """When the contract stopped trading, as at a delisting. A file may run on past that."""
    _unbroken_from: int | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        time = self.time
        unbroken = len(time) and time[-1] - time[0] == (len(time) - 1) * self.timeframe > 0
        object.__setattr__(self, "_unbroken_from", time.item(0) if unbroken else None)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice) -> "Candles":
        columns = (c[rows] for c in (self.open, self.high, self.low, self.close, self.volume))
        return Candles(self.timeframe, self.time[rows], *columns, settled=self.settled)

    def closed_by(self, time: int) -> int:
        """How many of the candles had closed by `time`."""
        if self._unbroken_from is None:
            return int(self.time.searchsorted(time - self.timeframe, "right"))
        closed, count = (time - self._unbroken_from) // self.timeframe, len(self.time)
        return 0 if closed < 0 else closed if closed < count else count

    def closed_by_each(self, times: Times) -> Times:
        if self._unbroken_from is None:
            return self.time.searchsorted(times - self.timeframe, "right")
        closed = (times - self._unbroken_from) // self.timeframe
        return np.minimum(np.maximum(closed, 0), len(self.time))


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    """Values at rising times, such as funding rates at their settlements."""

    time: Times = field(default_factory=lambda: np.empty(0, np.int64))
    value: Floats = field(default_factory=lambda: np.empty(0))


def joined(*parts: Candles) -> Candles:
    """Join candles in order of time. Where two parts hold one candle, the first wins."""
    time, rows = np.unique(np.concatenate([part.time for part in parts]), return_index=True)
    columns = zip(*((p.open, p.high, p.low, p.close, p.volume) for p in parts), strict=True)
    return Candles(parts[0].timeframe, time, *(np.concatenate(c)[rows] for c in columns))


def grouped(candles: Candles, span: int) -> Candles:
    """Longer bars, aligned to UTC. The first and the last may lack a part."""
    bucket = candles.time // span
    firsts = np.concatenate(([0], (bucket[1:] != bucket[:-1]).nonzero()[0] + 1))
    return Candles(
        span,
        bucket[firsts] * span,
        candles.open[firsts],
        np.maximum.reduceat(candles.high, firsts),
        np.minimum.reduceat(candles.low, firsts),
        candles.close[np.concatenate((firsts[1:] - 1, [-1]))],
        np.add.reduceat(candles.volume, firsts),
    )


def closed_bars(candles: Candles, span: int) -> Candles:
    """Longer bars, less a first that began before the candles and a last that has not closed."""
    if span == candles.timeframe:
        return candles
    if not len(candles):
        return replace(candles, timeframe=span)
    bars, end = grouped(candles, span), candles.time.item(-1) + candles.timeframe
    return bars[int(candles.time.item(0) % span > 0) : bars.closed_by(end)]


def joined_series(*parts: Series) -> Series:
    time, rows = np.unique(np.concatenate([part.time for part in parts]), return_index=True)
    return Series(time, np.concatenate([part.value for part in parts])[rows])


def extended(longer: Candles, candles: Candles) -> Candles:
    """Longer candles, brought up to date with the bars that `candles` make."""
    return joined(closed_bars(candles, longer.timeframe), longer)


@dataclass(frozen=True, slots=True, eq=False)
class History:
    """One symbol's past. `funding` holds a fraction for each interval, and may be empty."""

    symbol: str
    candles: Candles
    funding: Series = field(default_factory=Series)
    longer: Mapping[int, Candles] = field(default_factory=dict)
    """By their length: candles that reach further back, and are as new."""

    def bars(self, span: int) -> Candles:
        """The closed bars of that length."""
        lengths = [length for length in self.longer if span % length == 0]
        return closed_bars(self.longer[max(lengths)] if lengths else self.candles, span)

    def since_row(self, row: int) -> "History":
        return History(self.symbol, self.candles[row:], self.funding) if row else self


@dataclass(frozen=True, slots=True)
class Deeper:
    """The history that is wanted beyond a window of candles."""

    longer: Mapping[int, int] = field(default_factory=dict)
    """How many longer candles of every symbol, by their length."""
    since: Mapping[str, int] = field(default_factory=dict)
    """By symbol, a time that its own candles must reach back to."""


@dataclass(frozen=True, slots=True)
class Quote:
    """The present prices. `time` is when they were true."""

    time: int
    bid: Decimal
    ask: Decimal
    mark: Decimal


@dataclass(frozen=True, slots=True)
class Instrument:
    """A contract's terms. Quantities are in the base coin, whatever the exchange counts in."""

    tick: Decimal
    lot: Decimal
    min_quantity: Decimal
    min_notional: Decimal
    max_quantity: Decimal | None = None

    def covering(self, quantity: Decimal) -> Decimal:
        """The smallest order that these terms allow and that leaves none of `quantity`."""
        return to_step(max(quantity, self.min_quantity), self.lot, up=True)
