"""In the running daemon, a stop waits for neither the model nor the journal."""

import sqlite3
import threading
from contextlib import closing

from tests.loopback.model import reply
from tests.support.builders import write_asking_rules
from tests.support.daemon import Rig


def test_a_lost_stop_comes_back_while_the_model_thinks_and_the_journal_is_locked(tmp_path):
    asked, may_answer = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        may_answer.wait(120)
        return reply(request)

    write_asking_rules(tmp_path / "rules")
    with Rig(tmp_path, model=slow, mode="testnet") as rig:
        venue, symbol = rig.venue, rig.setups[0].symbol

        def lose_the_stop():
            (lost,) = venue.stops(symbol)
            venue.cancel(lost)
            (new,) = rig.until(lambda: venue.stops(symbol), "a new stop")
            assert new.trigger == lost.trigger

        may_answer.set()
        rig.start().step_to(rig.setups[0].time)
        asked.clear()
        may_answer.clear()
        try:
            venue.advance_to(next(s.time for s in rig.setups if s.symbol != symbol))
            rig.until(asked.is_set, "the question")
            with closing(sqlite3.connect(rig.home.journal, timeout=60)) as other:
                other.execute("BEGIN IMMEDIATE")
                lose_the_stop()
                # The new stop's id cannot be stored, so from here on the daemon knows of the lock.
                rig.until(lambda: "journal" in rig.daemon_status().faults, "the journal's fault")
                lose_the_stop()
            assert len(rig.records()) == 1
        finally:
            may_answer.set()
