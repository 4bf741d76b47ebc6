"""A cycle sees nothing from after its close, and nothing that the model answers lifts a limit."""

import pytest

from kestrel.domain.context import Note
from kestrel.domain.fills import PaperSettings
from kestrel.domain.ruling import Action
from kestrel.domain.times import HOUR, SECOND
from kestrel.execution.paper import PaperBroker
from kestrel.journal.notes import JournalNotes
from tests.support.bench import COINS
from tests.support.builders import T0, a_ruling, a_setup, book_with

A, B, C, *_ = COINS


@pytest.mark.parametrize(
    "limits",
    [{"max_total_risk_pct": 0.7}, {"max_net_exposure": 0.14}],
    ids=["total risk", "net exposure"],
)
async def test_the_target_of_a_switch_gets_only_the_room_that_earlier_entries_left(bench, limits):
    bench.book = book_with(limits=limits)
    switch = a_ruling(Action.SWITCH, switch_to="B")

    first, switched, target = await bench.cycle((A, 95), (B, 90), (C, 85), **{B: switch})

    assert target.switched_from == switched.setup.id
    assert first.plan.quantity == 10
    assert 3.9 < target.plan.quantity <= 4


async def test_a_cycle_that_runs_late_sees_no_note_received_since_its_close(bench):
    in_time = Note(T0, T0 + HOUR, A, "wire", "A listing is announced.")
    too_late = Note(T0 + 1, T0 + HOUR, A, "wire", "The listing is called off.")
    bench.sees(notes=JournalNotes(bench.database))
    assert bench.engine.world.notes.add(in_time)
    assert bench.engine.world.notes.add(too_late)
    bench.script.found, bench.clock.time = [a_setup(A)], T0 + 5 * SECOND

    await bench.engine.cycle(T0, bench.book)

    assert [question.notes for question in bench.script.asked] == [(in_time,)]


async def test_an_entry_that_fills_at_the_next_open_does_not_show_it_to_its_own_cycle(bench):
    terms = PaperSettings(fills="next_open", fee_pct=0, slippage_pct=0)
    broker = PaperBroker(terms, bench.clock, bench.market, bench.journal, bench.switch)
    bench.broker = bench.engine.broker = broker
    bench.histories[A].candles.open[1] = 103

    first, second = await bench.cycle((A, 95), (B, 90))

    assert (second.standing.equity, second.plan.quantity) == (10_000, first.plan.quantity)
    await bench.cycle()
    assert {trade.plan.symbol: trade.entry_price for trade in bench.trades} == {A: 103, B: 100}
