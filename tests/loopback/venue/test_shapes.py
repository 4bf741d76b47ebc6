"""Replies carry the fields of published samples, with the same JSON types."""

import json
from urllib.parse import urlsplit

from kestrel.domain.times import HOUR

SYMBOL, PAIR = "BTCUSDT", "BTC/USDT:USDT"
OUT_OF_DATE = {
    "binanceusdm/PlaceOrder.json": {"avgPrice", "cumQuote"},
    "binanceusdm/CancelOrder.json": {"cumQuote"},
    "binanceusdm/GetPositions.json": {
        "leverage",
        "marginType",
        "maxNotionalValue",
        "isAutoAddMargin",
    },
}
TRAILING_STOPS_ONLY = {"activatePrice", "priceRate", "callbackRate"}
TYPED_DIFFERENTLY_BY_THE_VENUE = {"timestamp", "tranId", "tradeId"}
"""Binance's documentation disagrees with itself on whether these are numbers."""
SKIPPED = {
    "binanceusdm/CancelConditionalOrder.json",
    "binanceusdm/GetAccountInfo.json",
    "binanceusdm/GetPositionInformation.json",
    "bybit/SetMarginMode.json",
    "bybit/GetLinearInverseSymbolsPreListing.json",
}
"""Samples of an older version, of an error, or of a contract that does not trade yet."""


def lacking(sample, reply, ignored, path=""):
    if isinstance(sample, dict) and isinstance(reply, dict):
        for name in sample.keys() - ignored:
            if name in reply:
                yield from lacking(sample[name], reply[name], ignored, f"{path}.{name}")
            else:
                yield f"{path}.{name} is missing"
    elif isinstance(sample, list) and isinstance(reply, list):
        if sample and isinstance(sample[0], dict | list):
            yield from lacking(sample[0], reply[0], ignored, path) if reply else ()
        elif path.endswith(("kline.result.list", "klines", "candles.data")) and (
            list(map(type, sample)) != list(map(type, reply))
        ):
            yield f"{path} has other columns"
    elif type(sample) is not type(reply):
        yield f"{path} is {reply!r}, unlike {sample!r}"


async def a_days_trading(venue, client):
    okx, mode = client.id == "okx", {"marginMode": "isolated"}

    def order(side, **params):
        return client.create_order(PAIR, "market", side, 1, params=params | (mode if okx else {}))

    await client.set_margin_mode("isolated", PAIR, {"lever": 3} if okx else {})
    await client.set_leverage(3, PAIR, mode if okx else {})
    await order("buy")
    await order("sell", stopLossPrice=95, reduceOnly=True, clientOrderId="a", algoClOrdId="a")
    venue.set_price(SYMBOL, 95)
    entry = await order("buy")
    venue.advance(8 * HOUR)
    target = await order("sell", takeProfitPrice=110, reduceOnly=True)
    resting = await client.create_order(PAIR, "limit", "buy", 1, 80)
    stops = {"trigger": True} | ({"ordType": "conditional"} if okx else {})
    await client.fetch_open_orders(PAIR)
    await client.fetch_open_orders(PAIR, params=stops)
    await client.fetch_order(entry["id"], PAIR, {"acknowledged": True})
    if client.id != "bybit":
        await client.fetch_order(None, PAIR, {"trigger": True, "clientOrderId": "a"})
    await client.cancel_order(resting["id"], PAIR)
    await client.cancel_order(target["id"], PAIR, {"trigger": True})
    for read in (client.fetch_time, client.fetch_balance, client.fetch_positions):
        await read()
    for read in ("ticker", "funding_rate", "funding_rate_history", "open_interest"):
        await getattr(client, f"fetch_{read}")(PAIR)
    await client.fetch_ohlcv(PAIR, "15m")
    for read in ("my_trades", "funding_history", "closed_orders", "leverage"):
        await getattr(client, f"fetch_{read}")(PAIR)


async def test_replies_carry_the_fields_of_the_samples(shared, venue, name):
    replies = {}
    async with venue.client(name) as client:
        fetch = client.fetch

        async def recording(url, method="GET", headers=None, body=None):
            reply = await fetch(url, method, headers, body)
            replies.setdefault((method, urlsplit(url).path), json.loads(client.last_http_response))
            return reply

        client.fetch = recording
        await a_days_trading(venue, client)

    folder, compared, faults = shared / "data" / "venue-replies" / name, 0, []
    for file, about in json.loads((folder / "index.json").read_text()).items():
        route, label = (about["method"], about["path"]), f"{name}/{file}"
        if route in replies and label not in SKIPPED:
            ignored = OUT_OF_DATE.get(label, set()) | TRAILING_STOPS_ONLY
            ignored |= TYPED_DIFFERENTLY_BY_THE_VENUE if name == "binanceusdm" else set()
            sample = json.loads((folder / file).read_text())
            faults += lacking(sample, replies[route], ignored, about["path"])
            compared += 1
    assert faults == []
    assert compared >= 15


def test_a_missing_or_mistyped_field_is_noticed():
    sample, reply = {"data": [{"px": "1", "sz": "2"}]}, {"data": [{"px": 1}]}
    assert sorted(lacking(sample, reply, set())) == [
        ".data.px is 1, unlike '1'",
        ".data.sz is missing",
    ]
