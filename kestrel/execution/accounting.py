"""Keeps one trade's figures level with the exchange's fills and funding."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.times import HOUR, MINUTE
from kestrel.domain.trade import ZERO, Exit, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id, exit_of, trade_id_of
from kestrel.exchanges.port import ExchangePosition, Fill, Reason, rejected_for
from kestrel.execution.parts import BrokerParts, Stopwatch

SLACK = MINUTE
"""Widens a window of fills at both ends, since no two clocks agree."""


@dataclass(slots=True)
class FillTotals:
    entered: Decimal = ZERO
    cost: Decimal = ZERO
    exited: Decimal = ZERO
    proceeds: Decimal = ZERO
    fees: Decimal = ZERO
    others: Decimal = ZERO
    """What somebody else has added to the position since the entry."""
    opened: int | None = None
    last_exit: Fill | None = None

    @property
    def held(self) -> Decimal:
        return self.entered - self.exited


def sum_fills(stem: str, side: Side, fills: Iterable[Fill]) -> FillTotals:
    """Somebody else's sale comes out of their own purchases first, and only then out of ours."""
    totals, entry = FillTotals(), client_id(stem, Role.ENTRY)
    for fill in fills:
        if fill.client_id == entry:
            totals.opened = totals.opened or fill.time
            totals.entered += fill.quantity
            totals.cost += fill.quantity * fill.price
            totals.fees += fill.fee
        elif totals.entered and fill.side is side:
            totals.others += fill.quantity
        elif totals.entered:
            by_hand = fill.cause is None and trade_id_of(fill.client_id) != stem
            theirs = max(totals.others, ZERO) if by_hand else ZERO
            ours = min(max(fill.quantity - theirs, ZERO), totals.held)
            totals.others -= fill.quantity - ours
            if ours:
                totals.exited += ours
                totals.proceeds += ours * fill.price
                totals.fees += fill.fee * ours / fill.quantity
                totals.last_exit = fill
    return totals


def bought_by_others(side: Side, fills: Iterable[Fill]) -> Decimal:
    return sum((f.quantity for f in fills if f.side is side and not trade_id_of(f.client_id)), ZERO)


def with_fills(trade: Trade, totals: FillTotals) -> Trade:
    """The trade with the figures of its fills, which must hold the entry."""
    price = totals.cost / totals.entered
    paid = totals.cost * totals.exited / totals.entered
    return replace(
        trade,
        quantity=totals.entered,
        entry_price=price,
        opened=totals.opened,
        exited_quantity=totals.exited,
        exit_price=totals.proceeds / totals.exited if totals.exited else ZERO,
        gross=(totals.proceeds - paid) * trade.plan.side.sign,
        fees=totals.fees,
    )


def cause_of(trade: Trade, fill: Fill) -> Exit:
    if fill.cause is not None:
        return fill.cause
    if trade_id_of(fill.client_id) != trade.id:
        return Exit.OUTSIDE
    # A bracket is both stop and target under one id: the price says which it was.
    target = trade.plan.target
    at_stop = target is None or abs(fill.price - trade.stop) <= abs(fill.price - target)
    return exit_of(fill.client_id) or (Exit.STOP if at_stop else Exit.TARGET)


def written_off(trade: Trade) -> Trade:
    """Where the exchange shows neither a position nor how it ended, the rest counts as stopped."""
    plan, rest = trade.plan, trade.quantity - trade.exited_quantity
    return replace(
        trade,
        exited_quantity=trade.quantity,
        exit_price=(trade.exit_price * trade.exited_quantity + trade.stop * rest) / trade.quantity,
        gross=trade.gross + (trade.stop - trade.entry_price) * rest * plan.side.sign,
        detail="the exchange shows no closing fill: booked at the stop price, as an estimate",
    )


