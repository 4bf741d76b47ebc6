"""Through real ccxt and the loopback venue."""

import shutil
from decimal import Decimal

import pytest

from kestrel.domain.errors import ExchangeError, InputError
from kestrel.domain.times import DAY, SECOND
from kestrel.domain.trade import Exit, TradeState
from kestrel.execution.preflight import PreflightTiming
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.builders import BAR, T0, a_history
from tests.support.trading import Site, until

BTC, ETH = "BTCUSDT", "ETHUSDT"


@pytest.fixture
async def venue():
    async with LoopbackVenue([steady(BTC, 100), steady(ETH, 100)], check_rate=False) as venue:
        venue.advance(3 * SECOND)
        yield venue


async def refusal(site):
    with pytest.raises(InputError) as caught:
        async with site.open():
            pass
    assert not site.venue.requests("place")
    return str(caught.value)


@pytest.mark.parametrize("exchange", VENUES)
@pytest.mark.parametrize("mode", ["testnet", "live"])
async def test_a_good_key_trades_on_the_venue_under_a_stop(tmp_path, venue, exchange, mode):
    async with Site(tmp_path, venue, exchange, mode).open() as trading:
        assert await trading.advance() == [BTC, ETH]
        assert (await trading.broker.account()).equity == 10_000
        assert (await trading.buy(BTC)).state is TradeState.OPEN
        assert not trading.alerts.faults
    assert venue.position(BTC) == 1
    assert len(venue.stops(BTC)) == 1


@pytest.mark.parametrize("exchange", VENUES)
async def test_paper_trading_needs_no_key_and_no_home_of_its_own(tmp_path, venue, exchange):
    site = Site(tmp_path, venue, exchange, mode=None)
    site.set(exchange__api_key=None, exchange__secret=None, paper__balance="2500")
    for folder in ("config", "rules"):
        shutil.rmtree(tmp_path / folder)
    async with site.open() as trading:
        assert await trading.advance() == [BTC, ETH]
        assert (await trading.broker.account()).equity == 2500
        assert (await trading.market.quote(BTC)).ask == Decimal("100.01")
        assert trading.market.instrument(BTC).lot == venue.tapes[BTC].terms.lot
        assert (await trading.buy(BTC)).state is TradeState.OPEN
    assert not venue.requests("signed")


async def test_paper_on_replays_fills_asks_the_venue_for_no_quote(tmp_path, venue):
    site = Site(tmp_path, venue, mode="paper")
    site.set(paper__fills="next_open", paper__lot="0.25", universe__symbols=f'["{BTC}"]')
    async with site.open() as trading:
        await trading.advance()
        assert (await trading.market.quote(BTC)).mark == 100
        assert trading.market.instrument(BTC).lot == Decimal("0.25")
    assert not venue.requests("quote")


@pytest.mark.parametrize("exchange", VENUES)
async def test_live_refuses_a_key_that_can_withdraw(tmp_path, venue, exchange):
    venue.key.can_withdraw = True
    assert "can withdraw" in await refusal(Site(tmp_path, venue, exchange))


@pytest.mark.parametrize("exchange", ["bybit", "okx"])
async def test_live_refuses_a_master_account_whatever_the_operator_says(tmp_path, venue, exchange):
    venue.key.master = True
    assert "master account" in await refusal(Site(tmp_path, venue, exchange))


async def test_where_the_venue_cannot_tell_live_needs_the_operators_word(tmp_path, venue):
    site = Site(tmp_path, venue)
    site.set(exchange__sub_account=None)
    assert "set exchange.sub_account to true" in await refusal(site)


@pytest.mark.parametrize("exchange", VENUES)
async def test_a_wrong_secret_is_refused_and_binds_the_home_to_nothing(tmp_path, venue, exchange):
    site = Site(tmp_path, venue, exchange)
    site.set(exchange__secret="mistyped")
    message = await refusal(site)
    assert "refuses the key" in message
    assert venue.key.id not in message
    site.set(mode="paper")
    await site.hold(BTC)


@pytest.mark.parametrize("folder", ["config", "rules"])
async def test_live_refuses_the_packaged_defaults(tmp_path, venue, folder):
    site = Site(tmp_path, venue)
    shutil.rmtree(tmp_path / folder)
    assert f"has no {folder}/: run `kestrel init`" in await refusal(site)
    assert not venue.requests()


@pytest.mark.parametrize(
    ("first", "change", "said"),
    [
        ("paper", {"mode": "live"}, "belongs to mode paper"),
        ("live", {"mode": "paper"}, "belongs to mode live"),
        ("testnet", {"mode": "live"}, "belongs to mode testnet"),
        ("paper", {"exchange__id": "bybit"}, "belongs to exchange.id binanceusdm"),
    ],
)
async def test_a_journal_of_another_mode_or_venue_is_refused(tmp_path, venue, first, change, said):
    site = Site(tmp_path, venue, mode=first)
    await site.hold()
    site.set(**change)
    assert said in await refusal(site)


