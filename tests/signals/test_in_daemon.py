"""Outside signals in a running daemon, from the sender to the loopback exchange."""

import json
import re
import signal
import threading
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pytest

import kestrel
from kestrel.domain.context import make_note
from kestrel.domain.signal import Receipt
from kestrel.domain.times import DAY, HOUR, MINUTE, SECOND, iso
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.journal.notes import JournalNotes
from kestrel.journal.results import results_after
from kestrel.journal.tables import SignalRow
from tests.loopback.model import reply, says
from tests.support.builders import write_candle_files
from tests.support.replays import records, replay
from tests.support.rule_files import edit
from tests.support.signals import MINE, SignalRig, list_strategies, tradingview

ONE, TWO = "ONEUSDT", "TWOUSDT"


class SlowModel:
    """Says yes, but only while `answering` is set."""

    def __init__(self):
        self.answering, self.asked = threading.Event(), []

    def __call__(self, request):
        if request.is_ruling:
            self.asked.append(request.brief)
            self.answering.wait(60)
        return reply(request)


def exits(rig):
    with read_journal(rig.home.journal) as database:
        return [trade.exit for trade in queries.trades(database)]


def test_a_tradingview_alert_is_an_order_with_a_stop_once_and_its_exit_closes_it(tmp_path):
    def by_note(request):
        doubt = "marker" in request.brief
        return says(reason="Overheated, with some risk." if doubt else "Volume agrees.")(request)

    with SignalRig(tmp_path, model=by_note) as rig:
        venue, now = rig.venue, rig.venue.now()
        rig.start(forked=True)
        with closing(Database(rig.home.journal)) as database:
            JournalNotes(database).add(make_note(now, now + DAY, TWO, "test", "marker"))
        alerts = [tradingview(coin, "sell", "flat", "short", now) for coin in (ONE, TWO)]

        assert [rig.post(alert).status_code for alert in (*alerts, alerts[0])] == [200] * 3
        rig.until_protected(ONE), rig.until_protected(TWO)
        clean, doubtful = venue.position(ONE), venue.position(TWO)
        assert clean < 0
        assert doubtful / clean == pytest.approx(Decimal("0.6"), abs=Decimal("0.02"))
        assert venue.stops(TWO)[0].trigger < venue.stops(ONE)[0].trigger

        assert rig.stop() == 0
        rig.start(forked=True)
        rig.post(alerts[1])
        rig.post(tradingview(ONE, "buy", "short", "flat", venue.now()))
        assert rig.fates() == ["approved", "approved", "repeat", "repeat", "closed"]
        rig.until(lambda: not venue.open_orders(ONE), "its orders to be cancelled")
        assert (venue.position(ONE), venue.position(TWO)) == (0, doubtful)
        assert len(venue.requests("entry")) == 2

    assert [(r["playbook"], r["outcome"]) for r in rig.records()] == [(MINE, "approved")] * 2
    assert rig.kestrel("log", "verify").returncode == 0
    assert MINE in rig.kestrel("explain", 1).stdout


def test_kill_9_after_the_acknowledgement_loses_and_doubles_nothing(tmp_path):
    model = SlowModel()
    with SignalRig(tmp_path, model=model) as rig:
        venue = rig.venue

        def restart_once_killed():
            assert rig.process.wait(60) == -signal.SIGKILL
            rig.start(forked=True, wait=False)

        rig.start(forked=True)
        assert rig.send(ONE, "short", id="a")["status"] == "waiting"
        rig.process.kill()
        venue.inject("hang", "entry", seconds=0.1, before=lambda: rig.process.kill())
        model.answering.set()
        restart_once_killed()
        restart_once_killed()
        rig.until_protected(ONE)
        assert rig.send(ONE, "short", id="a")["reason"] == "repeat"

        venue.inject("drop", "close", times=None)
        assert rig.send(ONE, "close")["status"] == "waiting"
        rig.process.kill()
        rig.process.wait(60)
        venue.heal()
        assert venue.position(ONE) < 0
        restart_once_killed()

        assert rig.fates() == ["approved", "repeat", "closed"]
        assert (len(venue.requests("entry")), venue.position(ONE)) == (1, 0)
    assert [record["outcome"] for record in rig.records()] == ["approved"]


def test_a_close_waits_for_no_model_or_halt_and_ends_only_its_own_position(tmp_path):
    model = SlowModel()
    with SignalRig(tmp_path, model=model, advisor__samples=1) as rig:
        model.answering.set()
        rig.start().send(ONE, "short")
        rig.until_protected(ONE)
        model.answering.clear()
        rig.send(TWO, "short")
        rig.until(lambda: len(model.asked) == 2)
        rig.kestrel("halt")

        rig.send(ONE, "close", strategy="other")
        rig.send(ONE, "close", side="long")
        rig.until(lambda: rig.signals()[-1]["status"] == "refused")
        assert rig.venue.position(ONE) < 0
        rig.send(ONE, "close")
        rig.send(TWO, "close")
        rig.until(lambda: [each["status"] for each in rig.signals()[4:]] == ["closed", "refused"])
        rig.kestrel("resume")
        model.answering.set()

        nothing = "no_position"
        rig.until(lambda: rig.signals()[1]["decisions"])
        assert rig.fates() == ["approved", "signal_closed", nothing, nothing, "closed", nothing]
        assert (rig.venue.position(ONE), len(rig.venue.requests("entry"))) == (0, 1)
        assert exits(rig) == ["signal"]


