"""Faults beyond the reported ones, other people's business, and the view of the account."""

import asyncio
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.trade import Exit, TradeState
from kestrel.market.recorded import SteppedClock
from tests.execution.rig import BTC, ETH, Rig, looks_up_a_stop
from tests.loopback.venue import Filling


@pytest.mark.parametrize("fault", ["drop", "down", "error", "swallow", "refuse"])
async def test_an_entry_that_never_arrived_is_rejected_only_once_it_no_longer_can(rig, fault):
    if (fault, rig.name) == ("swallow", "binanceusdm"):
        rig.venue.exchange.filling = Filling(0, rest_after=1000)
    rig.venue.inject(fault, "entry")
    await rig.enter()
    await rig.run(seconds=85)
    assert rig.trade().state is TradeState.UNKNOWN
    await rig.run(seconds=5)
    assert rig.trade().state is TradeState.REJECTED
    assert len(rig.venue.requests("entry")) == 1
    assert not rig.alerts.faults


@pytest.mark.parametrize("wrong_by", [-3_600_000, 3_600_000])
async def test_the_wait_for_a_lost_entry_begins_at_the_first_look_after_a_restart(rig, wrong_by):
    rig.intent()
    clock = SteppedClock(rig.venue.now() + wrong_by)
    rig.broker = rig.broker_on(rig.client, rig.store, rig.timing, clock)
    for waited, state in ((0, TradeState.UNKNOWN), (90_000, TradeState.REJECTED)):
        rig.venue.advance(waited)
        clock.time = rig.venue.now()
        await rig.broker.reconcile()
        assert rig.trade().state is state


async def test_an_entry_stays_unknown_for_as_long_as_the_venue_will_not_say(rig):
    rig.venue.inject("drop", "entry")
    rig.venue.inject("down", ("order", "history"), times=None)
    await rig.enter()
    await rig.run(seconds=600)
    assert rig.trade().state is TradeState.UNKNOWN


@pytest.mark.parametrize(
    ("on", "code"), [("entry", "margin"), ("entry", "rate_limit"), ("configure", "key")]
)
async def test_a_definite_refusal_is_a_rejection_at_once(rig, on, code):
    rig.venue.inject("refuse", on, code=code)
    trade = await rig.enter()
    assert (trade.state, rig.venue.position(BTC)) == (TradeState.REJECTED, 0)
    assert "answered" in trade.detail
    assert (await rig.enter()).state is TradeState.OPEN


async def test_an_entry_that_fills_nothing_is_rejected(rig):
    rig.venue.inject("partial", "entry", share=0)
    assert (await rig.enter()).detail == "the order ended with nothing filled"


async def test_the_rest_of_an_entry_that_goes_on_working_is_cancelled(rig):
    rig.venue.inject("partial", "entry", share=0.5, seconds=600)
    await rig.enter()
    await rig.run(seconds=50)
    await rig.run(seconds=600)
    assert (rig.venue.position(BTC), rig.stops()) == (1, [(95, 1)])


async def test_a_halt_that_comes_while_leverage_is_being_set_stops_the_entry(rig):
    rig.venue.inject("watch", "configure", after=lambda: rig.switch.halt("just now"))
    assert (await rig.enter()).detail == "halted: just now"
    assert not rig.venue.requests("entry")


@pytest.mark.parametrize("broken", ["order", "fills", "positions", "orders", ("order", "fills")])
async def test_a_fill_with_a_lost_reply_gets_its_stop_though_a_read_fails(make_rig, broken):
    rig = await make_rig("binanceusdm")
    await rig.broker.account()
    rig.venue.inject("lost", "entry")
    rig.venue.inject("down", broken, times=None)
    await rig.enter()
    assert rig.stops() == [(95, 2)]


@pytest.mark.parametrize("fault", ["lost", "drop", "error", "rate_limit", "swallow", "late"])
async def test_one_failed_stop_ends_in_exactly_one_stop(rig, fault):
    rig.venue.inject(fault, "stop")
    await rig.enter_needing_a_stop()
    assert rig.stops() == [(95, 2)]
    await rig.run()
    assert rig.stops() == [(95, 2)]