@pytest.mark.parametrize("exchange", VENUES)
async def test_a_new_key_is_taken_only_if_it_is_of_the_journals_account(tmp_path, venue, exchange):
    site = Site(tmp_path, venue, exchange)
    await site.hold(BTC)
    venue.key.id = "rotated"
    site.set(exchange__api_key=venue.key.id)
    await site.hold(ETH)
    venue.key.id, venue.key.account = "another", 4242
    site.set(exchange__api_key=venue.key.id)
    venue.close_by_hand(BTC)
    with pytest.raises(InputError, match="The journal belongs to account"):
        await site.hold()
    assert site.trades[BTC].state is TradeState.OPEN


async def test_a_second_daemon_on_a_home_is_refused_until_the_first_has_gone(tmp_path, venue):
    site = Site(tmp_path, venue, mode="paper")
    async with site.open():
        assert "another Kestrel (process" in await refusal(site)
    await site.hold()


@pytest.mark.parametrize("mode", ["paper", "live"])
async def test_a_venue_that_is_down_at_the_start_is_traded_on_once_it_is_up(tmp_path, venue, mode):
    venue.inject("down", times=None)
    async with Site(tmp_path, venue, mode=mode).open() as trading:
        for attempt in (trading.clock.sync, trading.broker.account, trading.broker.reconcile):
            with pytest.raises(ExchangeError):
                await attempt()
        venue.heal()
        await until(trading.broker.account)
        assert await trading.advance() == [BTC, ETH]
        assert (await trading.buy(BTC)).state is TradeState.OPEN


async def test_a_bad_key_that_shows_only_after_an_outage_still_never_trades(tmp_path, venue):
    venue.key.can_withdraw = True
    venue.inject("down", times=None)
    async with Site(tmp_path, venue).open() as trading:
        venue.heal()
        await until(lambda: "can withdraw" in trading.alerts.faults["admission"])
        with pytest.raises(ExchangeError, match="can withdraw"):
            await trading.broker.account()
        assert (await trading.buy(BTC)).state is TradeState.REJECTED
    assert not venue.requests("place")


@pytest.mark.parametrize("trouble", ["unanswered", "refused"])
async def test_a_position_gets_its_stop_back_without_waiting_for_the_key_check(
    tmp_path, venue, trouble
):
    site = Site(tmp_path, venue)
    await site.hold(BTC)
    venue.cancel(*venue.stops(BTC))
    venue.key.can_withdraw = True
    if trouble == "unanswered":
        venue.inject("stall", "key", times=None)
    async with site.open() as trading:

        async def protected():
            await trading.broker.reconcile()
            return venue.stops(BTC)

        await until(protected)
        assert (await trading.buy(ETH)).state is TradeState.REJECTED


async def test_a_key_that_gains_withdrawal_later_stops_entries_until_it_is_mended(tmp_path, venue):
    async with Site(tmp_path, venue).open(timing=PreflightTiming(0.05, 0.05, 0.05)) as trading:
        venue.key.can_withdraw = True
        await until(lambda: trading.alerts.faults["admission"])
        assert (await trading.buy(BTC)).state is TradeState.REJECTED
        venue.key.can_withdraw = False
        await until(trading.broker.account)
        assert "admission" not in trading.alerts.faults


async def test_a_paper_position_is_followed_through_the_candles_of_a_long_stop(tmp_path):
    rows = [(100, 100, 100, 100)] * 400
    rows[30] = (100, 111, 100, 100)
    async with LoopbackVenue([a_history(BTC, rows)], start=T0 + 10 * BAR + 3 * SECOND) as venue:
        site = Site(tmp_path, venue, mode="paper")
        await site.hold(BTC)
        venue.advance(3 * DAY + BAR)
        async with site.open() as trading:
            await trading.broker.reconcile()
            await trading.advance(window=350)
    assert site.trades[BTC].exit is Exit.TARGET


async def test_a_bug_in_the_checks_is_an_alert_and_is_tried_again(tmp_path, venue, monkeypatch):
    site = Site(tmp_path, venue)
    with monkeypatch.context() as patch:
        patch.setattr("kestrel.execution.preflight.trading_problems", lambda *_: 1 / 0)
        async with site.open() as trading:
            with pytest.raises(ExchangeError, match="ZeroDivisionError"):
                await trading.broker.account()
            assert "ZeroDivisionError" in trading.alerts.faults["admission"]
            patch.undo()
            await until(lambda: not trading.alerts.faults)
            assert (await trading.broker.account()).equity == 10_000
