"""A slice of `make chaos`."""

import pytest

from kestrel.domain.times import SECOND
from tests.chaos.__main__ import main
from tests.chaos.kills import Aim, kill_and_restart
from tests.chaos.play import play
from tests.chaos.schedule import (
    EXIT_AT,
    FAULTS,
    LATE_REFUSALS,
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


@pytest.mark.parametrize("seed", FAULTS[101::73])
def test_a_slice_of_the_schedules_leaves_the_books_in_order(seed):
    assert play(schedule_for(seed)).verdict.complaints == []


def test_a_seed_played_alone_ends_with_the_four_counts(capsys):
    assert main(["--seed", "204"]) == 0
    told = capsys.readouterr().out
    assert "the daemon is dead" in told
    last = "1 schedules, 0 duplicate entries, 0 naked positions, 0 orphan orders, 0 lost decisions"
    assert told.splitlines()[-1] == last


def test_the_schedules_hold_every_hardship_on_every_exchange():
    schedules = [schedule_for(seed) for seed in range(FAULTS.stop, LATE_REFUSALS.start)]
    met = {(one.venue, event.what) for one in schedules for event in one.events}
    hardships = ("slow", "lag", "blank", "terms", "wrong_time", "suspend", "crash")
    assert {(venue, what) for venue in VENUES for what in hardships} <= met
    assert {one.slack for one in schedules} == {0}


def test_at_least_half_of_the_schedules_have_exits_on():
    assert sum(schedule_for(seed).exits for seed in range(SCHEDULES)) >= SCHEDULES / 2


@pytest.mark.parametrize("venue", VENUES)
def test_the_exit_rules_move_and_reduce_once_across_a_crash(venue):
    signals, crash = (Signal(SYMBOLS[0]),), event(60, "crash", step="before stop", down=1)
    verdict = play(Schedule(0, venue, signals, (crash,), exits=True, gainers=signals)).verdict
    done = [move.cause for move in verdict.trades[0].moves if move.state != "lapsed"]
    assert (verdict.complaints, done) == ([], ["trail", "partial"])


def test_a_seed_plays_the_same_way_twice():
    def requests():
        return [line for line in story(play(schedule_for(27))) if "ALERT" not in line]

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
    events = (event(0, trouble, step=0, seconds=5),)
    world = play(Schedule(0, "binanceusdm", (Signal(SYMBOLS[0]),), events))
    early = [r for r in world.venue.requests("entry") if r.time < world.evidence.probe.time]
    assert (early, world.verdict.complaints) == ([], [])
    assert any("No entries until this is fixed" in told for told in world.process.alerts.told)


def test_a_daemon_killed_as_its_entry_fills_protects_it_after_a_restart():
    verdict, struck = kill_and_restart("binanceusdm", [Aim("entry", 0)], forked=True)
    assert (verdict.complaints, verdict.entries, struck) == ([], 1, {"kill -9 at entry": 1})
