"""Closes a position with reduce-only market orders, one at a time."""

from collections import Counter
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.ports import Clock
from kestrel.domain.setup import Side
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import Exit
from kestrel.exchanges.ids import client_id
from kestrel.exchanges.port import Exchange, Reason, Rejected, rejected_for
from kestrel.execution.parts import NextPoll, OrderTiming, Stopwatch

_HOPELESS = (Reason.TOO_SMALL, Reason.UNLISTED)


class Closer:
    def __init__(
        self, exchange: Exchange, clock: Clock, timing: OrderTiming, symbol: str, stem: str
    ) -> None:
        self._exchange, self._clock, self._timing = exchange, clock, timing
        self._symbol, self._stem = symbol, stem
        self._numbers: Counter[Exit] = Counter()
        self._in_flight: str | None = None
        self._sent = Stopwatch(clock)
        self._lost: Stopwatch | None = None
        """Since the sending of the last close that was given up for lost."""
        self._largest: Decimal | None = None
        self.error: ExchangeError | None = None
        """What went wrong with the last close, unless the exchange turned out to have taken it."""
        self.failures = 0

    async def push(self, held: Side, quantity: Decimal, why: Exit, naked: bool = False) -> NextPoll:
        """Take one step towards flat. `quantity` must have been read since the last step."""
        if self._in_flight:
            await self._follow(self._timing.hurry if naked else self._timing.resend)
            return NextPoll.LATER if self._in_flight else NextPoll.SOON
        if rejected_for(self.error, *_HOPELESS) and not self._sent.reached(MINUTE):
            return NextPoll.LATER
        name = client_id(self._stem, why, self._numbers[why])
        self._numbers[why] += 1
        self._in_flight, self.error = name, None
        try:
            size = min(quantity, self._largest or quantity)
            await self._exchange.reduce(self._symbol, held, size, name)
        except ExchangeError as error:
            return await self._failed(error, size)
        finally:
            self._sent.restart()
        return NextPoll.NOW

    async def at_rest(self) -> bool:
        """Whether no close can still fill. One left in flight could hit the next position."""
        await self._follow(self._timing.resend)
        return not self._in_flight and (not self._lost or self._lost.reached(self._timing.resend))

    async def _follow(self, patience: int) -> None:
        if self._in_flight is None:
            return
        lost, progress = self._sent.reached(patience), None
        with suppress(ExchangeError):
            progress = await self._exchange.progress(self._symbol, self._in_flight)
        if progress is not None:
            self.error = None
            if progress.done and not progress.filled:
                self.error = ExchangeError("the closing order ended with nothing filled")
                self.failures += 1
            elif not progress.done and self._sent.reached(self._timing.settle):
                self.error = ExchangeError("the closing order does not fill")
                with suppress(ExchangeError):
                    await self._exchange.cancel_order(self._symbol, self._in_flight)
            if progress.done:
                self._in_flight = None
        elif lost:
            self._in_flight, self._lost, self._sent = None, self._sent, Stopwatch(self._clock)

    async def _failed(self, error: ExchangeError, size: Decimal) -> NextPoll:
        if rejected_for(error, Reason.DUPLICATE):
            # Sent before a restart, and perhaps still working: it is followed like any other.
            return NextPoll.NOW
        self.error = error
        self.failures += 1
        if not isinstance(error, Rejected):
            return NextPoll.SOON
        self._in_flight = None
        if error.why is Reason.INVALID:
            # Exchanges lower their largest market order while positions are open.
            with suppress(ExchangeError):
                terms = await self._exchange.instrument(self._symbol, afresh=True)
                if terms.max_quantity and terms.max_quantity < size:
                    self._largest, self.error = terms.max_quantity, None
                    return NextPoll.NOW
        return (
            NextPoll.SOON
            if error.why in (Reason.NOTHING_TO_REDUCE, Reason.BUSY)
            else NextPoll.LATER
        )
