"""The daemon in process, against the loopback venue."""

import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import pytest

from kestrel.daemon.loop import LoopTiming
from kestrel.domain.errors import InputError
from kestrel.domain.times import iso
from kestrel.wiring.trading import open_trading
from tests.loopback.model import reply, says
from tests.support.daemon import Rig
from tests.support.lessons import a_draft, a_study


class Meddler:
    """Stands before the real broker and market, counts their calls, and can spoil them."""

    def __init__(self):
        self.calls, self.hanging, self.broken = [], set(), set()

    @asynccontextmanager
    async def trading(self, *arguments):
        async with open_trading(*arguments) as real:
            broker, market = _Spied(real.broker, self), _Spied(real.market, self)
            yield replace(real, broker=broker, market=market)

    def wait_for_more(self, rig, name):
        count = self.calls.count(name)
        rig.until(lambda: self.calls.count(name) > count + 2, f"more calls of {name}")


class _Spied:
    def __init__(self, real, meddler):
        self._real, self._meddler = real, meddler

    def __getattr__(self, name):
        real, meddler = getattr(self._real, name), self._meddler

        async def call(*arguments):
            meddler.calls.append(name)
            while name in meddler.hanging:
                await asyncio.sleep(0.02)
            if name in meddler.broken:
                raise ZeroDivisionError(name)
            return await real(*arguments)

        return call if name in ("advance", "reconcile", "quote") else real


def test_a_close_runs_once_also_across_a_restart_and_missed_closes_are_counted(tmp_path):
    with Rig(tmp_path, model=says("VETO")) as rig:
        close = rig.setups[0].time
        rig.start().step_to(close)
        rig.stop()
        rig.start()
        assert rig.log().count(f"Cycle {iso(close)}") == len(rig.records()) == 1
        assert "Missed" not in rig.log()

        rig.step("45m")
        first, last = iso(close + rig.timeframe), iso(close + 2 * rig.timeframe)
        assert f"Missed 2 closes, {first} to {last}" in rig.log()
        rig.stop()
        rig.venue.advance(2 * rig.timeframe)
        rig.start()
        assert rig.daemon_status().figures["missed_closes_total"] == 1
    assert "back after a crash" not in rig.log()


def test_an_outage_is_no_hang_and_its_cycle_runs_late(tmp_path, systemd):
    with Rig(tmp_path, model=says("VETO")) as rig:
        rig.start(timing=LoopTiming(0.05, outage_grace=0.2))
        rig.venue.inject("down", on="candles", times=None)
        rig.venue.advance_to(rig.setups[0].time)
        rig.until_logged("The exchange failed the cycle")
        rig.venue.inject("down", times=None)
        rig.until_logged("The exchange failed the tick")
        rig.until(lambda: "venue outage" in rig.daemon_status().faults)
        fed = systemd.feeds()
        rig.until(lambda: systemd.feeds() > fed + 2)

        rig.venue.heal()
        rig.wait_for_cycle(rig.setups[0].time)
        assert len(rig.records()) == 1
        assert not rig.daemon_status().faults
    assert rig.log().count("ERROR   The exchange keeps failing") == 1


def test_a_venue_that_is_down_at_the_start_is_waited_for(tmp_path, systemd):
    with Rig(tmp_path) as rig:
        rig.venue.inject("down", times=None)
        rig.start(wait=False).until_logged("The exchange failed the tick")
        rig.until(lambda: "READY=1" in systemd.messages and systemd.feeds())
        assert "Cycle" not in rig.log()
        rig.venue.heal()
        rig.step()


def test_the_watchdog_goes_quiet_while_a_cycle_or_reconciliation_hangs(tmp_path, systemd):
    meddler = Meddler()
    with Rig(tmp_path) as rig:
        rig.start(
            trading=meddler.trading, timing=LoopTiming(0.05, reconcile_limit=1, cycle_limit=0.3)
        )
        for call, work in (("advance", "the cycle"), ("reconcile", "reconciliation")):
            meddler.hanging = {call}
            if call == "advance":
                rig.venue.advance(rig.timeframe)
                meddler.wait_for_more(rig, "reconcile")
            rig.until(lambda work=work: rig.daemon_status().stalled == [work])
            rig.until(systemd.goes_quiet)
            assert rig.kestrel("status").stdout.startswith("Health     hung")
            fed, meddler.hanging = systemd.feeds(), set()
            rig.until(lambda fed=fed: systemd.feeds() > fed + 2)


