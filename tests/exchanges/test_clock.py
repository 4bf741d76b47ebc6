import asyncio
import time

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import DAY, MINUTE, SECOND
from kestrel.exchanges.clock import ExchangeClock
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


def telling(source, *errors):
    """The next replies are wrong by these spans."""
    errors, truth = list(errors), source.server_time

    async def server_time():
        return await truth() + (errors.pop(0) if errors else 0)

    source.server_time = server_time


@pytest.mark.parametrize("errors", [(3 * DAY,), (-3 * DAY,), (0, 3 * DAY), (DAY, -DAY), (MINUTE,)])
@pytest.mark.parametrize("synced", [False, True])
async def test_a_time_that_is_told_once_is_not_followed(errors, synced):
    source = FakeSource([], T0)
    clock = ExchangeClock(source)
    if synced:
        await clock.sync()
    telling(source, *errors)
    for _ in range(2):
        await clock.sync()
        assert clock.last_reading == T0
        assert abs(clock.now() - T0) < 30 * SECOND


async def test_replies_that_all_differ_leave_it_as_it_was():
    source = FakeSource([], T0)
    clock = ExchangeClock(source)
    await clock.sync()
    telling(source, DAY, 2 * DAY, 3 * DAY, 4 * DAY)
    with pytest.raises(ExchangeError, match="4 different times"):
        await clock.sync()
    assert clock.last_reading == T0


async def test_a_jump_whose_second_reading_fails_is_not_followed():
    source = FakeSource([], T0)
    clock = ExchangeClock(source)
    await clock.sync()
    source.time, source.asked = T0 + DAY, []

    async def fail_the_second(*request):
        source.failing = {"time"} if len(source.asked) > 1 else set()

    source.before = fail_the_second
    with pytest.raises(ExchangeError):
        await clock.sync()
    assert clock.now() < T0 + MINUTE
