"""Keeps one trade's figures level with the venue's fills and funding."""

from dataclasses import replace
from decimal import Decimal

from kestrel.domain.errors import VenueError
from kestrel.domain.times import HOUR, MINUTE
from kestrel.domain.trade import ZERO, Exit, Trade, TradeState
from kestrel.execution.ledger import (
    Ledger,
    booked,
    bought_by_others,
    cause_of,
    read_ledger,
    written_off,
)
from kestrel.execution.parts import Parts
from kestrel.execution.timing import Stopwatch
from kestrel.execution.venue import Holding, Why, refused

SLACK = MINUTE
"""Widens a window of fills at both ends, since no two clocks agree."""


class Books:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._ledger = Ledger()
        self._explained: tuple[Decimal, Decimal] | None = None
        self._flat = Stopwatch(parts.clock)
        self.foreign = False
        """The fills show that the whole position is somebody else's."""
        self.error: VenueError | None = None
        """Why the fills could not be read. They are not asked for again until it is reset."""

    async def update(self, trade: Trade, holding: Holding | None, anyway: bool) -> Trade:
        """Read the fills, unless those already read account for the position."""
        plan, parts = trade.plan, self._parts
        size = holding.quantity * holding.side.sign * plan.side.sign if holding else ZERO
        seen = size, holding.price if holding else ZERO
        if self.error or (seen == self._explained and not anyway):
            return trade
        try:
            until = max(parts.clock.now(), trade.decided) + HOUR
            fills = await parts.venue.fills(plan.symbol, trade.decided - SLACK, until)
        except VenueError as error:
            self.error = error
            return trade
        ledger = read_ledger(trade.id, plan.side, fills)
        self.foreign = not ledger.entered and 0 < size <= bought_by_others(plan.side, fills)
        lags = ledger.entered < trade.quantity or ledger.exited < trade.exited_quantity
        if lags or not ledger.entered:
            return trade
        self._ledger = ledger
        self._explained = seen if size and ledger.held + ledger.others == size else None
        self._report(trade, ledger)
        return booked(trade, ledger)

    async def add_funding(self, trade: Trade) -> Trade:
        """Once an hour, a minute past it, when a settlement on the hour has been posted."""
        now = self._parts.clock.now()
        if (now - SLACK) // HOUR <= (max(trade.followed, trade.opened or 0) - SLACK) // HOUR:
            return trade
        try:
            return replace(trade, funding=await self._funding(trade, now), followed=now)
        except VenueError:
            return replace(trade, followed=now)

    def still_open(self) -> None:
        self._flat.reset()

    async def closed(self, trade: Trade) -> Trade | None:
        """The last figures of a trade that the venue shows flat; None while they may yet come."""
        now, last = self._parts.clock.now(), self._ledger.last_exit
        overdue = self._flat.reached(self._parts.timing.settle)
        unlisted = refused(self.error, Why.UNLISTED)
        if last and not trade.held:
            trade = replace(trade, closed=last.time, exit=cause_of(trade, last))
        elif self.error and not unlisted:
            raise self.error
        elif overdue or unlisted:
            why = Exit.DELISTING if unlisted else Exit.OUTSIDE
            trade = replace(written_off(trade), closed=now, exit=why)
        else:
            return None
        try:
            trade = replace(trade, funding=await self._funding(trade, trade.closed or now))
        except VenueError as error:
            if not (overdue or refused(error, Why.UNLISTED)):
                raise
            trade = replace(trade, detail=trade.detail or "its last funding could not be read")
        if trade.detail:
            self._parts.alerts.event(f"Check {trade.plan.symbol} on the venue: {trade.detail}.")
        return replace(trade, state=TradeState.CLOSED, followed=now, stop_id="")

    async def _funding(self, trade: Trade, until: int) -> Decimal:
        since = trade.opened or trade.decided
        if until <= since:
            return ZERO
        return await self._parts.venue.funding_paid(trade.plan.symbol, since, until)

    def _report(self, trade: Trade, ledger: Ledger) -> None:
        symbol, alerts, last = trade.plan.symbol, self._parts.alerts, ledger.last_exit
        forced = last and last.cause in (Exit.LIQUIDATION, Exit.DELISTING)
        if last and forced and ledger.exited > trade.exited_quantity:
            how = "a delisting" if last.cause is Exit.DELISTING else "liquidation or deleveraging"
            left = f"{ledger.held.normalize():f}"
            alerts.event(f"The venue closed {symbol} by force ({how}); {left} is left.")
        if ledger.others > 0:
            message = f"Somebody added to {symbol}. Kestrel minds and books only its own part."
            alerts.fault(f"shared:{symbol}", message)
        else:
            alerts.clear(f"shared:{symbol}")
