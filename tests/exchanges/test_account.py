"""What an account's balance and histories say, and how many round trips they take."""

import asyncio
from contextlib import aclosing

import pytest

from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.domain.trade import Exit
from kestrel.exchanges.connect import open_exchange
from tests.chaos.virtual_time import VirtualTime
from tests.execution.rig import BTC, ETH, Rig, settings_for
from tests.loopback.venue import LoopbackVenue, steady


async def test_the_balance_shows_the_margin_that_positions_tie_up(rig):
    assert (await rig.client.balance()).margin == 0
    await rig.enter(quantity=3)
    assert (await rig.client.balance()).margin == pytest.approx(100, abs=1)
    rig.venue.close_by_hand(BTC)
    assert (await rig.client.balance()).margin == 0


async def test_traded_symbols_are_those_with_a_fill_in_the_span(rig):
    start = rig.venue.now()
    rig.venue.trade(BTC, 1)
    rig.venue.advance(9 * DAY)
    rig.venue.trade(ETH, 1)
    rig.venue.exchange.pay(BTC, -1)
    rig.venue.transfer(5)
    now = rig.venue.now()
    assert await rig.client.traded_symbols(start, now) == {BTC, ETH}
    assert await rig.client.traded_symbols(start + 1, now) == {ETH}
    assert await rig.client.traded_symbols(start + 1, now - 1) == set()


@pytest.mark.parametrize("fee_pct", [0, 0.05])
def test_a_fresh_process_closes_on_okx_after_two_round_trips(fee_pct):
    async def story():
        async with LoopbackVenue([steady(BTC, 100)]) as venue:
            venue.set_terms(BTC, fee_pct=fee_pct)
            await (rig := Rig(venue, "okx")).start()
            await rig.enter()
            await rig.stop()
            venue.inject("slow", times=None, seconds=12)
            began = venue.now()
            async with aclosing(open_exchange(settings_for(venue, "okx"), False)) as client:
                held = (await client.positions())[BTC].quantity
                span = began - 13 * DAY, began + HOUR
                _, [fill] = await asyncio.gather(client.triggers(BTC), client.fills(BTC, *span))
                await client.reduce(BTC, Side.LONG, fill.quantity, "close")
            assert (held, venue.position(BTC)) == (2, 0)
            assert (venue.requests("close")[0].time - began) // 12_000 == 2

    VirtualTime(steady(BTC, 100).candles.time[-1] / 1000 + 900).run(story())


async def test_a_take_profit_on_okx_is_booked_while_the_archives_lag(make_rig):
    rig = await make_rig("okx")
    rig.venue.exchange.archive_lag = HOUR
    await rig.enter()
    await rig.run(60)
    rig.venue.exchange.pay(BTC, -1)
    rig.venue.set_price(BTC, 110)
    await rig.run(30, times=3)
    assert (rig.trade().exit, rig.trade().funding, rig.trade().net) == (
        Exit.TARGET,
        1,
        rig.earned(),
    )


async def test_each_fill_and_transfer_is_listed_once_however_old_and_after_the_host_slept(rig):
    start = rig.venue.now()
    rig.venue._gateway.check_time = True
    await rig.client.balance()
    for _ in range(10):
        rig.venue.trade(BTC, 1)
        rig.venue.transfer(1)
        rig.venue.advance(DAY)
    end = rig.venue.now() + MINUTE
    fills = await rig.client.fills(BTC, start, end)
    assert [fill.time for fill in fills] == list(range(start, start + 10 * DAY, DAY))
    assert len(await rig.client.transfers(start, end)) == 10