def test_signals_that_are_ruled_on_together_cannot_both_take_the_last_place(tmp_path):
    model = SlowModel()
    with SignalRig(tmp_path, model=model, advisor__samples=1) as rig:
        edit(rig.home.rules / "limits.yaml", "max_positions: 5", "max_positions: 1")
        rig.start()
        for count, coin in enumerate((ONE, TWO), 1):
            rig.send(coin, "short", score=80 + count)
            rig.until(lambda count=count: len(model.asked) == count)
        rig.venue.inject("slow", "configure", seconds=0.3, times=None)
        model.answering.set()

        assert sorted(rig.fates()) == ["approved", "max_positions"]
        assert len(rig.venue.requests("entry")) == 1


@pytest.mark.parametrize("mode", ["testnet", "paper"])
def test_a_reversal_closes_and_then_enters_and_the_time_limit_needs_no_close(tmp_path, mode):
    with SignalRig(tmp_path, model=says(), mode=mode, lessons__enabled=False) as rig:
        edit(rig.home.rules / "limits.yaml", "max_holding_hours: 48", "max_holding_hours: 1")
        edit(rig.home.rules / "limits.yaml", "cooldown_minutes: 120", "cooldown_minutes: 0")
        with (rig.home.rules / "rubric.yaml").open("a") as rubric:
            rubric.write(f"playbooks: {{{MINE}: {{without: [trend, extension]}}}}\n")
        list_strategies(rig.home.rules, **{MINE: {"stop_atr": 6}})
        rig.start().send(ONE, "short")
        assert rig.fates() == ["approved"]
        rig.until(rig.records)

        rig.post(tradingview(ONE, "buy", "short", "long", rig.venue.now()))
        assert rig.fates() == ["approved", "approved"]
        rig.until(lambda: len(rig.records()) == 2)
        rig.step("90m")
        rig.until(lambda: exits(rig) == ["signal", "time"])
        rig.stop()

    with read_journal(rig.home.journal) as database:
        ends = [(f.decision.setup.side, f.result.exit) for f in results_after(database)]
    assert ends == [("short", "signal"), ("long", "time")]


def test_the_command_and_python_reach_the_daemon_and_each_refusal_has_its_reason(tmp_path):
    with SignalRig(tmp_path) as rig:
        rig.start()
        price, now = float(rig.setups[0].entry), rig.venue.now()
        assert rig.kestrel("signal", "send", "one", "short", "--strategy", MINE).returncode == 0
        for symbol, fields in (
            ("SIX", {}),
            (TWO, {"stop": price * 0.99}),
            (TWO, {"stop": price * 1.5}),
            (TWO, {"target": price * 1.01}),
            (TWO, {"time": iso(now - HOUR)}),
        ):
            kestrel.send_signal(symbol, "short", MINE, home=rig.home.root, **fields)
        rig.send(TWO, "short", strategy="nobody")

        refusals = "outside_universe", "bad_stop", "bad_stop", "bad_target", "out_of_order"
        assert rig.fates() == ["approved", *refusals, "unknown_strategy"]
        assert "SIXUSDT is not listed" in rig.kestrel("signal", "list").stdout
        rig.until_logged("is on the wrong side of")
        rig.until_protected(ONE)


def test_an_entry_outlasts_a_short_outage_and_goes_stale_in_a_long_one(tmp_path):
    with SignalRig(tmp_path) as rig:
        rig.start().venue.inject("down", "quote", times=2)
        rig.send(ONE, "short")
        assert rig.fates() == ["approved"]
        rig.until_protected(ONE)

        rig.venue.inject("down", "quote", times=None)
        rig.send(TWO, "short")
        rig.venue.advance(121 * SECOND)
        assert rig.fates() == ["approved", "stale"]


def test_a_dry_run_with_a_backtests_fills_rules_on_a_signal_as_replay_does(tmp_path):
    settings = {"mode": "paper", "paper__fills": "next_open", "lessons__enabled": False}
    with SignalRig(tmp_path / "home", **settings) as rig:
        time = rig.venue.now() // MINUTE * MINUTE
        sent = {"time": iso(time), "symbol": ONE, "action": "short", "strategy": MINE}
        rig.start().send(**sent)
        rig.step()
    (tmp_path / "signals.jsonl").write_text(json.dumps(sent))
    data = write_candle_files(tmp_path / "data", rig.histories)

    replay(data, tmp_path, "--signals", tmp_path / "signals.jsonl")

    own = dict.fromkeys(("mode", "prev", "hash", "sig"))
    (live,), (replayed,) = rig.records(), records(tmp_path)
    assert live | own == replayed | own


def test_a_strategy_that_falls_silent_on_a_position_that_needs_its_close_is_alerted(tmp_path):
    with SignalRig(tmp_path, mode="paper") as rig:
        list_strategies(rig.home.rules, **{MINE: {"stop_pct": 10, "target": "none"}, "other": {}})
        rig.start().send(ONE, "short"), rig.send(TWO, "short", "other")
        assert rig.fates() == ["approved"] * 2
        journal, began = rig.daemon.journal, rig.venue.now()

        def told_after(*hours):
            for each in hours:
                state = journal.engine_state()
                hour = replace(state.performance, time=began + each * HOUR + MINUTE)
                rig.call(partial(journal.save_state, replace(state, performance=hour)))
            return re.findall(r"(\w+) has sent nothing for (\d+) hours, and (\w+)", rig.log())

        assert told_after(23, 25, 26, 49, 51) == [(MINE, "25", ONE), (MINE, "51", ONE)]
        # Once it has been heard after a pause of 100 hours, no shorter one is news.
        later = {"number": 9, "received": began + 100 * HOUR, "strategy": MINE, "status": "closed"}
        row = later | {"body": Receipt(9, 0, "test", None)}
        rig.call(lambda: journal.database.stage(SignalRow, 9, **row) or journal.flush())
        assert told_after(199, 201)[2:] == [(MINE, "101", ONE)]
