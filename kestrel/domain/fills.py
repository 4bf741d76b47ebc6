"""How a position ends in candles, for the paper broker and for results alike.

Where candles cannot tell, the worse case is taken.
"""

from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel.domain.market import Candles, History
from kestrel.domain.paper import PaperSettings
from kestrel.domain.setup import Side
from kestrel.domain.trade import Exit, OrderPlan

_FEW = 8
_MAINTENANCE_MARGIN = Decimal("0.005")


@dataclass(frozen=True, slots=True)
class Touch:
    """An exit within the candle that closes at `time`, before slippage."""

    time: int
    price: float
    exit: Exit


@dataclass(frozen=True, slots=True)
class Costs:
    """As fractions of the price, each way."""

    fee: float
    slippage: float

    @classmethod
    def of(cls, terms: PaperSettings) -> "Costs":
        return cls(float(terms.fee_pct / 100), float(terms.slippage_pct / 100))

    def break_even(self, side: Side, fill: float) -> float:
        """The stop-loss at which a position pays for both its fees and the exit's slippage."""
        fee, slippage = side.sign * self.fee, side.sign * self.slippage
        return fill * (1 + fee) / ((1 - fee) * (1 - slippage))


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


def first_exit(
    candles: Candles, rows: range, side: Side, stop: float, target: float, close_by: int
) -> Touch | None:
    """A gap fills at the open, and where one candle holds both stop and target the stop wins."""
    sign = side.sign
    if len(rows) > _FEW:
        rows = _past_the_quiet(candles, rows, min(stop, target), max(stop, target), close_by)
    worst, best = (candles.low, candles.high) if sign > 0 else (candles.high, candles.low)
    for row in rows:
        opened, price = candles.time.item(row), candles.open.item(row)
        closed = opened + candles.timeframe
        if (price - stop) * sign <= 0:
            return Touch(closed, price, Exit.STOP)
        if (price - target) * sign >= 0:
            return Touch(closed, price, Exit.TARGET)
        if opened >= close_by:
            return Touch(closed, price, Exit.TIME)
        if (worst.item(row) - stop) * sign <= 0:
            return Touch(closed, stop, Exit.STOP)
        if (best.item(row) - target) * sign >= 0:
            return Touch(closed, target, Exit.TARGET)
        if closed >= close_by:
            return Touch(closed, candles.close.item(row), Exit.TIME)
    return None


def _past_the_quiet(candles: Candles, rows: range, low: float, high: float, close_by: int) -> range:
    """Skips, all at once, the candles in which nothing can have ended."""
    span = slice(rows.start, rows.stop)
    stirs = (candles.low[span] <= low) | (candles.high[span] >= high)
    first = int(stirs.argmax())
    touched = rows.start + first if stirs[first] else rows.stop
    return range(max(rows.start, min(touched, candles.closed_by(close_by - 1))), rows.stop)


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
