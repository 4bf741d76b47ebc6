"""The terms of simulated trading, and how a position ends in candles.

The paper broker and results both go by it. Where candles cannot tell, the worse case is taken.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from math import cbrt, inf
from typing import Literal, NamedTuple

from pydantic import Field

from kestrel.domain.fields import Number, Percent, Section
from kestrel.domain.market import Candles, History, Instrument, Quote, to_decimal
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, MINUTE
from kestrel.domain.trade import Exit, OrderPlan, Trade

NEVER = 2**62
"""The time limit of a position that has none."""

LOOK_AHEAD = 500
"""How many candles are searched at once."""
USUAL_CANDLES = 24
"""A candle's range is set against the mean of this many before it."""

_LONGEST_SILENCE = 7 * DAY
_VIOLENT_SHARE, _VIOLENT_TIMES = 0.05, 4
_MAINTENANCE_MARGIN = Decimal("0.005")


class PaperSettings(Section):
    balance: Number = Field(default=Decimal(10_000), gt=0)
    """The starting balance in USDT. A later change counts as a deposit or a withdrawal."""
    fee_pct: Percent = Field(default=Decimal("0.05"), ge=0, le=5)
    """Of each fill, in percent."""
    slippage_pct: Percent = Field(default=Decimal("0.02"), ge=0, le=5)
    """Against each fill, in percent."""
    fills: Literal["quote", "next_open"] = "quote"
    """Where an entry fills. Replay and the demo always use the next open."""
    spread_pct: Percent = Field(default=Decimal("0.02"), ge=0, le=5)
    """Between bid and ask, in percent, where there is no quote: candle files hold none."""
    tick: Number = Field(default=Decimal("1e-10"), gt=0)
    """The step of prices, where no contract's terms are known."""
    lot: Number = Field(default=Decimal("1e-6"), gt=0)
    """The step of quantities, likewise."""
    min_notional: Number = Field(default=Decimal(5), ge=0)
    """The smallest order in USDT, likewise."""

    def nominal_instrument(self) -> Instrument:
        return Instrument(self.tick, self.lot, self.lot, self.min_notional)

    def nominal_quote(self, candles: Candles, row: int) -> Quote:
        """A quote around one candle's close."""
        close = to_decimal(candles.close.item(row))
        half = close * self.spread_pct / 200
        return Quote(candles.time.item(row) + candles.timeframe, close - half, close + half, close)


class Touch(NamedTuple):
    """An exit within the candle that closes at `time`, before slippage."""

    time: int
    price: float
    exit: Exit


@dataclass(frozen=True, slots=True)
class Costs:
    """Fee and slippage as fractions of the price, each way."""

    fee: float
    slippage: float

    @classmethod
    def of(cls, terms: PaperSettings) -> "Costs":
        return cls(float(terms.fee_pct / 100), float(terms.slippage_pct / 100))

    def break_even(self, side: Side, fill: float) -> float:
        """The stop-loss at which a position pays for both its fees and the exit's slippage."""
        fee, slippage = side.sign * self.fee, side.sign * self.slippage
        return fill * (1 + fee) / ((1 - fee) * (1 - slippage))


class Silence:
    """Tells when a symbol's candles have stopped, after which what is open on it is ended."""

    def __init__(self) -> None:
        self._heard: dict[str, tuple[int, int]] = {}
        """By symbol: its newest close, and when that was first seen. A restart counts afresh."""

    def has_lasted(self, symbol: str, history: History | None, now: int) -> bool:
        closed = history.candles.closed_by(now) if history else 0
        newest = history.candles.time.item(closed - 1) if history and closed else 0
        heard = self._heard.get(symbol)
        if heard is None or heard[0] != newest:
            heard = self._heard[symbol] = newest, now
        return now - heard[1] >= _LONGEST_SILENCE


def entered_at(history: History, time: int, price: float) -> History:
    """The candle in which `time` falls becomes a straight line from `price` to its close.

    Its high and low may have come before the entry. Only its close is sure to have come after.
    """
    candles = history.candles
    row = candles.closed_by(time)
    if row == len(candles) or candles.time.item(row) >= time:
        return history
    opens, highs, lows = candles.open.copy(), candles.high.copy(), candles.low.copy()
    opens[row] = price
    lows[row], highs[row] = sorted((price, candles.close.item(row)))
    return replace(history, candles=replace(candles, open=opens, high=highs, low=lows))