def test_a_bug_in_a_cycle_is_alerted_and_stops_neither_reconciliation_nor_later_cycles(tmp_path):
    meddler = Meddler()
    with Rig(tmp_path, model=says()) as rig:
        rig.start(trading=meddler.trading)
        assert meddler.calls[0] == "reconcile"
        meddler.broken = {"quote"}
        rig.step_to(rig.setups[0].time)
        assert "ZeroDivisionError: quote" in rig.daemon_status().faults["failed: the cycle"]

        meddler.broken = {"reconcile"}
        meddler.wait_for_more(rig, "reconcile")
        meddler.broken = set()
        rig.step_to(rig.setups[1].time)
        assert [record["outcome"] for record in rig.records()] == ["approved"]
        rig.until(lambda: not rig.daemon_status().faults)
    assert rig.log().count("Traceback") == 2


def test_a_cycle_that_waits_for_the_model_keeps_its_rules_and_does_not_delay_stopping(tmp_path):
    asked, answer = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        answer.wait(90)
        return reply(request, "VETO")

    with Rig(tmp_path, model=slow) as rig:
        rig.start().venue.advance_to(rig.setups[0].time)
        rig.until(asked.is_set)
        file = rig.home.rules / "threshold.yaml"
        file.write_text(file.read_text().replace("base: 80", "base: 85"))
        rig.call(rig.daemon.reload)
        answer.set()
        rig.wait_for_cycle(rig.setups[0].time)
        rig.step_to(done := rig.setups[1].time)
        assert [record["threshold"] for record in rig.records()] == [80, 85]

        asked.clear()
        answer.clear()
        rig.venue.advance_to(next(s.time for s in rig.sound if s.time > done and s.score > 75))
        rig.until(asked.is_set)
        rig.stop()
        answer.set()
    assert "is cut short" in rig.log()


def test_a_stopping_daemon_waits_for_an_entry_of_unknown_fate_and_protects_it(tmp_path):
    with Rig(tmp_path, model=says(), mode="testnet") as rig:
        setup, venue = rig.setups[0], rig.venue
        rig.start()
        venue.inject("late", on="entry", seconds=4)
        venue.advance_to(setup.time)
        rig.until(lambda: venue.requests("entry"))
        rig.stop()
        assert venue.position(setup.symbol) != 0
        assert len(venue.stops(setup.symbol)) == len(venue.requests("entry")) == 1
    assert [record["outcome"] for record in rig.records()] == ["approved"]


def test_the_learner_studies_a_result_beside_the_cycles(tmp_path):
    def script(request):
        return reply(request) if request.is_ruling else a_study(request, symbol_lessons=[a_draft()])

    with Rig(tmp_path, model=script) as rig:
        rig.start().step_to(rig.setups[0].time)
        rig.step("49h")
        rig.until(lambda: "thin volume" in rig.kestrel("lessons", "list").stdout)


def test_what_a_locked_journal_held_back_is_written_without_another_cycle(tmp_path):
    with Rig(tmp_path) as rig:
        rig.start()
        with closing(sqlite3.connect(rig.home.journal, timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            rig.step_to(rig.setups[0].time)
            assert "journal" in rig.daemon_status().faults
            assert not rig.records()
        rig.until(rig.records)


def test_a_venue_whose_clock_falls_behind_the_last_cycle_is_a_fault(tmp_path):
    with Rig(tmp_path) as rig:
        rig.start().venue.exchange.skew = -5 * rig.timeframe
        rig.until(lambda: "clock behind" in rig.daemon_status().faults)
        rig.venue.exchange.skew = 0
        rig.step()
        assert "clock behind" not in rig.daemon_status().faults


def test_a_second_daemon_in_a_home_is_refused(tmp_path):
    with Rig(tmp_path) as first, Rig(tmp_path, venue=first.venue) as second:
        first.start()
        with pytest.raises(InputError, match="another Kestrel"):
            second.start()
        assert not first.daemon_status().stopped


def test_a_note_added_by_command_is_timed_by_the_venues_clock_and_so_is_seen(tmp_path):
    with Rig(tmp_path, model=says()) as rig:
        setup = rig.setups[0]
        rig.start().kestrel("note", "add", "It was hacked.", "--symbol", setup.symbol)
        assert "It was hacked." in rig.kestrel("note", "list").stdout
        rig.step_to(setup.time)
        assert [record["outcome"] for record in rig.records()] == ["escalated"]
