"""A slice of `make chaos`, and proof that its judge can fail."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from kestrel.domain.times import SECOND
from kestrel.domain.trade import Exit
from kestrel.exchanges.connect import open_exchange
from kestrel.exchanges.ids import Role, client_id
from tests.chaos.__main__ import Totals, main
from tests.chaos.judge import COUNTS
from tests.chaos.kills import Aim, kill_and_restart
from tests.chaos.play import play
from tests.chaos.schedule import (
    EXIT_AT,
    SCHEDULES,
    STEPS,
    SYMBOLS,
    Schedule,
    Signal,
    event,
    schedule_for,
    untroubled,
)
from tests.chaos.script import FIRST_CLOSE
from tests.chaos.story import story
from tests.loopback.venue import VENUES

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


class Broken:
    """The real broker, with one of its duties done badly."""

    def __init__(self, broker, process):
        self.broker, self.process = broker, process

    def __getattr__(self, name):
        return getattr(self.broker, name)

    def venue(self):
        return open_exchange(self.process.settings.exchange, testnet=True)


class SendsAgain(Broken):
    async def enter(self, trade):
        entered = await self.broker.enter(trade)
        async with aclosing(self.venue()) as venue:
            await venue.enter(trade.plan, client_id(trade.id, Role.ENTRY), "")
        return entered


class Dawdles(Broken):
    async def reconcile(self):
        if self.process.journal.live_trades():
            await asyncio.sleep(12)
        await self.broker.reconcile()


class PlacesASpareTarget(Broken):
    """Under a name of its own, so that it does not know the order again."""

    async def enter(self, trade):
        entered = await self.broker.enter(trade)
        async with aclosing(self.venue()) as venue:
            await venue.place(trade.plan, Exit.TARGET, trade.plan.target, entered.quantity, "spare")
        return entered


class TakesSilenceForNo(Broken):
    async def enter(self, trade):
        journal, entered = self.process.journal, await self.broker.enter(trade)
        if entered.state.pending:
            journal.save_trade(entered.rejected("no answer"))
        return entered


LATE = Schedule(
    0,
    "binanceusdm",
    (Signal(SYMBOLS[0]),),
    (event(0, "fault", kind="late", on="entry", seconds=3),),
)
STOPPED = untroubled("binanceusdm", "stop")


@pytest.mark.parametrize(
    ("broken", "schedule", "count", "words"),
    [
        (SendsAgain, STOPPED, "duplicate entries", "took a second entry"),
        (Dawdles, LATE, "naked positions", "ALPHAUSDT for 1"),
        (PlacesASpareTarget, STOPPED, "orphan orders", "a target order is left"),
        (TakesSilenceForNo, LATE, "lost decisions", "but is booked rejected"),
    ],
    ids=COUNTS,
)
def test_the_judge_catches_a_broker_broken_on_purpose(broken, schedule, count, words, capsys):
    assert play(schedule).verdict.complaints == []
    world, totals = play(schedule, broken), Totals(schedules=1)
    assert any(words in sentence for sentence in world.verdict.found[count])
    totals.add("--seed 0", (world.verdict, world.struck))
    assert totals.report() == 1
    assert f" 0 {count}" not in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize("seed", range(101, SCHEDULES, 73))
def test_a_slice_of_the_schedules_leaves_the_books_in_order(seed):
    assert play(schedule_for(seed)).verdict.complaints == []


def test_a_seed_played_alone_ends_with_the_four_counts(capsys):
    assert main(["--seed", "204"]) == 0
    told = capsys.readouterr().out
    assert "DAEMON dies" in told
    last = "1 schedules, 0 duplicate entries, 0 naked positions, 0 orphan orders, 0 lost decisions"
    assert told.splitlines()[-1] == last


def test_a_seed_plays_the_same_way_twice():
    def requests():
        return [line for line in story(play(schedule_for(27))) if not line.startswith("ALERT")]

    assert requests() == requests()


@pytest.mark.parametrize("venue", VENUES)
@pytest.mark.parametrize("path", ["stop", "operator"])
def test_the_crashes_reach_the_last_step_of_every_path(venue, path):
    world = play(untroubled(venue, path))
    writes = ("commit", "stop", "target", "close", "cancel")
    for name, first, last in (("entry", 0, EXIT_AT), (path, EXIT_AT, 60)):
        steps = [s for time, s in world.steps if first <= (time - FIRST_CLOSE) / SECOND < last]
        assert max(n for n, step in enumerate(steps) if step.endswith(writes)) < STEPS[name]


@pytest.mark.parametrize("trouble", ["lock_journal", "fill_disk"])
def test_a_troubled_journal_really_refuses_the_intent(trouble):
    world = play(replace(LATE, events=(event(0, trouble, step=0, seconds=5),)))
    assert (world.venue.requests("entry"), world.verdict.complaints) == ([], [])
    assert any("No entries until this is fixed" in told for told in world.process.alerts.told)


def test_a_daemon_killed_as_its_entry_fills_protects_it_after_a_restart():
    verdict, struck = kill_and_restart("binanceusdm", [Aim("entry", 0)])
    assert (verdict.complaints, verdict.entries, struck) == ([], 1, {"kill -9 at entry": 1})
