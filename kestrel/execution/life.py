"""The life of one trade on a venue.

    INTENT ──► OPEN ──► CLOSED         Each step reads the venue, does the one thing that is most
       │  ╲     ▲                      needed, and reads again. So no step depends on an earlier one
       │   UNKNOWN                     having worked, and a restart may come between any two.
       ▼     ╱
     REJECTED

The caller holds the symbol's lock.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from kestrel.domain.errors import VenueError
from kestrel.domain.trade import ZERO, Exit, Trade, TradeState
from kestrel.execution.books import Books
from kestrel.execution.closing import Closer
from kestrel.execution.entry import Entry
from kestrel.execution.parts import Look, Parts
from kestrel.execution.protection import Protection
from kestrel.execution.strays import cancel_own, waiting
from kestrel.execution.venue import Holding, Order, Why, refused, together

_MOST_STEPS = 16
_MOST_FAILURES = 3
_MOST_WAITS = 4
_FAULTS = ("unknown", "stop", "target", "close", "shared", "liquidation")


class Life:
    def __init__(self, parts: Parts, trade: Trade) -> None:
        self._parts, self._plan = parts, trade.plan
        self.trade = self._saved = trade
        self._entry, self._books = Entry(parts, trade), Books(parts)
        self._protection = Protection(parts, trade)
        self._closer = Closer(parts.venue, parts.clock, parts.timing, trade.plan.symbol, trade.id)
        self._closing: Exit | None = None
        self._waits = 0
        """How many more times a fill that is expected at any moment is waited for."""
        self._fresh = False
        self.triggers: Sequence[Order] = ()
        self._unread: VenueError | None = None
        """Why the triggers are not known."""
        self.overgeared = False

    async def begin(self) -> None:
        """Send the entry, and see its fill protected."""
        if reason := await self._entry.send():
            self.trade = self.trade.rejected(reason)
            self._save()
            return
        self._fresh, self._waits = True, _MOST_WAITS
        try:
            if self._entry.progress.filled:
                await self._protection.send_first_stop(self._entry.progress.filled)
            await self.tend()
        finally:
            self._fresh, self._waits = False, 0

    def close(self, why: Exit) -> None:
        self._closing = self._closing or why

    async def tend(self) -> None:
        """Step until there is nothing to do. Raises VenueError if the venue cannot be read."""
        failures, self._books.error = 0, None
        for _ in range(_MOST_STEPS):
            try:
                look = await self._step()
            except VenueError:
                failures += 1
                if self.trade.state is TradeState.OPEN and self.trade.held and not self._closing:
                    await self._protection.send_first_stop(self.trade.held)
                if failures == _MOST_FAILURES or (self.trade.stop_id and not self._closing):
                    raise
                look, self._books.error = Look.SOON, None
            finally:
                self._save()
            if look is Look.LATER:
                return
            if look is Look.SOON:
                await asyncio.sleep(self._parts.timing.pause)

    async def _step(self) -> Look:
        try:
            reads = self._parts.venue.holdings(), self._read_triggers(), self._entry.follow()
            holding: Holding | None = (await together(*reads))[0].get(self._plan.symbol)
        finally:
            self._note_fill()
        held = holding.quantity if holding and holding.side is self._plan.side else ZERO
        await self._book(holding, held)
        self._note_fill(holding)
        if self.trade.state.pending:
            return await self._settle(holding, held)
        # Until the entry is done, the position may be ahead of the fills that have been seen.
        most = self.trade.quantity if self._entry_done() else self._plan.quantity
        own = min(held, most - self.trade.exited_quantity)
        if holding is None or own <= 0:
            return await self._finish()
        self._books.still_open()
        look = await self._defend(own, holding)
        if look is Look.LATER and not self._closing:
            self.trade = await self._books.add_funding(self.trade)
        return look

    async def _read_triggers(self) -> None:
        """A position can be closed and booked without them."""
        try:
            self.triggers, self._unread = await waiting(self._parts.venue, self._plan.symbol), None
        except VenueError as error:
            self.triggers, self._unread = (), error

    async def _book(self, holding: Holding | None, held: Decimal) -> None:
        trade, entry = self.trade, self._entry
        if not held and trade.state.pending and not entry.expired:
            return
        bare = not self._protection.covers(min(held, trade.held), self.triggers)
        if self._fresh and held and bare and not (trade.state.pending or self._closing):
            # Plainly this trade's: its stop comes before anything else is read.
            return
        # Where a stop has gone, a position of the same size and price may be somebody else's.
        lost_stop = bare and not self._unread
        anyway = lost_stop or self._closing is not None or not self._entry_done()
        self.trade = await self._books.update(trade, holding, anyway)
        entry.note_fills(self.trade.quantity)

    def _entry_done(self) -> bool:
        return self._entry.progress.done or self._entry.expired

    def _note_fill(self, holding: Holding | None = None) -> None:
        """Until the fills have been read, the order's word stands for them."""
        trade, progress = self.trade, self._entry.progress
        if progress.filled > trade.quantity:
            opened = trade.opened or self._parts.clock.now()
            price = progress.price or self._plan.price
            trade = replace(trade, quantity=progress.filled, entry_price=price, opened=opened)
        if trade.quantity and trade.state.pending:
            trade = replace(trade, state=TradeState.OPEN, detail="")
            self._parts.alerts.clear(f"unknown:{self._plan.symbol}")
        elif trade.state is TradeState.INTENT:
            trade = replace(trade, state=TradeState.UNKNOWN, detail=self._entry.doubt)
        if holding and self._fresh and not trade.fees and holding.quantity == trade.quantity:
            trade = replace(trade, entry_price=holding.price or trade.entry_price)
        self.trade = trade

    async def _settle(self, holding: Holding | None, held: Decimal) -> Look:
        """Nothing is known to have filled."""
        entry, wanted = self._entry, self._plan.quantity
        if entry.progress.done:
            self.trade = self.trade.rejected("the order ended with nothing filled")
            return Look.LATER
        # Look-ups lag and fail. A position that fits the order does not wait for them.
        fits = held == wanted or (0 < held < wanted and not entry.denied)
        if holding and fits and not self._books.foreign:
            look = await self._defend(held, holding)
        elif entry.expired and refused(self._books.error, Why.UNLISTED):
            detail = "it was delisted before the entry's fate was known, and nothing is booked"
            self._parts.alerts.event(f"Check {self._plan.symbol} on the venue: {detail}.")
            self.trade = self.trade.rejected(detail)
            return Look.LATER
        elif entry.expired and not self._books.error:
            self.trade = self.trade.rejected(f"it never reached the venue: {self.trade.detail}")
            return Look.LATER
        else:
            look = self._wait()
        if look is Look.LATER:
            message = f"The fate of the entry on {self._plan.symbol} is unknown: {entry.doubt}."
            advice = "It is not sent again, and the symbol is blocked until the venue settles it."
            self._parts.alerts.fault(f"unknown:{self._plan.symbol}", f"{message} {advice}")
        return look

    async def _defend(self, own: Decimal, holding: Holding) -> Look:
        if self._parts.clock.now() >= self._plan.close_by:
            self.close(Exit.TIME)
        self._check_liquidation(holding)
        if self._closing is None and self._unread:
            self._closing = self._protection.unseen(holding.mark)
            if self._closing is None:
                raise self._unread
        if self._closing is None:
            verdict = await self._protection.keep(own, holding.mark, self.triggers)
            self.trade = replace(self.trade, stop_id=self._protection.stop_id)
            if isinstance(verdict, Look):
                return verdict
            self._closing = verdict
        return await self._close(own, self._closing)

    def _check_liquidation(self, holding: Holding) -> None:
        plan, price = self._plan, holding.liquidation
        self.overgeared = price > 0 and (price - plan.stop) * plan.side.sign >= 0
        if self.overgeared:
            message = f"{plan.symbol} would be liquidated before its stop: lower its leverage."
            self._parts.alerts.fault(f"liquidation:{plan.symbol}", message)

    async def _close(self, own: Decimal, why: Exit) -> Look:
        """The stop stays until the position is gone."""
        await self._entry.withdraw()
        before, naked = self._closer.failures, not self._protection.covers(own, self.triggers)
        look = await self._closer.push(self._plan.side, own, why, naked)
        error, symbol = self._closer.error, self._plan.symbol
        failed_again = self._closer.failures > before > 0
        if error is None or not (failed_again or look is Look.LATER):
            return look
        self._parts.alerts.fault(f"close:{symbol}", f"{symbol} could not be closed yet: {error}")
        hopeless = refused(error, Why.TOO_SMALL, Why.UNLISTED)
        if naked and not (hopeless or self._unread):
            await self._protection.send_stop(own)
        return Look.LATER

    async def _finish(self) -> Look:
        """The venue shows none of it. The stops stay until the fills agree."""
        if not self._entry_done():
            if self.trade.exited_quantity:
                await self._entry.withdraw()
            return self._wait()
        if not self.trade.held:
            await cancel_own(self._parts.venue, self.triggers, self.trade.id)
        if await self._closer.at_rest() and (closed := await self._books.closed(self.trade)):
            self.trade = closed
            return Look.LATER
        return self._wait()

    def _wait(self) -> Look:
        self._waits -= 1
        return Look.SOON if self._waits > 0 else Look.LATER

    def _save(self) -> None:
        if self.trade != self._saved:
            self._saved = self.trade
            self._parts.store.save_trade(self.trade)
        if self.trade.state.final:
            for fault in _FAULTS:
                self._parts.alerts.clear(f"{fault}:{self._plan.symbol}")
