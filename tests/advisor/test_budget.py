import asyncio
from contextlib import closing

import pytest

from kestrel.advisor.budget import Budget
from kestrel.advisor.reply import NoSampleError
from kestrel.advisor.settings import BudgetSettings
from kestrel.domain.ruling import Cause, Usage
from kestrel.journal.advisor_state import DailySpending, spent_today
from kestrel.journal.database import Database
from kestrel.reports.daemon_status import BudgetUse
from tests.loopback.model import HANG_UP, Http, reply
from tests.support.advising import advise, question
from tests.support.bench import Bench
from tests.support.builders import shipped_book

PRICES = {"input_price": 1000, "output_price": 1000}


@pytest.mark.parametrize(
    ("limits", "named"),
    [
        ({"calls": 8}, "8 calls"),
        ({"tokens": 7000}, "7,000 tokens"),
        ({"cost": 7}, "7 in money"),
    ],
)
async def test_each_limit_stops_the_calls_before_it_is_passed_and_alerts_once(rig, limits, named):
    async with rig.daily(budget=limits, **PRICES) as advisor:
        causes = [(await advisor.rule(question(n), shipped_book())).cause for n in range(6)]
        figures = BudgetUse.today(rig.settings(budget=limits, **PRICES), rig.database)
    assert causes == [None, None] + [Cause.BUDGET] * 4
    assert (rig.calls, figures.calls, figures.tokens, figures.cost) == (8, 8, 6000, 6)
    assert figures.exhausted
    assert len(rig.alerts.told) == 1
    assert named in rig.alerts.told[0]


async def test_at_the_limit_entries_stop_and_positions_are_still_managed(rig, tmp_path):
    bench = Bench(tmp_path)
    async with rig.daily(budget={"calls": 4}) as advisor:
        await advise(bench, advisor).cycle("AUSDT")
        bench.price("AUSDT", 111)
        await bench.cycle("BUSDT")
    assert [record["outcome"] for record in bench.records] == ["approved", "advisor_failed"]
    assert [trade.exit for trade in bench.trades] == ["target"]


async def test_a_call_is_on_disk_before_it_is_made(rig):
    seen = []

    def script(request):
        with closing(Database(rig.home.journal)) as other:
            seen.append(spent_today(other))
        return reply(request)

    rig.model.script = script
    async with rig.daily(samples=1) as advisor:
        await advisor.rule(question(), shipped_book())
        assert spent_today(rig.database) == Usage(1, 600, 150)
    assert (seen[0].calls, seen[0].output_tokens) == (1, 800)


@pytest.mark.parametrize(("answer", "output_tokens"), [(Http(500), 0), (HANG_UP, 1600)])
async def test_failed_calls_count_and_so_do_the_tokens_that_they_may_have_used(
    rig, answer, output_tokens
):
    rig.model.script = lambda request: answer
    async with rig.daily(samples=1, retries=1) as advisor:
        await advisor.rule(question(), shipped_book())
        spent = spent_today(rig.database)
    assert (spent.calls, spent.output_tokens) == (2, output_tokens)


async def test_two_processes_share_a_day_and_the_next_day_starts_afresh(tmp_path):
    day, path = [1], tmp_path / "journal.db"
    with closing(Database(path)) as one, closing(Database(path)) as other:
        daemon, audit = (
            Budget(BudgetSettings(calls=1), DailySpending(d), lambda: day[0]) for d in (one, other)
        )
        reservation = await daemon.reserve(Usage(1, 500))
        with pytest.raises(NoSampleError, match="is spent"):
            await audit.reserve(Usage(1))
        day[0] = 2
        daemon.settle(reservation, Usage(1, 20))
        await audit.reserve(Usage(1))
        assert [DailySpending(one).spent(n) for n in (1, 2)] == [Usage(1, 20), Usage(1)]


async def test_a_locked_journal_delays_a_booking_then_refuses_it_and_loses_no_correction(tmp_path):
    path = tmp_path / "journal.db"
    with closing(Database(path, wait_ms=0)) as one, closing(Database(path)) as other:
        budget = Budget(BudgetSettings(), DailySpending(one), lambda: 1)
        reservation = await budget.reserve(Usage(1, 500))
        with other.transaction():
            budget.settle(reservation, Usage(1, 20))
            with pytest.raises(NoSampleError, match="could not be booked"):
                await budget.reserve(Usage(1))
            waiting = asyncio.create_task(budget.reserve(Usage(1)))
            await asyncio.sleep(0)
        await waiting
        assert DailySpending(one).spent(1) == Usage(2, 20)
