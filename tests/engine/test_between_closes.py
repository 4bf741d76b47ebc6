"""A signal's ruling beside the cycles: neither may undo what the other has counted."""

import asyncio
from decimal import Decimal

import pytest

from kestrel.domain.engine_state import Performance
from kestrel.domain.times import DAY, MINUTE, SECOND
from kestrel.domain.trade import Account, Tally
from kestrel.rules.account_state import track
from tests.support.bench import COINS
from tests.support.builders import BAR, T0, a_ruling, a_setup

A, B = COINS[:2]


def rule_on(bench, coin, close):
    setup = a_setup(coin, time=bench.clock.time)
    return bench.engine.rule_on([setup], bench.book, close)


async def test_a_ruling_just_after_a_close_does_not_use_up_that_closes_cycle(bench):
    bench.clock.time = T0 + 1

    decisions = await rule_on(bench, A, T0) + await bench.cycle(B, bars=0)

    assert [decision.outcome for decision in decisions] == ["approved"] * 2


async def test_a_ruling_that_outlasts_midnight_does_not_turn_the_day_back(bench):
    asked, answering, midnight = asyncio.Event(), asyncio.Event(), T0 + DAY

    async def slowly():
        asked.set()
        await answering.wait()
        return a_ruling()

    bench.clock.time, bench.script.answers = midnight - 1, {A: slowly}
    ruling = asyncio.create_task(rule_on(bench, A, midnight - BAR))
    await asked.wait()
    await bench.cycle()
    answering.set()

    assert [decision.outcome for decision in await ruling] == ["approved"]
    state = bench.journal.engine_state()
    assert state.last_cycle == state.performance.time == midnight


@pytest.mark.parametrize(("read", "counted"), [(SECOND, 0), (10 * MINUTE, 3)])
def test_a_loss_before_a_late_reading_of_midnights_close_counts_against_the_new_day(read, counted):
    evening = track(Performance(), Account(Decimal(1000), Decimal(1000)), T0 + DAY - BAR)
    lost = Account(Decimal(970), Decimal(970), tally=Tally(Decimal(-30)))

    morning = track(evening, lost, T0 + DAY, read=T0 + DAY + read)

    assert morning.daily_loss_pct == pytest.approx(counted)
