"""The daemon is killed between a fill and its stop, and something is in the way of its restart."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from kestrel.daemon.loop import LoopTiming
from kestrel.domain.times import MINUTE
from kestrel.journal import queries
from kestrel.journal.database import Database
from tests.support.daemon import Rig
from tests.support.inbox import Inbox
from tests.support.playbooks import turn_on_built_in
from tests.support.rule_files import edit
from tests.support.signals import MINE, SignalRig, list_strategies

LIVE = {"mode": "live", "exchange__sub_account": "true", "advisor__audit_waiver": "a trial"}


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox


@pytest.fixture
def naked(tmp_path, inbox):
    """A position with no stop, whose trade the journal knows only as an intent."""
    with Rig(tmp_path / "home", **LIVE) as rig:
        rig.symbol, crashed = rig.setups[0].symbol, tmp_path / "crashed.db"

        def keep_journal():
            with (
                closing(sqlite3.connect(rig.home.journal)) as journal,
                closing(sqlite3.connect(crashed)) as copy,
            ):
                journal.backup(copy)

        turn_on_built_in(rig.home.rules)
        rig.start()
        rig.venue.inject("hang", on="entry", seconds=0, before=keep_journal)
        rig.step_to(rig.setups[0].time)
        rig.stop()
        rig.venue.cancel(*rig.venue.stops(rig.symbol))
        rig.published = rig.home.public_log.read_bytes()
        rig.home.public_log.unlink()
        shutil.copy(crashed, rig.home.journal)
        rig.env["KESTREL_ALERTS__URLS"] = inbox.apprise_url
        assert rig.venue.position(rig.symbol)
        yield rig


def faults(inbox):
    return [line for line in inbox.lines() if line.startswith("Fault")]


def test_a_broken_rule_file_stops_entries_until_it_is_mended_but_not_the_stop(naked, inbox):
    rules, venue = naked.home.rules, naked.venue
    edit(rules / "threshold.yaml", "base: 80", "base: high")
    naked.start().until(lambda: venue.stops(naked.symbol))
    second, third, *_ = (s for s in naked.setups if s.symbol != naked.symbol and s.score >= 80)
    naked.step_to(second.time)
    assert len(naked.records()) == len(venue.requests("entry")) == 1

    edit(rules / "threshold.yaml", "base: high", "base: 80")
    naked.call(naked.daemon.reload)
    naked.step_to(third.time)
    assert len(naked.records()) == 2
    naked.stop()
    (fault,) = (line for line in faults(inbox) if "threshold.yaml" in line)
    assert "No entries" in fault


def test_an_audit_that_no_longer_passes_stops_entries_but_not_the_stop(naked, inbox):
    del naked.env["KESTREL_ADVISOR__AUDIT_WAIVER"]
    naked.start().until(lambda: naked.venue.stops(naked.symbol))
    naked.call(naked.daemon.reload)
    naked.step_to(next(s.time for s in naked.setups if s.symbol != naked.symbol and s.score >= 80))
    naked.stop()
    assert len(naked.records()) == len(naked.venue.requests("entry")) == 1
    (fault,) = faults(inbox)
    assert "needs a passed audit" in fault


def test_a_failed_key_check_is_one_alert_and_is_not_told_as_an_outage(naked, inbox):
    naked.venue.key.can_withdraw = True
    naked.start(wait=False, timing=LoopTiming(0.05, outage_grace=0))
    naked.until(lambda: naked.venue.stops(naked.symbol) and faults(inbox))
    market = naked.daemon.loop.session.world.market
    # A close's candles are read only once the cycle before it has met the refusal.
    for _ in range(2):
        naked.venue.advance(naked.timeframe)
        naked.until(lambda: not market.awaits(naked.symbol, naked.venue.now()))
    naked.stop()
    (fault,) = faults(inbox)
    assert "can withdraw" in fault


def test_with_nothing_open_broken_rules_still_refuse_the_start(tmp_path):
    with Rig(tmp_path, **LIVE) as rig:
        rig.start().stop()
        edit(rig.home.rules / "threshold.yaml", "base: 80", "base: high")
        refusal = rig.kestrel("run")
    assert (refusal.returncode, "threshold.yaml" in refusal.stderr) == (2, True)


def test_whatever_else_stops_the_start_the_position_is_kept_and_booked_later(naked, inbox, systemd):
    home, venue = naked.home, naked.venue
    key = home.signing_key.rename(home.root / "lost")
    naked.env["KESTREL_ADVISOR__SAMPLES"] = "many"
    naked.venue.key.id = naked.env["KESTREL_EXCHANGE__API_KEY"] = "rotated"
    (home.logs / "kestrel.log").unlink()
    (home.logs / "kestrel.log").mkdir()
    naked.start(forked=True, wait=False).until(lambda: venue.stops(naked.symbol))
    naked.until(lambda: "READY=1" in systemd.messages and systemd.feeds())
    status = naked.kestrel("status").stdout
    assert status.startswith("Health     degraded")
    assert "only manages" in status
    with closing(Database(home.journal)) as database:
        (trade,) = queries.trades(database)
    venue.set_price(naked.symbol, trade.plan.stop)
    assert naked.process.wait(90) == 2
    naked.process = None
    assert (venue.position(naked.symbol), venue.open_orders(), naked.records()) == (0, [], [])
    (fault,) = faults(inbox)
    assert "KESTREL_ADVISOR__SAMPLES" in fault

    key.rename(home.signing_key)
    del naked.env["KESTREL_ADVISOR__SAMPLES"]
    (home.logs / "kestrel.log").rmdir()
    naked.start().until(lambda: naked.daemon_status().figures["realised_profit_usdt"] < 0)
    assert home.public_log.read_bytes() == naked.published


def test_with_an_outdated_journal_a_position_without_a_stop_is_closed(naked):
    naked.home.public_log.write_bytes(naked.published)
    refusal = naked.kestrel("run")
    assert (refusal.returncode, "goes on past" in refusal.stderr) == (2, True)
    assert (naked.venue.position(naked.symbol), naked.venue.open_orders()) == (0, [])
    assert "To fix: journal." in naked.kestrel("doctor").stdout


def test_another_mode_or_account_does_not_keep_the_position(naked):
    naked.venue.key.id, naked.venue.key.account = "another", 4242
    for name, value, said in (
        ("KESTREL_MODE", "testnet", "belongs to mode live"),
        ("KESTREL_EXCHANGE__API_KEY", "another", "belongs to account"),
    ):
        naked.env |= {"KESTREL_MODE": "live", name: value}
        refusal = naked.kestrel("run")
        assert (refusal.returncode, said in refusal.stderr) == (2, True)
    assert not naked.venue.stops(naked.symbol)


def test_a_position_that_reaches_its_roi_is_closed(tmp_path):
    with SignalRig(tmp_path) as rig:
        list_strategies(
            rig.home.rules, **{MINE: {"stop_pct": 10, "target": "none", "roi": {0: 9, 1: 1}}}
        )
        rig.start().send("ONE", "short")
        rig.until_protected("ONEUSDT")
        rig.stop()
        rig.venue.advance(2 * MINUTE)
        rig.venue.set_price("ONEUSDT", round(float(rig.setups[0].entry) * 0.97, 2))
        rig.env["KESTREL_ADVISOR__SAMPLES"] = "many"
        assert rig.start(forked=True, wait=False).process.wait(60) == 2
        assert rig.venue.position("ONEUSDT") == 0
