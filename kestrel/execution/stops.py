"""Keeps one stop and one target of the right size on the exchange, or says that it cannot.

Lists lag and come back empty, so an order that one lacks is looked up by its id. No stop is
cancelled until a list and a look-up both show another. So a stop is moved by amending it, or by
placing the new one first.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.text import amount
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import Exit, Trade
from kestrel.exchanges.ids import trade_id_of
from kestrel.exchanges.port import OpenOrder, Reason, Rejected, Unfamiliar, rejected_for, together
from kestrel.execution.guard import Guard
from kestrel.execution.orphans import adoptable, adopted, cancel_all, waiting
from kestrel.execution.parts import BrokerParts, NextPoll, Stopwatch
from kestrel.execution.triggers import Trigger

_TRIES = 3
_PASSING = (Reason.BUSY, Reason.CLOCK, Reason.NOTHING_TO_REDUCE, Reason.TOO_SMALL, Reason.UNLISTED)
_SPARE_STOPS = 3
"""How many are left standing while replies are slow, as the guard would only send them again."""


class Stops:
    def __init__(self, parts: BrokerParts, trade: Trade, guard: Guard) -> None:
        self._parts, self._plan, self._stem, self._guard = parts, trade.plan, trade.id, guard
        self._trade = trade
        self._stop, self._target = (Trigger(parts, trade, leg) for leg in (Exit.STOP, Exit.TARGET))
        self.orders: Sequence[OpenOrder] = ()
        """The symbol's stops and targets, as last read."""
        self.unread: ExchangeError | None = None
        """Why the list could not be read."""
        self.hidden = False
        """The list left out an order that a look-up found, so it may leave out others."""
        self.error: ExchangeError | None = None
        """The answer to the last stop that was sent."""
        self.standing = False
        """There was a stop when the list was last read."""
        self._tries = 0
        self._missed = self._accepted = self._slow = False
        self._unseen, self._beyond = Stopwatch(parts.clock), Stopwatch(parts.clock)
        self._target_sent: int | None = None
        self._amended: tuple[Decimal, Decimal] | None = None
        self._since_amended = Stopwatch(parts.clock)
        self._given_up: Stopwatch | None = None
        """Since the last try to replace a stop that still covers the position."""

    @property
    def stop_id(self) -> str:
        return self._stop.order_id

    async def read(self, quantity: Decimal) -> None:
        """A position can be closed and booked without them, so a failure is only noted."""
        began, orders = time.monotonic(), list[OpenOrder]()
        try:
            orders += await waiting(self._parts.exchange, self._plan.symbol)
            self.unread = None
        except ExchangeError as error:
            self.unread = error
        self._slow, own = time.monotonic() - began > self._parts.timing.blind, self._own(orders)
        legs = (self._stop, self._target) if self._plan.target else (self._stop,)
        lacking = [leg for leg in legs if not self._has(leg, own, quantity)]
        found = await together(*(leg.look_up() for leg in lacking))
        self.orders = [*{order.id: order for order in (*orders, *found) if order}.values()]
        self.hidden = len(self.orders) > len(orders) and self.unread is None

    def covers(self, quantity: Decimal) -> bool:
        """An earlier stop counts, until the one that it was moved to is there."""
        stops = (o for o in self._own(self.orders) if o.quantity is None or o.quantity >= quantity)
        return any(o.stop and (o.stop - self._plan.stop) * self._plan.side.sign >= 0 for o in stops)

    def follow(self, trade: Trade) -> None:
        """Call it when the trade's stop has moved."""
        self._trade = trade
        self._stop.move_to(trade.stop)
        self._tries, self._accepted, self.error, self._given_up = 0, False, None, None
        self.standing = False
        self._unseen.reset()

    def tighter(self, trade: Trade, shared: bool) -> OpenOrder | None:
        """The tightest stop on the exchange, if it is tighter than the trade's.

        Where the position is `shared`, a stop that Kestrel did not place is for the other part.
        """
        found = self._own(self.orders) + [
            order for order in self.orders if adoptable(trade, order) and not shared
        ]
        gains = {o: (o.stop - self._stop.price) * self._plan.side.sign for o in found if o.stop}
        return max((o for o in gains if gains[o] > 0), key=gains.__getitem__, default=None)

    async def cancel(self) -> None:
        """Once the position is gone."""
        await cancel_all(
            self._parts.exchange, (o for o in self._own(self.orders) if not o.of_position)
        )

    async def keep(self, quantity: Decimal, mark: Decimal) -> NextPoll | Exit:
        """An `Exit` means that the position has to be closed at market, for that reason."""
        own = self._own(self.orders)
        own.sort(key=lambda order: (not order.of_position, not order.target, order.id))
        stop = next((order for order in own if self._stop.fits(order, quantity)), None)
        self.standing = stop is not None or (self.standing and self.unread is not None)
        if stop is None:
            return self._without_a_list(mark) if self.unread else await self._repair(quantity, mark)
        self._stop.seen(stop)
        self._given_up = None
        self._parts.alerts.clear(f"move:{self._plan.symbol}")
        self._tries, self._missed, self._accepted, self.error = 0, False, False, None
        self._unseen.reset()
        if self._overrun(mark):
            return Exit.STOP
        target = next((order for order in (stop, *own) if self._target.fits(order, quantity)), None)
        if target:
            self._target.seen(target)
            self._target_sent = None
            self._parts.alerts.clear(f"target:{self._plan.symbol}")
        if stop.attached:
            self._amended = None
        elif await self._amend(quantity):
            return NextPoll.SOON
        await self._cancel_surplus(stop, [order for order in own if order not in (stop, target)])
        return (
            NextPoll.LATER
            if target or self.unread or not self._plan.target
            else await self._repair_target(quantity, mark)
        )

    async def fired(self) -> bool:
        """Whether the stop that was last read back has been triggered."""
        if self.stop_id and all(order.id != self.stop_id for order in self.orders):
            with suppress(ExchangeError):
                return await self._parts.exchange.fired(self._plan.symbol, self.stop_id)
        return False

    async def send_first(self, quantity: Decimal) -> None:
        """Where no stop can be there yet, none of the exchange's lists has to be waited for."""
        if not (self._parts.exchange.attaches or self.stop_id or self._accepted):
            await self.send(quantity)

    async def send(self, quantity: Decimal) -> None:
        """A reply that is late is not waited for."""
        self._tries, self._missed = self._tries + 1, False
        self.error = ExchangeError("the exchange has not answered")
        request = self._guard.send(self.place(quantity))
        await asyncio.wait([request], timeout=self._parts.timing.blind)

    async def place(self, quantity: Decimal) -> None:
        sent = time.monotonic()
        self.error = error = await self._stop.send(quantity)
        self._accepted = error is None or self._exists
        flat = rejected_for(error, Reason.NOTHING_TO_REDUCE, Reason.UNLISTED)
        if flat or (self._exists and self._parts.exchange.reuses_ids):
            self._guard.proven(sent)
        elif rejected_for(error, Reason.BUSY) and self.stop_id:
            # Asking on would only lengthen a ban, and there was a stop at the last look.
            self._guard.proven(sent)

    @property
    def failed(self) -> bool:
        """The last stop that was sent is not known to be there, nor to be needless."""
        return not (self._accepted or rejected_for(self.error, Reason.NOTHING_TO_REDUCE))

    @property
    def _exists(self) -> bool:
        return rejected_for(self.error, Reason.DUPLICATE)

    def _own(self, orders: Sequence[OpenOrder]) -> list[OpenOrder]:
        return [
            order
            for order in orders
            if order.of_position
            or trade_id_of(order.client_id) == self._stem
            or adopted(self._trade, order)
        ]

    @staticmethod
    def _has(leg: Trigger, own: Sequence[OpenOrder], quantity: Decimal) -> bool:
        return any(leg.is_one(o) and (o.quantity is None or o.quantity >= quantity) for o in own)

    def _without_a_list(self, mark: Decimal) -> NextPoll | Exit:
        """A stop that was read back, or refused as a duplicate, is trusted to be there."""
        if self._overrun(mark):
            return Exit.STOP
        if self.stop_id or self._exists or not self._unseen.reached(self._parts.timing.resend):
            return NextPoll.LATER
        symbol = self._plan.symbol
        message = f"The stop on {symbol} cannot be read back, so the position is being closed."
        self._parts.alerts.fault(f"stop:{symbol}", message)
        return Exit.UNPROTECTED

    async def _repair(self, quantity: Decimal, mark: Decimal) -> NextPoll | Exit:
        if rejected_for(self.error, Reason.CROSSED):
            return Exit.STOP
        overdue = self._unseen.reached(self._parts.timing.resend)
        if not self._missed:
            # It may have just fired or be about to appear: the two reads are not one moment.
            self._missed = True
            return NextPoll.SOON
        if self._past(self._stop.price, mark) or await self.fired():
            return Exit.STOP
        covered = self.covers(quantity)
        if covered and self._given_up and not self._given_up.reached(MINUTE):
            return NextPoll.LATER
        if await self._amend(quantity):
            return NextPoll.SOON
        if self._accepted and (self._tries > 1 or self._exists) and not overdue:
            return NextPoll.LATER  # Exchanges have taken five seconds to list a new stop.
        if self._exists or (self.stop_id and not self._tries):
            self._stop.change_id()
            self._tries = 0
            self._unseen.restart()
        spent = self._tries >= _TRIES or (self._accepted and self._tries > 1)
        if spent or rejected_for(self.error, Reason.TOO_SMALL):
            return self._keep_the_old(quantity) if covered else self.give_up()
        await self.send(quantity)
        return NextPoll.NOW

    async def _amend(self, quantity: Decimal) -> bool:
        """One try a minute, of what a fresh look-up shows wrong. Meanwhile a new one is placed."""
        wanted, exchange = (self._stop.price, self._stop.size(quantity)), self._parts.exchange
        listed = next((o for o in self._own(self.orders) if o.stop and o.attached), None)
        if listed is None or (self._amended == wanted and not self._since_amended.reached(MINUTE)):
            return False
        self._since_amended.restart()
        self._amended, self._missed = wanted, False
        try:
            order = await exchange.trigger(self._plan.symbol, listed.id, "")
            if order and not self._stop.fits(order, quantity):
                stop = None if self._stop.is_one(order) else wanted[0]
                size = None if order.quantity in (None, wanted[1]) else wanted[1]
                await exchange.amend(order, stop, size)
        except ExchangeError as error:
            if rejected_for(error, Reason.INVALID, Reason.TOO_SMALL):
                await self._stop.read_terms()
        return True

    def _keep_the_old(self, quantity: Decimal) -> NextPoll:
        if not self._has(self._stop, self._own(self.orders), quantity):
            symbol, cause = self._plan.symbol, self.error or "it was accepted and never listed"
            self._parts.alerts.fault(
                f"move:{symbol}",
                f"The stop-loss on {symbol} could not be moved to {amount(self._stop.price)}: "
                f"{cause}. The old one stays, and Kestrel closes at market at the new price.",
            )
        self._tries, self._accepted, self.error = 0, False, None
        self._given_up = Stopwatch(self._parts.clock)
        self._given_up.restart()
        return NextPoll.LATER

    def give_up(self) -> Exit:
        """An exchange that is up and takes no stop would do the same to the next entry."""
        error, symbol = self.error, self._plan.symbol
        cause = str(error or "it was accepted and never listed")
        message = f"No stop could be placed on {symbol}, so the position is being closed: {cause}."
        answered = error is None or isinstance(error, Rejected | Unfamiliar)
        if answered and not rejected_for(error, *_PASSING):
            message += " " + self._parts.halt(f"no stop could be placed on {symbol}")
        self._parts.alerts.fault(f"stop:{symbol}", message)
        return Exit.UNPROTECTED

    async def _cancel_surplus(self, kept: OpenOrder, surplus: list[OpenOrder]) -> None:
        surplus = [order for order in surplus if not order.of_position]
        stops = [order for order in surplus if order.stop]
        spared = stops[-_SPARE_STOPS:] if self._slow else []
        if len(stops) > len(spared):
            try:
                confirmed = await self._parts.exchange.trigger(self._plan.symbol, kept.id, "")
            except ExchangeError:
                confirmed = None
            spared = spared if confirmed else stops
        await cancel_all(self._parts.exchange, (o for o in surplus if o not in spared))

    async def _repair_target(self, quantity: Decimal, mark: Decimal) -> NextPoll | Exit:
        now, sent = self._parts.clock.now(), self._target_sent
        if sent is not None and 0 <= now - sent < self._parts.timing.resend:
            return NextPoll.LATER
        if mark > 0 and not self._past(self._target.price, mark):
            return Exit.TARGET
        error = await self._target.send(quantity)
        if rejected_for(error, Reason.CROSSED):
            return Exit.TARGET
        self._target_sent = now
        if error and sent is not None and not rejected_for(error, Reason.DUPLICATE):
            message = f"{self._plan.symbol} has its stop, but no target yet: {error}"
            self._parts.alerts.fault(f"target:{self._plan.symbol}", message)
        return NextPoll.NOW

    def _overrun(self, mark: Decimal) -> bool:
        """Whether the stop has gone on waiting while the mark price lay beyond it."""
        if not self._past(self._stop.price, mark):
            self._beyond.reset()
            return False
        return self._beyond.reached(self._parts.timing.resend)

    def _past(self, price: Decimal, mark: Decimal) -> bool:
        """Whether the mark is on the losing side of a price. Zero is no price."""
        return mark > 0 and (mark - price) * self._plan.side.sign <= 0
