"""Closing from outside the daemon."""

import asyncio

import pytest

from kestrel.domain.command import Closing
from kestrel.domain.setup import Side
from kestrel.domain.trade import Exit
from tests.execution.rig import BTC, ETH


def closed(symbol, quantity):
    return Closing(symbol, True, f"closed {quantity}")


def left_alone(symbol):
    return Closing(symbol, True, "left alone, as Kestrel did not open it", ours=False)


@pytest.mark.parametrize("journal", ["read", "unreadable", "lagging"])
async def test_only_kestrels_positions_are_closed_and_booked_as_the_operators(rig, journal):
    intent = rig.intent(side=Side.SHORT)
    trade = await rig.broker.enter(intent)
    rig.venue.trade(ETH, 1)
    stops = []
    rig.venue.inject("watch", "close", before=lambda: stops.extend(rig.stops()))
    trades = {"read": [trade], "unreadable": None, "lagging": [intent]}[journal]
    assert await rig.flatten(trades) == [closed(BTC, 2), left_alone(ETH)]
    assert (stops, rig.venue.position(ETH)) == ([(105, 2)], 1)
    assert rig.clean()
    await rig.start()
    await rig.run()
    assert rig.trade().exit is Exit.OPERATOR


async def test_one_symbol_can_be_closed_alone(rig):
    await rig.enter(BTC)
    await rig.enter(ETH)
    assert await rig.flatten(None, ETH) == [closed(ETH, 2)]
    assert await rig.flatten(None, ETH) == []
    assert rig.stops(BTC) == [(95, 2)]


async def test_what_somebody_added_stays(rig):
    await rig.enter()
    rig.venue.trade(BTC, 3)
    assert await rig.flatten(None) == [closed(BTC, 2)]
    assert await rig.flatten(None) == [left_alone(BTC)]
    assert rig.venue.position(BTC) == 3


@pytest.mark.parametrize("fault", ["lost", "drop", "partial", "rate_limit"])
async def test_a_close_that_goes_wrong_once_is_seen_through(rig, fault):
    await rig.enter()
    rig.venue.inject(fault, "close")
    assert await rig.flatten(None) == [closed(BTC, 2)]
    assert rig.clean()


async def test_a_close_that_is_refused_is_reported_and_leaves_the_stop(rig):
    await rig.enter()
    rig.venue.key.can_trade = False
    [result] = await rig.flatten(None)
    assert (result.ok, result.detail[:12], rig.stops()) == (False, "2 still open", [(95, 2)])
    assert "answered" in result.detail


async def test_without_fills_the_journal_says_whose_a_position_is(rig):
    trade = await rig.enter(BTC)
    rig.venue.trade(ETH, 1)
    rig.venue.inject("down", "fills", times=None)
    ours, doubtful = await rig.flatten([trade])
    assert (ours, doubtful.ok, rig.venue.position(ETH)) == (closed(BTC, 2), False, 1)


async def test_without_fills_or_journal_its_stop_does(make_rig):
    rig = await make_rig("binanceusdm")
    await rig.enter()
    rig.venue.inject("down", "fills", times=None)
    assert await rig.flatten(None) == [closed(BTC, 2)]


async def test_an_entry_in_doubt_is_not_reported_as_flat(rig):
    rig.venue.inject("drop", "entry")
    trades = [await rig.enter()]
    assert "may still be on its way" in (await rig.flatten(trades))[0].detail
    rig.venue.advance(3_600_000)
    assert await rig.flatten(trades) == [Closing(BTC, True, "its entry never filled")]


@pytest.mark.parametrize("read", ["positions", "orders", "balance"])
async def test_lists_that_cannot_be_read_are_not_reported_as_empty(rig, read):
    rig.venue.inject("empty", read, times=None)
    [result] = await rig.flatten(None)
    assert (result.ok, "cannot be read" in result.detail) == (False, True)


async def test_with_no_journal_and_both_lists_blank_the_margin_betrays_a_position(rig):
    await rig.enter()
    rig.venue.inject("blank", ("positions", "orders"), times=None)
    assert await rig.flatten(None) == [closed(BTC, 2)]
    assert rig.venue.position(BTC) == 0


async def test_margin_that_no_list_explains_is_not_reported_as_flat(rig):
    await rig.enter()
    rig.venue.inject("blank", ("positions", "orders", "fills", "payments"), times=None)
    [result] = await rig.flatten(None)
    assert (result.ok, "margin is in use" in result.detail) == (False, True)


@pytest.mark.parametrize("journal", ["read", "unreadable", "old", "lagging"])
async def test_an_empty_position_list_hides_no_position(rig, journal):
    intent = rig.intent(side=Side.SHORT)
    trade = await rig.broker.enter(intent)
    if journal == "lagging":
        rig.cancel_stops()
    rig.venue.inject("blank", "positions", times=None)
    trades = {"read": [trade], "unreadable": None, "old": [], "lagging": [intent]}[journal]
    assert await rig.flatten(trades) == [closed(BTC, 2)]
    assert rig.clean()


async def test_a_stop_with_no_listed_position_is_in_doubt_while_fills_cannot_be_read(rig):
    await rig.enter()
    rig.venue.inject("blank", "positions", times=None)
    rig.venue.inject("down", "fills", times=None)
    [result] = await rig.flatten(None)
    assert (result.ok, rig.stops()) == (False, [(95, 2)])


