import asyncio
import time

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import DAY, MINUTE, SECOND
from kestrel.market.clock import ExchangeClock
from tests.support.builders import T0
from tests.support.source import FakeSource


async def test_it_follows_steps_of_the_venues_clock_in_either_direction():
    source = FakeSource([], T0)
    clock = ExchangeClock(source)
    assert not clock.synced
    for source.time in (T0, T0 + DAY, T0 + DAY - 2 * MINUTE, T0 - DAY):
        await clock.sync()
        assert 0 <= clock.now() - source.time < 30 * SECOND
        assert abs(clock.skew - (time.time() * 1000 - source.time)) < 30 * SECOND


async def test_it_runs_on_while_the_venue_is_silent():
    source = FakeSource([], T0)
    clock = ExchangeClock(source)
    await clock.sync()
    source.failing = {"time"}
    await asyncio.sleep(0.03)
    with pytest.raises(ExchangeError):
        await clock.sync()
    assert clock.now() >= T0 + 25
    assert clock.last_reading == T0


async def test_a_slow_reply_does_not_drag_it_back():
    source = FakeSource([], T0)
    clock = ExchangeClock(source)
    await clock.sync()
    source.time, source.before = clock.now(), lambda *request: asyncio.sleep(0.2)
    await clock.sync()
    assert clock.now() >= source.time + 190