async def test_an_outage_of_stops_closes_the_position_but_halts_nothing(rig):
    rig.venue.inject("down", "stop", times=None)
    assert (await rig.enter_needing_a_stop()).exit is Exit.UNPROTECTED
    assert rig.switch.reason() is None


async def test_a_stop_that_cannot_be_read_back_closes_the_position(rig):
    await rig.broker.account()
    rig.venue.inject("down", "orders", times=None)
    rig.venue.inject("down", looks_up_a_stop, times=None)
    await rig.enter()
    await rig.run(times=2)
    assert (rig.trade().exit, rig.venue.position(BTC)) == (Exit.UNPROTECTED, 0)
    assert rig.trade().placed_stop is None
    rig.venue.heal()
    await rig.run()
    assert rig.clean()


@pytest.mark.parametrize("fault", ["down", "refuse", "rate_limit", "partial"])
async def test_a_position_that_cannot_be_closed_gets_a_stop_after_all(rig, fault):
    rig.venue.inject("down", "stop", times=3)
    rig.venue.inject(fault, "close", share=0, times=None)
    await rig.enter_needing_a_stop()
    assert rig.stops() == [(95, 2)]
    assert rig.told("could not be closed")


async def test_a_stop_that_sleeps_through_its_price_is_overtaken_by_a_close(rig):
    await rig.enter()
    rig.venue.tapes[BTC].mark = rig.venue.tapes[BTC].price = Decimal(94)
    await rig.run()
    assert rig.trade().state is TradeState.OPEN
    await rig.run(times=2)
    assert rig.trade().exit is Exit.STOP


async def test_stops_that_are_cancelled_across_restarts_come_back_under_new_ids(rig):
    await rig.enter(side=Side.SHORT)
    for _ in range(3):
        rig.cancel_stops()
        await rig.start()
        await rig.run()
        assert rig.stops() == [(105, 2)]


async def test_a_missing_target_is_reported_and_taken_at_market(rig):
    rig.venue.inject("refuse", "target", times=None)
    await rig.enter()
    for order in rig.venue.open_orders():
        rig.venue.cancel(order)
    await rig.run(times=4)
    assert rig.told("no target yet")
    rig.venue.set_price(BTC, 111)
    await rig.run(times=2)
    assert (rig.trade().exit, rig.trade().exit_price) == (Exit.TARGET, 111)


async def test_a_lost_close_is_sent_again_only_after_it_can_no_longer_arrive(rig):
    await rig.enter()
    rig.venue.inject("drop", "close")
    await rig.broker.close(BTC, Exit.TIME)
    await rig.run(seconds=5)
    assert (len(rig.venue.requests("close")), rig.stops()) == (1, [(95, 2)])
    await rig.run(seconds=1)
    assert rig.trade().exit is Exit.TIME


@pytest.mark.parametrize("fault", ["drop", "error"])
async def test_a_lost_close_is_not_waited_for_where_there_is_no_stop(rig, fault):
    await rig.enter()
    rig.cancel_stops()
    rig.venue.set_price(BTC, 94)
    rig.venue.inject(fault, "close")
    await rig.run(seconds=0)
    await rig.run(seconds=1)
    assert (len(rig.venue.requests("close")), rig.venue.position(BTC)) == (2, 0)
    # The first may yet arrive, and would close a new position.
    assert (await rig.enter(price=94)).state is TradeState.REJECTED
    await rig.run(seconds=5)
    assert [trade.exit for trade in rig.store.closed] == [Exit.STOP]


@pytest.mark.parametrize("code", [50023, 51029, 51030])
async def test_a_settlement_on_okx_is_a_pause_and_not_a_delisting(make_rig, code):
    rig = await make_rig("okx")
    rig.venue.inject("refuse", "stop", code=code, times=3)
    rig.venue.inject("refuse", "close", code=code)
    await rig.enter_needing_a_stop()
    await rig.run()
    assert (rig.venue.position(BTC), rig.switch.reason()) == (0, None)


@pytest.mark.parametrize("isolated", [True, False])
async def test_binance_is_asked_for_the_margin_mode_when_it_refuses_to_set_it(make_rig, isolated):
    rig = await make_rig("binanceusdm")
    rig.venue.exchange.holding(BTC).isolated = isolated
    rig.venue.inject("refuse", "/fapi/v1/marginType", code="orders_in_the_way")
    assert (await rig.enter()).state is (TradeState.OPEN if isolated else TradeState.REJECTED)


