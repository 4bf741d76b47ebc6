"""The life of one trade on an exchange.

    INTENT ──► OPEN ──► CLOSED         Each step reads the exchange, does the one thing that is most
       │  ╲     ▲                      needed, and reads again. So no step depends on an earlier one
       │   UNKNOWN                     having worked, and a restart may come between any two.
       ▼     ╱
     REJECTED

The caller holds the symbol's lock. The guard needs none, and acts while a step is held up.
"""

import asyncio
import time
from dataclasses import replace
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.trade import (
    ZERO,
    Adjustment,
    AdjustmentCause,
    AdjustmentState,
    Exit,
    Trade,
    TradeState,
)
from kestrel.exchanges.ids import trade_id_of
from kestrel.exchanges.port import ExchangePosition, Reason, Restricted, rejected_for, together
from kestrel.execution.accounting import Accounting
from kestrel.execution.closer import Closer
from kestrel.execution.entry import Entry
from kestrel.execution.guard import Guard
from kestrel.execution.orphans import disagreement
from kestrel.execution.partials import Partials
from kestrel.execution.parts import BrokerParts, NextPoll, Stopwatch
from kestrel.execution.stops import Stops

GIVEN_UP = "it never reached the"
"""How the detail of such a rejected trade begins. It may fill after all."""

_MOST_STEPS = 16
_MOST_FAILURES = 3
_MOST_WAITS = 4
_FAULTS = ("unknown", "stop", "target", "close", "shared", "liquidation", "disputed", "move")


