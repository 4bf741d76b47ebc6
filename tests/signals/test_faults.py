"""Outside signals where the exchange is late or the journal is locked."""

import asyncio
from contextlib import nullcontext
from unittest.mock import MagicMock

from kestrel.domain.times import SECOND
from kestrel.signals.runner import SignalRunner
from tests.support.signals import SignalRig
from tests.support.trading import until

ONE = "ONEUSDT"


def test_an_entry_that_fills_after_it_was_given_up_is_still_the_strategys_to_close(tmp_path):
    with SignalRig(tmp_path) as rig:
        rig.start().venue.inject("late", "entry", seconds=100)
        rig.send(ONE, "short")
        rig.until(lambda: rig.venue.requests("entry"))
        rig.until(lambda: rig.venue.advance(SECOND // 2) or rig.records(), "it to be given up")
        assert [record["outcome"] for record in rig.records()] == ["order_failed"]
        rig.venue.advance(100 * SECOND)
        rig.until_logged("filled after it had been given up")

        rig.send(ONE, "close")

        assert (rig.fates()[1], rig.venue.position(ONE)) == ("closed", 0)


async def test_a_retry_that_starts_as_the_last_try_ends_is_still_stopped_with_the_daemon(
    monkeypatch,
):
    session, handler, entry, tries = MagicMock(), MagicMock(), object(), []
    monkeypatch.setattr("kestrel.signals.runner.SignalHandler", lambda *_: handler)
    session.world.clock.now.return_value = session.candles_to = 0
    session.world.market.timeframe, session.engine.ordering = SECOND, asyncio.Lock()

    async def enter(*_):
        tries.append(asyncio.current_task())
        if len(tries) == 2:
            await asyncio.Event().wait()

    runner = SignalRunner(session, MagicMock, nullcontext, at_closes=False, retry_seconds=0)
    handler.enter, handler.entries.return_value = enter, [entry]
    # The runner's next look comes before the ended task's callbacks.
    handler.release = lambda entries: asyncio.get_running_loop().call_soon(runner._act)
    runner._act()
    await until(lambda: len(tries) == 2)
    await runner.stop()

    assert tries[1].cancelled()