class Accounting:
    def __init__(self, parts: BrokerParts) -> None:
        self._parts = parts
        self._totals = FillTotals()
        self._explained: tuple[Decimal, Decimal] | None = None
        self._flat = Stopwatch(parts.clock)
        self._incomplete = False
        """The last list of fills lacked some that are known to exist."""
        self.foreign = False
        """The fills show that the whole position is somebody else's."""
        self.error: ExchangeError | None = None
        """Why the fills could not be read. They are not asked for again until it is reset."""

    async def update(self, trade: Trade, position: ExchangePosition | None, anyway: bool) -> Trade:
        """Read the fills, unless those already read account for the position."""
        plan, parts = trade.plan, self._parts
        size = position.quantity * position.side.sign * plan.side.sign if position else ZERO
        seen = size, position.price if position else ZERO
        if self.error or (seen == self._explained and not anyway):
            return trade
        try:
            until = max(parts.clock.now(), trade.decided) + HOUR
            fills = await parts.exchange.fills(plan.symbol, trade.decided - SLACK, until)
        except ExchangeError as error:
            self.error = error
            return trade
        totals = sum_fills(trade.id, plan.side, fills)
        self.foreign = not totals.entered and 0 < size <= bought_by_others(plan.side, fills)
        lags = totals.entered < trade.quantity or totals.exited < trade.exited_quantity
        self._incomplete = lags or not totals.entered
        if self._incomplete:
            return trade
        self._totals = totals
        self._explained = seen if size and totals.held + totals.others == size else None
        self._report(trade, totals)
        return with_fills(trade, totals)

    async def add_funding(self, trade: Trade) -> Trade:
        """Once an hour, a minute past it, when a settlement on the hour has been posted."""
        now = self._parts.clock.now()
        if (now - SLACK) // HOUR <= (max(trade.followed, trade.opened or 0) - SLACK) // HOUR:
            return trade
        try:
            return replace(trade, funding=await self._funding(trade, now), followed=now)
        except ExchangeError:
            return replace(trade, followed=now)

    @property
    def shared(self) -> bool:
        return self._totals.others > 0

    def still_open(self) -> None:
        self._flat.reset()

    async def closed(self, trade: Trade, confirmed: bool) -> Trade | None:
        """The last figures of a trade that is flat; None while they may yet come.

        With no closing fill, it is written off only where a second source has `confirmed` its end.
        """
        now, last = self._parts.clock.now(), self._totals.last_exit
        timing = self._parts.timing
        if not confirmed:
            self._flat.reset()
        overdue = self._flat.reached(timing.settle)
        patience = timing.incomplete if self._incomplete else timing.settle
        unlisted = rejected_for(self.error, Reason.UNLISTED)
        if last and not trade.held:
            trade = replace(trade, closed=last.time, exit=cause_of(trade, last))
        elif self.error and not unlisted:
            raise self.error
        elif (confirmed and self._flat.reached(patience)) or unlisted:
            why = Exit.DELISTING if unlisted else Exit.OUTSIDE
            trade = replace(written_off(trade), closed=now, exit=why)
        else:
            return None
        try:
            trade = replace(trade, funding=await self._funding(trade, trade.closed or now))
        except ExchangeError as error:
            if not (overdue or rejected_for(error, Reason.UNLISTED)):
                raise
            trade = replace(trade, detail=trade.detail or "its last funding could not be read")
        if trade.detail:
            self._parts.alerts.event(f"Check {trade.plan.symbol} on the exchange: {trade.detail}.")
        return replace(trade, state=TradeState.CLOSED, followed=now, stop_id="")

    async def _funding(self, trade: Trade, until: int) -> Decimal:
        since = trade.opened or trade.decided
        if until <= since:
            return ZERO
        return await self._parts.exchange.funding_paid(trade.plan.symbol, since, until)

    def _report(self, trade: Trade, totals: FillTotals) -> None:
        symbol, alerts, last = trade.plan.symbol, self._parts.alerts, totals.last_exit
        forced = last and last.cause in (Exit.LIQUIDATION, Exit.DELISTING)
        if last and forced and totals.exited > trade.exited_quantity:
            how = "a delisting" if last.cause is Exit.DELISTING else "liquidation or deleveraging"
            left = f"{totals.held.normalize():f}"
            alerts.event(f"The exchange closed {symbol} by force ({how}); {left} is left.")
        if totals.others > 0:
            message = f"Somebody added to {symbol}. Kestrel minds and books only its own part."
            alerts.fault(f"shared:{symbol}", message)
        else:
            alerts.clear(f"shared:{symbol}")
