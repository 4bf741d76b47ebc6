"""Rule files are edited beside a daemon that trades on the loopback venue."""

from contextlib import closing

from kestrel.config.rule_files import load_rule_book
from kestrel.journal import queries
from kestrel.journal.database import Database
from tests.loopback.model import says
from tests.support.builders import shipped_book
from tests.support.daemon import Rig
from tests.support.rule_files import edit


def test_an_edit_serves_the_next_decision_and_a_broken_file_does_not_stop_trading(tmp_path):
    with Rig(tmp_path, model=says(reason="Some risk, but it holds."), mode="testnet") as rig:
        first_of = {setup.symbol: setup.time for setup in reversed(rig.sound)}
        first, second, third = sorted(first_of.values())
        rules = rig.home.rules
        rig.start().step_to(first)
        with closing(Database(rig.home.journal)) as journal:
            (opened,) = queries.trades(journal)
        stops = len(rig.venue.requests("stop"))

        edit(rules / "threshold.yaml", "base: 80", "base: 60")
        edit(rules / "risk_lexicon.yaml", "5, position_scale: 0.9", "0, position_scale: 0.8")
        edited = load_rule_book(rules)
        rig.until_logged(f"New rules are in force ({edited.hash[:12]})")
        rig.step()
        with closing(Database(rig.home.journal)) as journal:
            (held,) = queries.trades(journal)
        assert (held.state, held.plan) == ("open", opened.plan)
        assert len(rig.venue.requests("stop")) == stops == 1
        rig.step_to(second)

        edit(rules / "risk_lexicon.yaml", "position_scale: 0.8", "position_scale: 8")
        rig.until_logged("The last good rules stay in force")
        rig.step_to(third)

        keys = "outcome", "threshold", "stop_tighten_pct", "position_scale", "rules_hash"
        assert [tuple(record[key] for key in keys) for record in rig.records()] == [
            ("approved", 80, 5, 0.9, shipped_book().hash),
            ("approved", 60, 0, 0.8, edited.hash),
            ("approved", 60, 0, 0.8, edited.hash),
        ]
        assert len(rig.venue.requests("entry")) == 3
        # The daily digest, if it has gone out by now, repeats the fault at INFO.
        assert rig.log().count("ERROR   The last good rules stay in force") == 1
        with closing(Database(rig.home.journal)) as journal:
            for book in (shipped_book(), edited):
                assert queries.rule_book(journal, book.hash) == book


def test_a_strategy_that_an_upgrade_refuses_still_closes_its_position(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        symbol, signals = rig.sound[0].symbol, rig.home.rules / "signals.yaml"

        def send(action):
            return rig.kestrel("signal", "send", symbol, action, "--strategy", "mine").returncode

        signals.write_text("strategies: {mine: {stop_pct: 5, target: none}}")
        rig.start().step_to(rig.sound[0].time)
        assert send(rig.sound[0].side) == 0
        rig.until_logged(f"Filled {symbol}")
        rig.stop()
        signals.write_text("strategies: {mine: {}}")

        rig.start().until_logged("to upgrade: mine no longer gets a plan")
        assert len(rig.venue.requests("stop")) == 1
        assert not rig.venue.requests("close")
        assert send("close") == 0
        rig.until_logged(f"Closed {symbol} {rig.sound[0].side} (signal)")
