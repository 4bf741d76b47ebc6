"""Which entries are ruled on, and which are taken back, when signals come together."""

import sqlite3
from contextlib import closing

from kestrel.domain.times import MINUTE, SECOND
from tests.signals.test_in_daemon import ONE, TWO, SlowModel
from tests.support.rule_files import edit
from tests.support.signals import SignalRig, list_strategies


def test_a_close_that_cannot_be_stored_still_takes_back_the_entry_under_ruling(tmp_path):
    model = SlowModel()
    with SignalRig(tmp_path, model=model, advisor__samples=1) as rig:
        rig.start().send(ONE, "short")
        rig.until(lambda: model.asked)
        with closing(sqlite3.connect(rig.home.journal, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert "not stored" in rig.send(ONE, "close")["detail"]
        model.answering.set()

        rig.until(lambda: rig.signals()[0]["decisions"])
        assert (rig.fates(), rig.venue.requests("entry")) == (["signal_closed"], [])


def test_a_symbol_has_one_ruling_at_a_time_and_the_best_entry_is_next(tmp_path):
    model = SlowModel()
    with SignalRig(tmp_path, model=model, advisor__samples=1) as rig:
        list_strategies(rig.home.rules, first={}, second={}, third={})
        edit(rig.home.rules / "limits.yaml", "per_cycle: 6", "per_cycle: 2")
        rig.start().send(ONE, "short", "first", score=81)
        rig.until(lambda: model.asked)
        rig.send(ONE, "short", "second", score=82)
        rig.send(ONE, "short", "third", score=83)
        rig.send(TWO, "short", "first", score=84)
        rig.until(lambda: len(model.asked) == 2)
        assert "scanner score 84" in model.asked[1]
        rig.send(ONE, "close", "first")
        rig.until(lambda: len(model.asked) == 3)
        assert "scanner score 83" in model.asked[2]
        model.answering.set()

        assert rig.fates()[1:4] == ["symbol_held", "approved", "approved"]
        assert len(model.asked) == 3


def test_a_signal_whose_candles_load_across_a_close_is_ruled_on_at_the_new_one(tmp_path):
    with SignalRig(tmp_path, universe__symbols=f'["{ONE}"]') as rig:
        rig.start().venue.advance(14 * MINUTE - 20 * SECOND)
        clock = rig.daemon.loop.session.world.clock
        rig.until(lambda: clock.now() > rig.venue.now() - MINUTE)
        loading = rig.venue.inject("slow", "candles", symbol=TWO, seconds=2)
        rig.send(TWO, "short")
        rig.until(lambda: loading.fired)
        rig.step()

        assert rig.fates() == ["approved"]
