import asyncio
import sqlite3
from contextlib import closing

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.trade import TradeState
from tests.support.bench import COINS
from tests.support.builders import a_ruling, book_with

A, B, *_ = COINS


async def test_a_halt_while_the_model_thinks_stops_the_entry(bench):
    async def halting():
        bench.switch.halt("by hand")
        return a_ruling()

    (decision,) = await bench.cycle(A, **{A: halting})

    assert (decision.limit, bench.trades) == ("halted", [])


async def test_no_quote_means_no_entry(bench):
    async def silent(symbol):
        raise ExchangeError("timed out")

    bench.market.quote = silent
    (decision,) = await bench.cycle(A)

    assert (decision.limit, bench.trades) == ("venue_unavailable", [])


@pytest.mark.parametrize(
    ("known", "reading", "veto", "limit"),
    [
        ({}, {}, True, "unknown_fact"),
        ({"etf_flow": 5}, {}, True, None),
        ({}, {"optional": True}, True, None),
        ({}, {}, False, None),
    ],
)
async def test_a_veto_whose_fact_is_unknown_means_no_entry(bench, known, reading, veto, limit):
    values = [{"value": "fine", "at_least": 0, "points": 0}]
    values += [{"value": "out", "points": -8, "veto": veto}]
    flows = {"fact": "etf_flow", "question": "Flows?", "values": values} | reading
    bench.book = book_with(rubric={"playbooks": {"breakout": {"readings": {"flows": flows}}}})
    bench.script.known = lambda symbol, time: known

    (decision,) = await bench.cycle(A)

    assert (decision.limit, bool(bench.trades), bool(bench.asked)) == (limit, not limit, not limit)
    assert bench.journal.engine_state().consecutive_veto == 0


@pytest.mark.parametrize(
    ("rate", "expected", "limit"),
    [(None, True, "unknown_fact"), (0.01, True, None), (None, False, None)],
    ids=["no rate can be read", "the last one still serves", "it has none"],
)
async def test_unread_funding_does_not_switch_its_veto_off(bench, rate, expected, limit):
    bench.market.expects_funding = lambda symbol: expected

    (decision,) = await bench.cycle({"symbol": A, "facts": {"funding_pct": rate}})

    assert (decision.limit, bool(bench.trades)) == (limit, not limit)


async def test_the_facts_for_vetoes_are_read_together_and_ruled_on_as_read(bench):
    values = [{"value": "fine", "at_least": 0, "points": 0}]
    values += [{"value": "out", "points": -8, "veto": True}]
    reading = {"fact": "open_interest", "question": "Rising?", "values": values}
    bench.book = book_with(rubric={"playbooks": {"breakout": {"readings": {"oi": reading}}}})
    together, answers = asyncio.Barrier(2), [{"open_interest": 5.0}] * 2

    async def facts(symbol, close):
        await asyncio.wait_for(together.wait(), 30)
        return answers.pop() if answers else {}

    bench.market.facts = facts
    decisions = await bench.cycle(*COINS[:2])

    assert [decision.facts["open_interest"] for decision in decisions] == [5.0, 5.0]


async def test_an_intent_is_on_disk_before_the_broker_sees_it(bench):
    enter, seen = bench.broker.enter, []

    async def watched(trade):
        with closing(sqlite3.connect(bench.database.path)) as other:
            seen.extend(other.execute("SELECT decision_id, state FROM trade"))
        assert bench.records == []
        return await enter(trade)

    bench.broker.enter = watched
    (decision,) = await bench.cycle(A)

    assert seen == [(decision.id, "intent")]


async def test_a_locked_journal_stops_entries_but_not_exits_and_loses_nothing(bench):
    await bench.cycle(A)
    bench.price(A, 94)
    with closing(sqlite3.connect(bench.database.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        (decision,) = await bench.cycle(B)

        assert decision.outcome == "order_failed"
        assert (await bench.broker.account()).positions == ()
        assert len(bench.alerts.told) == 1

    assert bench.journal.save()
    assert [trade.state for trade in bench.trades] == [TradeState.CLOSED, TradeState.REJECTED]
    assert [record["outcome"] for record in bench.records] == ["approved", "order_failed"]
    assert bench.alerts.faults == {}


async def test_an_advisor_that_raises_ends_the_cycle_with_no_entry_and_no_stray_call(bench):
    cancelled = asyncio.Event()

    async def broken():
        raise RuntimeError("a bug")

    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(RuntimeError, match="a bug"):
        await bench.cycle(A, B, **{A: broken, B: endless})

    assert (bench.trades, cancelled.is_set()) == ([], True)
