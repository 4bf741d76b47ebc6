"""Closing from outside the daemon."""

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.trade import Exit
from kestrel.execution.flatten import Closed
from tests.execution.rig import BTC, ETH


@pytest.mark.parametrize("journal", ["read", "unreadable", "lagging"])
async def test_only_kestrels_positions_are_closed_and_booked_as_the_operators(rig, journal):
    intent = rig.intent(side=Side.SHORT)
    trade = await rig.broker.enter(intent)
    rig.venue.trade(ETH, 1)
    stops = []
    rig.venue.inject("watch", "close", before=lambda: stops.extend(rig.stops()))
    trades = {"read": [trade], "unreadable": None, "lagging": [intent]}[journal]
    assert await rig.flatten(trades) == [Closed(BTC, 2), Closed(ETH, foreign=True)]
    assert (stops, rig.venue.position(ETH)) == ([(105, 2)], 1)
    assert rig.clean()
    await rig.start()
    await rig.run()
    assert rig.trade().exit is Exit.OPERATOR


async def test_one_symbol_can_be_closed_alone(rig):
    await rig.enter(BTC)
    await rig.enter(ETH)
    assert await rig.flatten(None, ETH) == [Closed(ETH, 2)]
    assert await rig.flatten(None, ETH) == []
    assert rig.stops(BTC) == [(95, 2)]


async def test_what_somebody_added_stays(rig):
    await rig.enter()
    rig.venue.trade(BTC, 3)
    assert await rig.flatten(None) == [Closed(BTC, 2)]
    assert await rig.flatten(None) == [Closed(BTC, foreign=True)]
    assert rig.venue.position(BTC) == 3


@pytest.mark.parametrize("fault", ["lost", "drop", "partial", "rate_limit"])
async def test_a_close_that_goes_wrong_once_is_seen_through(rig, fault):
    await rig.enter()
    rig.venue.inject(fault, "close")
    assert await rig.flatten(None) == [Closed(BTC, 2)]
    assert rig.clean()


async def test_a_close_that_is_refused_is_reported_and_leaves_the_stop(rig):
    await rig.enter()
    rig.venue.key.can_trade = False
    [result] = await rig.flatten(None)
    assert (result.ok, result.remaining, rig.stops()) == (False, 2, [(95, 2)])
    assert "answered" in result.problem


async def test_without_fills_the_journal_says_whose_a_position_is(rig):
    trade = await rig.enter(BTC)
    rig.venue.trade(ETH, 1)
    rig.venue.inject("down", "fills", times=None)
    ours, doubtful = await rig.flatten([trade])
    assert (ours, doubtful.ok, rig.venue.position(ETH)) == (Closed(BTC, 2), False, 1)


async def test_without_fills_or_journal_its_stop_does(make_rig):
    rig = await make_rig("binanceusdm")
    await rig.enter()
    rig.venue.inject("down", "fills", times=None)
    assert await rig.flatten(None) == [Closed(BTC, 2)]


async def test_an_entry_in_doubt_is_not_reported_as_flat(rig):
    rig.venue.inject("drop", "entry")
    trades = [await rig.enter()]
    assert "may still be on its way" in (await rig.flatten(trades))[0].problem
    rig.venue.advance(3_600_000)
    assert await rig.flatten(trades) == [Closed(BTC)]


async def test_positions_that_cannot_be_read_are_not_reported_as_none(rig):
    rig.venue.inject("empty", "positions", times=None)
    with pytest.raises(ExchangeError):
        await rig.flatten(None)
