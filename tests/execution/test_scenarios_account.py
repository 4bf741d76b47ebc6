"""Failures that users of other bots have reported: numbers 12 to 24."""

import re
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.decision import Flinch
from kestrel.domain.engine_state import EngineState
from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import Quote
from kestrel.domain.trade import Exit, TradeState
from kestrel.exchanges.ids import Role, client_id
from kestrel.rules.account_state import account_state_for
from kestrel.rules.sizing import plan_order
from tests.execution.rig import BTC, ETH, Rig
from tests.loopback.venue import LoopbackVenue, steady
from tests.support.builders import a_setup, shipped_book


@pytest.mark.parametrize(("seconds", "in_the_end"), [(5, 200), (None, 100)])
async def test_12_the_stop_covers_a_partial_fill_at_each_step(rig, seconds, in_the_end):
    rig.venue.inject("partial", "entry", share=0.5, seconds=seconds)
    await rig.enter(quantity=200)
    assert rig.stops() == [(95, 100)]
    await rig.run(times=2)
    assert rig.stops() == [(95, in_the_end)]
    assert (rig.trade().quantity, len(rig.venue.open_orders())) == (in_the_end, 2)


@pytest.mark.parametrize("closes", [True, False])
async def test_13_a_fill_too_small_for_a_stop_is_closed_or_reported_once(make_rig, closes):
    rig = await make_rig("binanceusdm", lot="0.0001", dust_closes=closes)
    rig.venue.inject("partial", "entry", share="0.00035")
    rig.venue.inject("refuse", "stop", code="too_small", symbol=BTC, times=None)
    await rig.enter()
    await rig.run(times=4)
    assert len(rig.venue.requests("close")) == 1
    assert rig.venue.position(BTC) == (0 if closes else Decimal("0.0007"))
    assert len(rig.told("could not be closed")) == (0 if closes else 1)
    assert (await rig.enter(ETH)).state is TradeState.OPEN


async def test_14_a_close_is_for_the_exact_size_and_counts_only_at_zero(make_rig, name):
    rig = await make_rig(name, lot="0.1")
    rig.venue.inject("partial", "entry", share=0.875, seconds=1)
    await rig.enter(quantity="0.8")
    await rig.run()
    assert [fill.quantity * 10 for fill in rig.venue.exchange.fills] == [7, 1]
    rig.venue.inject("partial", "close", share=0.875)
    await rig.broker.close(BTC, Exit.OPERATOR)
    closes = [o for o in rig.venue.exchange.orders if o.kind == "market" and o.reduce_only]
    assert [order.quantity * 10 for order in closes] == [8, 1]
    assert rig.trade().exited_quantity == Decimal("0.8")
    assert rig.clean()


async def test_15_okx_is_sent_contracts_and_books_coins(make_rig):
    rig = await make_rig("okx", [steady(BTC, 4)], contract_size=10, lot=10)
    assert (await rig.client.instrument(BTC)).lot == 10
    await rig.enter(quantity=100, price=4, stop=3.8, target=4.4)
    assert rig.venue.requests("entry")[0].params["sz"] == "10"
    rig.venue.set_price(BTC, 3.8)
    await rig.run()
    assert (rig.trade().quantity, rig.trade().gross) == (100, -20)


async def test_16_the_cap_is_the_market_orders_and_an_oversized_close_is_split(make_rig, name):
    terms = {"max_market": 500_000, "max_limit": 5_000_000, "lot": 1, "tick": "0.0000001"}
    rig = await make_rig(name, [steady(BTC, 0.001)], **terms)
    now, price, stop, target = rig.venue.now(), *map(Decimal, ("0.001", "0.0009375", "0.0012"))
    setup = a_setup(BTC, time=now, entry=price, stop=stop, target=target)
    standing = account_state_for(setup, await rig.broker.account(), EngineState(), False, now)
    sizing = shipped_book().limits, setup, Flinch(), standing, Quote(now, price, price, price)
    instrument = await rig.client.instrument(BTC)
    assert plan_order(*sizing, replace(instrument, max_quantity=None)).quantity == 800_000
    quantity = plan_order(*sizing, instrument).quantity
    await rig.enter(quantity=quantity, price=price, stop=stop, target=target)
    assert rig.stops() == [(stop, 500_000)]
    rig.venue.set_terms(BTC, max_market=200_000)
    await rig.broker.close(BTC, Exit.TIME)
    assert rig.trade().exit is Exit.TIME
    assert rig.clean()