class ExitLevels(NamedTuple):
    """What ends a position. Each stop-loss and target is a price, after the time that it begins."""

    side: Side
    stops: Sequence[tuple[int, float]]
    targets: Sequence[tuple[int, float]]
    close_by: int

    @classmethod
    def of(
        cls,
        side: Side,
        stops: Iterable[tuple[int, Decimal]],
        target: Decimal | None,
        roi: Iterable[tuple[int, Decimal]],
        close_by: int | None,
    ) -> "ExitLevels":
        """Of the take-profit and a step of `roi`, the nearer one counts."""
        resting, nearer = float(target or inf * side.sign), min if side.sign > 0 else max
        targets = [(0, resting), *((time, nearer(resting, float(price))) for time, price in roi)]
        return cls(side, [(time, float(stop)) for time, stop in stops], targets, close_by or NEVER)

    @classmethod
    def of_trade(cls, trade: Trade) -> "ExitLevels":
        times, plan = [0, *[move.time for move in trade.moves if move.stop]], trade.plan
        stops = [(time, trade.stop_at(time)) for time in times]
        return cls.of(plan.side, stops, plan.target, plan.roi, plan.close_by)

    def at(self, time: int) -> tuple[float, float]:
        """The stop-loss and the target that hold then."""
        stops, targets, now = self.stops, self.targets, (time, inf)
        return stops[bisect_right(stops, now) - 1][1], targets[bisect_right(targets, now) - 1][1]

    def next_change(self, time: int) -> int:
        times = [since for since, _ in (*self.stops, *self.targets) if since > time]
        return min([self.close_by, *times])


def first_exit(candles: Candles, rows: range, levels: ExitLevels) -> Touch | None:
    """How a position ends in these rows, if it does."""
    for time in candles.settled:
        if (row := candles.closed_by(time)) in rows:
            settled = Touch(time + candles.timeframe, candles.open.item(row), Exit.END_OF_DATA)
            return first_exit(candles, range(rows.start, row), levels) or settled
    row = rows.start
    while row < rows.stop:
        if touch := _exit_within(candles, row, levels):
            return touch
        # Skip, all at once, the candles in which nothing can have ended.
        opened, row = candles.time.item(row), row + 1
        end = min(rows.stop, row + LOOK_AHEAD, candles.closed_by(levels.next_change(opened) - 1))
        if end > row:
            low, high = sorted(levels.at(opened))
            stirs = (candles.low[row:end] <= low) | (candles.high[row:end] >= high)
            first = int(stirs.argmax())
            row = row + first if stirs.item(first) else end
    return None


def _exit_within(candles: Candles, row: int, levels: ExitLevels) -> Touch | None:
    """A gap fills at the open, and where one candle holds both stop and target the stop wins."""
    sign, opened, price = levels.side.sign, candles.time.item(row), candles.open.item(row)
    worst, best = (candles.low, candles.high) if sign > 0 else (candles.high, candles.low)
    closed, close = opened + candles.timeframe, candles.close.item(row)
    stop, target = levels.at(opened)
    if (price - stop) * sign <= 0:
        return Touch(closed, stop_fill(candles, row, price, worst.item(row)), Exit.STOP)
    if (price - target) * sign >= 0:
        return Touch(closed, price, Exit.TARGET)
    if opened >= levels.close_by:
        return Touch(closed, price, Exit.TIME)
    if (worst.item(row) - stop) * sign <= 0:
        return Touch(closed, stop_fill(candles, row, stop, worst.item(row)), Exit.STOP)
    if (best.item(row) - target) * sign >= 0:
        return Touch(closed, target, Exit.TARGET)
    if closed >= levels.close_by:
        return Touch(closed, close, Exit.TIME)
    # Of the candle in which a stop-loss was moved, only the close is sure to have come after.
    if (close - levels.at(closed)[0]) * sign <= 0:
        moved, _ = levels.at(closed - 1)
        return Touch(closed, moved if (close - moved) * sign <= 0 else close, Exit.STOP)
    return None


def stop_fill(candles: Candles, row: int, trigger: float, worst: float) -> float:
    """The price of a stop-loss that triggers in this candle, before the usual slippage."""
    if not is_violent(candles, row):
        return trigger
    # About half of the way that the price went in the five minutes of the trigger.
    share = round(cbrt(min(1, 5 * MINUTE / candles.timeframe)) / 2, 2)
    return trigger + (worst - trigger) * share


def is_violent(candles: Candles, row: int) -> bool:
    """Whether the candle's range is both wide in itself and far wider than is usual."""
    size = candles.high.item(row) - candles.low.item(row)
    if not row or size < _VIOLENT_SHARE * candles.open.item(row):
        return False
    before = slice(max(0, row - USUAL_CANDLES), row)
    return size >= _VIOLENT_TIMES * float((candles.high[before] - candles.low[before]).mean())


def is_liquidated(plan: OrderPlan, entry: Decimal, price: Decimal) -> bool:
    spare = Decimal(1) / plan.leverage - _MAINTENANCE_MARGIN
    return (entry - price) * plan.side.sign >= entry * spare


def funding_per_coin(history: History, side: Side, since: int, until: int) -> float:
    """What one coin held pays at the settlements from `since` up to, not including, `until`."""
    funding, candles = history.funding, history.candles
    if not len(funding.time):
        return 0.0
    paid = 0.0
    for row in range(funding.time.searchsorted(since), funding.time.searchsorted(until)):
        price = candles.close.item(max(0, candles.closed_by(funding.time.item(row)) - 1))
        paid += funding.value.item(row) * price
    return paid * side.sign
