"""What a contract is, and what becomes of orders when its terms change."""

from decimal import Decimal

import pytest

from kestrel.domain.trade import Exit, TradeState
from kestrel.exchanges.okx import sizes
from tests.chaos.virtual_time import in_virtual_time
from tests.execution.rig import BTC
from tests.loopback.venue import LoopbackVenue, Terms, steady
from tests.loopback.venue.okx import account
from tests.support.builders import BAR
from tests.support.trading import Site, market_of

OTHERS = {"TSLAUSDT": "stock", "XAUUSDT": "commodity", "EURUSDT": "forex"}
SIZES = [Decimal(10), Decimal("0.001"), Decimal("0.5")]


@pytest.mark.parametrize(("named", "scanned"), [((), [BTC]), (("XAUUSDT",), ["XAUUSDT"])])
async def test_stocks_commodities_and_currencies_are_scanned_only_by_name(name, named, scanned):
    async with LoopbackVenue([steady(symbol, 100) for symbol in (BTC, *OTHERS)]) as venue:
        for symbol, asset in OTHERS.items():
            venue.tapes[symbol].asset = asset
        async with market_of(venue, name, symbols=named) as market:
            await market.advance(venue.now() // BAR * BAR, 4, ())
            assert [history.symbol for history in market.universe()] == scanned


async def test_an_entry_is_sized_on_terms_that_were_read_while_the_model_thought(name):
    async with LoopbackVenue([steady(BTC, 100)]) as venue, market_of(venue, name) as market:
        close = venue.now() // BAR * BAR
        await market.advance(close, 4, ())
        venue.set_terms(BTC, lot=Decimal("0.5"), tick=Decimal("0.25"))
        await market.facts(BTC, close)
        await market.quote(BTC)
        terms = market.instrument(BTC)
    assert (terms.lot, terms.tick) == (Decimal("0.5"), Decimal("0.25"))


async def test_terms_that_cannot_be_read_again_stay_as_they_were(name):
    async with LoopbackVenue([steady(BTC, 100)]) as venue, market_of(venue, name) as market:
        close = venue.now() // BAR * BAR
        await market.advance(close, 4, ())
        before = market.instrument(BTC)
        venue.inject("down", "markets", times=None)
        await market.facts(BTC, close)
        await market.quote(BTC)
        assert market.instrument(BTC) == before


@pytest.fixture
async def okx(make_rig):
    return await make_rig("okx")


@pytest.mark.parametrize("size", SIZES)
async def test_a_plan_for_two_coins_opens_two_after_the_contracts_size_has_changed(okx, size):
    await okx.enter()
    await okx.broker.close(BTC, Exit.OPERATOR)
    await okx.run()
    okx.venue.set_terms(BTC, contract_size=size)
    trade = await okx.enter()
    assert okx.venue.position(BTC) == trade.quantity == 2
    assert okx.stops() == [(95, 2)]


async def test_no_entry_is_sent_while_the_contracts_size_cannot_be_read(okx):
    await okx.enter()
    await okx.broker.close(BTC, Exit.OPERATOR)
    await okx.run()
    okx.venue.inject("down", "markets", times=None)
    trade = await okx.enter()
    assert trade.state is TradeState.REJECTED
    assert "size could not be read" in trade.detail
    assert len(okx.venue.requests("entry")) == 1


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("ending", ["close", "stop", "stop at once"])
async def test_a_position_held_over_a_change_of_size_is_read_and_booked_rightly(okx, size, ending):
    await okx.enter()
    okx.venue.set_terms(BTC, contract_size=size)
    if ending != "stop at once":
        await okx.run(times=3)
        assert (okx.trade().held, okx.stops()) == (2, [(95, 2)])
        assert not okx.venue.requests(("stop", "close", "cancel"))
    if ending == "close":
        await okx.broker.close(BTC, Exit.OPERATOR)
    else:
        okx.venue.set_price(BTC, 95)
    await okx.run(times=2)
    trade = okx.trade()
    assert (trade.state, trade.quantity, trade.net) == (TradeState.CLOSED, 2, okx.earned())
    assert okx.clean()
    assert not okx.alerts.faults


@pytest.mark.parametrize("size", SIZES[:2])
async def test_fills_from_before_a_change_are_sized_by_their_fees(okx, size, monkeypatch):
    """OKX does not say whether it converts the history of a perpetual."""
    await okx.enter()
    entry, describe = okx.venue.exchange.fills[0], account._fill
    unconverted = describe(okx.venue.exchange, entry)
    monkeypatch.setattr(
        account, "_fill", lambda e, f: unconverted if f is entry else describe(e, f)
    )
    okx.venue.set_terms(BTC, contract_size=size)
    okx.venue.set_price(BTC, 95)
    await okx.start()
    await okx.run(times=2)
    assert (okx.trade().quantity, okx.trade().net) == (2, okx.earned())


async def test_fills_go_by_the_listed_size_while_the_fee_rate_cannot_be_read(okx):
    okx.venue.inject("down", "/api/v5/account/trade-fee", times=None)
    okx.venue.trade(BTC, 2)
    await okx.client.positions()
    okx.venue.set_terms(BTC, contract_size=10)
    assert [fill.quantity for fill in await okx.client.fills(BTC, 0, okx.venue.now())] == [2]


async def test_a_liquidations_larger_fee_is_not_taken_for_a_larger_contract(okx):
    await okx.enter()
    okx.venue.set_terms(BTC, fee_pct=okx.venue.tapes[BTC].terms.fee_pct * 10)
    okx.venue.liquidate(BTC)
    assert [fill.quantity for fill in await okx.client.fills(BTC, 0, okx.venue.now())] == [2, 2]


async def test_a_position_is_read_by_its_value_while_the_new_size_cannot_be_read(okx):
    await okx.enter()
    okx.venue.set_terms(BTC, contract_size=10)
    okx.venue.inject("down", "markets", times=None)
    assert (await okx.client.positions())[BTC].quantity == 2


async def test_a_position_that_shows_no_value_has_its_size_read_when_its_count_changes(
    okx, monkeypatch
):
    monkeypatch.setattr(sizes, "_ratio", lambda *_: None)
    await okx.enter()
    okx.venue.set_terms(BTC, contract_size=10)
    assert (await okx.client.positions())[BTC].quantity == 2


@in_virtual_time
async def test_the_size_read_beside_the_quote_serves_the_entry(tmp_path):
    async with LoopbackVenue([steady(BTC, 100)], terms=Terms()) as venue:
        async with Site(tmp_path, venue, "okx").open() as opened:
            await opened.advance()
            await opened.buy(BTC)
            await opened.broker.close(BTC, Exit.OPERATOR)
            venue.advance(BAR)
            await opened.advance()
            await opened.broker.reconcile()
            venue.set_terms(BTC, contract_size=10)
            await opened.market.quote(BTC)
            before = len(venue.requests())
            await opened.buy(BTC)
        actions = [request.action for request in venue.requests()[before:]]
        assert "markets" not in actions[: actions.index("entry")]
        assert venue.position(BTC) == 1
