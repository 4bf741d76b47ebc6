"""Bybit's public routes. Lists come newest first."""

from functools import lru_cache

from kestrel.domain.times import DAY, MINUTE
from tests.loopback.venue.books import Refused
from tests.loopback.venue.tape import next_funding
from tests.loopback.venue.wire import Routes, blank, listed, tape_of, text

routes = Routes()
INTERVALS = {str(n): n * MINUTE for n in (1, 3, 5, 15, 30, 60, 120, 240, 360, 720)} | {"D": DAY}


def linear(request):
    request.need("category", ("linear",))


def page(request, rows, default, most):
    """A full page has a cursor even when nothing follows it."""
    cursor, limit = request.get("cursor") or "from0", request.limit(default, most)
    if not cursor.removeprefix("from").isdigit():
        raise Refused("parameter", "cursor")
    first = int(cursor.removeprefix("from"))
    rows = rows[first : first + limit]
    following = f"from{first + limit}" if len(rows) == limit else ""
    return {"category": "linear", "list": rows, "nextPageCursor": following}


def _wanted(exchange, request):
    linear(request)
    if symbol := request.get("symbol"):
        return [tape_of(exchange, symbol)]
    return [tape for tape in listed(exchange) if tape.trading]


def _one(exchange, request):
    linear(request)
    return tape_of(exchange, request.need("symbol"))


@routes.public("GET /v5/market/time", "time")
def server_time(exchange, request):
    now = exchange.shown_time
    return {"timeSecond": str(now // 1000), "timeNano": str(now * 10**6)}


@routes.public("GET /v5/market/instruments-info", "markets")
def contracts(exchange, request):
    tapes = [] if request.get("status") == "PreLaunch" else _wanted(exchange, request)
    return page(request, [_contract(tape) for tape in tapes], 500, 1000)


def _contract(tape):
    terms, tick = tape.terms, text(tape.terms.tick)
    return {
        "symbol": tape.symbol,
        "contractType": "LinearPerpetual",
        "symbolType": "" if tape.asset == "crypto" else tape.asset,
        "status": "Trading" if tape.trading else "Closed",
        "baseCoin": tape.base,
        "quoteCoin": "USDT",
        "settleCoin": "USDT",
        "launchTime": str(tape.listed),
        "deliveryTime": str(tape.delists or 0),
        "deliveryFeeRate": "",
        "priceScale": str(len(tick.partition(".")[2])),
        "leverageFilter": {
            "minLeverage": "1",
            "maxLeverage": str(terms.max_leverage),
            "leverageStep": "0.01",
        },
        "priceFilter": {"minPrice": tick, "maxPrice": "10000000", "tickSize": tick},
        "lotSizeFilter": {
            "maxOrderQty": text(terms.max_limit),
            "postOnlyMaxOrderQty": text(terms.max_limit),
            "maxMktOrderQty": text(terms.max_market),
            "minOrderQty": text(terms.least),
            "qtyStep": text(terms.lot),
            "minNotionalValue": text(terms.min_notional),
        },
        "unifiedMarginTrade": True,
        "fundingInterval": 480,
        "copyTrading": "none",
        "upperFundingRate": "0.02",
        "lowerFundingRate": "-0.02",
    }


@routes.public("GET /v5/market/kline", "candles")
def candles(exchange, request):
    tape, timeframe = _one(exchange, request), INTERVALS[request.need("interval", INTERVALS)]
    since, until, limit = request.whole("start"), request.whole("end"), request.limit(200, 1000)
    oldest = since is not None and until is None
    bars = tape.bars(exchange.now, timeframe, since, until, limit, oldest)
    if bars is None:
        raise Refused("parameter", "interval")
    return {"category": "linear", "symbol": tape.symbol, "list": [*map(_candle, reversed(bars))]}


@lru_cache(maxsize=20_000)
def _candle(bar):
    return [*map(text, bar), text(bar.volume * bar.close)]


@routes.public("GET /v5/market/tickers", "quote")
def tickers(exchange, request):
    rows = [_ticker(tape, exchange.now) for tape in _wanted(exchange, request)]
    return {"category": "linear", "list": rows}


def _ticker(tape, now):
    day, interest = tape.day(), tape.interest_now(now)
    numbers = {
        "lastPrice": tape.price,
        "indexPrice": tape.mark,
        "markPrice": tape.mark,
        "prevPrice24h": day.open,
        "price24hPcnt": round(day.close / day.open - 1, 6),
        "highPrice24h": day.high,
        "lowPrice24h": day.low,
        "prevPrice1h": day.close,
        "openInterest": interest,
        "openInterestValue": interest * float(tape.mark),
        "turnover24h": day.volume * day.close,
        "volume24h": day.volume,
        "fundingRate": tape.rate(now),
        "nextFundingTime": next_funding(now),
        "deliveryTime": tape.delists,
        "bid1Price": tape.touch(-1),
        "ask1Price": tape.touch(1),
        "bid1Size": 1000,
        "ask1Size": 1000,
    }
    unused = blank("predictedDeliveryPrice basisRate deliveryFeeRate basis")
    return {"symbol": tape.symbol, **{name: text(n) for name, n in numbers.items()}, **unused}


@routes.public("GET /v5/market/funding/history", "funding")
def funding(exchange, request):
    tape, since = _one(exchange, request), request.whole("startTime")
    if since is not None:
        request.need("endTime")
    until = min(request.whole("endTime", exchange.now), exchange.now)
    rows = [
        {"symbol": tape.symbol, "fundingRate": text(rate), "fundingRateTimestamp": str(time)}
        for time, rate in reversed(tape.settlements(since or 0, until))
    ]
    return {"category": "linear", "list": rows[: request.limit(200, 200)]}


@routes.public("GET /v5/market/open-interest", "open_interest")
def open_interest(exchange, request):
    tape = _one(exchange, request)
    request.need("intervalTime", ("1h",))
    until = min(request.whole("endTime", exchange.now), exchange.now)
    rows = [
        {"openInterest": text(value), "timestamp": str(time)}
        for time, value in reversed(tape.interest(request.whole("startTime", 0), until))
    ]
    return {"symbol": tape.symbol, **page(request, rows, 50, 200)}


@routes.public("GET /v5/market/account-ratio", "positioning")
def account_ratio(exchange, request):
    tape = _one(exchange, request)
    request.need("period", ("1h",))
    shorts = ((at, 1 / (1 + tape.ratios[False](at))) for at in tape.hours(0, exchange.now)[::-1])
    rows = [
        {"buyRatio": f"{1 - short:.4f}", "sellRatio": f"{short:.4f}", "timestamp": str(at)}
        for at, short in shorts
    ]
    return page(request, rows, 50, 500)
