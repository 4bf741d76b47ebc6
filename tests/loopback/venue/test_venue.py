"""The loopback venue is only worth judging by if it is as strict as the real ones."""

import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import ccxt
import httpx
import pytest

from kestrel.domain.times import HOUR, SECOND, parse_time
from tests.loopback.venue import Filling
from tests.support.builders import BAR, T0, a_history

SYMBOL, PAIR = "BTCUSDT", "BTC/USDT:USDT"
ROWS = [(100, 101, 99, 100), (100, 112, 94, 105), (90, 91, 89, 90)]
on_candles = pytest.mark.parametrize(("histories", "start"), [([a_history(SYMBOL, ROWS)], T0)])


async def buy(client, amount=1, **params):
    return await client.create_order(PAIR, "market", "buy", amount, params=params)


async def sell(client, amount=1, **params):
    params["reduceOnly"] = True
    return await client.create_order(PAIR, "market", "sell", amount, params=params)


async def test_a_wrong_signature_is_refused(venue, client):
    client.secret = "another secret"
    with pytest.raises(ccxt.AuthenticationError):
        await buy(client)
    assert venue.requests("signed")[-1].refused == "signature"
    assert not venue.exchange.orders


@pytest.mark.parametrize("skew", [-31 * SECOND, 31 * SECOND])
async def test_a_timestamp_outside_the_window_is_refused(venue, client, skew):
    venue.exchange.skew = skew
    with pytest.raises(ccxt.InvalidNonce):
        await buy(client)
    assert await client.fetch_time() == venue.now() + skew


async def test_bad_orders_are_refused_with_the_venues_own_codes(venue, client, name):
    async def refusal(order):
        with pytest.raises(ccxt.ExchangeError) as raised:
            await order
        return str(raised.value)

    said = [await refusal(sell(client)), await refusal(buy(client, 51))]
    said.append(await refusal(buy(client, clientOrderId="x" * 37)))
    await buy(client)
    said.append(await refusal(sell(client, stopLossPrice=101)))
    venue.set_terms(SYMBOL, lot=1)
    said.append(await refusal(buy(client, 1.5)))
    venue.transfer(-9990)
    said.append(await refusal(buy(client, 50)))
    codes = {
        "binanceusdm": (-2022, -4005, -4015, -2021, -1111, -2019),
        "bybit": (110017, 10001, 10001, 110093, 10001, 110007),
        "okx": (51169, 51202, 51000, 51280, 51121, 51008),
    }
    assert all(str(code) in words for code, words in zip(codes[name], said, strict=True)), said
    assert venue.position(SYMBOL) == 1


async def test_only_bybit_refuses_the_client_id_of_a_filled_order(venue, client, name):
    await buy(client, clientOrderId="same")
    if name == "bybit":
        with pytest.raises(ccxt.InvalidOrder):
            await buy(client, clientOrderId="same")
    else:
        await buy(client, clientOrderId="same")
    assert venue.position(SYMBOL) == (1 if name == "bybit" else 2)


async def test_a_stop_outlives_its_position_and_only_bybit_lists_it_plainly(venue, client, name):
    await buy(client)
    await sell(client, stopLossPrice=95)
    venue.close_by_hand(SYMBOL)
    assert len(await client.fetch_open_orders(PAIR)) == (name == "bybit")
    kind = {"ordType": "conditional"} if name == "okx" else {}
    assert len(await client.fetch_open_orders(PAIR, params={"trigger": True, **kind})) == 1


@on_candles
async def test_the_unfinished_candle_does_not_show_its_future(venue, client):
    venue.advance(BAR - 1)
    assert [row[:5] for row in await client.fetch_ohlcv(PAIR, "15m")] == [
        [T0 - BAR, *ROWS[0]],
        [T0, 100, 100, 100, 100],
    ]
    venue.advance(1)
    assert (await client.fetch_ohlcv(PAIR, "15m"))[1][:5] == [T0, *ROWS[1]]


@on_candles
@pytest.mark.parametrize(("stop", "price"), [(95, 95), (93, 90)], ids=["touched", "gapped"])
async def test_a_stop_fills_as_the_clock_steps_through_candles(venue, client, stop, price):
    await buy(client)
    await sell(client, stopLossPrice=stop)
    venue.advance(2 * BAR)
    assert [trade["price"] for trade in await client.fetch_my_trades(PAIR)] == [100, price]
    left = 10_000 + price - 100 - (100 + price) * 0.0005
    assert (await client.fetch_balance())["USDT"]["total"] == pytest.approx(left)