class TradeManager:
    def __init__(self, parts: BrokerParts, trade: Trade) -> None:
        self._parts, self._plan = parts, trade.plan
        self.trade = self._saved = trade
        self._entry, self._accounting = Entry(parts, trade), Accounting(parts)
        self.guard = Guard(parts.timing)
        self.stops = Stops(parts, trade, self.guard)
        self._closer = Closer(
            parts.exchange, parts.clock, parts.timing, trade.plan.symbol, trade.id
        )
        self._partials = Partials(parts, self._settle_move)
        self._closing = Exit.ALARM if any(move.closes for move in trade.moves) else None
        self._waits = 0
        """How many more times a fill that is expected at any moment is waited for."""
        self._fresh = False
        self._blind_failures: int | None = None
        """The guard's, since the position was seen without a stop."""
        self._disputed, self._hidden = Stopwatch(parts.clock), Stopwatch(parts.clock)
        self.overleveraged = False

    async def begin(self) -> None:
        """Send the entry, and see its fill protected."""
        self.start_guard()
        if reason := await self._entry.send():
            self.trade = self.trade.rejected(reason)
            self._save()
            return
        self._fresh, self._waits = True, _MOST_WAITS
        try:
            if self._entry.progress.filled:
                await self.stops.send_first(self._entry.progress.filled)
            await self.reconcile_symbol()
        finally:
            self._fresh, self._waits = False, 0

    def start_guard(self) -> None:
        self.guard.start(self._protect_blind)

    def close(self, why: Exit) -> None:
        self._closing = self._closing or why

    def adjust(self, move: Adjustment) -> None:
        """At any time, also in the middle of a step."""
        if not self.trade.allows(move):
            return
        self.trade = self.trade.moved(move)
        self._save()
        if move.stop:
            self.stops.follow(self.trade)
        if move.quantity:
            self._partials.asked()
        if move.closes:
            self.close(Exit.ALARM)

    def check_time(self) -> None:
        if self._plan.overdue(self._parts.clock.now()):
            self.close(Exit.TIME)

    @property
    def protected(self) -> bool:
        return self.stops.covers(self.trade.held)

    @property
    def can_wait(self) -> bool:
        """Whether it may be left to its stop while the exchange wants silence."""
        return self.stops.standing and self._entry_done() and not self._closing

    @property
    def restriction(self) -> Restricted | None:
        return self._entry.restriction

    async def reconcile_symbol(self) -> None:
        """Step until there is nothing to do. Raises ExchangeError where a read fails."""
        self.guard.raise_bug()
        failures, self._accounting.error = 0, None
        for _ in range(_MOST_STEPS):
            try:
                poll = await self._step()
            except ExchangeError:
                failures += 1
                if self.trade.state is TradeState.OPEN and self.trade.held and not self._closing:
                    await self.stops.send_first(self.trade.held)
                if failures == _MOST_FAILURES or (self.trade.stop_id and not self._closing):
                    raise
                poll, self._accounting.error = NextPoll.SOON, None
            finally:
                self._save()
            if poll is NextPoll.LATER:
                return
            if poll is NextPoll.SOON:
                await asyncio.sleep(self._parts.timing.pause)

    async def _step(self) -> NextPoll:
        began = time.monotonic()
        try:
            reads = self._parts.exchange.positions(), self._read_stops(), self._entry.follow()
            position: ExchangePosition | None = (await together(*reads))[0].get(self._plan.symbol)
        finally:
            self._note_fill()
        held = position.quantity if position and position.side is self._plan.side else ZERO
        self._inform_guard(held, began)
        await self._read_fills(position, held)
        self._note_fill(position)
        if self.trade.state.pending:
            return await self._settle(position, held)
        own = min(held, self._at_stake)
        if position is None or own <= 0:
            return await self._finish()
        self._accounting.still_open()
        self._agreed()
        self._check_liquidation(position)
        self._check_size()
        poll = await self._defend(own, position.mark)
        if poll is NextPoll.LATER and not self._closing:
            self._book(await self._accounting.add_funding(self.trade))
            return await self._partials.step(self.trade, own) if self._entry_done() else poll
        return poll

    def _book(self, figures: Trade) -> None:
        """A move may have come while they were read."""
        self.trade = replace(figures, moves=self.trade.moves, moved_stop=self.trade.moved_stop)

    def _settle_move(self, move: Adjustment, state: AdjustmentState, detail: str) -> Adjustment:
        settled = replace(move, state=state, detail=detail or move.detail)
        moves = tuple(settled if each is move else each for each in self.trade.moves)
        self.trade = replace(self.trade, moves=moves)
        self._save()
        return settled

    def _adopt_tighter_stop(self, mark: Decimal) -> None:
        order = self.stops.tighter(self.trade, self._accounting.shared)
        if order and mark:
            foreign = not (order.of_position or trade_id_of(order.client_id))
            move = Adjustment(self._parts.clock.now(), AdjustmentCause.EXCHANGE, mark, order.stop)
            self.adjust(replace(move, order_id=order.id if foreign else ""))

    @property
    def _at_stake(self) -> Decimal:
        """Until the entry is done, the position may be ahead of the fills that have been seen."""
        trade = self.trade
        most = trade.quantity if self._entry_done() else self._plan.quantity
        return max(most, self._entry.progress.filled) - trade.exited_quantity

    async def _read_stops(self) -> None:
        began = time.monotonic()
        await self.stops.read(self.trade.held)
        if not self._closing and self.stops.covers(self._at_stake):
            self.guard.proven(began)

    def _inform_guard(self, held: Decimal, began: float) -> None:
        entry = self._entry
        filled = max(min(held, self._at_stake), entry.progress.filled - self.trade.exited_quantity)
        if filled <= 0:
            # An entry that brings no stop with it may fill behind look-ups that lag.
            safe = entry.answered and (self._parts.exchange.attaches or self._entry_done())
        else:
            safe = self.stops.covers(filled) or self._closer.working or self._accounting.foreign
        if safe:
            self._blind_failures = None
            self.guard.proven(began)
        elif held and not self.stops.unread:
            self._blind_failures = self._blind_failures or 0
            self.guard.disproven()

    def _protect_blind(self) -> None:
        quantity = self._at_stake
        if (
            quantity <= 0
            or self._accounting.foreign
            or (self._parts.exchange.pause.left and self.can_wait)
            or (self._closer.emptied and self._entry_done())
        ):
            return
        self.guard.send(self._place_blind(quantity))
        if self._closing:
            self.guard.send(self._closer.push_blind(self._plan.side, quantity, self._closing))

    async def _place_blind(self, quantity: Decimal) -> None:
        await self.stops.place(quantity)
        if self._blind_failures is not None:
            self._blind_failures = self._blind_failures + 1 if self.stops.failed else None
        if self._closing:
            return
        if rejected_for(self.stops.error, Reason.CROSSED):
            self.close(Exit.STOP)
        elif self._blind_failures == _MOST_FAILURES:
            self.close(self.stops.give_up())
        if self._closing:
            await self._closer.push_blind(self._plan.side, quantity, self._closing)

    async def _read_fills(self, position: ExchangePosition | None, held: Decimal) -> None:
        trade, entry = self.trade, self._entry
        if not held and trade.state.pending and not entry.expired:
            return
        bare = not self.stops.covers(min(held, trade.held))
        if self._fresh and held and bare and not (trade.state.pending or self._closing):
            # Plainly this trade's: its stop comes before anything else is read.
            return
        # Where a stop has gone, a position of the same size and price may be somebody else's.
        lost_stop = bare and not self.stops.unread
        anyway = lost_stop or self._closing is not None or not self._entry_done()
        self._book(await self._accounting.update(trade, position, anyway))
        self._closer.shared = self._accounting.shared
        entry.note_fills(self.trade.quantity)

    def _entry_done(self) -> bool:
        return self._entry.progress.done or self._entry.expired

    def _note_fill(self, position: ExchangePosition | None = None) -> None:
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
        if position and self._fresh and not trade.fees and position.quantity == trade.quantity:
            trade = replace(trade, entry_price=position.price or trade.entry_price)
        self.trade = trade

    async def _settle(self, position: ExchangePosition | None, held: Decimal) -> NextPoll:
        """Nothing is known to have filled."""
        entry, wanted = self._entry, self._plan.quantity
        if entry.progress.done:
            self.trade = self.trade.rejected("the order ended with nothing filled")
            return NextPoll.LATER
        # Look-ups lag and fail. A position that fits the order does not wait for them.
        fits = held == wanted or (0 < held < wanted and not entry.denied)
        if position and fits and not self._accounting.foreign:
            poll = await self._defend(held, position.mark)
        elif entry.expired and rejected_for(self._accounting.error, Reason.UNLISTED):
            detail = "it was delisted with the order status unknown, and nothing is booked"
            self._parts.alerts.event(f"Check {self._plan.symbol} on the exchange: {detail}.")
            self.trade = self.trade.rejected(detail)
            return NextPoll.LATER
        elif entry.expired and not self._accounting.error:
            self.trade = self.trade.rejected(f"{GIVEN_UP} exchange: {self.trade.detail}")
            return NextPoll.LATER
        else:
            poll = self._wait()
        if poll is NextPoll.LATER:
            message = f"Order status unknown for the entry on {self._plan.symbol}: {entry.doubt}."
            advice = (
                "It is not sent again, and the symbol is blocked until the exchange settles it."
            )
            self._parts.alerts.fault(f"unknown:{self._plan.symbol}", f"{message} {advice}")
        return poll

    async def _defend(self, own: Decimal, mark: Decimal) -> NextPoll:
        if self._closing is None:
            # A position list that lags must not make a stop smaller.
            size = own if self.trade.state.pending else max(own, self.trade.held)
            self._adopt_tighter_stop(mark)
            verdict = await self.stops.keep(size, mark)
            self.trade = replace(self.trade, stop_id=self.stops.stop_id)
            if self.stops.standing:
                self.trade = self.trade.with_stops_in_place()
            if isinstance(verdict, NextPoll):
                if self.stops.unread:
                    raise self.stops.unread
                return verdict
            self.close(verdict)
        return await self._close(own)

    def _check_liquidation(self, position: ExchangePosition) -> None:
        plan, price = self._plan, position.liquidation
        self.overleveraged = price > 0 and (price - self.trade.stop) * plan.side.sign >= 0
        if self.overleveraged:
            message = f"{plan.symbol} would be liquidated before its stop: lower its leverage."
            self._parts.alerts.fault(f"liquidation:{plan.symbol}", message)

    def _check_size(self) -> None:
        """Two homes that rule alike send the same client id, which most exchanges take twice."""
        symbol = self._plan.symbol
        if self.trade.quantity > self._plan.quantity and not self._closing:
            self.close(Exit.UNPROTECTED)
            cause = f"{symbol} filled for more than its plan: is another Kestrel on this account?"
            halted = self._parts.halt(cause)
            self._parts.alerts.event(f"{cause} The position is being closed. {halted}")

    async def _close(self, own: Decimal) -> NextPoll:
        """The stop stays until the position is gone."""
        assert self._closing
        await self._entry.cancel_order()
        before, naked = self._closer.failures, not self.stops.covers(own)
        poll = await self._closer.push(self._plan.side, own, self._closing, naked)
        error, symbol = self._closer.error, self._plan.symbol
        failed_again = self._closer.failures > before > 0
        if error is None or not (failed_again or poll is NextPoll.LATER):
            return poll
        self._parts.alerts.fault(f"close:{symbol}", f"{symbol} could not be closed yet: {error}")
        hopeless = rejected_for(error, Reason.TOO_SMALL, Reason.UNLISTED)
        if naked and not (hopeless or self.stops.unread):
            await self.stops.send(own)
        return NextPoll.LATER

    async def _finish(self) -> NextPoll:
        """The position list shows none of it. The stops stay until a second source agrees."""
        trade, closer = self.trade, self._closer
        if not self._entry_done():
            if trade.exited_quantity:
                await self._entry.cancel_order()
            return self._wait()
        if not trade.held or closer.emptied:
            if self._awaits_the_list():
                return NextPoll.LATER
            await self.stops.cancel()
        at_rest = await closer.at_rest() and await self._partials.at_rest(self.trade)
        confirmed = not trade.held or closer.emptied or await self._stopped_out()
        if at_rest and (closed := await self._accounting.closed(trade, confirmed)):
            by_hand = any(move.order_id for move in trade.moves) and closed.exit is Exit.OUTSIDE
            if by_hand and await self.stops.fired():
                closed = replace(closed, exit=Exit.STOP)
            self._book(closed)
            return NextPoll.LATER
        return self._wait() if confirmed else await self._dispute()

    def _awaits_the_list(self) -> bool:
        """A forgotten stop would act on the next position. A known one shows when lists work."""
        timing, symbol = self._parts.timing, self._plan.symbol
        if not self.stops.hidden or self._hidden.reached(timing.incomplete):
            return False
        if self._hidden.reached(timing.disputed):
            message = f"{symbol} is flat, and is blocked until the exchange lists its orders again."
            self._parts.alerts.fault(f"disputed:{symbol}", message)
        return True

    async def _stopped_out(self) -> bool:
        return not self.protected and await self.stops.fired()

    async def _dispute(self) -> NextPoll:
        """The fills say that it is open. They may only lag, but so may the list."""
        symbol = self._plan.symbol
        if self._disputed.reached(self._parts.timing.disputed):
            self._parts.alerts.fault(f"disputed:{symbol}", disagreement(symbol))
        flat = rejected_for(self.stops.error, Reason.NOTHING_TO_REDUCE, Reason.UNLISTED)
        if self._closing or not (self.trade.stop_id or flat):
            return await self._defend(self.trade.held, mark=ZERO)
        return self._wait()

    def _agreed(self) -> None:
        self._closer.emptied = False
        self._disputed.reset()
        self._parts.alerts.clear(f"disputed:{self._plan.symbol}")

    def _wait(self) -> NextPoll:
        self._waits -= 1
        return NextPoll.SOON if self._waits > 0 else NextPoll.LATER

    def _save(self) -> None:
        if self.trade != self._saved:
            self._saved = self.trade
            self._parts.store.save_trade(self.trade)
        if self.trade.state.final:
            for fault in _FAULTS:
                self._parts.alerts.clear(f"{fault}:{self._plan.symbol}")
