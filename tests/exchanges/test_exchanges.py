"""Market data, keys, and what may and may not leave the wire."""

import asyncio
import logging
import socket
import traceback
from contextlib import aclosing
from decimal import Decimal

import numpy as np
import pytest
from pydantic import ValidationError

from kestrel.domain.errors import ExchangeError, InputError
from kestrel.domain.market import Instrument, Series
from kestrel.domain.times import DAY, HOUR
from kestrel.exchanges.binance.trading import Binance
from kestrel.exchanges.client import Pacer
from kestrel.exchanges.connect import ccxt_client, open_exchange, open_source
from kestrel.exchanges.port import KeyInfo, Reason, Rejected
from kestrel.exchanges.settings import ExchangeSettings
from tests.chaos.virtual_time import in_virtual_time
from tests.execution.rig import BTC, ETH, settings_for
from tests.loopback.venue import LoopbackVenue, steady
from tests.support.builders import BAR, T0, a_history


def source_of(rig, paced=False):
    return aclosing(open_source(settings_for(rig.venue, rig.name), False, paced=paced))


async def test_listings_are_in_coins_and_hold_only_what_trades(rig):
    rig.venue.delist(ETH, shown=True)
    async with source_of(rig) as source:
        [(symbol, listing)] = (await source.listings()).items()
    step, least = Decimal("0.001"), 0 if rig.name == "okx" else 5
    assert (symbol, listing.instrument) == (BTC, Instrument(step, step, step, least, 10**9))
    assert (listing.listed, listing.delists) == (rig.venue.tapes[BTC].listed, None)


async def test_quotes_turnover_and_time_need_no_key(make_rig, name):
    rig = await make_rig(name, spread_pct=2)
    rig.venue.set_price(BTC, 100, mark=100.5)
    async with source_of(rig) as source:
        quote, activity = await source.quote(BTC), await source.activity()
        assert await source.server_time() == quote.time == rig.venue.now()
    assert (quote.bid, quote.ask, quote.mark) == (99, 101, 100.5)
    assert (activity[BTC].turnover, round(activity[BTC].spread_pct, 2)) == (8e5, Decimal("2.02"))
    assert not any(rig.venue.key.id in str(request.headers) for request in rig.venue.requests())


async def test_a_price_of_zero_is_no_quote(rig):
    rig.venue.tapes[BTC].mark = Decimal(0)
    async with source_of(rig) as source:
        with pytest.raises(ExchangeError, match="no price"):
            await source.quote(BTC)


async def test_candles_funding_and_interest_come_oldest_first_from_where_asked(make_rig, name):
    rows = [(n + 2, n + 4, n + 1, n + 3) for n in range(2000)]
    funding = Series(T0 - HOUR * np.arange(1100, 0, -1), np.arange(1100) / 1e6)
    history = a_history(BTC, rows, start=T0 - 2000 * BAR, funding=funding)
    rig = await make_rig(name, [history])
    async with source_of(rig) as source:
        for row, count in ((0, source.page_size), (1990, 5)):
            page = await source.candles(BTC, BAR, history.candles.time.item(row), count)
            for column in ("time", "open", "high", "low", "close", "volume"):
                expected = getattr(history.candles[row : row + count], column)
                assert np.array_equal(getattr(page, column), expected)
        assert not len(await source.candles(BTC, BAR, T0 - 100 * DAY, 10))
        rates = await source.funding(BTC, funding.time.item(3))
        interest = await source.open_interest(BTC, T0 - DAY)
    assert np.array_equal(rates.time, funding.time[3:])
    assert np.array_equal(rates.value, funding.value[3:])
    assert interest.time.tolist() == list(range(T0 - DAY, T0 + 1, HOUR))


async def test_quotes_and_the_clock_do_not_wait_behind_candles(rig):
    rig.venue.inject("stall", "candles", times=None)
    async with source_of(rig) as source:
        await source.server_time()
        stuck = [asyncio.create_task(source.candles(BTC, BAR, T0, 5)) for _ in range(150)]
        await source.quote(BTC)
        await source.server_time()
        assert not any(task.done() for task in stuck)
        for task in stuck:
            task.cancel()
        await asyncio.wait(stuck)


async def test_after_a_rate_limit_no_more_candles_are_asked_for(rig):
    rig.venue.inject("rate_limit", "candles")
    async with source_of(rig, paced=True) as source:
        for _ in range(3):
            with pytest.raises(Rejected):
                await source.candles(BTC, BAR, T0, 5)
    assert len(rig.venue.requests("candles")) == 1


@in_virtual_time
async def test_requests_refused_for_their_time_share_one_reading_of_the_clock(name):
    async with LoopbackVenue([steady(BTC, 100)], check_rate=False) as venue:
        client = open_exchange(settings_for(venue, name), False, timeout=30)
        for readings in (1, 2):
            await asyncio.gather(*(client.balance() for _ in range(8)))
            assert len(venue.requests("time")) == readings
            venue.advance(HOUR)
        await client.aclose()


