"""Failures that users of other bots have reported: numbers 1 to 11."""

import asyncio
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Side
from kestrel.domain.trade import Exit, Tally, TradeState
from kestrel.journal.database import Database
from kestrel.journal.fills import ExitRecorder, fills_of, stored_exits
from kestrel.journal.journal import Journal
from tests.execution.rig import BTC, ETH
from tests.loopback.venue import Filling
from tests.support.bench import Bench
from tests.support.builders import a_history


@pytest.mark.parametrize("fault", ["hang", "lost", "cut", "empty", "html", "5xx"])
async def test_01_an_entry_that_filled_without_a_reply_is_found_and_not_resent(rig, fault):
    await rig.start(timeout=0.5 if fault == "hang" else 30)
    rig.venue.inject(fault, "entry")
    # On a busy machine, so short a time-out can strike the requests before and after too.
    while not rig.venue.requests("entry"):
        await rig.enter()
    while not rig.trade().stop_id:
        await rig.run(seconds=0)
    await rig.run(times=2)
    assert len(rig.venue.requests("entry")) == 1
    assert (rig.trade().state, rig.venue.position(BTC)) == (TradeState.OPEN, 2)
    assert rig.stops() == [(95, 2)]


@pytest.mark.parametrize("cut", [False, True])
async def test_02_an_error_that_fills_later_blocks_the_symbol_and_is_then_adopted(rig, cut):
    if cut:
        rig.venue.exchange.filling = Filling(0, rest_after=3000)
        rig.venue.inject("cut", "entry")
    else:
        code = {"binanceusdm": -1000, "bybit": 10016, "okx": 51149}[rig.name]
        rig.venue.inject("late", "entry", seconds=3, code=code)
    unknown = await rig.enter()
    assert unknown.state is TradeState.UNKNOWN
    assert [position.trade.held for position in (await rig.broker.account()).positions] == [2]
    assert (await rig.enter()).state is TradeState.REJECTED
    await rig.run(seconds=1)
    assert rig.told("status unknown")
    await rig.run(seconds=3)
    assert rig.store.trades[unknown.decision_id].state is TradeState.OPEN
    assert (len(rig.venue.requests("entry")), rig.stops()) == (1, [(95, 2)])
    assert not rig.alerts.faults


async def test_03_a_stop_is_never_stacked_by_reconciling_or_restarting(rig):
    await rig.enter()
    await rig.run(times=5)
    await rig.start()
    await rig.run()
    assert len([order for order in rig.venue.exchange.orders if order.kind == "stop"]) == 1
    assert len(rig.venue.open_orders()) == 2


def locked(bench):
    other = sqlite3.connect(bench.database.path)
    other.execute("BEGIN IMMEDIATE")
    return closing(other)


async def restart(bench, rig):
    """Puts the venue's broker behind the bench's engine and its journal on disk."""
    bench.database.close()
    bench.database, log = Database(bench.database.path, wait_ms=0), bench.folder / "decisions.jsonl"
    rig.store = bench.journal = Journal(bench.database, log, "testnet", None, rig.alerts)
    await rig.start()
    bench.broker = rig.broker
    bench.engine = replace(bench.engine, broker=rig.broker, journal=bench.journal)


@pytest.fixture
async def session(make_rig, name, tmp_path):
    rig = await make_rig(name, [a_history("AUSDT", [(100, 100, 100, 100)])])
    await restart(bench := Bench(tmp_path), rig)
    return bench, rig


async def test_04_a_a_journal_locked_before_the_entry_lets_nothing_be_sent(session):
    bench, rig = session
    with locked(bench):
        [decision] = await bench.cycle("AUSDT")
    assert decision.outcome is Outcome.ORDER_FAILED
    assert not rig.venue.requests("place")


async def test_04_b_a_journal_locked_after_the_fill_costs_neither_stop_nor_trade(session):
    bench, rig = session
    with ExitStack() as locks:
        rig.venue.inject("watch", "entry", after=lambda: locks.enter_context(locked(bench)))
        await bench.cycle("AUSDT")
        assert rig.stops("AUSDT") == [(95, 10)]
    await restart(bench, rig)
    assert [trade.state for trade in bench.trades] == [TradeState.INTENT]
    await rig.run()
    [trade] = bench.trades
    assert (trade.state, trade.quantity, trade.entry_price) == (TradeState.OPEN, 10, 100)
    assert (len(rig.venue.requests("entry")), rig.stops("AUSDT")) == (1, [(95, 10)])
    assert [record["outcome"] for record in bench.records] == ["approved"]


async def test_05_a_stop_refused_with_a_new_code_closes_the_position_and_halts(rig):
    rig.venue.inject("refuse", "stop", times=None)
    trade = await rig.enter_needing_a_stop()
    assert (trade.exit, len(rig.venue.requests("stop"))) == (Exit.UNPROTECTED, 3)
    assert rig.clean()
    assert rig.venue.exchange.orders[-1].reduce_only
    assert rig.told("No stop could be placed")
    assert "halted" in (await rig.enter(ETH)).detail


@pytest.mark.parametrize("seen_first", [True, False])
async def test_06_a_price_already_past_the_stop_closes_at_market(rig, seen_first):
    def fall():
        rig.cancel_stops()
        rig.venue.set_price(BTC, 97.5)

    if seen_first:
        rig.venue.inject("watch", "entry", after=fall)
        trade = await rig.enter(stop=98)
    else:
        rig.venue.inject("watch", "stop", before=fall)
        trade = await rig.enter_needing_a_stop(stop=98)
        assert [request.refused for request in rig.venue.requests("stop")] == ["crossed"]
    assert (trade.exit, trade.exit_price) == (Exit.STOP, Decimal("97.5"))
    assert {order.trigger for order in rig.venue.exchange.orders if order.kind == "stop"} <= {98}
    assert rig.clean()
    assert rig.switch.reason() is None


