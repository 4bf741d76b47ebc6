"""Works out one setup's result from candles, on the paper broker's fill model."""

from dataclasses import dataclass

from kestrel.domain.fills import Touch, first_exit, funding_per_coin
from kestrel.domain.market import Candles, History
from kestrel.domain.paper import PaperSettings
from kestrel.domain.result import PendingResult, Result
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY
from kestrel.domain.trade import Exit

PATIENCE = DAY
"""How long past its time limit a setup waits for candles."""

_PLACES = 6


@dataclass(frozen=True, slots=True)
class Costs:
    """As fractions of the price, each way."""

    fee: float
    slippage: float

    @classmethod
    def of(cls, terms: PaperSettings) -> "Costs":
        return cls(float(terms.fee_pct / 100), float(terms.slippage_pct / 100))


def find_end(pending: PendingResult, candles: Candles) -> Touch | None:
    """Where the setup ends, if these candles show it. They may run past the clock."""
    rows = _rows(pending, candles, pending.close_by + PATIENCE)
    return _touch(pending, candles, rows, float(pending.decision.setup.stop))


def last_price(pending: PendingResult, candles: Candles, close: int) -> Touch | None:
    """For a setup whose candles ran out. None where it could not even be entered."""
    rows = _rows(pending, candles, min(close, pending.close_by + PATIENCE))
    if not rows:
        return None
    closed = candles.time.item(rows[-1]) + candles.timeframe
    return Touch(closed, candles.close.item(rows[-1]), Exit.END_OF_DATA)


def measure(
    pending: PendingResult, history: History, end: Touch, costs: Costs, known: int
) -> Result:
    """Reads no candle after `end`."""
    setup, verdict, candles = pending.decision.setup, pending.decision.verdict, history.candles
    rows = _rows(pending, candles, end.time)
    opened, sign = candles.open.item(rows[0]), setup.side.sign
    risk = float(abs(setup.entry - setup.stop))

    def in_r(amount: float) -> float:
        return round(amount / risk, _PLACES) + 0.0

    def net(touch: Touch) -> float:
        bought, sold = (
            opened * (1 + sign * costs.slippage),
            touch.price * (1 - sign * costs.slippage),
        )
        funding = funding_per_coin(history, setup.side, setup.time + 1, touch.time)
        return (sold - bought) * sign - (bought + sold) * costs.fee - funding

    flinched = None
    if verdict is not None and verdict.flinch.stop_tighten_pct:
        tighter = float(verdict.flinch.tighten(setup.entry, setup.stop))
        flinched = _touch(pending, candles, rows, tighter) or end
    gains = [(price - opened) * sign for price in _extremes(candles, rows, setup.side, end)]
    profit = net(end)
    return Result(
        decision_id=setup.id,
        ended=end.time,
        known=known,
        exit=end.exit,
        r=in_r(profit),
        cost_r=in_r((end.price - opened) * sign - profit),
        best_r=in_r(max(0.0, *gains)),
        worst_r=in_r(min(0.0, *gains)),
        flinch_r=None if flinched is None else in_r(net(flinched)),
        flinch_exit=None if flinched is None else flinched.exit,
    )


def _rows(pending: PendingResult, candles: Candles, until: int) -> range:
    first = candles.closed_by(pending.decision.setup.time)
    # Without the setup's own candle, these start too late to tell what became of it.
    return range(first, candles.closed_by(until)) if first else range(0)


def _touch(pending: PendingResult, candles: Candles, rows: range, stop: float) -> Touch | None:
    setup = pending.decision.setup
    return first_exit(candles, rows, setup.side, stop, float(setup.target), pending.close_by)


def _extremes(candles: Candles, rows: range, side: Side, end: Touch) -> list[float]:
    """Prices seen while the position was open. In its last candle, the worse came first."""
    last = rows[-1]
    prices = [end.price, candles.open.item(last)]
    at_open = end.price == prices[1] and end.price != candles.close.item(last)
    lived_through = not at_open and end.exit in (Exit.TIME, Exit.END_OF_DATA)
    if whole := range(rows[0], last + lived_through):
        span = slice(whole.start, whole.stop)
        prices += [float(candles.high[span].max()), float(candles.low[span].min())]
    if end.exit is Exit.TARGET and end.price != prices[1]:
        prices.append((candles.low if side is Side.LONG else candles.high).item(last))
    return prices