@in_virtual_time
async def test_a_first_reading_of_the_clock_that_is_late_and_wrong_fails_no_request(name):
    async with LoopbackVenue([steady(BTC, 100)], check_rate=False) as venue:
        client = open_exchange(settings_for(venue, name), False, timeout=30)
        venue.inject("wrong_time", "time", seconds=3600)
        venue.inject("slow", "time", seconds=1.7)
        venue.inject("slow", "balance", seconds=0.5)
        async with aclosing(client):
            assert (await client.balance()).equity == venue.exchange.wallet


def test_a_pacer_allows_a_burst_then_its_rate_and_saves_up_no_more_than_a_burst():
    pacer = Pacer(rate=2, burst=3)
    assert [pacer.delay(1, now=100) for _ in range(5)] == [0, 0, 0, 0.5, 1]
    assert [pacer.delay(2, now=200) for _ in range(2)] == [0, 0.5]


async def test_the_facts_of_a_key_are_read_or_said_to_be_unknown(rig):
    tells = rig.name != "binanceusdm"
    facts = await rig.client.key_info()
    assert facts == KeyInfo(facts.account, False, False if tells else None, hedged=False)
    key = rig.venue.key
    key.can_withdraw = key.master = rig.venue.exchange.hedge_mode = True
    key.account, key.can_trade = 7002, False
    other = await rig.client.key_info()
    assert (other.can_withdraw, other.master, other.hedged) == (True, True if tells else None, True)
    assert other.account != facts.account
    assert len(other.obstacles) == 1


async def test_okx_without_isolated_margin_is_an_obstacle(make_rig):
    rig = await make_rig("okx")
    rig.venue.exchange.account_level = 3
    assert "Futures mode" in (await rig.client.key_info()).obstacles[0]


async def test_binance_in_multi_assets_mode_is_an_obstacle():
    class Replies:
        pause = None

        async def signed(self, route, *_, **__):
            config = {"dualSidePosition": False, "multiAssetsMargin": True}
            return config if route.endswith("accountConfig") else [{"accountAlias": "a"}]

    [obstacle] = (await Binance(Replies(), None, testnet=True).key_info()).obstacles
    assert "Single-Asset Mode" in obstacle


async def test_a_demo_account_is_asked_only_what_it_can_answer(rig):
    async with aclosing(rig.open(testnet=True)) as demo:
        facts = await demo.key_info()
    assert facts.can_withdraw is (False if rig.name == "okx" else None)


@pytest.mark.parametrize(
    ("venue", "live", "demo"),
    [
        ("binanceusdm", "https://fapi.binance.com/", "https://demo-fapi.binance.com/"),
        ("bybit", "https://api.bybit.com/", "https://api-demo.bybit.com/"),
        ("okx", "https://www.okx.com/", "https://www.okx.com/"),
    ],
)
def test_testnet_means_the_venues_demo_environment(venue, live, demo):
    group = "fapiPublic" if venue == "binanceusdm" else "public"
    for testnet, address in ((False, live), (True, demo)):
        client = ccxt_client(venue, testnet, 1, {})
        assert client.sign("time", [group])["url"].startswith(address)
        assert ("x-simulated-trading" in client.headers) == (testnet and venue == "okx")


async def test_no_error_or_log_line_holds_a_key_or_a_signature(rig, caplog):
    caplog.set_level(logging.DEBUG)
    shown = []
    for fault in ("lost", "cut", "down", "error", "html", "rate_limit"):
        rig.venue.inject(fault, "balance", times=2 if fault == "lost" else 1)
        with pytest.raises(ExchangeError) as caught:
            await rig.client.balance()
        shown += traceback.format_exception(caught.value)
        rig.venue.heal()
    async with aclosing(rig.open(secret="a-wrong-secret")) as client:
        with pytest.raises(Rejected) as refusal:
            await client.balance()
    assert refusal.value.why is Reason.KEY
    text = "".join(shown) + str(refusal.value) + caplog.text
    for private in ("loopback-key", "-secret", "loopback-passphrase", "signature=", rig.venue.url):
        assert private not in text


async def test_a_venue_that_is_not_there_is_a_venue_error(name):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with aclosing(open_source(ExchangeSettings(id=name, base_url=url), False)) as source:
        with pytest.raises(ExchangeError, match="gave no answer"):
            await source.listings()


def test_a_missing_key_is_named():
    settings = ExchangeSettings(id="okx", base_url="http://127.0.0.1:1", api_key="k", secret=" ")
    with pytest.raises(InputError, match="__SECRET and KESTREL_EXCHANGE__PASSWORD"):
        open_exchange(settings, False)


@pytest.mark.parametrize("url", ["127.0.0.1:80", "ftp://localhost", "http://", "http://a/?key=1"])
def test_a_base_url_must_be_an_address(url):
    with pytest.raises(ValidationError):
        ExchangeSettings(base_url=url)