async def test_fills_that_lag_are_waited_for_and_the_loss_counts_meanwhile(rig):
    await rig.enter()
    rig.venue.exchange.history_lag = 10_000
    rig.venue.set_price(BTC, 94)
    await rig.run()
    assert not rig.store.closed
    assert (await rig.broker.account()).profit < -10
    await rig.run(seconds=10)
    assert rig.trade().net == rig.earned()


async def test_while_fills_lag_the_funding_and_the_orders_are_not_asked_after_again(rig):
    await rig.enter()
    await rig.run()
    rig.venue.exchange.history_lag = 30_000
    await rig.broker.close(BTC, Exit.OPERATOR)
    await rig.run(times=2)
    asked = len(rig.venue.requests())
    await rig.run(times=3)
    assert rig.trade().state is TradeState.SETTLING
    again = rig.venue.requests()[asked:]
    assert not [r for r in again if r.action == "payments" or "Funding" in r.params.values()]
    assert not [r for r in again if looks_up_a_stop(r)]
    await rig.run(seconds=20)
    assert (rig.trade().exit, rig.trade().net) == (Exit.OPERATOR, rig.earned())


async def test_a_stop_loss_is_shown_only_while_the_exchange_shows_it(rig):
    assert rig.intent(ETH).placed_stop is None
    rig.venue.inject("refuse", "close", code="margin", times=None)
    assert (await rig.enter()).placed_stop == 95
    refusal = rig.venue.inject("refuse", "stop", code="margin", times=None)
    rig.cancel_stops()
    await rig.run(times=2)
    assert (rig.venue.position(BTC), rig.trade().placed_stop) == (2, None)
    rig.venue.heal(refusal)
    await rig.run(times=3)
    assert {rig.trade().placed_stop} == {price for price, _ in rig.stops()} == {95}


async def test_a_closed_trade_shows_the_stop_loss_that_it_had(rig):
    await rig.enter()
    await rig.broker.flatten(BTC)
    await rig.run(times=2)
    assert (rig.trade().exit, rig.trade().placed_stop) == (Exit.OPERATOR, 95)


async def test_a_position_that_vanishes_without_a_fill_is_written_off_and_flagged(rig):
    await rig.enter()
    rig.venue.exchange.holding(BTC).size = Decimal(0)
    await rig.run(seconds=3600, times=2)
    assert (rig.trade().state, len(rig.venue.stops())) == (TradeState.OPEN, 1)
    assert rig.told("lists no position")
    # At its time limit, the close is refused as there is nothing to reduce: a second source.
    await rig.run(seconds=48 * 3600)
    await rig.run(seconds=45)
    assert (rig.trade().exit, rig.trade().gross) == (Exit.OUTSIDE, -10)
    assert rig.told("as an estimate")
    assert not [order for order in rig.venue.open_orders() if order.client_id]


async def test_a_whole_trade_is_recovered_from_its_intent_after_weeks(rig):
    intent = rig.intent()
    await rig.broker.enter(intent)
    rig.venue.advance(9 * 86_400_000)
    rig.venue.set_price(BTC, 110)
    rig.store.trades[intent.decision_id] = intent
    await rig.start()
    await rig.run(seconds=8 * 86_400)
    assert (rig.trade().exit, rig.trade().net) == (Exit.TARGET, rig.earned())
    assert rig.trade().funding > 0


async def test_other_peoples_positions_and_orders_are_reported_block_and_stay(rig):
    rig.venue.trade(BTC, 1)
    order = rig.venue.rest_order(ETH, -1, 90, kind="stop")
    await rig.run(times=3)
    assert (await rig.broker.account()).unavailable == {BTC, ETH}
    assert (len(rig.told("did not open")), len(rig.told("did not place"))) == (1, 1)
    assert (await rig.enter(BTC)).state is (await rig.enter(ETH)).state is TradeState.REJECTED
    assert not rig.venue.requests(("entry", "stop", "close", "cancel", "configure"))
    rig.venue.close_by_hand(BTC)
    rig.venue.cancel(order)
    await rig.run()
    assert not (await rig.broker.account()).unavailable
    assert not rig.alerts.faults


