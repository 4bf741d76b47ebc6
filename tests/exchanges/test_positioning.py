"""Who is long and who is short, through real ccxt."""

from contextlib import aclosing

import pytest

from kestrel.context.sources.poller import read_positioning
from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import DAY, HOUR
from kestrel.exchanges.connect import ccxt_client, open_source
from tests.exchanges.test_exchanges import source_of
from tests.execution.rig import BTC, settings_for
from tests.loopback.venue import steady


async def test_each_exchange_gives_the_facts_that_it_publishes(make_rig, name):
    rig = await make_rig(name, [steady(BTC, 100, bars=200)])
    now, tape = rig.venue.now(), rig.venue.tapes[BTC]
    tape.ratios[False] = lambda time: 1.5 if time > now - DAY else 3
    tape.ratios[True] = lambda time: 1.2 if time > now - DAY else 1
    # The hour that has just begun is not whole, and must not count.
    tape.takers = lambda time: (600, 400) if time <= now - HOUR else (0, 9999)
    (_, before), *_, (_, after) = tape.interest(now - DAY, now)

    async with source_of(rig) as source:
        facts = {fact.name: fact.value async for fact in read_positioning(source, BTC, now)}

    expected = {"long_short_ratio": 1.5, "long_short_change": -50}
    expected["open_interest"] = round(100 * (after / before - 1), 1)
    if rig.name != "bybit":
        expected |= {"top_trader_ratio": 1.2, "top_trader_change": 20, "taker_flow": 20}
    assert facts == expected


async def test_a_blank_reply_is_an_error_and_no_fact(rig):
    rig.venue.inject("empty", "positioning", times=None)
    async with source_of(rig) as source:
        with pytest.raises(ExchangeError):
            await source.long_short_ratio(BTC, 0, False)


async def test_open_interest_is_in_coins_and_a_demo_account_has_it_too(make_rig, name):
    rig = await make_rig(name, contract_size=10)
    now = rig.venue.now()
    async with aclosing(open_source(settings_for(rig.venue, name), True, paced=False)) as source:
        levels = await source.open_interest(BTC, now - HOUR)
    coins = [value for _, value in rig.venue.tapes[BTC].interest(now - HOUR, now)]
    assert levels.value.tolist() == pytest.approx(coins)


def test_binances_demo_reads_the_real_statistics_without_a_key():
    demo = ccxt_client("binanceusdm", True, 1, {"apiKey": "key", "secret": "secret"})
    request = demo.sign("openInterestHist", ["fapiData"])
    assert request["url"] == "https://fapi.binance.com/futures/data/openInterestHist"
    assert not request["headers"]
