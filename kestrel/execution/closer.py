"""Closes a position with reduce-only market orders, one at a time."""

from collections import Counter
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import Instrument, to_step
from kestrel.domain.ports import Clock
from kestrel.domain.setup import Side
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import ZERO, Exit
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
        self._size = ZERO
        """What the close in flight would leave none of, or zero if it is only a part."""
        self._before: Decimal | None = None
        """What was held when the close in flight was sent. None for one from before a restart."""
        self._rest: Decimal | None = None
        """What the last close left, by its own report."""
        self._terms: Instrument | None = None
        """Read once a close has been refused: exchanges change them while positions are open."""
        self.shared = False
        """Somebody else has a part in the position, so no close may be larger than Kestrel's."""
        self.working = False
        """The exchange's last word is that a close is on its way."""
        self.emptied = False
        """A close took all that was left, or was refused as there was nothing to reduce."""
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
        if self.shared and self._rest is not None and not self._sent.reached(self._timing.settle):
            # The lists may not show the last close yet, and one more would take the other part.
            quantity = min(quantity, self._rest)
        if quantity <= 0:
            return NextPoll.LATER
        self._in_flight, self.error, self._before = self._next_id(why), None, quantity
        size = self._fitted(quantity)
        self._size, self.emptied = quantity if size >= quantity else ZERO, False
        try:
            await self._exchange.reduce(self._symbol, held, size, self._in_flight)
        except ExchangeError as error:
            return await self._failed(error, quantity, size)
        finally:
            self._sent.restart()
        return NextPoll.NOW

    async def push_blind(self, held: Side, quantity: Decimal, why: Exit) -> None:
        """Beside `push`, and with nothing read. Each would take from somebody else's part."""
        if self.shared or rejected_for(self.error, *_HOPELESS):
            return
        self._lost = Stopwatch(self._clock)
        self._lost.restart()
        try:
            size = self._fitted(quantity)
            await self._exchange.reduce(self._symbol, held, size, self._next_id(why))
        except ExchangeError as error:
            await self._learn(error)

    async def at_rest(self) -> bool:
        """Whether no close can still fill. One left in flight could hit the next position."""
        await self._follow(self._timing.resend)
        return not self._in_flight and (not self._lost or self._lost.reached(self._timing.resend))

    async def _follow(self, patience: int) -> None:
        if self._in_flight is None:
            return
        lost, progress = self._sent.reached(patience), None
        with suppress(ExchangeError):
            progress = await self._exchange.status(self._symbol, self._in_flight)
        self.working = progress is not None and not progress.done
        if progress is not None:
            self.error = None
            self.emptied |= 0 < self._size <= progress.filled
            if progress.done and not progress.filled:
                self.error = ExchangeError("the closing order ended with nothing filled")
                self.failures += 1
            elif not progress.done and self._sent.reached(self._timing.settle):
                self.error = ExchangeError("the closing order does not fill")
                with suppress(ExchangeError):
                    await self._exchange.cancel_order(self._symbol, self._in_flight)
            if progress.done:
                self._in_flight = None
                self._rest = self._before and self._before - progress.filled
        elif lost:
            self._in_flight, self._lost, self._sent = None, self._sent, Stopwatch(self._clock)

    async def _failed(self, error: ExchangeError, quantity: Decimal, size: Decimal) -> NextPoll:
        if rejected_for(error, Reason.DUPLICATE):
            # Sent before a restart, and perhaps still working: it is followed like any other.
            # Its size is not known, so its fill says nothing of what is left.
            self._size, self._before = ZERO, None
            return NextPoll.NOW
        self.error = error
        self.failures += 1
        if not isinstance(error, Rejected):
            return NextPoll.SOON
        self._in_flight = None
        await self._learn(error)
        if self._fitted(quantity) != size:
            self.error = None
            return NextPoll.NOW
        return (
            NextPoll.SOON
            if error.why in (Reason.NOTHING_TO_REDUCE, Reason.BUSY)
            else NextPoll.LATER
        )

    async def _learn(self, error: ExchangeError) -> None:
        self.emptied |= rejected_for(error, Reason.NOTHING_TO_REDUCE)
        if rejected_for(error, Reason.INVALID, Reason.TOO_SMALL):
            with suppress(ExchangeError):
                self._terms = await self._exchange.instrument(self._symbol, afresh=True)

    def _fitted(self, quantity: Decimal) -> Decimal:
        """Whole lots first, then the rest rounded up: reduce-only, it takes only what is there."""
        if (terms := self._terms) is None:
            return quantity
        size = to_step(min(quantity, terms.max_quantity or quantity), terms.lot, up=False)
        if size and size >= terms.min_quantity:
            return size
        return quantity if self.shared else terms.covering(quantity)

    def _next_id(self, why: Exit) -> str:
        self._numbers[why] += 1
        return client_id(self._stem, why, self._numbers[why] - 1)