async def test_what_somebody_adds_to_a_position_is_not_closed_or_booked(rig):
    await rig.enter()
    rig.venue.trade(BTC, 5)
    rig.venue.trade(BTC, -1)
    await rig.run()
    assert rig.told("Somebody added")
    await rig.broker.close(BTC, Exit.TIME)
    assert (rig.trade().exited_quantity, rig.trade().fees) == (2, Decimal("0.2"))
    assert rig.venue.position(BTC) == 4
    assert BTC in (await rig.broker.account()).unavailable


async def test_a_position_opened_by_hand_in_place_of_ours_is_not_ours(rig):
    await rig.enter()
    rig.venue.close_by_hand(BTC)
    rig.venue.trade(BTC, 2)
    await rig.start()
    await rig.run()
    assert (rig.trade().exit, rig.venue.position(BTC)) == (Exit.OUTSIDE, 2)
    assert not rig.venue.open_orders()
    assert len([order for order in rig.venue.exchange.orders if order.kind == "stop"]) == 1


async def test_a_position_by_hand_is_not_taken_for_a_lost_entry_of_the_same_size(rig):
    rig.venue.inject("drop", "entry", after=lambda: rig.venue.trade(BTC, 2))
    await rig.enter()
    await rig.run(seconds=90)
    assert (rig.trade().state, rig.venue.position(BTC)) == (TradeState.REJECTED, 2)
    assert not rig.venue.requests(("stop", "close"))
    assert rig.told("did not open")


async def test_one_failed_read_of_a_protected_position_wakes_nobody(rig):
    await rig.enter()
    rig.venue.inject("down", "positions")
    await rig.run(times=2)
    assert not rig.alerts.told


async def test_a_position_that_the_journal_lost_is_left_while_it_has_a_stop(rig):
    await rig.enter()
    rig.store.trades.clear()
    await rig.start()
    await rig.run(times=2)
    assert rig.stops() == [(95, 2)]
    assert rig.told("the journal does not know")
    rig.cancel_stops()
    await rig.run(times=2)
    assert rig.clean()


async def test_leverage_raised_by_hand_is_reported_and_set_again_next_time(rig):
    await rig.enter()
    rig.venue.exchange.holding(BTC).leverage = 50
    await rig.run(times=2)
    assert rig.told("liquidated before its stop")
    await rig.broker.close(BTC, Exit.OPERATOR)
    await rig.enter()
    assert rig.venue.exchange.holding(BTC).leverage == 3


async def test_one_symbol_that_hangs_does_not_delay_the_stop_of_another(rig):
    await rig.enter(BTC)
    await rig.enter(ETH)
    rig.timing = replace(rig.timing, patience=0.02)
    await rig.start(timeout=600)
    rig.venue.inject("stall", "signed", symbol=BTC, times=None)
    async with asyncio.timeout(60):
        for _ in range(2):
            rig.venue.cancel(rig.venue.stops(ETH)[0])
            while not rig.stops(ETH):
                await rig.run(0.1)


async def test_reconciling_during_an_entry_places_nothing_twice(rig):
    entering = asyncio.create_task(rig.enter())
    while not entering.done():
        await asyncio.gather(rig.broker.reconcile(), rig.broker.reconcile())
    assert len(rig.venue.exchange.orders) == 3
    assert not rig.alerts.told


async def test_the_way_from_account_to_entry_makes_no_other_request(rig):
    await rig.enter()
    await rig.broker.close(BTC, Exit.OPERATOR)
    await rig.run()
    before = len(rig.venue.requests())
    await rig.broker.account()
    await rig.enter()
    # OKX's contract size is read for each entry. In the daemon, the quote's request does that.
    way = ["markets", "entry"] if rig.name == "okx" else ["entry"]
    assert [request.action for request in rig.venue.requests()[before:]][: len(way)] == way


async def test_an_old_view_of_the_account_is_never_served(rig):
    await rig.broker.account()
    rig.venue.transfer(-4000)
    rig.venue.advance(11_000)
    assert (await rig.broker.account()).equity == 6000
    rig.venue.inject("down", "balance", times=None)
    await rig.run(seconds=1)
    with pytest.raises(ExchangeError, match="HTTP 502"):
        await rig.broker.account()
    assert (await rig.enter()).state is TradeState.REJECTED
    assert rig.told("until the account can be read")