async def test_18_client_ids_fit_every_venue_and_differ(make_rig, name):
    symbol = "1000000MOGANDAVERYLONGNAMEUSDT"
    rig = await make_rig(name, [steady(symbol, 100)])
    trade = await rig.enter_needing_a_stop(symbol=symbol)
    await rig.broker.close(symbol, Exit.OPERATOR)
    assert not [request for request in rig.venue.requests("place") if request.refused]
    stems = trade.id, rig.intent(symbol).id
    ids = [client_id(s, role, n) for s in stems for role in (*Role, *Exit) for n in (0, 99_999_999)]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch("[A-Za-z0-9]{1,32}", each) for each in ids)


async def test_19_a_close_by_hand_while_down_is_booked_once_at_its_price(rig):
    await rig.enter()
    rig.venue.set_price(BTC, 103)
    rig.venue.close_by_hand(BTC)
    rig.venue.set_price(BTC, 101)
    await rig.start()
    await rig.run(times=3)
    [trade] = rig.store.closed
    assert (trade.exit, trade.exit_price, trade.net) == (Exit.OUTSIDE, 103, rig.earned())
    assert rig.clean()
    assert not rig.venue.requests("close")


async def test_19_a_close_with_nothing_to_reduce_is_not_retried(rig):
    await rig.enter()
    rig.venue.inject("watch", "close", before=lambda: rig.venue.close_by_hand(BTC))
    await rig.broker.close(BTC, Exit.TIME)
    await rig.run(times=2)
    assert [request.refused for request in rig.venue.requests("close")] == ["nothing_to_reduce"]
    assert rig.trade().exit is Exit.OUTSIDE
    assert rig.clean()


async def test_20_a_liquidation_before_the_stop_is_booked_counted_and_alerted(rig):
    rig.venue.inject("watch", "entry", after=lambda: rig.venue.liquidate(BTC))
    trade = await rig.enter()
    account = await rig.broker.account()
    assert (trade.exit, account.tally.losing_streak) == (Exit.LIQUIDATION, 1)
    assert account.profit == rig.earned() < -60
    assert len(rig.told("by force")) == 1
    assert rig.clean()


async def test_20_after_deleveraging_the_trade_and_its_stop_cover_the_rest(rig):
    await rig.enter(quantity=10)
    rig.venue.set_price(BTC, 104)
    rig.venue.deleverage(BTC, 0.4)
    await rig.run(times=2)
    assert (rig.trade().state, rig.trade().held, rig.trade().gross) == (TradeState.OPEN, 6, 16)
    assert rig.stops() == [(95, 6)]
    assert len(rig.told("by force")) == 1
    rig.venue.set_price(BTC, 110)
    await rig.run()
    assert (rig.trade().exit, rig.trade().net) == (Exit.TARGET, rig.earned())


@pytest.mark.parametrize("shown", [True, False])
async def test_21_a_delisted_trade_is_settled_and_the_rest_are_managed(rig, shown):
    await rig.enter(BTC)
    await rig.enter(ETH)
    rig.venue.set_price(BTC, 98)
    rig.venue.delist(BTC, shown=shown)
    rig.cancel_stops()
    await rig.start()
    await rig.run()
    trade = rig.trade(BTC)
    assert trade.exit is Exit.DELISTING
    assert (trade.quantity, trade.exit_price) == (2, 98)
    assert rig.told("delisting")
    assert rig.stops(ETH) == [(95, 2)]
    assert len((await rig.broker.account()).positions) == 1


async def test_21_an_entry_in_doubt_is_booked_though_its_contract_has_left_the_list(rig):
    intent = rig.intent()
    await rig.broker.enter(intent)
    rig.store.trades[intent.decision_id] = intent
    rig.venue.delist(BTC)
    await rig.start()
    await rig.run(seconds=90, times=2)
    assert (rig.trade().exit, rig.trade().net) == (Exit.DELISTING, rig.earned())


