"""Keeps one stop and one target of the right size on the exchange, or says that it cannot.

A new stop is read back before an old one is cancelled, and no stop is ever moved.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.trade import Exit, Trade
from kestrel.exchanges.ids import Role, client_id, stem_of
from kestrel.exchanges.port import Order, Reason, Rejected, Unfamiliar, rejected_for
from kestrel.execution.parts import BrokerParts, NextPoll, Stopwatch

_TRIES = 3
_PASSING = (Reason.BUSY, Reason.CLOCK, Reason.NOTHING_TO_REDUCE, Reason.TOO_SMALL, Reason.UNLISTED)


class Stops:
    def __init__(self, parts: BrokerParts, trade: Trade) -> None:
        self._parts, self._plan, self._stem = parts, trade.plan, trade.id
        self._numbers: Counter[Role] = Counter()
        self._tries = 0
        self._missed = self._stop_accepted = False
        self._error: ExchangeError | None = None
        self._unlisted, self._beyond = Stopwatch(parts.clock), Stopwatch(parts.clock)
        self._target_sent: int | None = None
        self._stop, self.stop_id = trade.stop, trade.stop_id

    def covers(self, quantity: Decimal, triggers: Sequence[Order]) -> bool:
        stops = (order for order in self._own(triggers) if order.stop == self._stop)
        return any(stop.quantity is None or stop.quantity >= quantity for stop in stops)

    async def keep(
        self, quantity: Decimal, mark: Decimal, triggers: Sequence[Order]
    ) -> NextPoll | Exit:
        """An `Exit` means that the position has to be closed at market, for that reason."""
        plan, own = self._plan, self._own(triggers)
        self._unlisted.reset()
        fitting = [order for order in own if order.quantity in (None, quantity)]
        fitting.sort(key=lambda order: (not order.of_position, not order.target, order.id))
        stop = next((order for order in fitting if order.stop == self._stop), None)
        if stop is None:
            return await self._repair_stop(quantity, mark, triggers)
        self.stop_id, self._tries, self._missed, self._error = stop.id, 0, False, None
        if self._overrun(mark):
            return Exit.STOP
        target = next((order for order in (stop, *fitting) if order.target == plan.target), None)
        for order in own:
            if order not in (stop, target) and not order.of_position:
                with suppress(ExchangeError):
                    await self._parts.exchange.cancel(order)
        if target is None:
            return await self._repair_target(quantity, mark)
        self._target_sent = None
        self._parts.alerts.clear(f"target:{plan.symbol}")
        return NextPoll.LATER

    def unseen(self, mark: Decimal) -> Exit | None:
        """For when the stops cannot be listed. One that was read back is trusted to be there."""
        if self._overrun(mark):
            return Exit.STOP
        if not self.stop_id and self._unlisted.reached(self._parts.timing.resend):
            symbol = self._plan.symbol
            message = f"The stop on {symbol} cannot be read back, so the position is being closed."
            self._parts.alerts.fault(f"stop:{symbol}", message)
            return Exit.UNPROTECTED
        return None

    async def send_first_stop(self, quantity: Decimal) -> None:
        """Where no stop can be there yet, none of the exchange's lists has to be waited for."""
        if not (self._parts.exchange.attaches or self.stop_id or self._stop_accepted):
            await self.send_stop(quantity)

    async def send_stop(self, quantity: Decimal) -> None:
        """A second stop is harmless and is soon cancelled, so one in doubt may be sent again."""
        self._error, self._missed = await self._place(Role.STOP, quantity), False
        exists = rejected_for(self._error, Reason.DUPLICATE)
        self._tries += not exists
        self._stop_accepted = exists or self._error is None

    def _own(self, triggers: Sequence[Order]) -> list[Order]:
        return [o for o in triggers if o.of_position or stem_of(o.client_id) == self._stem]

    async def _repair_stop(
        self, quantity: Decimal, mark: Decimal, triggers: Sequence[Order]
    ) -> NextPoll | Exit:
        if rejected_for(self._error, Reason.CROSSED):
            return Exit.STOP
        if not self._missed:
            # It may have just fired or be about to appear: the two reads are not one moment.
            self._missed = True
            return NextPoll.SOON
        if self._past(self._stop, mark) or await self._fired(triggers):
            return Exit.STOP
        if self._tries >= _TRIES or rejected_for(self._error, Reason.TOO_SMALL):
            if self.covers(quantity, triggers):
                self._tries, self._error = 0, None
                return NextPoll.LATER
            return self._give_up()
        await self.send_stop(quantity)
        return NextPoll.NOW

    async def _fired(self, triggers: Sequence[Order]) -> bool:
        if self.stop_id and all(order.id != self.stop_id for order in triggers):
            with suppress(ExchangeError):
                if await self._parts.exchange.fired(self._plan.symbol, self.stop_id):
                    return True
                self.stop_id = ""
        return False

    def _give_up(self) -> Exit:
        """An exchange that is up and takes no stop would do the same to the next entry."""
        error, symbol = self._error, self._plan.symbol
        cause = str(error or "it was accepted and never listed")
        message = f"No stop could be placed on {symbol}, so the position is being closed: {cause}."
        answered = error is None or isinstance(error, Rejected | Unfamiliar)
        if answered and not rejected_for(error, *_PASSING):
            try:
                self._parts.switch.halt(f"no stop could be placed on {symbol}")
                message += " Entries are halted until `kestrel resume`."
            except OSError as failure:
                message += f" Entries could not be halted ({failure.strerror}): stop the daemon."
        self._parts.alerts.fault(f"stop:{symbol}", message)
        return Exit.UNPROTECTED

    async def _repair_target(self, quantity: Decimal, mark: Decimal) -> NextPoll | Exit:
        now, sent = self._parts.clock.now(), self._target_sent
        if sent is not None and 0 <= now - sent < self._parts.timing.resend:
            return NextPoll.LATER
        if mark > 0 and not self._past(self._plan.target, mark):
            return Exit.TARGET
        error = await self._place(Role.TARGET, quantity)
        if rejected_for(error, Reason.CROSSED):
            return Exit.TARGET
        if not rejected_for(error, Reason.DUPLICATE):
            self._target_sent = now
            if error and sent is not None:
                message = f"{self._plan.symbol} has its stop, but no target yet: {error}"
                self._parts.alerts.fault(f"target:{self._plan.symbol}", message)
        return NextPoll.NOW

    async def _place(self, role: Role, quantity: Decimal) -> ExchangeError | None:
        name = client_id(self._stem, role, self._numbers[role])
        self._numbers[role] += 1
        plan = self._plan
        leg, price = (Exit.STOP, self._stop) if role is Role.STOP else (Exit.TARGET, plan.target)
        try:
            await self._parts.exchange.place(plan, leg, price, quantity, name)
        except ExchangeError as error:
            return error
        return None

    def _overrun(self, mark: Decimal) -> bool:
        """Whether the stop has gone on waiting while the mark price lay beyond it."""
        if not self._past(self._stop, mark):
            self._beyond.reset()
            return False
        return self._beyond.reached(self._parts.timing.resend)

    def _past(self, price: Decimal, mark: Decimal) -> bool:
        """Whether the mark is on the losing side of a price. Zero is no price."""
        return mark > 0 and (mark - price) * self._plan.side.sign <= 0
