"""Reads an exchange's clock. One reply alone never makes it jump."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import SECOND
from kestrel.exchanges.port import together

AskTime = Callable[[], Awaitable[int]]

_TOLERANCE = SECOND
_MOST_READINGS = 4
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


@dataclass(frozen=True, slots=True)
class Reading:
    """The exchange read its clock somewhere on the round trip.

    So it is ahead of the monotonic clock by between `least` and `most`.
    """

    time: int
    least: int
    most: int

    def agrees(self, least: int, most: int) -> bool:
        return self.least - _TOLERANCE <= most and least <= self.most + _TOLERANCE


async def confirmed_reading(ask: AskTime, offset: int | None = None) -> Reading:
    """One that fits `offset`, the exchange's known lead, or that a second reading bears out."""
    # With nothing to go by, both are asked for at once: a position may be waiting for its stop.
    first = (_read(ask) for _ in range(2 if offset is None else 1))
    readings: list[Reading] = sorted(await together(*first), key=lambda reading: reading.least)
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


async def _read(ask: AskTime) -> Reading:
    sent = monotonic()
    told = await ask()
    return Reading(told, told - monotonic(), told - sent)


def monotonic() -> int:
    """Unlike `time.monotonic` on Linux, it goes on while the machine is suspended."""
    return time.clock_gettime_ns(_STEADY) // 1_000_000
