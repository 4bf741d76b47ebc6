"""One intent's entry order: sent at most once, and followed until the exchange has settled it."""

import time
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import SECOND
from kestrel.domain.trade import Trade
from kestrel.exchanges.ids import Role, client_id
from kestrel.exchanges.port import OrderStatus, Reason, Rejected, Restricted, rejected_for
from kestrel.execution.parts import BrokerParts, Stopwatch


class Entry:
    def __init__(self, parts: BrokerParts, trade: Trade) -> None:
        self._parts, self._plan, self._stem = parts, trade.plan, trade.id
        self._send_by = trade.send_by
        self._name = client_id(trade.id, Role.ENTRY)
        # After a restart nobody knows when it was sent, only that it was before the first look.
        self._sent, self._prompt = Stopwatch(parts.clock), Stopwatch(parts.clock)
        self.progress = OrderStatus(trade.quantity >= trade.plan.quantity, trade.quantity)
        self.answered = self.progress.done
        """The last look-up gave `progress`, or denied the order."""
        self.denied = False
        """The exchange's last word is that it knows no such order."""
        self.expired = False
        """It was still denied when it could no longer have been on its way."""
        self.doubt = "the daemon stopped before the order's status was known"
        self.restriction: Restricted | None = None

    async def send(self) -> str | None:
        """The reason, where it is certain that no order exists."""
        bracket = client_id(self._stem, Role.BRACKET)
        for last in (False, True):
            if reason := self._parts.switch.reason():
                return f"halted: {reason}"
            if reason := await self._too_late(ask=last):
                return f"not sent: {reason}"
            try:
                self._note(await self._parts.exchange.enter(self._plan, self._name, bracket))
                self.doubt = "the exchange accepted it, and shows no fill"
            except ExchangeError as error:
                if rejected_for(error, Reason.CLOCK) and not last:
                    continue
                if isinstance(error, Restricted):
                    self.restriction = error
                if isinstance(error, Rejected) and error.why is not Reason.DUPLICATE:
                    return str(error)
                self.doubt = str(error)
            break
        self._sent.restart()
        self._prompt.restart()
        return None

    async def follow(self) -> None:
        """Ask after it, unless it is done. A failure to learn anything changes nothing."""
        if self.progress.done:
            return
        timing, asked = self._parts.timing, time.monotonic()
        late, lost = self._sent.reached(timing.settle), self._prompt.reached(timing.lost)
        long_lost = self._sent.reached(timing.lost_if_slow)
        try:
            progress = await self._parts.exchange.status(self._plan.symbol, self._name)
        except ExchangeError as error:
            progress = None
            if not rejected_for(error, Reason.UNLISTED):
                self.answered = self.denied = self.expired = False
                return
        self.answered, self.denied = True, progress is None
        if slow := time.monotonic() - asked >= timing.blind:
            self._prompt.restart()
        self.expired = self.denied and (long_lost or (lost and not slow))
        self._note(progress)
        if late and progress:
            await self.cancel_order()

    async def cancel_order(self) -> None:
        if not self.progress.done:
            with suppress(ExchangeError):
                await self._parts.exchange.cancel_order(self._plan.symbol, self._name)

    def note_fills(self, filled: Decimal) -> None:
        """Fills for the whole quantity settle it, whatever the look-ups say."""
        if filled >= self._plan.quantity and not self.progress.done:
            self.progress = OrderStatus(True, filled)

    async def _too_late(self, ask: bool) -> str | None:
        """A paused virtual machine's clocks stand still: only a refused timestamp tells of it."""
        if self._send_by is None:
            return None
        exchange, now = self._parts.exchange, self._parts.clock.now()
        try:
            if ask or await exchange.signing_time() > self._send_by:
                now = await exchange.server_time()
        except ExchangeError as error:
            return str(error)
        late = (now - self._send_by) / SECOND
        return (
            f"it is {late:,.0f} s too late for the price that it was sized at" if late > 0 else None
        )

    def _note(self, progress: OrderStatus | None) -> None:
        if progress and progress.filled >= self.progress.filled:
            self.progress = progress