async def test_07_a_cancel_goes_to_the_algo_endpoint_and_is_believed_only_when_seen(make_rig):
    rig = await make_rig("binanceusdm")
    await rig.enter()
    rig.venue.inject("refuse", "cancel", code="cannot_cancel", times=None)
    rig.venue.set_price(BTC, 110)
    await rig.run(seconds=30, times=3)
    assert {request.path for request in rig.venue.requests("cancel")} == {"/fapi/v1/algoOrder"}
    assert BTC in (await rig.broker.account()).unavailable
    rig.venue.heal()
    await rig.run()
    assert rig.clean()
    assert not (await rig.broker.account()).unavailable


async def test_08_a_leftover_stop_is_seen_gone_before_the_next_entry(rig):
    await rig.enter_needing_a_stop()
    [old] = rig.venue.stops()
    old.tied = False
    rig.venue.inject("down", "cancel", times=None)
    rig.venue.set_price(BTC, 110)
    await rig.run(seconds=30, times=3)
    assert (rig.trade().exit, old.open) == (Exit.TARGET, True)
    await rig.start()
    assert (await rig.enter(price=110)).state is TradeState.REJECTED
    rig.venue.heal()
    await rig.run()
    rig.venue.inject("watch", "entry", before=lambda: seen.append(rig.venue.open_orders()))
    seen = []
    assert (await rig.enter(price=110)).state is TradeState.OPEN
    assert seen == [[]]


async def test_09_nothing_is_placed_while_an_exit_is_in_flight(rig):
    await rig.enter()
    placed = len(rig.venue.requests("place"))
    rig.venue.inject("partial", "close", share=0, seconds=25)
    await asyncio.gather(rig.broker.close(BTC, Exit.OPERATOR), rig.broker.reconcile())
    await rig.run(times=4)
    assert rig.stops() == [(95, 2)]
    rig.cancel_stops()
    await rig.run(times=5)
    assert [request.action for request in rig.venue.requests("place")[placed:]] == ["close"]
    assert rig.trade().exit is Exit.OPERATOR
    assert rig.clean()


async def test_10_a_stop_is_a_market_order_and_fills_through_a_gap(rig):
    await rig.enter_needing_a_stop(side=Side.SHORT, stop=104)
    [stop] = rig.venue.stops()
    assert (stop.price, stop.on_mark, stop.reduce_only) == (None, True, True)
    rig.venue.set_price(BTC, 108)
    await rig.run()
    assert (rig.trade().exit, rig.trade().exit_price) == (Exit.STOP, 108)


@pytest.mark.parametrize("restart", [False, True])
async def test_10_a_stop_that_fired_and_filled_nothing_forces_a_close(rig, restart):
    await rig.enter(side=Side.SHORT, stop=104)
    rig.venue.exchange.trigger_filling = Filling(0)
    rig.venue.set_price(BTC, 108)
    rig.venue.set_price(BTC, 103)
    if restart:
        await rig.start()
    await rig.run()
    assert (rig.trade().exit, rig.trade().exit_price) == (Exit.STOP, 103)
    assert rig.clean()


async def test_11_a_stop_is_booked_from_its_child_order_and_then_left_in_peace(rig):
    await rig.enter()
    rig.venue.exchange.pieces = 2
    rig.venue.set_price(BTC, 94)
    await rig.run()
    [trade] = rig.store.closed
    assert (trade.exit, trade.exit_price, trade.fees) == (Exit.STOP, 94, Decimal("0.194"))
    assert trade.net == rig.earned()
    asked = len(rig.venue.requests(("fills", "order", "history")))
    await rig.run(times=3)
    assert len(rig.venue.requests(("fills", "order", "history"))) == asked


async def test_fills_that_come_after_an_estimate_correct_the_books_and_the_limits(session):
    bench, rig = session
    bench.journal.listeners.append(ExitRecorder(bench.journal.database, rig.venue))
    await bench.cycle("AUSDT")
    await rig.run(seconds=200)
    rig.venue.exchange.history_lag = 120_000
    rig.venue.set_price("AUSDT", 104)
    await rig.broker.close("AUSDT", Exit.OPERATOR)
    await rig.run(seconds=30, times=2)
    tally = bench.journal.tally()
    assert (tally.profit < -50, tally.losing_streak, list(tally.last_loss)) == (True, 1, ["AUSDT"])

    await restart(bench, rig)
    bench.journal.listeners[:] = [ExitRecorder(bench.journal.database, rig.venue)]
    await rig.run(seconds=70)

    [trade] = bench.trades
    assert (trade.exit, trade.net, trade.detail) == (Exit.OPERATOR, rig.earned(), "")
    entry, exit_ = fills_of(trade, stored_exits(bench.journal.database)[trade.id])
    assert (exit_.price, exit_.gross) == (104, trade.gross)
    assert 0 < entry.fee < exit_.fee
    assert bench.journal.tally() == Tally(rig.earned(), corrected=rig.earned() - tally.profit)


async def test_a_partial_exit_during_a_downtime_has_the_exchanges_time(session):
    bench, rig = session
    await bench.cycle("AUSDT")
    await rig.run()
    rig.venue.close_by_hand("AUSDT", 0.5)
    sold = rig.venue.now()
    rig.venue.advance(3_600_000)

    await restart(bench, rig)
    bench.journal.listeners[:] = [ExitRecorder(bench.journal.database, rig.venue)]
    await rig.run(times=3)

    [[half]] = stored_exits(bench.journal.database).values()
    assert half.time == pytest.approx(sold, abs=60_000)