async def test_an_idle_pass_reads_the_balance_and_the_positions_only(rig):
    rig.timing = replace(rig.timing, sweep=15)
    await rig.start()
    await rig.run(seconds=1)
    before = len(rig.venue.requests())
    await rig.run(seconds=1)
    assert sorted(r.action for r in rig.venue.requests()[before:]) == ["balance", "positions"]


async def test_two_machines_that_enter_at_once_both_close_their_part_and_halt(rig):
    other = Rig(rig.venue, rig.name)
    await other.start()
    await asyncio.gather(rig.broker.account(), other.broker.account())
    theirs = replace(other.intent(), decision_id="a moment later")
    other.store.trades = {theirs.decision_id: theirs}
    rig.venue.inject("slow", "entry", seconds=0.2, times=2)

    await asyncio.gather(rig.enter(), other.broker.enter(theirs))
    await asyncio.gather(rig.run(times=2), other.run(seconds=0, times=2))

    await other.stop()
    assert rig.venue.position(BTC) <= 2
    assert "another Kestrel" in (rig.switch.reason() or other.switch.reason())
    assert all(abs(c.size) <= c.covered for c in rig.venue.exchange.cover[-1:])


async def test_a_clash_with_an_order_by_hand_is_not_taken_for_flat_and_names_that_order(make_rig):
    rig = await make_rig("binanceusdm")
    await rig.enter()
    theirs = rig.venue.rest_order(BTC, -2, 120, reduce_only=True)
    rig.venue.exchange.clash = -2022
    await rig.broker.close(BTC, Exit.OPERATOR)
    await rig.run(times=3)
    assert (rig.trade().state, rig.stops()) == (TradeState.CLOSING, [(95, 2)])
    assert rig.told("could not be closed")
    assert rig.told(f"id {theirs.id}")


async def test_entries_wait_once_for_a_close_that_drags_on_and_only_on_their_own_symbols(rig):
    rig.timing = replace(rig.timing, pause=0.01, exits=0.5)
    await rig.start()
    await rig.enter()
    rig.venue.inject("down", "close", times=None)
    await rig.broker.close(BTC, Exit.SIGNAL)
    reads = []
    for symbols in ({ETH}, {BTC}, None):
        before = len(rig.venue.requests("positions"))
        await rig.broker.await_exits(symbols)
        reads.append(len(rig.venue.requests("positions")) > before)
        await rig.run(seconds=0)
    assert (reads, rig.trade().state) == ([False, True, False], TradeState.CLOSING)


async def test_a_close_that_begins_during_a_wait_for_another_has_a_wait_of_its_own(rig):
    rig.timing = replace(rig.timing, pause=0.01, exits=0.5)
    await rig.start()
    await rig.enter()
    await rig.enter(ETH)
    rig.venue.inject("down", "close", times=None)
    await rig.broker.close(BTC, Exit.SIGNAL)
    waiting = asyncio.create_task(rig.broker.await_exits())
    await asyncio.sleep(0)
    await rig.broker.close(ETH, Exit.SIGNAL)
    await waiting
    await rig.run(seconds=0)
    before = len(rig.venue.requests("positions"))
    await rig.broker.await_exits({ETH})
    assert len(rig.venue.requests("positions")) > before


async def test_the_margin_of_a_closed_position_is_free_for_the_next_entry_at_once(rig):
    await rig.enter()
    await rig.run()
    assert (held := await rig.broker.account()).available < held.equity
    await rig.broker.close(BTC, Exit.SIGNAL)
    await rig.broker.await_exits()
    assert (free := await rig.broker.account()).available == free.equity


async def test_a_list_that_lags_behind_its_own_close_is_not_taken_for_a_strangers_position(rig):
    await rig.enter()
    await rig.run(times=3)
    rig.venue.exchange.list_lag = {"positions": 5000}
    await rig.broker.close(BTC, Exit.SIGNAL)
    await rig.run(seconds=2)
    assert rig.trade().state is TradeState.CLOSED
    assert (await rig.broker.account()).unavailable == {BTC}
    await rig.run(times=2)
    assert not (await rig.broker.account()).unavailable
    assert not rig.told("did not open")
