"""What an account's balance and histories say, and how many round trips they take."""

import asyncio
from contextlib import aclosing
from decimal import Decimal

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.domain.trade import Exit
from kestrel.exchanges.connect import open_exchange
from tests.chaos.virtual_time import VirtualTime
from tests.execution.rig import BTC, ETH, Rig, settings_for
from tests.loopback.venue import LoopbackVenue, steady
from tests.loopback.venue.tape import Tape

MOVES = {
    "binanceusdm": "INTERNAL_TRANSFER STRATEGY_UMFUTURES_TRANSFER COIN_SWAP_WITHDRAW AUTO_EXCHANGE "
    "CROSS_COLLATERAL_TRANSFER WELCOME_BONUS",
    "bybit": "FLEXIBLE_STAKING_SUBSCRIPTION ONCHAINEARN_REDEMPTION FIXED_STAKING_REFUND CONVERT "
    "CURRENCY_SELL BONUS BONUS_RECOLLECT AIRDROP LOANS_PLEDGE_ASSET",
    "okx": "11 12 26 27 28 30 33",
}
LOSSES = {
    "binanceusdm": "INSURANCE_CLEAR POSITION_LIMIT_INCREASE_FEE UNHEARD_OF",
    "bybit": "INTEREST LIQUIDATION AUTO_DEDUCTION UNHEARD_OF",
    "okx": "5 6 7 10 999",
}
FEE_COINS = pytest.mark.parametrize(("name", "coin"), [("binanceusdm", "BNB"), ("bybit", "MNT")])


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


async def test_each_fill_and_transfer_is_listed_once_however_old_and_after_the_host_slept(
    make_rig, name
):
    rig = await make_rig(name, check_time=True)
    start = rig.venue.now()
    await rig.client.balance()
    for _ in range(10):
        rig.venue.trade(BTC, 1)
        rig.venue.transfer(1)
        rig.venue.advance(DAY)
    end = rig.venue.now() + MINUTE
    fills = await rig.client.fills(BTC, start, end)
    assert [fill.time for fill in fills] == list(range(start, start + 10 * DAY, DAY))
    assert len(await rig.client.transfers(start, end)) == 10


async def test_money_that_was_moved_is_a_transfer_in_one_request_and_a_loss_is_not(rig):
    rig.venue.trade(BTC, 1)
    rig.venue.exchange.pay(BTC, -3)
    for amount, kinds in ((-1, MOVES), (-2, LOSSES)):
        for kind in kinds[rig.name].split():
            rig.venue.transfer(amount, kind)
    now = rig.venue.now()
    moved = await rig.client.transfers(now - HOUR, now)
    assert [each.amount for each in moved] == [-1] * len(MOVES[rig.name].split())
    assert len(rig.venue.requests("payments")) == 1


async def test_transfers_are_read_to_their_last_page(rig):
    for _ in range(160):
        rig.venue.transfer(1)
    now = rig.venue.now()
    assert len({each.id for each in await rig.client.transfers(now - HOUR, now)}) == 160


async def test_a_corporate_action_on_bybit_is_no_fill(make_rig):
    rig = await make_rig("bybit")
    rig.venue.exchange.pay(BTC, 0, size=Decimal(2), price=Decimal(50), kind="CorporateAction")
    span = rig.venue.now() - HOUR, rig.venue.now()
    assert (await rig.client.fills(BTC, *span), await rig.client.traded_symbols(*span)) == (
        [],
        set(),
    )


@FEE_COINS
async def test_a_fee_in_another_coin_is_booked_at_that_coins_price_then(make_rig, name, coin):
    rig = await make_rig(name, fee_pct=0.02)
    start, history = rig.venue.now(), steady(coin + "USDT", 1, bars=4, timeframe=MINUTE)
    history.candles.time[:] += 3 * MINUTE
    history.candles.open[:] = 1, 4, 8, 16
    rig.venue.tapes[history.symbol] = Tape(history, None, start)
    rig.venue.exchange.fee_coin = coin, 4
    rig.venue.trade(BTC, 2)
    rig.venue.advance(5 * MINUTE)
    rig.venue.inject("down", "candles")
    with pytest.raises(ExchangeError):
        await rig.client.fills(BTC, start, start + HOUR)
    for _ in range(2):
        [fill] = await rig.client.fills(BTC, start, start + HOUR)
        assert fill.fee == Decimal("0.04")
    assert len(rig.venue.requests("candles")) == 2


@FEE_COINS
async def test_a_fee_in_a_coin_with_no_price_is_estimated_and_flagged(make_rig, name, coin):
    rig = await make_rig(name)
    rig.venue.exchange.fee_coin = coin, 4
    await rig.enter()
    await rig.broker.close(BTC, Exit.OPERATOR)
    await rig.run()
    assert (rig.trade().exit, rig.trade().fees) == (Exit.OPERATOR, Decimal("0.22"))
    assert rig.told(f"a fee was paid in {coin}, which has no price: it is estimated")
