"""Closes a position with reduce-only market orders, one at a time."""

from collections import Counter
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import VenueError
from kestrel.domain.protocols import Clock
from kestrel.domain.setup import Side
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import Exit
from kestrel.execution.ids import client_id
from kestrel.execution.parts import Look
from kestrel.execution.timing import Stopwatch, Timing
from kestrel.execution.venue import Refused, Venue, Why, refused

_HOPELESS = (Why.TOO_SMALL, Why.UNLISTED)


class Closer:
    def __init__(self, venue: Venue, clock: Clock, timing: Timing, symbol: str, stem: str) -> None:
        self._venue, self._clock, self._timing = venue, clock, timing
        self._symbol, self._stem = symbol, stem
        self._numbers: Counter[Exit] = Counter()
        self._in_flight: str | None = None
        self._sent = Stopwatch(clock)
        self._lost: Stopwatch | None = None
        """Since the sending of the last close that was given up for lost."""
        self._largest: Decimal | None = None
        self.error: VenueError | None = None
        """What went wrong with the last close, unless the venue turned out to have taken it."""
        self.failures = 0

    async def push(self, held: Side, quantity: Decimal, why: Exit, naked: bool = False) -> Look:
        """Take one step towards flat. `quantity` must have been read since the last step."""
        if self._in_flight:
            await self._follow(self._timing.hurry if naked else self._timing.resend)
            return Look.LATER if self._in_flight else Look.SOON
        if refused(self.error, *_HOPELESS) and not self._sent.reached(MINUTE):
            return Look.LATER
        name = client_id(self._stem, why, self._numbers[why])
        self._numbers[why] += 1
        self._in_flight, self.error = name, None
        try:
            size = min(quantity, self._largest or quantity)
            await self._venue.reduce(self._symbol, held, size, name)
        except VenueError as error:
            return await self._failed(error, size)
        finally:
            self._sent.restart()
        return Look.NOW

    async def at_rest(self) -> bool:
        """Whether no close can still fill. One left in flight could hit the next position."""
        await self._follow(self._timing.resend)
        return not self._in_flight and (not self._lost or self._lost.reached(self._timing.resend))

    async def _follow(self, patience: int) -> None:
        if self._in_flight is None:
            return
        lost, progress = self._sent.reached(patience), None
        with suppress(VenueError):
            progress = await self._venue.progress(self._symbol, self._in_flight)
        if progress is not None:
            self.error = None
            if progress.done and not progress.filled:
                self.error = VenueError("the closing order ended with nothing filled")
                self.failures += 1
            elif not progress.done and self._sent.reached(self._timing.settle):
                self.error = VenueError("the closing order does not fill")
                with suppress(VenueError):
                    await self._venue.withdraw(self._symbol, self._in_flight)
            if progress.done:
                self._in_flight = None
        elif lost:
            self._in_flight, self._lost, self._sent = None, self._sent, Stopwatch(self._clock)

    async def _failed(self, error: VenueError, size: Decimal) -> Look:
        if refused(error, Why.DUPLICATE):
            # Sent before a restart, and perhaps still working: it is followed like any other.
            return Look.NOW
        self.error = error
        self.failures += 1
        if not isinstance(error, Refused):
            return Look.SOON
        self._in_flight = None
        if error.why is Why.INVALID:
            # Venues lower their largest market order while positions are open.
            with suppress(VenueError):
                terms = await self._venue.instrument(self._symbol, afresh=True)
                if terms.max_quantity and terms.max_quantity < size:
                    self._largest, self.error = terms.max_quantity, None
                    return Look.NOW
        return Look.SOON if error.why in (Why.NOTHING_TO_REDUCE, Why.BUSY) else Look.LATER