@pytest.mark.parametrize("known_filled", [True, False])
async def test_21_a_delisted_trade_whose_fills_are_withheld_is_flagged(rig, known_filled):
    intent = rig.intent()
    await rig.broker.enter(intent)
    if not known_filled:
        rig.store.trades[intent.decision_id] = intent
    rig.venue.delist(BTC)
    rig.venue.inject("refuse", ("fills", "order", "history"), code="symbol", times=None)
    await rig.start()
    await rig.run(seconds=90, times=2)
    assert rig.trade().state is (TradeState.CLOSED if known_filled else TradeState.REJECTED)
    assert len(rig.told("Check BTCUSDT on the exchange")) == 1


async def test_21_a_mark_of_zero_is_not_a_price(rig):
    await rig.enter()
    rig.cancel_stops()
    rig.venue.tapes[BTC].mark = Decimal(0)
    rig.venue.inject("watch", "stop", before=lambda: rig.venue.set_price(BTC, 100))
    await rig.run()
    assert (rig.trade().state, rig.stops()) == (TradeState.OPEN, [(95, 2)])
    assert (await rig.broker.account()).positions[0].mark == 100


async def test_22_every_page_is_read_and_a_failed_one_is_not_an_empty_one(make_rig):
    symbols = [f"C{number}USDT" for number in range(26)]
    rig = await make_rig("bybit", [steady(symbol, 100) for symbol in (*symbols, BTC)])
    rig.venue.rest_order(BTC, 1, 90)
    for symbol in symbols:
        await rig.enter(symbol)
    await rig.start()
    await rig.run()
    account = await rig.broker.account()
    assert (len(account.positions), account.unavailable) == (26, {BTC})
    assert len(await rig.client.orders()) == 53
    rig.venue.inject("down", lambda request: "cursor" in request.params, times=None)
    await rig.run(seconds=60)
    with pytest.raises(ExchangeError):
        await rig.broker.account()
    assert (len(rig.store.live_trades()), len(rig.venue.stops())) == (26, 26)
    assert not rig.venue.requests(("stop", "close", "cancel"))


@pytest.mark.parametrize("read", ["positions", "orders"])
@pytest.mark.parametrize("fault", ["empty", "html", "cut", "error"])
async def test_22_a_failed_read_is_neither_flat_nor_no_stop(rig, read, fault):
    before = await rig.enter()
    sent = len(rig.venue.requests("place"))
    rig.venue.inject(fault, read, times=None)
    await rig.run(seconds=60, times=3)
    assert (replace(rig.trade(), followed=0), rig.stops()) == (before, [(95, 2)])
    assert len(rig.venue.requests("place")) == sent
    assert rig.told("cannot be reconciled")
    with pytest.raises(ExchangeError):
        await rig.broker.account()


async def test_23_b_a_setting_that_needs_no_change_is_a_success(rig):
    await rig.enter()
    held = rig.venue.exchange.holding(BTC)
    assert (held.isolated, held.leverage) == (True, 3)
    await rig.broker.close(BTC, Exit.OPERATOR)
    await rig.start()
    assert (await rig.enter()).state is TradeState.OPEN
    assert rig.name == "okx" or any(request.refused for request in rig.venue.requests("configure"))


@pytest.mark.parametrize("action", ["entry", "stop"])
async def test_24_an_order_refused_for_its_timestamp_is_resent_on_the_new_time(name, action):
    def set_back():
        venue.exchange.skew -= 40_000 if name == "okx" else 3_000

    async with LoopbackVenue([steady(BTC, 100)], check_rate=False) as venue:
        rig = Rig(venue, name)
        await rig.start()
        venue.inject("watch", action, before=set_back, after=rig.cancel_stops)
        trade = await (rig.enter_needing_a_stop() if action == "stop" else rig.enter())
        await rig.stop()
        assert [request.refused for request in venue.requests(action)] == ["time", None]
        assert (trade.state, venue.position(BTC), rig.stops()) == (TradeState.OPEN, 2, [(95, 2)])