async def test_a_stop_that_outlived_its_position_brings_no_close(make_rig):
    rig = await make_rig("binanceusdm")
    await rig.enter()
    rig.venue.close_by_hand(BTC)
    assert rig.venue.stops(BTC)
    assert (await rig.flatten(None), rig.venue.requests("close")) == ([], [])


async def lag_behind(rig, added):
    """Kestrel holds 2 and somebody adds to it. From then on the position list stands still."""
    await rig.enter()
    if added:
        rig.venue.trade(BTC, added)
    await rig.run(seconds=60)
    rig.venue.exchange.list_lag = {"positions": 30_000}


@pytest.mark.parametrize("added", [0, 5])
async def test_a_list_that_lags_brings_no_second_close(rig, added):
    await lag_behind(rig, added)
    assert await rig.flatten(None) == [closed(BTC, 2)]
    assert (rig.venue.position(BTC), len(rig.venue.requests("close"))) == (added, 1)


async def test_a_close_that_filled_in_part_behind_a_lagging_list_is_only_completed(rig):
    await lag_behind(rig, 5)
    rig.venue.inject("partial", "close")
    assert await rig.flatten(None) == [closed(BTC, 2)]
    assert rig.venue.position(BTC) == 5


async def test_a_close_that_no_list_shows_is_reported_and_leaves_the_stop(rig):
    await lag_behind(rig, 5)
    rig.venue.inject("watch", "close", after=lambda: rig.venue.inject("down", "fills", times=None))
    [result] = await rig.flatten(None)
    assert not result.ok
    assert (rig.venue.position(BTC), len(rig.stops())) == (5, 1)


async def test_the_daemons_close_spares_what_somebody_added_while_the_lists_lag(rig):
    await lag_behind(rig, 5)
    rig.venue.inject("blank", "fills", times=None)
    await rig.broker.close(BTC, Exit.TIME)
    await rig.run(times=3)
    assert rig.venue.position(BTC) == 5
    rig.venue.heal()
    await rig.run(times=3)
    assert (rig.trade().exit, rig.venue.position(BTC)) == (Exit.TIME, 5)


async def test_a_second_flatten_finishes_what_the_first_left(rig):
    await rig.enter()
    rig.venue.inject("partial", "close", after=lambda: setattr(rig.venue.key, "can_trade", False))
    assert (await rig.flatten(None))[0].detail.startswith("1 still open")
    rig.venue.key.can_trade = True
    assert await rig.flatten(None) == [closed(BTC, 1)]
    assert rig.clean()


@pytest.mark.parametrize("skip", [0, 1])
async def test_one_wrong_time_reply_does_not_make_a_position_somebody_elses(make_rig, name, skip):
    rig = await make_rig(name, check_time=True)
    await rig.enter()
    rig.cancel_stops()
    rig.venue.inject("wrong_time", "time", skip=skip, seconds=-72 * 3600)
    assert await rig.flatten(None) == [closed(BTC, 2)]


@pytest.mark.parametrize("on", ["positions", "close"])
async def test_a_rate_limit_is_waited_out(make_rig, on):
    rig = await make_rig("okx")
    await rig.enter()
    loop, heal = asyncio.get_running_loop(), rig.venue.heal
    rig.venue.inject("rate_limit", on, times=None, before=lambda: loop.call_later(0.3, heal))
    assert await rig.flatten(None, pause=0.03) == [closed(BTC, 2)]


async def test_a_position_that_the_journal_lacks_is_closed_with_no_false_fault(rig):
    await rig.enter()
    assert await rig.flatten(None) == [closed(BTC, 2)]
    assert not any("did not open" in str(told) for told in rig.alerts.told)


@pytest.mark.parametrize("funding_is_down", [False, True])
async def test_an_old_journals_trade_does_not_hide_a_later_position(rig, funding_is_down):
    old = await rig.enter()
    await rig.run(seconds=120)
    await rig.broker.close(BTC, Exit.TIME)
    await rig.run(seconds=120, times=2)
    await rig.enter(quantity=3)
    await rig.run(seconds=120)
    if funding_is_down:
        rig.venue.inject("down", "payments", times=None)

    assert await rig.flatten([old]) == [closed(BTC, 3)]
    assert not rig.venue.position(BTC)


async def test_a_close_calls_off_an_entry_that_waits_for_the_account(rig):
    rig.venue.advance(60_000)
    await rig.start()
    entering = asyncio.create_task(rig.broker.enter(rig.intent()))
    await asyncio.sleep(0)
    rig.broker.begin_closing(BTC, Exit.OPERATOR)

    assert (await entering).detail == "not sent: a close came first"
    assert not rig.venue.requests("entry")


async def test_asking_again_for_a_close_sends_nothing_more(rig):
    await rig.enter()
    rig.venue.inject("refuse", "close", times=None)
    await rig.broker.close(BTC, Exit.SIGNAL)
    sent = len(rig.venue.requests())
    await rig.broker.close(BTC, Exit.SIGNAL)
    assert len(rig.venue.requests()) == sent
