"""Outside signals where the exchange is late or the journal is locked."""

import asyncio
import json
from contextlib import nullcontext
from unittest.mock import MagicMock

from kestrel.daemon.signals import SignalQueue, SignalRunner
from kestrel.domain.errors import JournalError
from kestrel.domain.times import SECOND
from tests.support.signals import MINE, SignalRig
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


async def test_mqtts_queue_waits_out_a_locked_journal_and_drops_what_is_past_its_room(monkeypatch):
    monkeypatch.setattr("kestrel.daemon.signals.MOST_QUEUED", 2)
    tried = []

    def receive(database, read, via):
        tried.append(read().id)
        if len(tried) == 1:
            raise JournalError("locked")

    queue = SignalQueue(None, receive)
    for name in "abc":
        sent = {"strategy": MINE, "symbol": ONE, "action": "long", "id": name}
        queue.put(json.dumps(sent).encode(), held=False)
    storing = asyncio.create_task(queue.run())
    await until(lambda: len(tried) == 3)
    await asyncio.sleep(0.1)
    storing.cancel()

    assert tried == ["a", "a", "b"]


async def test_a_retry_that_starts_as_the_last_try_ends_is_still_stopped_with_the_daemon():
    loop, entry, tries = MagicMock(), object(), []
    loop.timing.housekeeping, loop.supervisor.guard = 0, lambda name: nullcontext()
    session, handler = loop.session, loop.session.accept_signals.return_value
    session.engine.clock.now.return_value = session.candles_to = 0
    session.engine.market.timeframe, session.engine.ordering = SECOND, asyncio.Lock()

    async def enter(*_):
        tries.append(asyncio.current_task())
        if len(tries) == 2:
            await asyncio.Event().wait()

    runner = SignalRunner(loop, MagicMock, at_closes=False)
    handler.enter, handler.entries.return_value = enter, [entry]
    # The runner's next look comes before the ended task's callbacks.
    handler.release = lambda entries: asyncio.get_running_loop().call_soon(runner._act)
    runner._act()
    await until(lambda: len(tries) == 2)
    await runner.stop()

    assert tries[1].cancelled()