async def test_a_position_pays_funding(venue, client):
    await buy(client, 10)
    venue.advance(8 * HOUR)
    assert [abs(paid["amount"]) for paid in await client.fetch_funding_history(PAIR)] == [0.1]
    assert venue.exchange.wallet == Decimal("9999.4")


async def test_each_fault_is_carried_out_or_not_as_it_says(venue, client):
    filled = dict.fromkeys(("lost", "cut", "empty", "html", "5xx", "late"), 1)
    unfilled = dict.fromkeys(("drop", "down", "error", "rate_limit", "refuse"), 0)
    for kind, expected in (filled | unfilled | {"hang": 1, "stall": 0}).items():
        client.timeout = 1000 if kind in ("hang", "stall") else 60_000
        before, fault = venue.position(SYMBOL), venue.inject(kind, "entry")
        try:
            assert (await buy(client))["id"] is None
        except ccxt.BaseError:
            assert kind not in ("empty", "html")
        assert kind != "late" or venue.position(SYMBOL) == before
        venue.advance(3 * SECOND)
        assert (kind, fault.fired, venue.position(SYMBOL) - before) == (kind, 1, expected)


async def lists(client):
    """How many positions, stops and fills are shown."""
    kind = {"ordType": "conditional"} if client.id == "okx" else {}
    stops = await client.fetch_open_orders(PAIR, params={"trigger": True, **kind})
    held = [one for one in await client.fetch_positions() if one["contracts"]]
    return len(held), len(stops), len(await client.fetch_my_trades(PAIR))


async def test_a_lagging_list_shows_what_was_there_that_long_ago(venue, client):
    order = await buy(client)
    await sell(client, stopLossPrice=95)
    venue.exchange.list_lag = {"positions": 1000, "orders": 2000}
    assert (await client.fetch_order(order["id"], PAIR, {"acknowledged": True}))["filled"] == 1
    seen = []
    for second in range(6):
        if second == 3:
            venue.set_price(SYMBOL, 94)
        seen.append(await lists(client))
        venue.advance(SECOND)
    assert seen == [(0, 0, 1), (1, 0, 1), (1, 1, 1), (1, 1, 2), (0, 1, 2), (0, 0, 2)]
    assert (venue.position(SYMBOL), venue.stops()) == (0, [])


async def test_a_blank_list_is_well_formed_and_changes_nothing(venue, client):
    await buy(client)
    await sell(client, stopLossPrice=95)
    venue.inject("blank", ("positions", "orders", "fills"), times=None)
    assert await lists(client) == (0, 0, 0)
    venue.heal()
    assert await lists(client) == (1, 1, 1)


async def test_a_slow_request_is_carried_out_at_once_and_can_meet_another_fault(venue, client):
    venue.inject("slow", "entry", seconds=60)
    venue.inject("partial", "entry", share=0.5)
    client.timeout = 500
    with pytest.raises(ccxt.RequestTimeout):
        await buy(client, 2)
    assert venue.position(SYMBOL) == 1


async def test_the_books_show_when_a_position_had_no_stop(venue, client):
    began = venue.now()
    venue.inject("partial", "entry", share=0.25, seconds=2)
    await buy(client, 4)
    await sell(client, 1, stopLossPrice=95)
    venue.advance(2 * SECOND)
    venue.exchange.trigger_filling = Filling(0)
    venue.set_price(SYMBOL, 94)
    cover = [(line.time - began, line.size, line.covered) for line in venue.exchange.cover]
    assert cover == [(0, 1, 0), (0, 1, 1), (2000, 4, 1), (2000, 4, 0)]


async def test_a_burst_meets_the_rate_limit_which_then_wears_off(venue, client):
    async def burst():
        for _ in range(3000):
            await client.fetch_tickers() if client.id == "binanceusdm" else await buy(client, 0.1)

    with pytest.raises((ccxt.RateLimitExceeded, ccxt.DDoSProtection)):
        await burst()
    venue.advance(60 * SECOND)
    assert (await buy(client))["id"]


def test_started_by_hand_it_prints_its_settings_and_can_be_stepped():
    command = [sys.executable, "-m", "tests.loopback.venue", "--start", "2025-02-01"]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if "BASE_URL" in line)
            url = line.strip().partition("=")[2]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                state = json.loads(http.post("/loopback/step?by=2d").text)
                refused = http.post("/loopback/step?by=soon")
        finally:
            process.terminate()
    assert 0 <= parse_time(state["time"]) - parse_time("2025-02-03") < HOUR
    assert refused.status_code == 400
