"""Outside signals where the exchange is late or the journal is locked."""

import asyncio
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest

from kestrel.domain.times import SECOND
from kestrel.signals.runner import SignalRunner
from tests.support.signals import SignalRig
from tests.support.trading import until

ONE = "ONEUSDT"


@pytest.mark.parametrize("closed", ["while unknown", "once given up", "once filled"])
def test_an_entry_that_fills_after_it_was_given_up_is_closed_and_its_record_corrected(
    tmp_path, closed
):
    with SignalRig(tmp_path) as rig:
        rig.start().venue.inject("late", "entry", seconds=200)
        rig.send(ONE, "short")
        rig.until_logged("Order status unknown")
        if closed == "while unknown":
            rig.send(ONE, "close")
        rig.until(lambda: rig.venue.advance(SECOND // 2) or rig.records(), "it to be given up")
        if closed == "once given up":
            rig.send(ONE, "close")
            assert rig.fates()[1] == "closed"
            rig.stop()
            rig.start()
        rig.venue.advance(200 * SECOND)
        rig.until_logged("filled after it had been given up")
        if closed == "once filled":
            rig.send(ONE, "close")

        rig.until_logged(f"Closed {ONE} short (signal)")
        assert (rig.fates()[1], rig.venue.position(ONE)) == ("closed", 0)
        records = [(record["outcome"], record.get("corrects")) for record in rig.records()]
        assert records == [("order_failed", None), ("approved", 1)]
        for reader in (("log", "verify"), ("explain", 1), ("explain", 2), ("report",)):
            assert rig.kestrel(*reader).returncode == 0, reader


async def test_a_retry_that_starts_as_the_last_try_ends_is_still_stopped_with_the_daemon(
    monkeypatch,
):
    session, handler, entry, tries = MagicMock(), MagicMock(), MagicMock(), []
    monkeypatch.setattr("kestrel.signals.runner.SignalHandler", lambda *_: handler)
    session.world.clock.now.return_value = session.candles_to = 1
    session.world.market.timeframe, session.engine.ordering = SECOND, asyncio.Lock()

    async def enter(*_):
        tries.append(asyncio.current_task())
        if len(tries) == 2:
            await asyncio.Event().wait()

    how = {"clock": session.world.clock, "at_closes": False, "retry_seconds": 0}
    runner = SignalRunner(session, MagicMock, nullcontext, **how)
    handler.enter, handler.entries.return_value = enter, [entry]
    # The runner's next look comes before the ended task's callbacks.
    handler.release = lambda entries: asyncio.get_running_loop().call_soon(runner._act)
    runner._act()
    await until(lambda: len(tries) == 2)
    await runner.stop()

    assert tries[1].cancelled()
