"""The exchange's clock, which alone says when a candle has closed. No one reply makes it jump."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from kestrel.domain.errors import ExchangeError
from kestrel.domain.ports import MarketSource
from kestrel.domain.times import SECOND
from kestrel.exchanges.port import together
from kestrel.system.clock import wall_time

AskTime = Callable[[], Awaitable[int]]
_TOLERANCE = SECOND
_MOST_READINGS = 4
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


@dataclass(frozen=True, slots=True)
class ClockReading:
    """The exchange read its clock somewhere on the round trip.

    So it is ahead of the monotonic clock by between `least` and `most`.
    """

    time: int
    least: int
    most: int

    def agrees(self, least: int, most: int) -> bool:
        return self.least - _TOLERANCE <= most and least <= self.most + _TOLERANCE


async def confirmed_reading(ask: AskTime, offset: int | None = None) -> ClockReading:
    """A clock reading that fits the known `offset`, or that a second reading bears out."""
    # With nothing to go by, both are asked for at once: a position may be waiting for its stop.
    first = (_read(ask) for _ in range(2 if offset is None else 1))
    readings: list[ClockReading] = sorted(await together(*first), key=lambda reading: reading.least)
    while True:
        *earlier, last = readings
        fits = offset is not None and last.agrees(offset, offset)
        if fits or any(last.agrees(other.least, other.most) for other in earlier):
            return last
        if len(readings) == _MOST_READINGS:
            raise ExchangeError(f"the exchange told {len(readings)} different times in a row")
        readings.append(await _read(ask))


async def confirmed_time(ask: AskTime) -> int:
    return (await confirmed_reading(ask)).time


async def _read(ask: AskTime) -> ClockReading:
    sent = monotonic()
    told = await ask()
    return ClockReading(told, told - monotonic(), told - sent)


def monotonic() -> int:
    """Unlike `time.monotonic` on Linux, it goes on while the machine is suspended."""
    return time.clock_gettime_ns(_STEADY) // 1_000_000


class ExchangeClock:
    """Runs on the monotonic clock between readings, so a step of this machine's does not move it.

    Until the first reading it tells this machine's time.
    """

    def __init__(self, source: MarketSource) -> None:
        self._source = source
        self._offset = wall_time() - monotonic()
        self.last_reading: int | None = None
        """What the exchange itself last said, with nothing added."""

    def now(self) -> int:
        return monotonic() + self._offset

    @property
    def synced(self) -> bool:
        return self.last_reading is not None

    @property
    def skew(self) -> int:
        """How far this machine's clock is ahead of the exchange's."""
        return wall_time() - self.now()

    async def sync(self, ask: AskTime | None = None) -> None:
        """Follow the exchange, forwards or backwards. After an error it runs on as before."""
        known = self._offset if self.synced else None
        reading = await confirmed_reading(ask or self._source.server_time, known)
        # An offset that fits is kept, so that a slow reply does not drag the clock back.
        kept = self._offset if self.synced else reading.least
        self._offset = min(max(kept, reading.least), reading.most)
        self.last_reading = reading.time
